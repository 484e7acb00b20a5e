"""Pretrained encoders that are never trained further: any in timm, or a vision transformer from Hugging Face."""

import inspect
import json
from pathlib import Path
from typing import Annotated, Any

import timm
import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor, nn

from ecam.errors import EcamError
from ecam.members.backbones import preprocessing_of
from ecam.members.network import NetworkSpec
from ecam.members.origins import harmless, transformers

_DEPTHS = (1 / 3, 1 / 2, 2 / 3)  # later blocks describe the whole image more than their own patch


class EncoderSpec(NetworkSpec):
    """`blocks` are those whose outputs are used, counted from 1."""

    # No ":" or "/": timm would take them for a repository or a folder to read.
    encoder: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    blocks: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    configuration: dict[str, Any] | None = None  # Hugging Face's; None for a timm network

    @field_validator("configuration")
    @classmethod
    def _runs_no_code(cls, configuration: Any) -> Any:
        return harmless(configuration)


def describe_encoder(name: str, size: int | None, blocks: list[int] | None) -> dict[str, Any]:
    """The fields of an `EncoderSpec`. A name with a slash is a Hugging Face repository or a folder in its format.

    Without a `size`, an encoder with patches of 14 pixels gets 280, and any other 224, which nearly all accept.
    """
    if "/" in name:
        library = transformers()
        try:
            configuration = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
            processor, _ = library.ImageProcessingMixin.get_image_processor_dict(name)
            depth, patch = configuration.num_hidden_layers, configuration.patch_size
            own = {
                "mean": processor["image_mean"],
                "std": processor["image_std"],
                "configuration": json.loads(configuration.to_json_string(use_diff=False)),
            }
        except (OSError, ValueError, KeyError, AttributeError) as error:
            raise EcamError(f"{name} cannot be read as a Hugging Face vision transformer: {error}") from error
    else:
        own = preprocessing_of(name)
        with torch.device("meta"):
            network = timm.create_model(name)
        depth = len(getattr(network, "feature_info", ()))
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", None)
    size = size or (280 if patch in (14, (14, 14)) else 224)
    chosen = sorted(set(blocks or (max(1, round(share * depth)) for share in _DEPTHS)))
    if chosen[-1] > depth:
        raise EcamError(f"{name} has {depth} blocks to take features from, so it has no block {chosen[-1]}.")
    return own | {"encoder": Path(name).name, "size": size, "blocks": chosen}


class Encoder(nn.Module):
    """Inputs (images, channels, size, size) to the chosen blocks' features, joined as (images, channels, h, w)."""

    def __init__(self, spec: EncoderSpec, source: str | Path | None = None) -> None:
        """`source` is the name of the published weights, a file of them, or None for random ones."""
        super().__init__()
        self.blocks, self.from_timm = spec.blocks, spec.configuration is None
        if isinstance(source, Path) and not source.exists():
            raise EcamError(f"The weights file for {spec.encoder} does not exist: {source}")
        try:
            self.network = _timm(spec, source) if self.from_timm else _huggingface(spec, source)
        except Exception as error:  # the hub's, the file's and the network's own share no narrower type
            raise EcamError(
                f"Could not get the encoder {spec.encoder} ({type(error).__name__}: {error}). Check the network, "
                "name a local file with +weights.frozen=FILE, or train without it: frozen.encoder=null."
            ) from error
        self.requires_grad_(False).eval()
        outputs = self._try_out(spec)
        self.widths, self.cells = [output.shape[1] for output in outputs], outputs[-1].shape[2]

    def _try_out(self, spec: EncoderSpec) -> list[Tensor]:
        wrong_size = (
            f"{spec.encoder} cannot take {spec.size} pixels; frozen.size must be a multiple of its patch size"
        )
        try:
            outputs = self.by_block(torch.zeros(1, len(spec.mean), spec.size, spec.size))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise EcamError(f"{wrong_size} ({error}).") from error
        cuts_patches = not self.from_timm or hasattr(self.network, "patch_embed")
        if cuts_patches and spec.size % outputs[-1].shape[2]:  # the last rows and columns would be left out
            raise EcamError(f"{wrong_size}.")
        if not all(output.isfinite().all() for output in outputs):
            raise EcamError(f"The weights of the encoder {spec.encoder} give NaN or infinity.")
        return outputs

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = [
            one if one.shape[2] == self.cells else nn.functional.adaptive_avg_pool2d(one, self.cells)
            for one in self.by_block(inputs)
        ]
        return torch.cat([one.permute(0, 2, 3, 1) for one in outputs], 3).permute(0, 3, 1, 2)

    def by_block(self, inputs: Tensor) -> list[Tensor]:
        if self.from_timm:
            indices = [block - 1 for block in self.blocks]
            return self.network.forward_intermediates(
                inputs, indices=indices, norm=True, stop_early=True, intermediates_only=True
            )
        resizing = {"interpolate_pos_encoding"} & set(inspect.signature(self.network.forward).parameters)
        states = self.network(
            inputs, output_hidden_states=True, **dict.fromkeys(resizing, True)
        ).hidden_states
        cells = inputs.shape[2] // self.network.config.patch_size
        patches = [states[block][:, -(cells**2) :] for block in self.blocks]  # the class token comes first
        return [
            nn.functional.layer_norm(one, one.shape[2:]).mT.unflatten(2, (cells, cells)) for one in patches
        ]


def _timm(spec: EncoderSpec, source: str | Path | None) -> Any:
    options: dict[str, Any] = {"pretrained": source is not None, "num_classes": 0}
    if isinstance(source, Path):
        options["pretrained_cfg_overlay"] = {"file": str(source), "custom_load": False}
    if getattr(timm.get_pretrained_cfg(spec.encoder), "fixed_input_size", False):
        options["img_size"] = spec.size
    network: Any = timm.create_model(spec.encoder, **options)
    network.prune_intermediate_layers([block - 1 for block in spec.blocks])
    return network


def _huggingface(spec: EncoderSpec, source: str | Path | None) -> Any:
    library = transformers()
    configuration = library.AutoConfig.for_model(**spec.configuration or {})
    configuration.num_hidden_layers = max(spec.blocks)
    options = {"trust_remote_code": False, "dtype": torch.float32}
    if source is None:
        return library.AutoModel.from_config(configuration, **options)
    library.logging.set_verbosity_error()  # it would list the blocks that are left out
    return library.AutoModel.from_pretrained(source, config=configuration, **options)
