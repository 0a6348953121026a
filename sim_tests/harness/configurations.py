"""Small legal configurations of any unit: the plainest, random ones, and a set with every pair."""

import random
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from blockspike.golden.formats import NAMED_FORMATS
from blockspike.golden.spec import Option, Spec
from blockspike.hdl.unit import Unit
from blockspike.support.errors import InputError

#: Options that set a design's size, and a value at which a run takes a few seconds.
SIZES = {
    "lanes": 4,
    "rows": 4,
    "columns": 2,
    "block_size": 4,
    "weights_block": 8,
    "width": 2,
    "max_row": 32,
    "bus_bits": 32,
    "input_blocks": 24,
    "output_words": 20,
    "weight_tiles": 4,
    "fan_in": 12,
    "neurons": 3,
}
#: Those of them that are large when left out.
_ALWAYS_SMALL = ("lanes", "rows", "block_size")
_FORMATS = ("bbfp4_2", "bfp5_s2", "mxfp6_e2m3", "mxint8", "bfp8")
#: Values for options that list none themselves. A row of 130 values is kept in RAM.
_EXAMPLES: dict[str, Sequence[Any]] = {
    "function": ("all", "softmax", "silu"),
    "format": _FORMATS,
    "weights_format": (None, "bfp4"),
    "nonlinear_format": ("bbfp10_5", "bfp8"),
    "max_row": (1, 9, 130),
}
_DRAWS = 3000


def small_spec(unit: Unit[Any]) -> Spec:
    """The defaults, with every size that has one made small."""
    fields = unit.spec.__dataclass_fields__
    sizes = {n: size for n, size in SIZES.items() if n in fields and fields[n].default is not None}
    sizes |= {name: SIZES[name] for name in _ALWAYS_SMALL if name in fields}
    return unit.spec(**sizes)


def telling_values(name: str, option: Option) -> Sequence[Any]:
    """Every named choice; and of a number, the least and a few more that keep the design small."""
    if name in _EXAMPLES:
        return _EXAMPLES[name]
    if option.kind is bool:
        return False, True
    if option.choices:
        return option.choices[:2] if name in SIZES else option.choices
    if option.limits:
        low, high = option.limits
        return sorted({low, min(low + 1, high), min(SIZES.get(name, 6), high)})
    return (None,)


def pairwise_specs(
    unit: Unit[Any], values: Mapping[str, Sequence[Any]] | None = None
) -> list[Spec]:
    """Few configurations in which each two options take all their values together.

    A pair is left out if no legal configuration among thousands of draws has it.
    """
    if values is None:
        values = {
            name: telling_values(name, option) for name, option in unit.spec.options().items()
        }
        # An option that is derived when left out may suit only some of the others' values.
        derived = [n for n in values if unit.spec.__dataclass_fields__[n].default is None]
        values |= {n: (None, *values[n]) for n in derived if n not in (*_ALWAYS_SMALL, *_EXAMPLES)}
    rng, legal = random.Random(0), {}
    for _ in range(_DRAWS):
        settings = tuple((name, rng.choice(options)) for name, options in values.items())
        if settings not in legal and (spec := _legal(unit, dict(settings))):
            legal[settings] = spec
    lacking = {settings: {*combinations(settings, 2), *settings, ()} for settings in legal}
    chosen = []
    while any(lacking.values()):
        best = max(lacking, key=lambda settings: len(lacking[settings]))
        chosen.append(legal[best])
        lacking = {settings: pairs - lacking[best] for settings, pairs in lacking.items()}
    return chosen


def random_spec(unit: Unit[Any], rng: random.Random) -> Spec:
    """A legal configuration: each option is left alone or drawn, and sizes stay small."""
    while True:
        options = unit.spec.options().items()
        settings = {
            n: _draw(n, option, rng) for n, option in options if n in SIZES or rng.random() < 0.6
        }
        if spec := _legal(unit, settings):
            return spec


def _draw(name: str, option: Option, rng: random.Random) -> Any:
    most = 3 * SIZES.get(name, 4)
    if name.endswith("format"):
        m = rng.randint(2, 12)
        names = [f"bbfp{m}_{rng.randrange(m)}", f"bfp{m}", f"bfp{m}_s{rng.randint(1, 3)}"]
        return rng.choice([*names, rng.choice(list(NAMED_FORMATS))])
    if option.choices:
        return rng.choice([c for c in option.choices if name not in SIZES or c <= most])
    if option.limits:
        low, high = option.limits
        return rng.randint(low, max(min(high, most), low))
    return rng.choice(telling_values(name, option))


def _legal(unit: Unit[Any], settings: Mapping[str, Any]) -> Spec | None:
    try:
        return unit.spec(**{name: value for name, value in settings.items() if value is not None})
    except InputError:
        return None
