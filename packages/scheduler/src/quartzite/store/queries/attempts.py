"""Following one piece of work through the history, from attempt to attempt.

A retry has its trigger's key, and is that trigger's next run, since it gives way to the next
occurrence. So is a recovery, unless it has a trigger of its own. An operator's repeat is noted.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, or_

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
from quartzite.store.queue.key_order import with_firings
from quartzite.store.queue.repeats import repeat_of
from quartzite.store.queue.reruns import recovery_key

MOST_STEPS = 200
"""In each direction from the run that is asked about."""


class _Ending(NamedTuple):
    outcome: Outcome
    pending: Key | None = None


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
        own = None if is_retry else self._under(recovery_key(row.entry_id), row)
        return own or self._under(key_of(row), row, is_retry=is_retry) or _Ending("unknown")

    def _under(
        self, trigger: Key, row: AnyRow, *where: ColumnElement[bool], is_retry: bool = False
    ) -> AnyRow | _Ending | None:
        """The run that follows `row` under this trigger, or the news that it is still to come."""
        tx = self._tx
        # The trigger is read first, so that a run which ends between the two reads is not missed.
        stored = tx.fetch(tx.tables.triggers, TRIGGER, [trigger])
        if (found := self._beside(trigger, row, *where, later=True)) is not None:
            fits = not is_retry or found.retry_attempt or was_cut_off(found.error_message)
            return found if fits and job_of(found) == job_of(row) else None
        if not stored or job_of(stored[0]) != job_of(row):
            return None
        claimed_or_dropped = is_retry and not stored[0].retry_attempt
        if claimed_or_dropped and not with_firings(tx, [trigger]):
            return None
        return _Ending("pending", trigger)

    def _previous(self, row: AnyRow) -> AnyRow | None:
        found = [self._beside(key_of(row), row, later=False)]
        if row.trigger_group == RECOVERY_GROUP:
            found += self._by_id([row.trigger_name.removeprefix(recovery_key("").name)])
        for earlier in filter(None, found):
            if getattr(self._next(earlier), "entry_id", None) == row.entry_id:
                return earlier
        return None

    def _beside(
        self, trigger: Key, row: AnyRow, *where: ColumnElement[bool], later: bool
    ) -> AnyRow | None:
        """The trigger's nearest run after `row`, or before it."""
        if moment(row.fired_time) is None:
            return None
        table, search = self._table, Search(key_columns(trigger))
        time, id_, then = table.c.fired_time, table.c.entry_id, row.fired_time
        if later:
            side = and_(time >= then, or_(time > then, id_ > row.entry_id))
        else:
            side = and_(time <= then, or_(time < then, id_ < row.entry_id))
        if trigger != key_of(row):
            side = and_(id_ != row.entry_id, time >= then - TICKS_PER_SECOND)
        query = brief_runs(self._tx).where(
            *search.conditions(self._tx, table, "job_name", "trigger_name"), side, *where
        )
        order = (each if later else each.desc() for each in (table.c.trigger_name, time, id_))
        return next(iter(self._tx.rows(query.order_by(*order).limit(1))), None)
