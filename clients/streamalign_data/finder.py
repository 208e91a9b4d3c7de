"""Where the images of a manifest are."""

import functools
import posixpath
import re
from urllib.parse import unquote

from streamalign_data import names
from streamalign_data.errors import ReadError
from streamalign_data.listing import Listing
from streamalign_data.options import Reading
from streamalign_data.trees import Tree

# A manifest may be a stranger's, and fsspec has protocols that open shells and local files.
_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf", "http", "https", "memory")
_LABEL_STUDIO = re.compile(
    r"(?:https?://[^/]+)?/data/(?:upload/(?:\d+/)?(?P<upload>.+)|local-files/?\?d=(?P<local>.+))"
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_TRIES = 20


class Finder:
    """Paths start at the manifest's folder. If its images are not there, the usual places nearby are tried."""

    def __init__(self, tree: Tree, manifest: str | None) -> None:
        """Without a manifest, `tree` is where the user says that the images are."""
        self.tree, self._tries = tree, _TRIES
        folder, stem = posixpath.dirname(manifest or ""), names.stem(manifest or "")
        own = dict.fromkeys(filter(None, (stem, stem.rpartition("_")[2])))  # instances_train2017 goes with train2017
        nearby = ["images", "data", *own, *(f"{name}_images" for name in own), *(f"images/{name}" for name in own)]
        places = ["", *nearby, *(f"../{name}" for name in nearby if manifest)]
        self._places = [posixpath.join(folder, place) for place in places]

    def exists(self, path: str) -> bool:
        name = self.name(path)
        return names.is_url(name) or self.tree.exists(name)

    def name(self, path: str) -> str:
        if (served := _LABEL_STUDIO.fullmatch(path)) and not self.tree.exists(path):
            return self._search(unquote(served["upload"] or served["local"]))
        if names.is_url(path):
            if path.partition("://")[0] not in _STORES:
                raise ReadError(f"{path!r} is not a path or a URL of {', '.join(_STORES)}")
            return path
        path = path.replace("\\", "/")
        if len(self._places) > 1 and self._tries:  # the first image that is found settles the place for all
            self._tries -= 1
            found = next((each for each in self._places if self.tree.exists(_joined(each, path))), None)
            self._places = self._places if found is None else [found]
        return _joined(self._places[0], path)

    @functools.cached_property
    def _listing(self) -> Listing:
        return Listing(self.tree, Reading())

    def _search(self, path: str) -> str:
        """Label Studio names a file as it serves it, and puts eight random digits before the name of an upload."""
        base = posixpath.basename(path)
        found = self._listing.called(base) or self._listing.called(_UPLOAD_PREFIX.sub("", base))
        fits = {name: len(posixpath.commonprefix([name.split("/")[::-1], path.split("/")[::-1]])) for name in found}
        best = [name for name in found if fits[name] == max(fits.values())]
        if len(best) > 1:
            raise ReadError(f"{path!r} could be {names.some(best)}; give the folder of its uploads as --images")
        return best[0] if best else _joined(self._places[0], path)


def _joined(place: str, path: str) -> str:
    return posixpath.join(posixpath.normpath(place), path).removeprefix("./")
