"""Undoing one pause, and leaving the others.

A pause writes the same record, with the same time, on its group and on each trigger that it stops.
So the record tells which triggers belong to it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, exists, or_

from quartzite.model.keys import ALL_GROUPS, Key
from quartzite.model.records import Pause, PauseInfo
from quartzite.rules import to_ticks
from quartzite.store.admin.finding import Batches, lock_found
from quartzite.store.admin.pauses import (
    JUDGED_BY,
    find_paused,
    resume_group,
    resume_triggers,
    some_paused,
)
from quartzite.store.db.batches import TRIGGER, AnyRow
from quartzite.store.db.rows import TriggerChanges, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.pauses import (
    NO_PAUSE,
    GroupOf,
    group_table,
    is_paused,
    paused_groups,
    read_pause,
)
from quartzite_core.util.iterables import group_by

_LISTED = 2000
_TICKS_PER_MICROSECOND = 10


class Lifted(NamedTuple):
    resumed: int
    held: int
    """Triggers that stay paused, because a group's pause covers them too."""


def list_pauses(tx: Transaction, equal: Mapping[str, str]) -> list[PauseInfo]:
    """Group a bounded number of paused triggers by their pause."""
    groups = paused_groups(tx)
    of_groups = {*groups.trigger.values(), *groups.job.values()}

    def pause_of(row: AnyRow) -> Pause:
        own = read_pause(row)
        return own if own != Pause() else groups.covering(row.trigger_group, row.job_group) or own

    keys = some_paused(tx, equal, _LISTED)
    rows = tx.fetch(tx.tables.triggers, TRIGGER, keys, (*TRIGGER, "job_group", *NO_PAUSE))
    return [
        PauseInfo(pause, [*map(key_of, held)], pause in of_groups)
        for pause, held in group_by(sorted(rows, key=key_of), pause_of).items()
    ]


def lift_group(tx: Transaction, of: GroupOf, group: str) -> Pause | None:
    """Remove a group's pause, and return its record."""
    pause: Pause | None = getattr(paused_groups(tx), of).get(group)
    resume_group(tx, of, group)
    return pause


def lift_all_groups(tx: Transaction) -> Pause | None:
    """Remove the rows that the pause of everything added, and return its record."""
    paused = paused_groups(tx).trigger
    pause = paused.get(ALL_GROUPS)
    for group in sorted(group for group in paused if paused[group] == pause):
        resume_group(tx, "trigger", group)
    return pause


def find_to_lift(
    tx: Transaction, equal: Mapping[str, str], pause: Pause, *, of_group: bool
) -> Batches:
    """A group's pause also holds the triggers that came later, which have no record."""
    t, ways = tx.tables.triggers.c, list[ColumnElement[bool]]()
    if pause.at is not None:
        at = to_ticks(pause.at)
        ways.append(t.paused_at.between(at, at + _TICKS_PER_MICROSECOND - 1))
    if of_group or pause.at is None:
        ways.append(and_(t.paused_at.is_(None), ~_in_paused_group(tx)))
    return find_paused(tx, equal, or_(*ways))


def _in_paused_group(tx: Transaction) -> ColumnElement[bool]:
    t = tx.tables.triggers.c
    triggers, jobs = group_table(tx, "trigger"), group_table(tx, "job")
    return or_(
        exists().where(tx.where(triggers, trigger_group=t.trigger_group)),
        exists().where(tx.where(triggers, trigger_group=ALL_GROUPS)),
        exists().where(tx.where(jobs, job_group=t.job_group)),
    )


def lift_found(
    tx: Transaction, keys: Sequence[Key], equal: Mapping[str, str], pause: Pause, *, of_group: bool
) -> Lifted:
    """A trigger that a group's pause still covers only loses its record, and stays paused."""
    groups, changes = paused_groups(tx, keep=True), TriggerChanges(tx)
    records = {pause, Pause()} if of_group else {pause}
    free, held = list[AnyRow](), 0
    for row in filter(is_paused, lock_found(tx, keys, equal, JUDGED_BY)):
        if read_pause(row) not in records:
            continue
        if not groups.covering(row.trigger_group, row.job_group):
            free.append(row)
        elif row.paused_at is not None:
            changes.set(key_of(row), **NO_PAUSE)
            held += 1
    changes.write()
    return Lifted(len(resume_triggers(tx, free)), held)


def lift_shown(tx: Transaction, rows: Sequence[AnyRow]) -> list[Key]:
    """Undo the pause that each locked trigger shows, and return those that changed.

    One that loses a pause of its own is still held by its group's. One that shows only its group's
    is let out of that.
    """
    groups, changes = paused_groups(tx, keep=True), TriggerChanges(tx)
    free, held = list[AnyRow](), list[Key]()
    for row in filter(is_paused, rows):
        if groups.covering(row.trigger_group, row.job_group) and not groups.holds_alone(row):
            changes.set(key_of(row), **NO_PAUSE)
            held.append(key_of(row))
        else:
            free.append(row)
    changes.write()
    return [*held, *resume_triggers(tx, free)]
