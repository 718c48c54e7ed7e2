"""Begins transactions with our own settings, and patches the gaps in the SQLAlchemy dialect."""

import math
from functools import cache
from typing import Any

import sqlalchemy as sa

from quartzite_core.database.connections import expire_connections
from quartzite_firebird import _compat, errors
from quartzite_firebird.signals import preserve_signal_handlers

_MAX_WAIT_SECONDS = 2**15 - 1


@cache
def _parameters(wait: int, write: bool) -> bytes:
    from firebird.driver import Isolation, TraAccessMode, tpb

    if write:
        return bytes(tpb(Isolation.READ_COMMITTED_RECORD_VERSION, wait))
    # BLOBs are fetched after their rows, and only a snapshot keeps them from garbage collection.
    return bytes(tpb(Isolation.SNAPSHOT, wait, TraAccessMode.READ))


def begin(connection: sa.Connection, wait: float | None, *, write: bool = True) -> None:
    """Begin a transaction that waits `wait` seconds for a lock, READ COMMITTED if it writes.

    By default the driver begins a snapshot transaction, which waits without limit and then fails.
    """
    driver: Any = connection.connection.driver_connection
    seconds = -1 if wait is None else min(math.ceil(wait), _MAX_WAIT_SECONDS)
    try:
        connection.dialect.do_rollback(driver)  # Otherwise the driver commits open work.
        driver.begin(_parameters(seconds, write))
    except connection.dialect.loaded_dbapi.Error as error:
        lost = _is_disconnect(error)
        if lost:
            expire_connections(connection.engine)  # The idle ones have most likely been lost too.
            connection.invalidate(error)
        raise sa.exc.DatabaseError(
            "SET TRANSACTION", None, error, connection_invalidated=lost
        ) from error


def patch_dialect(dialect: Any) -> None:
    """Patch the dialect, which detects no lost connection and calls a missing driver method."""
    dialect.connect = _connect
    dialect.is_disconnect = _is_disconnect
    dialect.do_terminate = dialect.do_close = _compat.close


def _connect(*arguments: Any, **options: Any) -> Any:
    from firebird.driver import connect

    with preserve_signal_handlers():
        return connect(*arguments, **options)


def _is_disconnect(error: BaseException, *context: object) -> bool:
    return bool(errors.codes(error) & errors.DISCONNECTS)
