"""Declaring and adding stored jobs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from quartzite.jobs.defaults import encode_defaults
from quartzite.jobs.definition import JobDefinition
from quartzite.model import job_data
from quartzite.model.errors import ConflictError
from quartzite.model.keys import Key
from quartzite.store.db.batches import JOB, AnyRow
from quartzite.store.db.rows import job_columns, job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.jobs import find_job, job_row
from quartzite_core.dialect.runtime import RowLock


def declare_jobs(
    tx: Transaction, definitions: Sequence[JobDefinition], disputed: Collection[str]
) -> None:
    """Store registered jobs, or bring their rows in line with their code."""
    stored = update_jobs(tx, definitions, disputed)
    for definition in sorted(definitions, key=lambda definition: definition.key):
        if definition.key not in stored:
            tx.insert_if_absent(tx.tables.job_details, job_row(definition))


def update_jobs(
    tx: Transaction, definitions: Sequence[JobDefinition], disputed: Collection[str]
) -> set[Key]:
    """Bring the rows of those that are stored in line, and return their keys. Saved data is kept.

    A job whose code is `disputed` with a peer only gains what this code cannot do without.
    """
    jobs = tx.tables.job_details
    by_key = {definition.key: definition for definition in definitions}
    rows = {job_of(row): row for row in tx.fetch(jobs, JOB, by_key)}
    for key, row in sorted(rows.items()):
        definition = by_key[key]
        compare = _additions if definition.class_name in disputed else _differences
        if compare(row, definition):
            for locked in tx.fetch(jobs, JOB, [key], lock=RowLock.UPDATE):
                changes = compare(locked, definition)
                tx.update(jobs, JOB, [job_columns(key) | changes] if changes else [])
    return set(rows)


def _additions(stored: AnyRow, definition: JobDefinition) -> dict[str, Any]:
    exclusive = stored.is_nonconcurrent or not definition.concurrent
    wanted = {"is_nonconcurrent": exclusive, "job_data": _merged_data(stored, definition)}
    wanted["py_defaults"] = stored.py_defaults or encode_defaults(definition.trigger_defaults)
    return {name: value for name, value in wanted.items() if getattr(stored, name) != value}


def _merged_data(stored: AnyRow, definition: JobDefinition) -> bytes | None:
    saved = job_data.data_or_nothing(stored.job_data)
    has_all = definition.data.keys() <= saved.keys()
    return stored.job_data if has_all else job_data.encode_data({**definition.data, **saved})


def _differences(stored: AnyRow, definition: JobDefinition) -> dict[str, Any]:
    wanted = job_row(definition)
    if definition.save_data:
        wanted["job_data"] = _merged_data(stored, definition)
    return {name: value for name, value in wanted.items() if getattr(stored, name) != value}


def add_job(tx: Transaction, row: Mapping[str, Any], *, replace: bool) -> None:
    jobs, key = tx.tables.job_details, Key(row["job_name"], row["job_group"])
    while not tx.insert_if_absent(jobs, row):
        if not replace:
            raise ConflictError(f"The job {key} is already stored. Pass replace=True to change it.")
        if find_job(tx, key, RowLock.UPDATE) is not None:
            tx.update(jobs, JOB, [row])
            return
