"""The losses that members train on. They are plain functions, and none is given a box."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, kl_div

from ecam.members.heads import pooled

_MOST_WEIGHT = 30.0
_TILES, _HIDDEN_SHARE = 4, 0.4  # tiles across the image


def positive_weights(labels: NDArray[np.float32]) -> Tensor:
    """For each finding, what a positive must weigh to balance the classes."""
    ratio = (labels == 0).sum(0) / np.maximum((labels == 1).sum(0), 1)
    return torch.tensor(ratio, dtype=torch.float32).clamp(1 / _MOST_WEIGHT, _MOST_WEIGHT)


def centred(labels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Targets for least squares: each label less its finding's mean, and 0 where it is unknown."""
    return np.nan_to_num(labels - np.nansum(labels, 0) / (~np.isnan(labels)).sum(0).clip(1)).astype(
        np.float32
    )


def label_loss(logits: Tensor, labels: Tensor, positive_weight: Tensor | None = None) -> Tensor:
    """Binary cross-entropy over (images, findings). Unknown labels, which are NaN, are left out."""
    known = ~labels.isnan()
    each = binary_cross_entropy_with_logits(
        logits, labels.nan_to_num(), pos_weight=positive_weight, reduction="none"
    )
    return (each * known).sum() / known.sum().clamp(min=1)


def hidden_tiles_loss(class_map: Tensor, regions: Tensor, labels: Tensor) -> Tensor:
    """The label loss, with random tiles of each image left out of the pooling.

    The clearest patch of a disease is often among them, so a head has to learn the rest of it too. The classes are
    not balanced, since that spreads a rare finding's map over the whole region.
    """
    shown = torch.rand(len(labels), 1, _TILES, _TILES, device=labels.device) > _HIDDEN_SHARE
    regions = regions * (interpolate(shown.float(), class_map.shape[2:]) + 1e-12)
    return label_loss(pooled(class_map, regions), labels)


def mask_loss(evidence: Tensor, masks: Tensor) -> Tensor:
    """How differently the evidence and the masks share themselves out over the image (Kullback-Leibler).

    Both are (images, findings, rows, columns). A map's height is free, and is left to the labels. An empty mask
    counts as 0 in the mean, so a mask weighs the same against its label however many findings there are.
    """
    wanted = interpolate(masks.float(), evidence.shape[2:], mode="area").flatten(2)
    totals = wanted.sum(2, keepdim=True)
    shares = (evidence.flatten(2) + 1e-8).log().log_softmax(2)
    divergence = kl_div(shares, wanted / totals.clamp(min=1e-6), reduction="sum")
    return divergence / totals.numel()


def field_loss(logits: Tensor, fields: Tensor) -> Tensor:
    """Both are (images, parts, rows, columns), at any resolutions. The fields are in 0..1."""
    return binary_cross_entropy_with_logits(logits, interpolate(fields, logits.shape[2:], mode="area"))
