"""Deciding to run again what was cut off, a bounded number of times, and freeing what it held."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from quartzite.jobs.defaults import JobDefaults, decode_defaults
from quartzite.model import codes, job_data
from quartzite.model.codes import Ending, Suspicion
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY, JOB, TRIGGER, AnyRow
from quartzite.store.db.rows import (
    UNREADABLE,
    TriggerChanges,
    job_of,
    key_of,
    lock_triggers,
    node_option,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.delays import start_delay
from quartzite.store.queue.due import execution_group_of
from quartzite.store.queue.failures import FailedRun
from quartzite.store.queue.history import RunRow, already_recorded, cut_off_row, record_runs
from quartzite.store.queue.key_order import with_firings
from quartzite.store.queue.lanes import priority_of
from quartzite.store.queue.outcomes import CANCELLED, Ended
from quartzite.store.queue.repeats import options_note
from quartzite.store.queue.reruns import (
    Reruns,
    data_of_run,
    is_kept,
    note_displaced,
    trigger_of_run,
)
from quartzite.store.queue.settlement import Settlement
from quartzite_core.dialect.runtime import RowLock

logger = logging.getLogger("quartzite")

_MOST_KEPT_APART = 25
"""More firings than this were mostly prefetched, and running them one by one would take long."""


def recover_firings(
    tx: Transaction, fired: Sequence[AnyRow], never_started: Collection[str] = ()
) -> bool:
    """Take over locked fired rows. Their finished triggers are left for the sweep.

    False if some are left for later, because another transaction holds their triggers.
    """
    triggers, held = lock_or_pass_over(tx, map(key_of, fired))
    suspicion: Suspicion = "few" if len(fired) <= _MOST_KEPT_APART else "many"
    fired = [row for row in fired if key_of(row) not in held]
    changes, settlement, history = TriggerChanges(tx), Settlement(tx), []
    reruns = Reruns(tx, changes, triggers.values())
    for row in (row for row in fired if row.state == codes.EXECUTING):
        trigger = triggers.get(key_of(row))
        if row.entry_id not in never_started:
            history.append(_recover(tx, trigger, row, suspicion, reruns, settlement))
        elif trigger is not None and row.interrupt_requested_time is None:
            reruns.add(trigger, row)
        elif trigger is not None:
            _end(settlement, trigger, row, CANCELLED)
    tx.delete(tx.tables.fired_triggers, ENTRY, [(row.entry_id,) for row in fired])
    busy = with_firings(tx, triggers)
    for key, trigger in triggers.items():
        if key not in busy:
            if trigger.trigger_state in codes.UNBLOCKING:
                start_delay(tx, changes, trigger, tx.now)
            unblock(tx, changes, trigger)
    changes.write()
    settlement.write()
    if tx.history:
        history += _history_of_disowned(tx, fired, never_started)
        _note_options(tx, history, fired, triggers)
        note_displaced(history, triggers)
        record_runs(tx, history)
    if fired:
        tx.wake_at(tx.now)
    return not held


def _recover(
    tx: Transaction,
    trigger: AnyRow | None,
    fired: AnyRow,
    suspicion: Suspicion,
    reruns: Reruns,
    settlement: Settlement,
) -> dict[str, Any]:
    """Decide what follows a run that was cut off, and return its row for the history."""
    if trigger is None:
        return cut_off_row(tx, fired, None, "Its trigger had been removed.", knows_data=False)
    data, replaced = data_of_run(trigger, fired.entry_id)
    if fired.interrupt_requested_time is not None:
        _end(settlement, trigger, fired, CANCELLED)
        return cut_off_row(tx, fired, data, "It had been interrupted.", result="cancelled")
    recoveries, most = job_data.recoveries(data), tx.settings.max_recoveries
    if fired.requests_recovery and recoveries < most:
        marks = {
            job_data.RECOVERIES: recoveries + 1,
            job_data.SUSPECT: "last" if recoveries + 1 == most else suspicion,
        }
        reruns.add(trigger, fired, marks)
        return cut_off_row(tx, fired, data, "It runs again.", runs_again=True)
    if fired.requests_recovery:
        why = f"It is not run again, after {recoveries} recoveries. It may kill its process."
    else:
        why = "It is not run again, since the job has recover=False."
    logger.error("A run of %s was cut off. %s", job_of(fired), why)
    run, failed = cut_off_row(tx, fired, data, why), None
    if fired.requests_recovery or replaced or trigger.trigger_state == codes.COMPLETE:
        own = trigger_of_run(trigger, fired.entry_id)
        failed = FailedRun(own, fired, data, run["error_message"], lost=True)
    _end(settlement, trigger, fired, Ended("failed", Ending.FAILURE, run["error_message"]), failed)
    return run


def _end(
    settlement: Settlement,
    trigger: AnyRow,
    fired: AnyRow,
    ended: Ended,
    failed: FailedRun | None = None,
) -> None:
    data, replaced = data_of_run(trigger, fired.entry_id)
    kept = is_kept(trigger, fired.entry_id)
    own = settlement.of_kept(fired) if kept else settlement
    ending = None if replaced and not kept else Ending(ended.ending)
    if failed is not None:
        own.keep_failure(failed, ending)
    elif ending is not None:
        own.end(trigger, ending)
    if replaced or trigger.trigger_state == codes.COMPLETE:
        settlement.keep_result(key_of(trigger), data, ended._replace(run_id=fired.entry_id))


def _history_of_disowned(
    tx: Transaction, fired: Sequence[AnyRow], never_started: Collection[str]
) -> list[dict[str, Any]]:
    """Nothing follows from these runs, but they were cut off too. A hung one is on record."""
    rows = {row.entry_id: row for row in fired if row.state == codes.DISOWNED}
    unknown = rows.keys() - set(never_started) - already_recorded(tx, rows)
    why = "Its trigger had been removed, or another run had decided."
    return [
        cut_off_row(tx, rows[id_], None, why, result="cancelled", knows_data=False)
        for id_ in sorted(unknown)
    ]


def _note_options(
    tx: Transaction, runs: Sequence[RunRow], fired: Sequence[AnyRow], triggers: Mapping[Key, AnyRow]
) -> None:
    """Note what a repeat of each run must keep. Only its trigger knows its queue and node."""
    rows = {row.entry_id: row for row in fired}
    jobs = tx.fetch(tx.tables.job_details, JOB, {job_of(rows[run["entry_id"]]) for run in runs})
    by_job = {job_of(job): decode_defaults(job.py_defaults) for job in jobs}
    for run in runs:
        row = rows[run["entry_id"]]
        trigger, defaults = triggers.get(key_of(row)), by_job.get(job_of(row), JobDefaults())
        with suppress(*UNREADABLE):  # A damaged row must not stop a recovery.
            (queue, *_, node), data = defaults.placement, {}
            if trigger is not None and row.state == codes.EXECUTING:
                own = trigger_of_run(trigger, row.entry_id)
                queue, node = own.py_queue, node_option(own)
                data = job_data.decode_data(data_of_run(trigger, row.entry_id)[0])
            placement = queue, priority_of(row), execution_group_of(tx, row), node
            options = defaults.own_options(placement, data, job_data.decode_arguments(data))
            run["metrics"] = options_note(tx, defaults, options)


def lock_or_pass_over(tx: Transaction, keys: Iterable[Key]) -> tuple[dict[Key, AnyRow], set[Key]]:
    """The triggers that could be locked at once, and those that exist and could not."""
    wanted = set(keys)
    rows = lock_triggers(tx, wanted, RowLock.SKIP_LOCKED)
    held = tx.fetch(tx.tables.triggers, TRIGGER, wanted - rows.keys(), TRIGGER)
    return rows, set(map(key_of, held))


def unblock(tx: Transaction, changes: TriggerChanges, trigger: AnyRow) -> None:
    """Free a locked trigger that has no firing left, unless it waits in line."""
    key = key_of(trigger)
    pending = changes.of(key)
    state = pending.get("trigger_state", trigger.trigger_state)
    if state in codes.UNBLOCKING and pending.get("py_line", trigger.py_line) is None:
        changes.set(key, trigger_state=codes.UNBLOCKING[state])
        tx.wake_at(pending.get("next_fire_time", trigger.next_fire_time))
