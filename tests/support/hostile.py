"""Requests that are legal and costly, for a server of our own."""

import contextlib
import functools
import socket
import struct
import zlib

import httpx


@functools.cache
def blank_png(side):
    """A transparent RGBA square, which packs a thousandfold."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    packer, row = zlib.compressobj(strategy=zlib.Z_RLE), bytes(1 + 4 * side)
    data = b"".join([*(packer.compress(row) for _ in range(side)), packer.flush()])
    header = struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


@contextlib.contextmanager
def leaving(port, images):
    """Asks for predictions, and hangs up at the end of the block."""
    request = httpx.Request("POST", f"http://127.0.0.1:{port}/predict", files=[("images", each) for each in images])
    headers = b"".join(name + b": " + value + b"\r\n" for name, value in request.headers.raw)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\n" + headers + b"\r\n" + request.read())
        yield
