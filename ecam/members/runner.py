"""A trained member, made ready to answer quickly on one device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ecam.members.folding import fold
from ecam.members.member import Member


@dataclass(frozen=True)
class Look:
    """One pass of a member over some images. With a mirrored view, its rows follow the plain ones."""

    runner: "Runner"
    inputs: Tensor  # (views * images, 3, size, size)
    features: Tensor  # (views * images, channels, h, w), float32
    logits: Tensor  # (images, findings), the views' mean

    @property
    def member(self) -> Member:
        return self.runner.member

    def of_images(self, chosen: list[int]) -> "Look":
        images = len(self.logits)
        if len(chosen) == images:
            return self
        rows = [start + index for start in range(0, len(self.features), images) for index in chosen]
        return Look(self.runner, self.inputs[rows], self.features[rows], self.logits[chosen])


class Runner:
    """Several threads may share one."""

    def __init__(self, member: Member, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        # Autograd cannot use tensors made in inference mode, which is where Lightning calls from.
        with torch.inference_mode(False), torch.no_grad():
            self.member = member.to(device).eval()
            self._backbone = fold(member, dtype)

    def features(self, inputs: Tensor) -> Tensor:
        return self._backbone(inputs).float()

    def look(self, squares: Tensor) -> Look:
        """`squares` is uint8 (images, size, size)."""
        images = len(squares)
        if self.device.type == "cuda" and squares.is_cpu:
            squares = squares.pin_memory()
        with torch.inference_mode():
            squares = squares.to(self.device, non_blocking=True)
            inputs = self.member.prepare(
                torch.cat([squares, squares.flip(2)]) if self.member.spec.mirror else squares
            )
            features = self.features(inputs)
            logits = self.member.forward_head(features).unflatten(0, (-1, images)).mean(0)
        return Look(self, inputs, features, logits)
