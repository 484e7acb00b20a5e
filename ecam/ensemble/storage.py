"""An ensemble's folder: `ensemble.json`, its members' weights and graphs, the images it has seen, and its card."""

import functools
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError

from ecam import __version__, atomic
from ecam.ensemble.card import model_card
from ecam.ensemble.checked_file import CheckedFile
from ecam.ensemble.manifest import Manifest
from ecam.ensemble.migration import migrated
from ecam.errors import EcamError
from ecam.members.contract import Member, MemberSpec
from ecam.members.graphs.graph import Graph
from ecam.members.graphs.member import GraphMember
from ecam.members.graphs.providing import (
    NO_GRAPHS,
    GraphFiles,
    cached_graphs,
    key_of,
    may_export,
    new_graphs,
    prefers_int8,
    warn_of_torch,
)
from ecam.members.kinds import kind_named, restored
from ecam.schema import FORMAT_VERSION
from ecam.threads import allowed_cores

MANIFEST, SCORES, CARD = "ensemble.json", "scores.json", "model-card.md"
SEEN, ONLY_FITTED = "seen.txt", "only-fitted.txt"

Scores = Mapping[str, Any] | None
AnyMember = Member | GraphMember


def require_free(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise EcamError(f"{folder} exists already; choose another folder.")


def save(
    folder: Path,
    manifest: Manifest,
    members: Sequence[AnyMember],
    seen: str,
    only_fitted: str = "",
    scores: Scores = None,
) -> None:
    require_free(folder)
    with atomic.whole(folder.resolve()) as draft:
        draft.mkdir()
        specs = []
        for index, member in enumerate(members):
            spec, weights = member.stored()
            specs.append(spec)
            (draft / _weights_name(index)).write_bytes(weights)
            for name, read in zip(
                _graph_names(index), _graphs_to_store(manifest, member, spec, weights), strict=True
            ):
                if graph := read():
                    (draft / name).write_bytes(graph)
        manifest = manifest.model_copy(update={"members": tuple(specs)})
        (draft / SEEN).write_bytes(seen.encode("ascii"))
        (draft / ONLY_FITTED).write_bytes(only_fitted.encode("ascii"))
        sums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(draft.iterdir())}
        extras = {"ecam_version": __version__, "sha256": sums}
        atomic.write_json(draft / MANIFEST, manifest.model_dump(mode="json") | extras)
        # These two change no answer, so they have no checksum and are no part of the ensemble's fingerprint.
        if scores:
            atomic.write_json(draft / SCORES, scores)
        atomic.write_text(draft / CARD, model_card(manifest, scores))


def load(folder: Path, *, trust_code: bool = False) -> tuple[Manifest, list[Member], str, str, Scores]:
    """With its members in torch."""
    return cast(Any, opened(folder, trust_code=trust_code, graphs_in=None))


def opened(
    folder: Path, *, trust_code: bool, graphs_in: str | None
) -> tuple[Manifest, list[AnyMember], str, str, Scores]:
    """`graphs_in` is the precision to read the members' graphs for, or None for members in torch.

    A folder can make this read or run nothing else: file names are fixed, networks are built by name, and a graph
    may refer to nothing outside itself.
    """
    manifest, sums = _read_manifest(folder)

    @functools.cache
    def checked(name: str) -> CheckedFile:
        mismatch = _damaged(folder, f"{name} does not match its checksum")
        return CheckedFile(_inside(folder, name), sums.get(name, ""), mismatch)

    def member_at(index: int) -> AnyMember:
        spec, weights = manifest.members[index], checked(_weights_name(index))

        @functools.cache
        def restore() -> Member:
            content = weights.read()
            try:
                return restored(spec, content, trust_code=trust_code)
            except ValidationError as error:
                raise _wrong_at(folder, error, "members", index) from error
            except EcamError as error:
                raise EcamError(f"The ensemble {folder} cannot be loaded. {error}") from error

        if not graphs_in:
            return restore()
        method = spec.cam or manifest.cam
        key = key_of(spec, weights.checksum, method)
        exact_name, int8_name = names = _graph_names(index)
        sources = [GraphFiles(*(checked(name).read if name in sums else lambda: None for name in names))]
        if _is_worth_exporting(manifest):
            sources.append(cached_graphs(spec, restore, method, key))
        try:
            for files in sources:
                if (content := files.content_for(graphs_in)) and (graph := Graph(content)).facts.key == key:
                    return GraphMember(spec, method, graphs_in, graph, files, weights.read, restore)
        except ValueError as error:
            name = int8_name if prefers_int8(graphs_in) and int8_name in sums else exact_name
            raise _damaged(folder, f"{name} is not a member's graph, since {error}") from error
        except RuntimeError as error:
            warn_of_torch(spec, "OpenVINO cannot read its graph", error)
        return restore()

    indices = range(len(manifest.members))
    # Other cores check the files that may be needed later, while this one reads those that are needed now.
    later = [name for index in indices if graphs_in for name in _unread_names(index, graphs_in, sums)]
    with ThreadPoolExecutor(allowed_cores()) as pool:
        checks = [pool.submit(checked(name).verify) for name in later]
        members = [member_at(index) for index in indices]
        for check in checks:
            check.result()
    seen, only_fitted = checked(SEEN).read(), checked(ONLY_FITTED).read() if ONLY_FITTED in sums else b""
    return (
        manifest,
        members,
        seen.decode("ascii", "ignore"),
        only_fitted.decode("ascii", "ignore"),
        _read_scores(folder),
    )


def _graphs_to_store(manifest: Manifest, member: AnyMember, spec: MemberSpec, weights: bytes) -> GraphFiles:
    """New ones are made from what is stored, so the member's device and state cannot enter them."""
    method = spec.cam or manifest.cam
    key = key_of(spec, hashlib.sha256(weights).hexdigest(), method)
    if isinstance(member, GraphMember) and member.key == key:
        return member.files
    if _is_worth_exporting(manifest) and kind_named(spec.kind).has_graph:
        return new_graphs(restored(spec, weights, trust_code=False), method, key)
    return NO_GRAPHS


def _is_worth_exporting(manifest: Manifest) -> bool:
    """A smoke run's ensemble is not."""
    return may_export() and not manifest.meaningless


def card_of(folder: Path) -> str:
    """It reads no weights, and runs no code."""
    return model_card(_read_manifest(folder)[0], _read_scores(folder))


def fingerprint(folder: Path) -> str:
    """Differs between any two ensembles, since the manifest holds the weights' checksums."""
    return hashlib.sha256(_read(folder, MANIFEST)).hexdigest()


def _read_manifest(folder: Path) -> tuple[Manifest, dict[str, str]]:
    if not (folder / MANIFEST).exists():
        hint = f" Did you mean {folder / 'ensemble'}?" if (folder / "ensemble" / MANIFEST).exists() else ""
        raise EcamError(f"{folder} is not an ensemble: it has no {MANIFEST}.{hint}")
    try:
        content = json.loads(_read(folder, MANIFEST))
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise EcamError(
                f"The ensemble {folder} has format version {version}, and this ecam reads up to "
                f"{FORMAT_VERSION}. Upgrade ecam."
            )
        content.pop("ecam_version", None)
        sums = dict(content.pop("sha256"))
        return Manifest.model_validate(migrated(content)), sums
    except ValidationError as error:
        raise _wrong_at(folder, error) from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is cut short or is not an ensemble's manifest") from error


def _read_scores(folder: Path) -> Scores:
    try:
        return json.loads(_read(folder, SCORES)) if (folder / SCORES).exists() else None
    except ValueError as error:
        raise _damaged(
            folder, f"{SCORES} is cut short; delete it to go on without the card's scores"
        ) from error


def _read(folder: Path, name: str) -> bytes:
    return _inside(folder, name).read_bytes()


def _inside(folder: Path, name: str) -> Path:
    file = (folder / name).resolve()
    if file.parent != folder.resolve():
        raise _damaged(folder, f"{name} is a link to a file outside the folder; put a copy in its place")
    if not file.is_file():
        raise _damaged(folder, f"{name} is missing")
    return file


def _weights_name(index: int) -> str:
    return f"member-{index}.safetensors"


def _graph_names(index: int) -> tuple[str, str]:
    """In the order of `GraphFiles`."""
    return f"member-{index}.onnx", f"member-{index}.int8.onnx"


def _unread_names(index: int, precision: str, stored: Collection[str]) -> list[str]:
    """A member's files that answering in that precision does not begin with."""
    exact, int8 = _graph_names(index)
    other_graph = [exact if prefers_int8(precision) else int8] if int8 in stored else []
    return [_weights_name(index), *other_graph]


def _wrong_at(folder: Path, error: ValidationError, *within: object) -> EcamError:
    first = error.errors()[0]
    where = ".".join(map(str, (*within, *first["loc"])))
    return _damaged(folder, f"{MANIFEST} is wrong at {where or 'its top'}: {first['msg']}")


def _damaged(folder: Path, cause: str) -> EcamError:
    return EcamError(f"The ensemble {folder} is damaged: {cause}.")
