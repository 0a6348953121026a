"""Draws each function's error: python -m blockspike.scripts.bench.nonlinear_plot FILE.png"""

from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import binned_statistic

from blockspike.scripts.bench.nonlinear import (
    ELEMENTWISE,
    VARIANTS,
    elementwise_errors,
    softmax_errors,
    synthetic_scores,
)
from blockspike.support.files import atomic_path


def _envelope(axes: Any, x: NDArray[Any], errors: NDArray[Any], ends: Any, label: str) -> None:
    worst, edges, _ = binned_statistic(x, errors, "max", bins=80, range=ends)
    axes.stairs(worst, edges, baseline=None, label=label, zorder=3 if label == "default" else 2)


@click.command()
@click.argument("path", type=Path)
def main(path: Path) -> None:
    """Save a plot of the largest error in each slice of each function's range."""
    figure = Figure(figsize=(8, 5), dpi=90, layout="constrained")
    first, *others = figure.subplots(2, 2).flat
    for label, spec in VARIANTS.items():
        exact, relative, _ = softmax_errors(synthetic_scores(33), spec)
        _envelope(first, np.log10(exact), relative, (-4, 0), label)
        for axes, function in zip(others, ELEMENTWISE, strict=True):
            x, errors = elementwise_errors(function, spec)
            _envelope(axes, x, errors, (-10, 10), label)
    first.set(title="softmax", xlabel="log10 p", ylabel="relative error", yscale="log")
    for axes, function in zip(others, ELEMENTWISE, strict=True):
        measure = "error / max(1, |x|)" if function.gated else "error"
        axes.set(title=function.name, xlabel="x", ylabel=measure, yscale="log", ylim=(1e-5, 2e-2))
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    with atomic_path(path) as scratch:
        figure.savefig(scratch)


if __name__ == "__main__":
    main()
