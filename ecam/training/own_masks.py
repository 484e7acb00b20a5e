"""The second round's targets: masks that the first round's members draw on their own training images.

Averaging the members removes some of their mistakes, and so does the *prior*: the mean map of all images with that
finding. A member that learns the masks on shifted and scaled images has to find those places in the anatomy.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ecam.ensemble.evidence import Maps, maps_for
from ecam.ensemble.streams import batch_size_for, in_streams
from ecam.evaluation.observing import Loader
from ecam.fusion.fuse import on_grid
from ecam.maps.methods import rescale
from ecam.members.runner import Runner
from ecam.training.batches import Labelled, Masks

_LEAST_GRID = 32
_CUT, _STEEPNESS = 0.3, 15.0  # a mask's edge is soft, and lies at this share of the map's peak


def draw_masks(runners: Sequence[Runner], images: Labelled, prior: float) -> Masks:
    """One for each finding that an image is labelled with. `prior` is the power that the prior is raised to."""
    positive = images.labels == 1
    grid = max(_LEAST_GRID, *(runner.member.cells for runner in runners))
    load = Loader(dict(enumerate(images.paths)), sorted({runner.member.spec.size for runner in runners}))

    def mean_maps(places: Sequence[int]) -> Masks:
        _, squares = load(places)
        looks = [runner.look(squares[runner.member.spec.size]) for runner in runners]
        return _averaged(maps_for("softcam", looks, places, positive[places]), grid)

    masks: Masks = {}
    places = np.flatnonzero(positive.any(1)).tolist()
    for some in in_streams(mean_maps, places, batch_size_for(runners[0].device)):
        masks |= some
    for finding in np.flatnonzero(positive.any(0)).tolist():
        pairs = [(place, finding) for place in np.flatnonzero(positive[:, finding]).tolist()]
        maps = torch.from_numpy(np.stack([masks[pair] for pair in pairs])).float()
        masks.update(zip(pairs, _as_bytes(masks_from(maps, prior)), strict=True))
    return masks


def masks_from(maps: Tensor, prior: float) -> Tensor:
    """One finding's maps (images, rows, columns) to masks in 0..1. A flat map gives an empty mask."""
    weighted = rescale(maps * maps.mean(0) ** prior)
    return torch.sigmoid(_STEEPNESS * (weighted - _CUT)) * weighted.amax((1, 2), keepdim=True)


def mask_loss(class_map: Tensor, masks: Tensor) -> Tensor:
    """How differently Soft CAM and the masks share themselves out over the image (Kullback-Leibler).

    Both are (images, findings, rows, columns). A map's height is free, and is left to the labels. The mean is over
    the masks that are not empty.
    """
    wanted = torch.nn.functional.interpolate(masks.float(), class_map.shape[2:], mode="area").flatten(2)
    totals = wanted.sum(2, keepdim=True)
    shares = (torch.nn.functional.softplus(class_map.flatten(2)) + 1e-8).log().log_softmax(2)
    divergence = torch.nn.functional.kl_div(shares, wanted / totals.clamp(min=1e-6), reduction="sum")
    return divergence / (totals > 0).sum().clamp(min=1)


def _averaged(maps: Maps, grid: int) -> Masks:
    return dict(zip(maps, _as_bytes(rescale(on_grid(list(maps.values()), grid).mean(1))), strict=True))


def _as_bytes(maps: Tensor) -> np.ndarray:
    """All of NIH has 80,000 masks."""
    return (maps * 255).round().byte().cpu().numpy()
