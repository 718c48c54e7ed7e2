"""Sending a few statements in a row at the least cost, on any connection, even a caller's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Executable, TextClause

from quartzite._compat import is_watched
from quartzite.store.backends.postgres import driver

_CURSOR = "quartzite.settings_cursor"


def read_between(
    connection: Connection,
    around: tuple[TextClause, TextClause],
    statement: Executable,
    parameters: Mapping[str, Any],
    meanwhile: Callable[[], object] | None = None,
) -> list[Any]:
    """Run a statement between two that have no parameters, and return its rows.

    On psycopg that is one round trip, during which `meanwhile` is called. A connection that the
    application watches through SQLAlchemy's events or its log gets all three through SQLAlchemy.
    """
    before, after = around
    compiled = _compiled(statement, connection.dialect)
    if is_watched(connection):
        connection.execute(before)
        rows = list(connection.execute(statement, parameters))
        connection.execute(after)
        return rows
    if not connection.in_transaction():
        connection.begin()
    dialect, pooled = connection.dialect, connection.connection
    numbered = driver.numbered_for(dialect, statement)
    try:
        if numbered and not dialect.is_async and dialect.loaded_dbapi.Pipeline.is_supported():
            middle = numbered.sql, numbered.values(parameters)
            statements = (before.text, None), middle, (after.text, None)
            return _pipelined(connection, statements, meanwhile)
        values = compiled.construct_params(parameters)
        cursor = pooled.cursor()
        cursor.execute(before.text)
        in_order = [values[name] for name in compiled.positiontup] if compiled.positional else None
        cursor.execute(compiled.string, in_order or values)
        rows = list(cursor.fetchall())
        cursor.execute(after.text)
        cursor.close()
    except dialect.loaded_dbapi.Error as error:
        raise driver.translated(connection, compiled.string, error) from error
    except BaseException as error:
        if not isinstance(error, Exception):
            connection.invalidate(error)  # An answer may still be on its way.
        raise
    return rows


def _pipelined(
    connection: Connection,
    statements: Sequence[tuple[str, list[Any] | None]],
    meanwhile: Callable[[], object] | None,
) -> list[Any]:
    psycopg: Any = connection.dialect.loaded_dbapi
    raw: Any = connection.connection.dbapi_connection
    if _CURSOR not in (info := connection.info):
        info[_CURSOR] = psycopg.RawCursor(raw)
    # Only the middle one has a cursor of its own, which holds its values and its rows.
    cursors, first_error = (info[_CURSOR], psycopg.RawCursor(raw), info[_CURSOR]), None
    # A client-side cursor prepares nothing, which is one way to work behind a pooler.
    prepare = not isinstance(raw.cursor(), psycopg.ClientCursor)
    # If an error left the pipeline, it would log those of the statements that are under way.
    with suppress(psycopg.errors.PipelineAborted), raw.pipeline():
        try:
            for cursor, (sql, values) in zip(cursors, statements, strict=True):
                # The connection's `prepare_threshold` of None overrules this.
                cursor.execute(sql, values, prepare=prepare)
            if meanwhile is not None:
                meanwhile()
        except Exception as error:
            first_error = error
    if first_error is not None:
        raise first_error
    rows: list[Any] = cursors[1].fetchall()
    return rows


@lru_cache(256)
def _compiled(statement: Any, dialect: Dialect) -> Any:
    return statement.compile(dialect=dialect)
