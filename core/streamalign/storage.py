"""Stored records: frozen dataclasses as safetensors plus JSON, with a format version and a checksum.

The names of a record's fields are its stored format. A field that is added needs a default.
"""

import dataclasses
import functools
import json
import os
import types
import zlib
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from streamalign.errors import StorageError

FORMAT = 1
T = TypeVar("T")

_field_types = functools.cache(get_type_hints)


class NewerFormatError(StorageError):
    """Not damaged, so it must be left as it is."""


def dumps(record: object) -> bytes:
    tensors: dict[str, Tensor] = {}
    body = json.dumps(_flatten(record, "", tensors))
    metadata = {
        "format": str(FORMAT),
        "kind": type(record).__name__,
        "record": body,
        "crc32": _checksum(body, tensors),
    }
    return safetensors.torch.save(tensors, metadata)


def loads(kind: type[T], data: bytes, name: str) -> T:
    """Read what `dumps` wrote. `name` says in errors where the bytes came from."""
    try:
        tensors = safetensors.torch.load(data)
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        check_format(int(metadata["format"]), name)
        if metadata["kind"] != kind.__name__:
            raise StorageError(f"{name} holds a record of kind {metadata['kind']}, not {kind.__name__}")
        if metadata["crc32"] != _checksum(metadata["record"], tensors):
            raise StorageError(f"{name} is damaged: its checksum does not match")
        return cast(T, _rebuild(kind, json.loads(metadata["record"]), tensors))
    except (SafetensorError, KeyError, ValueError) as error:
        raise StorageError(f"{name} is truncated, damaged or not a StreamAlign file ({error})") from error


def check_format(found: int, name: str) -> None:
    if found > FORMAT:
        raise NewerFormatError(f"{name} has format {found}, and this release reads up to {FORMAT}; upgrade StreamAlign")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash at any moment, `path` holds either its old content or all of `data`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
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
        if tensors[name].numel():
            crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _flatten(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        # safetensors refuses tensors that share memory, as records' tensors may.
        tensors[path] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return path
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _flatten(item, f"{path}/{key}", tensors) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_flatten(item, f"{path}/{index}", tensors) for index, item in enumerate(value)]
    return value


def _rebuild(kind: Any, value: Any, tensors: dict[str, Tensor]) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is types.UnionType:
        return _rebuild(arguments[0], value, tensors)  # X | None
    if origin is tuple:
        return tuple(_rebuild(arguments[0], item, tensors) for item in value)
    if origin is dict:
        return {key: _rebuild(arguments[1], item, tensors) for key, item in value.items()}
    if kind is Tensor:
        return tensors[value].clone()  # aligned as a fresh tensor is, so that kernels round alike after a load
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind.model_validate(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _field_types(kind)
        return kind(**{name: _rebuild(hints[name], item, tensors) for name, item in value.items()})
    return value
