"""A stretched exponential fitted to one or several measured decays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blockspike.golden.ttfs.device import Decay, Device, Floats
from blockspike.support.errors import InputError

MIN_POINTS = 5
#: A residual above this share of the fall means that the data is no decay of this form.
MAX_RESIDUAL = 0.1
# The fit moves the log of the exponent at the window's end, beta, and the root of the delay.
# Unlike tau and the amplitude, these stay well conditioned when tau dwarfs the window.
_LOWER = (math.log(1e-6), 0.1, 0.0)
_UPPER = (math.log(200), 4.0, 5.0)
_GUESS_POINTS = 500
#: A curve that starts nearer to zero than this share of its change is a rise from zero.
_LEAST_START = 0.1


@dataclass(frozen=True, eq=False)
class Trace:
    """One run, in time order."""

    name: str
    times: Floats
    values: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    device: Device
    #: The runs inside the window, scaled to fall from 1 to 0, with time from the window's start.
    traces: list[Trace]
    #: The root mean square of their distance from the nominal curve, as a share of the fall.
    residual: float


def fit_device(
    traces: Sequence[Trace],
    time_unit: str | None = None,
    start: float = -math.inf,
    end: float = math.inf,
) -> Fit:
    """Each run is fitted and normalised alone; the nominal curve is then fitted to them all."""
    if not start < end:
        raise InputError(f"--start ({start:g}) must come before --end ({end:g})")
    origins = [max(start, trace.times[0]) for trace in traces]
    window = min(min(end, t.times[-1]) - o for t, o in zip(traces, origins, strict=True))
    runs, scaled = [], []
    for trace, origin in zip(traces, origins, strict=True):
        times = trace.times - origin
        inside = (times >= 0) & (times <= window * (1 + 1e-9))
        if len(np.unique(times[inside])) < MIN_POINTS:
            raise InputError(
                f"{trace.name} has fewer than {MIN_POINTS} times in the window; its time runs "
                f"from {trace.times[0]:g} to {trace.times[-1]:g}, so check --start and --end"
            )
        times, values = times[inside], trace.values[inside]
        curve, fall, floor = _fit(times, values, float(window))
        residual = _rms(values - floor - fall * curve.response(times))
        if not _decays(floor + fall, floor) or residual >= MAX_RESIDUAL * abs(fall):
            peak = trace.times[inside][np.abs(values).argmax()]
            raise InputError(
                f"{trace.name} does not decay over the window: it goes from {values[0]:g} to "
                f"{values[-1]:g}, and is largest at time {peak:g}. Choose the decaying part with "
                "--start and --end, or other columns with --time-column and --response-column"
            )
        runs.append(curve)
        scaled.append(Trace(trace.name, times, (values - floor) / fall))
    times = np.concatenate([trace.times for trace in scaled])
    values = np.concatenate([trace.values for trace in scaled])
    if len(runs) == 1:
        device = Device(runs[0], time_unit)
    else:
        device = Device(_fit(times, values, float(window))[0], time_unit, tuple(runs))
    return Fit(device, scaled, _rms(values - device.curve.response(times)))


def _decays(start: float, end: float) -> bool:
    """A negative current decays upwards, and one with an offset may pass through zero."""
    crosses = start * end < 0 and abs(start) >= _LEAST_START * abs(start - end)
    return crosses or abs(start) > abs(end)


def _fit(times: Floats, values: Floats, window: float) -> tuple[Decay, float, float]:
    """The best curve, with the `fall` and `floor` that scale it to the values."""
    from scipy.optimize import least_squares

    mean, spread = float(values.mean()), float(np.ptp(values)) or 1.0
    centred = (values - mean) / spread

    def curve(point: Sequence[float]) -> Decay:
        log_exponent, beta, root_delay = map(float, (*point, 0.0)[:3])
        delay = root_delay**2 * window
        return Decay((window + delay) * math.exp(-log_exponent / beta), beta, window, delay)

    def errors(point: Sequence[float], stride: int = 1) -> Floats:
        shape, wanted = curve(point).response(times[::stride]), centred[::stride]
        shape -= shape.mean()
        return wanted - wanted.mean() - shape * (shape @ wanted) / (shape @ shape + 1e-30)

    def refine(guess: Sequence[float]) -> list[float]:
        bounds = _LOWER[: len(guess)], _UPPER[: len(guess)]
        return list(least_squares(errors, guess, bounds=bounds, gtol=1e-14, max_nfev=200).x)

    stride = len(times) // _GUESS_POINTS + 1
    guesses = [(depth, beta) for depth in (-4.0, -1.0, 0.5, 2.0, 4.0) for beta in (0.3, 0.6, 1.2)]
    best = refine(min(guesses, key=lambda point: _rms(errors(point, stride))))
    # A window that opens in mid-decay lacks the steep start. Noise alone must not suggest one.
    delayed = refine([*best, 0.2])
    before, after = (_rms(errors(point)) ** 2 for point in (best, delayed))
    if before > 1e-10 and (before - after) * (len(times) - MIN_POINTS) > 25 * after:
        best = delayed
    fall, floor = np.polyfit(curve(best).response(times), centred, 1) * spread
    return curve(best), float(fall), float(floor + mean)


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
