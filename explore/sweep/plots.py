"""The pictures of the report and of `select-overlap`."""

import io
import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, SymmetricalLogLocator
from matplotlib.transforms import Bbox

from blockspike.explore.sweep.results import COSTS, pareto_front
from blockspike.golden.formats import Format
from blockspike.support.cache import Record

# Colours and shapes both differ, so that the families can be told apart in grey too.
_FAMILIES = {"BBFP": ("#0072b2", "o"), "BFP": ("#d55e00", "s"), "MX": ("#009e73", "^")}
_LOSS_LABELS = {
    "rise_percent": "Perplexity above the float model's, %",
    "product_error_percent": "RMS error of a matrix product, %",
}
_LABEL_PLACES = [
    (dx * reach, dy * reach, "left" if dx > 0 else "right" if dx < 0 else "center")
    for reach in (1, 2.2)
    for dx, dy in ((-6, 0), (6, 0), (5, 6), (-5, -6), (5, -7), (-5, 7), (0, 9), (0, -9))
]


def image(figure: Figure, kind: str) -> bytes:
    """The figure as an "svg" or "png" file, with the same bytes on every run."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "blockspike"}):
        figure.savefig(file, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {})
    return file.getvalue()


def trade_offs(title: str, points: Sequence[Record], loss: str) -> Figure:
    """Lost accuracy against each cost, with the Pareto fronts."""
    labels = {
        "area_um2": "Area, µm²",
        "energy_pj": f"Energy, pJ a {points[0].get('operation')} (pre-layout estimate)",
        "bits_per_value": "Bits a value",
    }
    costs = [cost for cost in COSTS.values() if cost in points[0]]
    figure = Figure(figsize=(1 + 3.8 * len(costs), 4.7))
    figure.subplots_adjust(
        left=0.75 / figure.get_figwidth(), right=0.99, bottom=0.11, top=0.86, wspace=0.05
    )
    figure.text(0.01, 0.95, title, weight="bold", parse_math=False)
    panels = figure.subplots(1, len(costs), sharey=True, squeeze=False)[0]
    for axes, cost in zip(panels, costs, strict=True):
        front = pareto_front(points, cost, loss)
        axes.step([p[cost] for p in front], [p[loss] for p in front], "0.55", where="post", lw=1.2)
        for point in points:
            colour, marker = _style(point)
            if loss == "rise_percent" and "rise_low_percent" in point:
                ends = point["rise_low_percent"], point["rise_high_percent"]
                axes.vlines(point[cost], *ends, color=colour, lw=0.8, alpha=0.5)
            fill = colour if point in front else "white"
            axes.plot(point[cost], point[loss], marker, color=colour, mfc=fill)
        _tidy(axes, labels[cost])
    # A format can score a little below the float model, which a plain log scale cannot show.
    panels[0].set_yscale("symlog", linthresh=1, linscale=0.6)
    panels[0].yaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=1, subs=(1, 2, 5)))
    panels[0].yaxis.set_major_formatter(FuncFormatter(_plain))
    panels[0].set_ylabel(_LOSS_LABELS[loss])
    for axes, cost in zip(panels, costs, strict=True):
        if cost != "bits_per_value":
            _log_x(axes, max(p[cost] for p in points) / min(p[cost] for p in points))
        axes.margins(x=0.16, y=0.06)
    for axes, cost in zip(panels, costs, strict=True):
        _label_points(axes, [(p[cost], p[loss], p["format"]) for p in points])
    handles = [Line2D([], [], color=c, marker=m, ls="", label=n) for n, (c, m) in _FAMILIES.items()]
    handles.append(Line2D([], [], color="0.55", label="Pareto front (filled marks)"))
    figure.legend(handles=handles, ncols=4, loc=(0.005, 0.88), frameon=False, fontsize=9)
    return figure


def throughput(points: Sequence[Record], loss: str) -> Figure:
    """Throughput at equal area, with the most accurate format first."""
    ranked = sorted(points, key=lambda point: point[loss])
    figure = Figure(figsize=(12.4, 3.4))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.24, top=0.95)
    axes = figure.subplots()
    names = [f"{p['format'].replace('mxfp6_', 'mx ')}\n{p[loss]:.1f}" for p in ranked]
    heights = [point["giga_per_s_mm2"] for point in ranked]
    bars = axes.bar(names, heights, color=[_style(point)[0] for point in ranked], width=0.6)
    axes.bar_label(bars, fmt="%.0f", fontsize=9)
    axes.set_ylabel(f"10⁹ {ranked[0]['operation']}s a second a mm²")
    _tidy(axes, f"Format, and under it: {_LOSS_LABELS[loss]}")
    axes.xaxis.grid(False)
    return figure


def overlap_choice(choice: Record) -> Figure:
    """Algorithm 1's two shares and their weighted sum, for each overlap."""
    candidates = choice["candidates"]
    overlaps = [candidate["overlap"] for candidate in candidates]
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for key, label, style in (
        ("area_share", f"Area of {choice['unit']}", "s--"),
        ("perplexity_share", "Perplexity", "^--"),
        ("score", f"{choice['weight']:g} area + {1 - choice['weight']:g} perplexity", "ko-"),
    ):
        axes.plot(overlaps, [candidate[key] for candidate in candidates], style, label=label)
    axes.axvline(choice["overlap"], color="0.88", lw=22, zorder=0)
    axes.set(xticks=overlaps, ylabel="Share of the largest", title=f"Chosen: {choice['format']}")
    axes.legend(frameon=False)
    _tidy(axes, "Overlap")
    return figure


def _style(point: Record) -> tuple[str, str]:
    fmt = Format.parse(point["format"])
    is_mx = fmt.hidden_bit or fmt.twos_complement
    return _FAMILIES["MX" if is_mx else "BBFP" if fmt.range_bits else "BFP"]


def _plain(value: float, _: int) -> str:
    return f"{value:,g}"


def _log_x(axes: Any, span: float) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span > 6 else (1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(FuncFormatter(_plain))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _tidy(axes: Any, x_label: str) -> None:
    axes.set_xlabel(x_label)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def _label_points(axes: Any, marks: list[tuple[float, float, str]]) -> None:
    """Put each name in the first place beside its mark that covers no mark, name or front."""
    axes.autoscale_view()
    centres = axes.transData.transform([mark[:2] for mark in marks])
    taken = [Bbox([centre - 5, centre + 5]) for centre in centres]
    corners = axes.transData.transform(axes.lines[0].get_path().vertices)
    taken += [Bbox(np.sort(ends, axis=0)).padded(0.5) for ends in itertools.pairwise(corners)]
    for x, y, name in marks:
        label = axes.annotate(name, (x, y), (0, 0), textcoords="offset points", size=8, va="center")
        for dx, dy, side in [*_LABEL_PLACES, _LABEL_PLACES[0]]:
            label.set(position=(dx, dy), horizontalalignment=side)
            box = label.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.x0 < box.x0 < box.x1 < axes.bbox.x1:
                break
        taken.append(box)
