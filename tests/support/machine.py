"""Every kind of change, restarts under other settings, lost logs and rebuilds, in any order, against `Expected`."""

import contextlib
import itertools
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from streamalign.encoder.encoded import digests
from streamalign.errors import ConfigError
from streamalign.memory.sample_ids import given_id, given_key
from streamalign.model import changes
from streamalign_server.store import entries
from streamalign_server.store.datadir import DataDir
from tests.support import nodes, tiny
from tests.support.expected import Expected, Sample

NAMED = "line"
SERVER_SETTINGS = {
    "snapshot_every": (0, 5, 12),
    "periodic_snapshots_kept": (1, 3),
    "checkpoint_updates": (2, 5, 1000),
    "checkpoints_kept": (2, 3),
    "role": ("all", "all", "learner"),
    "thumbnails": (True, False),
}
SEEDS = st.integers(0, 2**32)
LABELS, SNAPSHOTS = "abcde", ("monday", "friday")


class Followed:
    """One model's expected history. An image is known by its sample's version and id."""

    def __init__(self, start):
        self.history, self.doomed, self.doubtful = {0: start}, set(), set()

    @property
    def now(self):
        return self.history[max(self.history)]

    def images(self, *states):
        return {(each.version, id_) for state in states or self.history.values() for id_, each in state.samples.items()}


class Machine(RuleBasedStateMachine):
    """One rule picks the action by weight. Given a rule for each, Hypothesis spends whole runs on two or three."""

    def __init__(self, bundle_dir, redis_server, done):
        super().__init__()
        self.redis, self.done, self.folder = redis_server, done, Path(tempfile.mkdtemp())
        self.common = {"bundle": bundle_dir, "redis_url": redis_server.url, "archive": True}
        self.numbers, self.models = itertools.count(1), {None: Followed(Expected())}
        self.redis.client.flushall()
        self.node = nodes.Node(self.folder / "data", {"method": "memory"}, **self.common)

    def teardown(self):
        self.node.kill()
        shutil.rmtree(self.folder)

    @initialize(seed=SEEDS)
    def start(self, seed):
        self.chance = random.Random(f"{seed} {self.done['steps']}")
        self._start()

    @rule(seed=SEEDS)
    def step(self, seed):
        self.chance = random.Random(f"{seed} {self.chance.random()}")
        self.name = self.chance.choice([None, *self.models])
        self.model = self.models[self.name]
        often = (self.snapshot, self.restore, self.rebuild, self.restart, self.relabel, self.retract, self.rename)
        seldom = (self.merge, self.delete, self.erase, self.unalias, self.configure, self.drop_snapshot)
        rarely = (self.reset_adapter, self.lose_the_log, self.toggle_the_named_model)
        self.chance.choice([*[self.learn] * 14, *often * 3, *seldom * 2, *rarely])()
        self.done["steps"] += 1

    @invariant()
    def serves_what_is_expected(self):
        assert set(self.node.registry.models) == {name or "default" for name in self.models}
        for name, model in self.models.items():
            hosted, now = self.node.hosted(name), model.now
            published = hosted.current.serving.published
            assert (hosted.problem, published.solution.version) == (None, now.version)
            assert self.node.counts(name) == Counter(each.label for each in now.samples.values())
            assert _rows(published.solution.pages, published.solution.classes) == _expected_rows(now.samples)
            assert _aliases(published.solution.classes) == now.aliases
            assert published.solution.settings == now.settings
            assert [each.name for each in published.snapshots] == list(now.snapshots)

    def learn(self):
        now, count, server = self.model.now, self.chance.randint(1, 5), self.node.registry.settings
        labels, seeds = self.chance.choices(LABELS, k=count), [next(self.numbers) for _ in range(count)]
        ids = self.chance.choice([None, [f"id{number}" for number in self.chance.sample(range(24), count)]])
        if now.samples and self.chance.random() < 0.2:  # sent again, as they are
            ids = self.chance.sample([*now.samples], min(count, len(now.samples)))
            labels, seeds = [now.samples[id_].label for id_ in ids], seeds[: len(ids)]
        new = now.next()
        own = ids or [given_id(given_key(new.version, now.serial + row)) for row in range(count)]
        for row, id_ in enumerate(own):
            if (known := now.samples.get(id_)) and known.label == now.aliases.get(labels[row], labels[row]):
                seeds[row] = known.seed
                self.model.doomed -= {(known.version, id_)}
                self.model.doubtful -= {(known.version, id_)}
        new.learn(labels, own, seeds, server.snapshot_every, server.periodic_snapshots_kept)
        assert self.node.learn(labels, ids, seeds, self.name)["status"] == "applied"
        self.model.history[new.version] = new
        self.done["learn"] += 1

    def rename(self):
        self._send(changes.Rename, Expected.rename, self._label(), self.chance.choice(LABELS + "xyz"))

    def merge(self):
        self._send(changes.Merge, Expected.merge, self._label(), self._label())

    def delete(self):
        model, before = self.model, self.model.now
        if self._send(changes.Delete, Expected.delete, self._label()):
            model.doomed |= model.images(before) - model.images(model.now)
            model.doubtful |= model.images() - model.images(model.now)  # those taken out of the class go too

    def retract(self):
        versions = [each.version for each in self.model.now.samples.values()][-8:]
        self._send(changes.Retract, Expected.retract, self.chance.choice([1, *versions]))

    def erase(self):
        ids = self._ids()
        self._send(changes.Erase, Expected.erase, ids)
        self.model.doomed |= {image for image in self.model.images() if image[1] in ids}

    def relabel(self):
        ids = self._ids()
        self._send(changes.Relabel, Expected.relabel, ids, tuple(self.chance.choices(LABELS, k=len(ids))))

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
        self.node.kill()
        self.redis.client.flushall()
        for name, model in self.models.items():
            last = max(self._folder(name).saves.versions("checkpoints"), default=0)
            model.history = {version: each for version, each in model.history.items() if version <= last}
            model.doomed, model.doubtful = model.doomed & model.images(), model.doubtful & model.images()
        self._start(new_log=True)
        self.done["new log"] += 1

    def toggle_the_named_model(self):
        if NAMED not in self.models:
            self.node.registry.create(NAMED, tiny.LEARNING | {"audit_every": 16}, "")
            self.models[NAMED] = Followed(Expected())
            self.done["create model"] += 1
        elif self.chance.random() < 0.4:
            self.node.registry.delete(NAMED)
            del self.models[NAMED]
            self.done["delete model"] += 1
        self.node.work()

    def rebuild(self):
        model, now, target = self.model, self.model.now, self.folder / f"rebuilt{next(self.numbers)}"
        possible = {id_: each for id_, each in now.samples.items() if (each.version, id_) not in model.doomed}
        certain = {id_ for id_, each in possible.items() if (each.version, id_) not in model.doubtful}
        state = None
        for allow_gaps in (False, True):
            with contextlib.suppress(ConfigError):
                state = state or nodes.rebuilt(self.node.data_dir, target, None, allow_gaps, self.name)
            assert state or not certain or (len(certain) < len(now.samples) and not allow_gaps)
        if not state:
            return
        rows = _rows(state.ledger.pages, state.classes)
        kept = {id_: each for id_, each in possible.items() if id_ in certain or id_ in rows}
        assert list(rows.items()) == list(_expected_rows(kept).items())
        assert state.ledger.column(lambda page: page.digests).tolist() == _digests(kept)
        new = Expected(serial=state.serial, aliases=now.aliases, samples=kept)
        new.erase(())
        assert _aliases(state.classes) == new.aliases
        assert now.settings.items() <= DataDir(target).identity()[0].config.model_dump().items()
        self.done["rebuild"] += 1
        if self.chance.random() < 0.2:
            self._move_to(target, new)

    def _move_to(self, target, expected):
        expected.samples = {id_: Sample(each.label, -1, each.seed) for id_, each in expected.samples.items()}
        self.node.kill()
        self.redis.client.flushall()
        self.node, self.models = nodes.Node(target, **self.common), {None: Followed(expected)}
        self.node.learning = {}  # it has its own
        self._start()
        self.done["serve a rebuild"] += 1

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


def _digests(samples):
    return digests(nodes.images([each.seed for each in samples.values()])).tolist()


def _aliases(classes):
    return {alias: classes.label(id_) for alias, id_ in classes.aliases.items()}


def run(bundle_dir, redis_server, steps, on_progress=lambda done: None):
    """At least `steps` steps, in runs of up to 100. Returns how often each thing was done."""
    done, numbers = Counter(), itertools.count()
    redis_server.client.config_set("appendonly", "no")  # it is never killed
    options = settings(
        max_examples=2,
        stateful_step_count=100,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        derandomize=False,
        deadline=None,
        database=None,
    )
    while done["steps"] < steps:
        make = seed(next(numbers))(lambda: Machine(bundle_dir, redis_server, done))
        run_state_machine_as_test(make, settings=options)
        on_progress(done)
    return done
