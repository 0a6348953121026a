"""A unit's ports as its Verilog has them: one port for each field of each stream."""

import re
from typing import Any

from amaranth import Shape
from amaranth.lib import data, wiring

#: Names of the bits inside elements, by port or field: {"a": {"sign": (5, 5), ...}}.
ElementFields = dict[str, dict[str, tuple[int, int]]]


def port_name(default: str) -> str:
    """AXI's signal names, for streams such as `s_axis`, `m_axi_ar` and `s_axil_w`."""
    return re.sub(r"(_axil?_(?:ar|r|aw|w|b))_", r"\1", default.replace("axis_", "axis_t"))


def describe_ports(component: wiring.Component) -> dict[str, dict[str, Any]]:
    """The manifest's `ports`. Lane k of an array port is at bit k * lane_bits.

    A clocked unit's plain ports, such as an interrupt line, belong to no stream.
    """
    named_bits: ElementFields = getattr(component, "element_fields", {})
    members = [(path, member) for path, member, _ in component.signature.flatten(component)]
    clocked = any(len(path) > 1 for path, _ in members)
    ports: dict[str, dict[str, Any]] = {
        name: {"direction": "input", "width": 1} for name in ("clk", "rst") if clocked
    }
    for (*parents, leaf), member in members:
        direction = "input" if member.flow == wiring.In else "output"
        stream = "_".join(map(str, parents)) if clocked else direction[0]
        fields = member.shape.members if leaf == "payload" else {leaf: member.shape}
        for field, shape in fields.items():
            name = port_name(f"{stream}_{field}") if parents else field
            if Shape.cast(shape).width:
                ports[name] = {"direction": direction}
                ports[name] |= {"stream": stream, "field": field} if stream else {}
                ports[name] |= _layout(shape, field, named_bits.get(name) or named_bits.get(field))
    return ports


def _layout(shape: Any, field: str, element_fields: Any) -> dict[str, Any]:
    is_array = isinstance(shape, data.ArrayLayout)
    element = Shape.cast(shape.elem_shape if is_array else shape)
    layout: dict[str, Any] = {"width": Shape.cast(shape).width, "signed": element.signed}
    if is_array:
        layout |= {"lanes": shape.length, "lane_bits": element.width}
    bits = element_fields or {field: (element.width - 1, 0)}
    return layout | {"bits": {name: list(span) for name, span in bits.items()}}
