"""The pictures of the report and of `select-overlap`."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, SymmetricalLogLocator

from blockspike.explore.charts import label_points, log_axis, plain, tidy
from blockspike.explore.sweep.results import COSTS, front
from blockspike.golden.formats import Format
from blockspike.support.cache import Record

# Colours and shapes both differ, so that the families can be told apart in grey too.
_FAMILIES = {
    "BBFP": ("#0072b2", "o"),
    "BFP and integers": ("#d55e00", "s"),
    "MX and small floats": ("#009e73", "^"),
}
_LOSS_LABELS = {
    "rise_percent": "Perplexity above the float model's, %",
    "product_error_percent": "RMS error of a matrix product, %",
}
_MOST_NAMED = 16  # among more points, only those on the front are named


def trade_offs(title: str, points: Sequence[Record], loss: str) -> Figure:
    """Lost accuracy against each cost, with the Pareto fronts."""
    labels = {
        "lane_um2": "Area, µm² a lane",
        "lane_pj": f"Energy, pJ a {points[0].get('operation')} (pre-layout estimate)",
        "bits_per_value": "Bits a weight",
    }
    costs = [cost for cost in COSTS.values() if all(cost in point for point in points)]
    figure = Figure(figsize=(1 + 3.8 * len(costs), 4.7))
    figure.subplots_adjust(
        left=0.75 / figure.get_figwidth(), right=0.99, bottom=0.11, top=0.86, wspace=0.05
    )
    figure.text(0.01, 0.95, title, weight="bold", parse_math=False)
    panels = figure.subplots(1, len(costs), sharey=True, squeeze=False)[0]
    for axes, cost in zip(panels, costs, strict=True):
        best = front(points, cost, loss)
        axes.step([p[cost] for p in best], [p[loss] for p in best], "0.55", where="post", lw=1.2)
        for point in points:
            colour, marker = _style(point)
            if loss == "rise_percent" and "rise_low_percent" in point:
                ends = point["rise_low_percent"], point["rise_high_percent"]
                axes.vlines(point[cost], *ends, color=colour, lw=0.8, alpha=0.5)
            fill = colour if point in best else "white"
            axes.plot(point[cost], point[loss], marker, color=colour, mfc=fill)
        tidy(axes, labels[cost])
    # A format can score a little below the float model, which a plain log scale cannot show.
    panels[0].set_yscale("symlog", linthresh=1, linscale=0.6)
    panels[0].yaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=1, subs=(1, 2, 5)))
    panels[0].yaxis.set_major_formatter(FuncFormatter(plain))
    panels[0].set_ylabel(_LOSS_LABELS[loss])
    for axes, cost in zip(panels, costs, strict=True):
        if cost != "bits_per_value":
            log_axis(axes.xaxis, max(p[cost] for p in points) / min(p[cost] for p in points))
        axes.margins(x=0.16, y=0.06)
    for axes, cost in zip(panels, costs, strict=True):
        named = points if len(points) <= _MOST_NAMED else front(points, cost, loss)
        label_points(axes, [(p[cost], p[loss], _name(p)) for p in named])
    handles = [Line2D([], [], color=c, marker=m, ls="", label=n) for n, (c, m) in _FAMILIES.items()]
    handles.append(Line2D([], [], color="0.55", label="Pareto front (filled marks)"))
    if any(point["rotate"] for point in points):
        handles.append(Line2D([], [], ls="", label="R: rotated"))
    figure.legend(handles=handles, ncols=5, loc=(0.005, 0.88), frameon=False, fontsize=9)
    return figure


def throughput(points: Sequence[Record], loss: str) -> Figure:
    """Throughput at equal area, with the most accurate format first."""
    ranked = sorted(points, key=lambda point: point[loss])
    figure = Figure(figsize=(12.4, 4), layout="constrained")
    axes = figure.subplots()
    heights, places = [point["lane_giga_per_s_mm2"] for point in ranked], range(len(ranked))
    bars = axes.bar(places, heights, color=[_style(point)[0] for point in ranked], width=0.6)
    axes.set_xticks(places, [f"{_name(p)}: {p[loss]:.1f}" for p in ranked], rotation=40, ha="right")
    axes.bar_label(bars, fmt="%.0f", fontsize=9)
    axes.set_ylabel(f"10⁹ {ranked[0]['operation']}s a second a mm²")
    tidy(axes, f"Format, and after it: {_LOSS_LABELS[loss]}")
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
    tidy(axes, "Overlap")
    return figure


def _style(point: Record) -> tuple[str, str]:
    fmt = Format.parse(point["format"])
    family = "MX and small floats" if fmt.hidden_bit or fmt.twos_complement else "BFP and integers"
    return _FAMILIES["BBFP" if fmt.range_bits and not fmt.hidden_bit else family]


def _name(point: Record) -> str:
    return f"{point.get('label', point['format'])}{' R' * point['rotate']}"
