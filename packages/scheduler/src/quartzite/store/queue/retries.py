"""Retrying a failed firing, or announcing that its retries have run out."""

from random import Random

from quartzite.jobs.firing import ClaimedFiring, FinishedFiring
from quartzite.model import codes, job_data
from quartzite.model.clock import instant
from quartzite.model.codes import Ending
from quartzite.model.events import TriggerEvent
from quartzite.model.keys import Key
from quartzite.model.records import Pause
from quartzite.rules import Retry, from_ticks, retry_time
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import (
    TriggerChanges,
    has_fixed_delay,
    key_of,
    ticks_or_none,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.lines import CAN_JOIN, back_in_line
from quartzite.store.queue.pauses import RETRIES_EXHAUSTED, is_paused, pause_columns

_NO_RETRIES = Retry.none()
_jitter = Random()


class Retries:
    def __init__(self, tx: Transaction, changes: TriggerChanges) -> None:
        self.tx, self.changes, self.settings = tx, changes, tx.settings

    def _policy(self, firing: FinishedFiring, row: AnyRow) -> Retry:
        policies = (
            Retry.decode(row.retry_policy),
            firing.claimed.definition.retry,
            self.settings.retry,
        )
        policy = next(filter(None, policies), _NO_RETRIES)
        return policy if policy.covers(firing.error_types) else _NO_RETRIES

    def time_for(self, firing: FinishedFiring, row: AnyRow, *, is_last: bool) -> int | None:
        """A failure that the job only reports is not retried."""
        claimed, tx = firing.claimed, self.tx
        if firing.ending is not Ending.FAILURE:
            return None
        following = self.changes.of(claimed.trigger).get("next_fire_time", row.next_fire_time)
        when = retry_time(
            self._policy(firing, row),
            claimed.attempt + 1,
            now=instant(tx.now),
            end=from_ticks(row.end_time),
            next_occurrence=None if is_last or has_fixed_delay(row) else from_ticks(following),
            rng=_jitter,
        )
        return ticks_or_none(when)

    def schedule(self, claimed: ClaimedFiring, row: AnyRow, fired: AnyRow, when: int) -> None:
        tx, key = self.tx, key_of(row)
        pending = self.changes.of(key)
        state = pending.get("trigger_state", row.trigger_state)
        if state == codes.COMPLETE:
            state = codes.PAUSED if is_paused(row) else codes.WAITING
        self.changes.set(
            key,
            trigger_state=state,
            next_fire_time=when,
            prev_fire_time=claimed.scheduled,
            retry_attempt=claimed.attempt + 1,
        )
        if claimed.lines and state in CAN_JOIN:
            self.changes.set(key, **back_in_line(tx, fired, row, retry=True))
        if job_data.has_mark(stored := pending.get("job_data", row.job_data), job_data.RECOVERIES):
            self.changes.set(key, job_data=job_data.acquitted(stored))
        tx.wake_at(when)

    def give_up(self, firing: FinishedFiring, row: AnyRow, *, is_last: bool) -> bool:
        """Announce that retries have run out. True if the caller is to `hold` the occurrence."""
        claimed, tx, key = firing.claimed, self.tx, firing.claimed.trigger
        policy, pending = self._policy(firing, row), self.changes.of(key)
        state = codes.COMPLETE if is_last else pending.get("trigger_state", row.trigger_state)
        # An inherited policy's retry that only gives way to the next occurrence has not run out.
        gave_way = (
            claimed.attempt < policy.retries and not row.retry_policy and state != codes.COMPLETE
        )
        if firing.ending is not Ending.FAILURE or gave_way:
            return False
        if policy.retries:
            scheduled = from_ticks(claimed.scheduled)
            tx.events.append(
                TriggerEvent("retries_exhausted", key, claimed.job, scheduled, firing.error)
            )
        pauses = claimed.definition.pause_when_exhausted
        if not (self.settings.pause_when_exhausted if pauses is None else pauses):
            return False
        if state in codes.PAUSING:
            self._pause(firing, key, codes.PAUSING[state])
        return bool(state == codes.COMPLETE)

    def hold(self, firing: FinishedFiring, row: AnyRow) -> None:
        """Keep a trigger's last occurrence, arguments and all, to run again when it is resumed."""
        again = {"next_fire_time": self.tx.now, "misfire_orig_fire_time": firing.claimed.scheduled}
        self._pause(firing, key_of(row), codes.PAUSED, retry_attempt=0, **again)

    def _pause(self, firing: FinishedFiring, key: Key, state: str, **columns: int) -> None:
        record = pause_columns(self.tx, "triggers", Pause(firing.error, RETRIES_EXHAUSTED))
        self.changes.set(key, trigger_state=state, **columns, **record)
