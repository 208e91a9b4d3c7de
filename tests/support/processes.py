"""Real server and Redis processes on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
import redis

from streamalign_client import Client
from streamalign_server.store.embedded import binaries
from tests.support.forking import Forked

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process that is started would compile the package again
COMMAND = [sys.executable, "-m", "streamalign_cli"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=60):
    """Poll until `condition` gives something true, and return that. A machine that stood still is not blamed."""
    waited, last = 0, time.monotonic()
    while not (result := condition()):
        waited, last = waited + min(time.monotonic() - last, 5), time.monotonic()
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(min(0.03 + waited / 10, 0.2))
    return result


def environment(**settings):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("STREAMALIGN_")}
    return clean | {f"STREAMALIGN_{name.upper()}": str(value) for name, value in settings.items() if value is not None}


def command(*arguments, env=None):
    """Runs `streamalign` to its end."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Forked([*COMMAND, *arguments], environment() | (env or {}), Path.cwd(), *outputs)
        return subprocess.CompletedProcess(process.args, process.wait(600), *map(Path.read_text, outputs))


def write_config(path, **tables):
    lines = [
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    ]
    path.write_text("\n".join(lines))
    return path


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Server:
    """`streamalign serve`, with its settings given as variables."""

    def __init__(self, folder, learning=None, *, program=COMMAND, env=None, key=None, forked=False, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.program, self.env, self.port = folder, program, env or {}, free_port()
        config = write_config(folder / "config.toml", learning=learning or {})
        self.settings = {"data_dir": folder / "data", "port": self.port, "config": config} | settings
        self.data_dir, self.url = self.settings["data_dir"], f"http://127.0.0.1:{self.port}"
        self.client = Client(self.url, key=key, retry_seconds=600)
        self.http = httpx.Client(base_url=self.url, timeout=600, verify=False)  # certificates load slowly
        self.forked, self.process, self.descendants = forked, None, []

    def launch(self, **settings):
        arguments, env = [*self.program, "serve"], environment(**self.settings | settings) | self.env
        env["PYTHONFAULTHANDLER"] = "1"  # so that a crash in native code leaves a trace in the output
        with (self.folder / "output.log").open("ab") as output:
            self.process = (
                Forked(arguments, env, self.folder, output.name, output.name)
                if self.forked
                else subprocess.Popen(arguments, env=env, stdout=output, stderr=output, cwd=self.folder)
            )
        return self

    def start(self, **settings):
        return self.launch(**settings).wait()

    def wait(self, route="/readyz"):
        def answers():
            assert self.process.poll() is None, f"it ended with status {self.process.returncode}:\n{self.output}"
            with contextlib.suppress(httpx.TransportError):
                return self.http.get(route).is_success

        until(answers, 180)
        return self

    def refusal(self, **settings):
        """The message of a start that must fail."""
        assert self.launch(**settings).process.wait(120) == 1
        return self.output.splitlines()[-1]

    @property
    def output(self):
        return (self.folder / "output.log").read_text()

    def children(self):
        found = psutil.Process(self.process.pid).children(recursive=True)
        self.descendants += found
        return found

    def embedded_redis(self):
        return next(
            (child for child in self.children() if not is_gone(child) and child.name().endswith("-server")), None
        )

    def workers(self):
        def is_worker(child):
            with contextlib.suppress(psutil.NoSuchProcess):
                return "streamalign_server.workers" in child.cmdline()

        return [*filter(is_worker, self.children())]

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.children()
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
        return self.process and self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        self.kill()
        self.client.close()
        self.http.close()


class RedisServer:
    def __init__(self, folder, *options, binary=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        self.command = [
            binary or binaries()[0],
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--dir",
            str(folder),
            *durable,
            *options,
        ]
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        def answers():
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()

        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        until(answers)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.client.close()


class Sentinel(RedisServer):
    """Watches `primary` under the name `Images`."""

    def __init__(self, folder, primary):
        super().__init__(folder)
        (config := folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\ndir {folder}\nsentinel monitor Images 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds Images 1500\nsentinel failover-timeout Images 4000\n"
        )
        self.command = [binaries()[0], str(config), "--sentinel"]
