"""From trained members to a finished run: the ensemble, its scores, its pictures and its logs."""

import shutil
from typing import Any

import numpy as np
from pytorch_lightning.loggers import TensorBoardLogger

from ecam import atomic
from ecam.data.catalog import Catalog
from ecam.ensemble.evidence import Pair
from ecam.ensemble.manifest import FindingSpec, Manifest, Voter
from ecam.evaluation.observing import Observer
from ecam.evaluation.scoring import validation_scores
from ecam.members.member import Member
from ecam.outputs.score_tables import score_tables
from ecam.outputs.scored import ScoredCases
from ecam.outputs.terminal import print_tables
from ecam.training.board import log_run
from ecam.training.callback import EnsembleCam, Members
from ecam.training.run_folder import RunFolder
from ecam.training.settings import Settings
from ecam.training.trainers import make_trainer


def finish(
    run: RunFolder, settings: Settings, catalog: Catalog, members: list[Member], records: list[dict[str, Any]]
) -> None:
    """`records` say how each member was trained."""
    fusion, voters = settings.fusion.unfitted, (Voter(),) * len(members)
    manifest = Manifest(
        findings=tuple(
            FindingSpec(name=name, voters=voters, fusion=fusion, unfitted_fusion=fusion)
            for name in catalog.findings
        ),
        members=tuple(member.spec for member in members),
        cam=settings.cam.name,
        meaningless=settings.scoring.meaningless,
    )
    observer = Observer(catalog, settings.scoring.compare, _subset(catalog, settings.scoring.slow_images))
    callback = EnsembleCam(manifest, observer, settings.fusion.fit)
    logger = TensorBoardLogger(run.path, name="", version="", default_hp_metric=False)
    # A limit on validation batches is meant for training; here every image counts.
    options = {key: value for key, value in settings.trainer.items() if not key.startswith("limit_")}
    trainer = make_trainer(options, logger=logger, callbacks=[callback], enable_checkpointing=False)
    module = Members(members, catalog, settings.training.workers)
    trainer.validate(module, verbose=False)
    trainer.test(module, verbose=False)
    if trainer.is_global_zero:
        ensemble, evidence = callback.ensemble, callback.evidence
        scores = callback.scores | {
            "training": {member.spec.name: record for member, record in zip(members, records, strict=True)},
            "validation": validation_scores(ensemble.manifest, evidence, catalog),
        }
        if run.ensemble.exists():  # this very run's, from a process that was killed after this point
            shutil.rmtree(run.ensemble)
        ensemble.save(run.ensemble)
        evidence.detached(set(_boxed_pairs(catalog))).save(run.evidence)
        cases = ScoredCases(ensemble, evidence, catalog, catalog.rows("test").tolist())
        cases.write(run.path, scores, settings.scoring.pictures)
        log_run(logger, scores, cases, settings.essentials())
        atomic.write_json(run.metrics, scores)
        for name in scores["members"]:  # they are in the ensemble now
            for weights in list(run.member(name).rglob("best.safetensors")):
                weights.unlink()
        show(run)
    trainer.strategy.barrier()


def show(run: RunFolder) -> None:
    scores = run.scores()
    print_tables(score_tables(scores), scores["notes"])
    print(f"\nEnsemble:  {run.ensemble}\nScores:    {run.metrics}\nPictures:  {run.path / 'pictures'}")
    print(f"Review:    {run.path / 'report.html'}")


def _boxed_pairs(catalog: Catalog) -> list[Pair]:
    pairs = zip(
        catalog.boxes["row"].tolist(), map(catalog.findings.index, catalog.boxes["finding"]), strict=True
    )
    return sorted(set(pairs))


def _subset(catalog: Catalog, size: int) -> frozenset[Pair]:
    """The same boxed test images for every run on this split."""
    pairs = [pair for pair in _boxed_pairs(catalog) if catalog.images["split"].iat[pair[0]] == "test"]
    return frozenset(pairs[place] for place in np.random.default_rng(0).permutation(len(pairs))[:size])
