"""MySQL and MariaDB at run time: transactions with timeouts, row locks and exact comparison.

Our transactions are READ COMMITTED, but a caller's is usually REPEATABLE READ. There a locking read
of fired rows would lock gaps and so hold up claims, which is why an enqueue reads those rows on a
second connection. Settings such as sql_mode, sql_safe_updates and time_zone must not matter.
"""

import math
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import Insert, insert
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.dialect.driver_fallbacks import search_then_lock
from quartzite_core.dialect.runtime import (
    AnySelect,
    ErrorKind,
    KeyedStatement,
    RowLock,
    Runtime,
    TransactionOptions,
)
from quartzite_mysql import _compat, errors

_MAX_WAIT_SECONDS = 2_147_483
_SETTINGS = "quartzite.settings"
_FORCE_KEY = "FORCE INDEX (PRIMARY)"
#: The bits of the last-insert id by which `_insert_if_absent` reports which key it conflicted with.
#: The lower bits keep the id that the session had.
_PRIMARY_KEY_CONFLICT, _OTHER_KEY_CONFLICT = 2**62, 2**61
_FORMER_ID = _OTHER_KEY_CONFLICT - 1


def _values(options: TransactionOptions, mariadb: bool, idle: str) -> dict[str, float]:
    """The session's settings. `idle` names the one that ends a silent client's session."""

    def whole_seconds(seconds: float | None) -> int:
        return min(math.ceil(seconds or _MAX_WAIT_SECONDS), _MAX_WAIT_SECONDS)

    values: dict[str, float] = dict.fromkeys(
        ["innodb_lock_wait_timeout", "lock_wait_timeout"], whole_seconds(options.timeout)
    )
    values["sql_safe_updates"] = 0  # It refuses a DELETE that is joined to a list of keys.
    if mariadb:
        values["max_statement_time"] = options.timeout or 0
    else:
        values["max_execution_time"] = math.ceil((options.timeout or 0) * 1000)
    if options.idle_timeout:
        values[idle] = whole_seconds(options.idle_timeout)
    return values


@cache
def _lasting_settings(options: TransactionOptions) -> str:
    """MariaDB can time out idle transactions alone, so our own sessions keep their settings."""
    idle = "idle_transaction_timeout"
    values = {idle: 0, **_values(options, True, idle)}
    return f"SET {', '.join(f'{name} = {value}' for name, value in values.items())}"


@cache
def _settings(options: TransactionOptions, mariadb: bool) -> tuple[str, str]:
    """Return a statement that changes the session's settings, and one that restores them."""
    values = _values(options, mariadb, "wait_timeout")
    change = (f"@quartzite_{name} = @@{name}, {name} = {value}" for name, value in values.items())
    restore = (f"{name} = @quartzite_{name}" for name in values)
    return f"SET {', '.join(change)}", f"SET {', '.join(restore)}"


class _Unicode(FunctionElement[str]):
    type = sa.String()
    inherit_cache = True


@compiles(_Unicode)
def _convert(element: _Unicode, compiler: SQLCompiler, **options: Any) -> str:
    return f"CONVERT({compiler.process(element.clauses, **options)} USING utf8mb4)"


class _DeleteByKey(sa.Delete):
    inherit_cache = True


@compiles(_DeleteByKey)
def _delete_by_key(element: _DeleteByKey, compiler: SQLCompiler, **options: Any) -> str:
    # Only the multiple-table form of DELETE accepts an index hint.
    sql: str = compiler.visit_delete(element, **options)  # type: ignore[no-untyped-call]
    table = compiler.preparer.format_table(element.table)
    return sql.replace(f"FROM {table}", f"{table} FROM {table} {_FORCE_KEY}", 1)


@lru_cache(256)
def _insert_if_absent(table: sa.Table) -> Insert:
    # A plain insert that fails takes a shared lock on the existing row, and two transactions that
    # then lock it for update deadlock. An upsert avoids that. Its outcome is reported through
    # LAST_INSERT_ID, because SQLAlchemy makes the row count mean rows found rather than changed.
    first = next(iter(table.primary_key))
    statement = insert(table)
    same_key = sa.and_(*(column == statement.inserted[column.key] for column in table.primary_key))
    reports = (
        sa.literal_column(f"(LAST_INSERT_ID() & {_FORMER_ID}) | {bit}", sa.BigInteger)
        for bit in (_PRIMARY_KEY_CONFLICT, _OTHER_KEY_CONFLICT)
    )
    report = sa.func.if_(same_key, *reports)
    unchanged = sa.func.if_(sa.func.last_insert_id(report), first, first)
    return statement.on_duplicate_key_update({first.key: unchanged})


class MySqlRuntime(Runtime):
    compares_text_loosely = True
    has_whole_second_timeouts = True
    callers_use_snapshots = True

    def prepare_session(self, driver_connection: Any, info: dict[Any, Any]) -> None:
        info[_SETTINGS] = None

    @contextmanager
    def transaction(self, connection: sa.Connection, options: TransactionOptions) -> Iterator[None]:
        mariadb, info = getattr(connection.dialect, "is_mariadb", False), connection.info
        if mariadb and _SETTINGS in info:
            with connection.begin():
                if info[_SETTINGS] is None:
                    connection.exec_driver_sql(
                        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
                    )
                if info[_SETTINGS] != (settings := _lasting_settings(options)):
                    connection.exec_driver_sql(settings)
                    info[_SETTINGS] = settings
                connection.exec_driver_sql("START TRANSACTION")
                yield
            return
        with SessionSettings(connection) as session, connection.begin():
            session.execute(*_settings(options, mariadb))
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.exec_driver_sql("START TRANSACTION")
            yield

    def database_identity(self, connection: sa.Connection) -> str | None:
        name: str | None = connection.exec_driver_sql("SELECT DATABASE()").scalar_one()
        return name

    def join_transaction(self, connection: sa.Connection) -> bool:
        driver: Any = connection.connection.driver_connection
        if hasattr(driver, "get_autocommit") and not driver.get_autocommit():
            return True
        # Not every driver reports autocommit, or a START TRANSACTION that overrides it. A savepoint
        # survives only inside a transaction, so one is used as a probe.
        connection.exec_driver_sql("SAVEPOINT quartzite_probe")
        try:
            connection.exec_driver_sql("RELEASE SAVEPOINT quartzite_probe")
        except sa.exc.DBAPIError as error:
            if errors.number(error) != errors.NO_SUCH_SAVEPOINT:
                raise
            return False
        return True

    def abort(self, driver_connection: Any) -> None:
        if (driver_socket := _compat.socket_of(driver_connection)) is not None:
            with (
                suppress(OSError),
                socket.socket(fileno=socket.dup(driver_socket.fileno())) as duplicate,
            ):
                duplicate.shutdown(socket.SHUT_RDWR)

    def classify(self, error: sa.exc.DBAPIError) -> ErrorKind:
        number = errors.number(error)
        if error.connection_invalidated or number in errors.ABORTED:
            return ErrorKind.ABORTED
        if number in errors.READ_ONLY:
            return ErrorKind.READ_ONLY
        if number in errors.UNAVAILABLE or error.statement is None:
            return ErrorKind.UNAVAILABLE
        return ErrorKind.REFUSED

    def unix_microseconds(self) -> sa.ColumnElement[int]:
        return sa.literal_column(
            "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))", sa.BigInteger
        )

    def lock_rows(self, query: AnySelect, lock: RowLock) -> AnySelect:
        if lock is RowLock.READ_PAST:
            return query
        skips = lock is RowLock.SKIP_LOCKED
        return query.with_for_update(read=lock is RowLock.KEY_SHARE, skip_locked=skips)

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
        # A locking search would wait for every row that it scans, even a row that does not match
        # and that a caller has only just inserted.
        return search_then_lock(self, connection, query, limit, parameters)

    def force_primary_key(self, statement: KeyedStatement, table: sa.Table) -> KeyedStatement:
        # InnoDB waits for each locked row that it scans, and it would scan all of a small table.
        forced: Any
        if isinstance(statement, sa.Select):
            forced = statement.with_hint(table, _FORCE_KEY).execution_options(by_key=True)
        else:
            forced = _DeleteByKey(table).where(statement.whereclause)  # type: ignore[arg-type]
        return forced  # type: ignore[no-any-return]

    def exact_text(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.type_coerce(sa.cast(_Unicode(text), sa.BINARY), sa.String)

    def contains(self, text: sa.ColumnElement[Any], part: str) -> sa.ColumnElement[bool]:
        return super().contains(_Unicode(text), part)

    def insert_if_absent(
        self, connection: sa.Connection, table: sa.Table, row: Mapping[str, Any]
    ) -> bool:
        reported = connection.execute(_insert_if_absent(table), row).lastrowid
        if reported > _FORMER_ID and _SETTINGS not in connection.info:
            connection.exec_driver_sql(f"DO LAST_INSERT_ID({reported & _FORMER_ID})")
        if reported & _OTHER_KEY_CONFLICT:
            # The conflict is in a unique index that the user added. A plain insert raises it.
            connection.execute(table.insert(), row)
        return not reported & _PRIMARY_KEY_CONFLICT


runtime = MySqlRuntime()
