"""Decodes uploads in threads, so that no request can crowd out the others.

A request has only a few images in the queue at a time, so requests take turns. Large images have threads of their own
and share one budget of pixels, so small ones never wait for them. Nothing more is decoded for a client that has left.
"""

import asyncio
import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from fastapi import Request
from starlette.requests import ClientDisconnect

from streamalign.errors import InputError, ItemsError
from streamalign.images import Decoded, Framing, Opened, Pixels, open_image, read_image
from streamalign_server.decoding import Decoding
from streamalign_server.front.tallies import Tallies, Tally
from streamalign_server.front.uploads import Image

_SMALL_PIXELS = 4_000_000
_POLL_SECONDS = 0.01


class Decoder:
    def __init__(self, threads: int, tallies: Tallies) -> None:
        self._threads, self._tallies, self._next_large = threads, tallies, asyncio.Lock()
        self._small, self._large = (ThreadPoolExecutor(threads, "decode") for _ in range(2))

    async def check(self, images: Sequence[Image], how: Decoding) -> None:
        """Read every header, so that a bad one is found before any decoding."""
        await asyncio.to_thread(_check, images, how)

    async def digests(self, images: Sequence[Image]) -> list[str]:
        return await asyncio.to_thread(lambda: [hashlib.sha256(image.read()).hexdigest() for image in images])

    async def decode(self, images: Sequence[Image], how: Decoding, request: Request) -> tuple[Pixels, list[str]]:
        """With the first warning, if any image has one."""
        pixels, waiting = np.empty((len(images), how.size, how.size, 3), np.uint8), iter(enumerate(images))
        warnings, errors = dict[int, str](), dict[int, InputError]()

        async def work() -> None:
            for index, image in waiting:
                if index and await request.is_disconnected():
                    raise ClientDisconnect
                try:
                    decoded = await self._one(image, how, request)
                except InputError as error:
                    errors[index] = InputError(f"{_name(index, image)} {error}", error.code)
                    continue
                pixels[index] = decoded.pixels
                if decoded.warning:
                    warnings[index] = f"{_name(index, image)} {decoded.warning}"

        if len(images) == 1:
            await work()
        else:
            outcomes = await asyncio.gather(*(work() for _ in images[: self._threads]), return_exceptions=True)
            for failure in filter(None, outcomes):
                raise failure
        if errors:
            raise ItemsError(dict(sorted(errors.items())))
        return pixels, [warnings[min(warnings)]] if warnings else []

    async def _one(self, image: Image, how: Decoding, request: Request) -> Decoded:
        loop = asyncio.get_running_loop()
        opened = await loop.run_in_executor(self._small, _read_if_small, image, how)
        if isinstance(opened, Decoded):
            return opened
        async with self._next_large:
            while not self._tallies.take(Tally.PIXELS, opened.pixels, how.max_pixels):
                await asyncio.sleep(_POLL_SECONDS)
        try:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await loop.run_in_executor(self._large, _read, opened, how)
        finally:
            self._tallies.add(Tally.PIXELS, -opened.pixels)


def _name(index: int, image: Image) -> str:
    return f"image {index} ({image.filename[:200]!r})" if image.filename else f"image {index}"


def _open(image: Image, how: Decoding) -> Opened:
    return open_image(io.BytesIO(image.read()), how.max_pixels, Framing(how.size, how.region))


def _read(opened: Opened, how: Decoding) -> Decoded:
    return read_image(opened, Framing(how.size, how.region, how.white_level))


def _read_if_small(image: Image, how: Decoding) -> Decoded | Opened:
    opened = _open(image, how)
    return _read(opened, how) if opened.pixels <= _SMALL_PIXELS else opened


def _check(images: Sequence[Image], how: Decoding) -> None:
    errors = {}
    for index, image in enumerate(images):
        try:
            _open(image, how)
        except InputError as error:
            errors[index] = InputError(f"{_name(index, image)} {error}", error.code)
    if errors:
        raise ItemsError(errors)
