"""Starts a relearning, and says beforehand what it would lack."""

from collections import Counter
from typing import Any

from pydantic import ValidationError

from streamalign.errors import RefusedError
from streamalign.model.engine import Engine
from streamalign_server.messages import ChangeOptions
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.change import Answer, Changing
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.models import Lacking, RelearnPlan
from streamalign_server.store.bundles import PATIENCE
from streamalign_server.store.entries import Relearn
from streamalign_server.store.identity import Setup
from streamalign_server.store.published import Published
from streamalign_server.store.sweep import Swept
from streamalign_server.writer.relearn import gaps, gaps_in_words


class Relearning(Changing):
    @threaded
    def plan(self, asked: dict[str, Any]) -> RelearnPlan:
        rows = [Lacking(label=label, samples=counts[0], images=counts[1]) for label, counts in self._gaps().items()]
        setup = self._changed_setup(asked, published := self.serving.published)
        samples = int(published.solution.memory.seen.sum())
        return RelearnPlan(learning=setup.config.model_dump(), samples=samples, lacking=rows)

    async def relearn(self, asked: dict[str, Any], allow_gaps: bool, options: ChangeOptions) -> Answer:
        if repeat := await self._repeat(options, ticket := self._ticket(options, "relearn", asked, allow_gaps)):
            return repeat
        (entry, engine), limit = await self._prepared(asked, allow_gaps), self.settings.max_queued_bytes
        version, duplicate = await threaded(self.log.append)(entry, ticket, limit, if_version=options.if_version)
        self.model.expect(engine, version)
        return await self._answer(options, version, duplicate, entry)

    @threaded
    def _prepared(self, asked: dict[str, Any], allow_gaps: bool) -> tuple[Relearn, Engine]:
        setup = self._changed_setup(asked, published := self.serving.published)
        if published.relearning:
            raise RefusedError("the model is relearning already; wait for that, or cancel it")
        if (lacking := self._gaps()) and not allow_gaps:
            raise ProblemError(409, "missing_images", gaps_in_words(lacking))
        self.registry.check_room(setup)
        engine = self.model.engine_for(setup, PATIENCE)  # it may refuse the settings
        return Relearn(setup, allow_gaps, published.solution.settings), engine

    def _changed_setup(self, asked: dict[str, Any], published: Published) -> Setup:
        if not self._keeps_files():
            detail = "this model keeps no images to relearn from; serve it with --archive, and teach its files again"
            raise ProblemError(409, "no_archive", detail)
        now, bundles = self._setup_of(published), self.registry.engines.bundles
        try:
            return now.changed(
                published.solution.settings | asked, bundles.id_of(asked["bundle"]) if "bundle" in asked else None
            )
        except ValidationError as error:
            raise ProblemError.of_validation(error.errors(include_input=False)) from error

    def _gaps(self) -> dict[str, tuple[int, int]]:
        """The writer's process can look. A replica goes by the last sweep."""
        published, missing = self.serving.published, Swept.of(self.log.position().notes).missing
        if self.model.writer:
            stored = {digest for place in self.store.images.places.values() for digest in place.sizes()}
            missing = Counter(class_id for class_id, *_ in published.sources.absent(stored))
        images = {id_: count - missing.get(id_, 0) for id_, count in enumerate(published.images.tolist())}
        memory = published.solution.memory
        samples = dict(zip(memory.class_ids.tolist(), memory.seen.tolist(), strict=True))
        return gaps(published.solution.classes, samples, images)
