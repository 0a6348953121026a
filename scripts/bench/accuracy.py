"""Perplexity of every family of formats, plain and at its best options.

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
SECOND_MODEL = "openai-community/gpt2"

#: Each family's best options, most bits first. They are all scored with calibration.
BEST = (
    Emulation("mxint8", rotate=True),
    Emulation("bfp6", rotate=True),
    Emulation("mxfp6_e2m3", rotate=True),
    Emulation("bfp5_s3", rotate=True),
    Emulation("bfp5_s2", rotate=True),
    Emulation("bbfp4_2", rotate=True),
    Emulation("bfp4_s2", activations_scale_rule="floor", rotate=True),
    Emulation("bfp3_s3", block_size=16, activations_scale_rule="nearest", rotate=True),
    Emulation("nvfp4"),
    Emulation(
        "nvfp4", activations_format="e2m1_s3", block_size=16, activations_scale_rule="nearest"
    ),
    Emulation("int4", activations_format="mxint8", rotate=True),
    Emulation("mxfp4", scale_rule="search", rotate=True),
)
#: Those that are also scored on the second model, on which no method was chosen.
CONFIRMED = ("bfp5_s2", "bbfp4_2", "bfp3_s3", "mxfp4")
PLAIN = (
    Emulation("mxint8"),
    Emulation("mxfp8_e4m3"),
    Emulation("mxfp8_e4m3", scale_rule="ceil"),
    Emulation("mxfp8_e5m2"),
    Emulation("bbfp6_3"),
    Emulation("bfp6"),
    Emulation("mxfp6_e2m3"),
    Emulation("bbfp4_2_s2"),
    Emulation("bfp5_s2"),
    Emulation("bfp5_s2", rotate=True),
    Emulation("bbfp4_2"),
    Emulation("bbfp4_2", rotate=True),
    Emulation("bbfp4_2", exponent_offset=1),
    Emulation("bbfp4_2", exponent_offset=-1),
    Emulation("bbfp4_2", rounding="truncate"),
    Emulation("bbfp4_3"),
    Emulation("bfp5"),
    Emulation("bfp4_s2", rotate=True),
    Emulation("bbfp3_1"),
    Emulation("bfp4"),
    Emulation("nvfp4"),
    Emulation("nvfp4", rotate=True),
    Emulation("bfp3_s3", block_size=16, scale_rule="nearest", rotate=True),
    Emulation("mxfp4"),
    Emulation("mxfp4", scale_rule="ceil"),
    Emulation("mxfp4", scale_rule="search", rotate=True),
)
NONLINEAR = tuple(
    Emulation(nonlinear=name, clamp=clamp)
    for name in ("bbfp10_5", "bfp10")
    for clamp in (True, False)
)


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
    first = Scorer(inputs, inputs.model)
    second = first if inputs.tiny else Scorer(inputs, SECOND_MODEL)
    best, plain, nonlinear = (
        runs[-1:] if inputs.tiny else runs for runs in (BEST, PLAIN, NONLINEAR)
    )
    if inputs.calibration_text:
        floats = [f"{scorer.score().perplexity:.2f}" for scorer in (first, second)]
        lines = [
            [
                options(run),
                _bits(run),
                first.cell(run, calibrated=True),
                second.cell(run, calibrated=True) if run.format in CONFIRMED else None,
            ]
            for run in best
        ]
        header = ["Options, with `--calibrate`", "Bits", "SmolLM2-135M", "GPT-2"]
        yield Table("accuracy-best", header, [["None: float", "32", *floats], *lines])
    yield Table(
        "accuracy-plain",
        ["Options", "Bits", "SmolLM2-135M"],
        [[options(run), _bits(run), first.cell(run)] for run in plain],
    )
    yield Table(
        "accuracy-nonlinear",
        ["Options", "SmolLM2-135M"],
        [[options(run), first.cell(run)] for run in nonlinear],
    )


def _bits(emulation: Emulation) -> str:
    formats = filter(None, (emulation.weights, emulation.activations))
    return " and ".join(dict.fromkeys(f"{fmt.bits_per_value:.2f}" for fmt in formats))
