"""One classifier of an ensemble."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ecam.errors import EcamError
from ecam.members.backbones import create_backbone, end_at_stride, load_weights
from ecam.members.heads import MapHead
from ecam.members.spec import MemberSpec


class Member(nn.Module):
    """A backbone with one logit per finding. A whole network with average pooling keeps its own head."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: MemberSpec, findings: int, weights: Path | bool = False) -> None:
        """`weights` is a file, True to download the published ones, or False for random ones."""
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(1, 3, 1, 1), persistent=False)
        self.network = create_backbone(spec.backbone, findings, pretrained=weights is True)
        if isinstance(weights, Path):
            load_weights(self.network, spec.backbone, weights)
        if spec.stride:
            end_at_stride(self.network, spec.backbone, spec.stride)
        self.head: MapHead | None = None
        features = self._try_out()
        self.cells: int = features.shape[2]  # across its map
        if spec.stride or spec.pooling != "average":
            self.head = MapHead(features.shape[1], findings, spec.pooling, spec.top_share)
        else:
            # timm scales some last layers by their few outputs, which leaves them too large to train away.
            nn.init.normal_(self.last_layer.get_parameter("weight"), std=0.01)
        self._linear = self.head is None and self._head_is_linear(features)
        self.train()

    def prepare(self, squares: Tensor) -> Tensor:
        """uint8 (images, size, size) to the network's input (images, 3, size, size)."""
        inputs = (squares[:, None] / 255 - self.mean) / self.std
        return inputs.contiguous(memory_format=torch.channels_last)

    def forward_features(self, inputs: Tensor) -> Tensor:
        """(images, 3, size, size) to (images, channels, h, w)."""
        return self.network.forward_features(inputs)

    def forward_head(self, features: Tensor) -> Tensor:
        """Features to logits (images, findings), in float32 whatever the backbone ran in."""
        with torch.autocast(features.device.type, enabled=False):
            return (self.head or self.network.forward_head)(features.float())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(inputs))

    @property
    def last_layer(self) -> nn.Module:
        """The one that has an output per finding."""
        return self.head.score if self.head else self.network.get_classifier()

    @property
    def class_weights(self) -> Tensor | None:
        """(findings, channels), where the head is average pooling and one linear layer."""
        return self.network.get_classifier().weight.detach().flatten(1) if self._linear else None

    @property
    def has_class_map(self) -> bool:
        return self.head is not None or self._linear

    @torch.no_grad()
    def _try_out(self) -> Tensor:
        """The features of a blank image, or the reason why this network cannot be a member."""
        name, size = self.spec.backbone, self.spec.size
        try:
            features = self.eval().forward_features(torch.zeros(1, 3, size, size))
        except (RuntimeError, AssertionError) as error:
            raise EcamError(f"{name} cannot take images of {size} pixels: {error}") from error
        if isinstance(features, list | tuple):  # parallel branches, as in HRNet
            raise EcamError(
                f"{name} has no single output at that stage; keep it whole with method.stride=null."
            )
        channels_first = getattr(self.network, "output_fmt", "NCHW") == "NCHW"
        if not (features.ndim == 4 and channels_first):
            raise EcamError(f"{name} gives tokens, not a grid of features; choose a convolutional network.")
        if features.shape[2] != features.shape[3] or features.shape[2] < 2:
            raise EcamError(f"{name} gives no map of 2 x 2 cells or more at {size} pixels; raise `size`.")
        return features

    @torch.no_grad()
    def _head_is_linear(self, features: Tensor) -> bool:
        last = self.network.get_classifier()
        if not isinstance(last, nn.Linear | nn.Conv2d) or last.weight[0].numel() != features.shape[1]:
            return False
        trial = torch.rand(features.shape, generator=torch.Generator().manual_seed(0))
        expected = nn.functional.linear(trial.mean((2, 3)), last.weight.flatten(1), last.bias)
        return torch.allclose(self.forward_head(trial), expected, atol=1e-5)
