import random

import pytest

from blockspike.explore.sweep.accuracy import arithmetic, describe, product_error
from blockspike.explore.sweep.encoders import encoder_for
from blockspike.explore.sweep.overlap import choose_overlap
from blockspike.explore.sweep.points import plan_points
from blockspike.explore.sweep.recipes import parse_recipes
from blockspike.explore.sweep.report import to_csv
from blockspike.explore.sweep.results import advice, advice_sentences, front
from blockspike.golden.workload import synthetic_operands
from blockspike.support.errors import InputError


def test_lists_are_read_as_people_type_them():
    names = " BBFP(4, 2), bbfp4_2;BFP6  mxfp4 + Ceil,,BBFP (3,1)+rotate,nvfp4 int4 / bfp7+block16"
    assert " ".join(map(str, parse_recipes(names))) == (
        "bbfp4_2 bfp6 mxfp4+ceil bbfp3_1+rotate nvfp4/e2m1_s3 int4/bfp7+block16"
    )


def test_any_text_is_a_recipe_that_reads_back_or_is_refused():
    rng, read = random.Random(0), 0
    words = ["bfp4", "int4", "nvfp4", "+", "+", "/", "rotate", "ceil", "block", "16", "7", " ", "("]
    for _ in range(3000):
        try:
            recipes = parse_recipes("".join(rng.choices(words, k=rng.randint(1, 5))))
        except InputError:
            continue
        assert parse_recipes(list(map(str, recipes))) == recipes
        read += 1
    assert read > 100


@pytest.mark.parametrize(
    ("unit", "recipe", "settings", "name", "worse"),
    [
        ("encoder", "bfp4", ["rounding=truncate"], "bfp4, truncate", True),
        ("encoder", "bfp4", ["rotate=yes"], "bfp4+rotate", False),
        ("encoder", "bfp4+search", [], "bfp4+search", True),  # its activations take `ceil`
        ("array", "bfp4", ["rows=4"], "bfp4+block4", False),
        ("dot", "bfp4", ["activations_format=mxint8"], "bfp4/mxint8", False),
        ("dot", "bfp4", ["weights_block=128"], "bfp4, weights in blocks of 128", True),
        ("dot_core", "bfp4+block8+rotate", [], "bfp4+block8+rotate", False),
    ],
)
def test_accuracy_follows_the_recipe_and_the_settings(unit, recipe, settings, name, worse):
    plain, changed = (
        arithmetic(plan_points(parse_recipes(text), [unit], given)[0][0])
        for text, given in (("bfp4", []), (recipe, settings))
    )
    assert (describe(plain), describe(changed)) == ("bfp4", name)
    operands = synthetic_operands()
    assert (product_error(changed, operands) > product_error(plain, operands)) == worse


def test_a_multiplier_is_charged_the_encoder_of_its_activations():
    dots = plan_points(parse_recipes("nvfp4 mxfp4+search+rotate"), ["dot"])[0]
    assert [
        (e.format, e.lanes, e.scale_rule, e.rotate) for e in (encoder_for(d).spec for d in dots)
    ] == [
        ("e2m1_s3", 16, "ceil", False),
        ("mxfp4", 32, "ceil", True),
    ]
    assert encoder_for(plan_points(parse_recipes("nvfp4/nvfp4"), ["dot"])[0][0]) is None


@pytest.mark.parametrize(
    ("limit", "opening", "runner_up"),
    [(5, "Build b.", "is a:"), (30, "Build c.", "is b:"), (0.5, "No format stays", "is b:")],
)
def test_the_advice_is_the_smallest_within_the_limit(limit, opening, runner_up):
    designs = [("dot", "a", 9, 1), ("dot", "b", 5, 5), ("dot", "c", 3, 20), ("mac", "d", 1, 0)]
    points = [
        {"unit": unit, "recipe": name, "settings": "", "lane_um2": area, "rise_percent": loss}
        for unit, name, area, loss in designs
    ]
    results = {"points": points, "benchmark": {"model": "m"}}
    sentences = advice_sentences(results | {"advice": advice(results, limit)})
    assert sentences[0].startswith(opening) and runner_up in sentences[2]


def test_points_are_formats_by_units_by_parameters():
    formats = parse_recipes(["bbfp4_2", "mxfp4"])
    settings = ["lanes=4,8,4", "dot_core.exponent-bits=5", "nonlinear.interpolate=no"]
    points, skipped = plan_points(formats, ["dot_core", "nonlinear"], settings)
    assert list(map(str, points)) == [
        "dot_core bbfp4_2 exponent_bits=5 lanes=4",
        "dot_core bbfp4_2 exponent_bits=5 lanes=8",
        "nonlinear interpolate=False lanes=4",
        "nonlinear interpolate=False lanes=8",
    ]
    assert [point.spec.lanes for point in points] == [4, 8, 4, 8]
    assert {(point["format"], "8 exponent bits" in point["reason"]) for point in skipped} == {
        ("mxfp4", True)
    }


@pytest.mark.parametrize(
    ("units", "setting", "cause"),
    [
        (["dot_core"], "lanes", "NAME=VALUE"),
        (["dot_core"], "lanes=many", "whole numbers"),
        (["dot_core"], "lanes=0", "must be from 1"),
        (["dot_core"], "colour=red", "no unit of the sweep"),
        (["dot_core"], "mac.lanes=4", "no unit of the sweep"),
        (["dot_core"], "format=bfp4", "--formats"),
        (["toaster"], "lanes=4", "unknown unit"),
        ([], "lanes=4", "--units is empty"),
    ],
)
def test_a_bad_plan_is_refused(units, setting, cause):
    with pytest.raises(InputError, match=cause):
        plan_points(parse_recipes(["bfp4"]), units, [setting])


def test_the_pareto_front_keeps_ties_and_drops_the_beaten():
    pairs = [(3, 1), (1, 5), (2, 5), (2, 2), (2, 2), (3, 2), (9, 9)]
    records = [{"cost": cost, "loss": loss} for cost, loss in pairs] + [{"cost": 0}]
    best = front(records, "cost", "loss")
    assert [(r["cost"], r["loss"]) for r in best] == [(1, 5), (2, 2), (2, 2), (3, 1)]


def test_csv_cells_are_never_formulas():
    text = to_csv([{"unit": "mac", "library": '=cmd("x"), y', "rise_percent": -1.5}])
    assert text.splitlines()[1] == 'mac,,,"\'=cmd(""x""), y",-1.5'


@pytest.mark.parametrize(("weight", "overlap"), [(0, 1), (0.4, 2), (1, 3)])
def test_algorithm_1_weighs_shares_of_the_largest(weight, overlap):
    measured = [(200, 40), (180, 10), (150, 12), (140, 20)]
    points = [
        {
            "unit": "mac",
            "format": f"bbfp4_{o}",
            "area_um2": 1,
            "total_um2": area,
            "perplexity": perplexity,
        }
        for o, (area, perplexity) in enumerate(measured)
    ]
    choice = choose_overlap(points, weight)
    assert (choice["overlap"], choice["format"]) == (overlap, f"bbfp4_{overlap}")
    assert choice["candidates"][2]["score"] == pytest.approx(weight * 0.75 + (1 - weight) * 0.3)


def test_a_value_may_hold_a_space():
    points, _ = plan_points([], ["ttfs_neuron"], ["clock=100 ns, 200 ns", "bits=2 3"])
    assert [point.settings for point in points[:2]] == [
        "bits=2 clock=100 ns",
        "bits=3 clock=100 ns",
    ]
    with pytest.raises((InputError, OSError), match=r"my device\.json"):
        plan_points([], ["ttfs_neuron"], ["device=my device.json"])
