"""A whole sweep, from its formats and units to its record."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from blockspike.explore.sweep.accuracy import Benchmark, accuracy_records, arithmetic
from blockspike.explore.sweep.encoders import LANES_AN_ENCODER, encoder_for, lane_costs
from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import Point, plan_points
from blockspike.explore.sweep.recipes import Recipe, parse_recipes, split_list
from blockspike.explore.sweep.results import COSTS, advice, front, groups, loss_key
from blockspike.explore.sweep.runner import run_points
from blockspike.hdl.catalogue import find_unit
from blockspike.support.cache import Record
from blockspike.support.errors import InputError
from blockspike.synth.mapping import ABC_SCRIPTS
from blockspike.synth.yosys import yosys_version

RESULTS_VERSION = 2
STANDARD_FORMATS = (
    *("mxfp8_e4m3+ceil", "mxint8", "bbfp6_3", "bfp6", "mxfp6_e2m3", "bbfp4_2", "bfp5", "bfp5_s2"),
    *("bbfp3_1", "bfp4", "nvfp4", "int4", "mxfp4+ceil"),
)
STANDARD_UNITS = ("dot", "dot_core", "mac", "int8_mac", "fp16_mac")
MAX_LOSS_PERCENT = 5.0


def sweep(
    formats: str | Iterable[str | Recipe] = STANDARD_FORMATS,
    units: str | Iterable[str] | None = None,
    settings: str | Iterable[str] = (),
    *,
    rotate: bool | None = None,
    scale_rule: str | None = None,
    flow: Flow | None = None,
    model: str | Path | None = None,
    text: str | Path | None = None,
    calibrate: str | Path | None = None,
    windows: int = Benchmark.windows,
    context: int = Benchmark.context,
    max_loss: float = MAX_LOSS_PERCENT,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Record:
    """Every point's costs beside its accuracy. A point that fails has only an `error`.

    With the standard units, or the encoder among `units`, `rotate=None` tries both ways. Then, and
    whenever a recipe rotates, each multiplier is charged for its encoder, which is a point too.
    """
    if not 0 <= max_loss < float("inf"):
        raise InputError(f"--max-loss is a percentage from 0 up, not {max_loss}")
    if calibrate and not model:
        raise InputError("--calibrate needs --model and --text; give those too")
    listed = split_list(units) if isinstance(units, str) else units
    names = [find_unit(unit).name for unit in (STANDARD_UNITS if listed is None else listed)]
    with_encoder = units is None or "encoder" in names
    both_ways = rotate is None and with_encoder
    recipes = parse_recipes(formats, (False, True) if both_ways else (bool(rotate),), scale_rule)
    points, skipped = plan_points(
        recipes, names, [settings] if isinstance(settings, str) else settings
    )
    operands = load_operands(str(model) if model else None, Path(text) if text else None)
    flow, benchmark = replace(flow or Flow(), operands=operands), None
    if model and text:
        calibration = Path(calibrate) if calibrate else None
        benchmark = Benchmark(str(model), Path(text), windows, context, calibration)
    described = benchmark.describe() if benchmark else None
    charged = with_encoder or any(recipe.rotate for recipe in recipes)
    if charged:
        points += dict.fromkeys(filter(None, map(encoder_for, points)))
    costs = lane_records(points, flow, charged, jobs=jobs, scheduler=scheduler)
    kinds = [arithmetic(point) for point in points]
    accuracies = accuracy_records([kind for kind in kinds if kind], operands, benchmark)
    for cost, kind in zip(costs, kinds, strict=True):
        if kind and "error" not in cost:
            cost |= {k: v for k, v in accuracies[kind].items() if k not in ("format", "error")}
    results = {
        "version": RESULTS_VERSION,
        "tools": {"blockspike": version("blockspike"), "yosys": yosys_version()},
        "library": flow.library.name,
        "script": "; ".join(ABC_SCRIPTS[flow.script]),
        "map_memories": flow.map_memories,
        "lanes_an_encoder": LANES_AN_ENCODER if charged else None,
        "operands": operands.source,
        "benchmark": described,
        "formats": list(accuracies.values()),
        "points": costs,
        "skipped": skipped,
    }
    for rivals in groups(results).values():
        fronts = {word: front(rivals, key, loss_key(results)) for word, key in COSTS.items()}
        for point in rivals:
            point["pareto"] = ", ".join(word for word, best in fronts.items() if point in best)
    return {"advice": advice(results, max_loss), **results}


def lane_records(
    points: Sequence[Point],
    flow: Flow,
    charged: bool,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Record]:
    """Each point's record, with its costs a lane. If `charged`, those count the encoder."""
    encoders = {point: found for point in points if charged and (found := encoder_for(point))}
    wanted = [*points, *encoders.values()]
    records = dict(
        zip(wanted, run_points(wanted, flow, jobs=jobs, scheduler=scheduler), strict=True)
    )
    for point in points:
        record, encoder = records[point], records[encoders[point]] if point in encoders else None
        if encoder and "error" in encoder:
            records[point] = point.labels() | {"error": f"its encoder failed: {encoder['error']}"}
        elif encoder or not (charged and point.recipe) or point.unit in ("encoder", "accelerator"):
            record |= lane_costs(record, encoder)
    return [records[point] for point in points]
