"""The whole loop at a new hospital: predict, correct in the page, export, refit and score."""

import io
import json

import numpy as np
from PIL import Image

from ecam.cli import main
from ecam.ensemble.ensemble import Ensemble
from tests.outputs.report.reader import on_screen, saved, visit

SPOT = {"x": 41, "y": 22, "width": 13, "height": 9}  # a white patch, in a 96 x 64 image


def ecam(*arguments):
    assert main(list(map(str, arguments))) == 0


def test_a_box_drawn_at_threefold_zoom_reaches_the_refit_in_the_files_pixels(page, saved_ensemble, tmp_path):
    images = tmp_path / "images"
    images.mkdir()
    for number in range(21):
        coarse = np.random.default_rng(number).integers(160, size=(4, 6), dtype=np.uint8)
        pixels = np.array(Image.fromarray(coarse).resize((96, 64), Image.Resampling.BILINEAR))
        pixels[22:31, 41:54] = 255 if number < 10 else pixels[22:31, 41:54]
        Image.fromarray(pixels).save(images / f"{number:02d}.png")
    ecam("predict", saved_ensemble, images, "--out", tmp_path / "results")

    visit(page, (tmp_path / "results/report.html").as_uri())
    page.select_option("#finding", "lesion")
    page.click("[data-sort=image]")
    page.fill("#zoom", "3")
    page.keyboard.type("123")
    (middle,) = on_screen(page, (150, 100))
    page.mouse.move(*middle)
    page.mouse.down()
    page.mouse.move(middle[0] - 37, middle[1] + 53)  # pan off the centre
    page.mouse.up()
    page.wait_for_function("[...document.images].every((image) => image.complete)")
    stage = page.locator("#stage").bounding_box()
    shown = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=stage))).convert("L"))
    rows, columns = np.nonzero(shown[:-30] > 200)  # the caption lies at the foot
    page.keyboard.press("b")
    page.mouse.move(stage["x"] + int(columns.min()), stage["y"] + int(rows.min()))
    page.mouse.down()
    page.mouse.move(stage["x"] + int(columns.max()), stage["y"] + int(rows.max()))
    page.mouse.up()
    page.keyboard.type("jp" * 9 + "jn" * 10)  # the last image is not judged
    corrections = saved(page)

    moved = images.rename(tmp_path / "moved")
    ecam("refit", saved_ensemble, moved, "--corrections", corrections, "--out", tmp_path / "new")
    refitted = Ensemble.load(tmp_path / "new").manifest
    assert (refitted.history[-1].images, refitted.history[-1].boxes) == (20, 1)
    before = Ensemble.load(saved_ensemble).manifest
    assert refitted.findings[0].voters != before.findings[0].voters
    assert refitted.findings[1] == before.findings[1]

    ecam("evaluate", saved_ensemble, moved, "--corrections", corrections, "--out", tmp_path / "scores")
    lines = map(json.loads, (tmp_path / "scores/predictions.jsonl").read_text().splitlines())
    lesions = [line["findings"][0] for line in sorted(lines, key=lambda line: line["image"])]
    assert [lesion["label"] for lesion in lesions] == [True] * 10 + [False] * 10
    assert lesions[0]["true_boxes"] == [SPOT]
