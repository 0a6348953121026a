"""The accelerator: its parts, joined."""

from typing import Any, ClassVar

from amaranth import Cat, Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from blockspike.golden.accelerator.instructions import Product, RowOperation
from blockspike.golden.accelerator.layout import layout_of
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator import axi
from blockspike.hdl.accelerator.drain import Drain
from blockspike.hdl.accelerator.fetch import Fetcher
from blockspike.hdl.accelerator.matrix_feed import MatrixFeed
from blockspike.hdl.accelerator.parts import fork
from blockspike.hdl.accelerator.read_port import ReadPort
from blockspike.hdl.accelerator.registers import Control
from blockspike.hdl.accelerator.store import Store, largest_piece
from blockspike.hdl.accelerator.sums import Accumulators
from blockspike.hdl.accelerator.tables import TableReader
from blockspike.hdl.accelerator.vector_feed import FunctionFeed, OperandReader, VectorFeed
from blockspike.hdl.accelerator.write_port import WritePort, piece_stream
from blockspike.hdl.linear.array import Array
from blockspike.hdl.nonlinear.nonlinear import Nonlinear
from blockspike.hdl.vector.vector import Vector


class Accelerator(wiring.Component):
    """Runs a program from memory on a matrix engine and a vector engine, which work side by side.

    `m_axi` is an AXI4 master for the program, its operands and its results. `s_axil` is an
    AXI4-Lite slave for the registers that start a run and tell how it ended, and `irq` is high
    once it has. The manual's accelerator pages describe the registers and instructions.
    """

    port_notes: ClassVar = {
        "m_axi_ar": "memory reads: addresses",
        "m_axi_r": "memory reads: data",
        "m_axi_aw": "memory writes: addresses",
        "m_axi_w": "memory writes: data",
        "m_axi_b": "memory writes: responses",
        "s_axil_ar": "register reads: addresses",
        "s_axil_r": "register reads: data",
        "s_axil_aw": "register writes: addresses",
        "s_axil_w": "register writes: data",
        "s_axil_b": "register writes: responses",
        "irq": "high from the end of a run, if enabled, until done is cleared",
    }

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec, self.layout = spec, layout_of(spec)
        self._pieces = piece_stream(spec.bus_bits, largest_piece(self.layout))
        buses = {"m_axi": axi.master(spec.bus_bits), "s_axil": axi.lite_slave()}
        ports = {f"{bus}_{n}": port for bus, found in buses.items() for n, port in found.items()}
        super().__init__({**ports, "irq": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m, spec = Module(), self.spec
        m.submodules.write_port = writer = WritePort(spec.bus_bits, largest_piece(self.layout))
        parts: dict[str, Any] = {
            "matrix_fetcher": Fetcher(spec, Product),
            "vector_fetcher": Fetcher(spec, RowOperation),
        }
        fetchers = list(parts.values())
        parts |= self._matrix_engine(m, fetchers[0].o, writer.pieces[0])
        parts |= self._vector_engine(m, fetchers[1].o, writer.pieces[1])
        links = [part.link for part in parts.values() if "link" in part.signature.members]
        m.submodules.read_port = reader = ReadPort(spec.bus_bits, len(links))
        reporters: list[Any] = [reader, writer, *parts.values()]
        faults = [part.fault for part in reporters if "fault" in part.signature.members]
        faults += parts["store"].faults
        m.submodules.control = control = Control(len(faults))
        for name, part in parts.items():
            m.submodules[name] = ResetInserter(control.clear)(part)

        owners = {"m_axi_ar": reader, "m_axi_r": reader}
        owners |= {f"m_axi_{channel}": writer for channel in ("aw", "w", "b")}
        owners |= {f"s_axil_{channel}": control for channel in axi.lite_slave()}
        for port, owner in owners.items():
            channel = getattr(owner, port.rpartition("_")[2])
            wiring.connect(m, wiring.flipped(getattr(self, port)), channel)
        for link, served in zip(links, reader.links, strict=True):
            wiring.connect(m, link, served)
        for fetcher, first in zip(fetchers, writer.firsts, strict=True):
            wiring.connect(m, fetcher.first, first)
            m.d.comb += [
                fetcher.program.eq(control.program),
                Cat(fetcher.progress).eq(Cat(writer.progress)),
            ]
        if tables := parts.get("table_reader"):
            m.d.comb += [tables.tables.eq(control.tables), tables.index.eq(writer.progress[1])]
        counted = (parts["array0"].i, self.m_axi_r, self.m_axi_w)
        m.d.comb += [
            *(port.window.eq(control.window) for port in (reader, writer)),
            *(port.halt.eq(control.halt) for port in (reader, writer)),
            writer.clear.eq(control.clear),
            control.configuration.eq(spec.configuration),
            control.finished.eq(
                Cat(progress[-1] for progress in writer.progress).all() & ~control.clear
            ),
            control.quiet.eq(reader.idle & writer.idle),
            control.events.eq(Cat(end.valid & end.ready for end in counted)),
            Cat(control.faults).eq(Cat(faults)),
            self.irq.eq(control.irq),
        ]
        return m

    def _matrix_engine(self, m: Module, jobs: Any, pieces: Any) -> dict[str, wiring.Component]:
        spec, layout = self.spec, self.layout
        feed, sums, drain = MatrixFeed(layout), Accumulators(layout), Drain(layout, self._pieces)
        arrays = [Array(spec.array) for _ in range(spec.chain)]
        _hand_out(m, "matrix", jobs, [feed.jobs, drain.jobs])
        for pair in (
            (feed.passes, sums.passes),
            (feed.starts, sums.starts),
            (sums.o, drain.i),
            (drain.o, pieces),
        ):
            wiring.connect(m, *pair)
        item, size = feed.items.payload.item, len(feed.items.payload.item) // spec.chain
        for block, array in enumerate(arrays):  # in step with each other, so one speaks for all
            wiring.connect(m, feed.tiles[block], array.w)
            wiring.connect(m, array.o, sums.i[block])
            given = array.i.payload
            m.d.comb += [
                array.i.valid.eq(feed.items.valid),
                Cat(given.codes, given.exponent).eq(item.word_select(block, size)),
                given.last.eq(feed.items.payload.last),
            ]
        m.d.comb += feed.items.ready.eq(arrays[0].i.ready)
        named_arrays = {f"array{block}": array for block, array in enumerate(arrays)}
        return {"matrix_feed": feed, **named_arrays, "accumulators": sums, "drain": drain}

    def _vector_engine(self, m: Module, jobs: Any, pieces: Any) -> dict[str, wiring.Component]:
        spec = self.spec
        nonlinear = Nonlinear(self.spec.nonlinear)
        vector = Vector(self.spec.vector)
        x, y = OperandReader(spec, "x"), OperandReader(spec, "y")
        first = FunctionFeed(spec, _sent(nonlinear.i))
        second = VectorFeed(spec, nonlinear.o.signature, _sent(vector.i))
        store = Store(self.layout, vector.o.signature, self._pieces)
        _hand_out(m, "vector", jobs, [part.jobs for part in (x, y, first, second, store)])
        for pair in (
            (x.o, first.x),
            (first.operands, nonlinear.i),
            (first.plain, second.plain),
            (nonlinear.o, second.answers),
            (y.o, second.y),
            (second.o, vector.i),
            (vector.o, store.i),
            (store.o, pieces),
        ):
            wiring.connect(m, *pair)
        parts = {"x_reader": x, "y_reader": y, "function_feed": first, "nonlinear": nonlinear}
        if spec.tables == "loaded":
            parts["table_reader"] = tables = TableReader(spec)
            wiring.connect(m, nonlinear.table_request, tables.table_request)
            wiring.connect(m, tables.table_response, nonlinear.table_response)
        return parts | {"vector_feed": second, "vector": vector, "store": store}


def _sent(receiver: Any) -> Any:
    return receiver.signature.flip()


def _hand_out(m: Module, engine: str, jobs: Any, takers: list[Any]) -> None:
    m.submodules[f"{engine}_dispatch"] = dispatch = Module()
    dispatch.__doc__ = "Offers an instruction to each part of its engine, until all have it."
    fork(dispatch, jobs, takers)
