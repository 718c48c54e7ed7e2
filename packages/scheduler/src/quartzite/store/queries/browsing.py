"""Filtered listings whose cost does not grow with the table.

Quartz.NET's indexes serve few filters in the order of a page. So one index picks a window of rows,
and the other filters and the order apply within it. If the window holds all that the index has,
the answer is exact.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Subquery, Table, and_, func, select, union_all

from quartzite.model import codes
from quartzite.model.keys import Key, keys_printed_as
from quartzite.model.records import JobInfo, Page, TriggerInfo
from quartzite.model.settings import Settings
from quartzite.schema.absent_columns import absent_from
from quartzite.store.db import batches
from quartzite.store.db.batches import JOB, AnySelect
from quartzite.store.db.rows import job_columns, job_of, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite.store.queries.listings import STORED_STATES, Search
from quartzite.store.queue.pauses import GroupOf
from quartzite_core.util.iterables import batched

WINDOW = 2000
_JOBS_AT_ONCE = 50
_MOST_BUSY_JOBS = 20
_ALL_STATES = sorted({*chain(*STORED_STATES.values())})


@dataclass(frozen=True)
class IndexRange:
    """A range of one index. Ordering by that index's columns makes a planner choose it."""

    where: ColumnElement[bool]
    order: Sequence[ColumnElement[Any]]

    def first(self, most: int, *columns: ColumnElement[Any]) -> Subquery:
        return select(*columns).where(self.where).order_by(*self.order).limit(most).subquery()

    def count(self, most: int, key: ColumnElement[Any]) -> AnySelect:
        return select(func.count().label("found")).select_from(self.first(most, key))


AccessPath = Sequence[IndexRange]
"""Index ranges whose rows together include every match."""


def in_state(tx: Transaction, state: str, *more: ColumnElement[bool]) -> IndexRange:
    table = tx.tables.triggers
    return IndexRange(and_(tx.where(table, trigger_state=state), *more), [table.c.next_fire_time])


def _along(tx: Transaction, table: Table, column: str, search: Search, *then: str) -> IndexRange:
    """The rows that match the search in `column`, and in those of `then` that it names."""
    named = {name: search.equal[name] for name in (column, *then) if name in search.equal}
    where = and_(*Search(named).conditions(tx, table, column, along=column))
    return IndexRange(where, [table.c[name] for name in (column, *then)])


def _of_job(tx: Transaction, job: Key) -> IndexRange:
    return _along(tx, tx.tables.triggers, "job_name", Search(job_columns(job)), "job_group")


def triggers(
    tx: Transaction, search: Search, state: codes.TriggerState | None, settings: Settings
) -> Page[TriggerInfo]:
    if state is None and follows_the_index(search, "trigger"):
        return listings.triggers(tx, search, None, settings)
    table, paths = tx.tables.triggers, list[AccessPath]()
    if "job_name" in search.equal:
        paths.append([_along(tx, table, "job_name", search, "job_group")])
    if state is not None and (path := _by_state(tx, state)):
        paths.append(path)
    if "py_queue" in search.equal and not absent_from(table):
        paths.append(_by_queue(tx, search.equal["py_queue"]))
    if "calendar_name" in search.equal:
        paths.append([_along(tx, table, "calendar_name", search)])
    if search.due_before is not None:
        due = table.c.next_fire_time < search.due_before
        paths.append(
            [in_state(tx, each, due) for each in (STORED_STATES[state] if state else _ALL_STATES)]
        )
    also = [*JOB, "trigger_state", "next_fire_time"]
    window, partial = _window(tx, table, "trigger", search, paths, also)
    extra = [] if state is None else [listings.reported_state(tx, window) == state]
    keys = _keys(tx, window, "trigger", search, extra)
    found = listings.triggers_by_key(tx, keys.items, settings)
    return Page(found, keys.has_more, partial=partial, cursor=keys.cursor)


def jobs(tx: Transaction, search: Search, known_code: Collection[str]) -> Page[JobInfo]:
    if follows_the_index(search, "job"):
        return listings.jobs(tx, search, known_code)
    table = tx.tables.job_details
    window, partial = _window(tx, table, "job", search, [], [])
    keys = _keys(tx, window, "job", search, [])
    found = listings.jobs_by_key(tx, keys.items, known_code)
    return Page(found, keys.has_more, partial=partial, cursor=keys.cursor)


def some_triggers_of(tx: Transaction, jobs: Sequence[Key], each: int) -> list[Key]:
    table, found = tx.tables.triggers, list[Key]()
    key = (table.c.trigger_name, table.c.trigger_group)
    for some in batched(jobs, _JOBS_AT_ONCE):
        parts = [select(_of_job(tx, job).first(each, *key)) for job in some]
        found += map(key_of, tx.connection.execute(union_all(*parts)))
    return found


def follows_the_index(search: Search, of: GroupOf) -> bool:
    inexact = search.containing or search.due_before is not None
    return not inexact and search.equal.keys() <= {f"{of}_group"}


def _by_queue(tx: Transaction, queue: str) -> AccessPath:
    """Only waiting triggers are indexed by queue."""
    table = tx.tables.triggers
    lanes = and_(tx.where(table, py_queue=queue), *batches.in_state(table, codes.WAITING))
    others = [state for state in _ALL_STATES if state != codes.WAITING]
    return [IndexRange(lanes, [table.c.py_recurring]), *(in_state(tx, state) for state in others)]


def _by_state(tx: Transaction, state: codes.TriggerState) -> AccessPath | None:
    """The states executing and blocked follow from the firings. None if those are too many."""
    table, fired = tx.tables.triggers, tx.tables.fired_triggers
    if state == "executing":
        running = select(fired.c.trigger_name).where(tx.where(fired)).limit(WINDOW + 1)
        names = [name for (name,) in tx.rows(running)]
        among = tx.store.runtime.is_in(table.c.trigger_name, sorted(set(names)))
        return [IndexRange(and_(tx.where(table), among), [])] if len(names) <= WINDOW else None
    if state != "blocked":
        return [in_state(tx, stored) for stored in STORED_STATES[state]]
    busy = select(fired.c.job_name, fired.c.job_group).where(
        tx.where(fired, is_nonconcurrent=True), fired.c.job_name.is_not(None)
    )
    jobs = {job_of(row) for row in tx.rows(busy)}
    others = table.c.trigger_state != codes.BLOCKED
    ranges = (_of_job(tx, job) for job in sorted(jobs))
    held = [
        IndexRange(and_(index_range.where, others), index_range.order) for index_range in ranges
    ]
    return [in_state(tx, codes.BLOCKED), *held] if len(jobs) <= _MOST_BUSY_JOBS else None


def _window(
    tx: Transaction,
    table: Table,
    of: GroupOf,
    search: Search,
    paths: list[AccessPath],
    also: Sequence[str],
) -> tuple[Subquery, bool]:
    """The rows to look at, and whether there are others that might match."""
    name, group = f"{of}_name", f"{of}_group"
    columns = [table.c[column] for column in dict.fromkeys([name, group, *search.equal, *also])]
    paths = [*paths, [_along(tx, table, group, search, name)]]

    def fits(path: AccessPath) -> bool:
        # Asked for no more than the primary key's columns, MariaDB would sort the whole table.
        counts = (index_range.count(WINDOW + 1, table.c.description) for index_range in path)
        return all(tx.rows(count)[0][0] <= WINDOW for count in counts)

    path = exact = next(filter(fits, paths), None)
    if path is None and search.containing:
        # The primary key leads to the names that start with the text.
        starts = [search.containing, *(key.name for key in keys_printed_as(search.containing)[:2])]
        path = [
            IndexRange(and_(tx.where(table), table.c[name] >= start), [table.c[name]])
            for start in starts
        ]
    parts = [select(index_range.first(WINDOW, *columns)) for index_range in path or paths[0]]
    return union_all(*parts).subquery(), exact is None


def _keys(
    tx: Transaction,
    window: Subquery,
    of: GroupOf,
    search: Search,
    extra: Sequence[ColumnElement[Any]],
) -> Page[Key]:
    name, group = window.c[f"{of}_name"], window.c[f"{of}_group"]
    same, columns = tx.store.runtime.equals_exactly, dict[str, Any](window.c.items())
    if search.limit_trigger_groups:
        columns["execution_group"] = func.coalesce(window.c.execution_group, group)
    # The window's ranges may overlap.
    query = select(name, group).distinct().where(*extra)
    query = query.where(*(same(columns[column], value) for column, value in search.equal.items()))
    query = query.where(*search.inexact_conditions(tx, window, f"{of}_name"))
    uncounted = replace(search, count=False)
    return listings.page(
        tx, query, uncounted, [group, name], lambda rows: [Key(*row) for row in rows]
    )
