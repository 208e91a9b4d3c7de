"""An encoder as plain data: how to build the timm model, how to feed it, and its weights."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import huggingface_hub
import timm
import torch
from pydantic import BaseModel, ConfigDict
from safetensors.torch import load_file
from torch import Tensor, nn

from streamalign.encoder import transformers_layout
from streamalign.encoder.supported import unsupported
from streamalign.errors import ConfigError

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_IMAGE_SIZE = 168
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


class EncoderSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    architecture: str
    arguments: dict[str, Any]
    norm_eps: float | None = None
    image_size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


@dataclass(frozen=True)
class Encoder:
    spec: EncoderSpec
    weights: dict[str, Tensor]

    def build(self) -> nn.Module:
        """A frozen timm model that shares these weights' memory."""
        arguments = dict(self.spec.arguments)
        if self.spec.norm_eps is not None:
            arguments["norm_layer"] = functools.partial(nn.LayerNorm, eps=self.spec.norm_eps)
        model = timm.create_model(self.spec.architecture, num_classes=0, **arguments)
        model.load_state_dict(self.weights, assign=True)
        return cast(nn.Module, model.eval().requires_grad_(False))


def load_pretrained(name: str, image_size: int | None = None) -> Encoder:
    """Load a timm model name, a hub repository or a local folder, in timm's or transformers' layout.

    `NAME@REVISION` pins a download. The encoders that the docs name are pinned without it.
    """
    name, _, asked = (name, "", "") if Path(name).is_dir() else name.partition("@")
    if image_size is None and name == DEFAULT_BACKBONE:
        image_size = DEFAULT_IMAGE_SIZE
    if "/" not in name and not Path(name).is_dir():
        return _from_timm(name, name, {}, image_size, asked)
    config_file = fetch(name, "config.json", asked)
    revision = config_file.parent.name  # the hub's cache names this folder for the commit, which all files must share
    config = json.loads(config_file.read_bytes())
    if "architecture" in config:
        place = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}@{revision}"
        return _from_timm(name, place, config.get("model_args") or {}, image_size)
    config = transformers_layout.image_tower(name, config)
    arguments = transformers_layout.timm_arguments(name, config, image_size)
    try:
        processor = json.loads(fetch(name, "preprocessor_config.json", revision).read_bytes())
    except ConfigError:
        if not Path(name).is_dir():
            raise
        processor = transformers_layout.DEFAULT_PROCESSORS[config["model_type"]]
    spec = EncoderSpec(
        source=name,
        architecture="vit_base_patch16_224",
        arguments=arguments,
        norm_eps=config.get("layer_norm_eps", 1e-12),
        image_size=arguments["img_size"],
        mean=processor["image_mean"],
        std=processor["image_std"],
    )
    stored = load_file(fetch(name, "model.safetensors", revision))
    return Encoder(spec, transformers_layout.timm_weights(name, config["model_type"], stored, arguments))


def fetch(name: str, filename: str, revision: str = "") -> Path:
    """A file of a local folder, or of a hub repository at `revision` or its pinned one."""
    if Path(name).is_dir():
        if not (path := Path(name, filename)).is_file():
            raise ConfigError(f"the backbone folder {name} has no {filename}")
        return path
    try:
        return Path(huggingface_hub.hf_hub_download(name, filename, revision=revision or _REVISIONS.get(name)))
    except Exception as error:  # the hub client raises its own, its HTTP library's and OS errors
        raise ConfigError(f"{name} is no local folder, and its {filename} did not download: {error}") from error


def _from_timm(
    source: str, name: str, model_args: dict[str, Any], image_size: int | None, revision: str = ""
) -> Encoder:
    try:
        overlay = _pinned(name, revision) if name == source else None
        model = timm.create_model(name, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay)
        size = image_size or model.pretrained_cfg["input_size"][-1]
        arguments = {key: value for key, value in model_args.items() if key != "num_classes"}
        if isinstance(model, timm.models.VisionTransformer | timm.models.Eva):
            model.set_input_size(img_size=(size, size))
            arguments["img_size"] = size
    except Exception as error:
        raise ConfigError(f"timm cannot load the backbone {source}: {error}") from error
    config = model.pretrained_cfg
    spec = EncoderSpec(
        source=source,
        architecture=config["architecture"] + (f".{config['tag']}" if config.get("tag") else ""),
        arguments=arguments,
        image_size=size,
        mean=config["mean"],
        std=config["std"],
    )
    encoder = Encoder(spec, dict(model.state_dict()))
    _check_against(model.eval(), encoder)
    return encoder


def _pinned(name: str, revision: str) -> dict[str, Any] | None:
    """What makes timm fetch a model of its own list at a revision."""
    repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    revision = revision or _REVISIONS.get(repository or "", "")
    return {"hf_hub_id": f"{repository}@{revision}"} if repository and revision else None


@torch.no_grad()
def _check_against(original: nn.Module, encoder: Encoder) -> None:
    """A bundle holds only the spec and the weights, so these must give what the source gives."""
    name, size = encoder.spec.source, encoder.spec.image_size
    probe = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        expected, found = original(probe), encoder.build()(probe)
    except Exception as error:
        raise unsupported(name, f"it is a {type(original).__name__} that does not run on {size} px RGB") from error
    if not agree(found, expected):
        raise unsupported(name, "built again from its settings and weights, it gives other features")


def agree(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and bool((found - expected).norm() <= 1e-3 * expected.norm())
