"""Reading jobs, triggers, firings and nodes for people."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeVar

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Table,
    case,
    exists,
    func,
    literal_column,
    or_,
    select,
)

from quartzite.jobs.options import read_options
from quartzite.model import codes, job_data
from quartzite.model.clock import LAST_TICK, span_ticks, tick_span
from quartzite.model.errors import ConflictError
from quartzite.model.keys import ALL_GROUPS, Key, keys_printed_as
from quartzite.model.records import (
    CalendarInfo,
    FiringInfo,
    GroupInfo,
    JobInfo,
    NodeInfo,
    Page,
    Pause,
    TriggerInfo,
)
from quartzite.model.settings import Settings
from quartzite.rules import Timeline, decode_calendar
from quartzite.store.admin.finding import matching
from quartzite.store.db.batches import JOB, AnyRow, AnySelect
from quartzite.store.db.rows import (
    UNREADABLE,
    Timelines,
    condition_of,
    job_of,
    key_of,
    misfire_ticks,
    moment,
    parent_of,
)
from quartzite.store.db.transaction import Transaction, built_once
from quartzite.store.queries.cursors import Order, cursor_of, decode_cursor, encode_cursor, past
from quartzite.store.queue.cluster import TICKS_PER_MILLISECOND, has_failed, node_rows
from quartzite.store.queue.parking import is_parked
from quartzite.store.queue.pauses import GroupOf, PausedGroups, is_paused, paused_groups, read_pause
from quartzite_core.util.iterables import batched

Item = TypeVar("Item")

_KEYS_AT_ONCE = 500
_GROUP_STRIDE = 200

STORED_STATES: dict[codes.TriggerState, tuple[str, ...]] = {
    "normal": (codes.WAITING, codes.ACQUIRED),
    "blocked": (codes.WAITING, codes.BLOCKED),
    "executing": (codes.WAITING, codes.ACQUIRED, codes.BLOCKED, codes.COMPLETE, codes.AWAITING),
    "paused": tuple(codes.RESUMING),
    "awaiting": (codes.AWAITING,),
    "complete": (codes.COMPLETE,),
    "error": (codes.ERROR,),
}


@dataclass(frozen=True)
class Search:
    equal: dict[str, Any]
    containing: str | None = None
    """Part of the name, or of GROUP.NAME, in any letter case."""
    skip: int = 0
    take: int = 1
    count: bool = False
    after: str | None = None
    due_before: int | None = None
    limit_trigger_groups: bool = False

    def conditions(
        self, tx: Transaction, table: Table, name: str, along: str | None = None
    ) -> list[ColumnElement[bool]]:
        """`along` is the column that the query is ordered by first.

        It is matched as a range. Given `=`, PostgreSQL drops it from the order, and may then walk
        any index from end to end. Where names compare loosely or may not fit, `=` stays.
        """
        equal, found = dict(self.equal), list[ColumnElement[bool]]()
        plain = not (tx.store.runtime.compares_text_loosely or tx.store.checked_limits(table))
        if plain and along in equal and along is not None:
            found.append(table.c[along].between(equal[along], equal.pop(along)))
        found.append(matching(tx, table, equal, self.limit_trigger_groups))
        return [*found, *self.inexact_conditions(tx, table, name)]

    def inexact_conditions(
        self, tx: Transaction, source: FromClause, name: str
    ) -> list[ColumnElement[bool]]:
        c, found = source.c, list[ColumnElement[bool]]()
        if self.containing:
            text: ColumnElement[Any] = c[name]
            if name in ("job_name", "trigger_name") and keys_printed_as(self.containing):
                group = c[name.replace("name", "group")]
                text = group.concat(literal_column("'.'", group.type)).concat(text)
            found.append(tx.store.runtime.contains(text, self.containing))
        if self.due_before is not None:
            # A continuation's time is only the earliest at which it might fire.
            found += [
                c.next_fire_time.between(1, self.due_before - 1),
                c.trigger_state != codes.AWAITING,
            ]
        return found


def page(
    tx: Transaction,
    query: AnySelect,
    search: Search,
    order: Order,
    convert: Callable[[Sequence[AnyRow]], Sequence[Item]],
    *,
    descending: bool = False,
) -> Page[Item]:
    wanted = query.order_by(*(column.desc() if descending else column for column in order))
    if search.after is not None:
        wanted = wanted.where(past(search.after, order, descending=descending))
    rows = tx.rows(wanted.offset(search.skip or None).limit(search.take + 1))
    total = None
    if search.count:
        counting = query.with_only_columns(func.count(), maintain_column_froms=True)
        [(total,)] = tx.rows(counting.order_by(None))
    rows, has_more = rows[: search.take], len(rows) > search.take
    cursor = cursor_of(rows[-1], order) if rows and has_more else None
    return Page(convert(rows), has_more, total, cursor=cursor)


def page_in_memory(
    items: Sequence[Item], search: Search, name: Callable[[Item], str]
) -> Page[Item]:
    """The same for a short list that is read whole, in order of its unique names."""
    rest = sorted(items, key=name)
    if search.after is not None:
        [last] = decode_cursor(search.after, ["name"])
        rest = [item for item in rest if name(item) > last]
    shown, has_more = rest[search.skip :][: search.take], len(rest) > search.skip + search.take
    cursor = encode_cursor([name(shown[-1])]) if shown and has_more else None
    return Page(shown, has_more, len(items) if search.count else None, cursor=cursor)


def span(stored: object, ticks_each: int = 1) -> timedelta:
    """A stored duration, for display. One that makes no sense reads as zero."""
    ticks = stored * ticks_each if isinstance(stored, int) else 0
    return tick_span(ticks if 0 <= ticks <= LAST_TICK else 0)


def reported_state(tx: Transaction, source: FromClause) -> ColumnElement[str]:
    t, fired = source.c, tx.tables.fired_triggers
    state = t.trigger_state
    own = tx.where(
        fired, trigger_name=t.trigger_name, trigger_group=t.trigger_group, state=codes.EXECUTING
    )
    jobs = tx.where(fired, job_name=t.job_name, job_group=t.job_group, is_nonconcurrent=True)
    return case(
        (state.in_(tuple(codes.RESUMING)), "paused"),
        (state == codes.ERROR, "error"),
        (exists().where(own), "executing"),
        (state == codes.AWAITING, "awaiting"),
        (state == codes.COMPLETE, "complete"),
        (or_(state == codes.BLOCKED, exists().where(jobs)), "blocked"),
        else_="normal",
    )


@built_once
def _with_state(tx: Transaction) -> tuple[AnySelect, ColumnElement[str]]:
    reported = reported_state(tx, tx.tables.triggers)
    return select(tx.tables.triggers, reported.label("reported")), reported


def triggers(
    tx: Transaction, search: Search, state: codes.TriggerState | None, settings: Settings
) -> Page[TriggerInfo]:
    table = tx.tables.triggers
    query, reported = _with_state(tx)
    query = query.where(*search.conditions(tx, table, "trigger_name", "trigger_group"))
    if state is not None:
        query = query.where(table.c.trigger_state.in_(STORED_STATES[state]), reported == state)
    order = [table.c.trigger_group, table.c.trigger_name]
    return page(tx, query, search, order, lambda rows: _triggers(tx, rows, settings))


def triggers_by_key(tx: Transaction, keys: Sequence[Key], settings: Settings) -> list[TriggerInfo]:
    """Those that are stored, in the order of the keys."""
    table, found = tx.tables.triggers, dict[Key, AnyRow]()
    query = _with_state(tx)[0].where(tx.where(table))
    for batch in batched(keys, _KEYS_AT_ONCE):
        names, groups = map(set, zip(*batch, strict=True))
        some = query.where(table.c.trigger_name.in_(names), table.c.trigger_group.in_(groups))
        found |= {key_of(row): row for row in tx.rows(some)}
    return _triggers(tx, [found[key] for key in dict.fromkeys(keys) if key in found], settings)


def _triggers(tx: Transaction, rows: Sequence[AnyRow], settings: Settings) -> list[TriggerInfo]:
    timelines, groups = Timelines(tx, rows), paused_groups(tx)
    return [_trigger(row, timelines, groups, tx.now - misfire_ticks(tx, row)) for row in rows]


def _trigger(row: AnyRow, timelines: Timelines, groups: PausedGroups, late: int) -> TriggerInfo:
    timeline: Timeline | None = None
    data, arguments, problem = {}, {}, None
    try:
        timeline = timelines.of(row, calendar=False)
        data = job_data.decode_data(row.job_data)
        arguments = job_data.decode_arguments(data)
        if row.calendar_name:
            timelines.of(row)
    except UNREADABLE as error:
        problem = str(error)
    state, waits = row.reported.strip(), row.continues_trigger_name is not None
    when: tuple[codes.When, ...] = ()
    own = Pause(row.pause_reason, row.paused_by)
    try:
        when, own = _when(condition_of(row)) if waits else (), read_pause(row)
    except UNREADABLE as error:
        problem = problem or str(error)
    if waits and state == "error":
        problem = problem or f"the trigger that it waits on, {parent_of(row)}, is gone"
    if is_parked(row):
        problem = problem or f"no node can run it: {row.pause_reason}"
    pause = None
    if state == "paused" or is_paused(row):
        pause = own if own != Pause() else groups.covering(row.trigger_group, row.job_group) or own
    due = moment(row.next_fire_time)
    return TriggerInfo(
        key=key_of(row),
        job=job_of(row),
        state=state,
        schedule=timeline.schedule if timeline else None,
        next_fire_time=due,
        previous_fire_time=moment(row.prev_fire_time),
        start=moment(row.start_time),
        end=moment(row.end_time),
        **read_options(row, timeline.schedule if timeline else None),
        attempt=row.retry_attempt or 0,
        node_is_automatic=bool(row.preferred_node_auto) or row.preferred_node == codes.ANY_NODE,
        data=job_data.users_part(data),
        arguments=arguments,
        after=parent_of(row) if waits else None,
        when=when,
        pause=pause,
        declared=job_data.DECLARED in data,
        unclaimed=is_parked(row)
        or (state == "normal" and due is not None and row.next_fire_time < late),
        problem=problem,
    )


def _when(condition: int) -> tuple[codes.When, ...]:
    if condition == codes.ANY_ENDING:
        return ("any",)
    return tuple(word for word, bits in codes.CONDITIONS.items() if condition & bits == bits)


def timeline_of(tx: Transaction, key: Key) -> Timeline | None:
    rows = tx.fetch(tx.tables.triggers, ("trigger_name", "trigger_group"), [key])
    try:
        return Timelines(tx, rows).of(rows[0]) if rows else None
    except UNREADABLE as error:
        raise ConflictError(f"The trigger {key} cannot be read: {error}.") from error


def count_due(tx: Transaction, before: int) -> int:
    table = tx.tables.triggers
    query = select(func.count()).where(table.c.next_fire_time <= before)
    return sum(int(tx.rows(query.where(*where))[0][0]) for where in pending(tx))


def pending(tx: Transaction) -> tuple[tuple[ColumnElement[bool], ...], ...]:
    """The triggers that only wait for their time or their turn: in the lanes, and in line."""
    table = tx.tables.triggers
    return (
        (tx.where(table, trigger_state=codes.WAITING),),
        (tx.where(table, trigger_state=codes.BLOCKED), table.c.py_line.is_not(None)),
    )


def oldest_due(tx: Transaction) -> tuple[int, Key] | None:
    """The earliest time of a trigger that is due, and its job."""
    t = tx.tables.triggers.c
    time = t.next_fire_time
    query = select(time, t.job_name, t.job_group).where(time > 0, time <= tx.now).order_by(time)
    rows = [row for where in pending(tx) for row in tx.rows(query.where(*where), most=1)]
    return min(((int(row.next_fire_time), job_of(row)) for row in rows), default=None)


def jobs(tx: Transaction, search: Search, known_code: Collection[str]) -> Page[JobInfo]:
    table = tx.tables.job_details
    query = select(table).where(*search.conditions(tx, table, "job_name", "job_group"))
    order = [table.c.job_group, table.c.job_name]
    return page(tx, query, search, order, lambda rows: [_job(row, known_code) for row in rows])


def jobs_by_key(tx: Transaction, keys: Sequence[Key], known_code: Collection[str]) -> list[JobInfo]:
    """Those that are stored, in the order of the keys."""
    found = {job_of(row): row for row in tx.fetch(tx.tables.job_details, JOB, set(keys))}
    return [_job(found[key], known_code) for key in dict.fromkeys(keys) if key in found]


def keys_named(tx: Transaction, of: GroupOf, names: Collection[str]) -> list[Key]:
    """The keys of the jobs or triggers, in any group, that have exactly one of these names."""
    table = tx.tables.triggers if of == "trigger" else tx.tables.job_details
    columns = (f"{of}_name", f"{of}_group")
    rows = tx.fetch(table, columns[:1], [(name,) for name in names], columns)
    return [Key(name, group) for name, group in rows if name in names]


def _job(row: AnyRow, known_code: Collection[str]) -> JobInfo:
    data, problem = {}, None
    try:
        data = job_data.without_types(job_data.decode_data(row.job_data))
    except UNREADABLE as error:
        problem = str(error)
    return JobInfo(
        key=job_of(row),
        code=row.job_class_name,
        registered=row.job_class_name in known_code,
        description=row.description,
        durable=row.is_durable,
        concurrent=not row.is_nonconcurrent,
        recover=row.requests_recovery,
        save_data=row.is_update_data,
        data=data,
        problem=problem,
    )


def groups(tx: Transaction, of: GroupOf) -> list[GroupInfo]:
    """Groups that have members, and those that are paused while empty."""
    table = tx.tables.triggers if of == "trigger" else tx.tables.job_details
    group, names = table.c[f"{of}_group"], set[str]()
    # Each query starts after the last group seen, so a group of any size costs one query.
    query = following = select(group).where(tx.where(table)).order_by(group).limit(_GROUP_STRIDE)
    while rows := tx.rows(following):
        names.update(name for (name,) in rows)
        following = query.where(group > rows[-1][0])
    paused: dict[str, Pause] = getattr(paused_groups(tx), of)
    names |= paused.keys() - {ALL_GROUPS}
    return [GroupInfo(name, paused.get(name) or paused.get(ALL_GROUPS)) for name in sorted(names)]


def calendars(tx: Transaction, search: Search) -> Page[CalendarInfo]:
    table = tx.tables.calendars
    query = select(table).where(*search.conditions(tx, table, "calendar_name"))
    order = [table.c.calendar_name]
    return page(tx, query, search, order, lambda rows: [_calendar(row) for row in rows])


def _calendar(row: AnyRow) -> CalendarInfo:
    try:
        return CalendarInfo(row.calendar_name, decode_calendar(row.calendar), None)
    except UNREADABLE as error:
        return CalendarInfo(row.calendar_name, None, str(error))


def firings(tx: Transaction, search: Search) -> Page[FiringInfo]:
    table = tx.tables.fired_triggers
    query = select(table).where(*search.conditions(tx, table, "job_name"))
    order = [table.c.fired_time, table.c.entry_id]
    return page(tx, query, search, order, lambda rows: [_firing(row) for row in rows])


def _firing(row: AnyRow) -> FiringInfo:
    return FiringInfo(
        id=row.entry_id,
        trigger=key_of(row),
        job=None if row.job_name is None else job_of(row),
        node=row.instance_name,
        fired_time=moment(row.fired_time),
        scheduled_time=moment(row.sched_time),
        execution_group=row.execution_group,
        progress=row.progress if isinstance(row.progress, int) else None,
        progress_message=row.progress_message,
        interrupt_requested=row.interrupt_requested_time is not None,
    )


def nodes(tx: Transaction, settings: Settings) -> list[NodeInfo]:
    tolerance = span_ticks(settings.check_in_tolerance)

    def state(row: AnyRow) -> Literal["alive", "overdue", "failed"]:
        if has_failed(row, tolerance):
            return "failed"
        return "overdue" if has_failed(row, tolerance // 4) else "alive"

    return [
        NodeInfo(
            id=row.instance_name,
            state=state(row),
            last_check_in=moment(row.last_checkin_time),
            silent_for=span(moment(row.last_checkin_time) and row.now - row.last_checkin_time),
            check_in_interval=span(row.checkin_interval, TICKS_PER_MILLISECOND),
            version=row.quartz_version,
        )
        for row in node_rows(tx)
    ]
