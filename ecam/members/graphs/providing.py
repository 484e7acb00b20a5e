"""Where a member's graphs come from: the ensemble's folder, the cache, or a new export."""

import hashlib
import json
import logging
import os
import textwrap
import threading
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

from ecam.data.shelves import Shelf
from ecam.members.contract import Member, MemberSpec
from ecam.members.hardware import cpu_has_bfloat16

_VERSION = "3"  # raise it whenever the same member would give a graph with other answers
_SHELF = Shelf("graphs", _VERSION)
_exporting = threading.Lock()  # torch cannot export in two threads at once

Read = Callable[[], bytes | None]


class GraphFiles(NamedTuple):
    """How to get the content of a member's two graphs. Each gives None if there is no such graph."""

    exact: Read
    int8: Read

    def content_for(self, precision: str) -> bytes | None:
        return (self.int8() if prefers_int8(precision) else None) or self.exact()


NO_GRAPHS = GraphFiles(lambda: None, lambda: None)


def prefers_int8(precision: str) -> bool:
    """A CPU with bfloat16 also sums 8-bit products exactly. Older ones clip those sums."""
    return precision == "bfloat16" and cpu_has_bfloat16()


def key_of(spec: MemberSpec, weights_checksum: str, method: str) -> str:
    """A graph carries this, so it is never used for another member or map than it was made from."""
    made_from = [_VERSION, spec.model_dump(mode="json"), weights_checksum, method]
    return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()


def may_export() -> bool:
    return os.environ.get("ECAM_EXPORT") != "0"


def new_graphs(member: Member, method: str, key: str) -> GraphFiles:
    exact = _exported(member, method, key)
    return GraphFiles(lambda: exact, lambda: exact and (_in_int8(member.spec, exact) or None))


def cached_graphs(spec: MemberSpec, restore: Callable[[], Member], method: str, key: str) -> GraphFiles:
    """For a member that was stored without them. Each is made when it is first asked for."""
    exported: list[bytes] = []  # in case the cache cannot hold it

    def exact() -> bytes | None:
        """An export that failed is tried again only with another torch."""
        content = exported[0] if exported else _SHELF.load(key)
        if content is None:
            member, failure = restore(), f"{key} failed in {version('torch')}"
            if not member.has_graph or _SHELF.load(failure) is not None:
                return None
            if content := _exported(member, method, key):
                exported.append(content)
            _SHELF.store(key if content else failure, content or b"")
        return content

    def int8() -> bytes | None:
        """It is of no use without the exact one, which some images need."""
        if not (_SHELF.keeps(key) or exact()):
            return None
        content = _SHELF.load(f"{key} int8")
        if content is None and (source := exact()) and (content := _in_int8(spec, source)) is not None:
            _SHELF.store(f"{key} int8", content)
        return content or None

    return GraphFiles(exact, int8)


def warn_of_torch(spec: MemberSpec, cause: str, error: Exception) -> None:
    _warn(f"{spec.name} runs in torch, which is slower, because {cause}", error)


def _exported(member: Member, method: str, key: str) -> bytes | None:
    try:
        with _exporting:
            return member.graph(method, key)
    except Exception as error:  # whatever goes wrong costs only speed
        warn_of_torch(member.spec, "it cannot be exported", error)
        return None


def _in_int8(spec: MemberSpec, exact: bytes) -> bytes | None:
    """It is empty if this graph is better left unrounded, and None after a failure, which may pass."""
    try:
        from ecam.members.graphs.quantising import in_int8  # slow to import

        return in_int8(exact) or b""
    except Exception as error:  # whatever goes wrong costs only speed
        _warn(f"{spec.name} cannot be rounded to int8, which would be faster", error)
        return None


def _warn(message: str, error: Exception) -> None:
    logging.getLogger("ecam").warning("%s: %s", message, textwrap.shorten(str(error), 300))
