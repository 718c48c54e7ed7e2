"""Giving up on jobs that ignore their timeout. Python cannot end a thread, so it is left to run."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from quartzite.jobs.firing import FinishedFiring, RunningFiring
from quartzite.runner.execution import Execution
from quartzite.runner.loop import BackgroundLoop
from quartzite.runner.state import NodeState

logger = logging.getLogger("quartzite")

_IDLE = 60.0
_POLL = 0.05


class Watchdog:
    """`overdue` and `ended` never block. All else happens on this loop's thread, in order."""

    def __init__(
        self,
        state: NodeState,
        free_worker: Callable[[RunningFiring], None],
        finished: Callable[[FinishedFiring], None],
    ) -> None:
        self._state, self._free_worker, self._finished = state, free_worker, finished
        self.loop = BackgroundLoop("watchdog", self._step)
        self._overdue: deque[tuple[float, Execution]] = deque()
        self._ended: deque[RunningFiring] = deque()

    def overdue(self, execution: Execution) -> None:
        grace = self._state.settings.timeout_grace.total_seconds()
        self._overdue.append((time.monotonic() + grace, execution))
        self.loop.wake()

    def ended(self, firing: RunningFiring) -> None:
        """A job that was given up on has ended after all."""
        self._ended.append(firing)
        self.loop.wake()

    def _step(self) -> float:
        for _ in range(len(self._overdue)):
            deadline, execution = self._overdue.popleft()
            if time.monotonic() >= deadline:
                self._give_up(execution)
            elif not execution.is_decided:
                self._overdue.append((deadline, execution))
        for _ in range(len(self._ended)):
            self._release(self._ended.popleft())
        return _POLL if self._overdue or self._ended else _IDLE

    def _give_up(self, execution: Execution) -> None:
        if not execution.take_decision():
            return
        firing = execution.firing
        self._state.in_flight.add_hung(firing)
        try:
            execution.give_up()
        finally:
            self._free_worker(firing)
            self._finished(replace(execution.finished(), keeps_row=firing.claimed.bars_overlap))

    def _release(self, firing: RunningFiring) -> None:
        claimed, in_flight = firing.claimed, self._state.in_flight
        if in_flight.get(claimed.id) is not None:
            self._ended.append(firing)  # Its timeout has to be recorded first.
            return
        in_flight.remove_hung(firing)
        if claimed.bars_overlap:
            # This only deletes its disowned row.
            self._finished(FinishedFiring(claimed, started=firing.started))
        logger.info("The hung run of %s has ended (trigger %s)", claimed.job, claimed.trigger)
