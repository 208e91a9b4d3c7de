"""What a class is called, as a text tower reads it."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Name:
    class_id: int
    vector: Tensor  # [d] of unit length


def names_after_merge(names: tuple[Name, ...], source: int, target: int | None) -> tuple[Name, ...]:
    """The target takes the source's name if it has none. With no target, the name goes."""
    kept = tuple(each for each in names if each.class_id != source)
    if target is None or any(each.class_id == target for each in kept):
        return kept
    return (*kept, *(Name(target, each.vector) for each in names if each.class_id == source))
