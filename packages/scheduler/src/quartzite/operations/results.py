"""`scheduler.results`."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from quartzite.jobs.returns import decode_value
from quartzite.model.errors import NotFoundError, StoreError, WaitTimeoutError
from quartzite.model.ids import read_id
from quartzite.model.records import Enqueued, JobResult
from quartzite.model.settings import Duration
from quartzite.operations.base import Operations
from quartzite.operations.callers import awaitable
from quartzite.rules import parse_duration
from quartzite.runner.waiters import Waiter
from quartzite.store.queries import results
from quartzite.store.queries.results import Found
from quartzite_core.errors import ConfigurationError

ResultRef = str | Enqueued | JobResult
"""An id, or something that has one."""

_PATIENCE_WITH_UNKNOWN = 5.0
"""Seconds for which the transaction that enqueued a job may yet commit."""


def id_of(ref: ResultRef) -> str | None:
    if isinstance(ref, Enqueued | JobResult):
        return ref.id
    if isinstance(ref, str):
        return read_id(ref)
    raise ConfigurationError(
        f"A {type(ref).__name__} does not name a job. Give what enqueue returned, or its id."
    )


def check_id(job: ResultRef) -> str:
    if (id_ := id_of(job)) is None:
        raise ConfigurationError(not_an_id(job))
    return id_


def not_an_id(ref: object) -> str:
    return f"{str(ref)[:60]!r} is not a job's id. Give what enqueue returned, or its id."


class Results(Operations):
    def get(self, job: ResultRef, *, plain: bool = False) -> JobResult | None:
        """None if the job is not committed yet, never existed, or has been forgotten.

        With `plain`, the value is the stored JSON, whatever the job's annotation says.
        """
        found = None if (id_ := id_of(job)) is None else self._find(id_)
        return None if found is None else self._with_value(found, plain=plain)

    aget = awaitable(get)

    def wait(self, job: ResultRef, timeout: Duration | None = None) -> JobResult:
        """Return the job's result once it has ended, in whichever way."""
        wait, woken = _Wait(self, job, timeout), threading.Event()
        with closing(wait):
            while not isinstance(answer := wait.look(woken.set), JobResult):
                woken.wait(answer)
                woken.clear()
        return answer

    async def await_result(self, job: ResultRef, timeout: Duration | None = None) -> JobResult:
        """The same, with a thread only while it reads."""
        wait, woken = _Wait(self, job, timeout), asyncio.Event()
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(woken.set)

        try:
            while not isinstance(answer := await asyncio.to_thread(wait.look, wake), JobResult):
                with suppress(TimeoutError):
                    async with asyncio.timeout(answer):
                        await woken.wait()
                woken.clear()
        finally:
            await asyncio.shield(asyncio.to_thread(wait.close))
        return answer

    def _find(self, id_: str) -> Found | None:
        self._transactions.store.has("additions")  # An upgrade may have brought them.
        return self._transactions.read(partial(results.find, id_=id_), by_index=True)

    def _with_value(self, found: Found, *, plain: bool = False) -> JobResult:
        if found.value is None:
            return found.result
        job = None if plain else self._registry.find_code(found.code or "")
        return replace(found.result, value=decode_value(job, found.value))


class WaitDeadline:
    """How long a wait may go on."""

    def __init__(self, job: ResultRef, timeout: Duration | None) -> None:
        if (id_ := id_of(job)) is None:
            raise NotFoundError(not_an_id(job))
        self.id, self._began = id_, time.monotonic()
        self._timeout = (
            math.inf if timeout is None else parse_duration(timeout, "timeout").total_seconds()
        )

    def left(self, result: JobResult | None) -> float:
        """The seconds that are left for a job that has not ended. Raises if there are none."""
        waited = time.monotonic() - self._began
        limit = self._timeout if result else min(self._timeout, _PATIENCE_WITH_UNKNOWN)
        if waited < limit:
            return limit - waited
        if result is None:
            raise NotFoundError(
                f"Nothing is known of the job {self.id}. Commit the transaction that enqueued it "
                "before you wait. If it has ended, give it keep_result=True, or a longer "
                "keep_results=."
            )
        raise WaitTimeoutError(
            f"The job {self.id} is still {result.status} after {self._timeout:g} s. It goes on: "
            "wait again, or cancel it."
        )


class _Wait:
    """What `wait` and its awaitable form share: all but the sleeping."""

    def __init__(self, owner: Results, job: ResultRef, timeout: Duration | None) -> None:
        self._owner, self._deadline = owner, WaitDeadline(job, timeout)
        self._id = self._deadline.id
        self._waiter: Waiter | None = None
        self._lock = threading.Lock()
        """A task that is cancelled closes the wait while a thread may still look."""
        self._closed = False

    def look(self, wake: Callable[[], object]) -> JobResult | float:
        """The result, or the seconds to sleep unless `wake` is called."""
        transactions, found = self._owner._transactions, self._owner._find(self._id)
        if found and found.result.ended:
            return self._owner._with_value(found)
        left = self._deadline.left(found and found.result)
        if found and found.is_silent and transactions.store.is_writable("additions"):
            with suppress(StoreError):  # As on a replica. Polling will do.
                transactions.brief.write(partial(results.have_announced, id_=self._id))
        with self._lock:
            if self._closed:
                return 0.0
            if self._waiter is None:
                poll = transactions.settings.poll_interval.total_seconds()
                store, name = transactions.store, transactions.scheduler
                self._waiter = Waiter(store, name, self._id, wake, poll)
            return min(left, self._waiter.pause(announced=bool(found and not found.is_silent)))

    def close(self) -> None:
        with self._lock:
            waiter, self._waiter, self._closed = self._waiter, None, True
        if waiter is not None:
            waiter.close()
