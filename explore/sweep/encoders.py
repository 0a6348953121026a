"""Charges each multiplier its share of the encoder that its format needs."""

from blockspike.explore.sweep.accuracy import arithmetic, operand_formats
from blockspike.explore.sweep.points import Point
from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.support.cache import Record
from blockspike.support.errors import InputError

#: The MACs that use each encoded activation: the columns of the array that an encoder feeds.
COLUMNS_AN_ENCODER = 32


def encoder_for(point: Point) -> Point | None:
    """The encoder of a multiplier's activations, if hardware can make them."""
    if point.unit in ("encoder", "accelerator") or not (kind := arithmetic(point)):
        return None
    fmt = operand_formats(kind)[1]
    try:
        spec = EncoderSpec(
            format=fmt.name,
            exponent_bits=fmt.exponent_bits,
            lanes=fmt.block_size,
            rounding=kind.rounding,
            scale_rule=str(kind.activations_rule),
            rotate=kind.rotate,
        )
    except InputError:
        return None
    return Point("encoder", spec, point.recipe)


def lane_costs(own: Record, encoder: Record | None) -> Record:
    """A lane's area, energy and rate, with its share of `encoder`. It does an operation a cycle."""
    if not own.get("total_um2") or "operations_per_cycle" not in own:
        return {}
    shares = [(own, 1.0), *([(encoder, 1 / COLUMNS_AN_ENCODER)] if encoder else [])]
    areas = [share * part["total_um2"] / part["operations_per_cycle"] for part, share in shares]
    found = {"lane_um2": sum(areas), "lane_giga_per_s_mm2": 1e6 / sum(areas) / own["period_ns"]}
    if encoder:
        found["encoder_lane_um2"] = areas[1]
    if "energy_pj" in own:
        found["lane_pj"] = sum(share * part["energy_pj"] for part, share in shares)
    return {key: float(f"{value:.5g}") for key, value in found.items()}
