import os
import shlex
import shutil
import subprocess
import sys

import pytest

from ecam.launchers import Launch, current_launch, own_cores, take_own_cores, take_own_gpu
from tests.launches import environment, pretend, sbatch, srun, torchrun


@pytest.mark.parametrize(
    ("variables", "launch"),
    [
        ({}, None),
        (sbatch(4), None),
        (srun(0, size=1), None),
        (torchrun(0, size=1), None),
        (srun(5, size=8, nodes=2), Launch("srun", 5, 8, 1, 4, 1, 2)),
        (
            srun(4, size=6, nodes=3) | {"SLURM_STEP_NUM_TASKS": 5, "SLURM_STEP_TASKS_PER_NODE": "2(x2),1"},
            Launch("srun", 4, 5, 0, 1, 2, 3),
        ),
        (srun(1, size=2, nodes=2) | torchrun(6, size=8, nodes=2), Launch("torchrun", 6, 8, 2, 4, 1, 2)),
        ({"SUBMITIT_LOCAL_NTASKS": 2, "SUBMITIT_LOCAL_GLOBALID": 1}, Launch("submitit", 1, 2, 1, 2, 0, 1)),
    ],
)
def test_the_launcher_is_read_from_its_variables(monkeypatch, variables, launch):
    pretend(monkeypatch, variables)
    assert current_launch() == launch


@pytest.mark.parametrize(("start", "size"), [("", None), ("nohup", None), ("echo |", None), ("setsid -w", 4)])
def test_a_command_typed_into_sruns_terminal_is_alone(start, size):
    """setsid leaves the terminal, as the tasks of another srun do."""
    if not shutil.which("setsid"):
        pytest.skip("it needs Linux's setsid")
    ask = "import ecam.launchers as l; print('size', getattr(l.current_launch(), 'size', None))"
    typed = f"{start} {shlex.join([sys.executable, '-c', ask])} | cat"
    terminal = [sys.executable, "-c", f"import pty; pty.spawn(['sh', '-c', {typed!r}])"]
    variables = environment(srun(0, size=4) | {"SLURM_PTY_PORT": 1234})
    assert f"size {size}" in subprocess.check_output(terminal, env=variables, input="", text=True)


@pytest.mark.parametrize(
    ("variables", "usable", "own"),
    [
        ({}, 8, 8),
        (torchrun(1, size=4), 8, 2),
        (torchrun(1, size=4), 2, 1),
        (srun(1, size=4) | {"SLURM_CPUS_PER_TASK": 8, "SLURM_CPUS_ON_NODE": 32}, 8, 8),  # bound
        (srun(1, size=4) | {"SLURM_CPUS_ON_NODE": 32}, 8, 8),
        (srun(1, size=4) | {"SLURM_CPUS_ON_NODE": 32}, 64, 8),  # not bound
        (srun(0, size=1) | {"SLURM_CPUS_PER_TASK": 32} | torchrun(1, size=4), 32, 8),
    ],
)
def test_cores_are_divided_once(monkeypatch, variables, usable, own):
    pretend(monkeypatch, variables)
    assert own_cores(usable) == own


@pytest.mark.parametrize(
    ("variables", "cores", "threads"),
    [
        (torchrun(0) | {"OMP_NUM_THREADS": 1}, {0, 2, 4, 6}, "4"),
        (torchrun(1) | {"OMP_NUM_THREADS": 3}, {1, 3, 5, 7}, "3"),
        (srun(1) | {"SLURM_CPUS_PER_TASK": 8, "OMP_NUM_THREADS": None}, set(range(8)), "8"),
    ],
)
def test_a_process_keeps_to_its_own_cores(monkeypatch, variables, cores, threads):
    pretend(monkeypatch, variables, cores=8)
    take_own_cores(current_launch(), 8)
    assert (os.sched_getaffinity(0), os.environ["OMP_NUM_THREADS"]) == (cores, threads)


@pytest.mark.parametrize(
    ("visible", "own"), [("4,5,6,7", "6"), ("3", "3"), ("0,1", "0"), ("", ""), (None, "GPU-c")]
)
def test_a_process_sees_only_its_own_gpu(monkeypatch, tmp_path, visible, own):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    pretend(monkeypatch, torchrun(6, size=8, nodes=2) | {"CUDA_VISIBLE_DEVICES": visible})
    take_own_gpu(current_launch())
    assert os.environ["CUDA_VISIBLE_DEVICES"] == own
