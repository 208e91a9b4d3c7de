"""What all changes share: the idempotency key, the append, the wait and the answer."""

from collections.abc import Sequence
from typing import Any

from streamalign.labels import normalize
from streamalign.memory.classes import Classes
from streamalign.model.changes import KINDS, NO_MARKS, Change
from streamalign_server.messages import ChangeOptions
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.problems import ItemError
from streamalign_server.schemas.updates import Update
from streamalign_server.store.reports import Record, queued
from streamalign_server.store.tickets import Ticket

Answer = tuple[bool, Update]  # with whether this process serves it already


class Changing(Base):
    async def change(self, options: ChangeOptions, kind: str, *fields: Any) -> Answer:
        """Any change that needs no images."""
        entry = KINDS[kind](*fields)
        self._checked(getattr(entry, "marks", None))
        warnings = self._check_classes(getattr(entry, "labels", ()))
        return await self._submit(entry, options, self._ticket(options, kind, vars(entry)), warnings)

    def _ticket(self, options: ChangeOptions, *content: object) -> Ticket | None:
        return Ticket.of(options.key, *content) if options.key else None

    async def _repeat(self, options: ChangeOptions, ticket: Ticket | None) -> Answer | None:
        """The first answer, if this request came before."""
        version = await threaded(self.log.find)(ticket) if ticket else None
        return await self._answer(options, version, True) if version else None

    async def _submit(
        self, entry: Change, options: ChangeOptions, ticket: Ticket | None, warnings: Sequence[str] = ()
    ) -> Answer:
        limit = self.settings.max_queued_bytes
        version, duplicate = await threaded(self.log.append)(entry, ticket, limit, if_version=options.if_version)
        return await self._answer(options, version, duplicate, entry, warnings)

    async def _answer(
        self,
        options: ChangeOptions,
        version: int,
        duplicate: bool,
        entry: Change | None = None,
        warnings: Sequence[str] = (),
    ) -> Answer:
        is_served = options.wait and await self.model.current.wait_for(version, self.settings.wait_seconds)
        record = (
            await threaded(self._report)(version)
            if is_served or duplicate or not entry
            else {"version": version, **queued(entry)}
        )
        update = Update.model_validate({"warnings": warnings, **record, "duplicate": duplicate})
        if options.wait and update.status == "failed":
            detail = f"version {version} failed: {update.error}"
            raise ProblemError(409, record.get("code", "update_failed"), detail, version=version)
        return is_served and update.status == "applied", update

    def _report(self, version: int) -> Record:
        if record := self.log.report(version):
            return record
        if version > self.log.position().head:
            raise ProblemError(404, "no_such_version", f"version {version} has not been accepted")
        window = self.settings.report_window
        raise ProblemError(410, "report_expired", f"the report of version {version} is past report_window ({window:,})")

    def _checked(self, marks: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if any(marks or ()) and not self.model.engine.config.good:
            raise ProblemError(409, "no_inspection", NO_MARKS)
        return marks

    def _check_classes(self, labels: Sequence[str]) -> list[str]:
        """Refuse labels outside a closed set or past the limit. Returns warnings about the others."""
        settings, serving = self.settings, self.model.current.serving
        classes = serving.published.solution.classes if serving else Classes()
        new = [at for at, label in enumerate(labels) if label not in classes.ids]
        if new and settings.labels:
            allowed = {normalize(label, settings.max_label_length) for label in settings.labels}
            advice = "is not in the closed label set; correct it, or add it to the server's `labels`"
            errors = [
                ItemError(index=at, code="unknown_label", detail=f"item {at}: the label {labels[at]!r} {advice}")
                for at in new
                if labels[at] not in allowed
            ]
            if errors:
                raise ProblemError.of_items(errors)
        if new and sum(map(bool, classes.including(labels).labels)) > settings.max_classes:
            detail = f"item {new[-1]}: the label {labels[new[-1]]!r} would pass max_classes ({settings.max_classes:,})"
            raise ProblemError.of_items([ItemError(index=new[-1], code="too_many_classes", detail=detail)])
        return classes.warnings(labels)
