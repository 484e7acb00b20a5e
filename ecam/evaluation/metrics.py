"""Localisation metrics. Boxes are (n, 4) as left, top, right, bottom; both sides share one frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

Edges = NDArray[np.float64]
_RSNA_THRESHOLDS = np.arange(40, 80, 5) / 100


def union_iou(predicted: Edges, true: Edges) -> float:
    """The union of `predicted` against the union of `true`, exactly. NaN if both are empty."""
    if not len(predicted) or not len(true):
        return 0.0 if len(predicted) or len(true) else np.nan
    both = np.concatenate([predicted, true])
    xs, ys = np.sort(both[:, ::2], axis=None), np.sort(both[:, 1::2], axis=None)
    across = (both[:, :1] <= xs[:-1]) & (xs[1:] <= both[:, 2:3])
    down = (both[:, 1:2] <= ys[:-1]) & (ys[1:] <= both[:, 3:])
    count = len(predicted)
    ours, theirs = down[:count].T @ across[:count], down[count:].T @ across[count:]
    areas = np.outer(ys[1:] - ys[:-1], xs[1:] - xs[:-1])
    return float(areas[ours & theirs].sum() / areas[ours | theirs].sum())


def pairwise_iou(predicted: Edges, true: Edges) -> NDArray[np.float64]:
    """(predicted, true)"""
    a, b = predicted[:, None], true[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared)


class ImageMean(Metric):
    """The mean of one value per image. An image whose value is undefined is left out; with none, it is NaN."""

    higher_is_better = True
    full_state_update = False
    values: list[Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("values", default=[], dist_reduce_fx="cat")

    def of_image(self, predicted: Any, true: Edges) -> float:
        raise NotImplementedError

    def update(self, predicted: Sequence[Any], true: Sequence[Edges]) -> None:
        values = [self.of_image(ours, theirs) for ours, theirs in zip(predicted, true, strict=True)]
        self.values.append(torch.tensor(values, dtype=torch.float64, device=self.device))

    def per_image(self) -> NDArray[np.float64]:
        return dim_zero_cat(self.values).cpu().numpy()

    def compute(self) -> Tensor:
        return dim_zero_cat(self.values).nanmean()


class IoU(ImageMean):
    def of_image(self, predicted: Edges, true: Edges) -> float:
        return union_iou(predicted, true)


class Dice(ImageMean):
    def of_image(self, predicted: Edges, true: Edges) -> float:
        iou = union_iou(predicted, true)
        return 2 * iou / (1 + iou)


class AccuracyAt(ImageMean):
    """The share of images whose IoU is at least `threshold`."""

    def __init__(self, threshold: float, **options: Any) -> None:
        super().__init__(**options)
        self.threshold = threshold

    def of_image(self, predicted: Edges, true: Edges) -> float:
        iou = union_iou(predicted, true)
        return iou if np.isnan(iou) else float(iou >= self.threshold - 1e-9)


class HitRate(ImageMean):
    """Takes each map's peak as (x, y), or None for a flat map."""

    def of_image(self, predicted: tuple[float, float] | None, true: Edges) -> float:
        if predicted is None:
            return 0.0
        return float(((true[:, :2] <= predicted) & (predicted < true[:, 2:])).all(1).any())


class RsnaScore(ImageMean):
    """TP / (TP + FP + FN), averaged over IoU 0.40 to 0.75. Predicted boxes come in order of score."""

    def of_image(self, predicted: Edges, true: Edges) -> float:
        if not len(predicted) or not len(true):
            return 0.0 if len(predicted) or len(true) else np.nan
        overlaps, scores = pairwise_iou(predicted, true), []
        for threshold in _RSNA_THRESHOLDS:
            free = np.ones(len(true), bool)
            for row in overlaps:
                best = np.argmax(row * free)
                free[best] &= row[best] <= threshold  # the challenge counts a hit only above the threshold
            hits = len(true) - free.sum()
            scores.append(hits / (len(predicted) + len(true) - hits))
        return float(np.mean(scores))
