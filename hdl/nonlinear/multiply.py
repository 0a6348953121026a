"""One small multiplier for each lane, built side by side from planes of bits."""

from collections.abc import Sequence

from amaranth import Cat, Value

from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import Plane, Timeline


def multiply_lanes(
    line: Timeline,
    name: str,
    a: Sequence[Value],
    b: Sequence[Value],
    bits: range,
    addends: Sequence[Value] = (),
    stage: int = 0,
) -> list[Value]:
    """These bits of each lane's unsigned `a * b + addend`, in this stage of the timeline."""
    m, heap = line.m, BitHeap(line, name, bits.stop, lanes=len(a))

    def planes(label: str, words: Sequence[Value]) -> list[Value]:
        return [
            named(m, f"{name}_{label}{place}", Cat(word[place] for word in words))
            for place in range(len(words[0]))
        ]

    b_planes = planes("b", b)
    for i, a_plane in enumerate(planes("a", a)):
        for j, b_plane in enumerate(b_planes):
            heap.add(Plane(a_plane & b_plane), i + j)
    for place, plane in enumerate(planes("addend", addends) if addends else []):
        heap.add(Plane(plane), place)
    total = [line.at_stage(plane, stage) for plane in heap.total()[bits.start :]]
    return [
        named(m, f"{name}_lane{lane}", Cat(plane[lane] for plane in total))
        for lane in range(len(a))
    ]
