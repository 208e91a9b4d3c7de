"""What a protocol hands to the models' calls. They cross to another process when there are workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from streamalign.images import Framing, Pixels, Region, WhiteLevel

Json = dict[str, Any]
THUMBNAIL_SIDE = 168


@dataclass(frozen=True)
class Images:
    """Files as they were sent, and their pixels under the framing that the sender last heard of."""

    files: list[bytes]
    names: Sequence[str]
    framing: Framing
    pixels: Sequence[Pixels]


@dataclass(frozen=True)
class Batch:
    images: Images
    digests: Sequence[str]  # of the files
    labels: tuple[str, ...]
    sample_ids: tuple[str, ...] | None
    crops: Sequence[Region | None]
    again: bool
    marks: tuple[str, ...] | None = None


class PredictOptions(NamedTuple):
    top_k: int = 1
    keep: bool = False
    explain: bool = False
    record: bool = True
    examples: int = 0
    features: bool = False


class ToKeep(NamedTuple):
    """A prediction for the record. Only its file then crosses from a worker, and not all of its request's."""

    row: int
    version: int
    answer: Json
    features: bytes
    why: Literal["asked", "set"]


class Sent(NamedTuple):
    file: bytes
    name: str
    crop: Region | None


class Filter(NamedTuple):
    verdict: str | None
    label: str | None
    since: float
    until: float


class Event(NamedTuple):
    id: str
    event: str
    data: str  # JSON in ASCII, so that no reader finds a line break in it


class ChangeOptions(NamedTuple):
    wait: bool = False
    key: str | None = None  # of idempotency
    if_version: int | None = None


class Picture(NamedTuple):
    """A kept file, and how to show it."""

    file: bytes
    crop: Region | None
    region: Region | None
    white_level: WhiteLevel
    is_thumbnail: bool


class Served(NamedTuple):
    name: str | None  # of the model; None for the default one
    route: str
    status: int
    seconds: float
