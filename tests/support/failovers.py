"""A seeded run of failovers: a client streams and retries while Sentinel moves the primary back and forth."""

import contextlib
import random
import signal
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import redis

from streamalign_client import Client
from tests.support import faults
from tests.support.processes import RedisServer, Sentinel, Server, until


class Pair:
    """A primary, its replica and their Sentinel."""

    def __init__(self, folder, stack):
        options = ("--repl-diskless-sync-delay", "0")
        self.primary, self.replica = (
            stack.enter_context(contextlib.closing(RedisServer(folder / name, *options).start())) for name in "ab"
        )
        self._follow()
        sentinel = Sentinel(folder / "sentinel", self.primary)
        self.sentinel = stack.enter_context(contextlib.closing(sentinel.start()))

    def crash(self):
        self.primary.kill()
        self._go_on()

    def crash_ahead_of_the_replica(self):
        """The primary takes writes that the replica never gets."""
        self.primary.client.config_set("requirepass", "cut off")
        with redis.Redis.from_url(self.primary.url, password="cut off") as client:
            client.client_kill_filter(_type="replica")
        self.primary.client.connection_pool.disconnect()
        time.sleep(0.6)
        self.crash()

    def freeze(self):
        """The primary wakes after the failover, and still takes itself for one."""
        self.primary.process.send_signal(signal.SIGSTOP)
        until(self._has_moved, 120)
        self.primary.process.send_signal(signal.SIGCONT)
        time.sleep(0.5)
        self._go_on()

    def switch(self):
        """As for maintenance."""

        def has_begun():
            with contextlib.suppress(redis.ResponseError):
                return self.sentinel.client.execute_command("SENTINEL", "FAILOVER", "Images")

        until(has_begun, 120)
        self._go_on()

    def is_ready(self):
        found = self.sentinel.client.sentinel_slaves("Images")
        return [(each["flags"], each.get("master-link-status")) for each in found] == [("slave", "ok")]

    def _has_moved(self):
        return self.sentinel.client.sentinel_get_master_addr_by_name("Images")[1] == self.replica.port

    def _go_on(self):
        until(self._has_moved, 120)
        self.primary, self.replica = self.replica, self.primary
        if self.replica.process.poll() is not None:
            self.replica.start()
        self._follow()

    def _follow(self):
        self.replica.client.replicaof("127.0.0.1", self.primary.port)
        until(lambda: self.replica.client.info("replication").get("master_link_status") == "up")


def run(folder, bundle_dir, count, seed):
    """Checks that the model is that of an undisturbed run, and returns what was done."""
    chance, done, finished, pauses = random.Random(seed), Counter(), threading.Event(), []
    with contextlib.ExitStack() as stack:
        pair = Pair(folder, stack)
        through = {"redis_url": "redis://Images", "redis_sentinels": pair.sentinel.url}
        server = Server(folder / "server", faults.LEARNING, bundle=bundle_dir, **faults.SERVER, **through)
        stack.enter_context(contextlib.closing(server)).start()
        client = stack.enter_context(Client(server.url, retry_seconds=120))

        def stream():
            updates = []
            while not finished.wait(0.3):
                updates.append(client.learn(*faults.batch(len(updates))))
            return updates

        def has_learned_more():
            version = server.client.model().accepted_version
            until(lambda: streaming.done() or server.client.model().version > (version or 0), 120)

        kinds = [pair.crash_ahead_of_the_replica, pair.switch, pair.crash, pair.freeze]
        with ThreadPoolExecutor(1) as pool:
            streaming = pool.submit(stream)
            try:
                for number in range(count):
                    until(pair.is_ready, 120)
                    has_learned_more()
                    time.sleep(chance.uniform(0, 0.7))
                    started = time.monotonic()
                    (fail := kinds[number % len(kinds)])()
                    until(lambda: streaming.done() or server.client.model().accepted_version, 120)
                    has_learned_more()
                    pauses.append(time.monotonic() - started)
                    done[fail.__name__] += 1
            finally:
                finished.set()
        updates = streaming.result()
        faults.check(server.client, updates, folder, bundle_dir)
        assert server.client.model().problems == []
    figures = {"median seconds to learn again": statistics.median(pauses), "most": max(pauses)}
    return {**done, "batches": len(updates), "repeats recognized": sum(each.duplicate for each in updates), **figures}
