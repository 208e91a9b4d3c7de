"""What all routes that change the model share: `wait`, `Idempotency-Key`, and the answer."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from streamalign_server.http.problems import ProblemError
from streamalign_server.http.schemas import Update
from streamalign_server.log.entries import Entry, kind_of
from streamalign_server.log.log import Record, Ticket, queued
from streamalign_server.service import Service

ROUTE: dict[str, Any] = {
    "status_code": 202,
    "response_model_exclude_unset": True,
    "responses": {200: {"model": Update, "description": "Applied, with wait=true"}},
}


@dataclass(frozen=True)
class Submission:
    service: Service
    response: Response
    wait: bool
    key: str | None

    def ticket(self, *content: object) -> Ticket | None:
        return Ticket.of(self.key, *content) if self.key else None

    async def repeat(self, ticket: Ticket | None) -> Update | None:
        """The first answer, if this request came before."""
        version = await run_in_threadpool(self.service.log.find, ticket) if ticket else None
        return await self._answer(version, True, []) if version else None

    async def submit(self, entry: Entry, ticket: Ticket | None = None, warnings: list[str] | None = None) -> Update:
        """Entries with pixels bring their own ticket."""
        ticket = ticket or self.ticket(kind_of(entry), vars(entry))
        limit = self.service.settings.max_queued_bytes
        version, duplicate = await run_in_threadpool(self.service.log.append, entry, ticket, limit)
        return await self._answer(version, duplicate, warnings or [], {"version": version, **queued(entry)})

    async def _answer(self, version: int, duplicate: bool, warnings: list[str], record: Record | None = None) -> Update:
        applied_here = self.wait and await self.service.board.wait_for(version, self.service.settings.wait_seconds)
        if applied_here or duplicate or record is None:
            record = await run_in_threadpool(report, self.service, version)
        update = Update.model_validate({"warnings": warnings, **record, "duplicate": duplicate})
        if self.wait and update.status == "failed":
            raise ProblemError(409, "update_failed", f"version {version} failed: {update.error}", version=version)
        if applied_here and update.status == "applied":
            self.response.status_code = 200
        return update


def report(service: Service, version: int) -> Record:
    if record := service.log.report(version):
        return record
    if version > service.log.position().head:
        raise ProblemError(404, "no_such_version", f"version {version} has not been accepted")
    window = service.settings.report_window
    raise ProblemError(410, "report_expired", f"the report of version {version} is past report_window ({window:,})")


async def _submission(
    request: Request,
    response: Response,
    wait: Annotated[bool, Query(description="Answer once the change is applied")] = False,
    idempotency_key: Annotated[str | None, Header(max_length=512)] = None,
) -> Submission:
    return Submission(request.app.state.service, response, wait, idempotency_key)


Change = Annotated[Submission, Depends(_submission)]
