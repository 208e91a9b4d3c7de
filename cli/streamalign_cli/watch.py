"""`watch`: predictions for frames as they come."""

import contextlib
import json
import logging
import math
import signal
import time
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Key, ModelName, Url, connect

if TYPE_CHECKING:
    from streamalign_cli.frames import Video
    from streamalign_client import Item
    from streamalign_data import Loaded

commands = typer.Typer()
logger = logging.getLogger(__name__)
_PAUSE_SECONDS, _IDLE_FACTOR = 0.25, 4


@commands.command()
def watch(
    source: Annotated[
        str, typer.Argument(help="A folder, a video file, a camera's number or device, or a stream's URL.")
    ],
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    every: Annotated[int, typer.Option(min=1, help="Take only every Nth frame.")] = 1,
    changed: Annotated[bool, typer.Option("--changed", help="Take only frames that differ from the last.")] = False,
    top_k: Annotated[int, typer.Option(min=1)] = 5,
    keep: Annotated[bool, typer.Option("--keep", help="Hold the images on the server for feedback.")] = False,
) -> None:
    """Classify frames as they come, and print a line of JSON for each."""
    from streamalign_cli import batches
    from streamalign_client import ClientError, Predictions

    video = None
    if not Path(source).is_dir():
        if not find_spec("av"):
            raise ClientError("a video needs the `video` extra; install it with: pip install '.[video]'")
        from streamalign_cli.frames import Picker, Video

        video = Video(source, Picker(every, changed))
    elif every > 1 or changed:
        raise ClientError("--every and --changed are for video; each file of a folder is classified")
    with connect(url, key, retry_seconds=30, model=model) as client:
        limits, count = client.model().limits, 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def ask(batch: batches.Batch) -> Predictions:
        contents, names = [each.content for each in batch], [each.item.name for each in batch]
        return client.predict(contents, top_k=top_k, keep=keep, names=names)

    with contextlib.suppress(KeyboardInterrupt), connect(url, key, math.inf, model=model) as client:
        for images, places in _frames(video) if video else _files(source, limits):
            for batch, answer in batches.send(batches.group(images, 32, limits), ask, _skip, 1):
                for (item, *_), each in zip(batch, answer.predictions, strict=True):
                    place = places.get(item) or {"path": item.location}
                    line = {"name": item.name, **place, "version": answer.version, **each.model_dump(exclude_none=True)}
                    print(json.dumps(line | {"verdict": each.verdict}), flush=True)
                    count += 1
                for warning in answer.warnings:
                    logger.warning("In the batch from %s: %s", batch[0].item.name, warning)
    dropped = f"; dropped {video.dropped} that came too fast" if video and video.dropped else ""
    logger.warning("Classified %d %s%s", count, "frames" if video else "files", dropped)


def _frames(video: "Video") -> Iterator[tuple[Iterable["Loaded"], dict["Item", dict[str, Any]]]]:
    """Each lot of frames, with their places in the video."""
    from streamalign_data import Item, Loaded

    for frames in video.batches():
        items = {Item(Path(f"{Path(video.name).name}#{frame.number}"), ""): frame for frame in frames}
        yield (
            [Loaded(item, frame.as_file()) for item, frame in items.items()],
            {
                item: {"frame": frame.number, "seconds": frame.picture.time, "dropped": video.dropped}
                for item, frame in items.items()
            },
        )


def _files(folder: str, limits: dict[str, int]) -> Iterator[tuple[Iterable["Loaded"], dict["Item", dict[str, Any]]]]:
    from streamalign_cli import batches
    from streamalign_data import Arrivals, ReadError, Reading, read_unlabeled

    arrivals, said = Arrivals(), ""
    while True:
        now, items = time.monotonic(), None
        try:
            items = list(read_unlabeled(folder, Reading(), quietly=True))
        except ReadError as error:  # a share may be away, or a subfolder removed while it is listed
            if str(error) != said:
                logger.warning("Waiting, since %s", said := str(error))
        if items is not None:
            arrivals.look(items, now)
        pause = max(_PAUSE_SECONDS, _IDLE_FACTOR * (time.monotonic() - now))
        if items and arrivals.are_waiting(now):
            yield batches.load(arrivals.take(items, now), limits, _skip), {}
        time.sleep(pause)


def _skip(item: "Item", reason: str) -> None:
    logger.warning("Skipping %s: %s", terminal.plain(item.location), reason)
