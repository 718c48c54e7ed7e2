"""Storing each execution group's log of starts. The caller holds the cluster's lock."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import bindparam, select

from quartzite.jobs.firing import ClaimedFiring
from quartzite.model.clock import TICKS_PER_SECOND
from quartzite.model.lines import Line
from quartzite.rules import Rate, StartLog, parse_rate
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.lines import limit_of
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import batched

_IDS_AT_ONCE = 500
_MARGIN = 0.01
"""Seconds that may pass between a worker's look at the deadline and the job's first line."""
_SHARE, _LONGEST = 0.02, 10.0
"""A job always has this share of its rate's window to start in, up to so many seconds."""


class StartLogs:
    """The logs go by the database's clock, since the nodes' clocks may be a minute apart.

    A job starts some time after its claim. So it gets a deadline, and counts as if it started then.
    """

    def __init__(self, tx: Transaction, start_within: float | None) -> None:
        """`start_within` is in seconds, and None under a simulated clock."""
        self._tx, self._stored, self._within = tx, set[int](), start_within
        self.logs: dict[Line, StartLog] = {}
        self.graces: dict[Line, float] = {}
        if start_within is None:
            self.deadline, self._now, self._latest = None, tx.now, tx.now
        else:
            self.deadline, self._now = time.monotonic() + start_within, tx.server_time()
            self._latest = self._now + round((start_within + _MARGIN) * TICKS_PER_SECOND)

    def read(self, rates: Mapping[Line, Rate]) -> None:
        table, entries = self._tx.tables.py_rates, {}
        query = select(table.c.line, table.c.starts).where(self._tx.where(table))
        for some in batched([line.id for line in rates], _IDS_AT_ONCE):
            for id_, starts in self._tx.rows(query.where(table.c.line.in_(some))):
                entries[int(id_)] = json.loads(starts)
        self._stored.update(entries)
        for line, rate in rates.items():
            self.logs[line] = StartLog(rate, entries.get(line.id, ()), self._now)
            least = min(_LONGEST, _SHARE * rate.window / TICKS_PER_SECOND)
            self.graces[line] = 0.0 if self._within is None else max(0.0, least - self._within)

    def reopens(self, line: Line, kept: int) -> int:
        """By the node's clock."""
        return self._tx.now + self.logs[line].reopens(kept) - self._now

    def counted_at(self, line: Line) -> int:
        return self._latest + round(self.graces[line] * TICKS_PER_SECOND)

    def write(self, lines: Iterable[Line]) -> None:
        tx, table, new, changed = self._tx, self._tx.tables.py_rates, [], []
        for line in lines:
            log = self.logs[line]
            row = {"starts": json.dumps(log.entries, separators=(",", ":")), "expires": log.expires}
            if line.id in self._stored:
                changed.append(row | {"id": line.id})
            else:
                new.append(row | {"line": line.id})
        tx.insert(table, new)
        if changed:
            update = table.update().where(tx.where(table), table.c.line == bindparam("id"))
            tx.connection.execute(update, changed)


def rates_of(tx: Transaction, lines: Iterable[Line]) -> dict[Line, Rate]:
    limits = {line: limit_of(tx, line) for line in lines}
    return {line: parse_rate(at.rate) for line, at in limits.items() if at and at.rate}


def take_back_starts(tx: Transaction, unstarted: Sequence[ClaimedFiring]) -> None:
    """Otherwise a job that is handed back under "1/h" would wait for the next hour."""
    starts = StartLogs(tx, None if unstarted[0].start_by is None else 0)
    starts.read(rates_of(tx, {x for firing in unstarted for x in firing.lines if not x.trunk}))
    for firing in unstarted:
        for line in starts.logs.keys() & firing.lines:
            starts.logs[line].remove(firing.counted_at or 0)
    starts.write(starts.logs)


def has_expired_logs(tx: Transaction) -> bool:
    table = tx.tables.py_rates
    query = select(table.c.line).where(tx.where(table), table.c.expires < _long_ago(tx))
    return bool(tx.rows(query, RowLock.READ_PAST, most=1))


def delete_expired_logs(tx: Transaction) -> None:
    table = tx.tables.py_rates
    tx.lock("TRIGGER_ACCESS")
    tx.change(table.delete().where(tx.where(table), table.c.expires < _long_ago(tx)))


def _long_ago(tx: Transaction) -> int:
    return tx.now - 10 * 60 * TICKS_PER_SECOND  # The node's clock may be ahead of the database's.
