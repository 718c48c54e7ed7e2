"""A transaction-level advisory lock: the only kind that holds through a transaction pooler."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from quartzite_core.database.connections import execute, unpooled_connection
from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.dialect.backend import Lock
from quartzite_core.options import DEFAULT_LOCK_NAME
from quartzite_postgres.sessions import autocommits, describe_sessions

#: "QRTZ", the key that Quartz.Weasel locks. Session and transaction locks share their keys.
DEFAULT_KEY = 0x5152545A

# A portal keeps its snapshot until the next statement, and a concurrent index build would wait for
# that snapshot for ever. This statement takes no snapshot, so it is run after each of the lock's
# queries.
_RELEASE_SNAPSHOT = "SET LOCAL idle_in_transaction_session_timeout = 0"
# PostgreSQL 17 added a limit on a transaction's whole length.
_NO_TIME_LIMIT = (
    "SELECT set_config('transaction_timeout', '0', true) "
    "WHERE current_setting('transaction_timeout', true) IS NOT NULL"
)
# With no time limit, the lock of a machine that has vanished would last until the system's own
# keepalive, which takes hours. These have the server notice in two minutes.
_KEEPALIVE = (
    "SELECT set_config('tcp_keepalives_idle', '60', true), "
    "set_config('tcp_keepalives_interval', '10', true), "
    "set_config('tcp_keepalives_count', '6', true)"
)


def lock_key(name: str) -> int:
    if name == DEFAULT_LOCK_NAME:
        return DEFAULT_KEY
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1


class TransactionLock(Lock):
    """A lock in the connection's current transaction, which is released when that ends."""

    def __init__(self, connection: sa.Connection, key: int) -> None:
        self.connection = connection
        self.key = key
        self.holders = (
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
            f"AND classid = {key >> 32} AND objid = {key & 0xFFFFFFFF} "
            "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )

    def select_bool(self, expression: str) -> bool:
        return bool(execute(self.connection, f"SELECT {expression}").scalar_one())

    def try_acquire(self) -> bool:
        return self.select_bool(f"pg_try_advisory_xact_lock({self.key})")

    def is_held(self) -> bool:
        try:
            return self.select_bool(f"pg_backend_pid() IN ({self.holders})")
        except (sa.exc.DBAPIError, sa.exc.PendingRollbackError):
            return False

    def describe_holder(self) -> str | None:
        return describe_sessions(self.connection, self.holders)


class OwnTransactionLock(TransactionLock):
    """A lock in a transaction of its own, on a connection that does nothing else."""

    def select_bool(self, expression: str) -> bool:
        answer = super().select_bool(expression)
        execute(self.connection, _RELEASE_SNAPSHOT)
        return answer

    def try_acquire(self) -> bool:
        execute(self.connection, "BEGIN ISOLATION LEVEL READ COMMITTED")
        execute(self.connection, _RELEASE_SNAPSHOT)
        if not super().try_acquire():
            execute(self.connection, "ROLLBACK")
            return False
        execute(self.connection, _NO_TIME_LIMIT)
        execute(self.connection, _KEEPALIVE)
        execute(self.connection, _RELEASE_SNAPSHOT)
        return True


@contextmanager
def advisory_lock(bind: sa.Engine | sa.Connection, name: str, *, joined: bool) -> Iterator[Lock]:
    if joined and isinstance(bind, sa.Connection) and not autocommits(bind):
        yield TransactionLock(bind, lock_key(name))
        return
    with unpooled_connection(bind.engine) as connection, SessionSettings(connection) as session:
        session.set("autocommit", True)
        try:
            yield OwnTransactionLock(connection, lock_key(name))
        finally:
            # Closing the connection would release the lock too, but only after we have returned.
            with suppress(sa.exc.DBAPIError, sa.exc.PendingRollbackError):
                execute(connection, "ROLLBACK")
