"""Train each member: on labels, and then on labels and its own masks."""

import copy
import math
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl

from ecam.data.catalog import Catalog
from ecam.members.hardware import pick_dtype
from ecam.members.member import Member
from ecam.members.runner import Runner
from ecam.training.batches import Labelled, Masks
from ecam.training.fitting import finished_member, fit_member, is_finished
from ecam.training.own_masks import draw_masks
from ecam.training.run_folder import RunFolder
from ecam.training.settings import Plan, Settings
from ecam.training.trainers import on_first, precision_to_answer_in

Record = dict[str, Any]  # how a member was trained
_MOST_LOSS = 0.03  # of validation AUROC; less is within what it wavers by between epochs


def train_members(
    trainer: pl.Trainer, run: RunFolder, settings: Settings, catalog: Catalog
) -> tuple[list[Member], list[Record]]:
    """Whatever an earlier process finished is kept."""
    plans = settings.plans()
    train, val = (
        Labelled([catalog.path(row) for row in rows], catalog.labels[rows])
        for rows in (catalog.rows("train"), catalog.rows("val"))
    )

    def fit(place: int, plan: Plan, earlier: Member | None = None) -> tuple[Member, Record]:
        folder = run.member(plan.spec.name) / ("second-round" if earlier else "")
        waiting = on_first(trainer, lambda: not is_finished(folder))
        if trainer.is_global_zero:
            title = (
                f"Member {place + 1} of {len(plans)}, {plan.spec.name}{', second round' if earlier else ''}"
            )
            print(f"\n{title}: {'training' if waiting else 'finished earlier'}", flush=True)
        if waiting:
            masks = on_first(trainer, lambda: _masks(trainer, earlier, train, plan)) if earlier else None
            seed = settings.seed * 1000 + place + (500 if earlier else 0)
            fit_member(plan, replace(train, masks=masks), val, folder, settings.trainer, seed, earlier)
        return finished_member(plan, len(catalog.findings), folder)

    def both_rounds(place: int, plan: Plan) -> tuple[Member, Record]:
        member, record = fit(place, plan)
        if not (plan.method.second_round and member.head):
            return member, record
        chosen = kept((member, record), fit(place, _second_plan(plan), copy.deepcopy(member)))
        if trainer.is_global_zero and chosen[0] is member:
            print("It classified the validation patients worse, so the first round's weights are kept.")
        return chosen

    done = [both_rounds(place, plan) for place, plan in enumerate(plans)]
    return [member for member, _ in done], [record for _, record in done]


def _masks(trainer: pl.Trainer, member: Member, images: Labelled, plan: Plan) -> Masks:
    device = trainer.strategy.root_device
    runner = Runner(copy.deepcopy(member), device, pick_dtype(device, precision_to_answer_in(trainer)))
    return draw_masks(runner, images, plan.method.prior)


def _second_plan(plan: Plan) -> Plan:
    epochs = math.ceil(plan.method.second_round * plan.training.epochs)
    return plan.model_copy(update={"training": plan.training.model_copy(update={"epochs": epochs})})


def kept(earlier: tuple[Member, Record], later: tuple[Member, Record]) -> tuple[Member, Record]:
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
