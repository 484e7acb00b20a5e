"""Where a member's graph comes from: the ensemble's folder, the cache, or a new export."""

import hashlib
import json
import os
from collections.abc import Callable
from importlib.metadata import version

from ecam.data.shelves import Shelf
from ecam.members.contract import Member, MemberSpec
from ecam.members.graphs.member import warn_of_torch

_VERSION = "2"  # raise it whenever the same member would give a graph with other answers
_SHELF = Shelf("graphs", _VERSION)


def key_of(spec: MemberSpec, weights_checksum: str, method: str) -> str:
    """A graph carries this, so it is never used for another member or map than it was made from."""
    made_from = [_VERSION, spec.model_dump(mode="json"), weights_checksum, method]
    return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()


def may_export() -> bool:
    return os.environ.get("ECAM_EXPORT") != "0"


def new_graph(member: Member, method: str, key: str) -> bytes | None:
    """None if the export fails, so that the member runs in torch."""
    try:
        return member.graph(method, key)
    except Exception as error:  # whatever goes wrong costs only speed
        warn_of_torch(member.spec, "it cannot be exported", error)
        return None


def cached_graph(restore: Callable[[], Member], method: str, key: str) -> bytes | None:
    """For a member that was stored without one. An export that failed is tried again only with another torch."""
    content = _SHELF.load(key)
    if content is None:
        member, failure = restore(), f"{key} failed in {version('torch')}"
        if not member.has_graph or _SHELF.load(failure) is not None:
            return None
        content = new_graph(member, method, key)
        _SHELF.store(key if content else failure, content or b"")
    return content
