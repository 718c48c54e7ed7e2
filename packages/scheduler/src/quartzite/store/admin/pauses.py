"""Pausing and resuming triggers and groups."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from sqlalchemy import (
    ColumnElement,
    and_,
    asc,
    desc,
    exists,
    func,
    or_,
    select,
)

from quartzite.model import job_data
from quartzite.model.codes import (
    AWAITING,
    COMPLETE,
    PAUSED,
    PAUSED_LATER,
    PAUSING,
    RESUMING,
)
from quartzite.model.errors import LookalikeError
from quartzite.model.keys import ALL_GROUPS, Key
from quartzite.model.records import Pause
from quartzite.store.admin.finding import Batches, in_turn, lock_found
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow
from quartzite.store.db.rows import TriggerChanges, key_of, lock_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.key_order import reserved_for
from quartzite.store.queue.lines import LOOK_AT_LINES, in_line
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

JUDGED_BY = (*TRIGGER, *JOB, *NO_PAUSE, "trigger_state", "next_fire_time", "py_line", "job_data")
_NOBODY_NAMED = "someone"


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
    for row in filter(is_paused, _with_recoveries(tx, rows)):
        state = RESUMING.get(row.trigger_state, row.trigger_state)
        changes.set(key_of(row), trigger_state=state, **NO_PAUSE)
        if groups.covering(row.trigger_group, row.job_group):
            changes.set(key_of(row), job_data=job_data.with_mark(row.job_data, job_data.RESUMED))
        tx.wake_at(LOOK_AT_LINES if in_line(row) else row.next_fire_time)
    changes.write()
    return [key_of(row) for row in rows if is_paused(row)]


def _with_recoveries(tx: Transaction, rows: Sequence[AnyRow]) -> list[AnyRow]:
    keys = set(map(key_of, rows))
    recoveries = set(recoveries_of(tx, keys)) - keys if keys else ()
    return [*rows, *lock_triggers(tx, recoveries).values()]


def find_to_pause(tx: Transaction, equal: Mapping[str, str], *, of_group: bool) -> Batches:
    """Any pause but a group's must also be recorded on those that are paused already."""
    t, fired = tx.tables.triggers.c, tx.tables.fired_triggers
    running = exists().where(
        tx.where(fired, trigger_name=t.trigger_name, trigger_group=t.trigger_group)
    )
    pausable = _in_states(tx, [*PAUSING, AWAITING, COMPLETE], equal) & or_(
        t.trigger_state.in_(sorted(PAUSING)),
        and_(t.paused_at.is_(None), or_(t.trigger_state == AWAITING, running)),
    )
    return in_turn(tx, pausable if of_group else pausable | _paused(tx, equal), desc)


def pause_found(
    tx: Transaction, keys: Sequence[Key], equal: Mapping[str, str], pause: Pause, *, of_group: bool
) -> int:
    rows = lock_found(tx, keys, equal, JUDGED_BY)
    return len(pause_triggers(tx, rows, pause, of_group=of_group))


def _paused(tx: Transaction, equal: Mapping[str, str]) -> ColumnElement[bool]:
    t = tx.tables.triggers.c
    paused = or_(t.trigger_state.in_(sorted(RESUMING)), t.paused_at.is_not(None))
    return _in_states(tx, [*RESUMING, *PAUSED_LATER], equal) & paused


def count_held(tx: Transaction, equal: Mapping[str, str]) -> int:
    """Count the paused triggers that have no record, since only their group holds them."""
    held = _in_states(tx, RESUMING, equal), tx.tables.triggers.c.paused_at.is_(None)
    [(count,)] = tx.rows(select(func.count()).where(*held))
    return int(count)


def some_paused(tx: Transaction, equal: Mapping[str, str], most: int) -> list[Key]:
    t = tx.tables.triggers.c
    query = select(t.trigger_name, t.trigger_group).where(_paused(tx, equal))
    return [*map(key_of, tx.rows(query, most=most))]


def find_paused(tx: Transaction, equal: Mapping[str, str], *which: ColumnElement[bool]) -> Batches:
    return in_turn(tx, and_(_paused(tx, equal), *which), asc)


def resume_found(tx: Transaction, keys: Sequence[Key], equal: Mapping[str, str]) -> int:
    return len(resume_triggers(tx, lock_found(tx, keys, equal, JUDGED_BY)))


def _in_states(
    tx: Transaction, states: Iterable[str], equal: Mapping[str, str]
) -> ColumnElement[bool]:
    triggers = tx.tables.triggers
    return tx.where(triggers, **equal) & triggers.c.trigger_state.in_(sorted(states))
