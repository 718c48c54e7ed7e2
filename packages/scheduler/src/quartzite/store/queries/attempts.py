"""Following one piece of work through the history, from attempt to attempt.

A retry has its trigger's key, and is that trigger's next run, since it gives way to the next
occurrence. So is a recovery, unless it has a trigger of its own. An operator's repeat is noted.
A job that has lost its key to a newcomer goes on under a stand-in, and may get the key back. Its
runs all note the one in which it lost the key.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, or_

from quartzite.model import job_data
from quartzite.model.clock import TICKS_PER_SECOND
from quartzite.model.keys import RECOVERY_GROUP, Key
from quartzite.model.reports import Attempts, Outcome
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import job_of, key_columns, key_of, moment
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries.listings import Search
from quartzite.store.queries.reports import brief_runs, read_run
from quartzite.store.queue.failures import FAILURE
from quartzite.store.queue.history import was_cut_off
from quartzite.store.queue.key_order import stand_in_after, stands_for
from quartzite.store.queue.repeats import repeat_of
from quartzite.store.queue.reruns import data_of_run, recovery_key

MOST_STEPS = 200
"""In each direction from the run that is asked about."""


class _Ending(NamedTuple):
    outcome: Outcome
    pending: Key | None = None


def _displaced_in(stored: bytes | str | None) -> str | None:
    """By a run's metrics or a trigger's data."""
    return job_data.data_or_nothing(stored).get(job_data.DISPLACED)


def _is_same_job(row: AnyRow, later_id: str | None, later: bytes | str | None) -> bool:
    """The later run, if it has begun, may be the one in which the job loses its key."""
    own, other = _displaced_in(row.metrics), _displaced_in(later)
    return other == own or (own is None and other == later_id)


def _can_follow(row: AnyRow, later: AnyRow, *, is_retry: bool) -> bool:
    fits = not is_retry or later.retry_attempt or was_cut_off(later.error_message)
    return bool(fits) and job_of(later) == job_of(row)


class AttemptFinder:
    def __init__(self, tx: Transaction, *, keeps_failures: bool) -> None:
        self._tx, self._table = tx, tx.tables.execution_history
        self._keeps_failures = keeps_failures
        self._steps: dict[str, AnyRow | _Ending] = {}

    def attempts(self, run_id: str) -> Attempts | None:
        if not (rows := self._by_id([run_id])):
            return None
        later, ending = self._follow(rows[0])
        while len(rows) <= MOST_STEPS and (earlier := self._previous(rows[0])) is not None:
            rows.insert(0, earlier)
        return Attempts([read_run(row) for row in (*rows, *later)], *ending)

    def outcomes(self, run_ids: Sequence[str]) -> dict[str, Outcome]:
        return {row.entry_id: self._follow(row)[1].outcome for row in self._by_id(run_ids)}

    def _by_id(self, ids: Sequence[str]) -> list[AnyRow]:
        columns = tuple(brief_runs(self._tx).selected_columns.keys())
        return [*self._tx.fetch(self._table, ENTRY, [(id_,) for id_ in ids], columns)]

    def _follow(self, row: AnyRow) -> tuple[list[AnyRow], _Ending]:
        later = list[AnyRow]()
        while len(later) < MOST_STEPS:
            if isinstance(step := self._next(row), _Ending):
                return later, step
            later.append(row := step)
        return later, _Ending("unknown")

    def _next(self, row: AnyRow) -> AnyRow | _Ending:
        if row.entry_id not in self._steps:
            self._steps[row.entry_id] = self._find_next(row)
        return self._steps[row.entry_id]

    def _find_next(self, row: AnyRow) -> AnyRow | _Ending:
        if (repeat := repeat_of(row.metrics)) is not None:
            since = self._table.c.fired_time >= repeat.due - TICKS_PER_SECOND
            return self._under(repeat.trigger, row, since) or _Ending("unknown")
        result = read_run(row).result
        if not row.retry_scheduled:
            if result in ("succeeded", "skipped"):
                return _Ending("succeeded")
            kept = self._keeps_failures and self._tx.fetch(
                self._tx.tables.py_failures, FAILURE, [(row.entry_id,)], FAILURE
            )
            return _Ending("kept" if kept else "failed" if result == "failed" else "cancelled")
        is_retry = result == "failed" and not was_cut_off(row.error_message)
        key, notes = key_of(row), job_data.data_or_nothing(row.metrics)
        step = None if is_retry else self._under(recovery_key(row.entry_id), row)
        if step is None and job_data.DISPLACED in notes:
            step = self._under(stand_in_after(key, row.entry_id), row, is_retry=is_retry)
        for shared in dict.fromkeys([key, stands_for(notes) or key]):
            step = step or self._under_shared(shared, row, is_retry=is_retry)
        return step or _Ending("unknown")

    def _under(
        self, trigger: Key, row: AnyRow, *where: ColumnElement[bool], is_retry: bool = False
    ) -> AnyRow | _Ending | None:
        """The run that follows `row` under this trigger, or the news that it is still to come."""
        to_come = self._to_come(trigger, row, is_retry=is_retry)
        for found in self._beside(trigger, row, *where, later=True):
            return found if _can_follow(row, found, is_retry=is_retry) else None
        return _Ending("pending", trigger) if to_come else None

    def _under_shared(
        self, trigger: Key, row: AnyRow, *, is_retry: bool
    ) -> AnyRow | _Ending | None:
        """As `_under`, for a trigger that may have earlier runs, and those of other jobs."""
        to_come = self._to_come(trigger, row, is_retry=is_retry)
        most = 1 if _displaced_in(row.metrics) is None else MOST_STEPS
        for found in self._beside(trigger, row, later=True, exact=True, most=most):
            if _is_same_job(row, found.entry_id, found.metrics):
                return found if _can_follow(row, found, is_retry=is_retry) else None
        is_pending = any(_is_same_job(row, *each) for each in to_come.items())
        return _Ending("pending", trigger) if is_pending else None

    def _to_come(self, trigger: Key, row: AnyRow, *, is_retry: bool) -> dict[str | None, Any]:
        """The data of the trigger's unfinished runs, by id. One that has not begun has no id.

        Read this before the history, so that a run which ends between the two is not missed.
        """
        tx = self._tx
        stored = tx.fetch(tx.tables.triggers, TRIGGER, [trigger])
        if not stored or job_of(holder := stored[0]) != job_of(row):
            return {}
        fired = tx.fetch(tx.tables.fired_triggers, TRIGGER, [trigger], ENTRY)
        to_come = {id_: data_of_run(holder, id_)[0] for (id_,) in fired}
        if holder.retry_attempt or not is_retry:  # Otherwise it was claimed, or dropped.
            to_come[None] = holder.job_data
        return to_come

    def _previous(self, row: AnyRow) -> AnyRow | None:
        found = self._beside(key_of(row), row, later=False)
        if (first := _displaced_in(row.metrics)) not in (None, row.entry_id):
            for run in self._by_id([str(first)]):
                found += [run, *self._follow(run)[0]]
        if row.trigger_group == RECOVERY_GROUP:
            found += self._by_id([row.trigger_name.removeprefix(recovery_key("").name)])
        for earlier in found:
            if getattr(self._next(earlier), "entry_id", None) == row.entry_id:
                return earlier
        return None

    def _beside(
        self,
        trigger: Key,
        row: AnyRow,
        *where: ColumnElement[bool],
        later: bool,
        exact: bool = False,
        most: int = 1,
    ) -> list[AnyRow]:
        """The trigger's nearest runs after `row`, or before it.

        Unless it must be `exact`, another trigger's run may seem to be a little earlier.
        """
        if moment(row.fired_time) is None:
            return []
        table, search = self._table, Search(key_columns(trigger))
        time, id_, then = table.c.fired_time, table.c.entry_id, row.fired_time
        if later:
            side = and_(time >= then, or_(time > then, id_ > row.entry_id))
        else:
            side = and_(time <= then, or_(time < then, id_ < row.entry_id))
        if trigger != key_of(row) and not exact:
            side = and_(id_ != row.entry_id, time >= then - TICKS_PER_SECOND)
        query = brief_runs(self._tx).where(
            *search.conditions(self._tx, table, "job_name", "trigger_name"), side, *where
        )
        order = (each if later else each.desc() for each in (table.c.trigger_name, time, id_))
        return [*self._tx.rows(query.order_by(*order).limit(most))]
