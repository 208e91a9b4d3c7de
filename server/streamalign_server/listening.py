"""Opens the port before anything slow is imported or stored."""

import socket
import sys

from streamalign.errors import ConfigError
from streamalign_server.settings import ServerSettings

_BACKLOG = 2048
_DEALS_CONNECTIONS = sys.platform == "linux"  # among the sockets that share a port


def listen(settings: ServerSettings) -> socket.socket:
    """Connections wait in the backlog while the server starts, which tells a client that it is worth waiting."""
    settings.check()
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((settings.host, settings.port))
        # Only after the bind, which must fail if another server has the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, _DEALS_CONNECTIONS)
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        raise ConfigError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; try another --port"
        ) from error
    return listener


def one_each(listener: socket.socket, count: int) -> list[socket.socket]:
    """Listeners on the same port. On a shared one, the first worker to wake takes a whole burst of connections."""
    if not _DEALS_CONNECTIONS:
        return [listener] * count
    listeners = [listener, *(socket.socket(listener.family, proto=listener.proto) for _ in range(count - 1))]
    for each in listeners[1:]:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            each.setsockopt(socket.SOL_SOCKET, option, 1)
        each.bind(listener.getsockname())
        each.listen(_BACKLOG)
    return listeners
