"""A file that is held to its checksum, and can be read later even if its folder has been moved or deleted."""

import hashlib
import threading
import weakref
from pathlib import Path

from ecam.errors import EcamError


class CheckedFile:
    """It stays open instead of in memory, since most work needs a member's graph and never its weights."""

    def __init__(self, path: Path, checksum: str, mismatch: EcamError) -> None:
        """`verify` and `read` raise `mismatch` if the content is not what the checksum says."""
        self._file, self._lock, self._mismatch = path.open("rb"), threading.Lock(), mismatch
        weakref.finalize(self, self._file.close)
        self.checksum = checksum

    def verify(self) -> None:
        with self._lock:
            self._file.seek(0)
            if hashlib.file_digest(self._file, "sha256").hexdigest() != self.checksum:
                raise self._mismatch

    def read(self) -> bytes:
        with self._lock:
            self._file.seek(0)
            content = self._file.read()
        if hashlib.sha256(content).hexdigest() != self.checksum:
            raise self._mismatch
        return content
