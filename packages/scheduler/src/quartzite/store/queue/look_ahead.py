"""Finding the floods in the lanes, and moving the start of each into its line.

A flood is a backlog of due triggers that need the same line. Once its start is in that line, it
takes its turns there, and claims may pass the rest of it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from quartzite.model import codes
from quartzite.store.db.batches import TRIGGER, AnyRow
from quartzite.store.db.rows import TriggerChanges, job_of, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.due import (
    PLACE_COLUMNS,
    Claimant,
    Lane,
    LineBacklog,
    Span,
    glance_at_due,
    place_of,
)
from quartzite.store.queue.floor import BOTTOM
from quartzite.store.queue.holds import overlap_of
from quartzite.store.queue.lines import LOOK_AT_LINES, line_columns, rank_of
from quartzite.store.queue.sources import Jobs
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import group_by

FLOOD = 150
"""So many triggers of one line, among those that a look reads, are a flood."""
_READ_AT_ONCE = 20_000
_MOVED_AT_ONCE = 1000
_JUDGED_BY = (*PLACE_COLUMNS, "trigger_state", "trigger_type", "overlap_policy", "fixed_delay")


class FoundFloods(NamedTuple):
    floods: list[LineBacklog]
    unfinished: list[Lane]
    """Those that go on beyond the floods that were found in them."""


def look_ahead(tx: Transaction, claimant: Claimant, lanes: Iterable[Lane]) -> FoundFloods:
    """Each lane is read from its very start, so that no trigger is moved before an earlier one."""
    where, jobs = claimant.filter(tx), Jobs(tx, claimant)
    floods, unfinished = dict[LineBacklog, list[AnyRow]](), list[Lane]()
    for lane in lanes:
        rows = glance_at_due(tx, where, lane, Span(BOTTOM, tx.now), _READ_AT_ONCE)
        jobs.read(map(job_of, rows))
        by_line = group_by(rows, lambda row: jobs.lines_of(row)[:1])
        found = {
            LineBacklog(x[0], lane): some for x, some in by_line.items() if x and len(some) >= FLOOD
        }
        floods |= found
        if found and len(rows) == _READ_AT_ONCE:
            unfinished.append(lane)
    if floods:
        share = -(-_MOVED_AT_ONCE // len(floods))
        _move(tx, {backlog: rows[:share] for backlog, rows in floods.items()})
    return FoundFloods([*floods], unfinished)


def _move(tx: Transaction, starts: Mapping[LineBacklog, Sequence[AnyRow]]) -> None:
    """Each start ends before a trigger that is held, has changed, or must be judged on time."""
    tx.lock("TRIGGER_ACCESS")
    keys = [key_of(row) for rows in starts.values() for row in rows]
    locked = tx.fetch(tx.tables.triggers, TRIGGER, keys, _JUDGED_BY, RowLock.SKIP_LOCKED)
    movable = {
        place_of(row)
        for row in locked
        if row.trigger_state == codes.WAITING and overlap_of(row) == "default"
    }
    changes = TriggerChanges(tx)
    for backlog, rows in starts.items():
        for row in rows:
            if place_of(row) not in movable:
                break
            columns = line_columns(backlog.line, rank_of(row), backlog.lane.recurring)
            changes.set(key_of(row), **columns)
    changes.write(as_read=locked)
    tx.wake_at(LOOK_AT_LINES)
