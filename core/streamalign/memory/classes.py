"""Labels, and the permanent class ids behind them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from streamalign.errors import RefusedError


@dataclass(frozen=True)
class Classes:
    labels: tuple[str | None, ...] = ()  # by id; None once merged away or deleted
    aliases: dict[str, int] = field(default_factory=dict)

    @cached_property
    def ids(self) -> dict[str, int]:
        return self.aliases | {label: id_ for id_, label in enumerate(self.labels) if label is not None}

    def label(self, id_: int) -> str:
        return self.labels[id_] or ""

    def require(self, label: str) -> int:
        if label not in self.ids:
            raise RefusedError(f"there is no class {label!r}")
        return self.ids[label]

    def including(self, labels: Sequence[str]) -> "Classes":
        new = [label for label in dict.fromkeys(labels) if label not in self.ids]
        return Classes((*self.labels, *new), self.aliases) if new else self

    def case_warnings(self, labels: Sequence[str]) -> list[str]:
        """One for each new label that differs from another only by letter case."""
        new = [label for label in dict.fromkeys(labels) if label not in self.ids]
        folded = {label.casefold(): label for label in self.ids} if new else {}
        return [
            f"the new label {label!r} differs from {twin!r} only by case and is a class of its own"
            for label in new
            if (twin := folded.setdefault(label.casefold(), label)) != label
        ]

    def renamed(self, id_: int, to: str) -> "Classes":
        if self.ids.get(to, id_) != id_:
            raise RefusedError(f"{to!r} already names another class; merge the two instead")
        aliases = self.aliases | {self.label(id_): id_}
        return Classes(self._with(id_, to), {alias: target for alias, target in aliases.items() if alias != to})

    def merged(self, source: int, target: int) -> "Classes":
        if source == target:
            raise RefusedError(f"both labels name the class {self.label(source)!r} already")
        moved = {label: target for label, id_ in self.ids.items() if id_ == source}
        return Classes(self._with(source, None), self.aliases | moved)

    def deleted(self, id_: int) -> "Classes":
        return Classes(self._with(id_, None), {alias: other for alias, other in self.aliases.items() if other != id_})

    def _with(self, id_: int, label: str | None) -> tuple[str | None, ...]:
        return (*self.labels[:id_], label, *self.labels[id_ + 1 :])
