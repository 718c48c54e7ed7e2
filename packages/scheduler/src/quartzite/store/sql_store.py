"""The store that an application makes: the portable one, with its database's own parts."""

from datetime import timedelta

from sqlalchemy import URL

from quartzite.model.settings import Duration
from quartzite.schema import DEFAULT_PREFIX
from quartzite.schema.installation import Source
from quartzite.store.backends import backend_for
from quartzite.store.db.store import Store


class SqlStore(Store):
    """Quartz.NET's tables in a database given by a URL or an engine. Creating one does not connect.

    For an `AsyncEngine`, the store opens synchronous connections with the same settings.

    `command_timeout` bounds every statement, waiting for locks included; 0 lifts the bound.
    """

    def __init__(
        self,
        database: Source,
        *,
        schema: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        command_timeout: Duration = timedelta(seconds=30),
    ) -> None:
        super().__init__(database, schema, prefix, command_timeout)
        place = {"schema": schema, "prefix": prefix, "command_timeout": command_timeout}
        by_url = isinstance(database, str | URL) and not self.in_memory
        self.arguments = {"database": database, **place} if by_url else None
        """With these, another process can make the same store."""
        backend = backend_for(self.dialect.name)
        self.queue_class = backend.queue
        self.batches = backend.batches(self.runtime)
        self.write_lock = self.pools.write_lock(backend.write_lock)
