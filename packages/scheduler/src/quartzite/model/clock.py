"""The time that schedules follow, in Quartz.NET's ticks."""

import time
from datetime import datetime, timedelta
from typing import Protocol

from quartzite.rules import from_ticks

TICKS_PER_SECOND = 10_000_000
UNIX_EPOCH_TICKS = 621_355_968_000_000_000
LAST_TICK = 3_155_378_975_999_999_990  # the end of the year 9999


def span_ticks(span: timedelta) -> int:
    return (span.days * 86_400 + span.seconds) * TICKS_PER_SECOND + span.microseconds * 10


def tick_span(ticks: int) -> timedelta:
    return timedelta(microseconds=ticks // 10)


def instant(ticks: int) -> datetime:
    """The moment of a tick count that cannot be absent."""
    moment = from_ticks(ticks)
    if moment is None:
        raise ValueError(f"{ticks} is not a time")
    return moment


class ClockedNode(Protocol):
    """A running node, as a clock that does not move by itself sees it."""

    def wake(self) -> None:
        """Look for due triggers now."""

    def peers_changed(self) -> None:
        """Another node on this clock has started or is leaving."""

    def settle(self, seconds: float) -> int:
        """Wait until all that is due has run. The count returned grows whenever anything fires."""

    def next_due(self, after: int) -> int | None: ...


class Clock:
    """The system's clock."""

    lead = 30 * TICKS_PER_SECOND // 1000
    """How long before its time a trigger is claimed, so that the commit does not make it late."""

    simulated = False
    """It is not meant to tell the real time, so it is not held against the database's clock."""

    def ticks(self) -> int:
        return time.time_ns() // 1000 * 10 + UNIX_EPOCH_TICKS

    def now(self) -> datetime:
        return instant(self.ticks())

    def seconds_until(self, ticks: int) -> float:
        """How long to really wait for a moment."""
        return max(0, ticks - self.ticks()) / TICKS_PER_SECOND

    def skew(self) -> int | None:
        """Ticks by which it is ahead of the database's clock: 0 if near, and None if unknown."""
        return 0

    def compare(self, database_ticks: int) -> None:
        """Take note of the time that the database has just told."""

    def attach(self, node: ClockedNode) -> None:
        """Take note of a node that has started."""

    def detach(self, node: ClockedNode) -> None:
        """Forget a node that has stopped."""
