"""The nonlinear unit at its ports: arrays as beats, and the beats that come back."""

from collections.abc import Iterator

import numpy as np

from blockspike.golden.nonlinear.functions import SOFTMAX, Function
from blockspike.golden.nonlinear.model import MINUS_INFINITY, NAN, Bits, evaluate_rows
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.tables import Integers
from blockspike.golden.traffic import Beats, Traffic


def row_beats(function: Function, rows: Bits, spec: NonlinearSpec) -> Beats:
    """The input beats for rows of FP16 bits that fill whole beats."""
    per_row = rows.shape[1] // spec.lanes
    values = rows.reshape(-1, spec.lanes)
    beats: Beats = {"values": values, "last": np.arange(1, len(values) + 1) % per_row == 0}
    if len(spec.functions) > 1:
        beats["function"] = np.full(len(values), spec.code(function.name))
    if spec.given_maximum:
        beats["maximum"] = rows.view(np.float16).max(axis=1).view(np.uint16).repeat(per_row)
    return beats


def rows_of(spec: NonlinearSpec, beats: Beats) -> Iterator[tuple[slice, Function | None, Bits]]:
    """Each row's beats, its function (None for an unused code) and its values."""
    ends = np.flatnonzero(beats["last"]) + 1
    for start, end in zip([0, *ends], ends, strict=False):
        code = beats["function"][start] if "function" in beats else 0
        function = spec.functions[code] if code < len(spec.functions) else None
        yield slice(start, end), function, beats["values"][start:end].astype(np.uint16).ravel()


def is_too_long(spec: NonlinearSpec, row: Bits) -> bool:
    """Past the limit, a softmax row may hold only the padding of its last beat."""
    return len(row) > spec.row_beats * spec.lanes or any(row[spec.max_row :] != MINUS_INFINITY)


def has_wrong_maximum(row: Bits, given: int) -> bool:
    """A row that is NaN in any case may come with any maximum."""
    peak = row.view(np.float16).max()
    return bool(peak < np.inf and peak != np.uint16(given).view(np.float16))


def _is_refused(spec: NonlinearSpec, beats: Beats, span: slice, row: Bits) -> bool:
    wrong = spec.given_maximum and has_wrong_maximum(row, beats["maximum"][span.start])
    return wrong or is_too_long(spec, row)


def model(spec: NonlinearSpec, inputs: Traffic) -> Traffic:
    """One beat out for each beat in. A refused row is NaN throughout, with `error` set."""
    beats = inputs["i"]
    values = np.full(beats["values"].shape, NAN, np.uint16)
    error = np.zeros(len(values), bool)
    for span, function, row in rows_of(spec, beats):
        if function is None or (function is SOFTMAX and _is_refused(spec, beats, span, row)):
            error[span] = True
        else:
            values[span] = evaluate_rows(function, row[None], spec).reshape(-1, spec.lanes)
    return {"o": {"values": values, "last": beats["last"], "error": error}}


def memories(spec: NonlinearSpec) -> dict[str, Integers]:
    """The image of loaded tables: sides in order, then levels, then addresses."""
    if spec.tables != "loaded":
        return {}
    return {"table": spec.entries.packed().reshape(-1, spec.word_entries)}
