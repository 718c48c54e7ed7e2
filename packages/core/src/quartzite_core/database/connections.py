"""Opens connections without waiting for the caller's pool, on sync and async engines alike."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any

import sqlalchemy as sa

from quartzite_core._compat import await_only as await_only
from quartzite_core._compat import call_creator, in_greenlet
from quartzite_core._compat import closing_returns as closing_returns
from quartzite_core._compat import connect_arguments as connect_arguments
from quartzite_core._compat import connect_positionals as connect_positionals
from quartzite_core._compat import expire_connections as expire_connections
from quartzite_core._compat import greenlet_spawn as greenlet_spawn
from quartzite_core._compat import is_borrowed as is_borrowed
from quartzite_core._compat import is_due_for_recycling as is_due_for_recycling
from quartzite_core._compat import listeners as listeners
from quartzite_core._compat import resize_pool as resize_pool
from quartzite_core._compat import shared_connection as shared_connection
from quartzite_core._compat import statement_cache as statement_cache
from quartzite_core.database.engines import describe_error, display_url, open_engine
from quartzite_core.dialect.registry import dialect_of
from quartzite_core.errors import ConfigurationError, DatabaseUnreachableError

Bind = sa.Engine | sa.Connection
Database = str | sa.URL | Bind

#: An engine may ask for server-side cursors, which may run nothing but a query.
BUFFERED: dict[str, Any] = {"stream_results": False, "yield_per": None}
_AS_WRITTEN = {"no_parameters": True, **BUFFERED}
#: An engine's copies with other execution options share its dialect.
_with_separate_connections: weakref.WeakSet[sa.Dialect] = weakref.WeakSet()


@contextmanager
def open_bind(database: Database) -> Iterator[Bind]:
    """Yield the caller's engine or connection, or a temporary engine for a URL or an async one."""
    if isinstance(database, Bind) and not needs_event_loop(database):
        dialect_of(database).require_backend().patch_dialect(database.dialect)
        if isinstance(database, sa.Connection) and not database.invalidated:
            _adopt_transaction(database, keep_set_up=_may_set_up(database.engine))
        yield database
        return
    if isinstance(database, sa.Connection) or hasattr(database, "sync_connection"):
        raise ConfigurationError(
            "An async connection works only through run_sync. Write await "
            "connection.run_sync(function, ...), or pass its engine."
        )
    engine = open_engine(database)
    try:
        dialect = dialect_of(engine)
        if dialect.require_backend().is_in_memory(engine):
            example = f", as in {dialect.example_url}" if dialect.example_url else ""
            raise ConfigurationError(
                "The URL names no file, so the database would be in memory and gone at once. "
                f"Name one{example}."
            )
        yield engine
    finally:
        engine.dispose()


def needs_event_loop(bind: Bind) -> bool:
    """Whether its driver is async, and this call is outside `run_sync`, where it cannot wait."""
    if not bind.dialect.is_async or in_greenlet():
        return False
    # With this option of SQLAlchemy 2.0, the driver runs an event loop by itself.
    return not (connect_arguments(bind.engine) or {}).get("async_fallback")


def _may_set_up(engine: sa.Engine) -> bool:
    """Whether a new connection may come with a transaction that its borrower did not begin."""
    events = ("do_connect", "first_connect", "connect", "checkout", "checkin", "reset")
    return connect_arguments(engine) is None or bool(listeners(engine, *events, "engine_connect"))


def _adopt_transaction(connection: sa.Connection, *, keep_set_up: bool = False) -> None:
    """Tell SQLAlchemy of a transaction that was begun on the driver, so that it is not lost."""
    backend = dialect_of(connection).require_backend()
    with _connecting(connection.engine):
        if keep_set_up:
            backend.keep_set_up(connection)
        if not connection.in_transaction() and backend.in_transaction(connection):
            connection.begin()


def has_set_up_listener(engine: sa.Engine) -> bool:
    """Whether a listener may set up this engine's connections, but not another's on its pool."""
    return bool(listeners(engine, "engine_connect", "begin"))


def unreachable_error(engine: sa.Engine, error: BaseException) -> DatabaseUnreachableError:
    return DatabaseUnreachableError(
        f"Cannot reach {display_url(engine.url)}: {describe_error(error, engine.url)}. "
        "Check the URL, and that the database is up."
    )


@contextmanager
def _connecting(engine: sa.Engine) -> Iterator[None]:
    try:
        yield
    except (
        engine.dialect.loaded_dbapi.Error,
        sa.exc.DBAPIError,
        sa.exc.TimeoutError,
        OSError,
        UnicodeError,
    ) as error:
        raise unreachable_error(engine, error) from error


def require_separate_connections(engine: sa.Engine) -> None:
    """Refuse a creator that always returns one connection, which we would roll back or close."""
    if engine.dialect in _with_separate_connections:
        return
    # An async creator may borrow from a pool that we cannot recognize, and wait there for ever.
    is_exempt = engine.dialect.is_async or dialect_of(engine).require_backend().is_in_memory(engine)
    if not is_exempt and connect_arguments(engine) is None:
        with _connecting(engine), ExitStack() as opened:
            first = call_creator(engine)
            opened.callback(first.close)
            if not is_borrowed(first):
                if (second := call_creator(engine)) is first:
                    opened.pop_all()
                    raise ConfigurationError(
                        "The engine's creator returns the same connection each time, but Quartzite "
                        "needs connections of its own. Pass a URL, or have the creator open a new "
                        "connection at each call."
                    )
                second.close()
    _with_separate_connections.add(engine.dialect)


def _commit_set_up(connection: sa.Connection) -> None:
    """End what the pool's listeners have begun on a connection that we have just checked out."""
    _adopt_transaction(connection)
    with _connecting(connection.engine):
        if connection.in_transaction():
            require_separate_connections(connection.engine)
            connection.commit()


@contextmanager
def unpooled_connection(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Open a connection with the engine's settings but outside its pool, and close it on exit."""
    require_separate_connections(engine)
    pool = engine.pool.recreate()
    try:
        with _connecting(engine):
            raw = pool.connect()
        if not is_borrowed(raw.driver_connection):
            dialect_of(engine).require_backend().prepare_own_connection(raw.driver_connection)
        connection = sa.Connection(engine, raw)
        try:
            _commit_set_up(connection)
            yield connection
        finally:
            # Closing the socket ends any transaction, even where a rollback could not be sent.
            connection.invalidate()
            connection.close()
    finally:
        pool.dispose()


@contextmanager
def borrow_connection(bind: Bind) -> Iterator[sa.Connection]:
    """Yield the caller's connection, or a pooled one, or an unpooled one if the pool is busy."""
    if isinstance(bind, sa.Connection):
        yield bind
        return
    pool, backend = bind.pool, dialect_of(bind).require_backend()
    free = isinstance(pool, sa.QueuePool) and (pool.checkedin() > 0 or pool.checkedout() == 0)
    if not free and not backend.is_in_memory(bind):
        with unpooled_connection(bind) as connection:
            yield connection
        return
    backend.check_idle(bind)
    with _connecting(bind):
        connection = bind.connect()
    with connection:
        _commit_set_up(connection)
        yield connection


@contextmanager
def rolled_back(connection: sa.Connection) -> Iterator[None]:
    """Roll back a transaction that the block begins. One that was already open is left alone."""
    callers = connection.in_transaction()
    try:
        yield
    finally:
        if not callers:
            connection.rollback()


def execute(connection: sa.Connection, sql: str) -> "sa.CursorResult[*tuple[Any, ...]]":
    """Run SQL exactly as written, so that a colon or percent sign is not taken for a parameter."""
    return connection.exec_driver_sql(sql, execution_options=_AS_WRITTEN)


@contextmanager
def ask_meanwhile(connection: sa.Connection, sql: str) -> Iterator[Future[Any]]:
    """Run a query while the block runs. Its one value, or the server's refusal, comes after it.

    The block must not use the connection. A transaction should have begun already, or the driver's
    wait for its BEGIN lets the block take the interpreter before the query is sent.
    """
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(execute(connection, sql).scalar_one())
        except BaseException as error:  # Another thread must not be left waiting for the answer.
            answer.set_exception(error)

    if connection.dialect.is_async:  # Such a connection works only on its event loop's thread.
        yield answer
        ask()
    else:
        # An executor would refuse the work once the program's main thread has ended.
        thread = threading.Thread(target=copy_context().run, args=[ask], name="quartzite-read")
        thread.start()
        try:
            yield answer
        finally:
            thread.join()
    failure = answer.exception()
    if failure and (connection.invalidated or not isinstance(failure, sa.exc.DBAPIError)):
        raise failure


def sleep(bind: Bind, seconds: float) -> None:
    if bind.dialect.is_async:
        await_only(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)


@contextmanager
def call_periodically(bind: Bind, seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` at intervals while the block runs: in a thread, or a task if async."""
    if bind.dialect.is_async:
        with _periodic_task(seconds, action):
            yield
        return
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name="quartzite-schema-watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def _periodic_task(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    finished = asyncio.get_running_loop().create_future()

    async def repeat() -> None:
        while not (await asyncio.wait([finished], timeout=seconds))[0]:
            await greenlet_spawn(action)

    task = asyncio.ensure_future(repeat())
    try:
        yield
    finally:
        finished.set_result(None)
        await_only(task)
