"""Keeping a search that may be long to a small share of a node's time."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

_PAUSE_PER_SECOND = 20
_LONGEST_PAUSE = 5.0
_LONGEST_PAUSE_IN_VAIN = 60.0

Found = TypeVar("Found")


class SearchBudget:
    def __init__(self) -> None:
        self.took = 0.0
        self.ended = -1e9
        self._took_before = 0.0

    @property
    def allowed_at(self) -> float:
        """By the monotonic clock. One slow search alone may have met a stall, and not more rows."""
        return self.ended + _PAUSE_PER_SECOND * min(self.took, self._took_before)

    def spend(self, search: Callable[[], Found]) -> Found:
        began = time.monotonic()
        found = search()
        self.ended = time.monotonic()
        self._took_before, self.took = self.took or math.inf, self.ended - began
        return found


class Pause:
    """The wait between searches that jobs depend on. It is capped, in case one has met a stall."""

    def __init__(self) -> None:
        self._ends = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._ends

    def pay_for(self, seconds_of_search: float, *, in_vain: bool = False) -> None:
        """A search that is `in_vain` may have to be repeated for hours."""
        longest = _LONGEST_PAUSE_IN_VAIN if in_vain else _LONGEST_PAUSE
        now, pause = time.monotonic(), _PAUSE_PER_SECOND * seconds_of_search
        self._ends = min(max(self._ends, now) + pause, now + longest)
