"""Runs the service until SIGTERM or Ctrl-C."""

import asyncio
import functools
import gc
import logging
import os
import signal
import socket
import tempfile
from typing import TYPE_CHECKING, Any

import uvloop

from streamalign.errors import ConfigError
from streamalign_server import disk
from streamalign_server.api import budgets
from streamalign_server.api.app import GRACE_SECONDS, Server, create_app
from streamalign_server.settings import ServerSettings
from streamalign_server.workers import BACKLOG, DEALS_CONNECTIONS, Workers

if TYPE_CHECKING:
    from streamalign_server.models.service import Service

logger = logging.getLogger(__name__)
_MOST_THREADS = 16


def serve(settings: ServerSettings, learning: dict[str, Any]) -> None:
    """`learning` holds the learning settings that were given explicitly."""
    os.umask(0o077)  # all that it writes is about its users' images
    disk.ensure_temporary_folder()
    with listen(settings) as listener:
        # Only now, since torch takes seconds.
        from streamalign.encoder import hardware
        from streamalign_server.models.opening import open_models
        from streamalign_server.models.service import Service

        hardware.tune_process()
        # uvicorn raises the signal again once it has stopped, and by then it must unwind, not kill.
        signal.signal(signal.SIGTERM, _exit)
        with open_models(settings, learning) as registry, (service := Service(registry)).running():
            device, cores = registry.engines.device, hardware.usable_cores()
            workers = default_workers(device.type, cores) if settings.workers is None else settings.workers
            host, port = f"[{settings.host}]" if ":" in settings.host else settings.host, listener.getsockname()[1]
            logger.info("Serving on http://%s:%d (%s, %d workers)", host, port, device, workers)
            uvloop.run(_answer(service, listener, workers, min(max(cores // max(workers, 1), 1), _MOST_THREADS)))


def listen(settings: ServerSettings) -> socket.socket:
    """Connections wait in the backlog while the server starts, which tells a client that it is worth waiting."""
    settings.check()
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((settings.host, settings.port))
        # Only after the bind, which must fail if another server has the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, DEALS_CONNECTIONS)
        listener.listen(BACKLOG)
    except OSError as error:
        listener.close()
        raise ConfigError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; try another --port"
        ) from error
    return listener


def default_workers(device: str, cores: int) -> int:
    """On a CPU the encoder takes nearly all the time. A GPU needs most cores for decoding."""
    if device == "cuda":
        return min(3 * cores // 4, 32) if cores > 2 else 0
    return cores // 8


async def _answer(service: "Service", listener: socket.socket, workers: int, threads: int) -> None:
    from streamalign_server.models.calls import call

    settings, transport = service.registry.settings, functools.partial(call, service)
    gc.freeze()  # or each full collection would walk all of torch, and hold up every request

    def on_stop() -> None:
        """Requests that wait for a version get their answer before the grace is over."""
        for model in service.registry.models.values():
            asyncio.get_running_loop().call_later(GRACE_SECONDS / 2, model.current.close)

    with tempfile.TemporaryFile(buffering=0, dir=disk.IN_MEMORY) as memory:
        memory.write(bytes(budgets.size(max(workers, 1))))
        if workers:
            await Workers(settings, transport, listener, workers, memory.fileno()).serve(threads, on_stop)
        else:
            app = create_app(settings, transport, budgets.Budgets(memory.fileno()), threads)
            await Server(app, settings, on_stop).serve([listener])


def _exit(*_: object) -> None:
    raise SystemExit(0)
