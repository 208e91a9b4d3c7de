"""A recording stand-in for CUDA's graphs and streams, on the CPU.

A graph repeats the operators that it saw, on the very tensors that it saw, and runs no Python of the captured code.
"""

import contextlib
import functools
import threading
import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from streamalign.encoder import cores, graphs, hardware
from streamalign.model import runner
from streamalign.model.scorer import Scorer

DEVICE = torch.device("cpu", 0)
_WAITS_FOR_THE_DEVICE = ("_local_scalar_dense", "nonzero", "bincount", "unique", "masked_select", "lift_fresh")


class Graph(TorchDispatchMode):
    def __init__(self, log):
        super().__init__()
        self.log, self.calls, self.is_spoiled = log, [], False

    def capture_begin(self, pool, capture_error_mode):
        if pool in self.log.open_pools:
            raise RuntimeError("already recording to this pool")
        self.log.note("capture")
        self.log.capturers.add(threading.current_thread())
        self.pool, stream = pool, self.log.current()
        self.log.open_pools.add(pool)
        stream.graphs += 1
        weakref.finalize(self, stream.destroyed)
        self.__enter__()

    def capture_end(self):
        """As in PyTorch 2.11, a failure leaves the allocator recording."""
        self.__exit__(None, None, None)
        if self.is_spoiled:
            raise RuntimeError("operation not permitted when stream is capturing")
        self.log.open_pools.remove(self.pool)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if any(name in str(operator) for name in _WAITS_FOR_THE_DEVICE):
            self.is_spoiled = True
            raise RuntimeError(f"{operator} is not permitted when a stream is capturing")
        call = functools.partial(operator, *arguments, **options or {})
        self.calls.append((call, result := _placed(call())))
        return result

    def replay(self):
        self.log.note("replay")
        with torch.no_grad(), _disable_current_modes():
            for call, result in self.calls:
                for place, value in zip(tree_leaves(result), tree_leaves(call()), strict=True):
                    if isinstance(place, torch.Tensor) and place.data_ptr() != value.data_ptr():
                        place.data.copy_(value)


class Stream:
    def __init__(self, log):
        self.log, self.number, self.graphs = log, len(log.streams), 0
        log.streams.append(self)

    def destroyed(self):
        self.graphs -= 1
        if self.graphs:
            self.log.faults.append(f"a graph of stream {self.number} was destroyed while {self.graphs} more live")

    def wait_stream(self, other):
        self.log.append((f"wait for {other.number}", self.number))

    def record_event(self, event):
        self.log.append(("event", self.number))
        return self

    def synchronize(self):
        self.log.append(("host waits", self.number))


class Log(list):
    """What happened, each with the number of its stream. Stream 0 is the default one."""

    def __init__(self):
        self.streams, self.faults, self.capturers, self.open_pools = [], [], set(), set()
        self._default, self._own = Stream(self), threading.local()

    def current(self, device=None):
        return getattr(self._own, "stream", self._default)

    def note(self, event):
        self.append((event, self.current().number))

    def total(self, event):
        return sum(each == event for each, _ in self)

    @contextlib.contextmanager
    def on(self, stream):
        before, self._own.stream = self.current(), stream
        try:
            yield
        finally:
            self._own.stream = before

    def leave(self, device, pool):
        self.open_pools.remove(pool)


@contextlib.contextmanager
def installed(monkeypatch):
    """It fails if a graph was destroyed while another from its stream lived, or a capture was left open."""
    log, empty = Log(), torch.empty
    monkeypatch.setattr(hardware, "has_graphs", lambda _: True)
    monkeypatch.setattr(cores, "workers", lambda: 1)  # as on a GPU; a capture does not see other threads' work
    monkeypatch.setattr(graphs, "captured", [])
    monkeypatch.setattr(graphs, "failures", [])
    monkeypatch.setattr(graphs, "_pool", functools.cache(graphs._Pool))
    monkeypatch.setattr(runner, "_streams", functools.cache(runner._streams.__wrapped__))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(log))
    monkeypatch.setattr(torch.cuda, "Stream", lambda *_, **__: Stream(log))
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: None)
    monkeypatch.setattr(torch.cuda, "stream", log.on)
    monkeypatch.setattr(torch.cuda, "current_stream", log.current)
    monkeypatch.setattr(torch.cuda, "current_device", int)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", log.leave, raising=False)
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: log.append(("keep", stream.number)))
    monkeypatch.setattr(Scorer, "room", lambda _, count: max(64, 1 << count.bit_length()))
    yield log
    graphs.await_captures()
    assert not log.faults
    assert not log.open_pools


class Meter(TorchFunctionMode):
    """Lists what this thread runs outside graphs: operators on a GPU and on the host, and waits for the GPU.

    `DEVICE` stands for the GPU. A tensor is on it if it was sent there, or comes from a graph or from one that is.
    A view moves no data, and is no operator here.
    """

    def __init__(self):
        super().__init__()
        self.on_device, self.on_host, self.waits, self._dispatch = [], [], [], _Dispatch(self)

    def __enter__(self):
        self._dispatch.__enter__()
        return super().__enter__()

    def __exit__(self, *details):
        super().__exit__(*details)
        self._dispatch.__exit__(*details)

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        is_there = bool(arguments) and _is_on_device(arguments[0])
        if is_there and function == torch.Tensor.device.__get__:
            return DEVICE
        devices = [torch.device(each) for each in (*arguments, *options.values()) if _is_a_device(each)]
        goes_there = DEVICE in devices if devices else is_there and name != "cpu"
        if name in ("to", "cpu") and goes_there != is_there:
            self.waits += [] if options.get("non_blocking") else [name]
            self.on_device.append("copy")
            with _disable_current_modes():
                return _placed(function(*arguments, **options).clone(), goes_there)
        if name == "to" and devices:  # it is there already
            return arguments[0].to(*[each for each in arguments[1:] if isinstance(each, torch.dtype)] or [arguments[0]])
        if (is_there and name in ("tolist", "numpy")) or (goes_there and name == "tensor"):
            self.waits.append(name)
        return _placed(function(*arguments, **options), DEVICE in devices)


class _Dispatch(TorchDispatchMode):
    def __init__(self, meter):
        super().__init__()
        self.meter = meter

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        is_there = any(map(_is_on_device, tree_leaves((arguments, options))))
        is_there = is_there or (options or {}).get("device") == DEVICE
        if not operator.is_view:
            (self.meter.on_device if is_there else self.meter.on_host).append(str(operator))
        if is_there and any(name in str(operator) for name in (*_WAITS_FOR_THE_DEVICE, "check_errors", "eigh")):
            self.meter.waits.append(str(operator))
        return _placed(operator(*arguments, **options or {}), is_there)


def _is_a_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu")


def _is_on_device(value):
    with torch._C.DisableTorchFunction():
        return isinstance(value, torch.Tensor) and hasattr(value.untyped_storage(), "is_on_device")


def _placed(result, on_device=True):
    with torch._C.DisableTorchFunction():
        for each in tree_leaves(result) if on_device else ():
            if isinstance(each, torch.Tensor):
                each.untyped_storage().is_on_device = True
    return result
