"""An analytic estimate of an encoder's energy, as five kinds of network.

It reconstructs the model of Otters++ from its description; see docs/ttfs-energy.md.
"""

import math
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from blockspike.golden.ttfs.device import step_count
from blockspike.support.errors import InputError

MODELS = ("fp32", "quantised", "rate-coded", "digital TTFS", "optical TTFS")
PARTS = ("compute", "memory", "movement", "analog read", "state")
GROUPS = ("projections", "attention")
#: How each network moves a layer's inputs: as events, or as a whole array at the dense cost.
MOVEMENTS = {
    "cheapest": "each moves data its cheaper way",
    "sparse": "the paper's: all move events",
    "dense": "FP32 and quantised move arrays, the rest events",
}
FILE_VERSION = 1
ASSUMED = "assumed"
TABLE_BITS = 8


@dataclass(frozen=True)
class Constant:
    value: float
    source: str
    node: str | None = None


@dataclass(frozen=True)
class Rates:
    """What a layer's inputs do."""

    #: Time-to-first-spike events for each input and step.
    spike_rate: float
    #: The share of inputs that are not zero.
    density: float
    #: An input's mean magnitude in levels, which is what a rate code sends as spikes.
    mean_magnitude: float


@dataclass(frozen=True)
class Product:
    """One matrix product, for one row of text."""

    group: str
    neurons: float
    fan_in: float
    #: Bits of the weights, or of the keys or values that stand in for them.
    weight_bits: int
    rates: Rates
    #: Keys or values to be written before the product can start.
    written: float = 0
    #: Inputs that a low-bit network has beyond `fan_in`: copies of its largest channels.
    spare: int = 0


@dataclass(frozen=True)
class Scenario:
    constants: Mapping[str, Constant]
    hops: float = 1
    #: The neurons that one analog read serves.
    sharing: float = 16
    #: One of MOVEMENTS.
    movement: str = "cheapest"
    bits: int = 4

    def __post_init__(self) -> None:
        if self.movement not in MOVEMENTS:
            raise InputError(f"movement is one of {', '.join(MOVEMENTS)}, not {self.movement!r}")

    def scaled(self, name: str, factor: float) -> "Scenario":
        changed = replace(self.constants[name], value=self.constants[name].value * factor)
        return replace(self, constants={**self.constants, name: changed})


def encoder_products(
    shape: Mapping[str, Any], length: float, rates: Mapping[str, Rates]
) -> Iterator[Product]:
    """The products of a student's `architecture`, with rates by its layers' names."""
    channels, hidden, heads = shape["channels"], shape["hidden"], shape["heads"]
    projections = dict.fromkeys(("query", "key", "value"), (channels, channels))
    projections |= {
        "output": (channels, channels),
        "expand": (hidden, channels),
        "contract": (channels, hidden),
    }
    attention = {"scores": (heads * length, channels / heads), "context": (channels, length)}
    for block in range(shape["blocks"]):
        for name, (outputs, fan_in) in (projections | attention).items():
            group, bits, written = "projections", shape["weight_bits"], 0.0
            spare = shape["spare_lines"] if name in ("query", "key", "value", "expand") else 0
            if name in attention:
                group, bits, written = "attention", shape["kv_bits"], length * channels
            layer = rates[f"blocks.{block}.{name}"]
            yield Product(group, length * outputs, fan_in, bits, layer, written, spare)


def product_energy(model: str, product: Product, scenario: Scenario) -> dict[str, float]:
    """Picojoules for each of PARTS."""
    cost = {name: constant.value for name, constant in scenario.constants.items()}
    rates, steps = product.rates, step_count(scenario.bits)
    bits, weight_bits = (32, 32) if model == "fp32" else (scenario.bits, product.weight_bits)

    def multiply(operand_bits: int) -> float:
        return cost["int8_multiply"] * operand_bits * weight_bits / 64 if weight_bits > 1 else 0

    # Each figure is for one input of one neuron.
    operation, analog = cost["accumulate"], 0.0
    if model in ("fp32", "quantised"):
        events = 1.0 if model == "fp32" else rates.density
        operation += multiply(bits)
        if model == "fp32":
            operation = cost["fp32_multiply"] + cost["fp32_add"]
        event_bits = bits
        comparisons, active_steps = 2, 1
    else:
        events = rates.mean_magnitude if model == "rate-coded" else rates.spike_rate * steps
        if model == "digital TTFS":
            operation += cost["table_read"] + multiply(TABLE_BITS)
        elif model == "optical TTFS":
            analog = cost["analog_read"] / scenario.sharing
        event_bits = 1
        comparisons = active_steps = steps
    # In an array, a spike's time or a count of spikes takes as many bits as a level does.
    move, as_array = events * event_bits * cost["sparse_move"], bits * cost["dense_move"]
    if scenario.movement == "cheapest":
        move = min(move, as_array)
    elif scenario.movement == "dense" and model in ("fp32", "quantised"):
        move = as_array
    neurons = product.neurons
    synapses = neurons * (product.fan_in + product.spare * (model != "fp32"))
    return {
        "compute": synapses * events * operation + neurons * comparisons * cost["compare"],
        "memory": weight_bits
        * (synapses * events * cost["memory_read"] + product.written * cost["memory_write"]),
        "movement": synapses * move * scenario.hops,
        "analog read": synapses * events * analog,
        "state": neurons * (active_steps * cost["leakage"] + bits * cost["memory_write"]),
    }


def breakdown(
    products: Sequence[Product], scenario: Scenario
) -> dict[str, dict[str, dict[str, float]]]:
    """Microjoules by model, group and part."""
    table: dict[str, dict[str, Any]] = {m: {g: Counter() for g in GROUPS} for m in MODELS}
    for model in MODELS:
        for product in products:
            parts = product_energy(model, product, scenario)
            table[model][product.group].update({p: energy / 1e6 for p, energy in parts.items()})
    return table


def totals(products: Sequence[Product], scenario: Scenario) -> dict[str, float]:
    return {
        model: sum(sum(parts.values()) for parts in groups.values())
        for model, groups in breakdown(products, scenario).items()
    }


def variants(scenario: Scenario) -> dict[str, Scenario]:
    """The scenario with one thing changed at a time."""
    changed = {f"{hops} hops": replace(scenario, hops=hops) for hops in (0, 1, 4)}
    changed |= {f"sharing {count}": replace(scenario, sharing=count) for count in (1, 16, 256)}
    changed |= {f"{way} movement": replace(scenario, movement=way) for way in MOVEMENTS}
    changed["0 hops, sharing 1"] = replace(scenario, hops=0, sharing=1)
    for name, constant in scenario.constants.items():
        if constant.source == ASSUMED:
            changed |= {f"{name} x {by}": scenario.scaled(name, by) for by in (0.1, 10)}
    return {name: variant for name, variant in changed.items() if variant != scenario}


def default_constants_text() -> str:
    return files(__package__).joinpath("energy.toml").read_text(encoding="utf-8")


def load_constants(path: Path | None = None) -> dict[str, Constant]:
    """The built-in constants, overridden by those in `path`. A bare number counts as assumed."""
    constants = _parse(default_constants_text())
    if path is None:
        return constants
    try:
        changes = _parse(path.read_text(encoding="utf-8-sig"))
        if unknown := [name for name in changes if name not in constants]:
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(constants)}")
    except ValueError as error:
        raise InputError(
            f"cannot use the constants in {path}: {error}; "
            "`blockspike ttfs energy --print-constants` gives a file to start from"
        ) from None
    return constants | changes


def _parse(text: str) -> dict[str, Constant]:
    entries = tomllib.loads(text)
    if (version := entries.pop("version", FILE_VERSION)) != FILE_VERSION:
        raise InputError(f"it has version {version}, not {FILE_VERSION}")
    constants = {}
    for name, entry in entries.items():
        fields = entry if isinstance(entry, dict) else {"value": entry}
        value: Any = fields.get("value")
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise InputError(f"{name} needs a value of 0 pJ or more, not {value!r}")
        node = str(fields["node"]) if "node" in fields else None
        constants[name.lower()] = Constant(float(value), str(fields.get("source", ASSUMED)), node)
    return constants
