import json
import re
import signal
import subprocess
import sys

import pytest

from tests.support import tiny
from tests.support.processes import COMMAND, command, environment, free_port, until, write_config


@pytest.fixture(scope="module")
def server(make_shared_server):
    return make_shared_server(max_images=8).start()


def test_learn_goes_past_unreadable_files_and_a_rerun_learns_only_what_is_new(server, tmp_path):
    photos = tiny.write_classes(tmp_path / "photos", range(3))
    (photos / "k1/torn.JPG").write_bytes(tiny.png(1)[:300])
    (photos / "k2").rename(photos / "[bold]k2")
    first = command("learn", photos, "--url", server.url)
    assert (first.returncode, "torn.JPG" in first.stderr) == (0, True)
    assert "Learned 30 images" in first.stdout
    assert "1 could not be used" in first.stdout

    (photos / "k0/0.png").write_bytes(tiny.png(0, 500))
    second = command("learn", photos.rename(tmp_path / "moved"), "--url", server.url, "--batch-size", 3, "--seed", 5)
    assert re.search("Learned 1 images.*29 were learned before", second.stdout)

    (tmp_path / "ask.png").write_bytes(tiny.png(2, 900))
    assert "[bold]k2" in command("predict", tmp_path / "ask.png", "--url", server.url).stdout
    mixed = command("predict", tmp_path / "moved/k1", "--url", server.url, "--json")
    assert (mixed.returncode, [each["label"] for each in json.loads(mixed.stdout)]) == (1, ["k1"] * 10)
    assert "31 samples in 3 classes" in command("status", "--url", server.url).stdout


def test_an_interrupted_learn_teaches_nothing_twice(server, tmp_path):
    photos, before = tiny.write_classes(tmp_path / "photos", range(4, 6), 40), server.client.model()
    arguments = ["learn", str(photos), "--url", server.url, "--batch-size", "2"]
    with subprocess.Popen([*COMMAND, *arguments], env=environment()) as process:
        until(lambda: server.client.model().accepted_version > before.accepted_version + 3)
        server.process.send_signal(signal.SIGSTOP)  # so that the kill falls between a request and its reply
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.kill()
        finally:
            server.process.send_signal(signal.SIGCONT)
    assert command(*arguments).returncode == 0
    assert server.client.model().samples == before.samples + 80


def test_eval_holds_out_a_test_split_and_draws_a_plot(bundle_dir, tmp_path):
    data, config = (
        tiny.write_classes(tmp_path / "data", count=25),
        write_config(tmp_path / "c.toml", learning=tiny.LEARNING),
    )
    options = ["--bundle", bundle_dir, "--config", config, "--cache-dir", tmp_path / "cache", "--batch-size", 4]
    result = command("eval", data, *options, "--seeds", "1,2", "--json", "--plot", tmp_path / "curve.png")
    figures = json.loads(result.stdout)
    assert (figures["train"], figures["test"], len(figures["runs"][1]["curve"])) == (80, 20, 10)
    assert figures["a_last"] == pytest.approx(sum(figures["recall"].values()) / 4)
    assert figures["a_last"] >= 90
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "cache", *(tmp_path / "cache").iterdir())} == {0}
    assert (tmp_path / "curve.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.parametrize(
    ("arguments", "config", "words"),
    [
        (["serve", "--host", "0.0.0.0"], {}, "--allow-no-keys"),
        (["serve"], {"learning": {"alpah": 1}}, "did you mean 'alpha'"),
        (["eval", "."], {"learning": {"adapter": "prompt"}}, "'lora', 'full' or 'dualprompt'"),
    ],
)
def test_bad_settings_get_one_line(arguments, config, words, tmp_path):
    result = command(*arguments, "--config", write_config(tmp_path / "c.toml", **config))
    assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (1, 1, True), result.stderr


def test_no_server_gets_one_line():
    result = command("status", "--url", f"http://me:SECRET@127.0.0.1:{free_port()}")
    assert "SECRET" not in result.stderr
    assert (result.returncode, result.stderr.count("\n"), "streamalign serve" in result.stderr) == (1, 1, True)


def test_help_and_the_client_import_no_torch():
    code = "import sys, streamalign_cli.main, streamalign_client; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
