"""What listeners hear of a model, in a Redis stream.

An entry only points to its prediction or report. Redis keeps the bytes of a deleted entry, so no name may be in one.
"""

from typing import NamedTuple

from streamalign_server.store.connection import Redis
from streamalign_server.store.log import Log

MOST_EVENTS = 1_000_000
START = "0-0"
_AT_ONCE = 200


class Pointer(NamedTuple):
    id: str
    event: str
    data: str


def announce(log: Log, event: str, data: str | int, batch: Redis = None) -> None:
    client = log.client if batch is None else batch
    client.xadd(log.key("events"), {"event": event, "data": data}, maxlen=MOST_EVENTS)


def newest(log: Log, at_most: str = "+") -> str:
    found = log.client.xrevrange(log.key("events"), at_most, count=1)
    return str(found[0][0].decode()) if found else START


def after(log: Log, last: str, seconds: float) -> list[Pointer]:
    """The next ones, waiting this long for the first."""
    found = log.client.xread({log.key("events"): last}, _AT_ONCE, round(1000 * seconds) or None)
    entries = found[0][1] if found else []
    return [Pointer(id_.decode(), fields[b"event"].decode(), fields[b"data"].decode()) for id_, fields in entries]
