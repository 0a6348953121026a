"""The syntax of Liberty files: nested groups of attributes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from blockspike.support.errors import InputError

_SKIP = r"(?:\s|\\\s|/\*.*?\*/|//[^\n]*)*+"
_STRING = r'"[^"]*+"'
_STATEMENT = re.compile(
    rf"""{_SKIP} (?:
        (?P<close> }} ) | ; | (?P<end> \Z )
      | (?P<name> [\w.]++ ) {_SKIP} (?:
            : {_SKIP} (?P<value> {_STRING} | (?: [^;\n{{}}"/] | /(?![*/]) )++ )
          | \( (?P<arguments> (?: {_STRING} | [^()"{{}}]++ )*+ ) \) {_SKIP} (?P<open> {{ )?
        )
    )""",
    re.VERBOSE | re.DOTALL,
)


@dataclass
class Group:
    kind: str
    name: str
    #: Values without their quotes. That of a complex attribute is its argument list, and
    #: those of `fanout_length`, which repeats, are joined.
    attributes: dict[str, str] = field(default_factory=dict)
    groups: list["Group"] = field(default_factory=list)
    #: Where the group lies in the text, up to and with its closing brace.
    start: int = 0
    end: int = 0

    def each(self, *kinds: str) -> Iterator["Group"]:
        return (group for group in self.groups if group.kind in kinds)

    def numbers(self, name: str) -> list[float]:
        text = self.attributes.get(name, "")
        try:
            values = [float(word) for word in text.replace(",", " ").replace("\\", " ").split()]
        except ValueError:
            values = [math.nan]
        if not math.isfinite(sum(values)):
            raise InputError(
                f"{name} in {self.kind} ({self.name}) must be numeric, not {text[:40]!r}"
            )
        return values

    def number(self, name: str, default: float = 0.0) -> float:
        return (self.numbers(name) or [default])[0]


def parse_liberty(text: str) -> Group:
    """The file's one `library` group."""
    root = Group("file", "")
    open_groups = [root]
    position = 0
    while (found := _STATEMENT.match(text, position)) and found["end"] is None:
        if found["close"]:
            if len(open_groups) == 1:
                break
            open_groups.pop().end = found.end()
        elif found["name"]:
            content = (found["value"] or found["arguments"] or "").replace('"', "").strip()
            if found["open"]:
                group = Group(found["name"], content, start=found.start("name"))
                open_groups[-1].groups.append(group)
                open_groups.append(group)
            else:
                attributes = open_groups[-1].attributes
                if found["name"] == "fanout_length":
                    content = f"{attributes.get('fanout_length', '')} {content}"
                attributes[found["name"]] = content
        position = found.end()
    if not found or found["end"] is None:
        rest = text[position:].lstrip()
        line = text.count("\n", 0, len(text) - len(rest)) + 1
        raise InputError(f"line {line} is not Liberty syntax: {rest.splitlines()[0][:40]!r}")
    if len(open_groups) > 1:
        last = open_groups[-1]
        raise InputError(f"it ends inside {last.kind} ({last.name}), so it may be cut short")
    libraries = list(root.each("library"))
    if len(libraries) != 1:
        raise InputError(f"it holds {len(libraries)} library groups, and must hold one")
    return libraries[0]
