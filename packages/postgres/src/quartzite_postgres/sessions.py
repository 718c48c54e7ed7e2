"""Transactions under our own control, and descriptions of other sessions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from quartzite_core.database.connections import execute, rolled_back
from quartzite_core.database.session_settings import SessionSettings

#: libpq's PQTRANS_INTRANS and PQTRANS_INERROR.
_IN_TRANSACTION = (2, 3)
# The text of a session's query is left out: it may hold anything, passwords included.
_SESSIONS = """
SELECT pid, usename, application_name, host(client_addr), state,
    extract(epoch FROM clock_timestamp() - xact_start)::int
FROM pg_stat_activity WHERE pid IN ({pids}) ORDER BY xact_start LIMIT 3
"""


def has_unseen_transaction(connection: sa.Connection) -> bool:
    """Whether one was begun without SQLAlchemy, as by a `connect` or `checkout` listener."""
    return not (connection.in_transaction() or connection.invalidated) and _has_begun(connection)


def autocommits(connection: sa.Connection) -> bool:
    """Whether the next statement commits by itself. A BEGIN suspends the driver's autocommit."""
    return is_set_to_autocommit(connection) and not _has_begun(connection)


def is_set_to_autocommit(connection: sa.Connection) -> bool:
    return getattr(connection.connection.dbapi_connection, "autocommit", False)


def _has_begun(connection: sa.Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    if hasattr(driver, "is_in_transaction"):  # asyncpg
        return bool(driver.is_in_transaction())
    return getattr(getattr(driver, "info", None), "transaction_status", None) in _IN_TRANSACTION


@contextmanager
def autocommit(connection: sa.Connection) -> Iterator[None]:
    """Turn on the driver's autocommit on an idle connection, so that we send BEGIN ourselves."""
    with SessionSettings(connection) as session:
        session.set("autocommit", True)
        with rolled_back(connection):
            yield


@contextmanager
def atomically(connection: sa.Connection, begin: str, commit: str, *undo: str) -> Iterator[None]:
    execute(connection, begin)
    try:
        yield
    except BaseException:
        if not connection.invalidated:
            with suppress(sa.exc.DBAPIError):
                for statement in undo:
                    execute(connection, statement)
        raise
    execute(connection, commit)


def time_limits(connection: sa.Connection) -> tuple[str, ...]:
    """Return the names of the settings that end a statement which runs for long."""
    if (connection.dialect.server_version_info or ()) >= (17,):
        return ("statement_timeout", "transaction_timeout")
    return ("statement_timeout",)


def savepoint(connection: sa.Connection) -> AbstractContextManager[None]:
    """Keep an error in the block from ending the transaction that the connection is in."""
    release = "RELEASE SAVEPOINT quartzite"
    undo = ("ROLLBACK TO SAVEPOINT quartzite", release)
    return atomically(connection, "SAVEPOINT quartzite", release, *undo)


def undone(connection: sa.Connection) -> AbstractContextManager[None]:
    """Give up the block's read locks and settings at its end, even in a caller's transaction."""
    if autocommits(connection):
        return atomically(connection, "BEGIN", "ROLLBACK", "ROLLBACK")
    return _undone_in_transaction(connection)


@contextmanager
def _undone_in_transaction(connection: sa.Connection) -> Iterator[None]:
    with savepoint(connection):
        yield
        execute(connection, "ROLLBACK TO SAVEPOINT quartzite")


def describe_sessions(connection: sa.Connection, pids: str) -> str | None:
    """Describe the sessions that the query `pids` selects, oldest transaction first."""
    execute(connection, "SELECT pg_stat_clear_snapshot()")
    described = []
    for pid, user, program, host, state, age in execute(connection, _SESSIONS.format(pids=pids)):
        facts = [user and f"user {user}", program, host and f"from {host}", state]
        facts.append(age is not None and f"transaction open for {age} s")
        described.append(f"process {pid} ({', '.join(filter(None, facts))})")
    return "; ".join(described) or None
