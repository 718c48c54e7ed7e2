"""One run of a job, in its three stages: claimed, running and finished. Times are in ticks."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from quartzite.jobs.definition import JobDefinition
from quartzite.model.codes import DEFAULT_PRIORITY, DEFAULT_QUEUE, Ending, Result, Suspicion
from quartzite.model.keys import Key, is_new_name
from quartzite.model.lines import Line
from quartzite.rules import Timeline

Unschedule = Literal["trigger", "job"]

_signalling = threading.Lock()


# The two records are never changed. Frozen classes or named tuples would slow every job.
@dataclass(slots=True, eq=False)
class ClaimedFiring:
    """What a claim read from the trigger, and what it decided."""

    id: str
    definition: JobDefinition
    job: Key
    trigger: Key
    arguments: dict[str, Any]
    trigger_data: dict[str, Any]
    stored_job_data: bytes | None
    scheduled: int
    """The occurrence's own time, which neither a misfire nor a retry moves."""
    due: int
    """The `next_fire_time` that was claimed."""
    stamp: int
    """The `prev_fire_time` that the claim wrote. If it has changed, the trigger has moved on."""
    trigger_start: int
    """The trigger's `start_time`. If it has changed, the trigger has been replaced."""
    execution_group: str | None = None
    """The group whose limit applies."""
    prefetchable: bool = False
    """It may wait for a worker, and be handed back if it waits too long."""
    trigger_address: str | None = None
    """Where a backend's claim left the trigger's row, for that backend's completion."""
    fired_address: str | None = None
    writer: str | None = None
    """The transaction that wrote both rows."""
    size: int = 0
    """The bytes of the trigger's and the job's stored data."""
    priority: int = DEFAULT_PRIORITY
    queue: str = DEFAULT_QUEUE
    previous: int | None = None
    next: int | None = None
    attempt: int = 0
    put_off: bool = False
    """The occurrence was given a later time on purpose, as by a snooze."""
    node: str | None = None
    """The trigger's preferred node, or * if that is automatic."""
    durable: bool = True
    """The job stays stored when its last trigger goes."""
    exclusive: bool = False
    """The job is non-concurrent."""
    fenced: bool = False
    """It counts against a cluster-wide limit, so it must stop if its node loses the database."""
    holds_others: bool = False
    """Other triggers may be waiting for it to end."""
    suspicion: Suspicion | None = None
    """It repeats a run that was cut off, and may have caused that."""
    lines: tuple[Line, ...] = ()
    """Those in which it has a place."""
    rank: int | None = None
    """Its trigger's, if that waited in line."""
    follows: str | None = None
    """The id of a firing of the same claim that must end before it starts."""
    start_by: float | None = None
    """Under a rate, it is handed back unless it starts by then, by the monotonic clock."""
    grace: float = math.inf
    """The seconds by which it may miss `start_by`."""
    counted_at: int | None = None
    """Under a rate, when the group's log counts its start."""
    timelines: tuple[Timeline, Timeline] | None = None
    """A repeating trigger's, before the claim and after it."""

    @property
    def keyed(self) -> bool:
        """It is a one-off whose key the user chose, and may choose again."""
        return self.next is None and not is_new_name(self.trigger.name.removeprefix("MT_"))

    @property
    def bars_overlap(self) -> bool:
        """Some firings must not start while its job runs, even once it has been given up on."""
        return self.holds_others or self.keyed


class Report(NamedTuple):
    """What a job has said about its own run."""

    result: Result = "succeeded"
    summary: str | None = None
    metrics: str | None = None
    """As JSON."""


NO_REPORT = Report()


class StopReason(Enum):
    INTERRUPT = auto()
    TIMEOUT = auto()
    HAND_OVER = auto()
    """The node is going away, or is cut off. A recoverable job runs again elsewhere."""


@dataclass(slots=True, eq=False)
class RunningFiring:
    """What the node's threads and the job itself share, from the claim until the run's end."""

    claimed: ClaimedFiring
    lease: int | None = None
    """The number of the node's lease at the claim. The job starts only under that same lease."""
    queued_at: float = 0.0
    """When it began to wait for a worker, by the monotonic clock."""
    start_within: float | None = None
    """The seconds that its claim allowed a job under a rate to start in."""
    started: int = 0
    progress: tuple[int, str | None] | None = None
    report: Report = NO_REPORT
    unschedule: Unschedule | None = None
    again: bool = False
    value: bytes | None = None
    """What the job has returned, as JSON, if it keeps its result."""
    stop: StopReason | None = None
    stop_seen: bool = False
    on_stop: Callable[[], object] | None = None

    def ask_to_stop(self, why: StopReason) -> None:
        with _signalling:
            if self.stop is not None:
                return
            self.stop, on_stop = why, self.on_stop
        if on_stop is not None:
            on_stop()

    def when_stopped(self, action: Callable[[], object]) -> None:
        """Add something to do when the job is asked to stop. It is done now if it already was."""
        with _signalling:
            if self.stop is None:
                earlier = self.on_stop
                self.on_stop = action if earlier is None else lambda: (earlier(), action())
                return
        action()


@dataclass(slots=True, eq=False)
class FinishedFiring:
    """What came of a firing. With the defaults, it was never started."""

    claimed: ClaimedFiring
    ending: Ending = Ending.UNSTARTED
    started: int = 0
    ended: int = 0
    """0 for a prefetchable one-off, since nothing is timed from its end."""
    run_time: int = 0
    result: Result = "succeeded"
    summary: str | None = None
    metrics: str | None = None
    error: str | None = None
    log: str | None = None
    changed_job_data: dict[str, Any] | None = None
    unschedule: Unschedule | None = None
    handed_over: bool = False
    """It was cancelled because its node was going away or was cut off."""
    interrupted: bool = False
    """It was asked to stop for good, whether it noticed or not."""
    traceback: str | None = None
    error_types: frozenset[str] = frozenset()
    """The names of the error's classes."""
    snooze: int | None = None
    """The job has asked to run again after so long. Its run counts as cancelled."""
    value: bytes | None = None
    keeps_row: bool = False
    """Its job hangs, so its fired row stays, disowned, until the firing is completed again."""
