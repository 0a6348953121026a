"""The pictures of a plan's report."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from blockspike.explore.charts import label_points, log_axis, tidy
from blockspike.explore.pareto import pareto_front
from blockspike.explore.plan.job import PHASES
from blockspike.support.cache import Record

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>"


def fronts(plan: Record) -> Figure:
    """The finalists' rates and energy against their area."""
    designs = [*plan["front"], *(d for d in plan["by_format"] if d not in plan["front"])]
    panels = [
        (f"{name.capitalize()}, tokens a second", name, "tokens_per_s", 1.0) for name in PHASES
    ]
    if plan["best"]["prefill"]["joules_per_token"]:
        panels.append(("Prefill, mJ a token with DRAM", "prefill", "joules_per_token", -1e3))
    figure = Figure(figsize=(12.4, 4), layout="constrained")
    recipes = [design["recipe"] for design in plan["by_format"]]
    for axes, (title, phase, key, scale) in zip(
        figure.subplots(1, len(panels)), panels, strict=True
    ):
        marks = [(d["total_um2"] / 1e6, abs(scale) * d[phase][key], d["recipe"]) for d in designs]
        sign = -np.sign(scale)
        front = pareto_front(marks, lambda mark, sign=sign: (mark[0], sign * mark[1]))  # type: ignore[misc]
        axes.step(*list(zip(*front, strict=True))[:2], "0.55", where="post", lw=1.2)
        for index, recipe in enumerate(recipes):
            x, y = np.array([mark[:2] for mark in marks if mark[2] == recipe]).T
            style = _MARKERS[index % len(_MARKERS)]
            axes.plot(x, y, style, color=_COLOURS[index % len(_COLOURS)], label=recipe)
        chosen = marks[designs.index(plan["best"])]
        axes.plot(*chosen[:2], "o", ms=15, mfc="none", color="k", label="Recommended")
        axes.set(title=title, xlim=0, ylim=(0, 1.1 * max(mark[1] for mark in marks)))
        tidy(axes, "Area with RAMs, mm²")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper left", ncols=8, frameon=False)
    return figure


def roofline(plan: Record) -> Figure:
    """The recommended chip's rates under the limits of its array and its memory."""
    best, dram = plan["best"], plan["request"]["dram_gbps"]
    peak = best["macs_per_cycle"] / best["period_ns"]
    bandwidth = min(best["sizes"]["bus_bits"] / 8 / best["period_ns"], dram or np.inf)
    marks = []
    for name in PHASES:
        phase = best[name]
        moved = phase["dram_bytes_per_token"] * phase["tokens_per_s"] * phase["seconds"]
        marks.append((phase["macs"] / moved, phase["macs"] / phase["seconds"] / 1e9, name))
    ridge = peak / bandwidth
    intensities = [ridge, *(mark[0] for mark in marks)]
    x = np.array([min(intensities) / 3, ridge, max(intensities) * 3])
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    label = f"Memory: {bandwidth:.3g} GB/s. Array: {peak:,.4g} GMAC/s"
    axes.plot(x, np.minimum(x * bandwidth, peak), color="0.4", label=label)
    axes.plot(*list(zip(*marks, strict=True))[:2], "o", color=_COLOURS[0])
    log_axis(axes.xaxis, x[-1] / x[0])
    log_axis(axes.yaxis, ridge / x[0])
    axes.set_ylabel("Useful GMAC/s")
    axes.margins(y=0.12)
    axes.legend(frameon=False, loc="lower right")
    tidy(axes, "Useful MACs for each byte of DRAM traffic")
    figure.draw_without_rendering()
    label_points(axes, marks)
    return figure


def by_part(best: Record) -> Figure:
    panels = {"Area, mm²": {part: um2 / 1e6 for part, um2 in best["um2_by_part"].items()}}
    for name in PHASES:
        if spent := best[name]["joules_by_part"]:
            panels[f"{name.capitalize()}, mJ a token"] = {p: 1e3 * j for p, j in spent.items()}
    figure = Figure(figsize=(12.4, 3.8), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _bars(axes, panels[title])
        tidy(axes, title)
        axes.yaxis.grid(False)
    return figure


def _bars(axes: Any, parts: dict[str, float]) -> None:
    names = sorted(parts, key=parts.__getitem__)
    colours = [_COLOURS["RAM" in name or "buffer" in name] for name in names]
    labels = [name.replace("_", " ") for name in names]
    bars = axes.barh(labels, [parts[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.3g", fontsize=9, padding=2)
    axes.margins(x=0.18)
