"""How jobs have ended: the rows of `py_results`, and what the history and the failures tell.

A job has a row if its data holds its id, or if nothing else would tell how it ended. A plain job
that ran has none, so it costs nothing.
"""

import hashlib
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, exists, select

from quartzite.model import job_data
from quartzite.model.codes import RESULTS, Ending, Result
from quartzite.model.ids import has_token, is_chosen, key_id, key_in
from quartzite.model.keys import Key
from quartzite.store.db.batches import TRIGGER, AnyRow, KeyColumns
from quartzite.store.db.rows import key_columns, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.repeats import repeat_of
from quartzite.store.queue.statuses import MAX_MESSAGE
from quartzite_core.util.iterables import batched, group_by

RESULT: KeyColumns = ("result_id",)
HORIZON = "horizon"
"""The id of a row that is no job's: its time is that of the latest run under a chosen key that
the history has dropped. An end from before then may not have been its key's last."""
NEVER_RAN = Ending.UNSTARTED
"""The ending of a continuation that was discarded, which no other can ask for."""
ENDING_OF: dict[Result, Ending] = {
    "succeeded": Ending.SUCCESS,
    "skipped": Ending.SUCCESS,
    "failed": Ending.FAILURE,
    "cancelled": Ending.CANCELLATION,
}

_LONGEST_STORED_ID = 64
_SIGNAL_BITS = 512
_NAMES_AT_ONCE = 500
_FACTS = (*RESULT, "result", "ending", "ended_time", "error_message", "entry_id")
_OF_A_RUN = (
    *TRIGGER,
    *("entry_id", "fired_time", "succeeded", "result", "retry_scheduled", "error_message"),
    *("summary", "metrics"),
)


class Ended(NamedTuple):
    result: Result
    ending: int
    error: str | None = None
    run_id: str | None = None
    """Its last run; or, if it had none, the last under its key."""
    code: str | None = None
    value: bytes | None = None
    failure_id: str | None = None
    """The kept failure whose retry would bring it back. It is looked up, and not stored."""
    failure_key: Key | None = None
    """Its key in that failure, which may be a stand-in's."""


CANCELLED = Ended("cancelled", Ending.CANCELLATION)
DISCARDED = Ended("skipped", NEVER_RAN, "What it waited for did not end as its when= asks.")
PASSED_OVER = Ended("skipped", NEVER_RAN, "Its time had passed.")


def id_of(key: Key, data: bytes | None) -> str:
    return job_data.result_id(data) or key_id(key)


def signal_of(id_: str) -> int:
    """The bit that wakes a job's waiters. One notification has the bits of a whole batch."""
    return 1 << zlib.crc32(id_.encode()) % _SIGNAL_BITS


def results_channel(channel: str) -> str:
    return f"{channel}_results"


def _stored_id(id_: str) -> str:
    return id_ if len(id_) <= _LONGEST_STORED_ID else hashlib.sha256(id_.encode()).hexdigest()


def _fetch(tx: Transaction, ids: Iterable[str], columns: KeyColumns | None) -> dict[str, AnyRow]:
    wanted = {_stored_id(id_): id_ for id_ in ids}
    rows = tx.fetch(tx.tables.py_results, RESULT, list(zip(wanted)), columns)
    return {wanted[row.result_id]: row for row in rows}


def record(tx: Transaction, ended: Mapping[str, Ended], *, unless_known: bool = False) -> None:
    """Store how jobs ended, by id, and wake their waiters. Their triggers must be locked."""
    if not ended or not tx.store.is_writable("additions"):
        return
    if unless_known:
        known = _fetch(tx, ended, _FACTS)
        ended = {id_: each for id_, each in ended.items() if _has_not_ended(known.get(id_))}
    reused = [id_ for id_ in ended if not (ended[id_].run_id or has_token(id_))]
    runs = last_runs(tx, filter(is_chosen, map(key_in, reused)))
    rows, signals = {}, 0
    for id_, each in ended.items():
        earlier = runs.get(key_in(id_)) if runs else None
        signals |= signal_of(id_)
        rows[id_] = {
            "result": RESULTS.index(each.result),
            "ending": int(each.ending),
            "ended_time": tx.now,
            "entry_id": each.run_id or (earlier and earlier.entry_id),
            "error_message": tx.fit(each.error, "py_results", "error_message", MAX_MESSAGE),
            "job_class_name": each.code,
            "return_value": each.value,
        }
    _replace(tx, rows)
    if signals:
        channel = results_channel(tx.store.channel(tx.scheduler))
        tx.store.runtime.notify(tx.connection, channel, f"{signals}{tx.store.address.suffix}")


def _has_not_ended(row: AnyRow | None) -> bool:
    return row is None or row.result is None


def _replace(tx: Transaction, rows: Mapping[str, dict[str, Any]]) -> None:
    forget(tx, rows)
    table = tx.tables.py_results
    tx.insert(table, [{"result_id": _stored_id(id_), **row} for id_, row in rows.items()])


def forget(tx: Transaction, ids: Iterable[str]) -> None:
    """These jobs are to run again."""
    table, keys = tx.tables.py_results, [(_stored_id(id_),) for id_ in ids]
    rows = tx.fetch(table, RESULT, keys, RESULT)
    if tx.lock_to_see_commits:  # A caller's snapshot may be older than a row.
        rows += tx.fetch_committed(table, RESULT, keys, RESULT)
    tx.delete(table, RESULT, {(id_,) for (id_,) in rows})


def advance_horizon(tx: Transaction, dropped: Iterable[AnyRow]) -> None:
    """These runs are leaving the history."""
    times = [run.fired_time for run in dropped if is_chosen(key_of(run))]
    table, latest = tx.tables.py_results, max(times, default=None)
    if latest and not tx.insert_if_absent(table, {"result_id": HORIZON, "ended_time": latest}):
        earlier = tx.where(table, result_id=HORIZON) & (table.c.ended_time < latest)
        tx.change(table.update().where(earlier).values(ended_time=latest))


def _horizon(tx: Transaction) -> int:
    return max((row.ended_time for row in _fetch(tx, [HORIZON], _FACTS).values()), default=0)


def overrules_a_run(tx: Transaction) -> ColumnElement[bool]:
    """Without such a row of results, the history's last run would pass for its job's end."""
    results, runs = tx.tables.py_results.c, tx.tables.execution_history
    is_plain = and_(results.result_id.not_like("%-%"), results.return_value.is_(None))
    return and_(is_plain, exists().where(tx.where(runs), runs.c.entry_id == results.entry_id))


def follow(tx: Transaction, moved: Mapping[Key, bytes | None]) -> None:
    """Note where jobs go on, if their ids name other keys. Each new key comes with its data."""
    keys = {id_: key for key, data in moved.items() if (id_ := job_data.result_id(data))}
    _replace(tx, {id_: key_columns(key) for id_, key in keys.items() if key != key_in(id_)})


def forwarded(tx: Transaction, ids: Iterable[str]) -> dict[str, Key]:
    if not tx.store.is_readable("additions"):
        return {}
    wanted, table = {_stored_id(id_): id_ for id_ in ids}, tx.tables.py_results
    keys, columns = list(zip(wanted)), (*RESULT, *TRIGGER)
    rows = tx.fetch(table, RESULT, keys, columns)
    if tx.lock_to_see_commits:  # A caller's snapshot may be older than a move.
        rows += tx.fetch_committed(table, RESULT, keys, columns)
    return {wanted[row.result_id]: key_of(row) for row in rows if row.trigger_name is not None}


def ending_of(tx: Transaction, id_: str) -> int | None:
    rows = _fetch(tx, [id_], (*RESULT, "ending")) if tx.store.is_readable("additions") else {}
    return rows[id_].ending if rows else None


def last_runs(tx: Transaction, keys: Iterable[Key]) -> dict[Key, AnyRow]:
    """A key that a user chose may have any number of runs, so those are read one at a time."""
    if not tx.history:
        return {}
    runs, keys = tx.tables.execution_history, set(keys)
    chosen = sorted(filter(is_chosen, keys))
    rows = tx.fetch(runs, TRIGGER, keys.difference(chosen), _OF_A_RUN)
    for key in _with_runs(tx, chosen) if len(chosen) > 1 else chosen:
        query = select(*(runs.c[name] for name in _OF_A_RUN))
        query = query.where(tx.where(runs, **key_columns(key)))
        rows += tx.rows(query.order_by(runs.c.fired_time.desc(), runs.c.entry_id.desc()).limit(1))
    rows.sort(key=lambda run: (run.fired_time, not run.retry_scheduled, run.entry_id))
    return {key_of(run): run for run in rows}


def _with_runs(tx: Transaction, keys: Iterable[Key]) -> Iterator[Key]:
    runs = tx.tables.execution_history
    for group, members in group_by(keys, attrgetter("group")).items():
        query = select(runs.c.trigger_name).distinct().where(tx.where(runs, trigger_group=group))
        for names in batched((key.name for key in members), _NAMES_AT_ONCE):
            found = tx.rows(query.where(runs.c.trigger_name.in_(names)))
            yield from (Key(name, group) for (name,) in found)


def how_ended(tx: Transaction, ids: Collection[str], *, values: bool = False) -> dict[str, Ended]:
    """What is known of jobs that are no longer in the queue."""
    has_additions = tx.store.is_readable("additions")
    rows = _fetch(tx, ids, None if values else _FACTS) if has_additions else {}
    rows = {id_: row for id_, row in rows.items() if row.result is not None}
    keys = {id_: key_in(id_) for id_ in ids}
    # Without a token, a later job may have had the key.
    unsure = [
        id_ for id_ in ids if not has_token(id_) and (id_ not in rows or is_chosen(keys[id_]))
    ]
    runs, ended = last_runs(tx, map(keys.__getitem__, unsure)), dict[str, Ended]()
    # The horizon is read after the runs, so it covers any that was dropped before them.
    is_needed = has_additions and (rows or runs) and any(is_chosen(keys[id_]) for id_ in unsure)
    horizon = _horizon(tx) if is_needed else 0
    for id_, row in rows.items():
        value = (row.job_class_name, row.return_value) if values else ()
        ended[id_] = Ended(RESULTS[row.result], row.ending, row.error_message, row.entry_id, *value)
    for id_ in unsure:
        run, own = runs.get(keys[id_]), rows.get(id_)
        if run and not (own and (own.entry_id == run.entry_id or own.ended_time > run.fired_time)):
            ended.pop(id_, None)
            if (last := as_end(run)) is not None:
                ended[id_] = last
        latest = max(run.fired_time if run else 0, own.ended_time if own else 0)
        if latest < horizon and is_chosen(keys[id_]):
            ended.pop(id_, None)
    doubtful = [id_ for id_ in ids if id_ not in ended or ended[id_].ending != Ending.SUCCESS]
    if has_additions:
        _add_failures(tx, {id_: keys[id_] for id_ in doubtful}, ended)
    return ended


def as_end(run: AnyRow) -> Ended | None:
    """None if another attempt was to follow. The history may drop that and keep this one."""
    repeat = repeat_of(run.metrics)
    if run.retry_scheduled or (repeat and repeat.trigger == key_of(run)):
        return None
    result = RESULTS[int(not run.succeeded) if run.result is None else run.result]
    error = (run.error_message or run.summary) if result == "failed" else None
    return Ended(result, ENDING_OF[result], error, run.entry_id)


def _add_failures(tx: Transaction, keys: Mapping[str, Key], ended: dict[str, Ended]) -> None:
    """A kept failure outlasts both the history and the results."""
    columns = (*TRIGGER, "failure_id", "ordinal", "error_message", "job_data")
    table, failed = tx.tables.py_failures, (ended[id_] for id_ in keys.keys() & ended.keys())
    rows = tx.fetch(table, TRIGGER, set(keys.values()), columns)
    # One that failed under a stand-in is found by its last run, whose id the failure has.
    runs = {each.run_id for each in failed if each.result == "failed" and each.run_id}
    runs -= {row.failure_id for row in rows if not row.ordinal}
    moved = tx.fetch(table, ("failure_id",), list(zip(runs)), columns)
    for row in (*rows, *(row for row in moved if not row.ordinal)):
        key = key_of(row)
        for id_ in keys.keys() & {id_of(key, row.job_data), key_id(key)}:
            known = ended.get(id_)
            if is_chosen(key) and not has_token(id_) and not (known and _holds(row, known)):
                continue  # It is an earlier job's under that key.
            if row.ordinal:
                found = known or DISCARDED
            else:
                ending = known.ending if known else Ending.FAILURE
                found = Ended("failed", ending, row.error_message, row.failure_id)
            ended[id_] = found._replace(failure_id=row.failure_id, failure_key=key)


def _holds(failure: AnyRow, ended: Ended) -> bool:
    if failure.ordinal:
        return ended.ending == NEVER_RAN
    return ended.result == "failed" and ended.run_id == failure.failure_id
