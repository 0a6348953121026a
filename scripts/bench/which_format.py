"""Each family at its best options, and the standards as they stand: accuracy beside cost."""

from collections.abc import Iterator

from blockspike.explore.costs import Flow
from blockspike.explore.sweep.accuracy import operand_formats, rise
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import plan_points
from blockspike.explore.sweep.recipes import Recipe
from blockspike.explore.sweep.run import lane_records
from blockspike.models.settings import Emulation
from blockspike.scripts.bench.accuracy import BEST, PLAIN, Scorer, options
from blockspike.scripts.bench.record import BenchInputs, Picture, Table
from blockspike.support.cache import Record
from blockspike.support.errors import ToolError
from blockspike.synth.library import load_library

_COSTS = {
    "lane_um2": "um2 a lane",
    "encoder_lane_um2": "The encoder's part",
    "period_ns": "Period, ns",
    "lane_pj": "pJ a MAC",
}


def rows(inputs: BenchInputs) -> Iterator[Table | Picture]:
    if not (inputs.text and inputs.calibration_text):
        return
    from blockspike.explore.sweep.plots import trade_offs

    best: tuple[Emulation, ...] = BEST
    plain: tuple[Emulation, ...] = PLAIN
    if inputs.tiny:
        best, plain = (Emulation("bfp2", block_size=4),), ()
    records = _records(inputs, best, calibrated=True)
    yield _table("formats-best", records)
    built = [record for record in records if "lane_um2" in record]
    title = "Each family at its best options: dot, with its share of an encoder"
    yield Picture("formats", trade_offs(title, built, "rise_percent"))
    if plain:
        yield _table("formats-plain", _records(inputs, plain, calibrated=False))


def _records(inputs: BenchInputs, runs: tuple[Emulation, ...], calibrated: bool) -> list[Record]:
    operands = load_operands(inputs.model, inputs.text)
    flow = Flow(load_library(inputs.liberty), verify=False, operands=operands)
    points = [plan_points([_recipe(run)], ["dot"])[0][0] for run in runs]
    records, scorer = lane_records(points, flow, charged=True), Scorer(inputs, inputs.model)
    for record, run in zip(records, runs, strict=True):
        if "error" in record:
            raise ToolError(f"dot {record['recipe']}: {record['error']}")
        weights, activations = operand_formats(run)
        record |= {"options": options(run), "bits_per_value": weights.bits_per_value}
        record["label"] = "/".join(dict.fromkeys((weights.name, activations.name)))
        record |= rise(scorer.score(run, calibrated), scorer.score())
    return records


def _recipe(run: Emulation) -> Recipe:
    weights, activations = operand_formats(run)
    return Recipe(weights.name, activations.name, run.rotate, run.activations_rule, run.block_size)


def _table(name: str, records: list[Record]) -> Table:
    lines = [
        [
            record["options"],
            f"{record['bits_per_value']:.2f}",
            f"{record['rise_percent']:.1f}",
            *(record[key] if "lane_um2" in record else None for key in _COSTS),
        ]
        for record in records
    ]
    return Table(name, ["Options", "Bits a weight", "Loss, %", *_COSTS.values()], lines)
