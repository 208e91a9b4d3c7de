"""The console in a tab, beside a client of the same model."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import tiny
from tests.support.browser import WIDTHS

KEYS = {scope: f"{scope}-0123456789abcdef" for scope in ("predict", "learn", "admin")}
VIEWS = ("Overview", "Teach", "Predict", "Line", "Review", "Samples", "History", "Settings")
MARKUP = '<img src=x onerror="window.broken=1"><u>k</u>'
both_widths = pytest.mark.parametrize("width", WIDTHS)


class Console:
    def __init__(self, page, url, name, client, folder):
        self.page, self.url, self.name, self.client, self.folder = page, url, name, client, folder
        self.notice, self.dialog, self.health = (page.locator(each) for each in ("#notice", "dialog", "#health"))
        self._requests, self._errors = [], []
        page.on("request", lambda request: self._requests.append(request.url))
        page.on("pageerror", lambda error: self._errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and self._errors.append(line.text))

    def open(self, view, scope="admin"):
        self.page.add_init_script(f"sessionStorage.setItem('key', '{KEYS[scope]}')")
        self.page.goto(f"{self.url}/#{view.lower()}?model={self.name}")
        self._shows(view)
        return self.page

    def second(self, url):
        """Another person's tab on the same model."""
        return Console(self.page.context.new_page(), url, self.name, self.client, self.folder)

    def go(self, view):
        self.page.locator("nav").get_by_text(view).click()
        self._shows(view)

    def _shows(self, view):
        expect(self.page.locator("h1")).to_have_text(view)
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def press(self, name, within=None):
        """With the keyboard, so that the focus is there too."""
        self.page.keyboard.press("Shift")  # as any other key does, this tells two presses from a double one
        (within or self.page).locator("button:visible", has_text=re.compile(f"^{name}$")).press("Enter")

    def confirm(self, verb):
        self.press(verb, self.dialog)
        expect(self.dialog).to_have_count(0)

    def teach(self, batches, kinds=range(4), size=16):
        for number in range(batches):
            self.client.learn(*tiny.batch(number, kinds, size), wait=True)

    def files(self, kind, count, first=0):
        tiny.write_classes(self.folder, [kind], count, first)
        return [self.folder / f"k{kind}" / f"{seed}.png" for seed in range(first, first + count)]

    def get(self, route, **query):
        headers = {"Authorization": f"Bearer {KEYS['admin']}"}
        return httpx.get(f"{self.url}/models/{self.name}/{route}", params=query, headers=headers).json()

    def classes(self):
        return {each.label: each.samples for each in self.client.classes()}

    def has_focus_in(self, selector):
        expect(self.page.locator(f":is({selector}):focus-within")).to_have_count(1)

    def check_fits(self):
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def check_conduct(self):
        """No script failed, nothing was asked of any other address, and the page is no wider than the screen."""
        assert self._errors == []
        assert [url for url in self._requests if not url.startswith((self.url, "blob:", "data:"))] == []
        self.check_fits()
