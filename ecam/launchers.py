"""This process's place among several that torchrun, srun or submitit started, and its share of the machine."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SPAWNED = "ECAM_SPAWNED"  # set, beside torchrun's variables, in the processes that ecam starts itself


@dataclass(frozen=True)
class Launch:
    launcher: str  # torchrun, srun, submitit or ecam
    rank: int  # this process's number, from 0
    size: int  # the number of processes
    local_rank: int  # the same two, on this node alone
    local_size: int
    node: int
    nodes: int


def current_launch() -> Launch | None:
    """None for a process that is on its own. torchrun comes first, because srun may have started torchrun."""
    launch = _by_torchrun() or _by_local_submitit() or _by_srun()
    return launch if launch and launch.size > 1 else None


def _number(name: str, default: int = 0) -> int:
    return int(os.environ.get(name) or default)


def _by_torchrun() -> Launch | None:
    if not {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= os.environ.keys():
        return None
    size = _number("WORLD_SIZE")
    local_size = _number("LOCAL_WORLD_SIZE", size)
    return Launch(
        launcher="ecam" if SPAWNED in os.environ else "torchrun",
        rank=_number("RANK"),
        size=size,
        local_rank=_number("LOCAL_RANK"),
        local_size=local_size,
        node=_number("GROUP_RANK"),
        nodes=_number("GROUP_WORLD_SIZE", size // local_size),
    )


def _by_local_submitit() -> Launch | None:
    if not (size := _number("SUBMITIT_LOCAL_NTASKS")):
        return None
    rank = _number("SUBMITIT_LOCAL_GLOBALID")
    return Launch("submitit", rank, size, local_rank=rank, local_size=size, node=0, nodes=1)


def _has_terminal() -> bool:
    """A command that was typed keeps its terminal under nohup or in a pipe. A task that srun starts has none."""
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0):
        return True
    return False


def _by_srun() -> Launch | None:
    """Only srun sets a step's variables. A batch script has SLURM_NTASKS too, yet is one process."""
    # `srun --pty bash` gives a terminal to its first task alone, so a command typed there has no peers.
    typed = "SLURM_PTY_PORT" in os.environ and _has_terminal()
    if typed or not (size := _number("SLURM_STEP_NUM_TASKS")):
        return None
    nodes = _number("SLURM_STEP_NUM_NODES", _number("SLURM_NNODES", 1))
    node = _number("SLURM_NODEID")
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))  # 4(x2),3
    tasks = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
    return Launch(
        launcher="srun",
        rank=_number("SLURM_PROCID"),
        size=size,
        local_rank=_number("SLURM_LOCALID"),
        local_size=tasks[node] if tasks else max(1, size // nodes),
        node=node,
        nodes=nodes,
    )


def own_cores(usable: int) -> int:
    """How many of the `usable` cores are this process's. srun may have bound it to just those already."""
    if (launch := current_launch()) is None:
        return usable
    share = usable // launch.local_size
    if launch.launcher == "srun":
        share = _number("SLURM_CPUS_PER_TASK", _number("SLURM_CPUS_ON_NODE", usable) // launch.local_size)
    return max(1, min(usable, share))


def own_threads(launch: Launch, usable: int) -> int:
    """One for each of its cores, unless OMP_NUM_THREADS asks for fewer. torchrun itself sets that to 1."""
    cores, asked = own_cores(usable), os.environ.get("OMP_NUM_THREADS", "")
    by_user = asked.isdecimal() and (launch.launcher, asked) != ("torchrun", "1")
    return max(1, min(cores, int(asked))) if by_user else cores


def take_own_cores(launch: Launch, usable: int) -> None:
    """Call this before a network's runtime is imported, which is when it counts its threads."""
    cores = own_cores(usable)
    if hasattr(os, "sched_setaffinity") and usable >= cores * launch.local_size:
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, allowed[launch.local_rank :: launch.local_size][:cores])
    os.environ["OMP_NUM_THREADS"] = str(own_threads(launch, usable))


def take_own_gpu(launch: Launch) -> None:
    """Hide the other GPUs, before CUDA starts. Processes share them if there are too few."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        listed = ",".join(re.findall(r"GPU-[\w-]+", answer))
    if listed:
        gpus = listed.split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[launch.local_rank % len(gpus)]
