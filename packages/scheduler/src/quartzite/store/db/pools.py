"""The connection pools that a process's stores share, if they have one engine or one URL."""

import math
import os
import threading
import time
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

from sqlalchemy import Engine, Pool, event
from sqlalchemy.engine import Dialect
from sqlalchemy.pool import ConnectionPoolEntry

from quartzite.process.forks import after_fork, notice_fork
from quartzite.store.db.connection_cache import ConnectionCache
from quartzite.store.db.write_lock import WriteLock
from quartzite_core import dialect_of
from quartzite_core.database.async_engines import async_engine_of
from quartzite_core.database.connections import (
    closing_returns,
    expire_connections,
    is_borrowed,
    listeners,
    resize_pool,
)
from quartzite_core.dialect.runtime import runtime_for

OWN_CONNECTION = "quartzite.own"
"""In the `info` of a connection from one of our own pools."""
READ_LIFETIME = 60
"""Seconds for which a connection may serve reads."""
_SECONDS_BETWEEN_RECONNECTS = 10.0


class Pools:
    """Pools of our own beside an engine's, which the application's jobs cannot exhaust."""

    def __init__(self, engine: Engine) -> None:
        self._engine, dialect = engine, dialect_of(engine)
        self._backend, self.runtime = dialect.require_backend(), runtime_for(dialect.name)
        self._in_memory = self._backend.is_in_memory(engine)
        self.generation = 0
        """This grows whenever all connections are to be replaced."""
        self._caches: dict[str, ConnectionCache] = {}
        self._write_locks: dict[type[WriteLock], WriteLock] = {}
        self._reconnected_at = -math.inf
        self._renewed_at = time.monotonic()
        self._named: dict[str, Pool] = {}
        self._engines: list[weakref.ref[Engine]] = []
        after_fork(self)

    def new(self, size: int | None = None) -> Pool:
        """One that connects as the engine does. With `size` it keeps so many, and never waits."""
        if self._in_memory:
            return self._engine.pool
        pool, backend, runtime = self._engine.pool.recreate(), self._backend, self.runtime
        if size is not None:
            resize_pool(pool, size)
        is_reset = bool(listeners(self._engine, "reset"))

        @event.listens_for(pool, "connect")
        def set_up(connection: Any, record: ConnectionPoolEntry) -> None:
            # Lasting settings would reach the application, or be reset without our knowing.
            if is_borrowed(connection) or is_reset:
                return
            record.info[OWN_CONNECTION] = True
            backend.prepare_own_connection(connection)
            runtime.prepare_session(connection, record.info)

        @event.listens_for(pool, "checkin")
        def give_back(connection: Any, record: ConnectionPoolEntry) -> None:
            if closing_returns(connection):
                record.close()  # Its own pool may have no other for the application.

        return pool

    def named(self, purpose: str) -> Pool:
        return self._named.get(purpose) or self._named.setdefault(purpose, self.new())

    def cache(self, purpose: str, *, lends_one: bool = False) -> ConnectionCache:
        return self._caches.setdefault(purpose, ConnectionCache(lends_one=lends_one))

    def write_lock(self, kind: type[WriteLock]) -> WriteLock:
        return self._write_locks.setdefault(kind, kind(in_memory=self._in_memory))

    def empty_caches(self) -> None:
        for cache in list(self._caches.values()):
            cache.close()

    def engine_on(self, pool: Pool, options: Mapping[str, Any]) -> Engine:
        """Never dispose of it, which would give it a pool apart. Call `release` instead."""
        like = self._engine
        if self._in_memory:
            return like
        engine = Engine(
            pool,
            like.dialect,
            like.url,
            execution_options=options,
            hide_parameters=like.hide_parameters,
        )
        self._engines.append(weakref.ref(engine, self._engines.remove))
        return engine

    def _live_engines(self) -> list[Engine]:
        return list(filter(None, (each() for each in self._engines.copy())))

    def release(self, pool: Pool) -> None:
        """Close the idle connections. The pool stays usable."""
        if not self._in_memory:
            pool.dispose()

    def discard_read_only(self, engine: Engine) -> None:
        """A connection of this engine was read-only, so others may lead to a former primary too.

        While the database stays read-only, the pools that only read are seldom disturbed.
        """
        if not self._in_memory:
            expire_connections(engine)
        if time.monotonic() > self._reconnected_at + _SECONDS_BETWEEN_RECONNECTS:
            self.reconnect()

    def renew_for_reading(self, engine: Engine) -> None:
        """A former primary answers reads without an error, so our pool's connections get old."""
        if time.monotonic() > self._renewed_at + READ_LIFETIME:
            self._renewed_at = time.monotonic()
            expire_connections(engine)
            self.empty_caches()

    def reconnect(self) -> None:
        """Have every connection replaced before its next use. Work under way goes on."""
        if self._in_memory:
            return  # The database would go with its connection.
        self.generation += 1
        self._reconnected_at = time.monotonic()
        for engine in (self._engine, *self._live_engines()):
            expire_connections(engine)
        self.empty_caches()

    def close(self) -> None:
        """Close what is idle. Another store that needs a connection opens one again."""
        self.empty_caches()
        for pool in list(self._named.values()):
            self.release(pool)

    def forked(self) -> None:
        """Take new pools. A server's sockets are the parent's, and are left alone."""
        for cache in self._caches.values():
            cache.forked()
        if self._in_memory:
            return
        self._engine.dispose(close=self.runtime.embedded)
        engines = self._live_engines()
        old = {*self._named.values(), *(engine.pool for engine in engines)}
        new = {pool: pool.recreate() for pool in old}
        self._named = {purpose: new[pool] for purpose, pool in self._named.items()}
        for engine in engines:
            engine.pool = new[engine.pool]
        if self.runtime.embedded:
            for pool in old:
                pool.dispose()


class _Registry:
    def __init__(self) -> None:
        self.engines: weakref.WeakValueDictionary[Hashable, Engine] = weakref.WeakValueDictionary()
        self.pools: weakref.WeakValueDictionary[Dialect, Pools] = weakref.WeakValueDictionary()
        self.forked()
        after_fork(self)

    def forked(self) -> None:
        self.lock = threading.Lock()


_registry = _Registry()


def shared_engine(made: Engine, source: object) -> Engine:
    """The engine that another store has made from the same URL or async engine, or else this."""
    dialect = dialect_of(made)
    if dialect.require_backend().is_in_memory(made):
        return made
    is_file = runtime_for(dialect.name).embedded
    path = os.path.abspath(made.url.database or "") if is_file else None
    notice_fork()
    with _registry.lock:
        engine = _registry.engines.setdefault((async_engine_of(source) or made.url, path), made)
    if is_file and engine is not made:
        pools_of(engine).reconnect()  # The path may name another file by now.
    return engine


def pools_of(engine: Engine) -> Pools:
    """An engine and its copies with other execution options have one dialect, and so one set."""
    notice_fork()
    with _registry.lock:
        if (pools := _registry.pools.get(engine.dialect)) is None:
            pools = _registry.pools[engine.dialect] = Pools(engine)
        return pools
