import math

import pytest
import torch

from ecam.training.mask_losses import MASK_LOSSES, outline, shares


def upper_half():
    """The second finding is absent."""
    masks = torch.zeros(1, 2, 4, 4, dtype=torch.uint8)
    masks[0, 0, :2] = 255
    return masks


@pytest.mark.parametrize("name", MASK_LOSSES)
def test_an_empty_mask_teaches_nothing(name):
    class_map = torch.randn(1, 2, 2, 2, requires_grad=True)
    nothing = MASK_LOSSES[name](class_map, upper_half() * 0)
    nothing.backward()
    assert nothing == 0
    assert not class_map.grad.any()
    MASK_LOSSES[name](class_map, upper_half()).backward()
    assert class_map.grad[0, 0].all()
    assert not class_map.grad[0, 1].any()


@pytest.mark.parametrize("height", [-2.0, 5.0])
def test_the_losses_ask_for_the_masks_shape_at_any_height(height):
    flat = torch.full((1, 2, 2, 2), height)
    right = flat - torch.tensor([[0.0], [30.0]])
    assert shares(flat, upper_half()) == pytest.approx(2 * math.log(2), abs=1e-4)
    assert shares(right, upper_half()) == pytest.approx(0, abs=1e-4)
    inside, outside = math.log(1 + math.exp(-2)), math.log(1 + math.exp(2))
    assert outline(flat, upper_half()) == pytest.approx(5 * (inside + outside) / 2, abs=1e-4)
    assert outline(right, upper_half()) == pytest.approx(5 * inside / 2, abs=1e-4)
