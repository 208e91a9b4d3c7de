"""The work of `streamalign learn`."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from streamalign_cli import batches, terminal
from streamalign_cli.journal import Journal
from streamalign_client import Client, Item, ReadError, ServerError, Update

logger = logging.getLogger(__name__)
_IN_FLIGHT = 4  # batches ahead of the learner: enough to keep it busy, and the bar honest


class Teaching:
    def __init__(self, client: Client, journal: Journal, advance: Callable[[int], None]) -> None:
        self._client, self._journal, self._advance = client, journal, advance
        self._pending: deque[tuple[int, Sequence[Item]]] = deque()
        self.learned = self.known = self.unreadable = self.failed = self.disputed = self.version = 0

    def run(self, items: Sequence[Item], batch_size: int, limits: dict[str, int], again: bool) -> None:
        for key, batch in self._journal.unconfirmed().items():
            self._resend(key, batch)
        usable = (item for batch in batches.cut(items, _path, 1, limits, self._skip) for item in batch)
        for batch in batches.cut(usable if again else self._new(usable), _path, batch_size, limits, self._skip):
            if sent := batches.send_readable(
                batch, _path, lambda part: self._send(self._journal.plan(part), part), self._skip
            ):
                self._pending.append((sent[1].version, sent[0]))
            while len(self._pending) > _IN_FLIGHT:
                self._collect()
        while self._pending:
            self._collect()

    def summary(self) -> str:
        counts = {
            "were learned before": self.known,
            "could not be used": self.unreadable,
            "are in failed updates": self.failed,
            "have a label that the model disputes": self.disputed,
        }
        learned = f"Learned {self.learned} images" + (f", up to version {self.version}" if self.version else "")
        return "; ".join([learned, *(f"{count} {text}" for text, count in counts.items() if count)]) + "."

    def _new(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if self._journal.has(item):
                self.known += 1
                self._advance(1)
            else:
                yield item

    def _send(self, key: str, batch: Sequence[Item]) -> Update:
        sample_ids = [item.sample_id for item in batch if item.sample_id] or None
        try:
            update = self._client.learn(
                [*map(_path, batch)], [item.label for item in batch], sample_ids, idempotency_key=key
            )
        except ServerError as error:
            if _is_refusal(error):
                self._journal.forget(key)
            raise
        self._journal.confirm(key, update.version)
        return update

    def _resend(self, key: str, batch: Sequence[Item]) -> None:
        """The last run was cut off before it heard whether this batch arrived."""
        try:
            self.version = self._client.wait(self._send(key, batch).version).version
        except ServerError as error:
            if error.code == "idempotency_key_reused":  # it did arrive, and a file has changed since
                self._journal.confirm(key, 0)
            elif not _is_refusal(error):
                raise
        except ReadError as error:
            logger.warning("Cannot tell whether an interrupted batch of %d images arrived: %s", len(batch), error)
            self._journal.forget(key)

    def _collect(self) -> None:
        version, batch = self._pending.popleft()
        update = self._client.wait(version)
        self._advance(len(batch))
        if update.status == "failed":
            self.failed += len(batch)
            logger.error(
                "Version %d failed: %s. Send it again with: streamalign retry %d", version, update.error, version
            )
            return
        self.version = version
        self.learned += len(batch) - len(update.skipped)
        self.known += len(update.skipped)
        self.disputed += len(update.disputed)
        for warning in update.warnings:
            logger.warning("Version %d: %s", version, warning)
        for each in update.disputed:
            logger.warning(
                "%s is labeled %r but looks like %r (version %d)",
                batch[each.index].path,
                each.label,
                each.suggestion,
                version,
            )

    def _skip(self, path: Path, reason: str) -> None:
        self.unreadable += 1
        self._advance(1)
        logger.warning("Skipping %s: %s", terminal.plain(path), reason)


def _is_refusal(error: ServerError) -> bool:
    """The batch itself is unacceptable, to the server or to a proxy, so it never arrived."""
    return bool(error.errors) or error.status == 413


def _path(item: Item) -> Path:
    return item.path
