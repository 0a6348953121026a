"""Catalogue entries of the linear units."""

from typing import Any

from blockspike.golden.linear import array, dot, dot_core, encoder, mac
from blockspike.hdl.linear.array import Array
from blockspike.hdl.linear.dot import Dot
from blockspike.hdl.linear.dot_core import DotCore
from blockspike.hdl.linear.encoder import Encoder
from blockspike.hdl.linear.mac import Fp16Mac, Int8Mac, Mac
from blockspike.hdl.unit import Unit

UNITS: list[Unit[Any]] = [
    Unit(
        name="encoder",
        summary="One block of floats to one encoded block, each cycle.",
        spec=encoder.EncoderSpec,
        component=Encoder,
        model=encoder.model,
        stimulus=encoder.stimulus,
        corners=encoder.corners,
        presets=[
            {},
            {"format": "mxfp6_e2m3", "input_type": "bf16", "lanes": 8},
            {"format": "mxfp6_e3m2", "lanes": 8, "stages": 2},
            {"format": "mxfp4", "input_type": "fp32", "lanes": 4},
            {"format": "mxint8", "input_type": "bf16", "lanes": 4},
            {"format": "bfp6", "rounding": "truncate", "lanes": 4},
            {"format": "bbfp12_0", "exponent_bits": 8, "lanes": 4},
            {
                "format": "bbfp8_4",
                "input_type": "fp32",
                "exponent_bits": 5,
                "lanes": 4,
                "stages": 3,
            },
        ],
        linear=True,
    ),
    Unit(
        name="mac",
        summary="The paper's single-lane MAC.",
        spec=mac.MacSpec,
        component=Mac,
        model=mac.model,
        stimulus=mac.stimulus,
        corners=mac.corners,
        presets=[
            {},
            {"format": "bbfp3_1", "adder": "full"},
            {"format": "bfp8", "block_size": 4},
            {"activations_format": "bbfp8_4", "weights_format": "bbfp3_2"},
        ],
        linear=True,
    ),
    Unit(
        name="dot_core",
        summary="A block's exact integer dot product, combinational.",
        spec=dot_core.DotCoreSpec,
        component=DotCore,
        model=dot_core.model,
        stimulus=dot_core.stimulus,
        corners=dot_core.corners,
        presets=[
            {},
            {"format": "bbfp2_0", "lanes": 1},
            {"format": "bbfp12_0", "lanes": 4},
            {"format": "bbfp6_5", "lanes": 4},
            {"format": "bfp4", "lanes": 8},
            {"format": "bfp7", "lanes": 3},
            {"format": "mxfp4"},
            {"format": "mxfp6_e2m3", "lanes": 16},
            {"format": "mxfp6_e3m2", "lanes": 16},
            {"format": "mxint8", "lanes": 8},
            {"activations_format": "mxint8", "weights_format": "bbfp3_1", "lanes": 5},
            {"activations_format": "bbfp6_3", "weights_format": "mxfp4", "lanes": 8},
        ],
        linear=True,
    ),
    Unit(
        name="dot",
        summary="Streams of blocks to an FP32 dot product.",
        spec=dot.DotSpec,
        component=Dot,
        model=dot.model,
        stimulus=dot.stimulus,
        corners=dot.corners,
        presets=[
            {},
            {"format": "mxint8", "lanes": 4, "stages": 1},
            {"format": "bbfp12_0", "exponent_bits": 8, "lanes": 4, "stages": 6},
            {"activations_format": "bfp6", "weights_format": "mxfp4", "lanes": 8, "stages": 2},
        ],
        linear=True,
    ),
    Unit(
        name="array",
        summary="Weight-stationary array: integer block sums and their exponents.",
        spec=array.ArraySpec,
        component=Array,
        model=array.model,
        stimulus=array.stimulus,
        corners=array.corners,
        presets=[
            {"columns": 2},
            {"format": "mxint8", "rows": 4, "columns": 3, "stages": 2},
            {"format": "mxfp6_e3m2", "rows": 8, "columns": 1, "stages": 6},
            {"format": "bfp5", "rows": 4, "columns": 2, "stages": 1},
            {"style": "systolic", "rows": 4, "columns": 4},
            {"style": "systolic", "format": "bfp6", "rows": 8, "columns": 3, "adder": "full"},
        ],
        linear=True,
    ),
    Unit(
        name="int8_mac",
        summary="Baseline: a single-lane INT8 MAC.",
        spec=mac.Int8MacSpec,
        component=Int8Mac,
        model=mac.model,
        stimulus=mac.stimulus,
        corners=mac.corners,
        presets=[{}],
    ),
    Unit(
        name="fp16_mac",
        summary="Baseline: a single-lane FP16 MAC with an FP32 sum.",
        spec=mac.Fp16MacSpec,
        component=Fp16Mac,
        model=mac.fp16_model,
        stimulus=mac.fp16_stimulus,
        corners=mac.fp16_corners,
        presets=[{}],
    ),
]
