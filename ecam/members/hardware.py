"""Which device and number format this machine runs best. Where there is no GPU, choosing imports no torch."""

import ctypes
import logging
import os
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecam.errors import EcamError
from ecam.members.graphs.runtime import core, openvino

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def device_named(name: object = "auto") -> str:
    """A device that has been tried out, such as `cpu` or `cuda:0`. `auto` says so if it passes over a GPU."""
    name = str(name)
    if name == "cpu" or (name == "auto" and not (has_gpu_driver() and find_spec("torch"))):
        return "cpu"
    require_torch(f"The device {name!r}")
    from ecam.members.gpus import has_gpu, why_unusable

    if name != "auto":
        if cause := why_unusable(name):
            raise EcamError(f"The device {name!r} is not available here. {cause}")
        return name
    if not has_gpu():
        return "cpu"
    if cause := why_unusable("cuda"):
        logging.getLogger("ecam").warning("The CPU is used, because the GPU cannot be. %s", cause)
        return "cpu"
    return "cuda"


def pick_device(name: object = "auto") -> "torch.device":
    import torch

    return torch.device(device_named(name))


def working_on(device: str) -> AbstractContextManager[None]:
    """Where members are moved to the device, or run there."""
    if not device.startswith("cuda"):
        return nullcontext()
    from ecam.members.gpus import working_on_gpu

    return working_on_gpu(device)


def require_torch(needed_by: str) -> None:
    """An installation that only predicts may lack it."""
    if not find_spec("torch"):
        raise EcamError(f"{needed_by} needs torch. Install ecam with all its dependencies: pip install .")


def has_gpu_driver() -> bool:
    """NVIDIA's or AMD's, unless all GPUs are hidden from this process."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return Path("/dev/kfd").exists()


def precision_named(device: object, name: str = "auto") -> str:
    """The format to answer in. `auto` is the fastest that the device has instructions for.

    A GPU runs both 16-bit formats equally fast, and float16 rounds an eighth as much.
    """
    if name not in ("auto", "float32", "bfloat16", "float16"):
        raise EcamError(f"Unknown precision {name!r}; choose auto, float32, bfloat16 or float16.")
    if name != "auto":
        return name
    return "float16" if str(device).startswith("cuda") else _training_precision(str(device))


def choose_hardware(members: Sequence[Any], device: object, precision: str) -> tuple[str, str]:
    """The names of a device and a precision. `auto` is never float16 for members whose values could outgrow it."""
    device = device_named(device)
    chosen = precision_named(device, precision)
    if precision == "auto" and chosen == "float16" and not all(one.fits_float16() for one in members):
        chosen = "bfloat16" if is_native(device, "bfloat16") else "float32"
    return device, chosen


def training_dtype(device: "torch.device") -> "torch.dtype":
    import torch

    return getattr(torch, _training_precision(str(device)))


def _training_precision(device: str) -> str:
    """Gradients need bfloat16's range more than float16's digits. An emulated format is slower than float32."""
    if device.startswith("cuda"):
        import torch

        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    return "bfloat16" if device.startswith("cpu") and cpu_has_bfloat16() else "float32"


def is_native(device: object, precision: str) -> bool:
    """Whether the device has instructions for the format of that name."""
    return precision in ("float32", precision_named(device), _training_precision(str(device)))


def cpu_has_bfloat16() -> bool:
    return core().get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino().Type.bf16


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, only to fault it in again.

    This affects the whole process, so only ecam's own commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TOP_PAD, 2**26)


def leave_to_collector(thing: object) -> None:
    """Only the garbage collector will free it, so a command that ends now does not wait for that."""
    cycle = [thing]
    cycle.append(cycle)


def release_freed_memory() -> None:
    """After loading, whose large buffers no later work can use, since other threads do that work."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
