"""Catalogue entries of Olive's and Oltron's parts."""

from typing import Any

from blockspike.golden.baselines import pes
from blockspike.golden.linear import mac
from blockspike.hdl.baselines.pes import OliveDecoder, OliveMac, OltronMac
from blockspike.hdl.unit import Unit

_AS_MAC: dict[str, Any] = {
    "model": lambda spec, inputs: mac.model(spec.operands, inputs),
    "stimulus": lambda spec, rng: mac.stimulus(spec.operands, rng),
    "corners": lambda spec, inputs: mac.corners(spec.operands, inputs),
}

UNITS: list[Unit[Any]] = [
    Unit(
        name="olive_decoder",
        summary="Baseline: Olive's decoder of one pair of codes.",
        spec=pes.OliveDecoderSpec,
        component=OliveDecoder,
        model=pes.decoder_model,
        stimulus=pes.decoder_stimulus,
        corners=pes.decoder_corners,
        presets=[{}],
    ),
    Unit(
        name="olive_mac",
        summary="Baseline: Olive's PE, as a single-lane MAC of decoded elements.",
        spec=pes.OliveMacSpec,
        component=OliveMac,
        presets=[{}],
        **_AS_MAC,
    ),
    Unit(
        name="oltron_mac",
        summary="Baseline: an Oltron-style PE, as a single-lane MAC.",
        spec=pes.OltronMacSpec,
        component=OltronMac,
        presets=[{}, {"fp8": True, "block_size": 4}],
        **_AS_MAC,
    ),
]
