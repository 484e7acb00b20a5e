"""Time ecam beside the other ways of doing its job. Run nothing else meanwhile."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from tabulate import tabulate

from ecam import atomic
from ecam.members.hardware import pick_device, precision_named
from experiments.machine import machine
from experiments.speed import material

GFLOP = 39  # an image, through the three members
ROWS: dict[str, tuple[str, dict]] = {
    "plain": ("pytorch-grad-cam, plain loop", {"kind": "grad-cam", "batch": 1, "images": 40}),
    "batched": ("pytorch-grad-cam, batches of 8", {"kind": "grad-cam", "batch": 8, "images": 16}),
    "torchcam": ("torchcam, at its best", {"kind": "torchcam", "batch": 4}),
    "float32": ("ecam, float32", {"kind": "ecam", "precision": "float32"}),
    "ecam": ("ecam, defaults", {"kind": "ecam"}),
    "bare": ("ecam's members alone", {"kind": "bare"}),
    "pictures": ("ecam, with pictures and page", {"kind": "ecam", "pictures": True}),
    "fourteen": ("ecam, 14 findings, all present", {"kind": "ecam", "ensemble": "fourteen"}),
    "default": ("ecam, the default ensemble", {"kind": "ecam", "ensemble": "default"}),
    "300": (
        "The same with pictures, 300 inputs",
        {"kind": "ecam", "ensemble": "default", "pictures": True, "images": 300},
    ),
    "3000": (
        "The same with pictures, 3,000 inputs",
        {"kind": "ecam", "ensemble": "default", "pictures": True, "images": 3000},
    ),
    "imports": ("Importing torch and timm", {"kind": "imports", "images": 1}),
    "one": (
        "`ecam predict` on one image, default ensemble",
        {"kind": "command", "ensemble": "default", "images": 1},
    ),
    "one-paper": ("The same with the paper's members", {"kind": "command", "images": 1}),
    "train-plain": ("Training, plain Lightning", {"kind": "training", "plain": True, "images": 32}),
    "train": ("Training, ecam", {"kind": "training", "plain": False, "images": 32}),
}
LONG_ROWS = (
    "batched",
    "300",
    "3000",
    "train-plain",
    "train",
)  # they are timed in the first round only
# A figure is one row's over another's.
RATIOS = [
    ("Defaults against the plain loop", "rate", "ecam", "plain", "18 or more"),
    ("float32 against the plain loop", "rate", "float32", "plain", "7.5 or more"),
    ("Defaults against torchcam", "rate", "ecam", "torchcam", "2 or more"),
    ("Defaults against the members alone", "rate", "ecam", "bare", "over 0.85"),
    ("Time with pictures, against without", "rate", "ecam", "pictures", "under 1.5"),
    ("Time for 14 findings, against one", "rate", "ecam", "fourteen", "under 1.3"),
    ("Time for one image, against importing torch and timm", "startup", "one", "imports", "under 0.7"),
    ("The same with the paper's members", "startup", "one-paper", "imports", "under 0.7"),
    ("Training against the plain loop", "rate", "train", "train-plain", "2 or more"),
    ("Peak memory for 3,000 inputs, against 300", "peak", "3000", "300", "under 1.1"),
]


@torch.inference_mode()
def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """GFLOP/s of the best of many large convolutions, which are matrix products and little else."""
    channels, side, times = 256, 96 if device.type == "cpu" else 512, []
    weights = torch.randn(channels, 3, 3, channels, device=device, dtype=dtype).permute(0, 3, 1, 2)
    inputs = torch.randn(1, side + 2, side + 2, channels, device=device, dtype=dtype).permute(0, 3, 1, 2)
    for _ in range(30):
        start = time.perf_counter()
        torch.conv2d(inputs, weights)[0, 0, 0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * side**2 * weights.numel() / min(times) / 1e9


def prepare(jobs: Sequence[dict], work: Path) -> None:
    """What is there already is kept."""
    material.write_dicoms(work / "images", max(job["images"] for job in jobs))
    for kind in sorted({job.get("ensemble", "paper") for job in jobs}):
        if not (work / kind).exists():
            material.write_ensemble(work / kind, kind, work / "images")


def measure(job: dict, work: Path) -> dict[str, float]:
    """A row with no rate is all start-up, and is timed from outside."""
    shutil.rmtree(work / "out", ignore_errors=True)
    command = [sys.executable, "-m", "experiments.speed.contender", json.dumps(job), str(work)]
    environment, start = os.environ | {"ECAM_CACHE": str(work / "out" / "cache")}, time.perf_counter()
    figures = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    return figures if "rate" in figures else figures | {"startup": time.perf_counter() - start}


def report(figures: dict[str, dict[str, float]], images: int, rounds: int, device: torch.device) -> str:
    rows = [
        [
            ROWS[key][0],
            f"{one['rate']:.2f}" if "rate" in one else "",
            f"{one['startup']:.1f}" if "startup" in one else "",
            f"{one['peak']:.0f}",
        ]
        for key, one in figures.items()
    ]
    ratios = [
        [name, f"{figures[above][what] / figures[below][what]:.2f}", target]
        for name, what, above, below, target in RATIOS
        if above in figures and below in figures
    ]
    rates = {
        str(dtype)[6:]: matmul_rate(device, dtype)
        for dtype in (torch.float32, getattr(torch, precision_named(device)))
    }
    limits = [
        f"{rate:.0f} GFLOP/s in {name}, or {rate / GFLOP:.1f} images a second" for name, rate in rates.items()
    ]
    parts = [
        "# Speed",
        f"`python -m experiments.speed`, {images} images, on {machine(device)}."
        + (f" The short rows are medians of {rounds} rounds." if rounds > 1 else ""),
        tabulate(
            rows, ["", "Images a second", "Start-up (s)", "Peak memory (MB)"], "github", disable_numparse=True
        ),
        f"Matrix products run at {'; and '.join(limits)}, at {GFLOP} GFLOP an image.",
        tabulate(ratios, ["Ratio", "Measured", "Target"], "github", disable_numparse=True),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.speed", description=__doc__)
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--only", nargs="+", choices=list(ROWS), default=list(ROWS), metavar="ROW")
    parser.add_argument(
        "--rounds", type=int, default=3, help="time the short rows in turn this often; give medians"
    )
    parser.add_argument(
        "--keep", type=Path, help="keep the images and ensembles in this folder, for later calls"
    )
    parser.add_argument("--out", type=Path, help="also write the tables to this Markdown file")
    options = parser.parse_args()
    device = pick_device(options.device)
    jobs = {key: {"images": options.images, "device": device.type} | ROWS[key][1] for key in options.only}
    timings: dict[str, list[dict[str, float]]] = {key: [] for key in jobs}
    with tempfile.TemporaryDirectory() as folder:
        work = options.keep or Path(folder)
        prepare(list(jobs.values()), work)
        for key in [*jobs, *[key for key in jobs if key not in LONG_ROWS] * (options.rounds - 1)]:
            timings[key].append(measure(jobs[key], work))
            print(ROWS[key][0], timings[key][-1], file=sys.stderr)
    figures = {
        key: {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
        for key, rounds in timings.items()
    }
    text = report(figures, options.images, options.rounds, device)
    print(text)
    if options.out:
        atomic.write_text(options.out, text)


if __name__ == "__main__":
    main()
