"""`ecam evaluate`: score a saved ensemble on labelled data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecam import atomic
from ecam.data.catalog import Catalog
from ecam.data.corrections import load_corrected
from ecam.data.loading import load_for_scoring
from ecam.data.seen import Seen
from ecam.data.settings import DataSettings
from ecam.ensemble.ensemble import Ensemble
from ecam.ensemble.familiarity import UNCHECKED
from ecam.ensemble.storage import fingerprint
from ecam.errors import EcamError
from ecam.evaluation.drift import drift_notes
from ecam.evaluation.observing import Observer
from ecam.evaluation.sanity import sanity_check
from ecam.evaluation.scoring import Scores, score
from ecam.outputs.folder import METRICS, locked, require_own
from ecam.outputs.replacing import finish_replacing, replacing
from ecam.outputs.score_tables import score_tables
from ecam.outputs.scored import ScoredCases
from ecam.outputs.shards import Shards
from ecam.outputs.terminal import print_tables
from ecam.wording import count, ran_on


def evaluate(
    folder: Path,
    data: DataSettings,
    out: Path,
    *,
    split: str | None = None,
    by: Sequence[str] = (),
    include_seen: bool = False,
    corrections: Path | None = None,
    shareable: bool = False,
    sanity: bool = False,
    pictures: bool = True,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    trust_code: bool = False,
) -> Scores:
    """`by` are columns whose groups are scored too.

    A `shareable` folder holds no name of a file, a folder or a patient.
    """
    ensemble = Ensemble.load(folder, device=device, precision=precision, trust_code=trust_code)
    manifest, data = ensemble.manifest, data.model_copy(update={"findings": list(ensemble.findings)})
    catalog = load_corrected(data, corrections, by) if corrections else load_for_scoring(data, by)
    seen = Seen.from_text(ensemble.seen)
    rows, name, notes = choose_rows(catalog, seen, split, include_seen, taught=bool(manifest.taught_boxes))
    job = {"command": "evaluate", "ensemble": fingerprint(folder), "--split": split}
    job["data"] = None if shareable else str(data.root.resolve())
    with locked(out):
        finish_replacing(out)
        if (out / METRICS).exists() and not overwrite:
            raise EcamError(
                f"{out} holds scores already. Choose another --out, or replace them with --overwrite."
            )
        require_own(out, job, overwrite=overwrite)
        Shards(out).dissolve()
        observations = Observer(catalog).observe_rows(ensemble, rows, "scoring")
        scores = score(manifest, observations, catalog, rows, name)
        moved = drift_notes(manifest, scores)
        scores["operating_point_moved"] = bool(moved)
        scores["notes"] += [*[UNCHECKED] * (not manifest.familiar), *moved, *notes]
        if sanity:
            scores["sanity"] = sanity_check(ensemble, observations, catalog, rows)
        written = _without_data_notes(scores, catalog) if shareable else scores
        with replacing(out, job, title="scores" if shareable else None) as draft:
            cases = ScoredCases(manifest, observations, catalog, rows)
            cases.write(draft, written, None if pictures else 0, opaque=shareable)
            atomic.write_json(draft / METRICS, written)
    print_tables(score_tables(scores), scores["notes"])
    print(f"\n{ran_on(ensemble.device, ensemble.precision)}")
    print(f"Scores: {out / METRICS}\nReview them: {out / 'report.html'}")
    return scores


def choose_rows(
    catalog: Catalog, seen: Seen, split: str | None, include_seen: bool = False, *, taught: bool = False
) -> tuple[list[int], str, list[str]]:
    """The rows to score, a name for them, and what a reader of the scores should know about them.

    An ensemble that was `taught` with boxes is never scored on the images that it has seen.
    """
    splits = sorted(set(catalog.images["split"]) - {""})
    name = (split or ("test" if "test" in splits else "all")).lower()
    if name not in (*splits, "all"):
        raise EcamError(f"The data has no split {split!r}; it has: {', '.join([*splits, 'all'])}.")
    chosen = (catalog.images["split"] == name).to_numpy() | (name == "all")
    images, patients = seen.images(catalog), seen.patients(catalog)
    kinds = [
        ("that the ensemble was trained or tuned on, copies included", images, include_seen and not taught),
        (
            "of patients whom the ensemble has seen, or who have the same id as one",
            patients & ~images,
            include_seen,
        ),
    ]
    notes = []
    for which, rows, scored in kinds:
        if number := int((chosen & rows).sum()):
            what = f"{count(number, 'image')} {which}"
            notes.append(
                f"Scored, so the scores may be optimistic: {what}." if scored else f"Left out: {what}."
            )
        chosen = chosen & (~rows | scored)
    if notes and not include_seen:
        notes.append(
            "--include-seen scores them too, as is right where another hospital merely uses the same ids."
        )
    if not chosen.any():
        raise EcamError(f"Nothing is left to score. {' '.join(notes)}")
    return np.flatnonzero(chosen).tolist(), name, notes


def _without_data_notes(scores: Scores, catalog: Catalog) -> Scores:
    """Notes on the data may quote its paths and cells."""
    notes = [note for note in scores["notes"] if note not in catalog.notes]
    if catalog.notes:
        notes.append(
            f"Shown only in the terminal, in case of names: {count(len(catalog.notes), 'note')} on the data."
        )
    return scores | {"notes": notes}
