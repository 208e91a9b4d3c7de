"""What earlier releases stored opens, whole."""

import contextlib
import json
import tarfile
from pathlib import Path

import pytest

from streamalign import Bundle, Learner
from streamalign_client import Client
from tests.formats import write
from tests.support.processes import Server, command, until


def assert_answers(found, expected):
    assert [each.label for each in found] == [each["label"] for each in expected["predictions"]]
    confidences = [each["confidence"] for each in expected["predictions"]]
    assert [each.confidence for each in found] == pytest.approx(confidences, abs=5e-3)


@pytest.mark.parametrize("fixture", sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_format_opens(fixture, tmp_path):
    with tarfile.open(fixture) as archive:
        archive.extractall(tmp_path, filter="data")
    expected, images = json.loads((tmp_path / "expected.json").read_bytes()), sorted((tmp_path / "probes").iterdir())
    probes, last_batch, labels = images[:12], images[12:], ["k0", "k1", "k2", "k3"] * 4

    assert len(Learner(Bundle.load(tmp_path / "bundle")).learn(last_batch, labels).new_classes) == 4
    assert_answers(Learner.load(tmp_path / "export.safetensors", device="cpu").predict(probes), expected["exported"])
    assert_answers(Learner.load(tmp_path / "mixed.safetensors", device="cpu").predict(probes), expected["mixed"])
    if stored := expected.get("rehearsing"):
        rehearsing = Learner.load(tmp_path / "rehearsing.safetensors", device="cpu")
        assert_answers(rehearsing.predict(probes), stored)
        assert len(rehearsing._state.rehearsed) == stored["kept"] > 0
    rebuilt = command("rebuild", "--from", tmp_path / "data", "--data-dir", tmp_path / "rebuilt")
    assert f"Relearned {sum(each['samples'] for each in expected['classes'])} samples" in rebuilt.stdout, rebuilt.stderr
    with contextlib.closing(Server(tmp_path, device="cpu", forked=True, record_days=36_500)) as server:
        client = server.start().client
        if kept := expected.get("record"):
            assert write.record(client) == kept
        assert_answers(client.predict(probes).predictions, expected["served"])
        assert [each.model_dump(include={"label", "samples", "aliases"}) for each in client.classes()] == expected[
            "classes"
        ]
        if more := expected.get("since format 2"):
            assert json.loads(json.dumps(write.since_format_2(server))) == more
            with Client(server.url, model=write.NAMED) as named:
                found = named.predict(probes).predictions
                stored = expected["named"]["predictions"]
                assert [(each.label, each.verdict) for each in found] == [
                    (each["label"], each["verdict"]) for each in stored
                ]
                if "regions" in stored[0]:  # format 2's scores were of another method
                    assert_answers(found, expected["named"])
                    scores = [each["defect_score"] for each in stored]
                    assert [each.defect_score for each in found] == pytest.approx(scores, rel=0.02)
        if stored := expected.get("relearned"):
            with Client(server.url, model=write.RELEARNED) as relearned:
                assert write.relearned(relearned) == stored
                relearned.restore("before", wait=True)
                assert relearned.model().learning["region"] is None
        if stored := expected.get("reading"):
            with Client(server.url, model=write.READING) as reading:
                assert write.reading(reading) == stored
            with Client(server.url, model=write.HALFWAY) as halfway:
                model = until(lambda: not (found := halfway.model()).relearning and found)
                assert [model.learning["image_size"], model.samples] == expected["halfway"]
        repeat = client.learn(last_batch, labels, idempotency_key="last")
        assert (repeat.duplicate, repeat.version) == (True, expected["served"]["version"])
        client.restore("kept", wait=True)
        assert_answers(client.predict(probes).predictions, expected.get("restored", expected["exported"]))


def test_a_damaged_archive_of_an_earlier_format_is_set_aside_and_costs_no_label(make_node, format_1):
    archive, expected = format_1 / "data/archive.sqlite", json.loads((format_1 / "expected.json").read_bytes())
    archive.with_name("archive.sqlite-wal").unlink()
    archive.write_bytes(damaged := b"no database" * 1000)
    node = make_node(data_dir=format_1 / "data", redis_url=None, bundle=None)
    node.learning = {}
    assert node.start().counts() == {each["label"]: each["samples"] for each in expected["classes"]}
    assert [path.read_bytes() for path in node.data_dir.glob("archive.sqlite.*.damaged")] == [damaged]
