"""One Chromium for all the tests of the review page, and a small report."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from ecam.tables import Table
from tests.outputs.made_results import absent, located
from tests.outputs.report.reader import DESKTOP, case, open_report

TRUE = {"true_boxes": [{"x": 200.0, "y": 50.0, "width": 50.0, "height": 100.0}]}


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    """A tab in a new profile. The test fails if a script fails, or the page asks for anything remote."""
    faults = []
    with browser.new_context(
        viewport=DESKTOP, has_touch=True, offline=True, permissions=["clipboard-read", "clipboard-write"]
    ) as profile:
        profile.set_default_timeout(20_000)
        tab = profile.new_page()
        tab.on("console", lambda message: "ERR_FILE_NOT_FOUND" in message.text or faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("request", lambda asked: asked.url.startswith(("file:", "blob:")) or faults.append(asked.url))
        yield tab
    assert faults == []


@pytest.fixture
def lines(tmp_path):
    yes, no = {"label": True}, {"label": False}
    missed = located(probability=0.2, present=False, votes=0)
    return [
        case(tmp_path, "in/hit.png", located(), absent(), known=[yes | TRUE | {"iou": 0.5}]),
        case(tmp_path, "in/alarm.png", located(probability=0.7, votes=2), known=[no | {"agreement": 0.2}]),
        case(tmp_path, "in/near.png", absent("pneumonia", 0.4, 1), known=[yes], flags=("a lateral view",)),
        case(tmp_path, "in/miss.png", missed, located("effusion", 0.6), known=[yes | TRUE | {"iou": 0.1}]),
        case(tmp_path, "in/clear.png", absent("pneumonia", 0.05), known=[no]),
        {"image": "in/bad.dcm", "id": "bad", "error": "the file is empty"},
    ]


@pytest.fixture
def report(page, lines, tmp_path):
    table = Table("Localisation", ["Method", "IoU"], [["control", "0.27 [0.25, 0.29]"]], "Over patients.")
    open_report(page, tmp_path, iter(lines), tables=[table], notes=["Meaningless scores."])
    return page
