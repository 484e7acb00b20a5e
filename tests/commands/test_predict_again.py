"""`ecam predict` in a folder that holds results: after a move, a loss, a refusal, or with --overwrite."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from ecam.ensemble.ensemble import Ensemble
from ecam.outputs.cases import files_of
from tests import tiny


@pytest.fixture
def explained(monkeypatch):
    """The files that the ensemble is given."""
    files, explain = [], Ensemble.explain_images

    def watched(self, images, *more):
        files.extend(images)
        return explain(self, images, *more)

    monkeypatch.setattr(Ensemble, "explain_images", watched)
    return files


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """An ensemble that finds nothing."""
    folder = tmp_path_factory.mktemp("other") / "ensemble"
    tiny.ensemble(threshold=1.0).save(folder)
    return folder


def visible(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        path: path.read_bytes() for path in files if not path.relative_to(folder).parts[0].startswith(".")
    }


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_keeps_one_line_for_each_case(predict, inputs, tmp_path, explained, carry):
    (inputs / "cut.png").write_bytes(b"\x89PNG")
    predict()
    before, there = tiny.lines_of(tmp_path / "out"), Path(carry(inputs, tmp_path / "there"))
    explained.clear()
    assert predict(source=there) == predict(source=there) == 1
    assert {file.name for file in explained} == {"cut.png"}
    lines = tiny.lines_of(tmp_path / "out")
    assert sorted(line["image"] for line in lines) == sorted(map(str, there.rglob("*.png")))
    assert {line["id"] for line in lines} == {line["id"] for line in before}


def test_a_new_file_in_a_renamed_ones_place_gets_files_of_its_own(predict, inputs, tmp_path):
    predict()
    first = inputs / "ward (1)" / "chest.png"
    Image.open(first.rename(inputs / "renamed.png")).rotate(5).save(first)
    assert predict() == predict() == 0
    lines = tiny.lines_of(tmp_path / "out")
    assert (
        len(lines) == len({line["picture"] for line in lines}) == len({line["digest"] for line in lines}) == 3
    )


def test_a_copy_under_another_name_is_another_case(predict, inputs, tmp_path):
    predict("--no-pictures")
    copy = shutil.copy(inputs / "ward (1)" / "chest.png", tmp_path / "copy.png")
    assert predict("--no-pictures", source=copy) == 0
    assert len(tiny.lines_of(tmp_path / "out")) == 3


def test_content_decides_whether_an_input_has_changed(predict, inputs, capsys):
    file = inputs / "scan.tif"
    image = Image.open(inputs / "ward (1)" / "chest.png")
    image.save(file)
    predict("--no-pictures")
    was = file.stat()
    os.utime(file, (0, 0))
    assert predict("--no-pictures") == 0
    image.rotate(5).save(file)
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert file.stat().st_size == was.st_size
    assert predict("--no-pictures") == 2
    assert "scan.tif has changed" in capsys.readouterr().err


def test_deleted_files_are_restored(predict, inputs, tmp_path, explained):
    out, scan = tmp_path / "out", tmp_path / "scan.dcm"
    tiny.write_dicom(scan, inputs / "ward (1)" / "chest.png")
    predict("--dicom", source=scan)
    names = files_of(tiny.lines_of(out)[0])
    assert sorted(names) == sorted(path.relative_to(out).as_posix() for path in out.glob("*/*"))
    one_of_each_kind = {(Path(name).parent, Path(name).suffix): name for name in names}.values()
    for name in one_of_each_kind:
        (out / name).unlink()
        assert predict("--dicom", source=scan) == 0
        assert (out / name).exists()
    assert len(explained) == 1 + len(one_of_each_kind) == 6
    assert len(tiny.lines_of(out)) == 1


def test_refused_images_are_counted_and_answered_on_request(predict, inputs, tmp_path, explained, capsys):
    out = tmp_path / "out"
    tiny.write_dicom(inputs / "hip.dcm", inputs / "ward (1)" / "chest.png", body_part="HIP")
    assert predict() == 1
    assert "2 explained, 0 failed, 0 flagged, 1 refused" in capsys.readouterr().out
    assert "checked by their header" in (out / "report.html").read_text()
    explained.clear()
    assert predict("--accept-unfamiliar") == 0
    assert [file.name for file in explained] == ["hip.dcm"]
    shutil.rmtree(out / "pictures")
    assert predict() == 0
    assert ["unfamiliar" in line for line in tiny.lines_of(out)] == [False, False, True]
    assert "Answered although" in (out / "predictions.csv").read_text()


def test_a_link_to_itself_costs_its_own_line(predict, inputs, tmp_path):
    (inputs / "loop.png").symlink_to("loop.png")
    assert predict("--no-pictures") == predict("--no-pictures") == 1
    assert sorted("error" in line for line in tiny.lines_of(tmp_path / "out")) == [False, False, True]


def test_earlier_results_are_never_inputs(predict, inputs, tmp_path):
    tiny.write_dicom(inputs / "scan.dcm", inputs / "ward (1)" / "chest.png")
    assert predict("--dicom", out=inputs / "results") == 0
    shutil.copytree(inputs / "results" / "masks", inputs / "mine")
    assert predict("--no-pictures") == 0
    assert len(tiny.lines_of(tmp_path / "out")) == 3


def test_a_failed_overwrite_keeps_the_old_results_and_goes_on(
    predict, other, tmp_path, explained, monkeypatch
):
    out = tmp_path / "out"
    predict()
    before = visible(out)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("ecam.commands.predict.write_report", full)
        assert predict("--overwrite", ensemble=other) == 2
    assert visible(out) == before
    explained.clear()
    assert predict("--overwrite", ensemble=other) == 0
    assert explained == []
    assert not tiny.lines_of(out)[0]["findings"][0]["present"]
    assert [path.name for path in out.glob(".*") if path.name != ".lock"] == []
    assert "<title>out " in (out / "report.html").read_text()


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_an_overwrite_with_nothing_to_replace_goes_on_in_its_own_precision(
    predict, tmp_path, explained, monkeypatch, options
):
    def stopped(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ecam.commands.predict.write_report", stopped)
        assert predict("--overwrite", "--precision=float32") == 130
    assert predict("--no-pictures") == 2
    explained.clear()
    assert predict(*options) == 0
    assert explained == [] and len(tiny.lines_of(tmp_path / "out")) == 2
    assert not (tmp_path / "out/.unfinished").exists()


def test_errors_alone_are_written_where_there_is_nothing_to_replace(predict, tmp_path):
    (tmp_path / "empty.png").touch()
    assert predict("--overwrite", source=tmp_path / "empty.png") == 1
    assert ["error" in line for line in tiny.lines_of(tmp_path / "out")] == [True]


def test_errors_alone_replace_no_results(predict, tmp_path):
    predict()
    before = visible(tmp_path / "out")
    (tmp_path / "empty.png").touch()
    assert predict("--overwrite", source=tmp_path / "empty.png") == 2
    assert visible(tmp_path / "out") == before


@pytest.mark.parametrize("moves", [0, 3])
def test_a_stop_during_the_exchange_loses_nothing(predict, other, tmp_path, explained, monkeypatch, moves):
    out, move, left = tmp_path / "out", shutil.move, iter(range(moves))
    predict()

    def interrupted(*paths):
        if next(left, None) is None:
            raise KeyboardInterrupt
        move(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", interrupted)
        assert predict("--overwrite", ensemble=other) == 130
    assert not (out / "predictions.jsonl").exists()
    explained.clear()
    assert predict(ensemble=other) == 0
    assert explained == []
    assert len(tiny.lines_of(out)) == 2
