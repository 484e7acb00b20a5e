"""Making cases for the review page, and what a reader does and sees there."""

import csv
import hashlib
import io
from pathlib import Path

import numpy as np
from PIL import Image

from ecam.outputs.report.layers import write_layers
from ecam.outputs.report.page import write_report
from tests.outputs.made_results import result_of

DESKTOP = {"width": 1400, "height": 800}


def case(folder, image, *findings, known=(), stem=None, **more):
    """A line for a 300 x 200 image. Its digest stands for its content, and is made from its name."""
    result, stem = result_of(*findings, image=image, **more), stem or Path(image).stem
    digest = hashlib.sha256(image.encode()).hexdigest()[:32]
    line = result.to_dict() | {"id": stem, "digest": digest, "layers": write_layers(result, folder, stem)}
    for finding, truth in zip(line["findings"], known, strict=False):
        finding |= truth
    return line


def visit(page, address=None):
    """Open an address, or else reload, and wait until the page has started."""
    page.goto(address) if address else page.reload()
    page.locator("#count:not(:empty)").wait_for(state="attached")


def open_report(page, folder, lines, **more):
    """Write the page, and open it afresh."""
    visit(page, write_report(folder, lines, **more).as_uri())


def listed(page):
    return [name.rsplit(".", 1)[0] for name in page.locator("#rows td:first-child").all_text_contents()]


def seen(page, pane=0):
    """The pixels of one radiograph as the viewer shows it."""
    page.wait_for_function("[...document.images].every((image) => image.complete && image.naturalWidth)")
    clip = page.locator(".frame").nth(pane).bounding_box()
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")).astype(int)


def extent(pixels, colour):
    """Left, top, right and bottom of one colour, in pixels of the 300 x 200 image, or None."""
    rows, columns = np.nonzero((abs(pixels[:-25] - colour) < 20).all(-1))  # the caption may lie at the foot
    scale = np.tile([300 / pixels.shape[1], 200 / pixels.shape[0]], 2)
    return scale * np.array([columns.min(), rows.min(), columns.max(), rows.max()]) if rows.size else None


def on_screen(page, *points, size=(300, 200)):
    """Where pixels of the image lie in the window."""
    frame = page.locator(".frame").first.bounding_box()
    return [
        (frame["x"] + frame["width"] * x / size[0], frame["y"] + frame["height"] * y / size[1])
        for x, y in points
    ]


def drag(page, start, end, **more):
    """Drag the mouse between two pixels of the image."""
    start, end = on_screen(page, start, end, **more)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def touch(page, *strokes):
    """Move a finger along each stroke at once. A stroke is a start and an end, in pixels of the image."""
    starts, ends = zip(*(on_screen(page, *stroke) for stroke in strokes), strict=True)
    session = page.context.new_cdp_session(page)
    for kind, points in [("touchStart", starts), ("touchMove", ends), ("touchEnd", [])]:
        fingers = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    session.detach()


def saved(page, button="#export"):
    """The file that a button saves."""
    with page.expect_download() as download:
        page.locator(button).dispatch_event("click")
    return Path(download.value.path())


def exported(page, columns="image finding label x y width height", button="#export"):
    """These columns of each exported row, joined by spaces."""
    with saved(page, button).open(encoding="utf-8-sig", newline="") as file:
        return [" ".join(filter(None, map(row.__getitem__, columns.split()))) for row in csv.DictReader(file)]


def imported(page, text):
    """Import a file with this text, and return what the page then says."""
    page.locator("#close-message").dispatch_event("click")
    page.set_input_files("#file", {"name": "mine.csv", "mimeType": "text/csv", "buffer": text.encode()})
    page.locator("#message").wait_for()
    return page.locator("#message-text").text_content()
