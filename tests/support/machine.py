"""Every kind of change, reruns, retries, restarts, lost logs and relearning, in any order, against `Expected`."""

import contextlib
import itertools
import random
import shutil
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

from streamalign import Bundle
from streamalign.marks import check_marks
from streamalign.memory.sample_ids import key_of
from streamalign.model import changes
from streamalign_server.store import entries
from streamalign_server.store.datadir import DataDir
from streamalign_server.writer.writer import Writer
from tests.support import nodes, tiny
from tests.support.expected import Expected

NAMED = "line"
INSPECTING = {"good": ["flawless"], "image_size": tiny.SIZE}  # every label here is a defect's
VECTORS = torch.eye(64)  # of names
SERVER_SETTINGS = {
    "snapshot_every": (0, 5, 12),
    "periodic_snapshots_kept": (1, 3),
    "checkpoint_updates": (2, 5, 1000),
    "checkpoints_kept": (2, 3),
    "role": ("all", "all", "learner"),
    "erase_seconds": (0, 600),
}
LABELS, SNAPSHOTS, SIZES = "abcde", ("monday", "friday"), (32, 48, 64)


class Followed:
    """One model's expected history. A batch is a list of (label, id, seed)."""

    def __init__(self, start):
        self.history, self.sent, self.failed = {0: start}, [], {}
        self.lost = set()  # the seeds whose files went with a log

    @property
    def now(self):
        return self.history[max(self.history)]


class Machine:
    def __init__(self, bundle_dir, redis_server, done, seed):
        self.chance = random.Random(seed)
        self.redis, self.done, self.folder = redis_server, done, Path(tempfile.mkdtemp())
        self.common = {"bundle": bundle_dir, "redis_url": redis_server.url, "checkpoint_seconds": 600}
        self.numbers, self.models = itertools.count(1), {None: Followed(Expected())}
        self.redis.client.flushall()
        self.node = nodes.Node(self.folder / "data", {"method": "memory"}, **self.common)
        self.relearn_turns, self.stack, relearn = 0, contextlib.ExitStack(), Writer._relearn

        def rationed(writer, progress, _):
            """So that other steps fall into the middle of a relearning."""
            if not self.relearn_turns or writer is not self.node.hosted(self.name).writer:
                return False
            self.relearn_turns -= 1
            return relearn(writer, progress, 4)

        self.stack.enter_context(mock.patch.object(Writer, "_relearn", rationed))
        self._start()
        if seed % 3 == 1:
            self._create(inspects=True)
            self.node.work()

    def close(self):
        self.node.kill()
        self.stack.close()
        shutil.rmtree(self.folder)

    def step(self):
        self.name = self.chance.choice([None, *self.models])
        self.model = self.models[self.name]
        often = (self.snapshot, self.restore, self.restart, self.relabel, self.retract, self.rename, self.erase)
        seldom = (self.merge, self.delete, self.unalias, self.configure, self.drop_snapshot, self.fail, self.retry)
        seldom += (self.mark, self.mark) if self.model.now.inspects else (self.add_classes,)
        rarely = (self.reset_adapter, self.lose_the_log, self.toggle_the_named_model, self.rebuild, self.cancel_relearn)
        relearning = [self.relearn_some] * 7 if self.model.now.relearning else [self.relearn] * 4
        self.chance.choice([*[self.learn] * 12, *[self.rerun] * 5, *often * 3, *seldom * 2, *rarely, *relearning])()
        self.done["steps"] += 1

    def check(self):
        assert set(self.node.registry.models) == {name or "default" for name in self.models}
        for name, model in self.models.items():
            hosted, now = self.node.hosted(name), model.now
            published = hosted.current.serving.published
            assert (hosted.problem, published.solution.version) == (None, now.version)
            counts = Counter(each.label for each in now.samples.values())
            assert self.node.counts(name) == {label: counts[label] for label in now.labels}
            assert _names_and_marks(hosted.writer._current.state) == _expected_names_and_marks(now)
            assert _rows(published.solution.pages, published.solution.classes) == _expected_rows(now.samples)
            assert _aliases(published.solution.classes) == now.aliases
            assert published.solution.settings == now.settings
            assert [each.name for each in published.snapshots] == list(now.snapshots)
            assert hosted.engine.framing.size == now.image_size
            assert bool(published.relearning) == bool(now.relearning)
            seeds = {seed for state in (now, *now.snapshots.values()) for seed in state.seeds}
            assert {*map(nodes.digest, seeds - model.lost)} <= self.node.stored(name)

    def learn(self):
        self.model.sent.append(batch := self._new_batch())
        self._teach(batch)
        self.done["learn"] += 1

    def rerun(self):
        """As it was sent, without its ids, or after a file was moved."""
        batch, how = self.chance.choice(self.model.sent[-6:] or [self._new_batch()]), self.chance.random()
        if how < 0.2:
            batch = [(label, None, seed) for label, _, seed in batch]
        elif how < 0.4:
            batch = [(self.chance.choice(LABELS), *batch[0][1:]), *batch[1:]]
        self.done["withheld"] += len(self._teach(batch)["withheld"])

    def fail(self):
        """Its first label is one too many."""
        (_, *first), *others = self.chance.choice([self._new_batch(), *self.model.sent[-3:]])
        batch, new = [(f"new{next(self.numbers)}", *first), *others], self.model.now.next()
        entry, *rest = self._entry(batch)
        assert self.node.send(replace(entry, max_classes=-1), *rest)["status"] == "failed"
        self.model.history[new.version], self.model.failed[new.version] = new, batch

    def retry(self):
        found, failed = self.node.hosted(self.name).log.failed_batches(), self.model.failed
        assert {at: [*each.names] for at, each in found.items()} == {
            at: [f"{seed}.png" for *_, seed in batch] for at, batch in failed.items()
        }
        if failed:
            version = self.chance.choice([*failed])
            self._teach(failed[version], (replace(found[version], max_classes=None), self.name))
            self.done["retry"] += 1

    def relearn(self):
        size = self.chance.choice(SIZES)
        self._send(lambda size: self.node.relearn(self.name, image_size=size), Expected.relearn, size)

    def cancel_relearn(self):
        self._send(entries.CancelRelearn, Expected.cancel_relearn)

    def relearn_some(self):
        self._refill()
        self.relearn_turns = self.chance.choice([1, 2, 4, 100])
        self.node.work()
        self.relearn_turns, new = 0, self.model.now.next()
        if report := self.node.hosted(self.name).log.report(new.version):
            assert (report["kind"], report["status"]) == ("switch", "applied"), report
            new.switch()
            self.model.history[new.version] = new
            self.done["switch"] += 1

    def rename(self):
        self._send(changes.Rename, Expected.rename, self._label(), self.chance.choice(LABELS + "xyz"))

    def merge(self):
        self._send(changes.Merge, Expected.merge, self._label(), self._label())

    def delete(self):
        before = self.model.now
        self._send(changes.Delete, Expected.delete, self._label())
        self._drop_failed(before, before.samples.keys() - self.model.now.samples.keys())

    def retract(self):
        versions = [each.version for each in self.model.now.samples.values()][-8:]
        self._send(changes.Retract, Expected.retract, self.chance.choice([1, *versions]))

    def erase(self):
        before, ids = self.model.now, self._ids()
        self._send(changes.Erase, Expected.erase, ids)
        self._drop_failed(before, ids)
        if not self.node.registry.settings.erase_seconds:
            assert self.node.stored(self.name).isdisjoint(map(nodes.digest, before.seeds - self.model.now.seeds))

    def relabel(self):
        ids = self._ids()
        self._send(changes.Relabel, Expected.relabel, ids, tuple(self.chance.choices(LABELS, k=len(ids))))

    def add_classes(self):
        def make(labels, numbers):
            return entries.AddClasses(labels, VECTORS[numbers])

        labels = tuple(self.chance.sample(LABELS + "x", 2))
        self._send(make, Expected.add_classes, labels, self.chance.sample(range(len(VECTORS)), 2))

    def mark(self):
        ids = self._ids()
        marks = [[{"box": [0, 0, 0.5, self.chance.uniform(0.1, 1)]}] for _ in ids]
        self._send(changes.Mark, Expected.mark, ids, check_marks(marks, len(ids)))

    def unalias(self):
        self._send(changes.Unalias, Expected.unalias, self.chance.choice([*self.model.now.aliases] or "a"))

    def configure(self):
        live = self.chance.choice([{"class_prior": "observed"}, {"unknown_rate": self.chance.uniform(0.01, 0.3)}])
        self._send(changes.Configure, Expected.configure, live)

    def reset_adapter(self):
        """Whether there is one to reset is not followed; either way no sample changes."""
        self.done[f"reset_adapter {self.node.send(changes.ResetAdapter(), self.name)['status']}"] += 1
        self.model.history[self.model.now.version + 1] = self.model.now.next()

    def snapshot(self):
        self._send(lambda name: entries.TakeSnapshot(name, 20), Expected.snapshot, self.chance.choice(SNAPSHOTS))

    def drop_snapshot(self):
        self._send(entries.DropSnapshot, Expected.drop_snapshot, self._snapshot())

    def restore(self):
        self._send(entries.Restore, Expected.restore, self._snapshot())

    def restart(self):
        (how := self.chance.choice([self.node.kill, self.node.kill, self.node.stop]))()
        self.done[how.__name__] += 1
        self._start()

    def lose_the_log(self):
        if self.node.model.store.identity.seeded and not self._folder(None).saves.versions("checkpoints"):
            return  # an erase took the rebuild's own checkpoint, so under separate roles Redis is the whole model
        self.node.kill()
        self.redis.client.flushall()
        for name, model in self.models.items():
            last = max(self._folder(name).saves.versions("checkpoints"), default=0)
            model.history = {version: each for version, each in model.history.items() if version <= last}
        self._start(new_log=True)
        for name, model in self.models.items():
            stored, seeds = self.node.stored(name), {seed for each in model.history.values() for seed in each.seeds}
            model.failed, model.lost = {}, {seed for seed in seeds if nodes.digest(seed) not in stored}
        self.done["new log"] += 1

    def toggle_the_named_model(self):
        if NAMED not in self.models:
            self._create(inspects=self.chance.random() < 0.5)
        elif self.chance.random() < 0.4:
            self.node.registry.delete(NAMED)
            del self.models[NAMED]
            self.done["delete model"] += 1
        self.node.work()

    def rebuild(self):
        self._refill()
        now, target = self.model.now, self.folder / f"rebuilt{next(self.numbers)}"
        if not now.samples:
            return
        state = self.node.rebuilt(target, model=self.name)
        assert list(_rows(state.ledger.pages, state.classes).items()) == list(_expected_rows(now.samples).items())
        assert _aliases(state.classes) == now.aliases
        assert _names_and_marks(state) == _expected_names_and_marks(now)
        assert now.settings.items() <= DataDir(target).identity()[0].config.model_dump().items()
        self.done["rebuild"] += 1
        if self.chance.random() < 0.3:
            samples = {id_: replace(each, version=-1) for id_, each in now.samples.items()}
            kept = {name: getattr(now, name) for name in ("aliases", "names", "withheld", "image_size", "inspects")}
            self._move_to(target, Expected(serial=state.serial, samples=samples, **kept))

    def _create(self, inspects):
        self.node.registry.create(NAMED, tiny.LEARNING | (INSPECTING if inspects else {"audit_every": 16}), "")
        self.models[NAMED] = Followed(Expected(inspects=inspects))
        self.done["create model"] += 1

    def _move_to(self, target, expected):
        self.node.kill()
        self.redis.client.flushall()
        self.node, self.models = nodes.Node(target, **self.common), {None: Followed(expected)}
        self.node.learning = {}  # it has its own
        self._start()
        self.done["serve a rebuild"] += 1

    def _new_batch(self):
        count = self.chance.randint(1, 5)
        ids = self.chance.choice([[None] * count, [f"id{number}" for number in self.chance.sample(range(24), count)]])
        return [(self.chance.choice(LABELS), id_, next(self.numbers)) for id_ in ids]

    def _entry(self, batch):
        labels, ids, seeds = map(list, zip(*batch, strict=True))
        return self.node.batch(labels, ids if ids[0] else None, seeds, self.name)

    def _teach(self, batch, arguments=None):
        (entry, *rest), new = arguments or self._entry(batch), self.model.now.next()
        seeds = [seed for *_, seed in batch]
        new.learn(entry.labels, entry.sample_ids, seeds, entry.snapshot_every, entry.snapshots_kept)
        report = self.node.send(entry, *rest)
        assert report["status"] == "applied", report
        self.model.history[new.version] = new
        return report

    def _refill(self):
        """As the message about missing images advises."""
        now, stored = self.model.now, self.node.stored(self.name)
        if lacking := {each.seed: each.label for each in now.samples.values() if nodes.digest(each.seed) not in stored}:
            self._teach([(label, None, seed) for seed, label in lacking.items()])
            assert self.model.now.samples == now.samples

    def _drop_failed(self, before, ids):
        gone, model = before.seeds - self.model.now.seeds, self.model
        left = {
            at: [row for row in rows if row[1] not in ids and row[2] not in gone] for at, rows in model.failed.items()
        }
        model.failed = {at: rows for at, rows in left.items() if rows}

    def _start(self, **more):
        self.node.start(**{name: self.chance.choice(values) for name, values in SERVER_SETTINGS.items()}, **more)

    def _send(self, make, effect, *arguments):
        change, new, status = make(*arguments), self.model.now.next(), "applied"
        try:
            effect(new, *arguments)
        except KeyError:
            new, status = self.model.now.next(), "failed"
        report = self.node.send(change, self.name)
        assert report["status"] == status, (change, report)
        self.model.history[new.version] = new
        self.done[change.kind if status == "applied" else "refused"] += 1
        return status == "applied"

    def _label(self):
        return self.chance.choice([*sorted(self.model.now.labels), *self.model.now.aliases, "a"])

    def _ids(self):
        known = sorted({*self.model.now.samples, "id0"})
        return tuple(self.chance.sample(known, min(len(known), self.chance.randint(1, 3))))

    def _snapshot(self):
        return self.chance.choice([*self.model.now.snapshots] or SNAPSHOTS)

    def _folder(self, name):
        root = DataDir(self.node.data_dir)
        return root.of(*root.named()) if name else root


def _rows(pages, classes):
    rows = (zip(page.ids, page.class_ids.tolist(), page.names, strict=True) for page in pages)
    return {id_: (classes.label(class_id), name) for id_, class_id, name in itertools.chain(*rows)}


def _expected_rows(samples):
    return {id_: (each.label, f"{each.seed}.png") for id_, each in samples.items()}


def _names_and_marks(state):
    names = {state.classes.label(each.class_id): int(each.vector.argmax()) for each in state.names}
    return names, {key: each.marks for key, each in state.marks.by_key.items()}


def _expected_names_and_marks(now):
    return now.names, {key_of(id_): each.marks for id_, each in now.samples.items() if each.marks}


def _aliases(classes):
    return {alias: classes.label(id_) for alias, id_ in classes.aliases.items()}


def run(bundle_dir, redis_server, steps, on_progress=lambda done: None):
    """In seeded runs of 100 steps. Returns how often each thing was done."""
    done = Counter()
    with tempfile.TemporaryDirectory() as folder:
        tiny.reading_text(Bundle.load(bundle_dir)).save(reader := Path(folder, "reader"))
        for seed in range(steps // 100):
            with contextlib.closing(Machine(reader, redis_server, done, seed)) as machine:
                for _ in range(100):
                    machine.step()
                    machine.check()
            on_progress(done)
    return done
