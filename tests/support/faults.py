"""A seeded fault run: clients teach several models, and retry, while processes and disks fail and one relearns."""

import contextlib
import functools
import http.server
import itertools
import random
import re
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

import httpx
import psutil
import redis
import safetensors

from streamalign import Bundle, Learner, LearningConfig, storage
from streamalign.memory.sources import Sources
from streamalign_client import Client
from tests.support import tiny
from tests.support.disks import SmallDisk
from tests.support.processes import RedisServer, Server, is_gone, until

SERVER = {"device": "cpu", "checkpoint_updates": 5, "lease_seconds": 1.5, "snapshot_every": 0, "forked": True}
LEARNING = tiny.LEARNING | {"adapt_blocks": 1, "audit_every": 32}
MODELS = {
    "default": {},
    "aligned": {"method": "streamalign"},
    "memory": {"method": "memory"},
    "inspection": {"good": ["k0"], "adapt_blocks": 2, "image_size": 64},
    "relearning": {},
}
SIZES = (48, 40, 32)  # between which that last one goes round
BURST = 2  # batches, each to a model that is drawn at random


class LossyProxy(http.server.ThreadingHTTPServer):
    """Passes requests on to a server of ours, and drops the next `drops` acknowledgements."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.drops, self.url = target, 0, f"http://127.0.0.1:{self.server_port}"
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def drop_reply(self):
        with self._lock:
            self.drops += 1

    def takes_a_drop(self):
        with self._lock:
            had, self.drops = self.drops, max(self.drops - 1, 0)
        return had > 0

    def close(self):
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.suppress(httpx.TransportError, ConnectionError):
            reply = self.server.target.request(self.command, self.path, content=body, headers=dict(self.headers))
            if self.command == "POST" and reply.is_success and self.server.takes_a_drop():
                return
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers["content-type"])
            self.end_headers()
            self.wfile.write(reply.content)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


class Single:
    """One server, with two workers or none, and its embedded Redis."""

    megabytes = 64

    def __init__(self, folder, disk, bundle_dir, stack, has_workers):
        self.disk, own = disk, {"bundle": bundle_dir, "workers": 2 * has_workers, "data_dir": disk.path / "data"}
        self.front = Server(folder / "single", LEARNING, **own, **SERVER)
        stack.callback(self.front.close)
        self.servers = [self.front.start()]
        self.faults = [self.kill_server, self.kill_embedded_redis]
        self.faults += [self.fill_disk, self.fill_disk_and_kill_server] if disk.is_mounted else []

    def kill_server(self):
        self.front.kill()
        self.front.launch()

    def kill_embedded_redis(self):
        until(self.front.embedded_redis).kill()

    def fill_disk(self, meanwhile=lambda: None):
        def deaths():
            return self.front.output.count("The embedded Redis stopped")

        def is_named():
            self.disk.fill()  # a checkpoint that was cut off gives its room back
            return "No space left" in " ".join(self.front.client.model().problems)

        before, versions = deaths(), {each.name: each.version for each in self.front.client.models()}
        self.disk.fill()
        meanwhile()
        until(is_named)
        check_predictions(self.front, versions)
        time.sleep(1.2)  # in which a crash loop would go round twice
        assert deaths() <= before + 1
        assert "--new-log" not in self.front.output
        self.disk.make_room()

    def fill_disk_and_kill_server(self):
        self.fill_disk(lambda: (self.kill_server(), self.front.wait()))


class Cluster:
    """An API replica with one worker or none, a learner, its standby and an external Redis."""

    megabytes = 200  # its checkpoints pass through Redis's file

    def __init__(self, folder, disk, bundle_dir, stack, has_workers):
        self.disk, self.redis = disk, stack.enter_context(contextlib.closing(RedisServer(disk.path / "redis").start()))
        common = {"bundle": bundle_dir, "redis_url": self.redis.url, **SERVER}
        self.servers = [
            Server(folder / f"{role}{number}", LEARNING, role=role, workers=workers, **common)
            for number, (role, workers) in enumerate((("api", int(has_workers)), ("learner", 0), ("learner", 0)))
        ]
        for server in self.servers:
            stack.callback(server.close)
            server.launch()
        self.front, *self.learners = (server.wait() for server in self.servers)
        self.faults = [self.kill_api, self.kill_learner, self.kill_redis, self.pause_learner, self.fill_redis]
        self.faults += [self.fill_disk_of_redis] if disk.is_mounted else []

    def leader(self):
        return until(lambda: next((each for each in self.learners if is_leading(each)), None))

    def kill_api(self):
        self.front.kill()
        self.front.launch()

    def kill_learner(self):
        """It is started again at once, and races its standby for the lease."""
        leader = self.leader()
        leader.kill()
        leader.launch()

    def kill_redis(self):
        self.redis.kill()
        self.redis.start()

    def fill_redis(self):
        """Its memory."""
        self.redis.client.config_set("maxmemory", 1)
        check_predictions(self.front)
        time.sleep(0.6)
        self.redis.client.config_set("maxmemory", 0)

    def fill_disk_of_redis(self):
        """It exits at its next write, and its operator starts it again."""

        def has_exited():
            self.disk.fill()
            with contextlib.suppress(redis.RedisError):
                self.redis.client.set("another program's", bytes(8192))
            return self.redis.process.poll() is not None

        until(has_exited)
        check_predictions(self.front)
        self.disk.make_room()
        self.redis.start()

    def pause_learner(self):
        leader = self.leader()
        leader.process.send_signal(signal.SIGSTOP)
        until(lambda: is_leading(next(each for each in self.learners if each is not leader)))
        leader.process.send_signal(signal.SIGCONT)
        until(lambda: not is_leading(leader))


def check_predictions(server, versions=None):
    """Each model answers, with what it had learned."""
    for name in (each.name for each in server.client.models()):
        reply = server.http.post(f"/models/{name}/predict", content=tiny.png(0))
        assert reply.status_code == 200, reply.text
        assert reply.json()["version"] >= (versions or {}).get(name, 0)


def is_leading(server):
    return bool(
        re.search(r'^streamalign_learner_leading({model="default"})? 1.0', server.http.get("/metrics").text, re.M)
    )


def run(layout, folder, bundle_dir, faults, seed, has_workers=True, models=(*MODELS,)):
    """Inject `faults` faults, each into a burst of batches. Check that they left no trace, and count what was done."""
    chance, done, streams = random.Random(seed), Counter(), {name: [] for name in models}
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(len(MODELS)))
        disk = stack.enter_context(contextlib.closing(SmallDisk(folder / "disk", layout.megabytes)))
        system, sizes = layout(folder, disk, bundle_dir, stack, has_workers), []
        proxy = stack.enter_context(contextlib.closing(LossyProxy(system.front.http)))
        clients = {name: stack.enter_context(Client(proxy.url, model=name, retry_seconds=600)) for name in models}
        for name in models[1:]:
            system.front.client.create_model(name, LEARNING | MODELS[name])

        def kill_worker():
            """The one with the most connections."""
            max(until(system.front.workers), key=psutil.Process.num_fds).kill()

        def teach(name, count):
            for left in reversed(range(count)):
                streams[name].append(clients[name].learn(*batch(len(streams[name])), wait=not left))

        def burst():
            return [pool.submit(teach, *each) for each in Counter(chance.choices(models, k=BURST)).items()]

        def relearn():
            if not direct.model().relearning:
                sizes.append(SIZES[len(sizes) % len(SIZES)])
                direct.relearn({"image_size": sizes[-1]})

        def has_passed(progress):
            """A step that two kills in a row cut off would take one image at a time, and round differently."""
            now = direct.model().relearning
            return not now or now.done > progress.done + 64

        direct = stack.enter_context(Client(system.front.url, model="relearning", retry_seconds=600))
        for name in models:
            teach(name, 6 if name == "relearning" else 1)
        kinds = [*system.faults, *[kill_worker] * has_workers, proxy.drop_reply]
        for number, fault in enumerate(chance.sample([kinds[at % len(kinds)] for at in range(faults)], faults)):
            teaching = burst()
            for _ in itertools.islice(as_completed(teaching), chance.randrange(len(teaching))):
                pass  # so that a slow machine, too, has faults in each part of a burst
            if relearns := number % 4 == 1:
                relearn()
            time.sleep(chance.uniform(0, 0.1 if relearns else 0.03))
            progress = direct.model().relearning
            done["faults amid a relearning"] += progress is not None
            done["faults amid a burst"] += not all(each.done() for each in teaching)
            fault()
            done[fault.__name__] += 1
            for server in system.servers:
                server.wait()
            for each in teaching:
                each.result(600)
            if progress:
                until(functools.partial(has_passed, progress), 180)
        while proxy.drops:
            teach("default", 1)
        until(lambda: not direct.model().relearning, 180)
        done["relearnings"] = len(sizes)
        for name, updates in streams.items():
            relearned = sizes if name == "relearning" else []
            with Client(system.front.url, model=name) as client:
                check(client, updates, folder, bundle_dir, MODELS[name], relearned)
            done.update({"batches": len(updates), "repeats recognized": sum(each.duplicate for each in updates)})
    until(lambda: all(is_gone(process) for server in system.servers for process in server.descendants), 20)
    return done


def check(client, updates, folder, bundle_dir, learning=None, sizes=()):
    """The model has learned each batch of the stream once, and equals an undisturbed one to the bit.

    One that has relearned to these `sizes` in turn equals one that had the last from the start.
    """
    versions, last = [update.version for update in updates], client.snapshot("end", wait=True).version - 1
    others = [client.wait(version).kind for version in range(1, last + 1) if version not in versions]
    assert (versions, others) == (sorted(set(versions)), ["relearn", "switch"] * len(sizes))
    client.export("end", folder / "end.safetensors", backup=True)
    assert client.updates("failed") == client.updates("queued") == []
    learning = (learning or {}) | ({"image_size": sizes[-1]} if sizes else {})
    undisturbed = Learner(Bundle.load(bundle_dir), LearningConfig(**LEARNING | learning), device="cpu")
    for number, version in enumerate(versions):
        undisturbed._state = replace(undisturbed._state, version=version - 1)
        undisturbed.learn(*batch(number))
    undisturbed._state = replace(undisturbed._state, version=last)
    found, expected = map(tensors, (Learner.load(folder / "end.safetensors"), undisturbed))
    differing = [name for name in found | expected if found.get(name) != expected.get(name)]
    assert not differing, f"the state of {learning} is not that of an undisturbed run: {differing[:20]}"


@functools.cache
def batch(number):
    return tiny.batch(number, range(min(3 + number // 10, 6)), 6, noise=90)


def tensors(learner):
    """The bytes of every tensor of the state, optimizer included, without the times and names."""
    state = learner._state
    pages = tuple(replace(page, times=0 * page.times, names=storage.Texts()) for page in state.ledger.pages)
    data = storage.dumps(replace(state, ledger=replace(state.ledger, pages=pages), sources=Sources()))
    return {name: tensor["data"] for name, tensor in safetensors.deserialize(data)}
