"""What a node's threads have in common."""

import itertools
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.firing import FinishedFiring, RunningFiring, StopReason
from quartzite.jobs.listeners import Listener
from quartzite.model.clock import Clock
from quartzite.model.settings import Settings
from quartzite.rules import clip


class Lease:
    """The time for which the node knows that no peer can have declared it dead."""

    def __init__(self) -> None:
        self.number = 0
        self._until = 0.0

    @property
    def current(self) -> bool:
        return time.monotonic() < self._until

    def covers(self, firing: RunningFiring) -> bool:
        """False if the lease has lapsed at any time since the firing was claimed."""
        return firing.lease == self.number and time.monotonic() < self._until

    def renew(self, until: float, *, unbroken: bool) -> bool:
        """Returns whether the lease had lapsed."""
        lapsed = not (unbroken and self.current)
        self.number += lapsed
        self._until = until
        return lapsed


class StartDelay:
    """The seconds that the node allows itself between claiming a job under a rate and starting it.

    Each start is counted that much later, so a short one wastes little of the rate.
    """

    _SHORTEST, _LONGEST = 0.02, 30.0
    _AFTER_A_STALL = 0.1

    def __init__(self, workers: int) -> None:
        self.allowed, self._workers = self._SHORTEST, workers
        self._missed_for_children = 0
        """How many jobs in child processes have missed their deadlines in a row."""
        self._met = 0.0
        self._stalled: str | None = None
        """The group whose late start has last raised the allowance."""

    def note(self, firing: RunningFiring, for_child: float | None = None) -> bool:
        """Whether a job may still start. One claim's jobs share a deadline, and count once.

        The seconds that it has waited `for_child` need no allowance, since the next claim finds
        that child ready. But if that fails more often than there are children, other jobs get them.
        """
        claimed, within = firing.claimed, firing.start_within
        if (deadline := claimed.start_by) is None or within is None:
            return True
        left, group = deadline - time.monotonic(), claimed.execution_group
        may_start = left + claimed.grace >= 0
        if for_child is not None:
            self._missed_for_children = 0 if may_start else self._missed_for_children + 1
            if left < 0 and self._missed_for_children <= self._workers:
                left = min(0.0, left + for_child)
        delay = within - left
        if left < 0:
            needed = min(self._LONGEST, within + delay)
            if needed > self.allowed:
                self.allowed, self._stalled = needed, group
        elif delay < self.allowed / 2 and deadline != self._met:
            self._met, allowed = deadline, 0.8 * self.allowed
            if group == self._stalled and within >= self.allowed:
                # The stall is over, as when the event loop was blocked. Stepping down would cost
                # the rate five times its length. Another group's start does not show that.
                allowed = min(allowed, max(self._AFTER_A_STALL, 2 * delay))
            self.allowed = max(self._SHORTEST, allowed)
        return may_start


class InFlight:
    """The firings that the node has claimed and not yet recorded, and those that hang."""

    def __init__(self) -> None:
        self._firings: dict[str, RunningFiring] = {}
        self._hung: dict[str, RunningFiring] = {}
        self._changed = threading.Condition()
        self.size = 0
        """The bytes of their data."""

    def __len__(self) -> int:
        return len(self._firings)

    def interrupt(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            if (firing := self.get(id_)) is not None:
                firing.ask_to_stop(StopReason.INTERRUPT)

    def get(self, id_: str) -> RunningFiring | None:
        return self._firings.get(id_)

    def newest(self) -> RunningFiring | None:
        with self._changed:
            return next(reversed(self._firings.values()), None)

    def all(self) -> list[RunningFiring]:
        with self._changed:
            return list(self._firings.values())

    def add(self, firings: Iterable[RunningFiring]) -> None:
        with self._changed:
            for firing in firings:
                claimed = firing.claimed
                self._firings[claimed.id] = firing
                self.size += claimed.size

    def remove(self, firings: Iterable[FinishedFiring]) -> None:
        with self._changed:
            for firing in firings:
                if self._firings.pop(firing.claimed.id, None) is not None:
                    self.size -= firing.claimed.size
            self._changed.notify_all()

    def hung(self) -> list[RunningFiring]:
        """Those whose jobs still run, although they were given up on."""
        with self._changed:
            return list(self._hung.values())

    def add_hung(self, firing: RunningFiring) -> None:
        with self._changed:
            self._hung[firing.claimed.id] = firing

    def remove_hung(self, firing: RunningFiring) -> None:
        """If it kept its fired row, it is in flight again until that is deleted."""
        with self._changed:
            del self._hung[firing.claimed.id]
            if firing.claimed.bars_overlap:
                self.add([firing])

    def row_ids(self) -> set[str]:
        """The ids of all the fired rows that the node should have."""
        with self._changed:
            kept = (id_ for id_, firing in self._hung.items() if firing.claimed.bars_overlap)
            return {*self._firings, *kept}

    def wait_until_no_rows(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.row_ids())

    def wait_until_empty(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._firings, seconds)


@dataclass
class NodeState:
    node: str
    settings: Settings
    clock: Clock
    code: Mapping[str, JobDefinition]
    listeners: list[Listener]
    active: bool = True
    """False in standby, and from the start of a shutdown."""
    forked: bool = False
    """This is a forked child's copy. If the child leaves the job that forked it, it must end."""
    inherited: set[str] = field(default_factory=set)
    """The ids of an earlier process's firings that could not be recovered on joining."""
    withheld: frozenset[str] = frozenset()
    """The code that the node may not run yet, as a peer runs it under a former name."""
    lease: Lease = field(default_factory=Lease)
    in_flight: InFlight = field(default_factory=InFlight)

    def __post_init__(self) -> None:
        self.id_prefix = f"{clip(self.node, 100)}_{secrets.token_hex(4)}"
        self._counter = itertools.count()
        self.starts = StartDelay(self.settings.workers)

    def new_id(self) -> str:
        return f"{self.id_prefix}{next(self._counter):08x}"
