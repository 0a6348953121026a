"""What the linear units refuse, and what they call themselves."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from blockspike import InputError, VerificationError
from blockspike.hdl import Encoder
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit, module_name
from blockspike.sim_tests.harness.verify import verify


@pytest.mark.parametrize(
    ("name", "settings", "nearest"),
    [
        ("encoder", {"format": "nvfp4"}, "e2m1_s3"),
        ("encoder", {"format": "int4"}, "bfp3_s4"),
        ("encoder", {"format": "bbfp4_2_s5"}, "bbfp4_2_s4"),
        ("encoder", {"scale_rule": "search"}, "ceil"),
        ("encoder", {"width": 64}, "--width 32"),
        ("encoder", {"width": 4, "stages": 1}, "--stages 2"),
        ("encoder", {"stages": 6}, "--stages 3"),
        ("dot", {"weights_format": "nvfp4", "lanes": 32}, "--lanes 16"),
        ("array", {"weights_block": 8, "rows": 16}, "--rows 8"),
        ("array", {"style": "systolic", "format": "mxfp8_e4m3"}, "fused"),
        ("array", {"style": "systolic", "multiplier": "dsp"}, "fused"),
        ("dot", {"format": "bfp4", "weights_format": "nvfp4", "exponent_bits": 4}, "5, 8"),
        ("dot", {"format": "mxfp4", "exponent_bits": 5}, "takes 8"),
    ],
)
def test_a_refusal_names_what_works(name, settings, nearest):
    with pytest.raises(InputError, match=nearest):
        UNITS[name].spec(**settings)


@pytest.mark.parametrize(
    ("settings", "top"),
    [
        ({"activations_format": "bfp4", "weights_format": "bfp4"}, "mac_bfp4"),
        ({"activations_format": "bfp4", "weights_format": "bfp6"}, "mac_bfp4_weights_format_bfp6"),
        ({"activations_format": "bfp4"}, "mac_bfp4_weights_format_bbfp4_2"),
        ({"format": "bfp6", "weights_format": "bfp4"}, "mac_bfp6_weights_format_bfp4"),
    ],
)
def test_a_module_is_named_for_the_formats_that_it_has(settings, top):
    spec = UNITS["mac"].spec(**settings)
    assert module_name(UNITS["mac"], spec) == top
    assert UNITS["mac"].spec(**spec.departures()) == spec


def test_exponent_bits_leave_a_standard_scale_alone():
    spec = UNITS["dot"].spec(format="e2m1_s3", weights_format="nvfp4", exponent_bits=8)
    assert (spec.a.scale_bits, spec.b.scale_bits, spec.lanes) == (11, 8, 16)


@pytest.mark.parametrize(
    ("settings", "old", "new"),
    [
        ({"format": "mxfp8_e4m3"}, "7'd126", "7'd127"),  # 479 would become NaN
        ({"format": "bfp5_s2"}, ">= 9'h", "> 9'h"),  # a peak just past a threshold
    ],
)
def test_a_planted_fault_in_the_encoder_is_caught(settings, old, new):
    unit = UNITS["encoder"]
    spec = unit.spec(lanes=4, **settings)
    design = emit(unit, spec)
    assert old in design.verilog
    with pytest.raises(VerificationError, match="is wrong"):
        verify(unit, spec, design=replace(design, verilog=design.verilog.replace(old, new)))


@pytest.mark.parametrize("name", ["bbfp4_2", "bfp5_s2"])
def test_an_encoder_that_is_given_the_peak_agrees(name):
    unit = replace(UNITS["encoder"], component=partial(Encoder, peak_given=True))
    spec = unit.spec(format=name, lanes=4)
    values = unit.stimulus(spec, np.random.default_rng(0))["i"]["values"][::4]
    verify(unit, spec, inputs={"i": {"values": values, "peak": (values >> 10 & 31).max(axis=1)}})
