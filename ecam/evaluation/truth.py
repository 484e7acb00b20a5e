"""True boxes, and predictions put in the same frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

from ecam.data.catalog import Catalog
from ecam.evaluation.metrics import Edges, union_iou
from ecam.fusion.fuse import GRID
from ecam.fusion.regions import Region, edges_of, pixel_edges, to_upright_frame
from ecam.images.orientation import Orientation


@dataclass(frozen=True)
class Case:
    """One image's truth for one finding, in the upright frame that members see.

    Boxes are left, top, right, bottom, with the image spanning 0..1.
    """

    row: int
    patient: str
    width: int
    height: int
    boxes: Edges

    def cells(self) -> NDArray[np.bool_]:
        """Which cells of the fusion's grid lie in a true box."""
        inside = np.zeros((GRID, GRID), bool)
        for left, top, right, bottom in pixel_edges(self.boxes, GRID, GRID):
            inside[top:bottom, left:right] = True
        return inside

    def snapped(self, regions: Sequence[Region]) -> Edges:
        """Predicted boxes on whole pixels, just as a result gives them."""
        return pixel_edges(edges_of(regions), self.width, self.height) / ([self.width, self.height] * 2)


def cases_of(catalog: Catalog, finding: str, rows: Iterable[int]) -> list[Case]:
    table = catalog.boxes[catalog.boxes["finding"] == finding]
    pixels = table[["x", "y", "width", "height"]].to_numpy(np.float64)
    pixels = np.hstack([pixels[:, :2], pixels[:, :2] + pixels[:, 2:]])
    places = table.groupby("row").indices
    patients, widths, heights = (catalog.images[column].tolist() for column in ("patient", "width", "height"))
    orientations = catalog.images.get("orientation", default=np.zeros(len(patients), int)).tolist()
    cases = []
    for row in map(int, rows):
        size, orientation = [widths[row], heights[row]], Orientation.from_code(orientations[row])
        corners = (pixels[places.get(row, [])] / (size * 2)).clip(0, 1).reshape(-1, 2, 2)
        boxes = edges_of([to_upright_frame(box, orientation) for box in corners])
        width, height = size[::-1] if orientation.swap_axes else size
        cases.append(Case(row, patients[row], width, height, boxes))
    return cases


def boxed_cases(catalog: Catalog, finding: str, rows: Iterable[int]) -> list[Case]:
    boxed = set(catalog.boxes["row"][catalog.boxes["finding"] == finding])
    return cases_of(catalog, finding, [row for row in rows if row in boxed])


def each_iou(regions: Sequence[Sequence[Region]], cases: Sequence[Case]) -> NDArray[np.float64]:
    pairs = zip(regions, cases, strict=True)
    return np.array([union_iou(edges_of(found).clip(0, 1), case.boxes) for found, case in pairs])


def mean_iou(regions: Sequence[Sequence[Region]], cases: Sequence[Case]) -> float:
    return float(each_iou(regions, cases).mean())


def folds(patients: Sequence[str], count: int = 5) -> list[tuple[list[int], list[int]]]:
    """Places among the images to fit on and to score, with no patient on both sides. Empty for a single patient."""
    count = min(count, len(set(patients)))
    splits = (
        GroupKFold(count, shuffle=True, random_state=0).split(patients, groups=patients) if count > 1 else ()
    )
    return [(fitted.tolist(), scored.tolist()) for fitted, scored in splits]
