"""Describes tables that revisions may own. What apply would refuse is noted and left out."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from quartzite_core import _compat
from quartzite_core.compare.describe import MetaDataReader, placed_renderer
from quartzite_core.dialect.definitions import UnknownClauseError
from quartzite_core.dialect.registry import Dialect
from quartzite_core.dialect.renderer import Renderer
from quartzite_core.errors import UnsupportedSchemaError
from quartzite_core.managed import ManagedSchema
from quartzite_core.model import shapes
from quartzite_core.model.constructs import Construct, constructs_of
from quartzite_core.model.findings import APPLY_REMEDY, NEVER_ALTERS, Finding
from quartzite_core.model.inventory import Counter, Item, Outline
from quartzite_core.strict.hooks import CreationHooks, unusual_constraints
from quartzite_core.util.iterables import group_by

_REVISE = "Add what is missing with a revision."
_REVISE_OR_APPLY = "Add what is missing with a revision or, for a library's tables, with an apply."


class ApplicationTables(ManagedSchema):
    """The tables that one `MetaData` has in one schema. `outline` and `model` fill in the rest."""

    is_add_only = False

    def __init__(
        self,
        source: ManagedSchema,
        schema: str | None,
        tables: list[sa.Table],
        default: str | None,
        *,
        revised: bool,
    ) -> None:
        """`revised` says that revisions own the tables, so that no apply has touched them."""
        super().__init__(source.metadata, schema=schema)
        self.tables = tables
        #: The schema to show in a finding's name. One that varies by tenant is left out.
        self.label = None if source.schema or schema == default else schema
        self._placed = frozenset(table.schema for table in tables) if source.schema else None
        self._default = default
        self._revised = revised
        self._remedy = _REVISE if revised else _REVISE_OR_APPLY
        #: The sequences that lie in this schema, wherever their columns are.
        self.sequences: list[sa.Sequence] = []
        self.views: list[str] = []
        self.counters: list[Counter] = []
        self.hooks = CreationHooks()
        self._skipped: dict[str, str] = {}
        self._fetched: dict[str, list[sa.Column[Any]]] = defaultdict(list)
        self._defaulted: dict[str, list[sa.Column[Any]]] = defaultdict(list)
        #: The names of the constraints that a model cannot hold, by table.
        self._unusual: dict[str, list[str]] = {}
        #: The SQL of the exclusion constraints that have no name, by table.
        self._exclusions: dict[str, list[str]] = {}
        self._key_orders: dict[str, tuple[str, ...]] = {}
        self._describer: _LenientReader | None = None
        #: The tables whose details no catalog query needs, until `findings` has read them.
        self._unread: list[sa.Table] | None = None

    def _new_reader(self, dialect: Dialect) -> "_LenientReader":
        renderer = dialect.renderer
        if self._placed:
            renderer = placed_renderer(renderer, self._placed, self.schema)
        elif self.schema:  # A key may lead to a table in the default schema.
            renderer = placed_renderer(renderer, frozenset([None]), self._default)
        return _LenientReader(renderer, self.schema)

    def outline(self, dialect: Dialect) -> Outline:
        self._describer = self._new_reader(dialect)
        reader = self._describer.reader
        name = reader.catalog_name
        drawn = [
            (column, sequence)
            for table in self.tables
            for column in reader.columns(table)
            if column.default is not None and (sequence := reader.sequence(column.default))
        ]
        self.counters = []
        for column, sequence in drawn:
            home = reader.schema_of(sequence)
            home = None if home == (reader.schema or self._default) else home
            where = name(column.table.name), name(column.name)
            self.counters.append(Counter(*where, name(sequence.name), home))
        sequences = [name(sequence.name) for sequence in self.sequences]
        tables = [name(table.name) for table in self.tables]
        return Outline(reader.schema, tables, sequences, self.counters)

    def model(self, dialect: Dialect) -> shapes.Model:
        # The outline's reader has listed the columns already. It can describe them only once.
        reader, self._describer = self._describer or self._new_reader(dialect), None
        renderer = reader.renderer
        stored = [table for table in self.tables if not _is_view(table)]
        self.views = [renderer.catalog_name(t.name) for t in self.tables if _is_view(t)]
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            try:
                model = reader.model(self.metadata, stored)
            except sa.exc.NoReferenceError as error:
                raise UnsupportedSchemaError(f"{error}. Import all the models first.") from error
        self._skipped, self._reader, self._unread = reader.skipped, reader.reader, stored
        # The catalog is asked for these too, so that it says whether they exist.
        outlines = (shapes.Table(name, model.schema, ()) for name in [*self.views, *self._skipped])
        sequences = {n: o for n, o in model.sequences.items() if n not in reader.elsewhere}
        sequences.update(
            map(reader.sequence, filter(None, map(reader.reader.sequence, self.sequences)))
        )
        self.hooks.names |= {
            renderer.catalog_name(s.name) for s in _compat.sequences_of(self.metadata)
        }
        return replace(model, tables=(*model.tables, *outlines), sequences=sequences)

    def _read_details(self, tables: list[sa.Table]) -> None:
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            self.hooks.read(self.metadata, self._reader)
        for table in tables:
            self._read_columns(table)

    def _read_columns(self, table: sa.Table) -> None:
        reader, name = self._reader, self._reader.catalog_name
        table_name = name(table.name)
        if table.autoincrement_column is not None and len(table.primary_key) > 1:
            self._key_orders[table_name] = reader.names(table.primary_key.columns)
        if unusual := [(reader.name(c), sql) for c, sql in unusual_constraints(table, reader)]:
            self._unusual[table_name] = [given for given, _ in unusual if given]
            # The server makes one constraint of those that are alike, and keeps a given name.
            named = {sql[sql.find("EXCLUDE ") :] for given, sql in unusual if given}
            unnamed = {sql for _, sql in unusual if sql.startswith("EXCLUDE ")}
            self._exclusions[table_name] = sorted(unnamed - named)
        for column in reader.columns(table):
            if column.default is not None and column.server_default is None:
                is_required = not (self._revised or column.nullable or column.primary_key)
                if is_required and reader.sequence(column.default) is None:
                    self._defaulted[table_name].append(column)
            if _is_default_unknown(column) or type(column.server_onupdate) is sa.FetchedValue:
                self._fetched[table_name].append(column)

    def is_compared(self, table: shapes.Table) -> bool:
        return table.name not in self.views and table.name not in self._skipped

    def findings(
        self, dialect: Dialect, model: shapes.Model, catalog: shapes.Catalog
    ) -> list[Finding]:
        if self._unread is not None:
            self._read_details(self._unread)
            self._unread = None
        renderer = dialect.renderer
        live = {renderer.name_key(table.name): table for table in catalog.tables}
        tables = [
            self.beside(table, live.get(renderer.name_key(table.name)))
            for table in filter(self.is_compared, model.tables)
        ]
        found = super().findings(dialect, replace(model, tables=tuple(tables)), catalog)
        found = [replace(finding, remedy=self._remedy_for(finding)) for finding in found]
        for table in tables:
            if table.name in self._unusual and (has := live.get(renderer.name_key(table.name))):
                found += self._absent_constraints(table.name, has)
        present = {*live, *map(renderer.name_key, catalog.other_objects)}
        return found if catalog.refusal else [*found, *self._outlines(renderer, catalog, present)]

    def _absent_constraints(self, table: str, live: shapes.Table) -> Iterator[Finding]:
        key = self._reader.renderer.name_key
        parts: list[Any] = [*live.indexes, *live.checks, *live.foreign_keys]
        present = {key(part.name or "") for part in parts}
        for name in self._unusual[table]:
            if key(name) not in present:
                message = f"The constraint {name} on {table} does not exist."
                yield Finding("missing", "constraint", live.schema, table, name, message, _REVISE)

    def absent_exclusions(self, live: shapes.Table, items: Sequence[Item]) -> Iterator[Finding]:
        """Unnamed exclusion constraints are counted, since their definitions are not compared."""
        if not (declared := self._exclusions.get(live.name)):
            return
        present = {i.name for i in items if i.keyword == "exclude" and i.table == live.name}
        if (lacking := len(declared) - len(present.difference(self._unusual[live.name]))) > 0:
            message = f"Table {live.name} lacks {lacking} of these: {'; '.join(declared)}."
            where = (live.schema, live.name, "exclude")
            yield Finding("missing", "constraint", *where, message, _REVISE)

    def _remedy_for(self, finding: Finding) -> str:
        if finding.remedy == APPLY_REMEDY:
            return self._remedy
        has_option = finding.loosening or finding.pruning
        if has_option and not self._revised:
            return f"For a library's tables, {finding.remedy}"
        if finding.is_drift and (has_option or NEVER_ALTERS in finding.remedy):
            ending = "or, if the rows allow it, run:" if finding.sql else "or the database."
            return f"Change the model {ending}"
        return finding.remedy

    def _outlines(
        self, renderer: Renderer, catalog: shapes.Catalog, present: set[str]
    ) -> Iterator[Finding]:
        for name in [*self.views, *self._skipped]:
            subject: Any = "view" if name in self.views else "table"
            where = (subject, catalog.schema, name, name)
            if renderer.name_key(name) not in present:
                message = f"{subject.capitalize()} {name} does not exist."
                yield Finding("missing", *where, message, self._remedy, blocking=True)
            elif name in self._skipped:
                message = f"Table {name} is not compared, because of {self._skipped[name]}."
                yield Finding("note", *where, message)

    def beside(self, wanted: shapes.Table, live: shapes.Table | None) -> shapes.Table:
        """Complete a table with what depends on the live one."""
        if live is None:
            return wanted
        key = self._reader.renderer.name_key
        # `create_all` moves a key's numbered column to the front, and Alembic's revisions do not.
        order = self._key_orders.get(wanted.name)
        if (
            order
            and wanted.primary_key
            and live.primary_key
            and list(map(key, order)) == list(map(key, live.primary_key.columns))
        ):
            wanted = replace(wanted, primary_key=replace(wanted.primary_key, columns=order))
        fetched, defaulted = (
            self._fetched.get(wanted.name, ()),
            self._defaulted.get(wanted.name, ()),
        )
        if not (fetched or defaulted):
            return wanted
        present = self._reader.renderer.by_name(live.columns)
        changes: dict[str, dict[str, Any]] = defaultdict(dict)
        for declared in defaulted:
            name = key(self._reader.catalog_name(declared.name))
            if name not in present or present[name].default:
                type_ = self._reader.renderer.type_sql(declared.type)
                changes[name]["python_default"] = self._reader.python_default(declared, type_)
        # For a `FetchedValue`, the model leaves it to the server how a column is filled.
        for declared in fetched:
            if (name := key(self._reader.catalog_name(declared.name))) in present:
                rules = ["default", "generated", "identity", "formula"]
                rules = ["on_update", *rules * _is_default_unknown(declared)]
                changes[name] |= {rule: getattr(present[name], rule) for rule in rules}
        if not changes:
            return wanted
        columns = (
            replace(column, **changes[key(column.name)]) if key(column.name) in changes else column
            for column in wanted.columns
        )
        return replace(wanted, columns=tuple(columns))


def by_schema(
    source: ManagedSchema,
    default: str | None,
    includes: Callable[[sa.Table], bool] | None,
    *,
    revised: bool,
) -> list[ManagedSchema]:
    """Split a `MetaData` by the schemas of its tables. A subclass describes itself, and stays."""
    if type(source) is not ManagedSchema or not source.metadata.tables:
        return [source]
    tables = [t for t in source.metadata.tables.values() if includes is None or includes(t)]
    declared = {table.schema for table in tables}
    if source.schema and len(declared) == 1:
        return [ApplicationTables(source, source.schema, tables, default, revised=revised)]
    groups = group_by(tables, lambda table: table.schema or source.schema)
    parts = [
        ApplicationTables(source, schema, own, default, revised=revised)
        for schema, own in groups.items()
    ]
    homes = {part.schema or default: part for part in parts}
    for sequence in _compat.sequences_of(source.metadata):
        is_included = sequence.column is None or sequence.column.table in tables
        if is_included and (home := homes.get(sequence.schema or source.schema or default)):
            home.sequences.append(sequence)
    return [*parts]


def _is_view(table: sa.Table) -> bool:
    # Alembic's cookbook marks a view in `info`.
    return bool(getattr(table, "is_view", False) or table.info.get("is_view"))


def _is_default_unknown(column: sa.Column[Any]) -> bool:
    if column.server_default is None:
        return column.type.__visit_name__ == "DOMAIN"
    return type(column.server_default) is sa.FetchedValue


class _LenientReader(MetaDataReader):
    def __init__(self, renderer: Renderer, schema: str | None) -> None:
        super().__init__(renderer, schema, exact=True)
        self._kept = renderer.constructs
        self.reader.reads_python_defaults = False
        #: The tables that cannot be described, each with the reason.
        self.skipped: dict[str, str] = {}
        #: The sequences that lie in another schema.
        self.elsewhere: set[str] = set()

    def examine(self, where: str, item: Any) -> None:
        if isinstance(item, sa.Sequence) and self.reader.schema_of(item) != self.reader.schema:
            self.elsewhere.add(self.renderer.catalog_name(item.name))

    def is_created(self, enum: sa.Enum) -> bool:
        # A revision creates an enum that has `create_type=False`. One without values only names it.
        return bool(enum.enums) or super().is_created(enum)

    def table(self, table: sa.Table) -> shapes.Table | None:
        name, kept = self.renderer.catalog_name(table.name), self._kept
        try:
            described = self.reader.table(table)
        except (sa.exc.CompileError, UnknownClauseError) as error:
            self.skipped[name] = str(error.args[0]).rstrip(".")
            return None
        if Construct.CHECK not in kept:
            described = replace(described, checks=())
        used = constructs_of(described) if len(kept) < len(Construct) else ()
        if lacking := next((construct for _, construct in used if construct not in kept), None):
            self.skipped[name] = lacking.value
        elif _compat.custom_creation(table):
            self.skipped[name] = "the statement that makes it"
        return None if name in self.skipped else described
