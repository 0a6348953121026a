"""A whole plan, from a model and a budget to its record."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from blockspike.explore.plan.chips import Chip, Composer
from blockspike.explore.plan.formats import BOLD_FORMATS, SAFE_FORMATS, buildable, losses
from blockspike.explore.plan.job import DRAM_PJ_PER_BIT, PHASES, Job
from blockspike.explore.plan.search import STEP, TIE, Search, spaced
from blockspike.explore.plan.space import AXES, Design, Space, built, option_words
from blockspike.explore.sweep.accuracy import Benchmark
from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.operands import model_name
from blockspike.explore.sweep.recipes import Recipe
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.models.chip_shapes import model_shape
from blockspike.runtime.cycles import DEFAULT_LATENCY, check_latency
from blockspike.runtime.decoder.memory_map import check_fit
from blockspike.support.cache import Record, cached_record, code_digest, digest
from blockspike.support.errors import InputError

PLAN_VERSION = 1
GOALS = ("prefill", "decode", "efficiency")
MOST_CONTEXT, MOST_BATCH = 1 << 17, 1024
#: A prefill of this many MACs takes about a second to schedule, and the time goes as the root.
_MACS_A_SECOND = 1e13
_SCHEDULING_SECONDS = 1.5


def plan(
    model: str | Path,
    *,
    area: float | None = None,
    maximise: str | None = None,
    context: int = 512,
    batch: int = 1,
    dram_gbps: float | None = None,
    dram_pj_per_bit: float = DRAM_PJ_PER_BIT,
    latency: int = DEFAULT_LATENCY,
    formats: str | Iterable[str | Recipe] | None = None,
    text: str | Path | None = None,
    max_loss: float | None = None,
    calibrate: str | Path | None = None,
    windows: int = Benchmark.windows,
    flow: Flow | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **fixed: Any,
) -> Record:
    """The accelerator of at most `area` mm2 that does best for a model, and its rivals.

    Further keywords are accelerator options, which are held. With neither `area` nor `maximise`,
    the others keep their defaults too.
    """
    _check(area, maximise, context, batch, dram_gbps, dram_pj_per_bit, max_loss)
    check_latency(latency)
    if not text and (max_loss is not None or calibrate):
        raise InputError("--max-loss and --calibrate need a text to score; give --text")
    flow, goal = flow or Flow(), maximise or GOALS[0]
    if goal == "efficiency" and not flow.library.has_power_data:
        raise InputError(f"{flow.library.name} has no power tables, which efficiency needs")
    job = Job(model_shape(model), context, batch, dram_gbps, dram_pj_per_bit, latency)
    job.shape.check_length(context)
    searches = area is not None or maximise is not None
    if formats is None:
        formats = SAFE_FORMATS + BOLD_FORMATS * (max_loss is not None)
        formats = formats if searches and "format" not in fixed else [AcceleratorSpec.format]
    elif "format" in fixed:
        raise InputError("--format holds one format and --formats lists several; give either")
    recipes = buildable(formats, fixed, job.shape)
    fixed = {"max_row": max(context, 1 if searches else AcceleratorSpec.max_row)} | fixed
    if not searches:
        spec = built(recipes[0], fixed)
        fixed = {name: getattr(spec, name) for name in AXES} | fixed

    scores, described = {}, None
    if text:
        if Path(model).is_file():
            raise InputError(f"--text needs the model's weights; give its folder, not {model}")
        calibration = Path(calibrate) if calibrate else None
        benchmark = Benchmark(str(model), Path(text), windows, context, calibration, chip=True)
        described, scores = benchmark.describe(), losses(recipes, fixed, benchmark)
    binding = []
    if max_loss is not None:
        recipes = [recipe for recipe in scores if scores[recipe]["rise_percent"] <= max_loss]
    if not recipes:
        recipes, binding = [min(scores, key=lambda r: scores[r]["rise_percent"])], ["max_loss"]

    space = Space(recipes, fixed)
    space.check(lambda spec: check_fit(spec, job.shape, context))
    composer = Composer(recipes, fixed, flow, jobs, scheduler)
    budget = math.inf if area is None else area * 1e6
    asked = repr((space.axes, recipes, fixed, job, goal, budget, scores))
    found = cached_record(
        "plans",
        digest(code_digest("explore/plan", "golden", "runtime"), composer.key, asked),
        lambda: _choose(space, composer, job, goal, budget, scores),
    )
    return {
        "version": PLAN_VERSION,
        "model": model_name(str(model)) if not Path(model).is_file() else Path(model).name,
        "request": {"area_mm2": area, "maximise": goal, "max_loss_percent": max_loss}
        | {name: value for name, value in vars(job).items() if name != "shape"},
        "binding": binding + ["area"] * (found["best"]["total_um2"] > budget),
        **found,
        "benchmark": described,
        "formats": [{"recipe": str(recipe), **score} for recipe, score in scores.items()],
        "library": flow.library.name,
        "sram": composer.macros,
        "tools": {"blockspike": version("blockspike")},
    }


def _check(
    area: float | None,
    maximise: str | None,
    context: int,
    batch: int,
    dram_gbps: float | None,
    dram_pj_per_bit: float,
    max_loss: float | None,
) -> None:
    for flag, value in (("--area", area), ("--dram-gbps", dram_gbps)):
        if value is not None and not 1e-9 <= value < math.inf:
            raise InputError(f"{flag} must be a number above 0, not {value}")
    for flag, value in (("--max-loss", max_loss), ("--dram-pj-per-bit", dram_pj_per_bit)):
        if value is not None and not 0 <= value < 1e9:
            raise InputError(f"{flag} must be a number from 0 up, not {value}")
    for flag, count, most in (("--context", context, MOST_CONTEXT), ("--batch", batch, MOST_BATCH)):
        if not 1 <= count <= most:
            raise InputError(f"{flag} must be from 1 to {most}, not {count}")
    if maximise not in (None, *GOALS):
        raise InputError(f"--maximise must be one of {', '.join(GOALS)}, not {maximise!r}")


def merit(goal: str, phases: Mapping[str, Record]) -> float:
    """Tokens a second, or for efficiency the tokens of prefill a joule."""
    if goal == "efficiency":
        return 1 / phases["prefill"]["joules_per_token"]
    return phases[goal]["tokens_per_s"]


def _choose(
    space: Space,
    composer: Composer,
    job: Job,
    goal: str,
    budget: float,
    scores: Mapping[Recipe, Record],
) -> Record:
    """Searches on estimated cycles, then schedules the finalists' real programs."""
    phase = "decode" if goal == "decode" else "prefill"

    @cache
    def chip(design: Design) -> Chip:
        spec = space.spec(design)
        check_fit(spec, job.shape, job.context)
        return composer.chip(space.recipes[design[0]], spec)

    @cache
    def figures(design: Design, phase: str, quick: bool) -> Record:
        return job.figures(chip(design), phase, quick)

    def rate(design: Design) -> float:
        return merit(goal, {phase: figures(design, phase, design not in scheduled)})

    def ceiling(design: Design) -> float:
        return math.inf if goal == "efficiency" else job.ceiling(chip(design), phase)

    def record(design: Design) -> Record:
        found, recipe, quick = chip(design), space.recipes[design[0]], design not in scheduled
        phases = {name: figures(design, name, quick) for name in PHASES}
        return {
            "options": option_words(found.spec),
            "recipe": str(recipe),
            "sizes": {name: getattr(found.spec, name) for name in AXES},
            "macs_per_cycle": found.spec.rows * found.spec.columns,
            "total_um2": found.total_um2,
            "area_um2": sum(found.logic_um2.values()),
            "sram_um2": sum(found.sram_um2.values()),
            "um2_by_part": found.logic_um2 | found.sram_um2,
            "period_ns": found.period_ns,
            "first_token_s": phases["prefill"]["seconds"],
            **phases,
            **scores.get(recipe, {}),
            "extrapolated": found.extrapolated + ["cycles"] * quick,
        }

    scheduled: set[Design] = set()
    search = Search(space, budget, lambda design: chip(design).total_um2, rate, ceiling)
    search.run()
    tried, front = len(search.found), search.front()
    finalists = [*spaced(front, rate, TIE)[:-4:-1], *search.leaders(), *spaced(front, rate, STEP)]
    finalists = list(dict.fromkeys(finalists))
    macs = job.batch * job.shape.macs(job.context)
    scheduled |= set(
        finalists[: max(2, round(_SCHEDULING_SECONDS * math.sqrt(_MACS_A_SECOND / macs)))]
    )
    while True:
        search.found = {design: (chip(design).total_um2, rate(design)) for design in finalists}
        front = spaced(search.front(), rate, TIE)
        if front[-1] in scheduled:
            break
        scheduled.add(front[-1])
    others = [design for design in search.ranked() if design != front[-1]]
    return {
        "best": record(front[-1]),
        "runner_up": record(others[0]) if others else None,
        "front": [record(design) for design in front],
        "by_format": [record(design) for design in search.leaders()],
        "designs_tried": tried,
    }
