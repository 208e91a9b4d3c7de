import threading

import pytest

from streamalign_cli import batches
from streamalign_client import Item
from streamalign_data.arrivals import QUIET_SECONDS, UNFINISHED_SECONDS, Arrivals
from tests.support.datasets import photo, write


def test_jobs_run_side_by_side_and_their_results_keep_their_order():
    second_is_done, drawn = threading.Event(), []

    def work(job):
        assert job != 0 or second_is_done.wait(30)
        if job == 1:
            second_is_done.set()
        return job

    results = batches.in_flight(work, (drawn.append(job) or job for job in range(100)), count=3)
    assert (next(results), len(drawn)) == (0, 4)
    assert list(results) == list(range(1, 100))


def test_heavy_jobs_run_alone():
    drawn = []
    results = batches.in_flight(str, (drawn.append(job) or job for job in range(9)), weigh=lambda _: 50 << 20)
    assert (next(results), len(drawn)) == ("0", 2)
    results.close()


def test_batches_fit_the_limits_and_leave_out_what_cannot(tmp_path):
    write(tmp_path, {"a": bytes(3000), "b": bytes(3000), "huge": bytes(20_000), "c": b"", "d": b"", "e": b""})
    items, skipped = [Item(tmp_path / name, "") for name in ("a", "b", "huge", "gone", "c", "d", "e")], {}
    answers = batches.answered(
        items,
        lambda batch: "".join(each.item.name for each in batch),
        {"max_images": 2, "max_body_bytes": 10_000},
        lambda item, reason: skipped.update({item.name: reason}),
    )
    assert [answer for _, answer in answers] == ["a", "bc", "de"]
    assert skipped == {"huge": "it is over the server's limit of 10,000 bytes", "gone": "No such file or directory"}


@pytest.mark.parametrize(
    ("content", "wait"),
    [
        (photo(), QUIET_SECONDS),
        (photo(form="BMP"), QUIET_SECONDS),
        (photo()[:-100] + bytes(100), UNFINISHED_SECONDS),
        (photo(form="PNG")[:-4], UNFINISHED_SECONDS),
        (bytes(500), UNFINISHED_SECONDS),
        *((photo(form=form), QUIET_SECONDS) for form in ("TIFF", "WEBP")),
        *((photo(form=form)[:-200] + bytes(200), UNFINISHED_SECONDS) for form in ("BMP", "TIFF", "WEBP")),
        *((photo(form=form)[:-2], UNFINISHED_SECONDS) for form in ("BMP", "WEBP")),
    ],
    ids=lambda value: f"{value[:2].hex()} {len(value)}" if isinstance(value, bytes) else None,
)
def test_a_watched_file_is_taken_once_it_is_whole(tmp_path, content, wait):
    arrivals, items = Arrivals(), [Item(write(tmp_path, {"a": content[:50]}) / "a", "cat")]

    def taken(now):
        arrivals.look(items, now)
        return len(list(arrivals.take(items, now)))

    assert taken(0) == 0
    write(tmp_path, {"a": content})
    assert [taken(100 + seconds) for seconds in (0, wait - 0.5, wait, wait + 100)] == [0, 0, 1, 0]
