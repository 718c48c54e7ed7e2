"""Giving a firing's job a trigger to run again under: its own, a recovery's or a stand-in."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from quartzite.jobs.options import Derived, copied_columns
from quartzite.model import codes, job_data
from quartzite.model.clock import instant
from quartzite.model.keys import RECOVERY_GROUP, Key
from quartzite.rules import Once, encode_schedule
from quartzite.store.db.batches import GROUP, TRIGGER, AnyRow
from quartzite.store.db.named_rows import as_row
from quartzite.store.db.rows import (
    TriggerChanges,
    has_fixed_delay,
    job_columns,
    job_of,
    key_columns,
    key_of,
    lock_triggers,
    occurrence_of,
    values_of,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import outcomes, parents
from quartzite.store.queue.due import execution_group_of
from quartzite.store.queue.kept_parents import continuations_for, fan_in_rows_for
from quartzite.store.queue.key_order import following, share_key, stand_in_after
from quartzite.store.queue.lines import back_in_line
from quartzite.store.queue.pauses import NO_PAUSE, is_paused
from quartzite.store.queue.removal import continuations_of
from quartzite.store.queue.repeats import COPIED_MARKS
from quartzite_core.util.caching import cached_query

_TIME_FORMAT = "%m/%d/%Y %H:%M:%S +00:00"


def data_of_run(trigger: AnyRow, firing_id: str) -> tuple[bytes | None, bool]:
    """The data that a firing was started with, and whether its trigger was replaced since."""
    superseded = job_data.data_or_nothing(trigger.job_data).get(job_data.SUPERSEDED)
    if isinstance(superseded, dict) and firing_id in superseded:
        return str(superseded[firing_id]).encode("utf-8", "backslashreplace"), True
    return trigger.job_data, False


def columns_of_run(trigger: AnyRow) -> dict[str, Any]:
    """What a running job needs in order to run again, once its trigger's row is a newcomer's."""
    attempt = trigger.retry_attempt if trigger.trigger_state == codes.COMPLETE else 0
    return copied_columns(trigger) | {"end_time": trigger.end_time, "retry_attempt": attempt}


def _marks_of_replaced(trigger: AnyRow, firing_id: str) -> dict[str, Any]:
    if not job_data.has_mark(trigger.job_data, job_data.SUPERSEDED):
        return {}
    data, replaced = data_of_run(trigger, firing_id)
    return job_data.data_or_nothing(data) if replaced else {}


def trigger_of_run(trigger: AnyRow, firing_id: str) -> AnyRow:
    """The trigger with a firing's own options, even if it has been replaced."""
    columns = _marks_of_replaced(trigger, firing_id).get(job_data.COLUMNS)
    return as_row(values_of(trigger) | job_data.data_or_nothing(columns)) if columns else trigger


def is_kept(trigger: AnyRow, firing_id: str) -> bool:
    """The trigger is a newcomer's, but the firing's job is to go on beside that."""
    return job_data.KEPT in _marks_of_replaced(trigger, firing_id)


def leave_waiting_for(tx: Transaction, key: Key, firing_id: str) -> None:
    """Have all that waits for a locked key's holder wait for its firing, which is to be kept."""
    changes = TriggerChanges(tx)
    for row in continuations_for(tx, {}, continuations_of(tx, [key])):
        data = job_data.with_mark(row.job_data, job_data.AFTER_RUN, firing_id)
        changes.set(key_of(row), job_data=data)
    changes.write()
    parents.move(tx, fan_in_rows_for(tx, {}, parents.pending_rows(tx, [key])), key, firing_id)


def note_displaced(runs: Iterable[dict[str, Any]], triggers: Mapping[Key, AnyRow]) -> None:
    """Note in rows for the history whose runs they are, where jobs have shared a key."""
    marks = (job_data.SUPERSEDED, job_data.DISPLACED)
    for run in runs:
        trigger = triggers.get(Key(run["trigger_name"], run["trigger_group"]))
        if trigger is not None and any(job_data.has_mark(trigger.job_data, x) for x in marks):
            data = job_data.data_or_nothing(data_of_run(trigger, run["entry_id"])[0])
            notes = {mark: data[mark] for mark in COPIED_MARKS if mark in data}
            ends_at_once = not run["retry_scheduled"] and run["entry_id"] in notes.values()
            if notes and not ends_at_once:
                run["metrics"] = json.dumps(job_data.data_or_nothing(run["metrics"]) | notes)


def recovery_key(firing_id: str) -> Key:
    return Key(f"recover_{firing_id}", RECOVERY_GROUP)


def recoveries_of(tx: Transaction, keys: Collection[Key]) -> list[Key]:
    """The recovery triggers that stand in for firings of these."""
    wanted, marks = set(keys), (job_data.RECOVERED_NAME, job_data.RECOVERED_GROUP)
    rows = tx.fetch_committed(
        tx.tables.triggers, GROUP, [(RECOVERY_GROUP,)], (*TRIGGER, "job_data")
    )
    origins = ((key_of(row), job_data.data_or_nothing(row.job_data)) for row in rows)
    return [key for key, data in origins if tuple(map(str, map(data.get, marks))) in wanted]


def one_offs_among(tx: Transaction, triggers: Iterable[AnyRow]) -> set[Key]:
    simple = [key_of(row) for row in triggers if row.trigger_type == "SIMPLE"]
    rows = tx.fetch(tx.tables.simple_triggers, TRIGGER, simple, (*TRIGGER, "repeat_count"))
    return {key_of(row) for row in rows if row.repeat_count == 0}


class Reruns:
    """Makes firings of locked triggers due again.

    A one-off gets its own trigger back, and so keeps its key, its pause and its continuations. An
    occurrence of a repeating trigger, or a firing whose trigger was replaced, gets a new trigger.
    """

    def __init__(
        self, tx: Transaction, changes: TriggerChanges, triggers: Iterable[AnyRow]
    ) -> None:
        self._tx, self._changes, self._triggers = tx, changes, triggers

    @cached_query
    def _one_offs(self) -> set[Key]:
        return one_offs_among(self._tx, self._triggers)

    def add(self, trigger: AnyRow, fired: AnyRow, marks: Mapping[str, Any] | None = None) -> None:
        tx, key = self._tx, key_of(trigger)
        data, replaced = data_of_run(trigger, fired.entry_id)
        own, kept = trigger_of_run(trigger, fired.entry_id), is_kept(trigger, fired.entry_id)
        spent = trigger.trigger_state == codes.COMPLETE and not replaced
        in_place = spent and key in self._one_offs
        attempt = (own.retry_attempt or 0) if spent or kept else 0
        scheduled = occurrence_of(fired, data)
        columns: dict[str, Any] = {
            "trigger_state": codes.PAUSED if is_paused(trigger) else codes.WAITING,
            "next_fire_time": min(scheduled, tx.now),
            "prev_fire_time": scheduled if attempt else None,
            "retry_attempt": attempt,
            "misfire_instr": codes.IGNORE_MISFIRES,
            "job_data": _marked(
                data, fired, scheduled, marks or {}, in_place=in_place, replaced=replaced
            ),
        }
        if own.preferred_node_auto:  # It names the node that has just lost the firing.
            columns |= {"preferred_node": None, "preferred_node_auto": False}
        columns |= back_in_line(tx, fired, own, rerun=True)
        tx.wake_at(columns["next_fire_time"])
        if in_place:
            self._changes.set(key, **columns)
        else:
            self._move(trigger, own, fired, recovery_key(fired.entry_id), columns)

    def going_on(self, trigger: AnyRow, fired: AnyRow) -> AnyRow:
        """The trigger that a firing's job goes on under. The caller must make it due, or pause it.

        A kept job gets one of its own, as that would be at the end of its run.
        """
        if not is_kept(trigger, fired.entry_id):
            return trigger
        own = trigger_of_run(trigger, fired.entry_id)
        key = stand_in_after(key_of(trigger), fired.entry_id)
        data = job_data.data_or_nothing(data_of_run(trigger, fired.entry_id)[0])
        columns = {
            "trigger_state": codes.COMPLETE,
            "start_time": min(fired.sched_time, self._tx.now),
            "end_time": own.end_time,
            "misfire_instr": codes.IGNORE_MISFIRES,
            "job_data": job_data.encode_data(_carried(data, in_place=False, replaced=True)),
        }
        self._move(trigger, own, fired, key, columns)
        return lock_triggers(self._tx, [key])[key]

    def _move(
        self, trigger: AnyRow, own: AnyRow, fired: AnyRow, new: Key, columns: dict[str, Any]
    ) -> None:
        """Have a firing's job go on under a new key, with the options of `own`."""
        tx, key = self._tx, key_of(trigger)
        if key in self._one_offs:
            stored = self._changes.of(key).get("job_data", trigger.job_data)
            stored, columns["job_data"] = share_key(tx, key, stored, new, columns["job_data"])
            self._changes.set(key, job_data=stored)
        elif has_fixed_delay(trigger):
            # It could not have fired before an earlier recovery had ended, so that is dropped.
            stored = job_data.without_mark(trigger.job_data, job_data.FOLLOWS)
            self._changes.set(key, job_data=following(stored, [new]))
        kept = {key: fired.entry_id} if is_kept(trigger, fired.entry_id) else {}
        if kept:
            # Only the holder's mark tells of what has come to wait since the job was kept.
            columns["job_data"] = job_data.with_mark_of(
                columns["job_data"], job_data.AWAITED, trigger.job_data
            )
        self._insert(own, fired, new, columns)
        outcomes.follow(tx, {new: columns["job_data"]})
        if job_data.is_counted(columns["job_data"]):
            parents.move(tx, fan_in_rows_for(tx, kept, parents.pending_rows(tx, [key])), new)
        if job_data.has_mark(columns["job_data"], job_data.AWAITED):
            for row in continuations_for(tx, kept, continuations_of(tx, [key])):
                parent = {"continues_trigger_name": new.name, "continues_trigger_group": new.group}
                self._changes.set(key_of(row), **parent)

    def _insert(self, trigger: AnyRow, fired: AnyRow, key: Key, columns: Mapping[str, Any]) -> None:
        tx, schedule = self._tx, encode_schedule(Once(), 0)
        row = {
            **key_columns(key),
            **job_columns(job_of(trigger)),
            **copied_columns(trigger, Derived.RECOVERY),
            **{name: getattr(trigger, name) for name in NO_PAUSE},
            "trigger_type": schedule.trigger_type,
            # The trigger may have been replaced since, so the fired row is the better witness.
            "priority": fired.priority,
            "execution_group": execution_group_of(tx, fired),
            "start_time": columns.get("next_fire_time"),
            **columns,
        }
        tx.insert(tx.tables.triggers, [row])
        tx.insert(tx.tables.simple_triggers, [key_columns(key) | dict(schedule.values)])


def _carried(data: Mapping[str, Any], *, in_place: bool, replaced: bool) -> dict[str, Any]:
    """A run's data, without the marks that do not hold for the trigger that runs it again."""
    dropped = {job_data.RETRIED, job_data.COLUMNS, job_data.KEPT}
    if not in_place:
        dropped |= {job_data.DECLARED, job_data.SUPERSEDED, job_data.FOLLOWS}
    if replaced:
        dropped.add(job_data.AWAITED)  # Unless it is kept, they wait for the replacement.
    return {name: value for name, value in data.items() if name not in dropped}


def _marked(
    stored: bytes | None,
    fired: AnyRow,
    scheduled: int,
    marks: Mapping[str, Any],
    *,
    in_place: bool,
    replaced: bool,
) -> bytes | None:
    try:
        data = job_data.decode_data(stored)
        origin = {
            job_data.RECOVERED_NAME: fired.trigger_name,
            job_data.RECOVERED_GROUP: fired.trigger_group,
            job_data.RECOVERED_FIRED: instant(fired.fired_time).strftime(_TIME_FORMAT),
            job_data.RECOVERED_SCHEDULED: instant(scheduled).strftime(_TIME_FORMAT),
        }
    except ValueError:
        return stored
    data = _carried(data, in_place=in_place, replaced=replaced)
    cut_off = {**data.get(job_data.CUT_OFF, {}), fired.entry_id: fired.instance_name}
    return job_data.encode_data(
        origin | data | ({**marks, job_data.CUT_OFF: cut_off} if marks else {})
    )
