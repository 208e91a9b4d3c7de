"""The samples whose image is kept, with all that is needed to learn each again. A server keeps the files themselves."""

import hashlib
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import among, key_of
from streamalign.storage import Texts

# A file as it was sent, the pixels that an earlier release kept of one, or a picture that is only for people.
FORMS = ("file", "pixels", "thumbnail")
_THUMBNAIL, _WHOLE = FORMS.index("thumbnail"), (0.0, 0.0, 1.0, 1.0)
_PAGE_ROWS = 256


@dataclass(frozen=True)
class KeptImage:
    digest: str  # the SHA-256 of its bytes
    size: int
    form: str = "file"
    crop: tuple[float, float, float, float] | None = None

    @classmethod
    def of(cls, data: bytes, form: str = "file") -> "KeptImage":
        return cls(hashlib.sha256(data).hexdigest(), len(data), form)

    @classmethod
    def of_pixels(cls, png: bytes, is_cut: bool) -> "KeptImage":
        """A crop takes the place of the model's region, which must not be cut out twice."""
        return replace(cls.of(png, "pixels"), crop=_WHOLE if is_cut else None)

    @property
    def file(self) -> str:
        """What makes it the same sample when it comes again."""
        return (hashlib.sha256(f"{self.digest} {self.crop}".encode()).hexdigest() if self.crop else self.digest)[:32]


@dataclass(frozen=True)
class Source:
    key: int
    class_id: int
    version: int
    id: str
    name: str
    time: float
    image: KeptImage

    @property
    def stamp(self) -> int:
        """It differs once the sample is taught anew, or gets a better image."""
        return key_of(f"{self.key} {self.version} {self.image.digest}")


@dataclass(frozen=True)
class SourcePage:
    """A row for each sample."""

    keys: Tensor
    class_ids: Tensor
    versions: Tensor
    stamps: Tensor
    sizes: Tensor
    forms: Tensor  # positions in FORMS
    digests: Texts
    details: Texts  # the other fields, as JSON

    @classmethod
    def of(cls, rows: Sequence[Source]) -> "SourcePage":
        numbers = [
            (each.key, each.class_id, each.version, each.stamp, each.image.size, FORMS.index(each.image.form))
            for each in rows
        ]
        keys, class_ids, versions, stamps, sizes, forms = torch.tensor(numbers).T.contiguous()
        details = Texts(json.dumps([each.id, each.name, each.time, each.image.crop]) for each in rows)
        return cls(keys, class_ids, versions, stamps, sizes, forms, Texts(each.image.digest for each in rows), details)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Tensor) -> "SourcePage":
        """`rows` is a mask. A page that keeps every row stays the same object."""
        if rows.all():
            return self
        mask = rows.tolist()
        return self._combined(lambda each: each[0][rows], lambda each: itertools.compress(each[0], mask))

    def __add__(self, other: "SourcePage") -> "SourcePage":
        return self._combined(torch.cat, itertools.chain.from_iterable, other)

    def sources(self) -> Iterator[Source]:
        numbers = (each.tolist() for each in (self.keys, self.class_ids, self.versions, self.sizes, self.forms))
        for key, class_id, version, size, form, digest, text in zip(*numbers, self.digests, self.details, strict=True):
            id_, name, time, crop = json.loads(text)
            yield Source(
                key, class_id, version, id_, name, time, KeptImage(digest, size, FORMS[form], crop and (*crop,))
            )

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal pages."""
        content = (
            self.stamps.numpy().tobytes(),
            self.class_ids.numpy().tobytes(),
            *map(str.encode, self.digests + self.details),
        )
        return hashlib.sha256(b"".join(content)).hexdigest()[:32]

    @cached_property
    def usable(self) -> "SourcePage":
        """The rows that can be learned again."""
        return replace(self[self.forms != _THUMBNAIL])

    @cached_property
    def bytes_by_crop(self) -> tuple[int, dict[str, int]]:
        """Of the whole images in all, and by digest of the files that have a crop, which many samples may share."""
        images = [each.image for each in self.sources()]
        return sum(each.size for each in images if not each.crop), {
            each.digest: each.size for each in images if each.crop
        }

    def _combined(
        self,
        tensors: Callable[[list[Tensor]], Tensor],
        texts: Callable[[list[Texts]], Iterable[str]],
        *others: "SourcePage",
    ) -> "SourcePage":
        columns = {name: [getattr(each, name) for each in (self, *others)] for name in self.__dataclass_fields__}
        parts: dict[str, Tensor | Texts] = {
            name: Texts(texts(each)) if isinstance(each[0], Texts) else tensors(each) for name, each in columns.items()
        }
        return replace(self, **parts)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Sources:
    pages: tuple[SourcePage, ...] = ()  # by version, the oldest first

    def added(self, rows: Sequence[Source], most: int, most_thumbnails: int) -> "Sources":
        """`rows` are the newest. Whole pages go once enough rows follow them."""
        if not rows:
            return self
        pages = [*self.pages, SourcePage.of(rows)]
        if len(pages) > 1 and len(pages[-2]) < min(_PAGE_ROWS, most_thumbnails):
            pages[-2:] = [pages[-2] + pages[-1]]
        later = [*itertools.accumulate(map(len, reversed(pages)), initial=0)][-2::-1]
        stays = (
            count < (most if len(page.usable) else most_thumbnails) for page, count in zip(pages, later, strict=True)
        )
        return Sources(tuple(itertools.compress(pages, stays)))

    def filled(self, rows: Sequence[Source]) -> "Sources":
        """With these images for the samples that have none, or only a lesser form."""
        known = self.find([each.key for each in rows])
        better = [
            replace(known.get(each.key, each), image=each.image)
            for each in rows
            if each.key not in known or FORMS.index(each.image.form) < FORMS.index(known[each.key].image.form)
        ]
        if not better:
            return self
        keys, (first, *_, last) = [each.key for each in better], sorted(2 * [each.version for each in better])
        pages = self.edited(lambda page: page[~among(page.keys, keys)]).pages
        before = tuple(page for page in pages if page.versions[-1] < first)
        after = tuple(page for page in pages[len(before) :] if page.versions[0] > last)
        between = (each for page in pages[len(before) : len(pages) - len(after)] for each in page.sources())
        merged = sorted([*between, *better], key=lambda each: each.version)
        fresh = (SourcePage.of(merged[start : start + _PAGE_ROWS]) for start in range(0, len(merged), _PAGE_ROWS))
        return Sources((*before, *fresh, *after))

    def edited(self, edit: Callable[[SourcePage], SourcePage]) -> "Sources":
        return Sources(tuple(page for page in map(edit, self.pages) if len(page)))

    def backdated(self, versions: int) -> "Sources":
        return self.edited(
            lambda page: SourcePage.of([replace(each, version=each.version - versions) for each in page.sources()])
        )

    def since(self, version: int) -> tuple[SourcePage, ...]:
        return tuple(page for page in self.pages if page.versions[-1] >= version)

    def find(self, keys: Sequence[int]) -> dict[int, Source]:
        return {each.key: each for each in self._where(among(self._column("keys"), keys))} if keys else {}

    def earliest(self, count: int, but: Tensor) -> list[Source]:
        """At least `count` of those whose stamps are not among `but`, up to the end of a batch."""
        waiting, versions = ~torch.isin(self._column("stamps"), but), self._column("versions")
        return self._where(waiting & (versions <= versions[waiting][:count][-1])) if waiting.any() else []

    def compared(self, later: "Sources") -> tuple[list[int], dict[int, int]]:
        """The keys of the samples that `later` lacks, and by key the class of those that have another there."""
        if not later.pages:
            return self._column("keys").tolist(), {}
        (stamps, order), ours = later._column("stamps").sort(), self._column("stamps")
        at = torch.searchsorted(stamps, ours).clamp_max(len(stamps) - 1)
        stays, keys, class_ids = stamps[at] == ours, self._column("keys"), later._column("class_ids")[order[at]]
        moved = stays & (class_ids != self._column("class_ids"))
        return keys[~stays].tolist(), dict(zip(keys[moved].tolist(), class_ids[moved].tolist(), strict=True))

    def totals(self, classes: int) -> tuple[Tensor, int]:
        """Of the samples that can be learned again: how many each class id has, and their images' bytes."""
        usable = Sources(tuple(page.usable for page in self.pages))
        cut = {digest: size for page in usable.pages for digest, size in page.bytes_by_crop[1].items()}
        size = sum(page.bytes_by_crop[0] for page in usable.pages) + sum(cut.values())
        return usable._column("class_ids").bincount(minlength=classes), size

    def files(self) -> Iterator[tuple[str, int, str]]:
        """Each image's digest, class id and form, the newest first."""
        for page in reversed(self.pages):
            forms = map(FORMS.__getitem__, page.forms.tolist())
            yield from reversed([*zip(page.digests, page.class_ids.tolist(), forms, strict=True)])

    def absent(self, stored: Collection[str]) -> list[tuple[int, str, int]]:
        """The class id, digest and size of each that could be learned again, were its digest among those `stored`."""
        rows = (
            zip(each.digests, each.class_ids.tolist(), each.sizes.tolist(), strict=True)
            for each in (page.usable for page in self.pages)
        )
        return [(class_id, digest, size) for digest, class_id, size in itertools.chain(*rows) if digest not in stored]

    def has_cut(self) -> bool:
        """Whether any image is only what a region left of it."""
        return any(each.image.crop for each in self._where(self._column("forms") == FORMS.index("pixels")))

    def _column(self, name: str) -> Tensor:
        return torch.cat([torch.zeros(0, dtype=torch.int64), *(getattr(page, name) for page in self.pages)])

    def _where(self, rows: Tensor) -> list[Source]:
        masks = zip(self.pages, rows.split([*map(len, self.pages)]) if self.pages else (), strict=True)
        return [each for page, mask in masks if mask.any() for each in page[mask].sources()]


def sources_of(page: Page, images: Sequence[KeptImage | None]) -> list[Source]:
    """For the rows of a ledger's page that have an image."""
    numbers = (each.tolist() for each in (page.keys, page.class_ids, page.versions))
    rows = zip(*numbers, page.ids, page.names, page.times.tolist(), images, strict=True)
    return [Source(*row) for row in rows if row[-1]]
