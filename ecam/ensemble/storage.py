"""An ensemble's folder: `ensemble.json`, a safetensors file per member, and `seen.txt`."""

import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import safetensors.torch
import torch
from pydantic import ValidationError

from ecam import __version__, atomic
from ecam.ensemble.manifest import FORMAT_VERSION, Manifest
from ecam.errors import EcamError
from ecam.members.member import Member

MANIFEST, SEEN = "ensemble.json", "seen.txt"


def save(folder: Path, manifest: Manifest, members: Sequence[Member], seen: Collection[str]) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise EcamError(f"{folder} exists already; choose another folder.")
    with atomic.whole(folder) as draft:
        draft.mkdir()
        for index, member in enumerate(members):
            (draft / _weights_name(index)).write_bytes(serialise(member))
        (draft / SEEN).write_text("".join(f"{mark}\n" for mark in sorted(seen)), "ascii")
        sums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(draft.iterdir())}
        extras = {"ecam_version": __version__, "sha256": sums}
        atomic.write_json(draft / MANIFEST, manifest.model_dump(mode="json") | extras)


def serialise(member: Member) -> bytes:
    return safetensors.torch.save(
        {key: value.cpu().contiguous() for key, value in member.state_dict().items()}
    )


def load(folder: Path) -> tuple[Manifest, list[Member], frozenset[str]]:
    """File names are fixed and networks are built by name, so a folder can make this read or run nothing else."""
    if not (folder / MANIFEST).exists():
        hint = f" Did you mean {folder / 'ensemble'}?" if (folder / "ensemble" / MANIFEST).exists() else ""
        raise EcamError(f"{folder} is not an ensemble: it has no {MANIFEST}.{hint}")
    manifest, sums = _read_manifest(folder)

    def checked(name: str) -> bytes:
        content = _read(folder, name)
        if hashlib.sha256(content).hexdigest() != sums.get(name):
            raise _damaged(folder, f"{name} does not match its checksum")
        return content

    members = []
    for index, spec in enumerate(manifest.members):
        name = _weights_name(index)
        content = checked(name)
        try:
            with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
                members.append(Member(spec, len(manifest.findings)))
            members[-1].load_state_dict(safetensors.torch.load(content))
        except EcamError as error:
            raise _damaged(folder, str(error).rstrip(".")) from error
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise _damaged(folder, f"{name} does not hold the weights of {spec.backbone}") from error
    return manifest, members, frozenset(checked(SEEN).decode("ascii", "replace").split())


def fingerprint(folder: Path) -> str:
    """Differs between any two ensembles, since the manifest holds the weights' checksums."""
    return hashlib.sha256(_read(folder, MANIFEST)).hexdigest()


def _read_manifest(folder: Path) -> tuple[Manifest, dict[str, str]]:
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
        return Manifest.model_validate(content), sums
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _damaged(folder, f"{MANIFEST} is wrong at {where or 'its top'}: {first['msg']}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is cut short or is not an ensemble's manifest") from error


def _read(folder: Path, name: str) -> bytes:
    file = (folder / name).resolve()
    if file.parent != folder.resolve():
        raise _damaged(folder, f"{name} is a link to a file outside the folder; put a copy in its place")
    if not file.is_file():
        raise _damaged(folder, f"{name} is missing")
    return file.read_bytes()


def _weights_name(index: int) -> str:
    return f"member-{index}.safetensors"


def _damaged(folder: Path, cause: str) -> EcamError:
    return EcamError(f"The ensemble {folder} is damaged: {cause}.")
