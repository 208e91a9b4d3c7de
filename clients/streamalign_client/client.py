"""The two clients. What they do is in `calls/`."""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from streamalign_client.answers import Event
from streamalign_client.calls import Calls
from streamalign_client.transport import Asyncio, Blocking

DEFAULT_URL = "http://127.0.0.1:8000"
P = ParamSpec("P")
T = TypeVar("T")


class AsyncClient(Calls):
    """`Client` for asyncio, with the same methods. Tasks of one event loop may share it."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        key: str | None = None,
        timeout: float = 120,
        retry_seconds: float = 120,
    ) -> None:
        super().__init__(Asyncio(url, key, timeout, retry_seconds), model)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _finished(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError(f"{work} awaits something other than its transport")


def _blocking(call: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(call)
    def run(client: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return _finished(call(client._calls, *arguments, **options))

    return run


class Client:
    """Talks to the model of that name, or to the server's default one. Threads may share a client.

    Images are paths or file contents. Lost connections, 429 and 503 are retried for `retry_seconds`.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        key: str | None = None,
        timeout: float = 120,
        retry_seconds: float = 120,
    ) -> None:
        self._calls = Calls(Blocking(url, key, timeout, retry_seconds), model)
        self.url = self._calls.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(self, after: str | None = None) -> Generator[Event, None, None]:
        """Without end: those after this id, all for "0", or by default the new ones. A lost connection loses none."""
        events = self._calls.events(after)
        try:
            while True:
                yield _finished(events.asend(None))
        finally:
            _finished(events.aclose())

    add_classes = _blocking(Calls.add_classes)
    compare = _blocking(Calls.compare)
    comparison = _blocking(Calls.comparison)
    stop_comparing = _blocking(Calls.stop_comparing)
    change_settings = _blocking(Calls.change_settings)
    classes = _blocking(Calls.classes)
    close = _blocking(Calls.close)
    counts = _blocking(Calls.counts)
    create_model = _blocking(Calls.create_model)
    delete = _blocking(Calls.delete)
    delete_model = _blocking(Calls.delete_model)
    delete_snapshot = _blocking(Calls.delete_snapshot)
    drift = _blocking(Calls.drift)
    erase = _blocking(Calls.erase)
    export = _blocking(Calls.export)
    export_predictions = _blocking(Calls.export_predictions)
    feedback = _blocking(Calls.feedback)
    known = _blocking(Calls.known)
    learn = _blocking(Calls.learn)
    mark = _blocking(Calls.mark)
    merge = _blocking(Calls.merge)
    model = _blocking(Calls.model)
    models = _blocking(Calls.models)
    predict = _blocking(Calls.predict)
    prediction_image = _blocking(Calls.prediction_image)
    predictions = _blocking(Calls.predictions)
    relabel = _blocking(Calls.relabel)
    rename = _blocking(Calls.rename)
    relearn = _blocking(Calls.relearn)
    plan_relearn = _blocking(Calls.plan_relearn)
    cancel_relearn = _blocking(Calls.cancel_relearn)
    reset_adapter = _blocking(Calls.reset_adapter)
    restore = _blocking(Calls.restore)
    retract = _blocking(Calls.retract)
    retry = _blocking(Calls.retry)
    review = _blocking(Calls.review)
    sample_image = _blocking(Calls.sample_image)
    samples = _blocking(Calls.samples)
    skip = _blocking(Calls.skip)
    discard = _blocking(Calls.discard)
    snapshot = _blocking(Calls.snapshot)
    snapshots = _blocking(Calls.snapshots)
    standing = _blocking(Calls.standing)
    unalias = _blocking(Calls.unalias)
    update = _blocking(Calls.update)
    updates = _blocking(Calls.updates)
    wait = _blocking(Calls.wait)
    wait_until_ready = _blocking(Calls.wait_until_ready)
