"""How a model sees a file."""

from dataclasses import dataclass

from streamalign.images import Region, WhiteLevel


@dataclass(frozen=True)
class Decoding:
    size: int
    max_pixels: int
    region: Region | None
    white_level: WhiteLevel
