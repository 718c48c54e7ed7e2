"""Connecting to Oracle and running DDL there, where each statement commits by itself."""

import math
from contextlib import AbstractContextManager
from typing import ClassVar

import sqlalchemy as sa

from quartzite_core.database.connections import execute, unpooled_connection
from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.database.url_options import keywords_of, read_options
from quartzite_core.dialect.backend import Backend, DdlErrorKind, Lock
from quartzite_core.errors import ConfigurationError
from quartzite_core.model import changes as c
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.shapes import Catalog, Model
from quartzite_core.options import ApplyOptions
from quartzite_oracle import catalog
from quartzite_oracle.errors import CALL_TIMEOUT, error_code
from quartzite_oracle.lock import user_lock
from quartzite_oracle.renderer import UNFINISHED_INDEX, renderer
from quartzite_oracle.sessions import describe_holders

CONNECT_TIMEOUT_SECONDS = 10
#: Adding a column changes only the dictionary, so any time beyond this is spent waiting.
_ADD_COLUMN_SECONDS = 5
_GET_DDL_WAIT = "SELECT value FROM v$parameter WHERE name = 'ddl_lock_timeout'"
_SET_DDL_WAIT = "ALTER SESSION SET ddl_lock_timeout = {:d}"

_BUSY = {
    CALL_TIMEOUT,
    f"ORA-{UNFINISHED_INDEX}",
    "ORA-00054",  # resource busy
    "ORA-00060",  # deadlock
    "ORA-04020",  # deadlock on an object's definition
    "ORA-04021",  # timeout on an object's definition
    "ORA-08104",  # the index is being built online
    "ORA-08106",  # another online build has the journal table
    "ORA-08122",  # writers made an online build roll back
    "ORA-14411",  # the DDL cannot run beside another
}
#: Another applier ran between a guard and its statement. The next plan shows what it did.
_RACES = {
    "ORA-00955",  # the name is taken
    "ORA-01418",  # the index does not exist
    "ORA-01430",  # the column exists
    "ORA-02260",  # the table has a primary key
    "ORA-02261",  # the unique key exists
    "ORA-02275",  # the foreign key exists
}
_DENIED = {
    "ORA-01031",  # insufficient privileges
    "ORA-01950",  # no privileges on the tablespace
    "ORA-16000",  # the database is read-only
    "ORA-41900",  # a privilege on the object is missing, as newer releases say it
}


class OracleBackend(Backend):
    drivers: ClassVar = {"oracledb": "oracledb"}
    async_drivers = ("oracledb_async",)
    has_transactional_ddl = False

    def create_engine(self, url: sa.URL) -> sa.Engine:
        _require_oracledb(url.get_driver_name())
        connect = url.get_dialect().import_dbapi().connect
        url = url.set(query=read_options(url, keywords_of(connect)))
        if url.database and "service_name" in url.query:
            raise ConfigurationError(
                "The URL has both a SID, after the slash, and a service_name. Keep one of them."
            )
        defaults = (
            {}
            if "tcp_connect_timeout" in url.query
            else {"tcp_connect_timeout": CONNECT_TIMEOUT_SECONDS}
        )
        return sa.create_engine(url, connect_args=defaults)

    def read_hosts(self, hosts: str) -> dict[str, str]:
        """A connect descriptor in place of the host may hold commas."""
        return {}

    def in_transaction(self, connection: sa.Connection) -> bool:
        driver = connection.connection.driver_connection  # cx_Oracle's is refused later.
        return connection.in_transaction() or getattr(driver, "transaction_in_progress", False)

    def read_catalog(self, connection: sa.Connection, model: Model) -> Catalog:
        _require_oracledb(connection.dialect.driver)
        return catalog.read_catalog(connection, model)

    def find_tables(self, connection: sa.Connection, suffix: str) -> list[tuple[str | None, str]]:
        return catalog.find_tables(connection, suffix)

    def lock(
        self, bind: sa.Engine | sa.Connection, name: str, *, joined: bool
    ) -> AbstractContextManager[Lock]:
        _require_oracledb(bind.dialect.driver)
        return user_lock(bind.engine, name)

    def run(
        self,
        connection: sa.Connection,
        change: Change,
        step: Step,
        options: ApplyOptions,
        *,
        joined: bool,
    ) -> None:
        # Few roles may read DDL_LOCK_TIMEOUT, so it is not set on the caller's session.
        seconds = math.ceil(options.table_wait)
        with unpooled_connection(connection.engine) as own, SessionSettings(own) as session:
            session.execute(*map(_SET_DDL_WAIT.format, (seconds, _ddl_wait(own))))
            # Adding a column may wait for open transactions regardless of that setting.
            is_quick = isinstance(change, c.AddColumn)
            session.set("call_timeout", (seconds + _ADD_COLUMN_SECONDS) * 1000 if is_quick else 0)
            for statement in step.statements:
                execute(own, statement)

    def classify(self, error: sa.exc.DBAPIError) -> DdlErrorKind:
        code = error_code(error)
        if code in _BUSY or code in _RACES:
            return DdlErrorKind.BUSY
        return DdlErrorKind.DENIED if code in _DENIED else DdlErrorKind.OTHER

    def describe_blockers(self, connection: sa.Connection, change: Change) -> str | None:
        if not isinstance(change, c.TableChange):
            return None
        table = change.table
        names = renderer.literals([table.name, *(key.target for key in table.foreign_keys)])
        return describe_holders(
            connection,
            "l.type = 'TM' AND l.id1 IN (SELECT o.object_id FROM all_objects o "
            f"WHERE o.owner = {renderer.owner(table.schema)} AND o.object_name IN ({names}))",
        )


def _ddl_wait(connection: sa.Connection) -> int:
    """Return the session's DDL_LOCK_TIMEOUT, or Oracle's default if the role may not read it."""
    try:
        return int(execute(connection, _GET_DDL_WAIT).scalar() or 0)
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated:
            raise
        return 0


def _require_oracledb(driver: str) -> None:
    if driver != "oracledb":
        raise ConfigurationError(
            f"Quartzite reaches Oracle through python-oracledb, not {driver}. "
            "Start the URL with oracle+oracledb://."
        )
