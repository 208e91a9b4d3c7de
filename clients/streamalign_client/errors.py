"""The client's exception tree."""

from collections.abc import Sequence

from streamalign_client.answers import ItemError


class ClientError(Exception):
    """Base of every error that the client raises on purpose."""


class ReadError(ClientError):
    """A file, folder or manifest cannot be used."""


class UnreachableError(ClientError):
    """No answer came within `retry_seconds`. A change may or may not have been accepted."""


class ServerError(ClientError):
    """The server refused. `errors` lists the bad items, and `version` names an update that failed."""

    def __init__(
        self, detail: str, status: int, code: str = "", errors: Sequence[ItemError] = (), version: int | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.errors, self.version = status, code, list(errors), version
