"""Carries what a writer publishes to other processes, through Redis.

Pages of samples and large tensors lie in the hash `parts`, named by their content, so only what changed travels.
"""

import hashlib
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from streamalign import storage
from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import SampleIds
from streamalign.memory.sources import SourcePage, Sources
from streamalign_server.store.connection import Redis
from streamalign_server.store.log import Log
from streamalign_server.store.published import Published

_LARGE_BYTES = 16 << 10
_names = WeakIdKeyDictionary()


@dataclass(frozen=True)
class Part:
    tensor: Tensor


Parts = dict[str, Page | SourcePage | Part]
_KINDS: dict[str, type[Page | SourcePage | Part]] = {"page": Page, "sources": SourcePage}


def send(published: Published, log: Log, transaction: Redis) -> None:
    parts: Parts = {f"page {each.fingerprint}": each for each in published.solution.pages}
    parts |= {f"sources {each.fingerprint}": each for each in published.recent_sources}

    def set_apart(tensor: Tensor) -> str | None:
        if tensor.nbytes < _LARGE_BYTES:
            return None
        parts[name := _name(tensor)] = Part(tensor)
        return name

    light = replace(
        published, solution=replace(published.solution, pages=()), sample_ids=SampleIds(), sources=Sources()
    )
    transaction.set(log.key("snapshot"), storage.dumps(light, set_apart))
    transaction.set(log.key("part_names"), "\n".join(parts))
    there = {name.decode() for name in log.client.hkeys(log.key("parts"))}
    for name in parts.keys() - there:
        transaction.hset(log.key("parts"), name, storage.dumps(parts[name]))
    if stale := there - parts.keys():
        transaction.hdel(log.key("parts"), *stale)


def fetch(log: Log, have: Parts) -> Published | None:
    """None if the writer moved on meanwhile. `have` keeps the parts from one call to the next."""
    data, listed = log.client.pipeline().get(log.key("snapshot")).get(log.key("part_names")).execute()
    names = (listed or b"").decode().splitlines()
    lacking = [name for name in names if name not in have]
    for name, stored in zip(lacking, log.client.hmget(log.key("parts"), lacking) if lacking else (), strict=True):
        if stored:
            kind = _KINDS.get(name.partition(" ")[0], Part)
            have[name] = storage.loads(kind, stored, "a part of the published model in Redis")
    for name in have.keys() - set(names):
        del have[name]
    if len(have) < len(names):
        return None
    tensors = {name: part.tensor for name, part in have.items() if isinstance(part, Part)}
    light = storage.loads(Published, data or b"", "the published model in Redis", tensors)
    pages = tuple(page for name in names if isinstance(page := have[name], Page))
    sources = Sources(tuple(page for name in names if isinstance(page := have[name], SourcePage)))
    return replace(light, solution=replace(light.solution, pages=pages), sources=sources)


def _name(tensor: Tensor) -> str:
    if tensor not in _names:
        content = tensor.detach().cpu().contiguous().view(torch.uint8).numpy()
        _names[tensor] = f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(content.data).hexdigest()[:32]}"
    return str(_names[tensor])
