"""Triggers that wait in line, because their job is busy or their execution group is full.

Such a trigger leaves its lane, once, as BLOCKED with the line's id. Only the heads of a line are
read again, when it has room. Nodes of 0.1.0 put it back in its lane at their next sweep.

A trigger that needs a place in two lines waits in only one, and the node remembers that line as
being behind the other. A job's line has a branch for each group, so that a full group holds up no
other. A head that no working node can run goes back to its lane, unless that might break an order
and it is in nobody's way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Integer, bindparam, case, literal_column, select

from quartzite.model import codes
from quartzite.model.lines import Line, group_branch, group_line, job_line
from quartzite.rules import GroupLimit
from quartzite.store.db.batches import AnyRow, AnySelect
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.due import (
    NO_GROUP,
    PLACE_COLUMNS,
    DueFilter,
    Exclusions,
    can_run,
    execution_group_of,
    not_excluded,
)
from quartzite.store.queue.lanes import priority_of
from quartzite.store.queue.pauses import is_paused
from quartzite.store.queue.ready_lines import Turn
from quartzite_core.dialect.runtime import RowLock

NO_LINE = {"py_line": None, "py_rank": None}
CAN_JOIN = (codes.WAITING, codes.BLOCKED, codes.PAUSED, codes.PAUSED_BLOCKED)
"""The states from which a trigger whose run has ended may go back in line."""
LOOK_AT_LINES = 0
"""As a time to wake at, this has the nodes survey the lines."""

_ONE_AT_A_TIME = GroupLimit(1, "cluster")
_LISTED_AT_ONCE = 1000
_STEP = 2**34  # More than the span of ranks.
RANKS_PER_PRIORITY = 2
"""In line, a schedule has the odd rank before the one-offs of its priority, so it is soon found."""
_HEAD_COLUMNS = (*PLACE_COLUMNS, "py_line", "py_rank", "preferred_node")


Resume = Literal["same_time", "later"]
"""The two ranges of the index that follow a trigger. Not every database can read them as one."""


class HeadQuery(NamedTuple):
    where: DueFilter
    only_ours: bool
    """Read past triggers that the node cannot run. Otherwise their column `ours` is 0."""
    from_rank: int | None = None
    resume: tuple[int, Resume] | None = None
    """Read only this rank, and that part of it."""


class Wanted(NamedTuple):
    line: int
    most: int
    time: int = 0
    name: str = ""
    """With `time`, that of the trigger at which a read resumes."""


ReadHeads = Callable[[Transaction, HeadQuery, Sequence[Wanted]], list[AnyRow]]
"""Gives each line's first triggers, in order."""
ListLines = Callable[[Transaction, DueFilter], list[int]]


def limit_of(tx: Transaction, line: Line) -> GroupLimit | None:
    if line.job or line.group is None:
        return line.job and _ONE_AT_A_TIME
    return tx.settings.limits.limit_for(None if line.group == NO_GROUP else line.group)


def lines_of(tx: Transaction, row: AnyRow, *, exclusive: bool) -> tuple[Line, ...]:
    """What a trigger or a firing needs a place in. It waits in the first, whichever is full.

    That holds only triggers that need the same places, unless their group keeps an order.
    """
    group = execution_group_of(tx, row)
    limit = tx.settings.limits.limit_for(group)
    own = () if limit is None else (group_line(group or NO_GROUP),)
    if not exclusive:
        return own
    job = job_line(job_of(row))
    if keeps_order(limit):
        return *own, job
    return (job, *own) if group is None else (group_branch(job_of(row), group), *own, job)


def is_shared(limit: GroupLimit | None) -> bool:
    return limit is not None and limit.is_shared


def keeps_order(limit: GroupLimit | None) -> bool:
    return limit is not None and (limit.limit, limit.scope) == (1, "cluster")


def in_line(row: AnyRow) -> bool:
    return row.py_line is not None and row.trigger_state in (codes.BLOCKED, codes.PAUSED_BLOCKED)


def loses_place(row: AnyRow, changed: Mapping[str, Any]) -> bool:
    """The trigger waits in line, and these columns change which line, or its place in that.

    One that has come back to the front stays there, whatever its priority.
    """
    if not in_line(row):
        return False
    names = ["execution_group", "next_fire_time"]
    if not goes_first(row.py_rank or 0):
        names.append("priority")
    return any(name in changed and changed[name] != getattr(row, name) for name in names)


def leaving_columns(row: AnyRow) -> dict[str, Any]:
    return {"trigger_state": codes.UNBLOCKING[row.trigger_state], **NO_LINE}


def rank_of(row: AnyRow) -> int:
    return -RANKS_PER_PRIORITY * priority_of(row)


def is_schedule(head: AnyRow) -> bool:
    """The trigger waits in line for an occurrence, and so takes turns with the one-offs there."""
    return bool((head.py_rank or 0) % RANKS_PER_PRIORITY)


def turn_of(head: AnyRow) -> Turn:
    return (head.py_rank or 0) + is_schedule(head), head.next_fire_time or 0, head.trigger_name


def age(row: AnyRow) -> Turn:
    return rank_of(row), row.next_fire_time, row.trigger_name


def goes_first(rank: int) -> bool:
    """The trigger has run before, and has come back to the front of its line."""
    return rank < -_STEP // 2


def waits_for_retry(tx: Transaction, head: AnyRow) -> bool:
    """The trigger has failed in an ordered group, and its retry is not due yet."""
    return goes_first((head.py_rank or 0) + _STEP) and (head.next_fire_time or 0) > tx.now


def line_columns(line: Line, rank: int, recurring: int) -> dict[str, Any]:
    stored = rank - 1 if recurring and not goes_first(rank) else rank
    return {"trigger_state": codes.BLOCKED, "py_line": line.id, "py_rank": stored}


def paused_in_line(place: Mapping[str, Any]) -> dict[str, Any]:
    return {**place, "trigger_state": codes.PAUSED_BLOCKED}


def back_in_line(
    tx: Transaction, fired: AnyRow, trigger: AnyRow, *, retry: bool = False, rerun: bool = False
) -> dict[str, Any]:
    """The columns that keep the place of a firing that is to run again, if its turn matters.

    A `retry` keeps its place only in an ordered group. It goes before all others there, and a
    `rerun` goes before those that have never started. One that is paused keeps its place too.
    """
    for line in lines_of(tx, fired, exclusive=bool(fired.is_nonconcurrent))[:1]:
        limit = limit_of(tx, line)
        if limit is not None and (limit.ordered if retry else limit.limit == 1):
            tx.wake_at(LOOK_AT_LINES)
            rank = rank_of(fired) - _STEP * (2 if retry else rerun)
            columns = line_columns(line, rank, trigger.py_recurring)
            return paused_in_line(columns) if is_paused(trigger) else columns
    return {}


def head_query(where: DueFilter, limit: GroupLimit | None) -> HeadQuery:
    """A line that this node has no limit for may be a peer's, and so it takes out only its own."""
    if limit is not None and limit.ordered:
        where = replace(where, exclusions=Exclusions())
    return HeadQuery(where, only_ours=limit is None)


def heads_of(query: HeadQuery, wanted: Callable[[str], ColumnElement[Any]]) -> AnySelect:
    """`wanted` gives the fields of `Wanted`, by name."""
    where, t = query.where, query.where.triggers.c
    one, zero = literal_column("1", Integer), literal_column("0", Integer)
    ours = one if query.only_ours else case((can_run(where), one), else_=zero)
    heads = select(
        *(t[name] for name in _HEAD_COLUMNS),
        where.runtime.byte_length(t.job_data).label("data_size"),
        ours.label("ours"),
    ).where(where.in_state(codes.BLOCKED), t.py_line == wanted("line"))
    unflooded = replace(where.exclusions, flooded=frozenset())
    heads = heads.where(*not_excluded(replace(where, exclusions=unflooded)))
    heads = heads.where(can_run(where)) if query.only_ours else heads
    if query.from_rank is not None:
        heads = heads.where(t.py_rank >= query.from_rank)
    if query.resume is not None:
        (rank, part), time = query.resume, t.next_fire_time
        same_time = (time == wanted("time")) & (t.trigger_name >= wanted("name"))
        heads = heads.where(
            t.py_rank == rank, time > wanted("time") if part == "later" else same_time
        )
    return heads.order_by(t.py_rank, t.next_fire_time, t.trigger_name)


@lru_cache(128)
def _heads(query: HeadQuery) -> AnySelect:
    return heads_of(query, bindparam)


def read_heads(tx: Transaction, query: HeadQuery, wanted: Sequence[Wanted]) -> list[AnyRow]:
    heads, rows = _heads(query), list[AnyRow]()
    for line, most, time, name in wanted:
        values = {"node": query.where.node, "line": line, "time": time, "name": name}
        rows += tx.rows(heads, RowLock.READ_PAST, most=most, parameters=values)
    return rows


@lru_cache(128)
def _next_lines(where: DueFilter, most: int) -> AnySelect:
    line = where.triggers.c.py_line
    page = select(line).where(where.in_state(codes.BLOCKED), line >= bindparam("first"))
    page = where.runtime.lock_rows(page.order_by(line).limit(most), RowLock.READ_PAST)
    return select(page.subquery()).distinct()


def list_lines(tx: Transaction, where: DueFilter) -> list[int]:
    """Each page of the index begins at a new line, so no long line is read to its end."""
    query, ids, first = _next_lines(where, _LISTED_AT_ONCE), list[int](), 0
    while first < 2**63 and (page := tx.rows(query, parameters={"first": first})):
        ids += sorted(int(id_) for (id_,) in page)
        first = ids[-1] + 1  # Given `>`, Firebird would read the rest of that line.
    return ids
