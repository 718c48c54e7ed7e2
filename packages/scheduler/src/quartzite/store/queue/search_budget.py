"""Keeping a search that may be long to a small share of a node's time."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

_PAUSE_PER_SECOND = 20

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
