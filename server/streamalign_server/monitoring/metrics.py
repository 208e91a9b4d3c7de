"""Prometheus metrics. Figures about a model are the same on every replica; those about traffic are each one's own.

A named model's series have the label `model`, and the default model's have none.
"""

import time
import weakref
from collections.abc import Iterator, Mapping

import redis
import torch
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamalign_server.errors import LogError
from streamalign_server.hosted import Hosted
from streamalign_server.registry import Registry
from streamalign_server.store.published import Published

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics(Collector):
    def __init__(self, models: Registry) -> None:
        self._models, self.registry = models, CollectorRegistry()
        self._requests = weakref.WeakKeyDictionary[Hosted, tuple[Counter, Histogram]]()
        self.batch_size = Histogram(
            "streamalign_batch_images",
            "Images in a batch that was predicted, or accepted for learning.",
            ["kind"],
            buckets=[1 << power for power in range(9)],
            registry=self.registry,
        )
        ProcessCollector(namespace="streamalign", registry=self.registry)
        self.registry.register(self)

    def note_request(self, name: str | None, route: str, status: int, seconds: float) -> None:
        """A request for no model of this server counts as the default one's, so that the series stay bounded."""
        model = self._models.models.get(name or "", self._models.default)
        if model not in self._requests:
            self._requests[model] = (
                Counter("streamalign_requests", "HTTP requests.", ["route", "status"], registry=None),
                Histogram(
                    "streamalign_request_duration_seconds",
                    "Time to answer.",
                    ["route"],
                    buckets=_SECONDS,
                    registry=None,
                ),
            )
        count, latency = self._requests[model]
        count.labels(route, status).inc()
        latency.labels(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        device = self._models.default.engine.backbone.device
        reserved = torch.cuda.memory_reserved(device) if device.type == "cuda" else 0
        yield _gauge("gpu_memory_bytes", "GPU memory that PyTorch holds; 0 on a CPU.", reserved)
        families: dict[str, Metric] = {}
        for name, model in self._models.models.items():
            label = {} if model is self._models.default else {"model": name}
            requests = (family for each in self._requests.get(model, ()) for family in each.collect())
            for family in (*requests, *_log(model), *_model(model)):
                samples = [each._replace(labels=each.labels | label) for each in family.samples]
                families.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                ).samples += samples
        yield from families.values()


def _model(model: Hosted) -> Iterator[Metric]:
    yield _gauge("learner_leading", "1 on the process that is learning.", model.writer is not None)
    yield _gauge("problems", "Faults that GET /model names under problems.", model.problem is not None)
    if not (serving := model.current.serving):
        return
    yield from _learning(serving.published)
    drift = model.traffic.drift(serving.published.solution)
    yield _gauge("drift_score", "Traffic against what was learned; above 1 is drift.", drift.score)
    yield _gauge("class_shift", "Predicted against learned class mix, from 0 to 1.", drift.class_shift)
    yield _gauge("unknown_ratio", "Share of recent predictions flagged unknown.", drift.unknown_rate)
    yield _gauge("confidence_ratio", "Mean confidence of recent predictions.", drift.mean_confidence)
    if inspection := serving.published.solution.inspection:
        (rejected, score), config = model.traffic.inspected(), serving.predictor.config
        yield _gauge("reject_ratio", "Share of recent verdicts that reject.", rejected)
        yield _gauge("defect_score", "Mean defect score of recent verdicts.", score)
        yield _gauge("defect_threshold", "The defect score above which a part is rejected.", inspection.threshold)
        yield _gauge(
            "false_reject_rate_ratio", "The share of good parts that may be rejected.", config.false_reject_rate
        )


def _log(model: Hosted) -> Iterator[Metric]:
    log, up = model.log, "1 while Redis answers and holds this model's log."
    try:
        position = log.position()
        oldest = log.report(position.done + 1)
    except (redis.RedisError, LogError):
        yield _gauge("log_up", up, 0)
        return
    now, capacity = time.time(), model.settings.max_queued_bytes
    unsaved = position.done > position.checkpoint_version and position.checkpoint_time
    yield _gauge("log_up", up, 1)
    yield _gauge("accepted_version", "The last version in the log.", position.head)
    yield _gauge("queue_entries", "Entries accepted and not yet applied.", position.head - position.done)
    yield _gauge("queue_fill_ratio", "Queued bytes over max_queued_bytes.", position.queued_bytes / capacity)
    yield _gauge("queue_lag_seconds", "Age of the oldest queued entry.", now - oldest["accepted"] if oldest else 0)
    yield _gauge(
        "replica_lag_versions",
        "Versions applied but not yet served here.",
        max(position.done - model.current.version, 0),
    )
    yield _gauge(
        "checkpoint_age_seconds",
        "Age of the last checkpoint while there are newer updates; otherwise 0.",
        now - position.checkpoint_time if unsaved else 0,
    )
    yield CounterMetricFamily("streamalign_failed_updates", "Batches marked failed.", position.failures)


def _learning(published: Published) -> Iterator[Metric]:
    solution, health = published.solution, published.health
    yield _gauge("model_version", "The version served.", solution.version)
    yield _gauge("classes", "Classes known.", len(solution.labels))
    yield _gauge("samples", "Samples learned.", int(solution.memory.seen.sum()))
    yield _gauge("accuracy_before_ratio", "Recent accuracy on batches before learning them.", health.recent_accuracy)
    yield _gauges("loss", "Losses of the last gradient step.", "term", health.losses)
    yield _gauges("held_out_accuracy_ratio", "Accuracy at the last audit.", "view", health.held_out_accuracy)
    yield _gauges("mix_weight", "Weight of each view in the answer.", "view", solution.weights)
    yield _gauges("class_recall_ratio", "Held-out recall of the ten worst classes.", "label", health.worst_classes)
    yield _gauges("geometry_distance", "Feature covariance against the prior's.", "alignment", health.geometry)
    yield _gauge("feature_shift", "1 minus the cosine of adapted and frozen features.", health.feature_shift)


def _gauge(name: str, help_: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"streamalign_{name}", help_, None if value is None else float(value))


def _gauges(name: str, help_: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"streamalign_{name}", help_, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
