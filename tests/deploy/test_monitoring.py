import contextlib
import json
import re
import runpy
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from streamalign_client import Client
from tests.support import tiny
from tests.support.processes import free_port, until

ROOT = Path(__file__).parents[2]
DASHBOARD = ROOT / "deploy/grafana/dashboards/streamalign.json"
RULES = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"][0]["rules"]
KEY = "scraper-0123456789abcdef"


@pytest.mark.filterwarnings("ignore:Prefer using")  # the SDK would rather write its second schema
def test_the_dashboard_is_what_its_generator_writes():
    assert runpy.run_path(str(ROOT / "deploy/grafana/generate.py"))["render"]() == DASHBOARD.read_text(encoding="utf-8")


def test_each_alert_fires_clears_and_has_a_runbook_entry(program):
    cases = ROOT / "deploy/prometheus/alerts_test.yaml"
    result = subprocess.run([program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for rule in RULES:
        assert cases.read_text().count(f"alertname: {rule['alert']}") == 3
        assert f"## {rule['alert']}\n" in (ROOT / "docs/deployment.md").read_text(encoding="utf-8")


def test_every_query_returns_data_from_a_real_prometheus(program, make_server, tmp_path, request):
    prometheus, promtool = program("prometheus"), program("promtool")
    server = make_server(admin_keys=KEY, key=KEY, drift_window=32).start()
    awkward = 'a "quoted" \\ label}'
    for number in range(10):
        images, labels = tiny.batch(number)
        server.client.learn(images, [label.replace("k0", awkward) for label in labels], wait=True)
    server.client.predict([tiny.png(9, seed) for seed in range(32)])
    assert server.client.drift().drifted
    server.client.create_model("line.2", tiny.LEARNING | {"good": ["k0"], "method": "memory"})
    line = Client(server.url, model="line.2", key=KEY)
    request.addfinalizer(line.close)
    line.learn(*tiny.batch(0, [0], 64), wait=True)
    line.predict([tiny.png(9, seed) for seed in range(32)])
    exposition = server.http.get("/metrics", headers={"Authorization": f"Bearer {KEY}"}).text
    checked = subprocess.run([promtool, "check", "metrics"], input=exposition, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    for name in re.findall(r"streamalign_\w+", " ".join(rule["expr"] for rule in RULES)):
        assert re.search(rf"^{name}\b", exposition, re.MULTILINE), name

    (tmp_path / "key").write_text(KEY)
    config = (ROOT / "deploy/prometheus/prometheus.yaml").read_text().replace("15s", "1s")
    config = config.replace("streamalign:8000", f"127.0.0.1:{server.port}").replace("/run/secrets/predict_key", "key")
    (tmp_path / "prometheus.yaml").write_text(
        config.replace("alerts.yaml", str(ROOT / "deploy/prometheus/alerts.yaml"))
    )
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]

    def values(query, model="default"):
        query = query.replace("$job", "streamalign").replace("$model", model).replace("$__rate_interval", "1m")
        (server.client if model == "default" else line).predict([tiny.png(1)])
        with contextlib.suppress(httpx.TransportError, json.JSONDecodeError):  # while Prometheus starts
            found = server.http.get(f"http://{address}/api/v1/query", params={"query": query}).json()["data"]["result"]
            return [series for series in found if series["value"][1] != "NaN"]

    with subprocess.Popen([prometheus, *options], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            board = json.loads(DASHBOARD.read_bytes())
            panels = {panel["title"]: panel for panel in board["panels"] if panel["type"] != "row"}
            for panel in board["panels"]:
                if panel["type"] != "row":
                    assert panel["description"] and panel["targets"]
                    model = "line.2" if panel["title"] in ("Reject rate", "Defect score") else "default"
                    for target in panel["targets"]:
                        until(lambda query=target["expr"], model=model: values(query, model), 40)
            samples = panels["Samples"]["targets"][0]["expr"]
            assert [values(samples, model)[0]["value"][1] for model in ("default", "line.2")] == ["160", "64"]

            series = re.fullmatch(r"label_values\((.*), model\)", board["templating"]["list"][-1]["query"])[1]
            assert sorted(each["metric"]["model"] for each in values(series)) == ["default", "line.2"]
            assert awkward in [series["metric"]["label"] for series in values("streamalign_class_recall_ratio")]
        finally:
            process.kill()
