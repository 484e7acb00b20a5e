"""`python -m ecam.train`: one run, or with -m a sweep of runs and their summary."""

import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ecam.cli import reported
from ecam.study.sweep import sweep, sweep_job
from ecam.training.overrides import for_hydra


@hydra.main(config_path="pkg://ecam.conf", config_name="train", version_base="1.3")
def job(config: DictConfig) -> None:
    """Heavy imports are in here, so that a launcher can send this function to another machine."""
    from ecam.members.hardware import keep_freed_memory
    from ecam.training.run import train
    from ecam.training.settings import Settings

    keep_freed_memory()
    hydra_config = HydraConfig.get()
    overrides = list(hydra_config.overrides.task)
    if hydra_config.mode is RunMode.MULTIRUN:
        sweep_job(config, overrides)
    elif status := reported(lambda: train(Settings.of(config, overrides))):
        sys.exit(status)


def launch(arguments: list[str]) -> None:
    sys.argv[1:] = for_hydra(arguments)
    job()


def main() -> int:
    arguments = sys.argv[1:]
    others = [argument for argument in arguments if argument not in ("-m", "--multirun")]
    if others != arguments and not {"-h", "--help", "-c", "--cfg", "-i", "--info"} & set(arguments):
        return reported(lambda: sweep(others, launch))
    launch(arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
