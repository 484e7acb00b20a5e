"""True boxes, and predictions put in the same frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ecam.data.catalog import Catalog
from ecam.evaluation.metrics import Edges, union_iou
from ecam.fusion.regions import Region, edges_of, pixel_edges


@dataclass(frozen=True)
class Case:
    """One image's truth for one finding. Boxes are left, top, right, bottom, with the image spanning 0..1."""

    row: int
    patient: str
    width: int
    height: int
    boxes: Edges

    def snapped(self, regions: Sequence[Region]) -> Edges:
        """Predicted boxes on whole pixels, just as a result gives them."""
        return pixel_edges(edges_of(regions), self.width, self.height) / ([self.width, self.height] * 2)


def cases_of(catalog: Catalog, finding: str, rows: Iterable[int]) -> list[Case]:
    table = catalog.boxes[catalog.boxes["finding"] == finding]
    pixels = table[["x", "y", "width", "height"]].to_numpy(np.float64)
    pixels = np.hstack([pixels[:, :2], pixels[:, :2] + pixels[:, 2:]])
    places = table.groupby("row").indices
    patients, widths, heights = (catalog.images[column].tolist() for column in ("patient", "width", "height"))
    cases = []
    for row in map(int, rows):
        boxes = pixels[places.get(row, [])] / ([widths[row], heights[row]] * 2)
        cases.append(Case(row, patients[row], widths[row], heights[row], boxes.clip(0, 1)))
    return cases


def boxed_cases(catalog: Catalog, finding: str, rows: Iterable[int]) -> list[Case]:
    boxed = set(catalog.boxes["row"][catalog.boxes["finding"] == finding])
    return cases_of(catalog, finding, [row for row in rows if row in boxed])


def mean_iou(regions: Sequence[Sequence[Region]], cases: Sequence[Case]) -> float:
    pairs = zip(regions, cases, strict=True)
    return float(np.mean([union_iou(edges_of(found).clip(0, 1), case.boxes) for found, case in pairs]))


def folds(cases: Sequence[Case], count: int = 5) -> list[tuple[list[int], list[int]]]:
    """Places in `cases` to fit on and to score, with no patient on both sides. Empty for a single patient."""
    patients, of_case = np.unique([case.patient for case in cases], return_inverse=True)
    fold = np.random.default_rng(0).permutation(len(patients))[of_case] % count
    if len(patients) < 2:
        return []
    return [(np.flatnonzero(fold != k).tolist(), np.flatnonzero(fold == k).tolist()) for k in np.unique(fold)]
