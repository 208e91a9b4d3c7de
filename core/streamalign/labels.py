"""Labels and sample ids are text with one spelling."""

import numbers
import unicodedata

from streamalign.errors import InputError

MAX_LABEL_LENGTH = 256


def normalize(value: object, max_length: int = MAX_LABEL_LENGTH, noun: str = "label") -> str:
    """Trim and NFC-normalize; 3 and "3" are the same."""
    name = noun.replace(" ", "_")
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | numbers.Integral)):
        raise InputError(f"the {noun} is a {type(value).__name__}; give text or an integer", f"invalid_{name}")
    text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    if not text:
        raise InputError(f"the {noun} is missing or blank; give every image one", f"missing_{name}")
    if len(text) > max_length:
        raise InputError(f"the {noun} has {len(text)} characters; the limit is {max_length}", f"{name}_too_long")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise InputError(f"the {noun} {text!a} has a control character; remove it", f"invalid_{name}")
    return text
