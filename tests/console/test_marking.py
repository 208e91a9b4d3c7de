"""Zooming into a part, and marking it by mouse, finger and keyboard."""

import pytest
from playwright.sync_api import expect

from tests.support import tiny
from tests.support.browser import drop, touch

SPOT = (22 / 32, 2 / 32, 30 / 32, 10 / 32)


def enlarge_prediction(line):
    page = line.open("Predict")
    drop(page, "#predict-drop", line.spotted)
    expect(page.locator("#verdict")).to_have_text("Reject")
    line.press("Zoom and mark")
    expect(page.locator(".sheet .region").first).to_be_visible()
    return page


def point(page, x, y):
    sheet = page.locator(".sheet").bounding_box()
    return sheet["x"] + x * sheet["width"], sheet["y"] + y * sheet["height"]


def marks_of(line, label):
    (sample,) = line.get("samples", label=label)["samples"]
    return sample["marks"]


@pytest.mark.parametrize("width", ["desktop"])
def test_a_box_that_the_mouse_draws_in_a_zoomed_picture_is_taught(line):
    page = enlarge_prediction(line)
    whole, centre = page.locator(".sheet").bounding_box()["width"], point(page, 0.8, 0.07)
    page.mouse.move(*centre)
    for _ in range(2):
        page.mouse.wheel(0, -100)
    expect(page.locator(".sheet")).to_have_js_property("clientWidth", round(2.25 * whole))
    page.mouse.move(*point(page, *SPOT[:2]))
    page.mouse.down()
    page.mouse.move(*point(page, *SPOT[2:]), steps=4)
    page.mouse.up()
    page.keyboard.press("Escape")
    line.press("Keep marking")
    page.get_by_label("Kind of defect").fill("k0")
    line.press("Teach", line.dialog)
    expect(line.dialog).to_contain_text("has no defects")
    page.get_by_label("Kind of defect").fill("spot")
    line.confirm("Teach")
    assert [mark["box"] for mark in marks_of(line, "spot")] == [pytest.approx(SPOT, abs=0.005)]


def test_two_fingers_zoom_and_one_draws_or_accepts_a_region(line):
    page = enlarge_prediction(line)
    whole = page.locator(".sheet").bounding_box()["width"]
    page.locator(".sheet .region").first.tap()
    expect(page.locator("#marks > li")).to_have_count(1)
    touch(page, (point(page, 0.2, 0.7), point(page, 0.1, 0.7)), (point(page, 0.4, 0.7), point(page, 0.5, 0.7)))
    assert page.locator(".sheet").bounding_box()["width"] == pytest.approx(2 * whole, rel=0.1)
    expect(page.locator("#marks > li")).to_have_count(1)
    touch(page, (point(page, 0.3, 0.6), point(page, 0.4, 0.75)))
    line.confirm("Teach")
    accepted, drawn = (mark["box"] for mark in marks_of(line, "defect"))
    assert accepted[0] < 0.8 < accepted[2]
    assert accepted[1] < 0.2 < accepted[3]
    assert drawn == pytest.approx([0.3, 0.6, 0.4, 0.75], abs=0.005)


def test_a_stored_sample_is_marked_by_keys_alone(line):
    line.client.learn([line.spotted], ["spot"], wait=True)
    page = line.open("Samples")
    page.get_by_label("Enlarge spotted.png").press("Enter")
    expect(page.locator(".sheet > img")).to_have_js_property("naturalWidth", 256)
    line.press("Add a box")
    for key in ["ArrowRight"] * 15 + ["ArrowUp"] * 15 + ["Shift+ArrowRight"] * 2:
        page.keyboard.press(key)
    line.press("Add a box")
    page.keyboard.press("Delete")
    line.confirm("Save")
    assert [mark["box"] for mark in marks_of(line, "spot")] == [pytest.approx([0.7, 0.1, 0.94, 0.3], abs=0.005)]

    page.get_by_label("Enlarge spotted.png").press("Enter")
    line.press("Remove")
    line.confirm("Save")
    assert not marks_of(line, "spot")


def test_good_is_never_offered_for_a_reject_or_without_a_verdict(line, make_console):
    line.client.predict([line.spotted], keep=True)
    page = line.open("Review")
    expect(page.locator("#review input")).not_to_have_value("k0")
    expect(page.locator("#review")).not_to_contain_text("k0")
    line.go("Predict")
    drop(page, "#predict-drop", line.spotted)
    expect(page.get_by_label("Right label")).to_have_value("defect")
    assert page.get_by_label("Right label").evaluate("input => input.list.options.length") == 0
    expect(page.locator("#prediction .bars", has_text="k0")).to_have_count(0)

    early = make_console(good=["k0"], image_size=tiny.SIZE)
    early.teach(1, [0], 4)
    drop(early.open("Predict"), "#predict-drop", line.spotted)
    expect(early.page.locator("#prediction")).to_contain_text("No verdict yet")
    expect(early.page.locator("#prediction .bars")).to_have_count(0)
    expect(early.page.get_by_label("Right label")).to_have_value("")
