"""Working out the rows of a trigger that is to be stored, by its schedule, parent and pauses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Table

from quartzite.jobs.entries import TriggerEntry
from quartzite.jobs.specs import TriggerSpec
from quartzite.model import codes, job_data
from quartzite.model.clock import instant
from quartzite.model.errors import NotFoundError
from quartzite.model.ids import has_token, is_chosen
from quartzite.model.keys import DEFAULT_GROUP, FAN_IN_GROUP, Key, keys_printed_as
from quartzite.model.records import Enqueued, receipt
from quartzite.rules import (
    Calendar,
    Timeline,
    encode_schedule,
    from_ticks,
    to_ticks,
)
from quartzite.store.db.batches import ENTRY, PARENT, TRIGGER
from quartzite.store.db.rows import (
    NO_PARENT,
    job_columns,
    key_columns,
    key_of,
    lock_if_stored,
    ticks_or_none,
    timing_columns,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import outcomes
from quartzite.store.queue.calendars import require_calendar
from quartzite.store.queue.failures import KeptParent, lock_kept_parent
from quartzite.store.queue.key_order import reserved_for
from quartzite.store.queue.locating import Unfinished, locate
from quartzite.store.queue.pauses import (
    NO_PAUSE,
    PausedGroups,
    pause_columns,
    paused_groups,
)
from quartzite.store.queue.reruns import recoveries_of
from quartzite_core.errors import ConfigurationError

UNPAUSED = PausedGroups()


@dataclass
class TriggerDraft:
    """The columns of a trigger that is about to be stored, except those of its `TriggerEntry`."""

    job: Key
    group: str
    columns: dict[str, Any]
    schedule_table: Table
    schedule_columns: Mapping[str, Any]
    discarded: bool = False
    """A continuation whose parent has already ended in another way."""
    failure: KeptParent | None = None
    """The locked failure that discards it. A retry of that brings it back."""
    kept_run: str | None = None
    """The firing that it waits for, if its parent's key is a newcomer's."""

    @property
    def due(self) -> int | None:
        """When the nodes must look at it. None while it is paused or waits for its parent."""
        waits = self.columns["trigger_state"] == codes.WAITING
        return self.columns["next_fire_time"] if waits else None

    def row(self, entry: TriggerEntry) -> dict[str, Any]:
        data, run = entry.data, self.kept_run
        return {
            "trigger_name": entry.name,
            "job_data": job_data.with_mark(data, job_data.AFTER_RUN, run) if run else data,
            "execution_group": entry.execution_group,
            **self.columns,
        }

    def schedule_row(self, entry: TriggerEntry) -> dict[str, Any]:
        return {"trigger_name": entry.name, "trigger_group": self.group, **self.schedule_columns}

    def receipts(
        self, entries: Sequence[TriggerEntry], status: codes.Status, ticks: int | None = None
    ) -> list[Enqueued]:
        """`ticks` is the time that they were stored for, if that is not the draft's own."""
        gone = self.discarded and self.failure is None
        time = None if gone else from_ticks(ticks or self.columns["next_fire_time"])
        status = "discarded" if self.discarded else status
        if entries and job_data.result_id(entries[0].data):
            ids = ((entry.name, job_data.result_id(entry.data)) for entry in entries)
            return [receipt(Key(name, self.group), status, time, id_) for name, id_ in ids]
        return [Enqueued(Key(entry.name, self.group), status, time) for entry in entries]


def begin(
    tx: Transaction, spec: TriggerSpec, start: datetime | None, calendar: Calendar | None
) -> Timeline:
    return Timeline.begin(
        spec.schedule,
        start=start,
        end=spec.end,
        calendar=calendar,
        misfire=spec.columns["misfire_instr"],
        now=instant(tx.now),
    )


def draft(
    tx: Transaction,
    job: Key,
    spec: TriggerSpec,
    start: datetime | None,
    *,
    timeline: Timeline | None = None,
    pauses: PausedGroups | None = None,
    parent_awaited: bool = False,
) -> TriggerDraft:
    """Work out a trigger's rows. What the last three arguments give is not looked up.

    A `timeline` takes the place of the one that would begin at `start`. With `parent_awaited`,
    whoever stores the draft locks and marks its parent.
    """
    if timeline is None:
        timeline = begin(tx, spec, start, require_calendar(tx, spec.columns["calendar_name"]))
    timing = timing_columns(timeline)
    if timing["start_time"] <= 0:
        raise ConfigurationError("The year 1 is how rows say 'no time'. For now, give no time.")
    columns = dict(spec.columns)
    del columns["execution_group"]
    discarded, failure, kept_run = False, None, None
    if columns["continues_trigger_group"] not in (None, FAN_IN_GROUP) and not parent_awaited:
        found = _await_parent(tx, spec)
        if isinstance(found, Unfinished):
            columns.update(zip(PARENT, key_of(found.trigger), strict=True))
            kept_run = found.kept_run
        elif found.failure is not None and not found.ending & columns["continuation_condition"]:
            discarded, failure = True, found.failure
            columns.update(zip(PARENT, found.key, strict=True))
        else:
            timeline = timeline.released(instant(tx.now))
            timing = timing_columns(timeline)
            wanted = found.ending & columns["continuation_condition"]
            discarded = not (wanted and timeline.next_fire)
            columns |= NO_PARENT
    if columns["continues_trigger_name"] is not None:
        state = codes.AWAITING
    elif spec.pause or (pauses or paused_groups(tx, keep=True)).covering(spec.group, job.group):
        state = codes.PAUSED
    else:
        state = codes.WAITING
    schedule = encode_schedule(timeline.schedule, timeline.times_triggered)
    columns |= {
        "trigger_group": spec.group,
        "trigger_state": state,
        "trigger_type": schedule.trigger_type,
        "py_recurring": int(schedule.is_recurring),
        "end_time": ticks_or_none(timeline.end),
        "retry_attempt": 0,
        **job_columns(job),
        **timing,
        **(pause_columns(tx, "triggers", spec.pause) if spec.pause else NO_PAUSE),
    }
    table = getattr(tx.tables, schedule.table)
    return TriggerDraft(
        job, spec.group, columns, table, schedule.values, discarded, failure, kept_run
    )


class _Ended(NamedTuple):
    ending: int
    """0 for a parent that was itself discarded, which no continuation can ask for."""
    key: Key
    """The parent's, as the failure has it."""
    failure: KeptParent | None = None


def _await_parent(tx: Transaction, spec: TriggerSpec) -> Unfinished | _Ended:
    """Mark and return the job to wait on, whose trigger's lock holds its completion back.

    If the parent has already ended, tell how.
    """
    parent = Key(spec.columns["continues_trigger_name"], spec.columns["continues_trigger_group"])
    if spec.parent_dropped:
        return _Ended(0, parent)

    def unfinished() -> Unfinished | None:
        if spec.parent_id and has_token(spec.parent_id):  # Another job may have its key by now.
            return locate(tx, [spec.parent_id], lock=True).get(spec.parent_id)
        return _unfinished(tx, [parent]) or _unfinished(tx, recoveries_of(tx, [parent]))

    job = unfinished()
    if job is None and spec.parent_due is None and parent.group == DEFAULT_GROUP:
        job = _unfinished(tx, keys_printed_as(parent.name))
    ending = None
    if job is None and spec.parent_due is not None:
        ending = _recorded_ending(tx, parent, spec.parent_due, spec.parent_id)
        if ending != codes.Ending.SUCCESS and tx.store.is_writable("additions"):
            key = _key_in_failure(tx, spec.parent_id) or parent
            if kept := lock_kept_parent(tx, key, spec.parent_due, spec.parent_id):
                ending = ending or codes.Ending.FAILURE
                return _Ended(0 if kept.ordinal else ending, key, kept)
            job = unfinished()  # Its failure may just have been retried.
    if job is not None:
        row = job.trigger
        marked = job_data.with_mark(row.job_data, job_data.AWAITED)
        if marked != row.job_data:
            tx.update(
                tx.tables.triggers, TRIGGER, [key_columns(key_of(row)) | {"job_data": marked}]
            )
        return job
    if ending is not None:
        return _Ended(ending, parent)
    raise NotFoundError(
        f"The trigger {parent} has finished or is not stored, so nothing can run after it. If "
        "it may finish first, store both in one transaction: see scheduler.transaction()."
    )


def _key_in_failure(tx: Transaction, id_: str | None) -> Key | None:
    ended = outcomes.how_ended(tx, [id_]).get(id_) if id_ and has_token(id_) else None
    return ended.failure_key if ended else None


def _recorded_ending(tx: Transaction, parent: Key, due: datetime, id_: str | None) -> int | None:
    is_its_own = id_ is not None and (has_token(id_) or not is_chosen(parent))
    if id_ and is_its_own and (ending := outcomes.ending_of(tx, id_)) is not None:
        return ending
    if id_ and has_token(id_) and outcomes.forwarded(tx, [id_]):
        return None  # It had left its key, so the last run under that may be another job's.
    run = outcomes.last_runs(tx, [parent]).get(parent)
    ended = outcomes.as_end(run) if run and run.fired_time >= to_ticks(due) else None
    return None if ended is None else ended.ending


def _unfinished(tx: Transaction, keys: Iterable[Key]) -> Unfinished | None:
    fired = tx.tables.fired_triggers
    for key, row in lock_if_stored(tx, keys).items():
        if row.trigger_state != codes.COMPLETE:
            return Unfinished(row, [], is_due_again=True)
        if firings := tx.fetch_committed(fired, TRIGGER, [key], ENTRY):
            return Unfinished(row, firings, is_due_again=False)
        if stand_in := reserved_for(tx, row):
            return _unfinished(tx, [key_of(stand_in)])
    return None
