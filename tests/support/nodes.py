"""A server's models in this process, on a real Redis, with no HTTP and no threads. It starts in a moment."""

import contextlib
import hashlib
import time

import numpy as np
import torch

from streamalign_server.loop import Loop
from streamalign_server.opening import open_models
from streamalign_server.rebuild import rebuild
from streamalign_server.settings import ServerSettings
from streamalign_server.store.entries import Learn
from streamalign_server.writer.writer import await_saves
from tests.support import tiny


class Node:
    def __init__(self, data_dir, learning=None, **settings):
        self.data_dir, self.learning, self.settings = data_dir, tiny.LEARNING | (learning or {}), settings
        self._stack = contextlib.ExitStack()

    def open(self, **settings):
        every = {"data_dir": self.data_dir, "device": "cpu", "lease_seconds": 600} | self.settings | settings
        self.kill()
        self.registry = self._stack.enter_context(open_models(ServerSettings(**every), self.learning))
        self.model, self.loop = self.registry.default, Loop(self.registry)
        return self

    def start(self, **settings):
        return self.open(**settings).work()

    def work(self):
        """Until there is nothing more to do."""
        self.registry.follow()
        self.registry.tidy()
        for _ in range(2):  # the second time, each writer hears how its checkpoint went
            for model in self.registry.models.values():
                model.due = 0.0
            while self.loop.round():
                pass
            await_saves()
        return self

    def kill(self):
        """Nothing is saved, and no lease is given back."""
        await_saves()
        self._stack.close()
        return self

    def stop(self):
        for model in self.registry.models.values():
            model.close()
        return self.kill()

    def send(self, change, model=None):
        """Returns its report."""
        log = self.hosted(model).log
        version, _ = log.append(change, None, 1 << 30)
        return self.work() and log.report(version)

    def learn(self, labels, ids=None, seeds=None, model=None):
        seeds = seeds or [self.hosted(model).log.position().head * 1000 + row for row in range(len(labels))]
        settings = self.registry.settings
        periodic = {"snapshot_every": settings.snapshot_every, "snapshots_kept": settings.periodic_snapshots_kept}
        names = [f"{seed}.png" for seed in seeds]
        return self.send(Learn(images(seeds), labels, ids, names=names, time=time.time(), **periodic), model)

    def hosted(self, model=None):
        return self.registry.models[model] if model else self.model

    def solution(self, model=None):
        return self.hosted(model).current.serving.published.solution

    def counts(self, model=None):
        solution = self.solution(model)
        return dict(zip(solution.labels, solution.memory.seen.tolist(), strict=True))


def images(seeds):
    return torch.from_numpy(np.stack([tiny.pixels(seed % 7, seed) for seed in seeds]))


def rebuilt(source, target, asked=None, allow_gaps=False, model=None):
    options = {"device": "cpu", "allow_gaps": allow_gaps, "on_progress": lambda *_: None, "model": model}
    return rebuild(source, target, None, asked or {}, **options)


def counts(state):
    seen = enumerate(state.ledger.total.seen.tolist())
    return {state.classes.label(id_): count for id_, count in seen if count}


def files(folder):
    """A digest of each, but for SQLite's index in shared memory."""
    found = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm"))
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in found}


def keys(client):
    """All that a Redis holds, but for the leases, which are renewed."""
    return {key: client.dump(key) for key in client.scan_iter() if not key.endswith((b":lease", b":fence"))}
