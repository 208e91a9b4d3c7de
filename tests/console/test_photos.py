"""From class names to a trusted model."""

from playwright.sync_api import expect

from tests.support import tiny
from tests.support.browser import drop


def test_dropped_images_are_skipped_discarded_paged_and_labeled(console):
    console.teach(4)
    page = console.open("Review")
    page.get_by_text("One by one").click()
    drop(page, "#review-drop", *[file for kind in range(7) for file in console.files(kind, 2, 500 + 10 * kind)])
    cards, names = page.locator("#review form"), page.locator("#review .name")
    expect(page.locator(".pager")).to_contain_text("1–12 of 14")
    skipped = names.first.inner_text()
    console.press("Skip", cards.first)
    expect(names.filter(has_text=skipped)).to_have_count(0)
    console.press("Discard", cards.first)
    console.confirm("Discard")
    console.press("Next")
    expect(names).to_have_text([skipped])

    page.get_by_label(f"Enlarge {skipped}").press("Enter")
    expect(page.locator(".sheet > img")).to_be_visible()
    page.keyboard.press("Escape")
    label = cards.locator(".other-labels button").first.inner_text()
    console.press(label)
    expect(cards).to_have_count(12)
    assert (console.classes()[label], console.client.model().samples) == (17, 65)


def test_sure_answers_near_copies_weak_classes_and_a_comparison(console):
    console.teach(4, size=32)
    page = console.open("Predict")
    for kind, answer in ((1, "k1"), (9, "Not sure")):
        drop(page, "#predict-drop", *console.files(kind, 1, 1))
        expect(page.locator("#sure-label")).to_have_text(answer)
    console.client.learn([tiny.png(12, seed, noise=1) for seed in range(2)], ["rare"] * 2, names=["a", "b"], wait=True)
    console.go("Samples")
    page.get_by_text("Near-copies").click()
    expect(page.locator("#sample-list > li:has(.label:text-is('rare'))")).to_contain_text(["Group", "Group"])

    console.go("Settings")
    page.get_by_label("Only those that need more images").check()
    expect(page.locator("#classes a")).to_have_text(["rare"])
    smaller = {"bundles": ["tiny"], "image_sizes": [16]}  # and not the real encoders
    page.route("**/compare", lambda route: route.continue_(post_data=smaller if route.request.post_data else None))
    console.press("Compare")
    expect(page.locator("#compared > li")).to_contain_text(["in use", "at 16 px"])
    console.press("Relearn")
    console.confirm("Relearn")
    expect(page.locator("#sight")).to_contain_text("16 px")


def test_names_need_an_encoder_that_reads_them(console):
    page = console.open("Teach")
    console.press("Add by name")
    expect(console.dialog).to_contain_text("cannot read names")
    console.confirm("Cancel")

    reader = console.get("model") | {"reads_text": True}  # the real one is too large for a test
    page.route("**/model", lambda route: route.fulfill(json=reader))
    page.reload()
    console.press("Add by name")
    console.dialog.get_by_label("Names").fill("Apple > Gala\n\n Oat milk | a blue carton\nLeek\tlong and green\t\n")
    with page.expect_request("**/classes?wait*") as request:
        console.press("Add", console.dialog)
    assert request.value.post_data_json == {
        "labels": ["Apple > Gala", "Oat milk", "Leek"],
        "descriptions": [None, "a blue carton", "long and green"],
    }
    expect(console.dialog.locator(".error")).to_contain_text("siglip")
