"""From a command line, as a user types it, to Hydra's overrides and config."""

import re
from collections.abc import Sequence

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig

from ecam.configs import CONFIG_FOLDER
from ecam.errors import EcamError

# Settings whose values are the user's own text. Hydra's grammar would stumble over `archive (1)` or `Röntgen`.
_TEXT = re.compile(
    r"\+*(data\.root|data\.table|output_dir|weights\.\w+|data\.columns\.(?:image|names|patient|split|view|mask))=(.*)",
    re.S,
)
_LIST = re.compile(r"(\+*data\.(?:columns\.)?(?:findings|box|corners))=\[([^\[\]'\"]+)\]")


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Quote users' text, and put the profile after the experiment that it adapts."""
    quoted = [_quoted(argument) for argument in arguments]
    places = [
        place for place, argument in enumerate(quoted) if argument.startswith(("+experiment=", "+profile="))
    ]
    for place, argument in zip(places, sorted(quoted[place] for place in places), strict=True):
        quoted[place] = argument
    return quoted


def value_of(arguments: Sequence[str], key: str) -> str | None:
    """The text that was last given for one of the settings that hold text."""
    found = [match[2] for match in map(_TEXT.fullmatch, arguments) if match and match[1] == key]
    return _unquoted(found[-1]) if found and found[-1] != "null" else None


def composed(arguments: Sequence[str]) -> DictConfig:
    try:
        with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
            return compose("train", for_hydra(arguments))
    except HydraException as error:
        raise EcamError(str(error).split("Config search path")[0].strip()) from error


def _quoted(argument: str) -> str:
    if match := _LIST.fullmatch(argument):
        return f"{match[1]}=[{','.join(_literal(item.strip()) for item in match[2].split(','))}]"
    match = _TEXT.fullmatch(argument)
    if not match or match[2] == "null":
        return argument
    return f"++{match[1]}={_literal(_unquoted(match[2]))}"


def _literal(text: str) -> str:
    uninterpolated = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", text)
    return QuotedString(uninterpolated, Quote.single).with_quotes()


def _unquoted(text: str) -> str:
    """Those who know Hydra quote a path themselves."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
