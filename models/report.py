"""A perplexity and its settings, as a record for programs and as text for people."""

import re
from collections.abc import Iterator
from typing import Any

from rich.table import Table

from blockspike.models.chip import chip_for
from blockspike.models.chip_checkpoint import emulation_of
from blockspike.models.results import Perplexity
from blockspike.models.settings import FLOAT, Emulation


def score_record(
    emulation: Emulation,
    result: Perplexity,
    baseline: Perplexity | None,
    *,
    calibrated: bool,
    chip: bool,
) -> dict[str, Any]:
    """`baseline` is the float model's result on the same windows."""
    nonlinear = emulation.unit.format if emulation.unit else None
    if chip:
        spec = chip_for(emulation, result.context)
        emulation, nonlinear = emulation_of(spec), spec.nonlinear_format
    record: dict[str, Any] = {
        "perplexity": result.perplexity,
        "interval": result.interval,
        "tokens": result.tokens,
        "windows": result.windows,
        "context": result.context,
    }
    operands = {
        "weights": (emulation.weights, emulation.weights_rule(calibrated)),
        "activations": (emulation.activations, emulation.activations_rule),
    }
    for operand, (fmt, rule) in operands.items():
        record |= {
            f"{operand}_format": str(fmt or emulation.scheme or FLOAT),
            f"{operand}_block_size": fmt and fmt.block_size,
            f"{operand}_bits": fmt and fmt.bits_per_value,
            f"{operand}_scale_rule": rule,
        }
    record |= {
        "rotate": any(fmt and fmt.rotated for fmt, _ in operands.values()),
        "rounding": emulation.rounding,
        "exponent_offset": emulation.exponent_offset,
        "attention": emulation.attention or chip,
        "chip": chip,
        "calibrated": calibrated,
        "nonlinear": nonlinear,
        "nonlinear_functions": result.functions,
        "layers": result.layers,
        "in_float": result.in_float,
        "window_losses": result.losses,
    }
    if baseline:
        record["float_perplexity"] = baseline.perplexity
        record["ratio_interval"] = result.ratio_interval(baseline)
    if result.errors:
        record["layer_errors"] = result.errors
    return record


def summary_lines(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Labels and their text."""
    if layers := record["layers"]:
        yield "weights", _operand(record, "weights") + ", calibrated" * record["calibrated"]
        yield (
            "activations",
            _operand(record, "activations") + ", attention too" * record["attention"],
        )
        yield "rounding", f"{record['rounding']}, exponent offset {record['exponent_offset']}"
    yield "quantised", f"{len(layers)} linear layers"
    for pattern in dict.fromkeys(re.sub(r"\.\d+(?=\.)", ".*", name) for name in layers):
        yield "", pattern
    if functions := record["nonlinear_functions"]:
        yield "nonlinear", f"{' and '.join(functions)} in {record['nonlinear']}"
    if (layers or functions) and record["in_float"]:
        yield "in float", "; ".join(record["in_float"])
    yield "tokens", "{tokens:,} predicted, from {windows} x {context}".format(**record)
    if baseline := record.get("float_perplexity"):
        change = f"{record['perplexity'] / baseline - 1:+.2%}"
        if ratios := record["ratio_interval"]:
            change += f" (95% interval {ratios[0] - 1:+.2%} to {ratios[1] - 1:+.2%})"
        yield "float", f"{baseline:.3f}"
        yield "change", change
    spread = "one window gives no interval"
    if record["interval"]:
        spread = "95% interval {:.3f} to {:.3f}".format(*record["interval"])
    yield "perplexity", f"{record['perplexity']:.3f} ({spread})"


def _operand(record: dict[str, Any], operand: str) -> str:
    name, size, bits, rule = (
        record[f"{operand}_{field}"] for field in ("format", "block_size", "bits", "scale_rule")
    )
    if size is None:
        return str(name)
    return (
        f"{name}, blocks of {size}, {bits:.2f} bits, scale {rule}" + ", rotated" * record["rotate"]
    )


def error_table(result: Perplexity) -> Table:
    columns = {
        "sqnr_db": ("SQNR dB", ".1f"),
        "predicted_sqnr_db": ("predicted dB", ".1f"),
        "error_variance": ("variance", ".2e"),
        "predicted_variance": ("predicted", ".2e"),
        "flagged": ("flagged", ".1%"),
        "saturated": ("saturated", ".2%"),
    }
    table = Table("layer", "operand", box=None)
    for heading, _ in columns.values():
        table.add_column(heading, justify="right")
    for name, operands in result.errors.items():
        for operand, figures in operands.items():
            cells = (
                "-" if figures[key] is None else format(figures[key], style)
                for key, (_, style) in columns.items()
            )
            table.add_row(name, operand, *cells)
    return table
