"""The reader's errors. The client builds on the reader, so the root of both trees is here."""


class ClientError(Exception):
    """Base of every error that the client and the reader raise on purpose."""


class ReadError(ClientError):
    """A file, folder or manifest cannot be used."""


class NoLabelsError(ReadError):
    """Nothing says what the images are. Unlike other errors, this leaves room for more files or another layout."""
