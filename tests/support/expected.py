"""What a model should hold after each change, in plain dictionaries. A change that must fail raises KeyError."""

import copy
from dataclasses import dataclass, field

from streamalign.memory.sample_ids import given_id, key_of
from tests.support import nodes


@dataclass
class Sample:
    label: str
    version: int
    seed: int  # stands for its file
    is_named: bool
    marks: str = ""


def require(condition):
    if not condition:
        raise KeyError


@dataclass
class Expected:
    version: int = 0
    serial: int = 0
    samples: dict = field(default_factory=dict)  # by id, oldest first
    aliases: dict = field(default_factory=dict)
    names: dict = field(default_factory=dict)  # by label, a number that stands for the name's vector
    settings: dict = field(default_factory=dict)
    barrier: int = 0
    correcting: set = field(default_factory=set)
    snapshots: dict = field(default_factory=dict)
    withheld: set = field(default_factory=set)  # (seed, label)
    image_size: int = 32
    inspects: bool = False
    relearning: tuple | None = None  # the new size, and the settings at its start

    def next(self):
        new = copy.copy(self)
        new.samples = {id_: copy.copy(sample) for id_, sample in self.samples.items()}
        for name in ("aliases", "names", "settings", "correcting", "snapshots", "withheld"):
            setattr(new, name, copy.copy(getattr(self, name)))
        new.version += 1
        return new

    @property
    def labels(self):
        return {sample.label for sample in self.samples.values()} | self.names.keys()

    @property
    def seeds(self):
        return {sample.seed for sample in self.samples.values()}

    def learn(self, labels, ids, seeds, snapshot_every, snapshots_kept):
        rows, replaced, taken = {}, [], set()
        for label, id_, seed in zip(map(self._resolve, labels), ids or [None] * len(labels), seeds, strict=True):
            same = [key for key, each in self.samples.items() if each.seed == seed and not (id_ and each.is_named)]
            same = [id_] if id_ in self.samples else same
            known = next((key for key in same if self.samples[key].label == label), same[-1] if same else None)
            has_label, is_repeat = known and self.samples[known].label == label, known in taken
            taken |= {known} - {None}
            if is_repeat or (has_label and id_ in (None, known)):
                continue
            if has_label or self.withheld.isdisjoint(self._pairs(seed, label)):
                is_named = bool(id_ or (known and self.samples[known].is_named))
                own = id_ or known or given_id(key_of(nodes.digest(seed)[:32]))
                rows[own] = Sample(label, self.version, seed, is_named)
                replaced += [known] if known else []
        if replaced:
            self._remove(replaced)
            self.correcting.add(self.version)
        self.samples |= rows
        self.withheld -= {pair for each in rows.values() for pair in self._pairs(each.seed, each.label)}
        before, self.serial = self.serial, self.serial + len(rows)
        if snapshot_every and self.serial // snapshot_every > before // snapshot_every:
            self.snapshot(f"auto-{self.version}")
            for name in [name for name in self.snapshots if name.startswith("auto-")][:-snapshots_kept]:
                del self.snapshots[name]

    def rename(self, label, to):
        old = self._class(label)
        require(self._resolve(to) not in self.labels - {old})
        self._join(old, to)
        self.aliases.pop(to, None)

    def merge(self, label, to):
        require(self._class(label) != self._class(to))
        self._join(self._class(label), self._class(to))

    def delete(self, label):
        self.names.pop(label := self._class(label), None)
        self._remove([id_ for id_, sample in self.samples.items() if sample.label == label])
        self.barrier = self.version

    def retract(self, version):
        require(version > 0 and version >= self.barrier and version not in self.correcting)
        self._withhold(ids := [id_ for id_, sample in self.samples.items() if sample.version == version])
        self._remove(ids, must=True)

    def erase(self, ids):
        """The snapshots lose these ids too, and the files that nothing else here has."""
        self._withhold(ids)
        seeds = self._remove(ids)
        for name, snapshot in self.snapshots.items():
            self.snapshots[name] = snapshot = snapshot.next()
            snapshot._withhold(
                own := [key for key, each in snapshot.samples.items() if key in ids or each.seed in seeds]
            )
            snapshot._remove(own)

    def relabel(self, ids, labels):
        pairs = [(self.samples[id_], self._resolve(label)) for id_, label in zip(ids, labels, strict=True)]
        self._withhold([id_ for id_, (sample, label) in zip(ids, pairs, strict=True) if sample.label != label])
        for sample, label in pairs:
            sample.label = label
        self._forget_empty_classes()

    def add_classes(self, labels, numbers):
        require(not self.inspects)
        self.names |= zip(map(self._resolve, labels), numbers, strict=True)

    def mark(self, ids, marks):
        require(self.inspects)
        for id_, text in zip(ids, marks, strict=True):
            self.samples[id_].marks = text

    def relearn(self, image_size):
        require(not self.relearning)
        self.relearning = image_size, dict(self.settings)

    def cancel_relearn(self):
        require(self.relearning)
        self.relearning = None

    def switch(self):
        """The settings that were live at its start are stored ones now."""
        (self.image_size, settings), self.relearning = self.relearning, None
        self.settings = dict(self.settings.items() - settings.items())

    def unalias(self, label):
        del self.aliases[label]

    def configure(self, settings):
        self.settings |= settings

    def snapshot(self, name):
        require(name not in self.snapshots)
        self.snapshots[name] = self.next()

    def drop_snapshot(self, name):
        del self.snapshots[name]

    def restore(self, name):
        kept = {"version": self.version, "barrier": self.version, "snapshots": self.snapshots}
        kept |= {"withheld": self.withheld | self.snapshots[name].withheld, "relearning": self.relearning}
        vars(self).update(vars(self.snapshots[name].next()) | kept)

    def _remove(self, ids, must=False):
        """Returns the seeds that no sample has any more."""
        require(ids or not must)
        before, self.samples = self.seeds, {id_: sample for id_, sample in self.samples.items() if id_ not in ids}
        self._forget_empty_classes()
        return before - self.seeds

    def _withhold(self, ids):
        samples = [self.samples[id_] for id_ in ids if id_ in self.samples]
        self.withheld |= {pair for each in samples for pair in self._pairs(each.seed, each.label)}

    def _pairs(self, seed, label):
        return {(seed, name) for name in (label, *self.aliases) if self._resolve(name) == label}

    def _resolve(self, label):
        return self.aliases.get(label, label)

    def _class(self, label):
        require(self._resolve(label) in self.labels)
        return self._resolve(label)

    def _join(self, old, new):
        self.aliases = {alias: new if label == old else label for alias, label in self.aliases.items()} | {old: new}
        if old in self.names:
            self.names.setdefault(new, self.names.pop(old))
        for sample in self.samples.values():
            sample.label = new if sample.label == old else sample.label

    def _forget_empty_classes(self):
        self.aliases = {alias: label for alias, label in self.aliases.items() if label in self.labels}
