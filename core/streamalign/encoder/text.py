"""SigLIP's text tower, which puts a class's name where the image tower puts its pictures."""

import re
import threading
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.encoder.load import fetch
from streamalign.errors import RefusedError

TEXT_SOURCE = "google/siglip-base-patch16-224"
_FILES = ("model.safetensors", "spiece.model", "tokenizer_config.json", "special_tokens_map.json", "config.json")
_TEMPLATE = "a photo of {}."
_DESCRIPTION_WEIGHT = 0.3  # beside the name's; a shop's description says little of the looks
_TOKENS, _BATCH = 64, 16
_one_tower = threading.Lock()


def phrase(label: str) -> str:
    """`Pear > Anjou` is "anjou pear"."""
    *parents, own = (re.sub(r"[-_\s]+", " ", part).strip().lower() for part in label.split(" > "))
    return f"{own} {parents[-1]}" if parents and parents[-1] not in own else own


def text_vectors(phrases: Sequence[str], descriptions: Sequence[str]) -> Tensor:
    """[N, d] of unit length. A description may be empty."""
    described = [at for at, each in enumerate(descriptions) if each]
    with _one_tower:
        read = _read([*map(_TEMPLATE.format, phrases), *(descriptions[at].lower() for at in described)])
    vectors = read[: len(phrases)]
    vectors[described] += _DESCRIPTION_WEIGHT * read[len(phrases) :]
    return functional.normalize(vectors)


@torch.no_grad()
def _read(texts: list[str]) -> Tensor:
    """The tower is loaded for this call alone."""
    try:
        import sentencepiece  # noqa: F401
        import transformers
    except ImportError as error:
        raise RefusedError(f"classes from names need {error.name}: pip install 'streamalign[text]'") from error
    transformers.logging.set_verbosity_error()  # it lists the image tower's weights as unused
    transformers.logging.disable_progress_bar()
    [folder] = {fetch(TEXT_SOURCE, name).parent for name in _FILES}
    tower = transformers.SiglipTextModel.from_pretrained(folder).eval()
    tokenizer = transformers.SiglipTokenizer.from_pretrained(folder)
    ids = tokenizer(texts, padding="max_length", max_length=_TOKENS, truncation=True, return_tensors="pt").input_ids
    return functional.normalize(torch.cat([tower(part).pooler_output for part in ids.split(_BATCH)]))
