"""Changes to a connection's settings that last only for a block.

Even a connection that we open and close needs this. An engine's creator may borrow it from another
pool, and closing it then hands it to the application.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import sqlalchemy as sa

from quartzite_core.database.connections import execute


class SessionSettings(ExitStack):
    """Changes a session's settings, and restores them on exit, the last one first."""

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__()
        self._connection = connection

    def set(self, attribute: str, value: object) -> None:
        """Set an attribute of the driver's connection."""
        pooled = self._connection.connection
        driver = pooled.dbapi_connection
        if not hasattr(driver, attribute):  # The adapter of an async driver has only a few.
            driver = pooled.driver_connection
        if (previous := getattr(driver, attribute)) != value:
            setattr(driver, attribute, value)
            self.callback(self._restore, partial(setattr, driver, attribute, previous))

    def execute(self, change: str, restore: str) -> None:
        """Run `change` now and `restore` on exit. Neither may be undone by a rollback."""
        execute(self._connection, change)
        self.callback(self._restore, partial(self._send, restore))

    def _send(self, sql: str) -> None:
        """Run SQL on the driver directly, because SQLAlchemy would begin another transaction."""
        with closing(self._connection.connection.cursor()) as cursor:
            cursor.execute(sql)

    def _restore(self, restore: Callable[[], None]) -> None:
        """The work has ended, so a failure only discards the connection."""
        if not self._connection.invalidated:
            try:
                restore()
            except self._connection.dialect.loaded_dbapi.Error:
                self._connection.invalidate()
