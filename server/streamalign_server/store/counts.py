"""How many predictions there were in each minute, kept or not. Each day is a hash that expires."""

from collections import Counter
from collections.abc import Mapping

from streamalign_server.schemas.predictions import Count
from streamalign_server.store.log import Log

MINUTE, _MINUTES_A_DAY = 60, 1440


def add(log: Log, counts: Mapping[tuple[int, str], int], days: float) -> None:
    """`counts` is by minute and by field of `Count`."""
    batch = log.client.pipeline()
    for (minute, field), count in counts.items():
        key = log.key(f"counts:{minute // _MINUTES_A_DAY}")
        batch.hincrby(key, f"{minute} {field}", count).expire(key, round((days + 1) * _MINUTES_A_DAY * MINUTE))
    batch.execute()


def read(log: Log, starts: range) -> list[Count]:
    """For each step of `starts`, which are minutes."""
    totals: list[Counter[str]] = [Counter() for _ in starts]
    for day in range(starts.start // _MINUTES_A_DAY, starts.stop // _MINUTES_A_DAY + 1):
        for name, count in log.client.hgetall(log.key(f"counts:{day}")).items():
            minute, field = name.decode().split()
            if 0 <= (step := (int(minute) - starts.start) // starts.step) < len(totals):
                totals[step][field] += int(count)
    return [Count(time=MINUTE * start, **total) for start, total in zip(starts, totals, strict=True)]
