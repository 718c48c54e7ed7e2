"""Finding a job's row, and storing it at its first enqueue."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from sqlalchemy.exc import IntegrityError

from quartzite.jobs.defaults import decode_defaults, encode_defaults
from quartzite.jobs.definition import JobDefinition, class_name_of
from quartzite.model import job_data
from quartzite.model.errors import NotFoundError, StoreError
from quartzite.model.keys import Key
from quartzite.store.db.batches import JOB, AnyRow, KeyColumns
from quartzite.store.db.held_rows import timeouts_as_held
from quartzite.store.db.rows import job_columns, job_of
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock

Returned = TypeVar("Returned")

_CODE = ("job_class_name", "is_nonconcurrent")


def job_row(definition: JobDefinition) -> dict[str, Any]:
    return {
        **job_columns(definition.key),
        "description": definition.description,
        "job_class_name": definition.class_name,
        "is_durable": True,
        "is_nonconcurrent": not definition.concurrent,
        "is_update_data": definition.save_data,
        "requests_recovery": definition.recover,
        "job_data": job_data.encode_data(definition.data),
        "py_defaults": encode_defaults(definition.trigger_defaults),
    }


def find_job(
    tx: Transaction, key: Key, lock: RowLock | None = None, columns: KeyColumns | None = None
) -> AnyRow | None:
    rows = tx.fetch(tx.tables.job_details, JOB, [key], columns, lock)
    return rows[0] if rows else None


def is_same_job(tx: Transaction, one: Key, other: Key) -> bool:
    """Also if one is the other's former name, which a process of the old version cannot know."""
    return one == other or any(
        row.job_class_name == class_name_of(job_of(row))  # A copy has no former names.
        and not {one, other}.isdisjoint(decode_defaults(row.py_defaults).former_keys)
        for row in tx.fetch(tx.tables.job_details, JOB, [one, other])
    )


def require_job(tx: Transaction, key: Key, definitions: Mapping[Key, JobDefinition]) -> AnyRow:
    """Keep a job from being deleted, storing it first if this process has its code.

    The row has only the columns that tell which code it runs, and how.
    """
    # In a snapshot, a locking read that misses would lock the gap. The trigger's foreign key
    # keeps a job that a plain read finds.
    row = find_job(tx, key, None if tx.lock_to_see_commits else RowLock.KEY_SHARE, _CODE)
    if row is None and key in definitions:
        _store_registered(tx, definitions[key], definitions.values())
    return _lock_or_store(tx, key, definitions) if row is None else row


def with_job(
    tx: Transaction,
    key: Key,
    definitions: Mapping[Key, JobDefinition],
    insert: Callable[[AnyRow], Returned],
) -> Returned:
    """Insert triggers of a job, even one that has been removed since a caller's snapshot."""
    row = require_job(tx, key, definitions)
    try:
        return insert(row)
    except IntegrityError:
        # MySQL has undone only the statement, so the transaction can go on.
        if not tx.lock_to_see_commits or find_job(tx, key, RowLock.KEY_SHARE, _CODE) is not None:
            raise
    return insert(_lock_or_store(tx, key, definitions))


def _lock_or_store(tx: Transaction, key: Key, definitions: Mapping[Key, JobDefinition]) -> AnyRow:
    while (row := find_job(tx, key, RowLock.KEY_SHARE, _CODE)) is None:
        if key not in definitions:
            raise NotFoundError(f"The job {key} is not stored. Check its name and group.")
        tx.insert_if_absent(tx.tables.job_details, job_row(definitions[key]))
    return row


def _store_registered(
    tx: Transaction, needed: JobDefinition, registered: Collection[JobDefinition]
) -> None:
    """Commit the jobs' rows at once, or all who need one would wait for this transaction.

    If that fails, as when a caller has locked or only just created the table, `require_job` stores
    the one job in the transaction itself.
    """
    if tx.aside is None:
        _store_absent(tx, registered)  # The database has one writer anyway.
        return
    if tx.joined and not tx.store.runtime.can_use_later_commits(tx.connection):
        return
    attempts = [registered] * (len(registered) > 1) + [[needed]] * tx.joined
    for definitions in attempts:
        with suppress(StoreError):
            tx.aside(partial(_store_unless_held, definitions=definitions), write=True)
            return


def _store_unless_held(tx: Transaction, definitions: Collection[JobDefinition]) -> None:
    with timeouts_as_held(tx.store.runtime, tx.tables.job_details.name):
        _store_absent(tx, definitions)


def _store_absent(tx: Transaction, definitions: Collection[JobDefinition]) -> None:
    jobs, by_key = tx.tables.job_details, {each.key: each for each in definitions}
    # In one order, or two transactions could deadlock.
    for key in sorted(by_key.keys() - map(job_of, tx.fetch(jobs, JOB, by_key, JOB))):
        tx.insert_if_absent(jobs, job_row(by_key[key]))


def triggers_of(tx: Transaction, job: Key) -> list[AnyRow]:
    """Lock a job's triggers."""
    return tx.fetch(tx.tables.triggers, JOB, [job], lock=RowLock.UPDATE)
