"""Reading the history."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from sqlalchemy import BigInteger, ColumnElement, func, select, type_coerce

from quartzite.model import job_data
from quartzite.model.clock import span_ticks
from quartzite.model.codes import MISFIRE_REASONS, RESULTS, MisfireReason, Result
from quartzite.model.keys import Key
from quartzite.model.records import Bucket, JobStatus, Misfire, Page, Run
from quartzite.model.reports import Durations
from quartzite.rules import to_ticks
from quartzite.store.admin.retention import result_code
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow, AnySelect
from quartzite.store.db.rows import job_columns, job_of, key_of, moment
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries.listings import Search, page, span
from quartzite.store.queue.history import was_cut_off
from quartzite.store.queue.repeats import NOTES

Word = TypeVar("Word")
Period = tuple[datetime | None, datetime | None]

_LONG_COLUMNS = ("execution_log", "job_input")
_RUNS_TIMED = 1000


def during(time: ColumnElement[Any], period: Period) -> list[ColumnElement[bool]]:
    since, until = period
    starts = [] if since is None else [time >= to_ticks(since)]
    return starts if until is None else [*starts, time < to_ticks(until)]


def _word(words: Sequence[Word], code: int | None, otherwise: Word) -> Word:
    """A newer release may write codes that we don't know."""
    return words[code] if code is not None and code in range(len(words)) else otherwise


def _indexed_key(search: Search) -> tuple[str, ...]:
    """The trigger's or else the job's name and group, which lead an index of runs by time."""
    return next((key for key in (TRIGGER, JOB) if key[0] in search.equal), ())


def brief_runs(tx: Transaction) -> AnySelect:
    return select(
        *(each for each in tx.tables.execution_history.c if each.key not in _LONG_COLUMNS)
    )


def runs(
    tx: Transaction,
    search: Search,
    results: Collection[Result],
    period: Period,
    *,
    whole: bool = False,
) -> Page[Run]:
    """No `results` stands for all of them."""
    table = tx.tables.execution_history
    query = _matching(tx, select(table) if whole else brief_runs(tx), search, period)
    if results:
        query = query.where(result_code(table).in_(sorted(map(RESULTS.index, results))))
    order = [table.c.fired_time, table.c.entry_id]
    return page(
        tx,
        query,
        search,
        order,
        lambda rows: [read_run(row, whole=whole) for row in rows],
        descending=True,
    )


def _matching(tx: Transaction, query: AnySelect, search: Search, period: Period) -> AnySelect:
    """Order this further by descending time, and it follows an index."""
    table = tx.tables.execution_history
    indexed = _indexed_key(search)
    query = query.where(
        *search.conditions(tx, table, "job_name", *indexed[:1]),
        *during(table.c.fired_time, period),
    )
    return query.order_by(*(table.c[name].desc() for name in indexed[:1]))


def durations(tx: Transaction, search: Search, period: Period) -> Durations | None:
    """Of the newest runs. Nobody knows how long one took that was cut off."""
    table = tx.tables.execution_history
    query = _matching(tx, select(table.c.run_time, table.c.error_message), search, period)
    rows = tx.rows(query.order_by(table.c.fired_time.desc()).limit(_RUNS_TIMED))
    if not (times := sorted(span(ticks) for ticks, error in rows if not was_cut_off(error))):
        return None
    ranks = (-(-percent * len(times) // 100) for percent in (50, 95, 99, 100))
    return Durations(len(times), *(times[rank - 1] for rank in ranks))


def read_run(row: AnyRow, *, whole: bool = False) -> Run:
    stored = job_data.data_or_nothing(row.metrics)
    metrics = {name: value for name, value in stored.items() if name not in NOTES}
    plain: Result = "succeeded" if row.succeeded else "failed"
    return Run(
        id=row.entry_id,
        job=job_of(row),
        trigger=key_of(row),
        node=row.instance_name,
        fired_time=moment(row.fired_time),
        duration=span(row.run_time),
        result=_word(RESULTS, row.result, plain),
        error=row.error_message,
        summary=row.summary,
        metrics=metrics,
        attempt=row.retry_attempt,
        retry_scheduled=row.retry_scheduled,
        manual=bool(row.manual),
        log=row.execution_log if whole else None,
        arguments=job_data.data_or_nothing(row.job_input) if whole and row.job_input else None,
        arguments_too_large=bool(row.job_input_too_large),
    )


def statistics(
    tx: Transaction, search: Search, since: datetime, step: timedelta, steps: int
) -> list[Bucket]:
    table = tx.tables.execution_history
    elapsed = type_coerce(table.c.fired_time, BigInteger) - to_ticks(since)
    # Grouped outside a subquery, since a server cannot tell that two parameters are the same.
    each = (
        select((elapsed // span_ticks(step)).label("step"), result_code(table).label("code"))
        .where(tx.where(table, **search.equal))
        .where(*during(table.c.fired_time, (since, since + steps * step)))
        .subquery()
    )
    counts = [dict.fromkeys(RESULTS, 0) for _ in range(steps)]
    for index, code, count in tx.rows(select(*each.c, func.count()).group_by(*each.c)):
        counts[int(index)][_word(RESULTS, code, RESULTS[1])] += count
    return [
        Bucket(since + index * step, *by_result.values()) for index, by_result in enumerate(counts)
    ]


def horizon(
    tx: Transaction,
    of: Literal["runs", "misfires"],
    search: Search,
    until: datetime | None,
    rows: int,
) -> datetime | None:
    """How far back the newest `rows` go, of those that an index narrows the search to."""
    runs, misfires = tx.tables.execution_history, tx.tables.misfire_history
    table, time = (runs, runs.c.fired_time) if of == "runs" else (misfires, misfires.c.misfire_time)
    indexed = _indexed_key(search) if of == "runs" else ()
    narrowed = Search({name: search.equal[name] for name in indexed})
    query = select(time).where(
        *narrowed.conditions(tx, table, "job_name", *indexed[:1]), *during(time, (None, until))
    )
    order = [*(table.c[name].desc() for name in indexed[:1]), time.desc()]
    edge = tx.rows(query.order_by(*order).offset(rows).limit(1))
    return moment(edge[0][0]) if edge else None


def misfires(
    tx: Transaction, search: Search, reason: MisfireReason | None, period: Period
) -> Page[Misfire]:
    table = tx.tables.misfire_history
    query = select(table).where(
        *search.conditions(tx, table, "trigger_name"), *during(table.c.misfire_time, period)
    )
    if reason is not None:
        query = query.where(func.coalesce(table.c.reason, 0) == MISFIRE_REASONS.index(reason))
    order = [table.c.misfire_time, table.c.entry_id]
    return page(
        tx, query, search, order, lambda rows: [_misfire(row) for row in rows], descending=True
    )


def _misfire(row: AnyRow) -> Misfire:
    return Misfire(
        id=row.entry_id,
        trigger=key_of(row),
        job=None if row.job_name is None else job_of(row),
        node=row.instance_name,
        reason=_word(MISFIRE_REASONS, row.reason, MISFIRE_REASONS[0]),
        noticed_time=moment(row.misfire_time),
        scheduled_time=moment(row.sched_time),
    )


def statuses(tx: Transaction, search: Search, failing: bool | None = None) -> Page[JobStatus]:
    table = tx.tables.job_status
    query = select(table).where(*search.conditions(tx, table, "job_name"))
    if failing is not None:
        in_a_row = table.c.consecutive_failures
        query = query.where(in_a_row > 0 if failing else in_a_row == 0)
    order = [table.c.job_group, table.c.job_name]
    return page(tx, query, search, order, lambda rows: [_status(row) for row in rows])


def status_of(tx: Transaction, job: Key) -> JobStatus | None:
    return next(iter(statuses(tx, Search(job_columns(job)))), None)


def statuses_by_key(tx: Transaction, jobs: Sequence[Key]) -> list[JobStatus]:
    found = {job_of(row): row for row in tx.fetch(tx.tables.job_status, JOB, set(jobs))}
    return [_status(found[key]) for key in dict.fromkeys(jobs) if key in found]


def _status(row: AnyRow) -> JobStatus:
    return JobStatus(
        job=job_of(row),
        first_fired_time=moment(row.first_fired_time),
        last_fired_time=moment(row.last_fired_time),
        last_result=_word(RESULTS, row.last_result, RESULTS[1]),
        last_duration=span(row.last_run_time),
        last_node=row.last_instance_name,
        last_run_id=row.last_entry_id,
        last_summary=row.last_summary,
        last_success_time=moment(row.last_success_time),
        last_failure_time=moment(row.last_failure_time),
        last_failure_message=row.last_failure_message,
        consecutive_failures=row.consecutive_failures,
        run_count=row.run_count,
        failure_count=row.failure_count,
    )


def first_due(tx: Transaction, job: Key) -> datetime | None:
    """When the job's earliest trigger is, or was, due."""
    table = tx.tables.triggers
    query = select(func.min(table.c.next_fire_time)).where(tx.where(table, **job_columns(job)))
    [(ticks,)] = tx.rows(query)
    return moment(ticks)
