"""One run, from checked settings to a finished folder, on one process or several."""

import logging
import warnings
from contextlib import ExitStack
from functools import partial

import pytorch_lightning as pl
import torch

from ecam.data.catalog import Catalog
from ecam.errors import EcamError
from ecam.launchers import current_launch, own_threads
from ecam.members.contract import Member
from ecam.members.kinds.frozen_head import FrozenHead
from ecam.members.maps.methods import require_defined
from ecam.outputs.folder import locked
from ecam.outputs.terminal import print_tables
from ecam.tables import Table
from ecam.threads import usable_cores
from ecam.training.callback import EnsembleCam, run_callback
from ecam.training.finishing import finish, observer_for, show, unfitted_manifest
from ecam.training.fitting import starting_member
from ecam.training.placement import choose_own_gpu, placed, processes_per_node
from ecam.training.process_group import together
from ecam.training.recipes import fine_tuned_recipes, frozen_recipe, input_sizes
from ecam.training.resuming import resumed
from ecam.training.rounds import train_members
from ecam.training.run_data import catalog_for
from ecam.training.run_folder import RunFolder
from ecam.training.settings import Settings
from ecam.training.spawning import in_processes
from ecam.training.trainers import make_trainer, on_first, precision_to_answer_in


def train(settings: Settings) -> RunFolder:
    """Train, or resume the run in `settings.output_dir`."""
    quieten()
    settings = resumed(settings)
    if current_launch() or (count := processes_per_node(placed(settings.trainer, None))) == 1:
        return _in_this_process(settings)
    return in_processes(partial(_in_this_process, settings), count)


def quieten() -> None:
    """Silence the libraries' advice about choices that ecam makes on purpose."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for message in (
        ".*does not have many workers",
        ".*smaller than the logging interval",
        ".*exists and is not empty",
        ".*ensure each sample/batch gets evaluated exactly once",
        ".*when logging on epoch level in distributed setting",
        ".*LeafSpec",
        ".*srun",
    ):
        warnings.filterwarnings("ignore", message)


def _in_this_process(asked: Settings) -> RunFolder:
    quieten()
    if launch := current_launch():
        choose_own_gpu(asked.trainer, launch)
    options = placed(asked.trainer, launch)
    if launch:
        torch.set_num_threads(own_threads(launch, usable_cores()))
    trainer = make_trainer(options, logger=False, enable_checkpointing=False)
    with together(launch, trainer.strategy.root_device):
        trainer.strategy.setup_environment()
        return _run(trainer, asked, asked.model_copy(update={"trainer": options}))


def _run(trainer: pl.Trainer, asked: Settings, settings: Settings) -> RunFolder:
    """The folder keeps the `asked` settings, without the launcher's counts, so that another one can resume it."""
    with ExitStack() as stack:
        run, catalog = on_first(trainer, lambda: _begin(asked, stack))
        if catalog is None:
            return run
        trainer.print(
            f"Training on {trainer.strategy.root_device.type} in {precision_to_answer_in(trainer)}."
        )
        members, records, notes = train_members(trainer, run, settings, catalog)
        catalog = catalog.with_notes(*notes)
        callback = EnsembleCam(
            unfitted_manifest(settings, catalog, members), members, observer_for(settings, catalog)
        )
        if run_callback(callback, run, settings).is_global_zero:
            finish(run, settings, catalog, callback.ensemble, callback.observations, callback.scores, records)
        trainer.strategy.barrier()
    return run


def _begin(settings: Settings, stack: ExitStack) -> tuple[RunFolder, Catalog | None]:
    """Check all that can be checked, then take the folder. There is no catalog if the run is finished."""
    run = RunFolder(settings.output_dir) if settings.output_dir else None
    if run:
        run.require_free()
        if run.metrics.exists():
            show(run)
            print(f"\n{run.path} was finished already, and is unchanged.")
            return run, None
    catalog = catalog_for(settings.output_dir, settings.data, input_sizes(settings))
    _try_members(settings, catalog)
    run = run or RunFolder.new(settings.name)
    stack.enter_context(locked(run.path))
    run.require_free()
    run.write_settings(settings, catalog)
    print_tables([Table(f"{catalog.root} ({catalog.layout})", *catalog.counts())], catalog.notes)
    print(f"\nRun folder: {run.path}\nTo resume after a stop, give output_dir= that folder.")
    return run, catalog


def _try_members(settings: Settings, catalog: Catalog) -> None:
    """Build each member once, so that a wrong name or a missing file stops the run before it trains any."""
    recipes = fine_tuned_recipes(settings, catalog.findings, len(catalog.rows("train")))
    members: list[Member] = [starting_member(recipe, settings.seed) for recipe in recipes]
    if frozen := frozen_recipe(settings, catalog.findings):
        members += [FrozenHead(frozen.spec, frozen.start)] * frozen.votes
    if not members:
        raise EcamError(
            "No member is left to train: `frozen` needs frozen.encoder, and the others more images."
        )
    require_defined(settings.cam.name, members)
    unfitted_manifest(settings, catalog, members)
