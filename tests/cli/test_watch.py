import contextlib
import io
import itertools
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from PIL import Image

from streamalign_cli.frames import Frame, Picker, Video
from tests.support import tiny
from tests.support.datasets import pixels_of, write
from tests.support.processes import COMMAND, command, environment, free_port, until


@pytest.fixture(scope="module")
def server(make_shared_server):
    server = make_shared_server({"method": "memory"}).start()
    server.client.learn(*tiny.batch(0, range(3), 24), wait=True)
    return server


def film(kinds, form="mpegts"):
    """A frame of each of these classes."""
    with av.open(file := io.BytesIO(), "w", format=form) as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=64, options={"qmax": "2"})
        for kind in kinds:
            picture = Image.open(io.BytesIO(tiny.png(kind, 900))).convert("RGB").resize((64, 64))
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return file.getvalue()


@contextlib.contextmanager
def watching(source, server, folder):
    """Gives the process, and a function that gives its lines so far."""
    out, log = folder / "out.jsonl", folder / "log.txt"
    with out.open("w") as stdout, log.open("w") as stderr:
        arguments = [*COMMAND, "watch", source, "--url", server.url]
        with subprocess.Popen(arguments, env=environment(), stdout=stdout, stderr=stderr) as process:
            try:
                yield process, lambda: [json.loads(line) for line in out.read_text().split("\n")[:-1]]
                process.terminate()
                assert process.wait(30) == 0, log.read_text()
            finally:
                process.kill()


def test_a_video_file_gives_a_line_for_each_frame_that_is_picked(server, tmp_path):
    kinds = [0] * 8 + [1] * 8 + [2] * 4
    write(tmp_path, {"10:30.mp4": film(kinds, "mp4")})
    for flags, frames in (([], range(20)), (["--every", 7], [0, 7, 14]), (["--changed"], [0, 8, 16])):
        result = command("watch", tmp_path / "10:30.mp4", "--url", server.url, *flags)
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        assert [(each["frame"], each["seconds"], each["label"]) for each in lines] == [
            (number, pytest.approx(number / 10), f"k{kinds[number]}") for number in frames
        ], result.stderr
    assert (result.returncode, lines[1]["name"], lines[1]["dropped"]) == (0, "10:30.mp4#8", 0)


def test_noise_is_no_change_and_a_small_spot_is_one():
    random, spot = np.random.default_rng(0), np.zeros((480, 640, 3))
    spot[100:112, 200:212] = 60
    noisy = (128 + random.normal(0, 6, spot.shape) + spot * has_spot for has_spot in (0, 0, 0, 1, 1))
    pictures = (av.VideoFrame.from_ndarray(each.astype(np.uint8)) for each in noisy)
    frames = list(Picker(1, only_changed=True).pick(pictures))
    assert [frame.number for frame in frames] == [0, 3]
    assert pixels_of(Frame.as_file(frames[1]))[100:112, 200:212].mean() == pytest.approx(188, abs=3)


def test_a_stream_drops_what_a_stalled_server_cannot_take_and_is_connected_again(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as camera:
        camera.settimeout(60)
        with watching(f"tcp://me:SECRET@127.0.0.1:{camera.getsockname()[1]}", server, tmp_path) as (_, lines):
            with camera.accept()[0] as first:
                server.process.send_signal(signal.SIGSTOP)
                try:
                    first.sendall(film([0] * 100))
                    first.close()
                    second = camera.accept()[0]  # so it has read all of the first
                finally:
                    server.process.send_signal(signal.SIGCONT)
            until(lambda: lines() and lines()[-1]["frame"] == 99)
            before = lines()
            with second:
                second.sendall(film([1] * 5))
            until(lambda: lines()[-1]["frame"] == 104)
    assert (len(before) <= 32, len(before) + before[-1]["dropped"]) == (True, 100)
    assert [each["label"] for each in lines()[-6:]] == ["k0"] + ["k1"] * 5
    log = (tmp_path / "log.txt").read_text()
    assert (f"dropped {before[-1]['dropped']}" in log, "SECRET" in log + str(lines())) == (True, False)


def test_a_folder_gives_each_file_once_it_is_whole(server, tmp_path):
    folder, slow = write(tmp_path / "line", {"a.png": tiny.png(0, 900)}), tiny.png(2, 900)
    with watching(folder, server, tmp_path) as (_, lines):
        write(folder, {"slow.png": slow[:-6], "day2/b.png": tiny.png(1, 900), "torn.gif": "GIF89a"})
        until(lambda: len(lines()) == 2)
        write(folder, {"slow.png": slow})
        until(lambda: len(lines()) == 3)
    assert [(each["name"], each["label"]) for each in lines()] == [("a.png", "k0"), ("b.png", "k1"), ("slow.png", "k2")]
    assert (tmp_path / "log.txt").read_text().count("Skipping") == 1


def test_a_source_that_cannot_be_opened_gets_one_line(server, tmp_path):
    for source in (write(tmp_path, "a.mp4") / "a.mp4", f"rtsp://me:SECRET@127.0.0.1:{free_port()}/line?key=SECRET"):
        result = command("watch", source, "--url", server.url)
        assert (result.returncode, result.stderr.count("\n"), "SECRET" in result.stderr) == (1, 1, False)


def test_a_slow_camera_is_read_from_its_first_frames():
    with av.open(file := io.BytesIO(), "w", format="mpegts") as container:
        stream = container.add_stream("libx264", rate=1, width=64, height=64, options={"tune": "zerolatency"})
        for noise in np.random.default_rng(0).integers(256, size=(6, 64, 64, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise)))
    with socket.create_server(("127.0.0.1", 0)) as camera, ThreadPoolExecutor() as pool:
        opening = pool.submit(Video(f"tcp://127.0.0.1:{camera.getsockname()[1]}", Picker(1, False))._open)
        with camera.accept()[0] as connection:
            connection.sendall(file.getvalue())
            with opening.result() as opened:
                frames = opened.decode(video=0)
                next(frames)
                connection.sendall(file.getvalue())
                assert len([*itertools.islice(frames, 7)]) == 7
