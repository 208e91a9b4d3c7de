"""Chromium, and what a person does to the console."""

import contextlib

from playwright.sync_api import expect, sync_playwright

WIDTHS = {"phone": {"width": 390, "height": 844}, "desktop": {"width": 1280, "height": 900}}
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@contextlib.contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        expect.set_options(timeout=30_000)
        try:
            yield browser
        finally:
            browser.close()


def drop(page, zone, *paths):
    """Drag files or folders from the disk, as the browser itself would."""
    page.locator(zone).evaluate("zone => zone.scrollIntoView({block: 'center'})")
    box, session = page.locator(zone).bounding_box(), page.context.new_cdp_session(page)
    place = {"x": box["x"] + 8, "y": box["y"] + box["height"] / 2}
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})
    session.detach()


def touch(page, *strokes, steps=5):
    """Each finger goes from the first point of its stroke to the second, all at once."""
    session = page.context.new_cdp_session(page)
    for step in range(steps + 1):
        share = step / steps
        fingers = [
            {"id": finger, "x": x + share * (last_x - x), "y": y + share * (last_y - y)}
            for finger, ((x, y), (last_x, last_y)) in enumerate(strokes)
        ]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": fingers}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()


class HeldReply:
    """The next reply from a URL, kept from the page after the server has acted."""

    stage = "Response"

    def __init__(self, page, pattern):
        self._page, self._session, self._held = page, page.context.new_cdp_session(page), []
        self._session.on("Fetch.requestPaused", lambda event: self._held.append(event["requestId"]))
        self._session.send("Fetch.enable", {"patterns": [{"urlPattern": pattern, "requestStage": self.stage}]})

    def wait(self):
        for _ in range(600):
            if self._held:
                return
            self._page.wait_for_timeout(50)
        raise TimeoutError("no reply came")

    def deliver(self):
        self._end("Fetch.continueRequest")

    def lose(self):
        self._end("Fetch.failRequest", errorReason="ConnectionReset")

    def _end(self, command, **fields):
        self.wait()
        self._session.send(command, {"requestId": self._held[0], **fields})
        self._session.detach()


class HeldRequest(HeldReply):
    """The next request to a URL, kept from the server."""

    stage = "Request"
