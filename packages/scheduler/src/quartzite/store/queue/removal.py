"""Removing triggers, handing on their keys, and settling the continuations that wait on them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import exists, select

from quartzite.model import job_data
from quartzite.model.clock import instant
from quartzite.model.codes import ANY_ENDING, AWAITING, COMPLETE, DISOWNED, ERROR, PAUSED, WAITING
from quartzite.model.events import TriggerEvent
from quartzite.model.ids import is_chosen, key_id
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY, JOB, PARENT, TRIGGER, AnyRow
from quartzite.store.db.rows import (
    NO_PARENT,
    UNREADABLE,
    Timelines,
    TriggerChanges,
    by_schedule_table,
    condition_of,
    job_columns,
    job_of,
    key_columns,
    key_of,
    lock_triggers,
    moment,
    parent_of,
    schedule_table,
    values_of,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import outcomes
from quartzite.store.queue.kept_parents import KeptRuns, continuations_for, fan_in_rows_for
from quartzite.store.queue.key_order import following, stand_ins_of, stem_of, with_firings
from quartzite.store.queue.lines import NO_LINE
from quartzite.store.queue.outcomes import CANCELLED, PASSED_OVER, Ended
from quartzite.store.queue.parents import end_rows, move, pending_rows
from quartzite.store.queue.pauses import is_paused, paused_groups
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import group_by

# Nodes of release 1 go by the second column.
DISOWNED_COLUMNS = {"state": DISOWNED, "requests_recovery": False}


def awaited(rows: Iterable[AnyRow]) -> list[Key]:
    return [key_of(row) for row in rows if job_data.has_mark(row.job_data, job_data.AWAITED)]


def remove_triggers(
    tx: Transaction, rows: Sequence[AnyRow], ended: Ended = CANCELLED, *, all_runs: bool = False
) -> None:
    """Remove locked triggers, and hand on their keys. What still waits on them is orphaned.

    The run of a job that had the key earlier goes on, unless the caller means `all_runs`.
    """
    deleted = _remove(tx, rows, ended, all_runs=all_runs)
    hand_on_keys(tx, {key_of(row): row.job_data for row in deleted})


def _remove(
    tx: Transaction, rows: Sequence[AnyRow], ended: Ended, *, all_runs: bool = False
) -> list[AnyRow]:
    """Returns those deleted, which include orphans that are past their end."""
    deleted: list[AnyRow] = []
    while rows:
        spared = {} if all_runs else {key_of(x): job_data.superseded_ids(x.job_data) for x in rows}
        running = disown_firings(tx, [*map(key_of, rows)], set[str]().union(*spared.values()))
        _note_removal(tx, rows, running, ended)
        counted = pending_rows(tx, {key_of(x) for x in rows if job_data.is_counted(x.job_data)})
        counted = counted if all_runs else fan_in_rows_for(tx, {}, counted)
        end_rows(tx, counted, dict.fromkeys(map(key_of, counted), (ended.ending, None)))
        delete_triggers(tx, alone := [row for row in rows if not spared.get(key_of(row))])
        deleted += alone + retire(tx, [row for row in rows if spared.get(key_of(row))])
        children = continuations_of(tx, awaited(rows))
        rows = orphan(tx, children if all_runs else continuations_for(tx, {}, children))
        ended, all_runs = PASSED_OVER, False
    return deleted


def _note_removal(
    tx: Transaction, rows: Sequence[AnyRow], running: Mapping[Key, list[AnyRow]], ended: Ended
) -> None:
    """A trigger that had finished has its result already, unless its one run was passed over."""
    cut_short, maybe_known, plain = dict[str, Ended](), dict[str, Ended](), list[str]()
    for row in rows:
        key, earlier = key_of(row), job_data.superseded_ids(row.job_data)
        runs = {each.entry_id for each in running.get(key, ())}
        is_due = row.trigger_state != COMPLETE
        if id_ := job_data.result_id(row.job_data):
            if is_due or runs - earlier.keys():
                cut_short[id_] = ended
            else:
                maybe_known[id_] = PASSED_OVER
        elif (is_due or runs) and (is_chosen(key) or row.prev_fire_time):
            plain.append(key_id(key))
        maybe_known |= dict.fromkeys(filter(None, map(earlier.get, runs)), CANCELLED)
    if plain and tx.store.is_writable("additions"):  # An earlier run must not pass for its end.
        cut_short |= dict.fromkeys(outcomes.how_ended(tx, plain), ended)
    outcomes.record(tx, cut_short)
    outcomes.record(tx, maybe_known, unless_known=True)


def disown_firings(
    tx: Transaction, keys: Collection[Key], spared: Collection[str] = ()
) -> Mapping[Key, list[AnyRow]]:
    """Let the triggers' firings run on, for the limits, but have nothing follow from them.

    Returns those that still mattered. Those with the `spared` ids are left alone.
    """
    fired, columns = tx.tables.fired_triggers, (*ENTRY, *TRIGGER, "state")
    if tx.lock_to_see_commits:  # A lock by trigger would cover the gaps where claims insert.
        ids = [(id_,) for (id_,) in tx.fetch_committed(fired, TRIGGER, keys, ENTRY)]
        running = tx.fetch(fired, ENTRY, ids, columns, RowLock.UPDATE)
    else:
        running = tx.fetch(fired, TRIGGER, keys, columns, RowLock.UPDATE)
    running = [row for row in running if row.entry_id not in spared]
    tx.update(fired, ENTRY, [{"entry_id": row.entry_id, **DISOWNED_COLUMNS} for row in running])
    return group_by((row for row in running if row.state != DISOWNED), key_of)


def delete_triggers(tx: Transaction, rows: Sequence[AnyRow], *, durable: bool = False) -> None:
    """Delete locked rows on which nothing waits, and non-durable jobs left without one."""
    if not tx.store.batches.deletes_cascade:
        for table, keys in by_schedule_table(tx, rows).items():
            tx.delete(table, TRIGGER, keys)
    tx.delete(tx.tables.triggers, TRIGGER, [key_of(row) for row in rows])
    if not durable:
        drop_unused_jobs(tx, {job_of(row) for row in rows})


def retire(tx: Transaction, rows: Sequence[AnyRow]) -> list[AnyRow]:
    """Returns those deleted. One that still has a firing stays, finished, for its completion."""
    fired = tx.fetch_committed(tx.tables.fired_triggers, TRIGGER, [*map(key_of, rows)], TRIGGER)
    busy, changes = set(map(key_of, fired)), TriggerChanges(tx)
    for row in rows:
        if (key := key_of(row)) in busy:
            # A declared one would stay finished for good, and no later start would store it again.
            data = job_data.without_mark(row.job_data, job_data.DECLARED)
            changes.set(key, trigger_state=COMPLETE, next_fire_time=None, job_data=data)
            changes.set(key, **NO_LINE, **NO_PARENT)
    changes.write()
    deleted = [row for row in rows if key_of(row) not in busy]
    delete_triggers(tx, deleted)
    return deleted


def hand_on_keys(tx: Transaction, deleted: Mapping[Key, bytes | None]) -> None:
    """Rename a waiting stand-in to the key that has come free, so that a newcomer meets it.

    Each key comes with its last holder's data. A running stand-in cannot be renamed, so a finished
    trigger reserves the key until that run ends, and passes its mark on to a newcomer.
    """
    for key, holder in deleted.items():
        stand_ins = stand_ins_of(tx, key, holder)
        keys = set(map(key_of, stand_ins))
        if waiting := [row for row in stand_ins if row.next_fire_time]:
            heir = sorted(waiting, key=lambda row: row.next_fire_time)[-1]
            rename_trigger(tx, heir, key, following(heir.job_data, keys - {key_of(heir)}))
        elif running := with_firings(tx, keys):
            row = next(row for row in stand_ins if key_of(row) in running)
            _copy(tx, row, key, following(None, [stem_of(key), *keys]))


def _copy(tx: Transaction, row: AnyRow, key: Key, data: bytes | None) -> None:
    tx.insert(tx.tables.triggers, [values_of(row) | key_columns(key) | {"job_data": data}])
    if (table := schedule_table(tx, row.trigger_type)) is not None:
        schedules = tx.fetch(table, TRIGGER, [key_of(row)], lock=tx.lock_to_see_commits)
        tx.insert(table, [values_of(each) | key_columns(key) for each in schedules])


def rename_trigger(tx: Transaction, row: AnyRow, key: Key, data: bytes | None) -> None:
    """Move a locked trigger that has no firing to a free key. What waits for it follows."""
    _copy(tx, row, key, data)
    changes = TriggerChanges(tx)
    for child in continuations_of(tx, awaited([row])):
        changes.set(
            key_of(child), continues_trigger_name=key.name, continues_trigger_group=key.group
        )
    changes.write()
    if job_data.is_counted(row.job_data):
        move(tx, pending_rows(tx, [key_of(row)]), key)
    outcomes.follow(tx, {key: data})
    delete_triggers(tx, [row], durable=True)


def drop_unused_jobs(tx: Transaction, keys: Collection[Key]) -> None:
    jobs, triggers = tx.tables.job_details, tx.tables.triggers
    columns = (*JOB, "is_durable")
    not_durable = [job_of(row) for row in tx.fetch(jobs, JOB, keys, columns) if not row.is_durable]
    # Two transactions that each delete one of the last two triggers take turns here.
    for row in tx.fetch(jobs, JOB, not_durable, columns, RowLock.UPDATE):
        job = job_columns(job_of(row))
        in_use = exists().where(tx.where(triggers, **job))
        unused = (tx.where(jobs, **job), ~in_use)
        if tx.rows(select(jobs.c.job_name).where(*unused)):
            tx.prepare_to_delete(jobs, JOB, job_of(row))
            tx.change(jobs.delete().where(*unused))


def children_of(tx: Transaction, parents: Collection[Key]) -> list[Key]:
    return [*map(key_of, tx.fetch(tx.tables.triggers, PARENT, parents, TRIGGER, state=AWAITING))]


def continuations_of(tx: Transaction, parents: Collection[Key]) -> list[AnyRow]:
    """Lock the triggers that wait on these locked ones, or on kept jobs under their keys."""
    wanted, triggers = set(parents), tx.tables.triggers
    keys = children_of(tx, wanted)
    if tx.lock_to_see_commits:  # A caller's snapshot may be older than a continuation.
        keys += map(key_of, tx.fetch_committed(triggers, PARENT, wanted, TRIGGER, state=AWAITING))
    locked = lock_triggers(tx, keys).values()
    return [row for row in locked if row.trigger_state == AWAITING and parent_of(row) in wanted]


def settle(
    tx: Transaction, endings: Mapping[Key, int], runs_again: Collection[Key], kept: KeptRuns
) -> tuple[list[AnyRow], list[AnyRow]]:
    """Release the continuations that asked for their parent's ending.

    Returns the others, with all that waits on them, for the caller to delete. They are locked, and
    each comes after its parent. Those of a parent that `runs_again` go on waiting instead.
    Also returns those that it has deleted, for being past their end.
    """
    waiting = continuations_for(tx, kept, continuations_of(tx, endings.keys()))
    matching = [row for row in waiting if condition_of(row) & endings[parent_of(row)]]
    found = [
        row
        for row in waiting
        if not condition_of(row) & endings[parent_of(row)] and parent_of(row) not in runs_again
    ]
    expired = _remove(tx, release(tx, matching), PASSED_OVER)
    discarded: dict[Key, AnyRow] = {}
    while found:
        keys = _descendants(tx, awaited(found))
        locked = lock_triggers(tx, keys)
        discarded |= {key_of(row): row for row in found}
        # Another transaction may have moved or added one between the reading and the locking.
        for row in continuations_for(tx, {}, [locked[key] for key in keys if key in locked]):
            if row.trigger_state == AWAITING and parent_of(row) in discarded:
                discarded[key_of(row)] = row
                found.append(row)
        below = continuations_for(tx, {}, continuations_of(tx, awaited(found)))
        found = [row for row in below if key_of(row) not in discarded]
    return list(discarded.values()), expired


def _descendants(tx: Transaction, parents: Collection[Key]) -> list[Key]:
    """Every trigger that waits on these, directly or not, each after its parent."""
    found: dict[Key, None] = {}
    columns = (*TRIGGER, *PARENT, "job_data")
    while parents:
        rows = tx.fetch(tx.tables.triggers, PARENT, parents, columns, state=AWAITING)
        parents = [key for key in map(key_of, continuations_for(tx, {}, rows)) if key not in found]
        found |= dict.fromkeys(parents)
    return list(found)


def orphan(tx: Transaction, rows: Sequence[AnyRow]) -> list[AnyRow]:
    """Settle continuations whose parent is gone. Returns those that are past their end."""
    changes = TriggerChanges(tx)
    for row in rows:
        if condition_of(row) != ANY_ENDING:
            fail(tx, changes, row, f"the trigger that it waits on, {parent_of(row)}, is gone")
    changes.write()
    return release(tx, [row for row in rows if condition_of(row) == ANY_ENDING])


def release(tx: Transaction, rows: Sequence[AnyRow]) -> list[AnyRow]:
    """Let continuations fire. Returns those that are past their end, for the caller to remove."""
    if not rows:
        return []
    timelines, groups, changes = (
        Timelines(tx, rows),
        paused_groups(tx, keep=True),
        TriggerChanges(tx),
    )
    expired, now = [], instant(tx.now)
    for row in rows:
        try:
            before = timelines.of(row)
            after = before.released(now)
        except UNREADABLE as error:
            fail(tx, changes, row, str(error))
            continue
        if after.next_fire is None:
            expired.append(row)
            continue
        covered = groups.covering(row.trigger_group, row.job_group)
        resumed = row.trigger_state == AWAITING and job_data.has_mark(
            row.job_data, job_data.RESUMED
        )
        state = PAUSED if is_paused(row) or (covered and not resumed) else WAITING
        changes.move(key := key_of(row), before, after)
        changes.set(key, trigger_state=state, **NO_PARENT)
        tx.wake_at(changes.of(key)["next_fire_time"])
    changes.write()
    return expired


def fail(tx: Transaction, changes: TriggerChanges, row: AnyRow, why: str) -> None:
    """Put a trigger in the error state, where it stays, whole, until somebody resets it."""
    changes.set(key_of(row), trigger_state=ERROR)
    due = moment(row.next_fire_time)
    tx.events.append(TriggerEvent("trigger_failed", key_of(row), job_of(row), due, why.rstrip(".")))
