"""One set of Quartz tables in one database, and the check that precedes their first use."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, TypeVar

import sqlalchemy as sa

import quartzite_core as core
from quartzite.schema.absent_columns import ADDED_COLUMNS
from quartzite.schema.discovery import name_other_installs
from quartzite.schema.notation import Need
from quartzite.schema.quartz import DEFAULT_PREFIX, QuartzSchema
from quartzite.schema.recognition import live_columns
from quartzite.schema.source import SOURCE
from quartzite.schema.tables import Tables
from quartzite_core import (
    ApplyOptions,
    ConfigurationError,
    DatabaseMissingError,
    Finding,
    PermissionDeniedError,
    Plan,
    QuartziteError,
    SchemaDriftError,
    TextLimit,
)
from quartzite_core.database.connections import Database, open_bind
from quartzite_core.dialect.renderer import DATA_RIGHTS
from quartzite_core.managed import Schemas
from quartzite_core.options import logger
from quartzite_core.planning import check_schema_translation

if TYPE_CHECKING:  # It imports the ORM, which is slow.
    from sqlalchemy.ext.asyncio import AsyncEngine

    Source = str | sa.URL | sa.Engine | AsyncEngine
    """What says where a store's database is."""
else:
    Source = object

#: Sets of tables, each named by the need of the migration that brought them.
Parts = frozenset[Need]
#: What every Quartz.NET install has. The history and our additions may be absent or closed.
REQUIRED: Parts = frozenset({"required"})
ALL_PARTS: Parts = frozenset(table.since.need for table in SOURCE.tables)

_SECONDS_BETWEEN_LOOKS = 10


@dataclass(frozen=True)
class _Management:
    schema: QuartzSchema
    migration_database: str | sa.URL | sa.Engine | None
    continue_on_failure: bool
    options: ApplyOptions

    def __repr__(self) -> str:
        return "<apply at first use>"  # A URL may hold a password.


class Installation:
    """The Quartz tables under one schema and prefix. Creating this object does not connect."""

    def __init__(
        self,
        url_or_engine: Source,
        *,
        schema: str | None = None,
        prefix: str = DEFAULT_PREFIX,
    ) -> None:
        self.managed_schema = QuartzSchema(schema=schema, prefix=prefix)
        self.schema = self.managed_schema.schema
        self.prefix = self.managed_schema.prefix
        self.engine = self._open_engine(url_or_engine)
        self.dialect = core.dialect_of(self.engine)
        self.managed_schema.model(self.dialect)  # Refuses names too long for this database.
        self.whole_tables = _whole_tables(self.dialect, self.schema, self.prefix)
        self.tables = self.whole_tables
        """While the database lacks columns of ours, these tables have stand-ins for them."""
        self._absent = frozenset[tuple[str, str]]()
        self._columns_seen_at = 0.0
        self._missing_indexes: list[str] = []
        self._owns_engine = self.engine is not url_or_engine
        self._management: _Management | None = None
        self._schema_mutex = threading.Lock()
        self._part_of = {self.prefix + table.name: table.since.need for table in SOURCE.tables}
        #: The parts whose tables are known to work.
        self._usable: Parts = frozenset()
        #: Those to which the role may also write.
        self._writable: Parts = frozenset()
        self._looked_at = 0.0
        self._apply_is_due = False
        #: A caller's transaction in which we ran DDL, and which may still be rolled back.
        self._borrowed_transaction: sa.RootTransaction | None = None
        self._text_limits: dict[tuple[str, str], TextLimit | None] | None = None

    def _open_engine(self, database: Source) -> sa.Engine:
        return core.open_engine(database, schema=self.schema)

    def ensure_schema(
        self,
        *,
        needs: Parts | None = None,
        connection: sa.Connection | None = None,
        write: bool = False,
    ) -> None:
        """Make sure that statements on the tables will work. After a success this costs nothing.

        After `use_managed_schema` this applies what is missing; otherwise it only checks. Pass
        the `connection` of a transaction that the calling thread has open: nothing then waits
        for that transaction or commits it, and index builds are left for a later call.
        With `write`, the role must also be allowed to change the rows. Tables outside the parts
        in `needs` may be missing, or closed to the role. By default, all that is managed is needed.
        """
        if needs is None:
            quartz_only = self._management and self._management.schema.quartz_only
            needs = ALL_PARTS - {"additions"} if quartz_only else ALL_PARTS
        self._ensure_usable(needs, connection)
        if self._absent and time.monotonic() >= self._columns_seen_at + _SECONDS_BETWEEN_LOOKS:
            self.look_for_columns(connection)
        if write and not needs <= self._writable:
            # Look again, since the rights may have been granted in the meantime.
            plan = core.plan(connection or self.engine, self.managed_schema)
            if closed := self._denied(plan, needs, *DATA_RIGHTS):
                raise _no_rights(plan, "write to", closed)
            self._writable |= needs

    def look_for_columns(self, connection: sa.Connection | None) -> None:
        """Notice an upgrade that has brought our columns. This only reads."""
        self._columns_seen_at = time.monotonic()
        self._note_columns(core.plan(connection or self.engine, self.managed_schema))

    def missing_indexes(self) -> list[str]:
        """While there are any, this looks again now and then. Call it outside any transaction."""
        due = time.monotonic() >= self._columns_seen_at + _SECONDS_BETWEEN_LOOKS
        if self._missing_indexes and due:
            self.look_for_columns(None)
        return self._missing_indexes

    def _note_columns(self, plan: Plan) -> None:
        self._missing_indexes = [str(each.name) for each in plan.drift if each.subject == "index"]
        live = live_columns(plan.catalogs[0], self.prefix)
        self._text_limits = {
            (table.name, column.name): self.dialect.renderer.text_limit(found.type)
            if (found := live.get(table.name, {}).get(column.name))
            else None
            for table in SOURCE.tables
            for column in table.columns
        }
        absent = frozenset(each for each in ADDED_COLUMNS if each[1] not in live.get(each[0], ()))
        if self._usable:
            absent &= self._absent  # Columns never go, though an old snapshot may lack them.
        if absent != self._absent:
            self.tables = (
                self.managed_schema.tables(self.dialect, absent) if absent else self.whole_tables
            )
        self._absent, self._columns_seen_at = absent, time.monotonic()

    @property
    def management(self) -> _Management | None:
        """What `use_managed_schema` was given, if the store applies at its first use."""
        return self._management

    def has(self, part: Need) -> bool:
        """Whether an optional part can be read. Call this outside any transaction.

        A part may be added at any time, so one that is lacking is looked for again now and then.
        """
        self.ensure_schema(needs=REQUIRED)
        if (
            part not in self._usable
            and time.monotonic() >= self._looked_at + _SECONDS_BETWEEN_LOOKS
        ):
            self._looked_at = time.monotonic()
            with suppress(SchemaDriftError, PermissionDeniedError):
                self.ensure_schema(needs=REQUIRED | {part})
        return part in self._usable

    def is_readable(self, part: Need) -> bool:
        """What earlier looks have found. Unlike `has`, this may be called in a transaction."""
        return part in self._usable

    def is_writable(self, part: Need) -> bool:
        """What earlier looks have found. Unlike `has`, this may be called in a transaction."""
        return part in self._writable

    def _ensure_usable(self, needs: Parts, connection: sa.Connection | None) -> None:
        if needs <= self._usable and (connection is not None or not self._apply_is_due):
            return
        if connection is not None:
            # The mutex's holder may be waiting for this very connection, or for its locks.
            self._ensure_within(connection, needs)
            return
        with self._schema_mutex:
            if not needs <= self._usable or self._apply_is_due:
                self._accept(self._bring_up(self.engine, needs, blocking_only=False), needs)
                self._apply_is_due = False

    def text_limit(self, table: str, column: str) -> TextLimit | None:
        """Return a column's size limit, or None if it has none. Call `ensure_schema` first."""
        return self.text_limits[table, column]

    @property
    def text_limits(self) -> Mapping[tuple[str, str], TextLimit | None]:
        """The limits by table and column. Each look at the catalog makes a new mapping."""
        if self._text_limits is None:
            raise QuartziteError("Column sizes are not known until ensure_schema() has succeeded.")
        return self._text_limits

    def close(self) -> None:
        """Close the connections of an engine that was made from a URL. A caller's stays open."""
        if self._owns_engine:
            self.engine.dispose()
            if self.dialect.require_backend().is_in_memory(self.engine):
                self._usable = frozenset()  # An in-memory database ends with its connection.

    def __repr__(self) -> str:
        where = f"schema={self.schema!r}, prefix={self.prefix!r}"
        return f"{type(self).__name__}({core.display_url(self.engine.url)!r}, {where})"

    def _ensure_within(self, connection: sa.Connection, needs: Parts) -> None:
        backend = self.dialect.require_backend()
        if backend.has_catalog_snapshots:
            self._accept(self._bring_up(self.engine, needs, blocking_only=True), needs)
            if backend.in_transaction(connection):
                self._check_snapshot(connection, needs)
            return
        plan = core.plan(connection, self.managed_schema)
        if self._management and any(finding.change for finding in plan.blocking):
            if backend.has_single_writer:
                if backend.in_transaction(connection):
                    self._borrowed_transaction = connection.get_transaction()
                plan = self._bring_up(connection, needs, blocking_only=True)
            else:
                plan = self._bring_up(self.engine, needs, blocking_only=True)
        transaction = connection.get_transaction()
        uncommitted = transaction is not None and transaction is self._borrowed_transaction
        self._accept(plan, needs, remember=not uncommitted)

    def _check_snapshot(self, connection: sa.Connection, needs: Parts) -> None:
        try:
            self._accept(core.plan(connection, self.managed_schema), needs)
        except SchemaDriftError as error:
            raise SchemaDriftError(
                "The scheduler's tables were brought up to date after this transaction began, and "
                f"on {self.dialect.title} it cannot use them. Run the transaction again. To avoid "
                'this, run "alembic upgrade head" or store.ensure_schema() beforehand.',
                error.findings,
            ) from None

    def _bring_up(
        self, bind: sa.Engine | sa.Connection, needs: Parts, *, blocking_only: bool
    ) -> Plan:
        """Apply what is due, if the schema is managed, and return the plan of what remains."""
        if (management := self._management) is not None:
            options = replace(management.options, blocking_only=blocking_only)
            try:
                if management.migration_database is None or isinstance(bind, sa.Connection):
                    plan = core.apply(bind, management.schema, options).plan
                    if not management.schema.quartz_only:
                        return plan
                else:
                    self._apply_as(management.migration_database, management.schema, options)
            except SchemaDriftError:
                pass  # What remains may be in a part that is not needed, so `_accept` decides.
            except QuartziteError as error:
                if isinstance(error, PermissionDeniedError):
                    # A role that may not run DDL can still do work that needs none of what is due.
                    plan = core.plan(bind, self.managed_schema)
                    if needs.isdisjoint(map(self._part, plan.drift)):
                        return plan
                if not management.continue_on_failure:
                    raise
                logger.error("Applying the schema failed; going on if it is usable. %s", error)
        try:
            plan = core.plan(bind, self.managed_schema)
            return name_other_installs(bind, plan, [self.managed_schema])
        except DatabaseMissingError as error:
            raise SchemaDriftError(str(error)) from None

    def _apply_as(self, migrator: Database, wanted: QuartzSchema, options: ApplyOptions) -> None:
        schema = self.schema
        with suppress(DatabaseMissingError):
            plan = core.plan(self.engine, wanted)
            if not plan.due(prune=options.prune, loosen=options.loosen):
                return
            # The other role may have another default schema, and the tables belong in ours.
            schema = plan.catalogs[0].schema
        placed = QuartzSchema(schema=schema, prefix=self.prefix, quartz_only=wanted.quartz_only)
        core.apply(migrator, placed, options)

    def _accept(self, plan: Plan, needs: Parts, *, remember: bool = True) -> None:
        """Raise on drift that would break statements. Otherwise record the columns' size limits."""
        plan.raise_on(finding for finding in plan.blocking if self._part(finding) in needs)
        [catalog] = plan.catalogs
        if closed := self._denied(plan, needs, "SELECT", "USAGE"):
            raise _no_rights(plan, "use", closed)
        check_schema_translation(self.engine, self.schema, catalog.schema)
        broken = {self._part(finding) for finding in plan.blocking}
        usable = self._allowed(plan, ALL_PARTS - broken, "SELECT", "USAGE")
        self._writable |= self._allowed(plan, usable, *DATA_RIGHTS)
        self._note_columns(plan)
        if remember:
            drift = [finding for finding in plan.drift if self._part(finding) in usable]
            if drift and not self._apply_is_due:
                logger.warning(
                    "The schema is usable, but not as it should be. %s", plan.report(drift)
                )
            self._looked_at = time.monotonic()
            self._usable |= usable

    def _part(self, finding: Finding) -> Need:
        if (finding.name or "").lower().removeprefix(f"idx_{self.prefix}").startswith("py_"):
            return "additions"
        return self._part_of.get((finding.table or "").lower(), "required")

    def _allowed(self, plan: Plan, parts: Parts, *rights: str) -> Parts:
        return frozenset(p for p in parts if not self._denied(plan, frozenset({p}), *rights))

    def _denied(self, plan: Plan, needs: Parts, *rights: str) -> list[str]:
        """Return the needed tables on which the role lacks any of these rights."""
        return sorted(
            table.name
            for table in plan.catalogs[0].tables
            if set(rights).intersection(table.denied) and self._part_of[table.name.lower()] in needs
        )


@lru_cache(256)
def _whole_tables(dialect: core.Dialect, schema: str | None, prefix: str) -> Tables:
    """Stores share these, and with them the statements that are built for each table."""
    return QuartzSchema(schema=schema, prefix=prefix).tables(dialect)


def _no_rights(plan: Plan, action: str, tables: list[str]) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"The role of {plan.database} may not {action} {', '.join(tables)}. "
        'Have their owner run the output of "quartzite db grants ROLE".'
    )


Store = TypeVar("Store", bound=Installation)


def use_managed_schema(
    store: Store,
    mode: Literal["apply", "verify"] = "apply",
    *,
    migration_url: str | sa.URL | sa.Engine | None = None,
    on_failure: Literal["raise", "continue"] = "raise",
    options: ApplyOptions | None = None,
    quartz_only: bool = False,
) -> Store:
    """Have the store bring its tables up to date, under the lock, when it is first used.

    With `mode="verify"` it only checks them. `migration_url` reaches the same database as a role
    that may run DDL, and is used only if something is due. With `on_failure="continue"` a failed
    apply is logged, and the store goes on if its statements can work. With `quartz_only` our
    additions are not applied, so the store can show and enqueue work, but not run it.
    """
    if not isinstance(store, Installation):
        raise ConfigurationError(
            f"use_managed_schema takes a store, not {type(store).__name__}: pass SqlStore(url)."
        )
    applies = _choice("mode", mode, "apply", "verify")
    raises = _choice("on_failure", on_failure, "raise", "continue")
    if migration_url is not None:
        dialect = core.dialect_of(core.open_engine(migration_url))
        if dialect is not store.dialect:
            raise ConfigurationError(
                f"migration_url is for {dialect.title}, but the store is on {store.dialect.title}. "
                "Both must reach the same database."
            )
    with store._schema_mutex:
        wanted = schema_of(store, quartz_only=quartz_only)
        management = _Management(wanted, migration_url, not raises, options or ApplyOptions())
        store._management = management if applies else None
        store._apply_is_due = applies
    return store


def _choice(name: str, value: object, first: str, second: str) -> bool:
    chosen = str(value).strip().lower()
    if chosen not in (first, second):
        raise ConfigurationError(f'{name} must be "{first}" or "{second}", not {value!r}.')
    return chosen == first


def assert_no_drift(
    store: Installation | Database,
    *,
    schema: str | None = None,
    prefix: str | None = None,
    quartz_only: bool = False,
    schemas: Schemas = (),
    strict: bool = False,
    accept: Iterable[str] = (),
) -> Plan:
    """Raise `SchemaDriftError` if anything is missing or in conflict. This writes nothing.

    `schema` and `prefix` go with a URL or an engine; a store knows its own. `schemas` adds other
    tables. With `strict`, all else in their schemas is drift, unless `accept` names it.
    """
    ours = schema_of(store, schema=schema, prefix=prefix, quartz_only=quartz_only)
    wanted = [ours, *core.managed_schemas(schemas)]
    with open_bind(store.engine if isinstance(store, Installation) else store) as bind:
        plan = core.plan(bind, wanted, strict=strict, accept=accept)
        plan = name_other_installs(bind, plan, wanted)
    plan.raise_on(plan.drift)
    return plan


def schema_of(
    store: Installation | Database,
    *,
    schema: str | None = None,
    prefix: str | None = None,
    quartz_only: bool = False,
) -> QuartzSchema:
    """The tables of a store, or those that `schema` and `prefix` name in a database."""
    if isinstance(store, Installation):
        if schema is not None or prefix is not None:
            raise ConfigurationError(
                "A store has its own schema and prefix. Set them on the store."
            )
        schema, prefix = store.schema, store.prefix
    prefix = DEFAULT_PREFIX if prefix is None else prefix
    return QuartzSchema(schema=schema, prefix=prefix, quartz_only=quartz_only)
