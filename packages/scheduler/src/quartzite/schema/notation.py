"""The classes in which the schema source is declared.

Names are in lower case and have no prefix. A keyword named after a dialect states where Quartz.NET
departs, on that database, from what the rest of the declaration says.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal, Self

from quartzite_core.dialect.logical_type import LogicalType
from quartzite_core.model.types import TypeKind

Need = Literal["required", "history", "performance", "additions"]


def version_key(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


@dataclass(frozen=True)
class Migration:
    #: Quartz.NET's version or, for an addition, a number of our own.
    version: str
    name: str
    need: Need = "required"

    @property
    def is_addition(self) -> bool:
        """Whether it is Quartzite's own, and no part of Quartz.NET's schema."""
        return self.need == "additions"


@dataclass(frozen=True)
class Type:
    kind: TypeKind
    size: int | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    #: For each dialect, the type that earlier releases declared, and the last such release.
    former: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    def on(self, **spellings: str) -> Self:
        return replace(self, spellings={**self.spellings, **spellings})

    def until(self, version: str, **spellings: str) -> Self:
        """Record the types that releases up to `version` declared, and no migration changed."""
        return replace(self, former={name: (sql, version) for name, sql in spellings.items()})

    @property
    def logical(self) -> LogicalType:
        return LogicalType(self.kind, self.size, tuple(sorted(self.spellings.items())))


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    #: The migration that added the column, or None if it came with its table.
    since: Migration | None = None
    _: KW_ONLY
    required: bool = False
    required_on: tuple[str, ...] = ()
    default: bool | int | str | None = None
    #: For each dialect, how many distinct values its planner is told to expect. This is a hint of
    #: our own, so the column has it only together with our additions.
    distinct_values_on: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key to the primary key of `target`, through columns of the same names."""

    target: str
    _: KW_ONLY
    oracle_name: str
    cascades_on: tuple[str, ...] = ()
    absent_on: tuple[str, ...] = ()
    #: The SQL trigger that cascades deletes on SQLite, where foreign keys are off by default.
    sqlite_trigger: str | None = None


class Index:
    """One definition of an index. A later one with the same name replaces it.

    `since` is None where no release had this definition. `where` makes it a partial index.
    """

    def __init__(
        self,
        name: str,
        columns: str,
        since: Migration | None,
        where: str | None = None,
        /,
        **since_on: Migration | None,
    ) -> None:
        self.where = where
        self.name = name
        self.columns = columns
        self.since = since
        self.since_on = since_on

    def arrival(self, dialect: str) -> Migration | None:
        return self.since_on.get(dialect, self.since)


@dataclass(frozen=True)
class Table:
    name: str
    #: The name of its declarative class.
    model: str
    purpose: str
    since: Migration
    _: KW_ONLY
    columns: list[Column]
    key: str
    #: The stem of the primary key's name on Oracle, where that is not the table's name.
    oracle_key: str | None = None
    foreign_key: ForeignKey | None = None
    indexes: list[Index] = field(default_factory=list)
    #: The names of indexes that are gone, by the first version without them.
    retired_indexes: Mapping[str, list[str]] = field(default_factory=dict)
    #: Whether nodes compete for its rows. SQL Server's memory-optimized script keeps such a table
    #: in memory.
    contended: bool = False

    @property
    def key_columns(self) -> list[str]:
        return self.key.split(", ")

    @property
    def is_history(self) -> bool:
        return self.since.need == "history"


@dataclass(frozen=True)
class Source:
    #: Quartz.NET's, oldest first, and then our additions, oldest first.
    migrations: list[Migration]
    #: Each table comes after the one that its foreign key refers to.
    tables: list[Table]

    @property
    def quartz_migrations(self) -> list[Migration]:
        return [migration for migration in self.migrations if not migration.is_addition]

    @property
    def additions(self) -> list[Migration]:
        return [migration for migration in self.migrations if migration.is_addition]

    @property
    def versions(self) -> list[str]:
        """The versions of Quartz.NET that changed the schema."""
        return list(dict.fromkeys(migration.version for migration in self.quartz_migrations))

    def table(self, name: str) -> Table:
        return next(table for table in self.tables if table.name == name)

    def last_of(self, version: str) -> Migration:
        """Return the newest migration that this version of Quartz.NET has."""
        release = version_key(version)
        return [m for m in self.quartz_migrations if version_key(m.version) <= release][-1]
