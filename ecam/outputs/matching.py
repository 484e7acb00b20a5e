"""Which of a folder's lines belongs to which input. Content decides, so inputs may have moved."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ecam.outputs.cases import CaseLine, case_id
from ecam.threads import in_threads


def file_hash(file: Path) -> str | None:
    """None for what cannot be read; explaining it will name the cause."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:32]
    except OSError:
        return None


def place_of(line: CaseLine) -> str:
    """Where its input was last seen."""
    return line.get("file_place") or line["id"]


@dataclass(frozen=True, eq=False)
class Source:
    """An input file, as it is now or as a line remembers it."""

    path: Path  # as it was given
    place: str  # the same for every way to write its path
    content: str | None  # its `file_hash`
    stamp: str | None  # its size and date, which is all that the first release noted

    @classmethod
    def of_file(cls, file: Path) -> Self:
        content = file_hash(file)
        stamp = content and f"{file.stat().st_size}-{file.stat().st_mtime_ns}"
        return cls(file, case_id(file), content, stamp)

    @classmethod
    def of_line(cls, line: CaseLine) -> Self:
        path = Path(line["image"])
        content = line["file_hash"] if "file_hash" in line else file_hash(path)
        return cls(path, place_of(line), content, line.get("file_stamp"))


def match_inputs(lines: Iterable[CaseLine], files: Sequence[Path]) -> dict[str, Source]:
    """The input of each line that has one among `files`, by the line's id. Its content may have changed."""
    earlier, failed = {}, set()
    for line in lines:
        earlier[line["id"]] = Source.of_line(line)
        if "error" in line:
            failed.add(line["id"])
    if not earlier:
        return {}
    batches = in_threads(lambda some: list(map(Source.of_file, some)), files, 32, "Checking inputs")
    free = dict.fromkeys(source for batch in batches for source in batch)
    places, matches = {source.place for source in free}, dict[str, Source]()

    def pair(key: Callable[[Source], tuple], where: Callable[[str], bool] = lambda _: True) -> None:
        by_key = defaultdict(list)
        for source in reversed(free):
            by_key[key(source)].append(source)
        for name, source in earlier.items():
            if name not in matches and all(own := key(source)) and by_key.get(own) and where(name):
                matches[name] = by_key[own].pop()
                del free[matches[name]]

    def has_left(name: str) -> bool:
        return earlier[name].place in places or not os.path.lexists(earlier[name].path)

    pair(lambda one: (one.content, one.place))  # unchanged
    pair(lambda one: (one.content, one.path))  # its project has moved
    pair(lambda one: (one.content, one.path.name))  # moved or copied to another folder
    pair(lambda one: (one.content,), has_left)  # renamed
    pair(lambda one: (one.place,))  # replaced by another file
    pair(lambda one: (one.path,))
    pair(lambda one: (one.stamp, one.path.name), has_left)
    pair(lambda one: (one.path.name,), lambda name: name in failed and has_left(name))
    return matches
