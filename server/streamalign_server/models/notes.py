"""What this process has seen of a model's traffic and has yet to tell Redis, so that no request waits for that."""

import threading
import time
from collections import Counter
from collections.abc import Sequence

from streamalign_server.messages import Json
from streamalign_server.schemas.predictions import Gap
from streamalign_server.schemas.status import Drift
from streamalign_server.store import counts, events
from streamalign_server.store.stored import Store

_VERDICTS = {"pass": "passes", "reject": "rejects"}


def is_unsure(answer: Json) -> bool:
    """An inspection model gives no `sure_label`."""
    return (not answer["verdict"] or answer["unknown"]) if "verdict" in answer else not answer["sure_label"]


class Notes:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._counts, self._missed = Counter[tuple[int, str]](), list[Gap]()
        self._drift = (False, False)

    def count(self, answers: Sequence[Json]) -> None:
        fields = ["predictions"] * len(answers) + ["unsure" for each in answers if is_unsure(each)]
        fields += [_VERDICTS[verdict] for each in answers if (verdict := each.get("verdict"))]
        minute = int(time.time() // counts.MINUTE)
        with self._lock:
            self._counts.update((minute, field) for field in fields)

    def miss(self, count: int) -> None:
        """These were answered, but could not be kept."""
        now = time.time()
        with self._lock:
            before = self._missed.pop() if self._missed else Gap(reason="unrecorded", since=now, until=now, count=0)
            self._missed.append(before.model_copy(update={"until": now, "count": before.count + count}))

    def tell(self, drift: Drift | None) -> None:
        """What Redis does not take now is told the next time."""
        store = self._store
        with self._lock:
            counted, missed, self._counts, self._missed = self._counts, self._missed, Counter(), []
        try:
            while missed:
                store.record.note_missed(missed[-1])
                missed.pop()
            if counted:
                counts.add(store.log, counted, store.settings.record_days)
                counted.clear()
        finally:
            with self._lock:
                self._counts, self._missed = self._counts + counted, missed + self._missed
        if drift and drift.samples == drift.window and (now := (drift.drifted, drift.class_shifted)) != self._drift:
            events.announce(store.log, "drift", drift.model_dump_json())
            self._drift = now
