"""Olive's decoder and PE, and an Oltron-style array's two PEs. Each PE has `mac`'s interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.golden.baselines.schemes import OLIVE_FLINT, OLIVE_INTEGERS
from blockspike.golden.formats import Format
from blockspike.golden.linear.mac import Int8MacSpec, MacSpec
from blockspike.golden.spec import Spec, option
from blockspike.golden.traffic import Traffic

#: The code that an outlier's partner holds in place of a value.
MARKER = 0b1000


@dataclass(frozen=True, kw_only=True)
class _Decoded(Format):
    """A sign, two flags that shift by 2 and by 3, and a 3-bit integer.

    These four shifts reach all of Olive's values, with a smaller shifter than a 3-bit exponent's.
    """

    @property
    def shifts(self) -> tuple[int, ...]:
        return (0, 2, 3, 5)


DECODED = _Decoded(name="olive", mantissa_bits=3, range_bits=2, point=0)


@dataclass(frozen=True, kw_only=True)
class _Operands(MacSpec):
    """`mac`'s spec for elements that `mac` itself does not take."""

    elements: tuple[Format, Format]

    def validate(self) -> None:
        pass

    @property
    def a(self) -> Format:
        return self.elements[0]

    @property
    def b(self) -> Format:
        return self.elements[1]


@dataclass(frozen=True, kw_only=True)
class OliveMacSpec(Int8MacSpec):
    @property
    def operands(self) -> MacSpec:
        return _Operands(elements=(DECODED, DECODED), block_size=self.block_size)


@dataclass(frozen=True, kw_only=True)
class OltronMacSpec(Int8MacSpec):
    fp8: bool = option(False, "The PE of a loud channel: E5M2 activations, not INT4.")

    @property
    def operands(self) -> MacSpec:
        int4 = Format.parse("bfp3")
        elements = (Format.parse("e5m2") if self.fp8 else int4, int4)
        return _Operands(elements=elements, block_size=self.block_size)


@dataclass(frozen=True, kw_only=True)
class OliveDecoderSpec(Spec):
    @property
    def latency(self) -> int:
        return 1


def decoded_magnitudes(flint: bool, outlier: bool) -> list[int]:
    """For each 3-bit magnitude, its code in `DECODED`.

    Flint's unit is half an integer step, so that its least value is whole.
    """
    grid = OLIVE_FLINT if flint else OLIVE_INTEGERS
    sizes = (0, *grid.outliers) if outlier else grid.normals
    return [DECODED.code_values.tolist().index(size if flint else size / 2) for size in sizes]


def decoder_model(spec: OliveDecoderSpec, inputs: Traffic) -> Traffic:
    pairs, flint = inputs["i"]["pair"], inputs["i"]["flint"].astype(int)
    table = np.array([[decoded_magnitudes(f, o) for o in (False, True)] for f in (False, True)])
    outlier = (pairs[:, ::-1] == MARKER).astype(int)
    sign = pairs >> 3 << DECODED.element_bits - 1
    return {"o": {"elements": sign | table[flint[:, None], outlier, pairs & 7]}}


def decoder_stimulus(spec: OliveDecoderSpec, rng: np.random.Generator) -> Traffic:
    flint, *pair = np.unravel_index(rng.permutation(512), (2, 16, 16))
    return {"i": {"pair": np.stack(pair, axis=1), "flint": flint}}


def decoder_corners(spec: OliveDecoderSpec, inputs: Traffic) -> dict[str, Any]:
    beats = inputs["i"]
    seen = np.unique(np.column_stack([beats["pair"], beats["flint"]]), axis=0)
    return {"every byte in both types": len(seen) == 512}
