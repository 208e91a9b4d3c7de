"""Teach, Predict and Review, also for an inspection model."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import tiny
from tests.support.browser import HeldReply, drop

OPACITY = "(canvas, [x, y]) => canvas.getContext('2d').getImageData(x * canvas.width, y * canvas.height, 1, 1).data[3]"


def teach(console, label):
    console.page.locator("#teach-label").fill(label)
    console.press("Teach")


def test_files_chosen_while_teaching_keep_their_own_label_and_model(console):
    page = console.open("Teach")
    reply = HeldReply(page, "*/learn?*")
    drop(page, "#teach-drop", *console.files(0, 40))  # two batches
    teach(console, "bolt")
    reply.wait()
    page.locator("#teach-drop input").first.set_input_files(console.files(1, 5))
    expect(page.locator("#teach-label")).to_have_value("")
    teach(console, "nut")
    expect(page.locator("#lessons > li").first).to_contain_text("Waiting")
    console.has_focus_in("#teach-form")
    page.get_by_label("Model").select_option("default")
    expect(page).to_have_title("StreamAlign · default · Teach")
    reply.deliver()
    page.get_by_label("Model").select_option(console.name)
    expect(page.locator("#lessons .row")).to_have_text(
        ["nutDone · 5 of 5 images learned", "boltDone · 40 of 40 images learned"]
    )
    assert console.classes() == {"bolt": 40, "nut": 5}


def test_a_lesson_follows_a_batch_that_is_still_queued(console):
    page = console.open("Teach")
    page.route("**/learn?*", lambda route: route.continue_(url=route.request.url.replace("wait=true", "")))
    drop(page, "#teach-drop", *console.files(0, 3))
    teach(console, "bolt")
    expect(page.locator("#lessons .row")).to_have_text("boltDone · 3 of 3 images learned")


def test_teaching_again_after_a_lost_reply_learns_once(console):
    page = console.open("Teach")
    for first, version, label in ((0, 1, "bolt"), (10, 3, "screw")):  # the second time, the label changes in between
        reply = HeldReply(page, "*/learn?*")
        drop(page, "#teach-drop", *console.files(0, 6, first))
        teach(console, "bolt")
        reply.lose()
        expect(page.locator("#teach-form")).to_contain_text("did not answer. It is safe to try again")
        page.locator("#teach-form").get_by_label("Label").fill(label)
        console.press("Teach")
        expect(page.locator("#lessons > li").first).to_contain_text("Done · 6 of 6")
        assert console.client.model().version == version
    assert console.classes() == {"bolt": 6, "screw": 6}


def test_drops_add_up_and_bad_files_and_folders_are_handled(console):
    page = console.open("Teach")
    console.press("Teach")
    expect(page.locator("#teach-form")).to_contain_text("Choose some images first")
    files, bad = console.files(0, 4), console.folder / "notes.png"
    bad.write_text("no image")
    drop(page, "#teach-drop", *files[:2])
    drop(page, "#teach-drop", bad, *files[1:])
    expect(page.locator(".tray figcaption")).to_have_text(["0.png", "1.png", "2.png", "3.png", "notes.png"])
    page.get_by_label("Remove 2.png").press("Enter")
    console.has_focus_in(".tray")

    photos = tiny.write_classes(console.folder / "photos", [1], 105)  # a browser lists 100 files at a time
    tiny.write_classes(photos, [2], 2)
    for clutter in ("k1/.DS_Store", "k1/._0.png", "k2/readme.txt"):
        (photos / clutter).write_text("clutter")
    drop(page, "#teach-drop", photos)
    expect(console.notice).to_contain_text("Left out 1 file that is not an image")
    page.locator(".set", has_text="photos/k2").get_by_label("Label").fill("washer")
    console.check_fits()
    console.press("Teach")
    expect(page.locator("#teach-form")).to_contain_text("Type a label first")
    teach(console, "bolt")
    expect(page.locator("#lessons > li", has_text="Done")).to_have_count(3)
    expect(page.locator("#lessons")).to_contain_text("Left out notes.png. This file is not an image")
    assert console.classes() == {"bolt": 3, "k1": 105, "washer": 2}


def test_a_prediction_shows_examples_and_can_be_corrected(console):
    page = console.open("Predict")
    expect(page.get_by_text("Nothing to predict with yet")).to_be_visible()
    console.teach(2)
    expect(page.locator("#predict-drop")).to_be_visible()
    bad, answer = console.folder / "bad.png", page.locator("#prediction")
    bad.write_text("no image")
    drop(page, "#predict-drop", *console.files(2, 1, 50))
    expect(answer.locator(".bars .label").first).to_have_text("k2")
    expect(answer.locator(".examples .label")).to_have_text(["k2"] * 3)
    answer.locator(".examples").scroll_into_view_if_needed()
    expect(answer.locator(".examples img")).to_have_count(3)
    drop(page, "#predict-drop", bad)
    expect(answer).to_contain_text("This file is not an image")
    expect(page.locator(".strip button")).to_have_count(2)
    console.press("Remove")

    for label in ("k1", "odd one"):
        page.get_by_label("Right label").fill(label)
        console.press("Teach this image")
        expect(answer).to_contain_text(f"Taught as “{label}”")
        console.has_focus_in("#prediction form")
    assert console.classes() == {"k0": 8, "k1": 8, "k2": 8, "k3": 8, "odd one": 1}
    assert console.client.drift().samples == 0


def test_review_keeps_what_was_typed_and_the_labels_of_others(console):
    console.teach(4)
    held = {}
    for kind in (5, 6):
        files = console.files(kind, 6, 100 * kind)
        held[kind] = [each.id for each in console.client.predict(files, keep=True).predictions]
    page = console.open("Review")
    fives, sixes = (page.locator("#review form", has_text=f"{kind}00.png") for kind in (5, 6))
    expect(fives).to_contain_text("Like no known class")
    expect(page.locator("#review form").first.locator("img")).to_have_count(6)
    sixes.get_by_label("Label", exact=True).fill("six")
    sixes.get_by_label("Include 605.png").click()
    console.client.feedback(held[5][:2], ["theirs"] * 2, wait=True)
    fives.get_by_label("Label", exact=True).fill("five")
    console.press("Label all", fives)
    expect(console.notice).to_contain_text("Learned 4 images as “five”. Someone else labeled 2 images")
    expect(fives).to_have_count(0)
    console.has_focus_in("#review")

    console.go("Samples")
    console.go("Review")
    expect(sixes.get_by_label("Label", exact=True)).to_have_value("six")
    console.press("Label 5", sixes)
    expect(sixes).to_have_count(0)
    expect(page.locator("#review small")).to_have_text(["605.png"])
    assert console.classes().items() >= {"theirs": 2, "five": 4, "six": 5}.items()

    console.client.retract(console.client.model().version, wait=True)
    console.press("Refresh")
    expect(page.locator("#review small")).to_have_count(6)


def test_an_inspection_gives_a_verdict_a_heat_map_and_a_rate(make_console):
    console = make_console(good=["k0"])
    console.teach(1, [0], 4)
    page = console.open("Overview")
    expect(page.get_by_text("No verdicts yet, with 4 good images")).to_be_visible()
    console.client.learn(*tiny.batch(1, [0], 60), wait=True)
    expect(page.locator("#threshold")).to_have_text(f"{console.client.model().defect_threshold:.2f}")

    console.go("Predict")
    spotted = tiny.pixels(0, 500)
    spotted[2:10, 22:30] = 255 - spotted[2:10, 22:30]  # at the top right
    (file := console.folder / "spotted.png").write_bytes(tiny.encoded(spotted.repeat(2, axis=1)))
    drop(page, "#predict-drop", file)
    expect(page.locator("#verdict")).to_have_text("Reject")
    heat, image = page.locator("#prediction canvas"), page.locator(".frame img")
    assert heat.bounding_box() == image.bounding_box()
    assert heat.bounding_box()["width"] == pytest.approx(2 * heat.bounding_box()["height"], abs=1)
    scores = np.array(console.client.predict([file], explain=True).predictions[0].heatmap)
    y, x = ((np.array(np.unravel_index(scores.argmax(), scores.shape)) + 0.5) / scores.shape).tolist()
    assert y < 0.5 < x
    top_right, bottom_left = (heat.evaluate(OPACITY, place) for place in ([x, y], [1 - x, 1 - y]))
    assert top_right > 100 > bottom_left
    page.get_by_label("Heat map", exact=True).uncheck()
    expect(heat).to_be_hidden()

    before = console.client.model().defect_threshold
    page.get_by_label("False-reject rate, as a slider").fill("25")
    console.press("Apply")
    expect(console.notice).to_contain_text("25%")
    threshold = console.client.model().defect_threshold
    assert threshold < before
    expect(page.locator(".verdict")).to_contain_text(f"above the threshold of {threshold:.2f}")
    drop(page, "#predict-drop", *console.files(0, 4, 600))
    page.locator(".strip button", has_text="pass").first.click()
    expect(page.locator("#verdict")).to_have_text("Pass")
