"""Keeping the last connection at hand between single statements."""

from contextlib import suppress

from sqlalchemy import Connection, Engine


class ConnectionCache:
    """Checking a connection out and in takes a tenth of a single enqueue, and this skips that.

    A statement that stays on one connection is also planned only once. The cache is used only on a
    pool of our own, never on an application's.
    """

    def __init__(self) -> None:
        self._kept: list[Connection] = []
        self._inherited: list[Connection] = []

    def take(self, engine: Engine) -> Connection | None:
        try:
            kept = self._kept.pop()
        except IndexError:
            return None
        if kept.engine is engine:
            return kept
        kept.close()  # It was another store's, on the same pool.
        return None

    def keep(self, connection: Connection) -> None:
        if self._kept or connection.in_transaction():
            connection.close()
        else:
            self._kept.append(connection)

    def close(self) -> None:
        with suppress(IndexError):  # Another thread may be taking one meanwhile.
            while True:
                self._kept.pop().close()

    def forked(self) -> None:
        """Keep the parent's connection unused. Closing it would take a lock of its pool."""
        self._inherited += self._kept
        self._kept = []
