"""The earliest fire time that a node's claims look at.

Below it lie only triggers that the node cannot run, and index entries of rows that are gone. While
reading past those is quick, the floor is not used.
"""

import math
import threading
import time

from quartzite.model.clock import LAST_TICK, TICKS_PER_SECOND
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.due import Claimant, next_due
from quartzite.store.queue.search_budget import SearchBudget

BOTTOM = 1

_QUICK = 0.002
_BETWEEN_SEARCHES = 0.25
_LATE_COMMITS = TICKS_PER_SECOND // 4


class Floor:
    """Any thread may `lower` it."""

    def __init__(self) -> None:
        self._time, self._heard = BOTTOM, LAST_TICK
        self._lock = threading.Lock()
        self._budget = SearchBudget()
        self._used = self._lowered = False

    def lower(self, ticks: int) -> None:
        with self._lock:
            self._heard = min(self._heard, max(BOTTOM, ticks))

    @property
    def time(self) -> int:
        with self._lock:
            self._lowered |= self._heard < self._time
            self._time, self._heard = min(self._time, self._heard), LAST_TICK
        self._used = True
        return self._time

    @property
    def search_at(self) -> float:
        """When to search from the bottom, by the monotonic clock. An idle node need not."""
        budget = self._budget
        if self._lowered:
            return 0.0
        return max(budget.allowed_at, budget.ended + _BETWEEN_SEARCHES) if self._used else math.inf

    def next_due(self, tx: Transaction, claimant: Claimant, *, thorough: bool) -> int | None:
        """Find the node's first trigger, and move the floor up to it."""
        floor, self._lowered = self.time, False
        if floor == BOTTOM or (thorough and time.monotonic() >= self._budget.allowed_at):
            found = self._budget.spend(lambda: next_due(tx, claimant, BOTTOM))
            self._used = bool(claimant.exclusions)
        else:
            found = next_due(tx, claimant, floor)
        # Later triggers of a stalled line would pass one that the floor had hidden.
        highest = floor if claimant.exclusions.stalled else tx.now - _LATE_COMMITS
        self._time = min(found or LAST_TICK, highest) if self._budget.took > _QUICK else BOTTOM
        return found
