"""The files behind the addresses at which Label Studio serves them. A namesake never stands in for a missing one."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from streamalign_data import names
from streamalign_data.errors import ReadError
from streamalign_data.listing import Listing

_ADDRESS = re.compile(
    r"(?:https?://[^/]+)?/(?:(?:data/|storage-data/uploaded/?\?filepath=)upload/(?:\d+/)?(?P<upload>.+)"
    r"|data/local-files/?\?d=(?P<local>.+))"
)
_RANDOM_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def is_served(address: str) -> bool:
    return bool(_ADDRESS.fullmatch(unquote(address)))


class Uploads:
    """`addresses` are those of all tasks, since a file that fits several of them is proof of none."""

    def __init__(self, listing: Listing, addresses: Iterable[str]) -> None:
        self._root = posixpath.abspath(listing.tree.location())
        self._files, self._wanted = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
        for name in listing.of_kind("image", "excluded"):
            self._files[_as_uploaded(name)].append(name)
        self._folders: set[str] = set()
        for path, is_upload in map(_path, filter(is_served, addresses)):
            self._wanted[_as_uploaded(path)].add(path)
            self._folders |= set() if is_upload else {posixpath.dirname(path)}

    def find(self, address: str) -> str:
        """The file's name, or else the path that it had."""
        path, is_upload = _path(address)
        key, base = _as_uploaded(path), posixpath.basename(path)
        found = [name for name in self._files[key] if posixpath.basename(name) == base]
        has_rivals = bool(self._wanted[key] - {path})
        if not is_upload:
            found = [name for name in found if self._is_its_folder(path, name, has_rivals)]
            best = max((self._overlap(path, name) for name in found), default=0)
            found = [name for name in found if self._overlap(path, name) == best]
        elif not found and not has_rivals:  # the original, from before it was uploaded
            found = [name for name in self._files[key] if not _RANDOM_PREFIX.match(posixpath.basename(name))]
        if len(found) > 1:
            raise ReadError(f"{path!r} could be {names.some(found)}; give the folder of its uploads as --images")
        return found[0] if found else path

    def _is_its_folder(self, path: str, name: str, has_rivals: bool) -> bool:
        wanted, folder = posixpath.dirname(path), posixpath.dirname(name)
        fit = self._overlap(wanted, folder)
        closest_other = max((self._overlap(other, folder) for other in self._folders - {wanted}), default=0)
        is_gathered = not wanted or all(names.is_container(part) for part in folder.split("/") if part)
        return fit > closest_other or (fit == closest_other and not has_rivals and (fit > 0 or is_gathered))

    def _overlap(self, path: str, name: str) -> int:
        """How many parts at their ends are the same."""
        ends = [each.strip("/").split("/")[::-1] for each in (path, f"{self._root}/{name}")]
        return len(posixpath.commonprefix(ends))


def _path(address: str) -> tuple[str, bool]:
    served = _ADDRESS.fullmatch(unquote(address))
    assert served
    return (served["upload"] or served["local"]).replace("\\", "/"), bool(served["upload"])


def _as_uploaded(path: str) -> str:
    """An upload gets eight random digits before its name, underscores for spaces, and loses other punctuation."""
    return re.sub(r"[^-\w.]", "", _RANDOM_PREFIX.sub("", posixpath.basename(path)).strip().replace(" ", "_"))
