"""The strict comparison of an application's `target_metadata`, within env.py's own filters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from quartzite_core import _compat
from quartzite_core.compare.plan import Plan
from quartzite_core.errors import ConfigurationError
from quartzite_core.managed import ManagedSchema, managed_schemas
from quartzite_core.model import shapes
from quartzite_core.model.findings import Finding
from quartzite_core.planning import plan
from quartzite_core.strict.names import Accepted
from quartzite_core.strict.survey import VERSION_TABLE, Strict

Filter = Callable[..., bool]


class Application:
    """The application's own tables, as one `context.configure()` gives them."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._targets: Sequence[sa.MetaData] = _compat.to_list(options.get("target_metadata"), [])
        self._include_name: Filter = options["include_name"]
        self._include_object: Filter = options["include_object"]
        self._version_table: str = options.get("version_table", VERSION_TABLE)
        self._default: str | None = None
        self._declared: dict[tuple[str | None, str], sa.Table] = {}

    def plan(
        self, connection: sa.Connection, managed: Sequence[ManagedSchema], accept: Iterable[str]
    ) -> Plan:
        """Compare the application's tables strictly, and the `managed` ones as usual."""
        if not self._targets:
            raise ConfigurationError(
                "A strict check compares the application's models with the database. Pass them "
                "to context.configure() as target_metadata."
            )
        self._default = connection.dialect.default_schema_name
        self._declared = {
            (self._named(table.schema), table.name.lower()): table
            for target in self._targets
            for table in target.tables.values()
        }
        strict = Strict(
            Accepted(accept),
            managed,
            self._version_table,
            self._includes,
            self._leaves_out,
            revised=True,
        )
        return plan(connection, [*managed, *managed_schemas(self._targets)], strict=strict)

    def _named(self, schema: str | None) -> str | None:
        """Return a schema as Alembic names it to a filter."""
        return None if schema == self._default else schema

    def _includes(self, table: sa.Table) -> bool:
        schema = self._named(table.schema)
        reflection = sa.Table(table.name, sa.MetaData(), schema=schema)
        return (
            (schema is None or self._include_name(schema, "schema", {}))
            and self._include_name(table.name, "table", _parents(schema, table.name, is_own=True))
            and self._include_object(table, table.name, "table", False, reflection)
        )

    def _leaves_out(self, finding: Finding, live: shapes.Table | None) -> bool:
        if finding.table is None or finding.id is None:
            return False
        schema, is_extra = self._named(finding.schema), finding.id.startswith("extra:")
        name = finding.table.lower()
        declared = self._declared.get((schema, name), self._declared.get((None, name)))
        if is_extra and finding.subject in ("table", "view"):
            table = sa.Table(finding.table, sa.MetaData(), schema=schema)
            return declared is not None or not (
                self._include_name(table.name, "table", _parents(schema, table.name, is_own=True))
                and self._include_object(table, table.name, "table", True, None)
            )
        if declared is None or live is None:
            return False
        has, needs = (_part(table, finding) for table in (_reflection(live, schema), declared))
        if (item := has if needs is None else needs) is None:
            return False
        kinds = {sa.Column: "column", sa.Index: "index", sa.UniqueConstraint: "unique_constraint"}
        kind = next((kind for cls, kind in kinds.items() if isinstance(item, cls)), None)
        kind = kind or item.__visit_name__.removeprefix("table_or_column_")
        if has is not None and not self._include_name(has.name, kind, _parents(schema, live.name)):
            return True
        other = None if needs is None else has
        return not self._include_object(item, item.name, kind, needs is None, other)


def _parents(schema: str | None, table: str, *, is_own: bool = False) -> dict[str, str | None]:
    """Return `parent_names` for a part of a table or, with `is_own`, for the table itself."""
    qualified = f"{schema}.{table}" if schema else table
    parents = {"schema_name": schema, "schema_qualified_table_name": qualified}
    return parents if is_own else parents | {"table_name": table}


def _reflection(live: shapes.Table, schema: str | None) -> sa.Table:
    """Build what a filter is used to getting for a live table, less its columns' types."""
    items: list[Any] = [sa.Column(c.name, nullable=c.nullable) for c in live.columns]
    for index in live.indexes:
        parts: list[Any] = [sa.text(p.name) if p.is_expression else p.name for p in index.columns]
        if index.constraint:
            items.append(sa.UniqueConstraint(*parts, name=index.name))
        else:
            items.append(sa.Index(index.name, *parts, unique=index.unique))
    metadata = sa.MetaData()
    for key in live.foreign_keys:
        place = key.target_schema or schema
        columns: list[Any] = [sa.Column(name) for name in key.target_columns]
        sa.Table(key.target, metadata, *columns, schema=place, extend_existing=True)
        items.append(sa.ForeignKeyConstraint(key.columns, columns, name=key.name))
    items += [sa.CheckConstraint(sa.text(check.sql), name=check.name) for check in live.checks]
    return sa.Table(live.name, sa.MetaData(), *items, schema=schema)


def _part(table: sa.Table, finding: Finding) -> Any:
    """Return the column, index or constraint of `table` that a finding is about, if any."""
    items: list[Any] = [*table.indexes, *table.constraints]
    if finding.subject in ("column", "comment", "enum", "position", "sequence"):
        items = list(table.columns)
    elif finding.subject not in ("index", "foreign key", "check", "constraint"):
        return None
    name = (finding.name or "").lower()
    return next((item for item in items if str(item.name).lower() == name), None)
