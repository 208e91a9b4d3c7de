"""What the front asks of the models' process. A model's `name` is None for the default one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from streamalign.images import Pixels
from streamalign_server.decoding import Decoding

Json = dict[str, Any]


class Asking(NamedTuple):
    top_k: int
    keep: bool
    explain: bool
    record: bool


@dataclass(frozen=True)
class Lesson:
    """A batch without its pixels."""

    labels: Sequence[str]
    sample_ids: Sequence[str] | None
    names: Sequence[str]
    files: Sequence[str]  # a digest of each
    key: str | None
    wait: bool


class Reply(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    route: str  # its template


class Served(NamedTuple):
    name: str | None
    route: str
    status: int
    seconds: float


class Backend(Protocol):
    async def decoding(self, name: str | None, min_version: int | None = None) -> Decoding:
        """With `min_version`, once that version is served."""

    async def predict(
        self, name: str | None, how: Decoding, pixels: Pixels, names: Sequence[str], asking: Asking
    ) -> Json | None:
        """None if the model of that name no longer decodes its images so."""

    async def check(self, name: str | None, lesson: Lesson) -> tuple[int, Json] | None:
        """Refuse what can be refused before decoding. Returns the first answer, if this batch came before."""

    async def learn(self, name: str | None, how: Decoding, lesson: Lesson, pixels: Pixels) -> tuple[int, Json]: ...

    async def route(self, scope: Json, body: bytes) -> Reply:
        """Any other request."""

    async def note(self, requests: Sequence[Served]) -> None: ...
