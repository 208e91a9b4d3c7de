"""The client's exception tree."""

from collections.abc import Sequence

from streamalign_client.answers import ItemError
from streamalign_data import ClientError


class UnreachableError(ClientError):
    """No answer came within `retry_seconds`. A change may or may not have been accepted."""


class ServerError(ClientError):
    """The server refused. `errors` lists the bad items, and `version` names an update that failed."""

    retry_after: float = 0  # seconds

    def __init__(
        self, detail: str, status: int, code: str = "", errors: Sequence[ItemError] = (), version: int | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.errors, self.version = status, code, list(errors), version
