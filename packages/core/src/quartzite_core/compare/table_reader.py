"""Reads one SQLAlchemy table. Whatever becomes SQL is written by SQLAlchemy's own compiler."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.sql import operators

from quartzite_core import _compat
from quartzite_core._compat import to_instance
from quartzite_core.compare.python_defaults import constant_default
from quartzite_core.dialect.definitions import UnknownClauseError, read_index
from quartzite_core.dialect.renderer import Renderer
from quartzite_core.model import shapes
from quartzite_core.util.sql_text import Lexer


class TableReader:
    def __init__(self, renderer: Renderer, schema: str | None) -> None:
        self.renderer = renderer
        #: Whether `column` fills in `python_default`, which is slow and seldom needed.
        self.reads_python_defaults = True
        self.catalog_name = renderer.catalog_name
        self.sa_dialect = renderer.sa_dialect
        self.compiler = _compat.ddl_compiler(self.sa_dialect)
        self.schema = self.catalog_name(schema) if schema else None
        #: The names that an unnamed constraint's index cannot have, by table or for the schema.
        self.taken: set[tuple[str | None, str]] = set()
        self._columns: dict[sa.Table, list[sa.Column[Any]]] = {}

    def schema_of(self, item: Any) -> str | None:
        schema = self.sa_dialect.identifier_preparer.schema_for_object(item)
        return self.catalog_name(schema) if schema else None

    def option(self, item: Any, name: str) -> Any:
        """Return one of this database's keyword options, if it was given."""
        return _compat.given_options(item, self.sa_dialect.name).get(name)

    def columns(self, table: sa.Table) -> list[sa.Column[Any]]:
        if table not in self._columns:
            self._columns[table] = [column for column in table.columns if not column.system]
        return self._columns[table]

    def constraints(self, table: sa.Table) -> list[sa.Constraint]:
        own = [c for c in table.constraints if _compat.is_created_on(c, self.compiler)]
        inline = [check for column in self.columns(table) for check in column.constraints]
        return sorted([*own, *inline], key=_compat.declaration_order)

    def indexes(self, table: sa.Table) -> list[sa.Index]:
        kept = (index for index in table.indexes if _compat.is_created_on(index, self.compiler))
        return sorted(kept, key=lambda index: str(index.name))

    def reserve_names(self, tables: Iterable[sa.Table]) -> None:
        for table in tables:
            items: list[Any] = [*table.constraints, *table.indexes]
            names = [item.name for item in items if isinstance(item.name, str)]
            if self.renderer.has_schema_wide_index_names:
                names.append(table.name)
            self.taken |= {self._slot(table, self.catalog_name(name)) for name in names}

    def _slot(self, table: sa.Table, name: str) -> tuple[str | None, str]:
        scope = None if self.renderer.has_schema_wide_index_names else table.name
        return scope, self.renderer.name_key(name)

    def table(self, table: sa.Table) -> shapes.Table:
        constraints = self.constraints(table)
        has_key = len(table.primary_key) > 0 and table.primary_key in constraints
        uniques = [c for c in constraints if isinstance(c, sa.UniqueConstraint) and len(c)]
        checks = [c for c in constraints if isinstance(c, sa.CheckConstraint)]
        columns = self.columns(table)
        inline = {check: c for c in columns for check in c.constraints} if checks else {}
        options = self.compiler.post_create_table(table).strip()
        prefixes = ((prefix.upper(), "") for prefix in _compat.table_prefixes(table))
        settings = (*prefixes, *self.renderer.table_settings(table, options))
        numbered = self.option(table, "autoincrement") and any(
            "AUTOINCREMENT" in self._definition(column) for column in table.primary_key
        )
        key = self.primary_key(table.primary_key) if has_key else None
        described = shapes.Table(
            name=self.catalog_name(table.name),
            schema=self.schema,
            columns=tuple(map(self.column, columns)),
            # With AUTOINCREMENT the key is part of its column, and loses its name.
            primary_key=replace(key, name=None) if key and numbered else key,
            foreign_keys=tuple(
                self.foreign_key(c) for c in constraints if isinstance(c, sa.ForeignKeyConstraint)
            ),
            indexes=(*map(self.unique, uniques), *map(self.index, self.indexes(table))),
            checks=tuple(self.check(check, inline.get(check)) for check in checks),
            never_reuses_keys=bool(numbered),
            comment=self.comment(table),
            options=options,
            settings=settings,
            partitions=() if self.option(table, "partition_by") else None,
        )
        return self._with_records(described, table) if table.info else described

    def _with_records(self, described: shapes.Table, table: sa.Table) -> shapes.Table:
        return replace(
            described,
            triggers=tuple(table.info.get("triggers", ())),
            retired_indexes=tuple(map(self.catalog_name, _recorded(table, "retired_indexes"))),
            retired_unique_keys=tuple(
                tuple(map(self.catalog_name, [key] if isinstance(key, str) else key))
                for key in _recorded(table, "retired_unique_keys")
            ),
        )

    def name(self, item: sa.Constraint | sa.Index) -> str | None:
        if item.name is None:
            return None
        if isinstance(item.name, str) and not isinstance(item.name, sa.schema.conv):
            return self.catalog_name(item.name)
        # SQLAlchemy shortens generated names, and names a type's check only when it is written.
        name = _compat.generated_name(item, self.sa_dialect)
        return self.catalog_name(name) if name else None

    def names(self, columns: Iterable[sa.Column[Any]]) -> tuple[str, ...]:
        return tuple([self.catalog_name(column.name) for column in columns])

    def comment(self, item: sa.Table | sa.Column[Any] | sa.Constraint) -> str | None:
        if not isinstance(item, sa.Constraint):
            return (self.sa_dialect.supports_comments and item.comment) or None
        if not (item.comment and self.sa_dialect.supports_constraint_comments):
            return None
        if self.name(item) is None:
            raise UnknownClauseError("a comment on a constraint that has no name")
        return item.comment

    def expression(self, clause: Any) -> str:
        sql = self.compiler.sql_compiler.process(clause, include_table=False, literal_binds=True)
        # A comment at the end would swallow the parenthesis that we close it with.
        return sql[: self.renderer.lexer.terms(sql)[-1].end] if "--" in sql else sql

    def column(self, column: sa.Column[Any]) -> shapes.Column:
        try:
            type_ = self.renderer.type_sql(column.type)
        except sa.exc.CompileError as error:
            message = f"the type {column.type!r} of {column.name}, which {self.renderer.name} lacks"
            raise UnknownClauseError(f"{message} ({error.args[0]})") from error
        if self._is_plain(column):
            return shapes.Column(self.catalog_name(column.name), type_, bool(column.nullable))
        generated = self.generated(column, type_)
        default = on_update = None
        if isinstance(column.server_default, sa.DefaultClause) and generated != "serial":
            sql = self.compiler.get_column_default_string(column) or ""
            default, on_update = self.renderer.split_default(sql)
        is_read = self.reads_python_defaults and not (generated or default)
        has_identity = generated in ("identity", "always")
        return shapes.Column(
            name=self.catalog_name(column.name),
            type=type_,
            nullable=self.nullable(column),
            default=default,
            generated=generated,
            former_types=tuple(
                former if isinstance(former, str) else self.renderer.type_sql(to_instance(former))
                for former in _recorded(column, "former_types")
            ),
            original=column.info.get("original", False),
            identity=self.sequence_options(column.identity if has_identity else None),
            formula=self.formula(column.computed) if column.computed is not None else None,
            on_update=on_update,
            python_default=self.python_default(column, type_) if is_read else None,
            on_conflict=None
            if column.nullable
            else _upper(self.option(column, "on_conflict_not_null")),
            comment=self.comment(column),
            distinct_values=column.info.get("quartzite_distinct_values"),
        )

    def python_default(self, column: sa.Column[Any], type_: str) -> str | None:
        """Return the constant that Python gives a required column that has no server default."""
        if column.default is None or column.nullable or column.primary_key:
            return None
        if not self.renderer.takes_literal(type_):
            return None
        return constant_default(column, self.renderer, self.compiler.sql_compiler)

    def _is_plain(self, column: sa.Column[Any]) -> bool:
        """Whether a column has only a name, a type and a rule for NULL, as most do."""
        # A formula and an identity are server defaults too.
        if column.server_default is not None or column.comment or column.info:
            return False
        if column.primary_key and column is column.table.autoincrement_column:
            return False
        has_default = self.reads_python_defaults and column.default is not None
        return not (has_default or _compat.given_options(column, self.sa_dialect.name))

    def nullable(self, column: sa.Column[Any]) -> bool:
        if column.computed is None or not self.renderer.follows_server:
            return bool(column.nullable)
        # Some servers have no required computed columns, so SQLAlchemy may leave NOT NULL out.
        return "NOT" not in self._definition(column)

    def _definition(self, column: sa.Column[Any]) -> tuple[str, ...]:
        """Return the terms that follow a column's name in `create_all`."""
        sql = self.compiler.get_column_specification(column)
        return _terms(self.renderer.lexer, sql)[1:]

    def formula(self, computed: sa.Computed) -> shapes.Formula:
        stored = self.compiler.process(computed).endswith("STORED")
        return shapes.Formula(self.expression(computed.sqltext), stored)

    def generated(
        self, column: sa.Column[Any], type_: str
    ) -> Literal["serial", "sequence", "identity", "always", "computed"] | None:
        if column.computed is not None:
            return "computed"
        if column.identity is not None and self.renderer.has_identity:
            return "always" if column.identity.always else "identity"
        if column is not column.table.autoincrement_column or not self.renderer.can_generate(type_):
            return None
        sequence = self.sequence(column.default)
        if sequence and self.renderer.has_sequences is None:
            return "sequence"
        if pattern := self.renderer.serial_pattern:
            numbered = any(re.fullmatch(pattern, term) for term in self._definition(column))
            return "serial" if numbered else None
        supplied = sequence or isinstance(column.server_default, sa.DefaultClause)
        computed_in_python = column.default is not None and not column.default.is_sequence
        no_rowid = self.option(column.table, "with_rowid") is False
        return None if supplied or computed_in_python or no_rowid else "serial"

    def sequence(self, default: object) -> sa.Sequence | None:
        """Return a column's default if it is a sequence that is created on this database."""
        if not isinstance(default, sa.Sequence) or self.renderer.has_sequences is False:
            return None
        return None if default.optional and self.sa_dialect.sequences_optional else default

    def sequence_options(self, source: sa.Sequence | sa.Identity | None) -> shapes.SequenceOptions:
        if source is None:
            return shapes.NO_OPTIONS
        type_ = None
        if isinstance(source, sa.Sequence) and source.data_type is not None:
            terms = self.renderer.lexer.terms(
                self.compiler.process(sa.schema.CreateSequence(source))
            )
            type_ = self.renderer.type_sql(source.data_type) if "AS" in terms else None
        return shapes.SequenceOptions(
            type_, *(getattr(source, name) for name in shapes.SequenceOptions._fields[1:])
        )

    def deferral(self, key: sa.Constraint) -> shapes.Deferral:
        if (key.initially or "").strip().upper() == "DEFERRED":
            return "DEFERRABLE INITIALLY DEFERRED"
        return "DEFERRABLE" if key.deferrable else ""

    def include(self, key: sa.schema.ColumnCollectionConstraint) -> tuple[str, ...]:
        if not (given := self.option(key, "include")):
            return ()
        return self.names(key.table.c[part] if isinstance(part, str) else part for part in given)

    def on_conflict(self, key: sa.schema.ColumnCollectionConstraint, option: str) -> str | None:
        if "on_conflict" not in self.renderer.supported_options:
            return None
        of_column = self.option(key.columns[0], option) if len(key) == 1 else None
        return _upper(self.option(key, "on_conflict") or of_column)

    def primary_key(self, key: sa.PrimaryKeyConstraint) -> shapes.PrimaryKey:
        method = self.option(key, "using")
        return shapes.PrimaryKey(
            self.names(_compat.key_columns(key)),
            self.name(key),
            deferral=self.deferral(key),
            include=self.include(key),
            on_conflict=self.on_conflict(key, "on_conflict_primary_key"),
            hints=f"USING {method}" if method else "",
            comment=self.comment(key),
        )

    def foreign_key(self, key: sa.ForeignKeyConstraint) -> shapes.ForeignKey:
        target = key.referred_table
        elsewhere = self.schema_of(target)
        if elsewhere is None and self.schema is not None and target.schema != key.table.schema:
            raise UnknownClauseError(f"a foreign key to {target.name}, whose schema is not named")
        on_delete, _, cleared = (key.ondelete or "").rstrip(") ").partition("(")
        cleared_names = self.renderer.lexer.items(cleared) if cleared else ()
        match = _upper(key.match)
        return shapes.ForeignKey(
            columns=self.names(element.parent for element in key.elements),
            target=self.catalog_name(target.name),
            target_columns=self.names(element.column for element in key.elements),
            target_schema=None if elsewhere == self.schema else elsewhere,
            on_delete=self.rule(on_delete),
            on_update=self.rule(key.onupdate),
            name=self.name(key),
            valid=not self.option(key, "not_valid"),
            on_delete_columns=tuple(map(self.renderer.read_name, cleared_names)),
            hints=self._idle_rules(key) if self.renderer.shows_default_rules else "",
            match=None if match == "SIMPLE" else match,
            deferral=self.deferral(key),
            comment=self.comment(key),
        )

    def _idle_rules(self, key: sa.ForeignKeyConstraint) -> str:
        rules = {"DELETE": key.ondelete, "UPDATE": key.onupdate}.items()
        idle = ((on, rule) for on, rule in rules if rule and self.rule(rule) == "NO ACTION")
        return " ".join(f"ON {on} {_upper(rule)}" for on, rule in idle)

    def rule(self, declared: str | None) -> str:
        rule = _upper(declared) or "NO ACTION"
        return "NO ACTION" if rule == "RESTRICT" and not self.renderer.has_restrict else rule

    def check(self, check: sa.CheckConstraint, column: sa.Column[Any] | None) -> shapes.Check:
        return shapes.Check(
            self.expression(check.sqltext),
            self.name(check),
            None if column is None else self.catalog_name(column.name),
            valid=not self.option(check, "not_valid"),
            comment=self.comment(check) if column is None else None,
        )

    def unique(self, key: sa.UniqueConstraint) -> shapes.Index:
        columns, include, declared = self.names(key.columns), self.include(key), self.name(key)
        table = self.catalog_name(key.table.name)
        choices = (self.renderer.unique_name(table, (*columns, *include), n) for n in count())
        name = declared or next(n for n in choices if self._slot(key.table, n) not in self.taken)
        self.taken.add(self._slot(key.table, name))
        return shapes.Index(
            name,
            tuple(map(shapes.IndexColumn, columns)),
            unique=True,
            constraint=True,
            include=include,
            nulls_not_distinct=bool(self.option(key, "nulls_not_distinct")),
            deferral=self.deferral(key),
            on_conflict=self.on_conflict(key, "on_conflict_unique"),
            named=declared is not None,
            comment=self.comment(key),
        )

    def index(self, index: sa.Index) -> shapes.Index:
        name = self.name(index) or ""
        columns = [self._plain_part(expression) for expression in index.expressions]
        # Most indexes are plain, and compiling one is slow.
        if all(columns) and not _compat.given_options(index, self.sa_dialect.name):
            described = shapes.Index(name, tuple(filter(None, columns)), bool(index.unique))
        else:
            sql = self.compiler.process(sa.schema.CreateIndex(index))
            described = read_index(self.renderer, name, sql)
        if "former_columns" not in index.info:
            return described
        former = map(shapes.IndexColumn.parse, _recorded(index, "former_columns"))
        return replace(
            described,
            former_columns=tuple(
                tuple(part._replace(name=self.catalog_name(part.name)) for part in shape)
                for shape in former
            ),
        )

    def _plain_part(self, expression: Any) -> shapes.IndexColumn | None:
        # A column looks for an attribute that it lacks among its type's operators, which is slow.
        modifier = expression.modifier if isinstance(expression, sa.UnaryExpression) else None
        if modifier in (operators.asc_op, operators.desc_op):
            expression = expression.element
        if not isinstance(expression, sa.Column):
            return None
        return shapes.IndexColumn(self.catalog_name(expression.name), modifier is operators.desc_op)


@lru_cache(maxsize=1024)  # Most tables define their key in the same words.
def _terms(lexer: Lexer, sql: str) -> tuple[str, ...]:
    return tuple(lexer.terms(sql))


def _recorded(item: sa.schema.SchemaItem, key: str) -> Iterable[Any]:
    """Return a list from an item's `info`, where one entry may also stand alone."""
    value = item.info.get(key, ())
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


@lru_cache(maxsize=64)
def _upper(phrase: str | None) -> str | None:
    return " ".join((phrase or "").upper().split()) or None
