"""Commands that take the accelerator through every path, good and bad."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from blockspike.golden.accelerator.commands import (
    FUNCTIONS,
    LARGEST_SIZE,
    Command,
    Destination,
    Header,
    Opcode,
    Start,
    Status,
    function_codes,
    refusal,
)
from blockspike.golden.accelerator.machine import model
from blockspike.golden.accelerator.packets import (
    Packet,
    as_beats,
    as_packets,
    command_packet,
    header_beat,
    read_header,
)
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import quantize
from blockspike.golden.traffic import Traffic

# A fault in a low bit of the nonlinear unit's multiplier moves one result in some hundreds.
_FUNCTION_VALUES, _MOST_REPEATS = 768, 24


class _Writer:
    """Fills headers with random data, and shrinks them until they fit the buffers."""

    def __init__(self, spec: AcceleratorSpec, rng: np.random.Generator) -> None:
        self.spec, self.rng = spec, rng
        self.loaded = min(spec.input_blocks, 12)

    def load(self, source: int, count: int, scale: float = 1) -> Packet:
        values = self.rng.standard_normal((count, self.spec.rows), np.float32) * np.float32(scale)
        header = Header(Opcode.LOAD, rows=count, depth=1, source=source)
        return command_packet(self.spec, Command(header, values))

    def read(self) -> Packet:
        return header_beat(self.spec, Header(Opcode.READ, rows=1, depth=self.loaded))

    def fitted(self, rows: int, depth: int, width: int, **fields: int) -> Header:
        spec = self.spec
        depth = min(depth, self.loaded)
        width = min(width, spec.output_words * spec.columns, self.loaded * spec.rows)
        if FUNCTIONS[fields.get("function", 0)] == "softmax":
            width = min(width, spec.max_row)
        header = Header(Opcode.MULTIPLY, rows=1, depth=depth, width=width, **fields)
        span = max(depth, header.result_blocks(spec))
        rows = min(rows, self.loaded // span, spec.output_words // header.groups(spec))
        source, target = (int(self.rng.integers(self.loaded - rows * span + 1)) for _ in range(2))
        return replace(header, rows=rows, source=source, target=target)

    def multiply(self, header: Header, bias: Any = None) -> Packet:
        spec, rng = self.spec, self.rng
        height = header.groups(spec) * spec.columns
        weights = quantize(
            rng.standard_normal((height, header.depth * spec.rows)) / 3, spec.weights
        )
        biases = rng.standard_normal(height, np.float32)
        if bias is not None:
            biases[: np.size(bias)] = bias
        command = Command(header, None, weights, biases if header.start == Start.BIAS else None)
        return command_packet(spec, command)


def _packets(spec: AcceleratorSpec, rng: np.random.Generator) -> Iterator[Packet]:
    write, columns = _Writer(spec, rng), spec.columns
    yield header_beat(spec, Header(opcode=0))
    yield write.load(0, write.loaded)
    yield write.read()
    yield write.multiply(write.fitted(1, 1, 1))
    yield write.multiply(write.fitted(1, 6, 2 * columns, start=Start.BIAS))
    yield write.multiply(write.fitted(6, 2, 2 * columns + 1, visible=2))
    held = write.fitted(2, 2, columns + 1, destination=Destination.HOLD)
    resumed = replace(held, start=Start.HELD, destination=Destination.HOST)
    yield write.multiply(held)
    yield write.load(0, 1)
    yield write.multiply(resumed)
    yield write.multiply(resumed)  # nothing is held any more
    yield write.multiply(held)
    yield write.multiply(replace(resumed, width=resumed.width + 1))
    for code in (0, *function_codes(spec)):
        visible = columns - 1 if FUNCTIONS[code] == "softmax" else 0
        yield write.multiply(write.fitted(3, 1, 3 * columns - 1, function=code, visible=visible))
        kept = write.fitted(
            2, 1, spec.rows + 1, function=code, destination=Destination.INPUT_BUFFER
        )
        spread = write.fitted(2, 1, 24, function=code, start=Start.BIAS)
        yield write.multiply(spread, np.linspace(-15, 3, spread.width))  # down to FP16 subnormals
        yield write.multiply(kept)
        yield write.read()
    plenty = write.fitted(write.loaded, 1, 32, function=function_codes(spec)[0])
    repeats = -(-_FUNCTION_VALUES // (plenty.rows * plenty.width))
    for _ in range(min(repeats, _MOST_REPEATS)):
        yield write.multiply(plenty)
    yield from _faults(spec, write)


def _faults(spec: AcceleratorSpec, write: _Writer) -> Iterator[Packet]:
    """Each is followed, sooner or later, by a command that must work."""
    good = write.fitted(2, 2, spec.columns, start=Start.BIAS)
    code = function_codes(spec)[0]
    changes: list[dict[str, Any]] = [
        {"opcode": 9},
        {"rows": 0},
        {"depth": 0},
        {"width": 0},
        {"function": 7},
        {"start": 3},
        {"destination": 3},
        {"source": spec.input_blocks - good.rows * good.depth + 1},
        {"rows": LARGEST_SIZE, "depth": LARGEST_SIZE},
        {"target": spec.input_blocks - good.rows + 1, "destination": Destination.INPUT_BUFFER},
        {"width": min(spec.output_words // good.rows * spec.columns + 1, LARGEST_SIZE)},
        {"width": spec.max_row + 1, "function": code},
    ]
    for change in changes:
        if refusal(spec, replace(good, **change), None):
            yield np.concatenate([header_beat(spec, replace(good, **change)), write.read()])
    for whole in (write.multiply(good), write.load(0, 2)):
        yield from (whole[:1], whole[:-1], np.concatenate([whole, whole[-2:]]))
    yield np.concatenate([write.read()] * 2)
    for bias in (1e5, np.inf, np.nan):
        header = write.fitted(2, 2, spec.columns, start=Start.BIAS, function=code)
        yield write.multiply(header, bias)
    yield write.multiply(replace(good, destination=Destination.INPUT_BUFFER, target=0), 1e30)
    yield write.load(write.loaded - 1, 1, scale=1e30)
    yield write.read()
    yield write.multiply(write.fitted(write.loaded, 1, 1))
    yield write.load(spec.input_blocks - 1, 1)
    yield write.multiply(
        Header(Opcode.MULTIPLY, rows=1, depth=1, width=1, source=spec.input_blocks - 1)
    )


def stimulus(spec: AcceleratorSpec, rng: np.random.Generator) -> Traffic:
    return {"s_axis": as_beats(_packets(spec, rng))}


def corners(spec: AcceleratorSpec, inputs: Traffic) -> dict[str, Any]:
    headers = map(read_header, as_packets(inputs["s_axis"]))
    statuses = [Status(int(p[-1, 0])) for p in as_packets(model(spec, inputs)["m_axis"])]
    pairs = zip(headers, statuses, strict=True)
    ran = [header for header, status in pairs if header.opcode == Opcode.MULTIPLY and not status]
    flags = [flag for flag in Status if flag != Status.BLOCK_OVERFLOW or spec.a.exponent_bits < 8]
    return {
        **{str(flag.name): any(flag in status for status in statuses) for flag in flags},
        **{f"start {s.name}": any(h.start == s for h in ran) for s in Start},
        **{f"to {d.name}": any(h.destination == d for h in ran) for d in Destination},
        **{str(FUNCTIONS[c]): any(h.function == c for h in ran) for c in function_codes(spec)},
        "ragged width": any(h.width % spec.columns for h in ran),
        "one row, several blocks": any(h.rows == 1 and h.depth > 1 for h in ran),
        "mask": any(h.visible for h in ran),
    }
