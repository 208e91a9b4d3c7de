"""Prometheus metrics. Figures about a model are the same on every replica; those about traffic are each one's own."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import redis
import torch
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamalign.encoder import graphs
from streamalign_server.errors import LogError
from streamalign_server.messages import Served
from streamalign_server.models.hosted import Hosted
from streamalign_server.models.registry import Registry
from streamalign_server.store.published import Published
from streamalign_server.store.sweep import Swept

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class _Figure(NamedTuple):
    name: str
    help: str
    value: float | Mapping[str, float] | None
    label: str | None = None  # for the keys of a mapping


class Metrics(Collector):
    def __init__(self, models: Registry) -> None:
        self._models, self.registry, self._named = models, CollectorRegistry(), set[str]()
        self._requests = Counter(
            "streamalign_requests", "HTTP requests.", ["model", "route", "status"], registry=self.registry
        )
        self._latency = Histogram(
            "streamalign_request_duration_seconds",
            "Time to answer.",
            ["model", "route"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.batch_size = Histogram(
            "streamalign_batch_images",
            "Images in a batch that was predicted, or accepted for learning.",
            ["kind"],
            buckets=[1 << power for power in range(9)],
            registry=self.registry,
        )
        ProcessCollector(namespace="streamalign", registry=self.registry)
        self.registry.register(self)

    def note(self, request: Served) -> None:
        """A request for no model of this server counts as the default one's, so that the series stay bounded."""
        models = self._models.models
        self._named.add(name := models.get(request.name or "", self._models.default).name)
        self._requests.labels(name, request.route, request.status).inc()
        if request.route != "/events":  # it lasts as long as its listener
            self._latency.labels(name, request.route).observe(request.seconds)
        for deleted in self._named - models.keys():
            self._named.remove(deleted)
            for series in (self._requests, self._latency):
                series.remove_by_labels({"model": deleted})

    def collect(self) -> Iterator[Metric]:
        device = self._models.engines.device
        reserved = torch.cuda.memory_reserved(device) if device.type == "cuda" else 0
        yield GaugeMetricFamily("streamalign_gpu_memory_bytes", "GPU memory that PyTorch holds; 0 on a CPU.", reserved)
        failed = len(graphs.failures)
        yield GaugeMetricFamily(
            "streamalign_failed_graphs", "CUDA graphs whose work runs eagerly; see the log.", failed
        )
        yield GaugeMetricFamily("streamalign_trunks", "Trunks that are loaded.", len(self._models.engines.backbones))
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for model in self._models.models.values():
            for name, help_, value, label in (*_log(model), *_model(model)):
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                labels = ["model", label] if label else ["model"]
                family = families.setdefault(name, kind(f"streamalign_{name}", help_, labels=labels))
                for key, number in value.items() if isinstance(value, Mapping) else [("", value)]:
                    if number is not None:
                        family.add_metric([model.name, key], float(number))
        yield from families.values()


def _model(model: Hosted) -> Iterator[_Figure]:
    yield _Figure("learner_leading", "1 on the process that is learning.", model.writer is not None)
    yield _Figure("problems", "Faults that GET /model names under problems.", model.problem is not None)
    if not (serving := model.current.serving):
        return
    yield from _learning(serving.published)
    drift = model.traffic.drift(serving.published.solution)
    yield _Figure("drift_score", "Traffic against what was learned; above 1 is drift.", drift.score)
    yield _Figure("class_shift", "Predicted against learned class mix, from 0 to 1.", drift.class_shift)
    yield _Figure("unknown_ratio", "Share of recent predictions flagged unknown.", drift.unknown_rate)
    yield _Figure("confidence_ratio", "Mean confidence of recent predictions.", drift.mean_confidence)
    target = serving.predictor.config.target_precision
    if (coverage := serving.published.solution.coverage(target)) is not None:
        yield _Figure("coverage_ratio", "Share of left-out samples that got a sure label.", coverage)
        yield _Figure("sure_ratio", "Share of recent predictions that have a sure label.", model.traffic.coverage())
        yield _Figure("target_precision_ratio", "How often a sure label must be right.", target)
    if inspection := serving.published.solution.inspection:
        (rejected, score), config = model.traffic.inspected(), serving.predictor.config
        yield _Figure("reject_ratio", "Share of recent verdicts that reject.", rejected)
        yield _Figure("defect_score", "Mean defect score of recent verdicts.", score)
        yield _Figure("defect_threshold", "The defect score above which a part is rejected.", inspection.threshold)
        yield _Figure(
            "false_reject_rate_ratio", "The share of good parts that may be rejected.", config.false_reject_rate
        )


def _log(model: Hosted) -> Iterator[_Figure]:
    log, up = model.log, "1 while Redis answers and holds this model's log."
    try:
        position = log.position()
        oldest = log.report(position.done + 1)
    except (redis.RedisError, LogError):
        yield _Figure("log_up", up, 0)
        return
    now, capacity = time.time(), model.settings.max_queued_bytes
    unsaved = position.done > position.checkpoint_version and position.checkpoint_time
    yield _Figure("log_up", up, 1)
    yield _Figure("accepted_version", "The last version in the log.", position.head)
    yield _Figure("queue_entries", "Entries accepted and not yet applied.", position.head - position.done)
    yield _Figure("queue_fill_ratio", "Queued bytes over max_queued_bytes.", position.queued_bytes / capacity)
    yield _Figure("queue_lag_seconds", "Age of the oldest queued entry.", now - oldest["accepted"] if oldest else 0)
    yield _Figure(
        "replica_lag_versions",
        "Versions applied but not yet served here.",
        max(position.done - model.current.version, 0),
    )
    yield _Figure(
        "checkpoint_age_seconds",
        "Age of the last checkpoint while there are newer updates; otherwise 0.",
        now - position.checkpoint_time if unsaved else 0,
    )
    yield _Figure("failed_updates_total", "Batches marked failed.", position.failures)
    yield _Figure(
        "images_missing", "Samples whose kept image has gone.", sum(Swept.of(position.notes).missing.values())
    )


def _learning(published: Published) -> Iterator[_Figure]:
    solution, health = published.solution, published.health
    yield _Figure("model_version", "The version served.", solution.version)
    yield _Figure("classes", "Classes known.", len(solution.labels))
    yield _Figure("samples", "Samples learned.", int(solution.memory.seen.sum()))
    yield _Figure("accuracy_before_ratio", "Recent accuracy on batches before learning them.", health.recent_accuracy)
    yield _Figure("loss", "Losses of the last gradient step.", health.losses, "term")
    yield _Figure("held_out_accuracy_ratio", "Accuracy at the last audit.", health.held_out_accuracy, "view")
    yield _Figure("mix_weight", "Weight of each view in the answer.", solution.weights, "view")
    yield _Figure("adapter_resting", "1 while an adapter that earns no weight takes no steps.", health.resting)
    yield _Figure("class_recall_ratio", "Held-out recall of the ten worst classes.", health.worst_classes, "label")
    yield _Figure("geometry_distance", "Feature covariance against the prior's.", health.geometry, "alignment")
    yield _Figure("feature_shift", "1 minus the cosine of adapted and frozen features.", health.feature_shift)
