"""BBAL's Algorithm 1: the overlap with the least weighted sum of area and perplexity."""

from collections.abc import Sequence

from blockspike.support.cache import Record


def choose_overlap(points: Sequence[Record], weight: float) -> Record:
    """`points` holds the measurements for overlaps 0, 1 and so on. A tie goes to the smaller."""
    most_area = max(point["area_um2"] for point in points)
    most_perplexity = max(point["perplexity"] for point in points)
    candidates = []
    for overlap, point in enumerate(points):
        area, perplexity = point["area_um2"] / most_area, point["perplexity"] / most_perplexity
        candidates.append(
            {
                "overlap": overlap,
                **{key: point[key] for key in ("format", "perplexity", "area_um2")},
                "area_share": area,
                "perplexity_share": perplexity,
                "score": weight * area + (1 - weight) * perplexity,
            }
        )
    best = min(candidates, key=lambda candidate: candidate["score"])
    return {
        "overlap": best["overlap"],
        "format": best["format"],
        "weight": weight,
        "unit": points[0]["unit"],
        "candidates": candidates,
    }
