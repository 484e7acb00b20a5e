"""ROC and calibration curves, from the labelled findings of `predictions.jsonl`."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

BINS = 10


@dataclass(frozen=True)
class Curves:
    """Points are (x, y) in 0..1. With one class only there is no ROC curve, and no AUROC."""

    finding: str
    positives: int
    negatives: int
    auroc: float | None
    roc: list[tuple[float, float]]  # false positive rate, true positive rate
    vote: tuple[float, float] | None  # the same two rates, for the members' vote
    calibration: list[tuple[float, float, int]]  # a bin's mean probability, share of positives and size


class Labelled:
    """Collects each finding's probabilities, votes and labels as the lines go by."""

    def __init__(self) -> None:
        self._values: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, line: dict[str, Any]) -> None:
        for finding in line.get("findings", ()):
            if finding.get("label") is not None:
                self._values[finding["name"]].extend(
                    [finding["probability"], finding["present"], finding["label"]]
                )

    def curves(self) -> Iterator[Curves]:
        for name, values in self._values.items():
            from sklearn.metrics import auc, roc_curve  # slow to import, and needed only with labels

            probability, present, label = np.reshape(values, (-1, 3)).T
            positive = label == 1
            auroc, roc, vote = None, [], None
            if positive.any() and not positive.all():
                false_rate, true_rate, _ = roc_curve(positive, probability)
                auroc = float(auc(false_rate, true_rate))
                roc = list(zip(false_rate.tolist(), true_rate.tolist(), strict=True))
                vote = (float(present[~positive].mean()), float(present[positive].mean()))
            bins = np.minimum((probability * BINS).astype(int), BINS - 1)
            calibration = [
                (float(probability[inside].mean()), float(label[inside].mean()), int(inside.sum()))
                for inside in (bins == number for number in np.unique(bins))
            ]
            yield Curves(name, int(positive.sum()), int((~positive).sum()), auroc, roc, vote, calibration)
