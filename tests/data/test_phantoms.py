import numpy as np

from ecam.data.catalog import BOX
from ecam.data.loading import load_catalog
from ecam.data.phantoms import write_phantoms
from ecam.images.reading import read_image
from tests.data.folders import settings


def test_phantoms_load_and_their_boxes_hold_their_lesions(tmp_path):
    write_phantoms(tmp_path / "a", count=40, size=64)
    catalog = load_catalog(settings(tmp_path / "a"))
    assert catalog.findings == ("lesion",)
    assert catalog.counts()[1] == [
        ["train", "26", "26", "13", "0"],
        ["val", "6", "6", "3", "3"],
        ["test", "8", "8", "4", "4"],
    ]
    normal = np.mean([read_image(path) for path in tmp_path.glob("a/*/normal/*")], axis=0)
    for row, (x, y, width, height) in zip(catalog.boxes["row"], catalog.boxes[BOX].to_numpy(), strict=True):
        excess = read_image(catalog.path(row)) - normal
        assert excess[round(y) : round(y + height), round(x) : round(x + width)].mean() > 0.25
        assert 0.15 <= width / 64 <= 0.28
    assert set(catalog.boxes["x"] < 28) == {True, False}

    write_phantoms(tmp_path / "b", count=40, size=64)
    assert load_catalog(settings(tmp_path / "b")).images["digest"].equals(catalog.images["digest"])
