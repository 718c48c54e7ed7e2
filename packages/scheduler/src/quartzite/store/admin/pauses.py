"""Pausing and resuming triggers and groups."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    and_,
    asc,
    desc,
    exists,
    func,
    literal_column,
    or_,
    select,
)

from quartzite.model import job_data
from quartzite.model.codes import (
    AWAITING,
    COMPLETE,
    DEFAULT_PRIORITY,
    PAUSED,
    PAUSED_LATER,
    PAUSING,
    RESUMING,
)
from quartzite.model.errors import LookalikeError
from quartzite.model.keys import ALL_GROUPS, Key
from quartzite.model.records import Pause
from quartzite.rules import to_ticks
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow, AnySelect
from quartzite.store.db.rows import TriggerChanges, key_of, lock_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.key_order import reserved_for, with_stand_ins
from quartzite.store.queue.lines import LOOK_AT_LINES, RANKS_PER_PRIORITY, in_line
from quartzite.store.queue.parking import is_parked
from quartzite.store.queue.pauses import (
    NO_PAUSE,
    RETRIES_EXHAUSTED,
    GroupOf,
    PausedGroups,
    group_table,
    is_paused,
    pause_columns,
    paused_groups,
    read_pause,
)
from quartzite.store.queue.reruns import recoveries_of
from quartzite_core.dialect.runtime import RowLock

BATCH = 2000
FOUND_AT_ONCE = 100_000
"""Each search reads past the triggers that are done, so it finds many batches' worth of keys."""
_NOBODY_NAMED = "someone"
_JUDGED_BY = (
    *(*TRIGGER, *JOB, "trigger_state", "next_fire_time"),
    *(*NO_PAUSE, "py_line", "job_data"),
)


def pause_group(tx: Transaction, of: GroupOf, group: str, pause: Pause) -> None:
    """A row that only a pause of everything added becomes the group's own, and so outlasts that."""
    table, columns = group_table(tx, of), pause_columns(tx, f"paused_{of}_grps", pause)
    if not _add_group(tx, of, group, pause) and of == "trigger":
        paused = paused_groups(tx).trigger
        if ALL_GROUPS in paused and paused.get(group) == paused[ALL_GROUPS]:
            tx.change(table.update().where(tx.where(table, trigger_group=group)).values(columns))


def _add_group(tx: Transaction, of: GroupOf, group: str, pause: Pause) -> bool:
    columns = pause_columns(tx, f"paused_{of}_grps", pause)
    return tx.insert_if_absent(group_table(tx, of), {f"{of}_group": group, **columns})


def pause_all_groups(tx: Transaction, pause: Pause) -> None:
    triggers = tx.tables.triggers
    groups = tx.rows(select(triggers.c.trigger_group).where(tx.where(triggers)).distinct())
    for group in (ALL_GROUPS, *sorted(row.trigger_group for row in groups)):
        with suppress(LookalikeError):  # The first row covers it.
            _add_group(tx, "trigger", group, pause)


def resume_group(tx: Transaction, of: GroupOf, group: str) -> None:
    table = group_table(tx, of)
    tx.change(table.delete().where(tx.where(table, **{f"{of}_group": group})))


def resume_all_groups(tx: Transaction) -> None:
    for table in (tx.tables.paused_trigger_grps, tx.tables.paused_job_grps):
        tx.change(table.delete().where(tx.where(table)))


def pause_triggers(
    tx: Transaction, rows: Sequence[AnyRow], pause: Pause, *, of_group: bool = False
) -> list[Key]:
    """Pause locked triggers and their recoveries. Returns those that changed.

    A group's pause has a row of its own. Any other is lost unless the trigger records it, even if
    that is paused already.
    """
    record, changes = pause_columns(tx, "triggers", pause), TriggerChanges(tx)
    covered = _with_recoveries(tx, rows)
    groups = paused_groups(tx) if not of_group and any(map(is_paused, covered)) else None
    fired = [key_of(row) for row in covered if row.trigger_state == COMPLETE]
    running = set(
        map(key_of, tx.fetch_committed(tx.tables.fired_triggers, TRIGGER, fired, TRIGGER))
    )
    for row in covered:
        state, key = row.trigger_state, key_of(row)
        if is_parked(row):  # The pause's record replaces its reason, so it must be judged anew.
            changes.set(key, trigger_state=PAUSED, **record)
        elif state in PAUSING:
            changes.set(key, trigger_state=PAUSING[state], **record)
        elif is_paused(row):
            if groups is not None and (second := _second_record(row, pause, groups)):
                changes.set(key, **pause_columns(tx, "triggers", second))
        elif state == AWAITING or key in running or reserved_for(tx, row):
            changes.set(key, **record)
    paused = [key_of(row) for row in rows if changes.of(key_of(row))]
    changes.write()
    return paused


def _second_record(row: AnyRow, pause: Pause, groups: PausedGroups) -> Pause | None:
    """A trigger has room for one record, so two people's pauses share it.

    The shared record is neither's own, so undoing either pause alone leaves the trigger paused.
    """
    if groups.holds_alone(row):
        return pause if pause != read_pause(row) else None
    first, by = read_pause(row), (pause.by or "").strip()
    if not by or first.by == RETRIES_EXHAUSTED or f", {by}, " in f", {first.by or ''}, ":
        return None
    reasons = dict.fromkeys(filter(None, [first.reason, (pause.reason or "").strip()]))
    return Pause("; ".join(reasons), f"{first.by or _NOBODY_NAMED}, {by}", pause.at)


def resume_triggers(tx: Transaction, rows: Sequence[AnyRow]) -> list[Key]:
    """Resume locked triggers and their recoveries. Returns those that were paused."""
    groups, changes = paused_groups(tx), TriggerChanges(tx)
    exempt = []
    for row in filter(is_paused, _with_recoveries(tx, rows)):
        state = RESUMING.get(row.trigger_state, row.trigger_state)
        changes.set(key_of(row), trigger_state=state, **NO_PAUSE)
        if groups.covering(row.trigger_group, row.job_group):
            exempt.append(key_of(row))
        tx.wake_at(LOOK_AT_LINES if in_line(row) else row.next_fire_time)
    columns = (*TRIGGER, "job_data")
    for row in tx.fetch(tx.tables.triggers, TRIGGER, exempt, columns, tx.lock_to_see_commits):
        changes.set(key_of(row), job_data=job_data.with_mark(row.job_data, job_data.RESUMED))
    changes.write()
    return [key_of(row) for row in rows if is_paused(row)]


def _with_recoveries(tx: Transaction, rows: Sequence[AnyRow]) -> list[AnyRow]:
    keys = set(map(key_of, rows))
    recoveries = set(recoveries_of(tx, keys)) - keys if keys else ()
    return [*rows, *lock_triggers(tx, recoveries).values()]


def find_to_pause(
    tx: Transaction, equal: Mapping[str, str], pause: Pause, *, of_group: bool
) -> list[Key]:
    triggers, fired = tx.tables.triggers, tx.tables.fired_triggers
    t = triggers.c
    running = exists().where(
        tx.where(fired, trigger_name=t.trigger_name, trigger_group=t.trigger_group)
    )
    pausable = or_(
        t.trigger_state.in_(sorted(PAUSING)),
        and_(t.paused_at.is_(None), or_(t.trigger_state == AWAITING, running)),
    )
    found = in_turn(tx, _keys(tx, [*PAUSING, AWAITING, COMPLETE], equal).where(pausable), desc)
    if of_group or pause.at is None:
        return found
    earlier = or_(t.paused_at.is_(None), t.paused_at < to_ticks(pause.at))
    return [*dict.fromkeys([*found, *find_paused(tx, equal, earlier)])]


def pause_found(
    tx: Transaction, keys: Sequence[Key], equal: Mapping[str, str], pause: Pause, *, of_group: bool
) -> int:
    return len(pause_triggers(tx, lock_found(tx, keys, equal), pause, of_group=of_group))


def find_to_resume(tx: Transaction, equal: Mapping[str, str], began: int) -> list[Key]:
    """Leave out triggers that have paused themselves since `began`, or a resume might not end."""
    t = tx.tables.triggers.c
    earlier = or_(t.paused_by.is_(None), t.paused_by != RETRIES_EXHAUSTED, t.paused_at <= began)
    return find_paused(tx, equal, earlier)


def _paused(tx: Transaction, equal: Mapping[str, str]) -> AnySelect:
    t = tx.tables.triggers.c
    paused = or_(t.trigger_state.in_(sorted(RESUMING)), t.paused_at.is_not(None))
    return _keys(tx, [*RESUMING, *PAUSED_LATER], equal).where(paused)


def count_held(tx: Transaction, equal: Mapping[str, str]) -> int:
    """Count the paused triggers that have no record, since only their group holds them."""
    held = _keys(tx, RESUMING, equal).where(tx.tables.triggers.c.paused_at.is_(None))
    [(count,)] = tx.rows(held.with_only_columns(func.count(), maintain_column_froms=True))
    return int(count)


def some_paused(tx: Transaction, equal: Mapping[str, str], most: int) -> list[Key]:
    return [*map(key_of, tx.rows(_paused(tx, equal), most=most))]


def find_paused(tx: Transaction, equal: Mapping[str, str], which: ColumnElement[bool]) -> list[Key]:
    return in_turn(tx, _paused(tx, equal).where(which), asc)


def resume_found(tx: Transaction, keys: Sequence[Key], equal: Mapping[str, str]) -> int:
    return len(resume_triggers(tx, lock_found(tx, keys, equal)))


def _keys(tx: Transaction, states: Iterable[str], equal: Mapping[str, str]) -> AnySelect:
    triggers = tx.tables.triggers
    return select(triggers.c.trigger_name, triggers.c.trigger_group).where(
        tx.where(triggers, **equal), triggers.c.trigger_state.in_(sorted(states))
    )


def in_turn(
    tx: Transaction, query: AnySelect, direction: Callable[[ColumnElement[Any]], ColumnElement[Any]]
) -> list[Key]:
    """Find triggers in the order in which they would start, or its reverse.

    Nodes claim between two batches, so a pause begins with the last and a resume with the first.
    """
    t = tx.tables.triggers.c
    wide = t.priority.cast(BigInteger)  # A rank does not fit in 32 bits.
    priority = func.coalesce(wide, literal_column(str(DEFAULT_PRIORITY)))
    rank = func.coalesce(t.py_rank, priority * literal_column(str(-RANKS_PER_PRIORITY)))
    order = map(direction, (rank, t.next_fire_time, t.trigger_name))
    return [*map(key_of, tx.rows(query.order_by(*order), most=FOUND_AT_ONCE))]


def lock_found(
    tx: Transaction, keys: Collection[Key], equal: Mapping[str, str], *, whole: bool = False
) -> list[AnyRow]:
    """Since the search, a key may have passed to another job, and its own job to a stand-in."""
    columns = None if whole else _JUDGED_BY
    rows = with_stand_ins(tx, tx.fetch(tx.tables.triggers, TRIGGER, keys, columns, RowLock.UPDATE))
    for name, value in equal.items():
        rows = [row for row in rows if getattr(row, name) == value]
    return rows
