"""Moving what is stored under a job's former name to its present one.

Triggers move once no live node runs them under the former name. Failures and history follow when
the last node that has that name has gone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Table, select

from quartzite.jobs.declarations import MAX_SCHEDULES, declared_keys
from quartzite.jobs.defaults import decode_defaults
from quartzite.jobs.definition import JobDefinition, class_name_of
from quartzite.jobs.manifests import Manifest
from quartzite.model import codes, job_data
from quartzite.model.keys import Key
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow
from quartzite.store.db.rows import (
    job_columns,
    job_of,
    key_columns,
    key_of,
    lock_triggers,
    stored_triggers,
    values_of,
)
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.jobs import find_job, require_job
from quartzite.store.queue.lines import NO_LINE, lines_of
from quartzite.store.queue.manifests import read_manifests
from quartzite.store.queue.removal import drop_unused_jobs, remove_triggers, rename_trigger
from quartzite_core.dialect.runtime import RowLock

_BATCH = 500


class Batch(NamedTuple):
    moved: int = 0
    in_use: bool = False
    """An old node may run the job under its former name, or a backlog is left under that."""


@dataclass(frozen=True)
class FormerJob:
    """A former name that is still stored, and who still uses it."""

    row: AnyRow
    owners: Sequence[Manifest | None]
    """The live nodes that have a job of this name, or may have."""
    running: set[Key]
    """Its triggers that have a firing."""
    declared: dict[Key, int]
    """Its declared triggers, with their places in the declaration."""
    doubled: list[Key]
    """Beside those, the ones that are declared under the present name."""

    @property
    def kept_queues(self) -> set[str] | None:
        """Those that its owners serve. None is all."""
        served = [None if each is None else each.queues for each in self.owners]
        return None if None in served else set().union(*filter(None, served))


def owners_of(tx: Transaction, former: Key) -> list[Manifest | None]:
    code = class_name_of(former)
    return [each for each in read_manifests(tx).values() if each is None or code in each]


def find_former(tx: Transaction, former: Key, job: JobDefinition) -> FormerJob | None:
    row = find_job(tx, former)
    if row is None or row.job_class_name != class_name_of(former):
        return None
    running = set(map(key_of, tx.fetch(tx.tables.fired_triggers, JOB, [former], TRIGGER)))
    declared = declared_triggers(tx, [former])
    doubled = [*declared_triggers(tx, [job.key])] if declared else []
    return FormerJob(row, owners_of(tx, former), running, declared, doubled)


def declared_triggers(tx: Transaction, jobs: Iterable[Key]) -> dict[Key, int]:
    places = {
        (job, key): index
        for job in jobs
        for index in range(MAX_SCHEDULES)
        for key in declared_keys(job, index)
    }
    keys, columns = {key for _, key in places}, (*TRIGGER, *JOB, "job_data")
    return {
        key_of(row): places[job_of(row), key_of(row)]
        for row in tx.fetch(tx.tables.triggers, TRIGGER, keys, columns)
        if (job_of(row), key_of(row)) in places
        and job_data.has_mark(row.job_data, job_data.DECLARED)
    }


def move_some(tx: Transaction, former: Key, job: JobDefinition) -> Batch:
    """Move a batch of the triggers that are free to go."""
    tx.lock("STATE_ACCESS")  # No node joins meanwhile.
    tx.never_wait()
    if (old := find_former(tx, former, job)) is None:
        return Batch()
    # A node of the earlier version has come back and declared its schedule anew.
    remove_triggers(tx, list(lock_triggers(tx, old.doubled).values()))
    if (kept := old.kept_queues) is None:
        return Batch(in_use=True)
    require_job(tx, job.key, {job.key: job})
    triggers = tx.tables.triggers
    query = select(triggers).where(tx.where(triggers, **job_columns(former)))
    if kept:
        query = query.where(triggers.c.py_queue.not_in(sorted(kept)))
    found = tx.rows(query, RowLock.SKIP_LOCKED, most=_BATCH)
    in_use = len(found) == _BATCH or bool(old.running) or _is_in_queues(tx, old.row, kept)
    if job.save_data and not in_use:
        _move_data(tx, old.row, job)
    rows = [row for row in found if key_of(row) not in old.running]
    _move_triggers(tx, rows, job.key)
    for key, row in lock_triggers(tx, old.declared.keys() & map(key_of, rows)).items():
        _move_declared(tx, row, declared_keys(job.key, old.declared[key]))
    if not (found or old.owners or old.running):
        for row in tx.fetch(tx.tables.job_details, JOB, [former], JOB, RowLock.UPDATE):
            tx.update(
                tx.tables.job_details, JOB, [job_columns(job_of(row)) | {"is_durable": False}]
            )
        drop_unused_jobs(tx, [former])
    return Batch(len(rows), in_use)


def _is_in_queues(tx: Transaction, job: AnyRow, queues: set[str]) -> bool:
    """One of these is the job's own queue, or holds a trigger of it."""
    if decode_defaults(job.py_defaults).placement[0] in queues:
        return True
    triggers = tx.tables.triggers
    query = select(triggers.c.trigger_name).where(
        tx.where(triggers, **job_columns(job_of(job))), triggers.c.py_queue.in_(sorted(queues))
    )
    return bool(queues and tx.rows(query, RowLock.READ_PAST, most=1))


def _move_data(tx: Transaction, old: AnyRow, job: JobDefinition) -> None:
    """What has been saved under the present name is newer, and stays."""
    saved = {**job.data, **job_data.data_or_nothing(old.job_data)}
    for lock in (None, RowLock.UPDATE):  # A caller may hold the row, so lock it only for a change.
        new = find_job(tx, job.key, lock)
        if not (new and job_data.data_or_nothing(new.job_data) == job.data != saved):
            return
    data = {"job_data": job_data.encode_data(saved)}
    tx.update(tx.tables.job_details, JOB, [job_columns(job.key) | data])


def _move_triggers(tx: Transaction, rows: Sequence[AnyRow], job: Key) -> None:
    """A job's line and its branches go by its name, so triggers leave those of the former."""
    changes = []
    for row in rows:
        change = key_columns(key_of(row)) | job_columns(job)
        line = lines_of(tx, row, exclusive=True)[0]
        if row.trigger_state == codes.BLOCKED and line.job and row.py_line == line.id:
            change |= {"trigger_state": codes.WAITING, **NO_LINE}
        changes.append(change)
        tx.wake_at(row.next_fire_time)
    tx.update(tx.tables.triggers, TRIGGER, changes)


def _move_declared(tx: Transaction, row: AnyRow, places: Sequence[Key]) -> None:
    """A declared trigger is named after its job. It keeps its times, pause and retry."""
    if key_of(row) in places:
        return
    taken = stored_triggers(tx, places)
    if (new := next((key for key in places if key not in taken), None)) is None:
        remove_triggers(tx, [row])  # Saving the declaration reports what is in its way.
    else:
        rename_trigger(tx, row, new, row.job_data)


def move_some_records(tx: Transaction, former: Key, job: JobDefinition) -> Batch:
    """Move a batch of failures or history, or else the job's status and its copies."""
    tx.lock("STATE_ACCESS")
    tables = tx.tables
    records = [(tables.py_failures, "failure_id")]
    if tx.history:
        records += [(tables.execution_history, "entry_id"), (tables.misfire_history, "entry_id")]
    for table, id_column in records:
        if count := _move_rows(tx, table, id_column, former, job.key):
            return Batch(count)
    if tx.history:
        _move_status(tx, former, job.key)
    return Batch(_move_copies(tx, former, job))


def _move_rows(tx: Transaction, table: Table, id_column: str, former: Key, job: Key) -> int:
    of_former, id_ = tx.where(table, **job_columns(former)), table.c[id_column]
    if ids := [each for (each,) in tx.rows(select(id_).where(of_former).limit(_BATCH))]:
        tx.change(table.update().where(of_former, id_.in_(ids)).values(job_columns(job)))
    return len(ids)


def _move_status(tx: Transaction, former: Key, job: Key) -> None:
    table = tx.tables.job_status
    rows = [values_of(row) for row in tx.fetch(table, JOB, [former, job], lock=RowLock.UPDATE)]
    if all((row["job_name"], row["job_group"]) == job for row in rows):
        return
    merged = max(rows, key=lambda row: row["last_fired_time"]) | job_columns(job)
    merged["first_fired_time"] = min(row["first_fired_time"] for row in rows)
    for name in ("run_count", "failure_count"):
        merged[name] = sum(row[name] for row in rows)
    for time, *others in (["last_success_time"], ["last_failure_time", "last_failure_message"]):
        latest = max((row[time] or 0, index) for index, row in enumerate(rows))[1]
        merged |= {name: rows[latest][name] for name in (time, *others)}
    del merged["sched_name"]
    tx.delete(table, JOB, [former])
    if len(rows) > 1:
        tx.update(table, JOB, [merged])
    else:
        tx.insert(table, [merged])


def copies_of(tx: Transaction, former: Key) -> set[Key]:
    """The jobs that `jobs.add` made of this code keep their own keys."""
    jobs = tx.tables.job_details
    query = select(jobs.c.job_name, jobs.c.job_group, jobs.c.job_class_name).where(
        tx.where(jobs, job_class_name=(code := class_name_of(former)))
    )
    return {job_of(row) for row in tx.rows(query) if row.job_class_name == code} - {former}


def _move_copies(tx: Transaction, former: Key, job: JobDefinition) -> int:
    jobs = tx.tables.job_details
    rows = tx.fetch(jobs, JOB, copies_of(tx, former), JOB, RowLock.UPDATE)
    tx.update(
        jobs, JOB, [job_columns(job_of(row)) | {"job_class_name": job.class_name} for row in rows]
    )
    return len(rows)
