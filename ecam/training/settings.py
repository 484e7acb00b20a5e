"""A run's configuration, checked before anything starts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from ecam.data.settings import DataSettings
from ecam.errors import EcamError
from ecam.fusion.presets import FusionSettings
from ecam.fusion.voting import Share
from ecam.members.anatomy import Region
from ecam.members.contract import Size
from ecam.members.heads import Pooling
from ecam.members.maps.methods import known_method
from ecam.schema import Strict, checked

FROZEN = "frozen"  # in a list of members, this stands for the head on the frozen encoder


class MemberSettings(Strict):
    """One member as the user asks for it. What is left out comes from the run's settings."""

    backbone: str
    size: Size | None = None
    pretrained: bool | None = None
    weights: Path | None = None
    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    freeze_to_stride: PositiveInt | None = None
    least_epoch_images: NonNegativeInt | None = None
    least_images: NonNegativeInt | None = None  # with fewer training images, it is left out

    @property
    def stem(self) -> str:
        """The network's name without the tag of its weights."""
        return self.backbone.split(".")[0]


class Frozen(Strict):
    encoder: str | None
    size: Size | None
    blocks: list[PositiveInt] | None
    memory_gb: PositiveFloat


class Method(Strict):
    stride: PositiveInt | None
    pooling: Pooling
    top_share: float = 0.1
    mirror: bool
    start_logit: float = 0.0
    late_bonus: NonNegativeFloat = 0.0
    swap_tiles: float = Field(default=0.0, ge=0, le=1)
    second_round: NonNegativeFloat = 0.0
    second_swap_tiles: float = Field(default=0.0, ge=0, le=1)
    prior: float = Field(default=0.0, ge=0, le=8)


class Cam(Strict):
    name: str


class Augment(Strict):
    mirror: bool
    rotate: NonNegativeFloat
    scale: float = Field(ge=0, lt=1)
    shift: float = Field(ge=0, lt=1)
    brightness: float = Field(ge=0, le=1)
    contrast: float = Field(ge=0, le=1)


class Training(Strict):
    epochs: PositiveInt
    least_epoch_images: NonNegativeInt = 0
    patience: PositiveInt
    batch_size: int = Field(ge=2)  # batch norm needs two
    learning_rate: PositiveFloat
    head_learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    freeze_to_stride: PositiveInt | None
    workers: NonNegativeInt | None
    augment: Augment


class Scoring(Strict):
    compare: list[str]
    slow_images: NonNegativeInt
    pictures: NonNegativeInt
    meaningless: bool


class Settings(Strict):
    name: str = Field(pattern=r"^[\w.-]+$")
    output_dir: Path | None
    seed: int = Field(ge=0, lt=2**31)
    data: DataSettings
    members: list[MemberSettings] = Field(min_length=1)
    size: Size | None
    pretrained: bool
    weights: dict[str, Path]
    frozen: Frozen | None = None
    regions: dict[str, Region] = Field(default_factory=dict)
    method: Method
    cam: Cam
    fusion: FusionSettings
    sensitivity: Share | dict[str, Share] | None = None
    specificity: Share | dict[str, Share] | None = None
    training: Training
    scoring: Scoring
    trainer: dict[str, Any]
    overridden: list[str] = Field(default_factory=list)  # the keys that the command set

    @field_validator("members", mode="before")
    @classmethod
    def _names_are_members(cls, members: Any) -> Any:
        members = [members] if isinstance(members, str | dict) else members or []
        return [{"backbone": member} if isinstance(member, str) else member for member in members]

    @classmethod
    def of(cls, config: DictConfig, overrides: Sequence[str] = ()) -> Self:
        """`overrides` are those that made the config."""
        try:
            plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise EcamError(str(error).splitlines()[0]) from error
        del plain["cpu"]  # it reaches the other settings through the profile
        plain["method"].pop("members", None)  # and this through the profile or the experiment
        if backbone := plain.pop("backbone", None):
            plain["members"] = [backbone]
            plain["weights"] = {
                name: file for name, file in plain["weights"].items() if name == backbone["backbone"]
            }
        plain["fusion"]["fit"] = left_to_fit(plain["fusion"]["fit"], overrides)
        if plain["output_dir"] is not None:
            plain["output_dir"] = Path(str(plain["output_dir"])).expanduser()
        plain["data"]["root"] = Path(str(plain["data"]["root"])).expanduser().resolve()
        settings = checked(cls, plain | {"overridden": keys_of(overrides)})
        for name in (settings.cam.name, *settings.scoring.compare):
            known_method(name)
        return settings

    def trains(self, member: MemberSettings, images: int) -> bool:
        """Whether that many training images are enough for the member. A smoke run tries all members."""
        return member.backbone == FROZEN or self.scoring.meaningless or images >= (member.least_images or 0)

    def essentials(self) -> dict[str, Any]:
        """The settings that decide a run's result, by dotted name."""
        idle: Any = {"output_dir": True, "overridden": True, "training": {"workers"}}
        if not self.method.second_round:
            idle["method"] = {"prior", "second_swap_tiles"}
        return flatten(self.model_dump(mode="json", exclude=idle))


def keys_of(overrides: Sequence[str]) -> list[str]:
    return sorted({override.lstrip("+~").partition("=")[0] for override in overrides})


def left_to_fit(fit: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """A part of the fusion that the user sets is kept, unless they also say what to fit."""
    keys = keys_of(overrides)
    return [part for part in fit if "fusion.fit" in keys or f"fusion.{part}" not in keys]


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
