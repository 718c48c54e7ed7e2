"""The engines, connections and column limits of the database that holds a scheduler's tables."""

import hashlib
from collections.abc import Mapping
from functools import cache, cached_property

from sqlalchemy import Connection, Engine, Pool, Table, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import SingletonThreadPool, StaticPool

import quartzite_core as core
from quartzite.model.settings import Duration
from quartzite.process.forks import after_fork
from quartzite.rules import parse_duration
from quartzite.schema import Installation
from quartzite.schema.installation import Parts, Source
from quartzite.schema.source import SOURCE
from quartzite.store.db.addresses import Address
from quartzite.store.db.batches import Batches
from quartzite.store.db.pools import pools_of, shared_engine
from quartzite.store.db.write_lock import WriteLock
from quartzite_core import ConfigurationError, Plan, TextLimit
from quartzite_core.database.connections import (
    BUFFERED,
    borrow_connection,
    expire_connections,
    has_set_up_listener,
    require_separate_connections,
    statement_cache,
    unpooled_connection,
)
from quartzite_core.dialect.runtime import runtime_for
from quartzite_core.util.caching import cached_query

_LOCATION = "quartzite.location"
_CACHED_STATEMENTS = 1000
#: A tenant's schema map is for the application's tables. Ours are where the store says.
PLAIN_OPTIONS = {**BUFFERED, "schema_translate_map": None}


@cache
def _channel(scheduler: str) -> str:
    return "quartzite_" + hashlib.sha256(scheduler.encode()).hexdigest()[:16]


class Store(Installation):
    """All of a `SqlStore` that is the same on every database."""

    def __init__(
        self,
        database: Source,
        schema: str | None,
        prefix: str,
        command_timeout: Duration,
    ) -> None:
        super().__init__(database, schema=schema, prefix=prefix)
        pool = self.engine.pool
        if isinstance(pool, StaticPool) or (
            isinstance(pool, SingletonThreadPool) and self.in_memory
        ):
            remedy = (
                'Use a file, named in the URL; or SqlStore("sqlite://"), and its .engine for your '
                "tables."
                if self.in_memory
                else "Leave poolclass out, or pass the store a URL."
            )
            raise ConfigurationError(
                f"An engine with a {type(pool).__name__} cannot be shared with the scheduler's "
                f"threads. {remedy}"
            )
        self.command_timeout = parse_duration(command_timeout, "command_timeout").total_seconds()
        self.runtime = runtime_for(self.dialect.name)
        self.batches = Batches(self.runtime)
        self.write_lock = WriteLock()
        self.pools = pools_of(self.engine)
        self.address = Address.of(self.prefix, self.schema)
        self.statements = statement_cache(_CACHED_STATEMENTS)
        """What `built_once` keeps."""
        self._compiled = statement_cache(_CACHED_STATEMENTS)
        shares = self.runtime.embedded or not self._owns_engine
        self.working_engine = self.engine if shares else self.engine_on(self.pools.named("work"))
        """For the scheduler's operations. An application's engine is used as it is."""
        self.connection_cache = None if shares else self.pools.cache("work")
        self._checked_limits: dict[str, dict[str, TextLimit]] = {}
        self._limits_made_from: object = None
        self.is_a_copy = False
        """This is a forked child's copy of an in-memory store, whose node runs in the parent."""
        after_fork(self)

    def _open_engine(self, database: Source) -> Engine:
        engine = super()._open_engine(database)
        return engine if engine is database else shared_engine(engine, database)

    def _bring_up(self, bind: Engine | Connection, needs: Parts, *, blocking_only: bool) -> Plan:
        if self._owns_engine and not self.in_memory:
            # Another store may have left a connection that the server has closed since, or one to
            # a file that has been replaced.
            expire_connections(self.engine)
        return super()._bring_up(bind, needs, blocking_only=blocking_only)

    def _accept(self, plan: Plan, needs: Parts, *, remember: bool = True) -> None:
        require_separate_connections(self.engine)
        super()._accept(plan, needs, remember=remember)

    @property
    def in_memory(self) -> bool:
        return self.dialect.require_backend().is_in_memory(self.engine)

    def checked_limits(self, table: Table) -> Mapping[str, TextLimit]:
        """The limits to check before the database sees a value. Valid after `ensure_schema`.

        Where columns count characters and names are exact, `check_name` has done enough.
        """
        if self._limits_made_from is not (live := self.text_limits):
            limits = {
                getattr(self.tables, name).name: {
                    column: limit
                    for column in getattr(self.tables, name).c.keys()  # noqa: SIM118
                    if (limit := live[name, column])
                }
                for name in (source.name for source in SOURCE.tables)
            }
            counts_bytes = any(x.counts_bytes for each in limits.values() for x in each.values())
            self._checked_limits = (
                limits if counts_bytes or self.runtime.compares_text_loosely else {}
            )
            self._limits_made_from = live
        return self._checked_limits.get(table.name, {})

    def engine_on(self, pool: Pool) -> Engine:
        """An engine with this store's options, on one of our own pools."""
        # These engines come and go, and each would compile its statements again.
        options = {"compiled_cache": self._compiled, **self.engine.get_execution_options()}
        options.pop("isolation_level", None)  # Each checkout would undo our sessions' own.
        return self.pools.engine_on(pool, options | PLAIN_OPTIONS)

    @cached_property
    def side_engine(self) -> Engine:
        """For work beside a caller's connection, which may be its pool's last."""
        return self.engine_on(self.pools.named("side"))

    def live_connection(self) -> Connection:
        """A connection that has just answered a ping, since we cannot retry a caller's work."""
        connection = self.engine.connect()
        try:
            connection.execute(select(1), execution_options=BUFFERED)
            connection.commit()  # A rollback would undo what the engine's listeners have set.
        except DBAPIError:
            connection.close()  # It died in the pool, which has now dropped its idle ones too.
            connection = self.engine.connect()
            connection.commit()
        return connection

    def check_reaches(self, connection: Connection) -> None:
        """Refuse a connection to another database, where a stored job would never run."""
        if connection.engine.pool is self.engine.pool:
            return
        theirs: str | None = connection.dialect.name
        ours: str | None = self.engine.dialect.name
        if theirs == ours or theirs in self.dialect.schemes:
            theirs = connection.info.get(_LOCATION)
            if theirs is None or theirs != self._location:  # It may have selected ours since.
                theirs = connection.info[_LOCATION] = self.runtime.database_identity(connection)
            ours = theirs and self._location
        if theirs != ours:
            raise ConfigurationError(
                f"The connection is to {theirs}, but the scheduler's store is in {ours}. Pass a "
                "connection to the store's database."
            )

    def check_finds_tables(self, own: Engine) -> None:
        """Refuse an engine on our own pools if it would look for the jobs in another schema."""
        if self.schema or self.runtime.embedded or not has_set_up_listener(self.engine):
            return
        wanted = core.plan(self.engine, self.managed_schema).catalogs[0].schema
        with unpooled_connection(own) as connection:
            found = core.plan(connection, self.managed_schema).catalogs[0].schema
        if found != wanted:
            raise ConfigurationError(
                f"A begin or engine_connect listener moves the engine to the schema {wanted!r}, "
                f"but a node's own connections do not run it, and would look in {found!r}. "
                f"Pass schema={wanted!r} to SqlStore."
            )

    @cached_query
    def _location(self) -> str | None:
        # A pooled connection may have been idle for so long that the server has closed it.
        with (borrow_connection if self.in_memory else unpooled_connection)(
            self.engine
        ) as connection:
            return self.runtime.database_identity(connection)

    def channel(self, scheduler: str) -> str:
        """Where one scheduler's nodes hear of new triggers.

        The schema is left out, since one process may name it and another find it by default.
        """
        return _channel(scheduler)

    def session_owner(self, scheduler: str, node: str) -> str:
        """The name under which a node's peers find its sessions."""
        return repr((self.address.prefix, scheduler, node))

    def close(self) -> None:
        self.pools.close()
        if self.in_memory:
            super().close()
        elif self._owns_engine:
            self.pools.release(self.engine.pool)  # Other stores may be using it.

    def forked(self) -> None:
        self.write_lock.forked()
