"""The one store of a model's images. Each file lies here once, as it was sent, and all else names it by its hash.

Any process adds files, and only the writer removes them, in a sweep. A request claims its files before it writes them,
and the sweep raises a flag before it reads the claims, so one of the two always sees the other.
"""

import contextlib
import hashlib
import json
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import redis

from streamalign_server.errors import LogError, MissingImageError
from streamalign_server.settings import ServerSettings
from streamalign_server.store.images.places import Folder, InRedis, Place, shared_place
from streamalign_server.store.lease import Lease
from streamalign_server.store.log import Log

_MARKER = "shared"  # a file that the leader leaves in the shared place, to show that others see the same one
_CLAIM_SECONDS, _SLOWEST_BYTES_A_SECOND = 30, 256 << 10


class Images:
    """An API replica has no `folder`."""

    def __init__(self, log: Log, folder: Path | None, settings: ServerSettings) -> None:
        self._log, self._may_get_replicas = log, bool(settings.redis_url)
        self._is_shared, self._is_alone = False, settings.role == "all"
        self.places: dict[str, Place] = {}
        if settings.image_store:
            self.places["shared"] = shared_place(settings.image_store, log.model_id)
        if folder:
            self.places["folder"] = Folder(folder)
        else:
            with contextlib.suppress(redis.RedisError):  # a full Redis must not keep a replica from predicting
                log.client.setnx(log.key("has_replicas"), "")
        self.places["redis"] = InRedis(log)

    def home(self) -> str:
        """The place for new files, which every process must be able to read."""
        if self._is_alone and self._may_get_replicas:
            self._is_alone = not self._log.client.exists(self._log.key("has_replicas"))
        # The shared one counts only once it is known that the writer reads there.
        self._is_shared = self._is_shared or ("shared" in self.places and self.places["shared"].has(_MARKER))
        return "shared" if self._is_shared else "folder" if self._is_alone else "redis"

    def lead(self, lease: Lease) -> None:
        """For a writer as it starts. It must see the files that others were told to put in a shared place."""
        is_marked = any(place.has(_MARKER) for place in self.places.values())
        if self._log.note("image_store") and not is_marked:
            raise LogError(
                "this model's images lie in an image_store that this learner does not see; give it the same "
                "image_store as the others, or copy the model's folder there to its `images` folder"
            )
        if "shared" in self.places:
            self.places["shared"].write({_MARKER: b""})
            lease.note(image_store="shared")

    def has(self, digest: str) -> bool:
        return any(place.has(digest) for place in self.places.values())

    def read(self, digest: str) -> bytes:
        for place in (*self.places.values(), self.places[self.home()]):  # a sweep may be moving it home
            if (data := place.read(digest)) is not None and hashlib.sha256(data).hexdigest() == digest:
                return data
        raise MissingImageError(f"the image {digest} is not in the image store, or is damaged; teach its file again")

    @contextlib.contextmanager
    def adding(self, files: Mapping[str, bytes]) -> Iterator[str]:
        """Store files by digest. Yields the key of the claim that keeps them until something else names them."""
        client, key, home = self._log.client, self._log.key, self.home()
        claim, sizes = key(f"claim:{uuid.uuid4().hex}"), {digest: len(data) for digest, data in files.items()}
        seconds = _CLAIM_SECONDS + sum(sizes.values()) // _SLOWEST_BYTES_A_SECOND
        claiming = client.pipeline().set(claim, "", ex=seconds).hset(key("claims"), claim, json.dumps([home, sizes]))
        is_sweeping = claiming.exists(key("sweeping")).execute()[-1]
        try:
            while is_sweeping:
                time.sleep(0.01)
                is_sweeping = client.exists(key("sweeping"))
            if files:
                self.places[home].write(files)
            yield claim
        finally:
            with contextlib.suppress(redis.RedisError):  # it expires anyway
                client.delete(claim)
