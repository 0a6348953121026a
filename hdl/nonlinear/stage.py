"""What the nonlinear unit's stages share: their base class, their beats and some small logic."""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Mux, Value
from amaranth.lib import data, wiring

from blockspike.golden.nonlinear.entries import Entries
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.streams import beats, lanes


class Stage(wiring.Component):
    """A component from stream `i` to stream `o`, whose beats both carry a `tag`."""

    def __init__(
        self, spec: NonlinearSpec, takes: dict[str, Any], gives: dict[str, Any], **more: Any
    ) -> None:
        self.spec = spec
        i, o = (beats(**fields, tag=tag(spec)) for fields in (takes, gives))
        super().__init__({"i": wiring.In(i), "o": wiring.Out(o), **more})


def tag(spec: NonlinearSpec) -> data.StructLayout:
    return data.StructLayout({"function": range(len(spec.functions)), "last": 1, "error": 1})


def is_softmax(spec: NonlinearSpec, tag: Any) -> Value:
    """Softmax, where it is built, has code 0."""
    return tag.function == 0 if spec.has_softmax else Value.cast(False)


def ends_group(spec: NonlinearSpec, tag: Any) -> Value:
    """Whether the next beat starts a new maximum and a new sum.

    Elementwise beats stand alone. So do the beats of a row past its limit, which therefore never
    needs more buffer than a legal row.
    """
    return tag.last | tag.error | ~is_softmax(spec, tag)


def value_fields(spec: NonlinearSpec, *, maximum: bool) -> dict[str, Any]:
    return {"values": lanes(16, spec.lanes), **({"maximum": 16} if maximum else {})}


def carried(spec: NonlinearSpec) -> data.StructLayout:
    """What travels beside the table lookup, untouched, for the stages after it."""
    fields: dict[str, Any] = {"inside": spec.lanes}
    if spec.elementwise:
        fields["values"] = lanes(16, spec.lanes)
    if spec.has_softmax:
        fields["findings"] = findings(spec)
    return data.StructLayout(fields)


def findings(spec: NonlinearSpec) -> data.StructLayout:
    """What a softmax beat holds: a NaN or +inf; a value above, or equal to, a given maximum."""
    checks = ("above_maximum", "at_maximum") if spec.given_maximum else ()
    return data.StructLayout(dict.fromkeys(("invalid", *checks), 1))


def position_fields(spec: NonlinearSpec) -> dict[str, Any]:
    return {"positions": lanes(spec.geometry.position_bits, spec.lanes), "carried": carried(spec)}


def result(entries: Entries) -> data.StructLayout:
    """A table's result: `magnitude * 2^(entries.top - shift)`."""
    shift = entries.widths["shift"]
    return data.StructLayout(
        {"magnitude": entries.result_bits, "shift": shift, "sign": int(entries.signed)}
    )


def result_fields(spec: NonlinearSpec) -> dict[str, Any]:
    return {"results": lanes(result(spec.entries), spec.lanes), "carried": carried(spec)}


def order_key(bits: Value) -> Value:
    """An unsigned number that sorts as the FP16 value does."""
    return Cat(bits[:15] ^ bits[15].replicate(15), ~bits[15])


def from_order_key(key: Value) -> Value:
    return Cat(key[:15] ^ (~key[15]).replicate(15), ~key[15])


def one_of(options: Iterable[tuple[Value, Any]]) -> Any:
    """The value whose condition holds; at most one may."""
    terms = [Mux(condition, value, 0) for condition, value in options]
    while len(terms) > 1:
        terms = [*terms[2:], terms[0] | terms[1]]
    return terms[0]
