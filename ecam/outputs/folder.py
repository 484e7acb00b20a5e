"""A results folder: which job it belongs to, and which of its files are that job's."""

import json
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ecam import atomic
from ecam.errors import EcamError
from ecam.outputs.journal import PARTIAL, PREDICTIONS
from ecam.outputs.locks import holding
from ecam.schema import FORMAT_VERSION

Job = dict[str, Any]  # the command, and the settings that decide its results

JOB, METRICS = "job.json", "metrics.json"
UNFINISHED, SHARDS_PLAN = ".unfinished", Path(".shards", "plan.json")  # the signs of a job under way
SIGNS_OF_A_WHOLE = (PREDICTIONS, METRICS)
_SUBFOLDERS = ("masks", "pictures", "report", "dicom")
_CASE_FILE = re.compile(r"[\w-]*-[0-9a-f]{10}(\.[\w-]+)?\.(png|jpg|dcm)|identity\.txt")
_FILES = (*SIGNS_OF_A_WHOLE, PARTIAL, "report.html", "predictions.csv", "coco.json", "rsna_submission.csv")


def locked(folder: Path, *, wait: bool = False) -> AbstractContextManager[None]:
    if folder.is_file():
        raise EcamError(f"{folder} is a file; name a folder for the results.")
    folder.mkdir(parents=True, exist_ok=True)
    return holding(folder / ".lock", f"Another ecam process is writing to {folder}.", wait=wait)


def delete_outputs(folder: Path, names: Iterable[str]) -> None:
    """Only those that ecam names so. Users may keep their own files in a folder such as `dicom/`."""
    for file in (folder / name for name in names):
        named = file.parent.name in _SUBFOLDERS and _CASE_FILE.fullmatch(file.name)
        if named and file.parent.parent.resolve() == folder.resolve():
            file.unlink(missing_ok=True)


def earlier_job(folder: Path) -> Job:
    """The settings that the folder's results were made with; empty for a new folder."""
    try:
        job = dict(json.loads((folder / JOB).read_bytes()))
        job["format_version"], job["command"]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, KeyError):
        raise EcamError(f"{folder / JOB} is not ecam's, or is damaged. Choose another --out.") from None
    return job


def write_job(folder: Path, job: Job) -> None:
    atomic.write_json(folder / JOB, {"format_version": FORMAT_VERSION, **job})


def own_files(folder: Path) -> list[Path]:
    return _results(folder) + drafts_in(folder)


def case_files(folder: Path) -> set[str]:
    """Each case's files, named from the folder as lines name them."""
    files = (file for file in _results(folder) if file.parent != folder and file.suffix != ".txt")
    return {file.relative_to(folder).as_posix() for file in files}


def drafts_in(folder: Path) -> list[Path]:
    """The files that a killed process was writing."""
    drafts = [file for name in (".", *_SUBFOLDERS) for file in (folder / name).glob(".*.part")]
    return [file for file in drafts if atomic.DRAFT.fullmatch(file.name) and file.is_file()]


def holds_results(folder: Path) -> bool:
    return any(file.stat().st_size for file in _results(folder))


def require_own(folder: Path, job: Job, *, overwrite: bool) -> None:
    """The results in the folder must be this very job's or, to `overwrite` them, another job's."""
    if earlier := earlier_job(folder):
        changed = [key for key in job if earlier.get(key) != job[key]]
        under_way = (folder / UNFINISHED).exists() or (folder / SHARDS_PLAN).exists()
        if changed and not overwrite and (under_way or holds_results(folder)):
            raise EcamError(
                f"{folder} holds results made with another {' and '.join(changed)} setting. "
                f"Repeat the settings in its {JOB}, choose another --out, or replace them with --overwrite."
            )
    elif taken := _results(folder):
        raise EcamError(
            f"{taken[0]} is in the way, and no predict or evaluate wrote it. Choose another --out."
        )


def _results(folder: Path) -> list[Path]:
    files = [folder / name for name in _FILES if (folder / name).exists()]
    return files + [
        file for name in _SUBFOLDERS for file in (folder / name).glob("*") if _CASE_FILE.fullmatch(file.name)
    ]
