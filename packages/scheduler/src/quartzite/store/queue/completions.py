"""Completing firings: retries, continuations, saved data, history, and freeing what they held."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from quartzite.jobs.endings import Fail
from quartzite.jobs.firing import ClaimedFiring, FinishedFiring
from quartzite.model import codes, job_data
from quartzite.model.codes import Ending, Result
from quartzite.model.keys import Key
from quartzite.rules.error_types import type_name
from quartzite.store.db.batches import ENTRY, JOB, AnyRow
from quartzite.store.db.rows import (
    TriggerChanges,
    has_fixed_delay,
    job_columns,
    key_of,
    lock_triggers,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.delays import start_delay
from quartzite.store.queue.failures import FailedRun
from quartzite.store.queue.history import MisfireLog, already_recorded, record_runs, run_rows
from quartzite.store.queue.hung import keep_rows
from quartzite.store.queue.jobs import triggers_of
from quartzite.store.queue.key_order import reserved_keys, with_firings
from quartzite.store.queue.late_results import reclaim
from quartzite.store.queue.lines import back_in_line, goes_first, in_line
from quartzite.store.queue.outcomes import Ended
from quartzite.store.queue.overlaps import skip_overlapped
from quartzite.store.queue.pauses import is_paused
from quartzite.store.queue.rates import take_back_starts
from quartzite.store.queue.recovery import lock_or_pass_over, unblock
from quartzite.store.queue.removal import delete_triggers, fail, hand_on_keys, remove_triggers
from quartzite.store.queue.reruns import (
    Reruns,
    data_of_run,
    is_kept,
    note_displaced,
    trigger_of_run,
)
from quartzite.store.queue.retries import Retries
from quartzite.store.queue.settlement import Settlement
from quartzite.store.queue.snoozes import snooze
from quartzite.store.queue.sweeps import free
from quartzite_core.dialect.runtime import RowLock

_REPORTED: dict[Result, Ending] = {"failed": Ending.FAILURE, "cancelled": Ending.CANCELLATION}
_STOPPED_AT_SHUTDOWN = (
    "Cancelled: its node stopped or lost the database, and the job has recover=False."
)
_NO_REASON = "The job reported a failure."
_SNOOZED_TOO_LONG = "The job snoozed past the end of its trigger."
_SNOOZE_SUPERSEDED = "The job snoozed, but a new one had replaced it."
_FAIL = type_name(Fail)
_HELD_BY_FIRINGS = frozenset({codes.COMPLETE, *codes.UNBLOCKING})
_NOT_RUN = (Ending.UNSTARTED, Ending.VETO)


@dataclass(frozen=True)
class CompletionOptions:
    node: str
    new_id: Callable[[], str]
    # What to leave out when the database refuses a firing's completion.
    history: bool = True
    deletes: bool = True


def complete(
    tx: Transaction, options: CompletionOptions, firings: Sequence[FinishedFiring]
) -> set[str]:
    """Returns the ids of the firings to try again: another transaction holds their triggers.

    If it holds another row that they need, such as a continuation, this raises `RowHeldError`.
    """
    tx.never_wait()
    return _Completion(tx, options, firings).run()


def abandon(tx: Transaction, firing: ClaimedFiring, why: str) -> None:
    """Let go of a firing whose completion the database refuses. Its trigger is kept, in error."""
    fired = tx.tables.fired_triggers
    tx.never_wait()
    if tx.change(fired.delete().where(tx.where(fired, entry_id=firing.id))):
        changes = TriggerChanges(tx)
        for row in lock_triggers(tx, [firing.trigger]).values():
            fail(tx, changes, row, why)
        changes.write()


def _ended(firing: FinishedFiring, ending: Ending, error: str | None) -> Ended:
    claimed = firing.claimed
    if error is not None:
        return Ended("failed", ending, error, claimed.id)
    if ending is Ending.SUCCESS:
        code = claimed.definition.class_name
        return Ended(firing.result, ending, None, claimed.id, code, firing.value)
    result: Result = "skipped" if ending is Ending.VETO else "cancelled"
    return Ended(result, ending, run_id=None if firing.ending in _NOT_RUN else claimed.id)


def _is_same_call(firing: ClaimedFiring, row: AnyRow) -> bool:
    """The trigger will run the same job again, as after it has been rescheduled."""
    stored = job_data.data_or_nothing(row.job_data)
    return job_data.call_part(stored) == job_data.call_part(firing.trigger_data)


class _Run:
    """How a finished firing stands to its locked trigger, which may have changed meanwhile."""

    def __init__(self, firing: FinishedFiring, row: AnyRow, fired: AnyRow) -> None:
        claimed = firing.claimed
        self.row, self.fired = row, fired
        self.interrupted = firing.interrupted or fired.interrupt_requested_time is not None
        self.kept = is_kept(row, claimed.id)
        self.replaced = (
            self.kept or row.prev_fire_time is None or row.start_time != claimed.trigger_start
        )
        self.own = trigger_of_run(row, claimed.id) if self.replaced else row
        self.superseded = self.replaced and not self.kept
        self.latest = not self.replaced and row.prev_fire_time == claimed.stamp
        """The trigger has not fired again."""
        self.goes_on = self.latest or self.kept
        """No later run has taken its place on its trigger."""


class _Completion:
    def __init__(
        self, tx: Transaction, options: CompletionOptions, firings: Sequence[FinishedFiring]
    ) -> None:
        self.tx, self.options, self.firings = tx, options, firings
        self.changes = TriggerChanges(tx)
        self.retries = Retries(tx, self.changes)
        self.misfires = MisfireLog(tx, options.node, options.new_id)
        self.settlement = Settlement(tx)
        self.runs_again: set[str] = set()
        self.unscheduled: set[Key] = set()
        self.saved: dict[Key, bytes | None] = {}

    def run(self) -> set[str]:
        tx, fired_table = self.tx, self.tx.tables.fired_triggers
        unused = [
            each.claimed
            for each in self.firings
            if each.claimed.counted_at and each.ending is Ending.UNSTARTED and not each.started
        ]
        if unused:
            tx.lock("TRIGGER_ACCESS")
        # A node may change a trigger only while it has a fired row for it. A peer that recovers
        # the firing deletes that row.
        fired, firings = self._lock_fired(self.firings), self.firings
        late = {each.claimed.id: each for each in firings if each.claimed.id not in fired}
        try_again: set[str] = set()
        if late:
            reclaimed, try_again = reclaim(tx, self.options.node, [*late.values()])
            firings = [*(each for each in firings if each.claimed.id not in late), *reclaimed]
            fired = self._lock_fired(firings)  # A rerun among them has just been disowned.
        rows, held = lock_or_pass_over(tx, (each.claimed.trigger for each in firings))
        try_again |= {each.claimed.id for each in firings if each.claimed.trigger in held}
        done = [each for each in firings if each.claimed.id not in try_again]
        # Its fired row goes in the same commit, so no start is taken back twice.
        if unused := [each for each in unused if each.id not in late and each.id not in try_again]:
            take_back_starts(tx, unused)

        reruns = Reruns(tx, self.changes, rows.values())
        for firing in done:
            claimed = firing.claimed
            if firing.changed_job_data is not None:
                self.saved[claimed.job] = job_data.encode_data(firing.changed_job_data)
            if firing.ending is Ending.VETO:
                self.misfires.add("vetoed", claimed.trigger, claimed.job, claimed.scheduled)
            if (row := rows.get(claimed.trigger)) is not None:
                self._conclude(firing, row, fired[claimed.id], reruns)
        tx.delete(fired_table, ENTRY, [(each.claimed.id,) for each in done if not each.keeps_row])
        idle = self._idle(rows)
        if hung := [firing.claimed for firing in done if firing.keeps_row]:
            idle += keep_rows(tx, self.changes, hung, rows)
        finished = self._free(idle)
        freed = {
            key_of(row): self.changes.of(key_of(row)).get("job_data", row.job_data)
            for row in finished
        }
        self.changes.write()
        self._save_job_data()
        self.settlement.write()
        self._remove(finished, freed, done)
        if self.options.deletes and (reserved := reserved_keys(tx, rows.values()) - rows.keys()):
            free(tx, reserved)
        disowned = {id_ for id_, row in fired.items() if row.state != codes.EXECUTING}
        self._record(
            [each for each in self.firings if each.claimed.id not in try_again],
            late.keys() | disowned,
            rows,
        )
        return try_again

    def _lock_fired(self, firings: Sequence[FinishedFiring]) -> dict[str, AnyRow]:
        ids = [(firing.claimed.id,) for firing in firings]
        rows = self.tx.fetch(self.tx.tables.fired_triggers, ENTRY, ids, lock=RowLock.UPDATE)
        return {row.entry_id: row for row in rows}

    def _conclude(self, firing: FinishedFiring, row: AnyRow, fired: AnyRow, reruns: Reruns) -> None:
        """Decide what follows from a firing: a rerun, a retry, a kept failure or continuations."""
        claimed, recover = firing.claimed, firing.claimed.definition.recover
        if fired.state != codes.EXECUTING or (recover and not fired.requests_recovery):
            return  # It was disowned: its trigger was removed, or another run has decided.
        run = _Run(firing, row, fired)
        if firing.unschedule == "trigger" and not run.kept:  # Otherwise the row is a newcomer's.
            self.unscheduled.add(claimed.trigger)
        unstarted = firing.ending is Ending.UNSTARTED
        if firing.snooze is not None and not (run.interrupted or firing.unschedule):
            until = self.tx.now + firing.snooze
            if run.superseded:
                if claimed.next is None and not _is_same_call(claimed, row):
                    firing = self._failed(firing, _SNOOZE_SUPERSEDED)
            elif until <= (run.own.end_time or until):
                last = replace(claimed, next=None, timelines=None) if run.kept else claimed
                row = reruns.going_on(row, fired)
                snooze(self.tx, self.changes, reruns, last, row, fired, until, latest=run.goes_on)
                self.runs_again.add(claimed.id)
                return
            else:
                firing = self._failed(firing, _SNOOZED_TOO_LONG)
        if run.latest:
            start_delay(self.tx, self.changes, row, firing.ended)
        if not run.interrupted and (unstarted or (firing.handed_over and recover)):
            if unstarted and run.latest and self._is_as_claimed(claimed, row):
                self._hand_back(claimed, row, fired)
            else:
                reruns.add(row, fired)
                self.runs_again.add(claimed.id)
            return
        ending = Ending.CANCELLATION if unstarted else firing.ending
        if ending is Ending.SUCCESS:
            ending = _REPORTED.get(firing.result, ending)
        if run.latest and not has_fixed_delay(row):
            skip_overlapped(self.tx, self.changes, self.misfires, firing, row)
        if not (ending is Ending.FAILURE and self._tries_again(firing, run, reruns)):
            self._settle(firing, run, ending)

    def _tries_again(self, firing: FinishedFiring, run: _Run, reruns: Reruns) -> bool:
        """Give a failed run a retry, or a pause that ends in another attempt, if it is due one."""
        if run.superseded or run.interrupted or firing.unschedule or _FAIL in firing.error_types:
            return False
        retries, is_last = self.retries, run.replaced
        if run.goes_on and (when := retries.time_for(firing, run.own, is_last=is_last)):
            retries.schedule(firing.claimed, reruns.going_on(run.row, run.fired), run.fired, when)
            self.runs_again.add(firing.claimed.id)
            return True
        if is_held := retries.give_up(firing, run.own, is_last=is_last):
            retries.hold(firing, row := reruns.going_on(run.row, run.fired))
            self.settlement.end(row, Ending.FAILURE, runs_again=True)
        return is_held

    def _settle(self, firing: FinishedFiring, run: _Run, ending: Ending) -> None:
        """The run has no further attempt: keep its failure and result, and tell what waits."""
        claimed, row, error = firing.claimed, run.row, None
        if firing.handed_over and not run.interrupted:
            error = _STOPPED_AT_SHUTDOWN
        elif ending is Ending.FAILURE:
            error = firing.error or firing.summary or _NO_REASON
        settlement = self.settlement.of_kept(run.fired) if run.kept else self.settlement
        if error is not None and claimed.next is None:
            data = job_data.encode_data(claimed.trigger_data)
            failed = FailedRun(run.own, run.fired, data, error, firing.traceback, claimed.attempt)
            settlement.keep_failure(failed, None if run.superseded else ending)
        elif not run.superseded:
            settlement.end(row, ending)
        if firing.unschedule and not run.replaced:  # It has finished, so removal cancels nothing.
            self.changes.set(claimed.trigger, trigger_state=codes.COMPLETE)
        if claimed.next is None or firing.unschedule:
            data = data_of_run(row, claimed.id)[0] if run.replaced else row.job_data
            if data or firing.value is not None or ending is not Ending.SUCCESS:
                self.settlement.keep_result(claimed.trigger, data, _ended(firing, ending, error))

    def _failed(self, firing: FinishedFiring, why: str) -> FinishedFiring:
        """Count a run as one that has reported a failure, in the history too."""
        failed = replace(
            firing, ending=Ending.SUCCESS, result="failed", error=why, handed_over=False
        )
        self.firings = [failed if each is firing else each for each in self.firings]
        return failed

    def _is_as_claimed(self, firing: ClaimedFiring, row: AnyRow) -> bool:
        pending = self.changes.of(firing.trigger)
        settled = row.trigger_state in (codes.AWAITING, codes.ERROR) or in_line(row)
        return not settled and pending.get("next_fire_time", row.next_fire_time) == firing.next

    def _hand_back(self, firing: ClaimedFiring, row: AnyRow, fired: AnyRow) -> None:
        """Undo the claim of a firing that never started."""
        key, paused = firing.trigger, is_paused(row)
        if firing.timelines is None:
            moved = firing.scheduled != firing.due and not firing.attempt
            self.changes.set(
                key,
                next_fire_time=firing.due,
                prev_fire_time=firing.previous,
                misfire_orig_fire_time=firing.scheduled if moved else None,
            )
        else:
            self.changes.move(key, *reversed(firing.timelines))
            self.changes.set(key, retry_attempt=firing.attempt)
        self.changes.set(key, trigger_state=codes.PAUSED if paused else codes.WAITING)
        place = firing.attempt and back_in_line(self.tx, fired, row, retry=True)
        place = place or back_in_line(self.tx, fired, row)
        if place and firing.rank is not None and goes_first(firing.rank):
            place["py_rank"] = firing.rank
        self.changes.set(key, **place)
        self.tx.wake_at(self.changes.of(key)["next_fire_time"])

    def _idle(self, rows: Mapping[Key, AnyRow]) -> list[AnyRow]:
        """The triggers that wait for their last firing to end, and have none left."""
        pending = self.changes.of
        held = [
            key
            for key, row in rows.items()
            if pending(key).get("trigger_state", row.trigger_state) in _HELD_BY_FIRINGS
        ]
        running = with_firings(self.tx, held)
        return [rows[key] for key in held if key not in running]

    def _free(self, idle: Sequence[AnyRow]) -> list[AnyRow]:
        """Unblock triggers that have no firing left. Returns those that have finished."""
        finished = []
        for row in idle:
            key = key_of(row)
            if self.changes.of(key).get("trigger_state", row.trigger_state) != codes.COMPLETE:
                unblock(self.tx, self.changes, row)
            elif not job_data.has_mark(row.job_data, job_data.DECLARED):
                finished.append(row)  # A declared one stays, or the next start would add it.
        return finished

    def _save_job_data(self) -> None:
        jobs = self.tx.tables.job_details
        locked = self.tx.fetch(jobs, JOB, self.saved, JOB, RowLock.UPDATE)
        rows = [job_columns(Key(*row)) | {"job_data": self.saved[Key(*row)]} for row in locked]
        self.tx.update(jobs, JOB, rows)

    def _remove(
        self,
        finished: list[AnyRow],
        freed: Mapping[Key, bytes | None],
        done: Sequence[FinishedFiring],
    ) -> None:
        if not self.options.deletes:
            return
        # Continuations are settled by now, or have moved to a recovery trigger.
        delete_triggers(self.tx, finished, durable=all(firing.claimed.durable for firing in done))
        if self.unscheduled:
            remove_triggers(self.tx, [*lock_triggers(self.tx, self.unscheduled).values()])
        hand_on_keys(self.tx, freed)  # Only now, or an heir would be unscheduled.
        for firing in done:
            if firing.unschedule == "job":
                remove_triggers(self.tx, triggers_of(self.tx, firing.claimed.job), all_runs=True)

    def _record(
        self,
        firings: Sequence[FinishedFiring],
        maybe_recorded: Collection[str],
        triggers: Mapping[Key, AnyRow],
    ) -> None:
        """A run whose fired row is gone is recorded too, unless an earlier commit has done so."""
        tx, node = self.tx, self.options.node
        if not (tx.history and self.options.history):
            return
        runs = [each for each in firings if each.ending not in _NOT_RUN]
        if maybe_recorded:
            ids = [each.claimed.id for each in runs if each.claimed.id in maybe_recorded]
            known = already_recorded(tx, ids)
            runs = [each for each in runs if each.claimed.id not in known]
        self.misfires.write()
        rows = run_rows(tx, node, runs, self.runs_again)
        note_displaced(rows, triggers)
        record_runs(tx, rows)
