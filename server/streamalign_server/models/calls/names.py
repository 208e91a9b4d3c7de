"""Classes from names."""

from streamalign_server.messages import ChangeOptions
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.change import Answer, Changing
from streamalign_server.store.entries import AddClasses


class Naming(Changing):
    async def add_classes(
        self, labels: tuple[str, ...], descriptions: list[str | None] | None, options: ChangeOptions
    ) -> Answer:
        if repeat := await self._repeat(options, ticket := self._ticket(options, "add_classes", labels, descriptions)):
            return repeat
        warnings, engine = self._check_classes(labels), self.serving.engine
        entry = await threaded(AddClasses.of)(
            engine.bundle.manifest, engine.config, labels, descriptions, self.settings.max_classes
        )
        return await self._submit(entry, options, ticket, warnings)
