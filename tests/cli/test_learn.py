import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from typer.testing import CliRunner

from streamalign_cli.main import app
from streamalign_client import Client, read_labeled
from tests.support import tiny
from tests.support.datasets import pack, photo, pixels_of, write
from tests.support.processes import COMMAND, command, environment, is_gone, until


@pytest.fixture(scope="module")
def server(make_shared_server):
    return make_shared_server().start()


class Pupil:
    """A model of its own on the shared server."""

    def __init__(self, server, name, caplog, **learning):
        self._caplog = caplog
        server.client.create_model(name, tiny.LEARNING | {"method": "memory"} | learning)
        self.flags, self.client = ["--url", server.url, "--model", name], Client(server.url, model=name)

    def run(self, *arguments):
        """In this process, which spares an interpreter's start."""
        self._caplog.clear()
        result = CliRunner().invoke(app, [*map(str, arguments), *self.flags], catch_exceptions=False)
        self.warnings = self._caplog.text
        assert result.exit_code == 0, result.output + self.warnings
        return result

    def learn(self, source, *flags):
        result = self.run("learn", source, "--json", *flags)
        return {
            name: count
            for name, count in json.loads(result.stdout).items()
            if count and name not in ("version", "disputed")
        }

    def classes(self):
        return {each.label: each.samples for each in self.client.classes() if each.samples}

    def samples(self):
        """Oldest first."""
        return [each.model_dump() for each in reversed(self.client.samples().samples)]


@pytest.fixture
def make_pupil(server, request, caplog):
    with contextlib.ExitStack() as stack:

        def make(**learning):
            pupil = Pupil(server, hashlib.sha256(request.node.name.encode()).hexdigest()[:12], caplog, **learning)
            stack.enter_context(pupil.client)
            return pupil

        yield make


@pytest.fixture
def pupil(make_pupil):
    return make_pupil()


@pytest.mark.parametrize("name", ["learn", "eval", "score"])
def test_a_dry_run_needs_no_server(tmp_path, name):
    data = pack(tmp_path / "a.zip", "set/Training/cat/a.jpg set/Training/cat/b.png set/Testing/dog/c.jpg")
    result = command(name, data, "--dry-run", "--json", "--exclude", "*.png", env={"STREAMALIGN_URL": "nowhere"})
    assert json.loads(result.stdout)["classes"] == ({"dog": 1} if name == "score" else {"cat": 1})


def test_a_dry_run_names_missing_files(tmp_path):
    write(tmp_path, {"m.csv": "path,label\na.jpg,cat\nb.jpg,\x1b[2Jdog\n", "a.jpg": ""})
    result = command("learn", tmp_path / "m.csv", "--dry-run")
    assert ("1 images are missing" in result.stderr, "\\x1b[2Jdog" in result.stdout) == (True, True)


def test_moving_a_file_corrects_its_label(pupil, tmp_path):
    photos = tiny.write_classes(tmp_path / "photos", range(2), 4)
    write(photos, {"k0/astray.png": tiny.png(1, 50), "k0/copy.png": tiny.png(0, 0)})
    assert pupil.learn(photos) == {"learned": 9, "copies": 1}
    assert "astray.png" in {each["name"] for each in pupil.samples()}

    shutil.copy(photos / "k0/astray.png", photos / "k1/renamed.png")
    assert pupil.learn(photos, "--no-shuffle") == {"known": 9, "copies": 1, "doubled": 1}
    assert all(words in pupil.warnings for words in ("two labels", "k0/astray.png", "k1/renamed.png"))

    (photos / "k0/astray.png").unlink()
    assert pupil.learn(photos) == {"learned": 1, "corrected": 1, "known": 8, "copies": 1}
    assert pupil.classes() == {"k0": 4, "k1": 5}
    assert pupil.learn(shutil.make_archive(tmp_path / "packed", "gztar", photos)) == {"known": 9, "copies": 1}
    assert pupil.learn(photos, "--again") == {"known": 9, "copies": 1}
    assert pupil.classes() == {"k0": 4, "k1": 5}


def test_corrections_hold_until_again(pupil, tmp_path):
    photos = tiny.write_classes(tmp_path / "photos", range(2), 4)
    write(tmp_path, {"m.csv": "path,label,sample_id\nphotos/k2/0.png,k2,mine", "photos/k2/0.png": tiny.png(2)})
    pupil.learn(tmp_path / "m.csv")
    pupil.learn(photos, "--exclude", "k2")
    erased, relabeled = (each["id"] for each in pupil.samples() if each["name"] == "1.png")
    pupil.run("erase", erased, "mine")
    pupil.run("samples", "relabel", "k3", relabeled)
    corrected = {"k0": 3, "k1": 3, "k3": 1}
    assert (pupil.learn(photos), pupil.classes()) == ({"known": 6, "withheld": 3}, corrected)
    assert all(words in pupil.warnings for words in ("k0/1.png", "k1/1.png", "--again"))
    assert (pupil.learn(tmp_path / "m.csv"), pupil.classes()) == ({"withheld": 1}, corrected)
    assert pupil.learn(tmp_path / "m.csv", "--again") == {"learned": 1}
    assert pupil.learn(photos, "--again") == {"learned": 2, "corrected": 1, "known": 7}
    assert pupil.classes() == {"k0": 4, "k1": 4, "k2": 1}


def test_feedback_and_learn_make_one_sample(pupil, tmp_path):
    photos = tiny.write_classes(tmp_path / "photos", range(2), 2)
    pupil.learn(photos, "--include", "0.png")
    (held,) = json.loads(pupil.run("predict", photos / "k1/1.png", "--keep", "--json").stdout)
    pupil.run("feedback", "k1", held["id"])
    assert (pupil.learn(photos), pupil.classes()) == ({"learned": 1, "known": 3}, {"k0": 2, "k1": 2})
    pupil.run("erase", held["id"])
    assert (pupil.learn(photos), pupil.classes()) == ({"known": 3, "withheld": 1}, {"k0": 2, "k1": 1})


def test_the_server_cuts_a_box_out_of_a_deep_image(make_pupil, tmp_path):
    pupil, frame = make_pupil(white_level=4095), np.zeros((32, 64, 3), np.uint16)
    frame[:, 32:] = 2048
    boxes = [{"image_id": 1, "category_id": kind, "bbox": [32 * kind, 0, 32, 32]} for kind in (0, 1)]
    kinds = [{"id": 0, "name": "black"}, {"id": 1, "name": "grey"}]
    coco = {"images": [{"id": 1, "file_name": "a.png"}], "categories": kinds, "annotations": boxes}
    write(tmp_path, {"coco.json": json.dumps(coco), "a.png": imagecodecs.png_encode(frame)})
    pupil.learn(tmp_path / "coco.json")
    shown = {each["label"]: pixels_of(pupil.client.sample_image(each["id"], full=True)) for each in pupil.samples()}
    assert {label: (each.shape[:2], each.mean()) for label, each in shown.items()} == {
        "black": ((32, 32), 0),
        "grey": ((32, 32), 128),
    }
    assert json.loads(pupil.run("score", tmp_path / "coco.json", "--keep-taught", "--json").stdout)["accuracy"] == 100
    held = pupil.client.predict([tmp_path / "a.png"], crops=[(0.5, 0, 1, 1)], keep=True).predictions[0]
    assert pupil.client.feedback([held.id], ["grey"], wait=True).skipped == [0]


def test_a_rerun_sends_what_a_delete_or_a_restore_took_and_not_what_was_retracted(pupil, tmp_path):
    photos, client = tiny.write_classes(tmp_path / "photos", range(3), 4), pupil.client
    client.snapshot("empty", wait=True)
    pupil.learn(photos, "--batch-size", 3)
    client.retract(client.model().version, wait=True)
    assert pupil.learn(photos) == {"known": 9, "withheld": 3}
    assert pupil.learn(photos, "--again") == {"known": 9, "learned": 3}
    for change, lost in (
        (lambda: client.delete("k1", wait=True), 4),
        (lambda: client.restore("empty", wait=True), 12),
    ):
        change()
        assert pupil.learn(photos)["learned"] == lost
        assert pupil.classes() == {"k0": 4, "k1": 4, "k2": 4}
    client.rename("k2", "kept", wait=True)
    assert pupil.learn(photos) == {"known": 12}


def test_boxes_are_learned_once_and_a_manifest_keeps_its_ids(pupil, tmp_path):
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [x, 0, 16, 16]} for x in (0, 16, 500)]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "bolt"}],
        "annotations": boxes,
    }
    write(tmp_path, {"coco.json": json.dumps(coco), "a.jpg": photo(), "m.csv": "path,label,sample_id\na.jpg,tray,t1"})
    assert pupil.learn(tmp_path / "coco.json") == {"learned": 2, "unreadable": 1}
    assert pupil.learn(tmp_path / "coco.json") == {"known": 2, "unreadable": 1}
    pupil.learn(tmp_path / "m.csv")
    assert [pupil.samples()[-1][field] for field in ("id", "name")] == ["t1", "a.jpg"]


def test_a_file_is_sent_again_if_the_server_lacks_its_image(pupil, server, tmp_path):
    photos = tiny.write_classes(tmp_path / "photos", range(2), 2, first=700)
    pupil.learn(photos)
    digest = hashlib.sha256((photos / "k0/700.png").read_bytes()).hexdigest()
    (kept,) = server.data_dir.rglob(f"*{digest[2:]}*")
    kept.unlink()
    assert (pupil.learn(photos), pupil.classes()) == ({"known": 4, "resent": 1}, {"k0": 2, "k1": 2})
    assert (kept.exists(), pupil.learn(photos)) == (True, {"known": 4})


def test_a_bad_label_costs_only_its_image(pupil, tmp_path):
    write(tmp_path, {"m.csv": "path,label\na.jpg,cat\nb.jpg,d\x07g", "a.jpg": photo(1), "b.jpg": photo(2)})
    assert pupil.learn(tmp_path / "m.csv") == {"learned": 1, "unreadable": 1}
    assert "control character" in pupil.warnings


def test_without_a_shuffle_batches_arrive_in_order(pupil, tmp_path):
    """The first file is slow to decode, so any other request in flight would overtake it."""
    files = {f"k{n % 2}/{n:02}.png": tiny.png(n % 2, n) for n in range(12)}
    write(tmp_path, files | {"k0/00.png": photo(form="PNG", size=(2000, 2000))})
    pupil.learn(tmp_path, "--no-shuffle", "--batch-size", 1)
    assert [f"{each['label']}/{each['name']}" for each in pupil.samples()] == sorted(files)


def test_an_inspection_model_gets_its_frames_in_order(make_pupil, tmp_path):
    pupil = make_pupil(good=["k0"])
    pupil.learn(tiny.write_classes(tmp_path, range(2), 6), "--batch-size", 1)
    assert [(each["label"], each["name"]) for each in pupil.samples()] == [
        (f"k{kind}", f"{n}.png") for n in range(6) for kind in range(2)
    ]


def learn_as_released(client, folder, arrives=True, confirms=True):
    """One batch without sample ids, in a journal as earlier releases wrote it."""
    items, key = read_labeled(folder), hashlib.sha256(bytes(folder)).hexdigest()
    name = hashlib.sha256(client.model().model_id.encode()).hexdigest()[:16]
    path = Path(os.environ["XDG_STATE_HOME"], "streamalign", f"{name}.sqlite")
    path.parent.mkdir(parents=True, exist_ok=True)
    paths, labels = [item.path for item in items], [item.label for item in items]
    version = arrives and client.learn(paths, labels, idempotency_key=key, wait=True).version
    with contextlib.closing(sqlite3.connect(path)) as journal, journal:
        journal.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS batches (key TEXT PRIMARY KEY, version INTEGER);
            CREATE TABLE IF NOT EXISTS files (fingerprint BLOB, key TEXT, position INTEGER, path BLOB, label TEXT,
                                              sample_id TEXT, PRIMARY KEY (key, position));""")
        journal.execute("INSERT INTO batches VALUES (?, ?)", (key, version if confirms else None))
        for at, item in enumerate(items):
            digest = hashlib.sha256(ascii((item.path.name, item.label, None)).encode() + item.path.read_bytes())
            row = digest.digest()[:16], key, at, bytes(item.path), item.label
            journal.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, NULL)", row)
    return version


def test_an_old_journal_is_checked_against_the_server_once(pupil, tmp_path):
    client = pupil.client

    def lot(number, **state):
        folder = tiny.write_classes(tmp_path / f"photos/lot{number}", range(2), 2, 10 * number)
        return learn_as_released(client, folder, **state)

    def rerun():
        return pupil.learn(tmp_path / "photos", "--label-level", 2).get("learned", 0), pupil.classes()

    lot(0)
    client.snapshot("first", wait=True)
    lot(1)
    client.restore("first", wait=True)
    client.retract(lot(2), wait=True)
    lot(3, confirms=False)
    lot(4, arrives=False, confirms=False)
    assert rerun() == (4, {"k0": 8, "k1": 8})  # what the restore took, and not what was retracted
    assert sorted(path.suffix for path in (tmp_path / "state/streamalign").iterdir()) == [".learned", ".migrated"]
    assert rerun() == (0, {"k0": 8, "k1": 8})
    client.delete("k1", wait=True)
    assert rerun()[0] == 8  # the retract still holds


def test_memory_does_not_grow_with_the_upload(pupil, tmp_path):
    padding = os.urandom(1 << 20)  # after the image's end, so that the server has little to decode
    for number in range(160):
        write(tmp_path / "photos", {f"k0/{number:03}.png": tiny.png(0, number) + padding})
    code = "import tracemalloc as t, streamalign_cli.main as m, streamalign_cli.teaching\nt.start()\n"
    code += "try: m.main()\nfinally: print(t.get_traced_memory()[1])"
    arguments = ["learn", tmp_path / "photos", *pupil.flags, "--batch-size", "4"]
    result = subprocess.run([sys.executable, "-c", code, *arguments], env=environment(), capture_output=True, text=True)
    shutil.rmtree(tmp_path / "photos")
    assert pupil.classes() == {"k0": 160}, result.stderr
    assert int(result.stdout.split()[-1]) < 70 << 20


@contextlib.contextmanager
def watching(folder, server):
    with (folder.parent / "watch.log").open("a") as log:
        arguments = [*COMMAND, "learn", folder, "--watch", "--url", server.url]
        with subprocess.Popen(arguments, env=environment(), stdout=log, stderr=log) as process:
            try:
                yield process
            finally:
                process.kill()


def test_watch_waits_for_whole_files_and_outlasts_restarts(server, tmp_path):
    """The last test of this server, since it loses the log."""
    (folder := tmp_path / "incoming").mkdir()
    slow = tiny.png(0, 7)

    def has(**counts):
        until(lambda: {each.label: each.samples for each in server.client.classes() if each.label in counts} == counts)

    with watching(folder, server):
        write(folder, {"k0/slow.png": slow[:-6], "k0/0.png": tiny.png(0), "k0/astray.png": tiny.png(1, 9)})
        has(k0=2)  # a decoder would take the unfinished file, and then the whole one as another
        write(folder, {"k0/slow.png": slow, "k1/0.png": tiny.png(1)})
        (folder / "k0/astray.png").rename(folder / "k1/astray.png")
        has(k0=2, k1=2)
        server.client.erase([hashlib.sha256(tiny.png(0)).hexdigest()[:32]], wait=True)
        (folder / "k0/0.png").touch()
        until(lambda: "1 stay out" in (tmp_path / "watch.log").read_text())
    write(folder, {"k1/1.png": tiny.png(1, 1)})
    with watching(folder, server) as process:
        has(k0=1, k1=3)
        server.kill()
        until(lambda: all(map(is_gone, server.descendants)))
        shutil.rmtree(server.data_dir / "redis")
        write(folder, {"k2/0.png": tiny.png(2)})
        server.start(new_log=True)
        has(k1=3, k2=1)  # whether the erase in k0 outlives the log depends on the last checkpoint
        process.terminate()
        assert process.wait(30) == 0
    assert "Traceback" not in (tmp_path / "watch.log").read_text()


def test_watch_refuses_an_archive(tmp_path):
    result = command("learn", pack(tmp_path / "a.zip", "cat/a.jpg"), "--watch")
    assert (result.returncode, "not archives" in result.stderr) == (1, True)


def test_masks_become_marks_that_a_correction_outlasts_and_score_counts(make_pupil, tmp_path):
    pupil, data = make_pupil(good=["k0"]), tiny.write_classes(tmp_path / "data", [0], 24)
    tiny.write_classes(data, [5], 2)
    assert pupil.learn(data) == {"learned": 26}
    for seed in range(2):
        (data / f"k5/{seed}_mask.png").write_bytes(tiny.encoded(np.tri(32, dtype=bool)))
    assert pupil.learn(data) == {"known": 2 + 24, "remarked": 2}
    first, second = pupil.client.samples(label="k5").samples
    assert [list(mark) for mark in first.marks + second.marks] == [["mask"]] * 2
    pupil.client.mark([first.id], [[]], wait=True)
    assert pupil.learn(data) == {"known": 26}
    assert pupil.client.samples(label="k5").samples[0].marks == []
    for seed in range(2):
        (data / f"k5/{seed}_mask.png").write_bytes(tiny.encoded(~np.tri(32, dtype=bool)))
    assert pupil.learn(data) == {"known": 2 + 24, "remarked": 2}
    one, other = (each.marks for each in pupil.client.samples(label="k5").samples)
    assert [] != one == other != second.marks
    drawn, file = [{"box": [0.1, 0.2, 0.5, 0.6]}], data / "k5/0.png"
    pupil.client.learn([file], ["k5"], marks=[drawn], wait=True)
    assert pupil.learn(data) == {"known": 26}
    assert drawn in [each.marks for each in pupil.client.samples(label="k5").samples]
    scored = json.loads(pupil.run("score", data, "--keep-taught", "--json").stdout)
    assert scored["basis"]["defects_found"]["of"] == 2
    assert "false regions" in pupil.run("score", data, "--keep-taught").stdout
