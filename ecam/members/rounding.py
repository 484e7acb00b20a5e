"""Put a folded backbone into 16 bits, with as little change to its answers as can be had for free.

A plain cast errs mostly by offsets, which are the same at every position, so that no pooling averages them away.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, fx, nn

from ecam.members.hardware import is_native, pick_dtype
from ecam.members.kernels import Convolution
from ecam.members.member import Member

_HEADROOM = 30  # for images that excite a network more than the stand-in does


def dtype_for(members: Sequence[Member], device: torch.device, precision: str) -> torch.dtype:
    """As `pick_dtype`, but `auto` is never float16 for members whose values could outgrow it."""
    dtype = pick_dtype(device, precision)
    if precision != "auto" or dtype is not torch.float16 or all(map(_fits_float16, members)):
        return dtype
    return torch.bfloat16 if is_native(device, "bfloat16") else torch.float32


@torch.no_grad()
def _fits_float16(member: Member) -> bool:
    peaks: list[Tensor] = []

    def note(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            peaks.append(output.abs().max())

    hooks = [module.register_forward_hook(note) for module in member.network.modules()]
    member.eval().forward_features(member.prepare(stand_in(member.spec.size).to(member.mean.device)))
    for hook in hooks:
        hook.remove()
    return bool(torch.stack(peaks).max() * _HEADROOM < torch.finfo(torch.float16).max)


def stand_in(size: int) -> Tensor:
    """uint8 (1, size, size): clouds with a radiograph's contrast and, like one, little fine detail."""
    random = torch.Generator().manual_seed(0)
    clouds = torch.zeros(1, size, size)
    for cells in (4, 8, 16, 32, 64, 128):
        noise = torch.randn(1, 1, cells, cells, generator=random)
        clouds += torch.nn.functional.interpolate(noise, size, mode="bicubic")[0] / cells
    return (128 + 55 * clouds / clouds.std()).clamp(0, 255).byte()


def round_backbone(folded: fx.GraphModule, dtype: torch.dtype, sample: Tensor) -> None:
    """Each convolution's bias makes up for what rounding its weights does to `sample` (Nagel et al. 2019).

    The first one stays in float32: its edge filters take small differences of large values.
    """
    last_exact = next(iter(folded.graph.nodes))
    stem, (first, *others) = None, last_exact.users
    if (
        not others
        and first.op == "call_module"
        and isinstance(folded.get_submodule(first.target), Convolution)
    ):
        last_exact, stem = first, folded.get_submodule(first.target)

    means = _mean_inputs(folded, sample)
    for module in folded.modules():
        if isinstance(module, Convolution) and module is not stem:
            module.round_to(dtype, means[module])
    folded.to(dtype)
    if stem is not None:
        stem.float()  # its activation may have weights

    with folded.graph.inserting_after(last_exact):
        cast = folded.graph.call_method("to", (last_exact, dtype))
    last_exact.replace_all_uses_with(cast, lambda user: user is not cast)
    folded.recompile()


def _mean_inputs(folded: fx.GraphModule, sample: Tensor) -> dict[Convolution, Tensor]:
    """What each convolution is given on average, by channel."""
    means: dict[Convolution, Tensor] = {}

    def note(module: Convolution, inputs: tuple[Tensor, ...]) -> None:
        means[module] = inputs[0].mean((0, 2, 3))

    hooks = [one.register_forward_pre_hook(note) for one in folded.modules() if isinstance(one, Convolution)]
    folded(sample)
    for hook in hooks:
        hook.remove()
    return means
