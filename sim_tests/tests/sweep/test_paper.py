import pytest

from blockspike.explore.sweep import paper


def array(name, **figures):
    return {"format": name, "parameters": {"style": "fused"}, "energy_pj": 1.0, **figures}


def test_ratios_share_the_papers_base():
    ours = {"a": {"area_um2": 30}, "b": {"area_um2": 10}}
    ratios = paper.area_ratios("Table", {"a": 8, "b": 4}, ours, "b")
    assert [ratio[1:] for ratio in ratios] == [(3, 2), (1, 1)]


def test_a_smaller_array_has_more_throughput_at_equal_area():
    arrays = {
        "bbfp3_1": array("bbfp3_1", area_um2=80, giga_per_s_mm2=150),
        "bfp4": array("bfp4", area_um2=100, giga_per_s_mm2=100),
    }
    assert [ratio.ours for ratio in paper.throughput_ratios("fused", arrays)] == [1.25, 1.5]


def test_memory_energy_follows_the_bits_a_value():
    bbfp, bfp, wider = (paper.system_energy_pj(array(n)) for n in ("bbfp3_1", "bfp4", "bfp6"))
    assert bbfp == bfp
    assert wider["array"] == bfp["array"] == pytest.approx(1, abs=0.01)
    for part in ("buffers", "DRAM"):
        assert 1 < wider[part] / bfp[part] < 7.16 / 5.16
