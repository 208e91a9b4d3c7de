"""One press is one action, and a page shows only what the server has."""

import pytest
from playwright.sync_api import expect

from tests.console.console import KEYS
from tests.support import tiny
from tests.support.browser import HeldReply, HeldRequest, drop

ASKS_BEFORE_LEAVING = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"


def press_twice(page, button, how, gone):
    """The second press comes once the first has had its effect, as on a quick server."""
    page.evaluate("Object.defineProperty(Event.prototype, 'timeStamp', {get: () => 0})")  # however slow this machine is
    if how == "key":
        button.press("Enter")
        expect(gone).to_have_count(0)
        page.keyboard.press("Enter")
    else:
        button.scroll_into_view_if_needed()
        box = button.bounding_box()
        press, place = page.mouse.click if how == "mouse" else page.touchscreen.tap, (box["x"] + 9, box["y"] + 9)
        press(*place)
        expect(gone).to_have_count(0)
        press(*place)
    page.wait_for_timeout(300)


@pytest.mark.parametrize("how", ["mouse", "finger", "key"])
def test_a_double_press_accepts_one_suspect(console, how):
    console.teach(4)
    console.client.learn(console.files(0, 2, 700), ["k1", "k1"], wait=True)
    page = console.open("Samples")
    page.get_by_text("Suspects", exact=True).click()
    tiles = page.locator("#sample-list > li")
    expect(tiles).to_have_count(2)
    first = tiles.filter(has_text=tiles.first.locator(".name").inner_text())
    press_twice(page, first.get_by_text("Accept"), how, first)
    assert console.client.model().accepted_version == 6
    console.press("Accept")
    expect(page.get_by_text("No suspects")).to_be_visible()


def test_a_double_click_labels_one_group(console):
    console.teach(4)
    for kind in (5, 6):
        console.client.predict(console.files(kind, 6, 100 * kind), keep=True)
    page = console.open("Review")
    groups = page.locator("#review form")
    expect(groups).to_have_count(2)
    for at in range(2):
        groups.nth(at).get_by_label("Label", exact=True).fill(f"group {at}")
    first = groups.filter(has_text=groups.first.locator(".name").first.inner_text())
    press_twice(page, first.get_by_text("Label all"), "mouse", first)
    assert [label for label in console.classes() if label.startswith("group")] == ["group 0"]


def test_a_dialog_stays_while_its_request_runs_and_a_late_failure_is_told(console):
    console.teach(1)
    page = console.open("Settings")
    console.press("Rename", page.locator("#classes > li[data-key=k0]"))
    page.get_by_label("New name").fill("k1")
    request = HeldRequest(page, "*/classes/rename*")
    console.press("Rename", console.dialog)
    request.wait()
    expect(console.dialog.get_by_text("Cancel")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(console.dialog).to_be_visible()
    page.evaluate(f"location.hash = 'history?model={console.name}'")
    expect(console.dialog).to_have_count(0)
    request.deliver()
    expect(console.notice).to_contain_text("Rename: 'k1' already names another class")
    page.get_by_label("Snapshot name").fill("later")
    console.press("Save snapshot")
    expect(console.notice).to_contain_text("Saved the snapshot")
    expect(console.notice).to_contain_text("already names another class")


def test_a_retry_claims_only_what_the_server_has(console):
    console.teach(1)
    page = console.open("Settings")
    rate = page.locator("form", has_text="Unknown rate")
    rate.get_by_label("Unknown rate", exact=True).fill("7")
    expect(rate).to_contain_text("Not applied. The model uses 5%.")
    console.press("Undo", rate)
    expect(rate.get_by_label("Unknown rate", exact=True)).to_have_value("5")

    rate.get_by_label("Unknown rate", exact=True).fill("7")
    reply = HeldReply(page, "*/settings?*")
    console.press("Apply", rate)
    reply.wait()
    console.client.change_settings(unknown_rate=0.09, wait=True)
    reply.lose()
    expect(rate).to_contain_text("safe to try again")
    expect(rate).to_contain_text("Not applied. The model uses 9%.")
    console.press("Apply", rate)
    expect(console.notice).to_contain_text("now 7%")
    expect(rate.locator(".draft")).to_be_hidden()
    assert console.client.model().learning["unknown_rate"] == 0.07

    console.go("Predict")
    drop(page, "#predict-drop", *console.files(2, 1, 50))
    for label in ("one", "two"):
        page.get_by_label("Right label").fill(label)
        reply = HeldReply(page, "*/learn?*")
        console.press("Teach this image")
        reply.lose()
        expect(page.locator("#prediction .error")).to_contain_text("safe to try again")
    page.get_by_label("Right label").fill("one")
    console.press("Teach this image")
    expect(page.locator("#prediction")).to_contain_text("Taught as “one”")
    assert (console.classes()["one"], console.classes().get("two", 0)) == (1, 0)


def test_answers_of_an_earlier_version_are_marked(console):
    console.teach(1)
    page = console.open("Predict")
    drop(page, "#predict-drop", *console.files(5, 2))
    expect(page.locator(".strip small").last).not_to_have_text("…")
    expect(page.locator("#outdated")).to_be_hidden()
    console.teach(1, [5])
    expect(page.locator("#outdated")).to_be_visible()
    expect(page.locator(".outdated")).to_have_count(3)
    console.press("Predict again")
    expect(page.locator(".outdated")).to_have_count(0)
    expect(page.locator("#prediction .bars .label").first).to_have_text("k5")


def test_a_failing_lesson_leaves_the_cursor_where_it_is(console):
    page = console.open("Teach")
    request = HeldRequest(page, "*/learn?*")
    drop(page, "#teach-drop", *console.files(0, 2))
    page.locator("#teach-label").fill("bolt")
    console.press("Teach")
    page.locator("#teach-label").press_sequentially("wa")
    request.lose()
    expect(page.locator("#teach-form")).to_contain_text("did not answer")
    page.keyboard.type("sher")
    assert [each.input_value() for each in page.locator(".set input").all()] == ["washer", "bolt"]


def test_unsent_images_are_asked_about_and_staying_keeps_the_key(console):
    page = console.open("Teach")
    assert not page.evaluate(ASKS_BEFORE_LEAVING)
    drop(page, "#teach-drop", *console.files(0, 2))
    expect(page.locator(".tray figure")).to_have_count(2)
    console.go("History")
    assert page.evaluate(ASKS_BEFORE_LEAVING)
    console.press("Sign out")
    console.confirm("Stay")
    assert page.evaluate("sessionStorage.getItem('key')") == KEYS["admin"]
    console.go("Teach")
    page.locator("#teach-label").fill("bolt")
    console.press("Teach")
    expect(page.locator("#lessons")).to_contain_text("Done")
    assert not page.evaluate(ASKS_BEFORE_LEAVING)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["Ginger/day1", "Ginger/day2", "Mango/day1"], ["Ginger", "Ginger", "Mango"]),
        (["Ginger/ripe", "Mango/ripe", "Mango/sliced"], ["Ginger > ripe", "Mango > ripe", "sliced"]),
        (["day1", "test/cat", "train/cat"], ["", "cat", "cat"]),
    ],
)
def test_folders_of_different_things_never_get_one_label(console, folders, labels):
    for at, folder in enumerate(folders):
        (console.folder / folder).mkdir(parents=True)
        (console.folder / folder / "0.png").write_bytes(tiny.png(at))
    page = console.open("Teach")
    drop(page, "#teach-drop", *{console.folder / folder.split("/")[0] for folder in folders})
    expect(page.locator(".tray figure")).to_have_count(3)
    assert [each.input_value() for each in page.locator(".set input").all()] == labels
    if "sliced" in labels:
        page.get_by_label("Classes are").select_option("the folders' parents")
        assert [each.input_value() for each in page.locator(".set input").all()] == ["Ginger", "Mango", "Mango"]


def test_long_labels_are_shown_whole(console):
    labels = [f"Packages > Juice > God Morgon {taste} one litre carton" for taste in ("orange", "apple")]
    console.client.learn(tiny.batch(0, [0, 1])[0], labels * 8, wait=True)
    page = console.open("Overview")
    for view in ("Overview", "Samples", "Predict"):
        console.go(view)
        if view == "Predict":
            drop(page, "#predict-drop", *console.files(0, 2, 50))
        expect(page.locator(".label", has_text="orange").first).to_be_visible()
        assert page.locator(".label").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
