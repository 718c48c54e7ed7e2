"""Hides the managed tables from autogenerate, then asks the application's own filters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from quartzite_core import _compat
from quartzite_core.alembic.commands import as_command_error
from quartzite_core.alembic.settings import Settings
from quartzite_core.dialect.registry import dialect_of
from quartzite_core.planning import plan
from quartzite_core.util.caching import cached_query

SchemasByTable = dict[str, set[str | None]]


class AutogenerateFilters:
    """Alembic's two filter hooks.

    `include_name` covers reflected tables, and `include_object` those in the target `MetaData`.
    """

    def __init__(
        self, connection: sa.Connection, settings: Settings, options: Mapping[str, Any]
    ) -> None:
        self._connection = connection
        self._settings = settings
        self._include_name: Callable[..., bool] | None = options.get("include_name")
        self._include_object: Callable[..., bool] | None = options.get("include_object")
        self._targets: Sequence[sa.MetaData] = _compat.to_list(options.get("target_metadata"), [])
        #: Maps each compared table's model to its reflection, and its reflection to its model.
        self._counterparts: dict[sa.Table, sa.Table] = {}

    def include_name(self, name: str | None, type_: str, parents: Mapping[str, str | None]) -> bool:
        if type_ == "table" and name:
            schema = parents.get("schema_name")
            if self._is_managed(schema, name):
                return False
            # If the application may declare the table itself, `include_object` decides.
            if name.lower() not in self._declared and self._is_in_an_install(schema, name):
                return False
        return self._include_name is None or self._include_name(name, type_, parents)

    def include_object(
        self, item: Any, name: str | None, type_: str, reflected: bool, compare_to: Any
    ) -> bool:
        if type_ == "table" and self._is_managed(item.schema, item.name):
            return False
        if reflected and compare_to is None and self._must_stay(item, type_):
            return False
        if type_ == "table" and compare_to is not None:
            self._counterparts |= {item: compare_to, compare_to: item}
        if type_ == "foreign_key_constraint" and self._differs_only_in_case(item):
            return False
        chained = self._include_object
        return chained is None or chained(item, name, type_, reflected, compare_to)

    def _must_stay(self, item: Any, type_: str) -> bool:
        """Whether an object that the application does not declare is one not to drop."""
        if type_ == "grant_table":  # alembic_utils revokes every grant that it does not know.
            schema, name = item.schema, item.table
            return self._is_managed(schema, name) or self._is_in_an_install(schema, name)
        return type_ == "table" and self._is_in_an_install(item.schema, item.name)

    def _differs_only_in_case(self, key: sa.ForeignKeyConstraint) -> bool:
        """Whether a foreign key to a managed table differs from its counterpart only in case.

        A server that folds table names reflects the key's target in another letter case.
        """
        schema, target = _target(key)
        counterpart = self._counterparts.get(key.table)
        if counterpart is None or not self._is_managed(schema, target):
            return False
        fold = dialect_of(self._connection).renderer.name_key
        default = self._connection.dialect.default_schema_name or ""

        def shape(key: sa.ForeignKeyConstraint) -> list[str]:
            schema, target = _target(key)
            names = [schema or default, target, *(link.parent.name for link in key.elements)]
            names += [link.target_fullname.rpartition(".")[2] for link in key.elements]
            rules = [(rule or "NO ACTION").upper() for rule in (key.ondelete, key.onupdate)]
            return [*map(fold, names), *(rule.replace("RESTRICT", "NO ACTION") for rule in rules)]

        return any(
            _target(other)[1] != target and shape(other) == shape(key)
            for other in counterpart.foreign_key_constraints
        )

    def _is_managed(self, schema: str | None, name: str) -> bool:
        with as_command_error():
            return self._is_among(self._schemas_by_table, schema, name)

    def _is_in_an_install(self, schema: str | None, name: str) -> bool:
        return self._is_among(self._other_installs, schema, name)

    def _is_among(self, tables: SchemasByTable, schema: str | None, name: str) -> bool:
        renderer = dialect_of(self._connection).renderer
        schemas = tables.get(renderer.name_key(renderer.catalog_name(name)))
        if not schemas:
            return False
        default = self._connection.dialect.default_schema_name
        if schema not in (None, default):
            return schema in schemas or renderer.catalog_name(schema or "") in schemas
        if None in schemas or default in schemas:
            return True
        # With no schema named, Alembic lists every table that the search path shows.
        return schema is None and not sa.inspect(self._connection).has_table(name, default)

    @cached_query
    def _schemas_by_table(self) -> SchemasByTable:
        """For each managed table, the schema that its model names and the one it resolves to."""
        dialect = dialect_of(self._connection)
        schemas: SchemasByTable = {}
        for schema in self._settings.schemas:
            model = schema.model(dialect)
            catalogs = plan(self._connection, schema).catalogs if dialect.backend else ()
            for name in schema.table_names(dialect):
                places = schemas.setdefault(dialect.renderer.name_key(name), set())
                places.update([model.schema, *(catalog.schema for catalog in catalogs)])
        return schemas

    @cached_query
    def _other_installs(self) -> SchemasByTable:
        dialect, find = dialect_of(self._connection), self._settings.other_installs
        schemas: SchemasByTable = {}
        for schema, name in find(self._connection) if find and dialect.backend else ():
            schemas.setdefault(dialect.renderer.name_key(name), set()).add(schema)
        return schemas

    @cached_query
    def _declared(self) -> set[str]:
        return {table.name.lower() for target in self._targets for table in target.tables.values()}


def _target(key: sa.ForeignKeyConstraint) -> tuple[str | None, str]:
    schema, _, table = key.elements[0].target_fullname.rpartition(".")[0].rpartition(".")
    return schema or None, table
