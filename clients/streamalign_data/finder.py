"""Where the images of a manifest are."""

import functools
import posixpath
from collections.abc import Collection

from streamalign_data import names, uploads
from streamalign_data.errors import ReadError
from streamalign_data.listing import Listing
from streamalign_data.options import Reading
from streamalign_data.trees import Tree

# A manifest may be a stranger's, and fsspec has protocols that open shells and local files.
_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf", "http", "https", "memory")
_TRIES = 20


class Finder:
    """Paths start at the manifest's folder. If its images are not there, the usual places nearby are tried."""

    def __init__(self, tree: Tree, manifest: str | None, listing: Listing | None = None) -> None:
        """Without a manifest, `tree` is where the user says that the images are."""
        self.tree, self._listing, self._tries = tree, listing, _TRIES
        self.all_paths: Collection[str] = ()  # of a manifest that is read whole
        self._suffixes = [*names.IMAGES, *(suffix.upper() for suffix in names.IMAGES)]
        folder, stem = posixpath.dirname(manifest or ""), names.stem(manifest or "")
        own = dict.fromkeys(filter(None, (stem, stem.rpartition("_")[2])))  # instances_train2017 goes with train2017
        nearby = ["images", "data", *own, *(f"{name}_images" for name in own), *(f"images/{name}" for name in own)]
        places = ["", *nearby, *(f"../{name}" for name in nearby if manifest)]
        self._places = [posixpath.join(folder, place) for place in places]

    @property
    def listing(self) -> Listing:
        self._listing = self._listing or Listing(self.tree, Reading())
        return self._listing

    def exists(self, path: str) -> bool:
        name = self.name(path)
        return names.is_url(name) or self.tree.exists(name)

    def name(self, path: str) -> str:
        if uploads.is_served(path) and not self.tree.exists(path):
            return self._uploads.find(path)
        if names.is_url(path):
            if path.partition("://")[0] not in _STORES:
                raise ReadError(f"{path!r} is not a path or a URL of {', '.join(_STORES)}")
            return path
        path = path.replace("\\", "/")
        if len(self._places) > 1 and self._tries:  # the first image that is found settles the place for all
            self._tries -= 1
            found = next((each for each in self._places if self.tree.exists(self._whole(each, path))), None)
            self._places = self._places if found is None else [found]
        return self._whole(self._places[0], path)

    @functools.cached_property
    def _uploads(self) -> uploads.Uploads:
        return uploads.Uploads(self.listing, self.all_paths)

    def _whole(self, place: str, path: str) -> str:
        """Some formats leave out the extension."""
        name = posixpath.join(posixpath.normpath(place), path).removeprefix("./")
        if names.ends(name, names.IMAGES) or self.tree.exists(name):
            return name
        if suffix := next((each for each in self._suffixes if self.tree.exists(name + each)), ""):
            self._suffixes.sort(key=suffix.__ne__)
        return name + suffix
