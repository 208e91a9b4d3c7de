"""What a model should hold after each change, in plain dictionaries. A change that must fail raises KeyError."""

import copy
from dataclasses import dataclass, field


@dataclass
class Sample:
    label: str
    version: int
    seed: int


def require(condition):
    if not condition:
        raise KeyError


@dataclass
class Expected:
    version: int = 0
    serial: int = 0
    samples: dict = field(default_factory=dict)  # by id, oldest first
    aliases: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    barrier: int = 0
    correcting: set = field(default_factory=set)
    snapshots: dict = field(default_factory=dict)

    def next(self):
        new = copy.copy(self)
        new.samples = {id_: copy.copy(sample) for id_, sample in self.samples.items()}
        for name in ("aliases", "settings", "correcting", "snapshots"):
            setattr(new, name, copy.copy(getattr(self, name)))
        new.version += 1
        return new

    @property
    def labels(self):
        return {sample.label for sample in self.samples.values()}

    def learn(self, labels, ids, seeds, snapshot_every, snapshots_kept):
        rows = [row for row in zip(labels, ids, seeds, strict=True) if self._label_of(row[1]) != self._resolve(row[0])]
        if corrected := [id_ for _, id_, _ in rows if id_ in self.samples]:
            self.erase(corrected)
            self.correcting.add(self.version)
        self.samples |= {id_: Sample(self._resolve(label), self.version, seed) for label, id_, seed in rows}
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
        self.erase([id_ for id_, sample in self.samples.items() if sample.label == self._resolve(label)], must=True)
        self.barrier = self.version

    def retract(self, version):
        require(version > 0 and version >= self.barrier and version not in self.correcting)
        self.erase([id_ for id_, sample in self.samples.items() if sample.version == version], must=True)

    def erase(self, ids, must=False):
        require(ids or not must)
        self.samples = {id_: sample for id_, sample in self.samples.items() if id_ not in ids}
        self._forget_empty_classes()

    def relabel(self, ids, labels):
        for sample, label in zip([self.samples[id_] for id_ in ids], labels, strict=True):
            sample.label = self._resolve(label)
        self._forget_empty_classes()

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
        vars(self).update(vars(self.snapshots[name].next()) | kept)

    def _resolve(self, label):
        return self.aliases.get(label, label)

    def _class(self, label):
        require(self._resolve(label) in self.labels)
        return self._resolve(label)

    def _label_of(self, id_):
        return self.samples[id_].label if id_ in self.samples else None

    def _join(self, old, new):
        self.aliases = {alias: new if label == old else label for alias, label in self.aliases.items()} | {old: new}
        for sample in self.samples.values():
            sample.label = new if sample.label == old else sample.label

    def _forget_empty_classes(self):
        self.aliases = {alias: label for alias, label in self.aliases.items() if label in self.labels}
