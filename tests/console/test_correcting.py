"""Samples, History and Settings."""

from playwright.sync_api import expect

from streamalign import Learner
from tests.console.console import both_widths
from tests.support import tiny
from tests.support.browser import HeldReply


@both_widths
def test_samples_are_found_relabeled_and_erased_through_a_replica(console, servers):
    console.teach(4)
    console.client.learn(console.files(0, 2, 700), ["k1", "k1"], wait=True)
    console.url = servers.replica.url
    page = console.open("Samples")
    tiles, total = page.locator("#sample-list > li"), page.locator("#sample-count")
    expect(total).to_have_text("66 samples")
    expect(tiles.first.locator("img")).to_be_visible()
    console.press("Next")
    expect(tiles).to_have_count(6)
    page.get_by_label("Class").fill("k1")
    page.keyboard.press("Enter")
    expect(total).to_have_text("18 samples")
    tiles.first.get_by_text("v5").click()
    expect(total).to_have_text("2 samples")
    page.get_by_label("Update", exact=True).fill("")
    expect(total).to_have_text("66 samples")

    page.get_by_text("Suspects", exact=True).click()
    expect(tiles).to_have_count(2)
    expect(tiles.first).to_contain_text("like k0")
    console.press("Accept", tiles.filter(has_text="700.png"))
    expect(tiles).to_have_count(1)
    console.has_focus_in("#sample-list")
    page.get_by_label("Select this page").check()
    page.get_by_label("New label").fill("k0")
    console.check_fits()
    console.press("Relabel")
    expect(page.get_by_text("No suspects")).to_be_visible()
    assert console.classes() == {"k0": 18, "k1": 16, "k2": 16, "k3": 16}

    page.get_by_text("All", exact=True).click()
    page.get_by_label("Select 701.png").check()
    console.press("Erase")
    expect(console.dialog).to_contain_text("701.png")
    console.confirm("Erase")
    expect(total).to_have_text("65 samples")
    expect(tiles.filter(has_text="701.png")).to_have_count(0)
    console.has_focus_in("main")


def test_retract_is_offered_only_where_it_works_and_restore_says_what_is_lost(make_console):
    console = make_console(retract_window=16)
    console.teach(4)  # all but the last batch leave the window
    page = console.open("History")
    offered = page.locator("#updates > li:has(button:text-is('Retract')) .version")

    def row(version):
        return page.locator(f"#updates > li:has(.version:text-is('v{version}'))")

    expect(row(4)).to_contain_text("Teach 16 images as “k0” (4), “k1” (4), “k2” (4) and 1 more")
    expect(offered).to_have_text(["v4"])
    console.press("Retract", row(4))
    console.confirm("Retract")
    expect(row(4)).to_contain_text("retracted by v5")
    expect(offered).to_have_count(0)
    console.has_focus_in("#updates > li[data-key='4']")

    page.get_by_label("Snapshot name").fill("good friday")
    console.press("Save snapshot")
    expect(page.locator("form .error")).to_contain_text("Use up to 64 letters, digits")
    page.get_by_label("Snapshot name").fill("friday")
    reply = HeldReply(page, "*/snapshots?wait*")
    console.press("Save snapshot")
    reply.lose()
    expect(page.locator("form .error")).to_contain_text("safe to try again")
    console.press("Save snapshot")
    expect(console.notice).to_contain_text("Saved the snapshot")
    console.client.learn(*tiny.batch(9, [5], 3), wait=True)
    expect(offered).to_have_text(["v7"])
    friday = page.locator("#snapshots > li", has_text="friday")
    console.press("Restore", friday)
    expect(console.dialog).to_contain_text("version 6, from 51 samples to 48. This undoes 1 update:")
    expect(console.dialog).to_contain_text("v7 Teach 3 images as “k5”")
    console.confirm("Restore")
    expect(row(7)).to_contain_text("undone by v9")
    expect(offered).to_have_count(0)

    with page.expect_download() as download:
        console.press("Export", page.locator("#snapshots > li", has_text="before-restore-7"))
    assert Learner.load(download.value.path(), device="cpu").classes["k5"] == 3
    console.press("Delete", friday)
    console.confirm("Delete")
    expect(friday).to_have_count(0)
    console.has_focus_in("#snapshots")


def test_history_pages_back_to_a_failed_update(console):
    console.teach(1)
    console.client.rename("absent", "other")
    for number in range(25):
        console.client.change_settings(unknown_rate=0.07, wait=number == 24)
    page = console.open("History")
    expect(page.locator("#updates .deed").first).to_have_text("Set the unknown rate to 7%")
    console.press("Older")
    expect(page.locator("#updates .version")).to_have_text(["v2", "v1"])
    page.get_by_label("Only failed").check()
    expect(page.locator("#updates .version")).to_have_text(["v2"])
    expect(page.locator("#updates .error")).to_have_text("There is no class 'absent'.")


def test_settings_classes_and_aliases(console):
    console.teach(1)
    page = console.open("Settings")
    page.get_by_label("Unknown rate", exact=True).fill("100")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Give a percentage above 0 and below 100")).to_be_visible()
    page.get_by_label("Unknown rate", exact=True).fill("7")
    page.keyboard.press("Enter")
    expect(console.notice).to_contain_text("7%")
    page.get_by_label("Class prior").select_option("observed")
    console.press("Apply", page.locator("form", has_text="Class prior"))
    expect(console.notice).to_contain_text("Common classes")
    assert console.client.model().learning.items() >= {"unknown_rate": 0.07, "class_prior": "observed"}.items()

    console.press("Rename", page.locator("#classes > li[data-key=k0]"))
    page.get_by_label("New name").fill("k1")
    console.press("Rename", console.dialog)
    expect(console.dialog.locator(".error")).to_have_text("'k1' already names another class; merge the two instead.")
    page.get_by_label("New name").fill("orange")
    console.confirm("Rename")
    expect(page.locator("#classes > li[data-key=orange] .chip")).to_have_text("also k0")
    console.has_focus_in("#classes > li[data-key=orange]")
    page.get_by_label("Free the alias k0").click()
    console.confirm("Free")
    console.press("Merge", page.locator("#classes > li[data-key=k1]"))
    page.get_by_label("Into").fill("k2")
    console.confirm("Merge")
    console.press("Delete", page.locator("#classes > li[data-key=k3]"))
    console.confirm("Delete")
    expect(page.locator("#classes :is(a, .chip)")).to_have_text(["orange", "k2", "also k1"])
    console.has_focus_in("#classes")
    page.get_by_label("Filter classes").fill("K1")
    expect(page.locator("#classes > li")).to_have_count(1)
    assert console.classes() == {"orange": 4, "k2": 8}


def test_models_are_made_switched_and_deleted(console):
    console.teach(1)
    page, name = console.open("Settings"), f"{console.name}.b"
    console.press("New model")
    page.get_by_label("Name", exact=True).fill(name)
    console.confirm("Create")
    expect(page.get_by_text("This model has learned nothing yet")).to_be_visible()
    expect(page.get_by_label("Model", exact=True)).to_have_value(name)
    page.get_by_label("Model", exact=True).select_option(console.name)
    expect(page.locator("#class-count")).to_have_text("4")
    console.go("Settings")
    console.press("Delete", page.locator("#models > li", has_text=name))
    console.press("Delete", console.dialog)
    expect(console.dialog.locator(".error")).to_contain_text(f"Type “{name}”")
    page.get_by_label("Type its name").fill(name)
    console.confirm("Delete")
    assert name not in [each.name for each in console.client.models()]
    page.go_back()
    page.go_back()
    expect(console.notice).to_contain_text(f"There is no model “{name}”")
    expect(page.get_by_label("Model", exact=True)).to_have_value("default")
