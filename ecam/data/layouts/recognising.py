"""Telling which layout a folder has, and handing it to that layout's reader."""

import os
import shlex
from pathlib import Path

from ecam.data.layouts import covid, folders, nih, rsna, table
from ecam.data.layouts.listing import Listing, children, subfolders
from ecam.data.settings import Columns, DataSettings
from ecam.errors import EcamError

UNFINISHED = ".ecam-unfinished"
"""The folder that a download keeps inside its target until it is complete."""

_PUBLISHED = {"nih": nih.recognises, "rsna": rsna.recognises, "covid": covid.recognises}
_READERS = {
    "nih": nih.read,
    "rsna": rsna.read,
    "covid": covid.read,
    "folders": folders.read,
    "table": table.read,
}


def read_listing(settings: DataSettings) -> Listing:
    root = settings.root.absolute()
    try:
        _require_data(root, settings)
        layout, root = _recognise(root, settings)
        return _READERS[layout](root, settings)
    except OSError as error:
        raise EcamError(f"{error.filename or root} cannot be read: {error.strerror}.") from None


def _require_data(root: Path, settings: DataSettings) -> None:
    if (root / UNFINISHED).exists():
        raise EcamError(f"The download to {root} did not finish. Run the same `ecam download` command again.")
    if root.is_file():
        table_fix = " To name a label table, use data.table=FILE." if root.suffix.lower() == ".csv" else ""
        raise EcamError(f"{root} is a file. Name the folder that holds the data, unpacked.{table_fix}")
    if root.is_dir() and (children(root) or settings.table):
        return
    problem = f"The data folder {root} {'is empty' if root.is_dir() else 'does not exist'}."
    if settings.download:
        usual = settings.root == Path("data", settings.download)
        to = "" if usual else f" --to {shlex.quote(str(settings.root))}"
        problem += (
            f"\nTo fetch the data from Kaggle:  ecam download {settings.download}{to}"
            "\nTo use a copy that you have:    add data.root=DIR"
        )
    raise EcamError(problem)


def _recognise(root: Path, settings: DataSettings) -> tuple[str, Path]:
    """The layout and its own root, which is one folder down where an archive was unpacked into it."""
    layout = settings.layout
    if layout == "auto" and (settings.table or settings.columns != Columns()):
        layout = "table"
    published = {name: test for name, test in _PUBLISHED.items() if layout in ("auto", name)}
    for name, recognises in published.items():
        if recognises(root):
            return name, root
    if layout in ("auto", "table") and (settings.table or _has_label_table(root, layout)):
        return "table", root
    if layout in ("auto", "folders") and (folders.recognises(root) or folders.has_splits(root)):
        return "folders", root

    inner = [folder for folder in subfolders(root) if os.access(folder, os.R_OK | os.X_OK)]
    found = [
        (name, folder) for folder in inner for name, recognises in published.items() if recognises(folder)
    ]
    if len(found) > 1:
        names = ", ".join(folder.name for _, folder in found)
        raise EcamError(f"{root} holds several data sets: {names}. Name the folder of one of them.")
    if found:
        return found[0]
    if len(inner) == 1 and layout in ("auto", "table") and _has_label_table(inner[0], layout):
        return "table", inner[0]
    if len(inner) == 1 and layout in ("auto", "folders"):
        wrapped = folders.recognises(inner[0]) or folders.has_splits(inner[0])
        if not wrapped and layout == "auto" and inner[0].name.lower() == "images":
            return "table", root  # its reader names the label file that is missing
        return "folders", inner[0] if wrapped else root
    return ("folders" if layout == "auto" else layout), root


def _has_label_table(root: Path, layout: str) -> bool:
    """Beside plain class folders, a table is taken for the labels only if it is called labels.csv."""
    names = [path.name.lower() for path in table.label_tables(root)]
    return bool(names) and (layout == "table" or names == ["labels.csv"] or not folders.recognises(root))
