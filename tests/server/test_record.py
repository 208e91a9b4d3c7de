"""Kept predictions and events."""

import asyncio
import base64
import contextlib
import csv
import io
import itertools
import json
import math
import socket
import time
from unittest import mock

import pytest

from streamalign.model.changes import Configure, Erase
from streamalign_client import AsyncClient, Client, ServerError
from streamalign_server.messages import Filter
from streamalign_server.store import events, record
from streamalign_server.store.entries import Restore, TakeSnapshot
from streamalign_server.store.sweep import Sweeper
from tests.support import nodes, tiny
from tests.support.processes import until

EVERY = Filter(None, None, 0, math.inf)
LEARNING = tiny.LEARNING | {"method": "memory"}
NAMES = ["<img src=x onerror=alert(1)>", '=HYPERLINK("x")', " +1;@a", "two\nlines\n\ndata: {}", "a\u2028b", "größe.png"]


@pytest.fixture(scope="module")
def server(make_shared_server):
    return make_shared_server(LEARNING, erase_seconds=0, drift_window=16, workers=1, archive=False).start()


@pytest.fixture
def model(server, request):
    """Makes a model that has learned, and gives its client."""
    with contextlib.ExitStack() as stack:

        def make(kinds=range(4), **learning):
            server.client.create_model(name := request.node.name[5:45], LEARNING | learning)
            stack.callback(server.client.delete_model, name)
            client = stack.enter_context(Client(server.url, model=name))
            client.learn(*tiny.batch(0, kinds, 64), wait=True)
            client.path = f"/models/{name}"
            return client

        yield make


def first(count, client, after):
    with contextlib.closing(client.events(after)) as heard:
        return [*itertools.islice(heard, count)]


def sweep(node, sweeper):
    sweeper.sweep(node.model.writer._current, "files")


def test_rejects_are_kept_whole_and_can_be_filtered_and_labeled(model):
    client, parts = model([0], good=["k0"]), [tiny.png(0, 900, noise=5), tiny.png(5), tiny.png(6)]
    assert [each.id for each in client.predict(parts).predictions] == [None] * 3
    version = client.change_settings(keep="rejects", wait=True).version
    client.predict(parts, record=False)
    assert client.predictions().total == 0

    answers = client.predict(parts, names=["a", "b", "c"], explain=True).predictions
    assert [(each.verdict, bool(each.id)) for each in answers] == [("pass", False), *[("reject", True)] * 2]
    kept = client.predictions().predictions
    assert [(each.name, each.version) for each in kept] == [("c", version), ("b", version)]
    assert kept[1].model_dump().items() >= (answers[1].model_dump() | {"examples": None}).items()
    assert client.prediction_image(kept[1].id)[16:24] == parts[1][16:24]  # its width and height

    asked = client.predict(parts[:1], keep=True).predictions[0].id
    pages = [client.predictions(**each) for each in ({"verdict": "pass"}, {"since": kept[0].time}, {"label": "none"})]
    assert [[each.id for each in page.predictions] for page in pages] == [[asked], [asked, kept[0].id], []]
    page = client.predictions(verdict="reject", label=kept[1].label, until=kept[0].time)
    assert ([each.name for each in page.predictions], page.next_offset) == (["b"], None)
    assert client.predictions(offset=1, limit=1).next_offset == 2

    client.feedback([kept[0].id], ["dent"], wait=True)
    assert [each.given_label for each in client.predictions().predictions] == [None, "dent", None]
    until(lambda: sum(each.predictions for each in client.counts()) == 4)
    (hour,) = client.counts(kept[1].time, kept[1].time + 1e-3, step=31 * 86_400)
    assert (hour.passes, hour.rejects) == (2, 2)
    with pytest.raises(ServerError, match="ask for less"):
        client.counts(since=0)
    client.change_settings(keep="unsure", wait=True)
    answers = client.predict(parts).predictions
    assert [bool(each.id) for each in answers] == [each.unknown for each in answers]


def test_unsure_keeps_what_has_no_sure_label(model):
    client = model(keep="unsure")
    answers = client.predict([tiny.png(1, 900, noise=5), tiny.png(9)]).predictions
    assert [(each.sure_label, bool(each.id)) for each in answers] == [("k1", False), (None, True)]


def test_names_stay_text_in_the_csv_and_the_events(model, server, tmp_path):
    client, images = model(keep="all"), [tiny.png(1, seed) for seed in range(len(NAMES))]
    client.rename("k1", "-k1", wait=True)
    start, request = client.predictions().last_event_id, {"Idempotency-Key": "once"}
    files = [("images", (name, image)) for name, image in zip(NAMES, images, strict=True)]
    answers = [server.http.post(f"{client.path}/predict", files=files, headers=request).json() for _ in range(2)]
    kept = client.predictions().predictions[::-1]
    assert [[each["id"] for each in answer["predictions"]] for answer in answers] == [[each.id for each in kept]] * 2
    assert [each.name[:3] for each in kept] == ["<im", "=HY", " +1", "two", "a\ufffdb", "grö"]

    assert [each.data["name"] for each in first(len(NAMES), client, start)] == [each.name for each in kept]
    client.export_predictions(tmp_path / "all.csv")
    text = (tmp_path / "all.csv").read_text(encoding="utf-8-sig")
    rows = [*csv.DictReader(io.StringIO(text))][::-1]
    assert len(text.splitlines()) == 1 + len(NAMES)
    assert [row["name"] for row in rows] == [
        f"'{each.name}" if at in (1, 2) else each.name for at, each in enumerate(kept)
    ]
    assert {row["label"] for row in rows} == {"'-k1"}


def test_a_name_is_kept_as_it_was_given(model, server):
    client, names = model(keep="all"), ['12" pipe.png', r"C:\line\1.png", "sent as JSON"]
    client.predict([tiny.png(1)] * 2, names=names[:2])
    body = {"images": [base64.b64encode(tiny.png(1)).decode()], "names": names[2:]}
    server.http.post(f"{client.path}/predict", json=body).raise_for_status()
    assert [each.name for each in client.predictions().predictions] == names[::-1]


def test_the_csv_has_every_row_once(model, tmp_path):
    client = model(keep="all")
    ids = [each.id for _ in range(5) for each in client.predict([tiny.png(1)] * 201).predictions]
    client.export_predictions(tmp_path / "all.csv", label="k1")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ids[::-1]


def test_an_erase_leaves_no_picture_and_no_name(model, server):
    client, file, other = model(keep="all"), tiny.png(2, 4321), tiny.png(2, 4322)
    start = client.predictions().last_event_id
    ids = [each.id for each in client.predict([file, file, other], names=["jane-1", "jane-2", "john"]).predictions]
    client.learn([other], ["k2"], ["chosen"], crops=[(0, 0, 0.5, 0.5)], wait=True)

    def stored():
        with contextlib.suppress(FileNotFoundError):  # a file was replaced meanwhile
            content = b"".join(path.read_bytes() for path in server.data_dir.rglob("*") if path.is_file())
            return [each in content for each in (file, b"jane-", other, b"john")]

    until(lambda: stored() == [True] * 4)
    assert client.erase(ids[:1], wait=True).warnings == []
    assert [each.name for each in client.predictions().predictions] == ["john"]
    until(lambda: stored() == [False, False, True, True])
    gap, kept = first(2, client, start)
    assert (gap.event, gap.data, kept.data["id"]) == ("gap", {"reason": "gone", "count": 2}, ids[2])


def test_events_resume_and_a_listener_that_reads_nothing_holds_up_nobody(model, server):
    client = model(keep="all")
    start = client.predictions().last_event_id
    with socket.create_connection(("127.0.0.1", server.port)) as idle:
        idle.sendall(f"GET {client.path}/events?after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

        async def listen():
            listener = AsyncClient(server.url, model=client.path.removeprefix("/models/"))
            async with listener, contextlib.aclosing(listener.events(start)) as heard:
                asking = asyncio.create_task(listener.predict([tiny.png(9, seed) for seed in range(16)]))
                return [await anext(heard) for _ in range(17)], await asking

        heard, answer = asyncio.run(listen())
    assert [each.data["id"] for each in heard[:16]] == [each.id for each in answer.predictions]
    assert (heard[16].event, heard[16].data["drifted"]) == ("drift", True)

    version = client.rename("k0", "zero", wait=True).version
    text = server.http.get(f"{client.path}/events?follow=false", headers={"Last-Event-ID": heard[16].id}).text
    fields = dict(line.split(": ", 1) for line in text.split("\n\n")[1].split("\n"))
    assert (fields["event"], json.loads(fields["data"])["version"], text.count("event:")) == ("update", version, 1)
    lost, again = first(2, client, f"{heard[16].id}999")
    assert (lost.event, lost.data["reason"], again.id) == ("gap", "lost", fields["id"])
    assert server.http.get("/events?after=yesterday").status_code == 422


def test_the_oldest_go_for_room_or_age_and_the_gap_is_told(make_node):
    node = make_node(held_bytes=3 * max(len(nodes.png(seed)) for seed in range(9)), record_days=2).start()
    kept, sweeper = node.model.store.record, Sweeper(node.model.store)
    node.learn(["a"], seeds=[1])
    rows = [nodes.recorded(node, seed) for seed in (0, 1, 2)]
    sweep(node, sweeper)
    assert sweeper._stored["folder"].keys() == {nodes.digest(1)}  # its memory does not grow with the record
    rows += [nodes.recorded(node, 3, age=3600), nodes.recorded(node, 4, age=7200)]  # the clock steps back
    sweep(node, sweeper)
    assert [each.name for each in kept.page(EVERY, 0, 9)[0]] == ["2.png", "3.png", "4.png"]
    assert node.stored() == {*map(nodes.digest, (1, 2, 3, 4))}
    (gap,) = kept.gaps(0, math.inf)
    assert (gap.reason, gap.count, gap.until) == ("room", 2, pytest.approx(rows[1].time, abs=1e-3))
    assert kept.gaps(rows[2].time + 1, math.inf) == []

    kept.drop([each.id for each in rows])
    old = [
        nodes.recorded(node, seed, age=days * 86_400, why=why) for seed, days, why in ((5, 3, "set"), (6, 1.5, "asked"))
    ]
    young = nodes.recorded(node, 7, age=1.5 * 86_400)
    assert kept.find([each.id for each in old]) == [None, None]
    sweep(node, sweeper)
    assert (kept.page(EVERY, 0, 9)[1], node.stored()) == (1, {nodes.digest(1), nodes.digest(7)})
    assert [(each.reason, each.count) for each in kept.gaps(0, young.time)] == [("age", 1)]
    node.send(Erase((young.id,)))
    left = {key.decode().rpartition(":")[2] for key in node.model.log.client.scan_iter("*:record:*")}
    assert left - {"released"} == {"gaps", "totals"}
    assert set(node.model.log.client.hvals(node.model.log.key("record:totals"))) == {b"0"}


def test_a_replica_that_comes_later_sees_the_pictures(make_node):
    node = make_node().start()
    sweeper, row = Sweeper(node.model.store), nodes.recorded(node, 1)
    sweep(node, sweeper)
    replica = make_node(role="api").open()
    sweep(node, sweeper)
    assert replica.model.store.images.read(row.image.digest) == nodes.png(1)
    node.send(Erase((row.id,)))
    sweep(node, sweeper)
    assert node.stored() == set()


def test_erasing_a_sample_takes_the_predictions_of_its_file(make_node):
    node = make_node().start()
    rows = [nodes.recorded(node, seed) for seed in (1, 2, 3)]
    entry, _, files = node.batch(["a", "a"], ["whole", "cut"], seeds=[1, 2])
    cut = record.KeptImage(nodes.digest(2), len(nodes.png(2)), crop=(0, 0, 0.5, 0.5))
    node.send(
        type(entry)(**vars(entry) | {"images": (entry.images[0], cut), "files": [entry.files[0], cut.file]}),
        files=files,
    )
    node.send(Erase(("whole", "cut")))
    assert [bool(each) for each in node.model.store.record.find([each.id for each in rows])] == [False, False, True]


def test_what_could_not_be_kept_is_told_once_redis_is_back(make_node):
    node = make_node().start()
    notes, start = node.model.notes, events.newest(node.model.log)
    notes.miss(2)
    with mock.patch.object(node.model.log.client, "eval", side_effect=OSError), pytest.raises(OSError):
        notes.tell(None)
    notes.miss(3)
    notes.tell(None)
    assert [(each.reason, each.count) for each in node.model.store.record.gaps(0, time.time() + 1)] == [
        ("unrecorded", 5)
    ]
    assert [each.event for each in events.after(node.model.log, start, 0)] == ["gap"]


def test_a_restore_neither_starts_nor_stops_the_record(make_node):
    node = make_node().start()
    node.learn(["a"])
    for before, after in (("asked", "all"), ("all", "asked")):
        for change in (TakeSnapshot(before, 9), Configure({"keep": after}), Restore(before)):
            node.send(change)
        assert node.model.current.serving.predictor.config.keep == after
