"""What a claim knows besides its triggers: their jobs, and what earlier claims have learnt."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from quartzite.jobs.definition import class_name_of
from quartzite.model.keys import Key
from quartzite.model.lines import Line
from quartzite.model.settings import Settings
from quartzite.store.db.batches import JOB, AnyRow
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.bookmarks import Bookmarks
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.floor import BOTTOM, Floor
from quartzite.store.queue.lanes import Lanes
from quartzite.store.queue.lines import ReadHeads, lines_of
from quartzite.store.queue.ready_lines import ReadyLines

_MARGIN = 2.0

_kind = attrgetter(*JOB, "execution_group", "trigger_group")


class LockWaits:
    """Tells for how long triggers keep their turn while another transaction has them locked."""

    def __init__(self, settings: Settings) -> None:
        self.seconds = settings.check_in_window + _MARGIN
        """A frozen node has lost its locks by then. A caller may hold one for much longer."""
        self._forgotten_after = 2 * settings.poll_interval.total_seconds() + self.seconds
        self._locked: dict[Key, tuple[float, float]] = {}
        """When claims first and last found each locked. The latest is last."""

    def locked_for(self, key: Key) -> float:
        now, locked = time.monotonic(), self._locked
        while locked and locked[oldest := next(iter(locked))][1] < now - self._forgotten_after:
            del locked[oldest]
        first, _ = locked.pop(key, (now, now))
        locked[key] = first, now
        return now - first


@dataclass
class Sources:
    """Where a node's claims look. It lasts from one claim to the next."""

    lanes: Lanes
    read_heads: ReadHeads
    lock_waits: LockWaits
    floor: Floor
    bookmarks: Bookmarks
    lines: ReadyLines = field(default_factory=ReadyLines)
    checked: tuple[int, set[object]] = field(default_factory=lambda: (BOTTOM, set()))
    """A floor, and triggers in the lanes that are known to have no earlier one under it."""
    shared_backlogs: set[Line] = field(default_factory=set)
    """The lines, counted for the whole cluster, of the backlogs that claims left in the lanes."""


class Jobs:
    """The rows of the jobs that a claim meets."""

    def __init__(self, tx: Transaction, claimant: Claimant) -> None:
        self._tx, self._code = tx, claimant.code
        self._limited = bool(tx.settings.limits)  # Another thread may set limits meanwhile.
        self.rows: dict[Key, AnyRow] = {}
        self.exclusive: set[Key] = set()
        self.saving: set[Key] = set()
        """The exclusive ones whose runs save data."""
        self._lines: dict[tuple[object, ...], tuple[Line, ...]] = {}

    def read(self, keys: Iterable[Key], *, again: bool = False) -> None:
        wanted = set(keys) if again else set(keys) - self.rows.keys()
        for row in self._tx.fetch(self._tx.tables.job_details, JOB, wanted):
            self.rows[job_of(row)] = row
            definition = self._code.get(row.job_class_name)
            if row.is_nonconcurrent or (definition and not definition.concurrent):
                self.exclusive.add(job_of(row))
                if row.is_update_data or (definition and definition.save_data):
                    self.saving.add(job_of(row))

    @cached_property
    def _former_code(self) -> set[str]:
        return {class_name_of(key) for job in self._code.values() for key in job.former_keys}

    def is_renamed(self, row: AnyRow) -> bool:
        """This node will move the trigger to its job's present name."""
        return self.rows[job_of(row)].job_class_name in self._former_code

    def lines_of(self, row: AnyRow) -> tuple[Line, ...]:
        """A job's own line is among them only once its row has been read."""
        exclusive = bool(self.exclusive) and job_of(row) in self.exclusive
        if not (self._limited or exclusive):
            return ()
        if (lines := self._lines.get(alike := (_kind(row), exclusive))) is None:
            lines = self._lines[alike] = lines_of(self._tx, row, exclusive=exclusive)
        return lines
