"""The `ecam` command. Each subcommand imports what it needs, so that --help answers at once."""

import argparse
import gc
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ecam import __version__
from ecam.commands.data_options import data_arguments, data_of, with_data
from ecam.errors import EcamError
from ecam.outputs.messages import message_for, was_interrupted


def main(arguments: Sequence[str] | None = None) -> int:
    def command() -> object:
        options = _parser().parse_args(arguments)
        status = options.run(options)
        # The process ends here, so Python need not collect its garbage, unless a user's code has left files open.
        if arguments is None and not getattr(options, "trust_code", False):
            gc.freeze()
        return status

    return reported(command)


def reported(command: Callable[[], object]) -> int:
    """Run a command and return its exit status. What the user can put right is one message, not a traceback."""
    try:
        status = command()
    except (Exception, KeyboardInterrupt) as error:
        if was_interrupted(error):
            print("Stopped.", file=sys.stderr)
            return 130
        if (message := message_for(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return 2
    except SystemExit as stop:
        if stop.code is not None:
            raise
        print("Stopped by a signal.", file=sys.stderr)  # Lightning's exit on SIGTERM would read as success
        return 143
    return status if isinstance(status, int) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ecam",
        description="Find disease on chest radiographs. Research software, not a medical device.",
        epilog="To train: python -m ecam.train +experiment=custom data.root=DIR",
    )
    parser.add_argument("--version", action="version", version=f"ecam {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], object]) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__.lstrip("_"), help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        return added

    add = _with_results(command(_predict)).add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, or a folder to search")
    add(
        "--finding",
        action="append",
        default=[],
        metavar="NAME",
        help="localise it whatever the vote; repeatable",
    )
    add("--dicom", action="store_true", help="write DICOM objects, which carry the source's patient identity")
    add("--accept-unfamiliar", action="store_true", help="also answer for images unlike the training images")
    add("--batch-size", type=_positive, metavar="N", help="images that each thread takes at once")
    shares = "do share K of N, with K from 0 to N-1 or from 1 to N (default: as torchrun or srun says)"
    add("--shard", type=_shard, metavar="K/N", help=shares)

    add = _with_labels(_with_results(command(_evaluate))).add_argument
    add("--split", metavar="NAME", help="train, val, test or all (default: test if there is one, else all)")
    add(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score each group of this column, such as site or age; repeatable",
    )
    add(
        "--include-seen",
        action="store_true",
        help="also score images and patients that the ensemble has seen",
    )
    add("--shareable", action="store_true", help="write no name of a file, a folder or a patient")
    add("--sanity", action="store_true", help="also score with randomised weights (Adebayo et al. 2018)")

    add = _with_labels(_with_ensemble(command(_refit))).add_argument
    add("--out", type=Path, required=True, metavar="NEW", help="the new ensemble's folder")
    add("--teach", action="store_true", help="also train the frozen encoder's heads on your boxes")
    for rate in ("sensitivity", "specificity"):
        wanted = f"the {rate} to aim for, of every finding or of a named one; repeatable"
        add(f"--{rate}", type=_named_share, action="append", default=[], metavar="[NAME=]X", help=wanted)

    add = with_data(command(_inspect), "DATA_DIR or ENSEMBLE").add_argument
    add("--json", action="store_true", help="print the report on a data folder as JSON")

    add = command(_assemble).add_argument
    add("models", type=Path, metavar="MODELS.yaml")
    add("--out", type=Path, required=True, metavar="ENSEMBLE", help="the new ensemble's folder")
    add("--trust-code", action="store_true", help="run the builders that the file names")

    add = command(_combine).add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a sweep's")
    add("--out", type=Path, required=True, metavar="DIR", help="the new run's folder")
    add("--best", type=_positive, metavar="K", help="keep the K members with the best validation score")
    add("--by", choices=["auroc", "iou"], default="auroc", help="that score (default: auroc)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="OVERRIDE",
        help="such as cam=layercam or fusion=weighted",
    )
    add("--data", type=Path, metavar="DIR", help="the data folder, if it has moved")

    command(_summarise).add_argument("sweep", type=Path, metavar="SWEEP_DIR")

    add = command(_download).add_argument
    add("name", metavar="NAME", help="nih, rsna or covid")
    add("--to", type=Path, metavar="DIR", help="default: data/NAME, where training looks")

    command(_cache).add_argument(
        "--clear", action="store_true", help="delete everything that ecam keeps there"
    )

    add = command(_phantoms).add_argument
    add("folder", type=Path, metavar="DIR")
    add("--count", type=_positive, default=600)
    add("--size", type=_positive, default=128, metavar="PIXELS")
    return parser


def _with_ensemble(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = parser.add_argument
    add("ensemble", type=Path, metavar="ENSEMBLE", help="a run's ensemble folder")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--precision", choices=["auto", "float32", "bfloat16", "float16"], default="auto")
    add("--trust-code", action="store_true", help="run the function that builds a member of your own")
    return parser


def _with_results(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = _with_ensemble(parser).add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--no-pictures", dest="pictures", action="store_false")
    add("--overwrite", action="store_true", help="replace the results in DIR, once the new ones are whole")
    return parser


def _with_labels(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = with_data(parser).add_argument
    add("--corrections", type=Path, metavar="FILE", help="the corrections.csv that the review page exports")
    return parser


def _named_share(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if 0 < float(number) <= 1:
            return name, float(number)
    raise argparse.ArgumentTypeError(f"{number!r} is not a share above 0 and at most 1, such as 0.9")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    """N/N is another name for 0/N, so that an array of jobs may count from 0 or from 1."""
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and int(count) >= max(1, int(number))):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not K/N, such as 3/8, with K from 0 to N-1 or from 1 to N"
        )
    return int(number) % int(count), int(count)


def _keywords(options: argparse.Namespace, *names: str) -> dict:
    """The options of these names and those for loading an ensemble, for a command that runs one."""
    from ecam.members.hardware import keep_freed_memory

    keep_freed_memory()
    return {name: getattr(options, name) for name in (*names, "device", "precision", "trust_code")}


def _predict(options: argparse.Namespace) -> int:
    """Give a diagnosis, maps, a mask and boxes for each radiograph."""
    from ecam.launchers import current_launch, take_own_cores, take_own_gpu
    from ecam.threads import usable_cores

    shard = options.shard or (0, 1)
    if launch := current_launch():
        shard = options.shard or (launch.rank, launch.size)
        take_own_cores(launch, usable_cores())
        if options.device in ("auto", "cuda"):
            take_own_gpu(launch)

    from ecam.commands.predict import predict

    keywords = _keywords(options, "pictures", "overwrite", "dicom", "batch_size", "accept_unfamiliar")
    return predict(
        options.ensemble, options.inputs, options.out, findings=options.finding, shard=shard, **keywords
    )


def _evaluate(options: argparse.Namespace) -> None:
    """Score an ensemble on labelled data."""
    from ecam.commands.evaluate import evaluate

    own = ("split", "by", "include_seen", "corrections", "shareable", "sanity")
    with data_of(options) as data:
        scores = evaluate(
            options.ensemble, data, options.out, **_keywords(options, "pictures", "overwrite", *own)
        )
    if scores["operating_point_moved"]:
        print(f"\nTo fit the ensemble to this data:\n{shlex.join(_refit_command(options))}")


def _refit_command(options: argparse.Namespace) -> list[str]:
    command = ["ecam", "refit", str(options.ensemble), *data_arguments(options)]
    command += ["--corrections", str(options.corrections)] if options.corrections else []
    command += ["--trust-code"] if options.trust_code else []
    return [*command, "--out", f"{options.ensemble.resolve()}-refitted"]


def _refit(options: argparse.Namespace) -> None:
    """Fit an ensemble's thresholds, fusion and familiar images to your own labelled data."""
    from ecam.commands.refit import refit

    keywords = _keywords(options, "corrections", "teach")
    keywords |= {rate: dict(getattr(options, rate)) or None for rate in ("sensitivity", "specificity")}
    with data_of(options) as data:
        refit(options.ensemble, data, options.out, **keywords)


def _inspect(options: argparse.Namespace) -> int:
    """Report what a data folder holds and what is wrong with it, or print an ensemble's model card."""
    for folder in (options.data, options.data / "ensemble"):
        if (folder / "ensemble.json").exists():
            if options.json:
                raise EcamError(
                    f"--json is for data folders. This ensemble's JSON is {folder / 'ensemble.json'}."
                )
            from ecam.ensemble.storage import card_of

            print(card_of(folder), end="")
            return 0

    from ecam.data.inspection import inspect_data, json_of_error

    try:
        with data_of(options) as data:
            inspection = inspect_data(data)
    except EcamError as error:
        if options.json:
            print(json_of_error(str(error)))
        raise
    print(inspection.json() if options.json else inspection.text())
    return 0 if inspection.sound else 1


def _assemble(options: argparse.Namespace) -> None:
    """Build an ensemble from classifiers that you trained elsewhere."""
    from ecam.commands.assemble import assemble

    assemble(options.models, options.out, trust_code=options.trust_code)


def _combine(options: argparse.Namespace) -> None:
    """Build one ensemble from finished runs, with no training."""
    from ecam.study.combining import combine

    combine(
        options.runs,
        options.out,
        best=options.best,
        by=options.by,
        overrides=options.set,
        data_root=options.data,
    )


def _summarise(options: argparse.Namespace) -> int:
    """Rebuild a sweep's tables and plots from its runs."""
    from ecam.study.summary import summarise

    return summarise(options.sweep)


def _download(options: argparse.Namespace) -> None:
    """Fetch a public data set from Kaggle."""
    from ecam.data.download import download

    print(f"The data is in {download(options.name, options.to)}")


def _cache(options: argparse.Namespace) -> None:
    """Show or clear the cache of resized radiographs and encoder features."""
    from ecam.data.shelves import cache_folder, cache_limit, cache_usage, clear_cache

    if options.clear:
        freed = clear_cache()
        print(f"Deleted {freed.files:,} files ({freed.bytes / 1e9:.2f} GB) from {cache_folder()}")
    else:
        used = cache_usage()
        print(
            f"{cache_folder()} holds {used.files:,} files: {used.bytes / 1e9:.2f} of {cache_limit() / 1e9:g} GB"
        )


def _phantoms(options: argparse.Namespace) -> None:
    """Generate synthetic chests with lesions in known places."""
    from ecam.data.phantoms import write_phantoms

    write_phantoms(options.folder, options.count, options.size)
    print(f"The phantoms are in {options.folder}")
