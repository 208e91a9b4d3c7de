"""What every call has at hand."""

import functools
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from anyio import to_thread

from streamalign.memory.sources import KeptImage
from streamalign_server.messages import Picture
from streamalign_server.models import current
from streamalign_server.models.hosted import Hosted
from streamalign_server.models.service import Service
from streamalign_server.problems import ProblemError
from streamalign_server.store.identity import Setup
from streamalign_server.store.published import Published

P = ParamSpec("P")
T = TypeVar("T")


def threaded(function: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """For work that waits for Redis or computes, and so must not run on the event loop."""

    async def run(*arguments: P.args, **named: P.kwargs) -> T:
        return await to_thread.run_sync(functools.partial(function, *arguments, **named))

    return run


class Base:
    def __init__(self, service: Service, model: Hosted) -> None:
        self.service, self.registry, self.model = service, service.registry, model
        self.settings, self.store, self.log = model.settings, model.store, model.log

    @property
    def serving(self) -> current.Serving:
        if serving := self.model.current.serving:
            return serving
        waiting = (
            "no learner has published the model yet" if self.settings.role == "api" else "the log is being replayed"
        )
        raise ProblemError(503, "not_ready", self.model.problem or waiting)

    def _setup_of(self, published: Published) -> Setup:
        return published.setup or self.store.identity.first

    def _keeps_files(self) -> bool:
        return (self.log.note("keep") or self.store.identity.keep) == "files"

    def _tag(self, serving: current.Serving) -> bytes:
        """It tells the features of this engine from those of an earlier one."""
        return self._setup_of(serving.published).fingerprint.encode()

    def _picture(self, image: KeptImage) -> Picture:
        config = self.model.engine.config
        return Picture(
            self.store.images.read(image.digest),
            image.crop,
            config.region,
            config.white_level,
            image.form == "thumbnail",
        )
