"""What the name of a file says about it. A name is a path with `/`, relative to a tree of files."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable

IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".pgm", ".ppm", ".pbm", ".pnm"),
)
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
JSON = (".json", ".jsonl", ".ndjson")
MANIFESTS = (".csv", ".tsv", ".parquet", *JSON)

_SYSTEM = re.compile(
    r"thumbs\.db|desktop\.ini|__macosx|@eadir|\$recycle\.bin|recycler|[#@](recycle|snapshot|recently-snapshot)"
    r"|system volume information|lost\+found",
    re.IGNORECASE,
)
_CONTAINER = re.compile(
    r"((all|my|raw|rgb|jpeg|labell?ed)[ _-]?)?(images?|imgs?|photos|pictures|pics|frames|files|data|data[ _-]?sets?)"
    r"|rgb",
    re.IGNORECASE,
)
_MASKS = re.compile(r"ground[ _-]?truths?|masks?|gt|labels|annotations|segmentations?", re.IGNORECASE)
# `trash` and `recycle` are classes of waste.
_UNLABELED = re.compile(
    r"[\W_]*((no|not|un)[ _-]?(label(s|l?ed)?|annotated|sorted|classified)|to[ _-]?(label|annotate|sort|delete)"
    r"|deleted|discarded|recycle[ _-]bin)([ _-](items|files|images|photos))?[\W_]*|_trash",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_SHOWN = 3


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def without_query(name: str) -> str:
    """The query of a URL is no part of its file's name, and often holds a signature."""
    return name.partition("?")[0] if name.startswith(("http://", "https://")) else name


def without_secrets(text: str) -> str:
    """Each URL in the text loses its password, and its query, which often holds a signature."""
    return re.sub(r"(?<=://)(?:[^/\s]*@|[^/:\s]*:(?!\d+/)\S*@)?([^?\s]*)(?:\?[^\s']*)?", r"\1", text)


def ends(name: str, suffixes: tuple[str, ...]) -> bool:
    return without_query(name).lower().endswith(suffixes)


def is_hidden(part: str) -> bool:
    return part.startswith(".") or bool(_SYSTEM.fullmatch(part))


def is_container(folder: str) -> bool:
    """A name such as `images`, which says nothing of what they show."""
    return bool(_CONTAINER.fullmatch(folder))


def is_masks(folder: str) -> bool:
    return bool(_MASKS.fullmatch(folder))


def is_unlabeled(folder: str) -> bool:
    return bool(_UNLABELED.fullmatch(folder))


def nested(parts: Iterable[str]) -> str:
    """A label with its parents."""
    return " > ".join(part.strip() for part in parts)


def stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def words(part: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", part))]


def to_blob(name: str) -> bytes:
    """For SQLite, whose text cannot hold a name that is not UTF-8. Blobs sort folder by folder."""
    return name.replace("/", "\1").encode(errors="surrogatepass")


def from_blob(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass").replace("\1", "/")


def some(names: Iterable[str]) -> str:
    """A few of them, for a message."""
    ordered = sorted(set(names))
    return ", ".join(map(repr, ordered[:_SHOWN])) + (", …" if len(ordered) > _SHOWN else "")
