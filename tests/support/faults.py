"""A seeded fault run: a client streams and retries while processes are killed, paused and cut off."""

import contextlib
import http.server
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx

from streamalign import Bundle, Learner, LearningConfig, storage
from streamalign_client import Client
from tests.support import tiny
from tests.support.processes import RedisServer, Server, is_gone, until

SERVER = {"device": "cpu", "checkpoint_updates": 9, "lease_seconds": 1.5, "snapshot_every": 0}


class LossyProxy(http.server.ThreadingHTTPServer):
    """Passes POSTs on to a server of ours, and drops the next `drops` replies."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.drops, self.url = target, 0, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with contextlib.suppress(httpx.TransportError, ConnectionError):
            reply = self.server.target.request(self.command, self.path, content=body, headers=dict(self.headers))
            if self.server.drops and reply.is_success:
                self.server.drops -= 1
                return
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers["content-type"])
            self.end_headers()
            self.wfile.write(reply.content)

    def log_message(self, *_):
        pass


class Single:
    """One server with its embedded Redis."""

    def __init__(self, folder, bundle_dir, stack):
        self.front = Server(folder / "single", tiny.LEARNING, bundle=bundle_dir, **SERVER)
        stack.callback(self.front.close)
        self.servers = [self.front.start()]
        self.faults = [self.kill_server, self.kill_embedded_redis]

    def kill_server(self):
        self.front.kill()
        self.front.start()

    def kill_embedded_redis(self):
        until(self.front.embedded_redis).kill()


class Cluster:
    """An API replica, a learner, its standby and an external Redis."""

    def __init__(self, folder, bundle_dir, stack):
        self.redis = stack.enter_context(contextlib.closing(RedisServer(folder / "redis").start()))
        self.servers = [
            Server(
                folder / f"{role}{number}",
                tiny.LEARNING,
                bundle=bundle_dir,
                role=role,
                redis_url=self.redis.url,
                **SERVER,
            )
            for number, role in enumerate(("api", "learner", "learner"))
        ]
        for server in self.servers:
            stack.callback(server.close)
            server.launch()
        self.front, *self.learners = (server.wait() for server in self.servers)
        self.faults = [self.kill_api, self.kill_learner, self.kill_redis, self.pause_learner]

    def leader(self):
        return until(lambda: next((each for each in self.learners if is_leading(each)), None))

    def kill_api(self):
        self.front.kill()
        self.front.start()

    def kill_learner(self):
        leader = self.leader()
        leader.kill()
        leader.start()

    def kill_redis(self):
        self.redis.kill()
        self.redis.start()

    def pause_learner(self):
        leader = self.leader()
        leader.process.send_signal(signal.SIGSTOP)
        until(lambda: is_leading(next(each for each in self.learners if each is not leader)))
        time.sleep(0.5)
        leader.process.send_signal(signal.SIGCONT)
        until(lambda: not is_leading(leader))


def is_leading(server):
    return "\nstreamalign_learner_leading 1.0" in server.http.get("/metrics").text


def run(layout, folder, bundle_dir, faults, seed, pause=0.15):
    """Inject `faults` faults, check that they left no trace, and return what was done."""
    chance, done, finished = random.Random(seed), Counter(), threading.Event()
    with contextlib.ExitStack() as stack:
        system = layout(folder, bundle_dir, stack)
        proxy = stack.enter_context(contextlib.closing(LossyProxy(system.front.http)))
        client = stack.enter_context(Client(proxy.url, retry_seconds=180))

        def drop_reply():
            proxy.drops = 1
            until(lambda: not proxy.drops)

        def stream():
            updates = []
            while not finished.wait(pause):
                updates.append(client.learn(*batch(len(updates))))
            return updates

        kinds = [*system.faults, drop_reply]
        with ThreadPoolExecutor(1) as pool:
            streaming = pool.submit(stream)
            try:
                for fault in chance.sample([kinds[number % len(kinds)] for number in range(faults)], faults):
                    version = system.front.client.model().version
                    until(lambda version=version: streaming.done() or system.front.client.model().version > version)
                    time.sleep(chance.uniform(0, 0.7))
                    fault()
                    done[fault.__name__] += 1
            finally:
                finished.set()
        updates = streaming.result()
        check(system.front.client, updates, folder, bundle_dir)
    until(lambda: all(is_gone(process) for server in system.servers for process in server.descendants), 20)
    return {**done, "batches": len(updates), "repeats recognized": sum(update.duplicate for update in updates)}


def check(client, updates, folder, bundle_dir):
    """The model has learned each batch of the stream once, and equals an undisturbed one to the bit."""
    assert [update.version for update in updates] == list(range(1, len(updates) + 1))
    client.snapshot("end", wait=True)
    client.export("end", folder / "end.safetensors")
    assert client.updates("failed") == client.updates("queued") == []
    undisturbed = Learner(Bundle.load(bundle_dir), LearningConfig(**tiny.LEARNING), device="cpu")
    for number in range(len(updates)):
        undisturbed.learn(*batch(number))
    assert state_bytes(Learner.load(folder / "end.safetensors")) == state_bytes(undisturbed)


def batch(number):
    return tiny.batch(number, range(min(3 + number // 10, 12)), 12, noise=90)


def state_bytes(learner):
    """Every tensor of the state, optimizer included, without the times and names."""
    state = learner._state
    pages = tuple(replace(page, times=0 * page.times, names=storage.Texts()) for page in state.ledger.pages)
    data = storage.dumps(replace(state, ledger=replace(state.ledger, pages=pages)))
    return data[8 + int.from_bytes(data[:8], "little") :]
