"""Maps that follow from a member's features A and the gradients G of a finding's logit with respect to them.

Each function takes a look and finding indices, and returns (views * images, findings, h, w). They give what
pytorch-grad-cam gives, its small constants included, but for many findings at once and on the look's device.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ecam.errors import EcamError
from ecam.members.runner import Look

_NEIGHBOUR = 0.125  # the weight of each neighbouring cell, against 1 for the cell itself


def cam(look: Look, findings: Sequence[int]) -> Tensor:
    """CAM (Zhou et al. 2016): sum_k w_k A_k, with w from the last layer. It keeps its sign."""
    member = look.member
    if member.head is not None:
        return member.head.class_map(look.features)[:, findings]
    if member.class_weights is None:
        raise EcamError(f"Plain CAM is undefined for {member.spec.backbone}: its head has hidden layers.")
    return torch.einsum("fc,nchw->nfhw", member.class_weights[list(findings)], look.features)


def soft_cam(look: Look, findings: Sequence[int]) -> Tensor:
    """Ours: softplus(CAM), lightly blurred.

    A position's logit s becomes -log(1 - sigmoid(s)), so all that is surely healthy is equally 0.
    """
    maps = torch.nn.functional.softplus(cam(look, findings))
    for axis, padding in ((2, (0, 0, 1, 1)), (3, (1, 1))):
        padded, cells = torch.nn.functional.pad(maps, padding), maps.shape[axis]
        maps = maps + _NEIGHBOUR * (padded.narrow(axis, 0, cells) + padded.narrow(axis, 2, cells))
    return maps


def grad_cam(look: Look, findings: Sequence[int]) -> Tensor:
    """Grad-CAM (Selvaraju et al. 2017): relu(sum_k mean(G_k) A_k)."""
    return _weighted(look, _gradients(look, findings).mean((3, 4)))


def grad_cam_plus_plus(look: Look, findings: Sequence[int]) -> Tensor:
    """Grad-CAM++ (Chattopadhay et al. 2018): w_k = sum(relu(G_k) G_k^2 / (2 G_k^2 + sum(A_k) G_k^3))."""
    gradients = _gradients(look, findings).relu()
    squared = gradients.square()
    alpha = squared / (2 * squared + _totals(look) * squared * gradients + 1e-6)
    return _weighted(look, (alpha * gradients).mean((3, 4)) * look.features[0, 0].numel())


def xgrad_cam(look: Look, findings: Sequence[int]) -> Tensor:
    """XGrad-CAM (Fu et al. 2020): w_k = sum(G_k A_k) / sum(A_k)."""
    shares = look.features[:, None] / (_totals(look) + 1e-7)
    return _weighted(look, (_gradients(look, findings) * shares).sum((3, 4)))


def hires_cam(look: Look, findings: Sequence[int]) -> Tensor:
    """HiResCAM (Draelos and Carin 2020): relu(sum_k G_k A_k), position by position."""
    return (_gradients(look, findings) * look.features[:, None]).sum(2).relu()


def layer_cam(look: Look, findings: Sequence[int]) -> Tensor:
    """LayerCAM (Jiang et al. 2021): relu(sum_k relu(G_k) A_k), position by position."""
    return (_gradients(look, findings).relu() * look.features[:, None]).sum(2).relu()


def eigen_cam(look: Look, findings: Sequence[int]) -> Tensor:
    """EigenCAM (Muhammad and Yeasin 2020): A's first principal component, the same for every finding."""
    positions = look.features.flatten(2).mT.cpu().numpy()
    positions = positions - positions.mean(1, keepdims=True)
    # A component's sign is arbitrary. NumPy's choice is the one that pytorch-grad-cam shows.
    first = np.linalg.svd(positions, full_matrices=False).Vh[:, 0, :, None]
    maps = torch.from_numpy(positions @ first).to(look.features.device).relu()
    return maps.view(-1, 1, *look.features.shape[2:]).expand(-1, len(findings), -1, -1)


def _gradients(look: Look, findings: Sequence[int]) -> Tensor:
    """G, through the head alone. It broadcasts to (views * images, findings, channels, h, w)."""
    weights = look.member.class_weights
    if weights is not None:  # the same at every position of every image
        return weights[list(findings)][None, :, :, None, None] / look.features[0, 0].numel()
    with torch.inference_mode(False), torch.enable_grad():
        features = look.features.clone().requires_grad_()
        logits = look.member.forward_head(features).sum(0)
        each = [torch.autograd.grad(logits[index], features, retain_graph=True)[0] for index in findings]
    return torch.stack(each, 1)


def _totals(look: Look) -> Tensor:
    return look.features.sum((2, 3))[:, None, :, None, None]


def _weighted(look: Look, weights: Tensor) -> Tensor:
    return (weights @ look.features.flatten(2)).unflatten(2, look.features.shape[2:]).relu()
