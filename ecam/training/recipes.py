"""From a run's settings to its members, with nothing left open."""

from collections.abc import Sequence
from pathlib import Path

from ecam.errors import EcamError
from ecam.members.anatomy import Focus
from ecam.members.backbones import preprocessing_of
from ecam.members.encoders import describe_encoder
from ecam.members.kinds.fine_tuned import FineTunedSpec
from ecam.members.kinds.frozen_head import FrozenHeadSpec
from ecam.members.naming import unique_names
from ecam.schema import Strict, checked
from ecam.training.regions import asked_focus, names_a_side
from ecam.training.settings import FROZEN, MemberSettings, Method, Settings, Training


class MemberRecipe(Strict):
    """One fine-tuned member."""

    spec: FineTunedSpec
    start: Path | bool  # a weights file, True for the published weights, False for random ones
    method: Method
    training: Training


class FrozenRecipe(Strict):
    spec: FrozenHeadSpec
    start: Path | str | None  # a weights file, the name of the published weights, or None for random ones
    votes: bool  # whether it joins the ensemble, or only guides the others
    asked_focus: dict[int, Focus]
    memory_bytes: int
    seed: int
    smoke: bool


def fine_tuned_recipes(
    settings: Settings, findings: Sequence[str], images: int | None = None
) -> list[MemberRecipe]:
    """A member that needs more training `images` than there are is left out."""
    stems = [member.stem for member in settings.members]
    if unused := set(settings.weights) - {*stems, FROZEN}:
        raise EcamError(f"weights.{unused.pop()} names no member; the members are: {', '.join(stems)}.")
    return [
        _fine_tuned(settings, member, name, findings)
        for member, name in zip(settings.members, unique_names(stems), strict=True)
        if member.backbone != FROZEN and (images is None or settings.trains(member, images))
    ]


def frozen_recipe(settings: Settings, findings: Sequence[str]) -> FrozenRecipe | None:
    """Unless it is a member, it is there only if it has members to guide, and adds no download to a run without any."""
    frozen, file = settings.frozen, settings.weights.get(FROZEN)
    votes = any(member.backbone == FROZEN for member in settings.members)
    followers = [recipe for recipe in fine_tuned_recipes(settings, findings) if recipe.spec.has_own_head]
    guides = any(file or recipe.start is True for recipe in followers)
    if frozen is None or frozen.encoder is None or not (votes or guides):
        if settings.regions:
            raise EcamError("regions needs the frozen encoder, which this run does not use.")
        return None
    described = describe_encoder(frozen.encoder, frozen.size, frozen.blocks)
    return FrozenRecipe(
        spec=checked(FrozenHeadSpec, {"name": FROZEN, "findings": findings, **described}),
        start=file.expanduser() if file else frozen.encoder if settings.pretrained or not votes else None,
        votes=votes,
        asked_focus=asked_focus(settings.regions, findings),
        memory_bytes=round(frozen.memory_gb * 1e9),
        seed=settings.seed,
        smoke=settings.scoring.meaningless,
    )


def input_sizes(settings: Settings) -> list[int]:
    """Those of all members, which are known before the findings are."""
    frozen = frozen_recipe(settings.model_copy(update={"regions": {}}), ["any"])
    return sorted({one.spec.size for one in (*fine_tuned_recipes(settings, ["any"]), frozen) if one})


def _fine_tuned(
    settings: Settings, member: MemberSettings, name: str, findings: Sequence[str]
) -> MemberRecipe:
    smoke, training = settings.scoring.meaningless, settings.training
    network = preprocessing_of(member.backbone)
    network["size"] = member.size or settings.size or network["size"]
    shape = settings.method.model_dump(include=set(FineTunedSpec.model_fields))
    changes = member.model_dump(include=set(Training.model_fields), exclude_none=True)
    if "members" not in settings.overridden:  # what the command sets also holds for the default members
        changes = {key: one for key, one in changes.items() if f"training.{key}" not in settings.overridden}
    if smoke:
        changes.pop("epochs", None)
    if any(map(names_a_side, findings)):  # in a mirror image, such a finding is on the other side
        shape["mirror"] = False
        changes["augment"] = training.augment.model_copy(update={"mirror": False})
    file = member.weights or settings.weights.get(member.stem)
    download = settings.pretrained if member.pretrained is None or smoke else member.pretrained
    return MemberRecipe(
        spec=checked(
            FineTunedSpec,
            {"name": name, "findings": findings, "backbone": member.backbone, **network, **shape},
        ),
        start=file.expanduser() if file else download,
        method=settings.method,
        training=training.model_copy(update=changes),
    )
