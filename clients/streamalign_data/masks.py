"""Masks that lie beside their photos."""

import io
import posixpath
import re
from collections.abc import Iterator

from streamalign_data import names
from streamalign_data.errors import ReadError
from streamalign_data.listing import Listing
from streamalign_data.notes import Notes
from streamalign_data.trees import Tree

_MARK = re.compile(r"[ _.-](mask|gt|label|seg|segmentation|anno|annotation)(_\d+)?$|^(mask|gt)[_-]", re.IGNORECASE)
_LOSSLESS = (".png", ".gif", ".pbm", ".pgm", ".bmp", ".tif", ".tiff")  # the likelier mask of two files comes first
_LOOKED_AT = 8  # files of each folder
_FEW_COLOURS, _FLAT_SHARE = 8, 0.9


def without_masks(listing: Listing, notes: Notes) -> Iterator[str]:
    """A mask is named after its photo: with a mark such as `_mask`, or the same but for its extension."""
    looks: dict[str, list[bool]] = {}
    doubtful, example = 0, ""
    for name in listing.of_kind("image"):
        folder, stem = posixpath.dirname(name), names.stem(name)
        plain = _MARK.sub("", stem)
        is_marked = plain != stem and listing.with_stem(posixpath.join(folder, plain), "image")
        if is_marked and (names.ends(name, _LOSSLESS) or _is_flat(listing.tree, name)):
            notes.pass_over("masks (--keep-masks takes them)", name)
            continue
        twins = sorted(listing.with_stem(posixpath.join(folder, stem), "image"), key=_rank)
        if len(twins) > 1 and name == twins[0] and names.ends(name, _LOSSLESS):
            seen = looks.setdefault(folder, [])
            if len(seen) < _LOOKED_AT or not all(seen):  # opening every mask would take as long as the upload
                seen[_LOOKED_AT:] = [_is_flat(listing.tree, name)]
            if seen[-1]:
                notes.pass_over("masks (--keep-masks takes them)", name)
                continue
            doubtful, example = doubtful + 1, name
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
    from PIL import Image

    try:
        with Image.open(io.BytesIO(tree.read(name))) as image:
            small = image.resize((64, 64), Image.Resampling.NEAREST)
        colours = small.convert("I" if small.mode.startswith("I") else "RGB").getcolors(64 * 64) or []
    except Exception:  # Pillow's decoders raise many types on damaged files
        return True
    return sum(sorted(count for count, _ in colours)[-_FEW_COLOURS:]) >= _FLAT_SHARE * 64 * 64
