"""The accelerators that a plan chooses among."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from blockspike.explore.sweep.recipes import Recipe
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.support.errors import InputError

#: The values that are tried for each option that is not given, from the smallest chip up.
AXES: dict[str, tuple[int, ...]] = {
    "columns": (1, 2, 4, 6, 8, 12, 16, 20, 24, 28, 32, 36, 40, 48, 56, 64, 80, 96, 112, 128),
    "chain": (1, 2, 4),
    "stages": (2, 3),
    "lanes": (1, 2, 4, 8, 16),
    "bus_bits": (32, 64, 128, 256, 512, 1024),
    "input_blocks": tuple(1 << power for power in range(7, 17)),
    "output_words": tuple(1 << power for power in range(5, 12)),
}
#: Options that often pay only when they move together.
_TOGETHER = (
    ("input_blocks", "output_words"),
    ("columns", "bus_bits"),
    ("columns", "lanes"),
    ("lanes", "bus_bits"),
)

#: A recipe's place in its list, then each axis's value's place in its own.
Design = tuple[int, ...]


class Space:
    def __init__(self, recipes: Sequence[Recipe], fixed: Mapping[str, Any]) -> None:
        self.recipes, self.fixed = recipes, fixed
        self.axes = {name: values for name, values in AXES.items() if name not in fixed}
        if fixed.get("style") == "systolic":
            self.axes.pop("stages", None)
        self._sizes = (len(recipes), *map(len, self.axes.values()))

    def spec(self, design: Design) -> AcceleratorSpec:
        """An impossible combination raises InputError."""
        places = zip(self.axes.items(), design[1:], strict=True)
        chosen = {name: values[place] for (name, values), place in places}
        return built(self.recipes[design[0]], {**chosen, **self.fixed})

    def check(self, fits: Callable[[AcceleratorSpec], None]) -> None:
        """Refuse fixed options that leave no design, before anything is synthesised."""
        refusals = []
        for design in self.seeds():
            try:
                return fits(self.spec(design))
            except InputError as error:
                refusals.append(error)
        raise refusals[-1]

    def seeds(self) -> Iterator[Design]:
        """In each format, chips whose sizes all grow in step."""
        for recipe, step in product(range(len(self.recipes)), range(7)):
            places = dict(zip(self.axes, self._sizes[1:], strict=True))
            yield (recipe, *(0 if n == "chain" else (s - 1) * step // 6 for n, s in places.items()))

    def neighbours(self, design: Design) -> Iterator[Design]:
        """One step along an axis, or along two that go together, or another format."""
        index = {name: place for place, name in enumerate(self.axes, 1)}
        groups = [*([name] for name in index), *(g for g in _TOGETHER if set(g) <= set(index))]
        for group, step in product(groups, (-1, 1)):
            yield from self._moved(design, {index[name]: step for name in group})
        for recipe in range(len(self.recipes)):
            yield (recipe, *design[1:])

    def trades(self, design: Design) -> Iterator[Design]:
        """More of one thing for less of another, which is how a chip at its budget improves."""
        for more, less, steps in product(range(1, len(design)), range(1, len(design)), (1, 2)):
            if more != less:
                yield from self._moved(design, {more: 1, less: -steps})

    def _moved(self, design: Design, steps: Mapping[int, int]) -> Iterator[Design]:
        moved = tuple(place + steps.get(axis, 0) for axis, place in enumerate(design))
        if all(0 <= place < size for place, size in zip(moved, self._sizes, strict=True)):
            yield moved


def built(recipe: Recipe, options: Mapping[str, Any]) -> AcceleratorSpec:
    if unknown := set(options) - set(AcceleratorSpec.__dataclass_fields__):
        raise InputError(f"the accelerator has no option {min(unknown)!r}")
    return AcceleratorSpec(**{**recipe.options("accelerator"), **options})


def option_words(spec: AcceleratorSpec) -> list[str]:
    """The words after `verilog accelerator` that build it. Every searched option is stated."""
    stated = {"format": spec.format} | {name: getattr(spec, name) for name in AXES}
    words = []
    for name, value in (stated | spec.departures()).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None and name in spec.options():
            words += [f"--{flag}", str(value)]
    return words
