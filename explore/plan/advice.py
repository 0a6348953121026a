"""A plan in words and in rows, for the terminal and the report."""

import shlex
from collections.abc import Sequence

from blockspike.explore.plan.job import PHASES
from blockspike.explore.plan.search import TIE
from blockspike.support.cache import Record

COLUMNS = (
    *("recipe", "columns", "lanes", "bus_bits", "total_mm2", "period_ns", "prefill_rate"),
    *("decode_rate", "first_token_s", "prefill_use", "prefill_mb", "prefill_mj", "decode_mj"),
    *("rise_percent", "limits", "marks"),
)
_GOALS = {
    "prefill": "the quickest prefill",
    "decode": "the quickest decode",
    "efficiency": "the least energy a token of prefill",
}


def export_command(design: Record) -> str:
    return shlex.join(["blockspike", "export", "accelerator", *design["options"], "--out", "chip"])


def sentences(plan: Record) -> list[str]:
    """The recommendation, its reason, its figures and the runner-up."""
    best, request = plan["best"], plan["request"]
    area, loss = request["area_mm2"], request["max_loss_percent"]
    unmet = {
        "area": f"No design fits in {area or 0:g} mm2",
        "max_loss": f"No format stays within a {loss or 0:g}% rise in perplexity",
    }
    if plan["binding"]:
        causes = ". ".join(unmet[constraint] for constraint in plan["binding"])
        said = [f"{causes}.", f"The nearest is {_name(best)}."]
    elif plan["designs_tried"] == 1 and area is None:
        said = [f"This is {_name(best)}.", "Give a budget with --area to search for a better one."]
    else:
        within = f" within {area:g} mm2" if area else ""
        said = [
            f"Build {_name(best)}.",
            f"Of {plan['designs_tried']:,} designs{within}, it is the smallest that comes within "
            f"{TIE - 1:.0%} of {_GOALS[request['maximise']]}.",
        ]
    said += [_phase(name, best[name]) for name in PHASES]
    if "rise_percent" in best:
        said.append(f"On this chip, perplexity is {best['rise_percent']:.1f}% above float.")
    else:
        said.append("Its accuracy is not checked; give --text and --max-loss for that.")
    if second := plan["runner_up"]:
        changes = [
            f"--{name.replace('_', '-')} {size}"
            for name, size in second["sizes"].items()
            if size != best["sizes"][name]
        ]
        rates = " and ".join(f"{_number(second[name]['tokens_per_s'])}" for name in PHASES)
        said.append(
            f"The runner-up is {second['recipe']} with {' '.join(changes) or 'the same sizes'}: "
            f"{second['total_um2'] / 1e6:.1f} mm2, and {rates} tokens a second."
        )
    return said


def _name(design: Record) -> str:
    sizes = design["sizes"]
    return (
        f"{design['recipe']} with {sizes['columns']} column{'s' * (sizes['columns'] > 1)} and a "
        f"{sizes['bus_bits']}-bit bus: {design['total_um2'] / 1e6:.1f} mm2 at "
        f"{1e3 / design['period_ns']:.0f} MHz"
    )


def _phase(name: str, phase: Record) -> str:
    busiest = max(phase["busy"], key=phase["busy"].get)
    first = f", and the first token in {_number(phase['seconds'])} s" * (name == "prefill")
    return (
        f"{name.capitalize()} gives {_number(phase['tokens_per_s'])} tokens a second{first}. Its "
        f"limit is {phase['limit']}, and the {busiest} is {phase['busy'][busiest]:.0%} busy."
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def rows(designs: Sequence[Record]) -> list[Record]:
    """Flat records with the keys in COLUMNS."""
    flat = []
    for design in designs:
        row = design | design["sizes"] | {"total_mm2": design["total_um2"] / 1e6}
        for name in PHASES:
            phase = design[name]
            row[f"{name}_rate"], row[f"{name}_use"] = phase["tokens_per_s"], phase["utilisation"]
            row[f"{name}_mb"] = phase["dram_bytes_per_token"] / 1e6
            row[f"{name}_mj"] = phase["joules_per_token"] and phase["joules_per_token"] * 1e3
        row["limits"] = ", ".join(design[name]["limit"] for name in PHASES)
        flat.append(row | {"marks": ", ".join(design["extrapolated"])})
    return flat
