"""Choosing each finding's region and form: by its name where that says, and otherwise from the labels."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale
from torch import Tensor

from ecam.members.anatomy import Focus, Region, field_of
from ecam.members.summary import mean_within
from ecam.names import index_of, match_key
from ecam.training.losses import centred

_SIDE = r"\b(left|right)\b"
# The first row that matches a name decides. docs/method.md shows this table.
_BY_NAME = {
    r"cardiomegal|\bheart\b|cardiac (enlarge|silhouette)|pericardial": Focus(region="heart", form="shape"),
    r"mediastin|aort|hernia|fracture|\bribs?\b|clavic|device|\btubes?\b|catheter|pacemaker": Focus(
        region="chest"
    ),
    rf"^(?!.*{_SIDE}).*pneumothora": Focus(region="upper_lungs"),
    r"^(?!.*mass).*(nodule|granuloma|lesion)": Focus(form="spot"),
    r"pneumo|opacit|consolid|infiltrat|edema|effusion|atelect|mass|emphysema|fibros|pleura|lung|covid|tuberc": Focus(),
}

# Leads in AUROC that settle a question.
_HEART_LEAD, _SIDE_LEAD, _OUTSIDE_LEAD = 0.04, 0.1, 0.03
_TELLS = 0.65  # a lower AUROC may be chance
_LEAST_OF_A_CLASS = 10

Aurocs = dict[str, float]  # of one finding, by zone


def names_a_side(finding: str) -> bool:
    return bool(re.search(_SIDE, match_key(finding)))


def zones_of(fields: Tensor) -> dict[str, Tensor]:
    """The zones that are compared, each (images, rows, columns)."""
    lungs, heart = field_of(fields, "lungs"), field_of(fields, "heart")
    return {
        "heart_border": lungs * heart,
        "outer_lungs": lungs * (1 - heart),
        "right_lung": field_of(fields, "right_lung"),
        "left_lung": field_of(fields, "left_lung"),
        "outside": 1 - field_of(fields, "chest"),
    }


def probe_zones(features: Tensor, fields: Tensor, labels: NDArray[np.float32]) -> list[Aurocs]:
    """How well each zone alone tells each finding: the cross-validated AUROC of a line through its mean features.

    A finding with too few images of either class gets no figures.
    """
    aurocs: list[Aurocs] = [{} for _ in labels.T]
    known = ~np.isnan(labels)
    enough = np.minimum((labels == 0).sum(0), (labels == 1).sum(0)) >= _LEAST_OF_A_CLASS
    for zone, weights in zones_of(fields).items() if enough.any() else ():
        chunks = zip(features.split(64), weights.split(64), strict=True)
        means = torch.cat([mean_within(some.float(), field) for some, field in chunks])
        line, folds = Ridge(alpha=features.shape[1]), KFold(10, shuffle=True, random_state=0)
        guesses = cross_val_predict(line, scale(means.double().numpy()), centred(labels), cv=folds)
        for finding in np.flatnonzero(enough):
            rows = known[:, finding]
            guess = guesses.reshape(labels.shape)[rows, finding]
            aurocs[finding][zone] = round(float(roc_auc_score(labels[rows, finding], guess)), 3)
    return aurocs


def choose_focus(finding: str, aurocs: Aurocs) -> Focus:
    """Even a name with "left" or "right" takes its side from the labels, since data sets differ in whose they mean."""
    named = next((focus for words, focus in _BY_NAME.items() if re.search(words, match_key(finding))), None)
    focus = named or Focus()
    if focus.region != "lungs" or not aurocs:
        return focus
    sides: list[Region] = ["right_lung", "left_lung"]
    worse, better = sorted(sides, key=aurocs.__getitem__)
    if names_a_side(finding):
        return Focus(region=better, form=focus.form) if _leads(aurocs, better, worse, 0.02) else focus
    # The heart's border is mostly beside the left lung, so a finding there must beat that whole lung as well.
    beats_the_lung = aurocs["heart_border"] >= aurocs[better] - 0.01
    if not named and beats_the_lung and _leads(aurocs, "heart_border", "outer_lungs", _HEART_LEAD):
        return Focus(region="heart", form="shape")
    return Focus(region=better, form=focus.form) if _leads(aurocs, better, worse, _SIDE_LEAD) else focus


def asked_focus(regions: Mapping[str, Region], findings: Sequence[str]) -> dict[int, Focus]:
    """By the finding's place, what the user has set."""
    return {
        index_of(name, findings): Focus(region=region, form="shape" if region == "heart" else "texture")
        for name, region in regions.items()
    }


def shortcut_note(finding: str, aurocs: Aurocs) -> str | None:
    inside = max((zone for zone in aurocs if zone != "outside"), key=aurocs.__getitem__, default=None)
    if inside is None or not _leads(aurocs, "outside", inside, _OUTSIDE_LEAD):
        return None
    return (
        f"The labels of {finding} can be told from outside the chest (AUROC {aurocs['outside']:.2f}) better than "
        f"from inside it ({aurocs[inside]:.2f}). Look for a mark, a border or a source that goes with the label."
    )


def _leads(aurocs: Aurocs, zone: str, other: str, lead: float) -> bool:
    return aurocs[zone] >= max(aurocs[other] + lead, _TELLS)
