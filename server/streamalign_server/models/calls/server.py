"""The calls that are about the whole server."""

from collections.abc import Sequence
from typing import Any

from prometheus_client import generate_latest

from streamalign_server.messages import Served
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.models.hosted import Hosted
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.models import ModelInfo, Models
from streamalign_server.store.tickets import Ticket

_START_SECONDS = 5


class Serving(Base):
    async def check_alive(self) -> None:
        if self.registry.unfit:
            raise ProblemError(503, "unfit", f"{self.registry.unfit}; restart this process")

    async def check_ready(self) -> None:
        if self.serving and not self.service.loop.caught_up:
            raise ProblemError(503, "not_ready", "the logs are being replayed")

    async def note(self, requests: Sequence[Served]) -> None:
        for request in requests:
            self.service.metrics.note(request)

    @threaded
    def metrics(self) -> bytes:
        return generate_latest(self.service.metrics.registry)

    async def models(self) -> Models:
        found = map(self._about, self.registry.models.values())
        return Models(models=sorted(found, key=lambda each: (not each.default, each.name)))

    async def about(self) -> ModelInfo:
        return self._about(self.model)

    async def create_model(self, name: str, learning: dict[str, Any], key: str | None) -> ModelInfo:
        made_by = Ticket.of("", key, learning).digest if key else ""
        model = await threaded(self.registry.create)(name, learning, made_by)
        await model.current.wait_for(0, min(_START_SECONDS, self.settings.wait_seconds))
        return self._about(model)

    @threaded
    def delete_model(self, name: str) -> None:
        self.registry.delete(name)

    def _about(self, model: Hosted) -> ModelInfo:
        solution = serving.published.solution if (serving := model.current.serving) else None
        return ModelInfo(
            name=model.name,
            version=solution.version if solution else 0,
            samples=int(solution.memory.seen.sum()) if solution else 0,
            class_count=len(solution.labels) if solution else 0,
            default=model is self.registry.default,
            inspection=bool(model.engine.config.good),
        )
