"""Removing whole groups, a batch at a time. An empty batch is the last."""

from collections.abc import Collection, Mapping

from sqlalchemy import exists, func, select

from quartzite.model.codes import AWAITING
from quartzite.model.keys import Key
from quartzite.store.admin.jobs import remove_job
from quartzite.store.admin.pauses import BATCH, lock_found, resume_all_groups
from quartzite.store.db.batches import TRIGGER
from quartzite.store.db.rows import job_of, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.removal import remove_triggers
from quartzite_core.dialect.runtime import RowLock

_JOBS_AT_ONCE = 100


def find_continuations(tx: Transaction, equal: Mapping[str, str]) -> list[Key]:
    table = tx.tables.triggers
    query = select(*(table.c[name] for name in TRIGGER))
    return [*map(key_of, tx.rows(query.where(tx.where(table, trigger_state=AWAITING, **equal))))]


def remove_found(tx: Transaction, keys: Collection[Key], equal: Mapping[str, str]) -> int:
    rows = lock_found(tx, keys, equal, whole=True)
    remove_triggers(tx, rows, all_runs=True)
    return len(rows)


def some_triggers(tx: Transaction, equal: Mapping[str, str]) -> int:
    table = tx.tables.triggers
    rows = tx.rows(select(table).where(tx.where(table, **equal)), RowLock.UPDATE, most=BATCH)
    remove_triggers(tx, rows, all_runs=True)
    return len(rows)


def count_jobs(tx: Transaction, equal: Mapping[str, str]) -> int:
    [(count,)] = tx.rows(select(func.count()).where(tx.where(tx.tables.job_details, **equal)))
    return int(count)


def some_jobs(tx: Transaction, equal: Mapping[str, str]) -> int:
    table = tx.tables.job_details
    query = select(table.c.job_name, table.c.job_group).where(tx.where(table, **equal))
    rows = tx.rows(query.limit(_JOBS_AT_ONCE))
    for row in rows:
        remove_job(tx, job_of(row))
    return len(rows)


def calendars_and_pauses(tx: Transaction) -> None:
    """A calendar stays if a trigger was stored with it meanwhile."""
    table = tx.tables.calendars
    in_use = exists().where(tx.where(tx.tables.triggers, calendar_name=table.c.calendar_name))
    tx.change(table.delete().where(tx.where(table), ~in_use))
    resume_all_groups(tx)
