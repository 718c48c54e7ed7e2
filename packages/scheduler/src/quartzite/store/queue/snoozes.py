"""Putting off an occurrence whose job has asked for that, without counting its run."""

from dataclasses import replace

from quartzite.jobs.firing import ClaimedFiring
from quartzite.model import codes, job_data
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import TriggerChanges, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.lines import CAN_JOIN, NO_LINE, back_in_line, in_line
from quartzite.store.queue.pauses import is_paused
from quartzite.store.queue.reruns import Reruns, recovery_key


def snooze(
    tx: Transaction,
    changes: TriggerChanges,
    reruns: Reruns,
    claimed: ClaimedFiring,
    row: AnyRow,
    fired: AnyRow,
    until: int,
    *,
    latest: bool,
) -> None:
    """The locked trigger sleeps until then, and its run stands for the occurrences in between.

    If it has fired again since, or must run each occurrence, this one gets a trigger of its own.
    """
    key, state, attempt = key_of(row), row.trigger_state, claimed.attempt
    if not latest or (claimed.next is not None and row.misfire_instr == codes.IGNORE_MISFIRES):
        reruns.add(row, fired)
        key, state = recovery_key(claimed.id), codes.COMPLETE
    else:
        if claimed.timelines is not None and not attempt:
            after = claimed.timelines[1]
            changes.move(key, after, replace(after, times_triggered=after.times_triggered - 1))
        if job_data.has_mark(row.job_data, job_data.RECOVERIES):
            changes.set(key, job_data=job_data.acquitted(row.job_data))
    if state == codes.COMPLETE or in_line(row):
        state = codes.PAUSED if is_paused(row) else codes.WAITING
    changes.set(
        key,
        trigger_state=state,
        next_fire_time=until,
        prev_fire_time=claimed.scheduled if attempt else claimed.previous,
        misfire_orig_fire_time=None if attempt else claimed.scheduled,
        retry_attempt=attempt,
        **NO_LINE,
    )
    if claimed.lines and state in CAN_JOIN:
        changes.set(key, **back_in_line(tx, fired, row, retry=True))
    tx.wake_at(until)
