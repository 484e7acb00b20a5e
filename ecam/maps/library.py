"""Maps made by pytorch-grad-cam itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecam.members.runner import Look


class _Head(nn.Module):
    """The library's view of a member: features in, a layer to hook, logits out."""

    def __init__(self, look: Look) -> None:
        super().__init__()
        self.runner = look.runner
        self.layer = nn.Identity()
        self.anchor = nn.Parameter(look.features.new_zeros(()))  # gives the library a device and a gradient

    def forward(self, features: Tensor) -> Tensor:
        member = self.runner.member
        return member.forward_head(self.layer(features + self.anchor))


class _Whole(_Head):
    def forward(self, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            features = self.runner.features(inputs.contiguous(memory_format=torch.channels_last))
        return super().forward(features)


def library_maps(method: str, look: Look, findings: Sequence[int], *, whole: bool = False) -> Tensor:
    """(views * images, findings, h, w) from the library's class of that name.

    It runs the head alone, unless the method needs the `whole` network because it masks the input.
    """
    import pytorch_grad_cam  # slow to import, and the default map does without it
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    device = look.features.device
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        model = (_Whole if whole else _Head)(look)
        inputs = (look.inputs if whole else look.features).clone(memory_format=torch.contiguous_format)
        # Its default ablation layer is one object, shared by all callers.
        own: dict[str, Any] = (
            {"ablation_layer": pytorch_grad_cam.AblationLayer()} if "Ablation" in method else {}
        )
        # Not as a context manager, which would swallow an IndexError.
        explainer = getattr(pytorch_grad_cam, method)(model, [model.layer], **own)
        explainer.get_target_width_height = lambda _: tuple(look.features.shape[:1:-1])
        # Score-CAM holds a masked copy of its input for every channel, so it gets one image at a time.
        batches = inputs.split(1 if whole else len(inputs))
        try:
            maps = [
                np.concatenate(
                    [explainer(some, [ClassifierOutputTarget(index)] * len(some)) for some in batches]
                )
                for index in findings
            ]
        finally:
            explainer.activations_and_grads.release()
            look.member.zero_grad()
    return torch.from_numpy(np.stack(maps, 1)).to(device)
