"""Ensemble-CAM: classify, vote, map, fuse, outline."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ecam.ensemble import storage
from ecam.ensemble.concluding import result_of
from ecam.ensemble.familiarity import Appearance, why_unfamiliar
from ecam.ensemble.manifest import Manifest
from ecam.ensemble.observations import Maps, Observations
from ecam.ensemble.storage import AnyMember
from ecam.errors import EcamError, ImageError
from ecam.fusion.result import Failure, Result
from ecam.fusion.voting import Verdict, vote
from ecam.images.reading import ImageLike, Radiograph, as_radiograph
from ecam.members.contract import Inputs, Member, MemberOutput, Runner
from ecam.members.graphs.member import GraphMember, get_ready
from ecam.members.hardware import (
    choose_hardware,
    device_named,
    precision_named,
    release_freed_memory,
    working_on,
)
from ecam.members.maps.methods import require_defined
from ecam.members.maps.scaling import stretch
from ecam.members.overflow import with_second_try
from ecam.names import index_of

Wanted = Callable[[Verdict], Mapping[str, NDArray[np.bool_]]]
"""Which maps to make once the vote is known: for each map method, a bool for each image and finding."""

_CHEST_GRID = 32


class Ensemble:
    """`seen` remembers the images that it was made from, so that they are never scored: it is a `Seen`, as text.

    `only_fitted` is the same for those among them that no member was trained on. `scores` are for its model card.
    """

    def __init__(
        self,
        manifest: Manifest,
        members: Sequence[AnyMember],
        seen: str = "",
        only_fitted: str = "",
        scores: Mapping[str, Any] | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        require_defined(manifest.cam, members)
        self.manifest, self._members = manifest, list(members)
        self.seen, self.only_fitted, self.scores = seen, only_fitted, scores
        self.device, self.precision = choose_hardware(members, device, precision)
        with working_on(self.device):
            self._runners = [self._runner(member) for member in members]

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: str = "auto",
        trust_code: bool = False,
    ) -> Self:
        """A member that is built by a user's own function loads only with `trust_code`."""
        device = device_named(device)
        graphs_in = precision_named(device, precision) if device == "cpu" else None
        stored = storage.opened(_folder(folder), trust_code=trust_code, graphs_in=graphs_in)
        release_freed_memory()
        return cls(*stored, device=device, precision=precision)

    def save(self, folder: str | os.PathLike[str]) -> None:
        storage.save(_folder(folder), self.manifest, self._members, self.seen, self.only_fitted, self.scores)

    @property
    def members(self) -> list[Member]:
        """In torch. Those that answer through graphs are built when this is first asked for."""
        return [one.in_torch() if isinstance(one, GraphMember) else one for one in self._members]

    @property
    def findings(self) -> tuple[str, ...]:
        return self.manifest.finding_names

    @property
    def sizes(self) -> list[int]:
        return sorted({member.size for member in self.manifest.members})

    @property
    def embedding_member(self) -> int:
        """The member whose embedding tells familiar images from others."""
        if self.manifest.familiar:
            return self.manifest.familiar[0].member
        return int(np.argmax(self.embeddings_ignore_labels))

    @property
    def embeddings_ignore_labels(self) -> list[bool]:
        return [member.embedding_ignores_labels for member in self._members]

    def explain_batch(
        self,
        radiographs: Sequence[Radiograph],
        finding: str | Sequence[str] = (),
        accept_unfamiliar: bool = False,
    ) -> list[Result | Failure]:
        """The paper's method. A `finding` named here is localised whatever the vote."""
        named = self.named(finding)
        trusted = np.array([spec.doubt is None for spec in self.manifest.findings])
        inputs = Inputs(
            {size: np.stack([one.network_input(size) for one in radiographs]) for size in self.sizes}
        )
        appearances = [Appearance.of(one) for one in radiographs]

        # Each member classifies, the majority decides, and each member maps the findings that are present.
        observations = self.observe(
            range(len(radiographs)),
            inputs,
            appearances,
            lambda verdict: {self.manifest.cam: verdict.present & trusted | named},
        )
        # The maps are fused into a mask, whose outline gives the boxes.
        return [
            result_of(self.manifest, observations, row, radiograph, accept_unfamiliar=accept_unfamiliar)
            for row, radiograph in enumerate(radiographs)
        ]

    def explain_images(
        self, images: Sequence[ImageLike], finding: str | Sequence[str] = (), accept_unfamiliar: bool = False
    ) -> list[tuple[Radiograph | None, Result | Failure]]:
        """Read and explain one batch. An image that cannot be read stops no other."""
        read = [_read(image) for image in images]
        radiographs = [one for one in read if isinstance(one, Radiograph)]
        results = iter(self.explain_batch(radiographs, finding, accept_unfamiliar) if radiographs else ())
        return [(None, one) if isinstance(one, Failure) else (one, next(results)) for one in read]

    def observe(
        self, rows: Sequence[int], inputs: Inputs, appearances: Sequence[Appearance], wanted: Wanted
    ) -> Observations:
        """Run each member once over a batch. Nothing else runs the members. `rows` number the images."""
        get_ready(self._members, self.device, self.precision)
        with working_on(self.device):
            outputs = [run(inputs) for run in self._runners]
            logits = self._logits(outputs)
            maps = {
                method: self._maps(method, outputs, rows, where)
                for method, where in wanted(vote(logits, self.manifest.findings)).items()
            }
        embeddings = dict(zip(rows, outputs[self.embedding_member].embedding, strict=True))
        chests = zip(*(output.chest for output in outputs if output.chest is not None), strict=True)
        reasons = {
            row: why_unfamiliar(self.manifest.familiar, appearance, embeddings[row])
            for row, appearance in zip(rows, appearances, strict=True)
        }
        return Observations(
            dict(zip(rows, logits, strict=True)),
            maps,
            embeddings,
            {
                row: stretch(own, _CHEST_GRID, _CHEST_GRID).mean(0)
                for row, own in zip(rows, chests, strict=False)
            },
            {row: reason for row, reason in reasons.items() if reason},
        )

    def named(self, finding: str | Sequence[str] | None) -> NDArray[np.bool_]:
        """Which of the ensemble's findings these names mean: (findings,)."""
        names: Any = (
            finding if isinstance(finding, list | tuple | set) else [] if finding is None else [finding]
        )
        return np.isin(range(len(self.findings)), [index_of(name, self.findings) for name in names])

    def _runner(self, member: AnyMember) -> Runner:
        run = member.runner(self.device, self.precision)
        if self.precision != "float16":  # the others have float32's range
            return run
        return with_second_try(run, lambda: member.runner(self.device, "float32"))

    def _logits(self, outputs: Sequence[MemberOutput]) -> NDArray[np.float32]:
        """(images, members, findings)"""
        logits = np.full((len(outputs[0].logits), len(outputs), len(self.findings)), np.nan, np.float32)
        for place, (spec, output) in enumerate(zip(self.manifest.members, outputs, strict=True)):
            if not np.isfinite(output.logits).all():
                raise EcamError(f"The member {spec.name} gave NaN or infinity, so its weights are broken.")
            logits[:, place, [self.findings.index(name) for name in spec.findings]] = output.logits
        return logits

    def _maps(
        self, method: str, outputs: Sequence[MemberOutput], rows: Sequence[int], wanted: NDArray[np.bool_]
    ) -> Maps:
        """Every member that knows a finding explains it."""
        maps: Maps = {(rows[image], finding): () for image, finding in np.argwhere(wanted).tolist()}
        for spec, output in zip(self.manifest.members, outputs, strict=True):
            columns = [self.findings.index(name) for name in spec.findings]
            own = wanted[:, columns]
            images, findings = np.flatnonzero(own.any(1)).tolist(), np.flatnonzero(own.any(0)).tolist()
            if images:
                made = output.maps(
                    (spec.cam or method) if method == self.manifest.cam else method, images, findings
                )
                for i, j in np.argwhere(own[np.ix_(images, findings)]).tolist():
                    maps[rows[images[i]], columns[findings[j]]] += (made[i, j].copy(),)
        return maps


def _read(image: ImageLike) -> Radiograph | Failure:
    try:
        return as_radiograph(image)
    except ImageError as error:
        return Failure(os.fspath(image) if isinstance(image, str | os.PathLike) else "", str(error))


def _folder(name: object) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise EcamError(f"An ensemble's folder is named by a string or a Path, not by {type(name).__name__}.")
    return Path(name).expanduser()
