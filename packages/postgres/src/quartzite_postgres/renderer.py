"""PostgreSQL's SQL. In online mode, no statement that scans a table blocks reads or writes."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import sqlalchemy as sa

from quartzite_core.dialect.base_renderer import unquoted
from quartzite_core.dialect.catalog_guards import CatalogGuardRenderer, IndexRows, KeyRows
from quartzite_core.dialect.definitions import read_parameters
from quartzite_core.model import changes as c
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.constructs import Construct
from quartzite_core.model.shapes import (
    Column,
    ForeignKey,
    Index,
    IndexColumn,
    Model,
    PrimaryKey,
    Settings,
    Table,
)
from quartzite_postgres import _compat
from quartzite_postgres.blocks import block
from quartzite_postgres.loosening import PostgresLoosening
from quartzite_postgres.types import PostgresTypes
from quartzite_postgres.verification import PostgresVerification

_SERIALS = {"SMALLINT": "SMALLSERIAL", "INTEGER": "SERIAL", "BIGINT": "BIGSERIAL"}
# A serial's sequence is looked up, because its name cannot be predicted: the server may truncate or
# number it, and keeps it when the table is renamed.
_GRANT_SERIALS = """DECLARE counter regclass;
BEGIN
    FOR counter IN
        SELECT s.oid FROM pg_attrdef a
        JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
        JOIN pg_class s ON d.refclassid = 'pg_class'::regclass AND d.refobjid = s.oid
        WHERE s.relkind = 'S' AND a.adrelid = {table}
    LOOP
        EXECUTE 'GRANT USAGE ON SEQUENCE ' || counter || {to};
    END LOOP;
END"""
# Supabase's default privileges open each new table to the two roles of its public HTTP API. A
# script may also meet tables that were there before, so one with rows or row security is left.
_CLOSE_TO_API_ROLES = """DECLARE opened record;
BEGIN
    FOR opened IN
        SELECT DISTINCT o.oid::regclass AS name, r.rolname
        FROM pg_default_acl d, aclexplode(d.defaclacl) a, pg_roles r, pg_class t, LATERAL (
            SELECT t.oid UNION SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
            WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = t.oid) o
        WHERE r.oid = a.grantee AND r.rolname IN ('anon', 'authenticated')
        AND d.defaclrole = t.relowner AND d.defaclnamespace IN (0, t.relnamespace)
        AND r.oid <> t.relowner AND NOT t.relrowsecurity AND t.oid IN (
            {tables})
        AND pg_relation_size(t.oid) = 0
    LOOP
        EXECUTE 'REVOKE ALL ON ' || opened.name || ' FROM ' || opened.rolname;
    END LOOP;
END"""


class PostgresRenderer(PostgresTypes, CatalogGuardRenderer):
    name = "postgres"
    loosening = PostgresLoosening
    verification = PostgresVerification
    max_name_bytes: ClassVar[int] = 63
    creates_schemas = True
    add_column_clause = "ADD COLUMN"
    supported_options = (
        "concurrently", "ignore_search_path", "include", "not_valid", "nulls_not_distinct", "ops",
        "partition_by", "tablespace", "using", "where", "with",
    )  # fmt: skip
    supported_prefixes = ("UNLOGGED",)
    serial_pattern = "(SMALL|BIG)?SERIAL"
    follows_server = True
    names_unique_keys = True
    has_enum_types = True
    has_operator_classes = True
    reads_comments = True
    reads_identity = True

    @property
    def constructs(self) -> frozenset[Construct]:
        return frozenset(Construct)

    def make_sa_dialect(self) -> sa.Dialect:
        from sqlalchemy.dialects.postgresql.base import PGDialect

        return _compat.for_any_server(PGDialect(paramstyle="named"))  # type: ignore[no-untyped-call]

    def table_settings(self, table: sa.Table, options: str) -> Settings:
        settings: list[tuple[str, str]] = []
        for line in filter(None, map(str.strip, options.split("\n "))):
            if line.startswith("WITH ("):
                settings += read_parameters(self, line.removeprefix("WITH (")[:-1])
            elif clause := re.fullmatch("(PARTITION BY|USING|TABLESPACE) (.*)", line, re.DOTALL):
                settings.append((clause[1], clause[2]))
        return tuple(settings)

    def can_add_setting(self, name: str) -> bool:
        return name.islower()

    def alter_settings(self, old: Table | Index, new: Table | Index, table: Table) -> list[str]:
        before, after = dict(old.settings), dict(new.settings)
        actions = [f"RESET ({name})" for name in before if name not in after and name.islower()]
        forms = {"UNLOGGED": "UNLOGGED", "USING": "ACCESS METHOD {}", "TABLESPACE": "TABLESPACE {}"}
        for name, value in after.items():
            if before.get(name) != value and name.islower():
                actions.append(f"SET ({name} = {value})")
            elif before.get(name) != value and name in forms:
                actions.append(f"SET {forms[name].format(value)}")
        kind = "INDEX" if isinstance(new, Index) else "TABLE"
        return [f"ALTER {kind} {self.qualify(table.schema, new.name)} {a}" for a in actions]

    def unique_name(self, table: str, columns: Sequence[str], attempt: int) -> str:
        return self._servers_name(table, columns, f"key{attempt or ''}")

    def check_name_for(self, table: str, columns: Sequence[str], attempt: int) -> str:
        return self._servers_name(
            table, columns if len(columns) == 1 else (), f"check{attempt or ''}"
        )

    def key_name(self, table: Table, key: PrimaryKey | ForeignKey) -> str:
        if isinstance(key, PrimaryKey):
            return key.name or self._servers_name(table.name, (), "pkey")
        return key.name or self._servers_name(table.name, key.columns, "fkey")

    def _servers_name(self, table: str, columns: Sequence[str], label: str) -> str:
        """Name a constraint as the server does, which shortens the longer part until all fits."""
        first, second = table.encode(), "_".join(columns).encode()
        while len(first) + len(second) + bool(second) + len(label) >= self.max_name_bytes:
            first, second = (
                (first[:-1], second) if len(first) > len(second) else (first, second[:-1])
            )
        return "_".join([*(p.decode(errors="ignore") for p in (first, second) if p), label])

    def column_type(self, column: Column) -> str:
        if column.generated == "serial":
            return _SERIALS.get(column.type, "SERIAL")
        return super().column_type(column)

    def change_type(self, old: Column, column: Column) -> str:
        target = self.split_type(column.type)[0]
        if self.may_round(old.type, column.type):
            # A value that the round trip changes becomes text that is no number, and so fails.
            name, source = self.quote(column.name), self.split_type(old.type)[0]
            if self.capacity(source).family.startswith("text"):
                source = "NUMERIC" + "[]" * target.endswith("[]")
            fault = f"('rounding would change ' || {name}::TEXT)::{target}"
            return (
                f"TYPE {column.type} USING CASE "
                f"WHEN {name}::{target}::{source} <> {name}::{source} "
                f"THEN {fault} ELSE {name}::{target} END"
            )
        # A cast to a type with a length would truncate longer values. Without one, they fail.
        item, array, _ = self.capacity(column.type).family.partition("[")
        if item in ("text", "padded text") or re.match(r"BIT\b", item):
            target = ("TEXT" if item.endswith("text") else "VARBIT") + "[]" * bool(array)
        elif '"' in target or not target.isupper():
            # SQLAlchemy writes built-in types in upper case. Only text can be cast to an enum.
            target = f"TEXT::{target}"
        return f"TYPE {column.type} USING {self.quote(column.name)}::{target}"

    def alter_column(self, table: Table, old: Column, new: Column) -> list[str]:
        column = f"ALTER COLUMN {self.quote(new.name)}"
        when = "ALWAYS" if new.generated == "always" else "BY DEFAULT"
        if old.generated == "serial" and new.generated != "serial":
            # The identity goes on from the serial's next number.
            swap = f"{column} DROP DEFAULT, {column} ADD GENERATED {when} AS IDENTITY (RESTART "
            sql = f"{self.literal(self.alter(table, swap))} || {old.default} || ')'"
            return block(f"BEGIN\n    EXECUTE {sql};\nEND")
        if old.type != new.type and old.default and not old.generated:
            # USING does not apply to the default, which the server may have no cast for.
            actions = ["DROP DEFAULT", self.change_type(old, new)]
            actions += [f"SET DEFAULT {new.default}"] * (new.default is not None)
            retyped = self.alter(table, ", ".join(f"{column} {action}" for action in actions))
            rest = replace(old, type=new.type, default=new.default)
            return [retyped, *self.alter_column(table, rest, new)]
        actions = [f"GENERATED {when}"] * (old.generated != new.generated)
        if old.identity != new.identity:
            actions += self.sequence_clauses(new.identity)
        version = self.sa_dialect.server_version_info or ()
        if new.formula and old.formula != new.formula and version >= (17,):
            actions.append(f"EXPRESSION AS ({new.formula.sql})")
        settings = " ".join(f"SET {action}" for action in actions)
        own = [self.alter(table, f"{column} {settings}")] if actions else []
        return super().alter_column(table, old, new) + own + self._retype_counter(old, new)

    def _retype_counter(self, old: Column, new: Column) -> list[str]:
        """A serial's sequence has a type of its own, and would stop at the old type's limit."""
        named = re.fullmatch(r"nextval\(('.*')::regclass\)", old.default or "")
        has, needs = self.capacity(old.type), self.capacity(new.type)
        if not (named and needs.family == "integer" and needs.size > has.size):
            return []
        return [f"ALTER SEQUENCE {unquoted(named[1])} AS {new.type}"]

    def loosen_column(self, table: Table, old: Column, new: Column) -> list[str]:
        # With USING, the server would no longer see that each value fits, and would rewrite them.
        actions = [f"TYPE {new.type}"] * (old.type != new.type)
        actions += ["DROP NOT NULL"] * (old.nullable != new.nullable)
        column = f"ALTER COLUMN {self.quote(new.name)}"
        return [self.alter(table, ", ".join(f"{column} {action}" for action in actions))]

    def as_added(self, index: Index) -> Index:
        return index

    def unguarded(self, change: Change) -> str:
        match change:
            case c.CreateIndex(table, index) if index.constraint:
                return self.alter(table, f"ADD {self.unique_key(index)}")
            case c.AddForeignKey(_, item) | c.AddCheck(_, item) if not item.valid:
                return f"{super().unguarded(change)} NOT VALID"
            case _:
                return super().unguarded(change)

    def guard(self, change: Change, statement: str) -> list[str]:
        match change:
            case c.CreateIndex(_, index) if index.constraint:
                return super().guard(change, statement)
            case c.CreateEnum(enum):
                name = self.literal(self.qualify(enum.schema, enum.name))
                return self.run_if(f"to_regtype({name}) IS NULL", statement)
            case c.CreateSequence() | c.CreateTable() | c.CreateIndex():
                return [re.sub("(SEQUENCE|TABLE|INDEX) ", r"\1 IF NOT EXISTS ", statement, count=1)]
            case c.AddColumn(table, column):
                return [self.alter(table, f"ADD COLUMN IF NOT EXISTS {self.column(column)}")]
            case c.DropIndex(table, index) if index.constraint:
                return [self.alter(table, f"DROP CONSTRAINT IF EXISTS {self.quote(index.name)}")]
            case c.DropIndex(table, index):
                return [f"DROP INDEX IF EXISTS {self.qualify(table.schema, index.name)}"]
            case _:
                return super().guard(change, statement)

    def lock_timeout(self, seconds: int | None) -> list[str]:
        return [f"SET lock_timeout = '{seconds}s'" if seconds else "RESET lock_timeout"]

    def planner_hints(self, table: Table) -> list[str]:
        statements = []
        for column in table.columns:
            if count := column.distinct_values:
                own = f"{self.find_column(table, column.name)} AND attoptions::text ~ 'n_distinct='"
                hint = f"ALTER COLUMN {self.quote(column.name)} SET (n_distinct = {count})"
                unset = f"NOT EXISTS (SELECT 1 FROM {own})"
                statements += self.run_if(unset, self.alter(table, hint))
        return statements

    def close_new_tables(self, tables: Sequence[Table]) -> list[str]:
        oids = ",\n            ".join(self.oid(table.schema, table.name) for table in tables)
        return block(_CLOSE_TO_API_ROLES.format(tables=oids))

    def run_if(self, condition: str, statement: str) -> list[str]:
        return block(f"BEGIN\n    IF {condition} THEN\n        {statement};\n    END IF;\nEND")

    def oid(self, schema: str | None, name: str) -> str:
        return f"to_regclass({self.literal(self.qualify(schema, name))})"

    def find_schema_object(self, change: c.CreateSchema | c.CreateSequence) -> str:
        # CREATE SCHEMA IF NOT EXISTS demands the right to create one even when it exists.
        if isinstance(change, c.CreateSchema):
            return f"pg_namespace WHERE nspname = {self.literal(change.schema)}"
        return f"pg_class WHERE oid = {self.oid(change.schema, change.name)}"

    def find_table(self, table: Table) -> str:
        return f"pg_class WHERE oid = {self.oid(table.schema, table.name)}"

    def find_column(self, table: Table, name: str) -> str:
        oid = self.oid(table.schema, table.name)
        return f"pg_attribute WHERE attrelid = {oid} AND attname = {self.literal(name)}"

    def find_primary_key(self, table: Table) -> str:
        oid = self.oid(table.schema, table.name)
        return f"pg_constraint WHERE conrelid = {oid} AND contype = 'p'"

    def find_constraint(self, table: Table, name: str) -> str:
        oid = self.oid(table.schema, table.name)
        return f"pg_constraint WHERE conrelid = {oid} AND conname = {self.literal(name)}"

    def find_keys(self, table: Table, *, foreign: bool) -> KeyRows:
        oid = self.oid(table.schema, table.name)
        if foreign:
            source = (
                "pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey) "
                f"WHERE conrelid = {oid} AND contype = 'f'"
            )
            return KeyRows(source, "conname", "attname")
        source = (
            "pg_index JOIN pg_attribute ON attrelid = indrelid "
            f"AND attnum = ANY(indkey[0:indnkeyatts - 1]) WHERE indrelid = {oid} "
            "AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL"
        )
        return KeyRows(source, "indexrelid", "attname")

    def find_index(self, table: Table, name: str) -> IndexRows:
        source = f"pg_attribute WHERE attrelid = {self.oid(table.schema, name)}"
        return IndexRows(source, "attname", "attnum")

    def statements(self, change: Change) -> list[str]:
        if isinstance(change, c.ReplaceIndex) and change.replacement_is_ready:
            return [
                *self.drop_outdated(change),
                self._rename_replacement(change.table, change.index),
            ]
        return super().statements(change)

    def steps(self, change: Change, *, online: bool = False) -> list[Step]:
        if not online or not isinstance(change, c.TableChange):
            return super().steps(change)
        if change.table.partitions is not None and not isinstance(change, c.AddCheck):
            return self._steps_by_partition(change)
        if (steps := self._online_steps(change)) is None:
            return super().steps(change)
        comments = self.comments(change)
        return [*steps, Step(tuple(comments))] if comments else steps

    def _online_steps(self, change: c.TableChange) -> list[Step] | None:
        """Return None for a change whose plain statements already read no rows."""
        match change:
            case c.CreateIndex(table, index) if index.constraint:
                attach = Step((self._rename_replacement(table, index),))
                return [*self._build_replacement(table, index), attach]
            case c.CreateIndex(table, index):
                return [self._build(table, index)]
            case c.DropIndex(table, index) if not index.constraint:
                return [self._drop(table, index.name)]
            case c.ReplaceIndex(table, index, _, replacement_is_ready):
                built = [] if replacement_is_ready else self._build_replacement(table, index)
                swap = Step((self._rename_replacement(table, index),))
                return [*built, self._drop(table, index.name), swap]
            case c.AddPrimaryKey(table, key):
                columns = tuple(map(IndexColumn, key.columns))
                index = Index(self.key_name(table, key), columns, unique=True, include=key.include)
                sql = self._attach(table, "PRIMARY KEY", replace(index, deferral=key.deferral))
                return [
                    *self._build_replacement(table, index),
                    Step(tuple(self.guard(change, sql))),
                ]
            case c.AddForeignKey(table, link) if link.valid:
                link = replace(self.with_name(table, link), valid=False, comment=None)
                halves = (c.AddForeignKey(table, link), c.ValidateForeignKey(table, link))
                return [Step(tuple(self.statements(half))) for half in halves]
            case c.AddCheck(table, check) if check.valid:
                check = replace(check, valid=False, comment=None)
                parts = (c.AddCheck(table, check), c.ValidateCheck(table, check))
                return [Step(tuple(self.statements(part))) for part in parts]
            case _:
                return None

    def _attach(self, table: Table, kind: str, index: Index) -> str:
        """Return SQL that makes a constraint of the index built under its temporary name."""
        using = f"{kind} USING INDEX {self.quote(self.temporary_name(index.name))} {index.deferral}"
        return self.alter(table, f"ADD {self.named_constraint(index.name, using.strip())}")

    def _steps_by_partition(self, change: c.TableChange) -> list[Step]:
        """Change each partition online. The parent has no online DDL, but adopts their objects."""
        steps: list[Step] = []
        for part in change.table.partitions or ():
            match change:
                case c.CreateIndex(_, index) | c.ReplaceIndex(_, index):
                    # The name includes a hash of the columns, so that it differs from the name of
                    # the old index on the same partition.
                    shape = zlib.crc32(str(index).encode())
                    name = self.shorten_name(f"{part.name}_{index.name}_{shape:08x}")
                    if any(old.name == name and not old.valid for old in part.indexes):
                        steps.append(self._drop(part, name))
                    own = replace(index, name=name, comment=None)
                    steps += self.steps(c.CreateIndex(part, own), online=True)
                case c.AddPrimaryKey(_, key) if part.primary_key is None:
                    steps += self.steps(
                        c.AddPrimaryKey(part, replace(key, name=None, comment=None)), online=True
                    )
                case c.AddForeignKey(table, link):
                    link = replace(link, target_schema=link.target_schema or table.schema)
                    steps += self.steps(c.AddForeignKey(part, link), online=True)
        if isinstance(change, c.ReplaceIndex) and not change.replacement_is_ready:
            swap = (
                c.DropIndex(change.table, change.index),
                c.CreateIndex(change.table, change.index),
            )
            return [*steps, Step(tuple(sql for half in swap for sql in self.statements(half)))]
        return [*steps, *super().steps(change)]

    def _build(self, table: Table, index: Index) -> Step:
        sql = self.create_index(table, index)
        concurrent = sql.replace("INDEX ", "INDEX CONCURRENTLY IF NOT EXISTS ", 1)
        return Step((concurrent,), outside_transaction=True)

    def _drop(self, table: Table, name: str) -> Step:
        sql = f"DROP INDEX CONCURRENTLY IF EXISTS {self.qualify(table.schema, name)}"
        return Step((sql,), outside_transaction=True)

    def _build_replacement(self, table: Table, index: Index) -> list[Step]:
        replacement = replace(index, name=self.temporary_name(index.name))
        return [self._drop(table, replacement.name), self._build(table, replacement)]

    def _rename_replacement(self, table: Table, index: Index) -> str:
        if index.constraint:
            [sql] = self.guard(c.CreateIndex(table, index), self._attach(table, "UNIQUE", index))
            return sql
        replacement = self.qualify(table.schema, self.temporary_name(index.name))
        return f"ALTER INDEX IF EXISTS {replacement} RENAME TO {self.quote(index.name)}"

    def grants(self, role: str, model: Model) -> list[str]:
        to = f"TO {self.grantee(role)}"
        schema = [f"GRANT USAGE ON SCHEMA {self.quote(model.schema)} {to}"] if model.schema else []
        sequences = [self.qualify(model.schema, name) for name in model.sequences]
        usage = [f"GRANT USAGE ON SEQUENCE {sequence} {to}" for sequence in sequences]
        for table in model.tables:
            if any(column.generated == "serial" for column in table.columns):
                oid = self.oid(table.schema, table.name)
                usage += block(_GRANT_SERIALS.format(table=oid, to=self.literal(f" {to}")))
        return [*schema, *super().grants(role, model), *usage]


renderer = PostgresRenderer()
