"""Runs the service until SIGTERM or Ctrl-C."""

import asyncio
import gc
import logging
import signal
import socket
import tempfile
from typing import Any

import uvloop

from streamalign.encoder import hardware
from streamalign_server.front import tallies
from streamalign_server.front.app import GRACE_SECONDS, FrontServer, create_front
from streamalign_server.http.backend import Models
from streamalign_server.listening import one_each
from streamalign_server.opening import open_models
from streamalign_server.service import Service
from streamalign_server.settings import ServerSettings
from streamalign_server.workers import Workers

logger = logging.getLogger(__name__)
_MOST_THREADS = 16


def serve(settings: ServerSettings, learning: dict[str, Any], listener: socket.socket) -> None:
    """`learning` holds the learning settings that were given explicitly."""
    # uvicorn raises the signal again once it has stopped, and by then it must unwind, not kill.
    signal.signal(signal.SIGTERM, _exit)
    with open_models(settings, learning) as registry, tempfile.TemporaryFile(buffering=0) as memory:
        device = registry.default.engine.backbone.device
        workers = (
            default_workers(device.type, hardware.usable_cores()) if settings.workers is None else settings.workers
        )
        memory.write(bytes(tallies.size(max(workers, 1))))
        service = Service(registry)
        with service.running():
            host, port = f"[{settings.host}]" if ":" in settings.host else settings.host, listener.getsockname()[1]
            logger.info("Serving on http://%s:%d (%s, %d workers)", host, port, device, workers)
            uvloop.run(_answer(service, listener, memory.fileno(), workers))


def default_workers(device: str, cores: int) -> int:
    """On a CPU the encoder takes nearly all the time. A GPU needs most cores for decoding."""
    if device == "cuda":
        return min(3 * cores // 4, 32) if cores > 2 else 0
    return cores // 8


async def _answer(service: Service, listener: socket.socket, memory: int, workers: int) -> None:
    backend, threads = Models(service), min(max(hardware.usable_cores() // max(workers, 1), 1), _MOST_THREADS)
    gc.freeze()  # or each full collection would walk all of torch, and hold up every request

    def on_stop() -> None:
        """Requests that wait for a version get their answer before the grace is over."""
        for model in service.registry.models.values():
            asyncio.get_running_loop().call_later(GRACE_SECONDS / 2, model.current.close)

    if workers:
        await Workers(service.settings, backend, one_each(listener, workers), memory).serve(threads, on_stop)
    else:
        await FrontServer(create_front(service.settings, backend, tallies.Tallies(memory), threads), on_stop).serve(
            [listener]
        )


def _exit(*_: object) -> None:
    raise SystemExit(0)
