"""Completing finished firings in batches, until the database has taken each one."""

import time
from collections import deque
from collections.abc import Callable

from quartzite.jobs.firing import ClaimedFiring, FinishedFiring
from quartzite.runner.loop import BackgroundLoop
from quartzite.runner.state import NodeState
from quartzite.store.queue.queue import Queue

_BATCH = 1000
_BATCH_DELAY = 0.01
"""Seconds for which a finished firing waits for others to share its transaction."""
_WORTH_HALVING = 100
_PAUSE_FOR_LOCKED = 0.02
_IDLE = 60.0


class Completer:
    def __init__(
        self, state: NodeState, queue: Queue, freed: Callable[[list[ClaimedFiring]], None]
    ) -> None:
        self._state, self._queue, self._freed = state, queue, freed
        self.loop = BackgroundLoop("recorder", self._step)
        self._eager = False
        self._finished: deque[FinishedFiring] = deque()
        self._waiting: list[FinishedFiring] = []
        self._urgent = False
        self._oldest_ended = 0.0
        self._flush_at: float | None = None

    def hurry(self) -> None:
        """Stop waiting for batches to fill, because somebody waits for the node to be idle."""
        self._eager = self._urgent = True
        self.loop.wake()

    def add(self, firing: FinishedFiring) -> None:
        if not self._finished:
            self._oldest_ended = time.monotonic()
        self._finished.append(firing)
        if firing.claimed.holds_others or self._eager or len(self._finished) >= _BATCH:
            self._urgent = True
            self.loop.wake()
        elif self._flush_at is None:
            self.loop.wake()

    def _stalls_claims(self, count: int) -> bool:
        """The node has only so many finished firings, and its next claim waits for their places."""
        enough = count >= max(_WORTH_HALVING, len(self._state.in_flight))
        return enough and self._finished[0].claimed.holds_others

    def _step(self) -> float:
        now = time.monotonic()
        if not self._finished and not self._waiting:
            return _IDLE
        if self._flush_at is None:
            self._flush_at = self._oldest_ended + _BATCH_DELAY
        if now < self._flush_at and not self._urgent:
            return self._flush_at - now
        self._urgent, self._flush_at = False, None
        batch = self._waiting
        count = min(len(self._finished), _BATCH)
        if self._stalls_claims(count):
            count, self._urgent = count // 2, True  # The next claim then overlaps the other half.
        batch += [self._finished.popleft() for _ in range(count)]
        self._urgent |= len(self._finished) >= _BATCH
        state = self._state
        try:
            for done in self._queue.complete(state.node, state.new_id, batch):
                if held := [firing.claimed for firing in done if firing.claimed.holds_others]:
                    self._freed(held)
                state.in_flight.remove(done)
        finally:
            self._waiting = [firing for firing in batch if state.in_flight.get(firing.claimed.id)]
        if self._waiting:
            self._flush_at = time.monotonic() + _PAUSE_FOR_LOCKED
        return 0
