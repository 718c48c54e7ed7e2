"""Rates, and the log of starts that keeps to one in every window. Times are in ticks."""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from quartzite.rules.errors import ScheduleError, shown
from quartzite.rules.text import tidy
from quartzite.rules.times import MICROSECOND, parse_duration

_RATE = re.compile(r"(?i)([0-9][0-9_]{0,10}|[0-9]{1,3}(?:,[0-9]{3}){1,2}) ?(?:/|per ) ?(.+)")
_MOST_ENTRIES = 200
_LONGEST_WINDOW = timedelta(days=366)


class Rate(NamedTuple):
    starts: int
    window: int


@lru_cache(256)
def _parse(text: str) -> Rate | None:
    if (match := _RATE.fullmatch(tidy(text))) is None:
        return None
    starts, span = int(re.sub("[,_]", "", match[1])), match[2]
    if re.fullmatch(r"[0-9.]+", span):
        return None  # "10/5" has no unit.
    window = parse_duration(span if span[0].isdigit() else f"1{span}", "A rate's window")
    if window > _LONGEST_WINDOW:
        raise ScheduleError(f"A rate's window can be at most 366 days, not {shown(span)}.")
    return Rate(starts, window // MICROSECOND * 10) if starts and window else None


def parse_rate(text: str) -> Rate:
    if not isinstance(text, str) or (rate := _parse(text)) is None:
        raise ScheduleError(
            'A rate is a whole number of starts, above zero, in a window of time, such as "10/s", '
            f'"600/min" or "1/5s", not {shown(text)}.'
        )
    return rate


class StartLog:
    """How many starts were granted, each with the latest time at which it can have happened."""

    def __init__(self, rate: Rate, entries: Iterable[tuple[int, int]], now: int) -> None:
        self._rate, self._now = rate, now
        self.entries = sorted((time, n) for time, n in entries if time + rate.window > now)
        self.room = max(0, rate.starts - sum(n for _, n in self.entries))
        """How many more may be granted now."""

    def add(self, latest: int, starts: int) -> None:
        self.room -= starts
        self.entries = entries = sorted([*self.entries, (latest, starts)])
        if len(entries) > _MOST_ENTRIES:
            # Counting a start as later than it was is safe. Choose where that costs least.
            at = min(
                range(len(entries) - 1),
                key=lambda i: (entries[i + 1][0] - entries[i][0]) * entries[i][1],
            )
            entries[at : at + 2] = [(entries[at + 1][0], entries[at][1] + entries[at + 1][1])]

    def remove(self, latest: int) -> None:
        """Take back a start that did not happen. It may have been merged with later ones."""
        for at, (time, starts) in enumerate(self.entries):
            if time >= latest > self._now - self._rate.window:
                self.entries[at : at + 1] = [(time, starts - 1)] if starts > 1 else []
                return

    def reopens(self, kept: int = 0) -> int:
        """When a full log next has room, beyond so many starts that are kept for others."""
        left = self._rate.starts - kept
        for time, starts in reversed(self.entries):
            if (left := left - starts) <= 0:
                return time + self._rate.window
        return 0

    @property
    def expires(self) -> int:
        return self.entries[-1][0] + self._rate.window if self.entries else self._now
