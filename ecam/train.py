"""`python -m ecam.train`: one run, or with -m a sweep of runs and their summary.

Libraries are imported inside the functions, so that an early Ctrl-C is quiet, and so that a launcher can send
`job` to another machine.
"""

import re
import sys
from typing import TYPE_CHECKING

from ecam.cli import reported
from ecam.configs import CONFIG_FOLDER

if TYPE_CHECKING:
    from omegaconf import DictConfig


def job(config: "DictConfig") -> None:
    if status := reported(lambda: _job(config)):  # in here, since Hydra would print a traceback
        sys.exit(status)


def _job(config: "DictConfig") -> None:
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode

    from ecam.members.hardware import keep_freed_memory
    from ecam.study.sweep import sweep_job
    from ecam.training.run import train
    from ecam.training.settings import Settings

    keep_freed_memory()
    hydra_config = HydraConfig.get()
    overrides = list(hydra_config.overrides.task)
    if hydra_config.mode is RunMode.MULTIRUN:
        sweep_job(config, overrides)
    else:
        train(Settings.of(config, overrides))


def launch(arguments: list[str]) -> None:
    import hydra

    from ecam.training.overrides import for_hydra

    sys.argv[1:] = for_hydra(arguments)
    hydra.main(config_path=str(CONFIG_FOLDER), config_name="train", version_base="1.3")(job)()


def _main(arguments: list[str]) -> int:
    from ecam.study.sweep import sweep

    others = [argument for argument in arguments if argument not in ("-m", "--multirun")]
    folded = any(re.match(r"\+*data\.folds=(?!null)", argument) for argument in arguments)
    if (others != arguments or folded) and not {"-h", "--help", "-c", "--cfg", "-i", "--info"} & set(
        arguments
    ):
        return sweep(others, launch)
    launch(arguments)
    return 0


def main() -> int:
    return reported(lambda: _main(sys.argv[1:]))


if __name__ == "__main__":
    sys.exit(main())
