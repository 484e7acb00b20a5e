"""Heads that score every position of an image, then pool the scores into one logit for each finding."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from ecam.members.anatomy import PARTS, Focus, evidence_of, field_of, regions_of

Pooling = Literal["average", "top", "pcam"]

_HIDDEN_UNITS, _DROPOUT = 128, 0.3
_STRONG = 3.0  # the evidence of a position with a probability of 0.95


class Head(nn.Module, ABC):
    """The *class map* s holds a logit for each finding and position. A finding's logit is pooled from it.

    average: mean(s).  top: the mean of the highest `top_share` of s.
    pcam (Ye et al. 2020): sum(sigmoid(s) * s) / sum(sigmoid(s)).

    A head with a `focus` for each finding also predicts the fields, and pools only inside each finding's region.
    Its *scores* (images, channels, h, w) are the class map, followed by the fields' logits.
    """

    def __init__(
        self, findings: int, focus: Sequence[Focus] | None, pooling: Pooling = "pcam", top_share: float = 1.0
    ) -> None:
        super().__init__()
        self.findings, self.focus, self.pooling, self.top_share = findings, focus, pooling, top_share

    @abstractmethod
    def scores(self, features: Tensor) -> Tensor:
        """From features (images, channels, h, w), in float32."""

    def forward(self, features: Tensor) -> Tensor:
        return self.pool(self.scores(features))

    def class_map(self, features: Tensor) -> Tensor:
        return self.scores(features)[:, : self.findings]

    def fields(self, scores: Tensor) -> Tensor:
        """Detached, so that no label can move the anatomy."""
        return scores[:, self.findings :].detach().sigmoid()

    def chest(self, scores: Tensor) -> Tensor | None:
        """The lungs and the heart, (images, h, w), if the head knows them."""
        if not self.focus:
            return None
        fields = self.fields(scores)
        return torch.maximum(field_of(fields, "lungs"), field_of(fields, "heart"))

    def regions(self, scores: Tensor) -> Tensor:
        """The field of each finding's region."""
        return regions_of(self.fields(scores), self.focus) if self.focus else torch.ones_like(scores)

    def evidence(self, scores: Tensor) -> Tensor:
        """What masks are drawn from, and compared with in training: (images, findings, h, w)."""
        focus = self.focus or [Focus()] * self.findings
        return evidence_of(scores[:, : self.findings], self.regions(scores), focus)

    def soft_cam(self, scores: Tensor) -> Tensor:
        """Before it is blurred.

        A texture's evidence is damped where it is strong, or a cut at a share of the peak would shrink widespread
        disease to its densest part. A shape's peaks at one border, so the organ's field evens it out.
        """
        evidence = self.evidence(scores)
        if not self.focus:
            return evidence
        by_form = {
            "texture": (evidence / _STRONG).log1p(),
            "spot": evidence,
            "shape": (evidence * self.regions(scores)).sqrt(),
        }
        return torch.stack([by_form[one.form][:, place] for place, one in enumerate(self.focus)], 1)

    def pool(self, scores: Tensor) -> Tensor:
        return pooled(scores[:, : self.findings], self.regions(scores), self.pooling, self.top_share)


def pooled(class_map: Tensor, regions: Tensor, pooling: Pooling = "pcam", top_share: float = 1.0) -> Tensor:
    """Two of (images, findings, h, w) to logits (images, findings).

    A position counts by the root of its field, so that a region's margin counts too.
    """
    logits, attention = class_map.flatten(2), regions.flatten(2).log() / 2
    if pooling == "top":
        return (logits + attention).topk(max(1, round(top_share * logits.shape[2]))).values.mean(2)
    if pooling == "pcam":
        attention = attention + nn.functional.logsigmoid(logits)
    return (attention.softmax(2) * logits).sum(2)


class MapHead(Head):
    """A 1x1 convolution, for a network whose features are trained along with it."""

    def __init__(
        self, channels: int, findings: int, focus: Sequence[Focus] | None, pooling: Pooling, top_share: float
    ) -> None:
        super().__init__(findings, focus, pooling, top_share)
        # Stages differ widely in scale; this lets one learning rate serve them all.
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.score = nn.Conv2d(channels, findings + (len(PARTS) if focus else 0), 1)
        nn.init.normal_(self.score.weight, std=0.01)

    def scores(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.score(self.norm(features.float()))


class PatchHead(Head):
    """Two small networks, for features that are frozen: one for the findings, and one for the fields."""

    def __init__(self, channels: int, findings: int, focus: Sequence[Focus] | None) -> None:
        super().__init__(findings, focus)
        self.for_findings = PatchNetwork(channels, findings)
        self.for_fields = PatchNetwork(channels, len(PARTS))

    def scores(self, features: Tensor) -> Tensor:
        class_map = self.for_findings(features)
        return torch.cat([class_map, self.for_fields(features)], 1) if self.focus else class_map


class PatchNetwork(nn.Module):
    """One hidden layer, applied to each position by itself: (images, channels, h, w) to (images, outputs, h, w)."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.hidden, self.score = nn.Linear(channels, _HIDDEN_UNITS), nn.Linear(_HIDDEN_UNITS, outputs)

    def forward(self, features: Tensor) -> Tensor:
        features = nn.functional.dropout2d(features, _DROPOUT, self.training)
        hidden = nn.functional.gelu(self.hidden(features.permute(0, 2, 3, 1)))
        with torch.autocast(features.device.type, enabled=False):
            return self.score(hidden.float()).permute(0, 3, 1, 2)
