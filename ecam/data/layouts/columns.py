"""The names that columns usually have, best first. Letter case, spaces and underscores do not count."""

from collections.abc import Sequence

from ecam.data.settings import Columns
from ecam.data.tables import Table

IMAGE = (
    *("image", "path", "image path", "file path", "file", "file name", "image file", "image file name"),
    *("image name", "image index", "image id", "img", "img path", "dicom", "dicom path", "dicom id"),
)
NAMES = (
    *("findings", "finding", "finding labels", "finding label", "labels", "label", "class name", "class"),
    *("diagnosis", "diagnoses", "disease", "pathology", "target"),
)
PATIENT = ("patient", "patient id", "patient no", "patient number", "subject", "subject id", "mrn", "pid")
SPLIT = ("split", "set", "subset", "partition")
VIEW = ("view", "view position", "ap/pa", "projection")
BOX = (
    ("x", "box x", "bbox x", "x min", "left"),
    ("y", "box y", "bbox y", "y min", "top"),
    ("box width", "bbox width", "box w", "bbox w", "w", "width"),
    ("box height", "bbox height", "box h", "bbox h", "h", "height"),
)
CORNERS = (
    ("x min", "x1", "left"),
    ("y min", "y1", "top"),
    ("x max", "x2", "right"),
    ("y max", "y2", "bottom"),
)
NOT_FINDINGS = ("sex", "gender", "male", "female", "age", "id", "index", "fold", "follow-up #", "portable")


def column(table: Table, named: str | None, usual: Sequence[str], setting: str) -> int | None:
    """The column that the user named, which must be there, or else the one with a usual name."""
    return table.require([named], f"Check data.columns.{setting}.") if named else table.find(usual)


def box_columns(table: Table, named: Columns) -> tuple[list[int], bool] | None:
    """The four columns of a box, and whether they are its corners."""
    if names := named.box or named.corners:
        fix = f"Check data.columns.{'box' if named.box else 'corners'}."
        return [table.require([name], fix) for name in names], not named.box
    # Corners come first: a table that has them may also have the image's own width and height.
    for parts in (CORNERS, BOX):
        found = [column for column in map(table.find, parts) if column is not None]
        if len(found) == 4:
            return found, parts is CORNERS
    if table.find(["x"]) is not None and table.find(["y"]) is not None:
        fix = "Name the box's columns with data.columns.box=[X,Y,WIDTH,HEIGHT]."
        return [table.require(names[::-1], fix) for names in BOX], False
    return None
