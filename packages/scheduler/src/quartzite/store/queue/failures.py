"""Keeping a one-off that has failed for good, and putting it back into the queue.

A failure is a row of its own table, so it holds no key and no claim reads it. Further rows under
the same id hold the continuations that it discarded.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import or_, select

from quartzite.jobs.options import copied_columns
from quartzite.model import codes, job_data
from quartzite.model.ids import has_token, is_chosen
from quartzite.model.keys import FAN_IN_GROUP, Key
from quartzite.rules import Once, encode_schedule, from_ticks, to_ticks
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow, KeyColumns, Values
from quartzite.store.db.named_rows import as_row
from quartzite.store.db.rows import (
    NO_PARENT,
    Timelines,
    job_columns,
    job_of,
    key_columns,
    key_of,
    occurrence_of,
    schedule_table,
    values_of,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import outcomes
from quartzite.store.queue.key_order import stand_in_for, take_turns
from quartzite.store.queue.parents import reopen
from quartzite.store.queue.pauses import NO_PAUSE, is_paused, paused_groups
from quartzite.store.queue.statuses import MAX_MESSAGE
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import group_by

FAILURE: KeyColumns = ("failure_id",)
MAX_TRACEBACK = 64 * 1024

_OWN_COLUMNS = frozenset({"sched_name", "job_data", *TRIGGER, *JOB})
"""The failure's row has these as columns, and all others of its trigger as JSON."""
_ONCE = encode_schedule(Once(), 0)
_MICROSECOND = 10
_PAUSED = "paused"
"""The message of a discarded continuation, for as long as the pause in its document holds."""

_JobCopies = Mapping[Key, dict[str, Any]]


class FailedRun(NamedTuple):
    trigger: AnyRow
    fired: AnyRow
    data: bytes | None
    """The trigger's data as the run had it."""
    error: str
    traceback: str | None = None
    attempt: int = 0
    lost: bool = False
    """Its node never reported how it ended, and may yet do so."""


def keep(
    tx: Transaction, runs: Sequence[FailedRun], discarded: Mapping[str, Sequence[AnyRow]]
) -> None:
    """`discarded` holds continuations, each after its parent, by firing id or by fan-in.

    A fan-in's first row has no time, like its continuations', so it is never listed or retried.
    """
    continuations = [row for rows in discarded.values() for row in rows]
    schedules = Timelines(tx, continuations).schedule_rows
    copies = _job_copies(tx, map(job_of, (*continuations, *(run.trigger for run in runs))))
    rows = []
    for run in runs:
        id_, fired = run.fired.entry_id, run.fired
        error = run.error.strip() or "The job gave no reason."  # No filter finds a blank one.
        options = copied_columns(run.trigger) | {
            "priority": fired.priority,
            "execution_group": fired.execution_group,
        }
        facts = {
            "scheduled": occurrence_of(fired, run.data),
            "attempt": run.attempt,
            "lost": run.lost,
        }
        children = discarded.get(id_, ())
        rows.append(
            _row(copies, id_, 0, run.trigger, trigger=options, continuations=len(children), **facts)
            | {
                "job_data": run.data,
                "failed_time": tx.now,
                "instance_name": fired.instance_name,
                "error_message": tx.fit(error, "py_failures", "error_message", MAX_MESSAGE),
                "traceback": tx.fit(
                    run.traceback and run.traceback[-MAX_TRACEBACK:],
                    "py_failures",
                    "traceback",
                    2 * MAX_TRACEBACK,
                ),
            }
        )
    for id_ in discarded.keys() - {run.fired.entry_id for run in runs}:
        first = _row(copies, id_, 0, discarded[id_][0], continuations=len(discarded[id_]))
        rows.append(first | key_columns(Key(id_, FAN_IN_GROUP)) | {"job_data": None})
    for id_, children in discarded.items():
        for ordinal, child in enumerate(children, 1):
            rows.append(_child_row(copies, id_, ordinal, child, schedules.get(key_of(child))))
    tx.insert(tx.tables.py_failures, rows)


def _job_copies(tx: Transaction, jobs: Iterable[Key]) -> _JobCopies:
    """A job that is not durable goes with its last trigger, so a copy of it is kept too."""
    return {
        job_of(row): {"job": _json_ready(row), "job_data": row.job_data and row.job_data.hex()}
        for row in tx.fetch(tx.tables.job_details, JOB, set(jobs))
        if not row.is_durable
    }


def _row(
    copies: _JobCopies, id_: str, ordinal: int, trigger: AnyRow, /, **document: Any
) -> dict[str, Any]:
    return {
        "failure_id": id_,
        "ordinal": ordinal,
        **key_columns(key_of(trigger)),
        **job_columns(job_of(trigger)),
        "trigger_columns": _encode(document | copies.get(job_of(trigger), {})),
        "job_data": trigger.job_data,
    }


def _child_row(
    copies: _JobCopies, id_: str, ordinal: int, child: AnyRow, schedule: AnyRow | None, **more: int
) -> dict[str, Any]:
    document = {"trigger": _json_ready(child), "schedule": schedule and _json_ready(schedule)}
    paused = _PAUSED if is_paused(child) else None
    return _row(copies, id_, ordinal, child, **document, **more) | {"error_message": paused}


def _encode(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, default=str).encode()


def _json_ready(row: AnyRow) -> dict[str, Any]:
    return {name: value for name, value in values_of(row).items() if name not in _OWN_COLUMNS}


class KeptParent(NamedTuple):
    failure: AnyRow
    """The failure's first row, locked."""
    ordinal: int
    """Of the parent's row. Any but the first is a continuation that the failure discarded."""


def lock_kept_parent(
    tx: Transaction, parent: Key, due: datetime, id_: str | None
) -> KeptParent | None:
    """Find the failure that holds the trigger which had this key and was due then.

    Discarded ones come first, since only they can be told from later jobs under that key.
    """
    table = tx.tables.py_failures
    columns = table.c["failure_id", "ordinal", "trigger_columns", "job_data", "failed_time"]
    since = or_(table.c.failed_time >= to_ticks(due), table.c.failed_time.is_(None))
    query = select(*columns).where(tx.where(table, **key_columns(parent)), since)
    # With an ORDER BY, SQLite would read all failures through the index of their times.
    for row in sorted(tx.rows(query), key=lambda row: row.failed_time or math.inf, reverse=True):
        if id_ and has_token(id_) and job_data.result_id(row.job_data) != id_:
            continue  # It is another job's under that key.
        is_sure = not row.ordinal or not is_chosen(parent)
        if is_sure or from_ticks(document_of(row)["trigger"]["next_fire_time"]) == due:
            first = select(table).where(tx.where(table, failure_id=row.failure_id, ordinal=0))
            for failure in tx.rows(first, RowLock.UPDATE):
                return KeptParent(failure, row.ordinal)
    return None


def add_continuations(
    tx: Transaction, parent: KeptParent, children: Sequence[tuple[Values, Values]]
) -> None:
    """Keep triggers, each with its schedule's row, that came after a locked failure.

    Each names its parent's row, since it may bring a key that the failure has already.
    """
    failure = parent.failure
    table, document, id_ = tx.tables.py_failures, document_of(failure), failure.failure_id
    pairs = [(as_row(trigger), as_row(schedule)) for trigger, schedule in children]
    copies = _job_copies(tx, (job_of(trigger) for trigger, _ in pairs))
    numbered = enumerate(pairs, document["continuations"] + 1)
    tx.insert(
        table,
        [
            _child_row(copies, id_, ordinal, *pair, parent=parent.ordinal)
            for ordinal, pair in numbered
        ],
    )
    document["continuations"] += len(pairs)
    first = table.update().where(tx.where(table, failure_id=id_, ordinal=0))
    tx.change(first.values(trigger_columns=_encode(document)))


def resume_kept(tx: Transaction, equal: Mapping[str, str]) -> None:
    """Lift the pauses of discarded continuations, so that a retry does not bring those back."""
    table = tx.tables.py_failures
    paused = (table.c.failed_time.is_(None), table.c.error_message.is_not(None))
    tx.change(table.update().where(tx.where(table, **equal), *paused).values(error_message=None))


def lift_kept(tx: Transaction, equal: Mapping[str, str], paused_at: int) -> None:
    """Like `resume_kept`, for the one pause that was made at that time."""
    table, key = tx.tables.py_failures, (*FAILURE, "ordinal")
    paused = (table.c.failed_time.is_(None), table.c.error_message.is_not(None))
    query = select(table.c.failure_id, table.c.ordinal, table.c.trigger_columns)
    lifted = [
        {"failure_id": row.failure_id, "ordinal": row.ordinal, "error_message": None}
        for row in tx.rows(query.where(tx.where(table, **equal), *paused))
        if document_of(row)["trigger"].get("paused_at") == paused_at
    ]
    tx.update(table, key, lifted)


def document_of(row: AnyRow) -> dict[str, Any]:
    return job_data.decode_data(row.trigger_columns)


def lock_failures(
    tx: Transaction, ids: Collection[str], *, whole: bool = True
) -> dict[str, list[AnyRow]]:
    """Each failure's rows in order. One that another transaction takes meanwhile is left out."""
    table, keys = tx.tables.py_failures, [(id_,) for id_ in ids]
    rows = tx.fetch(table, FAILURE, keys, (*FAILURE, "ordinal"), RowLock.UPDATE)
    if whole:  # A new statement also sees continuations that were added while the lock waited.
        rows = tx.fetch(table, FAILURE, {(row.failure_id,) for row in rows})
    by_id = group_by(sorted(rows, key=lambda row: row.ordinal), lambda row: row.failure_id)
    return {id_: by_id[id_] for id_ in ids if id_ in by_id}


def delete_failures(tx: Transaction, ids: Iterable[str]) -> None:
    tx.delete(tx.tables.py_failures, FAILURE, [(id_,) for id_ in ids])


def restore(tx: Transaction, failures: Mapping[str, Sequence[AnyRow]]) -> dict[str, Key]:
    """Turn locked failures into triggers that are due, and return their keys by id.

    One whose job is no longer stored stays a failure.
    """
    restored, shelved = _restore(tx, failures)
    while shelved:  # The steps of one fan-in may be the parents of another.
        steps = {id_: rows[1:] for id_, rows in lock_failures(tx, shelved).items()}
        further = _restore(tx, steps)[1]
        delete_failures(tx, shelved)
        shelved = further
    return restored


def _restore(
    tx: Transaction, failures: Mapping[str, Sequence[AnyRow]]
) -> tuple[dict[str, Key], list[str]]:
    """Also returns the fan-ins whose steps must come back."""
    jobs = _restore_jobs(tx, [row for rows in failures.values() for row in rows])
    wanted = {id_: rows for id_, rows in failures.items() if job_of(rows[0]) in jobs}
    taken = _taken_keys(tx, {key_of(row) for rows in wanted.values() for row in rows})
    groups = paused_groups(tx, keep=True)
    # The last to want a free key gets it, so that the key stays taken until all have had a turn.
    last = {key_of(row): row for rows in wanted.values() for row in rows if job_of(row) in jobs}
    triggers, schedules, restored = [], [], {}
    new_keys: dict[tuple[str, Key], Key] = {}
    for place, (id_, rows) in enumerate(wanted.items(), 1 - len(wanted)):
        keys: dict[Key | int, Key] = {}  # By former key, and by ordinal.
        parents = {_parent(document_of(row)["trigger"]) for row in rows[1:]}
        for row in (row for row in rows if job_of(row) in jobs):
            old, document = key_of(row), document_of(row)
            key = stand_in_for(old) if old in taken or last[old] is not row else old
            keys[row.ordinal] = key
            new_keys[id_, old] = keys.setdefault(old, key)
            if row.ordinal:
                columns, schedule = _continuation(document, keys), document["schedule"]
                columns |= {} if row.error_message == _PAUSED else NO_PAUSE
                data = row.job_data
                if old in parents:
                    data = job_data.with_mark(data, job_data.AWAITED)
            else:
                paused = groups.covering(key.group, row.job_group) is not None
                due = tx.now + (place * _MICROSECOND if key != old else 0)  # Oldest first.
                columns, schedule = _one_off(document, due, paused=paused), _ONCE.values
                data, restored[id_] = _fresh_data(row.job_data, awaited=len(rows) > 1), key
            trigger = {**columns, **key_columns(key), **job_columns(job_of(row)), "job_data": data}
            triggers.append((old, trigger))
            if schedule is not None:
                schedules.append((columns["trigger_type"], {**key_columns(key), **schedule}))
    shelved = _follow(tx, triggers, new_keys)
    take_turns(tx, triggers)
    tx.insert(tx.tables.triggers, [trigger for _, trigger in triggers])
    for kind, alike in group_by(schedules, lambda pair: pair[0]).items():
        if (table := schedule_table(tx, kind)) is not None:
            tx.insert(table, [schedule for _, schedule in alike])
    delete_failures(tx, restored)
    if restored:
        tx.wake_at(tx.now)
    return restored, shelved


def _follow(
    tx: Transaction,
    triggers: Sequence[tuple[Key, dict[str, Any]]],
    new_keys: Mapping[tuple[str, Key], Key],
) -> list[str]:
    """Have results and fan-ins follow jobs back into the queue. Each comes with its former key.

    Returns the fan-ins whose steps must come back too.
    """
    counted, shelved = reopen(tx, new_keys)
    outcomes.forget(tx, (outcomes.id_of(old, row["job_data"]) for old, row in triggers))
    moved = {}
    for old, row in triggers:
        key, data = Key(row["trigger_name"], row["trigger_group"]), row["job_data"]
        if key != old and not is_chosen(old):
            data = job_data.with_mark(data, job_data.RESULT, outcomes.id_of(old, data))
        moved[key] = row["job_data"] = job_data.counted(data) if key in counted else data
    outcomes.follow(tx, moved)
    return shelved


def _restore_jobs(tx: Transaction, rows: Sequence[AnyRow]) -> set[Key]:
    """Store the copies of jobs that have gone. Returns the jobs that are stored."""
    table, by_job = tx.tables.job_details, {job_of(row): row for row in rows}
    stored = set(map(job_of, tx.fetch(table, JOB, by_job, JOB, RowLock.KEY_SHARE)))
    for job in sorted(by_job.keys() - stored):
        if "job" in (document := document_of(by_job[job])):
            data = document["job_data"] and bytes.fromhex(document["job_data"])
            tx.insert_if_absent(table, {**document["job"], **job_columns(job), "job_data": data})
            stored.add(job)
    return stored


def _taken_keys(tx: Transaction, keys: Collection[Key]) -> set[Key]:
    tables = (tx.tables.triggers, tx.tables.fired_triggers)
    return {key_of(row) for table in tables for row in tx.fetch(table, TRIGGER, keys, TRIGGER)}


def _one_off(document: Mapping[str, Any], due: int, *, paused: bool) -> dict[str, Any]:
    """It runs however late it is and whatever the date, and its retries start anew."""
    columns = {
        **document["trigger"],
        **NO_PARENT,
        "trigger_state": codes.PAUSED if paused else codes.WAITING,
        "trigger_type": _ONCE.trigger_type,
        "start_time": due,
        "next_fire_time": due,
        "misfire_orig_fire_time": document["scheduled"],
        "retry_attempt": 0,
        "misfire_instr": 0,
        "calendar_name": None,
    }
    if columns["preferred_node_auto"]:
        columns |= {"preferred_node": codes.ANY_NODE, "preferred_node_auto": False}
    return columns


def _parent(columns: Mapping[str, Any]) -> Key:
    return Key(columns["continues_trigger_name"], columns["continues_trigger_group"])


def _continuation(document: Mapping[str, Any], keys: Mapping[Key | int, Key]) -> dict[str, Any]:
    columns = dict(document["trigger"])
    parent = _parent(columns)
    parent = keys.get(document.get("parent", parent), parent)
    columns["continues_trigger_name"], columns["continues_trigger_group"] = parent
    return columns


def _fresh_data(stored: bytes | None, *, awaited: bool) -> bytes | None:
    """Without our marks, which speak of the trigger's earlier life."""
    try:
        data = job_data.without_history(job_data.decode_data(stored))
    except job_data.UnreadableRow:
        return stored
    return job_data.encode_data(data | {job_data.AWAITED: "true"} if awaited else data)
