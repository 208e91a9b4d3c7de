"""Applies one entry whole or not at all, and decides when it has failed for good.

A fault that is not the entry's is raised, and the whole attempt is made again once it has passed.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace

import redis
import torch

from streamalign.encoder.pacing import saving_memory
from streamalign.errors import RefusedError, StreamAlignError
from streamalign.model import changes
from streamalign.model.predictor import Predictor
from streamalign.storage import NewerFormatError
from streamalign_server.errors import ConflictError, LeaseLostError, LogError, UnavailableError, UnfitError
from streamalign_server.store.checkpoints import Checkpoint, Relearning
from streamalign_server.store.consumer import Consumer, Delivery, Outcome
from streamalign_server.store.entries import Learn
from streamalign_server.store.published import ACCURACY_SAMPLES, Published
from streamalign_server.store.reports import ITEMS_SHOWN, Record
from streamalign_server.store.stored import Store
from streamalign_server.writer import keeping, preconditions
from streamalign_server.writer.apply import Applier
from streamalign_server.writer.reading import Ahead, ImageReader

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
LOW_MEMORY = "frugal"  # as stored in the report of an entry that ran one image at a time
PASSING = (redis.RedisError, OSError, UnfitError, UnavailableError)
LASTING = (LogError, NewerFormatError)
_GIVEN_UP = f"it ran the learner out of memory or killed it in {MAX_ATTEMPTS} attempts"

Result = tuple[Checkpoint | None, Record]  # None: the entry failed
AddFiles = Callable[[dict[str, bytes], int], None]  # stores, by digest, the files that a version has made


class Attempts:
    def __init__(
        self, store: Store, consumer: Consumer, applier: Applier, reader: ImageReader, add: AddFiles, keep: str
    ) -> None:
        self._store, self._consumer, self._applier, self._add, self._keep = store, consumer, applier, add, keep
        self._ahead = Ahead(store.log, reader)

    def apply(self, old: Checkpoint, delivery: Delivery, before: Predictor | None) -> tuple[Checkpoint, Outcome]:
        done, fields = self._replay(old, delivery) if delivery.is_replay else self._first(old, delivery, before)
        record: Record = delivery.record | fields | {"status": "applied" if done else "failed"}
        new = (
            _with_report(old, done, record)
            if done
            else replace(old, state=replace(old.state, version=delivery.version))
        )
        kept = delivery.data if not done and delivery.kind == "learn" else None
        return replace(new, accepted=record.get("accepted")), Outcome(delivery.version, delivery.size, record, kept)

    def relearn(self, current: Checkpoint, progress: Relearning, count: int) -> Relearning | str:
        """One step further, or why it cannot go on."""
        with self._consumer.attempting(f"relearn {progress.since} {len(progress.done)}") as crashes:
            for attempt in range(crashes + 1, MAX_ATTEMPTS + 1):
                if low_memory := attempt > crashes + 1 or attempt == MAX_ATTEMPTS:
                    logger.warning("A step of relearning has failed before, and takes one image at a time")
                try:
                    with saving_memory(low_memory):
                        return self._applier.relearner.advanced(progress, current.state, count)
                except Exception as error:
                    failure = self._own(error, current)
                if not is_out_of_memory(failure):
                    logger.error("Relearning failed: %r", failure)
                    return _in_words(failure)
        return _GIVEN_UP

    def _replay(self, old: Checkpoint, delivery: Delivery) -> Result:
        """The earlier outcome and report stand. What was reported as applied is never dropped."""
        if delivery.record.get("status") == "failed":
            return None, {}
        low_memory = delivery.record.get(LOW_MEMORY, False)
        result = self._try(old, delivery, None, low_memory, alone=low_memory)
        if isinstance(result, Exception) and is_out_of_memory(result):
            # A shared pass needs more than the first run did.
            result = self._try(old, delivery, None, low_memory, alone=True)
        if isinstance(result, Exception):
            raise LogError(f"version {delivery.version} was applied once but fails now: {result}")
        return result[0], {}

    def _first(self, old: Checkpoint, delivery: Delivery, before: Predictor | None) -> Result:
        with self._consumer.attempting(delivery.version) as crashes:
            for attempt in range(crashes + 1, MAX_ATTEMPTS + 1):
                # One crash is seldom the batch's fault, and smaller chunks would round differently.
                low_memory = attempt > crashes + 1 or attempt == MAX_ATTEMPTS
                result = self._try(old, delivery, before, low_memory, alone=attempt > 1)
                if not isinstance(result, Exception):
                    return result
                if not is_out_of_memory(result):
                    level = logging.INFO if isinstance(result, RefusedError) else logging.ERROR
                    logger.log(level, "Version %d failed: %r", delivery.version, result)
                    code = {"code": result.code} if isinstance(result, ConflictError) else {}
                    return None, {"error": _in_words(result)} | code
        logger.error("Version %d is given up after %d attempts", delivery.version, MAX_ATTEMPTS)
        return None, {"error": _GIVEN_UP}

    def _try(
        self, old: Checkpoint, delivery: Delivery, before: Predictor | None, low_memory: bool, alone: bool
    ) -> Result | Exception:
        """Entries may share a trunk pass and a solve. One that is tried `alone` has its own, and answers for both."""
        engines, files = self._applier.engines, dict[str, bytes]()
        keep = delivery.record.get("kept", self._keep)  # a replay keeps what its first run kept
        try:
            engine = engines(old.setup)
            prepared = self._ahead.take(delivery, engine.framing)
            if not delivery.is_replay:
                preconditions.check(old, prepared.change, delivery.record.get("if_version"))
            change = prepared.change if alone else self._ahead.encoded(prepared, engine)
            if isinstance(change, Learn):
                change, files = keeping.with_kept(change, prepared.pixels, keep, bool(engine.config.region))
            with saving_memory(low_memory):
                new, report = self._applier.apply(old, change, before, delivery.is_old)
                if (alone or new.setup != old.setup) and not delivery.is_replay:
                    engines(new.setup).predictor(Published.of(new, engines(new.setup)).solution)
        except Exception as error:
            return self._own(error, old)
        # What goes wrong from here on is no fault of the entry's.
        if files:
            self._add(files, delivery.version)
        if isinstance(change, changes.Erase | changes.Delete) and not delivery.is_replay:
            ids = getattr(change, "sample_ids", ())
            known = {*map(changes.Erase.unknown, keeping.drop_waiting(self._store, old.state, new.state, ids))}
            warnings = (each for each in report.warnings if each not in known)
            report = replace(report, warnings=(*warnings, *keeping.shared_files(old.state, new.state, ids)))
        how = ({"kept": keep} if isinstance(change, Learn) else {}) | ({LOW_MEMORY: True} if low_memory else {})
        return new, asdict(report) | _details(old, change, delivery.record) | how

    def _own(self, error: Exception, current: Checkpoint) -> Exception:
        """Returns an error that is the work's own, and raises the others."""
        if isinstance(error, (*PASSING, *LASTING, LeaseLostError)):
            raise error
        failure, engine = error.with_traceback(None), self._applier.engines(current.setup)  # it holds the activations
        try:
            engine.encode(engine.backbone.blank(1))
        except Exception as blank_error:
            raise UnfitError(repr(blank_error)) from blank_error
        return failure


def _in_words(error: Exception) -> str:
    return str(error) if isinstance(error, StreamAlignError) else repr(error)


def _details(old: Checkpoint, change: changes.Change, record: Record) -> Record:
    """Only the writer knows which labels a relabel replaces."""
    if not isinstance(change, changes.Relabel):
        return {}
    known = old.state.resolve(change.sample_ids[:ITEMS_SHOWN])
    earlier = [old.state.classes.label(each.class_id) for each in known if each]
    return {"details": record.get("details", {}) | {"from": earlier}}


def _with_report(old: Checkpoint, new: Checkpoint, record: Record) -> Checkpoint:
    """A new snapshot's time and the running accuracy come from the report, so that a replay gives the same."""
    timed = (
        replace(each, time=record.get("accepted")) if each.version == new.version else each for each in new.snapshots
    )
    new = replace(new, snapshots=tuple(timed))
    if (accuracy := record.get("accuracy_before")) is None:
        return new
    share = min(1.0, (new.state.serial - old.state.serial) / min(new.state.serial, ACCURACY_SAMPLES))
    earlier = accuracy if old.recent_accuracy is None else old.recent_accuracy
    return replace(new, recent_accuracy=share * accuracy + (1 - share) * earlier)


def is_out_of_memory(error: Exception) -> bool:
    texts = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in texts)
