"""Stored records: frozen dataclasses as safetensors plus JSON, with a format version and a checksum.

The names of a record's fields are its stored format. A field that is added needs a default, and one that is renamed
keeps its old name in its metadata, under "stored_as". A record that has a method `finished` is stored as its result.
"""

import dataclasses
import functools
import json
import os
import types
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from streamalign.errors import StorageError

FORMAT = 3
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_TYPE_NAMES = {torch.bool: "BOOL", torch.uint8: "U8", torch.bfloat16: "BF16"} | {
    getattr(torch, f"{kind}{bits}"): f"{kind[0].upper()}{bits}"
    for kind, sizes in (("int", (8, 16, 32, 64)), ("float", (16, 32, 64)))
    for bits in sizes
}
_field_types = functools.cache(get_type_hints)


class NewerFormatError(StorageError):
    """Not damaged, so it must be left as it is."""


class _Formatted(BaseModel):
    format: int = 1


class Texts(tuple[str, ...]):
    """Many strings with no line break. They are stored as one tensor, since safetensors limits its header."""


def dumps(record: object, elsewhere: Callable[[Tensor], str | None] = lambda _: None) -> bytes:
    """A tensor that `elsewhere` gives a name is left out."""
    tensors: dict[str, Tensor] = {}

    def place(tensor: Tensor, path: str) -> str:
        if name := elsewhere(tensor):
            return name
        tensors[path] = tensor.detach().cpu()
        return path

    body = json.dumps(_flatten(record, "", place))
    metadata = {
        "format": str(FORMAT),
        "kind": type(record).__name__,
        "record": body,
        "crc32": _checksum(body, tensors),
    }
    # Its torch module refuses tensors that share memory, as records' tensors may, so each would need a copy.
    return _as_safetensors(tensors, metadata)


def loads(kind: type[T], data: bytes, name: str, elsewhere: Mapping[str, Tensor] = {}) -> T:
    """Read what `dumps` wrote. `name` says in errors where the bytes came from."""
    try:
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        check_format(found := int(metadata["format"]), name)
        tensors = safetensors.torch.load(data)
        if metadata["crc32"] != _checksum(metadata["record"], tensors):
            raise StorageError(f"{name} is damaged: its checksum does not match")
        if metadata["kind"] != kind.__name__:
            raise StorageError(f"{name} holds a record of kind {metadata['kind']}, not {kind.__name__}")
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise StorageError(f"{name} is truncated, damaged or not a StreamAlign file ({error})") from error
    try:
        fresh = {path: tensor.clone() for path, tensor in tensors.items()}  # aligned, so that kernels round alike
        return cast(T, _rebuild(kind, json.loads(metadata["record"]), {**elsewhere, **fresh}, found))
    except (KeyError, TypeError, ValueError) as error:  # the checksum held, so this is what its writer meant
        raise NewerFormatError(
            f"{name} holds what this release does not know ({error}); upgrade StreamAlign"
        ) from error


def parse(kind: type[M], text: bytes, name: str) -> M:
    """Read a JSON record that has a `format`, which is judged before its other fields."""
    try:
        check_format(found := _Formatted.model_validate_json(text).format, name)
        return kind.model_validate_json(text, context={"format": found})
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise NewerFormatError(f"{name} has the unknown field {first['loc'][-1]!r}; upgrade StreamAlign") from error
        raise StorageError(f"{name} is damaged: {first['msg']}") from error


def check_format(found: int, name: str) -> None:
    if found > FORMAT:
        raise NewerFormatError(f"{name} has format {found}, and this release reads up to {FORMAT}; upgrade StreamAlign")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """After a crash at any moment, `path` holds either its old content or all of `data`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=functools.partial(os.open, mode=mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def to_device(record: T, device: torch.device) -> T:
    """A copy of a record whose tensors are all on `device`."""
    moved: Any = record
    if isinstance(record, Tensor):
        moved = record.to(device)
    elif isinstance(record, dict):
        moved = {key: to_device(value, device) for key, value in record.items()}
    elif dataclasses.is_dataclass(record) and not isinstance(record, type):
        fields = dataclasses.fields(record)
        moved = type(record)(**{field.name: to_device(getattr(record, field.name), device) for field in fields})
    return cast(T, moved)


def _checksum(body: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(body.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(_content(tensors[name]), crc)
    return f"{crc:08x}"


def _content(tensor: Tensor) -> bytes:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy().tobytes()


def _as_safetensors(tensors: dict[str, Tensor], metadata: dict[str, str]) -> bytes:
    """The library's `save` holds the interpreter throughout, which stalls every prediction. `join` lets go of it."""
    header, parts, end = dict[str, object](__metadata__=metadata), [], 0
    for name, tensor in sorted(tensors.items(), key=lambda each: -each[1].element_size()):  # so all are aligned
        parts.append(_content(tensor))
        offsets = end, (end := end + tensor.nbytes)
        header[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *parts])


def _flatten(value: Any, path: str, place: Callable[[Tensor, str], str]) -> Any:
    if isinstance(value, Texts):
        value = torch.from_numpy(np.frombuffer(bytearray("\n".join([*value, ""]).encode()), np.uint8))
    if isinstance(value, Tensor):
        return place(value, path)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        value = value.finished() if hasattr(value, "finished") else value
        value = {stored: getattr(value, name) for stored, name in _field_names(type(value)).items()}
    if isinstance(value, dict):
        return {key: _flatten(item, f"{path}/{key}", place) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_flatten(item, f"{path}/{index}", place) for index, item in enumerate(value)]
    return value


def _field_names(kind: Any) -> dict[str, str]:
    """By stored name."""
    stored = (field for field in dataclasses.fields(kind) if field.metadata.get("stored", True))
    return {field.metadata.get("stored_as", field.name): field.name for field in stored}


def _rebuild(kind: Any, value: Any, tensors: dict[str, Tensor], format_: int) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    part = functools.partial(_rebuild, tensors=tensors, format_=format_)
    if value is None:
        return None
    if origin is types.UnionType:
        return part(arguments[0], value)  # X | None
    if origin is tuple:
        return tuple(part(arguments[0], item) for item in value)
    if origin is dict:
        return {key: part(arguments[1], item) for key, item in value.items()}
    if kind is Tensor:
        return tensors[value]
    if kind is Texts:
        return Texts(tensors[value].numpy().tobytes().decode().split("\n")[:-1])
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind.model_validate(value, context={"format": format_})
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints, names = _field_types(kind), _field_names(kind)
        return kind(**{names[stored]: part(hints[names[stored]], item) for stored, item in value.items()})
    return value
