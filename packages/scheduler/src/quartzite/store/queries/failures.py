"""Reading the kept failures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from types import SimpleNamespace
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, literal_column, or_, select

from quartzite.jobs.options import OPTIONS, read_options
from quartzite.model import job_data
from quartzite.model.keys import Key
from quartzite.model.records import Failure, Page
from quartzite.model.reports import FailureGroup
from quartzite.rules import Once
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import job_of, key_of, moment
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries.listings import Search, page
from quartzite.store.queue.failures import document_of
from quartzite_core.util.iterables import group_by

_NO_OPTIONS = {column: None for option in OPTIONS.values() for column in option.columns}
"""For the options that an earlier release did not store with a failure."""
_AFTER_TYPE = ": ="
_TYPE = re.compile(rf"\s*.?[^{_AFTER_TYPE}]{{0,99}}", re.DOTALL)
MAX_TYPE = 100


def error_type(error: str) -> str:
    """The error's first word. It ends before "=" too, so that it never holds a secret's value."""
    found = _TYPE.match(error)
    return found[0][:MAX_TYPE] if found else ""


def like_pattern(text: str) -> str:
    """For LIKE with the escape "/". Only SQL Server takes "[" for a wildcard, or for escapable."""
    return re.sub("[/%_]", r"/\g<0>", text).replace("[", "_")


def _has_type(message: ColumnElement[str], wanted: str) -> ColumnElement[bool]:
    word = like_pattern(wanted)
    endings = ["%"] if len(wanted) == MAX_TYPE else ["", *(f"{mark}%" for mark in _AFTER_TYPE)]
    return or_(*(message.ilike(word + ending, escape="/") for ending in endings))


class FailureRef(NamedTuple):
    id: str
    job: Key
    size: int
    """The bytes of its data."""


@dataclass(frozen=True)
class FailureFilter:
    search: Search
    """Its `containing` is part of the error."""
    since: int | None = None
    until: int | None = None
    error_type: str | None = None

    def conditions(self, tx: Transaction, *, by_id: bool = False) -> list[ColumnElement[bool]]:
        """With `by_id`, the index of the times is of no use, so SQLite does not read through it."""
        table = tx.tables.py_failures
        time = table.c.failed_time + literal_column("0") if by_id else table.c.failed_time
        # The rows of discarded continuations have no time, so this also leaves those out.
        found = [time >= (self.since or 0)]
        if self.until is not None:
            found.append(time < self.until)
        if self.error_type is not None:
            found.append(_has_type(table.c.error_message, self.error_type))
        return [*self.search.conditions(tx, table, "error_message"), *found]


def failures(tx: Transaction, where: FailureFilter) -> Page[Failure]:
    table = tx.tables.py_failures
    query = select(table).where(*where.conditions(tx))
    order = [table.c.failed_time, table.c.failure_id]
    return page(
        tx,
        query,
        where.search,
        order,
        lambda rows: [_failure(row) for row in rows],
        descending=True,
    )


def failure_by_id(tx: Transaction, where: FailureFilter) -> Failure | None:
    query = select(tx.tables.py_failures).where(*where.conditions(tx, by_id=True))
    return next(map(_failure, tx.rows(query)), None)


def failure_groups(tx: Transaction, where: FailureFilter) -> list[FailureGroup]:
    """The largest first."""
    c = tx.tables.py_failures.c
    alike = (c.job_name, c.job_group, c.error_message)
    sums = (
        func.count().label("failures"),
        func.min(c.failed_time).label("earliest"),
        func.max(c.failed_time).label("latest"),
    )
    rows = tx.rows(select(*alike, *sums).where(*where.conditions(tx)).group_by(*alike))
    by_type = group_by(rows, lambda row: (job_of(row), error_type(row.error_message).lower()))
    groups = []
    for (job, _), some in sorted(by_type.items()):
        last = max(some, key=lambda row: row.latest)
        groups.append(
            FailureGroup(
                job=job,
                error_type=error_type(last.error_message),
                latest_error=last.error_message,
                count=sum(row.failures for row in some),
                first_time=moment(min(row.earliest for row in some)),
                last_time=moment(last.latest),
            )
        )
    return sorted(groups, key=lambda group: -group.count)


def failure_refs(
    tx: Transaction, where: FailureFilter, among: Sequence[str] | None = None
) -> list[FailureRef]:
    """Oldest first."""
    c = tx.tables.py_failures.c
    size = tx.store.runtime.byte_length(c.job_data)
    query = select(c.failed_time, c.failure_id, c.job_name, c.job_group, size)
    query = query.where(*where.conditions(tx, by_id=among is not None))
    if among is not None:
        query = query.where(c.failure_id.in_(among))
    rows = sorted(tx.rows(query), key=itemgetter(0, 1))
    return [FailureRef(id_, Key(name, group), size or 0) for _, id_, name, group, size in rows]


def _failure(row: AnyRow) -> Failure:
    document, data = document_of(row), job_data.data_or_nothing(row.job_data)
    return Failure(
        id=row.failure_id,
        job=job_of(row),
        trigger=key_of(row),
        arguments=job_data.data_or_nothing(data.get(job_data.INPUT)),
        options={
            **read_options(SimpleNamespace(**_NO_OPTIONS | document["trigger"]), Once()),
            "data": job_data.users_part(data),
        },
        error=row.error_message,
        traceback=row.traceback,
        failed_time=moment(row.failed_time),
        scheduled_time=moment(document["scheduled"]),
        node=row.instance_name,
        attempt=document["attempt"],
        continuations=document["continuations"],
    )
