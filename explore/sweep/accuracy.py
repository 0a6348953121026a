"""What each point's arithmetic costs in accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from blockspike.explore.sweep.operands import model_name
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.recipes import BLOCK_OPTIONS, Recipe
from blockspike.golden.formats import Format
from blockspike.golden.workload import Operands
from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.models.settings import Emulation
from blockspike.support.cache import Record
from blockspike.support.errors import BlockspikeError
from blockspike.support.progress import progress_bars


def arithmetic(point: Point) -> Emulation | None:
    """All that a design's accuracy depends on. An option that was set overrides its recipe."""
    if not (recipe := point.recipe):
        return None
    given, size_option = point.spec.parameters(), BLOCK_OPTIONS.get(point.unit)
    given = recipe.options("accelerator") | {k: v for k, v in given.items() if v is not None}
    size = given[size_option] if size_option else given.get("rows")

    def parse(name: str, block_size: int | None) -> Format:
        fmt, bits = Format.parse(name, block_size=block_size), given.get("exponent_bits")
        return Format.parse(fmt, exponent_bits=bits) if bits in fmt.exponent_choices else fmt

    activations = parse(given.get("activations_format", recipe.activations), size)
    rule = given.get("scale_rule")
    if activations.scale_rule(rule) == activations.activation_rule(recipe.scale_rule):
        rule = recipe.scale_rule
    return Emulation(
        weights_format=parse(
            given.get("weights_format", recipe.weights), given.get("weights_block", size)
        ),
        activations_format=activations,
        rounding=given.get("rounding", Emulation.rounding),
        scale_rule=rule,
        rotate=given.get("rotate", False),
    )


def operand_formats(kind: Emulation) -> tuple[Format, Format]:
    """The weights' format and the activations'."""
    assert kind.weights and kind.activations
    return kind.weights, kind.activations


def describe(kind: Emulation) -> str:
    """Its recipe, then whatever else is not the default."""
    weights, activations = operand_formats(kind)
    plain, size = Format.parse(weights.name), activations.block_size
    block = None if size == plain.block_size else size
    notes = {
        f"weights in blocks of {weights.block_size}": weights.block_size != size,
        f"{weights.exponent_bits} exponent bits": weights.exponent_bits != plain.exponent_bits,
        kind.rounding: kind.rounding != Emulation.rounding,
    }
    recipe = Recipe(weights.name, activations.name, kind.rotate, kind.scale_rule, block)
    return ", ".join([str(recipe), *(note for note, applies in notes.items() if applies)])


def product_error(kind: Emulation, operands: Operands) -> float:
    """The relative RMS error of a tile's matrix product, averaged over the tiles."""
    exact = operands.inputs @ operands.weights.mT
    inputs = kind.round(operand_formats(kind)[1], operands.inputs)
    weights = np.stack([kind.quantize_weights(tile).dequantize() for tile in operands.weights])
    error = np.linalg.norm(inputs @ weights.mT - exact, axis=(1, 2))
    return float(np.mean(error / np.linalg.norm(exact, axis=(1, 2)).clip(1e-30)))


@dataclass(frozen=True)
class Benchmark:
    """A language model and the part of a text to score it on."""

    model: str
    text: Path
    windows: int = 8
    context: int = 512
    #: Another text, on which the weights are rounded with error feedback.
    calibrate: Path | None = None
    #: Whether to use all of the accelerator's arithmetic: attention, head and vector unit too.
    chip: bool = False

    def describe(self) -> Record:
        """Scores the float model, so a model or text that cannot be used is refused here."""
        baseline = self._score("float", None)
        return {
            "model": model_name(self.model),
            "text": self.text.name,
            "windows": baseline.windows,
            "context": self.context,
            "calibration_text": self.calibrate and self.calibrate.name,
            "float_perplexity": round(baseline.perplexity, 4),
        }

    def scores(self, kind: Emulation) -> Record:
        return rise(self._score(describe(kind), kind), self._score("float", None))

    def _score(self, name: str, emulation: Emulation | None) -> Perplexity:
        with progress_bars() as report:
            return perplexity(
                self.model,
                self.text,
                emulation,
                windows=self.windows,
                context=self.context,
                calibrate=self.calibrate if emulation else None,
                chip=self.chip and emulation is not None,
                progress=lambda what, done, total: report(f"{name} {what}", done, total),
            )


def rise(result: Perplexity, baseline: Perplexity) -> Record:
    """Perplexity, and its rise over the float model's with a paired 95% interval."""
    ratios = {"rise_percent": result.perplexity / baseline.perplexity}
    if interval := result.ratio_interval(baseline):
        ratios |= {"rise_low_percent": interval[0], "rise_high_percent": interval[1]}
    rises = {name: round(100 * (ratio - 1), 3) for name, ratio in ratios.items()}
    return {"perplexity": round(result.perplexity, 4), **rises}


def accuracy_records(
    kinds: Sequence[Emulation], operands: Operands, benchmark: Benchmark | None
) -> dict[Emulation, Record]:
    """A record for each different arithmetic. One that fails has an `error`."""
    records: dict[Emulation, Record] = {
        kind: {"format": describe(kind), "bits_per_value": operand_formats(kind)[0].bits_per_value}
        for kind in kinds
    }
    for kind, record in records.items():
        try:
            record["product_error_percent"] = round(100 * product_error(kind, operands), 3)
            record |= benchmark.scores(kind) if benchmark else {}
        except BlockspikeError as error:
            record["error"] = str(error)
    return records
