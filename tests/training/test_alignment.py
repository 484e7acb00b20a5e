import pytest
import torch

from ecam.training.alignment import find_moves, moved, undone
from tests import tiny


def test_shapes_of_any_place_size_and_brightness_come_to_lie_on_one_another():
    images, shapes = tiny.ellipses(40)
    moves = find_moves(images * torch.linspace(0.3, 0.8, 40)[:, None, None] + 0.1, images.mean(0))
    aligned = moved(images[:, None], moves)[:, 0]
    assert aligned.std(0).mean() < 0.25 * images.std(0).mean()
    assert torch.cat([moves, shapes], 1).T.corrcoef().diagonal(4).min() > 0.9


def test_a_move_can_be_undone():
    images = tiny.ellipses(2)[0][:, None]
    moves = torch.tensor([[0.2, -0.1, 0.2, -0.2], [0.0, 0.15, -0.1, 0.1]])
    assert (moved(images, moves) - images).abs().max() > 0.7
    assert (moved(moved(images, moves), undone(moves)) - images).abs().max() < 0.1


@pytest.mark.parametrize(
    ("images", "window"),
    [
        (tiny.ellipses(1)[0], torch.ones(32, 32)),
        (torch.ones(3, 32, 32), torch.ones(32, 32)),
        (tiny.ellipses(3)[0], torch.zeros(32, 32)),
    ],
    ids=["one image", "blank images", "empty window"],
)
def test_nothing_moves_where_there_is_nothing_to_align(images, window):
    assert find_moves(images, window).abs().max() < 0.01
