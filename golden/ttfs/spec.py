"""The parameters of a time-to-first-spike neuron, and of a layer of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blockspike.golden.spec import Spec, option
from blockspike.golden.ttfs.device import Device, Integers, Sampling, load_device, step_count
from blockspike.golden.ttfs.neuron import zero_level
from blockspike.support.errors import InputError

MAX_WINDOW_CYCLES = 16384
#: The integer layer divides this many bits of a level in each cycle.
BITS_A_STAGE = 2


def index_bits(count: int) -> int:
    return max((count - 1).bit_length(), 1)


@dataclass(frozen=True, kw_only=True)
class NeuronSpec(Spec):
    bits: int = option(4, "Activation bits: a window has 2^bits - 1 steps.", limits=(1, 8))
    weight_bits: int = option(4, "Weight bits; one bit stands for -1 or +1.", limits=(1, 8))
    fan_in: int = option(768, "The most spikes in one window.", limits=(1, 1 << 16))
    signed: bool = option(False, "Shift the threshold by half the levels, for signed outputs.")
    style: str = option(
        "table",
        "table: weight times table entry. running-sum: no multiplier, ideal table only. "
        "mac: the integer baseline, which divides instead of firing.",
        choices=("table", "running-sum", "mac"),
    )
    table: str = option("rom", "Fix the decay table, or load it.", choices=("rom", "loaded"))
    fraction_bits: int = option(
        None, "Table bits below one level. Default: 3 with a table.", kind=int, limits=(0, 8)
    )
    device: str | None = option(None, "A device file from `ttfs fit`. Default: In2O3.", kind=str)
    clock: str | None = option(
        None, "Count time in cycles of this period, such as 500ns, instead of in steps.", kind=str
    )

    def validate(self) -> None:
        if self.fraction_bits is None:
            self.settle("fraction_bits", 3 if self.style == "table" else 0)
        if self.style != "table" and (self.clock or self.fraction_bits or self.table != "rom"):
            raise InputError(
                f"--style {self.style} has no table and assumes an ideal device; use --style "
                "table with --clock, --table loaded or --fraction-bits"
            )
        period, window = self.sampling.period, self.sampling.device.curve.window
        if period and window / period > MAX_WINDOW_CYCLES:
            raise InputError(
                f"a window would last {window / period:.3g} cycles of {self.clock}, and the limit "
                f"is {MAX_WINDOW_CYCLES}; choose a coarser --clock or fewer --bits"
            )

    @cached_property
    def sampling(self) -> Sampling:
        device: Device = load_device(self.device)
        return device.sample(self.bits, self.clock)

    @property
    def steps(self) -> int:
        return step_count(self.bits)

    @cached_property
    def ticks(self) -> Integers:
        """The time at which each step begins, then the time that stands for no spike."""
        return self.sampling.ticks if self.clock else np.arange(self.steps + 1)

    @property
    def silent(self) -> int:
        return int(self.ticks[-1])

    @property
    def nominal_table(self) -> Integers:
        return self.sampling.table(self.fraction_bits)

    @property
    def largest_entry(self) -> int:
        """A loaded table has one spare bit, for a device that runs above its nominal curve."""
        if self.table == "loaded":
            return (2 << self.bits + self.fraction_bits) - 1
        return self.steps << self.fraction_bits

    @property
    def weight_range(self) -> tuple[int, int]:
        half = 1 << self.weight_bits - 1
        return -half, max(half - 1, 1)

    @property
    def bias_bits(self) -> int:
        """Enough, with a sign, for the largest sum of `fan_in` products."""
        return (self.fan_in * self.largest_entry << self.weight_bits - 1).bit_length() + 1

    @property
    def membrane_bits(self) -> int:
        return self.bias_bits + 1

    @property
    def threshold_bits(self) -> int:
        return self.bias_bits - self.bits

    @property
    def latency(self) -> int:
        # The shortest job is a window without spikes, which stays silent.
        if self.style == "mac":
            return self.bits + 1
        return self.silent + 1 + self.steps * (self.style == "running-sum")

    @property
    def full_rate(self) -> bool:
        return False

    def parameters(self) -> dict[str, Any]:
        known = self.sampling.device.record()["curve"] if self.device else None
        return super().parameters() | {"device": known}

    def facts(self) -> dict[str, Any]:
        return {
            "sample_times": self.sampling.times.tolist(),
            "time_unit": self.sampling.device.time_unit,
            "step_times": self.ticks[:-1].tolist(),
            "silent_time": self.silent,
            "decay_table": self.nominal_table.tolist(),
        }


@dataclass(frozen=True, kw_only=True)
class LayerSpec(NeuronSpec):
    fan_in: int = option(64, "Inputs of the layer.", limits=(1, 1 << 16))
    neurons: int = option(16, "Neurons, all updated in the same cycle.", limits=(1, 256))
    silent_zero: bool = option(False, "Send no spike for a signed zero, in and out.")
    readout: bool = option(False, "Give each window's membranes instead of firing.")

    def validate(self) -> None:
        super().validate()
        if self.readout and self.signed:
            raise InputError("a layer with --readout does not fire; leave out --signed")
        if self.silent_zero and (self.style == "running-sum" or self.bits == 1):
            raise InputError("--silent-zero needs --style table or mac, and --bits of 2 or more")

    @property
    def has_dead_zone(self) -> bool:
        return self.silent_zero and self.signed

    @property
    def input_zero(self) -> int:
        """The ideal table entry of a signed zero."""
        return zero_level(self.bits, True) << self.fraction_bits

    @property
    def latency(self) -> int:
        # The shortest job leaves every neuron at the lowest level, which a dead zone makes fire.
        if self.readout:
            return 3 + self.steps * (self.style == "running-sum")
        if self.style == "mac":
            return 3 + -(-self.bits // BITS_A_STAGE) + self.neurons * (not self.has_dead_zone)
        early = self.silent - int(self.ticks[-2]) if self.has_dead_zone else 0
        return super().latency + 3 - early
