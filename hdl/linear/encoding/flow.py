"""The encoder's pipeline, in which a block may take several beats."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import register


class Flow:
    """Follows one beat from stream `i` to stream `o`, as the steps between them are built.

    Everything stalls while a block is partly in, so its beats travel back to back. `index` is
    the beat's place in its block at the point reached so far, and 0 in a gap between blocks.
    """

    def __init__(self, m: Module, spec: EncoderSpec, i: Any, o: Any) -> None:
        self.m, self.beats, self._cuts, self._o = m, spec.beats, spec.cuts, o
        self._stage, self._valid = 0, i.valid
        self._free = self.advance = named(m, "free", o.ready | ~o.valid)
        self.index: Value = Const(0, 0)
        m.d.comb += i.ready.eq(self._free)
        if self.beats > 1:
            self.index = Signal(range(self.beats), name="index")
            self.advance = named(m, "advance", self._free & (i.valid | ~self.index.any()))
            with m.If(self._free & i.valid):
                m.d.sync += self.index.eq(self.index + 1)

    def wait(self, cycles: int, **carried: Any) -> list[Any]:
        """Move on by some cycles. Each of `carried` is a value or a list of values, one a lane."""
        for _ in range(cycles):
            self._stage += 1
            valid = Signal(name=f"valid_s{self._stage}")
            with self.m.If(self.advance):
                self.m.d.sync += valid.eq(self._valid)
            self._valid = valid
            if self.beats > 1:
                self.index = self._held("index", self.index)
            carried = {name: self._held(name, value) for name, value in carried.items()}
        return list(carried.values())

    def _held(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._held(f"{name}{lane}", item) for lane, item in enumerate(value)]
        return register(self.m, value, self.advance, f"{name}_s{self._stage}")

    def cut(self, step: str, **carried: Any) -> list[Any]:
        """The values after the register that follows `step`, if there is one."""
        return self.wait(int(step in self._cuts), **carried)

    def search(
        self,
        step: str,
        keys: Sequence[Value],
        greatest: Callable[[list[Value]], Value],
        **carried: Any,
    ) -> list[Any]:
        """The greatest key of the whole block, then `carried`, which has waited for it."""
        m = self.m
        if self.beats == 1:
            return self.cut(step, **{f"{step}_result": greatest(list(keys))}, **carried)
        running = Signal(len(keys[0]), name=f"{step}_running", reset_less=True)
        earlier = named(m, f"{step}_earlier", Mux(self.index.any(), running, 0))
        found = greatest([*keys, earlier])
        with m.If(self.advance):
            m.d.sync += running.eq(found)
        result = register(m, found, self.advance & self.index.all(), f"{step}_result")
        return [result, *self.wait(self.beats, **carried)]

    def finish(self, codes: list[Value], **fields: Value) -> None:
        """Gather the block's codes in the output register."""
        m, out = self.m, self._o.payload
        gathered = Signal(self.beats * sum(map(len, codes)), name="codes", reset_less=True)
        with m.If(self.advance):
            m.d.sync += gathered.eq(Cat(gathered, *codes)[-len(gathered) :])
        m.d.comb += out.codes.eq(gathered)
        for name, value in fields.items():
            m.d.comb += out[name].eq(register(m, value, self.advance, name))
        complete = self._valid & self.advance & self.index.all() if self.beats > 1 else self._valid
        with m.If(self._free):
            m.d.sync += self._o.valid.eq(complete)
