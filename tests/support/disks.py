"""A small real file system, to fill."""

import contextlib
import os
import shutil
import subprocess


class SmallDisk:
    """Mounting it needs root."""

    def __init__(self, path, megabytes):
        path.mkdir(parents=True)
        self.path, self._ballast = path, path / "ballast"
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path]
        self.is_mounted = not subprocess.run(command, capture_output=True).returncode

    def fill(self, left=0):
        """Until so many bytes are free, whatever others write or remove meanwhile."""
        assert self.is_mounted
        with self._ballast.open("ab") as file:
            while (room := shutil.disk_usage(self.path).free - left) > 0:
                with contextlib.suppress(OSError):
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, room)

    def make_room(self):
        self._ballast.unlink()

    def close(self):
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)
