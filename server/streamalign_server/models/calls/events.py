"""The events after a listener's last one. Nothing is queued for a listener, so a slow one holds up nobody."""

import asyncio
import itertools
import json
import math

from anyio import CapacityLimiter, to_thread

from streamalign_server.messages import Event, Json
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.record import Recording
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.updates import Update
from streamalign_server.store import events

_WAIT_SECONDS = 1
_reading: dict[tuple[str, str, bool], asyncio.Task[list[Event]]] = {}


class Listening(Recording):
    @threaded
    def last_event(self) -> str:
        return events.newest(self.log)

    async def events(self, last: str, wait: bool) -> list[Event]:
        """Listeners that are at the same event share one read."""
        if self.model.current.is_closing:
            raise ProblemError(503, "stopping", "the server is stopping; send this again")
        if (key := (self.log.model_id, last, wait)) not in _reading:
            # Outside the limit on threads, since most of these only wait.
            read = to_thread.run_sync(self._read, last, wait, limiter=CapacityLimiter(math.inf))
            _reading[key] = asyncio.create_task(read)
            _reading[key].add_done_callback(lambda task: _reading.pop(key).cancelled() or task.exception())
        return await asyncio.shield(_reading[key])

    def _read(self, last: str, wait: bool) -> list[Event]:
        if last != events.START and (before := events.newest(self.log, last)) != last:
            return [Event(before, "gap", json.dumps({"reason": "lost", "count": None}))]
        pointers = events.after(self.log, last, _WAIT_SECONDS if wait else 0)
        rows = self.store.record.find([each.data for each in pointers if each.event == "prediction"])
        shown = {each["id"]: each for each in self._shown([*filter(None, rows)])}

        def data(pointer: events.Pointer) -> Json | None:
            if pointer.event == "update":
                report = self.log.report(int(pointer.data))
                return report and Update.model_validate(report).model_dump()
            return shown.get(pointer.data) if pointer.event == "prediction" else json.loads(pointer.data)

        found = []
        for is_there, group in itertools.groupby(((each, data(each)) for each in pointers), lambda pair: bool(pair[1])):
            pairs = list(group)
            if is_there:
                found += [Event(each.id, each.event, json.dumps(content)) for each, content in pairs]
            else:
                found.append(Event(pairs[-1][0].id, "gap", json.dumps({"reason": "gone", "count": len(pairs)})))
        return found
