"""Decodes uploads in threads, so that no request can crowd out the others.

A request has only a few images in the queue at a time, so requests take turns. Large images have threads of their own
and share one budget of pixels, so small ones never wait for them. Nothing more is decoded for a client that has left.
"""

import asyncio
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from streamalign.errors import InputError, ItemsError
from streamalign.images import Decoded, Framing, Opened, Pixels, open_image, picture, read_image
from streamalign_server.api.budgets import Budget, Budgets
from streamalign_server.api.uploads import Image
from streamalign_server.messages import Picture
from streamalign_server.problems import ProblemError

_SMALL_PIXELS = 4_000_000
_POLL_SECONDS = 0.01
_JPEG = b"\xff\xd8"


class Decoder:
    def __init__(self, threads: int, budgets: Budgets, max_pixels: int) -> None:
        self._threads, self._budgets, self._max_pixels, self._next_large = threads, budgets, max_pixels, asyncio.Lock()
        self._small, self._large = (ThreadPoolExecutor(threads, "decode") for _ in range(2))

    async def decode(
        self, images: Sequence[Image], framing: Framing, request: Request, to_learn: bool = False
    ) -> tuple[list[Pixels], list[str]]:
        """With the first warning, if any image has one. A bad header is found before any decoding."""
        waiting, decoded, errors = iter(enumerate(images)), dict[int, Decoded](), dict[int, InputError]()

        def check() -> None:
            for index, image in enumerate(images):
                try:
                    self._open(image, framing)
                except InputError as error:
                    errors[index] = error

        async def work() -> None:
            for index, image in waiting:
                if index and await request.is_disconnected():
                    raise ClientDisconnect
                try:
                    one = await self._one(image, framing, request)
                    decoded[index] = Decoded(one.learnable(), one.warning) if to_learn else one
                except InputError as error:
                    errors[index] = error

        await (work() if len(images) == 1 else asyncio.to_thread(check))
        if len(images) > 1 and not errors:
            outcomes = await asyncio.gather(*(work() for _ in images[: self._threads]), return_exceptions=True)
            for failure in filter(None, outcomes):
                raise failure
        if errors:
            raise ItemsError(
                {at: InputError(f"{_name(at, images)} {errors[at]}", errors[at].code) for at in sorted(errors)}
            )
        warnings = [f"{_name(at, images)} {each.warning}" for at, each in sorted(decoded.items()) if each.warning]
        return [decoded[at].pixels for at in range(len(images))], warnings[:1]

    async def show(self, kept: Picture, longest: int | None, small_format: str) -> Response:
        """Without metadata. Shrunk to `longest` it is the part that the model sees, and otherwise the whole."""
        if kept.is_thumbnail and not longest:
            raise ProblemError(404, "no_full_image", "only a thumbnail of this sample was kept; leave out size=full")
        form = small_format if longest else "JPEG" if kept.file.startswith(_JPEG) else "PNG"
        crop = kept.crop or (kept.region if longest and not kept.is_thumbnail else None)

        def render() -> bytes:
            image, file = picture(kept.file, self._max_pixels, kept.white_level, crop, longest), io.BytesIO()
            image.save(file, form, quality=75 if longest else 95, compress_level=1)
            return file.getvalue()

        content = await asyncio.get_running_loop().run_in_executor(self._large, render)
        return Response(content, media_type=f"image/{form.lower()}", headers={"Cache-Control": "no-store"})

    async def _one(self, image: Image, framing: Framing, request: Request) -> Decoded:
        def read(opened: Opened) -> Decoded:
            return read_image(opened, framing, crop=image.crop)

        def read_if_small() -> Decoded | Opened:
            opened = self._open(image, framing)
            return read(opened) if opened.pixels <= _SMALL_PIXELS else opened

        loop = asyncio.get_running_loop()
        if isinstance(opened := await loop.run_in_executor(self._small, read_if_small), Decoded):
            return opened
        async with self._next_large:
            while not self._budgets.take(Budget.PIXELS, opened.pixels, self._max_pixels):
                await asyncio.sleep(_POLL_SECONDS)
        try:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await loop.run_in_executor(self._large, read, opened)
        finally:
            self._budgets.add(Budget.PIXELS, -opened.pixels)

    def _open(self, image: Image, framing: Framing) -> Opened:
        return open_image(io.BytesIO(image.read()), self._max_pixels, framing, image.crop)


def _name(index: int, images: Sequence[Image]) -> str:
    return f"image {index} ({name[:200]!r})" if (name := images[index].filename) else f"image {index}"
