"""Changing stored triggers: in place, or by a new schedule."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from quartzite.jobs.entries import TriggerEntry
from quartzite.jobs.options import (
    check_together,
    copied_columns,
    option_columns,
    refuse_idle_overlap,
)
from quartzite.jobs.specs import TriggerSpec
from quartzite.model import codes, job_data
from quartzite.model.errors import ConflictError, NotFoundError
from quartzite.model.keys import Key
from quartzite.model.records import Enqueued
from quartzite.rules import Every, Schedule
from quartzite.rules.misfires import carried_misfire
from quartzite.store.admin.calendars import refit
from quartzite.store.db.batches import JOB, AnyRow
from quartzite.store.db.rows import (
    NO_PARENT,
    UNREADABLE,
    Timelines,
    TriggerChanges,
    job_of,
    key_of,
    lock_if_stored,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.calendars import require_calendar
from quartzite.store.queue.lines import in_line, leaving_columns, loses_place
from quartzite.store.queue.outcomes import PASSED_OVER
from quartzite.store.queue.parking import is_parked
from quartzite.store.queue.pauses import NO_PAUSE, is_paused, paused_groups
from quartzite.store.queue.removal import release, remove_triggers
from quartzite.store.queue.scheduling import overwrite
from quartzite_core.errors import ConfigurationError


def require_trigger(tx: Transaction, key: Key) -> AnyRow:
    row = lock_if_stored(tx, [key]).get(key)
    if row is None:
        raise NotFoundError(f"The trigger {key} is not stored. Check its name and group.")
    return row


def update_details(tx: Transaction, key: Key, details: Mapping[str, Any]) -> None:
    row = require_trigger(tx, key)
    changes = TriggerChanges(tx)
    try:
        timeline = Timelines(tx, [row]).of(row, calendar="calendar" not in details)
        stored = job_data.decode_data(row.job_data) if "data" in details else {}
    except UNREADABLE as error:
        raise ConflictError(
            f"The trigger {key} cannot be read: {error}. Give it a new schedule, or store "
            "it again (on_conflict='replace')."
        ) from error
    if "misfire" in details and details["misfire"] is None:
        details = {**details, "misfire": tx.settings.default_misfire(timeline.schedule)}
    columns = option_columns(details, timeline.schedule)
    stays = copied_columns(row) | {"fixed_delay": timeline.fixed_delay}
    if details.keys() & {"misfire", "misfire_threshold", "fixed_delay", "overlap"}:
        check_together(stays | columns, timeline.schedule)
    if "overlap" in details:
        jobs = tx.fetch(tx.tables.job_details, JOB, [job_of(row)], ("is_nonconcurrent",))
        if any(job.is_nonconcurrent for job in jobs):
            refuse_idle_overlap(columns, row.job_name)
    if "data" in details:
        data = job_data.check_data(details["data"]) | job_data.reserved_part(stored)
        columns["job_data"] = job_data.encode_data(data)
        tx.check_data(columns["job_data"])
    if is_parked(row):
        # Another node may be allowed to run it now. If not, the next claim parks it again.
        columns |= {"trigger_state": codes.WAITING, **NO_PAUSE}
    elif loses_place(row, columns):
        columns |= leaving_columns(row)
    elif "overlap" in details and row.trigger_state in codes.UNBLOCKING and not in_line(row):
        # The next claim blocks it again if the new policy calls for that.
        columns["trigger_state"] = codes.UNBLOCKING[row.trigger_state]
    if columns:
        changes.set(key, **columns)
    if "calendar" in details:
        refit(tx, changes, row, timeline, require_calendar(tx, columns["calendar_name"]))
        if changes.of(key).get("trigger_state") == codes.COMPLETE:
            raise ConfigurationError(
                f"With that calendar the trigger {key} would never fire. Choose another, or "
                "remove the trigger."
            )
    changes.write()
    tx.wake_at(row.next_fire_time)


def reschedule(
    tx: Transaction, key: Key, schedule: Schedule, start: datetime | None, end: datetime | None
) -> Enqueued:
    row = require_trigger(tx, key)
    columns = copied_columns(row) | NO_PARENT
    if not isinstance(schedule, Every):
        columns["fixed_delay"] = None
    if row.trigger_state == codes.AWAITING:
        columns |= {name: getattr(row, name) for name in NO_PARENT}
    try:
        old = Timelines(tx, [row]).of(row, calendar=False).schedule
        columns["misfire_instr"] = carried_misfire(old, row.misfire_instr, schedule)
    except UNREADABLE:
        columns["misfire_instr"] = 0  # The code means nothing without its kind of schedule.
    entry = TriggerEntry(key.name, row.job_data, row.execution_group)
    return overwrite(tx, row, TriggerSpec(schedule, key.group, end, columns), start, entry)


def reset(tx: Transaction, locked: Iterable[AnyRow]) -> list[Key]:
    """Take triggers out of the error state. An orphaned continuation is released."""
    rows = [row for row in locked if row.trigger_state == codes.ERROR]
    groups, changes = paused_groups(tx, keep=True), TriggerChanges(tx)
    for row in rows:
        if row.continues_trigger_name is None:
            paused = is_paused(row) or groups.covering(row.trigger_group, row.job_group)
            state = codes.PAUSED if paused else codes.WAITING
            changes.set(key_of(row), trigger_state=state if row.next_fire_time else codes.COMPLETE)
            tx.wake_at(row.next_fire_time)
    changes.write()
    orphans = [row for row in rows if row.continues_trigger_name is not None]
    remove_triggers(tx, release(tx, orphans), PASSED_OVER)
    return [key_of(row) for row in rows]
