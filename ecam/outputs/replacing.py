"""New results take the place of a folder's old ones only once they are whole.

They are made in a hidden folder, whose name says how far the exchange has come. After a kill, the next job in
the folder goes on from there.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ecam.outputs.folder import JOB, SIGNS_OF_A_WHOLE, UNFINISHED, Job, earlier_job, own_files, write_job

_FINISHED = ".finished"  # the old results are being deleted
_ARRIVING = ".arriving"  # they are gone, and the new ones are being moved in


def draft_for(folder: Path, job: Job, title: str | None = None) -> Path:
    """The folder to write to, with whatever the same job has left there.

    Its name is the review page's `title`, by default that of `folder`.
    """
    draft = _draft_in(folder, title)
    if draft.parent.exists() and not job.items() <= earlier_job(draft).items():
        shutil.rmtree(draft.parent)
    write_job(draft, job)
    return draft


def drafted_job(folder: Path) -> Job:
    """The job whose results are to take the folder; empty if there is none."""
    return earlier_job(_draft_in(folder))


def _draft_in(folder: Path, title: str | None = None) -> Path:
    return folder / UNFINISHED / (title or folder.resolve().name)


def replace_with(draft: Path, folder: Path) -> None:
    draft.rename(folder / _FINISHED)
    finish_replacing(folder)


@contextmanager
def replacing(folder: Path, job: Job, *, title: str | None = None) -> Iterator[Path]:
    """Yield the `draft_for` a job that is never resumed."""
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
    try:
        draft = draft_for(folder, job, title)
        yield draft
        replace_with(draft, folder)
    finally:
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def finish_replacing(folder: Path) -> None:
    """Complete the exchange, if new results are waiting. No mix of old and new ever looks whole."""
    finished, arriving = folder / _FINISHED, folder / _ARRIVING
    if finished.exists():
        for file in sorted(own_files(folder), key=lambda file: file.name not in SIGNS_OF_A_WHOLE):
            file.unlink()
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
        finished.rename(arriving)
    if arriving.exists():
        files = [file for file in arriving.rglob("*") if file.is_file()]
        for file in sorted(files, key=lambda file: (file.name != JOB, file.name in SIGNS_OF_A_WHOLE)):
            target = folder / file.relative_to(arriving)
            target.parent.mkdir(exist_ok=True)
            shutil.move(file, target)
        shutil.rmtree(arriving)
