"""Running one firing's job, and working out how it ended."""

import asyncio
import inspect
import json
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from contextvars import copy_context
from functools import partial
from typing import Any

from quartzite.jobs.context import JobContext
from quartzite.jobs.endings import snooze_in
from quartzite.jobs.firing import FinishedFiring, RunningFiring, StopReason
from quartzite.jobs.listeners import tell
from quartzite.jobs.logs import FiringLog, current_firing, current_log, start_capture
from quartzite.jobs.providers import aprovide, provide
from quartzite.jobs.returns import keep_value
from quartzite.model import job_data
from quartzite.model.clock import TICKS_PER_SECOND, span_ticks, tick_span
from quartzite.model.codes import Ending, Result
from quartzite.model.errors import JobCancelled, JobTimeoutError
from quartzite.model.events import Outcome
from quartzite.process.forks import exit_child
from quartzite.process.timers import Timer, timers
from quartzite.rules import describe_duration
from quartzite.rules.error_types import types_of
from quartzite.runner.awaiting import GetLoop, enter_on_loop, finish_on_loop
from quartzite.runner.stacks import Whereabouts
from quartzite.runner.state import NodeState
from quartzite_core.errors import ConfigurationError

logger = logging.getLogger("quartzite.jobs")

_UNSTARTED, _SUCCESS = Ending.UNSTARTED, Ending.SUCCESS  # An enum's attributes are slow to read.
_NO_TYPES = frozenset[str]()
_STOPPED = (JobCancelled, asyncio.CancelledError)
_RESULT_OF: dict[Ending, Result] = {Ending.FAILURE: "failed", Ending.CANCELLATION: "cancelled"}
"""These endings overrule what the job reported."""


def drop_own_frames(error: BaseException) -> None:
    """They tell the reader nothing, and take most of the time that a short failure costs."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_globals is globals():
        entry = entry.tb_next
    if entry is not None:
        error.__traceback__ = entry


class Execution:
    """Call `run` or `arun` once, in a `contextvars` context of its own. Neither raises."""

    # Every job makes one of these, and slots are read fastest.
    __slots__ = (
        "_announced", "_began", "_changed_job_data", "_claimed", "_decision", "_definition",
        "_ended", "_ending", "_error", "_error_types", "_log", "_log_text", "_made_context", "_now",
        "_overdue", "_run_time", "_snooze", "_state", "_timeout", "_timer", "_traceback",
        "_variables", "_whereabouts", "firing", "outlived",
    )  # fmt: skip

    def __init__(
        self, state: NodeState, firing: RunningFiring, overdue: Callable[["Execution"], None]
    ) -> None:
        self._state, self.firing, self._overdue = state, firing, overdue
        self._claimed, self._definition = firing.claimed, firing.claimed.definition
        self._timer: Timer | None = None
        self._log: FiringLog | None = None
        self._made_context: JobContext | None = None
        self._announced = False
        self._began = self._ended = self._run_time = 0
        self._ending = _UNSTARTED
        self._error: str | None = None
        self._traceback: str | None = None
        self._error_types = _NO_TYPES
        self._snooze: int | None = None
        self._log_text: str | None = None
        self._changed_job_data: dict[str, Any] | None = None
        self._decision: threading.Lock | None = None
        """Once the job is overdue, whoever takes this says how it ended: worker or watchdog."""
        self.outlived = False
        """The job has ended, but had been given up on before."""

    def finished(self) -> FinishedFiring:
        """What came of the firing. Its task may also have been cancelled before it began."""
        firing, ending, stop = self.firing, self._ending, self.firing.stop
        result, summary, metrics = firing.report
        return FinishedFiring(
            self._claimed,
            ending,
            firing.started,
            self._ended,
            self._run_time,
            _RESULT_OF.get(ending, result),
            summary,
            metrics,
            self._error,
            self._log_text,
            self._changed_job_data,
            firing.unschedule,
            stop is not None and stop is StopReason.HAND_OVER and ending is Ending.CANCELLATION,
            stop is not None and stop is StopReason.INTERRUPT,
            self._traceback,
            self._error_types,
            self._snooze,
            firing.value,
        )

    @property
    def _context(self) -> JobContext:
        # On Python 3.11, `cached_property` would have all workers share one lock.
        if self._made_context is None:
            self._made_context = JobContext(self.firing, self._state.node)
        return self._made_context

    def run(self, event_loop: GetLoop) -> None:
        while early := self._early():
            time.sleep(early)
        if not self._begin():
            return
        firing, definition = self.firing, self._definition
        try:
            wanted = self._admit()
            while wanted:
                if definition.services:
                    with ExitStack() as stack:
                        built_in = {JobContext: self._context}
                        from_thread = partial(enter_on_loop, event_loop, firing)
                        services = provide(definition.services, built_in, stack, from_thread)
                        self._call(services, event_loop)
                else:
                    self._call(self._built_in(), event_loop)
                wanted, firing.again = firing.again and firing.stop is None, False
        except BaseException as error:
            self._end(error)
        else:
            self._end(None)

    async def arun(self) -> None:
        while early := self._early():
            await asyncio.sleep(early)
        if not self._begin():
            return
        firing, definition, task = self.firing, self._definition, asyncio.current_task()
        assert task is not None
        try:
            wanted = self._admit()
            firing.when_stopped(lambda: task.get_loop().call_soon_threadsafe(task.cancel))
            while wanted:
                if definition.services:
                    async with AsyncExitStack() as stack:
                        await self._acall(
                            await aprovide(definition.services, {JobContext: self._context}, stack)
                        )
                else:
                    value = await self._invoke(self._built_in())
                    if definition.keep_result:
                        keep_value(firing, value)
                wanted, firing.again = firing.again and firing.stop is None, False
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and task.cancelling():
                firing.ask_to_stop(StopReason.HAND_OVER)  # If we did not ask, the loop is closing.
            self._end(error)
        else:
            firing.stop_seen |= task.cancelling() > 0
            self._end(None)

    def _early(self) -> float:
        """Seconds to wait for a firing that was claimed just before its time."""
        clock = self._state.clock
        self._now = clock.ticks()
        if self._claimed.due <= self._now or not self._state.active:
            return 0.0
        return min(clock.seconds_until(self._claimed.due), clock.lead / TICKS_PER_SECOND)

    def _built_in(self) -> dict[Any, Any]:
        return {JobContext: self._context} if self._definition.parameters.supplied else {}

    def _invoke(self, services: dict[Any, Any]) -> Any:
        definition, arguments = self._definition, self._claimed.arguments
        if (codecs := definition.parameters.signature.codecs) is not None:
            arguments = codecs.decode(arguments)
        if not definition.parameters.supplied:
            return definition.function(**arguments)
        return definition.function(**arguments, **definition.supply(services))

    def _call(self, services: dict[Any, Any], event_loop: GetLoop) -> None:
        try:
            answer = self._invoke(services)
            if answer is not None and inspect.isawaitable(answer):
                answer = finish_on_loop(answer, event_loop(), self.firing)
            if self._definition.keep_result:
                keep_value(self.firing, answer)
        finally:
            if self._state.forked:  # The providers' clean-up is the parent's to do.
                exit_child(sys.exception())

    async def _acall(self, services: dict[Any, Any]) -> None:
        try:
            value = await self._invoke(services)
            if self._definition.keep_result:
                keep_value(self.firing, value)
        finally:
            if self._state.forked:
                exit_child(sys.exception())

    def _begin(self, for_child: float | None = None) -> bool:
        state, firing, settings = self._state, self.firing, self._state.settings
        if firing.stop is StopReason.HAND_OVER or not (state.active and state.lease.covers(firing)):
            return False
        if self._claimed.start_by is not None and not state.starts.note(firing, for_child):
            return False
        current_firing.set(self._claimed)
        captures = self._definition.capture_logs
        if settings.capture_logs if captures is None else captures:
            self._log = start_capture(settings.log_limits)
        timeout = self._definition.timeout
        self._timeout = settings.timeout if timeout is None else timeout
        firing.started, self._began = self._now, time.perf_counter_ns()
        if self._timeout:
            task = asyncio.current_task() if self._definition.on_loop else None
            self._whereabouts, self._variables = Whereabouts(task), copy_context()
            self._timer = timers.start(self._timeout.total_seconds(), self._time_out)
        return True

    def _time_out(self) -> None:
        self._decision = threading.Lock()
        self._overdue(self)
        self.firing.ask_to_stop(StopReason.TIMEOUT)

    @property
    def is_decided(self) -> bool:
        return self._decision is not None and self._decision.locked()

    def take_decision(self) -> bool:
        return self._decision is None or self._decision.acquire(blocking=False)

    def give_up(self) -> None:
        """From another thread, which has taken the decision: end the run while its job goes on."""
        grace = describe_duration(self._state.settings.timeout_grace)
        error = JobTimeoutError(
            f"The job outlasted its timeout of {describe_duration(self._timeout)}, and did not "
            f"stop within another {grace}. It is left running, where the traceback shows."
        ).with_traceback(self._whereabouts.traceback())
        interrupted = self.firing.stop is StopReason.INTERRUPT
        self._ending = Ending.CANCELLATION if interrupted else Ending.FAILURE
        self._stop_clock()
        self._variables.run(self._fail, error)
        self._variables.run(self._announce, error)

    def _stop_clock(self) -> None:
        self._run_time = (time.perf_counter_ns() - self._began) // 100
        if self._claimed.next is not None or not self._claimed.prefetchable:
            self._ended = self._state.clock.ticks()

    def _admit(self) -> bool:
        if self.firing.stop is not None:
            raise JobCancelled
        if listeners := self._state.listeners:
            context = self._context
            for listener in listeners:
                if listener.veto(context):
                    self._ending = Ending.VETO
                    return False
            self._announced = True
            tell(listeners, "started", context)
            if self._timer is not None:
                self._variables = copy_context()  # A listener may need its own in `finished`.
        return True

    def _end(self, error: BaseException | None) -> None:
        if self._state.forked:
            exit_child(error)
        firing = self.firing
        if self._timer is not None:
            timers.cancel(self._timer)
            self._timer = None  # Its action refers back to this object.
            if not self.take_decision():
                self.outlived = True
                return
        self._stop_clock()
        if self._ending is not _UNSTARTED:
            return  # It was vetoed.
        if error is None and firing.stop is None and not self._definition.save_data:
            self._ending = _SUCCESS
        else:
            error = self._judge(error)
        if self._announced or self._log is not None:
            self._announce(error)

    def _judge(self, error: BaseException | None) -> BaseException | None:
        """Decide how the run ended, and return the error that it is to be known by."""
        firing, delay = self.firing, snooze_in(error)
        stopped = delay is not None or isinstance(error, _STOPPED)
        if firing.stop is StopReason.TIMEOUT and (error is None or stopped):
            late = JobTimeoutError(
                f"The job outlasted its timeout of {describe_duration(self._timeout)}"
            )
            late.__cause__, error = error, late
        elif delay is not None:
            self._ending, self._snooze = Ending.CANCELLATION, span_ticks(delay)
            firing.report = firing.report._replace(
                summary=f"Snoozed for {describe_duration(delay)}"
            )
        elif isinstance(error, JobCancelled) or (firing.stop and (stopped or firing.stop_seen)):
            self._ending = Ending.CANCELLATION
        if self._definition.save_data:
            error = self._keep_data() or error
        if self._ending is Ending.UNSTARTED:
            self._ending = Ending.SUCCESS if error is None else Ending.FAILURE
        if error is not None and self._ending is Ending.FAILURE:
            self._fail(error)
        return error

    def _announce(self, error: BaseException | None) -> None:
        if self._log is not None:
            self._log_text = self._log.text()
        if self._announced:
            result, summary, metrics = self.firing.report
            outcome = Outcome(
                _RESULT_OF.get(self._ending, result),
                tick_span(self._run_time),
                error if self._ending is Ending.FAILURE else None,
                summary,
                json.loads(metrics) if metrics else {},
            )
            tell(self._state.listeners[::-1], "finished", self._context, outcome)

    def _keep_data(self) -> ConfigurationError | None:
        try:
            data, before = (
                self._context.job_data,
                job_data.without_types(job_data.decode_data(self._claimed.stored_job_data)),
            )
            if data != before:
                self._changed_job_data = job_data.check_data(data)
        except ValueError as error:
            return ConfigurationError(f"The job's data was not saved. {error}")
        return None

    def _fail(self, error: BaseException) -> None:
        claimed = self._claimed
        drop_own_frames(error)
        self._error = "".join(traceback.format_exception_only(error)).strip()
        self._traceback = "".join(traceback.format_exception(error))
        self._error_types = types_of(error)
        message, about = "The job %s failed (trigger %s)", (claimed.job, claimed.trigger)
        if self._log is not None:
            current_log.set(None)
            details = (type(error), error, error.__traceback__)
            self._log.add(
                logger.makeRecord(logger.name, logging.ERROR, "", 0, message, about, details)
            )
        logger.error(message, *about, exc_info=error)
