"""Images and labels out of a request, with their counts checked."""

import binascii
import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter, ValidationError
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from streamalign.errors import InputError
from streamalign.images import Region
from streamalign.labels import MAX_SAMPLE_ID_LENGTH, tidy_name
from streamalign.marks import check_marks
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.fields import Crops, Marks
from streamalign_server.schemas.predictions import PredictBody
from streamalign_server.schemas.problems import ItemError
from streamalign_server.schemas.updates import LearnBody
from streamalign_server.settings import ServerSettings

_INLINE_JSON_BYTES, _LARGEST_FIELD = 1 << 20, 16 << 20
_CROPS = TypeAdapter[Crops](Crops)
_MARKS = TypeAdapter[Marks](Marks)
_AS_JSON = ("crops", "marks")  # the fields of a form that are not text
T = TypeVar("T")
_URL_SAFE, _WHITESPACE = bytes.maketrans(b"-_", b"+/"), string.whitespace.encode()


@dataclass
class Image:
    content: bytes | str  # a file, or base64 that has yet to be decoded
    filename: str | None = None
    crop: Region | None = None

    def read(self) -> bytes:
        if isinstance(self.content, str):
            text = self.content.partition(",")[2] if self.content.startswith("data:") else self.content
            try:
                digits = text.encode("ascii").translate(_URL_SAFE, _WHITESPACE)
                self.content = binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
            except ValueError as error:
                raise InputError(
                    "is neither base64 nor a data: URL; the server fetches no URLs", "invalid_base64"
                ) from error
        return self.content


@dataclass(frozen=True)
class Upload:
    images: list[Image]
    labels: Sequence[object] = field(default_factory=list)
    sample_ids: Sequence[object] | None = None
    marks: Marks | None = None

    @property
    def files(self) -> list[bytes]:
        return [image.read() for image in self.images]

    @property
    def names(self) -> list[str]:
        return [tidy_name(image.filename) for image in self.images]


async def read(request: Request, settings: ServerSettings, labeled: bool) -> Upload:
    request.state.body.limit = settings.max_body_bytes
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "multipart/form-data":
        upload = await _from_form(await _form(request, settings), labeled)
    elif kind == "application/json":
        data, schema = await whole_body(request), LearnBody if labeled else PredictBody
        is_small = len(data) < _INLINE_JSON_BYTES
        upload = (
            _from_json(data, schema, settings)
            if is_small
            else await run_in_threadpool(_from_json, data, schema, settings)
        )
    elif labeled:
        raise ProblemError(415, "unsupported_media_type", "send multipart/form-data or application/json")
    else:
        upload = Upload([Image(await whole_body(request))])
    check_count(len(upload.images), settings, "images")
    return upload


def check_count(count: int, settings: ServerSettings, noun: str) -> None:
    if not count:
        raise ProblemError(422, f"no_{noun}", f"the request has no `{noun}`; send at least one")
    if count > settings.max_images:
        raise _too_many(settings, noun)


async def checked_marks(marks: Marks | None, count: int) -> tuple[str, ...] | None:
    return None if marks is None else await run_in_threadpool(check_marks, marks, count)


def _too_many(settings: ServerSettings, noun: str) -> ProblemError:
    return ProblemError(
        413, "too_many_images", f"the request has more than {settings.max_images} {noun} (max_images); split it"
    )


async def whole_body(request: Request) -> bytes:
    """Unlike `request.body()`, this keeps no copy."""
    return b"".join([chunk async for chunk in request.stream()])


def most_values(data: bytes, end: int) -> int:
    """That the JSON up to `end` can hold. Once parsed, each takes many times its two bytes."""
    return sum(data.count(sign, 0, end) for sign in b",[{")


async def _form(request: Request, settings: ServerSettings) -> FormData:
    parser = MultiPartParser(
        request.headers,
        request.stream(),
        max_files=settings.max_images,
        max_fields=5 * settings.max_images,
        max_part_size=_LARGEST_FIELD,
    )
    # The gate bounds the bytes, and a file for each part runs out of descriptors.
    parser.spool_max_size = settings.max_body_bytes
    try:
        return await parser.parse()
    except (MultiPartException, FormParserError) as error:
        if str(error).startswith("Too many"):
            raise _too_many(settings, "images") from error
        raise ProblemError(422, "invalid_multipart", f"the multipart body cannot be read: {error}") from error


async def _from_form(form: FormData, labeled: bool) -> Upload:
    names, parts = (LearnBody if labeled else PredictBody).model_fields, form.getlist("images")
    images = []
    for part in parts:
        if isinstance(part, UploadFile):
            images.append(Image(await part.read(), part.filename))
            await part.close()  # at once, or the body would be in memory twice
    await form.close()
    if unknown := [name for name in form if name not in names]:
        raise ProblemError(422, "unknown_field", f"the form has a field {unknown[0][:64]!r}; use {', '.join(names)}")
    if text_parts := [index for index, part in enumerate(parts) if not isinstance(part, UploadFile)]:
        detail = f"image {text_parts[0]} is a text field; send it as a file, as in curl -F images=@photo.jpg"
        raise ProblemError.of_items([ItemError(index=text_parts[0], code="not_a_file", detail=detail)])
    images = _with_crops(_with_names(images, form.getlist("names")), _json_field(form, "crops", _CROPS))
    ids = [*form.getlist("sample_ids")] if any(form.getlist("sample_ids")) else None
    return Upload(images, form.getlist("labels"), ids, _json_field(form, "marks", _MARKS))


def _json_field(form: FormData, name: str, kind: TypeAdapter[T]) -> T | None:
    """One field for all images, or one for each."""
    if not (texts := [each for each in form.getlist(name) if each != ""]):
        return None
    if not all(isinstance(each, str) for each in texts):
        raise InputError(f"`{name}` is a file; send it as a text field that holds JSON", f"invalid_{name}")
    errors = []
    for text in [*texts, f"[{texts[0]}]"] if len(texts) == 1 else [f"[{','.join(map(str, texts))}]"]:
        try:
            return kind.validate_json(str(text))
        except ValidationError as error:
            errors.append([each | {"loc": (name, *each["loc"])} for each in error.errors(include_input=False)])
    raise ProblemError.of_validation(errors[0])


def _from_json(data: bytes, schema: type[PredictBody], settings: ServerSettings) -> Upload:
    # Even texts full of commas give a legal body fewer than this.
    if most_values(data, len(data)) > settings.max_images * (settings.max_label_length + 2 * MAX_SAMPLE_ID_LENGTH):
        raise _too_many(settings, "images")
    try:
        body = schema.model_validate_json(data)
    except ValidationError as error:
        raise ProblemError.of_validation(error.errors(include_input=False)) from error
    images = _with_crops(_with_names([Image(text) for text in body.images], body.names), body.crops)
    return Upload(images, body.labels, body.sample_ids, body.marks) if isinstance(body, LearnBody) else Upload(images)


def _with_names(images: list[Image], names: Sequence[object] | None) -> list[Image]:
    if not names or not any(names):  # the page at /docs sends an empty field
        return images
    if len(names) != len(images) or not all(isinstance(name, str) for name in names):
        raise InputError(f"there are {len(images)} images; give a name for each, as text, or none", "count_mismatch")
    return [Image(image.content, str(name)) for image, name in zip(images, names, strict=True)]


def _with_crops(images: list[Image], crops: Crops | None) -> list[Image]:
    if crops is None:
        return images
    if len(crops) != len(images):
        raise InputError(f"there are {len(images)} images; give a crop or null for each", "count_mismatch")
    return [replace(image, crop=crop) for image, crop in zip(images, crops, strict=True)]


def documented(labeled: bool) -> dict[str, Any]:
    """The OpenAPI request body, which FastAPI cannot infer since the routes read it themselves."""
    schema = (LearnBody if labeled else PredictBody).model_json_schema()
    binary = {"type": "string", "format": "binary"}
    # Empty examples, or the page at /docs would send the word "string" in each optional field.
    texts = {"type": "array", "items": {"type": "string"}, "examples": [[]], "default": []}
    fields: dict[str, Any] = {
        name: {"type": "string", "examples": [""]} if name in _AS_JSON else texts for name in schema["properties"]
    }
    fields["images"] = {"type": "array", "items": binary}
    content = {
        "multipart/form-data": {"schema": {"type": "object", "properties": fields, "required": schema["required"]}},
        "application/json": {"schema": schema, "example": {name: [] for name in schema["required"]}},
    }
    raw = {} if labeled else {"application/octet-stream": {"schema": binary}}
    return {"requestBody": {"required": True, "content": content | raw}}
