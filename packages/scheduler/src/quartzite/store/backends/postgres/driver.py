"""Sending a statement that is used again and again straight to psycopg.

That is done only on a connection of our own, which nobody watches through SQLAlchemy's events. It
halves the time that Python spends on a small statement.
"""

import asyncio
import os
import re
import selectors
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, Executable, Select
from sqlalchemy.exc import DBAPIError

from quartzite._compat import execution_steps, has_execution_steps
from quartzite.store.db.named_rows import AnyRow, named, row_maker
from quartzite.store.db.pools import OWN_CONNECTION
from quartzite_core.database.connections import await_only, expire_connections

_CURSOR = "quartzite.cursor"


class _Numbered(NamedTuple):
    sql: str
    """With $1, $2 and so on."""
    constants: Mapping[str, Any]
    """Each placeholder's name and constant value, in order."""
    make_row: Callable[[Iterable[Any]], AnyRow] | None

    def values(self, parameters: Mapping[str, Any]) -> list[Any]:
        return [*map(parameters.get, self.constants, self.constants.values())]


@lru_cache(1024)
def numbered_for(dialect: Dialect, statement: Any) -> _Numbered | None:
    """None for another driver, or if the SQL depends on the values, as that of an IN list does."""
    if dialect.driver != "psycopg" or dialect.paramstyle != "pyformat":
        return None
    compiled = statement.compile(dialect=dialect)
    if compiled.post_compile_params or compiled.literal_execute_params:
        return None
    constants = compiled.params or {}
    numbers = {name: f"${number}" for number, name in enumerate(constants, 1)}
    sql = re.sub(r"%%|%\((\w+)\)s", lambda match: numbers.get(match[1], "%"), compiled.string)
    if isinstance(statement, Select):
        return _Numbered(sql, constants, row_maker(tuple(statement.selected_columns.keys())))
    return _Numbered(sql, constants, None)


def _direct(connection: Connection, statement: Executable) -> _Numbered | None:
    own = OWN_CONNECTION in connection.info
    return numbered_for(connection.dialect, statement) if own else None


def read(
    connection: Connection,
    statement: Executable,
    parameters: Mapping[str, Any],
    *,
    small: bool = False,
    on_loop: bool = False,
) -> list[Any]:
    """Run a statement and return its rows. Those of a `Select` have attributes.

    A `small` statement's cursor is used again, and so keeps its last values in memory.
    With `on_loop`, the answer is awaited: see `can_await`.
    """
    if (numbered := _direct(connection, statement)) is None:
        return named(connection.execute(statement, parameters).all())
    rows: list[Any] = _execute(connection, numbered, parameters, small, on_loop).fetchall()
    return rows if numbered.make_row is None else list(map(numbered.make_row, rows))


def write(connection: Connection, statement: Executable, parameters: Mapping[str, Any]) -> int:
    """Run a statement and count the rows that it changed."""
    if (numbered := _direct(connection, statement)) is None:
        return connection.execute(statement, parameters).rowcount
    return int(_execute(connection, numbered, parameters, False).rowcount)


def _execute(
    connection: Connection,
    numbered: _Numbered,
    parameters: Mapping[str, Any],
    small: bool,
    on_loop: bool = False,
) -> Any:
    values = numbered.values(parameters)
    pooled, dialect = connection.connection, connection.dialect
    driver = dialect.loaded_dbapi
    cursor = pooled.info.get(_CURSOR) if small else None
    try:
        if cursor is None:
            cursor = driver.RawCursor(pooled.dbapi_connection)
            if small:
                pooled.info[_CURSOR] = cursor
        if on_loop:
            _execute_on_loop(connection, cursor, numbered.sql, values)
            return cursor
        # Behind a pooler, the connection's `prepare_threshold` of None overrules this.
        return cursor.execute(numbered.sql, values, prepare=True)
    except driver.Error as error:
        raise translated(connection, numbered.sql, error) from error


@lru_cache(16)
def can_await(dialect: Dialect) -> bool:
    """Whether code under `greenlet_spawn` can leave the loop free while the server works."""
    if dialect.driver != "psycopg" or dialect.paramstyle != "pyformat":
        return False
    # The default loop on Windows cannot watch a socket.
    return os.name == "posix" and has_execution_steps(dialect.loaded_dbapi.RawCursor)


def _execute_on_loop(connection: Connection, cursor: Any, sql: str, values: list[Any]) -> None:
    steps, socket = execution_steps(cursor, sql, values), cursor.connection.fileno()
    try:
        wanted = next(steps)
        while True:
            await_only(_ready(socket, wanted))
            wanted = steps.send(wanted)
    except StopIteration:
        return
    except (asyncio.CancelledError, GeneratorExit) as error:
        connection.invalidate(error)  # Its answer is still on the way.
        raise


async def _ready(socket: int, wanted: int) -> None:
    loop = asyncio.get_running_loop()
    ready = loop.create_future()

    def wake() -> None:
        if not ready.done():
            ready.set_result(None)

    if wanted & selectors.EVENT_READ:
        loop.add_reader(socket, wake)
    if wanted & selectors.EVENT_WRITE:
        loop.add_writer(socket, wake)
    try:
        await ready
    finally:
        if wanted & selectors.EVENT_READ:
            loop.remove_reader(socket)
        if wanted & selectors.EVENT_WRITE:
            loop.remove_writer(socket)


def translated(connection: Connection, sql: str, error: Any) -> Any:
    """Do what SQLAlchemy would have done with a driver's error, and return its own."""
    dialect = connection.dialect
    lost = dialect.is_disconnect(error, connection.connection, None)
    if lost:
        expire_connections(connection.engine)  # The idle ones have most likely been lost too.
        connection.invalidate(error)
    base: type[Exception] = dialect.loaded_dbapi.Error
    return DBAPIError.instance(sql, None, error, base, connection_invalidated=lost, dialect=dialect)
