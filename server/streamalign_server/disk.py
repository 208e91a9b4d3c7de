"""Whether a disk has room. A write that would fill it is refused beforehand, since Redis dies of a failed one."""

import errno
import shutil
import tempfile
from pathlib import Path

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
# For what must work while the disk is full. Only Linux has such a folder.
IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else "/tmp"
_LEFT_FOR_REDIS = 4 << 20
_MOST_LEFT_BY_IMAGES, _SHARE_LEFT_BY_IMAGES = 512 << 20, 0.05


class FullError(OSError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"No space left on the disk of {folder}; make room there")
        self.errno = errno.ENOSPC


def require_room(folder: Path, size: int = 0, for_images: bool = False) -> None:
    """Images leave room for a checkpoint, so that one can still erase and delete on a disk that they have filled."""
    total, _, free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
    left = min(_MOST_LEFT_BY_IMAGES, _SHARE_LEFT_BY_IMAGES * total) if for_images else 0
    if total and free < size + left + _LEFT_FOR_REDIS:  # some network file systems give no size
        raise FullError(folder)


def ensure_temporary_folder() -> None:
    """Importing torch asks for one, and Python finds none where it cannot write a test file."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        tempfile.tempdir = IN_MEMORY


def has_room(folder: Path, tries: bool = False) -> bool:
    """A quota, or a lack of inodes, shows only to one who `tries` to write."""
    try:
        require_room(folder)
        if tries:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(bytes(_LEFT_FOR_REDIS // 4))
    except OSError as error:
        return error.errno not in NO_SPACE
    return True
