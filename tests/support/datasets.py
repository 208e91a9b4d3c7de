"""Small data sets on disk."""

import io
import tarfile
import zipfile

import numpy as np
from PIL import Image

from streamalign_data import DataSet, Reading


def photo(seed=0, form="JPEG", size=(48, 32), **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def pixels_of(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def contents(files):
    """Files by name. Given only names, each holds its own."""
    named = files if isinstance(files, dict) else {name: name for name in files.split()}
    return {
        name: each.encode(errors="surrogateescape") if isinstance(each, str) else each for name, each in named.items()
    }


def write(root, files):
    for name, content in contents(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def pack(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents(files).items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])) as archive:
        for name, content in contents(files).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def opened(source, **options):
    return DataSet(source, Reading(**options))


def taught(source, **options):
    """The images of each class that `learn` would send."""
    return opened(source, **options).to_teach().classes
