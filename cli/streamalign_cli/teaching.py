"""The work of `streamalign learn`. Every image has a sample id, so the server knows what it has learned."""

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from streamalign.errors import InputError
from streamalign_cli import batches, terminal
from streamalign_cli.batches import Batch, Loaded
from streamalign_cli.journal import LearnedWithoutIds
from streamalign_client import Client, Item, Model, ServerError, Standing, Update
from streamalign_data import Copies, Part

logger = logging.getLogger(__name__)
_AHEAD = 4  # batches ahead of the learner: enough to keep it busy, and the bar honest
_ASKED_AT_ONCE, _ASKED_BYTES = 256, 4 << 20
_NEW = Standing(known=False, withheld=False, taught=False, lacks_image=False)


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
    resent: int = 0
    remarked: int = 0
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
            "of them were sent since the server lacked their image": self.resent,
            "of them got new marks": self.remarked,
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
        self._tally, self._withheld = Tally(), list[Item]()

    def run(self, items: Iterable[Item], plan: Plan, model: Model) -> Tally:
        """The server's `again` would also double a known file, so only what it has withheld is sent that way."""
        asked = batches.group(batches.load(items, model.limits, self._skip), _ASKED_AT_ONCE, model.limits, _ASKED_BYTES)
        self._send((image for some in asked for image in self._wanted(some)), plan, model, again=False)
        if plan.again:
            self._advance(-len(withheld := self._withheld))
            self._withheld = []
            self._send(batches.load(withheld, model.limits, self._skip), plan, model, again=True)
        elif self._withheld:
            files = terminal.plain(terminal.some([item.location for item in self._withheld]))
            logger.warning("A correction holds against %s. To undo it, run `learn` with --again", files)
        self._tally.withheld = len(self._withheld)
        return self._tally

    def _send(self, images: Iterable[Loaded], plan: Plan, model: Model, again: bool) -> None:
        stream = batches.group(images, plan.batch_size, model.limits)
        send = functools.partial(teach, self._client, again=again)
        pending: deque[tuple[int, Batch]] = deque()
        for batch, update in batches.send(stream, send, self._skip, plan.requests(model)):
            pending.append((update.version, [image._replace(content=b"") for image in batch]))
            if len(pending) > _AHEAD:
                self._collect(*pending.popleft())
        for each in pending:
            self._collect(*each)

    def _wanted(self, images: Batch) -> Iterator[Loaded]:
        """Those that the model lacks, or has without their image or their latest marks."""
        firsts = [(image, sample_id) for image in images if (sample_id := self._sample_id(image))]
        try:
            found = self._client.standing([each for _, each in firsts], [image.item.label for image, _ in firsts])
        except ServerError as error:
            if error.status != 422:  # /learn names the bad label or id, and skips the known ones by itself
                raise
            found = [_NEW] * len(firsts)
        for (image, sample_id), standing in zip(firsts, found, strict=True):
            item = replace(image.item, sample_id=sample_id)
            self._tally.resent += standing.lacks_image
            lacks_marks = standing.known and not standing.withheld and _has_new_marks(image, standing)
            self._tally.remarked += lacks_marks
            if standing.lacks_image or lacks_marks or not (standing.known or image in self._earlier):
                yield image._replace(item=item, marks=image.marks if lacks_marks or not standing.known else None)
                continue
            self._advance(1)
            if standing.withheld:
                self._withheld.append(item)
            else:
                self._tally.known += 1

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
        self._withheld += [items[index] for index in update.withheld]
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
        batches.warn_skipped(item, reason)


def _has_new_marks(image: Loaded, standing: Standing) -> bool:
    """Marks that the model has may be corrections, which only a change to the label file overrules."""
    if not (image.marks and standing.learned_marks):
        return bool(image.marks) and not standing.marked
    from streamalign.marks import check_marks, marks_digest  # slow to import

    try:
        return marks_digest(check_marks([image.marks], 1)[0]) != standing.learned_marks
    except InputError:  # /learn names what is wrong with them
        return True


def good_classes(client: Client, model: Model) -> list[str]:
    """An inspection model's classes of sound parts, under every name that they have."""
    good = model.inspection["good"] if model.inspection else []
    spellings = [(each.label, *each.aliases) for each in client.classes()] if good else []
    return [*dict.fromkeys([*good, *(name for each in spellings if set(each) & set(good) for name in each)])]


def teach(client: Client, batch: Batch, again: bool) -> Update:
    items = [image.item for image in batch]
    return client.learn(
        [image.content for image in batch],
        [item.label for item in items],
        [image.sample_id for image in batch],
        names=[item.name for item in items],
        crops=[image.crop for image in batch],
        marks=[image.marks for image in batch],
        again=again,
    )
