"""Whether the defaults answer as torch does in float32: python -m experiments.precision ENSEMBLE DATA_DIR"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from ecam.commands.evaluate import choose_rows
from ecam.data.catalog import Catalog
from ecam.data.loading import choose_findings, load_for_scoring
from ecam.data.seen import Seen
from ecam.data.settings import DataSettings
from ecam.ensemble import storage
from ecam.ensemble.ensemble import Ensemble
from ecam.errors import EcamError
from ecam.evaluation.localisation import ious, locate
from ecam.evaluation.observing import Observer
from ecam.evaluation.truth import boxed_cases
from ecam.fusion.voting import Verdict, vote
from ecam.members.hardware import keep_freed_memory
from experiments.machine import machine


def answers(ensemble: Ensemble, catalog: Catalog) -> tuple[Verdict, list[float]]:
    """The verdicts on the test images, or on all where none is one, and the IoU of those that have a true box."""
    rows, manifest = choose_rows(catalog, Seen(), None)[0], ensemble.manifest
    observations = Observer(catalog, rows).observe_rows(ensemble, rows, "fitting")
    overlaps = [
        overlap
        for index, spec in enumerate(manifest.findings)
        if (cases := boxed_cases(catalog, spec.name, rows))
        for overlap in ious(locate(observations.maps[manifest.cam], index, spec.fusion, spec.weights), cases)
    ]
    return vote(observations.logits_of(rows), manifest.findings), overlaps


def main() -> None:
    keep_freed_memory()
    folder, data = map(Path, sys.argv[1:])
    default = Ensemble.load(folder)
    catalog = load_for_scoring(DataSettings(root=data))
    with suppress(EcamError):  # data with none of these findings still gives probabilities to compare
        catalog = choose_findings(catalog, default.findings, all_needed=False)
    fast, fast_ious = answers(default, catalog)
    exact, exact_ious = answers(Ensemble(*storage.load(folder), precision="float32"), catalog)
    gaps = np.abs(exact.probability - fast.probability)
    print(f"In {default.precision}, on {machine()}.")
    print(
        f"{gaps.size} probabilities: {np.mean(gaps <= 0.02):.2%} within 0.02, the largest gap {gaps.max():.4f}."
    )
    print(f"Votes that differ: {np.sum(exact.present != fast.present)}.")
    if exact_ious:
        print(f"Mean IoU: {np.mean(exact_ious):.4f} in float32, {np.mean(fast_ious):.4f} with the defaults.")


if __name__ == "__main__":
    main()
