"""One transaction on one scheduler's rows."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, wraps
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar

from sqlalchemy import ColumnElement, Connection, Executable, Table, and_, select

from quartzite.model.clock import UNIX_EPOCH_TICKS
from quartzite.model.codes import DEFAULT_QUEUE
from quartzite.model.errors import LookalikeError, StoreError, UnstorableError
from quartzite.model.events import TriggerEvent
from quartzite.model.settings import Settings
from quartzite.process.timers import Timer
from quartzite.rules import clip
from quartzite.schema.absent_columns import absent_from
from quartzite.store.db.batches import AnyRow, AnySelect, KeyColumns, Values, is_primary_key
from quartzite.store.db.column_limits import cut, fit_rows, holds, holds_all, too_much_data
from quartzite.store.db.held_rows import RowHeldError
from quartzite.store.db.store import Store
from quartzite_core.dialect.runtime import ErrorKind, RowLock
from quartzite_core.errors import SchemaDriftError
from quartzite_core.util.iterables import group_by

#: The columns that hold what users name. Codes and ids of our own never look alike.
_NAMES = frozenset(
    {"sched_name", "calendar_name", "execution_group", "instance_name", "preferred_node"}
    | {f"{of}_{part}" for of in ("job", "trigger") for part in ("name", "group")}
)
_ROOM_FOR_RECOVERY = 4096

Returned = TypeVar("Returned")
Arguments = ParamSpec("Arguments")


class Aside(Protocol):
    """Runs work in a short transaction of its own, on another connection, and commits it."""

    def __call__(self, work: Callable[["Transaction"], Returned], *, write: bool) -> Returned: ...


class Transaction:
    def __init__(self, store: Store, connection: Connection, settings: Settings, now: int) -> None:
        self.store = store
        self.tables = store.tables
        self._connection = connection
        self.watchdog: Timer | None = None
        self.joined = False
        """The transaction is a caller's."""
        self.aside: Aside | None = None
        """None where the database has no room for a second transaction."""
        self._waits = True
        self.single_statement = False
        """The work is one statement, so it need not restore any setting that it changes."""
        self._locks: set[str] = set()
        self.settings = settings
        self.scheduler = settings.name
        self.now = now
        self.history = settings.history is not None
        self.wake: int | None = None
        """The earliest time at which this transaction has made a trigger due."""
        self.notified = False
        """A statement has told the other nodes of `wake` already."""
        self.events: list[TriggerEvent] = []
        """For the listeners, once the transaction has committed."""
        self.fan_ins: set[str] = set()
        """Those of which this transaction has ended a parent."""

    @property
    def connection(self) -> Connection:
        """Get this anew for each statement, since doing so restarts the statement's timeout."""
        if self.watchdog is not None:
            self.watchdog.restart()
        return self._connection

    def wake_at(self, ticks: int | None) -> None:
        if isinstance(ticks, int) and (self.wake is None or ticks < self.wake):
            self.wake = ticks

    def where(self, table: Table, **equal: Any) -> ColumnElement[bool]:
        """This scheduler's rows with exactly these values, whatever the collation."""
        equal = {"sched_name": self.scheduler, **equal}
        if not self._can_hold(table, equal):
            return table.c.sched_name.is_(None)  # Some databases refuse even the comparison.
        return and_(*(self._same(table, name, value) for name, value in equal.items()))

    def where_name_matches(self, table: Table) -> ColumnElement[bool]:
        """The rows that the collation takes for this scheduler's, as Quartz.NET's queries do."""
        fits = self.name_fits(table)
        return table.c.sched_name == self.scheduler if fits else table.c.sched_name.is_(None)

    def name_fits(self, table: Table) -> bool:
        """If not, the table has no row of this scheduler, and may refuse even a search for one."""
        return self._can_hold(table, {"sched_name": self.scheduler})

    def _same(self, table: Table, name: str, value: Any) -> ColumnElement[bool]:
        column = table.c[name]
        if name in _NAMES:
            return self.store.runtime.equals_exactly(column, value)
        return column == value  # type: ignore[no-any-return]

    def _can_hold(self, table: Table, values: Values) -> bool:
        limits = self.store.checked_limits(table)
        return all(holds(limits[name], values[name]) for name in limits.keys() & values.keys())

    def rows(
        self,
        query: AnySelect,
        lock: RowLock | None = None,
        *,
        most: int | None = None,
        parameters: Values | None = None,
    ) -> Sequence[AnyRow]:
        """Run a query. To limit one that locks, pass `most` instead of adding a LIMIT.

        Pass `parameters`, even if there are none, only with a query that is built once and kept.
        """
        self._serialize_row_locks(lock)
        return self.store.batches.rows(self.connection, query, lock, most, parameters)

    def never_wait(self) -> None:
        """From now on, `fetch` raises `RowHeldError` instead of waiting for a row.

        A node's work goes by this, since a caller may hold a row for as long as it likes. It still
        waits its turn for a job's status, which only nodes lock.
        """
        runtime = self.store.runtime
        self._waits = runtime.embedded or not runtime.skips_locked_rows

    def _serialize_row_locks(self, lock: RowLock | None) -> None:
        """Without SKIP LOCKED, two batches could deadlock, so they take the named lock first."""
        locks = lock in (RowLock.UPDATE, RowLock.SKIP_LOCKED)
        if locks and not self.store.runtime.skips_locked_rows and not self.joined:
            self.lock("TRIGGER_ACCESS")

    @property
    def lock_to_see_commits(self) -> RowLock | None:
        """The lock that a read needs to see every commit, even in a caller's transaction."""
        return (
            RowLock.KEY_SHARE if self.joined and self.store.runtime.callers_use_snapshots else None
        )

    def change(self, statement: Executable) -> int:
        """Run an UPDATE or DELETE, and count its rows."""
        return self.connection.execute(statement).rowcount

    def fetch(
        self,
        table: Table,
        by: KeyColumns,
        keys: Collection[tuple[str, ...]],
        columns: KeyColumns | None = None,
        lock: RowLock | None = None,
        *,
        state: str | None = None,
    ) -> list[AnyRow]:
        """The rows with these keys. `state` narrows a read of triggers that takes no lock."""
        if keys and (limits := self.store.checked_limits(table)):
            for place, name in enumerate(by):
                if name in limits and not holds_all(limits[name], [key[place] for key in keys]):
                    keys = [key for key in keys if holds(limits[name], key[place])]
        if not keys:
            return []
        if lock is RowLock.UPDATE and not self._waits and table is not self.tables.job_status:
            return self._lock_at_once(table, by, keys, columns, RowLock.SKIP_LOCKED)
        self._serialize_row_locks(lock)
        columns = columns or _all_columns(table)
        return self.store.batches.fetch(
            self.connection, table, self.scheduler, by, keys, columns, lock, state
        )

    def _lock_at_once(
        self,
        table: Table,
        by: KeyColumns,
        keys: Collection[tuple[str, ...]],
        columns: KeyColumns | None,
        lock: RowLock,
    ) -> list[AnyRow]:
        rows = self.fetch(table, by, keys, columns, lock)
        has_all = len(rows) == len(keys) and is_primary_key(table, by)
        if not has_all and len(self.fetch(table, by, keys, by)) > len(rows):
            raise RowHeldError(table.name)
        return rows

    def prepare_to_delete(self, table: Table, by: KeyColumns, key: tuple[str, ...]) -> None:
        """Where a locked row may still be shared for a foreign key, see that it is not."""
        if not self._waits and self.store.runtime.shares_locked_rows:
            self._lock_at_once(table, by, [key], by, RowLock.SKIP_SHARED)

    def fetch_committed(
        self,
        table: Table,
        by: KeyColumns,
        keys: Collection[tuple[str, ...]],
        columns: KeyColumns,
        *,
        state: str | None = None,
    ) -> list[AnyRow]:
        """Read rows that this transaction has not written, even if its snapshot is older.

        A locking read would do that too, but would also lock the gaps where others insert.
        """
        if self.aside is None or not keys or not self.lock_to_see_commits:
            return self.fetch(table, by, keys, columns, state=state)
        return self.aside(lambda tx: tx.fetch(table, by, keys, columns, state=state), write=False)

    def insert(self, table: Table, rows: Iterable[Values]) -> None:
        table, rows = self.storable(table, rows)
        for alike in _by_columns(rows):
            self.prepare_insert(table, len(alike))
            self.store.batches.insert(self.connection, table, self.scheduler, alike)

    def prepare_insert(self, table: Table, count: int) -> None:
        self.store.batches.prepare_insert(self.connection, table, count, self._on_own_connection)

    def _on_own_connection(self, work: Callable[[Connection], None]) -> None:
        if self.aside is not None:
            self.aside(lambda tx: work(tx.connection), write=True)

    def insert_if_absent(self, table: Table, row: Values) -> bool:
        table, [row] = self.storable(table, [{"sched_name": self.scheduler, **row}])
        inserted = self.store.runtime.insert_if_absent(self.connection, table, row)
        if not inserted and self.store.runtime.compares_text_loosely:
            self._refuse_lookalike(table, {c.key: row[c.key] for c in table.primary_key})
        return inserted

    def _refuse_lookalike(self, table: Table, key: Values) -> None:
        columns = [table.c[name] for name in key]
        query = select(*columns).where(*(column == key[column.key] for column in columns))
        found = self.rows(query, self.lock_to_see_commits)
        if not found:
            raise StoreError(
                f"Another transaction has just changed the row of {table.name} for "
                f"{', '.join(map(repr, key.values()))}, and this one cannot see it. Run it again.",
                ErrorKind.ABORTED,
            )
        for (name, wanted), stored in zip(key.items(), found[0], strict=True):
            if stored != wanted:
                what = name.replace("sched_", "scheduler ").replace("_", " ")
                raise LookalikeError(
                    f"The {what} {wanted!r} cannot be stored beside {stored!r}: this database's "
                    "collation takes them for one name. Use that spelling, or a name that differs "
                    "in more than letter case, accents or trailing spaces."
                )

    def storable(self, table: Table, rows: Iterable[Values]) -> tuple[Table, Iterable[Values]]:
        """The rows as the live table can hold them. Every write of a column of ours needs this."""
        if absent_from(table):
            table, rows = self._without_absent_columns(table, list(rows))
        if limits := self.store.checked_limits(table):
            rows = fit_rows(table.name, limits, list(rows))
        return table, rows

    def _without_absent_columns(
        self, table: Table, rows: list[Values]
    ) -> tuple[Table, list[Values]]:
        """A node works out again what the other columns hold, but a queue's name would be lost."""
        queues = {row.get("py_queue", DEFAULT_QUEUE) for row in rows} - {DEFAULT_QUEUE}
        if queues and "py_queue" in absent_from(table):
            self.store.look_for_columns(self.connection)
            table = self.store.tables.triggers
            if "py_queue" in absent_from(table):
                raise SchemaDriftError(
                    f"The queue {min(queues)!r} cannot be stored, since {table.name} has no "
                    'column py_queue. Run "alembic upgrade head" or "quartzite db apply".'
                )
        absent = absent_from(table)
        return table, [{name: row[name] for name in row if name not in absent} for row in rows]

    def check_data(self, data: bytes | None) -> None:
        """Refuse a trigger's data unless it leaves room for what a recovery adds to it."""
        triggers = self.tables.triggers
        limit = self.store.checked_limits(triggers).get("job_data")
        if data and limit and len(data) > (most := limit.size - _ROOM_FOR_RECOVERY):
            raise UnstorableError(too_much_data(f"{triggers.name}.job_data", len(data), most))

    def update(self, table: Table, by: KeyColumns, rows: Iterable[Values]) -> None:
        """Set the columns that each row names, and no other. The rows must be locked."""
        table, rows = self.storable(table, rows)
        for alike in _by_columns(rows):
            if len(alike[0]) > len(by):
                self.store.batches.update(self.connection, table, self.scheduler, by, alike)

    def update_if_unchanged(self, table: Table, by: KeyColumns, rows: Collection[Values]) -> None:
        """The same for rows with `WAS` values. If one is stale, the transaction runs again."""
        table, fitted = self.storable(table, rows)
        matched = sum(
            self.store.batches.update(self.connection, table, self.scheduler, by, alike)
            for alike in _by_columns(fitted)
        )
        if matched != len(rows):
            raise StoreError(
                f"Another transaction changed a row of {table.name} that this one had locked. "
                "Check that the database honours row locks.",
                ErrorKind.ABORTED,
            )

    def delete(self, table: Table, by: KeyColumns, keys: Collection[tuple[str, ...]]) -> None:
        """The rows must be locked, or never change."""
        if keys:
            self.store.batches.delete(self.connection, table, self.scheduler, by, keys)

    def lock(self, name: Literal["TRIGGER_ACCESS", "STATE_ACCESS"]) -> None:
        """Take one of the scheduler's two named locks until the transaction ends."""
        if self.store.runtime.embedded or name in self._locks:
            return
        locks, by, fetch = self.tables.locks, ("lock_name",), self.store.batches.fetch
        while not (
            self.name_fits(locks)
            and fetch(self.connection, locks, self.scheduler, by, [(name,)], by, RowLock.UPDATE)
        ):
            self.insert_if_absent(locks, {"lock_name": name})
        self._locks.add(name)

    def server_ticks(self) -> ColumnElement[int]:
        """The database's clock. Check-ins go by it, so the nodes' own clocks need not agree."""
        return self.store.runtime.unix_microseconds() * 10 + UNIX_EPOCH_TICKS

    def server_time(self) -> int:
        [(now,)] = self.rows(_time_query(self))
        return int(now)

    def fit(self, text: str | None, table: str, column: str, units: int) -> str | None:
        """Cut text to Quartz.NET's limit, and to what the live column holds."""
        if not text:
            return None
        limit = self.store.text_limit(table, column)
        return clip(text, units) if limit is None else cut(limit, clip(text, units))


def built_once(
    build: Callable[Concatenate[Transaction, Arguments], Returned],
) -> Callable[Concatenate[Transaction, Arguments], Returned]:
    """Keep the SQL that a function builds from the tables, the scheduler's name and its arguments.

    Building a statement and finding its compiled form take longer than running it.
    """

    @wraps(build)
    def kept(tx: Transaction, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Returned:
        key, limits = (build, tx.scheduler, arguments, *named.items()), tx.store.text_limits
        found: tuple[object, object, Returned] | None = tx.store.statements.get(key)
        # A look at the catalog may change the tables, or which names their columns can hold.
        if found is None or found[0] is not tx.tables or found[1] is not limits:
            found = tx.store.statements[key] = (tx.tables, limits, build(tx, *arguments, **named))
        return found[2]

    return kept


@built_once
def _time_query(tx: Transaction) -> AnySelect:
    return select(tx.server_ticks())


def _by_columns(rows: Iterable[Values]) -> Iterable[list[Values]]:
    """One statement can write only rows that name the same columns."""
    return group_by(rows, tuple).values()


@lru_cache(256)
def _all_columns(table: Table) -> KeyColumns:
    return tuple(table.c.keys())
