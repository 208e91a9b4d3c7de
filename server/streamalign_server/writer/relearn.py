"""Relearning: a second state learns the model's samples from their kept images, under another setup.

It takes the batches in their order and under their present labels, and follows the corrections that come meanwhile.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from streamalign.errors import RefusedError
from streamalign.memory.classes import Classes
from streamalign.memory.sample_ids import given_id
from streamalign.memory.sources import Source
from streamalign.model import changes
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.recall import apply_recalling
from streamalign.model.state import State
from streamalign_server.store import entries
from streamalign_server.store.checkpoints import Checkpoint, Relearning
from streamalign_server.store.identity import Setup
from streamalign_server.writer.reading import ImageReader

_LARGEST_BATCH = 256
_CLASSES_SHOWN = 20


class Relearner:
    def __init__(self, engines: Callable[[Setup | None], Engine], reader: ImageReader) -> None:
        self._engines, self._reader = engines, reader

    def follow(self, old: Checkpoint, new: Checkpoint, change: changes.Change) -> Checkpoint:
        """`change` has led from `old` to `new`."""
        progress = old.relearning
        match change:
            case entries.Relearn() if progress:
                raise RefusedError("the model is relearning already; wait for that, or cancel it")
            case entries.Relearn(setup, allow_gaps, settings):
                self._check_region(new, setup)
                fresh = Relearning(new.version, setup, self._engines(setup).start(), allow_gaps, settings)
                return replace(new, relearning=fresh, gave_up="")
            case entries.Switch(since) | entries.CancelRelearn(since) if not progress or since not in (
                None,
                progress.since,
            ):
                raise RefusedError("the model is not relearning" if since is None else "that relearning is over")
            case entries.Switch() if progress:
                return replace(new, state=self._finished(progress, new.state), setup=progress.setup, relearning=None)
            case entries.CancelRelearn(_, reason):
                return replace(new, relearning=None, gave_up=reason)
            case entries.Restore() if progress:
                return replace(new, relearning=self._anew(progress))
        return replace(new, relearning=progress and self._corrected(progress, old.state, new.state, change))

    def advanced(self, progress: Relearning, state: State, count: int) -> Relearning:
        """By whole batches of at least `count` samples. It is the same object if none is left."""
        if not (rows := state.sources.earliest(count, but=progress.done)):
            return progress
        if len(progress.done) and rows[0].version < progress.state.version:  # an old sample has got an image
            return self._anew(progress)
        engine, new = self._engines(progress.setup), progress.state
        for _, group in itertools.groupby(rows, lambda each: each.version):
            while batch := list(itertools.islice(group, _LARGEST_BATCH)):
                new = self._taught(
                    engine, replace(new, classes=state.classes, names=state.names, marks=state.marks), batch
                )
        return replace(
            progress, state=new, done=torch.cat([progress.done, torch.tensor([each.stamp for each in rows])])
        )

    def _taught(self, engine: Engine, state: State, batch: list[Source]) -> State:
        found = zip(batch, self._reader.readable([each.image for each in batch], engine.framing), strict=True)
        if not (read := [(source, pixels) for source, pixels in found if pixels is not None]):
            return state
        change = Learn.of_sources([source for source, _ in read], [pixels for _, pixels in read], state.classes)
        return engine.apply(replace(state, version=batch[0].version - 1), change)[0]

    def _corrected(self, progress: Relearning, old: State, new: State, change: changes.Change) -> Relearning:
        engine, state = self._engines(progress.setup), progress.state

        def applied(state: State, classes_of: State, change: changes.Change) -> State:
            after = apply_recalling(
                engine,
                replace(state, classes=classes_of.classes, names=classes_of.names),
                change,
                self._reader.readable,
            )[0]
            return replace(after, version=state.version)

        if isinstance(change, changes.Merge | changes.Delete):
            state = applied(state, old, change)
        gone, moved = state.sources.compared(new.sources)
        if gone:
            state = applied(state, old, changes.Erase(tuple(map(given_id, gone))))
        if moved:
            labels = tuple(map(new.classes.label, moved.values()))
            state = applied(state, new, changes.Relabel(tuple(map(given_id, moved)), labels))
        return replace(progress, state=state)

    def _finished(self, progress: Relearning, old: State) -> State:
        while (further := self.advanced(progress, old, _LARGEST_BATCH)) is not progress:
            progress = further
        new = progress.state
        before, after = (dict(enumerate(each.ledger.total.seen.tolist())) for each in (old, new))
        if (lacking := gaps(old.classes, before, after)) and not (progress.allow_gaps and new.samples):
            raise RefusedError(gaps_in_words(lacking))
        classes, named = old.classes, {old.classes.label(each.class_id) for each in old.names}
        for label in (label for label, (_, images) in lacking.items() if not images and label not in named):
            classes = classes.deleted(classes.ids[label])
        return replace(
            new,
            **{
                name: getattr(old, name)
                for name in ("version", "barrier", "correcting", "undone", "withheld", "names", "marks")
            },
            classes=classes,
            serial=max(old.serial, new.serial),  # given ids come from it, so it must not go back
            sample_ids=old.sample_ids[torch.isin(old.sample_ids.keys, new.sample_ids.keys)],
            settings=dict(old.settings.items() - progress.settings.items()),
        )

    def _anew(self, progress: Relearning) -> Relearning:
        return replace(progress, state=self._engines(progress.setup).start(), done=progress.done[:0])

    def _check_region(self, checkpoint: Checkpoint, setup: Setup) -> None:
        if setup.config.region != self._engines(checkpoint.setup).config.region and checkpoint.state.sources.has_cut():
            raise RefusedError(
                "`region` cannot change, since an earlier release kept some images only as they were cut; teach their "
                "files again first, which adds no sample, or erase them"
            )


def gaps(classes: Classes, samples: Mapping[int, int], images: Mapping[int, int]) -> dict[str, tuple[int, int]]:
    """By label, the samples and the images of each class that has fewer images. Both count by class id."""
    return {
        classes.label(id_): (count, images.get(id_, 0)) for id_, count in samples.items() if images.get(id_, 0) < count
    }


def gaps_in_words(lacking: dict[str, tuple[int, int]]) -> str:
    texts = [f"{label!r} has {images} of {samples}" for label, (samples, images) in lacking.items()]
    more = f", and {len(texts) - _CLASSES_SHOWN} more classes lack some" if len(texts) > _CLASSES_SHOWN else ""
    return (
        f"not every sample has its image: {', '.join(texts[:_CLASSES_SHOWN])}{more}. Teach the same files again, which "
        "adds no sample, or go on without them with --allow-gaps"
    )
