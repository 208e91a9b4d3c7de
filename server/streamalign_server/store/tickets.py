"""Idempotency keys, as the log stores them."""

import hashlib
import json
from dataclasses import dataclass

from streamalign_server.errors import (
    KeyReusedError,
)


@dataclass(frozen=True)
class Ticket:
    """What makes a request the same when it comes again."""

    key: str
    digest: str

    @classmethod
    def of(cls, key: str, *content: object) -> "Ticket":
        return cls(_hash(key), _hash(json.dumps(content)))


def version_for(known: bytes, digest: str) -> int:
    version, _, stored = known.decode().partition(":")
    if stored != digest:
        raise KeyReusedError(f"this Idempotency-Key was used for other content, at version {version}; use a new key")
    return int(version)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
