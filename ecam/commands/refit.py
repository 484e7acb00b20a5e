"""`ecam refit`: fit an ensemble to the user's own labelled images, without training its networks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ecam.data.catalog import Catalog
from ecam.data.corrections import load_corrected
from ecam.data.loading import load_for_scoring
from ecam.data.seen import Seen
from ecam.data.settings import DataSettings
from ecam.ensemble.card import card_scores
from ecam.ensemble.ensemble import Ensemble
from ecam.ensemble.manifest import Manifest
from ecam.ensemble.observations import Observations
from ecam.ensemble.storage import require_free
from ecam.errors import EcamError
from ecam.estimates import shown
from ecam.evaluation.cross_validation import before_and_after
from ecam.evaluation.fit_fusion import FEWEST_BOXED
from ecam.evaluation.fitting import Scope, fit, fit_findings, scopes_for
from ecam.evaluation.observing import Observer, labels_of
from ecam.evaluation.operating_points import Aim, with_operating_points
from ecam.evaluation.truth import boxed_cases
from ecam.fusion.voting import FindingSpec
from ecam.images.looks import FEWEST_IMAGES
from ecam.outputs.terminal import print_tables
from ecam.tables import Table
from ecam.wording import count, ran_on

_FEWEST_TO_REPLACE = (
    10  # images of each class: more than in training, since a fit that already works is at stake
)

_ROWS = {"before": "before", "ensemble": "after", "control": "fixed-box control"}
_COLUMNS = {
    "classification": {
        "balanced_accuracy": "Balanced accuracy",
        "recall": "Sensitivity",
        "specificity": "Specificity",
        "auroc": "AUROC",
        "calibration_error": "Calibration error",
    },
    "localisation": {"iou": "IoU", "iou_shuffled": "IoU, shuffled", "hit_rate": "Hit rate"},
}


def refit(
    folder: Path,
    data: DataSettings,
    out: Path,
    *,
    sensitivity: Aim = None,
    specificity: Aim = None,
    corrections: Path | None = None,
    teach: bool = False,
    device: str = "auto",
    precision: str = "auto",
    trust_code: bool = False,
) -> dict[str, Any]:
    """Returns the scores before and after."""
    require_free(out)
    if out.resolve().is_relative_to(folder.resolve()):
        raise EcamError(f"{out} is inside the old ensemble, which is never changed. Choose another --out.")
    ensemble = Ensemble.load(folder, device=device, precision=precision, trust_code=trust_code)
    old, earlier_scores = ensemble.manifest, (ensemble.scores or {}).get("findings", {})
    wished = with_operating_points(old, sensitivity, specificity)
    data = data.model_copy(update={"findings": list(ensemble.findings)})
    catalog = load_corrected(data, corrections) if corrections else load_for_scoring(data)
    usable, rows, notes = _rows_to_use(ensemble, catalog)
    boxed = {}
    if teach:
        from ecam.training import teaching  # it needs torch

        boxed = teaching.teachable(ensemble, catalog, usable)
    elif not rows:
        raise EcamError(f"No image is left to refit on. {' '.join(notes)}")
    taught_rows = sorted({case.row for cases in boxed.values() for case in cases})

    observed = sorted({*rows, *taught_rows})
    observations = Observer(catalog, observed).observe_rows(ensemble, observed, "fitting")
    scores: dict[str, Any] = {}
    if rows:
        scores, kept = _refit(
            ensemble, wished, observations, _without_taught_boxes(catalog, ensemble, boxed), rows
        )
        notes += kept
    if boxed:
        taught = teaching.teach(ensemble, observations, catalog, usable, boxed)
        ensemble = teaching.taught_ensemble(ensemble, taught, catalog, taught_rows)
        for name, own in taught.scores.items():
            earlier = scores.get(name, {"images": own["images"], "positives": own["positives"], "gains": {}})
            gains = earlier["gains"] | {key: gain for key, gain in own["gains"].items() if key == "iou"}
            scores[name] = earlier | {
                "boxed": own["boxed"],
                "localisation": own["localisation"],
                "gains": gains,
            }

    changed = [
        new.name
        for new, was in zip(ensemble.manifest.findings, old.findings, strict=True)
        if _answers_differ(new, was)
    ]
    if not changed:
        notes.append("No finding could be refitted, so each answers as before.")
    own_scores = card_scores(
        {"findings": {name: scores[name] for name in changed if name in scores}},
        "of a refit, cross-validated",
    )
    ensemble.scores = {"findings": earlier_scores | own_scores["findings"]}
    ensemble.seen = (Seen.from_text(ensemble.seen) | Seen.of(catalog, usable if teach else rows)).to_text()
    ensemble.only_fitted = (Seen.from_text(ensemble.only_fitted) | Seen.of(catalog, rows)).to_text()
    ensemble.save(out)
    notes += [*ensemble.manifest.warnings, *ensemble.manifest.doubts]
    tables = [table for name, own in scores.items() for table in _tables(name, own)]
    print_tables(tables, [*catalog.notes, *notes])
    print(f"\n{ran_on(ensemble.device, ensemble.precision)}\nEnsemble: {out}")
    return scores


def _refit(
    ensemble: Ensemble, wished: Manifest, observations: Observations, catalog: Catalog, rows: list[int]
) -> tuple[dict[str, Any], list[str]]:
    """Give the ensemble its new manifest. Returns the scores, and why some things keep their old fit."""
    old = ensemble.manifest
    scopes = scopes_for(old, catalog, rows, _FEWEST_TO_REPLACE)
    notes = _too_few(old, catalog, rows, scopes, len(observations.embeddings))
    votes_alone = [scope._replace(fusion=()) for scope in scopes]
    for index, spec in enumerate(fit_findings(old, observations, catalog, rows, votes_alone)):
        if scopes[index].votes and spec.all_abstain:
            scopes[index] = scopes[index]._replace(votes=False)
            notes.append(
                f"{spec.name} keeps its old calibration and thresholds: on these images no member does better than "
                "chance. If they are only the ensemble's mistakes, label the cases that it got right too."
            )
    start = [
        new if scope.votes else was
        for new, was, scope in zip(wished.findings, old.findings, scopes, strict=True)
    ]
    ensemble.manifest = old.model_copy(update={"findings": tuple(start)})

    def on_a_fold(fitted: list[int], scored: list[int]) -> tuple[Sequence[FindingSpec], Observations]:
        return fit_findings(ensemble.manifest, observations, catalog, fitted, scopes), observations

    scores = before_and_after(old.findings, old.cam, observations, catalog, rows, on_a_fold)
    for index, spec in enumerate(old.findings):
        if (
            scopes[index].fusion
            and spec.name in scores
            and (gain := scores[spec.name]["gains"]["iou"]["value"]) <= 0
        ):
            scopes[index] = scopes[index]._replace(fusion=())
            notes.append(
                f"{spec.name} keeps its old fusion: a new one did no better ({gain:+.3f} IoU, cross-validated)."
            )
            localisation = scores[spec.name]["localisation"]
            localisation["ensemble"] = localisation["before"]
            del scores[spec.name]["gains"]["iou"]
    ensemble.manifest = fit(ensemble, observations, catalog, rows, "refitted", scopes)
    return scores, notes


def _answers_differ(new: FindingSpec, old: FindingSpec) -> bool:
    return new.model_dump(exclude={"checks", "doubt"}) != old.model_dump(exclude={"checks", "doubt"})


def _rows_to_use(ensemble: Ensemble, catalog: Catalog) -> tuple[list[int], list[int], list[str]]:
    """Those outside a test split; those among them to fit on; and notes on the rest.

    Patients whom the members were trained on look too easy to them, so only teaching uses those.
    """
    splits, patients = catalog.images["split"], catalog.images["patient"]
    in_test = patients.isin(patients[splits == "test"]).to_numpy()
    # By their images alone, since another hospital may give its patients the same ids.
    seen, only_fitted = (
        Seen.from_text(text).images(catalog) for text in (ensemble.seen, ensemble.only_fitted)
    )
    trained = patients.isin(patients[seen & ~only_fitted]).to_numpy(copy=True)
    if not any(use.step == "trained" for use in ensemble.manifest.history):  # it cannot tell the two apart
        trained &= (splits != "val").to_numpy()
    left_out = {
        "of the test split's patients left out": int(in_test.sum()),
        "of patients whom the members were trained on left out of the fitting": int(
            (trained & ~in_test).sum()
        ),
    }
    notes = [f"{count(number, 'image')} {fate}." for fate, number in left_out.items() if number]
    return np.flatnonzero(~in_test).tolist(), np.flatnonzero(~in_test & ~trained).tolist(), notes


def _without_taught_boxes(catalog: Catalog, ensemble: Ensemble, being_taught: Collection[str]) -> Catalog:
    """Maps fit the boxes that they were trained on too well for a fusion to be fitted or scored on those."""
    findings, seen = catalog.boxes["finding"], Seen.from_text(ensemble.seen)
    taught = findings.isin(being_taught)
    if earlier := [spec.name for spec in ensemble.manifest.findings if spec.taught_boxes]:
        taught |= findings.isin(earlier) & seen.images(catalog)[catalog.boxes["row"]]
    return replace(catalog, boxes=catalog.boxes[~taught])


def _too_few(
    manifest: Manifest, catalog: Catalog, rows: list[int], scopes: list[Scope], images: int
) -> list[str]:
    """What there are too few cases for, and how many it needs."""
    notes, names = [], manifest.finding_names
    for name, labels, scope in zip(names, labels_of(catalog, rows, names).T, scopes, strict=True):
        if name in catalog.findings and not scope.votes:
            notes.append(
                f"{name} keeps its old calibration and thresholds: it has {(labels == 1).sum()} positive and "
                f"{(labels == 0).sum()} negative images, and needs {_FEWEST_TO_REPLACE} of each."
            )
        if 0 < (boxed := len(boxed_cases(catalog, name, rows))) < FEWEST_BOXED:
            notes.append(
                f"{name} keeps its old fusion: it has {count(boxed, 'boxed image')}, and needs {FEWEST_BOXED}."
            )
    if images < FEWEST_IMAGES:
        notes.append(
            f"What is familiar stays as it was: that needs {FEWEST_IMAGES} images, and there are {images}."
        )
    return notes


def _tables(name: str, scores: Mapping[str, Any]) -> list[Table]:
    counts = {
        "classification": f"{scores['images']} images, {scores['positives']} positive",
        "localisation": f"{scores['boxed']} images with boxes",
    }
    tables = []
    for kind, columns in _COLUMNS.items():
        if kind in scores:
            rows = [[_ROWS[row], *(shown(own[key]) for key in columns)] for row, own in scores[kind].items()]
            gains = [shown(scores["gains"][key]) if key in scores["gains"] else "" for key in columns]
            rows += [["after less before", *gains]] if any(gains) else []
            note = (
                f"{counts[kind]}. Scores after are cross-validated by patient; 95% intervals over patients."
            )
            tables.append(Table(f"{name}: {kind}", ["", *columns.values()], rows, note))
    return tables
