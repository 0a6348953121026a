"""Reads the record that `results.json` holds: its groups, fronts and advice."""

from collections.abc import Sequence

from blockspike.explore.pareto import pareto_front
from blockspike.support.cache import Record

#: What accuracy is traded against, by the word that marks a point on that Pareto front.
COSTS = {"area": "lane_um2", "energy": "lane_pj", "bits": "bits_per_value"}
#: Advice rests on the first of these that was swept: the one that holds most of a chip.
_DECIDING_UNITS = ("accelerator", "dot", "array", "dot_core", "mac", "encoder")
_LOSS_LIMITS = (1, 2, 5, 10, 25)


def loss_key(results: Record) -> str:
    """The best measure of lost accuracy that these results have."""
    return "rise_percent" if results["benchmark"] else "product_error_percent"


def failures(results: Record) -> list[Record]:
    return [record for record in (*results["points"], *results["formats"]) if "error" in record]


def groups(results: Record) -> dict[str, list[Record]]:
    """The measured points, in sets that differ in nothing but their recipe."""
    found: dict[str, list[Record]] = {}
    for point in results["points"]:
        if point["format"] and "error" not in point:
            found.setdefault(f"{point['unit']} {point['settings']}".strip(), []).append(point)
    return found


def front(points: Sequence[Record], cost: str, loss: str) -> list[Record]:
    """The Pareto front of the points that have both figures, cheapest first."""
    known = (point for point in points if cost in point and loss in point)
    return pareto_front(known, lambda point: (point[cost], point[loss]))


def advice(results: Record, max_loss: float) -> Record | None:
    """The smallest design within `max_loss` percent, its runner-up, and those at other limits."""
    loss = loss_key(results)
    scored = [point for point in results["points"] if "lane_um2" in point and loss in point]
    unit = next((u for u in _DECIDING_UNITS if any(p["unit"] == u for p in scored)), None)
    rivals = sorted(
        (p for p in scored if p["unit"] == unit), key=lambda p: (p["lane_um2"], p[loss])
    )
    if not rivals:
        return None

    def brief(point: Record) -> Record:
        keys = ("unit", "recipe", "settings", loss, *COSTS.values(), "period_ns")
        return {key: point[key] for key in keys if key in point}

    good = [point for point in rivals if point[loss] <= max_loss]
    ranked = good or sorted(rivals, key=lambda point: point[loss])
    return {
        "max_loss_percent": max_loss,
        "met": bool(good),
        "best": brief(ranked[0]),
        "runner_up": brief(ranked[1]) if ranked[1:] else None,
        "by_limit": [
            {"limit_percent": limit, **brief(within[0])}
            for limit in _LOSS_LIMITS
            if (within := [point for point in rivals if point[loss] <= limit])
        ],
    }


def advice_sentences(results: Record) -> list[str]:
    """The recommendation, its reason and the runner-up."""
    if not (found := results.get("advice")):
        return []
    loss, limit, best = loss_key(results), found["max_loss_percent"], found["best"]
    measure = "rise in perplexity" if results["benchmark"] else "error in a matrix product"
    charged = any("encoder_lane_um2" in p for p in results["points"] if p["unit"] == best["unit"])

    def name(point: Record) -> str:
        return f"{point['recipe']} {point['settings']}".strip()

    def figures(point: Record) -> str:
        return f"{point[loss]:.1f}% at {point['lane_um2']:,.0f} um2 a lane"

    counted = ", with its share of an encoder" if charged else ""
    sentences = [
        f"Build {name(best)}.",
        f"It has the smallest {best['unit']} within a {limit:g}% {measure}: "
        f"{figures(best)}{counted}.",
    ]
    if not found["met"]:
        sentences = [
            f"No format stays within a {limit:g}% {measure}.",
            f"The nearest is {name(best)}: {figures(best)} of {best['unit']}{counted}.",
        ]
    if second := found["runner_up"]:
        sentences.append(f"The runner-up is {name(second)}: {figures(second)}.")
    return sentences
