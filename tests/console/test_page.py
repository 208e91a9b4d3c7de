"""Keys, health, the overview, and what holds in every view."""

import psutil
import pytest
from playwright.sync_api import expect

from tests.console.console import KEYS, MARKUP, VIEWS, both_widths
from tests.support import tiny
from tests.support.browser import drop

FORMULA = '=HYPERLINK("#&label=k0?x","k")'
LINES = (
    "nodes => nodes.map(node => node.getBoundingClientRect().height / parseFloat(getComputedStyle(node).lineHeight))"
)


def test_wrong_keys_are_answered_and_signing_out_forgets_the_key(console):
    page = console.page
    page.goto(f"{console.url}/#settings?model={console.name}")
    expect(console.health).to_have_text("needs a key")
    for key, answer in (("wrong-0123456789abcdef", "does not accept this key"), (f"“{KEYS['admin']}”", "curly quote")):
        page.get_by_label("Key", exact=True).fill(key)
        page.get_by_text("Use key").click()
        expect(page.locator("#key-form .error")).to_contain_text(answer)
        expect(console.health).to_have_text("needs a key")
        assert page.evaluate("sessionStorage.length") == 0
    page.get_by_label("Key", exact=True).fill(f" {KEYS['predict']} ")
    page.get_by_text("Use key").click()
    expect(console.health).to_have_text("healthy")
    expect(page.get_by_label("Class prior")).to_be_disabled()
    console.go("Samples")
    expect(page.get_by_text("It needs a key with the learn scope")).to_be_visible()
    console.press("Sign out")
    expect(page.get_by_label("Key", exact=True)).to_be_focused()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_hung_server_is_not_called_healthy(console, servers):
    console.url = servers.replica.url
    console.open("Overview")
    expect(console.health).to_have_text("healthy")
    processes = [psutil.Process(servers.replica.process.pid), *servers.replica.children()]
    try:
        for process in processes:
            process.suspend()
        expect(console.health).to_have_text("not answering")
    finally:
        for process in processes:
            process.resume()
    expect(console.health).to_have_text("healthy")


def test_the_overview_says_what_its_figures_rest_on_behind_a_proxy(make_console):
    console = make_console(method="guarded")
    console.teach(5)
    direct, console.url = console.url, f"{console.url}/vision"
    console.page.route(
        f"{console.url}/**",
        lambda route: route.fulfill(response=route.fetch(url=route.request.url.replace(console.url, direct))),
    )
    page, audit = console.open("Overview", "learn"), console.client.model().audit
    expect(page.locator("#class-count")).to_have_text("4")
    expect(page.locator("#held-out + small")).to_contain_text(f"{audit['samples']} images in all 4 classes, just now")
    expect(page.locator("#accuracy-chart circle")).to_be_visible()
    expect(page.locator(".bars li")).to_have_count(4)
    console.client.learn(*tiny.batch(9, [5], 2), wait=True)
    expect(page.locator("#held-out + small")).to_contain_text(" 5 classes")
    page.locator(".mosaic").scroll_into_view_if_needed()
    expect(page.locator(".mosaic img")).to_have_count(12)
    page.unroute_all(behavior="ignoreErrors")


@both_widths
def test_users_text_stays_text_and_long_text_fits_in_every_view(console):
    labels, name = [MARKUP, FORMULA, "W" * 250, "ordinary scratch"], "<u onclick=x>name.png"
    for number in range(2):
        images = tiny.batch(number)[0]
        ids = [f"{MARKUP}&{number}#{at}" for at in range(16)]
        console.client.learn(images, labels * 4, ids, names=[name] * 16, wait=True)
    console.client.rename(FORMULA, f"{FORMULA}2")
    console.client.rename("long error " * 23, "other")
    console.client.learn([tiny.png(0, 77)], [FORMULA], names=[name], wait=True)
    (file := console.folder / name).write_bytes(tiny.png(0, 99))
    console.client.predict([file], keep=True)

    page = console.open("Overview")
    for view in VIEWS:
        console.go(view)
        if view in ("Teach", "Predict"):
            drop(page, f"#{view.lower()}-drop", file)
        expect(page.locator("main")).to_contain_text(name if view in ("Teach", "Line", "Review") else MARKUP)
        assert (page.locator("main u, main img[src=x]").count(), page.evaluate("window.broken")) == (0, None), view
        console.check_fits()

    assert page.locator("#classes > li[data-key='ordinary scratch'] > p").evaluate_all(LINES)[0] < 1.5
    page.locator("#classes").get_by_text(f"{FORMULA}2").click()
    expect(page.locator("#sample-count")).to_have_text("9 samples")
    expect(page.locator("#sample-list img").nth(1)).to_be_visible()
    console.go("History")
    expect(page.locator("#updates .error")).to_contain_text("long error " * 22)
    assert max(page.locator("#updates .version").evaluate_all(LINES)) < 1.5


def test_the_files_need_no_key_and_carry_the_policy(servers):
    for path in ("/", "/console.js", "/console.css", "/console/app.js"):
        response = servers.main.http.get(path)
        assert response.headers["content-security-policy"].startswith("default-src 'self';"), path
        assert servers.main.http.get(path, headers={"If-None-Match": response.headers["etag"]}).status_code == 304
    assert servers.main.http.get("/console/absent.js").status_code == 404


@pytest.mark.parametrize("width", ["desktop"])
def test_each_try_on_the_api_page_is_a_sample_of_its_own(console):
    page = console.page
    page.set_extra_http_headers({"Authorization": f"Bearer {KEYS['admin']}"})
    page.route("**/learn?*", lambda route: route.continue_(url=f"{console.url}/models/{console.name}/learn?wait=true"))
    page.goto(f"{console.url}/docs")
    learn = page.locator(".opblock", has=page.locator("[data-path='/learn']"))
    learn.locator(".opblock-summary-control").click()
    learn.get_by_text("Try it out").click()
    learn.locator("[data-property-name=labels]").get_by_text("Add string item").click()
    learn.locator("[data-property-name=labels] input").fill("bolt")
    for version, file in enumerate(console.files(0, 2), 1):
        learn.locator("input[type=file]").set_input_files(file)
        learn.get_by_role("button", name="Execute").click()
        expect(learn.locator(".live-responses-table")).to_contain_text(f'"version": {version}')
    assert console.classes() == {"bolt": 2}
    assert [each.name for each in console.client.samples().samples] == ["1.png", "0.png"]
