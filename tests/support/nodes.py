"""A server's models in this process, on a real Redis, with no HTTP and no threads. It starts in a moment."""

import asyncio
import contextlib
import functools
import hashlib
import time
import uuid

import numpy as np
import torch

from streamalign.memory.sources import KeptImage
from streamalign_server.models.calls import Calls
from streamalign_server.models.loop import Loop
from streamalign_server.models.opening import open_models
from streamalign_server.models.service import Service
from streamalign_server.rebuild import rebuild
from streamalign_server.settings import ServerSettings
from streamalign_server.store.entries import Learn, Relearn
from streamalign_server.store.record import Recorded
from streamalign_server.writer.saving import await_saves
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

    def queue(self, change, model=None, files=None, **options):
        """Returns its version."""
        store = self.hosted(model).store
        with store.images.adding(files) if files else contextlib.nullcontext() as claim:
            return store.log.append(change, options.pop("ticket", None), 1 << 30, claim, **options)[0]

    def send(self, change, model=None, files=None, **options):
        """Returns its report."""
        version = self.queue(change, model, files, **options)
        return self.work() and self.hosted(model).log.report(version)

    def batch(self, labels, ids=None, seeds=None, model=None, **fields):
        """The arguments of `queue` and `send`."""
        seeds = seeds or [self.hosted(model).log.position().head * 1000 + row for row in range(len(labels))]
        settings, files = self.registry.settings, [*map(png, seeds)]
        kept, names = tuple(map(KeptImage.of, files)), [f"{seed}.png" for seed in seeds]
        fields |= {"snapshot_every": settings.snapshot_every, "snapshots_kept": settings.periodic_snapshots_kept}
        entry = Learn(None, labels, ids, None, names, time.time(), [each.file for each in kept], images=kept, **fields)
        return entry, model, {each.digest: file for each, file in zip(kept, files, strict=True)}

    def learn(self, *arguments, **fields):
        return self.send(*self.batch(*arguments, **fields))

    def relearn(self, model=None, allow_gaps=False, bundle_id=None, **learning):
        """Only the entry, for `queue` or `send`."""
        published = self.hosted(model).current.serving.published
        live = published.solution.settings
        return Relearn(published.setup.changed(live | learning, bundle_id), allow_gaps, live)

    def stored(self, model=None):
        """The digests in the image store."""
        return {digest for place in self.hosted(model).store.images.places.values() for digest in place.sizes()}

    def rebuilt(self, target, *arguments, **options):
        return rebuilt(self.data_dir, target, *arguments, redis_url=self.settings.get("redis_url"), **options)

    def hosted(self, model=None):
        return self.registry.models[model] if model else self.model

    def solution(self, model=None):
        return self.hosted(model).current.serving.published.solution

    def counts(self, model=None):
        solution = self.solution(model)
        return dict(zip(solution.labels, solution.seen.tolist(), strict=True))


@functools.cache
def png(seed):
    return tiny.png(seed % 7, seed)


def digest(seed):
    return hashlib.sha256(png(seed)).hexdigest()


def recorded(node, seed, age=0, why="set"):
    """Keep a prediction that was made `age` seconds ago."""
    image, answer = KeptImage.of(png(seed)), {"label": f"k{seed % 7}"}
    row = Recorded(image.file[:16] + uuid.uuid4().hex[:16], time.time() - age, f"{seed}.png", 1, image, answer, why)
    node.model.store.record.add([row], {image.digest: png(seed)})
    return row


def described(node):
    """What GET /model says."""
    return asyncio.run(Calls(Service(node.registry), node.model).describe("admin"))


def images(seeds):
    return torch.from_numpy(np.stack([tiny.pixels(seed % 7, seed) for seed in seeds]))


def rebuilt(source, target, asked=None, allow_gaps=False, model=None, **settings):
    options = {"allow_gaps": allow_gaps, "on_progress": lambda *_: None, "model": model}
    return rebuild(ServerSettings(data_dir=source, device="cpu", **settings), target, asked or {}, **options)


def counts(state):
    seen = enumerate(state.ledger.total.seen.tolist())
    return {state.classes.label(id_): count for id_, count in seen if count}


def files(folder):
    """A digest of each, but for SQLite's index in shared memory."""
    found = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm"))
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in found}


def open_to_others(*paths):
    """The files at or under these paths that another user can read, once in their folder."""
    found = []
    for path in (each for each in paths if each.stat().st_mode & 0o077):
        found += open_to_others(*path.iterdir()) if path.is_dir() else [path] if path.stat().st_size else []
    return found


def keys(client):
    """All that a Redis holds, but for the leases, which are renewed. A dump would be compressed, and in any order."""
    readers = {
        b"hash": client.hgetall,
        b"set": client.smembers,
        b"list": lambda key: client.lrange(key, 0, -1),
        b"zset": lambda key: client.zrange(key, 0, -1, withscores=True),
        b"stream": client.xrange,
    }
    found = (key for key in client.scan_iter() if not key.endswith((b":lease", b":fence")))
    return {key: readers.get(client.type(key), client.get)(key) for key in found}


def contents(client):
    """Every key, field and value of a Redis."""

    def flat(value):
        if isinstance(value, dict | list | tuple | set):
            return [each for part in (value.items() if isinstance(value, dict) else value) for each in flat(part)]
        return [value] if isinstance(value, bytes) else []

    return flat(keys(client))
