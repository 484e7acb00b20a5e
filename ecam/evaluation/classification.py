"""Classification scores with intervals. Every array is (images,)."""

import numpy as np
from numpy.typing import NDArray

from ecam.evaluation.bootstrap import Bootstrap, Estimate

_CALIBRATION_BINS = 10


def classification_scores(
    bootstrap: Bootstrap,
    probability: NDArray[np.float64],
    present: NDArray[np.bool_],
    positive: NDArray[np.bool_],
    healthy: NDArray[np.bool_],
) -> dict[str, Estimate]:
    hits, called, sick = (bootstrap.total(images) for images in (present & positive, present, positive))
    return {
        "accuracy": bootstrap.mean((present == positive).astype(np.float64)),
        "recall": bootstrap.ratio(hits, sick),
        "precision": bootstrap.ratio(hits, called),
        "f1": bootstrap.ratio(2 * hits, called + sick),
        "auroc": auroc(bootstrap, probability, positive, ~positive),
        "auroc_healthy": auroc(bootstrap, probability, positive, healthy & ~positive),
        "calibration_error": calibration_error(bootstrap, probability, positive),
    }


def auroc(
    bootstrap: Bootstrap, score: NDArray[np.float64], positive: NDArray[np.bool_], negative: NDArray[np.bool_]
) -> Estimate:
    """The chance that a positive outscores a negative, a tie counting half."""
    negatives = np.flatnonzero(negative)[np.argsort(score[negative])]
    up_to = np.pad(bootstrap.counts[:, negatives].cumsum(1), ((0, 0), (1, 0)))
    below = np.searchsorted(score[negatives], score[positive], "left")
    not_above = np.searchsorted(score[negatives], score[positive], "right")
    wins = (bootstrap.counts[:, positive] * (up_to[:, below] + up_to[:, not_above])).sum(1, np.float64) / 2
    return bootstrap.ratio(wins, bootstrap.total(positive) * bootstrap.total(negative))


def calibration_error(
    bootstrap: Bootstrap, probability: NDArray[np.float64], positive: NDArray[np.bool_]
) -> Estimate:
    """The gap between probability and frequency, averaged over ten equal bins by their share of images."""
    bins = np.minimum((probability * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = [np.abs(bootstrap.total((probability - positive) * (bins == one))) for one in np.unique(bins)]
    return bootstrap.ratio(np.sum(gaps, 0), bootstrap.total(np.ones(len(bins))))
