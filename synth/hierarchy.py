"""Cuts a large design into parts, so that each distinct one is mapped once."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

#: A module's size is the bits of the nets that it declares. One is roughly 12 um2 of sg13g2.
LARGEST_FLAT = 75_000
#: A repeated module is cut out if that spares this much. Logic with no registers gains more from
#: being mapped with its neighbours, so it must spare more.
_WORTH_CUTTING = {True: 10_000, False: 30_000}

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PRAGMA = re.compile(r"(?://|/\*)\s*(?:synopsys|synthesis)\s+(?:translate|full|parallel)")
_MODULE = re.compile(r"\bmodule\s+(\w+)\s*\(\s*(?:input|output)\b.*?\bendmodule\b", re.DOTALL)
_INSTANCE = re.compile(r"\b(\w+)(?=\s+\w+\s*\()")
_NET = re.compile(r"\b(?:wire|reg)\b\s*(?:signed\s*)?(?:\[(\d+):0\])?")


@dataclass(frozen=True, eq=False)
class Part:
    """Verilog that is mapped flat. Its text does not depend on what its design calls modules."""

    verilog: str
    top: str
    #: The parts inside it, by the names of their black boxes in `verilog`.
    children: dict[str, "Part"]


def split(verilog: str, top: str, by_parts: bool | None = None) -> Part:
    """The top part. By default a small design is one part, and a large one is cut.

    Verilog with parameters, directives or old-style port lists is always one part.
    """
    whole = Part(verilog, top, {})
    bare = _COMMENT.sub("", verilog)
    texts = {found[1]: found[0] for found in _MODULE.finditer(bare)}
    plain = not (_MODULE.sub("", bare).strip() or re.search(r'[`"#]', bare))
    if by_parts is False or not plain or _PRAGMA.search(verilog) or top not in texts:
        return whole
    try:
        design = _Design(texts)
        return (
            design.part(top, is_top=True) if by_parts or design.size(top) > LARGEST_FLAT else whole
        )
    except RecursionError:  # a module inside itself, which Yosys will report
        return whole


class _Design:
    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts
        self._children = {
            name: Counter(kind for kind in _INSTANCE.findall(text) if kind in texts)
            for name, text in texts.items()
        }
        self.size, self.part = cache(self._size), cache(self._part)

    def _size(self, name: str) -> int:
        own = sum(int(high or 0) + 1 for high in _NET.findall(self._texts[name]))
        return own + sum(count * self.size(child) for child, count in self._children[name].items())

    def _below(self, name: str, cut: set[str]) -> Counter[str]:
        """The instances of each module below `name`, not looking inside those that are cut."""
        counts = Counter(self._children[name])
        for child, count in self._children[name].items():
            if child not in cut:
                counts.update({kind: count * n for kind, n in self._below(child, cut).items()})
        return counts

    def _is_clocked(self, name: str) -> bool:
        return any("posedge" in self._texts[kind] for kind in (name, *self._below(name, set())))

    def _cuts(self, name: str) -> set[str]:
        cut: set[str] = set()
        # Largest first, so that a column is cut whole before the adder inside it is weighed.
        for kind in sorted(self._below(name, cut), key=self.size, reverse=True):
            spared = (self._below(name, cut)[kind] - 1) * self.size(kind)
            if spared >= _WORTH_CUTTING[self._is_clocked(kind)] or self.size(kind) > LARGEST_FLAT:
                cut.add(kind)
        return cut

    def _part(self, name: str, is_top: bool = False) -> Part:
        cut = set(self._children[name]) if is_top else self._cuts(name)
        names = {kind: f"part_{n}" for n, kind in enumerate([name, *self._below(name, cut)])}
        pieces = [
            f"(* blackbox *) {text[: text.index(';') + 1]} endmodule" if kind in cut else text
            for kind, text in ((kind, self._texts[kind]) for kind in names)
        ]
        renamed = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), "\n".join(pieces))
        children = {names[kind]: self.part(kind) for kind in names if kind in cut}
        return Part(re.sub(r"\s+", " ", renamed), names[name], children)
