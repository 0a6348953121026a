"""Maps each distinct part of a design once, and joins their instances into one netlist."""

from collections.abc import Callable
from functools import cache

import numpy as np

from blockspike.support.cache import Record
from blockspike.synth.hierarchy import Part
from blockspike.synth.kinds import SINK, SOURCE, Indices, Kinds
from blockspike.synth.mapping import Mapper
from blockspike.synth.netlist import Netlist


def link(
    top: Part, mapper: Mapper, for_macros: Callable[[Record], list[Record]]
) -> tuple[Netlist, dict[str, float]]:
    """The netlist, and for each top-level part the longest delay that ABC found in it.

    A memory becomes what `for_macros` gives, with no pins yet, or failing that flip-flops.
    """
    linker = _Linker(mapper, for_macros)
    ports = linker.mapped(top)["ports"]
    linker.place(linker.mapped(top), top, {"path": [], "part": "top"})
    return linker.netlist(ports), linker.delays_ns


class _Linker:
    def __init__(self, mapper: Mapper, for_macros: Callable[[Record], list[Record]]) -> None:
        self._mapper, self._for_macros = mapper, for_macros
        self._kinds = Kinds(mapper.library)
        self.mapped = cache(lambda part: self._with_arrays(mapper.flat(part.verilog, part.top)))
        self.delays_ns: dict[str, float] = {}
        self._size = 0
        self._owners: list[Record] = []
        self._rows: list[tuple[Indices, Indices]] = []
        self._memories: list[Record] = []
        self._names: list[tuple[int, str]] = []
        self._same = [np.zeros((2, 0), np.intp)]

    def _with_arrays(self, module: Record) -> Record:
        kinds, blocks = [], [np.zeros((0, self._kinds.width), np.intp)]
        for name, pins in module["cells"].items():
            block = np.array(list(pins.values())).T
            spare = self._kinds.width - len(pins)
            blocks.append(np.pad(block, [(0, 0), (0, spare)], constant_values=-1))
            kinds += [self._kinds.number[name]] * len(block)
        return module | {"kind": np.array(kinds, np.intp), "pins": np.concatenate(blocks)}

    def place(self, module: Record, part: Part | None, owner: Record) -> int:
        """Add an instance and all inside it. Returns what was added to the numbers of its nets."""
        shift, index = self._size, len(self._owners)
        self._size += module["size"]
        self._owners.append(owner)
        self._rows.append((module["kind"], _shifted(module["pins"], shift)))
        self._names += [(net + shift, name) for net, name in module["names"]]
        delay = max(self.delays_ns.get(owner["part"], 0.0), module.get("delay_ns", 0.0))
        self.delays_ns[owner["part"]] = delay

        def add(inner: Record, of: Part | None, held: Record, wiring: dict[str, list[int]]) -> None:
            inner_shift = self.place(inner, of, held)
            for port, nets in wiring.items():
                if nets:
                    theirs = _shifted(inner["ports"][port]["bits"], inner_shift)
                    self._same.append(np.array([theirs, _shifted(nets, shift)]))

        for child in module["children"] if part else ():
            assert part
            inside = part.children[child["module"]]
            # Numbered instances, such as `column0` and `column1`, are one top-level part.
            group = owner["part"] if owner["path"] else child["name"].rstrip("0123456789_")
            held = {"path": [*owner["path"], child["name"]], "part": group}
            add(self.mapped(inside), inside, held, child["connections"])
        for memory in module["memories"]:
            for copy in (copies := self._for_macros(memory)):
                wiring = {
                    p: _shifted(nets, shift).tolist() for p, nets in copy["connections"].items()
                }
                name = ".".join([*owner["path"], copy["name"]])
                self._memories.append(copy | {"name": name, "owner": index, "connections": wiring})
            if not copies:
                flops, wiring = self._mapper.from_flip_flops(memory)
                shape = [memory["parameters"][key] for key in ("SIZE", "WIDTH")]
                held = owner | {"path": [*owner["path"], memory["name"]], "memory": shape}
                add(self._with_arrays(flops), None, held, wiring)
        return shift

    def netlist(self, ports: dict[str, Record]) -> Netlist:
        final = np.append(_lowest_joined(self._size, np.concatenate(self._same, axis=1)), -1)
        kind, pins = (np.concatenate(arrays) for arrays in zip(*self._rows, strict=True))
        owner = np.repeat(np.arange(len(self._rows)), [len(kinds) for kinds, _ in self._rows])
        for memory in self._memories:
            memory["connections"] = {p: final[n].tolist() for p, n in memory["connections"].items()}
        netlist = Netlist(
            self._kinds,
            kind,
            final[pins],
            owner,
            ram=np.full(len(kind), -1),
            offset_ns=np.zeros(len(kind)),
            size=self._size,
            owners=self._owners,
            ports={},
            memories=self._memories,
            names=[(int(final[net]), name) for net, name in self._names],
        )
        kinds: list[int] = []
        for name, port in ports.items():
            first = len(kind) + len(kinds)
            netlist.ports[name] = list(range(first, first + len(port["bits"])))
            kinds += [SOURCE if port["direction"] == "input" else SINK] * len(port["bits"])
        nets = final[[net for port in ports.values() for net in port["bits"]]]
        return netlist.with_rows(np.array(kinds, np.intp), nets[:, None], owner=0)


def _shifted(nets: Indices | list[int], shift: int) -> Indices:
    numbers = np.asarray(nets, np.intp)
    return numbers + shift * (numbers > 1)


def _lowest_joined(size: int, pairs: Indices) -> Indices:
    """For each net, the lowest net that a chain of pairs joins it to."""
    lowest = np.arange(size)
    while (lowest[pairs[0]] != lowest[pairs[1]]).any():
        lower = lowest[pairs].min(axis=0)
        for side in pairs:
            np.minimum.at(lowest, side, lower)
    return lowest
