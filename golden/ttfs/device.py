"""The decaying synapse: its curve, its variation band, and the tables sampled from it.

With n-bit activations there are T = 2^n - 1 steps. Step k is sampled where the response has
fallen to (T - k) / T, so a spike at step k stands for the level T - k.
"""

import json
import math
import re
import unicodedata
from dataclasses import asdict, dataclass, replace
from decimal import ROUND_FLOOR, Context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.support.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

FILE_VERSION = 1
SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}
MAX_VARIATION = 0.5


def step_count(bits: int) -> int:
    return (1 << bits) - 1


@dataclass(frozen=True)
class Decay:
    """exp(-((t + delay) / tau)^beta), scaled and shifted to run from 1 at 0 to 0 at `window`."""

    tau: float
    beta: float
    window: float
    #: How long the decay had already run when the window opened.
    delay: float = 0.0

    def __post_init__(self) -> None:
        positive = all(0 < value < math.inf for value in (self.tau, self.beta, self.window))
        if not (positive and 0 <= self.delay < math.inf):
            raise InputError(f"tau, beta and window must be positive and finite, not {self}")

    def _exponent(self, time: ArrayLike) -> Floats:
        """How far the exponent has grown since the window opened."""
        opening = (self.delay / self.tau) ** self.beta
        return ((np.asarray(time, np.float64) + self.delay) / self.tau) ** self.beta - opening

    def response(self, time: ArrayLike) -> Floats:
        # expm1 keeps its digits when tau is far longer than the window, as the paper's is.
        return 1 - np.expm1(-self._exponent(time)) / np.expm1(-self._exponent(self.window))

    def time_of(self, response: ArrayLike) -> Floats:
        fallen = 1 - np.asarray(response, np.float64)
        grown = -np.log1p(fallen * np.expm1(-self._exponent(self.window)))
        exponent = grown + (self.delay / self.tau) ** self.beta
        return np.where(fallen > 0, self.tau * exponent ** (1 / self.beta) - self.delay, 0.0)


@dataclass(frozen=True)
class Device:
    """A nominal curve and a band: the envelope of measured `runs`, or else a synthetic one."""

    curve: Decay
    #: A key of SECONDS, or None where the measurement did not name its unit.
    time_unit: str | None = None
    runs: tuple[Decay, ...] = ()
    #: The synthetic band's half-width, as a share of the nominal response.
    variation: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.variation <= MAX_VARIATION:
            raise InputError(
                f"--variation is a share from 0 to {MAX_VARIATION} (0.05 is 5%), "
                f"not {self.variation}"
            )
        if self.time_unit is not None and self.time_unit not in SECONDS:
            raise InputError(f"the time unit must be one of {', '.join(SECONDS)}")

    def with_variation(self, variation: float) -> "Device":
        """The same curve inside a synthetic band, in place of any measured one."""
        return replace(self, runs=(), variation=variation)

    def band(self, time: ArrayLike) -> tuple[Floats, Floats]:
        """The lower and the upper curve."""
        nominal = self.curve.response(time)
        curves = [run.response(time) for run in self.runs]
        curves += [nominal * (1 - self.variation), nominal * (1 + self.variation)]
        return np.min(curves, axis=0), np.max(curves, axis=0)

    def duration(self, text: str) -> float:
        """A time such as `250ns`, in this device's unit. A bare number is already in it."""
        amount, unit = split_duration(text, "clock period")
        if unit is None:
            return amount
        if self.time_unit is None:
            raise InputError(
                f"the measurement names no time unit, so {text!r} cannot be converted; give a "
                "bare number in the measurement's own unit, or fit it with --time-unit"
            )
        return amount * SECONDS[unit] / SECONDS[self.time_unit]

    def sample(self, bits: int, clock: str | None = None) -> "Sampling":
        """The sample times for `bits`-bit activations, on a clock of this period if given."""
        steps = step_count(bits)
        exact = self.curve.time_of(np.arange(steps, 0, -1) / steps)
        if clock is None:
            return Sampling(self, exact, None)
        period = self.duration(clock)
        if not _separates(exact, self.curve.window, period):
            coarsest = _coarsest_period(exact, self.curve.window)
            raise InputError(
                f"two of the {steps} sample times collide on a clock of {clock}; the coarsest "
                f"clock that works is {coarsest:g}{self.time_unit or ''}"
            )
        return Sampling(self, np.rint(exact / period) * period, period)

    def record(self) -> dict[str, Any]:
        return {"format": "blockspike-device", "version": FILE_VERSION, **asdict(self)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Device":
        if record["version"] != FILE_VERSION:
            raise InputError(f"it has version {record['version']}, not {FILE_VERSION}")
        runs = tuple(Decay(**run) for run in record["runs"])
        return cls(Decay(**record["curve"]), record["time_unit"], runs, record["variation"])


@dataclass(frozen=True, eq=False)
class Sampling:
    """A device read at one time for each step. Tables count in 2^-fraction_bits of a level."""

    device: Device
    times: Floats
    period: float | None

    @property
    def error(self) -> Floats:
        """The sampling error: each step's nominal response less its ideal one, in levels."""
        steps = len(self.times)
        return self.device.curve.response(self.times) * steps - np.arange(steps, 0, -1)

    @property
    def ticks(self) -> Integers:
        """The clock cycle of each sample time, then the cycle at which the window closes."""
        assert self.period is not None
        return _ticks(self.times, self.device.curve.window, self.period)

    def table(self, fraction_bits: int) -> Integers:
        """The nominal decay table. Ideal levels are exact integers in it."""
        return self._fixed_point(self.device.curve.response(self.times), fraction_bits)

    def noisy_table(self, fraction_bits: int, rng: np.random.Generator) -> Integers:
        """One run's table: each entry drawn uniformly between the lower and the upper curve."""
        return self._fixed_point(rng.uniform(*self.device.band(self.times)), fraction_bits)

    def record(self, fraction_bits: int) -> dict[str, Any]:
        lower, upper = self.device.band(self.times)
        return {
            **asdict(self.device.curve),
            "time_unit": self.device.time_unit,
            "sample_times": self.times.tolist(),
            "sampling_error": self.error.round(9).tolist(),
            "decay_table": self.table(fraction_bits).tolist(),
            "lower": lower.tolist(),
            "upper": upper.tolist(),
        }

    def _fixed_point(self, response: Floats, fraction_bits: int) -> Integers:
        return np.rint(response * (len(self.times) << fraction_bits)).astype(np.int64)


def ideal_table(bits: int, fraction_bits: int) -> Integers:
    return np.arange(step_count(bits), 0, -1) << fraction_bits


def plain_micro(text: str) -> str:
    """Lower case and of ordinary width, with micro written as u."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u03bc", "u")


def split_duration(text: str, what: str) -> tuple[float, str | None]:
    """The number in a time such as `250ns`, and its unit if it has one."""
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]*)\s*", plain_micro(text))
    if not match or match[2] not in ("", *SECONDS) or not 0 < float(match[1]) < math.inf:
        raise InputError(f"{text!r} is not a {what}; give one such as 250ns or 0.25us")
    return float(match[1]), match[2] or None


def _ticks(times: Floats, window: float, period: float) -> Integers:
    return np.rint(np.append(times, window) / period).astype(np.int64)


def _separates(times: Floats, window: float, period: float) -> bool:
    return bool(np.all(np.diff(np.rint(np.append(times, window) / period)) > 0))


def _coarsest_period(times: Floats, window: float) -> float:
    """The longest period of three significant digits on which no two sample times collide."""
    digits = Context(prec=3, rounding=ROUND_FLOOR)
    # Times two periods apart never collide, so the search ends; it starts where the first pair do.
    period = digits.create_decimal(2 * float(np.append(times, window)[1]))
    while not _separates(times, window, float(period)):
        period = digits.next_minus(period)
    return float(period)


def _paper_device() -> Device:
    amplitude, tau_us, beta, offset = 110.989, 1.3425e6, 0.495, -109.989
    window = tau_us * math.log(amplitude / -offset) ** (1 / beta)
    return Device(Decay(tau_us, beta, window), "us")


#: The In2O3 synapse of Otters (Yan et al., arXiv 2509.18968).
IN2O3 = _paper_device()


def load_device(path: str | Path | None) -> Device:
    """The device in a file that `ttfs fit` saved, or the paper's."""
    if path is None:
        return IN2O3
    try:
        return Device.from_record(json.loads(Path(path).read_bytes()))
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a usable device file ({cause}); make one with `blockspike ttfs fit`"
        ) from None
