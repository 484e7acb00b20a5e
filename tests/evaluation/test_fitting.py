import numpy as np
import pytest
import torch

from ecam.ensemble.manifest import Voter
from ecam.ensemble.voting import sigmoid
from ecam.evaluation.control import control_for, shuffled_iou
from ecam.evaluation.fit_fusion import fit_fusion
from ecam.evaluation.fit_voting import fit_voter
from ecam.evaluation.truth import Case, mean_iou
from ecam.fusion.fuse import PAPER, regions_of
from ecam.fusion.regions import edges_of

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
    centres = torch.randint(20, 44, (count, 2), generator=torch.Generator().manual_seed(0))
    away = (torch.arange(64) + 0.5 - centres[:, :, None]).abs()
    return (1 - torch.maximum(away[:, 0, None, :], away[:, 1, :, None]) / 16).clamp(min=0)[
        :, None
    ], centres.numpy() / 64


def test_the_cut_is_fitted_only_when_asked():
    maps, centres = pyramids(5)
    truth = cases([[*(centre - 4 / 64), *(centre + 4 / 64)] for centre in centres])
    assert fit_fusion(maps, truth, PAPER, [1], ["cut", "adjustment"]) == PAPER.model_copy(
        update={"cut": 0.75}
    )
    assert fit_fusion(maps, truth, PAPER, [1], []) == PAPER


def test_adjustment_learns_a_steady_error():
    maps, centres = pyramids(30)
    truth = cases([[x - 0.2, y, x + 0.2, y + 0.2] for x, y in centres])
    fitted = fit_fusion(maps, truth, PAPER, [1], ["adjustment"])
    assert mean_iou(regions_of(maps, fitted, [1]), truth) > 0.99


def test_a_rule_does_not_win_by_what_the_adjustment_would_mend():
    maps, centres = pyramids(30)
    maps = torch.cat([maps, (2 * maps - 1).clamp(min=0)], 1)
    truth = cases([[*(centre - 4 / 64), *(centre + 4 / 64)] for centre in centres])
    start = PAPER.model_copy(update={"rule": "mean"})
    assert fit_fusion(maps, truth, start, [1, 1], ["rule"]).rule != "mean"
    assert fit_fusion(maps, truth, start, [1, 1], ["rule", "adjustment"]).rule == "mean"


def test_calibration_recovers_the_true_line():
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, 20_000).astype(np.float32)
    labels = (random.random(20_000) < sigmoid(0.5 * logits - 2)).astype(np.float32)
    labels[::10] = np.nan
    assert fit_voter(logits, labels).calibration == pytest.approx((0.5, -2), abs=0.08)


def test_the_threshold_falls_between_classes_that_do_not_overlap():
    voter = fit_voter(np.array([3, 4, 6, 7], np.float32), np.array([0, 0, 1, 1], np.float32))
    slope, offset = voter.calibration
    assert sigmoid(np.array(slope * 5 + offset)) == pytest.approx(voter.threshold, abs=0.01)
    assert fit_voter(np.ones(3, np.float32), np.zeros(3, np.float32)) == Voter()
