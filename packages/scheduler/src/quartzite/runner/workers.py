"""The workers: threads for `def` jobs and tasks for `async def` jobs, under one count."""

import asyncio
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from itertools import islice

from quartzite.jobs.firing import FinishedFiring, RunningFiring
from quartzite.model.clock import TICKS_PER_SECOND
from quartzite.model.codes import Ending
from quartzite.process.forks import exit_child
from quartzite.process.threads import shared_threads
from quartzite.runner.children.execution import ChildExecution
from quartzite.runner.children.pool import Children
from quartzite.runner.event_loop import start_event_loop
from quartzite.runner.execution import Execution
from quartzite.runner.prefetch import MOST_BYTES, PrefetchLimit
from quartzite.runner.state import NodeState
from quartzite.runner.watchdog import Watchdog
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import NO_GROUP

logger = logging.getLogger("quartzite")

LONGEST_WAIT = 0.25
"""Seconds after which prefetched firings go back to the cluster."""
_QUICK = TICKS_PER_SECOND // 2000
_WAIT_FOR_QUICK = 0.002


class Workers:
    def __init__(
        self,
        state: NodeState,
        children: Children,
        loop: asyncio.AbstractEventLoop | None,
        finished: Callable[[FinishedFiring], None],
        want_more: Callable[[], None],
        *,
        overlap: bool,
    ) -> None:
        """With `overlap`, a claim takes half of `max_ahead`, and the next is made meanwhile."""
        self._state, self._finished, self._want_more = state, finished, want_more
        self._children = children
        self._size = state.settings.workers
        self._lock = threading.Lock()
        self._waiting: deque[RunningFiring] = deque()
        self._following: dict[str, RunningFiring] = {}
        """Firings that wait for another to end, by that one's id."""
        self._running: set[RunningFiring] = set()
        self._ready: deque[RunningFiring] = deque()
        """Of those that count as running, the `def` jobs that no thread has taken yet."""
        self._threads_coming = 0
        self._prefetch = PrefetchLimit(state.settings.max_ahead)
        self._largest_claim = math.ceil(state.settings.max_ahead / (2 if overlap else 1))
        self._usual_size = 1
        self._wake_at_or_below = -1
        self._quick = False
        """The last job could not be prefetched, and took less time than a claim does."""
        self._slow = 0
        """How many running jobs have outlasted the wait for quick ones."""
        self._quick_ended = threading.Condition(self._lock)
        self._threads = shared_threads("worker")
        self._short_of_threads = False
        self._loop = loop
        self._stop_own_loop: Callable[[], object] | None = None
        self._tasks: dict[asyncio.Task[None], Execution] = {}
        self._between_tasks = Context()
        self.watchdog = Watchdog(state, self._replace, finished)
        self._overdue = self.watchdog.overdue
        self._loop_thread: int | None = None
        if loop is not None:
            loop.call_soon_threadsafe(self._note_loop_thread)

    def runs_on_current_loop(self) -> bool:
        try:
            running = asyncio.get_running_loop()
        except RuntimeError:
            return False
        # Under gevent, a loop seems to run on every thread.
        return running is self._loop and self._loop_thread == threading.get_ident()

    def running(self) -> list[RunningFiring]:
        with self._lock:
            return list(self._running)

    def capacity(self, *, needs_worker: bool) -> Capacity | None:
        """What is worth claiming now. If nothing is, `want_more` is called when that changes."""
        with self._lock:
            if self._quick and self._slow < len(self._running) < self._size:
                # One claim for all the workers takes half as long as two for half of them.
                self._quick_ended.wait(_WAIT_FOR_QUICK)
                self._slow = len(self._running)
            waiting, ahead = len(self._waiting), self._prefetch.ahead()
            free = 0 if waiting else self._size - len(self._running)
            # Claiming only once half of the prefetched firings are gone keeps batches large.
            low = 0 if needs_worker else ahead // 2
            ahead = max(0, ahead - len(self._following))
            if not free and (needs_worker or ahead <= waiting or waiting > low):
                self._wake_at_or_below = low
                return None
            room = MOST_BYTES - self._state.in_flight.size
            # The claim itself keeps to the room. This guess spares it locking rows for nothing.
            fitting = room // self._usual_size + 1 if room > MOST_BYTES // 4 else 0
            if not (free or fitting):
                self._wake_at_or_below = waiting // 2
                return None
            beyond = max(0, min(ahead - waiting, self._largest_claim, fitting))
        return Capacity(free, beyond, self.groups, self._state.clock.lead, room=room)

    def size(self) -> int:
        """The bytes of data of the firings that run or wait."""
        with self._lock:
            held = (*self._running, *self._waiting, *self._following.values())
        return sum(firing.claimed.size for firing in held)

    def groups(self) -> Counter[str]:
        """How many places the node has taken in each execution group."""
        with self._lock:
            claimed = (*self._running, *self._waiting, *self._following.values())
            held = {*claimed, *self._state.in_flight.hung()}
        return Counter(firing.claimed.execution_group or NO_GROUP for firing in held)

    def add(self, firings: Sequence[RunningFiring]) -> None:
        with self._lock:
            if firings:
                self._usual_size = firings[-1].claimed.size or 1
            waiting = self._waiting
            overtakes = (
                waiting and firings and firings[0].claimed.priority > waiting[-1].claimed.priority
            )
            for firing in firings:
                if firing.claimed.follows is None:
                    waiting.append(firing)
                else:
                    self._following[firing.claimed.follows] = firing
            if overtakes:
                self._waiting = deque(sorted(waiting, key=lambda each: -each.claimed.priority))
            self._fill_workers()

    def hand_back(self, *, only_if_stale: bool) -> float | None:
        """Let go of what has not started. If it is kept, return for how much longer."""
        with self._lock:
            waiting, following = self._waiting, self._following
            # Each kind is in order of age, but for firings that have overtaken others.
            ends = [
                *islice(waiting, 1),
                *islice(reversed(waiting), 1),
                *islice(following.values(), 1),
            ]
            if not ends:
                return None
            left = min(firing.queued_at for firing in ends) + LONGEST_WAIT - time.monotonic()
            if only_if_stale and left > 0:
                return left
            unstarted = [*waiting, *following.values()]
            waiting.clear()
            following.clear()
            self._prefetch.reset()
        for firing in unstarted:
            self._finished(FinishedFiring(firing.claimed))
        return None

    def open(self) -> None:
        self._threads.enter()

    def close(self) -> None:
        self._children.close()
        self._threads.leave()
        if self._stop_own_loop is not None:
            self._stop_own_loop()

    def _fill_workers(self) -> None:
        waiting, for_loop = self._waiting, []
        while waiting and len(self._running) < self._size:
            if not waiting[0].claimed.definition.on_loop:
                self._ready.append(waiting[0])
            elif self._has_loop():
                for_loop.append(waiting[0])
            else:
                break
            self._running.add(waiting.popleft())
        if for_loop and self._loop is not None:
            self._loop.call_soon_threadsafe(self._start_tasks, for_loop)
        self._call_threads()

    def _call_threads(self) -> None:
        """Call as many as have begun a job, so that their number doubles while jobs take long.

        One thread runs a batch of short jobs in less time than it takes to wake the others.
        """
        ready = self._ready
        while self._threads_coming < min(len(ready), len(self._running) - len(ready) or 1):
            try:
                self._threads.run(self._work)
            except RuntimeError as error:
                self._note_shortage(error)
                while len(ready) > self._threads_coming:
                    self._running.remove(ready[-1])
                    self._waiting.appendleft(ready.pop())
                self._want_more()  # The dispatcher hands back what waits for too long.
                return
            self._threads_coming += 1

    def _has_loop(self) -> bool:
        try:
            if self._loop is None or self._loop.is_closed():
                self._start_own_loop()
        except RuntimeError as error:
            self._note_shortage(error)
            return False
        return True

    def _note_shortage(self, error: RuntimeError) -> None:
        if not self._short_of_threads:
            with suppress(Exception):  # A log handler may need a thread too.
                logger.warning("Jobs wait for a thread (%s). Allow more, or lower workers=.", error)
        self._short_of_threads = True

    def _start_own_loop(self) -> asyncio.AbstractEventLoop:
        self._loop, self._stop_own_loop = start_event_loop()
        self._loop.call_soon_threadsafe(self._note_loop_thread)
        return self._loop

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            loop = self._loop
            return self._start_own_loop() if loop is None or loop.is_closed() else loop

    def _done(self, execution: Execution, *, on_loop: bool) -> RunningFiring | None:
        """Free a worker. It gets the next firing itself if that is of its own kind."""
        if self._state.forked:
            exit_child(None)
        if execution.outlived:
            self.watchdog.ended(execution.firing)
            return None
        firing, finished, following = execution.firing, execution.finished(), None
        firing.on_stop = None  # It would form a reference cycle through the task's context.
        with self._lock:
            self._running.remove(firing)
            if not firing.claimed.prefetchable:
                self._quick = finished.run_time < _QUICK
                if len(self._running) <= self._slow:
                    self._slow = len(self._running)
                    self._quick_ended.notify()
            elif firing.started:
                self._prefetch.note(finished.run_time / TICKS_PER_SECOND)
            unstarted = self._go_on_after(finished) if self._following else ()
            waiting, ready = self._waiting, None if on_loop else self._ready
            if waiting and waiting[0].claimed.definition.on_loop == on_loop:
                self._running.add(following := waiting.popleft())
                if ready:
                    ready.append(following)
                    following = ready.popleft()
            else:
                following = ready.popleft() if ready else None
                if waiting:
                    self._fill_workers()
            wanted = len(waiting) <= self._wake_at_or_below
            if wanted:
                self._wake_at_or_below = -1
        self._finished(finished)
        for each in unstarted:
            self._finished(FinishedFiring(each.claimed))
        if wanted:
            self._want_more()
        return following

    def _go_on_after(self, finished: FinishedFiring) -> list[RunningFiring]:
        """Queue the next firing of a series. If that must not start, return all that are left."""
        rest, id_ = [], finished.claimed.id
        goes_on = finished.ending is not Ending.UNSTARTED and not finished.unschedule
        while (firing := self._following.pop(id_, None)) is not None:
            if goes_on:
                self._waiting.appendleft(firing)
                break
            rest.append(firing)
            id_ = firing.claimed.id
        return rest

    def _replace(self, hung: RunningFiring) -> None:
        """Free a worker whose job hangs."""
        with self._lock:
            self._running.remove(hung)
            self._prefetch.reset()
            self._fill_workers()
        self._want_more()

    def _work(self) -> None:
        with self._lock:
            self._threads_coming -= 1
            firing = self._ready.popleft() if self._ready else None
            self._call_threads()
        event_loop = self._event_loop
        while firing is not None:
            execution = (
                ChildExecution(self._state, firing, self._overdue, self._children)
                if firing.claimed.definition.process
                else Execution(self._state, firing, self._overdue)
            )
            try:
                Context().run(execution.run, event_loop)
            except BaseException as error:
                if self._state.forked:
                    exit_child(error)
                logger.exception("A log handler or a listener failed around %s", firing.claimed.job)
            firing = self._done(execution, on_loop=False)

    def _start_tasks(self, firings: list[RunningFiring]) -> None:
        for firing in firings:
            self._start_task(firing)

    def _start_task(self, firing: RunningFiring) -> None:
        execution = Execution(self._state, firing, self._overdue)
        task = asyncio.create_task(execution.arun(), context=Context())
        self._tasks[task] = execution
        task.add_done_callback(self._task_done, context=self._between_tasks)

    def _task_done(self, task: asyncio.Task[None]) -> None:
        if (following := self._done(self._tasks.pop(task), on_loop=True)) is not None:
            self._start_task(following)

    def _note_loop_thread(self) -> None:
        self._loop_thread = threading.get_ident()
