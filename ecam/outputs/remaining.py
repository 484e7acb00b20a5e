"""What is left to do for some inputs, given the results that a folder holds already."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ecam.errors import EcamError
from ecam.outputs.cases import CaseLine, case_id, files_of
from ecam.outputs.folder import delete_outputs
from ecam.outputs.journal import Journal
from ecam.outputs.matching import file_hash, match_inputs


@dataclass(frozen=True)
class Task:
    file: Path
    id: str
    accepted: bool = False  # an earlier call answered it with --accept-unfamiliar


@dataclass(frozen=True)
class Work:
    tasks: list[Task] = field(default_factory=list)
    done: dict[str, Path] = field(
        default_factory=dict
    )  # the inputs that have a whole result, by their line's id
    others: set[str] = field(default_factory=set)  # the ids of other inputs' lines, which stay
    outdated: set[str] = field(default_factory=set)  # the files of the lines that are made again

    @property
    def ids(self) -> set[str]:
        return {*self.done, *(task.id for task in self.tasks)}

    def kept(self, lines: Iterable[CaseLine]) -> Iterator[CaseLine]:
        """The lines that stay. One whose input has moved names it where it is now."""
        for line in lines:
            if line["id"] in self.others:
                yield line
            elif file := self.done.get(line["id"]):
                line.pop("file_place", None)
                yield line | whereabouts(file, line["id"])


def whereabouts(file: Path, line_id: str) -> CaseLine:
    """A line keeps its id, and so its files, when its input moves."""
    place = case_id(file)
    return {"image": str(file)} | ({} if place == line_id else {"file_place": place})


def remaining_work(folder: Path, files: Sequence[Path], *, only_these: bool) -> Work:
    """An input that has changed since its result is an error, unless the folder is to hold `only_these`."""
    journal, work, taken = Journal(folder), Work(), set()
    matches = match_inputs(journal.lines(), files)
    for line in journal.lines():
        taken.add(line["id"])
        if (source := matches.get(line["id"])) is None:
            if not only_these:
                work.others.add(line["id"])
            continue
        # An error is tried again, since its cause may have been put right. So is a line of the first release,
        # which has no hash to tell whether it is of this very file.
        answered = "error" not in line and "file_hash" in line
        unchanged = answered and line["file_hash"] == source.content
        if answered and not unchanged and not only_these:
            raise EcamError(
                f"{source.path} has changed since its result in {folder} was made. "
                "Choose another --out, or replace the results with --overwrite."
            )
        captioned = Path(line["image"]).name == source.path.name or "picture" not in line
        if unchanged and captioned and _has_its_files(line, folder):
            work.done[line["id"]] = source.path
        else:
            work.tasks.append(Task(source.path, line["id"], unchanged and "unfamiliar" in line))
            work.outdated.update(files_of(line))
    matched = {source.path for source in matches.values()}
    for file in files:
        if file not in matched:  # a line whose input has moved away may still have this place's id
            work.tasks.append(
                Task(file, next(one for n in count() if (one := case_id(file, n)) not in taken))
            )
    work.tasks.sort(key=lambda task: task.accepted)  # these cannot share a batch with the others
    return work


def still_to_do(folder: Path, share: Sequence[Task], journal: Journal) -> list[Task]:
    """Start a shard's journal with those of its lines that are whole and up to date, and give its other tasks."""
    tasks = {task.id: task for task in share}

    def whole_lines() -> Iterator[CaseLine]:
        for line in journal.lines():
            answered = "error" not in line and _has_its_files(line, folder)
            if answered and line["file_hash"] == file_hash(tasks[line["id"]].file):
                del tasks[line["id"]]
                yield line
            else:  # its input may now give an error, or fewer files
                delete_outputs(folder, files_of(line))

    journal.start(whole_lines())
    return list(tasks.values())


def _has_its_files(line: CaseLine, folder: Path) -> bool:
    return all((folder / name).exists() for name in files_of(line))
