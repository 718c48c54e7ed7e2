"""Sharing a claim among the lanes: the highest priority first, and equal ones in turn."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, select

from quartzite.model.codes import DEFAULT_PRIORITY, WAITING
from quartzite.store.db.batches import AnyRow, AnySelect
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.due import ALL_LANES, DueFilter, Lane, Span, in_lane, lock_due
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import group_by, interleaved

MOST_PRIORITIES = 16
"""Above so many in one queue, the priorities are read as one lane, past what is not due."""

ListLanes = Callable[[Transaction, DueFilter, Span], list[Lane]]

_GROUPS_REMEMBERED = 100
"""A backlog that rotates through more groups than this is left in its order, which is quicker."""
_IN_LINE = "line"
_place = attrgetter("next_fire_time", "trigger_name")


class Due(NamedTuple):
    rows: dict[Lane, Sequence[AnyRow]]
    """Locked, by what was read to find them."""
    more: bool


def priority_of(row: AnyRow) -> int:
    priority = row.priority
    return priority if isinstance(priority, int) else DEFAULT_PRIORITY


def lane_of(row: AnyRow) -> Lane:
    return Lane(row.py_queue, row.py_recurring, priority_of(row))


def list_lanes(tx: Transaction, where: DueFilter, span: Span) -> list[Lane]:
    """The lanes of the node's queues that may hold something due. Each step is one index probe."""
    _, next_priority, head = _probes(where)
    lanes = []
    for queue in _queues(tx, where):
        for recurring in (0, 1):
            lane = Lane(queue, recurring, -(2**31) - 1)
            for _ in range(MOST_PRIORITIES):
                if (priority := tx.connection.scalar(next_priority, lane.parameters)) is None:
                    break
                lane = lane._replace(priority=priority)
                if tx.connection.scalar(head, lane.parameters | span._asdict()) is not None:
                    lanes.append(lane)
            else:
                lanes.append(Lane(queue, recurring, lane.priority + 1, "and_higher"))
    return lanes


def _queues(tx: Transaction, where: DueFilter) -> Iterator[str]:
    if where.queues is not None:
        yield from where.queues
        return
    queue: str | None = (
        " "  # It sorts before every name. Oracle would take an empty string for NULL.
    )
    while (queue := tx.connection.scalar(_probes(where)[0], {"queue": queue})) is not None:
        yield queue


@lru_cache(64)
def _probes(where: DueFilter) -> tuple[AnySelect, ...]:
    t, waiting = where.triggers.c, where.in_state(WAITING)
    queries = (
        select(t.py_queue).where(waiting, t.py_queue > bindparam("queue")).order_by(t.py_queue),
        select(t.priority)
        .where(waiting, t.py_queue == bindparam("queue"), t.py_recurring == bindparam("recurring"))
        .where(t.priority > bindparam("lane_priority", type_=BigInteger))
        .order_by(t.priority),
        in_lane(where, "lane", t.next_fire_time),
    )
    return tuple(where.runtime.lock_rows(query.limit(1), RowLock.READ_PAST) for query in queries)


class Lanes:
    """One node's place in the round. It steers only the order, so a retried claim may change it."""

    def __init__(self, list_lanes: ListLanes) -> None:
        self._list = list_lanes
        self.backlog = False
        """More was due than a claim could take. Otherwise one read finds it all, with no lanes."""
        self._served: dict[Hashable, int] = {}
        self._clock = itertools.count(1)
        self._met: dict[Hashable, None] = {}

    def lock_due(self, tx: Transaction, where: DueFilter, span: Span, most: int) -> Due:
        everything: Sequence[AnyRow] = ()
        if not self.backlog:
            everything = lock_due(tx, where, ALL_LANES, span, most + 1)
            if len(everything) <= most:
                return Due({ALL_LANES: everything}, False)
        due = self._share(tx, where, span._replace(horizon=tx.now), most)
        self.backlog = due.more
        if any(due.rows.values()):
            return due._replace(more=True)
        # None is quite due yet, or they have no priority, and so no lane.
        return Due({ALL_LANES: everything[:most]}, True)

    def _share(self, tx: Transaction, where: DueFilter, span: Span, most: int) -> Due:
        lanes = self._list(tx, where, span)
        wide = [lane for lane in lanes if lane.reach != "lane"]
        rows = {lane: lock_due(tx, where, lane, span, most) for lane in wide}
        levels = group_by((lane for lane in lanes if lane not in rows), attrgetter("priority"))
        unread = [some[-1].priority for some in rows.values() if len(some) == most]
        for priority in sorted(levels, reverse=True):
            level = sorted(levels[priority], key=lambda lane: self._turn(lane[:2]))
            for index, lane in enumerate(level):
                share = -(-most // (len(level) - index))
                rows[lane] = lock_due(tx, where, lane, span, share) if share else ()
                most -= len(rows[lane])
                unread += [lane.priority] * (len(rows[lane]) == share)
            if any(each >= priority for each in unread):
                break
        if unread:  # Nothing may be taken that an unread trigger outranks.
            least = max(unread)
            rows = {lane: [row for row in rows[lane] if row.priority >= least] for lane in rows}
        return Due(rows, bool(unread))

    def _turn(self, source: Hashable) -> int:
        return self._served.get(source, 0)

    def note_served(self, row: AnyRow) -> None:
        self._served[_source(row)] = next(self._clock)

    def meets_again(self, group: Hashable) -> bool:
        """Whether the group is among the last few whose triggers were taken from the lanes."""
        again = group in self._met
        self._met.pop(group, None)
        self._met[group] = None
        if len(self._met) > _GROUPS_REMEMBERED:
            del self._met[next(iter(self._met))]
        return again

    def in_turn(self, due: Due, from_lines: Sequence[AnyRow]) -> list[AnyRow]:
        """The order of judging. The triggers that waited in line count as one lane more."""
        waiting = sorted(itertools.chain(*due.rows.values()), key=_place)
        levels, ordered = group_by([*from_lines, *waiting], priority_of), list[AnyRow]()
        for priority in sorted(levels, reverse=True):
            sources = group_by(levels[priority], _source)
            turns = [sources[source] for source in sorted(sources, key=self._turn)]
            ordered += interleaved(turns)
        return ordered


def _source(row: AnyRow) -> Hashable:
    return (row.py_queue, row.py_recurring) if row.trigger_state == WAITING else _IN_LINE
