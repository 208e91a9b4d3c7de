"""Labels and sample ids are text with one spelling."""

import numbers
import unicodedata
from collections.abc import Sequence

from streamalign.errors import InputError, ItemsError

MAX_LABEL_LENGTH, MAX_SAMPLE_ID_LENGTH, _MAX_NAME_LENGTH = 256, 1024, 256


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


def check_labels(values: Sequence[object], count: int, max_length: int = MAX_LABEL_LENGTH) -> tuple[str, ...]:
    return _one_each(values, count, max_length, "label")


def check_sample_ids(values: Sequence[object], count: int, distinct: bool = True) -> tuple[str, ...]:
    ids, first = _one_each(values, count, MAX_SAMPLE_ID_LENGTH, "sample id"), dict[str, int]()
    repeats = {
        at: InputError(f"item {at}: the id {each!r} comes twice; give each image its own", "duplicate_sample_id")
        for at, each in enumerate(ids)
        if distinct and first.setdefault(each, at) != at
    }
    if repeats:
        raise ItemsError(repeats)
    return ids


def tidy_name(name: str | None) -> str:
    """A name is only ever shown, so it is never refused. A long one keeps its end."""
    return "".join(each if each.isprintable() else "\ufffd" for each in (name or "")[-_MAX_NAME_LENGTH:])


def _one_each(values: Sequence[object], count: int, max_length: int, noun: str) -> tuple[str, ...]:
    if isinstance(values, str):
        raise InputError(f"give a list of {noun}s, even for one")
    if len(values) != count:
        detail = f"there are {count} images and {len(values)} {noun}s; give one {noun} for each image, in order"
        raise ItemsError({min(count, len(values)): InputError(detail, "count_mismatch")})
    texts, errors = [], {}
    for index, value in enumerate(values):
        try:
            texts.append(normalize(value, max_length, noun))
        except InputError as error:
            errors[index] = InputError(f"item {index}: {error}", error.code)
    if errors:
        raise ItemsError(errors)
    return tuple(texts)
