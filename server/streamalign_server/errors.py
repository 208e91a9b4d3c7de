"""Faults of the service."""

from streamalign.errors import StreamAlignError


class LogError(StreamAlignError):
    """Redis answers, but does not hold this model's whole log."""


class LostLogError(LogError):
    """The log is gone, or has gone back in time, so no other learner would fare better."""


class LeaseLostError(StreamAlignError):
    """Another learner has taken over."""


class OverloadedError(StreamAlignError):
    """A queue is full; the request may be sent again later."""


class NoSuchModelError(StreamAlignError):
    """This server has no model of that name."""


class KeyReusedError(StreamAlignError):
    """An idempotency key came again with other content."""


class UnfitError(StreamAlignError):
    """The learner cannot even encode a blank image, so a failure says nothing about the batch."""
