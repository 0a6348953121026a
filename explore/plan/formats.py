"""The formats that a plan may use, and what each loses on the chip."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from blockspike.explore.plan.probes import format_probe
from blockspike.explore.sweep.accuracy import Benchmark
from blockspike.explore.sweep.recipes import Recipe, parse_recipes
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.formats import Format
from blockspike.models.chip_checkpoint import emulation_of
from blockspike.runtime.decoder.memory_map import check_fit
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.support.cache import Record
from blockspike.support.errors import InputError

#: With no text to judge by, the narrowest format would always win. These keep a model usable.
SAFE_FORMATS = ("bbfp4_2", "mxfp6_e2m3", "mxint8")
#: These join them when a limit on the loss is given.
BOLD_FORMATS = ("bfp5_s2+rotate", "bfp6", "bfp4_s2+rotate", "mxfp4+ceil+rotate")


def buildable(
    names: str | Iterable[str | Recipe], fixed: Mapping[str, Any], shape: ModelShape
) -> list[Recipe]:
    """The different recipes that the fixed options leave, of those that can run the model."""
    recipes, refusals = [], []
    for recipe in parse_recipes(names):
        try:
            spec = format_probe(recipe, fixed)
            check_fit(spec, shape, 1)
            recipes.append(recipe_of(spec))
        except InputError as error:
            refusals.append(error)
    if not recipes:
        raise refusals[0]
    return list(dict.fromkeys(recipes))


def recipe_of(spec: AcceleratorSpec) -> Recipe:
    block = None if spec.rows == Format.parse(spec.weights_format).block_size else spec.rows
    return Recipe(spec.weights_format, spec.activations_format, spec.rotate, spec.scale_rule, block)


def losses(
    recipes: Iterable[Recipe], fixed: Mapping[str, Any], benchmark: Benchmark
) -> dict[Recipe, Record]:
    """One chip stands for all the sizes in its format."""
    found = {}
    for recipe in recipes:
        spec = format_probe(recipe, fixed)
        emulation = replace(
            emulation_of(spec),
            nonlinear=fixed.get("nonlinear_format"),
            exponent_bits=spec.exponent_bits,
        )
        found[recipe] = benchmark.scores(emulation)
    return found
