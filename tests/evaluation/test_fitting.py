from dataclasses import replace

import numpy as np
import pytest

from ecam.evaluation.control import control_for, shuffled_iou
from ecam.evaluation.fit_fusion import fit_fusion
from ecam.evaluation.fit_voting import fit_decision, fit_voter
from ecam.evaluation.fitting import fit
from ecam.evaluation.observing import Observer
from ecam.evaluation.truth import Case, mean_iou
from ecam.fusion.fuse import PAPER, regions_of
from ecam.fusion.regions import edges_of
from ecam.fusion.voting import FindingSpec, OperatingPoint, Voter, sigmoid, vote
from tests import tiny

A, B = [0.25, 0.25, 0.5, 0.5], [0.5, 0.5, 0.75, 1.0]


def cases(boxes, patients=None):
    return [
        Case(row, str(patients[row] if patients else row), 64, 64, np.array([box]))
        for row, box in enumerate(boxes)
    ]


def test_the_control_is_the_usual_box_of_the_validation_patients():
    (control,) = control_for(cases([B]), cases([A, A, A, B])).values()
    assert edges_of(control.regions).tolist() == [A]


def test_without_validation_boxes_no_patient_sees_their_own():
    control = control_for(cases([A, A, A, B], patients=[1, 1, 1, 2]), [])
    assert [edges_of(control[row].regions).tolist() for row in range(4)] == [[B], [B], [B], [A]]
    assert control_for(cases([A, A], patients=[1, 1]), []) == {}


def test_shuffled_boxes_are_never_an_images_own():
    assert shuffled_iou([np.array([A]), np.array([B])], cases([A, B])).tolist() == [0, 0]


def pyramids(count):
    """Maps that fall from 1 to 0 over 16 cells around a random centre; and the centres in 0..1."""
    centres = np.random.default_rng(0).integers(20, 44, (count, 2))
    away = np.abs(np.arange(64) + 0.5 - centres[:, :, None])
    return (1 - np.maximum(away[:, 0, None, :], away[:, 1, :, None]) / 16).clip(0)[:, None], centres / 64


def test_the_cut_is_fitted_only_when_asked():
    maps, centres = pyramids(5)
    truth = cases([[*(centre - 4 / 64), *(centre + 4 / 64)] for centre in centres])
    assert fit_fusion(maps, truth, PAPER, [1], ["cut"]) == PAPER.model_copy(update={"cut": 0.75})
    assert fit_fusion(maps, truth, PAPER, [1], []) == PAPER


def test_adjustment_learns_a_steady_error():
    maps, centres = pyramids(30)
    truth = cases([[x - 0.2, y, x + 0.2, y + 0.2] for x, y in centres])
    fitted = fit_fusion(maps, truth, PAPER, [1], ["adjustment"])
    assert mean_iou(regions_of(maps, fitted, [1]), truth) > 0.99


@pytest.mark.parametrize(("larger", "adjusted"), [(17, False), (27, True)])
def test_an_adjustment_must_win_by_more_than_chance(larger, adjusted):
    maps, centres = pyramids(30)
    sizes = np.where(np.arange(30) < larger, 11, 8) / 64  # the cut gives 8
    truth = cases([[*(c - s), *(c + s)] for c, s in zip(centres, sizes, strict=True)])
    assert bool(fit_fusion(maps, truth, PAPER, [1], ["adjustment"]).adjustment) == adjusted


def test_the_given_cut_stays_unless_another_is_better_by_a_margin():
    maps, centres = pyramids(400)
    for smaller, cut in ((201, 0.5), (240, 0.75)):
        sizes = np.where(np.arange(400) < smaller, 4, 8) / 64
        truth = cases([[*(c - s), *(c + s)] for c, s in zip(centres, sizes, strict=True)])
        assert fit_fusion(maps, truth, PAPER, [1], ["cut"]).cut == cut


def test_a_rule_does_not_win_by_what_the_adjustment_would_mend():
    maps, centres = pyramids(30)
    maps = np.concatenate([maps, (2 * maps - 1).clip(0)], 1)
    truth = cases([[*(centre - 4 / 64), *(centre + 4 / 64)] for centre in centres])
    start = PAPER.model_copy(update={"rule": "mean"})
    assert fit_fusion(maps, truth, start, [1, 1], ["rule"]).rule != "mean"
    assert fit_fusion(maps, truth, start, [1, 1], ["rule", "adjustment"]).rule == "mean"


def test_calibration_recovers_the_true_line():
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, 20_000).astype(np.float32)
    positive = random.random(20_000) < sigmoid(0.5 * logits - 2)
    assert fit_voter(logits, positive).calibration == pytest.approx((0.5, -2), abs=0.08)


def test_the_threshold_falls_between_classes_that_do_not_overlap():
    voter = fit_voter(np.array([3, 4, 6, 7], np.float32), np.array([0, 0, 1, 1], bool))
    slope, offset = voter.calibration
    assert sigmoid(np.array(slope * 5 + offset)) == pytest.approx(voter.threshold, abs=0.01)


def decided(logits, labels, **settings):
    """A finding fitted on logits (images, members), and its verdict on them."""
    logits, voters = np.array(logits, np.float32), (Voter(),) * len(logits[0])
    spec = FindingSpec(name="a", voters=voters, fusion=PAPER, unfitted_fusion=PAPER, **settings)
    spec = fit_decision(spec, logits, np.array(labels, np.float32), range(len(labels)))
    return spec, vote(logits[..., None], [spec])


def test_a_member_that_is_worse_than_chance_abstains():
    labels = np.array([0, 1] * 10 + [np.nan])
    right = np.nan_to_num(labels) * 4 - 2
    spec, verdict = decided(np.stack([right, -right, -right], 1), labels)
    assert [voter.abstains for voter in spec.voters] == [False, True, True]
    assert verdict.present[:20, 0].tolist() == (labels[:20] == 1).tolist()
    np.testing.assert_allclose(verdict.probability, verdict.member_probabilities[:, 0])
    assert not decided(-right[:, None], labels)[1].present.any()


def test_a_weak_member_does_not_vote_for_every_image():
    assert not decided(np.arange(12)[:, None], [1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 1, 1])[1].present.all()


@pytest.mark.parametrize(("aim", "rate"), [("sensitivity", "recall"), ("specificity", "specificity")])
@pytest.mark.parametrize("level", [0.5, 0.9, 1.0])
def test_the_operating_point_is_met_and_no_more(aim, rate, level):
    labels = np.repeat([0, 1], 50)
    logits = np.random.default_rng(0).normal(labels[:, None], 1, (100, 3))
    spec, _ = decided(logits, labels, operating_point=OperatingPoint(**{aim: level}))
    assert spec.expected[rate]["value"] == pytest.approx(level)


@pytest.mark.parametrize(("boxes", "positives"), [(1, 4), (9, 10), (10, 10)])
def test_nothing_is_fitted_on_too_few(finished_run, boxes, positives):
    catalog, ensemble = finished_run.catalog(), tiny.ensemble(findings=["lesion"])
    ensemble.manifest = ensemble.manifest.model_copy(update={"fit_on_boxes": ("cut",)})
    sick, healthy = (
        [row for row in catalog.rows("val") if catalog.labels[row, 0] == label] for label in (1, 0)
    )
    catalog = replace(catalog, boxes=catalog.boxes[catalog.boxes["row"].isin(sick[:boxes])])
    rows = sick[:positives] + healthy
    observations = Observer(catalog, rows).observe_rows(ensemble, rows, "fitting")
    (spec,) = fit(ensemble, observations, catalog, rows).findings
    assert (spec.fitted_on, spec.voters[0].calibrated) == (10 if boxes == 10 else 0, positives > 4)
    assert boxes == 10 or spec.fusion == spec.unfitted_fusion


def test_fits_that_share_what_is_known_give_the_same_fusions():
    maps, centres = pyramids(12)
    sizes = np.repeat([2, 10], 6) / 64
    truth, known = cases([[*(c - s), *(c + s)] for c, s in zip(centres, sizes, strict=True)]), {}
    for some in (slice(0, 8), slice(4, 12), slice(0, 12)):
        alone = fit_fusion(maps[some], truth[some], PAPER, [1], ["cut"])
        assert fit_fusion(maps[some], truth[some], PAPER, [1], ["cut"], known) == alone
