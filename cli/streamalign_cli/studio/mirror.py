"""Keeps a model in step with a project's annotations.

A webhook is neither signed nor sent twice, so it only says where to look. What is taught is read from Label Studio.
"""

import functools
import hashlib
import json
import logging
import re
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import replace

from streamalign_cli import batches
from streamalign_cli.options import state_folder
from streamalign_cli.studio.api import Project, Task
from streamalign_cli.studio.form import Form
from streamalign_cli.studio.tasks import HELD_ID
from streamalign_cli.teaching import good_classes, teach
from streamalign_client import Client, Item, ServerError, Update
from streamalign_data import Loaded, ReadError, Reading, read_task

logger = logging.getLogger(__name__)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (task INTEGER PRIMARY KEY, summary TEXT);
CREATE TABLE IF NOT EXISTS samples (task INTEGER, id TEXT, PRIMARY KEY (task, id));
CREATE TABLE IF NOT EXISTS taken_back (id TEXT PRIMARY KEY);
CREATE INDEX IF NOT EXISTS by_id ON samples (id);
"""


class Mirror:
    """It notes which samples came from each task, since a deleted task no longer says. For one thread."""

    def __init__(self, project: Project, client: Client, control: str | None) -> None:
        self._project, self._client, self._model = project, client, client.model()
        form = Form.parse(project.label_config(), control)
        self._has_outlines, good = form.has_outlines, good_classes(client, self._model)
        self._reading = Reading(path_column=form.field, label_column=form.control, good=good)
        folder = state_folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        pair = hashlib.sha256(f"{self._model.model_id} {project.url} {project.number}".encode()).hexdigest()[:16]
        self._db = sqlite3.connect(folder / f"label-studio-{pair}.sqlite")
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def update_all(self) -> None:
        unlisted = {number for (number,) in self._db.execute("SELECT DISTINCT task FROM samples")}
        for page in self._project.pages():
            self._follow({task["id"]: task for task in page})
            unlisted -= {task["id"] for task in page}
        self.update(unlisted)  # deleted, or passed over as the pages shifted

    def update(self, numbers: Iterable[int]) -> None:
        self._follow(self._project.tasks(list(numbers)))

    def _follow(self, tasks: dict[int, Task | None]) -> None:
        first: dict[int, tuple[str, list[Loaded]]] = {}
        for number, task in tasks.items():
            before = self._db.execute("SELECT summary FROM tasks WHERE task = ?", (number,)).fetchone()
            try:
                fetch = functools.cache(self._project.image)
                items = read_task(task, self._reading, fetch, self._has_outlines) if task else []
                if task and re.fullmatch("[0-9a-f]{32}", held := str(task["data"].get(HELD_ID))):
                    items = [item if item.box else replace(item, sample_id=held) for item in items]
                summary = _summary(items)
                if summary == (before[0] if before else _summary([])):
                    continue
                images = [item.load() for item in items]
            except ReadError as error:
                logger.warning("Skipping task %d: %s", number, error)
                continue
            if before or any(map(self._was_taken_back, images)):
                self._correct(number, images)
                self._note(number, summary, images)
            else:
                first[number] = summary, images
            if sum(len(image.content) for _, images in first.values() for image in images) > batches.BATCH_BYTES:
                self._teach_first(first)
        self._teach_first(first)

    def _was_taken_back(self, image: Loaded) -> bool:
        """Its own erase must not hold against a task that is imported again, as anyone else's does."""
        return bool(self._db.execute("SELECT 1 FROM taken_back WHERE id = ?", (image.sample_id,)).fetchone())

    def _teach_first(self, first: dict[int, tuple[str, list[Loaded]]]) -> None:
        self._teach([image for _, images in first.values() for image in images])
        for number, (summary, images) in first.items():
            self._note(number, summary, images)
        first.clear()

    def _correct(self, number: int, images: list[Loaded]) -> None:
        """The annotator has changed their mind, which outweighs any earlier correction."""
        query = (
            "SELECT id FROM samples WHERE id IN (SELECT id FROM samples WHERE task = ?) GROUP BY id HAVING count(*) = 1"
        )
        gone = [*{each for (each,) in self._db.execute(query, (number,))} - {image.sample_id for image in images}]
        for sample_id, standing in zip(gone, self._client.standing(gone, ["any"] * len(gone)), strict=True):
            if standing.taught:
                with self._db:
                    self._db.execute("INSERT OR IGNORE INTO taken_back VALUES (?)", (sample_id,))
                self._client.erase([sample_id], wait=True)
                logger.info("Took back a sample of task %d", number)
        for image in images:
            ids, labels = [image.sample_id], [image.item.label]
            try:
                (standing,) = self._client.standing(ids, labels)
                if not standing.taught:
                    self._teach([image], again=True)
                    continue
                if standing.withheld or not standing.known:
                    self._client.relabel(ids, labels, wait=True)
                    logger.info("Task %d is now %r", number, image.item.label)
                if self._reading.good:
                    self._client.mark(ids, [image.marks or []], wait=True)
            except ServerError as error:
                if error.status not in (409, 422):  # one bad label must not hold up the other tasks
                    raise
                _skip(image.item, str(error))

    def _teach(self, images: list[Loaded], again: bool = False) -> None:
        """A task from review has only a copy of its picture, so the server is asked to learn the file that it holds."""
        waiting = {image.sample_id: image for image in images}

        def label_held(batch: batches.Batch) -> Update:
            ids, labels = [each.sample_id for each in batch], [each.item.label for each in batch]
            return self._client.feedback(ids, labels, marks=[each.marks for each in batch], again=again)

        def send(images: list[Loaded], ask: Callable[[batches.Batch], Update], skip: batches.Skip) -> None:
            for batch, update in batches.send(batches.group(images, 64, self._model.limits), ask, skip, 1):
                for image in batch:
                    del waiting[image.sample_id]
                _tell(self._client.wait(update.version))

        send([image for image in waiting.values() if image.item.sample_id], label_held, lambda *_: None)
        send([*waiting.values()], lambda batch: teach(self._client, batch, again), _skip)

    def _note(self, number: int, summary: str, images: list[Loaded]) -> None:
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO tasks VALUES (?, ?)", (number, summary))
            self._db.execute("DELETE FROM samples WHERE task = ?", (number,))
            self._db.executemany(
                "INSERT OR IGNORE INTO samples VALUES (?, ?)", ((number, each.sample_id) for each in images)
            )
            self._db.executemany("DELETE FROM taken_back WHERE id = ?", ((each.sample_id,) for each in images))


def _tell(update: Update) -> None:
    if update.status == "failed":
        logger.error("Version %d failed: %s. Run: streamalign retry %d", update.version, update.error, update.version)
    else:
        held_back = f"; a correction holds against {len(update.withheld)}" if update.withheld else ""
        logger.info(
            "Learned %d images as version %d%s", update.samples - len(update.skipped), update.version, held_back
        )


def _skip(item: Item, reason: str) -> None:
    logger.warning("Skipping %s: %s", item.name, reason)


def _summary(items: list[Item]) -> str:
    return hashlib.sha256(json.dumps([(item.label, item.box, item.marks) for item in items]).encode()).hexdigest()
