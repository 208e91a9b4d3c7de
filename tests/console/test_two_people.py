"""A change is of what the person saw, and a correction holds."""

from playwright.sync_api import expect

from tests.support import tiny
from tests.support.browser import HeldRequest, drop


def test_of_two_who_label_one_group_through_two_replicas_one_is_told_that_it_worked(console, servers):
    console.teach(4)
    console.client.predict(console.files(5, 6, 500), keep=True)
    tabs, requests = {"mine": console, "theirs": console.second(servers.replica.url)}, []
    for label, tab in tabs.items():
        tab.open("Review").locator("#review").get_by_label("Label", exact=True).fill(label)
        requests.append(HeldRequest(tab.page, "*/feedback*"))
        tab.press("Label all")
        requests[-1].wait()
    for request in requests:
        request.deliver()
    for tab in tabs.values():
        expect(tab.page.get_by_text("Nothing to review")).to_be_visible()
    (winner,) = console.classes().keys() & tabs.keys()
    expect(tabs.pop(winner).notice).to_contain_text(f"Learned 6 images as “{winner}”")
    expect(tabs.popitem()[1].notice).to_have_text("Someone else labeled 6 images meanwhile, and their label stays.")


def test_a_restore_undoes_only_what_it_listed(console):
    console.teach(1)
    console.client.snapshot("friday", wait=True)
    page = console.open("History")
    console.press("Restore")
    expect(console.dialog).to_contain_text("No update would be undone")
    console.client.learn(*tiny.batch(9, [5], 3), wait=True)
    console.press("Restore", console.dialog)
    expect(console.dialog.last).to_contain_text("Nothing was restored")
    expect(console.dialog).to_have_count(1)
    expect(console.dialog).to_contain_text("v3 Teach 3 images as “k5”")
    assert console.classes()["k5"] == 3

    console.client.learn(*tiny.batch(10, [6], 3), wait=True)
    page.get_by_label("Also undo whatever else").check()
    console.confirm("Restore")
    assert [*console.classes()] == ["k0", "k1", "k2", "k3"]


def test_a_delete_dialog_spares_a_class_that_was_merged_meanwhile(console):
    console.teach(1)
    page = console.open("Settings")
    console.press("Delete", page.locator("#classes > li[data-key=k0]"))
    console.client.merge("k0", "k1", wait=True)
    console.press("Delete", console.dialog)
    expect(console.dialog.locator(".error")).to_contain_text("Nothing was done")
    expect(console.dialog.get_by_role("button", name="Delete")).to_be_disabled()
    console.confirm("Close")
    assert console.classes() == {"k1": 8, "k2": 4, "k3": 4}


def test_a_relabel_does_not_overwrite_an_unseen_one_and_history_tells_both(console):
    console.teach(1)
    console.client.learn(console.files(0, 1, 700), ["k1"], ["odd"], wait=True)
    page = console.open("Samples")
    page.get_by_label("Select 700.png").check()
    page.get_by_label("New label").fill("k0")
    console.client.relabel(["odd"], ["k2"], wait=True)
    expect(page.locator("#sample-age")).to_be_visible()
    console.press("Relabel")
    expect(page.locator(".selection .error")).to_contain_text("Nothing was done")
    expect(page.locator("#sample-list > li", has_text="700.png").locator(".label")).to_have_text("k2")
    console.press("Relabel")
    expect(console.notice).to_contain_text("Relabeled 1 sample as “k0”")
    console.go("History")
    expect(page.locator("#updates > li:not(:has(.bad)) .deed")).to_contain_text(
        ["Relabel 1 sample from “k2” to “k0”", "Relabel 1 sample from “k1” to “k2”"]
    )


def test_a_file_is_one_sample_and_an_erased_one_returns_only_on_request(console):
    page, files = console.open("Teach"), console.files(0, 4)

    def teach(outcome):
        drop(page, "#teach-drop", *files)
        page.locator("#teach-label").fill("bolt")
        console.press("Teach")
        expect(page.locator("#lessons > li").first).to_contain_text(outcome)

    teach("Done · 4 of 4 images learned")
    teach("Done · 0 of 4 images learned, 4 known already")
    console.go("Samples")
    page.get_by_label("Select 2.png").check()
    console.press("Erase")
    console.confirm("Erase")
    console.go("Teach")
    teach("Left out 2.png, since a correction took this label away")
    assert console.classes() == {"bolt": 3}
    console.press("Teach anyway")
    expect(page.locator("#lessons > li").first).to_contain_text("Done · 1 of 1")
    assert console.classes() == {"bolt": 4}


def test_a_first_batch_is_not_counted_as_wrong(console):
    for kind in (0, 1):
        console.client.learn(*tiny.batch(0, [kind]), wait=True)
    page = console.open("Overview")
    accuracy = page.locator(".card", has_text="Accuracy before learning").locator("header b")
    expect(accuracy).to_have_text("–")
    console.client.learn(*tiny.batch(1, [0, 1]), wait=True)
    expect(accuracy).to_have_text("100.0%")
