"""Connecting to MySQL or MariaDB, and running DDL there. Each statement commits by itself."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, ClassVar

import sqlalchemy as sa

from quartzite_core.database.connections import execute, rolled_back
from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.dialect.backend import Backend, DdlErrorKind, Lock
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.shapes import Catalog, Expression, Model
from quartzite_core.options import ApplyOptions
from quartzite_mysql import catalog, errors, expressions
from quartzite_mysql.lock import named_lock
from quartzite_mysql.surveyor import MySqlSurveyor
from quartzite_mysql.urls import for_pymysql, from_async

CONNECT_TIMEOUT_SECONDS = 10

_ERROR_KINDS = {
    **dict.fromkeys([errors.LOCK_WAIT_TIMEOUT, errors.DEADLOCK], DdlErrorKind.BUSY),
    **dict.fromkeys([*errors.DENIED, *errors.READ_ONLY], DdlErrorKind.DENIED),
}


class MySqlBackend(Backend):
    drivers: ClassVar = {"pymysql": "pymysql", "mysqldb": "MySQLdb"}
    async_drivers = ("aiomysql", "asyncmy")
    has_transactional_ddl = False
    #: The snapshot starts at the first read. On MySQL 8, reading information_schema counts too.
    has_catalog_snapshots = True
    surveyor = MySqlSurveyor()

    def create_engine(self, url: sa.URL) -> sa.Engine:
        if url.get_driver_name() == "pymysql":
            url = for_pymysql(url)
        defaults = {"charset": "utf8mb4", "connect_timeout": str(CONNECT_TIMEOUT_SECONDS)}
        # The server closes a connection that is idle for wait_timeout, eight hours by default.
        return sa.create_engine(url.set(query={**defaults, **url.query}), pool_recycle=3600)

    def from_async(self, url: sa.URL, arguments: dict[str, Any]) -> tuple[sa.URL, dict[str, Any]]:
        return from_async(url, arguments)

    def in_transaction(self, connection: sa.Connection) -> bool:
        if connection.in_transaction():
            return True
        # Not every driver tells, but the server refuses this in a transaction. It changes nothing.
        try:
            with closing(connection.connection.cursor()) as cursor:
                level = connection.dialect.get_isolation_level(connection.connection)
                cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        except connection.dialect.loaded_dbapi.Error as error:
            # After any other error the next statement fails too, where SQLAlchemy sees it.
            return errors.TRANSACTION_IN_PROGRESS in error.args
        return False

    def read_catalog(self, connection: sa.Connection, model: Model) -> Catalog:
        return catalog.read_catalog(connection, model)

    def normal_forms(
        self, connection: sa.Connection, asked: Sequence[Expression]
    ) -> Sequence[str | None]:
        return expressions.normal_forms(connection, asked)

    def find_tables(self, connection: sa.Connection, suffix: str) -> list[tuple[str | None, str]]:
        return catalog.find_tables(connection, suffix)

    def lock(
        self, bind: sa.Engine | sa.Connection, name: str, *, joined: bool
    ) -> AbstractContextManager[Lock]:
        return named_lock(bind.engine, name)

    def run(
        self,
        connection: sa.Connection,
        change: Change,
        step: Step,
        options: ApplyOptions,
        *,
        joined: bool,
    ) -> None:
        with rolled_back(connection), SessionSettings(connection) as session:
            before = execute(connection, "SELECT @@lock_wait_timeout").scalar_one()
            # The setting is in whole seconds. Its default is a day on MariaDB and a year on MySQL.
            setting = "SET lock_wait_timeout = {:d}"
            session.execute(setting.format(math.ceil(options.table_wait)), setting.format(before))
            for statement in step.statements:
                execute(connection, statement)

    def classify(self, error: sa.exc.DBAPIError) -> DdlErrorKind:
        return _ERROR_KINDS.get(errors.number(error), DdlErrorKind.OTHER)

    def describe_blockers(self, connection: sa.Connection, change: Change) -> str | None:
        # Only a plug-in or the performance schema shows who holds a metadata lock, so this lists
        # the oldest open transactions instead.
        try:
            rows = execute(
                connection,
                "SELECT trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_started, NOW()) "
                "FROM information_schema.INNODB_TRX WHERE trx_mysql_thread_id <> CONNECTION_ID() "
                "ORDER BY trx_started LIMIT 3",
            ).all()
        except sa.exc.DBAPIError as error:
            if self.classify(error) is not DdlErrorKind.DENIED:
                raise
            return None
        oldest = "; ".join(f"process {process} (open for {age} s)" for process, age in rows)
        return f"a transaction, of which the oldest are {oldest}" if rows else None
