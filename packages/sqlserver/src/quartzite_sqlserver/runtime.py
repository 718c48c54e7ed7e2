"""SQL Server at run time: table hints, transactions with timeouts, and error numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, PendingRollbackError

from quartzite_core.dialect.driver_fallbacks import (
    cancel_in_background,
    insert_unless_duplicate,
    is_referred_to,
    search_then_lock,
    table_of,
)
from quartzite_core.dialect.runtime import (
    AnySelect,
    ErrorKind,
    KeyedStatement,
    RowLock,
    Runtime,
    TransactionOptions,
)
from quartzite_sqlserver.driver import (
    DEADLOCK_VICTIM,
    LOCK_TIMEOUT,
    atomically,
    autocommits,
    error_number,
    is_freetds,
    run_batch,
    sql_state,
)
from quartzite_sqlserver.renderer import ShortText

_HINTS = {
    RowLock.UPDATE: "UPDLOCK, ROWLOCK",
    RowLock.SKIP_LOCKED: "UPDLOCK, ROWLOCK, READPAST",
    RowLock.KEY_SHARE: "REPEATABLEREAD, ROWLOCK",
    # READPAST needs a locking read, and under READ_COMMITTED_SNAPSHOT a plain read takes no locks.
    RowLock.READ_PAST: "READPAST, READCOMMITTEDLOCK",
}

_BINARY = "Latin1_General_BIN2"
_DUPLICATE_KEY = (2601, 2627)
_READ_ONLY = {
    *(652, 3906, 3908),  # a read-only filegroup or database, or one that bypasses recovery
    *(976, 978, 983),  # a replica that is not the primary
}
_UNAVAILABLE = {
    LOCK_TIMEOUT,
    *(701, 802, 1204, 8645, 8651),  # out of memory or of locks
    *(823, 824, 1101, 1105, 9001, 9002),  # I/O, full files, a log that is lost or full
    4221,  # a secondary that is not ready for logins
    *(596, 921, 922, 927, 942, 4060, 6005),  # killed, recovering, not open, shutting down
    *(10928, 10929, 40501, 40544, 40552, 49918, 49919, 49920),  # Azure: busy, full
    *(40143, 40197, 40540, 40613),  # Azure: failing over
}
#: SQLSTATEs: the driver's timeouts, and a cancelled statement.
_TIMED_OUT = ("HYT00", "HYT01", "HY008")

# Bits of @@OPTIONS.
_NOCOUNT = 512
_XACT_ABORT = 16384
#: The other isolation levels, by their numbers in sys.dm_exec_sessions.
_LEVELS = {1: "READ UNCOMMITTED", 3: "REPEATABLE READ", 4: "SERIALIZABLE", 5: "SNAPSHOT"}
_SETTINGS = (
    "SELECT @@LOCK_TIMEOUT, @@OPTIONS, transaction_isolation_level "
    "FROM sys.dm_exec_sessions WHERE session_id = @@SPID"
)
#: Seconds added to the driver's timeout, which loses the connection, so the server's fires first.
_DRIVER_TIMEOUT_MARGIN = 0.5


class _TerminatedText(sa.TypeDecorator[str]):
    """Binds text with a full stop appended, so that comparisons do not ignore trailing spaces."""

    impl = ShortText
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else f"{value}."


class SqlServerRuntime(Runtime):
    compares_text_loosely = True

    def __init__(self) -> None:
        #: The active cursor of each driver connection, by the connection's id.
        self._cursors: dict[int, Any] = {}

    @contextmanager
    def transaction(self, connection: sa.Connection, options: TransactionOptions) -> Iterator[None]:
        driver: Any = connection.connection.driver_connection
        previous = driver.autocommit, driver.timeout
        driver.autocommit = False
        driver.timeout = (
            math.ceil(options.timeout + _DRIVER_TIMEOUT_MARGIN) if options.timeout else 0
        )
        restore: list[str] = []
        uses_freetds = is_freetds(connection)

        def track_cursor(_: sa.Connection, cursor: Any, *statement: Any) -> None:
            self._cursors[id(driver)] = cursor
            # If NVARCHAR(max) is declared, FreeTDS refuses values of more than 4,000 bytes.
            if uses_freetds:
                cursor.setinputsizes(None)

        sa.event.listen(connection, "before_cursor_execute", track_cursor)
        try:
            with atomically(connection):
                _set_up(connection, options, restore)
                yield
        finally:
            sa.event.remove(connection, "before_cursor_execute", track_cursor)
            self._cursors.pop(id(driver), None)
            _restore(connection, restore, *previous)

    def may_have_begun(self, connection: sa.Connection) -> bool:
        return not autocommits(connection)  # The driver tells no more than this.

    def join_transaction(self, connection: sa.Connection) -> bool:
        return not autocommits(connection)

    @contextmanager
    def statement_timeout(self, connection: sa.Connection, timeout: float) -> Iterator[None]:
        wait = f"SET LOCK_TIMEOUT {_milliseconds(timeout)}"
        [(previous,)] = run_batch(connection, f"SELECT @@LOCK_TIMEOUT; {wait}")
        try:
            yield
        finally:
            if not connection.invalidated:
                run_batch(connection, f"SET LOCK_TIMEOUT {previous}")

    def can_use_later_commits(self, connection: sa.Connection) -> bool:
        [(_, _, level)] = run_batch(connection, _SETTINGS)
        return _LEVELS.get(level) not in ("SERIALIZABLE", "SNAPSHOT")

    def database_identity(self, connection: sa.Connection) -> str | None:
        return str(run_batch(connection, "SELECT DB_NAME()")[0][0])

    def schema_of(self, connection: sa.Connection, table: sa.Table) -> str | None:
        return ".".join(map(str, run_batch(connection, "SELECT DB_NAME(), SCHEMA_NAME()")[0]))

    def abort(self, driver_connection: Any) -> None:
        if (cursor := self._cursors.get(id(driver_connection))) is not None:
            cancel_in_background(cursor)

    def classify(self, error: DBAPIError) -> ErrorKind:
        number = error_number(error)
        if number in _READ_ONLY:
            return ErrorKind.READ_ONLY
        if sql_state(error) in _TIMED_OUT or number in _UNAVAILABLE:
            return ErrorKind.UNAVAILABLE
        if error.connection_invalidated or number == DEADLOCK_VICTIM:
            return ErrorKind.ABORTED
        return ErrorKind.UNAVAILABLE if error.statement is None else ErrorKind.REFUSED

    def byte_length(self, binary: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        return sa.func.datalength(binary, type_=sa.BigInteger)

    def unix_microseconds(self) -> sa.ColumnElement[int]:
        return sa.literal_column(
            "DATEDIFF_BIG(MICROSECOND, CAST('19700101' AS DATETIME2), SYSUTCDATETIME())",
            sa.BigInteger,
        )

    def lock_rows(self, query: AnySelect, lock: RowLock) -> AnySelect:
        table = table_of(query)
        if lock is RowLock.KEY_SHARE and is_referred_to(table):
            return query  # A shared lock would hold up the row's updates too.
        return query.with_hint(table, f"WITH ({_HINTS[lock]})", "mssql")

    def read_locked(
        self,
        connection: sa.Connection,
        query: "sa.Select[*tuple[Any, ...]]",
        lock: RowLock,
        *,
        limit: int | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> "Sequence[sa.Row[*tuple[Any, ...]]]":
        if lock is not RowLock.UPDATE or query.get_execution_options().get("by_key"):
            return super().read_locked(connection, query, lock, limit=limit, parameters=parameters)
        # A search with UPDLOCK waits for every locked row that it scans, matching or not.
        return search_then_lock(self, connection, query, limit, parameters)

    def force_primary_key(self, statement: KeyedStatement, table: sa.Table) -> KeyedStatement:
        # The key is the clustered index, so it needs no hint.
        return statement.execution_options(by_key=True)  # type: ignore[return-value]

    def exact_text(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        # Even a binary collation pads the shorter text with spaces.
        terminated = sa.type_coerce(text, sa.Unicode()).concat(
            sa.literal_column("N'.'", sa.Unicode())
        )
        return sa.type_coerce(sa.Grouping(terminated).collate(_BINARY), _TerminatedText())

    def starts_with(self, text: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[bool]:
        units = len(prefix.encode("utf-16-le")) // 2
        # Under this collation LEFT counts UTF-16 code units. An _SC collation would count
        # characters.
        start = sa.func.left(text.collate(_BINARY), sa.literal_column(str(units)))
        return self.exact_text(start) == prefix

    def contains(self, text: sa.ColumnElement[str], part: str) -> sa.ColumnElement[bool]:
        # CHARINDEX is used because it has no wildcards, whereas for LIKE even "[" is one. The
        # collation is binary because the default one gives emoji no weight and cannot find them
        # reliably.
        wanted = sa.func.lower(sa.literal(part, sa.Unicode()))
        return sa.func.charindex(wanted, sa.func.lower(text).collate(_BINARY)) > 0

    def is_in(self, value: sa.ColumnElement[str], choices: Sequence[str]) -> sa.ColumnElement[bool]:
        # Even a short list is sent as literals. A statement takes 2,100 parameters at most, and a
        # claim has one list for each group that it skips.
        return value.in_(
            sa.bindparam(None, list(choices), value.type, expanding=True, literal_execute=True)
        )

    def insert_if_absent(
        self, connection: sa.Connection, table: sa.Table, row: Mapping[str, Any]
    ) -> bool:
        # A duplicate key fails only its statement, unless the caller has XACT_ABORT on.
        [(options,)] = run_batch(connection, "SELECT @@OPTIONS")
        if options & _XACT_ABORT:
            run_batch(connection, "SET XACT_ABORT OFF")
        try:
            return insert_unless_duplicate(
                connection, table, row, lambda error: error_number(error) in _DUPLICATE_KEY
            )
        finally:
            if options & _XACT_ABORT and not connection.invalidated:
                run_batch(connection, "SET XACT_ABORT ON")


def _milliseconds(timeout: float | None) -> int:
    return math.ceil(timeout * 1000) if timeout else -1


def _set_up(connection: sa.Connection, options: TransactionOptions, restore: list[str]) -> None:
    """Change the session's settings, and append to `restore` the SQL that restores each one."""
    wait = _milliseconds(options.timeout)
    [(previous_wait, flags, level)] = run_batch(connection, f"{_SETTINGS}; SET LOCK_TIMEOUT {wait}")
    changes = []
    if previous_wait != wait:
        restore.append(f"SET LOCK_TIMEOUT {previous_wait}")
    if level in _LEVELS:
        changes.append("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        restore.append(f"SET TRANSACTION ISOLATION LEVEL {_LEVELS[level]}")
    if flags & _NOCOUNT:  # The store counts the rows that it changes.
        changes.append("SET NOCOUNT OFF")
        restore.append("SET NOCOUNT ON")
    if changes:
        run_batch(connection, "; ".join(changes))


def _restore(
    connection: sa.Connection, settings: list[str], autocommit: bool, timeout: int
) -> None:
    """Restore the settings. The work has ended, so a failure only discards the connection."""
    if connection.invalidated:
        return
    driver: Any = connection.connection.driver_connection
    try:
        if settings:
            run_batch(connection, "; ".join(settings))
            connection.rollback()
        driver.autocommit, driver.timeout = autocommit, timeout
    except (DBAPIError, PendingRollbackError, connection.dialect.loaded_dbapi.Error):
        connection.invalidate()


runtime = SqlServerRuntime()
