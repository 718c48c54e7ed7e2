"""The triggers that are due and have not started: how many there are, and which."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import String, func, literal_column, select, union_all

from quartzite.model import codes
from quartzite.model.keys import Key
from quartzite.model.records import Page, TriggerInfo
from quartzite.model.reports import DueCount
from quartzite.schema.absent_columns import absent_from
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow, AnySelect
from quartzite.store.db.rows import job_of, key_of, moment
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite.store.queries.cursors import past
from quartzite.store.queries.listings import Search

_OLDEST_FIRST = ("next_fire_time", "trigger_group", "trigger_name")


def _due(tx: Transaction, *names: str, queue: str | None = None) -> list[AnySelect]:
    """The due triggers, in parts that each follow an index by time."""
    t = tx.tables.triggers.c
    time = t.next_fire_time
    has_queues = "py_queue" not in absent_from(tx.tables.triggers)
    its_queue = t.py_queue if has_queues else literal_column(f"'{codes.DEFAULT_QUEUE}'", String)
    query = select(time, its_queue.label("queue_name"), *(t[name] for name in names))
    if queue is not None:
        query = query.where(its_queue == queue)
    return [query.where(*where, time > 0, time <= tx.now) for where in listings.pending(tx)]


def count_due(tx: Transaction, *by: str, queue: str | None = None) -> Sequence[AnyRow]:
    """This reads every trigger that is due, since any limit would let a flood hide the others."""
    due = union_all(*_due(tx, *by, queue=queue)).subquery().c
    columns = [due[name] for name in ("queue_name", *by)]
    totals = func.count().label("due"), func.min(due.next_fire_time).label("oldest")
    return tx.rows(select(*columns, *totals).group_by(*columns))


def due_counts(tx: Transaction, always: Iterable[tuple[str, Key]]) -> list[DueCount]:
    counts = {key: DueCount(*key, 0, None) for key in always}
    for row in count_due(tx, *JOB):
        key = row.queue_name, job_of(row)
        counts[key] = DueCount(*key, int(row.due), moment(int(row.oldest)))
    return [counts[key] for key in sorted(counts)]


def due_triggers(tx: Transaction, search: Search, queue: str | None) -> Page[TriggerInfo]:
    """Each part is cut to the page first, so that only that much is merged."""
    order = [tx.tables.triggers.c[name] for name in _OLDEST_FIRST]
    rest = [] if search.after is None else [past(search.after, order, descending=False)]
    parts = (
        part.where(*rest).order_by(*order).limit(search.skip + search.take + 1).subquery()
        for part in _due(tx, *TRIGGER, queue=queue)
    )
    due = union_all(*map(select, parts)).subquery()

    def read(rows: Sequence[AnyRow]) -> list[TriggerInfo]:
        return listings.triggers_by_key(tx, [*map(key_of, rows)], tx.settings)

    uncounted, merged = replace(search, count=False), [due.c[name] for name in _OLDEST_FIRST]
    page = listings.page(tx, select(due), uncounted, merged, read)
    total = sum(int(row.due) for row in count_due(tx, queue=queue)) if search.count else None
    return replace(page, total=total)
