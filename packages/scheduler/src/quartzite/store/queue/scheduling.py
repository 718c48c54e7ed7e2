"""Storing triggers: new ones, and those whose key is already taken."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from quartzite.jobs.entries import EnqueueRequest, TriggerEntry
from quartzite.jobs.specs import TriggerSpec
from quartzite.model import codes, job_data
from quartzite.model.clock import instant
from quartzite.model.errors import ConflictError
from quartzite.model.ids import has_token, is_chosen
from quartzite.model.keys import FAN_IN_GROUP, Key
from quartzite.model.records import Enqueued, receipt
from quartzite.rules import (
    Once,
    ScheduleError,
    Timeline,
    from_ticks,
    rescheduled,
)
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import (
    UNREADABLE,
    Timelines,
    job_of,
    key_of,
    lock_triggers,
    parent_of,
    schedule_table,
    ticks_or_none,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import fan_in, outcomes
from quartzite.store.queue.calendars import require_calendar
from quartzite.store.queue.drafts import UNPAUSED, TriggerDraft, draft
from quartzite.store.queue.failures import add_continuations
from quartzite.store.queue.jobs import is_same_job
from quartzite.store.queue.key_order import followed, following, waiting_stand_in
from quartzite.store.queue.lines import NO_LINE, in_line, loses_place
from quartzite.store.queue.parents import pending_parents
from quartzite.store.queue.parking import is_parked
from quartzite.store.queue.pauses import (
    NO_PAUSE,
    is_paused,
)
from quartzite.store.queue.reruns import (
    columns_of_run,
    data_of_run,
    leave_waiting_for,
    one_offs_among,
)
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.iterables import batched

ROWS_AT_ONCE = 5000
_BLOCKING = {codes.WAITING: codes.BLOCKED, codes.PAUSED: codes.PAUSED_BLOCKED}


def insert(
    tx: Transaction, request: EnqueueRequest, entries: Sequence[TriggerEntry]
) -> list[Enqueued]:
    """The request's job must be stored."""
    if request.spec.parents is not None:
        return _insert_steps(tx, request, entries)
    if request.name is not None:
        return [_insert_named(tx, request, entries[0])]
    return insert_new(tx, draft(tx, request.job, request.spec, request.starts(tx.now)), entries)


def _insert_steps(
    tx: Transaction, request: EnqueueRequest, entries: Sequence[TriggerEntry]
) -> list[Enqueued]:
    """Store a fan-in and its steps. If all its parents have ended, it is settled at once."""
    spec = request.spec
    key, waits = fan_in.begin(tx, spec.parents or ())
    spec = replace(spec, columns={**spec.columns, "continues_trigger_name": key.name}, parents=None)
    receipts = insert(tx, replace(request, spec=spec), entries)
    if waits:
        return receipts
    tx.fan_ins.add(key.name)
    fan_in.settle_ended(tx)
    if tx.fetch(tx.tables.triggers, TRIGGER, [receipts[0].key], TRIGGER):
        return receipts
    return [receipt(each.key, "discarded", each.fire_time, each.id) for each in receipts]


def insert_new(
    tx: Transaction, new: TriggerDraft, entries: Sequence[TriggerEntry]
) -> list[Enqueued]:
    """Store triggers with generated names, which cannot clash with stored ones."""
    if new.discarded:
        return _discard(tx, new, entries)
    tx.wake_at(new.due)
    for some in batched(entries, ROWS_AT_ONCE):
        tx.check_data(max((entry.data or b"" for entry in some), key=len))
        tx.insert(tx.tables.triggers, map(new.row, some))
        tx.insert(new.schedule_table, map(new.schedule_row, some))
    return new.receipts(entries, "created")


def _discard(tx: Transaction, new: TriggerDraft, entries: Sequence[TriggerEntry]) -> list[Enqueued]:
    if new.failure is not None:
        tx.check_data(max((entry.data or b"" for entry in entries), key=len, default=None))
        add_continuations(tx, new.failure, [(new.row(e), new.schedule_row(e)) for e in entries])
    receipts = new.receipts(entries, "discarded")
    own = (each.id for each in receipts if has_token(each.id) or not is_chosen(each.key))
    outcomes.record(tx, dict.fromkeys(own, outcomes.DISCARDED))
    return receipts


def insert_if_absent(tx: Transaction, new: TriggerDraft, entry: TriggerEntry) -> bool:
    tx.check_data(entry.data)
    inserted = tx.insert_if_absent(tx.tables.triggers, new.row(entry))
    if inserted:
        tx.insert(new.schedule_table, [new.schedule_row(entry)])
        tx.wake_at(new.due)
    return inserted


def _insert_named(tx: Transaction, request: EnqueueRequest, entry: TriggerEntry) -> Enqueued:
    key, on_conflict = Key(entry.name, request.spec.group), request.on_conflict
    try:
        new = draft(tx, request.job, request.spec, request.starts(tx.now))
    except ScheduleError:
        # It is too late to begin this schedule, but a stored one may have its last run to come.
        if on_conflict == "raise" or (old := lock_triggers(tx, [key]).get(key)) is None:
            raise
        return _resolve_conflict(tx, request, entry, old, None)
    if new.discarded:
        return _discard(tx, new, [entry])[0]
    # In a caller's snapshot, locking an absent key would cover the gap where others enqueue.
    look = on_conflict != "raise" and not tx.lock_to_see_commits
    while not look or (old := lock_triggers(tx, [key]).get(key)) is None:
        running = _firings_of(tx, key) if _is_one_off(new) else ()
        data = following(entry.data, map(key_of, running))
        if insert_if_absent(tx, new, entry._replace(data=data)):
            return new.receipts([entry], "created")[0]
        if on_conflict == "raise":
            raise ConflictError(
                f"The trigger {key} is already stored. Use another key, or say what should happen "
                "with on_conflict='keep', 'keep_earlier' or 'replace'."
            )
        look = True
    return _resolve_conflict(tx, request, entry, old, new)


def _resolve_conflict(
    tx: Transaction,
    request: EnqueueRequest,
    entry: TriggerEntry,
    old: AnyRow,
    new: TriggerDraft | None,
) -> Enqueued:
    """`new` is the request's trigger as it would be with a free key, if it could begin."""
    key, on_conflict = key_of(old), request.on_conflict
    if not is_same_job(tx, job_of(old), request.job):
        raise ConflictError(
            f"The trigger {key} belongs to the job {job_of(old)}, not to {request.job}. Use "
            "another key or group."
        )
    if job_data.has_mark(old.job_data, job_data.DECLARED):
        raise ConflictError(
            f"The trigger {key} is the schedule that its job declares. Use another key; or, to "
            "change that schedule, scheduler.triggers.reschedule."
        )
    keeps_runs = on_conflict != "replace"
    # While the holder runs, the job that waits under its key may be a stand-in.
    if keeps_runs and old.trigger_state == codes.COMPLETE and new and _is_one_off(new):
        old = waiting_stand_in(tx, old) or old
    pending = from_ticks(old.next_fire_time) if _can_run(old) else None
    due = new and new.columns["next_fire_time"]
    earlier = pending is not None and due is not None and due < old.next_fire_time
    if pending and (on_conflict == "keep" or (on_conflict == "keep_earlier" and not earlier)):
        return receipt(key, "kept", pending, job_data.result_id(old.job_data))
    start = request.starts(tx.now)
    if key_of(old) == key:
        return overwrite(tx, old, request.spec, start, entry, new, keeps_runs=keeps_runs)
    data = job_data.with_mark(entry.data, job_data.STANDS_FOR, json.dumps(key))
    data = job_data.with_mark_of(data, job_data.DISPLACED, old.job_data)
    entry = _with_inherited_id(old, entry._replace(name=old.trigger_name, data=data), goes_on=False)
    fire_time = overwrite(tx, old, request.spec, start, entry, new).fire_time
    outcomes.follow(tx, {key_of(old): entry.data})
    return receipt(key, "replaced", fire_time, job_data.result_id(entry.data))


def _can_run(trigger: AnyRow) -> bool:
    try:
        job_data.decode_arguments(job_data.decode_data(trigger.job_data))
    except job_data.UnreadableRow:
        return False
    return trigger.trigger_state != codes.ERROR and not is_parked(trigger)


def _is_one_off(new: TriggerDraft) -> bool:
    """Only a one-off waits for the firings that still run under its key."""
    return new.schedule_columns.get("repeat_count") == 0


def _firings_of(tx: Transaction, key: Key) -> Sequence[AnyRow]:
    return tx.fetch_committed(tx.tables.fired_triggers, TRIGGER, [key], (*TRIGGER, *ENTRY, "state"))


def _own_firings(trigger: AnyRow, firings: Sequence[AnyRow]) -> list[str]:
    """Without those of the key's earlier holders."""
    ids = (each.entry_id for each in firings if each.state == codes.EXECUTING)
    return [id_ for id_ in ids if not data_of_run(trigger, id_)[1]]


def overwrite(
    tx: Transaction,
    old: AnyRow,
    spec: TriggerSpec,
    start: datetime | None,
    entry: TriggerEntry,
    anew: TriggerDraft | None = None,
    *,
    keeps_runs: bool = False,
) -> Enqueued:
    """Save a schedule over a locked trigger's. Every route that does so comes through here.

    Its pause, its continuations, its running firings and the columns that we don't know all stay.
    So does its place in a schedule that repeats: see `rescheduled`. Where nothing goes on from
    the old schedule, the draft `anew` is used, if the caller has made it already.

    The new schedule supersedes a running firing's retry or snooze, unless it `keeps_runs`. Then the
    continuations stay with that firing.
    """
    marks = job_data.data_or_nothing(old.job_data)
    same_call = job_data.call_part(marks) == job_data.call_part(
        job_data.data_or_nothing(entry.data)
    )
    timeline, retrying = _carried_over(tx, old, spec, start, same_call=same_call)
    entry = _with_inherited_id(old, entry, goes_on=timeline is not None and same_call)
    resumed = timeline is not None and job_data.RESUMED in marks and spec.pause is None
    pauses = UNPAUSED if resumed else None
    new = anew if timeline is None else None
    new = new or draft(tx, job_of(old), spec, start, timeline=timeline, pauses=pauses)
    tx.wake_at(new.due)
    row = new.row(entry)
    if timeline is not None:
        row["retry_attempt"] = old.retry_attempt if retrying else 0
        tx.wake_at(row["next_fire_time"])
    if row["trigger_state"] == codes.AWAITING:
        _refuse_loop(tx, key_of(old), row)
    if is_paused(old):
        row |= {name: getattr(old, name) for name in NO_PAUSE}
        if row["trigger_state"] == codes.AWAITING:
            row["paused_at"] = old.paused_at or tx.now
        else:
            row["trigger_state"] = codes.PAUSED
    if row["next_fire_time"] is None:
        row["trigger_state"] = codes.COMPLETE
    goes_on = timeline is not None and same_call
    keeps_place = goes_on and in_line(old) and not loses_place(old, row)
    if old.py_line is not None and not keeps_place:
        row |= NO_LINE
    if goes_on:
        row["job_data"] = job_data.encode_data(marks | job_data.data_or_nothing(entry.data))
        blocked = old.trigger_state in _BLOCKING.values() and not (is_parked(old) or in_line(old))
        if keeps_place or (blocked and old.overlap_policy == row["overlap_policy"]):
            row["trigger_state"] = _BLOCKING.get(row["trigger_state"], row["trigger_state"])
    else:
        running = _firings_of(tx, key_of(old))
        if _is_one_off(new):
            row["job_data"] = following(row["job_data"], [*map(key_of, running), *followed(marks)])
        # A fired row holds no data, so a run that is cut off is recovered from its trigger's.
        ids = [each.entry_id for each in running]
        # A repeating schedule that is saved again has its own retries, and needs no stand-in.
        kept = keeps_runs and (timeline is None or bool(one_offs_among(tx, [old])))
        row["job_data"] = job_data.superseding(
            old.job_data, row["job_data"], ids, columns_of_run(old), kept=kept
        )
        row["job_data"] = job_data.with_mark_of(row["job_data"], job_data.AWAITED, old.job_data)
        if kept and job_data.AWAITED in marks and (own := _own_firings(old, running)):
            leave_waiting_for(tx, key_of(old), min(own))
        if resumed:
            row["job_data"] = job_data.with_mark(row["job_data"], job_data.RESUMED)
    tx.check_data(row["job_data"])
    tx.update(tx.tables.triggers, TRIGGER, [row])
    _overwrite_schedule(tx, old, new, entry)
    return new.receipts([entry], "replaced")[0]


def _with_inherited_id(old: AnyRow, entry: TriggerEntry, *, goes_on: bool) -> TriggerEntry:
    """A job that only waits hands its id on, so that whoever has it hears of the replacement."""
    id_ = job_data.result_id(old.job_data)
    if id_ is None or (old.trigger_state == codes.COMPLETE and not goes_on):
        return entry
    if not has_token(id_) and job_data.result_id(entry.data):
        return entry
    return entry._replace(data=job_data.with_mark(entry.data, job_data.RESULT, id_))


def _carried_over(
    tx: Transaction, old: AnyRow, spec: TriggerSpec, start: datetime | None, *, same_call: bool
) -> tuple[Timeline | None, bool]:
    """The timeline that goes on from the stored one, if one does, and whether a retry is next.

    A one-off is the stored one only if it names the same time and arguments. Any other is new work.
    """
    once = isinstance(spec.schedule, Once)
    if once and not (same_call and ticks_or_none(start) == old.start_time):
        return None, False
    if old.continues_trigger_name is not None or spec.columns["continues_trigger_name"] is not None:
        return None, False
    try:
        before = Timelines(tx, [old]).of(old)
    except UNREADABLE:
        return None, False
    calendar = require_calendar(tx, spec.columns["calendar_name"])
    if once and (before.schedule, before.end, before.calendar) != (Once(), spec.end, calendar):
        return None, False
    return rescheduled(
        before,
        spec.schedule,
        start=start,
        end=spec.end,
        calendar=calendar,
        now=instant(tx.now),
        retrying=bool(old.retry_attempt),
    )


def _overwrite_schedule(
    tx: Transaction, old: AnyRow, new: TriggerDraft, entry: TriggerEntry
) -> None:
    table, key = schedule_table(tx, old.trigger_type), (entry.name, new.group)
    wanted = new.schedule_columns
    if table is new.schedule_table and (
        stored := tx.fetch(table, TRIGGER, [key], tuple(wanted), tx.lock_to_see_commits)
    ):
        if tuple(stored[0]) != tuple(wanted.values()):
            tx.update(table, TRIGGER, [new.schedule_row(entry)])
        return
    if table is not None:
        tx.delete(table, TRIGGER, [key])
    tx.insert(new.schedule_table, [new.schedule_row(entry)])


def _refuse_loop(tx: Transaction, key: Key, row: Mapping[str, Any]) -> None:
    ancestors = {Key(row["continues_trigger_name"], row["continues_trigger_group"])}
    seen = set[Key]()
    while ancestors := ancestors - seen:
        if key in ancestors:
            raise ConfigurationError(
                f"The trigger {key} would wait on itself. Choose another after=."
            )
        seen |= ancestors
        fan_ins = [each.name for each in ancestors if each.group == FAN_IN_GROUP]
        rows = tx.fetch(tx.tables.triggers, TRIGGER, ancestors)
        ancestors = {parent_of(each) for each in rows if each.trigger_state == codes.AWAITING}
        ancestors.update(*(pending_parents(tx, id_) for id_ in fan_ins))
