"""The linear units' workloads: rows of a layer's inputs against rows of its weights."""

from typing import Any

import numpy as np

from blockspike.golden.floats import FP16
from blockspike.golden.linear.array import ArraySpec
from blockspike.golden.linear.dot import DotSpec, row_products
from blockspike.golden.linear.dot_core import DotCoreSpec
from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.golden.linear.mac import Fp16MacSpec, IntegerMacSpec, operands_of
from blockspike.golden.linear.operands import OperandSpec
from blockspike.golden.tensor import BlockTensor, quantize
from blockspike.golden.traffic import Traffic
from blockspike.golden.workload import BEATS, DEPTH, OUTPUTS, TILES, TOKENS, Operands, Workload


def _row_pairs(operands: Operands, rows_per_tile: int) -> tuple[Any, Any]:
    """Rows of inputs, and for each a row of weights from the same layer."""
    inputs = operands.inputs[:, :: TOKENS // rows_per_tile]
    weights = operands.weights[:, :: OUTPUTS // rows_per_tile]
    return inputs.reshape(-1, DEPTH), weights.reshape(-1, DEPTH)


def _quantized(
    spec: OperandSpec, pair: tuple[Any, Any], block_size: int | None = None
) -> list[BlockTensor]:
    sides = zip(pair, (spec.a, spec.b), strict=True)
    return [quantize(values, fmt, block_size=block_size) for values, fmt in sides]


def _fp16_patterns(values: Any) -> Any:
    return values.astype(np.float16).view(np.uint16)


def _runs(a: Any, b: Any, length: int) -> Traffic:
    last = np.arange(a.size) % length == length - 1
    return {"i": {"a": a.reshape(-1), "b": b.reshape(-1), "last": last}}


def _encoder(spec: EncoderSpec, operands: Operands) -> Traffic:
    values = np.resize(operands.inputs[:, ::8], (BEATS, spec.lanes)).reshape(-1, spec.width)
    if spec.source == FP16:
        return {"i": {"values": _fp16_patterns(values)}}
    return {"i": {"values": values.view(np.uint32) >> 32 - spec.source.bits}}


def _mac(spec: IntegerMacSpec, operands: Operands) -> Traffic:
    a, b = _quantized(operands_of(spec), _row_pairs(operands, 1), spec.block_size)
    return _runs(a.codes, b.codes, spec.block_size)


def _fp16_mac(spec: Fp16MacSpec, operands: Operands) -> Traffic:
    a, b = map(_fp16_patterns, _row_pairs(operands, 1))
    return _runs(a, b, DEPTH)


def _dot_core(spec: DotCoreSpec, operands: Operands) -> Traffic:
    a, b = _quantized(spec, _row_pairs(operands, 8))
    shape = (max(BEATS, a.codes.size // 8 // spec.lanes), spec.lanes)
    return {"i": {"a": np.resize(a.codes, shape), "b": np.resize(b.codes, shape)}}


def _dot(spec: DotSpec, operands: Operands) -> Traffic:
    return row_products(*_quantized(spec, _row_pairs(operands, 8)))


def _array(spec: ArraySpec, operands: Operands) -> Traffic:
    """Each layer's tile of weights stays in the array for all of that layer's tokens."""
    weights = operands.weights.take(np.arange(spec.columns), axis=1, mode="wrap")
    pair = operands.inputs[..., : spec.rows], weights[..., : spec.rows]
    a, b = _quantized(spec, pair)
    last = np.arange(TILES * TOKENS) % TOKENS == TOKENS - 1
    return {
        "i": {"codes": a.code_blocks(), "exponent": a.scales.reshape(-1), "last": last},
        "w": {"codes": b.codes.reshape(TILES, -1), "exponents": b.scales[..., 0]},
    }


ENCODER = Workload("value", lambda spec: spec.width, _encoder)
MAC = Workload("MAC", lambda spec: 1, _mac)
FP16_MAC = Workload("MAC", lambda spec: 1, _fp16_mac)
DOT_CORE = Workload("MAC", lambda spec: spec.lanes, _dot_core)
DOT = Workload("MAC", lambda spec: spec.lanes, _dot)
ARRAY = Workload("MAC", lambda spec: spec.rows * spec.columns, _array)
