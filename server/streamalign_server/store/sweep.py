"""Removes the image files that nothing names any more, and those past the budget."""

import itertools
import json
import threading
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from streamalign.memory.sources import Sources
from streamalign_server.store.checkpoints import Checkpoint, readable_snapshot
from streamalign_server.store.stored import Store

_AT_ONCE = 64  # files that are removed while requests wait
_FLAG_SECONDS = 30


class Swept(BaseModel):
    """What the last sweep found, for every replica to show."""

    budget: int = 0
    is_full: bool = False  # the images of all samples would not fit
    missing: dict[int, int] = {}  # by class id: samples whose image has gone
    missing_bytes: int = 0

    @classmethod
    def of(cls, notes: Mapping[str, str]) -> "Swept":
        return cls.model_validate_json(notes.get("swept", "{}"))


class _Wanted(NamedTuple):
    class_id: int
    form: str
    is_past: bool  # only snapshots have it


class _Added(NamedTuple):
    place: str
    size: int
    version: int


class Sweeper:
    """For one writer. It may `add` while one other thread sweeps."""

    def __init__(self, store: Store) -> None:
        self._store, self._images, self._client, self._key = store, store.images, store.log.client, store.log.key
        self._stored: dict[str, dict[str, int]] = {}  # by place, each file's size
        self.home = ""  # at the last sweep
        self._snapshots: dict[int, Sources] = {}  # by version
        self._added, self._lock = dict[str, _Added](), threading.Lock()

    def add(self, files: Mapping[str, bytes], version: int) -> None:
        """Files that no entry names, such as thumbnails. A sweep behind an earlier version spares them."""
        with self._lock:
            self._images.places[home := self._images.home()].write(files)
            self._added |= {digest: _Added(home, len(data), version) for digest, data in files.items()}

    def forget_snapshots(self) -> None:
        """After they were rewritten, and while no sweep runs."""
        self._snapshots = {}

    def sweep(self, checkpoint: Checkpoint, keep: str) -> None:
        """`checkpoint` is at least as new as any that is saved."""
        if (home := self._images.home()) != self.home:  # the record's files must be found again, to be moved
            self._stored, self.home = {name: place.sizes() for name, place in self._images.places.items()}, home
        with self._lock:
            for digest, added in self._added.items():
                self._stored[added.place][digest] = added.size
            self._added = {digest: each for digest, each in self._added.items() if each.version > checkpoint.version}
        self._store.record.trim()
        for digest, size in self._store.record.take_released():
            for name in (name for name, place in self._images.places.items() if place.has(digest)):
                self._stored[name][digest] = size
        wanted = self._wanted(checkpoint, keep)
        pinned = self._pinned()
        elsewhere = {digest for name, sizes in self._stored.items() if name != home for digest in sizes}
        recorded = self._store.record.named(elsewhere - self._stored[home].keys())
        self._bring_home(home, dict.fromkeys([*wanted, *pinned, *recorded]))
        for name, sizes in self._stored.items():
            surplus = self._surplus(wanted, name)
            self._remove(name, ((sizes.keys() - wanted.keys()) | surplus) - pinned)
        self._store.lease.note(swept=self._summary(checkpoint.state.sources, home).model_dump_json())

    def _wanted(self, checkpoint: Checkpoint, keep: str) -> dict[str, _Wanted]:
        """By digest, the newest first, and those that only snapshots have last."""
        known, self._snapshots = self._snapshots, {}
        for snapshot in reversed(checkpoint.snapshots):
            if snapshot.version in known:
                self._snapshots[snapshot.version] = known[snapshot.version]
            elif saved := readable_snapshot(self._store.saves, snapshot):
                self._snapshots[snapshot.version] = saved.sources
        wanted = dict[str, _Wanted]()
        for sources in (checkpoint.state.sources, *self._snapshots.values()):
            for digest, class_id, form in sources.files():
                if digest not in wanted and (keep != "nothing" or form != "thumbnail"):
                    wanted[digest] = _Wanted(class_id, form, sources is not checkpoint.state.sources)
        return wanted

    def _pinned(self) -> set[str]:
        """The claims are read first, since a claim ends only once one of the others names its files."""
        claimed, log = self._claimed(), self._store.log
        failed = (image.digest for entry in log.failed_batches().values() for image in entry.images)
        return claimed | log.named_images() | {*failed}

    def _claimed(self) -> set[str]:
        """Claims also tell of new files, so that no place has to be listed twice."""
        claims, claimed = self._client.hgetall(self._key("claims")), set[str]()
        alive = self._client.mget(claims) if claims else []
        for text, is_alive in zip(claims.values(), alive, strict=True):
            place, sizes = json.loads(text)
            self._stored.get(place, {}).update(sizes)
            claimed.update(sizes if is_alive is not None else ())
        if ended := [claim for claim, is_alive in zip(claims, alive, strict=True) if is_alive is None]:
            self._client.hdel(self._key("claims"), *ended)
        return claimed

    def _bring_home(self, home: str, digests: Collection[str]) -> None:
        """After a change of role, replicas or image_store. Once Redis has no room, the rest stay where they are."""
        room = self._store.budget(home) / 2 - sum(self._stored[home].values()) if home == "redis" else float("inf")
        for name, sizes in self._stored.items():
            moved = set[str]()
            for digest in filter(sizes.__contains__, digests) if name != home else ():
                if sizes[digest] <= room and (data := self._images.places[name].read(digest)):
                    self._images.places[home].write({digest: data})
                    self._stored[home][digest], room = len(data), room - len(data)
                    moved.add(digest)
            self._remove(name, moved)

    def _surplus(self, wanted: dict[str, _Wanted], place: str) -> set[str]:
        sizes, settings = self._stored[place], self._store.settings
        by_form: dict[str, list[str]] = {"file": [], "pixels": [], "thumbnail": []}
        for digest, (_, form, _) in wanted.items():
            if digest in sizes:
                by_form[form].append(digest)
        # An archive of an earlier release had no budget, and gets none that nobody has asked for.
        files = by_form["file"] + (by_form["pixels"] if settings.archive_bytes else [])
        surplus = _past_budget(files, wanted, sizes, self._store.budget(place))
        return surplus | _past_budget(by_form["thumbnail"], wanted, sizes, settings.thumbnail_bytes)

    def _remove(self, place: str, digests: set[str]) -> None:
        """The record's files stay. They are too many to follow here, and it tells when it lets go of one."""
        for digest in (recorded := self._store.record.named(digests)):
            del self._stored[place][digest]
        waiting, flag = iter(digests - recorded), self._key("sweeping")
        while batch := set(itertools.islice(waiting, _AT_ONCE)):
            with self._store.lease.fenced() as transaction:
                transaction.set(flag, "", ex=_FLAG_SECONDS)
            try:
                with self._lock:
                    if batch := {each for each in batch - self._claims_since() if each not in self._added}:
                        self._images.places[place].remove(batch)
            finally:
                self._client.delete(flag)
            for digest in batch:
                del self._stored[place][digest]

    def _claims_since(self) -> set[str]:
        """Of requests that were not over when this sweep began. A later sweep will find what became of their files."""
        return {digest for text in self._client.hgetall(self._key("claims")).values() for digest in json.loads(text)[1]}

    def _summary(self, sources: Sources, home: str) -> Swept:
        stored, budget = set[str]().union(*self._stored.values()), self._store.budget(home)
        missing = sources.absent(stored)
        return Swept(
            budget=budget,
            is_full=bool(missing) and sources.totals(0)[1] > budget,
            missing=Counter(class_id for class_id, *_ in missing),
            missing_bytes=sum({digest: size for _, digest, size in missing}.values()),
        )


def _past_budget(digests: list[str], wanted: dict[str, _Wanted], sizes: dict[str, int], budget: int) -> set[str]:
    """The classes take turns with their newest, so the largest classes' oldest are left over, and the snapshots'."""
    if sum(map(sizes.__getitem__, digests)) <= budget:
        return set()
    counts, turns = Counter[int](), dict[str, int]()
    for digest in digests:
        turns[digest] = counts[wanted[digest].class_id] = counts[wanted[digest].class_id] + 1
    ordered = sorted(digests, key=lambda digest: (wanted[digest].is_past, turns[digest]))
    totals = itertools.accumulate(map(sizes.__getitem__, ordered))
    return {digest for digest, total in zip(ordered, totals, strict=True) if total > budget}
