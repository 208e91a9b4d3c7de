"""Starts Python programs by forking one process that has only imported their modules, which saves seconds a start.

Each is a process of its own, with its own variables, folder, signals and exit status. What a module reads as it is
imported is that of the first start, so tests of start-up, imports and limits use the ordinary way.
"""

import atexit
import faulthandler
import functools
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

IMPORTED = (
    "streamalign_cli.main",
    "streamalign_cli.config",
    "streamalign_cli.terminal",
    "streamalign_server.main",
    "streamalign_server.models.calls",
    "streamalign_server.models.opening",
    "streamalign_server.rebuild",
    "streamalign_client",
)
_lock = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as the tests use. `command` is Python with a script, or `-m` and a module."""

    def __init__(self, command, env, cwd, output, errors):
        assert command[0] == sys.executable
        self.args, self.returncode = [*map(str, command)], None
        self.pid = _ask("start", self.args[1:], env, str(cwd), str(output), str(errors))

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _ask(*request):
    with _lock:
        _parent().send(request)
        return _parent().recv()


@functools.cache
def _parent():
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _answer(requests):
    """Returns in each child, with what it is to run. The parent ends with the tests, and takes its children along."""
    statuses = {}
    try:
        while True:
            kind, *details = requests.recv()
            if kind == "poll":
                (pid,) = details
                if statuses[pid] is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    statuses[pid] = os.waitstatus_to_exitcode(ended[1])
                requests.send(statuses[pid])
            elif pid := os.fork():
                statuses[pid] = None
                requests.send(pid)
            else:
                return details
    except (EOFError, ConnectionError, KeyboardInterrupt):
        for pid in (pid for pid, status in statuses.items() if status is None):
            os.kill(pid, signal.SIGKILL)
        os._exit(0)


def _become(arguments, env, cwd, *outputs):
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with Path(path).open("ab") as file:
            os.dup2(file.fileno(), stream.fileno())
    if env.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):  # another release, which shares only the libraries
        sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
        for name in [name for name in sys.modules if name.startswith("streamalign")]:
            del sys.modules[name]
    faulthandler.enable()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for name in IMPORTED:
        importlib.import_module(name)
    gc.freeze()  # or a child's collector would touch, and so copy, every page
    gc.enable()
    with Connection(int(sys.argv[1])) as connection:
        program = _answer(connection)
    _become(*program)
