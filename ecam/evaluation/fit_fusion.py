"""What is fitted on validation boxes: the cut and, with enough boxes, the rule and the boxes' adjustment."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from ecam.evaluation.metrics import pairwise_iou
from ecam.evaluation.truth import Case, each_iou, folds, mean_iou
from ecam.fusion.fuse import Fusion, SlopeAndOffset, adjust, centre_and_size, regions_of
from ecam.fusion.presets import Fittable
from ecam.fusion.regions import Region, edges_of
from ecam.fusion.rules import RULES

Overlaps = dict[
    tuple[Fusion, tuple[float, ...]], dict[int, float]
]  # by a fusion and its weights, each row's IoU

Scored = tuple[NDArray[np.float64], Fusion]  # a fusion, after its IoU on each case

CUTS = [step / 20 for step in range(1, 20)]
FEWEST_BOXED = 10  # images, for the cut
ENOUGH = 20  # boxed images, for anything but the cut
# A departure from the given fusion must win by this much IoU and, but for the cut, by this many standard errors.
# One that wins by less is fitted to these very boxes, and costs more at another hospital than it gains here.
_MARGIN, _CERTAINTY = 0.005, 1.64
_LUCK = 0.15  # of IoU, over the root of the number of images


def fittable(parts: Collection[Fittable], boxed: int) -> tuple[Fittable, ...]:
    """Those of the `parts` that this many boxed images are enough to fit."""
    return tuple(part for part in parts if boxed >= (FEWEST_BOXED if part == "cut" else ENOUGH))


def fit_fusion(
    maps: NDArray[np.float32],
    cases: Sequence[Case],
    start: Fusion,
    weights: Sequence[float],
    fit: Collection[Fittable],
    known: Overlaps | None = None,
) -> Fusion:
    """`maps` is (cases, members, rows, columns). Only the parts of `start` named in `fit` may change.

    Fits on the same maps, such as those of a cross-validation, can share what is `known`.
    """
    overlaps = {} if known is None else known

    def scored(fusion: Fusion) -> Scored:
        own = overlaps.setdefault((fusion, tuple(weights) if fusion.rule == "weighted" else ()), {})
        if new := [place for place, case in enumerate(cases) if case.row not in own]:
            found = regions_of(maps if len(new) == len(cases) else maps[new], fusion, weights)
            some = [cases[place] for place in new]
            own.update(zip((case.row for case in some), each_iou(found, some).tolist(), strict=True))
        return np.array([own[case.row] for case in cases]), fusion

    cuts = sorted(CUTS, key=lambda cut: abs(cut - start.cut)) if "cut" in fit else [start.cut]

    def at_best_cut(fusion: Fusion) -> Scored:
        choices = [scored(fusion.model_copy(update={"cut": cut})) for cut in cuts]
        return _better(choices[0], choices, certainty=0)

    def adjusted(held: Scored) -> Scored:
        if "adjustment" not in fit:
            return held
        near = [held[1].model_copy(update={"cut": cut}) for cut in cuts if abs(cut - held[1].cut) < 0.16]
        return _better(held, [_adjusted(maps, cases, fusion, weights) for fusion in near])

    best = given = at_best_cut(start)
    others = {"rule": list(RULES) if maps.shape[1] > 1 else [], "regions": ["one", "each"]}
    for part in ("regions", "rule"):
        if part in fit:
            values = [value for value in others[part] if value != getattr(start, part)]
            best = _better(best, [at_best_cut(best[1].model_copy(update={part: value})) for value in values])
    # A rule may lead only by a size or a shift that the adjustment would have given to any rule.
    return _better(adjusted(given), [] if best is given else [adjusted(best)])[1]


def fit_shares(
    maps: NDArray[np.float32], cases: Sequence[Case], start: Fusion, taught: Collection[int]
) -> tuple[Fusion, Fusion]:
    """For maps of which some were taught with boxes: the fusion to start from, and the fitted one.

    The taught maps are chances, so they are cut at a half. They count for half of the mean, which does better than
    they do alone, unless the other maps are clearly in the way.
    """
    is_taught, ones = np.isin(range(maps.shape[1]), list(taught)), [1.0] * maps.shape[1]

    def with_share(share: float) -> Fusion:
        shares = np.where(is_taught, share / is_taught.sum(), (1 - share) / max(1, (~is_taught).sum()))
        return start.model_copy(
            update={"rule": "mean", "cut": 0.5, "adjustment": None, "shares": tuple(shares.tolist())}
        )

    def scored(fusion: Fusion) -> tuple[float, Fusion]:
        return mean_iou(regions_of(maps, fusion, ones), cases), fusion

    held = scored(with_share(0.5))
    rival = max(
        (scored(fit_fusion(maps, cases, with_share(one), ones, ["cut"])) for one in (0.5, 1.0)),
        key=lambda one: one[0],
    )
    # The best of many choices on a few dozen images leads by chance alone.
    return held[1], rival[1] if rival[0] > held[0] + _LUCK / len(cases) ** 0.5 else held[1]


def _better(held: Scored, rivals: list[Scored], certainty: float = _CERTAINTY) -> Scored:
    rival = max([held, *rivals], key=lambda one: one[0].mean())
    gains = rival[0] - held[0]
    return rival if gains.mean() > max(_MARGIN, certainty * gains.std() / len(gains) ** 0.5) else held


def _adjusted(
    maps: NDArray[np.float32], cases: Sequence[Case], fusion: Fusion, weights: Sequence[float]
) -> Scored:
    """The fusion with an adjustment, and its IoU on patients that the adjustment was not fitted on."""
    found = regions_of(maps, fusion, weights)
    moved: list[list[Region]] = [[] for _ in cases]
    for fit, score in folds([case.patient for case in cases]):
        lines = _fit_lines([found[place] for place in fit], [cases[place] for place in fit])
        for place in score:
            moved[place] = [adjust(region, lines) for region in found[place]]
    return each_iou(moved, cases), fusion.model_copy(update={"adjustment": _fit_lines(found, cases)})


def _fit_lines(found: Sequence[Sequence[Region]], cases: Sequence[Case]) -> tuple[SlopeAndOffset, ...]:
    """Least squares over pairs of a predicted and a true box that overlap each other best."""
    pairs = []
    for regions, case in zip(found, cases, strict=True):
        if regions:
            edges = edges_of(regions)
            overlaps = pairwise_iou(edges, case.boxes)
            for ours, theirs in enumerate(overlaps.argmax(1)):
                if overlaps[:, theirs].argmax() == ours and overlaps[ours, theirs] > 0.2:
                    pairs.append((edges[ours], case.boxes[theirs]))
    if len(pairs) < ENOUGH // 2:
        return ((1.0, 0.0),) * 4
    predicted, true = centre_and_size(np.array(pairs)).transpose(1, 0, 2)
    spread = predicted - predicted.mean(0)
    # A falling line would put the box on the wrong side, and a steep one would blow up noise.
    slopes = ((spread * true).sum(0) / ((spread**2).sum(0) + 1e-9)).clip(0, 1.5)
    return tuple(zip(slopes.tolist(), (true.mean(0) - slopes * predicted.mean(0)).tolist(), strict=True))
