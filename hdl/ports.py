"""A unit's ports as its Verilog has them: one port for each field of each stream."""

from typing import Any

from amaranth import Shape
from amaranth.lib import data, wiring

#: Names of the bits inside elements, by port or field: {"a": {"sign": (5, 5), ...}}.
ElementFields = dict[str, dict[str, tuple[int, int]]]


def port_name(default: str) -> str:
    """A stream whose name ends in `axis` has AXI4-Stream's signal names."""
    return default.replace("axis_", "axis_t")


def describe_ports(component: wiring.Component) -> dict[str, dict[str, Any]]:
    """The manifest's `ports`. Lane k of an array port is at bit k * lane_bits."""
    named_bits: ElementFields = getattr(component, "element_fields", {})
    ports: dict[str, dict[str, Any]] = {}
    for path, member, _ in component.signature.flatten(component):
        direction = "input" if member.flow == wiring.In else "output"
        if len(path) == 1:  # a combinational unit
            stream, fields = "i" if direction == "input" else "o", {path[0]: member.shape}
        else:
            ports |= {name: {"direction": "input", "width": 1} for name in ("clk", "rst")}
            stream = path[0]
            fields = member.shape.members if path[1] == "payload" else {path[1]: member.shape}
        for field, shape in fields.items():
            name = port_name(f"{stream}_{field}") if len(path) > 1 else field
            if Shape.cast(shape).width:
                ports[name] = {"direction": direction, "stream": stream, "field": field}
                ports[name] |= _layout(shape, field, named_bits.get(name) or named_bits.get(field))
    return dict(sorted(ports.items(), key=lambda item: "stream" in item[1]))


def _layout(shape: Any, field: str, element_fields: Any) -> dict[str, Any]:
    is_array = isinstance(shape, data.ArrayLayout)
    element = Shape.cast(shape.elem_shape if is_array else shape)
    layout: dict[str, Any] = {"width": Shape.cast(shape).width, "signed": element.signed}
    if is_array:
        layout |= {"lanes": shape.length, "lane_bits": element.width}
    bits = element_fields or {field: (element.width - 1, 0)}
    return layout | {"bits": {name: list(span) for name, span in bits.items()}}
