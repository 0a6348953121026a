"""The formats in exact fractions, written from their definitions. It shares no code with them."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

TWO = Fraction(2)


@dataclass
class Definition:
    #: Each magnitude in order, beside its code; a scale multiplies it.
    elements: list
    sign: int
    #: The finite scales, in the order of their fields.
    scales: list


def floats(e, m, bias):
    """The magnitudes of a small float with subnormals, in the order of their codes."""
    return [
        Fraction(k + (field > 0) * 2**m, 2**m) * TWO ** (max(field, 1) - bias)
        for field in range(2**e)
        for k in range(2**m)
    ]


@cache
def definition(name, exponent_bits):
    if name == "nvfp4":
        return Definition([(x, k) for k, x in enumerate(floats(2, 1, 1))], 8, floats(4, 3, 7)[:-1])
    if match := re.fullmatch(r"int(\d+)", name):
        name = f"bfp{int(match[1]) - 1}_s10"
    stem, _, n = name.partition("_s")
    steps, bias = 2 ** int(n or 0), 2 ** (exponent_bits - 1) - 1
    scales = [
        TWO**e * (1 + Fraction(k, steps)) for e in range(-bias, bias + 1) for k in range(steps)
    ]
    numbers = [int(word) for word in re.findall(r"\d+", stem.removeprefix("mxfp8"))]
    if "bfp" in stem:
        m, o = numbers[0], numbers[-1]
        pairs = [(k, k) for k in range(2**m)]
        pairs += [(k * 2 ** (m - o), 2**m + k) for k in range(2**o, 2**m)]
        elements = [(Fraction(size, 2 ** (m - 1)), code) for size, code in pairs]
        return Definition(elements, 2 ** (m + (o < m)), scales)
    e, m = numbers
    if stem.startswith("mxfp8"):
        sizes = [x for x in floats(e, m, 2 ** (e - 1) - 1) if x <= {4: 448, 5: 57344}[e]]
    else:
        sizes = floats(e, m, max(2 ** (e - 1) - 1, 2**e - 5))
    return Definition([(x, k) for k, x in enumerate(sizes)], 2 ** (e + m), scales)


def floor_log2(x):
    top = x.numerator.bit_length() - x.denominator.bit_length()
    return top - (TWO**top > x)


def to_fp32(x):
    """Nearest-even rounding of a fraction; a float for what is not finite."""
    if not isinstance(x, Fraction) or x == 0:
        return x
    step = TWO ** (max(floor_log2(abs(x)), -126) - 23)
    rounded = round(x / step) * step
    return rounded if abs(rounded) < 2**128 else float("inf") * (1 if x > 0 else -1)


def scale_field(fmt, peak, rule):
    largest, least = fmt.elements[-1][0], int(fmt.scales[0] == 0)
    if peak == 0:
        return 0
    if rule == "floor":
        field = bisect_right(fmt.scales, peak / TWO ** (floor_log2(largest) + 1))
    else:
        field = bisect_left(fmt.scales, wanted := peak / largest)
    if rule == "nearest" and 0 < field < len(fmt.scales):
        middle = (fmt.scales[field - 1] + fmt.scales[field]) / 2
        powers_of_two = fmt.scales[-1] == 2 * fmt.scales[-2]
        field -= wanted < middle or (wanted == middle and field % 2 and not powers_of_two)
    return min(max(field, least), len(fmt.scales) - 1)


def encode(fmt, block, field, truncate=False):
    """The codes and the values of a block of fractions, at the given scale."""
    codes, values, scale = [], [], fmt.scales[field]
    for x in block:
        size = abs(x) / scale if x else 0
        index = bisect_right(fmt.elements, size, key=lambda pair: pair[0]) - 1
        if not truncate and index + 1 < len(fmt.elements):
            (below, code), (above, _) = fmt.elements[index : index + 2]
            index += 2 * size > below + above or (2 * size == below + above and code % 2)
        magnitude, code = fmt.elements[index]
        codes.append(code + fmt.sign * (x < 0 and magnitude > 0))
        values.append(magnitude * scale * (-1 if x < 0 else 1))
    return codes, values


def rotate(block, width, lowest, shift):
    """Align to `width` bits, then butterflies."""
    peak = max(map(abs, block))
    step = TWO ** (max(floor_log2(peak or TWO**lowest), lowest) + 1 - width)
    n = [min((2 * abs(x) + step) // (2 * step), 2**width - 1) * (-1) ** (x < 0) for x in block]
    reach = 1
    while reach < len(n):
        n = [n[k ^ reach] - n[k] if k & reach else n[k] + n[k ^ reach] for k in range(len(n))]
        reach *= 2
    return [k * step / 2**shift for k in n]


def fractions(values):
    return [Fraction(float(x)) for x in values]
