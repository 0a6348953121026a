"""What each format costs in accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from blockspike.golden.formats import Format
from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.scripts.sweep.cache import Record
from blockspike.scripts.sweep.operands import Operands, model_name
from blockspike.support.errors import BlockspikeError


@dataclass(frozen=True)
class Benchmark:
    """A language model and the part of a text to score it on."""

    model: str
    text: Path
    windows: int
    context: int

    def describe(self) -> Record:
        """Scores the float model, so a model or text that cannot be used is refused here."""
        baseline = self._score(None)
        return {
            "model": model_name(self.model),
            "text": self.text.name,
            "windows": baseline.windows,
            "context": self.context,
            "float_perplexity": round(baseline.perplexity, 4),
        }

    def scores(self, fmt: Format) -> Record:
        """Perplexity, and its rise over the float model's with a paired 95% interval."""
        result, baseline = self._score(fmt), self._score(None)
        ratios = {"rise_percent": result.perplexity / baseline.perplexity}
        if interval := result.ratio_interval(baseline):
            ratios |= {"rise_low_percent": interval[0], "rise_high_percent": interval[1]}
        rises = {name: round(100 * (ratio - 1), 3) for name, ratio in ratios.items()}
        return {"perplexity": round(result.perplexity, 4), **rises}

    def _score(self, fmt: Format | None) -> Perplexity:
        def progress(what: str, done: int, total: int) -> None:
            if what == "windows" and done == total:
                click.echo(f"perplexity of {fmt or 'the float model'}: {total} windows", err=True)

        return perplexity(
            self.model,
            self.text,
            fmt,
            windows=self.windows,
            context=self.context,
            progress=progress,
        )


def format_records(
    formats: Sequence[Format], operands: Operands, benchmark: Benchmark | None
) -> list[Record]:
    records = []
    for fmt in formats:
        record: Record = {"format": fmt.name, "bits_per_value": fmt.bits_per_value}
        try:
            record["product_error_percent"] = round(100 * operands.product_error(fmt), 3)
            record |= benchmark.scores(fmt) if benchmark else {}
        except BlockspikeError as error:
            record["error"] = str(error)
        records.append(record)
    return records
