"""Which sample each image of a batch is. One file is one sample, unless the caller gives it different ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from streamalign.memory.sample_ids import Known, among, file_key, given_id, key_of
from streamalign.memory.withheld import is_withheld
from streamalign.model.state import State


@dataclass(frozen=True)
class Match:
    outcome: Literal["learned", "skipped", "withheld"]
    id: str | None  # None: the model gives it one
    file: int  # its key, or 0
    is_named: bool  # whether the caller chose its id
    known: Known | None = None  # the sample that it is, and that it replaces if it is learned


def matched(
    state: State,
    labels: Sequence[str],
    ids: Sequence[str] | None,
    files: Sequence[str] | None,
    again: bool,
    digests: Callable[[], Tensor],
) -> list[Match]:
    """`files` has the start of each file's SHA-256, or "" where there was no file. `digests` are of the pixels."""
    rows = [*zip(ids or [""] * len(labels), files or [""] * len(labels), strict=True)]
    by_key = state.known([key_of(each) for row in rows for each in row if each])
    by_file: dict[int, list[Known]] = {}
    for each in state.sample_ids.of_files([file_key(file) for _, file in rows if file]).rows():
        by_file.setdefault(each.file, []).append(each)
    twins = _twins(state, digests) if any(files or ()) else {}
    subjects = [(file_key(file), key_of(file), key_of(id_)) if file else () for id_, file in rows]
    withheld = [False] * len(rows) if again else is_withheld(state.withheld, subjects, labels, state.classes)
    matches, taken = [], set[int | str]()
    for at, ((id_, file), label) in enumerate(zip(rows, labels, strict=True)):
        # An id that starts as the file's hash does was made from it, by `learn` or for a held image.
        is_named, class_id = bool(id_) and not (file and file_key(id_) == file_key(file)), state.classes.ids.get(label)
        same_id = by_key.get(key_of(id_)) if id_ else None
        by_hash = by_key.get(key_of(file)) if file else None
        same_file = [*twins.get(at, ()), *filter(None, [by_hash]), *by_file.get(file_key(file), ())]
        if is_named:
            found = [same_id] if same_id else [each for each in same_file if not each.is_named]
        else:
            found = [*same_file, *filter(None, [same_id])]
        known = next((each for each in found if each.class_id == class_id), found[-1] if found else None)
        has_label = known is not None and known.class_id == class_id
        is_repeat = bool(known and known.key in taken) or (not is_named and file in taken)
        if again and file and not is_named and (has_label or is_repeat):
            matches.append(Match("learned", None, file_key(file), False))
        elif is_repeat or (has_label and (same_id or not is_named)):
            matches.append(Match("skipped", id_, file_key(file), is_named, known))
        elif withheld[at] and not has_label:
            matches.append(Match("withheld", id_, file_key(file), is_named))
        else:
            if known and not is_named and (known.is_named or not id_):
                id_, is_named = state.id_of(known.key), known.is_named
            own = id_ or (given_id(key_of(file)) if file else None)
            matches.append(Match("learned", own, file_key(file), is_named, known))
        taken.update(filter(None, [file, known and known.key]))
    return matches


def _twins(state: State, digests: Callable[[], Tensor]) -> dict[int, list[Known]]:
    """By row, the samples with the same pixels whose file is not known, since an earlier release learned them."""
    if int(state.sample_ids.files.count_nonzero()) >= state.samples or not len(wanted := digests()):
        return {}
    found, keys = state.ledger.column(lambda page: page.digests), state.ledger.column(lambda page: page.keys)
    rows = among(found, wanted.tolist())
    known, pairs = state.known(keys[rows].tolist()), [*zip(found[rows].tolist(), keys[rows].tolist(), strict=True)]
    return {
        at: [known[key] for other, key in pairs if other == digest and key in known and not known[key].file]
        for at, digest in enumerate(wanted.tolist())
    }
