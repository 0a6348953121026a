"""GLUE's metrics, and their standard errors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

RESAMPLES = 1000


def metrics(logits: NDArray[Any], targets: NDArray[Any]) -> dict[str, float | None]:
    """Every metric of the task. One that these rows leave undefined is None.

    `score` is the accuracy, or for a regression Pearson's correlation.
    """
    found = {"score": score(logits, targets), "standard_error": standard_error(targets, logits)}
    if logits.shape[1] == 1:
        spearman = _correlation(rankdata(logits[:, 0]), rankdata(targets))
        return found | {"accuracy": None, "pearson": found["score"], "spearman": spearman}
    found["accuracy"] = found["score"]
    if logits.shape[1] == 2:
        predicted = logits.argmax(1)
        positives = predicted.sum() + targets.sum()
        found["f1"] = float(2 * (predicted * targets).sum() / positives) if positives else None
        found["matthews"] = _correlation(predicted, targets)
    return found


def score(logits: NDArray[Any], targets: NDArray[Any]) -> float | None:
    if logits.shape[1] == 1:
        return _correlation(logits[:, 0], targets)
    return float(np.mean(logits.argmax(1) == targets))


def standard_error(
    targets: NDArray[Any], logits: NDArray[Any], less: NDArray[Any] | None = None
) -> float:
    """That of the score, or of its lead over the logits `less`, by resampling the rows."""
    rng, leads = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        rows = rng.integers(len(targets), size=len(targets))
        other = None if less is None else score(less[rows], targets[rows])
        leads.append((score(logits[rows], targets[rows]) or 0) - (other or 0))
    return float(np.std(leads))


def _correlation(first: NDArray[Any], second: NDArray[Any]) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None
