"""Whether the default precision changes any answer: python -m experiments.precision ENSEMBLE DATA_DIR"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

from ecam.commands.evaluate import evaluate
from ecam.data.settings import DataSettings
from ecam.outputs.folder import Journal
from experiments.machine import machine


def answers(ensemble: Path, data: Path, precision: str) -> tuple[np.ndarray, np.ndarray, float]:
    """Each finding's probability and vote, and the mean IoU."""
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(None):
        evaluate(ensemble, DataSettings(root=data), Path(out), pictures=False, precision=precision)
        findings = [finding for line in Journal(Path(out)).lines() for finding in line["findings"]]
    probabilities, votes = (np.array([one[key] for one in findings]) for key in ("probability", "present"))
    return probabilities, votes, float(np.mean([one["iou"] for one in findings if "iou" in one]))


def main() -> None:
    ensemble, data = map(Path, sys.argv[1:])
    exact, fast = (answers(ensemble, data, precision) for precision in ("float32", "auto"))
    gaps = np.abs(exact[0] - fast[0])
    print(f"On {machine()}.")
    print(
        f"{len(gaps)} probabilities: {np.mean(gaps <= 0.02):.2%} within 0.02, the largest gap {gaps.max():.4f}."
    )
    print(f"Votes that differ: {np.sum(exact[1] != fast[1])}.")
    print(f"Mean IoU: {exact[2]:.4f} in float32, {fast[2]:.4f} with the defaults.")


if __name__ == "__main__":
    main()
