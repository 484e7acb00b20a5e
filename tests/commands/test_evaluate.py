import errno
import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from ecam.cli import main
from ecam.commands.evaluate import choose_rows
from ecam.data.seen import Seen
from ecam.ensemble.ensemble import Ensemble
from tests import tiny


def evaluate(run, data, out, *options):
    status = main(
        ["evaluate", str(run.ensemble), str(data), "--out", str(out), "--precision", "float32", *options]
    )
    return json.loads((out / "metrics.json").read_text()) if status == 0 else None


def test_it_repeats_the_runs_scores_and_its_lines_add_up(finished_run, phantoms, tmp_path):
    scores = evaluate(finished_run, phantoms, tmp_path, "--sanity")
    ours, theirs = scores["findings"]["lesion"], finished_run.scores()["findings"]["lesion"]
    assert ours["confusion"] == theirs["confusion"]
    for method, table in theirs["localisation"].items():
        assert ours["localisation"][method]["iou"] == pytest.approx(table["iou"], abs=2e-3)
    overlaps = [
        line["findings"][0]["iou"] for line in tiny.lines_of(tmp_path) if line["findings"][0]["label"]
    ]
    assert sum(overlaps) / len(overlaps) == pytest.approx(
        ours["localisation"]["ensemble"]["iou"]["value"], abs=1e-4
    )
    assert scores["sanity"]["lesion"]["all"]["map_correlation"]["value"] < 0.9
    assert (tmp_path / "report.html").exists()
    assert evaluate(finished_run, phantoms, tmp_path) is None


def test_seen_images_are_scored_only_on_request_even_under_new_names(
    finished_run, phantoms, tmp_path, capsys
):
    mixed = tmp_path / "mixed"
    for place, file in enumerate(sorted(phantoms.glob("*/*/*.png"))):
        (mixed / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(mixed / file.parent.name / f"copy{place}.jpg", quality=95)
    assert (
        evaluate(finished_run, mixed, tmp_path / "a", "--no-pictures")["images"]
        == finished_run.scores()["images"]
    )
    everything = evaluate(finished_run, mixed, tmp_path / "b", "--no-pictures", "--include-seen")
    assert everything["images"] == len(list(mixed.glob("*/*")))
    assert "optimistic" in everything["notes"][-1]
    assert "localisation" not in everything["findings"]["lesion"]
    assert evaluate(finished_run, phantoms, tmp_path / "c", "--split", "train") is None
    assert "Nothing is left to score" in capsys.readouterr().err


def test_a_users_table_with_views_and_unknown_labels(finished_run, phantoms, tmp_path):
    data = shutil.copytree(phantoms / "test", tmp_path / "data")
    files = sorted(data.glob("*/*.png"))
    labels = ["-1", *("1" if file.parent.name == "lesion" else "0" for file in files[1:])]
    rows = [
        f"{f.relative_to(data)};{label};{('AP', 'PA')[n % 2]}"
        for n, (f, label) in enumerate(zip(files, labels, strict=True))
    ]
    (data / "labels.csv").write_text("\n".join(["Datei;Lesion;Projektion", *rows]))
    options = ["--layout", "table", "--image-column", "Datei", "--view-column", "Projektion", "--no-pictures"]
    scores = evaluate(finished_run, data, tmp_path / "out", *options)["findings"]["lesion"]
    assert scores["images"] == len(files) - 1
    assert {view: of["images"] for view, of in scores["by_view"].items()} == {
        "AP": (len(files) - 1) // 2,
        "PA": len(files) // 2,
    }


def test_a_patient_seen_in_nih_is_left_out_of_rsna(finished_run):
    catalog = finished_run.catalog()
    catalog = replace(catalog, images=catalog.images.drop(columns="fingerprint"))
    nih = replace(catalog.take([0]).with_columns(patient="00000012", digest="another image"), layout="nih")
    rsna = replace(catalog.take([0, 1]).with_columns(patient=["12", "13"], split="test"), layout="rsna")
    assert choose_rows(rsna, Seen.of(nih, [0]), None)[0] == [1]


def test_a_seen_patients_new_image_is_left_out_and_taught_images_always_are(finished_run):
    catalog = finished_run.catalog().take([0, 1, 2]).with_columns(patient=["a", "a", "b"], split="test")
    seen = Seen.of(catalog, [0])
    assert choose_rows(catalog.take([1, 2]), seen, "test")[0] == [1]
    assert choose_rows(catalog, seen, "test", include_seen=True)[0] == [0, 1, 2]
    assert choose_rows(catalog, seen, "test", include_seen=True, taught=True)[0] == [1, 2]


@pytest.fixture
def clinic(phantoms, tmp_path):
    """Eight unseen images in folders named for their patients, and a ninth that is unreadable."""
    root, rows = tmp_path / "St Quimby's (2)", []
    files = [*sorted(phantoms.glob("test/lesion/*"))[:4], *sorted(phantoms.glob("test/normal/*"))[:5]]
    for number, file in enumerate(files):
        patient = f"MRN4471{number}"
        (root / patient).mkdir(parents=True)
        (root / patient / f"{patient}.png").write_bytes(file.read_bytes()[: 99 if number == 8 else None])
        rows.append({"image": f"{patient}/{patient}.png", "patient": patient, "lesion": int(number < 4)})
    pd.DataFrame(rows).to_csv(root / "labels.csv", index=False)
    return root


def changed(run, folder, **changes):
    """The run's ensemble, with changes to its finding."""
    ensemble = Ensemble.load(run.ensemble)
    (spec,) = ensemble.manifest.findings
    ensemble.manifest = ensemble.manifest.model_copy(update={"findings": (spec.model_copy(update=changes),)})
    ensemble.save(folder)
    return SimpleNamespace(ensemble=folder)


def test_a_shareable_folder_names_no_file_folder_or_patient(
    finished_run, clinic, tmp_path, monkeypatch, capsys
):
    out, captions = tmp_path / "for Quimby", []
    monkeypatch.setattr(
        "ecam.outputs.cases.picture_png", lambda result, _: captions.append(result.image) or b""
    )
    plain = evaluate(finished_run, clinic, out, "--most-lost", "1")
    captions.clear()
    capsys.readouterr()
    shared = evaluate(finished_run, clinic, out, "--most-lost", "1", "--shareable", "--overwrite")
    assert shared["findings"] == plain["findings"]
    assert "MRN44718" in capsys.readouterr().out
    assert sorted(captions) == [f"case-{number:06d}" for number in range(1, 9)]
    for path in out.rglob("*"):
        content = str(path.relative_to(out)).encode() + (path.read_bytes() if path.is_file() else b"")
        assert [word for word in (*tiny.SECRETS, tmp_path.name) if word.encode() in content] == []


def test_scores_inside_the_data_are_no_data_and_outlast_a_failed_overwrite(
    finished_run, phantoms, tmp_path, monkeypatch
):
    data = tmp_path / "data"
    for file in sorted(phantoms.glob("test/*/*"))[::4]:
        (data / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, data / file.parent.name)
    first = evaluate(finished_run, data, data / "scores")
    assert evaluate(finished_run, data, data / "scores", "--overwrite") == first
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ecam.outputs.scored.write_report", full)
    assert evaluate(finished_run, data, data / "scores", "--overwrite") is None
    assert {path: path.read_bytes() for path in data.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    "changes", [{"threshold": 1.0, "doubt": None}, {"threshold": 0.0, "doubt": "they stray"}]
)
def test_exports_hold_no_box_that_predict_would_not_give(finished_run, clinic, tmp_path, changes):
    out = tmp_path / "out"
    evaluate(
        changed(finished_run, tmp_path / "ensemble", **changes),
        clinic,
        out,
        "--no-pictures",
        "--most-lost",
        "1",
    )
    assert any(line["findings"][0]["boxes"] for line in tiny.lines_of(out))
    assert json.loads((out / "coco.json").read_text())["annotations"] == []
    assert pd.read_csv(out / "predictions.csv")["boxes"].isna().all()


def test_corrections_replace_labels_and_a_moved_operating_point_gets_its_command(
    finished_run, clinic, tmp_path, capsys
):
    expected = {"recall": {"value": 0.95, "low": 0.9, "high": 0.99}}
    blind = changed(finished_run, tmp_path / "my ensemble", threshold=1.0, expected=expected)
    options = ["--most-lost", "1.0", "--finding-column", "lesion"]
    evaluate(blind, clinic, tmp_path / "a", "--no-pictures", *options)
    healthy = tiny.lines_of(tmp_path / "a")[-1]
    corrections = tmp_path / "my corrections.csv"
    row = {"image": healthy["image"], "digest": healthy["digest"], "finding": "lesion", "label": 1}
    pd.DataFrame([row | dict.fromkeys(["x", "y", "width", "height", "mark"])]).to_csv(
        corrections, index=False
    )
    options += ["--corrections", str(corrections)]
    scores = evaluate(blind, clinic, tmp_path / "b", "--no-pictures", *options)
    assert scores["findings"]["lesion"]["positives"] == 5
    assert scores["operating_point_moved"]
    printed = capsys.readouterr().out
    assert "Ran on cpu in" in printed
    assert f"predict would refuse {scores['refused']} as unfamiliar" in printed
    command = shlex.split(printed.splitlines()[-1])
    assert command == [
        "ecam",
        "refit",
        str(blind.ensemble),
        str(clinic),
        *options,
        "--out",
        f"{blind.ensemble}-refitted",
    ]
    assert main(command[1:]) == 0


@pytest.fixture
def masked(phantoms, tmp_path):
    """The test phantoms as a table, with a round mask in each box, and sites whose names are markup."""
    rows, boxes = [], pd.read_csv(phantoms / "boxes.csv").set_index("image")
    (tmp_path / "data/masks").mkdir(parents=True)
    for number, file in enumerate(sorted(phantoms.glob("test/*/*.png"))):
        shutil.copy(file, tmp_path / f"data/{number}.png")
        site = ["<b>[red]north_unfitted", "control", ""][number % 3]
        rows.append(
            (f"{number}.png", int(file.parent.name == "lesion"), site, "AP" if site else "PA", 30 + number)
        )
        if rows[-1][1]:
            box, mask = boxes.loc[file.relative_to(phantoms).as_posix()], Image.new("L", (64, 64))
            ImageDraw.Draw(mask).ellipse((box.x, box.y, box.x + box.width, box.y + box.height), 255)
            mask.save(tmp_path / f"data/masks/{number}.png")
    pd.DataFrame(rows, columns=["image", "lesion", "site", "view", "age"]).to_csv(
        tmp_path / "data/labels.csv", index=False
    )
    return tmp_path / "data"


def test_masks_and_groups_are_scored_as_the_written_files_add_up(finished_run, masked, tmp_path, capsys):
    out = tmp_path / "out"
    scores = evaluate(finished_run, masked, out, "--by", "Site", "--by", "age", "--by", "view")["findings"][
        "lesion"
    ]
    overlaps = {}
    for line in tiny.lines_of(out):
        if (finding := line["findings"][0])["label"]:
            name = Path(line["image"]).name
            ours, true = (
                np.array(Image.open(file)) > 0 for file in (out / finding["mask"], masked / "masks" / name)
            )
            overlaps[int(name[:-4])] = (ours & true).sum() / (ours | true).sum()
    assert scores["masks"]["scores"]["ensemble"]["iou"]["value"] == pytest.approx(
        np.mean([*overlaps.values()])
    )
    sites = scores["by"]["site"]
    assert list(sites) == ["<b>[red]north_unfitted", "control", "(blank)"]
    assert sites["control"]["mask_iou"]["value"] == pytest.approx(
        np.mean([iou for n, iou in overlaps.items() if n % 3 == 1])
    )
    assert sum(site["images"] for site in sites.values()) == scores["images"]
    assert scores["by"]["age"]["20 to 39"]["images"] == 10
    assert scores["by_view"]["PA"].items() < scores["by"]["view"]["PA"].items()
    assert scores["by_view"]["PA"]["iou_control"] == sites["(blank)"]["iou_control"]
    printed = capsys.readouterr().out
    assert "<b>[red]north_unfitted (" in printed
    assert "fixed-mask control" in printed
    assert "<b>[red]" not in (out / "report.html").read_text()


def test_a_column_of_ids_stops_before_anything_is_written(finished_run, masked, tmp_path, capsys):
    assert evaluate(finished_run, masked, tmp_path / "out", "--by", "image", "--shareable") is None
    assert "cannot be grouped by" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
