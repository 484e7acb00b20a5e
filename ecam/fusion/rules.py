"""Rules that decide which cells to keep.

Each takes maps (images, members, rows, columns) in 0..1, a cut and the members' weights (members,), and returns
the kept cells (images, rows, columns).
"""

from collections.abc import Callable

import torch
from torch import Tensor


def intersection(maps: Tensor, cut: float, weights: Tensor) -> Tensor:
    """Cells in every member's mask: the paper's equation."""
    return maps.amin(1) >= cut


def max_vote(maps: Tensor, cut: float, weights: Tensor) -> Tensor:
    """Cells with as many votes as any cell has: the paper's text."""
    votes = _votes(maps, cut)
    return votes >= votes.amax((1, 2), keepdim=True).clamp(min=1)


def majority(maps: Tensor, cut: float, weights: Tensor) -> Tensor:
    """Cells in more than half of the masks."""
    return _votes(maps, cut) > maps.shape[1] // 2


def union(maps: Tensor, cut: float, weights: Tensor) -> Tensor:
    """Cells in any mask."""
    return maps.amax(1) >= cut


def weighted(maps: Tensor, cut: float, weights: Tensor) -> Tensor:
    """Cells whose voters hold more than half of the weight."""
    return ((maps >= cut) * weights[:, None, None]).sum(1) > weights.sum() / 2


def mean(maps: Tensor, cut: float, weights: Tensor) -> Tensor:
    """Cells where the mean map reaches `cut` of its own peak."""
    total = maps.sum(1)
    return total >= (cut * total.amax((1, 2), keepdim=True)).clamp(min=1e-6)


def _votes(maps: Tensor, cut: float) -> Tensor:
    return (maps >= cut).sum(1, dtype=torch.int16)


RULES: dict[str, Callable[[Tensor, float, Tensor], Tensor]] = {
    rule.__name__: rule for rule in (mean, majority, intersection, max_vote, union, weighted)
}
