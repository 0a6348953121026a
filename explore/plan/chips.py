"""Any accelerator's area, period and energy, composed from the probes' parts and from macros."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from blockspike.explore.plan.probes import (
    GROWS,
    PARTS,
    SIZES,
    format_probe,
    needed_sizes,
    parts_of,
    size_probe,
)
from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.recipes import Recipe
from blockspike.explore.sweep.runner import run_points
from blockspike.golden.accelerator.spec import AcceleratorSpec, Buffer
from blockspike.golden.workload import synthetic_operands
from blockspike.runtime.cycles import Cost
from blockspike.support.cache import Record, cached_record, code_digest, digest
from blockspike.support.errors import InputError, ToolError
from blockspike.synth.macros import default_macros
from blockspike.synth.rams import Rams, Shape

_ROW_BUFFERS = "row_buffers"
#: From a RAM's output, through the choice of its bank, to a register. Measured on sg13g2, where
#: it is this share of the quickest access.
_AFTER_ACCESS = 0.13
#: The count of cycles in which each part works.
_WORKS_IN = dict.fromkeys(("array", "accumulators", "matrix feed"), "array_cycles")
_WORKS_IN |= {"nonlinear unit": "function_cycles", "bus and control": "beats_in"}
_WORKS_IN |= dict.fromkeys(("vector unit", "encoders"), "vector_cycles")

Banks = dict[str, tuple[int, Record]]


@dataclass(frozen=True)
class Chip:
    spec: AcceleratorSpec
    logic_um2: dict[str, float]
    #: Each buffer's banks, and the costs of one bank.
    rams: Banks
    period_ns: float
    #: The sizes that lie beyond those of every probe.
    extrapolated: list[str]
    #: Each part's pJ for each um2, in a cycle of work and in any cycle; None with no power data.
    densities: dict[str, tuple[float, float]] | None

    @property
    def sram_um2(self) -> dict[str, float]:
        return {name: banks * bank["area_um2"] for name, (banks, bank) in self.rams.items()}

    @property
    def total_um2(self) -> float:
        return sum(self.logic_um2.values()) + sum(self.sram_um2.values())

    def energy_pj(self, cost: Cost, cycles: float) -> dict[str, float] | None:
        """By part, for work that takes this many cycles. Nothing gates the clock."""
        if self.densities is None:
            return None
        spent = {
            part: self.logic_um2[part] * (working * cost.counts[_WORKS_IN[part]] + idle * cycles)
            for part, (working, idle) in self.densities.items()
        }
        counts = cost.counts.copy()
        for access in ("reads", "writes"):
            counts[f"{_ROW_BUFFERS} {access}"] = 2 * counts["function_cycles"]
        spent["RAMs"] = 0.0
        for name, (banks, bank) in self.rams.items():
            spent["RAMs"] += bank["read_pj"] * counts[f"{name} reads"]
            spent["RAMs"] += bank["write_pj"] * counts[f"{name} writes"]
            spent["RAMs"] += banks * bank["leakage_nw"] * cycles * self.period_ns / 1e6
        return spent


class Composer:
    """Synthesises the probes, or finds them in the cache, and composes chips from them."""

    def __init__(
        self,
        recipes: Sequence[Recipe],
        fixed: Mapping[str, Any],
        flow: Flow,
        jobs: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        table = flow.macros or default_macros(flow.library)
        if flow.map_memories or not table:
            raise InputError(
                f"a plan builds its RAMs from macros, and has none for {flow.library.name}; give "
                "that process's table with --sram, and leave out --map-memories"
            )
        self._rams, self.macros = Rams(flow.library, table), table.name
        self._macros_key = digest(code_digest("synth"), flow.library.digest, repr(table))
        self._has_energy = flow.library.has_power_data
        flow = replace(flow, verify=False, operands=None)

        def measure(specs: list[AcceleratorSpec], flow: Flow) -> list[Record]:
            points = [Point("accelerator", spec) for spec in specs]
            records = run_points(points, flow, jobs=jobs, scheduler=scheduler)
            for record in records:
                if cause := record.get("error") or record.get("no_total"):
                    raise ToolError(f"cannot cost the accelerator's parts: {cause}")
            return records

        simulated = replace(flow, operands=synthetic_operands() if self._has_energy else None)
        probes = measure([format_probe(recipe, fixed) for recipe in recipes], simulated)
        sizes, base, varied = list(needed_sizes(fixed)), probes[0], []
        if sizes:
            base, *varied = measure([size_probe(), *(size_probe(**each) for each in sizes)], flow)
        self._base = parts_of(base)
        self._varied = {name: {value: self._base} for name, value in SIZES.items()}
        for each, parts in zip(sizes, map(parts_of, varied), strict=True):
            for name, value in each.items():
                self._varied[name][value] = self._base | {p: parts[p] for p in GROWS[name]}
        self._probes = {
            recipe: (parts_of(record), self._densities(record))
            for recipe, record in zip(recipes, probes, strict=True)
        }
        self._along, self._layouts = cache(self._interpolate), cache(self._find_layouts)
        #: Names all that a composed chip depends on.
        self.key = digest(self._macros_key, repr((self._probes, self._varied)))

    def chip(self, recipe: Recipe, spec: AcceleratorSpec) -> Chip:
        """Each part is its format's, grown as that part grows with each size."""
        own, densities = self._probes[recipe]
        sizes = {name: getattr(spec, name) or SIZES[name] for name in SIZES}
        logic = {}
        for part in PARTS:
            base = self._base[part].area_um2
            grown = {name: self._along(part, name, value)[0] for name, value in sizes.items()}
            staged = grown.pop("stages") / base
            area = base + sum(each - base for each in grown.values())
            logic[part] = area * staged * own[part].area_um2 / base
        periods = {part: own[part].period_ns for part in PARTS}
        periods["array"] *= self._along("array", "stages", sizes["stages"])[1]
        period, rams = self._choose_macros(spec, max(periods.values()), sum(logic.values()))
        beyond = [
            n
            for n, size in sizes.items()
            if not min(self._varied[n]) <= size <= max(self._varied[n])
        ]
        return Chip(spec, logic, rams, period, beyond, densities)

    def _interpolate(self, part: str, name: str, value: int) -> tuple[float, float]:
        """A part's area, and its period over the base's, in line with the nearest probes."""
        probed = self._varied[name]
        known = sorted(probed)
        high = next((size for size in known[1:] if size >= value), known[-1])
        low = known[max(known.index(high) - 1, 0)]
        share = (value - low) / (high - low or 1)
        below, above = probed[low][part], probed[high][part]
        area = below.area_um2 + share * (above.area_um2 - below.area_um2)
        period = below.period_ns * (above.period_ns / below.period_ns) ** share
        return area, period / self._base[part].period_ns

    def _find_layouts(self, words: int, bits: int) -> list[Record]:
        """From the quickest to the smallest."""
        shape = Shape(words, bits, ports=1, masked=False)
        found = cached_record(
            "layouts",
            digest(self._macros_key, repr(shape)),
            lambda: {"layouts": [layout.cost() for layout in self._rams.layouts(shape)]},
        )
        return found["layouts"]

    def _choose_macros(
        self, spec: AcceleratorSpec, logic_ns: float, logic_um2: float
    ) -> tuple[float, Banks]:
        """As synthesis does: those with the least area x period for the whole chip."""
        rows = Buffer(16 * spec.lanes, 2 * spec.nonlinear.row_beats, 4)
        options = {
            name: (buffer.banks, self._layouts(buffer.depth, buffer.width))
            for name, buffer in {**spec.buffers, _ROW_BUFFERS: rows}.items()
        }
        after = _AFTER_ACCESS * min(x[0]["access_ns"] for _, x in options.values())
        least = max(logic_ns, *(x[0]["access_ns"] + after for _, x in options.values()))
        periods = {max(x["access_ns"] + after, least) for _, each in options.values() for x in each}

        def within(period: float) -> Banks:
            return {
                name: (banks, [x for x in layouts if x["access_ns"] + after <= period][-1])
                for name, (banks, layouts) in options.items()
            }

        def area(period: float) -> float:
            return logic_um2 + sum(banks * x["area_um2"] for banks, x in within(period).values())

        period = min(sorted(periods), key=lambda period: period * area(period))
        return period, within(period)

    def _densities(self, record: Record) -> dict[str, tuple[float, float]] | None:
        """The workload is a matrix product, so the other parts take the accumulators' density."""
        if not self._has_energy:
            return None
        parts, run = parts_of(record), record["simulated"]
        working = {
            name: part.working_pj * record["operations_per_cycle"] / part.area_um2
            for name, part in parts.items()
        }
        return {
            name: (
                working[name if _WORKS_IN[name] == "array_cycles" else "accumulators"],
                part.idle_pj * run["operations"] / run["cycles"] / part.area_um2,
            )
            for name, part in parts.items()
        }
