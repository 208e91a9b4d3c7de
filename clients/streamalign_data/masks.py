"""Masks and depth maps that lie beside their photos."""

import io
import posixpath
import re
from collections.abc import Iterator

from PIL import Image

from streamalign_data import names
from streamalign_data.errors import ReadError
from streamalign_data.listing import Listing
from streamalign_data.notes import Notes
from streamalign_data.trees import Tree

MASK = "masks as samples (inspection reads them as marks, and --keep-masks as images)"
DEPTH_MAP = "depth maps (--keep-masks takes them)"
_TWIN = "twin"
_MARK = re.compile(r"[ _.-](mask|gt|label|seg|segmentation|anno|annotation)(_\d+)?$|^(mask|gt)[_-]", re.IGNORECASE)
_DEPTH = re.compile(r"[ _.-](depth|xyz|disparity)$|^depth[_-]", re.IGNORECASE)
_COLOUR_WORDS = ("rgb", "RGB", "color", "Color", "colour", "img", "image")
_LOSSLESS = (".png", ".gif", ".pbm", ".pgm", ".bmp", ".tif", ".tiff")  # the likelier mask of two files comes first
_LOOKED_AT = 8  # files of each folder
_FEW_COLOURS, _FLAT_SHARE = 8, 0.9


class Beside:
    """A mask is named after its photo: with a mark such as `_mask`, or the same but for its extension."""

    def __init__(self, listing: Listing, kinds: tuple[str, ...] = ("image",)) -> None:
        self._listing, self._kinds = listing, kinds
        self._looks: dict[str, list[bool]] = {}

    def kind(self, name: str) -> str | None:
        """MASK, DEPTH_MAP, a twin that looks like a photo, or None."""
        folder, stem, tree = posixpath.dirname(name), names.stem(name), self._listing.tree
        if self._has_photo(folder, stem, _DEPTH):
            return DEPTH_MAP
        if self._has_photo(folder, stem, _MARK) and (names.ends(name, _LOSSLESS) or _is_flat(tree, name)):
            return MASK
        twins = sorted(self._listing.with_stem(posixpath.join(folder, stem), *self._kinds), key=_rank)
        if len(twins) < 2 or name != twins[0] or not names.ends(name, _LOSSLESS):
            return None
        seen = self._looks.setdefault(folder, [])
        if len(seen) < _LOOKED_AT or not all(seen):  # opening every mask would take as long as the upload
            seen[_LOOKED_AT:] = [_is_flat(tree, name)]
        return MASK if seen[-1] else _TWIN

    def _has_photo(self, folder: str, stem: str, mark: re.Pattern[str]) -> bool:
        """`1_depth` goes with `1`, and with `1_rgb`."""
        if not (found := mark.search(stem)):
            return False
        words = (re.sub(r"[a-zA-Z]+(_\d+)?", word, found[0]) for word in _COLOUR_WORDS)
        stems = (stem[: found.start()] + word + stem[found.end() :] for word in ("", *words))
        return any(self._listing.with_stem(posixpath.join(folder, each), "image", "excluded") for each in stems)


def unmarked(stem: str) -> list[str]:
    """What the name of a mask's photo may be."""
    plain = _MARK.sub("", stem)
    return [stem, plain, *(f"{plain}_{word}" for word in _COLOUR_WORDS if plain != stem)]


def without_masks(listing: Listing, notes: Notes) -> Iterator[str]:
    beside, doubtful, example = Beside(listing), 0, ""
    for name in listing.of_kind("image"):
        if (kind := beside.kind(name)) == _TWIN:
            doubtful, example = doubtful + 1, name
        elif kind:
            notes.pass_over(kind, name)
            continue
        yield name
    if doubtful and 2 * doubtful == listing.counts["image"]:
        raise ReadError(
            f"every image in {listing.tree.location()} has a twin, such as {example}, that may be a mask or a copy; "
            f"pass --exclude '*{posixpath.splitext(example)[1]}', or --keep-masks to take both"
        )
    if doubtful:
        notes.say(f"Taking files such as {example} as photos, though each is named like another; see --exclude")


def _rank(name: str) -> int:
    return next((at for at, suffix in enumerate(_LOSSLESS) if names.ends(name, (suffix,))), len(_LOSSLESS))


def _is_flat(tree: Tree, name: str) -> bool:
    """A few colours fill a mask, even one with soft edges. What cannot be opened is no loss."""
    try:
        with Image.open(io.BytesIO(tree.read(name))) as image:
            small = image.resize((64, 64), Image.Resampling.NEAREST)
        colours = small.convert("I" if small.mode.startswith("I") else "RGB").getcolors(64 * 64) or []
    except Exception:  # Pillow's decoders raise many types on damaged files
        return True
    return sum(sorted(count for count, _ in colours)[-_FEW_COLOURS:]) >= _FLAT_SHARE * 64 * 64
