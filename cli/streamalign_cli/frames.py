"""Frames of a video file, a camera or a network stream."""

import io
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from streamalign_client import ReadError
from streamalign_data import without_secrets

logger = logging.getLogger(__name__)

_AT_ONCE = 16  # frames in a request, and so the most that a live source has waiting
_TIMEOUT_SECONDS, _RECONNECT_SECONDS = 10, 1
# FFmpeg would wait for 20 frames to guess their rate, which takes a slow camera longer than the timeout.
_STREAM_OPTIONS = {"rtsp_flags": "prefer_tcp", "fpsprobesize": "0"}
_CELLS, _CHANGE = 64, 8  # a frame has changed if one of 64×64 cells differs by more than 8 of 255 levels


class Frame(NamedTuple):
    number: int  # from 0, counting those that were not picked
    picture: av.VideoFrame

    def as_file(self) -> bytes:
        image = self.picture.to_image()  # type: ignore[no-untyped-call]
        image.rotate(self.picture.rotation, expand=True).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return file.getvalue()


@dataclass
class Picker:
    """Takes every Nth frame, and of those perhaps only each that differs from the last one taken."""

    every: int
    only_changed: bool
    seen: int = 0
    _last: "np.typing.NDArray[np.int16] | None" = None

    def pick(self, pictures: Iterator[av.VideoFrame]) -> Iterator[Frame]:
        for picture in pictures:
            self.seen += 1
            if (self.seen - 1) % self.every == 0 and (not self.only_changed or self._has_changed(picture)):
                yield Frame(self.seen - 1, picture)

    def _has_changed(self, picture: av.VideoFrame) -> bool:
        cells = picture.reformat(_CELLS, _CELLS, "rgb24", interpolation="AREA").to_ndarray().astype(np.int16)
        if self._last is not None and np.abs(cells - self._last).max() <= _CHANGE:
            return False
        self._last = cells
        return True


class Video:
    """A file gives every frame that is picked. A live source cannot wait, so its oldest frames are dropped."""

    def __init__(self, source: str, picker: Picker) -> None:
        self.name, self.dropped = without_secrets(source), 0
        self._source, self._picker = source, picker
        self._is_camera = source.isdecimal() or source.startswith("/dev/video")
        self._waiting: deque[Frame] = deque()
        self._arrived = threading.Condition()
        self._failure: Exception | None = None

    def batches(self) -> Iterator[list[Frame]]:
        try:
            container = self._open()
            is_recorded = container.duration is not None and self._source.startswith(("http://", "https://"))
            if is_recorded or Path(self._source).is_file():
                yield from self._recorded(container)
                return
        except av.FFmpegError as error:  # its own text would show the URL's password
            raise ReadError(f"cannot read {self.name} as a video: {error.strerror}") from None
        threading.Thread(target=self._follow, args=(container,), daemon=True).start()
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._waiting or self._failure)
                if self._failure:
                    raise self._failure
                batch = list(self._waiting)
                self._waiting.clear()
            yield batch

    def _open(self) -> "av.container.InputContainer":
        if self._is_camera:
            kind = "avfoundation" if sys.platform == "darwin" else "v4l2"
            device = f"/dev/video{self._source}" if kind == "v4l2" and self._source.isdecimal() else self._source
            container = av.open(device, format=kind)
        elif "://" in self._source:
            container = av.open(self._source, options=_STREAM_OPTIONS, timeout=_TIMEOUT_SECONDS)
        else:
            container = av.open(str(Path(self._source).absolute()))  # a name such as 10:30.mp4 is no protocol
        if not container.streams.video:
            container.close()
            raise ReadError(f"{self.name} has no video")
        return container

    def _recorded(self, container: "av.container.InputContainer") -> Iterator[list[Frame]]:
        batch: list[Frame] = []
        with container:
            try:
                for frame in self._picker.pick(container.decode(video=0)):
                    batch.append(frame)
                    if len(batch) == _AT_ONCE:
                        yield batch
                        batch = []
            except av.FFmpegError:
                yield batch  # what came before the damage
                raise
        yield batch

    def _follow(self, container: "av.container.InputContainer | None") -> None:
        while True:
            was_open, reason = container is not None, "it ended"
            try:
                with container or self._open() as opened:
                    if not was_open:
                        logger.warning("%s is back", self.name)
                    was_open = True
                    for frame in self._picker.pick(opened.decode(video=0)):
                        self._offer(frame)
            except (av.FFmpegError, ReadError) as error:
                reason = getattr(error, "strerror", None) or str(error)
            except Exception as error:
                with self._arrived:
                    self._failure = error
                    self._arrived.notify()
                return
            if was_open:
                logger.warning("Lost %s (%s); connecting again", self.name, reason)
            container = None
            time.sleep(_RECONNECT_SECONDS)

    def _offer(self, frame: Frame) -> None:
        with self._arrived:
            if len(self._waiting) == _AT_ONCE:
                self._waiting.popleft()
                self.dropped += 1
            self._waiting.append(frame)
            self._arrived.notify()
