"""What one pass of a torch member gives, while it is still tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ecam.members.contract import MemberOutput
from ecam.members.maps.activations import Activations
from ecam.members.maps.methods import make_maps
from ecam.members.maps.scaling import rescale

_EMBEDDING_CELLS = 4  # across; coarse enough to forgive a shift, and fine enough to tell a turned image


@dataclass(frozen=True)
class Answer:
    activations: Activations
    logits: Tensor  # (images, findings)
    chest: Tensor | None = None
    mirrored: bool = False
    """Whether the activations of the mirror images follow the plain ones."""
    embedded: Tensor | None = None
    """What the embedding is pooled from, if not from the activations' features."""

    @property
    def embedding(self) -> Tensor:
        features = self.activations.features if self.embedded is None else self.embedded
        # As one matrix product, since a graph would gather the cells of uneven windows one by one.
        rows, columns = (
            nn.functional.adaptive_avg_pool1d(torch.eye(cells, device=features.device), _EMBEDDING_CELLS)
            for cells in features.shape[2:]
        )
        with torch.autocast(features.device.type, enabled=False):
            return (features[: len(self.logits)].float().flatten(2) @ torch.kron(rows, columns)).flatten(1)

    def maps(self, method: str, images: Sequence[int], findings: Sequence[int]) -> Tensor:
        """(images, findings, h, w), on the method's own scale."""
        rows = [*images, *(len(self.logits) + image for image in images if self.mirrored)]
        found = make_maps(method, self.activations.of_rows(rows), findings)
        return (found[: len(images)] + found[len(images) :].flip(3)) / 2 if self.mirrored else found

    def as_output(self) -> MemberOutput:
        def maps(method: str, images: Sequence[int], findings: Sequence[int]) -> NDArray[np.float32]:
            with torch.inference_mode(), torch.autocast(self.logits.device.type, enabled=False):
                return rescale(_numpy(self.maps(method, images, findings)))

        chest = None if self.chest is None else _numpy(self.chest)
        return MemberOutput(_numpy(self.logits), _numpy(self.embedding), maps, chest)


def _numpy(values: Tensor) -> NDArray[np.float32]:
    return values.detach().float().cpu().numpy()
