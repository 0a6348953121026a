"""What a sweep compares: a format for each operand, with the options that shape its accuracy."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from blockspike.golden.formats import Format
from blockspike.golden.linear.encoder import MOST_SCALE_MANTISSA_BITS
from blockspike.golden.scales import SCALE_RULES
from blockspike.support.errors import InputError

#: The option that sets each unit's block size. A `dot_core` may take any part of a block.
BLOCK_OPTIONS = {
    "encoder": "lanes",
    "mac": "block_size",
    "dot": "lanes",
    "array": "rows",
    "accelerator": "rows",
}


@dataclass(frozen=True)
class Recipe:
    weights: str
    activations: str
    rotate: bool = False
    #: None stands for each format's own.
    scale_rule: str | None = None
    block_size: int | None = None

    @staticmethod
    def parse(text: "str | Format | Recipe") -> "Recipe":
        """Reads `WEIGHTS[/ACTIVATIONS]`, then any of `+rotate`, `+RULE` and `+blockN`."""
        if isinstance(text, Recipe):
            return text
        names, *words = (part.strip() for part in str(text).lower().split("+"))
        first, slash, second = names.partition("/")
        weights = Format.parse(first)
        recipe = Recipe(weights.name, Format.parse(second).name if slash else _encodable(weights))
        for word in words:
            if word == "rotate":
                recipe = replace(recipe, rotate=True)
            elif word in SCALE_RULES:
                recipe = replace(recipe, scale_rule=word)
            elif size := re.fullmatch(r"block(\d{1,4})", word):
                block_size = Format.parse(weights, block_size=int(size[1])).block_size
                recipe = replace(recipe, block_size=block_size)
            else:
                raise InputError(
                    f"{text}: after a format may come +rotate, +block16 or another size, "
                    f"or a scale rule (+{', +'.join(SCALE_RULES)}), not +{word}"
                )
        return recipe

    def __str__(self) -> str:
        alone = self.weights == self.activations == _encodable(Format.parse(self.weights))
        names = self.weights if alone else f"{self.weights}/{self.activations}"
        block = f"block{self.block_size}" if self.block_size else None
        return "+".join(filter(None, (names, block, self.scale_rule, "rotate" * self.rotate)))

    def options(self, unit: str) -> dict[str, Any]:
        """The options that build `unit` for this recipe. A multiplier takes only its formats."""
        size = self.block_size or min(
            Format.parse(name).block_size for name in (self.weights, self.activations)
        )
        found: dict[str, Any] = {"format": self.activations}
        if unit != "encoder" and self.weights != self.activations:
            found["weights_format"] = self.weights
        if unit in BLOCK_OPTIONS and (self.block_size or size != Format.block_size):
            found[BLOCK_OPTIONS[unit]] = size
        if unit in ("encoder", "accelerator") and self.rotate:
            found["rotate"] = True
        if unit in ("encoder", "accelerator") and self.scale_rule:
            rule = Format.parse(self.activations).activation_rule(self.scale_rule)
            found["scale_rule"] = rule if unit == "encoder" else self.scale_rule
        return found


def _encodable(fmt: Format) -> str:
    """The activations to go with these weights: the nearest format that an encoder can make."""
    bits = min(fmt.scale.mantissa_bits, MOST_SCALE_MANTISSA_BITS)
    if fmt.scale.two_level:
        return f"e{fmt.range_bits}m{fmt.mantissa_bits}_s{bits}"
    if bits == fmt.scale.mantissa_bits:
        return fmt.name
    return f"{fmt.name.rpartition('_s')[0] or f'bfp{fmt.mantissa_bits}'}_s{bits}"


def split_list(text: str) -> list[str]:
    """Items between commas, semicolons or spaces. `BBFP(4, 2) + rotate` is one item."""
    return re.findall(r"(?:\s*\([^)]*\)|\s*[+/]\s*|[^,;\s])+", text)


def parse_recipes(
    names: str | Iterable[str | Format | Recipe],
    rotations: Iterable[bool] = (False,),
    scale_rule: str | None = None,
) -> list[Recipe]:
    """Each name with each of `rotations`. What a name says for itself stands."""
    recipes = [
        Recipe.parse(name) for name in (split_list(names) if isinstance(names, str) else names)
    ]
    if not recipes:
        raise InputError("--formats is empty; give names such as bbfp4_2,bfp6")
    Format.parse(recipes[0].weights).scale_rule(scale_rule)
    varied = (
        replace(recipe, rotate=recipe.rotate or rotate, scale_rule=recipe.scale_rule or scale_rule)
        for rotate in rotations
        for recipe in recipes
    )
    return list(dict.fromkeys(varied))
