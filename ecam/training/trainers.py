"""Lightning trainers, set up alike for every member and for scoring."""

import os
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from ecam import atomic
from ecam.errors import EcamError
from ecam.members.hardware import pick_device, training_dtype

Answer = TypeVar("Answer")

SPAWNED = "ECAM_SPAWNED"  # set in the processes that ecam starts itself
_PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: "32-true"}


class _WholeCheckpoints(TorchCheckpointIO):
    """Lightning moves a checkpoint in from the temporary folder, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic.whole(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)


def device_of(options: dict[str, Any]) -> torch.device:
    return pick_device({"gpu": "cuda"}.get(options["accelerator"], options["accelerator"]))


def processes_per_node(options: dict[str, Any]) -> int:
    devices = options["devices"]
    if devices in ("auto", -1):
        return torch.cuda.device_count() if device_of(options).type == "cuda" else 2
    if not isinstance(devices, int | list):
        raise EcamError(f"trainer.devices is a count, a list of GPUs or auto, not {devices!r}.")
    count = devices if isinstance(devices, int) else len(devices)
    if count < 1:
        raise EcamError("trainer.devices is a count of 1 or more; for the first GPU alone, give [0].")
    return count


def make_trainer(options: dict[str, Any], **own: Any) -> pl.Trainer:
    """`options` is the `trainer` config; `own` is what ecam decides."""
    if options.get("fast_dev_run"):
        raise EcamError("trainer.fast_dev_run keeps no weights to score; use +profile=smoke.")
    device, count = device_of(options), processes_per_node(options)
    options = options | {"accelerator": device.type, "enable_model_summary": False, "num_sanity_val_steps": 0}
    if not isinstance(options["devices"], list):
        options["devices"] = count
    if options["precision"] == "auto":
        options["precision"] = _PRECISIONS[training_dtype(device)]
    plugins: list[Any] = [_WholeCheckpoints()]
    several = count * options["num_nodes"] > 1
    if SPAWNED in os.environ or not several:
        plugins.append(LightningEnvironment())  # even inside a SLURM job, these processes are not SLURM's
    elif SLURMEnvironment.detect() and "LOCAL_RANK" not in os.environ:
        plugins.append(
            SLURMEnvironment(auto_requeue=False)
        )  # it would put a checkpoint in the working folder
    if several:
        # The others wait while the first process reads the data set, or scores.
        options["strategy"] = DDPStrategy(timeout=timedelta(hours=24), find_unused_parameters=True)
    try:
        return pl.Trainer(**(own | options), plugins=plugins)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise EcamError(f"Wrong trainer setting: {error}") from error


def precision_to_answer_in(trainer: pl.Trainer) -> str:
    """A run makes its maps in the format that it trained in, which its members' values are known to fit."""
    return {"bf16-mixed": "bfloat16", "16-mixed": "float16"}.get(trainer.precision, "float32")


def on_first(trainer: pl.Trainer, work: Callable[[], Answer]) -> Answer:
    """Do `work` in the first process, and give its answer or its error to all."""
    answer: Any = None
    if trainer.is_global_zero:
        try:
            answer = work()
        except EcamError as error:
            answer = error
    answer = trainer.strategy.broadcast(answer)
    if isinstance(answer, EcamError):
        raise answer
    return answer
