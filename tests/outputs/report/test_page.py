"""The review page's list, viewer and scores, used in Chromium by clicking and typing."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from ecam.outputs.drawing import BOX, COLOURS, MASK, TRUE_BOX
from ecam.tables import Table
from tests.outputs.made_results import MEMBERS, absent, located, result_of
from tests.outputs.report.reader import (
    case,
    exported,
    extent,
    imported,
    listed,
    on_screen,
    open_report,
    saved,
    seen,
    touch,
    visit,
)


def test_the_worklist_sorts_and_filters(report):
    assert listed(report) == ["hit", "alarm", "miss", "near", "clear", "bad"]
    report.get_by_role("button", name="Prob.").click()
    assert listed(report) == ["clear", "near", "miss", "alarm", "hit", "bad"]
    report.click("[data-sort=image]")
    assert listed(report) == ["alarm", "bad", "clear", "hit", "miss", "near"]
    for show, names in {
        "present": ["alarm", "hit", "miss"],
        "split": ["alarm", "near"],
        "wrong": ["alarm", "miss", "near"],
        "flagged": ["near"],
        "error": ["bad"],
    }.items():
        report.select_option("#show", show)
        assert listed(report) == names
    expect(report.locator("#stage")).to_contain_text("No result: the file is empty")
    report.click("#clear")
    report.select_option("#finding", "effusion")
    assert listed(report) == ["hit", "miss"]
    report.fill("#least-probability", "0.5")
    assert listed(report) == ["miss"]
    report.click("#clear")
    report.fill("#most-agreement", "0.3")
    assert listed(report) == ["alarm"]
    report.click("#clear")
    report.locator("#search").press_sequentially("BAD")  # A and D are also the keys that mark
    expect(report.locator("#count")).to_have_text("1 of 6 cases · 0 marked · 1 error")
    report.keyboard.type("x")
    expect(report.locator("#name")).to_have_text("No case matches the filters")
    report.keyboard.press("Enter")
    report.keyboard.type("jafm")


def test_scores_curves_and_the_worst_cases(report):
    expect(report.get_by_text("Research software")).to_be_visible()
    expect(report.get_by_text("Meaningless scores.")).to_be_visible()
    report.get_by_role("button", name="Scores").click()
    expect(report.get_by_role("cell", name="0.27 [0.25, 0.29]")).to_be_visible()
    expect(report.locator(".roc")).to_contain_text("area 0.667")
    expect(report.locator(".calibration circle")).to_have_count(5)
    report.get_by_role("button", name="Worst misses").click()
    assert listed(report) == ["miss", "near"]
    expect(report.locator("#verdict")).to_have_text(
        "pneumonia: voted absent · probability 0.20 · 0 of 3 votes · agreement 0.75"
        " · labelled present · IoU 0.10"
    )
    report.get_by_role("button", name="Worst false alarms").click()
    assert listed(report) == ["alarm"]
    report.get_by_role("button", name="Worst boxes").click()
    assert listed(report) == ["miss", "hit"]


def test_the_keyboard_moves_between_cases_and_findings(report):
    for key, name in [("ArrowDown", "alarm.png"), ("j", "miss.png"), ("End", "bad.dcm"), ("k", "clear.png")]:
        report.keyboard.press(key)
        expect(report.locator("#name")).to_have_text(name)
    report.get_by_role("cell", name="near.png").click()
    expect(report.locator("#cautions")).to_have_text("Caution: a lateral view")
    report.keyboard.press("Home")
    report.keyboard.press("f")
    expect(report.locator("#verdict")).to_contain_text("effusion: voted absent")


def test_layers_lie_where_the_line_says_and_switch_off(report):
    (box,) = located().boxes
    edges = [box.x, box.y, box.x + box.width, box.y + box.height]
    pixels = seen(report)
    assert extent(pixels, BOX) == pytest.approx(edges, abs=1.5)
    assert extent(pixels, TRUE_BOX) == pytest.approx([200, 50, 250, 150], abs=1.5)
    report.uncheck("#layer-boxes")
    report.keyboard.press("4")
    pixels = seen(report)
    assert extent(pixels, BOX) is None and extent(pixels, TRUE_BOX) is None
    assert extent(pixels, MASK) == pytest.approx(edges, abs=1.5)
    report.keyboard.type("12")
    assert (seen(report)[2:-25, 2:-2] == 128).all()
    report.fill("#brightness", "1.5")
    assert seen(report)[50, 50, 0] == pytest.approx(192, abs=1)
    report.fill("#contrast", "0.5")
    assert seen(report)[50, 50, 0] == pytest.approx(160, abs=1)


def test_the_fused_map_and_each_members_are_shown_side_by_side(page, tmp_path):
    line = case(tmp_path, "a.png", located())
    line["findings"][0].pop("members", None)  # as in the lines of the first release
    open_report(page, tmp_path, [line])
    page.keyboard.type("m234")
    page.fill("#opacity", "1")
    assert page.locator(".pane figcaption").all_text_contents() == ["Fused", *MEMBERS]
    for pane in range(4):
        pixels = seen(page, pane)
        maps = located().maps_at(*pixels.shape[:2])
        heat = maps[pane - 1] if pane else maps.mean(0)
        assert abs(pixels - COLOURS[np.rint(heat * 255).astype(int), 0])[2:-25, 2:-2].mean() < 1.5


def test_the_wheel_zooms_about_the_pointer_and_dragging_pans(report):
    frame = report.locator(".frame")
    before = frame.bounding_box()
    x, y = round(before["x"] + before["width"] / 4), round(before["y"] + before["height"] / 2)
    report.mouse.move(x, y)
    report.mouse.wheel(0, -100)
    expect(report.locator("#zoom")).to_have_value("1.2")
    zoomed = frame.bounding_box()
    assert zoomed["width"] == pytest.approx(1.2 * before["width"], abs=1)
    assert zoomed["x"] + zoomed["width"] / 4 == pytest.approx(x, abs=1)
    report.mouse.down()
    report.mouse.move(x - 30, y)
    report.mouse.up()
    assert frame.bounding_box()["x"] == pytest.approx(zoomed["x"] - 30, abs=1)
    report.keyboard.press("0")
    assert frame.bounding_box() == before


def test_a_light_stroke_zooms_a_little_and_a_pinch_follows_the_fingers(report):
    for _ in range(40):
        report.locator(".frame").dispatch_event("wheel", {"deltaY": -2.5, "clientX": 900, "clientY": 400})
    assert float(report.input_value("#zoom")) == pytest.approx(1.2)
    report.keyboard.type("0b")  # fingers zoom while boxes are being edited, too
    (under_finger,) = on_screen(report, (110, 100))
    touch(report, [(130, 100), (110, 100)], [(170, 100), (190, 100)])
    assert float(report.input_value("#zoom")) == pytest.approx(2, abs=0.02)
    assert on_screen(report, (130, 100))[0] == pytest.approx(under_finger, abs=2)
    expect(report.locator("#count")).to_contain_text("0 marked")


def test_the_panes_the_name_and_the_controls_fit_a_small_window(report, lines, tmp_path):
    open_report(report, tmp_path, lines, notes=["Patients are unknown, so scores may be optimistic."] * 12)
    report.keyboard.press("m")
    for width, height in [(768, 1024), (960, 600)]:
        report.set_viewport_size({"width": width, "height": height})
        for part in [
            *report.locator(".pane").all(),
            *report.locator("#name, #correcting, #controls, #export").all(),
        ]:
            expect(part).to_be_in_viewport(ratio=0.99)
        assert report.locator(".frame").first.bounding_box()["width"] > 150


def test_wide_scores_fit_and_the_keys_scroll_them(page, lines, tmp_path):
    table = Table(
        "Scores", ["Finding", *["Specificity"] * 8], [["pneumothorax", *["0.912 [0.891, 0.934]"] * 8]] * 30
    )
    page.set_viewport_size({"width": 1024, "height": 700})
    open_report(page, tmp_path, lines, tables=[table])
    page.click("#show-scores")
    assert page.locator(".wide").evaluate("(table) => table.scrollWidth <= table.clientWidth")
    page.keyboard.press("PageDown")
    page.wait_for_function("document.getElementById('scores').scrollTop > 300")


def test_filters_match_the_names_and_numbers_that_are_shown(page, tmp_path):
    uid = "/rsna/1.2.840.113619.2.55.3.604688119.971.1596543210.{}.dcm"
    images = [
        "/rsna/patientA/study/IM0001",
        "/rsna/patientB/study/IM0001",
        uid.format(41),
        uid.format(57),
        "/rsna/a",
    ]
    lines = [
        case(
            tmp_path,
            image,
            located(probability=0.846 - n / 10),
            known=[{"agreement": 0.304 + n / 10}],
            stem=str(n),
        )
        for n, image in enumerate(images)
    ]
    open_report(page, tmp_path, lines)
    names = ["patientA/…/IM0001", "patientB/…/IM0001", "…210.41.dcm", "…210.57.dcm", "a"]
    rows = page.locator("#rows td:first-child")
    expect(rows).to_have_text(names)
    for field, text, expected in [
        ("#search", "rsna", []),
        ("#search", "patientb", names[1:2]),
        ("#search", uid.format(57)[6:], names[3:4]),
        ("#search", "rsna/", names),
        ("#least-probability", "0.85", names[:1]),
        ("#most-agreement", "0.3", names[:1]),
    ]:
        page.fill(field, text)
        expect(rows).to_have_text(expected)


def test_the_keys_work_after_a_click_on_a_control_and_on_a_russian_layout(report):
    report.click("#show")
    report.keyboard.press("Escape")
    report.keyboard.press("ArrowDown")
    expect(report.locator("#name")).to_have_text("alarm.png")
    expect(report.locator("#show")).to_have_value("all")
    report.click("#contrast")
    contrast = report.input_value("#contrast")
    report.keyboard.press("ArrowRight")
    expect(report.locator("#name")).to_have_text("miss.png")
    expect(report.locator("#contrast")).to_have_value(contrast)
    report.dispatch_event("body", "keydown", {"key": "\N{CYRILLIC SMALL LETTER O}", "code": "KeyJ"})
    expect(report.locator("#name")).to_have_text("near.png")

    report.focus("#brightness")  # a slider that is reached with Tab keeps its arrows
    report.keyboard.press("Tab")
    report.keyboard.press("ArrowRight")
    assert float(report.input_value("#contrast")) == pytest.approx(float(contrast) + 0.05)


def test_a_reload_and_back_return_to_the_case_the_filter_and_the_order(report):
    def state():
        return listed(report), report.text_content("#name"), report.text_content("#verdict").split(":")[0]

    report.select_option("#show", "present")
    report.click("[data-sort=image]")
    report.keyboard.type("jf")
    expected = (["alarm", "hit", "miss"], "hit.png", "effusion")
    assert state() == expected
    visit(report)
    assert state() == expected
    report.click("#show-scores")
    visit(report)
    expect(report.locator("#scores")).to_be_visible()
    report.go_back()
    expect(report.locator("#cases")).to_be_visible()
    assert state() == expected


def test_a_missing_map_is_said_to_be_missing(report, lines, tmp_path):
    maps = lines[1]["layers"]["findings"]["pneumonia"]["maps"]
    (tmp_path / maps).unlink()
    report.keyboard.press("j")
    expect(report.locator(".pane figcaption")).to_contain_text(f"The map is missing: {maps}.")


def test_an_errors_cause_is_in_its_row_and_can_be_copied(report):
    cause = report.get_by_role("cell", name="the file is empty")
    cause.click()
    report.get_by_role("button", name="Copy").click()
    assert report.evaluate("navigator.clipboard.readText()") == "in/bad.dcm: the file is empty"
    place = cause.bounding_box()
    report.mouse.move(place["x"] + 2, place["y"] + 16)
    report.mouse.down()
    report.mouse.move(place["x"] + place["width"] - 10, place["y"] + 16)
    report.mouse.up()
    assert report.evaluate("getSelection().toString()").strip() == "the file is empty"


def test_each_findings_own_members_show_their_probability_and_vote(page, tmp_path):
    members = [
        {"name": "one", "probability": 0.93, "vote": True},
        {"name": "two", "probability": 0.414, "vote": False},
        {"name": "three", "probability": 0.5, "vote": None},
    ]
    single = located("mass", 0.6, votes=1)
    single = replace(single, coarse_maps=single.coarse_maps[:1])
    known = [{"members": members, "calibrated": False}, {"members": members[:1]}]
    open_report(page, tmp_path, [case(tmp_path, "a.png", located(votes=1), single, known=known)])
    page.keyboard.press("m")
    captions = ["Fused", "one 0.93 · present", "two 0.41 · absent", "three 0.50 · abstains"]
    expect(page.locator(".pane figcaption")).to_have_text(captions)
    expect(page.locator("#verdict")).to_contain_text("0.90 (not calibrated) · 1 of 2 votes")
    page.keyboard.press("f")
    expect(page.locator(".pane figcaption")).to_have_text(captions[:2])


def test_an_unfamiliar_image_and_withheld_boxes_say_why(page, tmp_path):
    withheld = replace(absent("mass", 0.9, 3), present=True)
    lines = [
        case(tmp_path, "a.png", withheld, known=[{"note": "No boxes: the members disagree."}]),
        case(tmp_path, "b.png", located(probability=0.6))
        | {"unfamiliar": "a knee", "notes": ["Smoke.", "Odd."]},
    ]
    open_report(page, tmp_path, lines, notes=["Smoke."])
    expect(page.locator("#cautions")).to_have_text("No boxes: the members disagree.")
    page.select_option("#show", "unfamiliar")
    assert listed(page) == ["b"]
    expect(page.locator("#rows .unfamiliar")).to_be_visible()
    expect(page.locator("#cautions li")).to_have_text(
        ["Unfamiliar image, so this result may be wrong: a knee", "Odd."]
    )
    page.keyboard.press("a")
    assert exported(page, "image unfamiliar") == ["b.png a knee"]


def test_names_stay_text(page, tmp_path):
    markup = '</script><b>"ö" {{ 1 }} <!--'
    lines = [
        case(tmp_path, '=1+1,"<b>".png', located(markup), known=[{"label": True}], stem="a #%?"),
        case(tmp_path, "007", located("constructor", 0.6)),
    ]
    table = Table(markup, [markup], [[markup]], markup)
    open_report(page, tmp_path, lines, tables=[table], notes=[markup])
    expect(page.locator("#name")).to_have_text('=1+1,"<b>".png')
    expect(page.locator("#verdict")).to_contain_text(markup)
    expect(page.get_by_role("note")).to_have_text(markup)
    expect(page.locator("b")).to_have_count(0)
    assert extent(seen(page), BOX) is not None
    page.keyboard.type("ajd")
    assert exported(page, "image mark finding") == [
        f'\'=1+1,"<b>".png agreed {markup}',
        "'007 disagreed",
    ]
    text = saved(page).read_text()
    page.keyboard.type("dka")
    assert imported(page, text) == "Imported 2 cases from mine.csv."
    assert saved(page).read_text() == text


def test_five_thousand_cases_without_layers_build_only_the_rows_in_sight(page, tmp_path):
    lines = (
        result_of(absent(probability=1 - n / 5000), image=f"{n}.png", shape=(1, 1)).to_dict() | {"id": str(n)}
        for n in range(5000)
    )
    open_report(page, tmp_path, lines)
    expect(page.locator("#stage")).to_have_text("No picture was saved for this case.")
    expect(page.get_by_role("button", name="Scores")).to_have_count(0)
    page.keyboard.press("End")
    expect(page.get_by_role("cell", name="4999.png")).to_be_in_viewport()
    page.locator("#scroller").evaluate("(list) => list.scrollTo(0, list.scrollHeight / 2)")
    page.get_by_role("cell", name="2505.png").click()
    expect(page.locator("#name")).to_have_text("2505.png")
    assert len(listed(page)) < 60


def test_a_report_with_no_cases(page, tmp_path):
    open_report(page, tmp_path, [])
    page.keyboard.type("jadfmpnbcis")
    expect(page.locator("#count")).to_have_text("0 of 0 cases · 0 marked")
