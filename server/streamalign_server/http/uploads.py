"""Images and labels out of a request, checked whole: counts, then text, then headers, and only then pixels."""

import asyncio
import base64
import contextlib
import hashlib
import io
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

import numpy as np
import torch
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from torch import Tensor

from streamalign.errors import InputError, ItemsError
from streamalign.images import Decoded, open_image, read_image
from streamalign.labels import tidy_name
from streamalign_server.decoding import Decoding
from streamalign_server.http.problems import ProblemError
from streamalign_server.schemas import ItemError, LearnBody, PredictBody
from streamalign_server.settings import ServerSettings

T = TypeVar("T")
_INLINE_JSON_BYTES = 1 << 20


@dataclass
class Image:
    content: IO[bytes] | str  # a file, or base64 that has yet to be decoded
    filename: str | None = None

    def open(self) -> IO[bytes]:
        if isinstance(self.content, str):
            text = self.content.partition(",")[2] if self.content.startswith("data:") else self.content
            text = "".join(text.split())
            try:
                self.content = io.BytesIO(base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True))
            except ValueError as error:
                raise InputError(
                    "is neither base64 nor a data: URL; the server fetches no URLs", "invalid_base64"
                ) from error
        self.content.seek(0)
        return self.content


@dataclass(frozen=True)
class Upload:
    images: list[Image]
    labels: Sequence[object] = field(default_factory=list)
    sample_ids: Sequence[object] | None = None

    async def inspect(self, how: Decoding, pool: Executor) -> list[str]:
        """Check every header, and return a digest of each file."""

        def look(image: Image) -> str:
            open_image(image.open(), how.max_pixels, how.size, how.region)
            return hashlib.sha256(image.open().read()).hexdigest()

        return await self._each(look, pool)

    async def pixels(self, how: Decoding, pool: Executor) -> tuple[Tensor, list[str]]:
        """With the first warning, if any image has one."""

        def read(image: Image) -> Decoded:
            return read_image(
                image.open().read(), how.size, how.max_pixels, region=how.region, white_level=how.white_level
            )

        decoded = await self._each(read, pool)
        warnings = [
            f"image {at}{_named(self.images[at])} {each.warning}" for at, each in enumerate(decoded) if each.warning
        ]
        return torch.from_numpy(np.stack([each.pixels for each in decoded])), warnings[:1]

    @property
    def names(self) -> list[str]:
        return [tidy_name(image.filename) for image in self.images]

    async def _each(self, work: Callable[[Image], T], pool: Executor) -> list[T]:
        loop = asyncio.get_running_loop()
        jobs = [loop.run_in_executor(pool, work, image) for image in self.images]
        await asyncio.wait(jobs)
        errors = {
            index: InputError(f"image {index}{_named(self.images[index])} {error}", error.code)
            for index, job in enumerate(jobs)
            if isinstance(error := job.exception(), InputError)
        }
        if errors:
            raise ItemsError(errors)
        return [job.result() for job in jobs]


def _named(image: Image) -> str:
    return f" ({image.filename[:200]!r})" if image.filename else ""


@contextlib.asynccontextmanager
async def read(request: Request, settings: ServerSettings, labeled: bool) -> AsyncIterator[Upload]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    async with contextlib.AsyncExitStack() as stack:
        if kind == "multipart/form-data":
            form = await _form(request, settings)
            stack.push_async_callback(form.close)
            upload = _from_form(form, labeled)
        elif kind == "application/json":
            upload = await _from_json(await request.body(), LearnBody if labeled else PredictBody)
        elif labeled:
            raise ProblemError(415, "unsupported_media_type", "send multipart/form-data or application/json")
        else:
            upload = Upload([Image(io.BytesIO(await request.body()))])
        check_count(len(upload.images), settings, "images")
        yield upload


def check_count(count: int, settings: ServerSettings, noun: str) -> None:
    if not count:
        raise ProblemError(422, f"no_{noun}", f"the request has no `{noun}`; send at least one")
    if count > settings.max_images:
        raise _too_many(settings, noun)


def _too_many(settings: ServerSettings, noun: str) -> ProblemError:
    return ProblemError(
        413, "too_many_images", f"the request has more than {settings.max_images} {noun} (max_images); split it"
    )


async def _form(request: Request, settings: ServerSettings) -> FormData:
    try:
        return await request.form(max_files=settings.max_images, max_fields=4 * settings.max_images)
    except HTTPException as error:
        if error.detail.startswith("Too many"):
            raise _too_many(settings, "images") from error
        raise ProblemError(422, "invalid_multipart", f"the multipart body cannot be read: {error.detail}") from error


def _from_form(form: FormData, labeled: bool) -> Upload:
    names = (LearnBody if labeled else PredictBody).model_fields
    if unknown := [name for name in form if name not in names]:
        raise ProblemError(422, "unknown_field", f"the form has a field {unknown[0][:64]!r}; use {', '.join(names)}")
    parts = form.getlist("images")
    if text_parts := [index for index, part in enumerate(parts) if not isinstance(part, UploadFile)]:
        detail = f"image {text_parts[0]} is a text field; send it as a file, as in curl -F images=@photo.jpg"
        raise ProblemError.of_items([ItemError(index=text_parts[0], code="not_a_file", detail=detail)])
    images = [Image(part.file, part.filename) for part in parts if isinstance(part, UploadFile)]
    return Upload(
        _with_names(images, form.getlist("names")), form.getlist("labels"), form.getlist("sample_ids") or None
    )


async def _from_json(data: bytes, schema: type[PredictBody]) -> Upload:
    try:
        parse = schema.model_validate_json
        body = parse(data) if len(data) < _INLINE_JSON_BYTES else await run_in_threadpool(parse, data)
    except ValidationError as error:
        raise ProblemError.of_validation(error.errors(include_input=False)) from error
    images = [Image(text) for text in body.images]
    return (
        Upload(_with_names(images, body.names), body.labels, body.sample_ids)
        if isinstance(body, LearnBody)
        else Upload(images)
    )


def _with_names(images: list[Image], names: Sequence[object] | None) -> list[Image]:
    if not names:
        return images
    if len(names) != len(images) or not all(isinstance(name, str) for name in names):
        raise InputError(f"there are {len(images)} images; give a name for each, as text, or none", "count_mismatch")
    return [Image(image.content, str(name)) for image, name in zip(images, names, strict=True)]


def documented(labeled: bool) -> dict[str, Any]:
    """The OpenAPI request body, which FastAPI cannot infer since the routes read it themselves."""
    schema = (LearnBody if labeled else PredictBody).model_json_schema()
    binary = {"type": "string", "format": "binary"}
    fields = {
        name: {"type": "array", "items": binary if name == "images" else {"type": "string"}}
        for name in schema["properties"]
    }
    content = {
        "multipart/form-data": {"schema": {"type": "object", "properties": fields, "required": schema["required"]}},
        "application/json": {"schema": schema},
    }
    raw = {} if labeled else {"application/octet-stream": {"schema": binary}}
    return {"requestBody": {"required": True, "content": content | raw}}
