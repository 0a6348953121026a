import pytest

from blockspike.explore.sweep.overlap import choose_overlap
from blockspike.explore.sweep.points import parse_formats, plan_points, split_list
from blockspike.explore.sweep.results import pareto_front, to_csv
from blockspike.support.errors import InputError


def test_lists_are_read_as_people_type_them():
    names = split_list(" BBFP(4, 2), bbfp4_2;BFP6  mxfp4,,BBFP (3,1),")
    assert [fmt.name for fmt in parse_formats(names)] == ["bbfp4_2", "bfp6", "mxfp4", "bbfp3_1"]


def test_points_are_formats_by_units_by_parameters():
    formats = parse_formats(["bbfp4_2", "mxfp4"])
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
        plan_points(parse_formats(["bfp4"]), units, [setting])


def test_the_pareto_front_keeps_ties_and_drops_the_beaten():
    pairs = [(3, 1), (1, 5), (2, 5), (2, 2), (2, 2), (3, 2), (9, 9)]
    records = [{"cost": cost, "loss": loss} for cost, loss in pairs] + [{"cost": 0}]
    front = pareto_front(records, "cost", "loss")
    assert [(r["cost"], r["loss"]) for r in front] == [(1, 5), (2, 2), (2, 2), (3, 1)]


def test_csv_cells_are_never_formulas():
    text = to_csv([{"unit": "mac", "library": '=cmd("x"), y', "rise_percent": -1.5}])
    assert text.splitlines()[1] == 'mac,,,"\'=cmd(""x""), y",-1.5'


@pytest.mark.parametrize(("weight", "overlap"), [(0, 1), (0.4, 2), (1, 3)])
def test_algorithm_1_weighs_shares_of_the_largest(weight, overlap):
    measured = [(200, 40), (180, 10), (150, 12), (140, 20)]
    points = [
        {"unit": "mac", "format": f"bbfp4_{o}", "area_um2": area, "perplexity": perplexity}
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
