"""What each point's arithmetic costs in accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from blockspike.explore.sweep.operands import Operands, model_name
from blockspike.explore.sweep.points import Point
from blockspike.golden.emulation import emulate
from blockspike.golden.formats import Format
from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.models.settings import Emulation
from blockspike.support.cache import Record
from blockspike.support.errors import BlockspikeError
from blockspike.support.progress import progress_bars

#: The option that sets each unit's block size. A `dot_core` may take any part of a block.
_BLOCK_OPTIONS = {"encoder": "lanes", "mac": "block_size", "dot": "lanes", "array": "rows"}


@dataclass(frozen=True)
class Arithmetic:
    """All that a design's accuracy depends on."""

    weights: Format
    activations: Format
    rounding: str = "nearest-even"

    @staticmethod
    def of(point: Point) -> "Arithmetic | None":
        if not point.format:
            return None
        given = point.spec.parameters()
        weights, activations = (
            Format.parse(
                given.get(side) or point.format,
                exponent_bits=given.get("exponent_bits"),
                block_size=given.get(_BLOCK_OPTIONS.get(point.unit, "rows")),
            )
            for side in ("weights_format", "activations_format")
        )
        return Arithmetic(weights, activations, given.get("rounding", Arithmetic.rounding))

    def __str__(self) -> str:
        """The weights' format, then whatever is not its default."""
        weights, plain = self.weights, Format.parse(self.weights.name)
        notes = {
            f"{self.activations} activations": self.activations != weights,
            f"blocks of {weights.block_size}": weights.block_size != plain.block_size,
            f"{weights.exponent_bits} exponent bits": weights.exponent_bits != plain.exponent_bits,
            self.rounding: self.rounding != Arithmetic.rounding,
        }
        return ", ".join([weights.name, *(note for note, applies in notes.items() if applies)])

    def product_error(self, operands: Operands) -> float:
        """The relative RMS error of a tile's matrix product, averaged over the tiles."""
        exact = operands.inputs @ operands.weights.mT
        inputs = emulate(operands.inputs, self.activations, self.rounding)
        weights = emulate(operands.weights, self.weights, self.rounding)
        error = np.linalg.norm(inputs @ weights.mT - exact, axis=(1, 2))
        return float(np.mean(error / np.linalg.norm(exact, axis=(1, 2)).clip(1e-30)))


@dataclass(frozen=True)
class Benchmark:
    """A language model and the part of a text to score it on."""

    model: str
    text: Path
    windows: int
    context: int

    def describe(self) -> Record:
        """Scores the float model, so a model or text that cannot be used is refused here."""
        baseline = self._score("float", None)
        return {
            "model": model_name(self.model),
            "text": self.text.name,
            "windows": baseline.windows,
            "context": self.context,
            "float_perplexity": round(baseline.perplexity, 4),
        }

    def scores(self, kind: Arithmetic) -> Record:
        """Perplexity, and its rise over the float model's with a paired 95% interval."""
        emulation = Emulation(
            weights_format=kind.weights, activations_format=kind.activations, rounding=kind.rounding
        )
        result, baseline = self._score(str(kind), emulation), self._score("float", None)
        ratios = {"rise_percent": result.perplexity / baseline.perplexity}
        if interval := result.ratio_interval(baseline):
            ratios |= {"rise_low_percent": interval[0], "rise_high_percent": interval[1]}
        rises = {name: round(100 * (ratio - 1), 3) for name, ratio in ratios.items()}
        return {"perplexity": round(result.perplexity, 4), **rises}

    def _score(self, name: str, emulation: Emulation | None) -> Perplexity:
        with progress_bars() as report:
            return perplexity(
                self.model,
                self.text,
                emulation,
                windows=self.windows,
                context=self.context,
                progress=lambda what, done, total: report(f"{name} {what}", done, total),
            )


def accuracy_records(
    kinds: Sequence[Arithmetic], operands: Operands, benchmark: Benchmark | None
) -> dict[Arithmetic, Record]:
    """A record for each different arithmetic. One that fails has an `error`."""
    records: dict[Arithmetic, Record] = {
        kind: {"format": str(kind), "bits_per_value": kind.weights.bits_per_value} for kind in kinds
    }
    for kind, record in records.items():
        try:
            record["product_error_percent"] = round(100 * kind.product_error(operands), 3)
            record |= benchmark.scores(kind) if benchmark else {}
        except BlockspikeError as error:
            record["error"] = str(error)
    return records
