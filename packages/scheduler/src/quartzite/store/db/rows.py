"""From trigger rows to timelines, and back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any

from sqlalchemy import Table

from quartzite.jobs.options import stored_threshold
from quartzite.model.clock import LAST_TICK, span_ticks
from quartzite.model.codes import ANY_ENDING, ANY_NODE, COMPLETE, OF_MANY
from quartzite.model.job_data import RETRIED, UnreadableRow, data_or_nothing
from quartzite.model.keys import Key
from quartzite.rules import (
    Calendar,
    Cron,
    Every,
    Schedule,
    ScheduleError,
    Timeline,
    decode_calendar,
    decode_schedule,
    encode_schedule,
    from_ticks,
    to_ticks,
)
from quartzite.store.db.batches import TRIGGER, AnyRow
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import group_by

UNREADABLE = (UnreadableRow, ScheduleError, TypeError, ValueError, OverflowError)
"""What decoding a damaged row can raise: SQLite stores any value in any column."""

_SCHEDULE_TABLES = {
    "SIMPLE": "simple_triggers",
    "CRON": "cron_triggers",
    "CAL_INT": "simprop_triggers",
    "DAILY_I": "simprop_triggers",
    "RECUR": "simprop_triggers",
    "BLOB": "blob_triggers",
}
_KEY_LENGTH = 3
"""A schedule's row begins with its scheduler's name and its trigger's key."""
_new_tuple = tuple.__new__  # Twice as fast as a named tuple's own constructor.


def key_of(row: AnyRow) -> Key:
    return _new_tuple(Key, (row.trigger_name, row.trigger_group))


def job_of(row: AnyRow) -> Key:
    return _new_tuple(Key, (row.job_name, row.job_group))


def values_of(row: AnyRow) -> dict[str, Any]:
    """A row as a dict with lower-case keys. Some databases name columns in upper case."""
    return dict(zip(map(str.lower, row._fields), row, strict=True))


def key_columns(key: Key) -> dict[str, Any]:
    return {"trigger_name": key.name, "trigger_group": key.group}


def job_columns(job: Key) -> dict[str, Any]:
    return {"job_name": job.name, "job_group": job.group}


def ticks_or_none(time: datetime | None) -> int | None:
    return None if time is None else to_ticks(time)


def moment(stored: object) -> datetime | None:
    """A stored instant, for display. One that makes no sense reads as absent."""
    return from_ticks(stored) if isinstance(stored, int) and stored <= LAST_TICK else None


def has_fixed_delay(row: AnyRow) -> bool:
    """A writer that does not know the column may have left it on another type of trigger."""
    return bool(row.fixed_delay) and row.trigger_type == "SIMPLE"


def node_option(row: AnyRow) -> str | None:
    """A trigger's `node=` as it was given, before any node took it automatically."""
    node: str | None = ANY_NODE if row.preferred_node_auto else row.preferred_node
    return node


def misfire_ticks(tx: Transaction, row: AnyRow) -> int:
    """How late a trigger may be before it has misfired."""
    own = None if row.misfire_threshold is None else stored_threshold(row.misfire_threshold)
    return span_ticks(own or tx.settings.misfire_threshold)


def occurrence_of(fired: AnyRow, data: bytes | None) -> int:
    """The fire time that a firing stands for. A retry's own row says when the retry was due.

    `data` is that of the run's trigger, where the claim of a retry notes its occurrence.
    """
    retried = data_or_nothing(data).get(RETRIED)
    noted = str(retried.get(fired.entry_id)) if isinstance(retried, dict) else ""
    return int(noted if noted.isdecimal() else fired.sched_time)


def lock_triggers(
    tx: Transaction, keys: Iterable[Key], lock: RowLock = RowLock.UPDATE
) -> dict[Key, AnyRow]:
    rows = tx.fetch(tx.tables.triggers, TRIGGER, set(keys), lock=lock)
    return {key_of(row): row for row in rows}


def stored_triggers(tx: Transaction, keys: Iterable[Key]) -> set[Key]:
    """Those of the keys that are stored, even if a caller's snapshot is older."""
    table, wanted = tx.tables.triggers, set(keys)
    found = set(map(key_of, tx.fetch(table, TRIGGER, wanted, TRIGGER)))
    if tx.lock_to_see_commits:
        found.update(map(key_of, tx.fetch_committed(table, TRIGGER, wanted - found, TRIGGER)))
    return found


def lock_if_stored(tx: Transaction, keys: Iterable[Key]) -> dict[Key, AnyRow]:
    """In a caller's snapshot, a lock on an absent key would cover the gap where others enqueue."""
    return lock_triggers(tx, stored_triggers(tx, keys) if tx.lock_to_see_commits else keys)


def schedule_table(tx: Transaction, trigger_type: str) -> Table | None:
    name = _SCHEDULE_TABLES.get(trigger_type)
    return None if name is None else getattr(tx.tables, name)


def by_schedule_table(tx: Transaction, rows: Iterable[AnyRow]) -> dict[Table, list[Key]]:
    by_table = defaultdict[Table, list[Key]](list)
    for kind, some in group_by(rows, attrgetter("trigger_type")).items():
        if (table := schedule_table(tx, kind)) is not None:
            by_table[table] += map(key_of, some)
    return by_table


def timing_columns(timeline: Timeline) -> dict[str, Any]:
    return {
        "start_time": to_ticks(timeline.start),
        "next_fire_time": ticks_or_none(timeline.next_fire),
        "prev_fire_time": ticks_or_none(timeline.previous_fire),
        "misfire_orig_fire_time": ticks_or_none(timeline.missed),
    }


@lru_cache(4096)
def _decoded(kind: str, values: tuple[Any, ...], names: Sequence[str]) -> tuple[Schedule, int]:
    """Many triggers have the same schedule, and each fires again and again."""
    return decode_schedule(kind, dict(zip(names[_KEY_LENGTH:], values, strict=True)))


class Timelines:
    """The schedules and calendars of some trigger rows, read together."""

    def __init__(self, tx: Transaction, rows: Sequence[AnyRow]) -> None:
        self.schedule_rows = {
            key_of(row): row
            for table, keys in by_schedule_table(tx, rows).items()
            for row in tx.fetch(table, TRIGGER, keys, lock=tx.lock_to_see_commits)
        }
        names = {(row.calendar_name,) for row in rows if row.calendar_name}
        stored = tx.fetch(tx.tables.calendars, ("calendar_name",), names)
        self._stored_calendars = {row.calendar_name: row.calendar for row in stored}
        self._calendars: dict[str, Calendar] = {}

    def of(self, row: AnyRow, *, calendar: bool = True) -> Timeline:
        stored = self.schedule_rows.get(key_of(row))
        if stored is None:
            raise UnreadableRow(f"it has no row for its {row.trigger_type} schedule")
        schedule, times_triggered = _decoded(row.trigger_type, stored[_KEY_LENGTH:], stored._fields)
        start = from_ticks(row.start_time)
        if start is None:
            raise UnreadableRow("it has no start time")
        return Timeline(
            schedule=schedule,
            start=start,
            end=from_ticks(row.end_time),
            next_fire=from_ticks(row.next_fire_time),
            previous_fire=from_ticks(row.prev_fire_time),
            times_triggered=times_triggered,
            misfire=row.misfire_instr or 0,
            missed=from_ticks(row.misfire_orig_fire_time),
            calendar=self._calendar(row.calendar_name) if calendar and row.calendar_name else None,
            fixed_delay=has_fixed_delay(row) and isinstance(schedule, Every),
        )

    def _calendar(self, name: str) -> Calendar:
        if name not in self._calendars:
            if name not in self._stored_calendars:
                raise UnreadableRow(f"its calendar {name!r} is not stored")
            self._calendars[name] = decode_calendar(self._stored_calendars[name])
        return self._calendars[name]


class TriggerChanges:
    """Changes to locked trigger rows, gathered so that each table is written once."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._triggers: dict[Key, dict[str, Any]] = {}
        self._schedules: dict[str, dict[Key, dict[str, Any]]] = defaultdict(dict)

    def __len__(self) -> int:
        return len(self._triggers)

    def set(self, key: Key, **columns: Any) -> None:
        if key in self._triggers:
            self._triggers[key].update(columns)
        else:
            self._triggers[key] = {"trigger_name": key.name, "trigger_group": key.group, **columns}

    def of(self, key: Key) -> Mapping[str, Any]:
        return self._triggers.get(key, {})

    def move(self, key: Key, before: Timeline, after: Timeline) -> None:
        self.set(
            key,
            next_fire_time=ticks_or_none(after.next_fire),
            prev_fire_time=ticks_or_none(after.previous_fire),
            misfire_orig_fire_time=ticks_or_none(after.missed),
        )
        if after.start != before.start:
            self.set(key, start_time=to_ticks(after.start))
        if after.next_fire is None:
            self.set(key, trigger_state=COMPLETE)
        counted = after.times_triggered != before.times_triggered
        if after.schedule is before.schedule and (not counted or isinstance(after.schedule, Cron)):
            return  # A cron's row keeps no count.
        old = encode_schedule(before.schedule, before.times_triggered)
        new = encode_schedule(after.schedule, after.times_triggered)
        if new != old:
            changed = {
                name: value for name, value in new.values.items() if value != old.values[name]
            }
            self._schedules[new.table][key] = key_columns(key) | changed

    def forget(self, key: Key) -> None:
        self._triggers.pop(key, None)

    def write(self, as_read: Iterable[AnyRow] | None = None) -> None:
        """With the rows `as_read`, fail unless each trigger still has that state and fire time."""
        tx = self._tx
        if as_read is None:
            tx.update(tx.tables.triggers, TRIGGER, self._triggers.values())
        else:
            for row in as_read:
                if (columns := self._triggers.get(key_of(row))) is not None:
                    columns["was_trigger_state"] = row.trigger_state
                    columns["was_next_fire_time"] = row.next_fire_time
            tx.update_if_unchanged(tx.tables.triggers, TRIGGER, self._triggers.values())
        for table, rows in self._schedules.items():
            tx.update(getattr(tx.tables, table), TRIGGER, rows.values())
        self._triggers.clear()
        self._schedules.clear()


NO_PARENT = {
    "continues_trigger_name": None,
    "continues_trigger_group": None,
    "continuation_condition": None,
}


def parent_of(row: AnyRow) -> Key:
    return _new_tuple(Key, (row.continues_trigger_name, row.continues_trigger_group))


def condition_of(row: AnyRow) -> int:
    stored = row.continuation_condition
    return ANY_ENDING if stored is None else int(stored) & ~OF_MANY
