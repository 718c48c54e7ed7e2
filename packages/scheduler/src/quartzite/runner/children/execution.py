"""The node's side of a firing in a child. Listeners, the timeout and the verdict stay here."""

import signal
import time
from collections.abc import Callable
from dataclasses import replace

from quartzite.jobs.firing import RunningFiring
from quartzite.model.errors import JobCancelled
from quartzite.runner.awaiting import GetLoop
from quartzite.runner.children.channel import Ended, Logged, Progress
from quartzite.runner.children.exceptions import unpack
from quartzite.runner.children.pool import Child, Children
from quartzite.runner.execution import Execution
from quartzite.runner.state import NodeState

SECONDS_TO_CLEAN_UP = 1.0
"""From asking a job to stop until its process is killed."""


class ChildExecution(Execution):
    __slots__ = ("_children",)

    def __init__(
        self,
        state: NodeState,
        firing: RunningFiring,
        overdue: Callable[[Execution], None],
        children: Children,
    ) -> None:
        super().__init__(state, firing, overdue)
        self._children = children

    def run(self, event_loop: GetLoop) -> None:
        """The time that a child takes to start is no part of the run."""
        child, error, waited, began = None, None, None, time.monotonic()
        try:
            child = self._children.take(self._definition, self._is_unwanted)
            waited = time.monotonic() - began
        except BaseException as failure:
            error = failure
        try:
            while early := self._early():
                time.sleep(early)
            if isinstance(error, JobCancelled) or not self._begin(waited):
                return
            try:
                if self._admit() and child is not None:
                    error = self._run_in(child)
            except BaseException as failure:
                error = failure
            if child is not None and not child.fit:
                self._children.give_back(child)  # It must be gone before the run counts as ended.
                child = None
            self._end(error)
        finally:
            if child is not None:
                self._children.give_back(child)

    def _is_unwanted(self) -> bool:
        return self.firing.stop is not None or not self._state.active

    def _run_in(self, child: Child) -> BaseException | None:
        firing, deadline = self.firing, None
        child.fit, child.jobs = False, child.jobs + 1
        claimed = replace(self._claimed, definition=None, timelines=None)  # type: ignore[arg-type]
        child.send((self._definition.class_name, claimed, firing.started))
        while deadline is None or time.monotonic() < deadline:
            try:
                message = child.receive()
            except Exception as error:
                if deadline is None:
                    return error.with_traceback(None)
                break  # It has died, or our signal has cut a message short.
            if isinstance(message, Ended):
                child.fit, child.memory = deadline is None, message.memory
                return self._take_over(message)
            if isinstance(message, Logged):
                message.handle()
            elif isinstance(message, Progress):
                firing.progress = message.value
            if deadline is None and firing.stop is not None:
                # The watchdog must not take the job for one that hangs.
                grace = self._state.settings.timeout_grace.total_seconds() / 2
                deadline = time.monotonic() + min(SECONDS_TO_CLEAN_UP, grace)
                child.process.send_signal(signal.SIGUSR2)
        return JobCancelled("Its process was killed.")

    def _take_over(self, ended: Ended) -> BaseException | None:
        for name, value in ended.said.items():
            setattr(self.firing, name, value)
        if ended.job_data is not None:
            self._context.job_data = ended.job_data
        return None if ended.error is None else unpack(ended.error)
