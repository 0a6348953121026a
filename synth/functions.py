"""Liberty's Boolean expressions, as functions on arrays of bits."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError

#: Works bit by bit on integers or arrays of them, given a value for each name and for "0".
Function = Callable[[Mapping[str, Any]], Any]

# Loosest first. Two operands side by side are ANDed.
_OPERATORS = (("+|", operator.or_), ("*&", operator.and_), ("^", operator.xor))


@cache
def parse_function(text: str) -> Function:
    tokens = re.findall(r"\w+|[^\s\\]", text)[::-1]
    malformed = InputError(f"the library's function {text!r} is not a Boolean expression")

    def take(symbols: str) -> bool:
        return bool(tokens and tokens[-1] in symbols and tokens.pop())

    def binary(level: int) -> Function:
        if level == len(_OPERATORS):
            return operand()
        symbols, apply = _OPERATORS[level]
        result = binary(level + 1)
        while take(symbols) or (apply is operator.and_ and tokens and tokens[-1] not in "+|)"):
            result = _apply(apply, result, binary(level + 1))
        return result

    def operand() -> Function:
        if take("!"):
            return _apply(operator.invert, operand())
        if take("("):
            result = binary(0)
            if not take(")"):
                raise malformed
        elif take("1"):
            result = _apply(operator.invert, operator.itemgetter("0"))
        elif tokens and re.match(r"\w", tokens[-1]):
            result = operator.itemgetter(tokens.pop())
        else:
            raise malformed
        while take("'"):
            result = _apply(operator.invert, result)
        return result

    function = binary(0)
    if tokens:
        raise malformed
    return function


def variables(text: str) -> list[str]:
    return sorted(set(re.findall(r"\w+", text)) - {"0", "1"})


def truth_table(text: str) -> NDArray[np.uint8]:
    """The value for every input, with the first of `variables` as the index's lowest bit."""
    names = variables(text)
    rows = np.arange(1 << len(names))
    values = {name: rows >> place for place, name in enumerate(names)}
    return (parse_function(text)({"0": rows & 0, **values}) & 1).astype(np.uint8)


def _apply(operation: Callable[..., Any], *operands: Function) -> Function:
    return lambda values: operation(*(operand(values) for operand in operands))
