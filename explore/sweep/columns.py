"""How each figure of a record is headed and printed, in the terminal and in the report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from blockspike.support.cache import Record
from blockspike.synth.fpga import FAMILIES


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    #: A format specification for a number; empty for text.
    digits: str = ""

    def show(self, record: Record) -> str:
        value: Any = record.get(self.key)
        return "" if value is None else format(value, self.digits)


_RESOURCES = {"luts": "LUTs", "flops": "FFs", "dsps": "DSPs", "block_rams": "BRAMs"}
_PHASE_FIGURES = (
    ("rate", "tokens/s", ",.5g"),
    ("use", "use", ".0%"),
    ("mb", "MB/token", ",.4g"),
    ("mj", "mJ/token", ",.4g"),
)

COLUMNS = {
    column.key: column
    for column in (
        Column("unit", "Unit"),
        Column("format", "Format"),
        Column("recipe", "Recipe"),
        Column("settings", "Settings"),
        Column("module", "Module"),
        Column("instances", "Instances", ","),
        Column("bits_per_value", "Bits a value", ".2f"),
        Column("product_error_percent", "Product error %", ".2f"),
        Column("perplexity", "Perplexity", ".2f"),
        Column("rise_percent", "Above float %", ".1f"),
        Column("rise_low_percent", "95% from", ".1f"),
        Column("rise_high_percent", "95% to", ".1f"),
        Column("lane_um2", "um2 a lane", ",.0f"),
        Column("encoder_lane_um2", "Encoder's part", ",.0f"),
        Column("lane_pj", "pJ/op in all", ".3f"),
        Column("area_um2", "Area um2", ",.0f"),
        Column("abc_area_um2", "ABC's area um2", ",.0f"),
        Column("sram_um2", "SRAM um2", ",.0f"),
        Column("total_um2", "Total um2", ",.0f"),
        Column("logic_um2", "Logic um2", ",.0f"),
        Column("flop_um2", "Flip-flops um2", ",.0f"),
        Column("memory_bits", "Memory bits", ","),
        Column("delay_ns", "Delay ns", ".2f"),
        Column("period_ns", "Period ns", ".2f"),
        Column("sta_period_ns", "OpenSTA period ns", ".2f"),
        Column("area_delay_um2_ns", "Area x delay", ",.0f"),
        Column("area_period_um2_ns", "Area x period", ",.0f"),
        Column("operation", "Op"),
        Column("giga_per_s_mm2", "Gop/s/mm2", ",.1f"),
        Column("energy_pj", "pJ/op", ".3f"),
        Column("power_mw", "Power mW", ",.2f"),
        Column("energy_delay_pj_ns", "pJ/op x ns", ".2f"),
        Column("giga_per_s_mm2_mw", "Gop/s/mm2/mW", ".3g"),
        *(
            Column(f"{family}_{resource}", f"{family} {heading}", ",")
            for family in FAMILIES
            for resource, heading in _RESOURCES.items()
        ),
        Column("ecp5_mhz", "ecp5 MHz", ".1f"),
        Column("pareto", "Pareto front for"),
        Column("limit_percent", "Limit %", "g"),
        Column("columns", "Columns", "d"),
        Column("chain", "Chain", "d"),
        Column("stages", "Stages", "d"),
        Column("lanes", "Lanes", "d"),
        Column("bus_bits", "Bus", "d"),
        Column("input_blocks", "Input blocks", ","),
        Column("output_words", "Output words", ","),
        Column("total_mm2", "mm2", ".2f"),
        Column("first_token_s", "First token s", ",.4g"),
        *(
            Column(f"{phase.lower()}_{key}", f"{phase}\n{heading}", digits)
            for phase in ("Prefill", "Decode")
            for key, heading, digits in _PHASE_FIGURES
        ),
        Column("limits", "Limits"),
        Column("marks", "Extrapolated"),
        Column("score", "Score", ".4f"),
    )
}


def present(records: Sequence[Record], keys: Iterable[str]) -> list[Column]:
    """The columns that at least one record has something in."""
    return [COLUMNS[key] for key in keys if any(r.get(key) not in (None, "") for r in records)]


def print_table(records: Sequence[Record], keys: Iterable[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    columns = present(records, keys)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column.heading, justify="right" if column.digits else "left")
    for record in records:
        table.add_row(*(column.show(record) for column in columns))
    # Wider than any table, so that no figure is cut short.
    Console(markup=False, highlight=False, width=1000).print(table)
