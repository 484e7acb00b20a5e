import shutil

import pytest

from ecam import EcamError
from ecam.training.overrides import composed
from ecam.training.resuming import resumed
from ecam.training.run_data import catalog_for
from ecam.training.run_folder import RunFolder
from ecam.training.settings import Settings


def settings_of(*overrides):
    return Settings.of(composed(overrides), overrides)


def test_a_stopped_run_follows_its_data_and_its_table(phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the default root is `data`, which `make demo` leaves in the checkout
    data, run = shutil.copytree(phantoms / "test", tmp_path / "data"), RunFolder(tmp_path / "run")
    rows = [f"{file.relative_to(data)},{int(file.parent.name == 'lesion')}" for file in data.glob("*/*.png")]
    (data / "mine.csv").write_text("\n".join(["image,lesion", *rows]))
    first = settings_of(f"output_dir={run.path}", f"data.root={data}", f"data.table={data / 'mine.csv'}")
    run.write_settings(first, catalog_for(run.path, first.data))

    moved = data.rename(tmp_path / "moved")
    with pytest.raises(EcamError, match=r"If it has moved, give data\.root"):
        resumed(settings_of(f"output_dir={run.path}"))
    for table in ([], [f"data.table={moved / 'mine.csv'}"]):
        again = resumed(settings_of(f"output_dir={run.path}", f"data.root={moved}", *table))
        assert catalog_for(run.path, again.data).root == moved
