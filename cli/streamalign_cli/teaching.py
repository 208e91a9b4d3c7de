"""The work of `streamalign learn`. Every image has a sample id, so the server knows what it has learned."""

import functools
import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from streamalign_cli import batches, terminal
from streamalign_cli.batches import Batch, Loaded
from streamalign_cli.journal import LearnedWithoutIds
from streamalign_client import Client, Item, Model, ServerError, Update
from streamalign_data import Copies, Part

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
    marked: int = 0
    known: int = 0
    withheld: int = 0
    copies: int = 0
    unreadable: int = 0
    doubled: int = 0
    failed: int = 0
    disputed: int = 0
    version: int = 0

    def __str__(self) -> str:
        counts = {
            "of them replace another label": self.corrected,
            "of them have marks": self.marked,
            "were learned before": self.known,
            "stay out since they were erased, retracted or relabeled": self.withheld,
            "are copies of another file": self.copies,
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
        self,
        client: Client,
        earlier: LearnedWithoutIds,
        copies: Copies,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._client, self._earlier, self._copies, self._advance = client, earlier, copies, advance
        self._tally = Tally()

    def run(self, items: Iterable[Item], plan: Plan, model: Model) -> Tally:
        images = batches.load(items, model.limits, self._skip)
        asked = batches.group(images, _ASKED_AT_ONCE, model.limits, _ASKED_BYTES)
        new = (image for some in asked for image in self._new(some, plan.again))
        stream = batches.group(new, plan.batch_size, model.limits)
        send = functools.partial(self._send, again=plan.again)
        pending: deque[tuple[int, Batch]] = deque()
        for batch, update in batches.send(stream, send, self._skip, plan.requests(model)):
            pending.append((update.version, [image._replace(content=b"") for image in batch]))
            if len(pending) > _AHEAD:
                self._collect(*pending.popleft())
        for each in pending:
            self._collect(*each)
        return self._tally

    def _new(self, images: Batch, again: bool) -> Iterator[Loaded]:
        firsts = [(image, sample_id) for image in images if (sample_id := self._sample_id(image))]
        known = [False] * len(firsts)
        try:
            if firsts and not again:
                known = self._client.known([each for _, each in firsts], [image.item.label for image, _ in firsts])
        except ServerError as error:
            if error.status != 422:  # /learn names the bad label or id, and skips the known ones by itself
                raise
        for (image, sample_id), is_known in zip(firsts, known, strict=True):
            if is_known or (not again and image in self._earlier):
                self._tally.known += 1
                self._advance(1)
            else:
                yield image._replace(item=replace(image.item, sample_id=sample_id))

    def _sample_id(self, image: Loaded) -> str | None:
        """None for a copy. One file is one sample, unless a manifest gives it several ids."""
        item, digest = image.item, image.digest
        if not (first := self._copies.earlier(item, digest)):
            return item.sample_id or digest
        location, label = first
        if label != item.label:
            both = f"{location} is {label!r}, and {item.location} is {item.label!r}"
            advice = "" if item.sample_id else ". Leaving out the second; remove whichever is wrong"
            logger.warning("One image has two labels: %s%s", terminal.plain(both), advice)
        if not item.sample_id:
            self._tally.doubled += label != item.label
            self._tally.copies += label == item.label
            self._advance(1)
        return item.sample_id

    def _send(self, batch: Batch, again: bool) -> Update:
        items = [image.item for image in batch]
        return self._client.learn(
            [batches.cut(image) for image in batch],
            [item.label for item in items],
            [f"{item.sample_id}-{uuid.uuid4().hex[:8]}" if again else item.sample_id or "" for item in items],
            names=[item.name for item in items],
            again=again,
        )

    def _collect(self, version: int, sent: Batch) -> None:
        update, tally, items = self._client.wait(version), self._tally, [image.item for image in sent]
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
        tally.marked += sum(bool(image.marks) for at, image in enumerate(sent) if at not in update.skipped)
        tally.known += len(update.skipped) - len(update.withheld)
        tally.withheld += len(update.withheld)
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


def good_classes(client: Client, model: Model) -> list[str]:
    """An inspection model's classes of sound parts, under every name that they have."""
    good = model.inspection["good"] if model.inspection else []
    spellings = [(each.label, *each.aliases) for each in client.classes()] if good else []
    return [*dict.fromkeys([*good, *(name for each in spellings if set(each) & set(good) for name in each)])]
