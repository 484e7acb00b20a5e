"""Training a frozen encoder's head on boxes. Only `ecam refit --teach` comes here, and it needs no Lightning."""

import copy
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ecam.data.catalog import Catalog
from ecam.evaluation.truth import Case
from ecam.members.heads import PatchNetwork
from ecam.members.kinds.frozen_head import FrozenHead
from ecam.members.maps.formulas import blurred
from ecam.members.maps.scaling import rescale
from ecam.training.features import Features
from ecam.training.losses import hidden_tiles_loss

_BOXED_IN_A_BATCH, _LABELLED_IN_A_BATCH = 8, 4
_LEARNING_RATE, _WEIGHT_DECAY = 2e-3, 3.0  # strong decay, or a few dozen boxes would be learnt by heart
_OVERLAP_WEIGHT, _LABEL_WEIGHT = 0.3, 0.1
_CHUNK = 64  # images that are held in float32 at a time


class Lesson:
    """One member and one finding: the features of the boxed `cases`, and of some `labelled` rows."""

    def __init__(
        self,
        member: FrozenHead,
        precision: str,
        finding: str,
        catalog: Catalog,
        cases: Sequence[Case],
        labelled: Sequence[int],
    ) -> None:
        self.member, self.index = member, member.spec.findings.index(finding)
        self.device, self.in_bfloat16 = member.mean.device, precision == "bfloat16"
        rows = [*(case.row for case in cases), *labelled]
        self.features = Features(member, precision).of_files([catalog.path(row) for row in rows])
        regions = []
        with torch.no_grad():
            for some in self.features.split(_CHUNK):
                standardised = member.standardised(some.to(self.device))
                regions.append(member.head.regions(member.head.scores(standardised))[:, [self.index]])
                some.copy_(standardised)
        self.regions = torch.cat(regions)
        self.labels = torch.tensor(
            catalog.labels[rows][:, [catalog.findings.index(finding)]], device=self.device
        )
        self.targets = torch.tensor(
            np.stack([_cells_of(case, self.features.shape[2]) for case in cases])[:, None]
        )
        self.labelled = torch.arange(len(cases), len(rows))

    def learnt(self, cases: Sequence[int]) -> PatchNetwork:
        """A network trained on the boxes at those places among the cases. It starts as the head for labels."""
        network, steps = self._start(), min(2000, 200 + len(cases))
        optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, steps, pct_start=0.15)
        boxed = torch.tensor(cases)
        labelled = torch.cat([boxed, self.labelled])
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            for _ in range(steps):
                first, second = _drawn(boxed, _BOXED_IN_A_BATCH), _drawn(labelled, _LABELLED_IN_A_BATCH)
                logits = self._logits(network, torch.cat([first, second]))
                loss = _box_loss(logits[: len(first)], self.targets[first].to(self.device))
                loss += _LABEL_WEIGHT * hidden_tiles_loss(
                    logits[len(first) :], self.regions[second], self.labels[second]
                )
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()
        return network.eval().requires_grad_(False)

    def maps(self, network: PatchNetwork, cases: Sequence[int]) -> NDArray[np.float32]:
        """What a member with that network would give for those cases: (cases, rows, columns)."""
        logits = torch.cat([self._logits(network, some) for some in torch.tensor(cases).split(_CHUNK)])
        return rescale(blurred(logits.sigmoid())[:, 0].cpu().numpy())

    def _start(self) -> PatchNetwork:
        network = copy.deepcopy(self.member.head.for_findings)
        own = {key: value[[self.index]] for key, value in network.score.state_dict().items()}
        network.score = nn.utils.skip_init(nn.Linear, network.score.in_features, 1, device=self.device)
        network.score.load_state_dict(own)
        return network.train().requires_grad_()

    def _logits(self, network: PatchNetwork, places: Tensor) -> Tensor:
        # Selected in the order of their memory, which is quickest to copy.
        features = self.features.permute(0, 2, 3, 1).index_select(0, places).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            return network(features.to(self.device, torch.bfloat16 if self.in_bfloat16 else torch.float32))


def _box_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy at each position, and a soft IoU, which keeps a small finding from being ignored."""
    shared = (logits.sigmoid() * targets).sum((1, 2, 3))
    overlap = shared / ((logits.sigmoid() + targets).sum((1, 2, 3)) - shared).clamp(min=1e-6)
    return nn.functional.binary_cross_entropy_with_logits(logits, targets) + _OVERLAP_WEIGHT * (
        1 - overlap.mean()
    )


def _cells_of(case: Case, cells: int) -> NDArray[np.float32]:
    """How much of each cell lies in a true box."""
    inside = case.cells().astype(np.float32)
    return np.asarray(cv2.resize(inside, (cells, cells), interpolation=cv2.INTER_AREA), np.float32)


def _drawn(places: Tensor, count: int) -> Tensor:
    return places[torch.randint(len(places), (count,))]
