"""The frozen member, which trains first. It learns the anatomy and the findings, then draws masks for the others."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from ecam import atomic
from ecam.members.anatomy import Focus, regions_of
from ecam.members.heads import PatchNetwork
from ecam.members.kinds.frozen_head import FrozenHead, FrozenHeadSpec
from ecam.members.maps.formulas import blurred
from ecam.members.summary import summary_of
from ecam.training.batches import Labelled, Masks
from ecam.training.features import Features
from ecam.training.fitting import RECORD, WEIGHTS, Record
from ecam.training.head_fitting import Loss, Schedule, fit_head
from ecam.training.learning_anatomy import anatomy_examples
from ecam.training.losses import centred, field_loss, hidden_tiles_loss
from ecam.training.masks import MASK_GRID, as_bytes, masks_from
from ecam.training.recipes import FrozenRecipe
from ecam.training.regions import choose_focus, probe_zones, shortcut_note

NO_CHEST = (
    "Too few training images show a frontal chest, so the members learn no anatomy and may look anywhere."
)
_ANATOMY = Schedule(steps=500, batch_size=16, learning_rate=2e-3, weight_decay=0.01)
_START_LOGIT = -3.0
_LEAST_STEPS, _SMOKE_STEPS = 110, 2
# The share of a map's peak at which its mask is cut, by the number of training images. A network that learns from
# few images blurs its masks more, so they are drawn tighter.
_MASK_CUTS = {500: 0.45, 1000: 0.3}
_CHUNK = 64  # images that are held in float32 at a time


def fit_guide(
    recipe: FrozenRecipe, train: Labelled, folder: Path, options: dict[str, Any], device: str, precision: str
) -> None:
    """Leave its weights and its record in `folder`. `options` is the `trainer` config."""
    started = time.perf_counter()
    torch.manual_seed(recipe.seed)
    member = FrozenHead(recipe.spec, recipe.start).to(device).eval()
    encoder = Features(member, precision)
    places = rarest_first(train.labels, recipe.seed)[: max(2, recipe.memory_bytes // encoder.bytes_each)]
    paths = [train.paths[place] for place in places]
    lessons = _Lessons(member, recipe, encoder.of_files(paths), train.labels[places], folder, options)
    lessons.learn_scale()

    record: Record = {"notes": [NO_CHEST]}
    if examples := anatomy_examples(paths, encoder):
        fields = lessons.learn_anatomy(*examples)
        focus, record = lessons.choose_focus(fields)
        member.spec, member.head.focus = member.spec.model_copy(update={"focus": focus}), focus
        epochs = lessons.learn_findings(regions_of(fields, focus))
        lessons.learn_overall()
    else:
        epochs = lessons.learn_findings(torch.ones_like(lessons.features[:, :1], dtype=torch.float32))

    spec, content = member.stored()
    record |= {
        "backbone": recipe.spec.encoder,
        "size": spec.size,
        "parameters": sum(parameter.numel() for parameter in member.parameters()),
        "pretrained": recipe.start is not None,
        "images": len(places),
        "epochs": epochs,
        "best_epoch": epochs,
        "seconds": round(time.perf_counter() - started, 1),
    }
    atomic.write_bytes(folder / WEIGHTS, content)
    atomic.write_json(folder / RECORD, record | {"spec": spec.model_dump(mode="json")})


@dataclass(frozen=True)
class _Lessons:
    """The steps of the frozen member's training, in their order."""

    member: FrozenHead
    recipe: FrozenRecipe
    features: Tensor
    labels: NDArray[np.float32]
    folder: Path
    options: dict[str, Any]

    @property
    def device(self) -> torch.device:
        return self.member.mean.device

    def learn_scale(self) -> None:
        """The features are standardised from here on."""
        sample = self.features[torch.randperm(len(self.features))[:256]].float()
        self.member.centre.copy_(sample.mean((0, 2, 3))[:, None, None])
        self.member.spread.copy_(sample.std((0, 2, 3)).clamp(min=1e-3)[:, None, None])
        self._standardise(self.features)

    def learn_anatomy(self, examples: Tensor, outlines: Tensor) -> Tensor:
        """Returns the fields of the training images."""
        network, outlines = self.member.head.for_fields, outlines.to(self.device)
        self._standardise(examples)
        self._fit(
            network, examples, lambda logits, some: field_loss(logits, outlines[some]), _ANATOMY, "anatomy"
        )
        return self._for_all(network).sigmoid()

    def choose_focus(self, fields: Tensor) -> tuple[tuple[Focus, ...], Record]:
        """It asks the earliest block, whose patches know least of the rest of the image."""
        earliest = self.features[:, : self.member.encoder.widths[0]]
        zones = dict(zip(self.recipe.spec.findings, probe_zones(earliest, fields, self.labels), strict=True))
        asked = self.recipe.asked_focus
        focus = tuple(asked.get(place) or choose_focus(*one) for place, one in enumerate(zones.items()))
        notes = [note for one in zones.items() if (note := shortcut_note(*one))]
        return focus, {"zone_aurocs": zones, "notes": notes}

    def learn_findings(self, regions: Tensor) -> int:
        """`regions` are the fields that it pools in. Returns the number of epochs."""
        network, images = self.member.head.for_findings, len(self.features)
        truth = torch.from_numpy(self.labels).to(self.device)

        def loss(class_map: Tensor, some: Tensor) -> Tensor:
            return hidden_tiles_loss(class_map, regions[some].to(self.device), truth[some])

        # A small study gets few steps and strong decay, or the head would learn its images by heart.
        schedule = Schedule(
            _LEAST_STEPS + round(0.3 * images), 32, 1e-3, weight_decay=min(3, 130 / images**0.5)
        )
        nn.init.constant_(network.score.bias, _START_LOGIT)
        self._fit(network, self.features, loss, schedule)
        return round(schedule.steps * schedule.batch_size / images)

    @torch.no_grad()
    def learn_overall(self) -> None:
        """Ridge regression on the chests' summaries, rescaled so that its logits spread as the head's do."""
        head = self.member.head
        summaries = self._for_all(lambda some: summary_of(some, head.for_fields(some).sigmoid())).numpy()
        logits, scaler = self._for_all(head).numpy(), StandardScaler()
        inputs = scaler.fit_transform(summaries)
        line = Ridge(alpha=2 * inputs.shape[1], fit_intercept=False).fit(inputs, centred(self.labels))
        slopes = line.coef_.reshape(logits.shape[1], -1)
        slopes = slopes * (logits.std(0) / ((inputs @ slopes.T).std(0) + 1e-6))[:, None] / scaler.scale_
        self.member.overall.weight.copy_(torch.from_numpy(slopes))
        self.member.overall.bias.copy_(torch.from_numpy(logits.mean(0) - slopes @ scaler.mean_))

    def _fit(
        self, network: PatchNetwork, features: Tensor, loss: Loss, schedule: Schedule, logs: str = ""
    ) -> None:
        schedule = schedule._replace(steps=_SMOKE_STEPS) if self.recipe.smoke else schedule
        fit_head(network, features, loss, schedule, self.folder / logs, self.options)

    @torch.no_grad()
    def _for_all(self, step: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([step(some.to(self.device).float()).cpu() for some in self.features.split(_CHUNK)])

    def _standardise(self, features: Tensor) -> None:
        for some in features.split(_CHUNK):
            some.copy_(self.member.standardised(some.to(self.device)))


def finished_guide(folder: Path) -> tuple[FrozenHead, Record]:
    record = json.loads((folder / RECORD).read_bytes())
    spec = FrozenHeadSpec.model_validate(record.pop("spec"))
    return FrozenHead.restored(spec, (folder / WEIGHTS).read_bytes()), record


@torch.no_grad()
def with_guides_masks(guide: FrozenHead, images: Labelled, precision: str) -> Labelled:
    """The images with a mask for each finding that they are labelled with, and with their fields."""
    masks: Masks = {}
    fields, done = [], 0
    cut = float(np.interp(len(images.paths), list(_MASK_CUTS), list(_MASK_CUTS.values())))
    for encoded in Features(guide.eval(), precision).in_batches(images.paths):
        scores = guide.head.scores(guide.standardised(encoded.to(guide.mean.device)))
        pairs = np.argwhere(images.labels[done : done + len(scores)] == 1)
        if len(pairs):
            maps = guide.head.evidence(scores)[pairs[:, 0], pairs[:, 1]].cpu()
            soft = blurred(blurred(maps[:, None]))
            smooth = nn.functional.interpolate(soft, MASK_GRID, mode="bilinear")[:, 0]
            keys = [(done + place, finding) for place, finding in pairs.tolist()]
            masks.update(zip(keys, as_bytes(masks_from(smooth, cut)), strict=True))
        fields.append(as_bytes(guide.head.fields(scores)))
        done += len(scores)
    return replace(
        images, masks=masks, fields=np.concatenate(fields) if guide.spec.focus else None, guided=True
    )


def rarest_first(labels: NDArray[np.float32], seed: int) -> NDArray[np.intp]:
    """The images in an order whose every beginning holds about as many of each finding as of images without any."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    positive = labels[shuffled] == 1
    groups = np.c_[positive, ~positive.any(1)]
    ranks = np.where(groups, groups.cumsum(0), len(labels) + 1).min(1)
    return shuffled[np.argsort(ranks, kind="stable")]
