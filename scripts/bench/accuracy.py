"""Perplexity of formats, plain and at their best options.

Results are cached, so a run that is stopped resumes where it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.models.settings import Emulation
from blockspike.scripts.bench.record import BenchInputs, Row, Table

#: Every published perplexity is on this many windows from the start of the text.
WINDOWS, CONTEXT = 16, 512

#: Families at the best options that we know, most bits first. All are scored with calibration.
BEST = (
    Emulation("mxfp6_e2m3", rotate=True),
    Emulation("bfp5_s2", rotate=True),
    Emulation("bbfp4_2", rotate=True),
    Emulation("bfp3_s3", block_size=16, activations_scale_rule="nearest", rotate=True),
    Emulation("mxfp4", scale_rule="search", rotate=True),
)
PLAIN = tuple(map(Emulation, ("mxint8", "mxfp8_e4m3", "bbfp4_2", "mxfp4")))


@dataclass(frozen=True)
class Scorer:
    """Scores one model on the published windows."""

    inputs: BenchInputs
    model: str

    def score(self, emulation: Emulation | None = None, calibrated: bool = False) -> Perplexity:
        inputs = self.inputs
        assert inputs.text is not None
        return perplexity(
            self.model,
            inputs.text,
            emulation,
            windows=2 if inputs.tiny else WINDOWS,
            context=64 if inputs.tiny else CONTEXT,
            calibrate=inputs.calibration_text if calibrated else None,
        )

    def cell(self, emulation: Emulation, calibrated: bool = False) -> str:
        """The perplexity, its rise over float in percent, and that rise's interval."""
        result, baseline = self.score(emulation, calibrated), self.score()
        change = 100 * (result.perplexity / baseline.perplexity - 1)
        low, high = (100 * (ratio - 1) for ratio in result.ratio_interval(baseline) or ())
        style = f"z,.{2 if high < 1 else 1 if high < 100 else 0}f"
        return f"{result.perplexity:,.2f}, {change:+{style}}% ({low:{style}} to {high:{style}})"


def options(emulation: Emulation) -> str:
    """The words that ask `blockspike perplexity` for this emulation."""
    words = []
    for field in fields(emulation):
        value, flag = getattr(emulation, field.name), field.name.replace("_", "-")
        if value != field.default:
            words += {"True": [f"--{flag}"], "False": [f"--no-{flag}"]}.get(
                str(value), [f"--{flag}", str(value)]
            )
    return f"`{' '.join(words)}`"


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    if inputs.text is None:
        return
    scorer = Scorer(inputs, inputs.model)
    runs = [(run, False) for run in PLAIN] + [
        (run, True) for run in BEST if inputs.calibration_text
    ]
    lines = [
        [options(run), "yes" if calibrated else "no", _bits(run), scorer.cell(run, calibrated)]
        for run, calibrated in (runs[-1:] if inputs.tiny else runs)
    ]
    yield Table(
        "accuracy",
        ["Options", "Calibrated", "Bits a value", "Perplexity"],
        [["None: float", None, "32", f"{scorer.score().perplexity:.2f}"], *lines],
    )


def _bits(emulation: Emulation) -> str:
    formats = filter(None, (emulation.weights, emulation.activations))
    return " and ".join(dict.fromkeys(f"{fmt.bits_per_value:.2f}" for fmt in formats))
