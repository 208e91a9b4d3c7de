"""How a model sees, in Settings."""

from playwright.sync_api import expect


def test_a_model_relearns_and_its_snapshot_is_the_way_back(console):
    console.teach(2)
    page = console.open("Settings")
    expect(page.locator("#sight")).to_contain_text("32 files")
    console.press("Change")
    console.press("Continue")
    expect(console.dialog).to_contain_text("These are the settings that the model has")
    page.get_by_label("Image size").fill("64")
    page.get_by_label("Region").fill("0.5 0 0.2 1")
    console.press("Continue")
    expect(console.dialog).to_contain_text("left, top, right and bottom, each from 0 to 1")
    page.get_by_label("Region").fill("0.1, 0, 0.9, 1")
    console.press("Continue")
    expect(console.dialog.last).to_contain_text("learns its 32 kept images again")
    console.confirm("Relearn")
    expect(page.locator("#sight")).to_contain_text("64 px")
    expect(page.locator("#relearning")).to_be_hidden()
    assert console.client.model().learning["region"] == [0.1, 0, 0.9, 1]

    console.go("History")
    expect(page.locator("#updates .deed")).to_contain_text(["Switch to the relearned", "image size: 64 px"])
    console.press("Restore")
    console.confirm("Restore")
    console.go("Settings")
    expect(page.locator("#sight")).to_contain_text("32 px")
