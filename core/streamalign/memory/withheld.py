"""Corrections hold: a model remembers which label each corrected file has lost, as a hash of the two."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from streamalign.memory.classes import Classes
from streamalign.memory.sample_ids import Known, among, key_of

Subjects = Sequence[Iterable[int]]  # for each image, the keys of its file and of its id; 0 for none


def withholding(withheld: Tensor, samples: Sequence[Known], classes: Classes, most: int) -> Tensor:
    """A sample whose file is not known goes by its id."""
    subjects, labels = [[each.file or each.key] for each in samples], [classes.label(each.class_id) for each in samples]
    fresh = [each for row in _hashes(subjects, labels, classes) for each in row]
    return torch.cat([withheld, torch.tensor(fresh, dtype=torch.int64)])[-most:]


def is_withheld(withheld: Tensor, subjects: Subjects, labels: Sequence[str], classes: Classes) -> list[bool]:
    if not len(withheld):
        return [False] * len(labels)
    rows = _hashes(subjects, labels, classes)
    found = set(withheld[among(withheld, [each for row in rows for each in row])].tolist())
    return [not found.isdisjoint(row) for row in rows]


def released(withheld: Tensor, subjects: Subjects, labels: Sequence[str], classes: Classes) -> Tensor:
    return withheld[~among(withheld, [each for row in _hashes(subjects, labels, classes) for each in row])]


def _hashes(subjects: Subjects, labels: Sequence[str], classes: Classes) -> list[list[int]]:
    """Under every name of the label's class, so that a rename or a merge changes nothing."""
    names: dict[int | None, list[str]] = {}
    for name, id_ in classes.ids.items():
        names.setdefault(id_, []).append(name)
    return [
        [key_of(f"\0{each} {name}") for each in row if each for name in names.get(classes.ids.get(label), [label])]
        for row, label in zip(subjects, labels, strict=True)
    ]
