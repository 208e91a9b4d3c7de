"""All that a protocol can ask of the models. Arguments and answers are plain data, so they can come from a worker."""

import asyncio
from typing import Any

from streamalign_server.models.calls.compare import Comparing
from streamalign_server.models.calls.events import Listening
from streamalign_server.models.calls.history import History
from streamalign_server.models.calls.names import Naming
from streamalign_server.models.calls.predict import Predicting
from streamalign_server.models.calls.relearn import Relearning
from streamalign_server.models.calls.review import Reviewing
from streamalign_server.models.calls.samples import Sampling
from streamalign_server.models.calls.server import Serving
from streamalign_server.models.calls.status import Describing
from streamalign_server.models.service import Service


class Calls(Predicting, Listening, Naming, Comparing, Relearning, Reviewing, History, Sampling, Describing, Serving):
    """Those of one model."""


async def call(
    service: Service, name: str | None, method: str, arguments: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    """`name` is None for the default model."""
    registry = service.registry
    model = registry.models.get(name or registry.default.name) or await asyncio.to_thread(registry.find, name or "")
    return await getattr(Calls(service, model), method)(*arguments, **named)
