"""The fusions that have names, read from `conf/fusion` without Hydra."""

from typing import Literal

import yaml

from ecam.configs import CONFIG_FOLDER
from ecam.errors import EcamError
from ecam.fusion.fuse import Fusion

Fittable = Literal["cut", "rule", "regions", "adjustment"]


class FusionSettings(Fusion):
    """A fusion to start from, and which of its parts validation boxes may change."""

    fit: list[Fittable]

    @property
    def unfitted(self) -> Fusion:
        return Fusion(**self.model_dump(exclude={"fit"}))


def fusion_named(name: str) -> FusionSettings:
    """What `fusion=NAME` gives in training."""
    presets = {file.name.removesuffix(".yaml"): file for file in (CONFIG_FOLDER / "fusion").iterdir()}
    if not isinstance(name, str) or name not in presets:
        raise EcamError(f"Unknown fusion {name!r}; choose from {', '.join(sorted(presets))}.")
    values = yaml.safe_load(presets[name].read_bytes())
    inherited = fusion_named(values.pop("defaults")[0]).model_dump() if "defaults" in values else {}
    return FusionSettings(**inherited | values)
