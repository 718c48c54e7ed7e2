"""Connecting to PostgreSQL and running DDL there without stalling its traffic."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa

from quartzite_core.database.connections import execute, has_set_up_listener, rolled_back
from quartzite_core.dialect.backend import Backend, DdlErrorKind, Lock
from quartzite_core.model import changes as c
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.inventory import Outline
from quartzite_core.model.shapes import Catalog, Expression, Model
from quartzite_core.options import ApplyOptions
from quartzite_postgres import catalog, expressions, urls
from quartzite_postgres.catalog_extras import read_search_path
from quartzite_postgres.concurrent_builds import run_concurrently
from quartzite_postgres.lock import advisory_lock
from quartzite_postgres.renderer import renderer
from quartzite_postgres.sessions import (
    atomically,
    autocommit,
    autocommits,
    describe_sessions,
    has_unseen_transaction,
    is_set_to_autocommit,
    savepoint,
    time_limits,
)
from quartzite_postgres.survey import survey
from quartzite_postgres.surveyor import PostgresSurveyor

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 10

_ERROR_KINDS = {
    "55P03": DdlErrorKind.BUSY,  # lock_not_available
    "40P01": DdlErrorKind.BUSY,  # deadlock_detected
    "42501": DdlErrorKind.DENIED,  # insufficient_privilege
    "25006": DdlErrorKind.DENIED,  # read_only_sql_transaction
}
#: Autovacuum yields its lock only after deadlock_timeout, which is one second by default.
_AUTOVACUUM_WAIT_MS = 1500
_ALTERATIONS = (
    c.AddColumn, c.AddPrimaryKey, c.AddForeignKey, c.ValidateForeignKey, c.AddCheck,
    c.ValidateCheck, c.AlterTable,
)  # fmt: skip
_UNSAFE_NEW_ENUM_VALUE = "55P04"
#: The transaction has no writes, cursor or snapshot of a user's table, and only a reader's locks.
_HOLDS_NOTHING = """
SELECT txid_current_if_assigned() IS NULL
    AND NOT EXISTS (SELECT FROM pg_cursors WHERE name <> '' AND NOT is_holdable)
    AND NOT EXISTS (
        SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND locktype <> 'virtualxid'
            AND (mode <> 'AccessShareLock' OR relation >= 16384  -- The first that is no catalog.
                AND current_setting('transaction_isolation') <> 'read committed'))
"""


class PostgresBackend(Backend):
    drivers: ClassVar = {"psycopg": "psycopg", "psycopg2": "psycopg2"}
    async_drivers = ("asyncpg", "psycopg_async")
    has_transactional_ddl = True
    has_search_path = True
    surveyor = PostgresSurveyor()

    def create_engine(self, url: sa.URL) -> sa.Engine:
        arguments: dict[str, Any] = {}
        if url.get_driver_name() in self.drivers:
            url = urls.for_libpq(url)
            defaults = {
                "connect_timeout": CONNECT_TIMEOUT_SECONDS,
                "fallback_application_name": "quartzite",
                # The default is the database's encoding, and for SQL_ASCII the driver returns
                # bytes.
                "client_encoding": "utf8",
            }
            arguments = {name: value for name, value in defaults.items() if name not in url.query}
        if url.get_driver_name() == "psycopg":
            # Prepared statements break behind a transaction pooler, which shares sessions.
            arguments["prepare_threshold"] = None
        # The pool is LIFO, because the most recently used session has the warmest caches.
        return sa.create_engine(url, connect_args=arguments, pool_use_lifo=True)

    def read_keywords(self, text: str) -> sa.URL | None:
        return urls.read_keywords(text)

    def read_hosts(self, hosts: str) -> dict[str, str]:
        return urls.read_hosts(hosts)

    def from_jdbc(self, url: sa.URL) -> sa.URL:
        return urls.from_jdbc(url)

    def from_async(self, url: sa.URL, arguments: dict[str, Any]) -> tuple[sa.URL, dict[str, Any]]:
        return urls.with_arguments(url, arguments), {}

    def prepare_own_connection(self, driver_connection: Any) -> None:
        if hasattr(driver_connection, "prepare_threshold"):
            driver_connection.prepare_threshold = None

    def keep_set_up(self, connection: sa.Connection) -> None:
        # In autocommit mode, only a deliberate BEGIN opens a transaction.
        is_implicit = has_unseen_transaction(connection) and not is_set_to_autocommit(connection)
        if is_implicit and execute(connection, _HOLDS_NOTHING).scalar_one():
            connection.commit()

    def in_transaction(self, connection: sa.Connection) -> bool:
        is_open = connection.in_transaction() or has_unseen_transaction(connection)
        return is_open and not autocommits(connection)

    def read_catalog(self, connection: sa.Connection, model: Model) -> Catalog:
        return catalog.read_catalog(connection, model)

    def survey(
        self,
        connection: sa.Connection,
        outline: Outline,
        describe: Callable[[], Model],
        compare: Callable[[Model, Catalog], T],
    ) -> tuple[Catalog, T]:
        return survey(connection, outline, describe, compare)

    def normal_forms(
        self, connection: sa.Connection, asked: Sequence[Expression]
    ) -> Sequence[str | None]:
        in_transaction = self.in_transaction(connection)
        return expressions.normal_forms(connection, asked, in_transaction=in_transaction)

    def find_tables(self, connection: sa.Connection, suffix: str) -> list[tuple[str | None, str]]:
        return catalog.find_tables(connection, suffix)

    def search_path(self, connection: sa.Connection) -> tuple[list[str], bool]:
        return read_search_path(connection)

    def lock(
        self, bind: sa.Engine | sa.Connection, name: str, *, joined: bool
    ) -> AbstractContextManager[Lock]:
        return advisory_lock(bind, name, joined=joined)

    def run(
        self,
        connection: sa.Connection,
        change: Change,
        step: Step,
        options: ApplyOptions,
        *,
        joined: bool,
    ) -> None:
        if step.outside_transaction:
            for statement in step.statements:
                run_concurrently(connection, change, statement, options)
        elif joined and self.in_transaction(connection):
            with savepoint(connection):
                before = execute(connection, "SHOW lock_timeout").scalar_one()
                self._run_with_lock_timeout(connection, change, step, options)
                execute(connection, f"SET LOCAL lock_timeout = {renderer.literal(before)}")
        else:
            begin, path = "BEGIN ISOLATION LEVEL READ COMMITTED", _listeners_path(connection)
            with autocommit(connection), atomically(connection, begin, "COMMIT", "ROLLBACK"):
                if path is not None:
                    literal = renderer.literal(path)
                    execute(connection, f"SELECT set_config('search_path', {literal}, true)")
                execute(connection, "SET LOCAL idle_in_transaction_session_timeout = 0")
                self.lift_time_limits(connection)
                self._run_with_lock_timeout(connection, change, step, options)

    def lift_time_limits(self, connection: sa.Connection) -> None:
        for name in time_limits(connection):
            execute(connection, f"SET LOCAL {name} = 0")

    def _run_with_lock_timeout(
        self, connection: sa.Connection, change: Change, step: Step, options: ApplyOptions
    ) -> None:
        if isinstance(change, _ALTERATIONS):
            # This lock mode does not block reads or writes, so it can wait for autovacuum to yield.
            table = renderer.table_name(change.table)
            execute(connection, f"SET LOCAL lock_timeout = {_AUTOVACUUM_WAIT_MS}")
            execute(connection, f"LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")
        execute(connection, f"SET LOCAL lock_timeout = {round(options.table_wait * 1000)}")
        for statement in step.statements:
            execute(connection, statement)
        if isinstance(change, c.CreateTable):
            for statement in renderer.close_new_tables([change.table]):
                execute(connection, statement)

    def classify(self, error: sa.exc.DBAPIError) -> DdlErrorKind:
        return _ERROR_KINDS.get(_code(error), DdlErrorKind.OTHER)

    def remedy(self, error: sa.exc.DBAPIError) -> str | None:
        if _code(error) != _UNSAFE_NEW_ENUM_VALUE:
            return None
        return 'Apply outside a transaction this once, as "quartzite db apply" does.'

    def describe_blockers(self, connection: sa.Connection, change: Change) -> str | None:
        if not isinstance(change, c.TableChange):
            return None
        table = change.table
        tables = [renderer.oid(table.schema, table.name)]
        if isinstance(change, c.CreateTable | c.AddForeignKey):
            tables += [
                renderer.oid(key.target_schema or table.schema, key.target)
                for key in table.foreign_keys
            ]
        return describe_sessions(
            connection,
            f"SELECT pid FROM pg_locks WHERE granted AND relation IN ({', '.join(tables)}) "
            "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
            "AND pid <> pg_backend_pid()",
        )


def _listeners_path(connection: sa.Connection) -> str | None:
    """The search path that a plan sees. A listener's SET LOCAL comes before our own BEGIN.

    Nothing else is taken over: a role or a read-only mode that is meant for requests forbids DDL.
    """
    if not has_set_up_listener(connection.engine):
        return None
    with rolled_back(connection):
        return str(execute(connection, "SHOW search_path").scalar_one())


def _code(error: sa.exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", "")
