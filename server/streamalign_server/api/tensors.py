"""The Open Inference Protocol's bodies: a JSON header, and with its binary extension the tensors' bytes after that."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from fastapi import Response
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from streamalign.errors import InputError
from streamalign_server.api.uploads import Image, check_count, most_values
from streamalign_server.messages import Json
from streamalign_server.problems import ProblemError
from streamalign_server.settings import ServerSettings

HEADER_LENGTH = "Inference-Header-Content-Length"
_MOST_VALUES = 2_000_000  # in JSON
_LENGTH = struct.Struct("<I")  # before each element of BYTES
_PACKED = {"FP32": "f", "BOOL": "?"}
_FORMS = "BYTES [N] of image files, or UINT8 [N, H, W, 3] of RGB pixels"


class Parameters(BaseModel):
    """Those of a request, an input or an output. Others are ignored, as the protocol has it."""

    binary_data_size: int | None = Field(None, ge=0)
    binary_data: bool | None = None
    binary_data_output: bool = False
    keep: bool = False
    record: bool = True


class Output(BaseModel):
    name: str
    parameters: Parameters = Parameters()


class Input(Output):
    datatype: str
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=8)
    data: list[Any] | None = None


class Inference(BaseModel):
    id: str | None = None
    inputs: list[Input] = Field(fail_fast=True)
    outputs: list[Output] = Field([], max_length=64)
    parameters: Parameters = Parameters()


def read(body: bytes, header_length: int | None, settings: ServerSettings) -> tuple[Inference, list[Image]]:
    if (end := len(body) if header_length is None else header_length) > len(body):
        raise InputError(f"{HEADER_LENGTH} is {end:,}, but the body has {len(body):,} bytes", "invalid_tensor")
    if most_values(body, end) > _MOST_VALUES:
        raise ProblemError(413, "body_too_large", f"the JSON has over {_MOST_VALUES:,} values; send binary tensors")
    try:
        inference = Inference.model_validate_json(body[:end])
    except ValidationError as error:
        raise ProblemError.of_validation(error.errors(include_input=False)) from error
    if [each.name for each in inference.inputs] != ["images"]:
        raise InputError(f"give one input, named `images`: {_FORMS}", "unknown_input")
    tensor, binary = inference.inputs[0], memoryview(body)[end:]
    size, shape = tensor.parameters.binary_data_size, tensor.shape
    if (size is None) == (tensor.data is None) or len(binary) != (size or 0):
        detail = f"give `data`, or a binary_data_size of the {len(binary):,} bytes that follow the JSON"
        raise InputError(detail, "invalid_tensor")
    is_files = tensor.datatype == "BYTES" and shape and shape[1:] in ([], [1])
    if not is_files and not (tensor.datatype == "UINT8" and shape[3:] == [3] and all(shape[1:])):
        raise InputError(f"`images` is {tensor.datatype[:16]} {shape}; send {_FORMS}", "invalid_tensor")
    check_count(shape[0], settings, "images")
    if not is_files:
        return inference, _arrays(binary if tensor.data is None else _packed(tensor.data), shape)
    files: list[Any] = [*_elements(binary, shape[0])] if tensor.data is None else [*_flat(tensor.data)]
    if len(files) != shape[0] or not all(isinstance(each, bytes | str) for each in files):
        raise InputError(f"`images` has the shape {shape}; give that many files, as base64 in JSON", "invalid_tensor")
    return inference, [*map(Image, files)]


def response(header: Json, outputs: Sequence[tuple[str, str, list[Any], bool]]) -> Response:
    """An output is its name, datatype and values, and whether those go as bytes."""
    described, binary = [], []
    for name, datatype, values, is_binary in outputs:
        binary += [_bytes(datatype, values)] if is_binary else []
        content: Json = {"parameters": {"binary_data_size": len(binary[-1])}} if is_binary else {"data": values}
        described.append({"name": name, "datatype": datatype, "shape": [len(values)]} | content)
    text = to_json(header | {"outputs": described}, inf_nan_mode="null")
    if not binary:
        return Response(text, media_type="application/json")
    return Response(b"".join([text, *binary]), 200, {HEADER_LENGTH: str(len(text))}, "application/octet-stream")


def _bytes(datatype: str, values: list[Any]) -> bytes:
    if datatype == "BYTES":
        return b"".join(_LENGTH.pack(len(each)) + each for each in map(str.encode, values))
    return struct.pack(f"<{len(values)}{_PACKED[datatype]}", *values)


def _elements(binary: memoryview, count: int) -> Iterator[bytes]:
    end = 0
    for _ in range(count):
        start = end + _LENGTH.size
        end = start + int.from_bytes(binary[end:start], "little")
        yield bytes(binary[start:end])
    if end != len(binary):
        detail = f"the bytes of `images` are not {count} files, each after its length in four bytes, little-endian"
        raise InputError(detail, "invalid_tensor")


def _flat(data: list[Any]) -> Iterator[Any]:
    for each in data:
        yield from _flat(each) if isinstance(each, list) else [each]


def _packed(data: list[Any]) -> memoryview:
    try:
        return memoryview(bytes(_flat(data)))
    except (TypeError, ValueError):
        raise InputError("the `data` of a UINT8 tensor are whole numbers from 0 to 255", "invalid_tensor") from None


def _arrays(binary: memoryview, shape: list[int]) -> list[Image]:
    """Each becomes a PPM file, which is its pixels after a header, and so takes the way of any file."""
    if len(binary) != math.prod(shape):
        raise InputError(f"`images` has {len(binary):,} values, which is not the shape {shape}", "invalid_tensor")
    header = f"P6\n{shape[2]} {shape[1]}\n255\n".encode()
    return [Image(header + row.data) for row in np.frombuffer(binary, np.uint8).reshape(shape[0], -1)]
