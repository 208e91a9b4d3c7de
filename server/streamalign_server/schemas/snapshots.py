"""Saved states."""

from pydantic import BaseModel

from streamalign_server.schemas.fields import Body, Name

PERIODIC_PREFIX = "auto-"  # of the snapshots that the server takes by itself
WAY_BACK_PREFIX = "before-relearn-"  # of those that the command and the console take


class SnapshotBody(Body):
    name: Name


class SnapshotInfo(BaseModel):
    name: str
    version: int
    samples: int
    periodic: bool
    time: float | None


class Snapshots(BaseModel):
    snapshots: list[SnapshotInfo]
