"""Builds SQLAlchemy tables from the source, for one dialect, schema, prefix and version."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from quartzite.schema import notation
from quartzite.schema.absent_columns import AbsentColumn
from quartzite.schema.notation import Migration, Source, version_key
from quartzite.schema.source import SOURCE
from quartzite_core import Dialect, dialect_of
from quartzite_core.compare.describe import describe
from quartzite_core.database.connections import borrow_connection, execute
from quartzite_core.model.changes import CreateTrigger
from quartzite_core.model.shapes import IndexColumn, Trigger
from quartzite_core.util.iterables import group_by

_PRIMARY_KEY_NAMES = {"sqlserver": "pk_{table}", "oracle": "{oracle}_pk", "firebird": "pk_{table}"}
_FOREIGN_KEY_NAMES = {
    "sqlserver": "fk_{table}_{target}",
    "oracle": "{oracle}",
    "firebird": "fk_{table}_1",
}
_WHERE = {"postgres": "postgresql_where", "sqlite": "sqlite_where"}


class QuartzMetaData(sa.MetaData):
    """Tables whose `create_all` gives each database exactly what Quartz.NET's script would."""

    prefix = ""
    upto: Migration | None = None

    def create_all(
        self, bind: Any, tables: Sequence[sa.Table] | None = None, checkfirst: Any = True
    ) -> None:
        dialect = dialect_of(bind.dialect)
        exact = build_metadata(dialect, self.schema, self.prefix, self.upto)
        names = {
            table.name.lower()
            for table in self.tables.values()
            if tables is None or table in tables
        }
        chosen = [table for table in exact.tables.values() if table.name.lower() in names]
        sa.MetaData.create_all(exact, bind, chosen, checkfirst)
        triggers = [
            statement
            for table in describe(exact, dialect.renderer, exact=True).tables
            for trigger in table.triggers
            if {table.name, trigger.child} <= names
            for statement in dialect.renderer.statements(CreateTrigger(table, trigger))
        ]
        if triggers:
            with borrow_connection(bind) as connection:
                for statement in triggers:
                    execute(connection, statement)
                if connection is not bind:
                    connection.commit()


def build_metadata(
    dialect: Dialect | None,
    schema: str | None,
    prefix: str,
    upto: Migration | None = None,
    source: Source = SOURCE,
    absent: Collection[tuple[str, str]] = (),
) -> sa.MetaData:
    """Build the tables as of the migration `upto`. Without a dialect, use the commonest form.

    `absent` names, by table and column, those of our columns that are to be stand-ins.
    """
    builder = _Builder(dialect, schema, prefix, upto or source.migrations[-1], source, absent)
    for table in source.tables:
        if builder.has(table.since):
            builder.add(table)
    return builder.metadata


class _Builder:
    def __init__(
        self,
        dialect: Dialect | None,
        schema: str | None,
        prefix: str,
        upto: Migration,
        source: Source,
        absent: Collection[tuple[str, str]],
    ) -> None:
        self.absent = absent
        self.renderer = dialect.renderer if dialect else None
        self.dialect = dialect.name if dialect else ""
        self.prefix = prefix
        self.source = source
        self.migrations = source.migrations[: source.migrations.index(upto) + 1]
        self.metadata = QuartzMetaData(schema=schema)
        self.metadata.prefix, self.metadata.upto = prefix, upto
        self.built: dict[str, sa.Table] = {}

    def has(self, migration: Migration | None) -> bool:
        return migration in self.migrations

    def cased(self, name: str) -> str:
        return name.upper() if self.renderer and self.renderer.upper_case_tables else name

    def column_name(self, name: str) -> str:
        return name.upper() if self.renderer and self.renderer.upper_case_columns else name

    def index_name(self, name: str) -> str:
        return self.cased(f"idx_{self.prefix}{name}")

    def key_name(self, patterns: dict[str, str], **parts: str) -> str | None:
        pattern = patterns.get(self.dialect)
        prefixed = {name: self.prefix + part for name, part in parts.items()}
        return self.cased(pattern.format(**prefixed)) if pattern else None

    def add(self, table: notation.Table) -> None:
        key_name = self.key_name(
            _PRIMARY_KEY_NAMES, table=table.name, oracle=table.oracle_key or table.name
        )
        retired = [name for names in table.retired_indexes.values() for name in names]
        built = self.built[table.name] = sa.Table(
            self.cased(self.prefix + table.name),
            self.metadata,
            *(self.column(table, c) for c in table.columns if self.has(c.since or table.since)),
            sa.PrimaryKeyConstraint(*table.key_columns, name=key_name),
            info={
                "retired_indexes": [self.index_name(name) for name in retired],
                "triggers": [],
                "absent": {
                    c.name: c.default for c in table.columns if (table.name, c.name) in self.absent
                },
            },
        )
        if table.foreign_key and self.dialect not in table.foreign_key.absent_on:
            self.add_foreign_key(table, table.foreign_key)
        present = (index for index in table.indexes if self.has(index.arrival(self.dialect)))
        for name, definitions in group_by(present, lambda index: index.name).items():
            *former, current = (index.columns for index in definitions)
            columns, where = IndexColumn.parse(current), definitions[-1].where
            partial: dict[str, Any] = {_WHERE[self.dialect]: sa.text(where)} if where else {}
            sa.Index(
                self.index_name(name),
                *(built.c[part].desc() if down else built.c[part] for part, down, *_ in columns),
                info={"former_columns": [self.column_name(shape) for shape in former]},
                **partial,
            )

    def column(self, table: notation.Table, column: notation.Column) -> sa.Column[Any]:
        since = column.since or table.since
        former, until = column.type.former.get(self.dialect, (None, "0"))
        had_former = not since.is_addition and version_key(since.version) <= version_key(until)
        hints = column.distinct_values_on if self.migrations[-1].is_addition else {}
        kind = AbsentColumn if (table.name, column.name) in self.absent else sa.Column[Any]
        return kind(
            self.column_name(column.name),
            column.type.logical,
            key=column.name,
            quote=True if self.renderer and self.renderer.quotes_columns else None,
            nullable=not (column.required or self.dialect in column.required_on),
            server_default=self.default(column.default),
            info={
                "former_types": [former] if had_former else [],
                # Early revisions of some later tables lacked columns, so only the first release's
                # columns are certain to have come with their table.
                "original": since == self.migrations[0],
                "quartzite_distinct_values": hints.get(self.dialect),
            },
        )

    def default(self, value: int | str | None) -> sa.TextClause | sa.ColumnElement[bool] | None:
        if isinstance(value, str):
            return sa.text(f"'{value}'")
        if not isinstance(value, bool):
            return None if value is None else sa.text(str(value))
        if self.renderer is None:
            return sa.true() if value else sa.false()
        return sa.text(self.renderer.boolean_literals[value])

    def add_foreign_key(self, table: notation.Table, key: notation.ForeignKey) -> None:
        child, parent = self.built[table.name], self.built[key.target]
        columns = self.source.table(key.target).key_columns
        cascades = self.dialect in key.cascades_on if self.dialect else bool(key.cascades_on)
        child.append_constraint(
            sa.ForeignKeyConstraint(
                columns,
                [parent.c[name] for name in columns],
                ondelete="CASCADE" if cascades else None,
                name=self.key_name(
                    _FOREIGN_KEY_NAMES, table=table.name, target=key.target, oracle=key.oracle_name
                ),
            )
        )
        if key.sqlite_trigger and self.dialect == "sqlite":
            trigger = Trigger(self.prefix + key.sqlite_trigger, str(child.name), tuple(columns))
            parent.info["triggers"].append(trigger)
