"""The exception tree."""


class StreamAlignError(Exception):
    """Base of every error that StreamAlign raises on purpose."""


class InputError(StreamAlignError, ValueError):
    """A bad image, label or argument. `code` is a stable name for the rule that was broken."""

    def __init__(self, message: str, code: str = "invalid_input") -> None:
        super().__init__(message)
        self.code = code


class ItemsError(InputError):
    """Bad items of a list, by index."""

    def __init__(self, items: dict[int, InputError]) -> None:
        first = next(iter(items.values()))
        super().__init__(str(first), first.code)
        self.items = items


class ConfigError(StreamAlignError, ValueError):
    """Settings that cannot work, or that conflict with stored ones."""


class StorageError(StreamAlignError):
    """A stored file that is missing, damaged or from a newer release."""


class UpdateError(StreamAlignError):
    """An update that went wrong. The model is as it was before."""


class RefusedError(UpdateError):
    """A change that the model's state does not allow, such as renaming a class that does not exist."""


class NoClassesError(StreamAlignError):
    """A prediction was asked for before anything was learned."""
