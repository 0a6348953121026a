"""What the Verilog says of each module and of each group of its ports."""

import textwrap
from collections.abc import Sequence
from typing import Any

from blockspike.hdl.verilog.circuits import Member, Scope
from blockspike.hdl.verilog.names import snake_case

LINE = 100
TIMING_NOTE = (
    "The clock, on whose rising edge everything happens; `rst` is synchronous, active high."
)
OTHER_PORTS_NOTE = "Signals shared with the parts around it."
UNUSED_INPUTS_NOTE = "The interface has these inputs, but this configuration has no use for them."
UNUSED_RESULTS_NOTE = "Verilog cannot leave these bits out of their sum, shift or word."


def comment(text: str) -> list[str]:
    return [f"// {line}" for line in textwrap.wrap(" ".join(text.split()), LINE - 6)]


def kind_of(scope: Scope) -> str:
    """The component's class in snake case, or else the name of the plain module."""
    if _is_plain(scope):
        return scope.name.rstrip("0123456789_")
    return snake_case(type(scope.origin).__name__)


def _is_plain(scope: Scope) -> bool:
    return scope.origin is None or type(scope.origin).__module__.startswith("amaranth.hdl")


def summary(scope: Scope) -> str:
    """The first paragraph of a component's docstring. A plain module may be given `__doc__`."""
    owner = scope.origin if _is_plain(scope) else type(scope.origin)
    if text := getattr(owner, "__dict__", {}).get("__doc__"):
        return text.split("\n\n")[0]
    names = [kind_of(part).replace("_", " ") for part in scope.path[-2:]]
    return f"The {' of the '.join(reversed(names))}."


def group_notes(component: Any, members: Sequence[Member]) -> list[str]:
    """For each member, the note on its group. A component's `port_notes` say what they carry."""
    notes = getattr(component, "port_notes", {})
    valid = {member.path[:-1]: member for member in members if member.path[-1] == "valid"}
    texts = []
    for member in members:
        group = "_".join(member.path[:-1]) or member.path[0]
        note = notes.get(group) or notes.get(member.path[0])
        if member.path[1:] and member.path[:-1] in valid:
            text = f"{'Input' if valid[member.path[:-1]].is_input else 'Output'} stream `{group}`"
        elif member.path[1:] or note:
            text = f"`{group}`"
        else:
            text = "Inputs" if member.is_input else "Outputs"
        texts.append(
            f"{text}{',' if ':' in note else ':'} {note.rstrip('.')}." if note else f"{text}."
        )
    return texts
