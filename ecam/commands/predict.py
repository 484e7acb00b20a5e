"""`ecam predict`: explain files, going on from wherever an earlier call stopped."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from ecam.commands.predict_shard import Shard
from ecam.ensemble.ensemble import Ensemble
from ecam.ensemble.familiarity import UNCHECKED
from ecam.ensemble.storage import fingerprint
from ecam.errors import EcamError
from ecam.fusion.result import Failure, Result
from ecam.images.discovery import find_images
from ecam.images.reading import Radiograph
from ecam.members.hardware import device_named, is_native, leave_to_collector
from ecam.members.streams import batch_size_for, in_streams
from ecam.outputs.cases import CaseLine, files_of, write_case
from ecam.outputs.exports import write_exports
from ecam.outputs.folder import (
    Job,
    case_files,
    delete_outputs,
    drafts_in,
    earlier_job,
    holds_results,
    locked,
    require_own,
    write_job,
)
from ecam.outputs.journal import Journal
from ecam.outputs.matching import file_hash
from ecam.outputs.remaining import Task, Work, remaining_work, whereabouts
from ecam.outputs.replacing import draft_for, drafted_job, finish_replacing, replace_with
from ecam.outputs.report.page import write_report
from ecam.outputs.shards import Shards
from ecam.wording import count, ran_on

_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class Prediction:
    """One job. Calling `run` again with the same folder does only the inputs that have no whole result yet."""

    ensemble: Ensemble
    identity: str  # the ensemble's fingerprint
    findings: Sequence[str] = ()
    pictures: bool = True
    dicom: bool = False
    accept_unfamiliar: bool = False
    batch_size: int | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        manifest = self.ensemble.manifest
        return manifest.warnings + (UNCHECKED,) * (not manifest.familiar)

    @property
    def job(self) -> Job:
        named = zip(self.ensemble.findings, self.ensemble.named(self.findings), strict=True)
        return {
            "command": "predict",
            "ensemble": self.identity,
            "--finding": [name for name, on in named if on],
            "--no-pictures": not self.pictures,
            "--dicom": self.dicom,
            "--precision": self.ensemble.precision,
        }

    def run(self, files: Sequence[Path], out: Path, *, overwrite: bool = False) -> Collection[str]:
        """Returns the ids of these files' lines."""
        with locked(out):
            folder, work = self.begin(files, out, overwrite=overwrite)
            self.explain(folder, work.tasks, Journal(folder))
            self.finish(folder, out, work.outdated)
            if folder != out:
                replace_with(folder, out)
        return work.ids

    def begin(self, files: Sequence[Path], out: Path, *, overwrite: bool) -> tuple[Path, Work]:
        """The folder to write to, which is a draft if the job began with --overwrite, and what is to do."""
        finish_replacing(out)
        require_own(out, self.job, overwrite=overwrite)
        Shards(out).dissolve()
        is_empty = not holds_results(out)
        if is_empty or not overwrite:  # results that are to be replaced keep their own job until then
            write_job(out, self.job)
        folder = draft_for(out, self.job) if overwrite or (is_empty and drafted_job(out)) else out
        journal, work = Journal(folder), remaining_work(folder, files, only_these=overwrite)
        journal.start(work.kept(journal.lines()))
        return folder, work

    def explain(self, folder: Path, tasks: Sequence[Task], journal: Journal) -> None:
        for accepted, group in groupby(tasks, lambda task: self.accept_unfamiliar or task.accepted):
            explain = partial(self._explain, folder, accepted)
            for lines in in_streams(
                explain, list(group), self.batch_size or batch_size_for(self.ensemble.device)
            ):
                journal.append(lines)

    def finish(self, folder: Path, out: Path, outdated: set[str]) -> None:
        """Write the exports and the page. Of the `outdated` files, those that no line names are deleted."""
        journal = Journal(folder)
        if folder != out and all("error" in line for line in journal.lines()) and holds_results(out):
            first = next(journal.lines())
            raise EcamError(
                f"No input gave a result, so the results in {out} are kept. {first['image']}: {first['error']}"
            )
        write_exports(folder, journal.lines)
        if self.pictures:
            write_report(folder, journal.lines(), notes=self.notes)
        journal.finish()
        if folder != out:  # a draft may hold what other inputs have left
            outdated = case_files(folder)
        if outdated:
            named = (name for line in journal.lines() for name in files_of(line))
            delete_outputs(folder, outdated.difference(named))
        for file in drafts_in(folder):
            file.unlink(missing_ok=True)

    def _explain(self, folder: Path, accept_unfamiliar: bool, tasks: Sequence[Task]) -> list[CaseLine]:
        # The hash comes first, so that a file that changes just now is never taken for unchanged.
        hashes = [file_hash(task.file) for task in tasks]
        explained = self.ensemble.explain_images(
            [task.file for task in tasks], self.findings, accept_unfamiliar
        )
        return [
            self._line(folder, task, *outcome) | whereabouts(task.file, task.id) | {"file_hash": content}
            for task, outcome, content in zip(tasks, explained, hashes, strict=True)
        ]

    def _line(
        self, folder: Path, task: Task, radiograph: Radiograph | None, result: Result | Failure
    ) -> CaseLine:
        if isinstance(result, Failure):
            refusal = {"error": f"{result.error}. --accept-unfamiliar answers anyway", "refused": True}
            return result.to_dict() | {"id": task.id} | (refusal if result.unfamiliar else {})
        line = write_case(folder, result, task.id, pictures=self.pictures)
        if self.dicom and radiograph and radiograph.is_dicom:
            from ecam.outputs.dicom.objects import write_dicom  # slow to import

            try:
                written = write_dicom(result, task.file, folder, task.id)
                line["dicom"] = [path.relative_to(folder).as_posix() for path in written]
            except EcamError as error:
                line["dicom_error"] = str(error)
        elif self.dicom:
            line.setdefault("notes", []).append("No DICOM objects: the input is not a DICOM file.")
        return line


def predict(
    ensemble: Path,
    inputs: Sequence[Path],
    out: Path,
    *,
    findings: Sequence[str] = (),
    pictures: bool = True,
    dicom: bool = False,
    accept_unfamiliar: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    trust_code: bool = False,
    batch_size: int | None = None,
    shard: tuple[int, int] = (0, 1),
) -> int:
    """`shard` is this process's number, from 0, and the number of shards. Returns the exit status."""
    if not (files := find_images(inputs)):
        raise EcamError(
            f"There is no image in {', '.join(map(str, inputs))}, or none that ecam did not write itself."
        )
    device = device_named(device)
    if precision == "auto":  # a job may go on where the fastest format is another
        earlier = (drafted_job if overwrite else earlier_job)(out).get("--precision", precision)
        precision = earlier if is_native(device, earlier) else precision
    loaded = Ensemble.load(ensemble, device=device, precision=precision, trust_code=trust_code)
    job = Prediction(loaded, fingerprint(ensemble), findings, pictures, dicom, accept_unfamiliar, batch_size)
    if shard == (0, 1):
        ids: Collection[str] | None = job.run(files, out, overwrite=overwrite)
    else:
        ids = Shard(job, *shard, inputs, files, out, overwrite).run()
    # A failed input is left to the last shard's status: torchrun would answer this one's by killing the others.
    status = 0 if ids is None else _summarise(job, out, ids)
    leave_to_collector(loaded)  # freeing its compiled graphs would take a tenth of a short call
    return status


def _summarise(job: Prediction, out: Path, ids: Collection[str]) -> int:
    """Of this call's inputs."""
    journal = Journal(out)
    counts: Counter[str] = Counter()
    present: Counter[str] = Counter()
    for line in journal.lines():
        if line["id"] not in ids:
            counts["earlier"] += 1
            continue
        counts.update(
            explained="error" not in line, flagged=bool(line.get("flags")), accepted="unfamiliar" in line
        )
        present.update(finding["name"] for finding in line.get("findings", ()) if finding["present"])
        if error := line.get("error") or line.get("dicom_error"):
            counts["refused" if line.get("refused") else "failed"] += 1
            if counts["failed"] + counts["refused"] <= _ERRORS_SHOWN:
                print(f"{line['image']}: {error}", file=sys.stderr)
    print(
        f"{counts['explained']:d} explained, {counts['failed']} failed, {counts['flagged']:d} flagged, "
        f"{counts['refused']} refused as unfamiliar."
    )
    print(", ".join(f"{name}: {present[name]} present" for name in job.ensemble.findings))
    if counts["accepted"]:
        print(f"Answered although unfamiliar: {count(counts['accepted'], 'image')}.")
    if counts["earlier"]:
        print(f"The folder also holds {count(counts['earlier'], 'line')} for inputs of earlier calls.")
    for note in job.notes:
        print(note)
    print(ran_on(job.ensemble.device, job.ensemble.precision))
    print(f"Results: {journal.final}" + (f"\nReview them: {out / 'report.html'}" if job.pictures else ""))
    return 1 if counts["failed"] or counts["refused"] else 0
