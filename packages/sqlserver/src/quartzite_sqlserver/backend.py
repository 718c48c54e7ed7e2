"""Connecting to SQL Server and running DDL there without stalling its traffic."""

from contextlib import AbstractContextManager
from typing import ClassVar

import sqlalchemy as sa

from quartzite_core.database.engines import describe_error
from quartzite_core.dialect.backend import Backend, DdlErrorKind, Lock
from quartzite_core.errors import ApplyError
from quartzite_core.model import changes as c
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.shapes import Catalog, Model
from quartzite_core.options import ApplyOptions
from quartzite_sqlserver import catalog
from quartzite_sqlserver.driver import (
    DEADLOCK_VICTIM,
    LOCK_TIMEOUT,
    atomically,
    choose_driver,
    error_number,
    require_pyodbc,
    run_batch,
)
from quartzite_sqlserver.lock import application_lock
from quartzite_sqlserver.renderer import renderer
from quartzite_sqlserver.sessions import (
    describe_holders,
    is_callers_transaction,
    raise_if_deadlock_victim,
    with_lock_timeout,
)
from quartzite_sqlserver.urls import for_odbc

CONNECT_TIMEOUT_SECONDS = 10

_ERROR_KINDS = {
    LOCK_TIMEOUT: DdlErrorKind.BUSY,
    DEADLOCK_VICTIM: DdlErrorKind.BUSY,
    229: DdlErrorKind.DENIED,  # permission denied on an object
    262: DdlErrorKind.DENIED,  # permission denied in the database
    1088: DdlErrorKind.DENIED,  # "does not exist or you do not have permissions", of a table
    2760: DdlErrorKind.DENIED,  # the same, of a schema
    4902: DdlErrorKind.DENIED,  # the same, from ALTER TABLE
    3906: DdlErrorKind.DENIED,  # the database is read-only
    15247: DdlErrorKind.DENIED,  # no permission to perform this action
}


class SqlServerBackend(Backend):
    drivers: ClassVar = {"pyodbc": "pyodbc"}
    async_drivers = ("aioodbc",)
    has_transactional_ddl = True

    def create_engine(self, url: sa.URL) -> sa.Engine:
        require_pyodbc(url.get_driver_name())
        options = {name.lower() for name in url.query}
        # SQLAlchemy treats a host with no database as the name of an ODBC data source.
        if (url.database or "database" in options) and not options & {
            "driver",
            "dsn",
            "odbc_connect",
        }:
            installed = url.get_dialect().import_dbapi().drivers()
            url = url.update_query_dict({"driver": choose_driver(installed)})
        return sa.create_engine(for_odbc(url), connect_args={"timeout": CONNECT_TIMEOUT_SECONDS})

    def in_transaction(self, connection: sa.Connection) -> bool:
        return is_callers_transaction(connection)

    def read_hosts(self, hosts: str) -> dict[str, str]:
        """A comma stands before the port, as in ODBC."""
        return {}

    def read_catalog(self, connection: sa.Connection, model: Model) -> Catalog:
        return catalog.read_catalog(connection, model)

    def find_tables(self, connection: sa.Connection, suffix: str) -> list[tuple[str | None, str]]:
        return catalog.find_tables(connection, suffix)

    def lock(
        self, bind: sa.Engine | sa.Connection, name: str, *, joined: bool
    ) -> AbstractContextManager[Lock]:
        return application_lock(bind, name, joined=joined)

    def run(
        self,
        connection: sa.Connection,
        change: Change,
        step: Step,
        options: ApplyOptions,
        *,
        joined: bool,
    ) -> None:
        batches = [
            with_lock_timeout(statement, options.table_wait) for statement in step.statements
        ]
        if not joined:
            with atomically(connection):
                for batch in batches:
                    run_batch(connection, batch)
            return
        try:
            for batch in batches:
                run_batch(connection, batch)
        except sa.exc.DBAPIError as error:
            if connection.invalidated or not is_callers_transaction(connection):
                raise
            raise_if_deadlock_victim(error)
            if self.classify(error) is not DdlErrorKind.OTHER:
                raise
            # Some errors roll the whole transaction back, and we cannot tell whether this one did.
            raise ApplyError(
                f"Could not {change}: {describe_error(error, connection.engine.url)}. Roll the "
                "transaction back, and apply again when that is put right."
            ) from error

    def classify(self, error: sa.exc.DBAPIError) -> DdlErrorKind:
        return _ERROR_KINDS.get(error_number(error), DdlErrorKind.OTHER)

    def describe_blockers(self, connection: sa.Connection, change: Change) -> str | None:
        if not isinstance(change, c.TableChange):
            return None
        table = change.table
        ids = [renderer.object_id(table.schema, table.name)]
        if isinstance(change, c.CreateTable | c.AddForeignKey):
            ids += [
                renderer.object_id(key.target_schema or table.schema, key.target)
                for key in table.foreign_keys
            ]
        return describe_holders(
            connection,
            f"l.resource_type = 'OBJECT' AND l.resource_associated_entity_id IN ({', '.join(ids)})",
        )
