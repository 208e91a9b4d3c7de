"""Whose program is at the other end of a connection on loopback. Linux tells that through sock_diag(7)."""

import contextlib
import functools
import os
import socket
import struct
from typing import Any

Address = tuple[Any, ...]
_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ANY_STATE, _NO_COOKIE = 4, 20, 1, 0xFFFFFFFF, -1


def is_anothers(client: Address, server: Address) -> bool:
    """Root counts as the server's own account, since it can read the data directory anyway."""
    try:
        return can_tell() and _owner(client, server) not in (0, os.geteuid())
    except OSError:
        return True


@functools.cache
def can_tell() -> bool:
    """macOS and some sandboxes cannot."""
    with (
        contextlib.suppress(AttributeError, OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as own,
    ):
        return _owner(own.getsockname(), own.getpeername()) == os.geteuid()
    return False


def _owner(client: Address, server: Address) -> int | None:
    """None once the client has closed its socket."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    ends = struct.pack("!HH16s16s", client[1], server[1], *(socket.inet_pton(family, at[0]) for at in (client, server)))
    query = struct.pack("=BBxxI36sIq", family, socket.IPPROTO_TCP, _ANY_STATE, ends, 0, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(query), _BY_FAMILY, _REQUEST) + query)
        kind, ports, user, inode = struct.unpack_from("=4xH14x4s56xII", kernel.recv(4096).ljust(88))
    return int(user) if kind == _BY_FAMILY and ports == ends[:4] and inode else None
