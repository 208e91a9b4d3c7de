"""Faults of the service."""

from streamalign.errors import RefusedError, StorageError, StreamAlignError


class LogError(StreamAlignError):
    """Redis answers, but does not hold this model's whole log."""


class LostLogError(LogError):
    """The log is gone, or has gone back in time, so no other learner would fare better."""


class LeaseLostError(StreamAlignError):
    """Another learner has taken over."""


class OverloadedError(StreamAlignError):
    """A queue is full; the request may be sent again later."""


class UnavailableError(StreamAlignError):
    """Something that the work needs is not there yet, and nothing is at fault."""


class MissingImageError(StorageError):
    """A file is not in the image store, or is damaged."""


class ConflictError(RefusedError):
    """A change that rests on what its sender saw, which no longer holds."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class NoSuchModelError(StreamAlignError):
    """This server has no model of that name."""


class DeletedError(NoSuchModelError, LogError):
    """A model has no log because it was deleted, and this process has yet to hear of that."""


class KeyReusedError(StreamAlignError):
    """An idempotency key came again with other content."""


class UnfitError(StreamAlignError):
    """The learner cannot even encode a blank image, so a failure says nothing about the batch."""
