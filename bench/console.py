"""How long each view of the console takes in Chromium, with 20,000 samples in 1,000 classes.

    python -m bench.console

The model has the default encoder, and is taught synthetic features offline. The newest samples and the held images go
through the server, so that they have pictures. Each round follows an update, so nothing of it is cached.
"""

import contextlib
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
from playwright.sync_api import Page

from bench import common
from bench.speed import workload
from streamalign import storage
from streamalign.export import Export
from streamalign.model.learn import Learn
from tests.support.browser import WIDTHS, chromium, drop
from tests.support.processes import Server

SAMPLES, CLASSES, WRONG_SHARE, HELD, UPDATES, ROUNDS = 20_000, 1000, 0.02, 128, 30, 3
VIEWS = {
    "teach": "teach?",
    "line": "line?",
    "review": "review?",
    "samples": "samples?",
    "samples of a class": "samples?label=class-7&",
    "samples, last page": "samples?offset=19940&",
    "suspects": "samples?suspect=true&",
    "history": "history?",
    "settings": "settings?",
    "overview": "overview?",
    "predict": "predict?",
}
# Resolves once `wanted` is there, the view has its data, and every picture on the screen has loaded.
SETTLED = """async (wanted) => {
  const isOnScreen = (node) => node.checkVisibility() && node.getBoundingClientRect().top < innerHeight;
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector(wanted) || [...document.querySelectorAll("[aria-busy=true]")].some(isOnScreen));
  return document.querySelector("main .callout.bad:not([hidden])")?.textContent;
}"""


def write_export(path: Path) -> None:
    engine, random = common.engine_for(method="memory"), torch.Generator().manual_seed(0)
    centres, kinds = torch.randn(CLASSES, engine.backbone.width, generator=random), torch.arange(SAMPLES) % CLASSES
    features = centres[kinds] + torch.randn(SAMPLES, engine.backbone.width, generator=random)
    labels = (kinds + (torch.rand(SAMPLES, generator=random) < WRONG_SHARE)) % CLASSES
    state = engine.start()
    for rows in torch.arange(SAMPLES).split(250):
        texts, names = [f"class-{each}" for each in labels[rows].tolist()], [f"{row}.jpg" for row in rows.tolist()]
        state, _ = engine.apply(state, Learn(common.frozen(features[rows]), texts, names=names, time=time.time()))
    path.write_bytes(storage.dumps(Export(engine.bundle, engine.config, state)))


def settle(page: Page, wanted: str = "h1") -> None:
    problem = page.evaluate(SETTLED, wanted)
    assert not problem, problem


def one_round(page: Page, url: str, photo: Path) -> dict[str, float]:
    page.goto(f"{url}/healthz")
    page.wait_for_timeout(3000)  # a new window keeps the browser busy for a while
    marks = {"": time.perf_counter()}
    page.goto(f"{url}/#overview?model=default")
    settle(page)
    marks["first load"] = time.perf_counter()
    for name, address in VIEWS.items():
        page.evaluate(
            "hash => new Promise(changed => (onhashchange = () => changed(), location.hash = hash))",
            f"{address}model=default",
        )
        settle(page)
        marks[name] = time.perf_counter()
    drop(page, "#predict-drop", photo)
    settle(page, ".examples")
    marks["a prediction with examples"] = time.perf_counter()
    return {name: end - start for (name, end), start in zip([*marks.items()][1:], marks.values(), strict=False)}


def main() -> None:
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Server(Path(name), device="cpu")) as server:
        export, photo = Path(name, "export"), Path(name, "photo.jpg")
        write_export(export)
        photo.write_bytes(workload.photo(0))
        client, photos = server.start(from_export=export).client, [workload.photo(seed) for seed in range(HELD)]
        for at in range(UPDATES):
            client.learn(photos[2 * at : 2 * at + 2], ["class-0", "class-1"])
        client.predict(photos, keep=True)
        with chromium(shutil.which("chromium")) as browser:
            for at in range(ROUNDS):
                client.learn([photos[-1 - at]], ["class-2"], wait=True)
                with browser.new_context(viewport=WIDTHS["desktop"]) as context:
                    for view, took in one_round(context.new_page(), server.url, photo).items():
                        seconds[view].append(took)
        model = client.model()
    common.emit(samples=model.samples, classes=model.class_count)
    for view, each in seconds.items():
        common.emit(view=view, median_seconds=sorted(each)[ROUNDS // 2], worst_seconds=max(each))


if __name__ == "__main__":
    main()
