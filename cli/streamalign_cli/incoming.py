"""`streamalign learn --watch`. It keeps nothing between runs, since the server knows what it has."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from streamalign_cli import terminal
from streamalign_cli.journal import LearnedWithoutIds
from streamalign_cli.teaching import Plan, Tally, Teaching, good_classes
from streamalign_client import Client, ReadError, ServerError, UnreachableError
from streamalign_data import Arrivals, Copies, DataSet, NoLabelsError, Part, Reading

logger = logging.getLogger(__name__)
_PAUSE_SECONDS = 1
_IDLE_FACTOR = 4  # a large folder is listed at most a fifth of the time


class Watch:
    def __init__(self, source: str, reading: Reading, plan: Plan) -> None:
        self._source, self._reading, self._plan = source, reading, plan
        self._told: set[str] = set()

    def run(self, connect: Callable[[], Client]) -> NoReturn:
        self._check()
        terminal.say(f"Watching {self._source}. Ctrl-C stops.")
        while True:
            try:
                with connect() as client:
                    self._follow(client)
            except (UnreachableError, ServerError) as error:
                if isinstance(error, ServerError) and error.status < 500 and error.code != "no_such_version":
                    raise
                self._tell("server", f"Waiting for the server: {error}")
                time.sleep(_PAUSE_SECONDS)

    def _check(self) -> None:
        """At the start someone is there to read an error. Later the same error only holds up the teaching."""
        on_disk = Path(self._source).exists()
        with contextlib.suppress(NoLabelsError):
            on_disk = DataSet(self._source, self._reading, self._tell).is_on_disk
        if not on_disk:
            raise ReadError("--watch takes a folder of images or a manifest on disk, not archives or a URL")

    def _follow(self, client: Client) -> None:
        """Returns when the server turns out to have another model or log, so that every file is offered anew."""
        first, arrivals, copies, version = client.model(), Arrivals(), Copies(), 0
        self._told.discard("server")
        self._reading = replace(self._reading, good=good_classes(client, first))
        earlier = LearnedWithoutIds(client, first)
        while (model := client.model()).model_id == first.model_id:
            if model.accepted_version is not None:
                if model.accepted_version < version:
                    return
                version = model.accepted_version
            now = time.monotonic()
            if (part := self._read()) is not None:
                for left in arrivals.look(part, now):
                    for location in copies.release(*left):
                        arrivals.offer_again(location)
            listing_seconds = time.monotonic() - now
            if part and arrivals.are_waiting(now):
                items = arrivals.take(self._plan.order(part, model), now)
                if (tally := Teaching(client, earlier, copies).run(items, self._plan, model)) != Tally():
                    terminal.say(tally)
                    version = max(version, tally.version)
            time.sleep(max(_PAUSE_SECONDS, _IDLE_FACTOR * listing_seconds))

    def _read(self) -> Part | None:
        try:
            return DataSet(self._source, self._reading, self._tell).to_teach()
        except ReadError as error:
            self._tell(str(error), f"Waiting, since {error}")
            return None

    def _tell(self, key: str, note: str) -> None:
        if key not in self._told:
            self._told.add(key)
            logger.warning("%s", note)
