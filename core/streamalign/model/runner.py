"""The path of a served prediction: one pass of the trunk, and then each model's scorer on its rows.

On a GPU both are CUDA graphs on a stream of high priority, and the host does not wait until it asks for the results.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

import numpy as np
import torch
from torch import Tensor

from streamalign.encoder import cores
from streamalign.encoder.colours import colours
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.graphs import SIZES, Graphed, Named, await_captures
from streamalign.encoder.halves import sharing_copy
from streamalign.encoder.run import Backbone
from streamalign.model.predictor import Predictor
from streamalign.model.scorer import Scorer, Scores, joined

Ask = tuple[Predictor, slice, int]  # with its rows of the batch, and its top k
Results = Callable[[], list[Scores]]  # waits for each ask's best classes, on the CPU

_SPARE_SHAPES = 4  # of scorers that no model has now: an audit may switch a view off, and the next one on


def runner_for(backbone: Backbone) -> "Runner":
    return CudaRunner(backbone) if backbone.device.type == "cuda" else Runner(backbone)


def batch_size(backbone: Backbone) -> int:
    if backbone.device.type == "cuda":
        return max(size for size in SIZES if size <= backbone.chunk)
    return backbone.chunk * cores.workers()


class Runner:
    """For one thread. It does not keep its backbone alive."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone: Backbone = weakref.proxy(backbone)
        self._chunks: list[Future[dict[int, Scores]]] = []

    @property
    def is_at_work(self) -> bool:
        """Whether the latest `start` has set other threads or a GPU to work. If not, asking for its results does it."""
        return bool(self._chunks)

    def warm_up(self) -> None:
        self._frozen(False, self._backbone.blank(batch_size(self._backbone)))

    def start(self, pixels: Sequence[Tensor], asks: Sequence[Ask]) -> Results:
        """A core takes its chunk from pixels to answers, since after each stage it would wait for the others."""
        batch, self._chunks = torch.cat(list(pixels)), []
        jobs = self._backbone.jobs(functools.partial(self._answer, asks), batch, torch.arange(len(batch)))
        if not cores.suffice(jobs):
            return lambda: _by_ask([job() for job in jobs], len(asks))
        self._chunks = chunks = cores.begun(jobs)
        return lambda: _by_ask(cores.results(chunks), len(asks))

    def await_room(self) -> None:
        """Until a core is free for the next batch. Decoding holds the cores up unevenly, so they never end together."""
        wait(self._chunks, return_when=FIRST_COMPLETED)
        self._chunks = []

    def _answer(self, asks: Sequence[Ask], pixels: Tensor, rows: Tensor) -> dict[int, Scores]:
        """For each ask that has some of these rows."""
        frozen, first, bests = self._frozen(_needs_patches(asks), pixels), int(rows[0]), {}
        for at, (predictor, asked, top_k) in enumerate(asks):
            own = slice(*(max(end - first, 0) for end in asked.indices(first + len(rows))[:2]))
            if len(hues := frozen["colours"][own]):
                bests[at] = predictor.best(predictor.scores(Encoded(**frozen)[own]), top_k) | {"colours": hues}
        return bests

    def _frozen(self, with_patches: bool, pixels: Tensor) -> Named:
        hidden, patches = self._backbone.tapped(pixels) if with_patches else (self._backbone.hidden(pixels), None)
        return {"hidden": hidden, "features": self._backbone.features(hidden), "colours": colours(pixels)} | (
            {} if patches is None else {"patches": patches}
        )


class CudaRunner(Runner):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self._copying, self._running = _streams(backbone.device)
        self._trunks = {
            each: Graphed("The trunk", functools.partial(self._frozen, each), backbone.device, urgent=True)
            for each in (False, True)
        }
        self._scorers: dict[Hashable, Graphed] = {}  # by shape, the latest last
        self._buffers = weakref.WeakKeyDictionary[Predictor, tuple[Hashable, Named]]()

    @property
    def is_at_work(self) -> bool:
        return True

    def warm_up(self) -> None:
        with torch.cuda.stream(self._running):
            # The largest first, so that the others fit in its memory.
            for size in reversed(SIZES[: SIZES.index(batch_size(self._backbone)) + 1]):
                self._trunks[False](self._backbone.blank(size).random_(256).to(self._backbone.device))
        await_captures()

    def start(self, pixels: Sequence[Tensor], asks: Sequence[Ask]) -> Results:
        staged = torch.empty(sum(map(len, pixels)), *pixels[0].shape[1:], dtype=torch.uint8, pin_memory=True)
        np.concatenate([each.numpy() for each in pixels], out=staged.numpy())
        with torch.cuda.stream(self._copying):
            batch = staged.to(self._backbone.device, non_blocking=True)
        self._running.wait_stream(self._copying)
        batch.record_stream(self._running)
        bests = []
        with torch.cuda.stream(self._running):
            frozen = self._trunks[_needs_patches(asks)](batch)
            for predictor, rows, top_k in asks:
                scores = self._score(predictor, [frozen[name][rows] for name in predictor.scorer.inputs])
                best = predictor.best(scores, top_k) | {"colours": frozen["colours"][rows]}
                bests.append({name: value.to("cpu", non_blocking=True) for name, value in best.items()})
        done = self._running.record_event(torch.cuda.Event(blocking=True))

        def results() -> list[Scores]:
            done.synchronize()
            return bests

        return results

    def _score(self, predictor: Predictor, batches: Sequence[Tensor]) -> Scores:
        """Scorers of one shape share their graphs, whichever model and version they are of."""
        if predictor not in self._buffers:
            buffers = dict(predictor.scorer.named_buffers(remove_duplicate=False))
            shape: Hashable = (
                predictor.scorer.decides,
                repr(predictor.scorer.parts),
                *((name, each.shape) for name, each in buffers.items()),
            )
            self._buffers[predictor] = shape, buffers
            function = functools.partial(_with_buffers, predictor.scorer)
            graphed = self._scorers.pop(shape, None) or Graphed("A scorer", function, self._backbone.device, True)
            self._scorers[shape] = graphed
            in_use = {each for each, _ in self._buffers.values()}
            for unused in [each for each in self._scorers if each not in in_use][:-_SPARE_SHAPES]:
                del self._scorers[unused]
        shape, buffers = self._buffers[predictor]
        return self._scorers[shape](*batches, **buffers)


@functools.cache
def _streams(device: torch.device) -> tuple["torch.cuda.Stream", "torch.cuda.Stream"]:
    """All runners share them. New ones would in time be the stream on which graphs are captured."""
    return torch.cuda.Stream(device, priority=-1), torch.cuda.Stream(device, priority=-1)


def _with_buffers(scorer: Scorer, /, *batches: Tensor, **buffers: Tensor) -> Scores:
    copy = sharing_copy(scorer)
    for name, value in buffers.items():
        owner, _, attribute = name.rpartition(".")
        setattr(copy.get_submodule(owner), attribute, value)
    return copy.named_call(*batches)


def _by_ask(chunks: Sequence[dict[int, Scores]], asks: int) -> list[Scores]:
    return [joined([chunk[at] for chunk in chunks if at in chunk]) for at in range(asks)]


def _needs_patches(asks: Sequence[Ask]) -> bool:
    return any(predictor.needs_patches for predictor, _, _ in asks)
