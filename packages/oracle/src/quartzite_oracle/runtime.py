"""Oracle at run time: rows locked as they are fetched, call timeouts and error codes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from quartzite_core.database.connections import execute
from quartzite_core.database.session_settings import SessionSettings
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
    RowLock,
    Runtime,
    TransactionOptions,
)
from quartzite_core.util.iterables import batched
from quartzite_oracle.errors import CALL_TIMEOUT, error_code

_DUPLICATE_KEY = "ORA-00001"
_ABORTED = {
    "ORA-00060",  # deadlock
    "ORA-02291",  # the parent row was deleted after it was read; see _lock_against_delete
    "ORA-08177",  # cannot serialize
    *("ORA-25401", "ORA-25402", "ORA-25408"),  # the session failed over
}
_READ_ONLY = {
    *("ORA-16000", "ORA-16224"),  # a physical standby or read-only database; a logical standby
    *("ORA-00372", "ORA-01456", "ORA-28193"),  # a read-only file, transaction or session
}
_UNAVAILABLE = {
    *(CALL_TIMEOUT, "ORA-01013", "ORA-00054", "ORA-04021", "ORA-30006"),  # timed out, cancelled
    *("ORA-00018", "ORA-00020", "ORA-04030", "ORA-04031"),  # out of sessions or memory
    *("ORA-00257", "ORA-01536", "ORA-01652", "ORA-01653", "ORA-01654"),  # out of space
    *("ORA-01658", "ORA-01691", "ORA-30036", "ORA-01555"),  # the same, and out of undo
    *("ORA-01683", "ORA-01688", "ORA-01692", "ORA-03233"),  # the same, in a partition
    *("ORA-01680", "ORA-01950"),  # the same, for a LOB, and no quota at all
    *("ORA-01033", "ORA-01034", "ORA-01090", "ORA-01109"),  # not open
    *("ORA-00376", "ORA-01115"),  # a file cannot be read
    *("ORA-12571", "ORA-25403"),  # connections lost that the driver does not count as dead
}
#: Before 23ai, a longer IN list fails with ORA-01795.
_MAX_IN_LIST = 1000
_GET_SORT_ORDER = "SELECT SYS_CONTEXT('USERENV', 'NLS_SORT') FROM dual"
_SET_SORT_ORDER = "ALTER SESSION SET NLS_SORT = '{}'"
_UTC = "SYS_EXTRACT_UTC(SYSTIMESTAMP)"


class OracleRuntime(Runtime):
    @contextmanager
    def transaction(self, connection: sa.Connection, options: TransactionOptions) -> Iterator[None]:
        with SessionSettings(connection) as session:
            session.set("autocommit", False)
            session.set("call_timeout", math.ceil((options.timeout or 0) * 1000))
            with connection.begin():
                # This applies to this transaction only, and overrides the session's isolation
                # level.
                execute(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                _sort_by_bytes(connection, session)
                yield

    @contextmanager
    def statement_timeout(self, connection: sa.Connection, timeout: float) -> Iterator[None]:
        with SessionSettings(connection) as session:
            session.set("call_timeout", math.ceil(timeout * 1000))
            _sort_by_bytes(connection, session)
            yield

    def database_identity(self, connection: sa.Connection) -> str | None:
        query = "SELECT SYS_CONTEXT('USERENV', 'DB_NAME') FROM dual"
        return str(execute(connection, query).scalar_one())

    def schema_of(self, connection: sa.Connection, table: sa.Table) -> str | None:
        query = "SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual"
        return str(execute(connection, query).scalar_one())

    def may_have_begun(self, connection: sa.Connection) -> bool:
        return self.join_transaction(connection)  # Not every version of the driver tells.

    def join_transaction(self, connection: sa.Connection) -> bool:
        driver: Any = connection.connection.driver_connection
        return not driver.autocommit

    def abort(self, driver_connection: Any) -> None:
        # In thick mode, cancelling blocks until the server answers.
        cancel_in_background(driver_connection)

    def classify(self, error: DBAPIError) -> ErrorKind:
        code = error_code(error)
        # The code may stand on a later line, under ORA-00604 for the server's own SQL.
        if any(line[:9] in _READ_ONLY for line in (code, *str(error.orig).splitlines())):
            return ErrorKind.READ_ONLY
        if code in _UNAVAILABLE:
            return ErrorKind.UNAVAILABLE
        if error.connection_invalidated or code in _ABORTED:
            return ErrorKind.ABORTED
        return ErrorKind.UNAVAILABLE if error.statement is None else ErrorKind.REFUSED

    def byte_length(self, binary: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        return sa.func.length(binary, type_=sa.BigInteger)

    def unix_microseconds(self) -> sa.ColumnElement[int]:
        # SSSSS is the seconds since midnight, and FF6 their first six decimals.
        days = f"(TRUNC({_UTC}) - DATE '1970-01-01')"
        since_midnight = f"TO_NUMBER(TO_CHAR({_UTC}, 'SSSSSFF6'))"
        # The text is wrapped in a function, or SQLAlchemy would name nearby parameters after all of
        # it.
        total = sa.literal_column(f"{days} * 86400000000 + {since_midnight}", sa.BigInteger)
        return sa.func.floor(total, type_=sa.BigInteger)

    def lock_rows(self, query: AnySelect, lock: RowLock) -> AnySelect:
        if lock in (RowLock.KEY_SHARE, RowLock.READ_PAST):
            return query
        return query.with_for_update(skip_locked=lock is RowLock.SKIP_LOCKED)

    def read_locked(
        self,
        connection: sa.Connection,
        query: AnySelect,
        lock: RowLock,
        *,
        limit: int | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> "Sequence[sa.Row[*tuple[Any, ...]]]":
        if lock is RowLock.KEY_SHARE:
            _lock_against_delete(connection, query)
        if lock is RowLock.UPDATE and limit is not None:
            # A plain FOR UPDATE locks every matching row at once, however few are fetched.
            return search_then_lock(self, connection, query, limit, parameters)
        locking = self.lock_rows(query, lock)
        if limit is None or locking is query:
            return connection.execute(locking.limit(limit), parameters).all()
        # FOR UPDATE cannot be combined with FETCH FIRST, and a ROWNUM filter would count rows that
        # are then skipped. SKIP LOCKED locks each row as it is fetched, so we limit the fetch
        # instead.

        def limit_fetch_size(_: sa.Connection, cursor: Any, *statement: Any) -> None:
            cursor.prefetchrows = cursor.arraysize = limit

        sa.event.listen(connection, "before_cursor_execute", limit_fetch_size)
        try:
            with closing(connection.execute(locking, parameters)) as result:
                return result.fetchmany(limit)
        finally:
            sa.event.remove(connection, "before_cursor_execute", limit_fetch_size)

    def starts_with(self, text: sa.ColumnElement[Any], prefix: str) -> sa.ColumnElement[bool]:
        # Oracle treats an empty string as NULL, which equals nothing.
        return super().starts_with(text, prefix) if prefix else text.is_not(None)

    def is_in(self, value: sa.ColumnElement[str], choices: Sequence[str]) -> sa.ColumnElement[bool]:
        return sa.or_(*map(value.in_, list(batched(choices, _MAX_IN_LIST)) or [[]]))

    def insert_if_absent(
        self, connection: sa.Connection, table: sa.Table, row: Mapping[str, Any]
    ) -> bool:
        return insert_unless_duplicate(
            connection, table, row, lambda error: error_code(error) == _DUPLICATE_KEY
        )


def _sort_by_bytes(connection: sa.Connection, session: SessionSettings) -> None:
    """Set NLS_SORT to BINARY.

    A linguistic order differs from that of `>`, so paging along an index would skip names. With
    NLS_COMP, a case-insensitive order would also let one name match another's row.
    """
    previous = execute(connection, _GET_SORT_ORDER).scalar_one()
    if previous != "BINARY":
        session.execute(_SET_SORT_ORDER.format("BINARY"), _SET_SORT_ORDER.format(previous))


def _lock_against_delete(connection: sa.Connection, query: AnySelect) -> None:
    """Emulate a shared row lock, which Oracle lacks. FOR UPDATE would serialize the readers.

    A row that a foreign key refers to is protected by the child row that is inserted next. Any
    other table is locked in share mode, which blocks only the sessions that change it.
    """
    table = table_of(query)
    if not is_referred_to(table):
        name = connection.dialect.identifier_preparer.format_table(table)
        execute(connection, f"LOCK TABLE {name} IN SHARE MODE")


runtime = OracleRuntime()
