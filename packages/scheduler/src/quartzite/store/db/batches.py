"""Reading and writing many rows by key, in SQL that every database takes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Integer,
    Select,
    String,
    Table,
    Update,
    and_,
    bindparam,
    case,
    literal_column,
    select,
)

from quartzite.store.db.named_rows import AnyRow as AnyRow
from quartzite.store.db.named_rows import named
from quartzite_core.dialect.runtime import RowLock, Runtime
from quartzite_core.util.iterables import batched, group_by

if TYPE_CHECKING:  # SQLAlchemy 2.0 cannot evaluate the spelling of 2.1
    AnySelect = Select[*tuple[Any, ...]]
else:
    AnySelect = Select

Values = Mapping[str, Any]
OnOwnConnection = Callable[[Callable[[Connection], None]], None]
"""Runs work in a short transaction on a new connection of ours, and commits it."""
KeyColumns = tuple[str, ...]
"""The columns that, after `sched_name`, find a row. The most selective comes first."""

TRIGGER: KeyColumns = ("trigger_name", "trigger_group")
PARENT: KeyColumns = ("continues_trigger_name", "continues_trigger_group")
GROUP: KeyColumns = ("trigger_group",)
JOB: KeyColumns = ("job_name", "job_group")
ENTRY: KeyColumns = ("entry_id",)
CALENDAR: KeyColumns = ("calendar_name",)

WAS = "was_"
"""Before a column's name in a row to update: change the row only if it still has this value."""

_LONGEST_LIST = 500  # Oracle takes 1,000 values in IN, and SQL Server 2,100 parameters


class Batches:
    """All rows of one call have the same columns. The caller has locked those that change."""

    deletes_cascade = False

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def rows(
        self,
        connection: Connection,
        query: AnySelect,
        lock: RowLock | None,
        most: int | None,
        parameters: Values | None,
    ) -> list[AnyRow]:
        if lock is not None:
            return named(
                self.runtime.read_locked(connection, query, lock, limit=most, parameters=parameters)
            )
        if most is not None and parameters is not None:
            query, parameters = limited(query), {**parameters, "row_limit": most}
        elif most is not None:
            query = query.limit(most)
        return named(connection.execute(query, parameters).all())

    def fetch(
        self,
        connection: Connection,
        table: Table,
        scheduler: str,
        by: KeyColumns,
        keys: Collection[tuple[str, ...]],
        columns: KeyColumns,
        lock: RowLock | None,
        state: str | None = None,
    ) -> list[AnyRow]:
        rows: list[AnyRow] = []
        for several, values in _key_parameters(scheduler, by, keys):
            query = _select_by(self.runtime, table, by, several, columns, lock is not None, state)
            rows += self.rows(connection, query, lock, None, values)
        return rows

    def prepare_insert(
        self, connection: Connection, table: Table, count: int, on_own: OnOwnConnection
    ) -> None:
        """Do what the database needs before it can take so many rows quickly."""

    def insert(
        self, connection: Connection, table: Table, scheduler: str, rows: Sequence[Values]
    ) -> None:
        connection.execute(table.insert(), [{"sched_name": scheduler, **row} for row in rows])

    def update(
        self,
        connection: Connection,
        table: Table,
        scheduler: str,
        by: KeyColumns,
        rows: Sequence[Values],
    ) -> int:
        """Returns how many rows matched, if they have values to check."""
        checked = tuple(name for name in rows[0] if name.startswith(WAS))
        names = [f"key_{name}" if name in by else name for name in rows[0]]
        values = [
            dict(zip(names, row.values(), strict=True), key_sched_name=scheduler) for row in rows
        ]
        statement = _update_by(table, by, checked)
        counts_batches = not checked or connection.dialect.supports_sane_multi_rowcount
        batches = [values] if counts_batches else [[each] for each in values]
        return sum(connection.execute(statement, batch).rowcount for batch in batches)

    def delete(
        self,
        connection: Connection,
        table: Table,
        scheduler: str,
        by: KeyColumns,
        keys: Collection[tuple[str, ...]],
    ) -> None:
        for several, values in _key_parameters(scheduler, by, keys):
            connection.execute(_delete_by(self.runtime, table, by, several), values)


def columns_of(rows: Sequence[Values]) -> dict[str, Sequence[Any]]:
    """`zip` would make an iterator for each row, and so keep the garbage collector busy."""
    return {name: [*map(itemgetter(name), rows)] for name in rows[0]}


def varies(values: Sequence[Any]) -> bool:
    return values[0] != values[-1] or values.count(values[0]) < len(values)


@lru_cache(256)
def limited(query: AnySelect) -> AnySelect:
    return query.limit(bindparam("row_limit", type_=Integer))


@lru_cache(256)
def is_primary_key(table: Table, by: KeyColumns) -> bool:
    return {"sched_name", *by} == {column.key for column in table.primary_key}


def in_state(table: Table, state: str | None) -> list[ColumnElement[bool]]:
    """The state is a literal, or a prepared statement could not use a partial index."""
    return [table.c.trigger_state == literal_column(f"'{state}'", String)] if state else []


def still_has(table: Table, values: Mapping[str, ColumnElement[Any]]) -> list[ColumnElement[bool]]:
    """The condition for `WAS` values, in a form that leaves the key's index the only one of use."""
    same = [table.c[name.removeprefix(WAS)] == value for name, value in values.items()]
    one, zero = literal_column("1", Integer), literal_column("0", Integer)
    return [case((and_(*same), one), else_=zero) == one] if same else []


@lru_cache(256)
def _update_by(table: Table, by: KeyColumns, checked: tuple[str, ...]) -> Update:
    key = (table.c[name] == bindparam(f"key_{name}") for name in ("sched_name", *by))
    return table.update().where(
        *key, *still_has(table, {name: bindparam(name) for name in checked})
    )


def _key_parameters(
    scheduler: str, by: KeyColumns, keys: Collection[tuple[str, ...]]
) -> Iterator[tuple[bool, Values]]:
    """For each statement that these keys take: whether it has several, and its values."""
    names = [f"{use}_{name}" for use in ("key", "exact") for name in ("sched_name", *by)]
    for rest, alike in group_by(sorted(keys), lambda key: key[1:]).items():
        for some in batched((key[0] for key in alike), _LONGEST_LIST):
            several = len(some) > 1
            values = (scheduler, some if several else some[0], *rest)
            yield several, dict(zip(names, values * 2, strict=True))


def _has_key(
    runtime: Runtime, table: Table, by: KeyColumns, several: bool
) -> Iterator[ColumnElement[bool]]:
    """The conditions for `_key_parameters`. An index serves the plain ones, not the exact ones."""
    for name in ("sched_name", *by[1:], by[0]):
        forms: dict[str, ColumnElement[Any]] = {"key": table.c[name]}
        if runtime.compares_text_loosely and (name,) != ENTRY:
            forms["exact"] = runtime.exact_text(table.c[name])
        for use, text in forms.items():
            listed = several and name == by[0]
            value = bindparam(f"{use}_{name}", type_=text.type, expanding=listed)
            yield text.in_(value) if listed else text == value


@lru_cache(1024)
def _select_by(
    runtime: Runtime,
    table: Table,
    by: KeyColumns,
    several: bool,
    columns: KeyColumns,
    locks: bool,
    state: str | None,
) -> AnySelect:
    query = select(*(table.c[name] for name in columns))
    query = query.where(*_has_key(runtime, table, by, several), *in_state(table, state))
    if state and several and runtime.embedded:  # SQLite would read all triggers in this state.
        query = query.order_by(table.c[by[0]])
    return runtime.force_primary_key(query, table) if locks and is_primary_key(table, by) else query


@lru_cache(256)
def _delete_by(runtime: Runtime, table: Table, by: KeyColumns, several: bool) -> Delete:
    statement = table.delete().where(*_has_key(runtime, table, by, several))
    return runtime.force_primary_key(statement, table) if is_primary_key(table, by) else statement
