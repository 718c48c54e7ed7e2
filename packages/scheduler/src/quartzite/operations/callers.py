"""Working in a caller's transaction, and making the awaitable form of a plain call."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import UnboundExecutionError

from quartzite_core.database.connections import Bind, needs_event_loop
from quartzite_core.errors import ConfigurationError

if TYPE_CHECKING:  # The ORM is a sixth of the time to import us, so only its users import it.
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

    SyncCaller = Connection | Session | scoped_session[Any]
    Caller = SyncCaller | AsyncConnection | AsyncSession | async_scoped_session[Any]
    """Whose transaction to write in."""
else:
    SyncCaller = Caller = object

P = ParamSpec("P")
R = TypeVar("R")


def awaitable(plain: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Make a method's awaitable form, as in `aget = awaitable(get)` in its class.

    The two share a signature. A method that joins a transaction takes a `SyncCaller`, and its form
    any `Caller`, so that form is an `async def` of its own around `run_for`.
    """

    @functools.wraps(plain)
    async def form(*args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(plain, *args, **kwargs)

    form.__name__ = f"a{plain.__name__}"
    form.__qualname__ = plain.__qualname__.removesuffix(plain.__name__) + form.__name__
    return form


async def run_for(caller: Caller | None, work: Callable[[SyncCaller | None], R]) -> R:
    """Await plain work: on the caller's connection if there is one, and else on a thread."""
    if caller is None:
        return await asyncio.to_thread(work, None)
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    caller = caller() if isinstance(caller, async_scoped_session) else caller
    if isinstance(caller, AsyncConnection | AsyncSession):
        return await caller.run_sync(work)
    return work(caller)  # It blocks, like any use of that connection.


def connection_of(caller: Caller | None) -> Connection | None:
    if caller is None:
        return None
    connection = caller if isinstance(caller, Connection) else _connection_of_session(caller)
    _require_usable(connection)
    return connection


def _require_usable(bind: Bind) -> None:
    if needs_event_loop(bind):
        raise ConfigurationError(
            "connection= has an async driver, which a plain call cannot use. Await aenqueue, "
            "aschedule or the like, and pass the AsyncConnection or AsyncSession itself."
        )


def _connection_of_session(caller: Caller) -> Connection:
    from sqlalchemy.orm import Session, scoped_session

    if not isinstance(caller, Session | scoped_session):
        raise ConfigurationError(
            f"connection= is a {type(caller).__name__}. Pass a SQLAlchemy Connection or Session; "
            "for their async kinds, await aenqueue, aschedule or the like instead."
        )
    if caller.bind is not None:
        _require_usable(caller.bind)  # Or the session would fail as it connects.
    try:
        return caller.connection()
    except UnboundExecutionError as error:
        raise ConfigurationError(
            "The session has no single database. Pass the one that has the scheduler's "
            'tables: connection=session.connection(bind_arguments={"bind": engine}).'
        ) from error
