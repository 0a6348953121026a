"""What the reports' pictures share."""

import io
import itertools
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

_LABEL_PLACES = [
    (dx * reach, dy * reach, "left" if dx > 0 else "right" if dx < 0 else "center")
    for reach in (1, 2.2, 3.6)
    for dx, dy in ((-6, 0), (6, 0), (5, 6), (-5, -6), (5, -7), (-5, 7), (0, 9), (0, -9))
]


def image(figure: Figure, kind: str) -> bytes:
    """The figure as an "svg" or "png" file, with the same bytes on every run."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "blockspike"}):
        figure.savefig(file, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {})
    return file.getvalue()


def plain(value: float, _: int) -> str:
    return f"{value:,g}"


def log_axis(axis: Any, span: float) -> None:
    """Plain numbers on a logarithmic axis whose values differ by a factor of `span`."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    steps = (1,) if span > 300 else (1, 2, 5) if span > 6 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(plain))
    axis.set_minor_formatter(NullFormatter())


def tidy(axes: Any, x_label: str) -> None:
    axes.set_xlabel(x_label)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def label_points(axes: Any, marks: list[tuple[float, float, str]]) -> None:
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
