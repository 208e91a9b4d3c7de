"""Runs the service until SIGTERM or Ctrl-C."""

import logging
import signal
import socket
from typing import Any

import uvicorn

from streamalign.errors import ConfigError
from streamalign_server.http.app import create_app
from streamalign_server.opening import open_models
from streamalign_server.service import Service
from streamalign_server.settings import ServerSettings

logger = logging.getLogger(__name__)
_REQUEST_GRACE_SECONDS = 5


def serve(settings: ServerSettings, learning: dict[str, Any]) -> None:
    """`learning` holds the learning settings that were given explicitly."""
    settings.check()
    # uvicorn raises the signal again once it has stopped, and by then it must unwind, not kill.
    signal.signal(signal.SIGTERM, _exit)
    with _bind(settings) as listener, open_models(settings, learning) as registry:
        service = Service(registry)
        config = uvicorn.Config(
            create_app(service), log_level="warning", timeout_graceful_shutdown=_REQUEST_GRACE_SECONDS
        )
        with service.running():
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            logger.info("Serving on http://%s:%d (%s)", host, listener.getsockname()[1], service.device)
            uvicorn.Server(config).run([listener])


def _exit(*_: object) -> None:
    raise SystemExit(0)


def _bind(settings: ServerSettings) -> socket.socket:
    """Bound first, so that a busy port is found before anything is stored. uvicorn listens once all is warm."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise ConfigError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; try another --port"
        ) from error
    return listener
