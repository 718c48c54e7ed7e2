"""The child's side: it runs one job at a time on its main thread, until the node says no more."""

import asyncio
import logging
import os
import resource
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from quartzite.jobs.context import JobContext
from quartzite.jobs.endings import Snooze, snooze_in
from quartzite.jobs.firing import RunningFiring, StopReason
from quartzite.jobs.logs import current_firing
from quartzite.model import job_data
from quartzite.model.errors import JobCancelled
from quartzite.process.forks import after_fork, exit_child
from quartzite.runner.children.channel import Channel, Ended, Logged, Progress
from quartzite.runner.children.exceptions import pack
from quartzite.runner.event_loop import start_event_loop
from quartzite.runner.execution import Execution, drop_own_frames
from quartzite.runner.state import NodeState
from quartzite_core.errors import ConfigurationError

_THE_NODES = ("claimed", "lease", "queued_at", "started", "stop", "on_stop")
_SAID = [each.name for each in fields(RunningFiring) if each.name not in _THE_NODES]


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all of the child's jobs, which may share clients and pools."""
    return start_event_loop()[0]


def _resident_bytes() -> int:
    """Without /proc, this is the most that the process has ever had."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024


def ignore_stop_signals() -> None:
    """The node decides when its jobs stop. Unlike SIG_IGN, a handler ends at `exec`."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)


class _Context(JobContext):
    def __init__(self, firing: RunningFiring, node: str, channel: Channel) -> None:
        super().__init__(firing, node)
        self._channel, self._pid = channel, os.getpid()

    def report_progress(self, percent: float, message: str | None = None) -> None:
        before = self._firing.progress
        super().report_progress(percent, message)
        if self._firing.progress != before and os.getpid() == self._pid:
            self._channel.send(Progress(self._firing.progress))


class _Run(Execution):
    """Calls the job with its providers and middleware. The rest is the node's."""

    __slots__ = ("error", "is_running")

    def __init__(self, state: NodeState, firing: RunningFiring, channel: Channel) -> None:
        super().__init__(state, firing, lambda _: None)
        self._made_context = _Context(firing, state.node, channel)
        self.error: BaseException | None = None
        self.is_running = False

    def _early(self) -> float:
        return 0.0

    def _begin(self, for_child: float | None = None) -> bool:
        current_firing.set(self._claimed)
        return True

    def _admit(self) -> bool:
        self.is_running = True
        return super()._admit()

    def _end(self, error: BaseException | None) -> None:
        self.is_running, self.error = False, error
        if self._state.forked:
            exit_child(error)

    def stop(self) -> None:
        """From the signal's handler. A `def` job gets the exception wherever it is."""
        self.firing.ask_to_stop(StopReason.INTERRUPT)
        if self.is_running and not self._definition.is_async:
            raise JobCancelled

    def ended(self, memory: int) -> Ended:
        error, data = self.error, None
        if self._definition.save_data and "job_data" in vars(self._context):
            try:
                data = job_data.check_data(self._context.job_data)
            except ValueError as cause:
                error = ConfigurationError(f"The job's data was not saved. {cause}")
        if (delay := snooze_in(error)) is not None:
            error = Snooze(delay)  # A subclass might not pickle.
        elif error is not None:
            drop_own_frames(error)
        said = {name: getattr(self.firing, name) for name in _SAID}
        return Ended(said, data, None if error is None else pack(error), memory)


class Server:
    def __init__(self, channel: Channel, state: NodeState, *, measures_memory: bool) -> None:
        self._channel, self._state, self._measures_memory = channel, state, measures_memory
        self._run: _Run | None = None
        after_fork(self)

    def forked(self) -> None:
        self._state.forked, self._run = True, None
        self._channel.close()

    def forward_logs(self, levels: Mapping[str, int]) -> None:
        """A job's records go to the node's handlers alone, so that none is written twice."""
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        call_handlers, server, fallback = logging.Logger.callHandlers, self, logging.Handler()

        def forward(self: logging.Logger, record: logging.LogRecord) -> None:
            if server._run is None:
                call_handlers(self, record)
                return
            try:
                server._channel.send(Logged.of(record))
            except Exception:
                fallback.handleError(record)

        logging.Logger.callHandlers = forward  # type: ignore[method-assign]

    def serve(self) -> None:
        while (order := self._channel.receive()) is not None:
            code, claimed, started = order
            claimed.definition = self._state.code[code]
            run = _Run(self._state, RunningFiring(claimed, started=started), self._channel)
            self._run = run
            signal.signal(signal.SIGUSR2, self._stop)
            if claimed.definition.is_async:
                Context().run(asyncio.run_coroutine_threadsafe, run.arun(), _event_loop()).result()
            else:
                Context().run(run.run, _event_loop)
            self._run = None
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError, AttributeError):
                    stream.flush()
            self._channel.send(run.ended(_resident_bytes() if self._measures_memory else 0))

    def _stop(self, *_: Any) -> None:
        if self._run is not None:
            self._run.stop()
