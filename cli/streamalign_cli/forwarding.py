"""Sends events on, in order. An event counts as sent only once its receiver has confirmed it."""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from streamalign_cli.options import state_folder
from streamalign_cli.receivers import DeliveryError, Receiver
from streamalign_client import Client, ClientError, ServerError, UnreachableError

logger = logging.getLogger(__name__)
T = TypeVar("T")
EVENTS = {"prediction", "update", "drift"}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_ID_WIDTH = 40  # every id is written at this width, so that one write replaces the last whole


def forward(client: Client, receiver: Receiver, wanted: set[str], state: Path | None, from_start: bool) -> None:
    """Until it is stopped, or the server refuses it."""
    facts = _patiently(client.model)
    job = hashlib.sha256(json.dumps([facts.model_id, receiver.address, sorted(wanted)]).encode()).hexdigest()
    with _bookmark(state or state_folder() / f"{job[:16]}.forwarded") as (last, save), contextlib.closing(receiver):
        save(last := last or ("0" if from_start else _patiently(partial(client.predictions, limit=1)).last_event_id))
        logger.warning("Forwarding the events of %r after %s to %s", facts.name, last, receiver.host)
        if facts.learning["keep"] == "asked" and "prediction" in wanted:
            logger.warning("Only kept predictions are events; see `streamalign settings --keep`")

        def listen() -> None:
            nonlocal last
            for each in client.events(last):
                if each.event == "gap":
                    logger.warning("Some events are missing: %s", json.dumps(each.data))
                if each.event in wanted or each.event == "gap":
                    _patiently(partial(receiver.send, str(facts.name), each))
                save(last := each.id)

        _patiently(listen)


def _patiently(work: Callable[[], T]) -> T:
    """Tries until it works, and says so once for each new cause."""
    pause, said = _FIRST_PAUSE, ""
    while True:
        try:
            return work()
        except (DeliveryError, UnreachableError, ServerError) as error:
            if isinstance(error, ServerError) and error.status < 500 and error.status != 429:
                raise
            if str(error) != said:
                logger.warning("Trying again until it works: %s", said := str(error))
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


@contextlib.contextmanager
def _bookmark(path: Path) -> Iterator[tuple[str, Callable[[str], None]]]:
    """The last id that was saved, and the function that saves one.

    Only the first is synced. After a power cut an older one leads to repeats, but none at all would skip events.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    with path.open("r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClientError(f"another `forward` is sending these events there, with {path}; stop it first") from None
        last = file.read(_ID_WIDTH + 1).decode(errors="replace").strip()
        if not re.fullmatch(r"(0|\d+-\d+)?", last):
            raise ClientError(f"{path} holds no event id; give another --state, or remove it and pass --from-start")
        is_new = not last

        def save(id_: str) -> None:
            nonlocal is_new
            os.pwrite(file.fileno(), id_.ljust(_ID_WIDTH).encode(), 0)
            if is_new:
                os.fsync(file.fileno())
                is_new = False

        yield last, save
