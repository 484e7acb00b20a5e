"""The order in which a run trains its members. Whatever an earlier process finished is kept.

The frozen member trains first, and the fine-tuned ones learn from the labels and its masks. Without it, they train
on the labels alone, and then for a second round on masks of their own.
"""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pytorch_lightning as pl

from ecam.data.catalog import Catalog
from ecam.ensemble.ensemble import Ensemble
from ecam.ensemble.manifest import Manifest
from ecam.fusion.presets import fusion_named
from ecam.members.kinds.fine_tuned import FineTuned
from ecam.members.kinds.frozen_head import FrozenHead
from ecam.members.network import NetworkMember
from ecam.training.batches import Labelled, Masks
from ecam.training.fitting import Record, finished_member, fit_member, is_finished
from ecam.training.guide import finished_guide, fit_guide, with_guides_masks
from ecam.training.own_masks import draw_masks
from ecam.training.recipes import FrozenRecipe, MemberRecipe, fine_tuned_recipes, frozen_recipe
from ecam.training.run_folder import RunFolder
from ecam.training.settings import Settings
from ecam.training.trainers import on_first, precision_to_answer_in

_MOST_LOSS = 0.03  # of validation AUROC; less is within what it wavers by between epochs

Trained = tuple[FineTuned, Record]


def train_members(
    trainer: pl.Trainer, run: RunFolder, settings: Settings, catalog: Catalog
) -> tuple[list[NetworkMember], list[Record], list[str]]:
    """The members, how each was trained, and notes for the user."""
    train, val = (
        Labelled([catalog.path(row) for row in rows], catalog.labels[rows])
        for rows in (catalog.rows("train"), catalog.rows("val"))
    )
    recipes = fine_tuned_recipes(settings, catalog.findings, len(train.paths))
    rounds = _Rounds(trainer, run, settings, train, val, recipes)
    notes = [
        f"{member.stem} is left out, since it needs {member.least_images:,} training images."
        for member in settings.members
        if not settings.trains(member, len(train.paths))
    ]
    done: list[tuple[NetworkMember, Record]]
    if frozen := frozen_recipe(settings, catalog.findings):
        guide, record = rounds.guide(frozen)
        notes += record.pop("notes")
        done = [*[(guide, record)] * frozen.votes, *rounds.guided_by(guide)]
    else:
        done = [*rounds.by_themselves()]
    return [member for member, _ in done], [record for _, record in done], notes


@dataclass(frozen=True)
class _Rounds:
    trainer: pl.Trainer
    run: RunFolder
    settings: Settings
    train: Labelled
    val: Labelled
    recipes: list[MemberRecipe]

    @property
    def device(self) -> str:
        return str(self.trainer.strategy.root_device)

    @property
    def precision(self) -> str:
        return precision_to_answer_in(self.trainer)

    def guide(self, recipe: FrozenRecipe) -> tuple[FrozenHead, Record]:
        folder = self.run.member(recipe.spec.name)
        if self._waits(folder, f"Frozen encoder, {recipe.spec.encoder}"):
            arguments = recipe, self.train, folder, self.settings.trainer, self.device, self.precision
            on_first(self.trainer, lambda: fit_guide(*arguments))
        guide, record = finished_guide(folder)
        for finding, focus in zip(guide.spec.findings, guide.spec.focus or (), strict=False):
            self._say(
                f"{finding} is sought as a {focus.form}; its region is: {focus.region.replace('_', ' ')}"
            )
        self._say(*record["notes"])
        return guide, record

    def guided_by(self, guide: FrozenHead) -> list[Trained]:
        @functools.cache  # a resumed run may need none
        def images() -> Labelled:
            return on_first(
                self.trainer, lambda: with_guides_masks(guide.to(self.device), self.train, self.precision)
            )

        done = []
        for place, recipe in enumerate(self.recipes):
            spec = recipe.spec.model_copy(
                update={"focus": guide.spec.focus if recipe.spec.has_own_head else None}
            )
            done.append(self._fit(place, recipe.model_copy(update={"spec": spec}), images))
        return done

    def by_themselves(self) -> list[Trained]:
        done = [self._fit(place, recipe, lambda: self.train) for place, recipe in enumerate(self.recipes)]
        members = [member for member, _ in done]
        if not (self.settings.method.second_round and all(member.head for member in members)):
            return done
        masks = functools.cache(lambda: on_first(self.trainer, lambda: self._own_masks(members)))

        def images(place: int) -> Labelled:
            return replace(self.train, masks=masks()[place])

        for place, (recipe, earlier) in enumerate(zip(self.recipes, members, strict=True)):
            later = self._fit(place, second_recipe(recipe), functools.partial(images, place), earlier)
            done[place] = better_round(done[place], later)
            if done[place][0] is earlier:
                self._say(
                    "It classified the validation patients worse, so the first round's weights are kept."
                )
        return done

    def _fit(
        self,
        place: int,
        recipe: MemberRecipe,
        images: Callable[[], Labelled],
        earlier: FineTuned | None = None,
    ) -> Trained:
        folder = self.run.member(recipe.spec.name) / ("second-round" if earlier else "")
        title = f"{'Second round, network' if earlier else 'Network'} {place + 1} of {len(self.recipes)}"
        if self._waits(folder, f"{title}, {recipe.spec.name}"):
            seed = self.settings.seed * 1000 + place + (500 if earlier else 0)
            fit_member(recipe, images(), self.val, folder, self.settings.trainer, seed, earlier)
        return finished_member(recipe, folder)

    def _own_masks(self, members: list[FineTuned]) -> list[Masks]:
        self._say("The members draw masks on their training images.")
        manifest = Manifest.unfitted([member.spec for member in members], "softcam", fusion_named("default"))
        ensemble = Ensemble(manifest, copy.deepcopy(members), device=self.device, precision=self.precision)
        return draw_masks(ensemble, self.train, self.settings.method.prior)

    def _waits(self, folder: Path, title: str) -> bool:
        """Whether the member in that folder has yet to be trained."""
        waiting = on_first(self.trainer, lambda: not is_finished(folder))
        self._say(f"\n{title}: {'training' if waiting else 'finished earlier'}")
        return waiting

    def _say(self, *lines: str) -> None:
        for line in lines if self.trainer.is_global_zero else ():
            print(line, flush=True)


def second_recipe(recipe: MemberRecipe) -> MemberRecipe:
    epochs = math.ceil(recipe.method.second_round * recipe.training.epochs)
    changes = {
        "training": recipe.training.model_copy(update={"epochs": epochs}),
        "method": recipe.method.model_copy(update={"swap_tiles": recipe.method.second_swap_tiles}),
    }
    return recipe.model_copy(update=changes)


def better_round(earlier: Trained, later: Trained) -> Trained:
    """The second round's member, unless it has cost the diagnosis, as it can with few images or poor masks.

    Epochs and seconds are counted through both rounds.
    """
    first, second = earlier[1], later[1]
    spent = {
        "epochs": first["epochs"] + second["epochs"],
        "seconds": round(first["seconds"] + second["seconds"], 1),
    }
    if second["merit"] < first["merit"] - _MOST_LOSS:
        return earlier[0], first | spent
    return later[0], second | spent | {"best_epoch": first["epochs"] + second["best_epoch"]}
