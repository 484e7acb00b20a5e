"""How far a class map is from its masks.

Both are (images, findings, rows, columns); the masks are uint8. A map's height is free, and is left to the labels.
Each loss is a mean over the masks that are not empty, and is scaled to be added to the label loss.
"""

import torch
from torch import Tensor

_INSIDE = 2.0  # the mean logit within an outline


def shares(class_map: Tensor, masks: Tensor) -> Tensor:
    """How differently Soft CAM and the masks share themselves out over the image (Kullback-Leibler)."""
    scores, wanted, totals = _cells(class_map, masks)
    ours = (torch.nn.functional.softplus(scores) + 1e-8).log().log_softmax(1)
    return 2 * torch.nn.functional.kl_div(ours, wanted / totals, reduction="sum") / max(1, len(scores))


def outline(class_map: Tensor, masks: Tensor) -> Tensor:
    """The cross-entropy of each cell's being inside its mask. It asks for an even map, and not for a peak."""
    scores, wanted, totals = _cells(class_map, masks)
    levelled = scores - (scores * wanted).sum(1, keepdim=True) / totals + _INSIDE
    each = torch.nn.functional.binary_cross_entropy_with_logits(levelled, wanted, reduction="none")
    return 5 * each.sum() / max(1, each.numel())


MASK_LOSSES = {"shares": shares, "outline": outline}


def _cells(class_map: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A row for each mask that is not empty: its scores, its values in 0..1, and their sum."""
    wanted = torch.nn.functional.interpolate(masks / 255, class_map.shape[2:], mode="area").flatten(2)
    drawn = wanted.any(2)
    return class_map.flatten(2)[drawn], wanted[drawn], wanted[drawn].sum(1, keepdim=True)
