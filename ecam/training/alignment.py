"""Shift and stretch radiographs onto one another, with no landmarks (congealing, Learned-Miller 2006).

Each image moves to match the mean of all, as that sharpens. Only the directions of edges are compared, since
brightness differs from one radiograph to the next.
"""

import torch
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

_STEPS, _FIRST_RATE = 60, 0.03
_FAINT = 0.03  # of the range of brightness, from cell to cell: weaker edges count for less
_RESTRAINT = torch.tensor([0.05, 0.05, 0.3, 0.3])  # the cost of each part of a move, squared


def find_moves(images: Tensor, window: Tensor) -> Tensor:
    """`images` is (images, n, n) in 0..1, and `window` (n, n) says how much each place counts.

    A move is a shift in x and y, in half widths, and the logarithms of a stretch in each. Their mean is no move.
    """
    edges, weights = _edges(images), window / window.sum().clamp(min=1e-12)
    moves = torch.zeros(len(images), 4, requires_grad=True)
    optimiser = torch.optim.Adam([moves], _FIRST_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, _STEPS)
    # Stretching about the window's middle keeps the stretch apart from the shift.
    places = _places(len(window))
    middle = torch.stack([weights.sum(0) @ places, weights.sum(1) @ places])

    def about_the_centre() -> Tensor:
        shift, stretch = (moves - moves.detach().mean(0)).chunk(2, 1)
        return torch.cat([shift + middle * (1 - stretch.exp()), stretch], 1)

    for _ in range(_STEPS):
        aligned = _standardised(moved(edges, about_the_centre()), weights)
        template = _standardised(aligned.detach().mean(0, keepdim=True), weights)
        optimiser.zero_grad()
        ((_RESTRAINT * moves**2).sum() - (aligned * template * weights).sum()).backward()
        optimiser.step()
        schedule.step()
    return about_the_centre().detach()


def moved(pictures: Tensor, moves: Tensor) -> Tensor:
    """(images, channels, n, n), each from its own image's frame into the common one."""
    shift, stretch = moves[:, :, None].chunk(2, 1)
    x, y = (_places(pictures.shape[-1]) * stretch.exp() + shift).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1)
    return torch.nn.functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)


def undone(moves: Tensor) -> Tensor:
    shift, stretch = moves.chunk(2, 1)
    return -torch.cat([shift / stretch.exp(), stretch], 1)


def _places(cells: int) -> Tensor:
    """Their centres, in -1..1."""
    return (2 * torch.arange(cells) + 1) / cells - 1


def _edges(images: Tensor) -> Tensor:
    slopes = torch.stack(torch.gradient(gaussian_blur(images, [5, 5], [0.7, 0.7]), dim=(1, 2)), 1)
    return slopes / (slopes.norm(dim=1, keepdim=True) + _FAINT)


def _standardised(edges: Tensor, weights: Tensor) -> Tensor:
    edges = edges - (edges * weights).sum((2, 3), keepdim=True)
    return edges * ((edges**2 * weights).sum((1, 2, 3), keepdim=True) + 1e-8).rsqrt()
