"""The map methods by name."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ecam.errors import EcamError
from ecam.maps import formulas
from ecam.maps.library import library_maps
from ecam.members.member import Member
from ecam.members.runner import Look

# What the paper's rule is scored on in every run, whichever method the ensemble uses.
REFERENCE = "library_gradcampp"

METHODS: dict[str, tuple[str, Callable[[Look, Sequence[int]], Tensor]]] = {
    "softcam": ("Soft CAM", formulas.soft_cam),
    "cam": ("CAM", formulas.cam),
    "gradcam": ("Grad-CAM", formulas.grad_cam),
    "gradcampp": ("Grad-CAM++", formulas.grad_cam_plus_plus),
    "hirescam": ("HiResCAM", formulas.hires_cam),
    "xgradcam": ("XGrad-CAM", formulas.xgrad_cam),
    "layercam": ("LayerCAM", formulas.layer_cam),
    "eigencam": ("EigenCAM", formulas.eigen_cam),
    "scorecam": ("Score-CAM", partial(library_maps, "ScoreCAM", whole=True)),
    "ablationcam": ("Ablation-CAM", partial(library_maps, "AblationCAM")),
    REFERENCE: ("Grad-CAM++", partial(library_maps, "GradCAMPlusPlus")),
}
SLOW = ("scorecam", "ablationcam")  # a pass for every channel


def known_method(name: str) -> str:
    if name not in METHODS:
        raise EcamError(f"Unknown map method {name!r}; choose from {', '.join(list(METHODS)[:-1])}.")
    return name


def is_defined(method: str, member: Member) -> bool:
    return member.has_class_map or method not in ("cam", "softcam")


def require_defined(method: str, members: Sequence[Member]) -> None:
    for member in members:
        if not is_defined(method, member):
            raise EcamError(
                f"Plain CAM is undefined for the whole {member.spec.backbone}; choose cam=gradcam."
            )


def make_maps(method: str, look: Look, findings: Sequence[int]) -> Tensor:
    """(images, findings, h, w) in 0..1, at the member's own resolution; its views are averaged."""
    with torch.inference_mode(), torch.autocast(look.features.device.type, enabled=False):
        maps = METHODS[method][1](look, findings).nan_to_num(0.0, 0.0, 0.0)
        if look.member.spec.mirror:
            plain, mirrored = maps.chunk(2)
            maps = (plain + mirrored.flip(3)) / 2
        return rescale(maps)


def rescale(maps: Tensor) -> Tensor:
    """Stretch each map (..., h, w) to 0..1. One that is flat but for rounding becomes all 0."""
    low, high = maps.amin((-2, -1), keepdim=True), maps.amax((-2, -1), keepdim=True)
    span = high - low
    return (maps - low).mul_(torch.where(span > 1e-5 * high.abs() + 1e-30, 1 / span, 0))
