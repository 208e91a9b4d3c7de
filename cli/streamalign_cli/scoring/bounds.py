"""Floors and ceilings on the figures."""

import re
from dataclasses import dataclass
from typing import Any

from streamalign_cli.scoring.figures import TITLES
from streamalign_client import ClientError


@dataclass(frozen=True)
class Bound:
    figure: str
    percent: float
    is_floor: bool

    @classmethod
    def parse(cls, text: str, is_floor: bool) -> "Bound":
        found = re.fullmatch(r"(?:(\w+)=)?(\d+(?:\.\d+)?)%?", text.replace("-", "_"))
        figure = (found and found[1]) or ("accuracy" if is_floor else "false_rejects")
        said = f"--{'floor' if is_floor else 'ceiling'} is {text!r}"
        if not found or figure not in TITLES or float(found[2]) > 100:
            raise ClientError(f"{said}; give a percentage, alone or as FIGURE=90 for one of {', '.join(TITLES)}")
        if is_floor and 0 < float(found[2]) < 1:  # as a percentage, any model would pass it
            raise ClientError(f"{said}, which looks like a share; give a percentage, as in {100 * float(found[2]):g}")
        return cls(figure, float(found[2]), is_floor)

    def miss(self, result: dict[str, Any]) -> str | None:
        """A figure that could not be measured misses its bound."""
        if (value := result.get(self.figure)) is None:
            return f"{self.figure} has no value for this model and these images"
        if value < self.percent if self.is_floor else value > self.percent:
            side = "below the floor" if self.is_floor else "above the ceiling"
            return f"{self.figure} is {value:.2f}, {side} of {self.percent:g}"
        return None
