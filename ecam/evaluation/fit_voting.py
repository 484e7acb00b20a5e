"""What is fitted on validation labels: each member's calibration, threshold and weight."""

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve, roc_auc_score

from ecam.ensemble.manifest import Voter
from ecam.ensemble.voting import sigmoid


def fit_voter(logits: NDArray[np.float32], labels: NDArray[np.float32]) -> Voter:
    """Both are (images,); a NaN label is unknown. Without both classes there is nothing to fit."""
    known = ~np.isnan(labels)
    scores, positive = logits[known].astype(np.float64), labels[known] == 1
    if positive.all() or not positive.any():
        return Voter()
    slope, offset = _platt(scores, positive)
    auroc = np.clip(roc_auc_score(positive, scores), 0.51, 0.99)
    return Voter(
        calibration=(slope, offset),
        threshold=_best_f1(sigmoid(slope * scores + offset), positive),
        weight=float(np.log(auroc / (1 - auroc))),
    )


def _platt(scores: NDArray[np.float64], positive: NDArray[np.bool_]) -> tuple[float, float]:
    """Platt's (1999) softened targets keep the slope finite when the classes do not overlap."""
    target = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    model = LogisticRegression(C=1e4).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], len(scores)), np.concatenate([target, 1 - target])
    )
    slope = float(model.coef_[0, 0])
    if slope > 0.01:
        return slope, float(model.intercept_[0])
    # A falling line would turn the member against its own map. It gets the base rate, with its ranking kept.
    return 0.01, float(np.log(target.mean() / (1 - target.mean())) - 0.01 * scores.mean())


def _best_f1(probability: NDArray[np.float64], positive: NDArray[np.bool_]) -> float:
    """Midway between the last image to call positive and the next."""
    precision, recall, levels = precision_recall_curve(positive, probability)
    best = levels[np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])]
    return float((best + probability[probability < best].max(initial=0)) / 2)
