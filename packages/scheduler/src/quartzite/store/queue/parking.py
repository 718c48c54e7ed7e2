"""Triggers whose arguments fit no node's function.

Such a trigger is parked: it leaves the queue as BLOCKED, so that no claim reads it twice. The
columns of a pause record hold the reason, but not a time, so it is not paused.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, or_, select

from quartzite.jobs.manifests import Manifests, serves
from quartzite.jobs.parameters import Signature
from quartzite.model import codes, job_data
from quartzite.model.keys import Key
from quartzite.schema.absent_columns import absent_from
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow, AnySelect, in_state
from quartzite.store.db.rows import TriggerChanges, job_columns, job_of, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.lines import NO_LINE
from quartzite.store.queue.pauses import NO_PAUSE
from quartzite_core.dialect.runtime import RowLock

PARKED = "quartzite:unclaimed"
"""What a parked trigger has in `paused_by`."""


class ParkedJob(NamedTuple):
    job: Key
    triggers: int
    reason: str
    """That of one of its triggers."""


def is_parked(row: AnyRow) -> bool:
    return bool(row.trigger_state == codes.BLOCKED and row.paused_by == PARKED)


def not_parked(tx: Transaction) -> ColumnElement[bool]:
    t = tx.tables.triggers.c
    return or_(t.trigger_state != codes.BLOCKED, t.paused_by.is_(None), t.paused_by != PARKED)


def outside_lines(tx: Transaction, query: AnySelect, **equal: str) -> AnySelect:
    """Narrow a query to the BLOCKED triggers that wait in no line.

    The order makes a planner use the index of the lines, and read none that waits in one.
    """
    triggers = tx.tables.triggers
    query = query.where(
        tx.where(triggers, **equal),
        *in_state(triggers, codes.BLOCKED),
        triggers.c.py_line.is_(None),
    )
    order = (name for name in (*NO_LINE, "next_fire_time") if name not in absent_from(triggers))
    return query.order_by(*(triggers.c[name] for name in order))


def _parked(tx: Transaction, *columns: str, **equal: str) -> AnySelect:
    query = select(*(tx.tables.triggers.c[name] for name in columns))
    return outside_lines(tx, query, paused_by=PARKED, **equal)


def parking_columns(tx: Transaction, reason: str) -> dict[str, Any]:
    reason_column = tx.fit(reason, "triggers", "pause_reason", 250)
    parked = {"trigger_state": codes.BLOCKED, "paused_by": PARKED, "pause_reason": reason_column}
    return parked | NO_LINE


def can_be_run(
    row: AnyRow,
    code: str,
    arguments: Mapping[str, Any],
    nodes: Manifests,
    unlike: Signature | None = None,
) -> bool:
    """Whether the arguments may fit a node that is allowed to take the trigger.

    They are known not to fit the signature `unlike`.
    """

    def may_fit(signature: Signature) -> bool:
        return signature != unlike and signature.fits(arguments)

    if row.preferred_node in nodes and not row.preferred_node_auto:
        nodes = {row.preferred_node: nodes[row.preferred_node]}
    return any(
        serves(manifest, code, row.py_queue)
        and (manifest is None or may_fit(manifest[code].signature))
        for manifest in nodes.values()
    )


def parked_jobs(tx: Transaction, due_by: int | None = None) -> list[ParkedJob]:
    """With `due_by`, only the jobs that have a parked trigger which was due by then."""
    # A subquery keeps its order only if it has a limit.
    t = _parked(tx, *JOB, "pause_reason", "next_fire_time").limit(2**31 - 1).subquery().c
    query = select(t.job_name, t.job_group, func.count(), func.min(t.pause_reason))
    if due_by is not None:
        query = query.having(func.min(t.next_fire_time) <= due_by)
    rows = tx.rows(query.group_by(t.job_name, t.job_group))
    return sorted(ParkedJob(Key(name, group), int(count), why) for name, group, count, why in rows)


def parked_triggers(tx: Transaction, job: Key) -> list[Key]:
    return [*map(key_of, tx.rows(_parked(tx, *TRIGGER, **job_columns(job))))]


def code_names(tx: Transaction, jobs: Iterable[Key]) -> dict[Key, str]:
    rows = tx.fetch(tx.tables.job_details, JOB, set(jobs), (*JOB, "job_class_name"))
    return {job_of(row): row.job_class_name for row in rows}


def unpark(tx: Transaction, keys: Collection[Key], code: str, nodes: Manifests) -> bool:
    """Queue those of a job's triggers that fit one of the nodes. False if some were passed over."""
    rows = tx.fetch(tx.tables.triggers, TRIGGER, keys, lock=RowLock.SKIP_LOCKED)
    changes = TriggerChanges(tx)
    for row in filter(is_parked, rows):
        data = job_data.data_or_nothing(row.job_data)
        if can_be_run(row, code, job_data.data_or_nothing(data.get(job_data.INPUT)), nodes):
            changes.set(key_of(row), trigger_state=codes.WAITING, **NO_PAUSE)
            tx.wake_at(row.next_fire_time)
    changes.write()
    return len(rows) == len(keys)
