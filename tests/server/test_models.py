"""Named models, live settings and samples, through real servers."""

import pytest

from streamalign_client import Client, ServerError
from tests.support import tiny
from tests.support.processes import until

PROBES = tiny.batch(999, noise=120)[0]


@pytest.fixture(scope="module")
def server(make_shared_server):
    return make_shared_server(max_models=8, root_path="/vision", allowed_origins="https://a.example").start()


def create(server, name, **learning):
    made = server.http.post("/models", json={"name": name, "learning": tiny.LEARNING | learning})
    assert made.status_code == 201, made.text
    return f"/models/{name}"


def learn(server, model, images, labels, wait=True, **fields):
    files = [("images", (f"{at}.png", image)) for at, image in enumerate(images)]
    return server.http.post(
        f"{model}/learn", params={"wait": wait}, files=files, data={"labels": labels} | fields
    ).json()


def predict(server, model, images=PROBES, **query):
    return server.http.post(f"{model}/predict", params=query, files=[("images", each) for each in images]).json()


def change(server, path, method="POST", **body):
    response = server.http.request(method, path, params={"wait": True}, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def labels(server, model):
    return [each["label"] for each in server.http.get(f"{model}/classes").json()["classes"]]


def test_models_keep_apart_through_a_kill_and_a_deletion_lasts(make_server):
    server = make_server(checkpoint_updates=2, snapshot_every=16).start()
    models = ["", create(server, "a", method="memory"), create(server, "b", adapt_blocks=1), create(server, "gone")]
    for number in range(3):
        for at, model in enumerate(models):
            assert learn(server, model, *tiny.batch(number, [2 * at, 2 * at + 1]))["version"] == number + 1
    change(server, "/models/a/settings", "PATCH", unknown_rate=0.5)
    change(server, "/snapshots/auto-1/restore")
    learn(server, "", *tiny.batch(5, [0, 1]))
    assert server.http.delete("/models/gone").status_code == 204
    before = [predict(server, model) for model in models[:3]]
    assert predict(server, "/models/default") == before[0]
    server.kill()
    for checkpoint in (server.data_dir / "checkpoints").iterdir():
        checkpoint.unlink()  # so that the restore is replayed, under other settings

    server.start(snapshot_every=1000, periodic_snapshots_kept=1)
    assert [predict(server, model) for model in models[:3]] == before
    assert [labels(server, model) for model in models[:3]] == [["k0", "k1"], ["k2", "k3"], ["k4", "k5"]]
    assert [each["name"] for each in server.http.get("/models").json()["models"]] == ["default", "a", "b"]
    assert sorted(path.name.split(".")[0] for path in (server.data_dir / "models").iterdir()) == ["a", "b"]
    assert server.http.get("/models/a/model").json()["learning"]["unknown_rate"] == 0.5
    assert labels(server, create(server, "gone")) == []
    metrics = server.http.get("/metrics").text
    assert {'streamalign_samples{model="a"} 48.0', 'streamalign_samples{model="default"} 32.0'} < {*metrics.split("\n")}
    assert "\nstreamalign_failed_graphs 0.0\n" in metrics


def test_a_replica_makes_serves_and_deletes_models(make_server, redis_server):
    api, learner = [make_server(role=role, redis_url=redis_server.url).launch() for role in ("api", "learner")]
    model = create(learner.wait() and api.wait(), "line-2")
    version = learn(api, model, *tiny.batch(0))["version"]
    assert predict(api, model) == predict(learner, model, min_version=version)
    listed = api.http.get(f"{model}/samples").json()
    assert (listed["total"], listed) == (16, learner.http.get(f"{model}/samples").json())
    assert api.http.get(f"{model}/samples/image", params={"id": listed["samples"][0]["id"]}).content[:2] == b"\xff\xd8"
    api.http.delete(model)
    until(lambda: learner.http.get(f"{model}/model").status_code == 404)
    until(
        lambda: (
            not redis_server.client.keys("streamalign:default:model:*") and not any(learner.data_dir.glob("models/*"))
        )
    )


def test_a_backlog_in_one_model_does_not_starve_another(server):
    busy, quiet = create(server, "busy", step_size=2), create(server, "quiet", method="memory")
    batches = [tiny.batch(number, size=24) for number in range(16)]
    queued = [learn(server, busy, *batch, wait=False)["version"] for batch in batches]
    assert learn(server, quiet, *tiny.batch(0, size=1))["status"] == "applied"
    assert server.http.get(f"{busy}/updates/{queued[-1]}").json()["status"] == "queued"
    assert [server.http.delete(each).status_code for each in (busy, quiet)] == [204, 204]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"name": "../up"}, 422, "letters, digits"),
        ({"name": "x" * 65}, 422, "1 to 64"),
        ({"name": "default"}, 409, "exists"),
        ({"name": "a", "learning": {"alpah": 1}}, 422, "alpah"),
        ({"name": "a", "learning": {"region": [0.5, 0, 0.2, 1]}}, 422, "left below right"),
    ],
)
def test_a_bad_model_is_refused_with_the_reason(server, body, status, words):
    response = server.http.post("/models", json=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_names_are_unique_and_limited_and_a_repeat_is_recognized(server):
    def post(name, key):
        return server.http.post("/models", json={"name": name}, headers={"Idempotency-Key": key})

    assert [post("m0", key).status_code for key in ("one", "one", "two")] == [201, 201, 409]
    assert "max_models (8)" in [post(f"m{number}", "one") for number in range(1, 9)][-1].text
    assert server.http.delete("/models/default").status_code == 409
    assert server.http.get("/models/absent/model").json()["code"] == "no_such_model"
    for number in range(9):
        server.http.delete(f"/models/m{number}")


def test_samples_are_listed_shown_corrected_and_erased(server):
    model = create(server, "samples", method="memory")
    for number in range(3):
        learn(server, model, *tiny.batch(number))
    wrong = learn(server, model, [tiny.png(1, 77)], ["k0"], names=["<b>=1+1\n"])["version"]

    def listed(**query):
        return server.http.get(f"{model}/samples", params=query).json()

    suspect = listed(suspect=True)["samples"][0]
    assert (suspect["version"], suspect["name"], suspect["suggestion"]) == (wrong, "<b>=1+1\ufffd", "k1")
    assert (listed(label="k0", limit=5)["next_offset"], listed(version=2)["total"]) == (5, 16)
    (example, *_) = predict(server, model, [tiny.png(1, 77)], explain=True, record=False)["predictions"][0]["examples"]
    assert (example["id"], server.http.get(f"{model}/drift").json()["samples"]) == (suspect["id"], 0)

    ids = {"sample_ids": [suspect["id"]]}
    change(server, f"{model}/samples/relabel", **ids, labels=["k1"])
    known = server.http.post(f"{model}/samples/known", json={"sample_ids": [suspect["id"]] * 2, "labels": ["k2", "k1"]})
    assert (known.json()["known"], listed(suspect=True)["total"]) == ([False, True], 0)
    assert server.http.get(f"{model}/samples/image", params={"id": suspect["id"]}).status_code == 200
    assert change(server, f"{model}/samples/erase", **ids)["removed"] == 1
    assert server.http.get(f"{model}/samples/image", params={"id": suspect["id"]}).status_code == 404


def test_history_says_what_was_undone_and_review_shows_such_images_again(server):
    model = create(server, "history", method="memory")
    learn(server, model, *tiny.batch(0, size=32))
    change(server, f"{model}/snapshots", name="kept")
    held = predict(server, model, [tiny.png(9)], keep=True)["predictions"][0]["id"]

    def in_review():
        return [
            image["id"] for group in server.http.get(f"{model}/review").json()["groups"] for image in group["images"]
        ]

    change(server, f"{model}/feedback", ids=[held], labels=["new"], only_new=True)
    again = server.http.post(f"{model}/feedback", json={"ids": [held], "labels": ["mine"], "only_new": True})
    assert (again.json()["code"], in_review()) == ("already_labeled", [])
    change(server, f"{model}/updates/3/retract")
    assert in_review() == [held]
    assert server.http.get(f"{model}/updates/3").json()["undone"] == "retracted"
    learn(server, model, *tiny.batch(1, size=2))
    assert [each["retractable"] for each in server.http.get(f"{model}/updates").json()["updates"]] == [
        True,
        False,
        False,
        False,
        True,
    ]
    change(server, f"{model}/snapshots/kept/restore")
    fifth, fourth = server.http.get(f"{model}/updates?before=6&limit=2").json()["updates"]
    assert (fifth["undone_by"], fifth["details"]["labels"], fourth["details"]) == (
        6,
        {"k0": 1, "k1": 1},
        {"version": 3},
    )


def test_a_proxys_prefix_an_allowed_origin_and_docs_without_the_internet(server):
    assert server.http.get("/vision/models/default/classes").json() == server.http.get("/classes").json()
    allowed = server.http.get("/model", headers={"Origin": "https://a.example", "Sec-Fetch-Site": "cross-site"})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://a.example")
    assert server.http.get("/model", headers={"Origin": "https://b.example"}).status_code == 403
    assert "://" not in server.http.get("/docs").text
    assert "SwaggerUIBundle" in server.http.get("/docs/swagger-ui-bundle.js").text


def test_an_inspection_model_gives_verdicts_once_it_has_a_threshold(server):
    model, good = create(server, "inspected", good=["k0"]), tiny.batch(0, [0], 60)[0]
    learn(server, model, good[:5], ["k0"] * 5)
    early = server.http.get(f"{model}/model").json()
    assert (early["defect_threshold"], "too few good" in early["warnings"][0]) == (None, True)
    assert predict(server, model, good[:1])["predictions"][0]["verdict"] is None

    learn(server, model, good[5:], ["k0"] * 55)
    threshold = server.http.get(f"{model}/model").json()["defect_threshold"]
    answers = predict(server, model, [tiny.png(0, 99, noise=5), tiny.png(5)], explain=True, keep=True)["predictions"]
    assert [(each["verdict"], each["defect_score"] > threshold) for each in answers] == [
        ("pass", False),
        ("reject", True),
    ]
    assert len(answers[1]["heatmap"]) == len(answers[1]["heatmap"][0]) > 1
    assert [(each["label"], bool(each["regions"])) for each in answers] == [("k0", False), ("defect", True)]
    for _ in range(2):  # as recorded, and then scored anew
        review = server.http.get(f"{model}/review").json()
        (image,), suggestion = review["groups"][0]["images"], review["groups"][0]["suggestion"]
        assert (review["held"], image["id"], image["verdict"], suggestion) == (2, answers[1]["id"], "reject", None)
        assert image["defect_score"] == pytest.approx(answers[1]["defect_score"], abs=0.01)
        change(server, f"{model}/settings", "PATCH", min_defect_area=0.001)
    assert 'streamalign_reject_ratio{model="inspected"} 0.5' in server.http.get("/metrics").text
    change(server, f"{model}/settings", "PATCH", false_reject_rate=0.4)
    assert server.http.get(f"{model}/model").json()["defect_threshold"] < threshold


def test_marks_come_by_any_route_and_outlast_a_relearning(server):
    server.client.create_model("marked", {"good": ["k0"]})
    box, polygon = {"box": [0.1, 0.2, 0.5, 0.6], "label": "dent"}, {"polygon": [[0, 0], [0.5, 0], [0, 0.5]]}
    with Client(server.url, model="marked") as client:
        client.learn(*tiny.batch(0, [0], 24))
        client.learn([tiny.png(5), tiny.png(5, 1)], ["bad"] * 2, ["a", "b"], marks=[[box], None])
        assert "marks" not in client.update(client.mark(["b"], [[polygon]], wait=True).version).details
        held = client.predict([tiny.png(5, 2)], keep=True).predictions[0].id
        change(server, "/models/marked/feedback", ids=[held], labels=["bad"], marks=[[box, polygon]])
        client.relearn({"image_size": 64}, wait=True)
        until(lambda: not client.model().relearning)
        assert [each.marks for each in client.samples(label="bad").samples] == [[box, polygon], [polygon], [box]]
        with pytest.raises(ServerError, match=r"item 0: marks\.0\.box") as caught:
            client.mark(["a"], [[{"box": [0, 0, 20, 30]}]])
        assert caught.value.code == "invalid_marks"
    with pytest.raises(ServerError, match="no `good` classes"):
        server.client.learn([tiny.png(5)], ["bad"], marks=[[box]])
    server.client.delete_model("marked")
