"""Running a trigger's past fire times."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from quartzite.jobs.entries import TriggerEntry
from quartzite.jobs.options import OPTIONS, Derived, copied_columns, option_columns
from quartzite.jobs.specs import TriggerSpec
from quartzite.model import job_data
from quartzite.model.clock import instant, span_ticks
from quartzite.model.errors import ConflictError, NotFoundError
from quartzite.model.keys import MAX_NAME, Key
from quartzite.model.records import Backfill
from quartzite.rules import Once, clip
from quartzite.store.db.batches import TRIGGER
from quartzite.store.db.rows import NO_PARENT, UNREADABLE, Timelines, job_of, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.drafts import draft
from quartzite.store.queue.scheduling import insert_if_absent
from quartzite_core.errors import ConfigurationError


@dataclass(frozen=True)
class BackfillRequest:
    trigger: Key
    start: datetime
    end: datetime
    spacing: timedelta
    max_slots: int
    overrides: Mapping[str, Any]
    dry_run: bool
    limit_trigger_groups: bool


def backfill(tx: Transaction, request: BackfillRequest) -> Backfill:
    key = request.trigger
    rows = tx.fetch(tx.tables.triggers, TRIGGER, [key])
    if not rows:
        raise NotFoundError(f"The trigger {key} is not stored. Check its name and group.")
    [row] = rows
    try:
        timeline, data = Timelines(tx, rows).of(row), job_data.decode_data(row.job_data)
    except UNREADABLE as error:
        raise ConflictError(f"The trigger {key} cannot be read: {error}.") from error
    if request.end > instant(tx.now):
        raise ConfigurationError(
            f"A backfill is for the past, and {request.end} is yet to come. End it by now."
        )
    if request.end <= timeline.start:
        raise ConfigurationError(
            f"The trigger {key} starts at {timeline.start}, after the range. To backfill before "
            "that, give its schedule an earlier start. Cron can start in the past, but an interval "
            "cannot."
        )
    slots = list(islice(timeline.slots(request.start, request.end), request.max_slots + 1))
    if len(slots) > request.max_slots:
        raise ConfigurationError(
            f"The range has more than {request.max_slots:,} slots. Shorten it "
            "(or raise max_slots=)."
        )
    group = slot_prefix(key).group
    keys = {slot: Key(_fitted("", key.name, f"@{_iso(slot)}"), group) for slot in slots}
    stored = set(map(key_of, tx.fetch(tx.tables.triggers, TRIGGER, keys.values(), TRIGGER)))
    wanted = [slot for slot in slots if keys[slot] not in stored]
    if wanted and not request.dry_run:
        stand_in = key.group if request.limit_trigger_groups else None
        columns = {
            **option_columns(dict.fromkeys(OPTIONS) | {"misfire": "fire_now"}, Once()),
            **copied_columns(row, Derived.BACKFILL),
            # The slots are in another trigger group, and must still count against this limit.
            "execution_group": row.execution_group or stand_in,
            **request.overrides,
            **NO_PARENT,
        }
        new = draft(tx, job_of(row), TriggerSpec(Once(), group, None, columns), None)
        kept = job_data.users_part(data) | {k: v for k, v in data.items() if k == job_data.INPUT}
        scheduled: list[datetime] = []
        for slot in wanted:
            due = tx.now + len(scheduled) * span_ticks(request.spacing)
            new.columns |= {"start_time": due, "next_fire_time": due}
            slot_text = f"{slot:%Y-%m-%dT%H:%M:%S.%f}0+00:00"
            marks = dict.fromkeys((job_data.SLOT, job_data.FIRST_SLOT), slot_text)
            encoded = job_data.encode_data(kept | marks)
            if insert_if_absent(
                tx, new, TriggerEntry(keys[slot].name, encoded, columns["execution_group"])
            ):
                scheduled.append(slot)
        wanted = scheduled
    return Backfill(wanted, sorted(set(slots).difference(wanted)))


def slot_prefix(trigger: Key) -> Key:
    """The group of a backfill's triggers, and what their names start with."""
    slot = f"@{_iso(datetime.min.replace(tzinfo=UTC))}"
    name = _fitted("", trigger.name, slot).removesuffix(slot)
    return Key(f"{name}@", _fitted("backfill:", trigger.group, ""))


def _iso(slot: datetime) -> str:
    return slot.isoformat().replace("+00:00", "Z")


def _fitted(before: str, name: str, after: str) -> str:
    """A name too long for what is put around it keeps its start and gains a digest."""
    room = MAX_NAME - len(before) - len(after)
    if clip(name, room) != name:
        name = f"{clip(name, room - 17)}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return f"{before}{name}{after}"
