"""The second round's targets: masks that a member draws on its own training images.

The *prior* removes some of its mistakes. That is its mean map over the images with that finding, once their anatomy
is aligned. No member sees another's masks, so their errors stay different, and fusion can cancel them.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ecam.ensemble.evidence import maps_for
from ecam.ensemble.streams import batch_size_for, in_streams
from ecam.evaluation.observing import Loader
from ecam.fusion.fuse import on_grid
from ecam.maps.methods import rescale
from ecam.members.runner import Runner
from ecam.training.alignment import find_moves, moved, undone
from ecam.training.batches import Labelled, Masks

_GRID = 32  # of the alignment, and the least of a mask
_CUT, _STEEPNESS = 0.3, 15.0  # a mask's edge is soft, and lies at this share of the map's peak
_MOST_IMAGES = 2000  # that share a prior; it bounds the memory


def draw_masks(runner: Runner, images: Labelled, prior: float) -> Masks:
    """One for each finding that an image is labelled with. `prior` is the power that the prior is raised to."""
    positive, size = images.labels == 1, runner.member.spec.size
    grid, load = max(_GRID, runner.member.cells), Loader(dict(enumerate(images.paths)), [size])

    def look_at(places: Sequence[int]) -> tuple[Masks, dict[int, NDArray[np.uint8]]]:
        squares = load(places)[1][size]
        maps = maps_for("softcam", [runner.look(squares)], places, positive[places])
        small = torch.nn.functional.adaptive_avg_pool2d(squares / 255, _GRID)
        return (
            dict(zip(maps, _as_bytes(on_grid(list(maps.values()), grid)[:, 0]), strict=True)),
            dict(zip(places, _as_bytes(small), strict=True)),
        )

    masks: Masks = {}
    thumbnails: dict[int, NDArray[np.uint8]] = {}
    places = np.flatnonzero(positive.any(1)).tolist()
    for some, small in in_streams(look_at, places, batch_size_for(runner.device)):
        masks |= some
        thumbnails |= small
    for finding in np.flatnonzero(positive.any(0)).tolist():
        having = np.flatnonzero(positive[:, finding])
        for group in np.array_split(having, math.ceil(len(having) / _MOST_IMAGES)):
            pairs = [(place, finding) for place in group.tolist()]
            maps = _as_floats([masks[pair] for pair in pairs])
            priors = priors_of(maps, _as_floats([thumbnails[place] for place, _ in pairs]))
            masks.update(zip(pairs, _as_bytes(masks_from(maps, priors**prior)), strict=True))
    return masks


def priors_of(maps: Tensor, images: Tensor) -> Tensor:
    """The mean of one finding's maps, laid on each image's anatomy. All are (images, n, n); n may differ."""
    window = torch.nn.functional.adaptive_avg_pool2d(maps.mean(0, keepdim=True), images.shape[1])[0] ** 2
    moves = find_moves(images, window)
    mean = moved(maps[:, None], moves).mean(0, keepdim=True)
    return moved(mean.expand(len(maps), -1, -1, -1), undone(moves))[:, 0]


def masks_from(maps: Tensor, priors: Tensor) -> Tensor:
    """Maps (images, rows, columns) to masks in 0..1. A flat map gives an empty mask."""
    weighted = rescale(maps * priors)
    return torch.sigmoid(_STEEPNESS * (weighted - _CUT)) * weighted.amax((1, 2), keepdim=True)


def _as_bytes(maps: Tensor) -> NDArray[np.uint8]:
    """All of NIH has 80,000 masks."""
    return (maps * 255).round().byte().cpu().numpy()


def _as_floats(maps: Sequence[NDArray[np.uint8]]) -> Tensor:
    return torch.from_numpy(np.stack(maps)) / 255
