"""What the writer keeps of the images that it learns, and what it drops at once when they are erased."""

import io
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image
from torch import Tensor

from streamalign import storage
from streamalign.memory.sample_ids import given_id
from streamalign.memory.sources import KeptImage
from streamalign.model.state import State
from streamalign_server.messages import THUMBNAIL_SIDE
from streamalign_server.store.checkpoints import Erasure
from streamalign_server.store.entries import Learn
from streamalign_server.store.reports import ITEMS_SHOWN
from streamalign_server.store.stored import Store

_QUALITY = 75


def with_kept(batch: Learn, pixels: Sequence[Tensor], keep: str, is_cut: bool) -> tuple[Learn, dict[str, bytes]]:
    """The batch with the images that its samples are to name, and the files that must be stored for that."""
    if keep == "files":
        named, files = batch.with_files(is_cut, pixels)
        return replace(batch, kept=named.images), files
    if keep == "nothing":
        return batch, {}
    pictures = [*map(_thumbnail, pixels)]
    kept = tuple(KeptImage.of(each, "thumbnail") for each in pictures)
    return replace(batch, kept=kept), {each.digest: data for each, data in zip(kept, pictures, strict=True)}


def _thumbnail(pixels: Tensor) -> bytes:
    image, file = Image.fromarray(pixels.numpy()), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()


def shared_files(old: State, new: State, ids: Sequence[str]) -> tuple[str, ...]:
    """A warning if an erased sample's file stays, as for another box of the same photo."""
    erased = old.sources.find([each.key for each in old.resolve(ids) if each]).values()
    digests = {each.image.digest for each in erased}
    pages = (page for page in new.sources.pages if not digests.isdisjoint(page.digests))
    if not (others := [each.id for page in pages for each in page.sources() if each.image.digest in digests]):
        return ()
    shown = ", ".join(map(repr, others[:ITEMS_SHOWN])) + (", and more" if len(others) > ITEMS_SHOWN else "")
    return (f"other samples have the same file, so it stays; to remove the picture, erase them too: {shown}",)


def drop_waiting(store: Store, old: State, new: State, ids: Sequence[str]) -> list[str]:
    """Kept predictions and failed batches, through which an erased image could come back.

    Returns those of `ids` that were predictions.
    """
    erasure, record = Erasure.between(old, new, ids), store.record
    predicted = [each.id for each in record.find(ids) if each]
    cut_from = {each.image.digest for each in old.sources.find(erasure.keys).values() if each.image.crop}
    files = {*cut_from, *(given_id(file).removeprefix("~") for file in erasure.files)}
    record.drop({*ids, *record.ids_of(files), *filter(erasure.covers, record.labeled())})
    for version, batch in store.log.failed_batches().items():
        rows = range(len(batch.labels))
        kept = [
            row
            for row in rows
            if not any(erasure.covers(each[row]) for each in (batch.sample_ids, batch.files) if each)
        ]
        if len(kept) < len(rows):
            with store.lease.fenced() as transaction:
                transaction.hdel(store.log.key("failed_batches"), version)
                if kept:
                    transaction.hset(store.log.key("failed_batches"), version, storage.dumps(batch.rows(kept)))
    return predicted
