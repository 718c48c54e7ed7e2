"""SQLite at run time: one transaction writes at a time, and the others wait."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    Float,
    Table,
    cast,
    func,
    literal_column,
)
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DBAPIError

from quartzite_core.dialect.runtime import ErrorKind, Runtime, TransactionOptions
from quartzite_sqlite.transactions import autocommit_setting

# Primary result codes: BUSY, LOCKED, NOMEM, INTERRUPT, IOERR, FULL, CANTOPEN, PROTOCOL.
_UNAVAILABLE = frozenset({5, 6, 7, 9, 10, 13, 14, 15})
_READ_ONLY = 8
_BUSY = 5
_BETWEEN_TRIES = 0.002
_MAX_WAIT_MS = 2**31 - 1


@lru_cache(256)
def _insert_if_absent(table: Table) -> Executable:
    return insert(table).on_conflict_do_nothing(index_elements=table.primary_key.columns)


def _take_write_lock(connection: Connection, raw: Any, milliseconds: int) -> None:
    """Try every few milliseconds. SQLite's own waits grow to 100, and miss a busy writer's gaps."""
    deadline = time.monotonic() + milliseconds / 1000
    raw.execute("PRAGMA busy_timeout = 0")
    while True:
        try:
            raw.execute("BEGIN IMMEDIATE")
            return
        except connection.dialect.loaded_dbapi.Error as error:
            if getattr(error, "sqlite_errorcode", 0) != _BUSY or time.monotonic() > deadline:
                break
        time.sleep(_BETWEEN_TRIES)
    raw.execute(f"PRAGMA busy_timeout = {max(0, int((deadline - time.monotonic()) * 1000))}")
    connection.exec_driver_sql("BEGIN IMMEDIATE")  # If it fails again, the error is SQLAlchemy's.


class SqliteRuntime(Runtime):
    embedded = True

    @contextmanager
    def transaction(self, connection: Connection, options: TransactionOptions) -> Iterator[None]:
        raw: Any = connection.connection.driver_connection
        [(previous_wait,)] = raw.execute("PRAGMA busy_timeout").fetchall()
        wait = math.ceil(options.timeout * 1000) if options.timeout else _MAX_WAIT_MS
        raw.execute(f"PRAGMA busy_timeout = {wait}")  # The engine may begin by taking the lock.
        try:
            with connection.begin():
                # A deferred transaction that reads first and then meets another writer fails at
                # once, without waiting. The engine or the driver may already have begun one.
                if raw.in_transaction:
                    connection.exec_driver_sql("ROLLBACK")
                if options.write:
                    _take_write_lock(connection, raw, wait)
                    raw.execute(f"PRAGMA busy_timeout = {wait}")
                else:
                    connection.exec_driver_sql("BEGIN")
                yield
                if getattr(raw, "autocommit", None) is True:  # the driver then ignores commit()
                    connection.exec_driver_sql("COMMIT")
        finally:
            if not connection.invalidated:
                if raw.in_transaction and getattr(raw, "autocommit", None) is not False:
                    raw.execute("ROLLBACK")
                raw.execute(f"PRAGMA busy_timeout = {previous_wait}")

    def join_transaction(self, connection: Connection) -> bool:
        raw: Any = connection.connection.driver_connection
        if not connection.in_transaction():
            connection.begin()
        if raw.in_transaction:
            return True
        if raw.isolation_level is None or autocommit_setting(connection.engine, raw) is True:
            return False
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return True

    def database_identity(self, connection: Connection) -> str | None:
        file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
        return os.path.realpath(file) if file else f"memory {id(connection.engine.pool):x}"

    def abort(self, driver_connection: Any) -> None:
        driver_connection.interrupt()

    def classify(self, error: DBAPIError) -> ErrorKind:
        if error.connection_invalidated:
            return ErrorKind.ABORTED
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        if primary_code == _READ_ONLY:
            return ErrorKind.READ_ONLY
        return ErrorKind.UNAVAILABLE if primary_code in _UNAVAILABLE else ErrorKind.REFUSED

    def byte_length(self, binary: ColumnElement[Any]) -> ColumnElement[int]:
        return func.length(binary, type_=BigInteger)

    def unix_microseconds(self) -> ColumnElement[int]:
        milliseconds = literal_column("ROUND((julianday('now') - 2440587.5) * 86400000)", Float)
        return cast(milliseconds, BigInteger) * 1000

    def insert_if_absent(
        self, connection: Connection, table: Table, row: Mapping[str, Any]
    ) -> bool:
        return connection.execute(_insert_if_absent(table), row).rowcount == 1


runtime = SqliteRuntime()
