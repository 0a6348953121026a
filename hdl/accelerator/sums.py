"""The output buffer, with the FP encoders and FP adders that accumulate into it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.commands import Start
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import FP32
from blockspike.hdl.accelerator.parts import JOB, Loops, word
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.linear.array import result_stream
from blockspike.hdl.linear.dot import sum_encoder
from blockspike.hdl.streams import delay, register


class OutputBuffer(wiring.Component):
    """Adds each of the array's block sums to its FP32 sum. Row r's words start at r * groups.

    Stages: encode, encode and read, add, add and write. A block sum waits while the sum before it
    at the same address is still on its way. Between products, the read port serves the drain.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "job": In(JOB),
                "start": In(1),
                "busy": Out(1),
                "overflow": Out(1),
                "i": In(result_stream(spec)),
                "biases": In(stream.Signature(word(spec))),
                "read_address": In(range(spec.output_words)),
                "read_enable": In(1),
                "read_data": Out(word(spec)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, job = Module(), self.spec, self.job
        m.submodules.sums = store = memory.Memory(
            shape=word(spec), depth=spec.output_words, init=[]
        )
        write, read = store.write_port(), store.read_port()

        valid = [named(m, "valid", self.i.valid & self.i.ready)]
        counts = {"row": job.rows, "block": job.depth, "group": job.groups}
        loops = Loops(m, "walk", self.start, valid[0], counts)
        offset = loops.offset(job.groups, len(read.addr), grows=1, clears=loops.ends["row"])
        address = [named(m, "address", (offset + loops.index["group"])[: len(read.addr)])]
        for stage in (1, 2, 3):
            valid.append(Signal(name=f"valid_s{stage}"))
            m.d.sync += valid[stage].eq(valid[stage - 1])
            address.append(register(m, address[-1], 1, f"address_s{stage}"))
        clash = Cat(valid[k] & (address[k] == address[0]) for k in (1, 2)).any()
        is_first = loops.index["block"] == 0
        ends_tile = delay(m, loops.ends["row"], 1, 2, "ends_tile")
        takes_bias = delay(m, is_first & (job.start == Start.BIAS), 1, 2, "takes_bias")
        resumes = delay(m, ~is_first | (job.start == Start.HELD), 1, 2, "resumes")

        totals: list[Value] = []
        for column in range(spec.columns):
            m.submodules[f"fp_encoder{column}"] = encoder = sum_encoder(spec, spec.rows, Const(1))
            m.submodules[f"fp_adder{column}"] = adder = FloatAdder(enable=Const(1))
            start = Mux(takes_bias, self.biases.payload[column], 0)
            m.d.comb += [
                encoder.integer.eq(self.i.payload.sums[column]),
                encoder.exponent.eq(self.i.payload.exponents[column]),
                encoder.nan.eq(self.i.payload.nan[column]),
                adder.a.eq(Mux(resumes, read.data[column], start)),
                adder.b.eq(register(m, encoder.y, 1, f"term{column}")),
            ]
            totals.append(adder.y)
        m.d.comb += [
            self.i.ready.eq(~clash),
            self.biases.ready.eq(valid[2] & takes_bias & ends_tile),
            read.addr.eq(Mux(valid[1], address[1], self.read_address)),
            read.en.eq(valid[1] | self.read_enable),
            self.read_data.eq(read.data),
            write.addr.eq(address[3]),
            write.data.eq(Cat(totals)),
            write.en.eq(valid[3]),
            self.overflow.eq(valid[3] & Cat(Float(y, FP32).is_infinite for y in totals).any()),
            self.busy.eq(loops.busy | Cat(valid[1:]).any()),
        ]
        return m
