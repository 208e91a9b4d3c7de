"""Applies one entry whole or not at all, and decides when it has failed for good."""

import contextlib
import dataclasses
import functools
import logging
import sqlite3
from collections.abc import Callable
from typing import Any

import redis
import torch

from streamalign import storage
from streamalign.errors import RefusedError, StreamAlignError
from streamalign_server.errors import LeaseLostError, LogError, UnfitError
from streamalign_server.learning.applier import Applier
from streamalign_server.learning.checkpoints import Checkpoint
from streamalign_server.log.consumer import Consumer, Delivery, Outcome
from streamalign_server.log.entries import KINDS
from streamalign_server.log.log import Record
from streamalign_server.model import Model

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
PASSING = (redis.RedisError, OSError, sqlite3.OperationalError, UnfitError)


class Attempts:
    def __init__(self, model: Model, consumer: Consumer, patiently: Callable[[Callable[[], Any]], Any]) -> None:
        self._model, self._consumer, self._patiently = model, consumer, patiently
        self._applier = Applier(model.engine, model.shelf, model.settings)

    def apply(self, current: Checkpoint, delivery: Delivery) -> tuple[Checkpoint, Outcome]:
        new, fields = self._replay(current, delivery) if delivery.is_replay else self._first(current, delivery)
        record = delivery.record | fields
        if new is not None:
            return new, Outcome(delivery.version, len(delivery.data), record | {"status": "applied"})
        if archive := self._model.archive:
            self._patiently(lambda: archive.skip(delivery.version))
        skipped = dataclasses.replace(current, state=dataclasses.replace(current.state, version=delivery.version))
        kept = delivery.data if delivery.kind == "learn" else None
        return skipped, Outcome(delivery.version, len(delivery.data), record | {"status": "failed"}, kept)

    def _replay(self, current: Checkpoint, delivery: Delivery) -> tuple[Checkpoint | None, Record]:
        """The earlier verdict stands. What was reported as applied is never dropped."""
        if delivery.record.get("status") == "failed":
            return None, {}

        def again() -> tuple[Checkpoint, Record]:
            try:
                return self._run(current, delivery, delivery.record.get("frugal", False))
            except (*PASSING, LogError, LeaseLostError):
                raise
            except Exception as error:
                raise LogError(f"version {delivery.version} was applied once but fails now: {error}") from error

        result: tuple[Checkpoint, Record] = self._patiently(again)
        return result

    def _first(self, current: Checkpoint, delivery: Delivery) -> tuple[Checkpoint | None, Record]:
        version, out_of_memory = delivery.version, False
        before = self._patiently(lambda: self._consumer.attempts(version))
        for attempt in range((before or 0) + 1, MAX_ATTEMPTS + 1):
            # One crash is seldom the batch's fault, and smaller chunks would round differently.
            frugal = out_of_memory or attempt == MAX_ATTEMPTS
            count = None if before is None else attempt
            outcome = self._patiently(functools.partial(self._attempt, current, delivery, frugal, count))
            if not isinstance(outcome, Exception):
                return outcome[0], outcome[1]
            if not _is_out_of_memory(outcome):
                level = logging.INFO if isinstance(outcome, RefusedError) else logging.ERROR
                logger.log(level, "Version %d failed: %r", version, outcome)
                return None, {"error": str(outcome) if isinstance(outcome, StreamAlignError) else repr(outcome)}
            out_of_memory = True
        logger.error("Version %d is given up after %d attempts", version, MAX_ATTEMPTS)
        return None, {"error": f"it ran the learner out of memory or killed it in {MAX_ATTEMPTS} attempts"}

    def _attempt(
        self, current: Checkpoint, delivery: Delivery, frugal: bool, count: int | None
    ) -> tuple[Checkpoint, Record] | Exception:
        """Returns the errors that are the entry's, and raises those that are not.

        An attempt is counted in Redis before it starts, since it may kill the process.
        """
        if count:
            self._consumer.note(attempt=f"{delivery.version}:{count}")
        try:
            return self._blaming(current, delivery, frugal)
        except (*PASSING, LogError):
            if count:
                with contextlib.suppress(redis.RedisError):
                    self._consumer.note(attempt=f"{delivery.version}:{count - 1}")
            raise

    def _blaming(self, current: Checkpoint, delivery: Delivery, frugal: bool) -> tuple[Checkpoint, Record] | Exception:
        try:
            return self._run(current, delivery, frugal)
        except (*PASSING, LogError, LeaseLostError):
            raise
        except Exception as error:
            failure = error.with_traceback(None)  # the traceback holds the activations
        engine = self._model.engine
        try:
            engine.encode(engine.backbone.blank(1))
        except Exception as error:
            raise UnfitError(repr(error)) from error
        return failure

    def _run(self, current: Checkpoint, delivery: Delivery, frugal: bool) -> tuple[Checkpoint, Record]:
        if delivery.kind not in KINDS:
            raise LogError(f"version {delivery.version} is a {delivery.kind!r} entry from a newer release; upgrade")
        try:
            entry = storage.loads(KINDS[delivery.kind], delivery.data, f"the log entry {delivery.version}")
        except storage.NewerFormatError as error:
            raise LogError(str(error)) from error
        serving = self._model.board.serving
        before = serving.predictor if serving and not delivery.is_replay else None
        new, report = self._applier.apply(current, entry, before, frugal)
        if self._model.archive:
            self._model.archive.record(entry, current, new, report)
        fields = {name: value for name, value in dataclasses.asdict(report).items() if name != "version"}
        return new, fields | ({"frugal": True} if frugal else {})


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
