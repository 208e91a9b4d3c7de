"""Writes dashboards/streamalign.json. Run it after a change; a test checks that the two agree."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.common import GraphThresholdsStyleConfig, ReduceDataOptions, VizLegendOptions
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef, GraphThresholdsStyleMode
from grafana_foundation_sdk.models.dashboard import (
    Threshold,
    ThresholdsMode,
    VariableRefresh,
    VariableSort,
)

TARGET = Path(__file__).parent / "dashboards/streamalign.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="prometheus")
OF_THE_PROCESS = ("batch_images_bucket", "gpu_memory_bytes", "process_resident_memory_bytes")


@dataclass(frozen=True)
class Panel:
    title: str
    reading: str
    queries: dict[str, str]  # by legend; `@name` is that metric of the chosen job and model
    unit: str = "none"
    steps: tuple[str, float, str] | None = None  # the colour below a value, the value, and the colour from it on
    is_stat: bool = False
    from_zero: bool = True


def figure(title: str, reading: str, query: str, unit: str, steps: tuple[str, float, str]) -> Panel:
    return Panel(title, reading, {title: query}, unit, steps, is_stat=True)


def quantile(share: float, name: str, by: str) -> str:
    return f"histogram_quantile({share}, sum by (le, {by}) (rate(@{name}_bucket[$__rate_interval])))"


# Every replica reports the model's figures, so they are taken with max or min. Traffic is each replica's own.
ROWS = {
    "Health": [
        figure(
            "Learners",
            "Exactly 1 is right; at 0 nothing is learned.",
            "sum(@learner_leading)",
            "none",
            ("red", 1, "green"),
        ),
        figure(
            "Log",
            "1 while every replica reaches Redis and its log; at 0, /learn answers 503.",
            "min(@log_up)",
            "none",
            ("red", 1, "green"),
        ),
        figure(
            "Queue lag",
            "How long the oldest waiting batch has waited; it should return to 0.",
            "max(@queue_lag_seconds)",
            "s",
            ("green", 300, "red"),
        ),
        figure(
            "Failed in the last hour",
            "Batches set aside; `streamalign updates --status failed` lists them.",
            "round(max(increase(@failed_updates_total[1h])))",
            "none",
            ("green", 1, "red"),
        ),
        figure(
            "Accuracy before learning",
            "Recent batches, predicted before they were learned; new classes make it dip.",
            "min(@accuracy_before_ratio)",
            "percentunit",
            ("orange", 0.5, "green"),
        ),
        figure(
            "Drift",
            "Above 1, predicted images no longer look like the learned ones.",
            "max(@drift_score)",
            "none",
            ("green", 1, "red"),
        ),
    ],
    "Inspection (models with good classes)": [
        Panel(
            "Reject rate",
            "Good parts alone stay near the set rate; the rest is defects, or a change in how good parts look.",
            {"{{instance}}": "@reject_ratio", "set for good parts": "max(@false_reject_rate_ratio)"},
            "percentunit",
        ),
        Panel(
            "Defect score",
            "The mean of recent parts; a slow climb toward the threshold is often light, focus or wear.",
            {"{{instance}}": "@defect_score", "threshold": "max(@defect_threshold)"},
            from_zero=False,
        ),
    ],
    "Learning": [
        Panel(
            "Accuracy before learning",
            "A dip that recovers is a new class; a lasting fall is drift or wrong labels.",
            {"accuracy": "min(@accuracy_before_ratio)"},
            "percentunit",
        ),
        Panel(
            "Losses",
            "Of the last gradient step; they jump with new classes and should fall again.",
            {"{{term}}": "max by (term) (@loss)"},
        ),
        Panel("Classes", "A jump that you did not expect is often a typo in a label.", {"classes": "max(@classes)"}),
        Panel(
            "Samples",
            "All that the model stands on; it falls only with a retract, erase, delete or restore.",
            {"samples": "max(@samples)"},
            "short",
        ),
        Panel(
            "Queue depth",
            "Entries accepted and not yet applied; a steady climb means the learner is too slow.",
            {"entries": "max(@queue_entries)"},
        ),
        Panel(
            "Queue lag and checkpoint age",
            "Both return to 0 once the learner has caught up and saved.",
            {"queue lag": "max(@queue_lag_seconds)", "checkpoint age": "max(@checkpoint_age_seconds)"},
            "s",
        ),
    ],
    "Forgetting": [
        Panel(
            "Held-out accuracy",
            "Over all classes, old and new; the mix should stay at or above the memory.",
            {"{{view}}": "min by (view) (@held_out_accuracy_ratio)"},
            "percentunit",
        ),
        Panel(
            "Mix weights",
            "An adapted weight of 0 means that the guard does not use the adapter.",
            {"{{view}}": "max by (view) (@mix_weight)"},
        ),
        Panel(
            "Worst classes",
            "Held-out recall of the ten hardest classes; with few images each it is noisy.",
            {"{{label}}": "min by (label) (@class_recall_ratio)"},
            "percentunit",
        ),
    ],
    "Geometry": [
        Panel(
            "Distance from the prior",
            "How far the feature covariance is from Σ_pre; alignment should bring it closer.",
            {"{{alignment}} alignment": "max by (alignment) (@geometry_distance)"},
        ),
        Panel(
            "Feature shift",
            "0 is the frozen encoder; it grows as the adapter learns, and near 1 little of the original is left.",
            {"1 − cosine": "max(@feature_shift)"},
        ),
    ],
    "Traffic": [
        Panel(
            "Drift score",
            "Above the line the images have changed; it clears once such images are learned.",
            {"{{instance}}": "@drift_score"},
            steps=("green", 1, "red"),
        ),
        Panel(
            "Unknown rate",
            "About 5% is normal; much more suggests a new class, which the console's review shows.",
            {"{{instance}}": "@unknown_ratio"},
            "percentunit",
        ),
        Panel(
            "Coverage",
            "The share of answers with a sure label; far below the expected one, traffic is unlike what was taught.",
            {"{{instance}}": "@sure_ratio", "expected": "min(@coverage_ratio)"},
            "percentunit",
        ),
        Panel(
            "Confidence",
            "It is calibrated, so it estimates accuracy as long as there is no drift.",
            {"{{instance}}": "@confidence_ratio"},
            "percentunit",
        ),
        Panel(
            "Class shift",
            "Above the line, known classes come in other shares than they were learned in.",
            {"{{instance}}": "@class_shift"},
            steps=("green", 0.25, "orange"),
        ),
    ],
    "Service": [
        Panel(
            "Requests",
            "429 is back-pressure, and 503 means that Redis or the log is out.",
            {"{{route}} {{status}}": "sum by (route, status) (rate(@requests_total[$__rate_interval]))"},
            "reqps",
        ),
        Panel(
            "Latency, 99th percentile",
            "Routes called with wait=true include the time to learn.",
            {"{{route}}": quantile(0.99, "request_duration_seconds", "route")},
            "s",
        ),
        Panel(
            "Median batch size",
            "Prediction batches grow with load, which is how throughput keeps up.",
            {"{{kind}}": quantile(0.5, "batch_images", "kind")},
        ),
        Panel(
            "Replica lag",
            "Versions applied but not yet served by a replica; it should stay near 0.",
            {"{{instance}}": "@replica_lag_versions"},
        ),
        Panel(
            "GPU memory",
            "What PyTorch holds, 0 on a CPU; it should level off.",
            {"{{instance}}": "@gpu_memory_bytes"},
            "bytes",
        ),
        Panel(
            "Process memory",
            "It should level off once the retention windows are full.",
            {"{{instance}}": "@process_resident_memory_bytes"},
            "bytes",
        ),
    ],
}


def selector(name: str) -> str:
    model = "" if name in OF_THE_PROCESS else ', model="$model"'
    return f'streamalign_{name}{{job="$job"{model}}}'


def variables() -> list[dashboard.QueryVariable]:
    job = dashboard.QueryVariable("job").label("Server").query("label_values(streamalign_log_up, job)")
    model = dashboard.QueryVariable("model").label("Model").query('label_values(streamalign_log_up{job="$job"}, model)')
    return [job, model.sort(VariableSort.ALPHABETICAL_ASC)]


def build_panel(panel: Panel, width: int) -> stat.Panel | timeseries.Panel:
    if panel.is_stat:
        built = stat.Panel().reduce_options(ReduceDataOptions().calcs(["last"])).height(4)
    else:
        style = GraphThresholdsStyleMode.DASHED if panel.steps else GraphThresholdsStyleMode.OFF
        built = timeseries.Panel().thresholds_style(GraphThresholdsStyleConfig().mode(style)).height(7)
        if panel.from_zero:
            built.min(0)
        built.legend(VizLegendOptions().show_legend(True))
    built.title(panel.title).description(panel.reading).datasource(SOURCE).unit(panel.unit).span(width)
    if panel.steps:
        below, value, above = panel.steps
        steps = [Threshold(value=None, color=below), Threshold(value=value, color=above)]
        built.thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    for name, (legend, query) in zip("AB", panel.queries.items(), strict=False):
        expression = re.sub(r"@(\w+)", lambda found: selector(found[1]), query)
        built.with_target(prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(name))
    return built


def render() -> str:
    board = dashboard.Dashboard("StreamAlign").uid("streamalign").refresh("10s").time("now-1h", "now")
    for variable in variables():
        board.with_variable(variable.datasource(SOURCE).refresh(VariableRefresh.ON_TIME_RANGE_CHANGED))
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        across = len(panels) if panels[0].is_stat or len(panels) <= 4 else 3
        for panel in panels:
            board.with_panel(build_panel(panel, 24 // across))
    return json.dumps(board.build(), cls=JSONEncoder, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    TARGET.write_text(render(), encoding="utf-8")
