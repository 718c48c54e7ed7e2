"""The migration lock: an application lock, which the server frees when its session ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import sqlalchemy as sa

from quartzite_core.database.connections import unpooled_connection
from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.dialect.backend import Lock
from quartzite_core.errors import ApplyError
from quartzite_sqlserver.driver import autocommits, require_pyodbc, run_batch
from quartzite_sqlserver.renderer import renderer
from quartzite_sqlserver.sessions import CATALOG_WAIT_SECONDS, describe_holders, with_lock_timeout

_BUSY = -1
_REFUSALS = {
    -2: "the request was cancelled",
    -3: "it was chosen as a deadlock victim",
    -999: "the call was not valid",
}
#: sys.dm_tran_locks shows this much of a lock's name.
_VISIBLE_NAME_LENGTH = 32


class ApplicationLock(Lock):
    def __init__(
        self, connection: sa.Connection, name: str, owner: Literal["Session", "Transaction"]
    ) -> None:
        self.connection = connection
        self.name = name
        self.owner = owner
        self.resource = renderer.literal(name)
        self.taken = False

    def try_acquire(self) -> bool:
        # The driver begins a transaction only at the first read of a table, so one is read here.
        request = (
            "DECLARE @result INT = (SELECT schema_id FROM sys.schemas WHERE schema_id = 1);\n"
            f"EXEC @result = sp_getapplock @Resource = {self.resource}, @LockMode = 'Exclusive', "
            f"@LockOwner = '{self.owner}', @LockTimeout = 0;\nSELECT @result"
        )
        [(result,)] = run_batch(self.connection, with_lock_timeout(request, CATALOG_WAIT_SECONDS))
        if result < _BUSY:
            raise ApplyError(
                f"sp_getapplock returned {result} for the migration lock: "
                f"{_REFUSALS.get(result, 'an unknown failure')}. Nothing was changed; apply again."
            )
        self.taken = bool(result != _BUSY)
        return self.taken

    def is_held(self) -> bool:
        query = f"SELECT APPLOCK_MODE('public', {self.resource}, '{self.owner}')"
        try:
            return run_batch(self.connection, query) == [("Exclusive",)]
        except (sa.exc.DBAPIError, sa.exc.PendingRollbackError):
            return False

    def describe_holder(self) -> str | None:
        shown = renderer.literal(f"[{self.name[:_VISIBLE_NAME_LENGTH]}]")
        return describe_holders(
            self.connection,
            f"l.resource_type = 'APPLICATION' AND CHARINDEX({shown}, l.resource_description) > 0",
        )

    def release(self) -> None:
        if self.taken:
            call = f"EXEC sp_releaseapplock @Resource = {self.resource}, @LockOwner = 'Session'"
            run_batch(self.connection, call)


@contextmanager
def application_lock(bind: sa.Engine | sa.Connection, name: str, *, joined: bool) -> Iterator[Lock]:
    require_pyodbc(bind.dialect.driver)
    if joined and isinstance(bind, sa.Connection) and not autocommits(bind):
        yield ApplicationLock(bind, name, "Transaction")
        return
    with unpooled_connection(bind.engine) as connection, SessionSettings(connection) as session:
        session.set("autocommit", True)
        lock = ApplicationLock(connection, name, "Session")
        try:
            yield lock
        finally:
            # Closing is not enough: the ODBC driver manager may keep the session in its own pool.
            with suppress(sa.exc.DBAPIError, sa.exc.PendingRollbackError):
                lock.release()
