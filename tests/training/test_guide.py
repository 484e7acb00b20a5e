import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from ecam import EcamError, Ensemble
from ecam.data.phantoms import phantom
from ecam.members.anatomy import Focus
from ecam.training.features import Features
from ecam.training.guide import NO_CHEST, rarest_first
from ecam.training.head_fitting import Schedule
from ecam.training.outlines import outline_parts
from ecam.training.regions import choose_focus, probe_zones, shortcut_note
from tests import tiny
from tests.tiny import GUIDED


def chests(count=12):
    return [phantom(128, np.random.default_rng(seed), lesion=False)[0] for seed in range(count)]


def centre(mask):
    return np.argwhere(mask).mean(0)[::-1] / len(mask)


def test_outlines_follow_each_chest():
    images = chests()
    images[1] = np.roll(np.pad(images[0], 16, mode="edge"), 12, 1)
    outlines = outline_parts(images)
    right, left, heart, chest = outlines[0]
    assert centre(right)[0] < 0.4 < 0.5 < centre(heart)[0] < 0.65 < centre(left)[0]
    assert centre(heart)[1] > centre(left)[1]
    assert (chest | ~(left | right)).all()
    moved = (centre(heart) * 128 + [28, 16]) / 160
    assert centre(outlines[1][2]) == pytest.approx(moved, abs=0.03)


@pytest.mark.parametrize("spoil", [np.transpose, np.invert, np.zeros_like, lambda one: one[:, :70]])
def test_no_chest_is_found_in_other_pictures(spoil):
    assert outline_parts([np.ascontiguousarray(spoil(image)) for image in chests()]) == {}


@pytest.mark.parametrize("kind", ["lateral", "knee"])
def test_no_chest_is_found_in_laterals_or_knees(samples, kind):
    files = sorted(samples.glob(f"unfamiliar/{kind}*"))
    assert files
    assert outline_parts([np.array(Image.open(file).convert("L")) for file in files]) == {}


def zones_for(*places):
    """Of a finding that shows in these (row, column) of a chest of 2 x 4 cells. The last column is outside it."""
    fields = torch.zeros(1000, 4, 2, 4)
    fields[:, 0, :, 0] = fields[:, 1, :, 2] = fields[:, 2, 1, :3] = fields[:, 3, :, :3] = 1
    features = torch.randn(1000, 3, 2, 4, generator=torch.Generator().manual_seed(0))
    labels = (np.arange(1000, dtype=np.float32) % 2)[:, None]
    for row, column in places:
        features[1::2, 0, row, column] += 1.5
    labels[:5] = np.nan
    return probe_zones(features, fields, labels)[0]


EVERYWHERE, LEFT, HEART = [(0, 0), (1, 0), (0, 2), (1, 2)], [(0, 2), (1, 2)], [(1, 0), (1, 2)]


@pytest.mark.parametrize(
    ("name", "places", "region", "form"),
    [
        ("finding 7", EVERYWHERE, "lungs", "texture"),
        ("finding 7", [], "lungs", "texture"),
        ("finding 7", HEART, "heart", "shape"),
        ("finding 7", LEFT, "left_lung", "texture"),
        ("effusion", HEART, "lungs", "texture"),
        ("left effusion", LEFT, "left_lung", "texture"),
        ("right effusion", LEFT, "left_lung", "texture"),  # the image's right
        ("Enlarged_Heart", [], "heart", "shape"),
        ("enlarged cardiomediastinum", [], "chest", "texture"),
        ("left pneumothorax", LEFT, "left_lung", "texture"),
        ("Pneumothorax", EVERYWHERE, "upper_lungs", "texture"),
        ("nodule", EVERYWHERE, "lungs", "spot"),
        ("Lung Lesion", EVERYWHERE, "lungs", "spot"),
        ("nodule/mass", EVERYWHERE, "lungs", "texture"),
    ],
)
def test_the_name_and_then_the_labels_choose_the_focus(name, places, region, form):
    assert choose_focus(name, zones_for(*places)) == Focus(region=region, form=form)


def test_labels_that_show_outside_the_chest_get_a_note():
    assert "outside the chest" in shortcut_note("mass", zones_for((0, 3), (1, 3)))
    assert shortcut_note("mass", zones_for(*EVERYWHERE)) is None
    assert shortcut_note("mass", {}) is None


def test_features_come_from_the_cache_only_for_the_same_encoder(phantoms):
    paths = sorted(phantoms.glob("train/*/*"))[:3]
    first = Features(tiny.frozen_member(), "float32").of_files(paths)
    again = Features(tiny.frozen_member(), "float32")
    again.of_pixels = None  # it must not be called
    assert torch.equal(again.of_files(paths[::-1]), first.flip(0))
    assert not torch.equal(Features(tiny.frozen_member(seed=1), "float32").of_files(paths), first)


def test_rare_findings_are_kept_when_not_all_images_fit():
    labels = np.zeros((1000, 2), np.float32)
    labels[:600, 0] = labels[-10:, 1] = 1
    order = rarest_first(labels, 0)
    assert sorted(order) == list(range(1000))
    assert labels[order[:60]].sum(0).tolist() == [25, 10]


@pytest.fixture(scope="module", autouse=True)
def short_lessons():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ecam.training.guide._ANATOMY", Schedule(80, 8, 1e-2, 0))
        patch.setattr("ecam.training.guide._LEAST_STEPS", 5)
        patch.setattr("ecam.training.learning_anatomy._MOST_COPIES", 1)
        yield


@pytest.fixture(scope="module")
def guided_run(phantoms, tmp_path_factory):
    return tiny.trained(phantoms, tmp_path_factory.mktemp("guided"), *GUIDED, "+regions.lesion=chest")


def test_every_member_of_a_guided_run_knows_the_anatomy(guided_run):
    ensemble = Ensemble.load(guided_run.ensemble)
    assert [member.spec.focus for member in ensemble.members] == [(Focus(region="chest"),)] * 2
    assert not list(guided_run.path.glob("members/*/second-round"))
    frozen, fine_tuned = (
        tiny.output(member, torch.tensor(phantom(member.spec.size, np.random.default_rng(0), False)[0])[None])
        for member in ensemble.members
    )
    assert frozen.chest[0, 2:4, 1:5].mean() > 0.5 > frozen.chest[0, [0, -1], [0, -1]].max()
    assert fine_tuned.chest.shape == (1, 4, 4)


def test_a_guided_run_sees_no_box_and_resumes_to_the_same_weights(
    guided_run, phantoms, tmp_path, monkeypatch
):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "boxes.csv").unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("ecam.training.rounds.fit_member", lambda *_: 1 / 0)
        tiny.trained(data, tmp_path / "run", *GUIDED, "+regions.lesion=chest")
    monkeypatch.setattr("ecam.training.rounds.fit_guide", None)
    run = tiny.trained(data, tmp_path / "run", *GUIDED, "+regions.lesion=chest")
    sums = [json.loads((one.ensemble / "ensemble.json").read_text())["sha256"] for one in (run, guided_run)]
    assert sums[0] == sums[1]


def test_without_a_chest_or_enough_memory_or_images_training_goes_on_and_says_so(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    for file in data.glob("*/*/*.png"):
        Image.open(file).transpose(Image.Transpose.TRANSPOSE).save(file)
    members = "members=[frozen,test_resnet,{backbone:test_byobnet,least_images:1000}]"
    scores = tiny.trained(data, tmp_path / "run", *GUIDED, members, "frozen.memory_gb=0.00028").scores()
    assert scores["members"] == ["frozen", "test_resnet"]
    assert "test_byobnet is left out, since it needs 1,000 training images." in scores["notes"]
    assert NO_CHEST in scores["notes"]
    assert scores["training"]["frozen"]["images"] == 20


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+regions.mass=heart"], "no finding 'mass'"),
        (["+sensitivity.mass=0.9"], "no finding 'mass'"),
        (["+weights.frozen=/no/such.pt"], "such.pt"),
        (["members=[frozen]", "frozen.encoder=null"], "No member is left"),
    ],
)
def test_mistakes_stop_a_guided_run_before_it_starts(phantoms, tmp_path, overrides, message):
    with pytest.raises(EcamError, match=message):
        tiny.trained(phantoms, tmp_path / "run", *GUIDED, *overrides)
    assert list(tmp_path.iterdir()) == []
