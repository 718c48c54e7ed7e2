"""Tables as plain data. The model and the live catalog are both described in these terms.

Names are spelled as the database's catalog spells them. Types and expressions are SQL text, and a
type includes its collation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast, dataclass_transform

#: Stands for an expression that the catalog cannot show at this moment.
UNREADABLE = "<unreadable>"


T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def shape(cls: type[T]) -> type[T]:
    """Make a dataclass that only the type checker keeps frozen, which is far quicker to build."""
    return dataclass(slots=True, unsafe_hash=True)(cls)


class Expression(NamedTuple):
    """SQL text, with all that a server needs to put it in a normal form without the table."""

    sql: str
    table: str
    #: The name and type of each column that it mentions.
    columns: tuple[tuple[str, str], ...] = ()
    #: The type that its value is stored as, if it is a column's default or formula.
    type: str | None = None


#: Whether a key may be checked as late as the commit, and whether it is by default.
Deferral = Literal["", "DEFERRABLE", "DEFERRABLE INITIALLY DEFERRED"]
#: A table's or index's options by name, in SQL's words. Storage parameters are in lower case.
Settings = tuple[tuple[str, str], ...]


class SequenceOptions(NamedTuple):
    """The options of a sequence or an identity. In a model, None leaves one to the server."""

    type: str | None = None
    increment: int | None = None
    start: int | None = None
    minvalue: int | None = None
    maxvalue: int | None = None
    cache: int | None = None
    cycle: bool | None = None


NO_OPTIONS = SequenceOptions()


class EnumType(NamedTuple):
    """An enum that is an object of its own, and not just part of a column's type."""

    #: None for one that is created and found through the search path.
    schema: str | None
    name: str
    #: In a catalog, None if another kind of type has the name.
    values: tuple[str, ...] | None


class Formula(NamedTuple):
    sql: str
    stored: bool

    def __str__(self) -> str:
        return f"({self.sql}) {'STORED' if self.stored else 'VIRTUAL'}"


@shape
class Column:
    name: str
    type: str
    nullable: bool = True
    default: str | None = None
    #: How the database generates the column's values, if it does. "sequence" means that the client
    #: takes them from a sequence, or "serial" on a server without sequences.
    generated: Literal["serial", "sequence", "identity", "always", "computed"] | None = None
    #: Model only: types that earlier releases declared, which are not drift.
    former_types: tuple[str, ...] = ()
    #: Model only: the table never existed without this column.
    original: bool = False
    #: Catalog only: a collation that treats different strings as equal, on a database whose runtime
    #: expects exact comparison.
    loose_collation: str | None = None
    identity: SequenceOptions = NO_OPTIONS
    formula: Formula | None = None
    #: The value that each update gives the column.
    on_update: str | None = None
    #: What a NULL in a required column does instead of failing, such as "IGNORE".
    on_conflict: str | None = None
    comment: str | None = None
    #: Catalog only: further SQL that must be repeated when the column is defined again.
    attributes: str = ""
    #: Model only: the constant that the library's own code gives a required column.
    python_default: str | None = None
    #: Model only: how many distinct values the planner of a new table is told to expect.
    distinct_values: int | None = None

    @property
    def as_added(self) -> Self:
        """The column as a table with rows gains it. An older release's inserts need the default."""
        return replace(self, default=self.python_default) if self.python_default else self

    @property
    def needs_value(self) -> bool:
        """Whether an insert that leaves this column out fails."""
        return not self.nullable and self.default is None and self.generated is None


class IndexColumn(NamedTuple):
    name: str
    descending: bool = False
    #: `name` is an SQL expression.
    is_expression: bool = False
    #: NULL sorts at the other end than it would in this direction.
    nulls_reversed: bool = False
    collation: str | None = None
    operator_class: str | None = None
    #: The length of the start of the column that is indexed.
    length: str | None = None
    #: Catalog only: the collation, operator class and length that hold without being named.
    implied: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> tuple[Self, ...]:
        """Parse a list such as "state, priority desc"."""
        words = [part.split() for part in text.split(",")]
        return tuple(
            cls(name, [word.lower() for word in rest] == ["desc"]) for name, *rest in words
        )

    def __str__(self) -> str:
        return self.with_options(f"({self.name})" if self.is_expression else self.name)

    def with_options(self, sql: str) -> str:
        words = [
            f"{sql}({self.length})" if self.length else sql,
            self.collation and f"COLLATE {self.collation}",
            self.operator_class,
            "DESC" * self.descending,
            f"NULLS {'LAST' if self.descending else 'FIRST'}" * self.nulls_reversed,
        ]
        return " ".join(filter(None, words))


@shape
class Index:
    name: str
    columns: tuple[IndexColumn, ...]
    unique: bool = False
    #: The index is a UNIQUE constraint, or backs one.
    constraint: bool = False
    #: Catalog only: the features that a plain index lacks, such as "disabled".
    traits: tuple[str, ...] = ()
    valid: bool = True
    #: Catalog only: another session is building it at this moment.
    building: bool = False
    #: Catalog only: the statement that would create it again.
    definition: str | None = None
    #: Model only: the columns that earlier releases gave an index of this name.
    former_columns: tuple[tuple[IndexColumn, ...], ...] = ()
    #: The condition of a partial index.
    where: str | None = None
    #: The kind of index, in lower case, unless it is a B-tree.
    method: str | None = None
    include: tuple[str, ...] = ()
    nulls_not_distinct: bool = False
    deferral: Deferral = ""
    on_conflict: str | None = None
    settings: Settings = ()
    #: Model only: SQL after the columns that the catalog does not show, such as WITH PARSER.
    hints: str = ""
    #: False for a constraint that was declared without a name. `name` is then what the server
    #: would choose.
    named: bool = True
    comment: str | None = None

    def __str__(self) -> str:
        traits = [
            "unique" * self.unique,
            self.method and f"using {self.method}",
            f"including {', '.join(self.include)}" * bool(self.include),
            "nulls not distinct" * self.nulls_not_distinct,
            self.deferral.lower(),
            self.on_conflict and f"on conflict {self.on_conflict.lower()}",
            *self.traits,
            self.where and f"partial where {self.where}",
        ]
        columns = ", ".join(map(str, self.columns))
        return f"({columns}) {', '.join(filter(None, traits))}".strip()


@shape
class PrimaryKey:
    columns: tuple[str, ...]
    name: str | None = None
    deferral: Deferral = ""
    include: tuple[str, ...] = ()
    on_conflict: str | None = None
    #: Model only: SQL after the columns that the catalog does not show, such as USING HASH.
    hints: str = ""
    comment: str | None = None
    #: Catalog only: the collation and direction that the key gives a column, by its name.
    column_options: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        words = [
            f"({', '.join(self.columns)})",
            f"INCLUDE ({', '.join(self.include)})" * bool(self.include),
            self.deferral,
            self.on_conflict and f"ON CONFLICT {self.on_conflict}",
        ]
        return " ".join(filter(None, words))


@shape
class ForeignKey:
    columns: tuple[str, ...]
    target: str
    target_columns: tuple[str, ...]
    #: None when the target is in the schema of the table that has this key.
    target_schema: str | None = None
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    name: str | None = None
    #: The rows that predate the key have been validated or, in a model, are to be.
    valid: bool = True
    #: The columns that `on_delete` sets, if it does not set them all.
    on_delete_columns: tuple[str, ...] = ()
    #: "FULL" or "PARTIAL", unless the key matches in the usual way.
    match: str | None = None
    deferral: Deferral = ""
    enforced: bool = True
    #: Model only: the rules that say what holds anyway, for a catalog that shows them.
    hints: str = ""
    comment: str | None = None

    def __str__(self) -> str:
        return f"({', '.join(self.columns)}) to {self.target}"


@shape
class Check:
    sql: str
    name: str | None = None
    #: The column in whose definition it stands, if it is not the table's.
    column: str | None = None
    #: The rows that predate it have been validated or, in a model, are to be.
    valid: bool = True
    enforced: bool = True
    comment: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, f"({self.sql})"]))


@shape
class Trigger:
    """A database trigger. Ours cascade deletes on databases where foreign keys may be off."""

    name: str
    #: The table that it deletes from and the columns that it matches. Other triggers have neither.
    child: str = ""
    columns: tuple[str, ...] = ()
    definition: str | None = None


@shape
class TableDefect:
    """A problem with a table that only its dialect can detect, and the SQL that fixes it."""

    #: The rest of a sentence that starts with the table's name.
    problem: str
    sql: tuple[str, ...]
    blocking: bool


@shape
class Table:
    name: str
    schema: str | None
    columns: tuple[Column, ...]
    primary_key: PrimaryKey | None = None
    foreign_keys: tuple[ForeignKey, ...] = ()
    indexes: tuple[Index, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    #: Model only: the indexes of earlier releases, which pruning drops.
    retired_indexes: tuple[str, ...] = ()
    #: Model only: a generated key is never used again after its row is deleted.
    never_reuses_keys: bool = False
    #: Catalog only: the privileges that the role lacks, such as "INSERT" or the schema's "USAGE".
    denied: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    comment: str | None = None
    #: The SQL that follows the columns in CREATE TABLE.
    options: str = ""
    #: Those of the options that can be compared.
    settings: Settings = ()
    #: For a table that is about to be created, a copy of `Catalog.table_options`.
    inherited_options: str = ""
    #: Catalog only: the problems that the dialect found.
    defects: tuple[TableDefect, ...] = ()
    #: For a partitioned table, its partitions, with their primary keys and invalid indexes.
    partitions: "tuple[Table, ...] | None" = None
    #: Model only: the columns of each unique key of earlier releases, which pruning drops.
    retired_unique_keys: tuple[tuple[str, ...], ...] = ()

    def placed(self, catalog: "Catalog", live: "Table | None") -> "Table":
        """Return a model's table as it would be in `catalog`. `replace` is several times slower."""
        copy: Any = Table(*_TABLE_FIELDS(self))
        copy.schema, copy.inherited_options = catalog.schema, catalog.table_options
        copy.partitions = (live or self).partitions
        return cast(Table, copy)


_TABLE_FIELDS = attrgetter(*(each.name for each in fields(Table)))


@shape
class Model:
    """What should be in one schema. A table comes after those it refers to, but for cycles."""

    schema: str | None
    tables: tuple[Table, ...]
    sequences: Mapping[str, SequenceOptions] = field(default_factory=dict)
    enums: tuple[EnumType, ...] = ()
    #: The columns' collations are the administrator's choice, and are not compared.
    any_collation: bool = False

    @property
    def names(self) -> list[str]:
        """The names of all the model's objects in its schema."""
        names = list(self.sequences)
        for table in self.tables:
            names.append(table.name)
            names += [index.name for index in table.indexes]
            names += [trigger.name for trigger in table.triggers]
        return names


class SchemaObject(NamedTuple):
    """An object that has one of our names: its kind, such as "view", and its table, if any."""

    kind: str
    table: str | None = None

    def __str__(self) -> str:
        article = "an" if self.kind[0] in "aeiou" else "a"
        return f"{article} {self.kind}" + (f" on {self.table}" if self.table else "")


@shape
class Catalog:
    """The objects in one live schema that have the names of a model's objects."""

    schema: str | None
    tables: tuple[Table, ...] = ()
    #: The objects that are not tables, by name.
    other_objects: Mapping[str, SchemaObject] = field(default_factory=dict)
    schema_exists: bool = True
    #: The reason why nothing may be applied to this schema, if the dialect found one.
    refusal: str | None = None
    #: SQL to append to each CREATE TABLE, such as the character set of the existing tables.
    table_options: str = ""
    #: The catalog omits the tables on which this role has no privilege.
    hides_tables: bool = False
    #: The options of the model's sequences, where the dialect and the role can read them.
    sequences: Mapping[str, SequenceOptions] = field(default_factory=dict)
    enums: tuple[EnumType, ...] = ()
    #: The server's answers so far. None if no server can be asked, so that the text decides.
    normal_forms: Mapping[Expression, str] | None = None
    #: Tables outside the model, with only their foreign keys to it. They are read where such a key
    #: could stand in a remedy's way.
    referrers: tuple[Table, ...] = ()
    #: What was read ahead for the dialect's `Surveyor`, in that one's own form.
    survey: Any = None
