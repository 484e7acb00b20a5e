import numpy as np
import pytest

from ecam.outputs.report.curves import Labelled


def curves(*cases):
    labelled = Labelled()
    labelled.add({"image": "a", "error": "unreadable"})
    for probability, present, label in cases:
        labelled.add(
            {"findings": [{"name": "mass", "probability": probability, "present": present, "label": label}]}
        )
    return list(labelled.curves())


def test_a_case_worked_by_hand():
    (found,) = curves(
        (1.0, True, True), (0.92, True, False), (0.6, True, True), (0.1, False, False), (0.5, True, None)
    )
    assert (found.positives, found.negatives, found.auroc, found.vote) == (2, 2, 0.75, (0.5, 1.0))
    assert found.roc == [(0, 0), (0, 0.5), (0.5, 0.5), (0.5, 1), (1, 1)]
    assert np.array(found.calibration) == pytest.approx(np.array([(0.1, 0, 1), (0.6, 1, 1), (0.96, 0.5, 2)]))


def test_one_class_has_no_roc_and_no_labels_have_no_curves():
    (found,) = curves((0.9, True, True))
    assert (found.auroc, found.roc, found.vote) == (None, [], None)
    assert curves((0.9, True, None)) == []
