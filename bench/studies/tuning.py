"""Finds a learning rate on the ladder 1, 3, 10, 30, …"""

from collections.abc import Callable

_LADDER = [float(f"{digit}e{power}") for power in range(-7, 1) for digit in (1, 3)]


def best_rate(score: Callable[[float], float], start: float) -> float:
    """Climbs from `start` to a rate that neither neighbour beats. It asks for a rate more than once."""
    at = _LADDER.index(start)
    while True:
        around = [each for each in (at, at - 1, at + 1) if 0 <= each < len(_LADDER)]
        if (best := max(around, key=lambda each: score(_LADDER[each]))) == at:
            return _LADDER[at]
        at = best
