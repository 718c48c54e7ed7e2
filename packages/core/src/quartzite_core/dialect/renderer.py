"""Turns changes into SQL. Scripts, patches and apply all use the dialect's one renderer."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from quartzite_core.dialect.base_renderer import unquoted
from quartzite_core.dialect.definition_renderer import DefinitionRenderer
from quartzite_core.dialect.loosening import Loosening
from quartzite_core.dialect.verification import Verification
from quartzite_core.errors import UnsupportedSchemaError
from quartzite_core.model import changes as c
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.constructs import Construct
from quartzite_core.model.shapes import (
    Catalog,
    Check,
    Column,
    ForeignKey,
    Index,
    Model,
    PrimaryKey,
    SequenceOptions,
    Table,
    Trigger,
)
from quartzite_core.util.iterables import group_by

DATA_RIGHTS = ("SELECT", "INSERT", "UPDATE", "DELETE")

#: A part of a script: its title and its steps.
Section = tuple[str, Sequence[Step]]
Part = PrimaryKey | ForeignKey | Check | Index
#: What can have a comment. None stands for the table itself.
Commented = Column | Part | None


class Renderer(DefinitionRenderer):
    """Writes standard SQL, which each dialect overrides as needed. It must import no driver."""

    #: ADD COLUMN can be made conditional, so a script needs no starting version.
    can_guard_columns: ClassVar[bool] = True
    #: Keys and checks can be added to a table without rewriting it.
    can_add_keys: ClassVar[bool] = True
    #: Apply creates a missing schema. If false, a schema is a database or a user, which an
    #: administrator must create.
    creates_schemas: ClassVar[bool] = False
    #: Index names are unique in the schema, and not merely in their table.
    has_schema_wide_index_names: ClassVar[bool] = True
    #: RESTRICT is a distinct foreign key rule, and not just a synonym for NO ACTION.
    has_restrict: ClassVar[bool] = True
    #: The catalog shows a foreign key's rule as it was written, even if that is the default.
    shows_default_rules: ClassVar[bool] = False
    add_column_clause: ClassVar[str] = "ADD"
    #: The SQLAlchemy keyword options that the renderer honours, or that only affect how a statement
    #: is run, without the database's name in front. A model that uses any other is refused.
    #: "*" stands for every option of a table.
    supported_options: ClassVar[tuple[str, ...]] = ()
    #: Matches the SQL of a column that the database numbers, if SQLAlchemy's compiler decides that.
    serial_pattern: ClassVar[str | None] = None
    has_identity: ClassVar[bool] = True
    has_enum_types: ClassVar[bool] = False
    has_operator_classes: ClassVar[bool] = False
    has_prefix_indexes: ClassVar[bool] = False
    #: The catalog reader returns comments. If false, they are written but not compared.
    reads_comments: ClassVar[bool] = False
    #: The catalog reader tells a serial from each kind of identity, and returns its options.
    reads_identity: ClassVar[bool] = False
    #: A column's default can be dropped without rewriting the table.
    can_drop_defaults: ClassVar[bool] = True
    #: Any change to a column repeats its whole definition.
    restates_columns: ClassVar[bool] = False
    loosening: ClassVar[type[Loosening]] = Loosening
    #: None if a script cannot see that a table differs from its model.
    verification: ClassVar[type[Verification] | None] = None

    @property
    def constructs(self) -> frozenset[Construct]:
        """The optional constructs that the dialect keeps. A model with any other is refused."""
        return frozenset()

    @property
    def has_sequences(self) -> bool | None:
        """None if only some of the dialect's servers have sequences, and ours is unknown."""
        return True

    @abstractmethod
    def guard(self, change: Change, statement: str) -> list[str]:
        """Make `statement`, which performs `change`, idempotent."""

    @abstractmethod
    def drop_outdated(self, change: c.ReplaceIndex) -> list[str]:
        """Return SQL that drops the index being replaced, if possible only while it is outdated."""

    def steps(self, change: Change, *, online: bool = False) -> list[Step]:
        """Return a change's SQL. Unless `online`, all of it may run inside one transaction."""
        return [Step(tuple(self.statements(change)))]

    def statements(self, change: Change) -> list[str]:
        match change:
            case c.CreateTable(table):
                indexes = [c.CreateIndex(table, i) for i in table.indexes if not i.constraint]
                sql = self.guard(change, self.create_table(table))
                sql += [statement for index in indexes for statement in self.statements(index)]
                sql += self.planner_hints(table)
            case c.ReplaceIndex(table, index):
                return self.drop_outdated(change) + self.statements(c.CreateIndex(table, index))
            case c.LoosenColumn(table, old=old, new=new):
                return self.loosen_column(table, old, new)
            case c.AlterTable(table, altered):
                return self.repair(table, altered)
            case _:
                sql = self.guard(change, self.unguarded(change))
        return sql + self.comments(change)

    def comments(self, change: Change) -> list[str]:
        """Return the statements that comment on what a change creates."""
        items: list[Commented]
        match change:
            case c.CreateTable(table):
                items = [None, *table.columns, *_parts(table)]
            case c.AddColumn(table, item) | c.AddCheck(table, item) | c.CreateIndex(table, item):
                items = [item]
            case c.AddPrimaryKey(table, key) | c.AddForeignKey(table, key):
                items = [key]
            case _:
                return []
        commented = [item for item in items if (item or table).comment]
        return [sql for item in commented for sql in self.set_comment(table, item)]

    def set_comment(self, table: Table, item: Commented) -> list[str]:
        target = f"TABLE {self.table_name(table)}"
        if isinstance(item, Column):
            target = f"COLUMN {self.table_name(table)}.{self.quote(item.name)}"
        elif isinstance(item, Index) and not item.constraint:
            target = f"INDEX {self.qualify(table.schema, item.name)}"
        elif item is not None:
            target = f"CONSTRAINT {self.quote(item.name or '')} ON {self.table_name(table)}"
        return [f"COMMENT ON {target} IS {self.literal((item or table).comment or '')}"]

    def unguarded(self, change: Change) -> str:
        match change:
            case c.CreateSchema(schema):
                return f"CREATE SCHEMA {self.quote(schema)}"
            case c.CreateSequence(schema, name, options):
                clauses = self.sequence_clauses(options)
                return " ".join(["CREATE SEQUENCE", self.qualify(schema, name), *clauses])
            case c.CreateEnum(enum):
                name = self.qualify(enum.schema, enum.name)
                return f"CREATE TYPE {name} AS ENUM ({self.literals(enum.values or ())})"
            case c.AddEnumValue(enum, value, before):
                place = "" if before is None else f" BEFORE {self.literal(before)}"
                name = self.qualify(enum.schema, enum.name)
                return f"ALTER TYPE {name} ADD VALUE IF NOT EXISTS {self.literal(value)}{place}"
            case c.CreateTable(table):
                return self.create_table(table)
            case c.AddColumn(table, column, checks, keys):
                words = [self.add_column_clause, self.column(column), *map(self.check, checks)]
                words += [self.named_constraint(k.name, self.references(table, k)) for k in keys]
                return self.alter(table, " ".join(words))
            case c.AddPrimaryKey(table, key):
                return self.alter(table, f"ADD {self.primary_key(key)}")
            case c.AddForeignKey(table, key):
                return self.alter(table, f"ADD {self.foreign_key(table, key)}")
            case c.AddCheck(table, check):
                return self.alter(table, f"ADD {self.check(check)}")
            case c.ValidateForeignKey(table, unchecked) | c.ValidateCheck(table, unchecked):
                return self.alter(table, self.validate_constraint(unchecked.name or ""))
            case c.AlterTable(table, altered):
                return ";\n".join(self.repair(table, altered))
            case c.CreateIndex(table, index) | c.ReplaceIndex(table, index):
                return self.create_index(table, index)
            case c.DropIndex(table, index):
                return self.drop_index(table, index)
            case c.CreateTrigger(table, trigger):
                return self.create_trigger(table, trigger)

    def undo(self, change: Change) -> list[str]:
        """Return SQL that reverses a change. It may lose data, so Quartzite never runs it."""
        match change:
            case c.CreateSchema(schema):
                return [f"DROP SCHEMA {self.quote(schema)}"]
            case c.CreateSequence(schema, name):
                return [f"DROP SEQUENCE {self.qualify(schema, name)}"]
            case c.CreateTable(table):
                return [f"DROP TABLE {self.table_name(table)}"]
            case c.AddColumn(table, column):
                return [self.drop_column(table, column)]
            case c.AddPrimaryKey(table, key) | c.AddForeignKey(table, key):
                return [self.drop_key(table, key)]
            case c.CreateEnum(enum):
                return [f"DROP TYPE {self.qualify(enum.schema, enum.name)}"]
            case c.AddCheck(table, check):
                return [self.drop_check(table, check)]
            case c.AlterTable(table, altered):
                return self.repair(altered, table)
            case c.ValidateForeignKey() | c.ValidateCheck() | c.AddEnumValue():
                return []
            case c.CreateIndex(table, index):
                return [self.drop_index(table, self.as_added(index))]
            case c.ReplaceIndex(table, index, old):
                restored = [old.definition or self.create_index(table, old)] if old else []
                return [self.drop_index(table, self.as_added(index)), *restored]
            case c.DropIndex(table, index) if index.constraint:
                return [self.unguarded(c.CreateIndex(table, index))]
            case c.DropIndex(table, index):
                return [index.definition or self.create_index(table, index)]
            case c.CreateTrigger(table, trigger):
                return [f"DROP TRIGGER {self.qualify(table.schema, trigger.name)}"]

    def inline_checks(self, table: Table, column: Column) -> tuple[Check, ...]:
        """Return a column's checks, if the catalog would tell them from those of its table."""
        return ()

    def as_added(self, index: Index) -> Index:
        """Return what an index or unique constraint becomes when an existing table gains it."""
        return replace(index, constraint=False)

    def repair(self, live: Table, fixed: Table) -> list[str]:
        """Return SQL that makes `live` into `fixed`, or none if the database has no way to.

        `fixed` has the same columns in the same order, and may have more after them.
        """
        sql: list[str] = []
        columns, parts = _changed_columns(live, fixed), _changed_parts(fixed, live)
        for old, new in columns:
            if replace(old, comment=new.comment) != new:
                sql += self.alter_column(live, old, new)
        for column in fixed.columns[len(live.columns) :]:
            change = c.AddColumn(live, column)
            sql += [self.unguarded(change), *self.comments(change)]
        gone = [part for part, kept in _changed_parts(live, fixed) if kept is None]
        sql += [self._drop_part(live, part) for part in gone]
        for addition in (_addition(live, part) for part, was in parts if was is None):
            sql += [self.unguarded(addition), *self.comments(addition)]
        if live.comment != fixed.comment:
            sql += self.set_comment(fixed, None)
        if live.settings != fixed.settings:
            sql += self.alter_settings(live, fixed, live)
        for old, new in columns:
            if old.comment != new.comment:
                sql += self.set_comment(fixed, new)
        for part, was in parts:
            if was and was.comment != part.comment:
                sql += self.set_comment(fixed, part)
            if isinstance(was, Index) and isinstance(part, Index) and was.settings != part.settings:
                sql += self.alter_settings(was, part, live)
        return sql

    def repair_in(self, catalog: Catalog, live: Table, fixed: Table) -> list[str]:
        """As `repair`, with whatever the catalog's other tables need for it to succeed."""
        return self.repair(live, fixed)

    def against_repair(self, catalog: Catalog, live: Table, fixed: Table) -> str | None:
        """Return the reason why `repair_in` has no safe SQL, if so."""
        return None

    def may_round(self, old: str, new: str) -> bool:
        """Whether a server may round a value, and not refuse it, when its column changes type."""
        has, needs = self.capacity(old), self.capacity(new)
        source, target = (re.sub(r"^unsigned |\[]$", "", one.family) for one in (has, needs))
        if target == "integer":
            return source in ("decimal", "float")
        is_number = source in ("integer", "decimal", "float", "text")
        return is_number and target in ("decimal", "float") and not needs.holds(has)

    def _drop_part(self, table: Table, part: Part) -> str:
        if isinstance(part, Index):
            return self.unguarded(c.DropIndex(table, part))
        return (
            self.drop_check(table, part) if isinstance(part, Check) else self.drop_key(table, part)
        )

    def alter_settings(self, old: Table | Index, new: Table | Index, table: Table) -> list[str]:
        """Return SQL that changes the settings of `table`, or of one of its indexes."""
        return []

    def can_add_setting(self, name: str) -> bool:
        """Whether a table or index can gain this setting without being read or rewritten."""
        return False

    def grants(self, role: str, model: Model) -> list[str]:
        """Return the least grants that a role needs to use the model's tables."""
        rights = ", ".join(DATA_RIGHTS)
        return [
            f"GRANT {rights} ON {self.table_name(table)} TO {self.grantee(role)}"
            for table in model.tables
        ]

    def planner_hints(self, table: Table) -> list[str]:
        """Return SQL that tells the planner what the model knows of a table's rows."""
        return []

    def close_new_tables(self, tables: Sequence[Table]) -> list[str]:
        """Return SQL that takes back the rights that a host gives the public on each new table."""
        return []

    def lock_timeout(self, seconds: int | None) -> list[str]:
        """Return SQL that limits the session's waits for a table, or for None lifts that limit."""
        return []

    def with_lock_timeout(self, sections: Sequence[Section], seconds: int) -> list[Section]:
        """Have a script fail, rather than keep other sessions queued behind a table in use."""
        limit, lift = (Step(tuple(self.lock_timeout(n))) for n in (seconds, None))
        if not sections or not limit.statements:
            return list(sections)

        def limited(step: Step) -> list[Step]:
            # A concurrent build blocks nobody while it waits, and is left invalid if it gives up.
            return [lift, step, limit] if step.outside_transaction else [step]

        return [
            (f"Give up on a table that stays in use for {seconds} s.", [limit]),
            *((title, [s for step in steps for s in limited(step)]) for title, steps in sections),
            ("Lift that limit.", [lift]),
        ]

    def require_key(self, table: Table, key: Index | ForeignKey) -> list[str]:
        """Return SQL that adds a unique or foreign key, or fails, unless one has its columns.

        The name cannot decide that, because the server may have chosen it.
        """
        raise UnsupportedSchemaError(
            f"A script for {self.name} cannot tell whether {table.name} has its keys. "
            'Use "quartzite db patch", which reads the database.'
        )

    def script(self, sections: Iterable[tuple[str, Sequence[Step]]]) -> str:
        """Write a script for the database's own client, with a comment above each section."""
        blocks = []
        for title, steps in sections:
            lines = [comment(title)]
            for step in steps:
                if step.outside_transaction:
                    lines.append(comment("(cannot run inside a transaction)"))
                lines += map(self.terminate, self.wrap_step(step))
            blocks.append("\n".join(lines) + "\n")
        return "\n".join(blocks)

    def embed_in_script(self, statements: Iterable[str]) -> list[str]:
        """Format statements for another tool's script, with the client's default terminator."""
        return list(map(self.terminate, statements))

    def wrap_step(self, step: Step) -> list[str]:
        """Return a step's statements for a script, where no transaction surrounds them."""
        return list(step.statements)

    def terminate(self, statement: str) -> str:
        return f"{statement};"

    def grantee(self, role: str) -> str:
        if role.upper() == "PUBLIC":
            return "PUBLIC"
        bare = unquoted(role)
        return self.quote(self.fold_case(role) if bare == role else bare)

    def alter(self, table: Table, action: str) -> str:
        return f"ALTER TABLE {self.table_name(table)} {action}"

    def alter_sequence(self, schema: str | None, name: str, options: SequenceOptions) -> str:
        clauses = self.sequence_clauses(options)
        return " ".join(["ALTER SEQUENCE", self.qualify(schema, name), *clauses])

    def validate_constraint(self, name: str) -> str:
        return f"VALIDATE CONSTRAINT {self.quote(name)}"

    def drop_index(self, table: Table, index: Index) -> str:
        if index.constraint:
            return self.alter(table, f"DROP CONSTRAINT {self.quote(index.name)}")
        return f"DROP INDEX {self.qualify(table.schema, index.name)}"

    def create_trigger(self, table: Table, trigger: Trigger) -> str:
        raise UnsupportedSchemaError(
            f"Trigger {trigger.name} is not for {self.name}, which enforces foreign keys: "
            'declare the key with ondelete="CASCADE".'
        )

    def drop_column(self, table: Table, column: Column) -> str:
        return self.alter(table, f"DROP COLUMN {self.quote(column.name)}")

    def drop_key(self, table: Table, key: PrimaryKey | ForeignKey) -> str:
        return self.alter(table, f"DROP CONSTRAINT {self.quote(self.key_name(table, key))}")

    def drop_check(self, table: Table, check: Check) -> str:
        return self.alter(table, f"DROP CONSTRAINT {self.quote(check.name or '')}")

    def unique_name(self, table: str, columns: Sequence[str], attempt: int) -> str:
        """Name a unique constraint. `attempt` counts the names that turned out to be taken."""
        key = self.catalog_name(f"key{attempt or ''}")
        return self.shorten_name("_".join([table, *columns, key]))

    def check_name_for(self, table: str, columns: Sequence[str], attempt: int) -> str:
        """Name a check that mentions these columns, as `unique_name` does a unique constraint."""
        return self.shorten_name(f"{table}_check{attempt or ''}")

    def key_name(self, table: Table, key: PrimaryKey | ForeignKey) -> str:
        """Return the key's declared name, or the one it gets when added to an existing table."""
        parts = ["pkey"] if isinstance(key, PrimaryKey) else [*key.columns, "fkey"]
        return key.name or self.shorten_name("_".join([table.name, *map(self.catalog_name, parts)]))

    def alter_column(self, table: Table, old: Column, new: Column) -> list[str]:
        actions = []
        if old.type != new.type:
            actions.append(self.change_type(old, new))
        if old.default != new.default:
            actions.append("DROP DEFAULT" if new.default is None else f"SET DEFAULT {new.default}")
        if old.nullable != new.nullable:
            actions.append("DROP NOT NULL" if new.nullable else "SET NOT NULL")
        return [self.alter(table, f"ALTER COLUMN {self.quote(new.name)} {a}") for a in actions]

    def loosen_column(self, table: Table, old: Column, new: Column) -> list[str]:
        """Return SQL for a change that `loosening` has allowed."""
        return self.alter_column(table, old, new)

    def change_type(self, old: Column, column: Column) -> str:
        return f"TYPE {column.type}"


def retyped(live: Table, fixed: Table) -> list[tuple[Column, Column]]:
    """Return each column whose type a repair changes, before and after."""
    return [(old, new) for old, new in _changed_columns(live, fixed) if old.type != new.type]


def _changed_columns(live: Table, fixed: Table) -> list[tuple[Column, Column]]:
    """Return each column that a repair replaces, before and after."""
    pairs = zip(live.columns, fixed.columns, strict=False)
    return [(old, new) for old, new in pairs if old is not new]


def _parts(table: Table) -> list[Part]:
    return [*filter(None, [table.primary_key]), *table.indexes, *table.foreign_keys, *table.checks]


def _changed_parts(table: Table, other: Table) -> list[tuple[Part, Part | None]]:
    """Return the keys, checks and indexes that `table` does not share with `other`.

    Each comes with its counterpart in `other`, which differs at most in its comment and settings,
    or with None. A repaired table is a copy that shares all it leaves alone, so a repair of a
    column compares no key or index.
    """
    own, others = _parts(table), _parts(other)
    if own == others:
        return []
    shared, named = set(map(id, others)), group_by(others, lambda part: part.name)

    def counterpart(part: Part) -> Part | None:
        return next((each for each in named.get(part.name, ()) if _is_same(each, part)), None)

    return [(part, counterpart(part)) for part in own if id(part) not in shared]


def _is_same(old: Part, new: Part) -> bool:
    if isinstance(old, Index) and isinstance(new, Index):
        old = replace(old, settings=new.settings)
    return replace(old, comment=new.comment) == new


def _addition(table: Table, part: Part) -> Change:
    match part:
        case PrimaryKey():
            return c.AddPrimaryKey(table, part)
        case ForeignKey():
            return c.AddForeignKey(table, part)
        case Check():
            return c.AddCheck(table, part)
        case Index():
            return c.CreateIndex(table, part)


def comment(text: str) -> str:
    return "\n".join(f"-- {line}".rstrip() for line in text.splitlines())
