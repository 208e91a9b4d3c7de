"""The memory's statistics together with its latest samples, so that those can be taken back exactly.

`total` is always `settled` plus the pages, added batch by batch. Any edit changes the pages and adds them up again.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.memory.statistics import Statistics
from streamalign.tensors import rank_in_class

_PAGE_ROWS = 256  # an update copies one page, not the whole window


@dataclass(frozen=True)
class Page:
    """Whole batches, a row for each sample."""

    serials: Tensor  # a sample's position in the stream
    versions: Tensor
    class_ids: Tensor
    keys: Tensor  # hash of the sample id; 0 without one
    features: Tensor

    def __len__(self) -> int:
        return len(self.serials)

    def __getitem__(self, rows: Tensor) -> "Page":
        return Page(*(column[rows] for column in vars(self).values()))

    @staticmethod
    def join(pages: Iterable["Page"]) -> "Page":
        return Page(*map(torch.cat, zip(*(vars(page).values() for page in pages), strict=True)))


@dataclass(frozen=True)
class Ledger:
    settled: Statistics
    total: Statistics
    pages: tuple[Page, ...] = ()

    def added(self, batch: Page, cap: int, window: int) -> "Ledger":
        if self.pages and len(self.pages[-1]) < min(_PAGE_ROWS, window):
            pages = [*self.pages[:-1], Page.join([self.pages[-1], batch])]
        else:
            pages = [*self.pages, batch]
        settled, rows = self.settled, sum(map(len, pages))
        while rows - len(pages[0]) >= window:
            rows -= len(pages[0])
            settled = _fold(settled, [pages.pop(0)], cap)
        return Ledger(settled, self.total.added(batch.features, batch.class_ids, cap), tuple(pages))

    def edited(self, edit: Callable[[Page], Page], cap: int, settled: Statistics | None = None) -> "Ledger":
        settled = settled or self.settled
        pages = tuple(page for page in map(edit, self.pages) if len(page))
        return Ledger(settled, _fold(settled, pages, cap).padded(len(self.total.seen)), pages)

    def column(self, pick: Callable[[Page], Tensor]) -> Tensor:
        return torch.cat([torch.zeros(0, dtype=torch.int64), *map(pick, self.pages)])

    def latest(self, count: int, allowed: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Up to `count` of the allowed rows, the classes taking turns with their latest.

        Returns features, class ids, and for each row how many later ones its class has.
        """
        class_ids = self.column(lambda page: page.class_ids)
        newest_first = (torch.arange(len(class_ids)) if allowed is None else allowed.nonzero()[:, 0]).flip(0)
        ages = rank_in_class(class_ids[newest_first])
        chosen = ages.argsort(stable=True)[:count].sort(descending=True).values
        rows, starts = newest_first[chosen], torch.tensor([0, *map(len, self.pages)]).cumsum(0)
        parts = rows.tensor_split(torch.searchsorted(rows, starts[1:-1]))
        picked = [page.features[part - start] for page, part, start in zip(self.pages, parts, starts, strict=False)]
        return torch.cat([self.total.means[:0].float(), *picked]), class_ids[rows], ages[chosen]

    def backdated(self, versions: int) -> "Ledger":
        return replace(self, pages=tuple(replace(page, versions=page.versions - versions) for page in self.pages))


def _fold(statistics: Statistics, pages: Iterable[Page], cap: int) -> Statistics:
    for page in pages:
        most = float(statistics.counts.max()) if len(statistics.counts) else 0
        # Below the cap nothing fades, so the batches' borders make no difference.
        sizes = (
            [len(page)] if most + len(page) <= cap else page.versions.unique_consecutive(return_counts=True)[1].tolist()
        )
        for features, class_ids in zip(page.features.split(sizes), page.class_ids.split(sizes), strict=True):
            statistics = statistics.added(features, class_ids, cap)
    return statistics
