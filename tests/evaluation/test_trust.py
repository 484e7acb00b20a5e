"""The rule, on members whose behaviour is known by construction."""

import numpy as np
import pytest
from PIL import Image

import ecam
from ecam.data.loading import load_for_scoring
from ecam.data.settings import DataSettings
from ecam.ensemble.manifest import Manifest
from ecam.evaluation.fitting import fit
from ecam.evaluation.observing import Observer
from ecam.evaluation.trust import doubt_from
from ecam.fusion.presets import fusion_named
from ecam.members.contract import Member, MemberOutput, MemberSpec

LESION, CORNER, ELSEWHERE = np.s_[24:40, 16:32], np.s_[:6, :6], np.s_[24:40, 40:54]


class Watcher(Member):
    """It goes by the brightness of one place, and its map marks another."""

    def __init__(self, name, reads, marks):
        self.spec, self.reads = MemberSpec(kind="watcher", name=name, size=64, findings=["lesion"]), reads
        self.map = np.zeros((64, 64), np.float32)
        self.map[marks] = 1

    def runner(self, device, precision):
        def run(inputs):
            images = inputs.by_size[64].astype(np.float32)
            logits = np.array([[image[self.reads].mean() / 30 - 5] for image in images], np.float32)
            return MemberOutput(
                logits, images[:, 0], lambda _, some, __: np.tile(self.map, (len(some), 1, 1, 1))
            )

        return run

    def has_map(self, method):
        return True

    restored = stored = fits_float16 = randomised = None


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Every positive has a bright lesion, and nine in ten a mark in the corner."""
    root, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for number in range(40):
        pixels, sick = random.integers(60, 140, (64, 64), np.uint8), number < 20
        pixels[LESION] += np.uint8(100 * sick)
        pixels[CORNER] += np.uint8(100 * (number < 18))
        folder = root / ("lesion" if sick else "normal")
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return load_for_scoring(DataSettings(root=root))


def fitted(study, places, fusion="default"):
    members = [Watcher(f"member {number}", *own) for number, own in enumerate(places)]
    manifest = Manifest.unfitted([member.spec for member in members], "cam", fusion_named(fusion))
    ensemble, rows = ecam.Ensemble(manifest, members, device="cpu"), list(range(40))
    ensemble.manifest = fit(
        ensemble, Observer(study, rows).observe_rows(ensemble, rows, "fitting"), study, rows
    )
    return ensemble


@pytest.mark.parametrize(
    ("places", "doubt"),
    [
        ([(CORNER, LESION)] * 2, "told from outside the chest, and the members go by that"),
        ([(LESION, CORNER)] * 2, "0% of the maps peak inside the chest"),
        ([(LESION, LESION), (LESION, ELSEWHERE)], "hardly overlap"),
    ],
)
def test_a_finding_that_fails_gets_its_probability_and_boxes_only_on_request(study, places, doubt):
    ensemble = fitted(study, places)
    unasked, asked = (ensemble.explain(study.path(0), named)["lesion"] for named in ((), "lesion"))
    assert (unasked.present, unasked.boxes, unasked.probability) == (True, (), asked.probability)
    assert asked.boxes
    for text in (unasked.to_dict()["note"], asked.note, ensemble.card):
        assert doubt in text


def test_members_that_go_by_the_lesion_keep_their_boxes_although_the_mark_is_there(study):
    finding = fitted(study, [(LESION, LESION)] * 2).explain(study.path(0))["lesion"]
    assert (finding.note, [(box.x, box.y) for box in finding.boxes]) == (None, [(16, 24)])


def test_the_papers_method_draws_every_box(study):
    assert fitted(study, [(CORNER, CORNER)] * 2, "paper").explain(study.path(0))["lesion"].boxes


def test_true_boxes_have_the_last_word_where_they_are_clear():
    good = {"auroc": 0.9, "outside_share": 0, "outside_certainty": -5, "peaks_in_chest": 1, "agreement": 0.6}
    worse, unclear, better = (
        {"less_control": lead, "less_control_low": lead - 0.05, "less_control_high": lead + 0.05}
        for lead in (-0.1, 0, 0.1)
    )
    assert "worse than one fixed box" in doubt_from(good | worse)
    assert doubt_from(good | unclear) is None
    assert doubt_from(good | {"agreement": 0.03} | better) is None
    assert "hardly overlap" in doubt_from(good | {"agreement": 0.03})
    assert doubt_from(good | {"agreement": 0.13}) is None  # as for nodules
    assert "hardly tell" in doubt_from(good | {"auroc": 0.5})
