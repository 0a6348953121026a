"""Cost records as tables for a terminal."""

from collections.abc import Iterator, Sequence

from blockspike.explore.sweep.columns import COLUMNS, print_table
from blockspike.support.cache import Record
from blockspike.synth.fpga import FAMILIES

_AREAS = ("area_um2", "memory_bits", "sram_um2", "total_um2")
_ENERGIES = ("energy_pj", "power_mw", "area_period_um2_ns", "energy_delay_pj_ns")


def print_costs(costs: Sequence[Record]) -> None:
    records = [record | {"module": record["top"]} for record in costs]
    first = records[0]
    print_table(records, ("module", *_AREAS, "period_ns", "sta_period_ns", "delay_ns"))
    tools = ", ".join(f"{tool} {version}" for tool, version in first["tools"].items())
    print(f"Library {first['library']}, {tools}, ABC script {first['script']}. Before layout.")
    print("The period counts registers, wire load and RAMs. The delay is ABC's, of logic alone.")
    for record in records:
        print("", *_notes(record), sep="\n")
        if "parts" in record:
            rows = [part | {"module": part["part"]} for part in record["parts"]]
            print_table(rows, ("module", "instances", *_AREAS, "period_ns", "energy_pj"))
            for part in record["parts"]:
                if part["critical_path"]:
                    print(f"  Into {part['part']}: {_path(part['critical_path'])}")
        if "modules" in record:
            print("Each module mapped on its own, with all below it:")
            rows = [r | {"module": "  " * r["depth"] + r["module"]} for r in record["modules"]]
            print_table(rows, ("module", "instances", "area_um2", "flop_um2", "memory_bits"))
    if estimated := [record for record in records if "energy_pj" in record]:
        print(f"\nEnergy before layout, estimated under {first['operands']}:")
        print_table(estimated, ("module", "operation", *_ENERGIES, "giga_per_s_mm2_mw"))
    if resources := [key for key in COLUMNS if key.startswith(tuple(FAMILIES)) and key in first]:
        print()
        print_table(records, ("module", *resources))


def _notes(record: Record) -> Iterator[str]:
    if record["critical_path"]:
        yield f"Critical path of {record['top']}: {_path(record['critical_path'])}"
    if "no_total" in record:
        yield f"No total, rate or energy: {record['no_total']}."
    alike: dict[str, list[str]] = {}
    for ram in record["rams"]:
        if ram["area_um2"] is not None:
            built = " + ".join(f"{count} x {name}" for name, count in ram["macros"].items())
            built = f"{built}, {ram['access_ns']:.2f} ns" if built else "flip-flops"
            alike.setdefault(f"{ram['words']} x {ram['bits']} bits: {built}", []).append(ram["ram"])
    for built, (name, *others) in alike.items():
        yield f"  RAM {name}{f' and {len(others)} more' * bool(others)}, {built}"


def _path(path: Record) -> str:
    return f"{path['from']} -> {path['to']}, {path['ns']:.2f} ns"
