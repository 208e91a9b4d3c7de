"""The live view of the line."""

import csv

from playwright.sync_api import expect

from tests.console.console import MARKUP
from tests.support import tiny


def test_parts_come_as_they_are_predicted_and_a_reject_is_corrected(line):
    page, name = line.open("Line"), "<u onclick=x>=1+1\nnext line.png"
    tiles = page.locator("#kept > li")
    expect(page.get_by_text("Nothing is on record yet")).to_be_visible()
    page.get_by_label("Record").select_option("all")
    line.press("Apply")
    expect(line.notice).to_contain_text("Everything")
    answers = line.client.predict([*line.files(0, 25, 600), line.spotted], names=["part"] * 25 + [name]).predictions
    rejects = sum(each.verdict == "reject" for each in answers)
    expect(page.locator("#line-yield")).to_have_text(f"{1 - rejects / 26:.1%}")
    expect(page.locator("#yield-chart circle")).to_be_visible()
    expect(tiles).to_have_count(24)
    expect(tiles.first).to_contain_text("<u onclick=x>=1+1")
    expect(page.locator("main u")).to_have_count(0)
    line.press("Older")
    expect(tiles).to_have_count(2)
    page.get_by_role("link", name="Rejects").click()
    expect(page.locator("#kept-count")).to_have_text(f"{rejects} on record")
    with page.expect_download() as download:
        line.press("Export CSV")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert [row["verdict"] for row in csv.DictReader(file)] == ["reject"] * rejects

    tiles.first.get_by_role("button").press("Enter")
    line.press("Accept", page.locator("#regions > li").first)
    page.get_by_label("Kind of defect").fill(MARKUP)
    line.confirm("Teach")
    expect(tiles.first).to_contain_text(f"Taught as “{MARKUP}”")
    assert len(line.get("samples", label=MARKUP)["samples"][0]["marks"]) == 1
    tiles.first.get_by_role("button").click()
    line.confirm("It has no defect")
    expect(tiles.first).to_contain_text("Taught as “k0”")
    assert line.classes() == {"k0": 61}


def test_tiles_wait_for_the_keyboard_and_an_unsure_answer_is_labeled_and_erased(make_console):
    console = make_console(keep="unsure")
    console.teach(4)
    console.client.predict([tiny.png(9)], names=["first"])
    page = console.open("Line")
    tiles = page.locator("#kept .name")
    page.get_by_label("Predicted label").press("Tab")
    expect(page.locator("#line-state")).to_have_text("paused")
    console.client.predict([tiny.png(10), tiny.png(1, 1)], names=["second", "sure"])
    expect(page.locator("#line-count")).to_have_text("3")
    expect(tiles).to_have_text(["first"])
    page.keyboard.press("Enter")
    page.get_by_label("Right label").fill("stranger")
    console.confirm("Teach")
    expect(tiles).to_have_text(["second", "first"])
    assert console.classes()["stranger"] == 1

    tiles.last.click()
    console.press("Erase")
    console.press("Erase", console.dialog.last)
    expect(console.dialog).to_have_count(0)
    page.get_by_label("Predicted label").focus()
    expect(tiles).to_have_text(["second"])
    assert "stranger" not in console.classes()
