"""Keeping the last connection at hand between single statements."""

from contextlib import suppress

from sqlalchemy import Connection, Engine

from quartzite_core.database.connections import is_due_for_recycling


class ConnectionCache:
    """Checking a connection out and in takes a tenth of a single enqueue, and this skips that.

    A statement that stays on one connection is also planned only once. The cache is used only on a
    pool of our own, never on an application's.
    """

    def __init__(self, *, lends_one: bool) -> None:
        """With `lends_one`, no other connection is kept while the last one is still in use."""
        self._lends_one = lends_one
        self._own: Connection | None = None
        self._kept: list[Connection] = []
        self._inherited: list[Connection] = []

    def take(self, engine: Engine) -> Connection | None:
        try:
            kept = self._kept.pop()
        except IndexError:
            return None
        if kept.engine is engine and not is_due_for_recycling(kept):
            return kept
        kept.close()  # It is too old, or was another store's on the same pool.
        return None

    def keep(self, connection: Connection) -> None:
        own = self._own
        another_is_out = own is not None and own is not connection and not own.closed
        if self._kept or another_is_out or connection.in_transaction():
            connection.close()
        else:
            if self._lends_one:
                self._own = connection
            self._kept.append(connection)

    def close(self) -> None:
        with suppress(IndexError):  # Another thread may be taking one meanwhile.
            while True:
                self._kept.pop().close()

    def forked(self) -> None:
        """Keep the parent's connection unused. Closing it would take a lock of its pool."""
        self._inherited += filter(None, (*self._kept, self._own))
        self._kept, self._own = [], None
