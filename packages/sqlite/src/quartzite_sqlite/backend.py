"""Connecting to SQLite and running DDL there in real transactions."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote, unquote, urlsplit

import sqlalchemy as sa

from quartzite_core.database.connections import (
    borrow_connection,
    connect_positionals,
    execute,
    rolled_back,
    shared_connection,
)
from quartzite_core.database.url_options import check_flag, read_options
from quartzite_core.dialect.backend import Backend, DdlErrorKind, Lock
from quartzite_core.errors import ConfigurationError, DatabaseMissingError
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.shapes import Catalog, Expression, Model
from quartzite_core.options import ApplyOptions
from quartzite_sqlite import catalog, expressions
from quartzite_sqlite.lock import NoOpLock, file_lock
from quartzite_sqlite.surveyor import SqliteSurveyor
from quartzite_sqlite.transactions import autocommit_setting, has_begun

BUSY_TIMEOUT_SECONDS = 30

_ERROR_KINDS = {
    sqlite3.SQLITE_BUSY: DdlErrorKind.BUSY,
    sqlite3.SQLITE_LOCKED: DdlErrorKind.BUSY,
    sqlite3.SQLITE_READONLY: DdlErrorKind.DENIED,
}


def _in_memory(url: sa.URL) -> bool:
    name = (url.database or "").removeprefix("file:")
    return name in ("", ":memory:") or url.query.get("mode") == "memory"


def _anchored(url: sa.URL) -> sa.URL:
    """Make a URI's path absolute, or a connection that follows a chdir would open another file."""
    name = url.database or ""
    path = name.removeprefix("file:")
    if path.startswith("/") or Path(unquote(path)).is_absolute():
        return url
    if path == name:
        return url.set(database=str(Path(name).absolute()))
    return url.set(database=f"file:{quote(Path.cwd().as_posix().rstrip('/'), safe='/:')}/{path}")


_DRIVER_OPTIONS = (
    "cached_statements", "check_same_thread", "detect_types", "isolation_level", "timeout", "uri",
)  # fmt: skip
_URI_OPTIONS = {"cache", "immutable", "mode", "nolock", "vfs"}


class SqliteBackend(Backend):
    drivers: ClassVar = {"pysqlite": "sqlite3"}
    async_drivers = ("aiosqlite",)
    has_transactional_ddl = True
    has_single_writer = True
    surveyor = SqliteSurveyor()

    def from_jdbc(self, url: sa.URL) -> sa.URL:
        raise ConfigurationError(
            "The database URL cannot be read: a JDBC driver would take its path for another file. "
            "Write sqlite:///relative/file.db or sqlite:////absolute/file.db."
        )

    def create_engine(self, url: sa.URL) -> sa.Engine:
        if not check_flag("uri", str(url.query.get("uri", False))):
            if url.query.keys() & _URI_OPTIONS:
                raise ConfigurationError(
                    "SQLite reads options such as mode and cache only in a URI. Write "
                    "sqlite:///file:PATH?uri=true and then those options."
                )
            if url.get_driver_name() in self.drivers:
                url = url.set(query=read_options(url, _DRIVER_OPTIONS))
        elif not _in_memory(url):
            url = _anchored(url)
        arguments: dict[str, Any] = {"check_same_thread": False}
        if "timeout" not in url.query:
            arguments["timeout"] = BUSY_TIMEOUT_SECONDS
        # An in-memory database exists only in its one connection, so threads must share that.
        pool = {"pool_size": 1, "max_overflow": 0} if _in_memory(url) else {}
        return sa.create_engine(url, connect_args=arguments, poolclass=sa.QueuePool, **pool)

    def is_in_memory(self, engine: sa.Engine) -> bool:
        return _in_memory(engine.url)

    def check_exists(self, engine: sa.Engine) -> None:
        if self.is_in_memory(engine):
            return
        # The driver's path was made absolute with the engine, and a chdir may have followed.
        name, *_ = connect_positionals(engine) or [engine.url.database or ""]
        path = Path(unquote(urlsplit(name).path) if name.startswith("file:") else name)
        if not path.exists():
            raise DatabaseMissingError(
                f"There is no SQLite database at {path.absolute()}. Check the path, or create it "
                'with "alembic upgrade head", "quartzite db apply" or use_managed_schema(store).'
            )

    def check_idle(self, engine: sa.Engine) -> None:
        if (shared := shared_connection(engine.pool)) and has_begun(engine, shared):
            raise ConfigurationError(
                "The engine's one connection has an open transaction, which this call would end. "
                "Pass that Connection in place of the engine, or commit first."
            )

    def keep_set_up(self, connection: sa.Connection) -> None:
        # In this mode a listener's mere read would pass for the caller's transaction.
        driver: Any = connection.connection.driver_connection
        always_has_one = autocommit_setting(connection.engine, driver) is False
        if always_has_one and not connection.in_transaction() and driver.total_changes == 0:
            connection.connection.commit()

    def in_transaction(self, connection: sa.Connection) -> bool:
        # By default, the driver begins a transaction only at the first write.
        if connection.in_transaction():
            driver: Any = connection.connection.driver_connection
            return bool(driver.in_transaction)
        return has_begun(connection.engine, connection.connection)

    def wait_for_writer(self, connection: sa.Connection) -> None:
        execute(connection, "BEGIN IMMEDIATE")
        execute(connection, "COMMIT")

    def read_catalog(self, connection: sa.Connection, model: Model) -> Catalog:
        return catalog.read_catalog(connection, model)

    def normal_forms(
        self, connection: sa.Connection, asked: Sequence[Expression]
    ) -> Sequence[str | None]:
        return [expressions.normal_form(expression) for expression in asked]

    def find_tables(self, connection: sa.Connection, suffix: str) -> list[tuple[str | None, str]]:
        return catalog.find_tables(connection, suffix)

    def lock(
        self, bind: sa.Engine | sa.Connection, name: str, *, joined: bool
    ) -> AbstractContextManager[Lock]:
        with borrow_connection(bind) as connection:
            # An open transaction is already serializable, and the lock file's holder might be
            # waiting for it, so taking the lock could deadlock.
            if joined and self.in_transaction(connection):
                return nullcontext(NoOpLock())
            with rolled_back(connection):
                path = execute(connection, "PRAGMA database_list").all()[0][2]
        return file_lock(path) if path else nullcontext(NoOpLock())

    def run(
        self,
        connection: sa.Connection,
        change: Change,
        step: Step,
        options: ApplyOptions,
        *,
        joined: bool,
    ) -> None:
        with (
            nullcontext() if joined else connection.begin(),
            _busy_timeout(connection, options.table_wait),
        ):
            # By default the driver would run DDL outside any transaction.
            if self.in_transaction(connection):
                begin, commit = "SAVEPOINT quartzite", "RELEASE quartzite"
                undo = ["ROLLBACK TO quartzite", commit]
            else:
                begin, commit, undo = "BEGIN IMMEDIATE", "COMMIT", ["ROLLBACK"]
            execute(connection, begin)
            try:
                for statement in (*step.statements, commit):
                    execute(connection, statement)
            except BaseException:
                if not connection.invalidated and self.in_transaction(connection):
                    for statement in undo:
                        execute(connection, statement)
                raise

    def classify(self, error: sa.exc.DBAPIError) -> DdlErrorKind:
        return _ERROR_KINDS.get(
            getattr(error.orig, "sqlite_errorcode", 0) & 0xFF, DdlErrorKind.OTHER
        )


@contextmanager
def _busy_timeout(connection: sa.Connection, seconds: float) -> Iterator[None]:
    """Limit the busy timeout, because a commit that waits for readers blocks new ones."""
    before = execute(connection, "PRAGMA busy_timeout").scalar_one()
    execute(connection, f"PRAGMA busy_timeout = {round(seconds * 1000)}").close()
    try:
        yield
    finally:
        if not connection.invalidated:
            execute(connection, f"PRAGMA busy_timeout = {before}").close()
