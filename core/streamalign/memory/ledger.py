"""The memory's statistics together with its latest samples, so that those can be taken back exactly.

`total` is always `settled` plus the pages, added batch by batch. Any edit changes the pages and adds them up again.

Solving costs far more than one label is worth. So the last few small batches are `late`: the memory takes them into its
class means at once, and into its covariance and calibration at the next anchor. Which are late follows from the
batches alone, so a corrected ledger is still the one that never saw the mistake.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamalign.memory.sample_ids import among, given_id, given_key, no_keys
from streamalign.memory.statistics import Statistics
from streamalign.storage import Texts
from streamalign.tensors import grown, rank_in_class

_PAGE_ROWS = 256  # an update copies one page, not the whole window
_ANCHOR_EVERY, _FIRST_ANCHOR, _SMALL_BATCH = 32, 512, 4  # in samples


@dataclass(frozen=True)
class Page:
    """Whole batches, a row for each sample."""

    serials: Tensor  # a sample's position in the stream
    versions: Tensor
    class_ids: Tensor
    keys: Tensor  # of the sample ids
    features: Tensor
    ids: Texts = field(default_factory=Texts)
    names: Texts = field(default_factory=Texts)  # "" without one
    times: Tensor = field(default_factory=lambda: torch.zeros(0))  # Unix seconds; 0 without one
    digests: Tensor = field(default_factory=lambda: torch.zeros(0))  # of the pixels; 0 without one
    colours: Tensor = field(default_factory=lambda: torch.zeros(0))  # [N, COLOURS]; [N, 0] without `colour`

    def __post_init__(self) -> None:
        """Format 1 has the first five columns only, and a key of 0 for a sample with no id."""
        if self.colours.dim() == 1:
            vars(self).update(colours=torch.zeros(len(self), 0, dtype=torch.float16))
        if len(self.ids) < len(self):
            rows = zip(self.keys.tolist(), self.versions.tolist(), self.serials.tolist(), strict=True)
            keys, zeros = [key or given_key(version, serial) for key, version, serial in rows], 0 * self.serials
            vars(self).update(
                keys=torch.tensor(keys),
                ids=Texts(map(given_id, keys)),
                names=Texts([""] * len(self)),
                times=zeros.double(),
                digests=zeros,
            )

    def __len__(self) -> int:
        return len(self.serials)

    def __getitem__(self, rows: Tensor) -> "Page":
        """`rows` is a mask. A page that keeps every row stays the same object, so it need not be sent again."""
        if rows.all():
            return self
        mask = rows.tolist()
        parts: list[Any] = [
            Texts(itertools.compress(each, mask)) if isinstance(each, Texts) else each[rows] for each in self._columns()
        ]
        return Page(*parts)

    @staticmethod
    def join(pages: Iterable["Page"]) -> "Page":
        columns = zip(*(page._columns() for page in pages), strict=True)
        parts: list[Any] = [
            Texts(itertools.chain(*each)) if isinstance(each[0], Texts) else torch.cat(each) for each in columns
        ]
        return Page(*parts)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal pages. One row's features tell a page from itself relearned with another encoder."""
        encoding = (self.features[:1], self.colours[:1])
        parts = (self.serials, self.versions, self.class_ids, self.keys, self.times, self.digests, *encoding)
        return hashlib.sha256(b"".join(part.numpy().tobytes() for part in parts)).hexdigest()[:32]

    def _columns(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]


class Rows(NamedTuple):
    """Some samples, the oldest first."""

    features: Tensor
    class_ids: Tensor
    ages: Tensor  # how many later ones each one's class has
    serials: Tensor
    colours: Tensor


@dataclass(frozen=True)
class Ledger:
    settled: Statistics
    total: Statistics
    pages: tuple[Page, ...] = ()
    late: int = 0  # rows
    anchor: Statistics | None = None  # the total before them

    def added(self, batch: Page, cap: int, window: int) -> "Ledger":
        if self.pages and len(self.pages[-1]) < min(_PAGE_ROWS, window):
            pages = [*self.pages[:-1], Page.join([self.pages[-1], batch])]
        else:
            pages = [*self.pages, batch]
        settled, rows = self.settled, sum(map(len, pages))
        while rows - len(pages[0]) >= window:
            rows -= len(pages[0])
            settled = _fold(settled, [pages.pop(0)], cap)
        new = self._advanced(batch, cap)
        return replace(new, pages=tuple(pages)) if settled is self.settled else Ledger(settled, new.total, tuple(pages))

    def edited(self, edit: Callable[[Page], Page], cap: int, settled: Statistics | None = None) -> "Ledger":
        settled = settled or self.settled
        pages = tuple(page for page in map(edit, self.pages) if len(page))
        versions, classes = Ledger(settled, settled, pages).column(lambda page: page.versions), len(self.total.seen)
        early, last = _cut(pages, int((versions > versions[-_ANCHOR_EVERY - 1 :][:1]).sum()) if len(versions) else 0)
        ledger = Ledger(settled, _fold(settled, early, cap).padded(classes), pages)
        for batch in [last[last.versions == each] for each in last.versions.unique_consecutive()] if last else ():
            ledger = ledger._advanced(batch, cap)
        return ledger

    def at_anchor(self) -> tuple["Ledger", Page | None]:
        """The ledger without its late rows, and those."""
        early, late = _cut(self.pages, self.late)
        return Ledger(self.settled, self.anchor or self.total, early), late

    def column(self, pick: Callable[[Page], Tensor]) -> Tensor:
        return torch.cat([*map(pick, self.pages)]) if self.pages else no_keys()

    def find(self, keys: Sequence[int]) -> dict[int, int]:
        """Class ids by key."""
        if not keys:
            return {}
        known, class_ids = self.column(lambda page: page.keys), self.column(lambda page: page.class_ids)
        rows = among(known, keys)
        return dict(zip(known[rows].tolist(), class_ids[rows].tolist(), strict=True))

    def latest(self, count: int, allowed: Tensor | None = None) -> Rows:
        """Up to `count` of the allowed rows, the classes taking turns with their latest."""
        class_ids = self.column(lambda page: page.class_ids).numpy()
        newest_first = (np.arange(len(class_ids)) if allowed is None else np.flatnonzero(allowed.numpy()))[::-1]
        ages = rank_in_class(torch.from_numpy(class_ids[newest_first])).numpy()
        chosen = np.sort(ages.argsort(stable=True)[:count])[::-1]
        rows, starts = newest_first[chosen], np.cumsum([0, *map(len, self.pages)])
        features = torch.empty(len(rows), self.total.means.shape[1])
        colours = torch.empty(len(rows), self.pages[0].colours.shape[1] if self.pages else 0, dtype=torch.float16)
        spans = itertools.pairwise(rows.searchsorted(starts))
        for page, start, (first, end) in zip(self.pages, starts, spans, strict=False):
            if first < end:
                features.numpy()[first:end] = page.features.numpy()[rows[first:end] - start]
                colours.numpy()[first:end] = page.colours.numpy()[rows[first:end] - start]
        serials = self.column(lambda page: page.serials).numpy()[rows]
        ids, later, numbers = map(torch.from_numpy, (class_ids[rows], ages[chosen], serials))
        return Rows(features, ids, later, numbers, colours)

    def backdated(self, versions: int) -> "Ledger":
        return replace(self, pages=tuple(replace(page, versions=page.versions - versions) for page in self.pages))

    def _advanced(self, batch: Page, cap: int) -> "Ledger":
        """With the batch in its statistics, and the same pages."""
        total = self.total.added(batch.features, batch.class_ids, cap, batch.colours)
        is_late = (
            len(batch) <= _SMALL_BATCH
            and (before := int(self.total.seen.sum())) >= _FIRST_ANCHOR
            and before % _ANCHOR_EVERY + len(batch) < _ANCHOR_EVERY
            and bool((grown(self.total.seen, len(total.seen))[batch.class_ids] > 1).all())
        )
        if is_late:
            return Ledger(self.settled, total, self.pages, self.late + len(batch), self.anchor or self.total)
        return Ledger(self.settled, total, self.pages)


def _cut(pages: tuple[Page, ...], count: int) -> tuple[tuple[Page, ...], Page | None]:
    """All but the last `count` rows, and those."""
    early, late = list(pages), list[Page]()
    while count:
        page = early.pop()
        goes = torch.arange(len(page)) >= len(page) - count
        late.insert(0, page[goes])
        early += [] if goes.all() else [page[~goes]]
        count -= len(late[0])
    return tuple(early), Page.join(late) if late else None


def _fold(statistics: Statistics, pages: Iterable[Page], cap: int) -> Statistics:
    for page in pages:
        most = float(statistics.counts.max()) if len(statistics.counts) else 0
        # Below the cap nothing fades, so the batches' borders make no difference.
        sizes = (
            [len(page)] if most + len(page) <= cap else page.versions.unique_consecutive(return_counts=True)[1].tolist()
        )
        parts = (each.split(sizes) for each in (page.features, page.class_ids, page.colours))
        for features, class_ids, colours in zip(*parts, strict=True):
            statistics = statistics.added(features, class_ids, cap, colours)
    return statistics
