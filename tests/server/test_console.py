"""The console in a real browser."""

import base64

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import tiny

KEY = "console-0123456789abcdef"
MARKUP = '<img src=x onerror="window.broken=1"><b>k5</b>'
DROP = """(zone, files) => {
  const dataTransfer = new DataTransfer();
  for (const file of files) {
    dataTransfer.items.add(new File([Uint8Array.from(atob(file), (c) => c.charCodeAt(0))], "a.png"));
  }
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture
def page(program):
    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        expect.set_options(timeout=20_000)
        yield browser.new_page()
        browser.close()


def drop(page, zone, images):
    page.locator(zone).evaluate(DROP, [base64.b64encode(image).decode() for image in images])


def test_teach_predict_review_and_correct_with_a_key(make_server, page):
    server = make_server(admin_keys=KEY, key=KEY).start()
    for number in range(6):
        server.client.learn(*tiny.batch(number), wait=True)
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: dialog.accept("renamed"))
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("needs a key")
    page.get_by_label("Key", exact=True).fill(KEY)
    page.get_by_text("Use key").click()
    expect(page.locator("#class-count")).to_have_text("4")
    expect(page.locator("#accuracy-chart circle")).to_be_visible()

    drop(page, "#teach-drop", [tiny.png(5, seed) for seed in range(6)])
    page.locator("#teach-label").fill(MARKUP)
    page.get_by_role("button", name="Teach", exact=True).click()
    expect(page.locator("#classes")).to_contain_text(MARKUP)
    drop(page, "#predict-drop", [tiny.png(5, 99)])
    expect(page.locator("#prediction tr").first).to_contain_text(MARKUP)
    drop(page, "#predict-drop", [b"not an image"])
    expect(page.locator("#notice")).to_contain_text("is not an image")

    server.client.predict([*tiny.batch(50, size=48)[0], *(tiny.png(6, seed) for seed in range(12))], keep=True)
    page.get_by_text("Refresh").click()
    group = page.locator("#review form").first
    expect(group).to_contain_text("like no known class")
    expect(group.locator("img").nth(9)).to_be_visible()
    group.get_by_label("Label").fill("stranger")
    group.get_by_text("Label all").click()
    expect(page.locator("#class-count")).to_have_text("6")
    assert server.client.predict([tiny.png(6, 99)]).predictions[0].label == "stranger"

    page.locator("#classes tr", has_text="stranger").get_by_text("Rename").click()
    expect(page.locator("#classes")).to_contain_text("renamed also stranger")
    page.locator("#updates").get_by_text("Retract").first.click()
    expect(page.locator("#class-count")).to_have_text("5")
    assert (page.evaluate("window.broken"), page.locator("main td b").count(), errors) == (None, 0, [])
    assert all(url.removeprefix("blob:").startswith(server.url) for url in urls)
