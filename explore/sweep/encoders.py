"""Charges each multiplier its share of the encoder that its format needs."""

from blockspike.explore.sweep.accuracy import arithmetic, operand_formats
from blockspike.explore.sweep.points import Point
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.support.cache import Record
from blockspike.support.errors import InputError

#: One encoder of the accelerator's feeds this many multipliers, as in its default 32 x 32 array.
LANES_AN_ENCODER = 1024


def encoder_for(point: Point) -> Point | None:
    """The accelerator's encoder for a multiplier's activations, if hardware can make them."""
    if point.unit in ("encoder", "accelerator") or not (kind := arithmetic(point)):
        return None
    fmt = operand_formats(kind)[1]
    try:
        chip = AcceleratorSpec(
            format=fmt.name,
            exponent_bits=fmt.exponent_bits,
            rows=fmt.block_size,
            rounding=kind.rounding,
            scale_rule=kind.activations_rule,
            rotate=kind.rotate,
        )
    except InputError:
        return None
    return Point("encoder", chip.encoder(chip.activations), point.recipe, "of the accelerator")


def lane_costs(own: Record, encoder: Record | None) -> Record:
    """A lane's area, energy and rate, with its share of `encoder`. It does an operation a cycle."""
    if not own.get("total_um2") or "operations_per_cycle" not in own:
        return {}
    shares = [(own, 1 / own["operations_per_cycle"])]
    shares += [(encoder, 1 / LANES_AN_ENCODER)] if encoder else []
    areas = [share * part["total_um2"] for part, share in shares]
    found = {"lane_um2": sum(areas), "lane_giga_per_s_mm2": 1e6 / sum(areas) / own["period_ns"]}
    if encoder:
        found["encoder_lane_um2"] = areas[1]
    if "energy_pj" in own:
        found["lane_pj"] = sum(s * p["energy_pj"] * p["operations_per_cycle"] for p, s in shares)
    return {key: float(f"{value:.5g}") for key, value in found.items()}
