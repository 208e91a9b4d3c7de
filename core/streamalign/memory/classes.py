"""Labels, and the class ids behind them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from streamalign.errors import RefusedError

_NUMBER = re.compile(r"0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?")


@dataclass(frozen=True)
class Classes:
    labels: tuple[str | None, ...] = ()  # by id; None once merged away or deleted
    aliases: dict[str, int] = field(default_factory=dict)
    once_named: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the classes that a freed good name had

    @cached_property
    def ids(self) -> dict[str, int]:
        return self.aliases | {label: id_ for id_, label in enumerate(self.labels) if label is not None}

    def label(self, id_: int) -> str:
        return self.labels[id_] or ""

    def good(self, names: Sequence[str]) -> frozenset[int]:
        """The classes that have or had one of these names, in any case or spacing."""
        looks = {*map(_look, names)}
        named = [(id_,) for label, id_ in self.ids.items() if _look(label) in looks] if looks else []
        earlier = [ids for label, ids in self.once_named.items() if _look(label) in looks]
        return frozenset(id_ for ids in (*named, *earlier) for id_ in ids if self.labels[id_])

    def require(self, label: str) -> int:
        if label not in self.ids:
            raise RefusedError(f"there is no class {label!r}")
        return self.ids[label]

    def including(self, labels: Sequence[str], most: int | None = None) -> "Classes":
        new = [label for label in dict.fromkeys(labels) if label not in self.ids]
        if new and most and sum(map(bool, self.labels)) + len(new) > most:
            raise RefusedError(f"the label {new[-1]!r} would pass max_classes ({most:,})")
        return replace(self, labels=(*self.labels, *new)) if new else self

    def warnings(self, labels: Sequence[str]) -> list[str]:
        """One for each new label that looks like another, and one for each alias."""
        distinct = dict.fromkeys(labels)
        new = [label for label in distinct if label not in self.ids]
        by_look = {_look(label): label for label in self.ids} if new else {}
        twins = [
            f"the new label {label!r} differs from {twin!r} only by {_difference(label, twin)} "
            "and is a class of its own"
            for label in new
            if (twin := by_look.setdefault(_look(label), label)) != label
        ]
        return twins + [
            f"the label {label!r} is an alias, so its samples join the class {self.label(self.aliases[label])!r}; "
            "to make it a class of its own, free it with `streamalign classes unalias`"
            for label in distinct
            if label in self.aliases
        ]

    def unaliased(self, alias: str, good: Sequence[str] = ()) -> "Classes":
        if alias not in self.aliases:
            raise RefusedError(f"{alias!r} is not an alias of any class")
        aliases = {other: id_ for other, id_ in self.aliases.items() if other != alias}
        ids = (*self.once_named.get(alias, ()), self.aliases[alias])
        once_named = self.once_named | ({alias: ids} if _look(alias) in map(_look, good) else {})
        return replace(self, aliases=aliases, once_named=once_named)

    def renamed(self, id_: int, to: str) -> "Classes":
        if self.ids.get(to, id_) != id_:
            raise RefusedError(f"{to!r} already names another class; merge the two instead")
        aliases = self.aliases | {self.label(id_): id_}
        aliases.pop(to, None)
        return replace(self, labels=self._with(id_, to), aliases=aliases)

    def merged(self, source: int, target: int) -> "Classes":
        if source == target:
            raise RefusedError(f"both labels name the class {self.label(source)!r} already")
        moved = {label: target for label, id_ in self.ids.items() if id_ == source}
        return replace(self, labels=self._with(source, None), aliases=self.aliases | moved)

    def deleted(self, id_: int) -> "Classes":
        aliases = {alias: other for alias, other in self.aliases.items() if other != id_}
        return replace(self, labels=self._with(id_, None), aliases=aliases)

    def only(self, ids: Sequence[int]) -> "Classes":
        """These, numbered anew. Every id that has a label must be among them."""
        new = {old: id_ for id_, old in enumerate(ids)}
        aliases = {alias: new[id_] for alias, id_ in self.aliases.items()}
        once_named = {name: tuple(new[id_] for id_ in old if id_ in new) for name, old in self.once_named.items()}
        return Classes(tuple(self.labels[id_] for id_ in ids), aliases, once_named)

    def _with(self, id_: int, label: str | None) -> tuple[str | None, ...]:
        return (*self.labels[:id_], label, *self.labels[id_ + 1 :])


@lru_cache(1 << 16)
def _look(label: str) -> str:
    """What is left of a label without case, spaces, invisible characters, or zeros that do not change a number."""
    letters = unicodedata.normalize("NFKC", label).casefold()
    visible = "".join(each for each in letters if unicodedata.category(each)[0] not in "CZ")
    return "".join(number.groups("")) if (number := _NUMBER.fullmatch(visible)) else visible


def _difference(label: str, twin: str) -> str:
    if label.casefold() == twin.casefold():
        return "case"
    return "how the number is written" if _NUMBER.fullmatch(_look(label)) else "spaces, case or invisible characters"
