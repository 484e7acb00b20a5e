"""Marks and corrections: how the review page keeps them, lists them and reads them back in."""

import json
import shutil

from playwright.sync_api import expect

from tests.outputs.made_results import located
from tests.outputs.report.reader import case, exported, imported, listed, open_report, saved, visit

HEADER = "image,digest,finding,label,x,y,width,height,mark\n"


def marks(page):
    return exported(page, "image mark findings_present", "#export-marks")


def test_space_and_enter_mark_nothing_after_a_click_on_agree(report):
    report.get_by_role("button", name="Agree", exact=True).click()
    for key in ["Enter", "j", "Space", "Enter"]:
        report.keyboard.press(key)
    assert marks(report) == ["in/hit.png agreed pneumonia"]


def test_the_list_and_the_count_follow_the_marks(report):
    report.select_option("#marked", "")
    report.keyboard.type("ajdjp")
    assert listed(report) == ["near", "clear", "bad"]
    expect(report.locator("#count")).to_contain_text("3 of 6 cases · 3 marked")
    expect(report.locator("#name")).to_have_text("miss.png")
    report.keyboard.press("j")
    expect(report.locator("#name")).to_have_text("near.png")
    for mark, name in {"agreed": "hit", "disagreed": "alarm", "judged": "miss"}.items():
        report.select_option("#marked", mark)
        assert listed(report) == [name]


def test_marks_follow_the_images_content_and_lapse_with_their_result(
    report, lines, tmp_path, tmp_path_factory
):
    report.keyboard.type("acjdjaa")  # a second press takes the mark off
    before = exported(report, "digest finding label x mark")
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("mail") / "Röntgen #1 (50%)")
    open_report(report, moved, [line | {"image": f"moved/{n}", "id": str(n)} for n, line in enumerate(lines)])
    assert exported(report, "digest finding label x mark") == before
    assert marks(report) == ["moved/0 agreed pneumonia", "moved/1 disagreed pneumonia"]

    another_result = case(tmp_path, "in/hit.png", located(spots=[(0.7, 0.5)]))
    open_report(report, tmp_path, [another_result, lines[1] | {"digest": "another image"}])
    assert exported(report, "image finding label x mark") == [
        f"in/hit.png pneumonia 1 {located().boxes[0].x}"
    ]
    expect(report.locator("#cautions")).to_contain_text("You agreed with another result for this image.")


def test_unsaved_marks_outlast_changes_in_another_tab(report):
    with report.context.new_page() as other:
        visit(other, report.url)
        report.evaluate("() => { Storage.prototype.setItem = () => { throw new DOMException('full'); }; }")
        report.keyboard.press("a")
        expect(report.get_by_role("alert")).to_be_visible()
        other.keyboard.type("djd")
        expect(report.locator("#count")).to_contain_text("2 marked", timeout=20_000)
    assert marks(report) == ["in/hit.png agreed pneumonia", "in/alarm.png disagreed pneumonia"]


def test_the_storage_is_left_alone_until_the_browser_has_answered(report):
    report.keyboard.press("a")
    report.add_init_script("""
        window.uses = [];
        const [storage, listen] = [Object.getOwnPropertyDescriptor(window, "localStorage"), addEventListener];
        Object.defineProperty(window, "localStorage", { get: () => (uses.push("storage"), storage.get.call(window)) });
        window.addEventListener = (type, ...rest) => (uses.push(type), listen(type, ...rest));
        navigator.permissions.query = () => new Promise((_, refuse) => (window.answer = refuse));
    """)
    report.reload()
    assert "storage" not in report.evaluate("uses")
    report.evaluate("answer(new TypeError('This browser has no such permission.'))")
    assert "storage" in report.evaluate("uses")
    assert marks(report) == ["in/hit.png agreed pneumonia"]


def test_marks_that_the_first_release_stored_or_exported_are_kept(report, lines, tmp_path):
    (box,) = located().boxes
    stored = json.dumps(
        {"mark": "agreed", "judged": f"pneumonia,true,{box.x},{box.y},{box.width},{box.height}"}
    )
    report.evaluate("(text) => localStorage.setItem('ecam/0123abcd/hit', text)", stored)
    open_report(report, tmp_path, [{key: line[key] for key in line if key != "digest"} for line in lines])
    old_export = '\ufeffimage,mark,findings_present\r\n"in/alarm.png","disagreed","pneumonia"\r\n'
    old_export += '"in/clear.png","agreed",""\r\n"in/near.png","agreed","pneumonia"\r\n'
    assert imported(report, old_export) == (
        "Imported 2 cases from mine.csv. Left out, marks on a result that has since changed (1): in/near.png."
    )
    open_report(report, tmp_path, lines)  # predicted again, now with digests
    assert exported(report, "image finding label mark") == [
        "in/hit.png pneumonia 1 agreed",
        "in/hit.png effusion 0 agreed",
        "in/alarm.png disagreed",
        "in/clear.png pneumonia 0 agreed",
    ]


def test_corrections_come_back_whole_even_through_a_spreadsheet(report):
    report.keyboard.type("ciajndjfp")
    text = saved(report).read_text(encoding="utf-8-sig")
    report.evaluate("localStorage.clear()")
    visit(report)
    resaved = "My review\r\n" + text.replace('"', "").replace(",", ";").replace("in/", "D:\\")
    assert imported(report, resaved + f"gone.png;{'0' * 32};pneumonia;1\n") == (
        "Imported 3 cases from mine.csv. Left out, images that are not on this page (1): gone.png."
    )
    assert saved(report).read_text(encoding="utf-8-sig") == text
    report.keyboard.press("Control+z")
    expect(report.locator("#count")).to_contain_text("0 marked")


def test_a_faulty_file_is_named_and_changes_nothing(report):
    good = HEADER + "in/alarm.png,,pneumonia,0\nin/hit.png,,"
    for text, message in {
        "image,label\na.png,1": "it has no columns named image and mark",
        good + "pneumonia,maybe": 'in row 3, "maybe" is not a label',
        good + "pneumonia,1,5,5,,9": 'in row 3, "5 5  9" is not a box',
        good + "pneumonia,0,5,5,9,9": "in row 3, a row with a box needs the label 1",
        good + "pneumonia,1,295,5,9,9": "in row 3, the box goes outside its image of 300 x 200 pixels",
        good + "pneumonia,1\nin/hit.png,,Pneumonia,0": "in row 4, its label differs from that of row 3",
    }.items():
        assert imported(report, text).startswith(f"Nothing was imported from mine.csv: {message}")
    expect(report.locator("#count")).to_contain_text("0 marked")
