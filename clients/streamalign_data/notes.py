"""What the reader passed over or decided, to be told once and not for each file."""


class Notes:
    def __init__(self) -> None:
        self._said: dict[str, None] = {}
        self._passed: dict[str, tuple[int, str]] = {}

    def say(self, text: str) -> None:
        self._said[text] = None

    def pass_over(self, what: str, example: str, count: int = 1) -> None:
        before, first = self._passed.get(what, (0, example))
        self._passed[what] = before + count, first

    def extend(self, other: "Notes") -> None:
        self._said |= other._said
        for what, (count, example) in other._passed.items():
            self.pass_over(what, example, count)

    def lines(self) -> dict[str, str]:
        """Each note under a key that stays the same while its count grows."""
        return {text: text for text in self._said} | {
            what: f"Passing over {count} {what}, such as {example}" for what, (count, example) in self._passed.items()
        }
