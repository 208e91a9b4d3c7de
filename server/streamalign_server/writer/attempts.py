"""Applies one entry whole or not at all, and decides when it has failed for good.

A fault that is not the entry's is raised, and the whole attempt is made again once it has passed.
"""

import logging
import sqlite3
from dataclasses import asdict, replace

import redis
import torch

from streamalign.encoder.pacing import frugally
from streamalign.errors import RefusedError, StreamAlignError
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor
from streamalign.storage import NewerFormatError
from streamalign_server.errors import LeaseLostError, LogError, UnfitError
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.consumer import Consumer, Delivery, Outcome
from streamalign_server.store.log import Record
from streamalign_server.store.published import ACCURACY_SAMPLES, Published
from streamalign_server.store.stored import Store
from streamalign_server.writer.ahead import Ahead, Prepared
from streamalign_server.writer.apply import apply

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
PASSING = (redis.RedisError, OSError, sqlite3.OperationalError, UnfitError)
LASTING = (LogError, NewerFormatError)

Verdict = tuple[tuple[Prepared, Checkpoint] | None, Record]  # None: the entry failed


class Attempts:
    def __init__(self, engine: Engine, store: Store, consumer: Consumer) -> None:
        self._engine, self._store, self._consumer = engine, store, consumer
        self._ahead = Ahead(engine, store)

    def apply(self, old: Checkpoint, delivery: Delivery, before: Predictor | None) -> tuple[Checkpoint, Outcome]:
        done, fields = self._replay(old, delivery) if delivery.is_replay else self._first(old, delivery, before)
        record: Record = delivery.record | fields | {"status": "applied" if done else "failed"}
        prepared, new = done or (None, replace(old, state=replace(old.state, version=delivery.version)))
        new = replace(_with_report(old, new, record) if done else new, accepted=record.get("accepted"))
        # What goes wrong from here on is no fault of the entry's.
        thumbnails, pngs = prepared.pictures.result() if prepared and prepared.pictures else ({}, [])
        if self._store.archive:
            self._store.archive.record(
                prepared.change if prepared else None, old.state, new.state, new.accepted or 0, pngs
            )
        self._store.thumbnails.follow(old.state.ledger.pages, new.state.ledger.pages, thumbnails)
        kept = delivery.data if not done and delivery.kind == "learn" else None
        return new, Outcome(delivery.version, len(delivery.data), record, kept)

    def _replay(self, old: Checkpoint, delivery: Delivery) -> Verdict:
        """The earlier verdict and report stand. What was reported as applied is never dropped."""
        if delivery.record.get("status") == "failed":
            return None, {}
        frugal = delivery.record.get("frugal", False)
        result = self._try(old, delivery, None, frugal, alone=frugal)
        if isinstance(result, Exception) and is_out_of_memory(result):
            # A shared pass needs more than the first run did.
            result = self._try(old, delivery, None, frugal, alone=True)
        if isinstance(result, Exception):
            raise LogError(f"version {delivery.version} was applied once but fails now: {result}")
        return result[0], {}

    def _first(self, old: Checkpoint, delivery: Delivery, before: Predictor | None) -> Verdict:
        with self._consumer.attempting(delivery.version) as crashes:
            for attempt in range(crashes + 1, MAX_ATTEMPTS + 1):
                # One crash is seldom the batch's fault, and smaller chunks would round differently.
                frugal = attempt > crashes + 1 or attempt == MAX_ATTEMPTS
                result = self._try(old, delivery, before, frugal, alone=attempt > 1)
                if not isinstance(result, Exception):
                    return result
                if not is_out_of_memory(result):
                    level = logging.INFO if isinstance(result, RefusedError) else logging.ERROR
                    logger.log(level, "Version %d failed: %r", delivery.version, result)
                    return None, {"error": str(result) if isinstance(result, StreamAlignError) else repr(result)}
        logger.error("Version %d is given up after %d attempts", delivery.version, MAX_ATTEMPTS)
        return None, {"error": f"it ran the learner out of memory or killed it in {MAX_ATTEMPTS} attempts"}

    def _try(
        self, old: Checkpoint, delivery: Delivery, before: Predictor | None, frugal: bool, alone: bool
    ) -> Verdict | Exception:
        """Returns the errors that are the entry's, and raises those that are not.

        Entries may share a trunk pass and a solve. One that is tried `alone` has its own, and answers for both.
        """
        try:
            prepared = self._ahead.take(delivery)
            change = prepared.change if alone else self._ahead.encoded(prepared)
            with frugally(frugal):
                new, report = apply(old, change, self._engine, self._store.saves, before)
                if alone and not delivery.is_replay:
                    self._engine.predictor(Published.of(new, self._engine).solution)
            return (prepared, new), asdict(report) | ({"frugal": True} if frugal else {})
        except (*PASSING, *LASTING, LeaseLostError):
            raise
        except Exception as error:
            failure = error.with_traceback(None)  # the traceback holds the activations
        try:
            self._engine.encode(self._engine.backbone.blank(1))
        except Exception as error:
            raise UnfitError(repr(error)) from error
        return failure


def _with_report(old: Checkpoint, new: Checkpoint, record: Record) -> Checkpoint:
    """A new snapshot's time and the running accuracy come from the report, so that a replay gives the same."""
    timed = (
        replace(each, time=record.get("accepted")) if each.version == new.version else each for each in new.snapshots
    )
    new = replace(new, snapshots=tuple(timed))
    if (accuracy := record.get("accuracy_before")) is None:
        return new
    share = min(1.0, (new.state.serial - old.state.serial) / min(new.state.serial, ACCURACY_SAMPLES))
    return replace(
        new,
        recent_accuracy=share * accuracy
        + (1 - share) * (accuracy if old.recent_accuracy is None else old.recent_accuracy),
    )


def is_out_of_memory(error: Exception) -> bool:
    texts = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in texts)
