"""The migration lock: GET_LOCK on a connection of its own. Lock names are server-wide."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from quartzite_core.database.connections import execute, unpooled_connection
from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.dialect.backend import Lock
from quartzite_core.errors import ApplyError
from quartzite_mysql.renderer import renderer

#: The largest value that a server on Windows accepts, about 24 days.
_MAX_IDLE_SECONDS = 2_147_483
_SETTINGS = "SET autocommit = {:d}, wait_timeout = {:d}"


class NamedLock(Lock):
    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.connection = connection
        self.name = renderer.literal(name)

    def try_acquire(self) -> bool:
        answer = execute(self.connection, f"SELECT GET_LOCK({self.name}, 0)").scalar_one()
        if answer is None:
            raise ApplyError(
                f"The server failed to give the migration lock: GET_LOCK({self.name}) returned "
                "NULL, as it does when a statement is killed. Nothing was changed. Apply again."
            )
        return bool(answer == 1)

    def is_held(self) -> bool:
        try:
            query = f"SELECT IS_USED_LOCK({self.name}) = CONNECTION_ID()"
            return bool(execute(self.connection, query).scalar_one())
        except (sa.exc.DBAPIError, sa.exc.PendingRollbackError):
            return False

    def describe_holder(self) -> str | None:
        process = execute(self.connection, f"SELECT IS_USED_LOCK({self.name})").scalar_one()
        if process is None:
            return None
        # Another user's sessions are listed only for those with the PROCESS privilege.
        query = f"SELECT USER, HOST, DB FROM information_schema.PROCESSLIST WHERE ID = {process:d}"
        seen = execute(self.connection, query).first()
        facts = " (user {}, from {}, in database {})".format(*seen) if seen else ""
        return f"process {process}{facts}"


@contextmanager
def named_lock(engine: sa.Engine, name: str) -> Iterator[Lock]:
    with unpooled_connection(engine) as connection, SessionSettings(connection) as session:
        before = execute(connection, "SELECT @@autocommit, @@wait_timeout").one()
        # The connection is idle for as long as the longest change takes.
        session.execute(_SETTINGS.format(1, _MAX_IDLE_SECONDS), _SETTINGS.format(*before))
        lock = NamedLock(connection, name)
        try:
            yield lock
        finally:
            # Closing the connection would release the lock too, but only after we have returned.
            with suppress(sa.exc.DBAPIError, sa.exc.PendingRollbackError):
                execute(connection, f"SELECT RELEASE_LOCK({lock.name})")
