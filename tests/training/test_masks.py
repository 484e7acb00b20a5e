import numpy as np
import pytest
import torch
from PIL import Image

from ecam import Ensemble
from ecam.ensemble.manifest import Manifest
from ecam.fusion.presets import fusion_named
from ecam.training.augment import Augmenter
from ecam.training.batches import Labelled, MemberImages
from ecam.training.losses import mask_loss
from ecam.training.masks import masks_from
from ecam.training.own_masks import draw_masks
from ecam.training.rounds import better_round
from ecam.training.settings import Augment
from tests import tiny


@pytest.mark.parametrize(("prior", "kept"), [(0, True), (0.5, False)])
def test_the_prior_drops_a_spot_where_the_finding_never_is(monkeypatch, prior, kept):
    maps = np.zeros((50, 3, 4, 4), np.uint8)
    maps[:, :, 1, 1] = maps[0, :, 3, 3] = 255
    monkeypatch.setattr("ecam.training.own_masks._observe", lambda *_: {(i, 0): maps[i] for i in range(50)})
    masks = draw_masks(tiny.ensemble(), Labelled([], np.ones((50, 1), np.float32)), prior)[0]
    assert (masks[0, 0][3, 3] > 127) == kept
    assert min(mask[1, 1] for mask in masks.values()) > 250


@pytest.mark.parametrize(
    ("merit", "member", "epoch"), [(0.95, "late", 6), (0.88, "late", 6), (0.8, "early", 3)]
)
def test_a_second_round_that_costs_the_diagnosis_is_dropped(merit, member, epoch):
    first = {"merit": 0.9, "epochs": 4, "best_epoch": 3, "seconds": 10}
    second = {"merit": merit, "epochs": 2, "best_epoch": 2, "seconds": 5}
    chosen, record = better_round(("early", first), ("late", second))
    assert (chosen, record["best_epoch"], record["epochs"], record["seconds"]) == (member, epoch, 6, 15)


def test_a_flat_map_teaches_nothing():
    flat = torch.zeros(2, 4, 4)
    masks = masks_from(flat, 0.3)[:, None]
    class_map = torch.randn(2, 1, 4, 4, requires_grad=True)
    loss = mask_loss(class_map.exp(), masks)
    loss.backward()
    assert loss == 0
    assert not class_map.grad.any()


def test_the_loss_asks_for_the_masks_shape_at_any_height():
    masks = torch.zeros(1, 2, 4, 4)
    masks[0, 0, :2] = 255  # the upper half; the other finding is absent
    assert mask_loss(torch.ones(1, 2, 2, 2), masks) == pytest.approx(np.log(2) / 2)
    for height in (0.1, 5.0):
        evidence = torch.tensor([[height], [0.0]]).expand(1, 2, 2, 2)
        assert mask_loss(evidence, masks) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("size", "stride", "grid"), [(64, 16, 32), (320, 8, 40)])
def test_only_findings_that_an_image_has_get_a_mask(phantoms, size, stride, grid):
    labels = np.array([[1, 0], [np.nan, 1], [0, 0], [1, 1], [np.nan, np.nan]], np.float32)
    images = Labelled(sorted(phantoms.glob("train/*/*"))[:5], labels)
    members = [
        tiny.member(size=96, stride=16, pooling="pcam"),
        tiny.member(size=size, stride=stride, mirror=True),
    ]
    manifest = Manifest.unfitted([one.spec for one in members], "softcam", fusion_named("default"))
    drawn = draw_masks(Ensemble(manifest, members, device="cpu", precision="float32"), images, 0.5)
    for masks in drawn:
        assert set(masks) == {(0, 0), (1, 1), (3, 0), (3, 1)}
        assert {(mask.shape, mask.max()) for mask in masks.values()} == {((grid, grid), 255)}
    assert not np.array_equal(drawn[0][0, 0], drawn[1][0, 0])


def test_the_other_members_pull_one_from_the_wrong_place(monkeypatch):
    maps = np.zeros((3, 32, 32), np.uint8)
    maps[:, 20:28, 20:28] = 255
    maps[0, 20:28, 20:28], maps[0, 2:10, 2:10] = 100, 255
    looked = {(place, 0): maps for place in range(4)}
    monkeypatch.setattr("ecam.training.own_masks._observe", lambda *_: looked)
    astray = draw_masks(tiny.ensemble(), Labelled([], np.ones((4, 1), np.float32)), prior=3)[0][0, 0]
    assert astray[24, 24] > 250
    assert astray[6, 6] < 50


def test_masks_and_fields_move_with_their_image(tmp_path):
    spot = np.zeros((32, 32), np.uint8)
    spot[8:16, 6:12] = 255
    Image.fromarray(spot).resize((64, 64)).save(tmp_path / "spot.png")
    images = Labelled(
        [tmp_path / "spot.png"], np.array([[0, 1]], np.float32), {(0, 1): spot}, spot[None, None]
    )
    changes = Augment(mirror=True, rotate=20, scale=0.2, shift=0.1, brightness=0.1, contrast=0.1)
    centres = []
    for epoch in range(8):
        _, square, _, masks = MemberImages(images, 64, Augmenter(changes))[epoch, 0]
        centres.append((masks[1] > 127).nonzero().float().mean(0) + 0.5)
        assert ((square > 127).nonzero().float().mean(0) + 0.5) / 2 == pytest.approx(centres[-1], abs=0.6)
        assert not masks[0].any()
        assert torch.equal(masks[2], masks[1])  # the field
    assert torch.stack(centres).std(0).min() > 1
