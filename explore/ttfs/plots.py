"""The pictures that the `ttfs` commands and the example draw."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.golden.ttfs.device import Integers, Sampling
from blockspike.golden.ttfs.fit import Trace
from blockspike.support.files import atomic_path

_MOST_POINTS = 2000


@contextmanager
def _panels(path: Path, count: int = 1) -> Iterator[Any]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Folder names end up in legends, where a dollar sign must stay text.
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(2.4 + 3.2 * count, 3.4), dpi=100, layout="constrained")
        yield figure.subplots(1, count, squeeze=False)[0]
        with atomic_path(path) as scratch:
            figure.savefig(scratch)


def plot_device(path: Path, sampling: Sampling, traces: Sequence[Trace] = ()) -> None:
    device = sampling.device
    times = device.curve.window * np.linspace(0, 1, 400) ** 2
    with _panels(path) as (axes,):
        for index, trace in enumerate(traces):
            shown = slice(None, None, len(trace.times) // _MOST_POINTS + 1)
            label = None if index else "measured"
            axes.plot(trace.times[shown], trace.values[shown], ".", color="0.5", ms=5, label=label)
        if device.runs or device.variation:
            label = "measured band" if device.runs else "synthetic band"
            axes.fill_between(times, *device.band(times), alpha=0.25, label=label)
        axes.plot(times, device.curve.response(times), label="curve")
        axes.plot(sampling.times, device.curve.response(sampling.times), "o", label="samples")
        axes.set(xlabel=f"time ({device.time_unit or 'as in the file'})", ylabel="response")
        axes.legend()


def plot_variation(
    path: Path, metric: str, curves: Mapping[str, Mapping[float, Sequence[float]]]
) -> None:
    """For each student, the mean of the repeats at each variation, and their range."""
    with _panels(path) as (axes,):
        for label, scores in curves.items():
            percent = [100 * variation for variation in scores]
            axes.plot(percent, [np.mean(s) for s in scores.values()], "o-", label=label)
            low, high = ([pick(s) for s in scores.values()] for pick in (min, max))
            axes.fill_between(percent, low, high, alpha=0.2)
        axes.set(xlabel="synthetic device variation (+/- %)", ylabel=metric)
        axes.legend().set_in_layout(False)  # a long folder name must not squeeze the axes


def plot_energy(path: Path, by_hops: Mapping[str, Mapping[float, Mapping[str, float]]]) -> None:
    """One panel for each way of costing movement: every model's energy against hops."""
    with _panels(path, len(by_hops)) as panels:
        for axes, (title, totals) in zip(panels, by_hops.items(), strict=True):
            for model in next(iter(totals.values())):
                energies = [row[model] for row in totals.values()]
                # The two TTFS curves nearly coincide.
                style = "--" if model.startswith("optical") else "-"
                axes.semilogy(list(totals), energies, style, label=model)
            axes.set(title=title, xlabel="hops", ylabel="estimated uJ")
            axes.yaxis.set_major_formatter("{x:,.10g}")
            axes.yaxis.set_minor_formatter("")
        panels[0].legend()


def plot_raster(path: Path, layers: Mapping[str, Integers], steps: int, title: str) -> None:
    """One window after another: each layer's levels as spikes, in that layer's own window."""
    with _panels(path) as (axes,):
        for window, (name, levels) in enumerate(layers.items()):
            firing = np.flatnonzero(levels)
            times = (window + 1) * steps - levels[firing]
            axes.plot(times, firing, "|", ms=4, mew=3, label=name)
            axes.axvline(window * steps - 0.5, color="0.85", zorder=0)
        axes.set(xlabel="step", ylabel="neuron", title=title)
        axes.legend()
