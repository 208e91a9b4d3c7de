"""What all routes that change the model share: `wait`, `Idempotency-Key`, and the answer."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool

from streamalign.model.changes import Change
from streamalign_server.front.problems import ProblemError
from streamalign_server.front.routes import IdempotencyKey, Wait
from streamalign_server.hosted import Hosted
from streamalign_server.http.access import asked_model
from streamalign_server.schemas import Update
from streamalign_server.store.log import Record, Ticket, queued


@dataclass(frozen=True)
class Submission:
    model: Hosted
    response: Response
    wait: bool
    key: str | None

    def ticket(self, *content: object) -> Ticket | None:
        return Ticket.of(self.key, *content) if self.key else None

    async def repeat(self, ticket: Ticket | None) -> Update | None:
        """The first answer, if this request came before."""
        version = await run_in_threadpool(self.model.log.find, ticket) if ticket else None
        return await self._answer(version, True, []) if version else None

    async def __call__(self, entry: Change, ticket: Ticket | None = None, warnings: list[str] | None = None) -> Update:
        """Entries with pixels bring their own ticket."""
        ticket = ticket or self.ticket(entry.kind, vars(entry))
        limit = self.model.settings.max_queued_bytes
        version, duplicate = await run_in_threadpool(self.model.log.append, entry, ticket, limit)
        return await self._answer(version, duplicate, warnings or [], {"version": version, **queued(entry)})

    async def _answer(self, version: int, duplicate: bool, warnings: list[str], record: Record | None = None) -> Update:
        applied_here = self.wait and await self.model.current.wait_for(version, self.model.settings.wait_seconds)
        if applied_here or duplicate or record is None:
            record = await run_in_threadpool(report, self.model, version)
        update = Update.model_validate({"warnings": warnings, **record, "duplicate": duplicate})
        if self.wait and update.status == "failed":
            raise ProblemError(409, "update_failed", f"version {version} failed: {update.error}", version=version)
        if applied_here and update.status == "applied":
            self.response.status_code = 200
        return update


def report(model: Hosted, version: int) -> Record:
    if record := model.log.report(version):
        return record
    if version > model.log.position().head:
        raise ProblemError(404, "no_such_version", f"version {version} has not been accepted")
    window = model.settings.report_window
    raise ProblemError(410, "report_expired", f"the report of version {version} is past report_window ({window:,})")


async def _submission(
    request: Request, response: Response, wait: Wait = False, idempotency_key: IdempotencyKey = None
) -> Submission:
    return Submission(await asked_model(request), response, wait, idempotency_key)


Submit = Annotated[Submission, Depends(_submission)]
