"""Firebird at run time: READ COMMITTED, WITH LOCK, exact names, and a clock without a zone."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from quartzite_core.database.connections import call_periodically
from quartzite_core.dialect.driver_fallbacks import is_referred_to, table_of
from quartzite_core.dialect.runtime import (
    AnySelect,
    ErrorKind,
    RowLock,
    Runtime,
    TransactionOptions,
)
from quartzite_core.util.iterables import batched
from quartzite_firebird import _compat, errors, sessions
from quartzite_firebird.renderer import renderer
from quartzite_firebird.values import PassThrough

#: An IN list may have 1,500 values at most.
_MAX_IN_LIST = 1000
_ROW_ADDRESS = sa.literal_column("RDB$DB_KEY", PassThrough()).label("row_address")
_LOCAL_MILLISECONDS = (
    "CAST(DATEDIFF(MILLISECOND, TIMESTAMP '1970-01-01', CAST('NOW' AS TIMESTAMP)) AS BIGINT)"
)
#: Every time zone's offset from UTC is a multiple of this.
_QUARTER_HOUR_MS = 900_000
_PRIMARY_KEY = sa.text(
    "SELECT TRIM(RDB$CONSTRAINT_NAME) FROM RDB$RELATION_CONSTRAINTS "
    "WHERE RDB$RELATION_NAME = :name AND RDB$CONSTRAINT_TYPE = 'PRIMARY KEY'"
)


class _Unicode(FunctionElement[str]):
    type = PassThrough()
    inherit_cache = True


class _Bytes(_Unicode):
    inherit_cache = True


@compiles(_Unicode)
def _as_unicode(element: _Unicode, compiler: SQLCompiler, **options: Any) -> str:
    text = compiler.process(element.clauses, **options)
    return f"CAST({text} AS VARCHAR(1000) CHARACTER SET UTF8)"


@compiles(_Bytes)
def _as_bytes(element: _Bytes, compiler: SQLCompiler, **options: Any) -> str:
    text = _as_unicode(element, compiler, **options)
    return f"CAST({text} AS VARCHAR(1000) CHARACTER SET OCTETS)"


class FirebirdRuntime(Runtime):
    skips_locked_rows = False
    compares_text_loosely = True
    has_whole_second_timeouts = True

    @contextmanager
    def transaction(self, connection: sa.Connection, options: TransactionOptions) -> Iterator[None]:
        began = time.monotonic()
        try:
            with connection.begin():
                sessions.begin(connection, options.timeout, write=options.write)
                yield
        except sa.exc.DBAPIError as error:
            # Firebird reports a lock timeout with the same codes as an update conflict, so the
            # elapsed time tells them apart. The server counts whole clock ticks, so the wait may be
            # up to a second shorter than the timeout.
            timeout = options.timeout
            late = timeout and time.monotonic() - began >= max(timeout - 1, min(timeout, 1))
            if late and errors.codes(error) & errors.CONFLICTS:
                error.orig.gds_codes += (errors.LOCK_TIMEOUT,)  # type: ignore[union-attr]
            raise

    def can_use_later_commits(self, connection: sa.Connection) -> bool:
        driver: Any = connection.connection.driver_connection
        return str(driver.main_transaction.info.isolation.name).startswith("READ_COMMITTED")

    def database_identity(self, connection: sa.Connection) -> str | None:
        driver: Any = connection.connection.driver_connection
        return str(driver.info.name)  # A query would begin the caller's snapshot too early.

    @contextmanager
    def statement_timeout(self, connection: sa.Connection, timeout: float) -> Iterator[None]:
        """Cancel late statements from a timer.

        A transaction's lock timeout is fixed when it begins, and the driver's default is infinite.
        """
        if not timeout:
            yield
            return
        driver, began = connection.connection.driver_connection, time.monotonic()

        def restart(*event: object) -> None:
            nonlocal began
            began = time.monotonic()

        def cancel_if_late() -> None:
            if time.monotonic() > began + timeout:
                _compat.cancel(driver, disconnect=False)

        sa.event.listen(connection, "before_cursor_execute", restart)
        try:
            with call_periodically(connection, timeout / 4, cancel_if_late):
                yield
        finally:
            sa.event.remove(connection, "before_cursor_execute", restart)

    def join_transaction(self, connection: sa.Connection) -> bool:
        return True

    def abort(self, driver_connection: Any) -> None:
        _compat.cancel(driver_connection, disconnect=True)

    def classify(self, error: sa.exc.DBAPIError) -> ErrorKind:
        codes = errors.codes(error)
        if error.connection_invalidated:
            return ErrorKind.ABORTED
        if codes & errors.READ_ONLY:
            return ErrorKind.READ_ONLY
        if codes & errors.UNAVAILABLE:
            return ErrorKind.UNAVAILABLE
        # The row was deleted before its BLOB was fetched. That error has no status code of its own.
        if codes & errors.CONFLICTS or "BLOB not found" in str(error.orig):
            return ErrorKind.ABORTED
        return ErrorKind.UNAVAILABLE if error.statement is None else ErrorKind.REFUSED

    def unix_microseconds(self) -> sa.ColumnElement[int]:
        # Firebird 3 knows only its local time. The client's clock is used only to work out the
        # server's offset from UTC.
        local = sa.literal_column(_LOCAL_MILLISECONDS, sa.BigInteger)
        client_time = sa.bindparam(
            None, callable_=lambda: int(time.time() * 1000), type_=sa.BigInteger
        )
        quarter = sa.literal_column(str(_QUARTER_HOUR_MS), sa.BigInteger)
        zone = sa.cast(
            (local - client_time).self_group().op("/")(sa.literal_column(f"{_QUARTER_HOUR_MS}e0")),
            sa.BigInteger,
        )
        # No zone is further from UTC than 14 hours. Then our clock is wrong, and UTC is a guess.
        is_zone = sa.func.abs(zone) <= sa.literal_column(str(14 * 4))
        zone_or_utc = sa.case((is_zone, zone), else_=sa.literal_column("0", sa.BigInteger))
        # The clock counts milliseconds. Random microseconds are added, because two processes tell
        # their check-ins apart by their times.
        rest = sa.literal_column("CAST(RAND() * 999 AS INTEGER)", sa.BigInteger)
        return (local - zone_or_utc * quarter) * sa.literal_column("1000", sa.BigInteger) + rest

    def lock_rows(self, query: AnySelect, lock: RowLock) -> AnySelect:
        # Firebird has no shared row lock, so we rely on a foreign key where one protects the row.
        if lock is RowLock.READ_PAST or (
            lock is RowLock.KEY_SHARE and is_referred_to(table_of(query))
        ):
            return query
        return query.suffix_with("WITH LOCK")

    def read_locked(
        self,
        connection: sa.Connection,
        query: "sa.Select[*tuple[Any, ...]]",
        lock: RowLock,
        *,
        limit: int | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> "Sequence[sa.Row[*tuple[Any, ...]]]":
        if limit is None or lock is RowLock.READ_PAST:
            return super().read_locked(connection, query, lock, limit=limit, parameters=parameters)
        # A sort carries every column at its full declared width, so only row addresses are sorted.
        first = query.with_only_columns(_ROW_ADDRESS, maintain_column_froms=True).limit(limit)
        addresses = connection.execute(first, parameters).scalars().all()
        locking = self.lock_rows(query, lock)
        return [
            row
            for batch in batched(addresses, _MAX_IN_LIST)
            for row in connection.execute(
                locking.where(_ROW_ADDRESS.element.in_(batch)), parameters
            )
        ]

    def exact_text(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return _Bytes(text)

    def starts_with(self, text: sa.ColumnElement[Any], prefix: str) -> sa.ColumnElement[bool]:
        return self.exact_text(text).bool_op("STARTING WITH")(prefix)

    def contains(self, text: sa.ColumnElement[Any], part: str) -> sa.ColumnElement[bool]:
        return _Unicode(text).bool_op("CONTAINING")(part[:1000])

    def is_in(self, value: sa.ColumnElement[Any], choices: Sequence[str]) -> sa.ColumnElement[bool]:
        return sa.or_(sa.false(), *map(value.in_, batched(choices, _MAX_IN_LIST)))

    def insert_if_absent(
        self, connection: sa.Connection, table: sa.Table, row: Mapping[str, Any]
    ) -> bool:
        try:
            connection.execute(table.insert(), row)
        except sa.exc.DBAPIError as error:  # Only the statement is undone.
            if errors.codes(error) & errors.DUPLICATES:
                key = connection.scalar(_PRIMARY_KEY, {"name": renderer.catalog_name(table.name)})
                if f'"{key}"' in str(error.orig).splitlines()[0]:
                    return False
            raise
        return True


runtime = FirebirdRuntime()
