"""Removing whole groups, a batch at a time."""

from collections.abc import Collection, Mapping

from sqlalchemy import exists, select

from quartzite.model.keys import Key
from quartzite.store.admin.finding import lock_found
from quartzite.store.admin.pauses import resume_all_groups
from quartzite.store.db.rows import job_columns, job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.jobs import triggers_of
from quartzite.store.queue.removal import remove_triggers
from quartzite_core.dialect.runtime import RowLock


def remove_found(tx: Transaction, keys: Collection[Key], equal: Mapping[str, str]) -> int:
    """A recovery that stands in for a key goes too, or it would take that key in the group."""
    rows = lock_found(tx, keys, {name: equal[name] for name in equal if name != "trigger_group"})
    remove_triggers(tx, rows, all_runs=True)
    return len(rows)


def find_jobs(tx: Transaction, equal: Mapping[str, str]) -> list[Key]:
    table = tx.tables.job_details
    query = select(table.c.job_name, table.c.job_group).where(tx.where(table, **equal))
    return sorted(map(job_of, tx.rows(query)))


def remove_jobs(tx: Transaction, keys: Collection[Key]) -> int:
    """Each is locked first, so that no trigger is stored for it before it is gone."""
    jobs, count = tx.tables.job_details, 0
    shares = tx.store.runtime.shares_locked_rows  # Then our usual lock lets enqueues pass.
    for key in keys:
        query = select(jobs.c.job_name).where(row := tx.where(jobs, **job_columns(key)))
        if tx.rows(query.with_for_update()) if shares else tx.rows(query, RowLock.UPDATE):
            remove_triggers(tx, triggers_of(tx, key), all_runs=True)
            count += tx.change(jobs.delete().where(row))
    return count


def calendars_and_pauses(tx: Transaction) -> None:
    """A calendar stays if a trigger was stored with it meanwhile."""
    table = tx.tables.calendars
    in_use = exists().where(tx.where(tx.tables.triggers, calendar_name=table.c.calendar_name))
    tx.change(table.delete().where(tx.where(table), ~in_use))
    resume_all_groups(tx)
