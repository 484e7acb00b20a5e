"""Whether a finding's maps can be trusted, judged on labelled patients. It needs no boxes, but uses any."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ecam.data.catalog import Catalog
from ecam.ensemble.ensemble import Ensemble
from ecam.ensemble.observations import Observations
from ecam.evaluation.bootstrap import Bootstrap
from ecam.evaluation.classification import auroc_of
from ecam.evaluation.control import control_for
from ecam.evaluation.fit_fusion import FEWEST_BOXED
from ecam.evaluation.localisation import ious, locate
from ecam.evaluation.observing import Batch
from ecam.evaluation.truth import boxed_cases
from ecam.fusion.voting import FindingSpec, vote
from ecam.members.contract import Inputs
from ecam.members.streams import in_streams

Checks = dict[str, float]

_MOST_POSITIVES = 200  # whose maps are looked at
_MOST_SWAPS = 20  # pairs of a positive and a negative image
_GRID = 32
_MARGIN = (
    3  # cells round the lungs and the heart that still count as chest: the pleura, the ribs, the diaphragm
)
_BORDER = 4  # cells along each edge that count as outside, where no member knows the chest


def judged(
    spec: FindingSpec,
    index: int,
    ensemble: Ensemble,
    observations: Observations,
    catalog: Catalog,
    rows: Sequence[int],
) -> FindingSpec:
    """The fitted finding with its checks and, if it fails one, its doubt. `rows` hold both classes."""
    labels = catalog.labels[rows, catalog.findings.index(spec.name)]
    positives, negatives = (np.asarray(rows)[labels == label].tolist() for label in (1, 0))
    probability = _probability(spec, index, observations, positives + negatives)
    checks = {"auroc": auroc_of(probability, np.arange(len(probability)) < len(positives))}
    checks |= _of_the_maps(spec, index, ensemble.manifest.cam, observations, catalog, positives)
    if (
        "outside_share" not in spec.checks
    ):  # their training has settled it, so a refit need not find it out again
        checks |= _of_swapped_surroundings(spec, index, ensemble, observations, catalog, positives, negatives)
    return _with_checks(spec, checks)


def judged_on_boxes(
    spec: FindingSpec, index: int, cam: str, observations: Observations, catalog: Catalog, rows: Sequence[int]
) -> FindingSpec:
    """As `judged`, where only the maps have changed. Of the `rows`, those with the finding's boxes are used."""
    boxed = [case.row for case in boxed_cases(catalog, spec.name, rows)]
    return _with_checks(spec, _of_the_maps(spec, index, cam, observations, catalog, boxed))


def _with_checks(spec: FindingSpec, checks: Checks) -> FindingSpec:
    """A check that could not be repeated keeps its earlier result."""
    checks = spec.checks | {key: round(value, 4) for key, value in checks.items()}
    return spec.model_copy(update={"checks": checks, "doubt": doubt_from(checks)})


def doubt_from(checks: Checks) -> str | None:
    """True boxes have the last word where they are clear. Otherwise the maps must pass every check."""
    if checks.get("less_control_low", 0) > 0:
        return None
    if checks.get("auroc", 1) < 0.55:
        return f"the members hardly tell it from its absence (their AUROC is {checks['auroc']:.2f})"
    if checks.get("outside_share", 0) > 0.5 and checks["outside_certainty"] > 2:
        return (
            "the labels can be told from outside the chest, and the members go by that more than by the chest"
        )
    if checks["peaks_in_chest"] < 0.5:
        return f"only {checks['peaks_in_chest']:.0%} of the maps peak inside the chest"
    if checks.get("agreement", 1) < 0.1:  # sound masks of something as small as a nodule agree little more
        return f"the members' masks hardly overlap (their agreement is {checks['agreement']:.2f})"
    if checks.get("less_control_high", 0) < 0:
        return (
            f"its boxes are worse than one fixed box for every image (by {-checks['less_control']:.2f} IoU)"
        )
    return None


def _of_the_maps(
    spec: FindingSpec,
    index: int,
    cam: str,
    observations: Observations,
    catalog: Catalog,
    positives: list[int],
) -> Checks:
    cases, looked_at = boxed_cases(catalog, spec.name, positives), positives[:_MOST_POSITIVES]
    maps = {
        (row, index): observations.maps[cam][row, index] for row in {*looked_at, *(one.row for one in cases)}
    }
    found = locate(maps, index, spec.fusion, spec.weights)
    peaks = [(_chest(observations, row), found[row].peak) for row in looked_at]
    inside = [peak is not None and chest[int(peak[1] * _GRID), int(peak[0] * _GRID)] for chest, peak in peaks]
    checks = {"peaks_in_chest": float(np.mean(inside))}
    if len(spec.weights) > 1:
        checks["agreement"] = float(np.mean([found[row].agreement or 0 for row in looked_at]))
    if len(cases) >= FEWEST_BOXED and (control := control_for(cases, [])):
        lead = Bootstrap([case.patient for case in cases]).mean(ious(found, cases) - ious(control, cases))
        ends = {
            "less_control": lead["value"],
            "less_control_low": lead["low"],
            "less_control_high": lead["high"],
        }
        checks |= {key: value for key, value in ends.items() if value is not None}
    return checks


def _of_swapped_surroundings(
    spec: FindingSpec,
    index: int,
    ensemble: Ensemble,
    observations: Observations,
    catalog: Catalog,
    positives: list[int],
    negatives: list[int],
) -> Checks:
    """A positive and a negative image exchange all that lies outside their chests.

    `outside_share` is the part of their gap in probability that moves with it. `outside_certainty` is how many
    standard errors more of the gap moves than stays.
    """
    random = np.random.default_rng(0)
    pairs = list(
        zip(random.permutation(positives).tolist(), random.permutation(negatives).tolist(), strict=False)
    )

    def gaps(some: Sequence[tuple[int, int]]) -> NDArray[np.float64]:
        """Before and after the exchange."""
        (pair,) = some
        batch = Batch({row: catalog.path(row) for row in pair}, ensemble.sizes, pair)
        chests = (_chest(observations, pair[0]) | _chest(observations, pair[1])).astype(np.float32)
        mixed = {}
        for size, images in batch.images.items():
            own = cv2.resize(chests, (size, size))
            mixed[size] = np.rint(own * images + (1 - own) * images[::-1]).astype(np.uint8)
        swapped = ensemble.observe(pair, Inputs(mixed), batch.appearances, lambda _: {})
        return -np.diff([_probability(spec, index, one, pair) for one in (observations, swapped)])[:, 0]

    before, after = np.array(list(in_streams(gaps, pairs[:_MOST_SWAPS], 1, "Checking the maps"))).T
    error = after.std(ddof=1) / np.sqrt(len(after))
    return {
        "outside_share": float((before - after).mean() / 2 / max(before.mean(), 1e-3)),
        "outside_certainty": float(-after.mean() / max(error, 1e-6)),
    }


def _chest(observations: Observations, row: int) -> NDArray[np.bool_]:
    if row not in observations.chests:
        return np.pad(np.ones((_GRID - 2 * _BORDER,) * 2, bool), _BORDER)
    field = cv2.resize(observations.chests[row], (_GRID, _GRID)) > 0.5
    widening = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _MARGIN + 1,) * 2)
    return cv2.dilate(field.astype(np.uint8), widening) > 0


def _probability(
    spec: FindingSpec, index: int, observations: Observations, rows: Sequence[int]
) -> NDArray[np.float64]:
    return vote(observations.logits_of(rows)[:, :, [index]], [spec]).probability[:, 0]
