"""A bundle: the encoder θ*, its preprocessing, and the geometry of its features."""

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import Tensor

from streamalign import storage
from streamalign.encoder.load import Encoder, EncoderSpec, load_pretrained
from streamalign.encoder.text import TEXT_SOURCE
from streamalign.errors import ConfigError, StorageError

DEFAULT_NAME = "small"
NAMES = ("small", "base", "siglip")
# The package holds a named bundle's manifest and prior. Its weights are a pinned revision of a hub repository.
_NAMED_FOLDER = Path(__file__).with_name("bundles")
MANIFEST, _ENCODER, _PRIOR = "bundle.json", "encoder.safetensors", "prior.safetensors"


@dataclass(frozen=True)
class Prior:
    mean: Tensor  # μ̄ [d]
    between: Tensor  # Σ_pre [d, d], the covariance of the cluster means
    within: Tensor  # W_pre [d, d], pooled over the clusters

    @property
    def spread(self) -> float:
        """The mean squared distance of an image from its cluster's mean, by which near-copies are told."""
        return float(self.within.trace())


class Manifest(BaseModel):
    format: int = storage.FORMAT
    id: str
    encoder: EncoderSpec
    prep: dict[str, Any]

    @property
    def reads_text(self) -> bool:
        """Meta-epochs would move the image tower away from the text tower."""
        return self.encoder.source == TEXT_SOURCE and not self.prep.get("meta_epochs")


@dataclass(frozen=True, repr=False)
class Bundle:
    """What `streamalign prep` writes and a learner starts from."""

    manifest: Manifest
    encoder: Encoder
    prior: Prior

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Bundle":
        """Open a folder from `prep`, or a bundle by its name."""
        folder = Path(folder)
        if _is_name(folder):
            return cls.named(folder.name)
        return cls(read_manifest(folder), _read(Encoder, folder / _ENCODER), _read(Prior, folder / _PRIOR))

    @classmethod
    def default(cls) -> "Bundle":
        """DINOv2-small at 168 px. The weights come from the Hugging Face hub or its cache."""
        return cls.named(DEFAULT_NAME)

    @classmethod
    def named(cls, name: str) -> "Bundle":
        """One of NAMES, and never a folder."""
        if name not in NAMES:
            raise ConfigError(f"there is no bundle named {name!r}; the names are {', '.join(NAMES)}")
        manifest = read_manifest(_NAMED_FOLDER / name)
        encoder = load_pretrained(manifest.encoder.source, manifest.encoder.image_size)
        return cls(manifest, encoder, _read(Prior, _NAMED_FOLDER / name / _PRIOR))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new folder, which appears whole or not at all."""
        folder = Path(folder).resolve()
        check_free(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        try:
            (whole := staging / "bundle").mkdir()
            storage.write_atomically(whole / _ENCODER, storage.dumps(self.encoder))
            storage.write_atomically(whole / _PRIOR, storage.dumps(self.prior))
            storage.write_atomically(whole / MANIFEST, self.manifest.model_dump_json(indent=2).encode() + b"\n")
            whole.replace(folder)
            storage.sync_folder(folder.parent)
        finally:
            shutil.rmtree(staging)

    def __repr__(self) -> str:
        return f"Bundle({self.manifest.id}, {self.encoder.spec.source} at {self.encoder.spec.image_size} px)"


def new_bundle(encoder: Encoder, prior: Prior, prep: dict[str, Any]) -> Bundle:
    """A bundle whose id is a digest of its content."""
    digest = hashlib.sha256(encoder.spec.model_dump_json(exclude={"source"}).encode())
    for tensor in (*(encoder.weights[name] for name in sorted(encoder.weights)), *vars(prior).values()):
        digest.update(tensor.cpu().numpy().tobytes())
    return Bundle(Manifest(id=digest.hexdigest()[:16], encoder=encoder.spec, prep=prep), encoder, prior)


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StorageError(f"{folder} exists and is not an empty folder; choose another place or remove it")


def read_manifest(folder: Path) -> Manifest:
    if _is_name(folder):
        folder = _NAMED_FOLDER / folder
    if not (folder / MANIFEST).is_file():
        advice = f"make one with `streamalign prep`, or name {' or '.join(NAMES)}"
        raise StorageError(f"{folder} is no bundle: it has no {MANIFEST}; {advice}")
    return storage.parse(Manifest, storage.read_bytes(folder / MANIFEST), str(folder / MANIFEST))


def _is_name(folder: Path) -> bool:
    """A bundle of the user's own that has such a name comes first."""
    return str(folder) in NAMES and not (folder / MANIFEST).exists()


def _read(kind: type[storage.T], path: Path) -> storage.T:
    return storage.loads(kind, storage.read_bytes(path), str(path))
