"""Finding work that will not run until somebody acts."""

import time
from collections.abc import Collection
from dataclasses import replace
from itertools import count

from sqlalchemy import String, bindparam, exists, literal_column, or_, select

from quartzite.model import codes
from quartzite.model.keys import Key
from quartzite.store.db.batches import JOB, AnyRow, AnySelect
from quartzite.store.db.rows import job_of, key_of
from quartzite.store.db.transaction import Transaction, built_once
from quartzite.store.queue.due import Claimant, DueFilter, Span, in_lane
from quartzite.store.queue.lanes import list_lanes
from quartzite.store.queue.pauses import RETRIES_EXHAUSTED
from quartzite_core.dialect.runtime import RowLock

_HEAD_COLUMNS = (*JOB, "py_queue", "preferred_node")
_READ_AT_ONCE = 50
_LEAST_READS = 100
_SECONDS_FOR_LINES = 0.25
"""A probe must answer soon, however many lines there are."""


def _every_queue(tx: Transaction) -> DueFilter:
    return replace(Claimant("", {}, str).filter(tx), queues=None)


def unknown_jobs(tx: Transaction, known: Collection[str], due_before: int, most: int) -> list[Key]:
    """Jobs with an overdue trigger in a lane, whose code is not among the `known` names."""
    jobs, triggers = tx.tables.job_details, tx.tables.triggers
    j, t = jobs.c, triggers.c
    overdue = exists().where(
        tx.where(triggers, trigger_state=codes.WAITING),
        *(t.job_name == j.job_name, t.job_group == j.job_group),
        *(t.next_fire_time > 0, t.next_fire_time < due_before),
    )
    query = select(j.job_name, j.job_group).where(tx.where(jobs), overdue)
    if known:
        query = query.where(~tx.store.runtime.is_in(j.job_class_name, sorted(known)))
    return sorted(map(job_of, tx.rows(query, most=most)))


def due_heads(tx: Transaction, due_by: int) -> list[AnyRow]:
    """The first trigger of each lane, if it was due by then. What no node takes ends up there."""
    where, span = _every_queue(tx), Span(1, due_by)
    columns = [tx.tables.triggers.c[name] for name in _HEAD_COLUMNS]
    heads: list[AnyRow] = []
    for lane in list_lanes(tx, where, span):
        query = in_lane(where, lane.reach, *columns).params(lane.parameters | span._asdict())
        heads += tx.rows(query, RowLock.READ_PAST, most=1)
    return heads


def due_in_lines(tx: Transaction, due_by: int) -> list[AnyRow]:
    """The oldest triggers that wait in line, and the first of each line, if due by then.

    What no node takes ends up among those. Each read is one short range of an index. Where there
    is no time to visit all lines, such work is found once it is the oldest.
    """
    t = tx.tables.triggers.c
    oldest = _blocked(tx).where(t.py_line.is_not(None), t.next_fire_time.between(1, due_by))
    found = [*tx.rows(oldest.order_by(t.next_fire_time), RowLock.READ_PAST, most=_READ_AT_ONCE)]
    if len(found) < _READ_AT_ONCE:
        return found
    fronts, first, deadline = _fronts(tx), 0, time.monotonic() + _SECONDS_FOR_LINES
    for reads in count(1):
        rows = tx.rows(fronts, RowLock.READ_PAST, most=_READ_AT_ONCE, parameters={"first": first})
        found += [row for row in rows if 0 < (row.next_fire_time or 0) <= due_by]
        if len(rows) < _READ_AT_ONCE or (reads >= _LEAST_READS and time.monotonic() > deadline):
            break
        # A line that began part of the way through this read gets a read of its own.
        first = rows[-1].py_line + (rows[-1].py_line == rows[0].py_line)
    return found


def _blocked(tx: Transaction) -> AnySelect:
    t = tx.tables.triggers.c
    query = select(*(t[name] for name in (*_HEAD_COLUMNS, "py_line", "next_fire_time")))
    return query.where(_every_queue(tx).in_state(codes.BLOCKED))


@built_once
def _fronts(tx: Transaction) -> AnySelect:
    t = tx.tables.triggers.c
    query = _blocked(tx).where(t.py_line >= bindparam("first"))
    return query.order_by(t.py_line, t.py_rank, t.next_fire_time, t.trigger_name)


def exhausted_schedules(tx: Transaction, most: int) -> list[Key]:
    """Repeating triggers that `pause_when_exhausted` has paused."""
    triggers, simple = tx.tables.triggers, tx.tables.simple_triggers
    t = triggers.c
    repeats = exists().where(
        tx.where(simple, trigger_name=t.trigger_name, trigger_group=t.trigger_group),
        simple.c.repeat_count != 0,
    )
    query = select(t.trigger_name, t.trigger_group).where(
        tx.where(triggers),
        t.paused_by == literal_column(f"'{RETRIES_EXHAUSTED}'", String),  # For a partial index.
        or_(t.trigger_type != "SIMPLE", repeats),
    )
    # One state at a time, and in this order, makes the planner use an index on the state.
    by_state = (query.where(t.trigger_state == state) for state in codes.RESUMING)
    rows = (row for one in by_state for row in tx.rows(one.order_by(t.next_fire_time), most=most))
    return sorted(map(key_of, rows))
