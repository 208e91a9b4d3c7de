"""The client and the commands that look at a model and mend it, each test on a model of its own."""

import json
import re
import socket
import subprocess
import zipfile
from html.parser import HTMLParser

import pytest
from PIL import Image
from typer.testing import CliRunner

from streamalign_cli import pictures
from streamalign_cli.main import app
from streamalign_cli.scoring.figures import auroc
from streamalign_client import Client, ClientError, Prediction, ReadError, ServerError, UnreachableError, transport
from tests.support import tiny
from tests.support.processes import COMMAND, command, environment, write_config

MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def server(make_shared_server):
    return make_shared_server(max_images=64, forked=False)


@pytest.fixture(scope="module")
def first_status(server):
    """The output of a command that was started together with the server."""
    with subprocess.Popen(
        [*COMMAND, "status", "--url", server.url], env=environment(), stdout=subprocess.PIPE, text=True
    ) as asking:
        server.start()
        return asking.communicate(timeout=240)[0]


@pytest.fixture
def run(server, first_status, request):
    """Runs a command in this process, on a model that is named after the test."""
    name = request.node.originalname[-40:].strip("_")

    def invoke(*arguments, status=0):
        env = {"STREAMALIGN_URL": server.url, "STREAMALIGN_MODEL": name}
        result = CliRunner().invoke(app, [*map(str, arguments)], env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    invoke.name = name
    return invoke


@pytest.fixture
def make_model(server, run):
    with Client(server.url, model=run.name) as client:

        def make(**learning):
            client.create_model(run.name, tiny.LEARNING | {"method": "memory"} | learning)
            return client

        yield make
        client.delete_model(run.name)


def test_a_command_waits_for_a_server_that_is_starting(first_status):
    assert "0 samples in 0 classes" in first_status


def test_the_wait_is_announced_and_ends_when_the_server_dies(monkeypatch):
    monkeypatch.setattr(transport, "_SILENT_SECONDS", 0.1)
    reasons = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", retry_seconds=0.3)
        with client, pytest.raises(UnreachableError, match="refused"):
            client.wait_until_ready(on_wait=lambda reason: (reasons.append(reason), silent.close()))
    assert reasons == ["it has not answered yet"]


def test_models_are_created_configured_listed_and_deleted(run, server, tmp_path):
    config = write_config(tmp_path / "c.toml", learning={"class_cap": 77})
    run("models", "create", run.name, "--method", "memory", "--good", "ok", "--good", "fine", "--config", config)
    learning = run("status", "--json")["learning"]
    assert (learning["method"], learning["good"], learning["class_cap"]) == ("memory", ["fine", "ok"], 77)
    assert re.search(f"{run.name} .* inspection", run("models", "list"))
    assert run("settings", "--false-reject-rate", 0.1, "--json")["false_reject_rate"] == 0.1
    assert server.client.model().learning["false_reject_rate"] == 0.05
    with pytest.raises(ServerError, match="unknown_rate"):
        run("settings", "--unknown-rate", 5)
    run("models", "delete", run.name)
    gone = command("status", "--url", server.url, "--model", run.name)
    assert (gone.returncode, gone.stderr.count("\n"), run.name in gone.stderr) == (1, 1, True)


@pytest.mark.parametrize("name", ["", ".", "..", "default/snapshots/kept", "default?x=", "default#", "%64efault", "é"])
def test_a_name_never_reaches_another_route(server, first_status, name):
    with pytest.raises(ClientError, match="model"):
        server.client.delete_model(name)
    with pytest.raises(ClientError, match="model"), Client(server.url, model=name) as client:
        client.model()


def test_wrong_labels_are_found_seen_and_mended(run, make_model, tmp_path):
    client = make_model()
    client.learn(*tiny.batch(0, range(3), 48), wait=True)
    names = [f'5" bolt\\{number}.png' for number in range(6)]
    client.learn(tiny.batch(1, [0], 6)[0], ["k1"] * 6, [f"a/{number}?&" for number in range(6)], names=names, wait=True)
    suspects = run("samples", "list", "--suspect", "--json")
    assert sorted((each["name"], each["suggestion"]) for each in suspects) == [(name, "k0") for name in names]
    ids = [each["id"] for each in suspects]
    assert client.known([*ids[:2], "never"], ["k1", "k0", "k1"]) == [True, False, False]
    run("samples", "image", ids[0], tmp_path / "seen.jpg")
    assert (tmp_path / "seen.jpg").read_bytes()[:2] == b"\xff\xd8"
    run("samples", "relabel", "k0", *ids[1:])
    run("samples", "erase", ids[0])
    assert run("samples", "list", "--suspect") == "No label is suspect.\n"
    assert len(run("samples", "list", "--label", "k0", "--json")) == 21
    assert re.search(r"k0 +21 +100.0% of 21", run("classes", "list"))


def test_updates_say_what_they_did_and_status_what_it_rests_on(run, make_model):
    client = make_model(method="guarded")
    client.learn(*tiny.batch(0, size=64), wait=True)
    client.snapshot("early", wait=True)
    client.learn([tiny.png(0, 9)], ["k0"], names=["\x1b[2J.png"], wait=True)
    assert re.search(r"held-out accuracy +[\d.]+% on \d+ images of all classes .*just now, 1 samples", run("status"))
    assert run("updates").splitlines()[1].endswith("1 k0; \ufffd[2J.png")
    run("retract", 3)
    run("classes", "rename", "k1", "orange")
    run("classes", "unalias", "k1")
    assert client.classes()[1].aliases == []
    run("snapshots", "restore", "early")
    lines = run("updates").splitlines()[::-1]
    assert "just now  16 k0, 16 k1, 16 k2 and 1 more" in lines[0]
    assert re.search(r"in version \d; 1 k0", lines[2])
    assert lines[4].endswith("undone by a restore in version 7; k1 to orange")
    assert [each["version"] for each in run("updates", "--before", 3, "--json")] == [2, 1]


def test_predict_reads_archives_and_review_names_the_files(run, make_model, tmp_path):
    client = make_model()
    client.learn(*tiny.batch(0), wait=True)
    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        for number in range(70):
            archive.writestr(f"{number:02}.png", tiny.png(number % 4, 500 + number))
    answers = run("predict", tmp_path / "new.zip", "--explain", tmp_path / "maps", "--json")
    assert [each["label"] for each in answers] == [f"k{number % 4}" for number in range(70)]
    assert (answers[1]["examples"][0]["label"], "verdict" in answers[0]) == ("k1", False)
    (held,) = run("predict", tmp_path / "new.zip", "--include", "07.png", "--keep", "--json")
    assert re.search(f"07.png +{held['id']}", run("review"))
    client.feedback([held["id"]], ["k3"], only_new=True, wait=True)
    with pytest.raises(ServerError, match="given a label"):
        client.feedback([held["id"]], ["k0"], only_new=True)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_score_gives_the_same_figures_live_and_from_an_export(run, make_model, tmp_path):
    client, golden = make_model(), tiny.write_classes(tmp_path / "golden", range(3), 4, first=900)
    client.learn(*tiny.batch(0, range(3), 24), wait=True)
    client.rename("k1", "=1+1", wait=True)
    client.rename("k2", MARKUP, wait=True)
    (golden / f"k0/{MARKUP}.png").write_bytes(tiny.png(2, 990))
    (golden / "k0/torn.png").write_bytes(tiny.png(0)[:200])
    live = run("score", golden, "--json", "--report", tmp_path / "report.html")
    assert (live["images"], live["skipped"], client.drift().samples) == (13, 1, 0)
    assert (live["accuracy"], live["balanced_accuracy"]) == pytest.approx((100 * 12 / 13, 280 / 3))
    assert live["confusion"] == {"k0": {"k0": 80, MARKUP: 20}, "=1+1": {"=1+1": 100}, MARKUP: {MARKUP: 100}}
    assert live["basis"]["accuracy"] == pytest.approx({"count": 12, "of": 13, "low": 66.69, "high": 98.63}, abs=0.01)

    page = Page(tmp_path / "report.html")
    sources = [
        value[:23] for _, each in page.tags for name, value in each.items() if name in ("src", "href", "onerror")
    ]
    assert sources == ["data:image/png;base64,i", "data:image/jpeg;base64,"]
    assert [live["precision_curve"][-1][name] for name in ("coverage", "precision")] == [100, live["accuracy"]]
    assert live["basis"]["coverage"]["of"] == 13
    assert {MARKUP, f"{MARKUP}.png", "=1+1"} <= set(page.texts)

    client.snapshot("now", wait=True)
    client.export("now", tmp_path / "now.safetensors")
    exported = run("score", golden, "--export", tmp_path / "now.safetensors", "--json")
    assert exported == live | {"model": exported["model"], "version": exported["version"]}


def test_score_leaves_out_what_was_taught(run, make_model, tmp_path):
    client, photos = make_model(), tiny.write_classes(tmp_path / "photos", range(2), 4)
    run("learn", photos)
    client.snapshot("now", wait=True)
    for flags in ([], ["--snapshot", "now"]):
        with pytest.raises(ReadError, match="was taught all 8 images"):
            run("score", photos, *flags)
    assert run("score", photos, "--keep-taught", "--json")["images"] == 8
    (photos / "k0/misfiled.png").write_bytes(tiny.png(1, 900))
    result = run("score", photos, "--json")
    assert (result["accuracy"], result["images"], result["taught"], result["skipped"]) == (0, 1, 8, 0)
    assert "8 images were taught" in result["warnings"][0]


def test_score_compares_snapshots_and_a_floor_sets_the_status(run, make_model, tmp_path):
    client, golden = make_model(), tiny.write_classes(tmp_path / "golden", range(4), 3, first=900)
    with pytest.raises(ClientError, match="no classes yet"):
        run("score", golden)
    client.learn(*tiny.batch(0, range(3), 24), wait=True)
    client.snapshot("three", wait=True)
    client.learn(*tiny.batch(1, [3], 8), wait=True)
    client.snapshot("four", wait=True)
    result = run("score", golden, "--snapshot", "three", "--against", "four", "--floor", 76, "--json", status=3)
    assert (result["accuracy"], result["against"]["accuracy"]) == (75, 100)
    assert result["changes"] == {"fixed": [], "broken": [str(path) for path in sorted(golden.glob("k3/*"))]}
    assert "no class for k3" in result["warnings"][0]
    assert re.search(r"k3 +3 +100.0% +0.0% +\+100.0", run("score", golden, "--against", "three", "--floor", "100%"))
    run("score", golden, "--floor", "caught=1", status=3)
    for floor in ("0.9", "101", "recall=5", "nan"):
        with pytest.raises(ClientError, match="percentage"):
            run("score", golden, "--floor", floor)
    with pytest.raises(ReadError, match="knows none of the labels 'k8', 'k9'"):
        run("score", tiny.write_classes(tmp_path / "other", [8, 9], 2))


def test_an_inspection_model_from_too_few_parts_to_a_report(run, make_model, tmp_path):
    client, golden = make_model(good=["k0"]), tiny.write_classes(tmp_path / "golden", [0], 20, first=900)
    tiny.write_classes(golden, [5], 4)
    (golden / "k0/misfiled.png").write_bytes(tiny.png(6))
    client.learn(*tiny.batch(0, [0], 8), wait=True)
    assert "none yet, so no verdicts (8 good images)" in run("status")
    assert run("predict", golden / "k5/0.png", "--json")[0]["verdict"] is None
    run("predict", golden / "k5/0.png", "--fail-on-reject", status=3)
    assert run("score", golden, "--json", "--floor", "caught=50", status=3)["caught"] is None

    client.learn(*tiny.batch(1, [0], 64), wait=True)
    status = run("status")
    assert ("set to 5.0%" in status, "from 72 good images" in status, "accuracy" in status) == (True, True, False)
    answers = run("predict", golden / "k0", golden / "k5", "--explain", tmp_path / "maps", "--json")
    assert sorted(map(str, (tmp_path / "maps").iterdir())) == sorted(each["overlay"] for each in answers)
    rejected = [each["verdict"] == "reject" for each in answers]
    for verdict, status in (("pass", 0), ("reject", 3)):
        path = next(each["path"] for each in answers if each["verdict"] == verdict)
        run("predict", path, "--fail-on-reject", status=status)
    live = run("score", golden, "--json", "--ceiling", 1, "--report", tmp_path / "report.html", status=3)
    assert (live["caught"], live["false_rejects"]) == pytest.approx((100, 100 * sum(rejected[:21]) / 21))
    assert (live["auroc"] > 95, live["recall"]["k0"]) == (True, pytest.approx(100 - live["false_rejects"]))
    assert live["confusion_counts"]["k5"] == {"defect": 4}
    assert "misfiled.png" in Page(tmp_path / "report.html").texts
    client.snapshot("now", wait=True)
    saved, names = run("score", golden, "--snapshot", "now", "--json"), ("auroc", "caught", "defect_threshold")
    assert [saved[name] for name in names] == pytest.approx([live[name] for name in names])


def test_auroc_counts_ties_as_half():
    assert (auroc([0, 1, 2], [1, 3]), auroc([], [1])) == (75, None)


def test_an_overlay_is_upright_and_hot_where_the_map_is(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    content, heatmap = tiny.encoded(Image.new("L", (80, 40), 128), "JPEG", exif=turned), [[0.0] * 4 for _ in range(4)]
    heatmap[3][0] = 9.0
    overlays = pictures.Overlays(tmp_path, 2.0, None)
    rejected, passed = (Prediction.model_construct(heatmap=heatmap, verdict=each) for each in ("reject", "pass"))
    first, second = overlays.write("a.jpg", content, rejected), overlays.write("A.png", content, passed)
    assert (first.name, second.name) == ("a-heatmap.png", "A-heatmap-2.png")
    later_run = pictures.Overlays(tmp_path, 2.0, None)
    assert later_run.write("a.jpg", content, passed) not in (first, second)
    with Image.open(first) as picture:
        (red, green, _), cold = picture.getpixel((48, 672)), picture.getpixel((336, 96))
        assert (picture.size, red > 2 * green, cold) == ((384, 768), True, (128, 128, 128))
    with Image.open(second) as picture:
        assert picture.getpixel((48, 672))[1] > 128


def test_a_dry_run_cancels_no_relearning():
    assert "neither --dry-run" in CliRunner().invoke(app, ["relearn", "--cancel", "--dry-run"]).output
