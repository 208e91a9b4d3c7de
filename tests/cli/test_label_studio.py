"""The backend between a real server and a stand-in for Label Studio. `make check-label-studio` uses the real one."""

import base64
import contextlib
import http.server
import json
import subprocess
import threading
from urllib.parse import parse_qsl

import httpx
import pytest

from streamalign_cli.studio.api import Project
from streamalign_cli.studio.form import Form
from streamalign_client import ClientError, Prediction, ReadError
from tests.support import tiny
from tests.support.processes import COMMAND, command, environment, free_port, until

TOKEN = "a.personal.token"
CONFIG = """<View><Image name="pic" value="$photo"/><Choices name="kind" toName="pic">
<Choice value="k0"/><Choice value="Second kind" alias="k1"/></Choices></View>"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        is_valid = json.loads(self.rfile.read(int(self.headers["Content-Length"]))) == {"refresh": TOKEN}
        self.reply(200 if is_valid else 401, {"access": "brief"})

    def do_GET(self):
        self.server.asked.append(self.path)
        path, _, query = self.path.partition("?")
        query, pages = dict(parse_qsl(query)), {"/api/projects/7/": {"label_config": CONFIG}}
        # The real one's other ways to a task call the backend first, which would then ask for the task again.
        if query.get("review") and query["project"] == "7" and query.get("page", "1") == "1":
            tasks = dict(self.server.tasks)
            chosen = json.loads(query["query"])["selectedItems"]["included"] if "query" in query else tasks
            pages["/api/tasks/"] = {
                "tasks": [tasks[number] for number in chosen if number in tasks],
                "total": len(tasks),
            }
        if self.headers["Authorization"] != "Bearer brief":
            self.reply(401, {})
        elif self.path.startswith("/data/upload/"):
            self.reply(200, tiny.png(*map(int, self.path.split("/")[-2:])))
        elif self.path == "/resolve":
            self.reply(303, {}, Location="/data/upload/0/0")
        else:
            self.reply(200 if path in pages else 404, pages.get(path))

    def reply(self, status, body, **headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def studio():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stub:
        stub.tasks, stub.asked, stub.url = {}, [], f"http://127.0.0.1:{stub.server_port}"
        threading.Thread(target=stub.serve_forever, args=(0.01,)).start()
        yield stub
        stub.shutdown()


def task(number, image, *labels):
    annotations = [{"result": [{"from_name": "kind", "value": {"choices": [label]}}]} for label in labels]
    return {
        number: {"id": number, "project": 7, "data": {"photo": f"/data/upload/{image}"}, "annotations": annotations}
    }


@contextlib.contextmanager
def backend(studio, server):
    port = free_port()
    flags = ["--project", "7", "--token", TOKEN, "--studio-url", studio.url, "--port", str(port), "--url", server.url]

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return web.get("/health").is_success

    with (
        subprocess.Popen([*COMMAND, "label-studio", *flags], env=environment()) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as web,
    ):
        try:
            until(is_up)
            yield web
        finally:
            process.kill()


def test_annotations_are_taught_corrected_and_taken_back(make_server, studio, tmp_path):
    server = make_server({"method": "memory"}).start()

    def after(change, action="ANNOTATION_UPDATED", **counts):
        studio.tasks |= change
        assert web.post("/webhook", json={"action": action, "task": {"id": min(change)}}).is_success
        has(**counts)

    def has(**counts):
        until(lambda: {each.label: each.samples for each in server.client.classes() if each.samples} == counts)

    studio.tasks = task(1, "0/1", "k0") | task(2, "1/2", "k1") | task(3, "1/3") | task(4, "0/1", "k0")
    with backend(studio, server) as web:
        has(k0=1, k1=1)
        forged = task(3, "1/3", "k0")[3]
        web.post(
            "/webhook", json={"action": "ANNOTATION_CREATED", "task": forged, "annotation": forged["annotations"][0]}
        )
        after(task(5, "0/5", "k1"), k0=1, k1=2)
        after(task(5, "0/5", "k0"), k0=2, k1=1)
        after(task(5, "0/5", "k0", "k1"), k0=1, k1=1)  # two annotators disagree
        studio.tasks |= task(4, "0/1") | task(5, "0/5", "k0")
        assert web.post("/webhook", json={"action": "ANNOTATIONS_DELETED", "annotations": [{"id": 9}]}).is_success
        has(k0=2, k1=1)  # the image of task 4 stays, for task 1
        version = web.post("/setup", json={}).json()["model_version"]
        (first,), absent = web.post("/predict", json={"tasks": [{"id": 3}, {"id": 99}]}).json()["results"]
        result = {"from_name": "kind", "to_name": "pic", "type": "choices", "value": {"choices": ["k1"]}}
        assert (first["result"], first["model_version"], 0.5 < first["score"] <= 1, absent) == (
            [result],
            version,
            True,
            [],
        )
    del studio.tasks[5]
    server.client.relabel([server.client.samples(label="k1").samples[0].id], ["k2"], wait=True)
    with backend(studio, server) as web:
        has(k0=1, k2=1)  # it catches up, and the relabel holds

        original = tiny.png(1, 40) + b"what a copy of its picture would lack"
        server.client.predict([original], keep=True)
        assert command("review", "--tasks", tmp_path / "tasks.json", "--url", server.url).returncode == 0
        (held,) = json.loads((tmp_path / "tasks.json").read_text())
        data = held["data"] | {"photo": held["data"]["image"]}
        for labels, counts in ((["k0"], {"k0": 2}), (["k1"], {"k0": 1, "k1": 1})):
            after({6: task(6, "", *labels)[6] | {"data": data}}, k2=1, **counts)
        assert (server.client.review(), server.client.learn([original], ["k1"], wait=True).skipped) == ([], [0])
        after({6: task(6, "")[6] | {"data": data}}, k0=1, k2=1)
        after({6: task(6, "", "k1")[6] | {"data": data}}, k0=1, k1=1, k2=1)  # the erase took the held file too
        after(task(8, "0/5", "k0"), k0=2, k1=1, k2=1)  # the image of the deleted task 5, imported again


def test_images_come_only_from_the_address_that_was_given(studio):
    with contextlib.closing(Project(studio.url, TOKEN, 7)) as project:
        inline = f"data:image/png;base64,{base64.b64encode(tiny.png(0, 1)).decode()}"
        assert project.image(f"{studio.url}/data/upload/0/1") == project.image(inline) == tiny.png(0, 1)
        studio.asked.clear()
        alias = f"localhost:{studio.server_port}/data/upload/0/1"
        for address in (f"http://{alias}", f"//{alias}", f"{studio.url}@{alias}", "/resolve"):
            with pytest.raises(ReadError):
                project.image(address)
        assert studio.asked == ["/resolve"]
    with contextlib.closing(Project(studio.url, "wrong", 7)) as project, pytest.raises(ClientError, match="token"):
        project.label_config()


def test_a_reject_becomes_boxes_and_labels_that_the_form_offers():
    form = Form.parse(
        """<View><Image name="i" value="$image"/>
        <Taxonomy name="t"><Choice value="Good"/><Choice value="Dent"><Choice value="Deep"/></Choice></Taxonomy>
        <RectangleLabels name="r"><Label value="Good"/><Label value="flaw"/></RectangleLabels></View>""",
        None,
    )
    region = {"box": [0.25, 0.5, 0.5, 1], "area": 0.1, "score": 3, "label": "defect"}
    facts = {"confidence": 1, "unknown": False, "novelty": 0, "top": [], "verdict": "reject", "regions": [region]}
    assert [each["value"] for each in form.results(Prediction(label="Dent > Deep", **facts), ["good"])] == [
        {"taxonomy": [["Dent", "Deep"]]},
        {"x": 25, "y": 50, "width": 25, "height": 50, "rotation": 0, "rectanglelabels": ["flaw"]},
    ]
