"""The work of `streamalign learn`. Every image has a sample id, so the server knows what it has learned."""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from streamalign_cli import batches, terminal
from streamalign_cli.batches import Batch, Loaded
from streamalign_cli.journal import Journal
from streamalign_client import Client, Item, Model, ServerError, Update
from streamalign_data import Copies, Part, ReadError

logger = logging.getLogger(__name__)
_AHEAD = 4  # batches ahead of the learner: enough to keep it busy, and the bar honest
_ASKED_AT_ONCE, _ASKED_BYTES = 256, 4 << 20


@dataclass(frozen=True)
class Plan:
    batch_size: int
    shuffle: bool | None  # None leaves it to the kind of model
    seed: int | None
    again: bool

    def order(self, part: Part, model: Model) -> Iterable[Item]:
        if self._shuffles(model):
            return part.shuffled(self.seed or 0)
        # Neighbouring frames are near copies. Kept together, they do not vouch for each other in the threshold.
        return part.interleaved() if self.shuffle is None else part

    def requests(self, model: Model) -> int:
        """Requests in flight may overtake each other, which only a random order can allow."""
        return batches.IN_FLIGHT if self._shuffles(model) and self.seed is None else 1

    def _shuffles(self, model: Model) -> bool:
        return self.shuffle if self.shuffle is not None else self.seed is not None or not model.learning.get("good")


@dataclass
class Tally:
    learned: int = 0
    corrected: int = 0
    known: int = 0
    unreadable: int = 0
    doubled: int = 0
    failed: int = 0
    disputed: int = 0
    version: int = 0

    def __str__(self) -> str:
        counts = {
            "of them replace another label": self.corrected,
            "were learned before": self.known,
            "could not be used": self.unreadable,
            "were left out for a second label": self.doubled,
            "are in failed updates": self.failed,
            "have a label that the model disputes": self.disputed,
        }
        learned = f"Learned {self.learned} images" + (f", up to version {self.version}" if self.version else "")
        return "; ".join([learned, *(f"{count} {text}" for text, count in counts.items() if count)]) + "."


class Teaching:
    """One stream of images. `advance` hears of each, once it is dealt with."""

    def __init__(
        self, client: Client, journal: Journal | None, ids: Copies, advance: Callable[[int], None] = lambda _: None
    ) -> None:
        self._client, self._journal, self._ids, self._advance = client, journal, ids, advance
        self._tally = Tally()

    def run(self, items: Iterable[Item], plan: Plan, model: Model) -> Tally:
        images = batches.load(items, model.limits, self._skip)
        asked = batches.group(images, _ASKED_AT_ONCE, model.limits, _ASKED_BYTES)
        new = (image for some in asked for image in self._new(some, plan.again))
        stream = batches.group(new, plan.batch_size, model.limits)
        pending: deque[tuple[int, list[Item]]] = deque()
        for batch, update in batches.send(stream, self._send, self._skip, plan.requests(model)):
            pending.append((update.version, [image.item for image in batch]))
            if len(pending) > _AHEAD:
                self._collect(*pending.popleft())
        for each in pending:
            self._collect(*each)
        return self._tally

    def _new(self, images: Batch, again: bool) -> Iterator[Loaded]:
        if not (named := [(image, sample_id) for image in images if (sample_id := self._sample_id(image))]):
            return
        try:
            known = self._client.known([sample_id for _, sample_id in named], [image.item.label for image, _ in named])
        except ServerError as error:
            if error.status != 422:
                raise
            known = [False] * len(named)  # /learn names the bad label or id, and skips the known ones by itself
        for (image, sample_id), is_known in zip(named, known, strict=True):
            own_id = bool(image.item.sample_id)
            if again:
                sample_id += f"-{uuid.uuid4().hex[:8]}" if is_known and not own_id else ""
            elif is_known or (self._journal and not own_id and self._journal.has(image)):
                self._tally.known += 1
                self._advance(1)
                continue
            yield Loaded(replace(image.item, sample_id=sample_id), image.content)

    def _sample_id(self, image: Loaded) -> str | None:
        try:
            claimed = self._ids.claim(*image)
        except ReadError as error:
            if image.item.sample_id:
                logger.warning("%s", terminal.plain(error))
            else:
                logger.warning("%s. Leaving out the second; remove whichever is wrong", terminal.plain(error))
                self._tally.doubled += 1
                self._advance(1)
            return image.item.sample_id
        return image.item.sample_id or claimed

    def _send(self, batch: Batch) -> Update:
        items = [image.item for image in batch]
        return self._client.learn(
            [image.content for image in batch],
            [item.label for item in items],
            [item.sample_id or "" for item in items],
            names=[item.name for item in items],
        )

    def _collect(self, version: int, items: list[Item]) -> None:
        update, tally = self._client.wait(version), self._tally
        self._advance(len(items))
        if update.status == "failed":
            tally.failed += len(items)
            logger.error(
                "Version %d failed: %s. Send it again with: streamalign retry %d", version, update.error, version
            )
            return
        tally.version = max(tally.version, version)
        tally.learned += len(items) - len(update.skipped)
        tally.corrected += len(update.corrected)
        tally.known += len(update.skipped)
        tally.disputed += len(update.disputed)
        for warning in update.warnings:
            logger.warning("Version %d: %s", version, warning)
        for item in (items[index] for index in update.corrected):
            logger.warning("%s had another label, and is now %r (version %d)", item.location, item.label, version)
        for each in update.disputed:
            logger.warning(
                "%s is labeled %r but looks like %r (version %d)",
                items[each.index].location,
                each.label,
                each.suggestion,
                version,
            )

    def _skip(self, item: Item, reason: str) -> None:
        self._tally.unreadable += 1
        self._advance(1)
        logger.warning("Skipping %s: %s", terminal.plain(item.location), reason)
