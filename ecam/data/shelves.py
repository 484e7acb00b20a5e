"""The user's cache folder: a shelf for each kind of data, all under one limit on size.

An entry is one file. It is written whole, ends in a checksum, and its time of change says when it was last
used. Whatever goes wrong with an entry costs only speed.
"""

import functools
import hashlib
import math
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ecam import atomic
from ecam.errors import EcamError

DEFAULT_GIGABYTES = 20
_SPARE_BYTES = 500_000_000  # left free on the cache's disk, which a run's checkpoints may share
_BLOCK = 4096  # a file takes up whole blocks of this many bytes
_CHECKSUM_BYTES = 4
_HOUR = 3600
_STARTED = time.time()

# The folder may hold the user's own files too, so only files with all three of these names count as ours.
_SHELF = re.compile(r"[a-z]+-[0-9a-f]+")
_SHARD = re.compile(r"[0-9a-f]{2}")
_ENTRY = re.compile(r"[0-9a-f]{32}\.(ecam|facts|\d+)|\.[0-9a-f]{32}\.part")

# This file has one byte for each block in use. Every process adds to it, so none has to count the entries.
_TALLY = ".ecam-tally"
_tally_lock = threading.Lock()
_full_since: dict[tuple[Path, int], float] = {}


class Usage(NamedTuple):
    files: int
    bytes: int


class _Entry(NamedTuple):
    last_used: float
    blocks: int
    path: str


@dataclass(frozen=True)
class Shelf:
    """One kind of cached data. Using it drops the entries that other versions of the same kind left."""

    kind: str
    """One word in lower case."""
    version: str
    """Any text that changes whenever the same key would give other content."""

    def load(self, key: str) -> bytes | None:
        with suppress(OSError), self._path(key).open("rb") as file:
            status = os.fstat(file.fileno())
            content = file.read(max(0, status.st_size - _CHECKSUM_BYTES))
            if file.read() == _checksum(content):
                _note_use(file.name, status)
                return content
        return None

    def keeps(self, key: str) -> bool:
        """Whether there is such an entry. It counts as used, although it is neither read nor checked."""
        path = self._path(key)
        with suppress(OSError):
            _note_use(path, path.stat())
            return True
        return False

    def store(self, key: str, content: bytes) -> None:
        """Keep the content if there is room for it."""
        path, stored = self._path(key), content + _checksum(content)
        with suppress(OSError):
            if not _reserve(path.parents[2], math.ceil(len(stored) / _BLOCK)):
                return
            if not path.parent.is_dir():
                for folder in (path.parents[1], path.parent):
                    folder.mkdir(mode=0o700, exist_ok=True)
            with atomic.whole(path) as draft:
                draft.touch(mode=0o600)
                draft.write_bytes(stored)

    def _path(self, key: str) -> Path:
        name = _hashed(key)
        return _opened(self, os.environ.get("ECAM_CACHE")) / f"{name[:2]}/{name}.ecam"


def cache_folder() -> Path:
    return Path(os.environ.get("ECAM_CACHE") or platformdirs.user_cache_dir("ecam")).expanduser()


def cache_limit() -> int:
    """In bytes."""
    setting = os.environ.get("ECAM_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError, OverflowError):
        if (limit := round(float(setting) * 10**9)) >= 0:
            return limit
    raise EcamError(f"ECAM_CACHE_GB is {setting!r}, and must be a number of gigabytes, or 0 for no cache.")


def cache_usage() -> Usage:
    return _usage(list(_entries(_shelves(cache_folder()))))


def clear_cache() -> Usage:
    """Delete every entry of every shelf, and nothing else. Returns what was freed."""
    freed = _remove_shelves(_shelves(cache_folder()))
    with suppress(OSError):
        (cache_folder() / _TALLY).unlink()
    _full_since.clear()
    return freed


@functools.cache
def _opened(shelf: Shelf, setting: str | None) -> Path:
    """The shelf's folder. `setting` is ECAM_CACHE, so that a change to it opens the shelf anew."""
    folder = cache_folder() / f"{shelf.kind}-{_hashed(shelf.version)[:12]}"
    same_kind = [other for other in _shelves(folder.parent) if other.name.startswith(f"{shelf.kind}-")]
    _remove_shelves([other for other in same_kind if other != folder])
    return folder


def _note_use(path: Path | str, status: os.stat_result) -> None:
    if time.time() - status.st_mtime > _HOUR / 6:
        with suppress(OSError):
            os.utime(path)


def _reserve(root: Path, blocks: int) -> bool:
    """Count these blocks as used, if they fit under the limit and on the disk."""
    limit, tally = cache_limit() // _BLOCK, root / _TALLY
    with _tally_lock:
        if time.time() - _full_since.get((root, limit), 0) < _HOUR:
            return False
        if not tally.exists() or tally.stat().st_size + blocks > limit:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            used = _make_room(root, limit, blocks)
            tally.touch(mode=0o600)
            os.truncate(tally, used)
            if used + blocks > limit:
                _full_since[root, limit] = time.time()
                return False
        if shutil.disk_usage(root).free < _SPARE_BYTES:
            return False
        with tally.open("ab") as file:
            file.write(bytes(blocks))
    return True


def _make_room(root: Path, limit: int, wanted: int) -> int:
    """Delete the least recently used entries until a tenth is free. Returns the blocks still in use.

    Entries that a running job may be reading do not make way for new ones. Otherwise a data set larger
    than the cache would push out each of its images just before the next epoch needed it.
    """
    entries = sorted(_entries(_shelves(root)))
    used = sum(entry.blocks for entry in entries)
    in_use_since = max(_STARTED - _HOUR, time.time() - 24 * _HOUR)
    for entry in entries:
        if used <= (limit if entry.last_used > in_use_since else 0.9 * limit - wanted):
            break
        used -= entry.blocks * _removed(entry)
    return used


def _remove_shelves(shelves: list[Path]) -> Usage:
    freed = _usage([entry for entry in _entries(shelves) if _removed(entry)])
    for shelf in shelves:
        for folder in (*_subfolders(shelf, _SHARD), shelf) if freed.files else ():
            with suppress(OSError):  # it holds a file that is not ours
                folder.rmdir()
    return freed


def _removed(entry: _Entry) -> bool:
    with suppress(OSError):
        Path(entry.path).unlink()
        return True
    return False


def _usage(entries: list[_Entry]) -> Usage:
    return Usage(len(entries), _BLOCK * sum(entry.blocks for entry in entries))


def _entries(shelves: Iterable[Path]) -> Iterator[_Entry]:
    for shard in (shard for shelf in shelves for shard in _subfolders(shelf, _SHARD)):
        for file in _named(shard, _ENTRY):
            with suppress(OSError):  # another process has just removed it
                if file.is_file(follow_symlinks=False):
                    status = file.stat()
                    yield _Entry(status.st_mtime, math.ceil(status.st_size / _BLOCK), file.path)


def _shelves(root: Path) -> list[Path]:
    return _subfolders(root, _SHELF)


def _subfolders(folder: Path, name: re.Pattern[str]) -> list[Path]:
    return [Path(entry.path) for entry in _named(folder, name) if entry.is_dir(follow_symlinks=False)]


def _named(folder: Path, name: re.Pattern[str]) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return [entry for entry in listing if name.fullmatch(entry.name)]
    return []


def _hashed(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
