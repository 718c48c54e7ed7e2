"""Deadlines in real time, kept by one thread that never waits for a database or a job."""

import heapq
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from quartzite.process.forks import after_fork

logger = logging.getLogger("quartzite")

_numbers = itertools.count()
_SPARE_DEADLINES = 100


@dataclass(slots=True, eq=False)
class Timer:
    seconds: float
    action: Callable[[], object]
    number: int
    deadline: float

    def restart(self) -> None:
        self.deadline = time.monotonic() + self.seconds


class Timers:
    def __init__(self, name: str) -> None:
        self._name = f"quartzite-{name}"
        self.forked()
        after_fork(self)

    def forked(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._timers: dict[int, Timer] = {}
        self._deadlines: list[tuple[float, int]] = []
        """A heap with each timer's number. A timer may have been cancelled or restarted since."""
        self._next = math.inf
        self._has_thread = False

    def start(self, seconds: float, action: Callable[[], object]) -> Timer:
        """The action must not block. It never runs once `cancel` has returned."""
        timer = Timer(seconds, action, next(_numbers), time.monotonic() + seconds)
        with self._lock:
            if not self._has_thread:
                threading.Thread(target=self._run, name=self._name, daemon=True).start()
                self._has_thread = True
            if len(self._deadlines) > 2 * len(self._timers) + _SPARE_DEADLINES:
                self._deadlines = sorted((each.deadline, n) for n, each in self._timers.items())
            self._timers[timer.number] = timer
            heapq.heappush(self._deadlines, (timer.deadline, timer.number))
            if timer.deadline < self._next:
                self._changed.notify()
        return timer

    def cancel(self, timer: Timer) -> None:
        with self._lock:
            self._timers.pop(timer.number, None)

    def _run(self) -> None:
        with self._lock:
            while True:
                while self._deadlines and self._deadlines[0][0] <= time.monotonic():
                    self._expire(heapq.heappop(self._deadlines)[1])
                # The last deadline stays, so that a later one need not wake this thread.
                while len(self._deadlines) > 1 and self._deadlines[0][1] not in self._timers:
                    heapq.heappop(self._deadlines)
                now = time.monotonic()
                self._next = self._deadlines[0][0] if self._deadlines else now + 60
                self._changed.wait(min(self._next - now, threading.TIMEOUT_MAX))

    def _expire(self, number: int) -> None:
        if (timer := self._timers.get(number)) is None:
            return
        if timer.deadline > time.monotonic():
            heapq.heappush(self._deadlines, (timer.deadline, number))
            return
        del self._timers[number]
        try:
            timer.action()
        except Exception:
            logger.exception("A timer failed")


timers = Timers("timers")
