"""The named models of a server, in Redis. `models` maps names to ids, and `deleted` tells a deletion from a loss."""

from pathlib import Path

from streamalign.errors import RefusedError
from streamalign_server.errors import LogError
from streamalign_server.store.identity import Identity
from streamalign_server.store.keyspace import Keyspace, first_meta

LIST_CHANGED = "models"

_ADD = """
local models, meta, news = unpack(KEYS)
local name, model_id, most, list_changed = unpack(ARGV, 1, 4)
if redis.call('HEXISTS', models, name) == 1 then return 'taken' end
if redis.call('HLEN', models) >= tonumber(most) then return 'full' end
redis.call('HSET', meta, unpack(ARGV, 5))
redis.call('HSET', models, name, model_id)
redis.call('XADD', news, 'MAXLEN', 64, '*', 'model', list_changed)
"""
# Without its meta and its fence, a model takes no entry and its writer no write.
_REMOVE = """
local models, deleted, meta, fence, news = unpack(KEYS)
if redis.call('HGET', models, ARGV[1]) ~= ARGV[2] then return end
redis.call('SADD', deleted, ARGV[2])
redis.call('HDEL', models, ARGV[1])
redis.call('DEL', meta, fence)
redis.call('XADD', news, 'MAXLEN', 64, '*', 'model', ARGV[3])
"""


class Names:
    def __init__(self, server: Keyspace) -> None:
        self._server, self._client = server, server.client

    def keyspace(self, model_id: str) -> Keyspace:
        return Keyspace(self._client, self._server.name, model_id)

    def ids(self) -> dict[str, str]:
        return {name.decode(): id_.decode() for name, id_ in self._client.hgetall(self._server.key("models")).items()}

    def was_deleted(self, model_id: str) -> bool:
        return bool(self._client.sismember(self._server.key("deleted"), model_id))

    def add(self, identity: Identity, max_models: int, made_by: str = "") -> None:
        """The default model counts as one of `max_models`."""
        keys = (self._server.key("models"), self.keyspace(identity.model_id).key("meta"), self._server.news)
        arguments = (identity.name, identity.model_id, max_models - 1, LIST_CHANGED, "made_by", made_by)
        (outcome,) = self._server.confirmed(
            lambda batch: batch.eval(_ADD, 3, *keys, *arguments, *first_meta(identity, 0))
        )
        if outcome == b"full":
            raise RefusedError(f"this server has max_models ({max_models}) models; delete one, or raise the limit")
        if outcome == b"taken" and not (made_by and self._made_by(identity.name or "") == made_by.encode()):
            raise RefusedError(f"a model named {identity.name!r} exists; pick another name, or delete it first")

    def relist(self, identity: Identity, folder: Path) -> None:
        """For a model that has its log, in case the list was lost."""
        if (found := self.ids().get(str(identity.name))) is None:
            self._client.hset(self._server.key("models"), identity.name, identity.model_id)
        elif found != identity.model_id:
            raise LogError(
                f"in Redis the name {identity.name!r} belongs to model {found}, not {identity.model_id}; "
                f"move {folder} out of the data directory"
            )

    def remove(self, name: str, model_id: str) -> None:
        server, own = self._server, self.keyspace(model_id)
        keys = (server.key("models"), server.key("deleted"), own.key("meta"), own.key("fence"), server.news)
        server.confirmed(lambda batch: batch.eval(_REMOVE, 5, *keys, name, model_id, LIST_CHANGED))
        self.sweep(model_id)

    def sweep(self, model_id: str) -> None:
        if keys := list(self._client.scan_iter(self.keyspace(model_id).key("*"), count=1000)):
            self._client.unlink(*keys)

    def _made_by(self, name: str) -> object:
        return self._client.hget(self.keyspace(self.ids().get(name, "gone")).key("meta"), "made_by")
