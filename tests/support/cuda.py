"""A recording stand-in for CUDA's graphs and streams, on the CPU.

A graph repeats the operators that it saw, on the very tensors that it saw, and runs no Python of the captured code.
"""

import contextlib
import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamalign.model.scorer import Scorer

_WAITS_FOR_THE_DEVICE = ("_local_scalar_dense", "nonzero", "bincount", "unique", "masked_select", "lift_fresh")


class Graph(TorchDispatchMode):
    def __init__(self, log):
        super().__init__()
        self.log, self.calls = log, []

    def capture_begin(self, pool, capture_error_mode):
        self.log.note("capture")
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if any(name in str(operator) for name in _WAITS_FOR_THE_DEVICE):
            raise RuntimeError(f"{operator} is not permitted when a stream is capturing")
        call = functools.partial(operator, *arguments, **options or {})
        self.calls.append((call, result := call()))
        return result

    def replay(self):
        self.log.note("replay")
        with torch.no_grad():
            for call, result in self.calls:
                for place, value in zip(tree_leaves(result), tree_leaves(call()), strict=True):
                    if isinstance(place, torch.Tensor) and place.data_ptr() != value.data_ptr():
                        place.copy_(value)


class Stream:
    def __init__(self, log):
        self.log, self.number = log, len(log.streams)
        log.streams.append(self)

    def wait_stream(self, other):
        self.log.append((f"wait for {other.number}", self.number))

    def record_event(self, event):
        self.log.append(("event", self.number))
        return self

    def synchronize(self):
        self.log.append(("host waits", self.number))


class Log(list):
    """What happened, each with the number of its stream."""

    def __init__(self):
        self.streams, self.current = [], None

    def note(self, event):
        self.append((event, self.current))

    @contextlib.contextmanager
    def on(self, stream):
        self.current = stream.number
        yield
        self.current = None


def install(monkeypatch):
    log, empty = Log(), torch.empty
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(log))
    monkeypatch.setattr(torch.cuda, "Stream", lambda *_, **__: Stream(log))
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: None)
    monkeypatch.setattr(torch.cuda, "stream", log.on)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: log.append(("keep", stream.number)))
    monkeypatch.setattr(Scorer, "room", lambda _, count: max(64, 1 << count.bit_length()))
    return log
