"""Removing triggers, and settling the continuations that wait on a trigger."""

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
    key_of,
    lock_triggers,
    moment,
    parent_of,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import outcomes
from quartzite.store.queue.kept_parents import KeptRuns, continuations_for, fan_in_rows_for
from quartzite.store.queue.lines import NO_LINE
from quartzite.store.queue.outcomes import CANCELLED, PASSED_OVER, Ended
from quartzite.store.queue.parents import end_rows, pending_rows
from quartzite.store.queue.pauses import is_paused, paused_groups
from quartzite_core.dialect.runtime import RowLock

# Nodes of release 1 go by the second column.
DISOWNED_COLUMNS = {"state": DISOWNED, "requests_recovery": False}


def awaited(rows: Iterable[AnyRow]) -> list[Key]:
    return [key_of(row) for row in rows if job_data.has_mark(row.job_data, job_data.AWAITED)]


def remove_triggers(tx: Transaction, rows: Sequence[AnyRow], ended: Ended = CANCELLED) -> None:
    """Remove locked triggers. What still waits on them is orphaned."""
    _note_removal(tx, rows, disown_firings(tx, [key_of(row) for row in rows]), ended)
    _end_parents(tx, pending_rows(tx, _counted(rows)), ended)
    delete_triggers(tx, rows)
    remove_expired(tx, orphan(tx, continuations_of(tx, awaited(rows))))


def remove_expired(tx: Transaction, rows: Sequence[AnyRow]) -> list[AnyRow]:
    """Remove locked continuations that are past their end, and return those deleted.

    They never fired, so a firing under one's key is an earlier job's, and goes on.
    """
    deleted = []
    while rows:
        _note_removal(tx, rows, set(), PASSED_OVER)
        _end_parents(tx, fan_in_rows_for(tx, {}, pending_rows(tx, _counted(rows))), PASSED_OVER)
        deleted += retire(tx, rows)
        rows = orphan(tx, continuations_for(tx, {}, continuations_of(tx, awaited(rows))))
    return deleted


def _counted(rows: Iterable[AnyRow]) -> set[Key]:
    return {key_of(row) for row in rows if job_data.is_counted(row.job_data)}


def _end_parents(tx: Transaction, pending: Sequence[AnyRow], ended: Ended) -> None:
    end_rows(tx, pending, dict.fromkeys(map(key_of, pending), (ended.ending, None)))


def _note_removal(tx: Transaction, rows: Sequence[AnyRow], running: set[Key], ended: Ended) -> None:
    """A trigger that had finished has its result already, unless its one run was passed over."""
    cut_short, maybe_known, plain = dict[str, Ended](), dict[str, Ended](), list[str]()
    for row in rows:
        key = key_of(row)
        is_unfinished = row.trigger_state != COMPLETE or key in running
        if id_ := job_data.result_id(row.job_data):
            if is_unfinished:
                cut_short[id_] = ended
            else:
                maybe_known[id_] = PASSED_OVER
        elif is_unfinished and (is_chosen(key) or row.prev_fire_time):
            plain.append(key_id(key))
        if key in running:
            maybe_known |= dict.fromkeys(job_data.superseded_ids(row.job_data), CANCELLED)
    if plain and tx.store.is_writable("additions"):  # An earlier run must not pass for its end.
        cut_short |= dict.fromkeys(outcomes.how_ended(tx, plain), ended)
    outcomes.record(tx, cut_short)
    outcomes.record(tx, maybe_known, unless_known=True)


def disown_firings(tx: Transaction, keys: Collection[Key]) -> set[Key]:
    """Let the triggers' firings run on, for the limits, but have nothing follow from them.

    Returns the keys that had one which still mattered.
    """
    fired, columns = tx.tables.fired_triggers, (*ENTRY, *TRIGGER, "state")
    if tx.lock_to_see_commits:  # A lock by trigger would cover the gaps where claims insert.
        ids = [(id_,) for (id_,) in tx.fetch_committed(fired, TRIGGER, keys, ENTRY)]
        running = tx.fetch(fired, ENTRY, ids, columns, RowLock.UPDATE)
    else:
        running = tx.fetch(fired, TRIGGER, keys, columns, RowLock.UPDATE)
    tx.update(fired, ENTRY, [{"entry_id": row.entry_id, **DISOWNED_COLUMNS} for row in running])
    return {key_of(row) for row in running if row.state != DISOWNED}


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
    expired = remove_expired(tx, release(tx, matching))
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
