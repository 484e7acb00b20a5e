"""What the shards of one job keep in their results folder until the last of them merges it.

A shard is one of several processes that each explain a share of the inputs. They write masks and pictures straight
into the folder, and their lines into a journal each. Whoever changes the plan, or opens or finishes a journal, holds
the folder's lock.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ecam import atomic
from ecam.errors import EcamError
from ecam.outputs.cases import CaseLine, case_id
from ecam.outputs.folder import SHARDS_PLAN
from ecam.outputs.journal import Journal
from ecam.outputs.locks import holding
from ecam.outputs.remaining import Task, Work

_RECEIPT = ".merged"


@dataclass(frozen=True)
class SharedWork:
    """The work as the first shard found it. Its tasks are dealt to the shards in turn, like cards.

    A file's place is its `case_id`, which is the same for every way to write its path.
    """

    count: int
    inputs: str  # a hash of the command's inputs
    accept_unfamiliar: bool
    overwrite: bool
    folder: str  # where the results are made, from the results folder
    stamp: str  # the `stamp_of` the job and its files
    tasks: list[tuple[str, str, str, bool]]  # each one's place, absolute path, id, and whether it is accepted
    done: dict[str, str]  # the ids of the inputs that had their results already, by their place
    outdated: list[str]

    @staticmethod
    def entries_for(work: Work) -> dict:
        return {
            "tasks": [
                (case_id(one.file), str(one.file.absolute()), one.id, one.accepted) for one in work.tasks
            ],
            "done": {case_id(file): line_id for line_id, file in work.done.items()},
            "outdated": sorted(work.outdated),
        }

    def share(self, number: int, files: dict[str, Path]) -> list[Task]:
        """`files` are this call's inputs by their place, so that a line names its input as the call does."""
        return [
            Task(files.get(place, Path(path)), line_id, accepted)
            for place, path, line_id, accepted in self.tasks[number :: self.count]
        ]

    def ids(self) -> set[str]:
        return {line_id for _, _, line_id, _ in self.tasks} | set(self.done.values())

    def places(self) -> set[str]:
        return {place for place, *_ in self.tasks} | set(self.done)


class Shards:
    def __init__(self, out: Path) -> None:
        self.out, self._plan, self._receipt = out, out / SHARDS_PLAN, out / _RECEIPT
        self.own = self._plan.parent

    def plan(self) -> SharedWork | None:
        try:
            return SharedWork(**json.loads(self._plan.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError):
            raise EcamError(
                f"{self._plan} is damaged. Delete {self.own} to start the shards again."
            ) from None

    def begin(self, plan: SharedWork) -> None:
        """Call `dissolve` first."""
        atomic.write_text(self._plan, json.dumps(vars(plan)))

    def journal(self, number: int) -> Journal:
        return Journal(self.own, (f"{number}.partial", f"{number}.done"))

    def running(self, number: int, count: int) -> AbstractContextManager[None]:
        busy = f"Another ecam process is doing shard {number}/{count} of {self.out}."
        return holding(self.own / f"{number}.lock", busy)

    def unfinished(self, plan: SharedWork) -> list[int]:
        return [number for number in range(plan.count) if not self.journal(number).final.exists()]

    def gather(self, plan: SharedWork) -> None:
        """Put the shards' lines into the folder's own journal, in the order that one process gives them."""
        journal = Journal(self.out / plan.folder)
        with tempfile.TemporaryFile(dir=self.own) as spool:  # a million lines would not fit in memory
            offsets = {}
            for number in range(plan.count):
                for line in self.journal(number).lines():
                    offsets[line["id"]] = spool.tell()
                    spool.write(json.dumps(line).encode() + b"\n")

            def in_order() -> Iterator[CaseLine]:
                for _, _, line_id, _ in plan.tasks:
                    if line_id in offsets:
                        spool.seek(offsets[line_id])
                        yield json.loads(spool.readline())

            journal.start(chain((line for line in journal.lines() if line["id"] not in offsets), in_order()))

    def dissolve(self) -> None:
        """End an unfinished plan, so that another job can take the folder. The lines that it has made are kept."""
        if plan := self.plan():
            for number in self.unfinished(plan):
                with self.running(number, plan.count):
                    pass
            if (self.out / plan.folder).exists():
                self.gather(plan)
        self.clear()
        self._receipt.unlink(missing_ok=True)

    def clear(self) -> None:
        self._plan.unlink(missing_ok=True)  # first, since journals without it count for nothing
        shutil.rmtree(self.own, ignore_errors=True)

    def note_merged(self, plan: SharedWork) -> None:
        """The note lies among the results, so it arrives with them if they replace others."""
        folder = self.out / plan.folder
        atomic.write_text(folder / _RECEIPT, _receipt_for(plan.stamp, plan.overwrite, Journal(folder)))

    def have_merged(self, stamp: str, overwrite: bool) -> bool:
        """Whether the results are those of this very job, so that a repeated shard has nothing to do.

        A job that added to the folder has not done what `overwrite` asks for.
        """
        journal = Journal(self.out)
        if not (self._receipt.exists() and journal.final.exists()) or journal.partial.exists():
            return False
        return self._receipt.read_text() in [_receipt_for(stamp, one, journal) for one in (overwrite, True)]


def _receipt_for(stamp: str, overwrite: bool, journal: Journal) -> str:
    return stamp_of((stamp, overwrite), {journal.final.name: journal.final})


def hash_of_places(paths: Sequence[Path]) -> str:
    """The same for every way to write these paths."""
    places = sorted(os.fsencode(os.path.realpath(path)) for path in paths)
    return hashlib.sha256(b"\0".join(places)).hexdigest()


def stamp_of(settings: object, files: Mapping[str, Path]) -> str:
    """It changes with the settings, and when a file is added, moved or written. `files` are by their place."""
    stamp = hashlib.sha256(json.dumps(settings).encode())
    for place in sorted(files):
        with suppress(OSError):
            facts = files[place].stat()
            stamp.update(f"{place} {facts.st_size} {facts.st_mtime_ns}\n".encode())
    return stamp.hexdigest()
