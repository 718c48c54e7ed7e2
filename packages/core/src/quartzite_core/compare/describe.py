"""Reads a SQLAlchemy `MetaData` as a model, and refuses what add-only cannot keep.

A library records its past in `info`:

- on a column, `former_types` (types, or SQL text) and `original` (its table always had it);
- on an index, `former_columns` (lists such as "state, priority desc");
- on a table, `retired_indexes` (names) and `triggers` (`Trigger` values).

A column's `quartzite_distinct_values` is no record, but a hint for a new table's planner.
"""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from quartzite_core import _compat
from quartzite_core.compare.refusals import hook_problems, item_problems
from quartzite_core.compare.table_reader import TableReader
from quartzite_core.dialect.definitions import UnknownClauseError
from quartzite_core.dialect.renderer import Renderer
from quartzite_core.errors import UnsupportedSchemaError
from quartzite_core.model import shapes
from quartzite_core.model.constructs import Construct, constructs_of
from quartzite_core.model.types import BaseLogicalType


def describe(
    metadata: sa.MetaData, renderer: Renderer, schema: str | None = None, *, exact: bool = False
) -> shapes.Model:
    """Describe `metadata` for one dialect, with its tables in `schema` if that is given.

    With `exact`, the application's `@compiles` hooks are not meant for these tables.
    """
    tables = _parents_first(metadata)
    if not tables:
        raise UnsupportedSchemaError("The MetaData holds no table. Import its models first.")
    declared = frozenset(table.schema for table in tables)
    if len(declared) > 1 and declared != {None, schema}:
        raise UnsupportedSchemaError(
            f"The tables lie in several schemas ({', '.join(sorted(map(str, declared)))}). "
            "Give each schema a MetaData and a ManagedSchema of its own."
        )
    schema = schema or tables[0].schema
    reader = MetaDataReader(placed_renderer(renderer, declared, schema), schema, exact=exact)
    # SQLAlchemy warns of choices that it makes for the server, which `create_all` makes as well.
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
        model = reader.model(metadata, tables)
    if reader.problems:
        raise UnsupportedSchemaError(
            f"Quartzite cannot make and check these on {renderer.name}; leave them to a migration "
            "of your own:\n" + "\n".join(f"  {p}" for p in dict.fromkeys(reader.problems))
        )
    _check_names(model, renderer)
    return model


def _parents_first(metadata: sa.MetaData) -> list[sa.Table]:
    try:
        ordered = sa.schema.sort_tables_and_constraints(metadata.tables.values())  # type: ignore[no-untyped-call]
        for _, keys in ordered:
            for key in keys:
                _ = key.referred_table
    except sa.exc.NoReferenceError as error:
        raise UnsupportedSchemaError(f"{error}. Point the key at the Column object.") from error
    return [table for table, _ in ordered if table is not None and table.metadata is metadata]


@lru_cache(maxsize=256)
def placed_renderer(
    renderer: Renderer, declared: frozenset[str | None], schema: str | None
) -> Renderer:
    """Return a renderer that moves all that is declared in the tables' schema to `schema`."""
    if declared == {schema}:
        return renderer
    placed = _compat.with_schemas(renderer.sa_dialect, lambda s: schema if s in declared else s)
    return renderer.with_sa_dialect(placed)


def _check_names(model: shapes.Model, renderer: Renderer) -> None:
    names = [model.schema, *model.names, *(enum.name for enum in model.enums)]
    for table in model.tables:
        names += [column.name for column in table.columns]
        names += [key.name for key in table.foreign_keys]
        names += [check.name for check in table.checks]
        names.append(table.primary_key.name if table.primary_key else None)
    # The longest name is checked first, so that the advice on shortening a prefix covers all.
    for name in sorted({name for name in names if name is not None}, key=lambda n: (-len(n), n)):
        renderer.check_name(name)


def _stored_type(declared: Any, dialect: sa.Dialect) -> Any:
    """Return the type under any variant, decorator or array.

    `dialect_impl` is slower, and its cache would hide a type that has been changed in place.
    """
    type_ = _compat.variant_for(declared, dialect)
    if isinstance(type_, sa.TypeDecorator):
        return _stored_type(type_.load_dialect_impl(dialect), dialect)
    return _stored_type(type_.item_type, dialect) if isinstance(type_, sa.ARRAY) else type_


def _needs_more_than_its_name(type_: Any) -> bool:
    is_created = getattr(type_, "create_type", False) and not isinstance(type_, sa.Boolean)
    return bool(is_created or isinstance(type_, sa.Enum) or getattr(type_, "collation", None))


class MetaDataReader:
    def __init__(self, renderer: Renderer, schema: str | None, *, exact: bool) -> None:
        self.renderer = renderer
        self.schema = schema
        self.exact = exact
        self.reader = TableReader(renderer, schema)
        self.problems: list[str] = []

    def model(self, metadata: sa.MetaData, tables: list[sa.Table]) -> shapes.Model:
        self.examine("the MetaData", metadata)
        self.reader.reserve_names(tables)
        columns = [column for table in tables for column in self.reader.columns(table)]
        sequences = [column.default for column in columns if column.default is not None]
        sequences += [s for s in _compat.sequences_of(metadata) if s.column is None]
        dialect = self.reader.sa_dialect
        types = [
            (f"{column.table.name}.{column.name}", type_)
            for column in columns
            if _needs_more_than_its_name(type_ := _stored_type(column.type, dialect))
        ]
        types += [(t.name, _stored_type(t, dialect)) for t in _compat.types_of(metadata)]
        enums = {enum[:2]: enum for where, t in reversed(types) for enum in self.enums(where, t)}
        return shapes.Model(
            self.reader.schema,
            tuple(filter(None, map(self.table, tables))),
            dict(self.sequence(s) for s in filter(None, map(self.reader.sequence, sequences))),
            tuple(reversed(enums.values())),
            any_collation=all(isinstance(column.type, BaseLogicalType) for column in columns),
        )

    def examine(self, where: str, item: Any) -> None:
        found = list(item_problems(item, self.renderer))
        if not (found or self.exact):
            found += hook_problems(item, self.reader.compiler)
        self.problems += [f"{where}: {problem}" for problem in found]

    def require(self, where: str, construct: Construct) -> None:
        if construct not in self.renderer.constructs:
            self.problems.append(f"{where}: {construct.value}")

    def table(self, table: sa.Table) -> shapes.Table | None:
        def where(name: object) -> str:
            return f"{table.name}.{name if isinstance(name, str) else '(unnamed)'}"

        reader, known = self.reader, len(self.problems)
        self.examine(table.name, table)
        items: list[Any] = [*reader.columns(table), *reader.constraints(table)]
        for item in (*items, *reader.indexes(table)):
            self.examine(where(item.name), item)
        if len(self.problems) > known:
            return None
        try:
            described = reader.table(table)
        except (sa.exc.CompileError, UnknownClauseError) as error:
            self.problems.append(f"{table.name}: {error.args[0]}")
            return None
        for name, construct in constructs_of(described):
            self.require(where(name), construct)
        return described

    def sequence(self, sequence: sa.Sequence) -> tuple[str, shapes.SequenceOptions]:
        self.examine(sequence.name, sequence)
        if self.reader.schema_of(sequence) != self.reader.schema:
            self.problems.append(f"{sequence.name}: a sequence in another schema than the tables")
        options = self.reader.sequence_options(sequence)
        if options != shapes.NO_OPTIONS:
            self.require(sequence.name, Construct.SEQUENCE_OPTIONS)
        return self.renderer.catalog_name(sequence.name), options

    def is_created(self, enum: sa.Enum) -> bool:
        return getattr(enum, "create_type", True)

    def enums(self, where: str, stored: Any) -> Iterator[shapes.EnumType]:
        """Yield the enum that must be created for a type, and refuse what else it would need."""
        type_: Any = self.renderer.sa_dialect.type_descriptor(stored)
        if getattr(type_, "collation", None):
            self.require(where, Construct.COLLATION)
        if isinstance(type_, sa.Enum):
            native = self.renderer.has_enum_types and type_.native_enum
            if native and type_.name and self.is_created(type_):
                schema = self.reader.schema_of(type_)
                yield shapes.EnumType(
                    schema, self.renderer.catalog_name(type_.name), tuple(type_.enums)
                )
        elif getattr(type_, "create_type", False) and not isinstance(type_, sa.Boolean):
            self.problems.append(f"{where}: a domain, or another type that must be created first")
