"""MySQL's batches. Its drivers send an UPDATE or a DELETE for each row, so these take many keys.

InnoDB waits for every locked row that it scans, such as one that a caller has not committed. So
each statement is in a form that leaves the planner nothing but one lookup for each key.
"""

from collections.abc import Collection, Sequence
from itertools import chain, repeat
from typing import Any

from sqlalchemy import Connection, Table

from quartzite.store.backends.driver_batches import DriverBatches, spelling
from quartzite.store.db.batches import (
    ENTRY,
    TRIGGER,
    WAS,
    KeyColumns,
    Values,
    is_primary_key,
    varies,
)
from quartzite_core.util.iterables import batched, group_by

_KEYS_IN_AN_UPDATE = 100  # Each row is compared with half of the keys in a CASE.
_KEYS_IN_A_DELETE = 500


class MySqlBatches(DriverBatches):
    def update(
        self,
        connection: Connection,
        table: Table,
        scheduler: str,
        by: KeyColumns,
        rows: Sequence[Values],
    ) -> int:
        # Large values of many rows could outgrow a packet.
        has_blobs = any(isinstance(value, bytes) for row in rows for value in row.values())
        if has_blobs or not is_primary_key(table, by):
            return super().update(connection, table, scheduler, by, rows)
        return sum(
            _update(connection, table, scheduler, by, some)
            for alike in group_by(rows, lambda row: tuple(map(row.get, by[1:]))).values()
            for some in batched(alike, _KEYS_IN_AN_UPDATE)
        )

    def delete(
        self,
        connection: Connection,
        table: Table,
        scheduler: str,
        by: KeyColumns,
        keys: Collection[tuple[str, ...]],
    ) -> None:
        if len(keys) == 1 or by not in (TRIGGER, ENTRY) or not is_primary_key(table, by):
            super().delete(connection, table, scheduler, by, keys)
            return
        spelled = spelling(connection.dialect, table, by)
        name, first = spelled.table, spelled.columns[by[0]]
        same = spelled.equal(("sched_name", *by[1:]), " AND ")
        for rest, alike in group_by(sorted(keys), lambda key: key[1:]).items():
            for some in batched((key[0] for key in alike), _KEYS_IN_A_DELETE):
                # With IN, a DELETE may scan all of the scheduler's rows, whatever its hint. The
                # first, empty SELECT gives the keys their column's collation.
                connection.exec_driver_sql(
                    f"DELETE {name} FROM (SELECT {first} AS sought FROM {name} WHERE FALSE"
                    f"{f' UNION ALL SELECT {spelled.mark}' * len(some)}) AS given "
                    f"STRAIGHT_JOIN {name} FORCE INDEX (PRIMARY) ON {first} = sought AND {same}",
                    (*some, scheduler, *rest),
                )


def _update(
    connection: Connection, table: Table, scheduler: str, by: KeyColumns, rows: Sequence[Values]
) -> int:
    spelled = spelling(connection.dialect, table, tuple(rows[0]))
    values, mark = spelled.values(scheduler, rows), spelled.mark
    first, keys = spelled.columns[by[0]], values.pop(by[0])
    parameters: list[Any] = []

    def equation(name: str) -> str:
        column = values[name]
        if not varies(column):
            parameters.append(column[0])
            return f"{spelled.columns[name]} = {mark}"
        parameters.extend(chain.from_iterable(zip(keys, column, strict=True)))
        return (
            f"{spelled.columns[name]} = CASE {first}{f' WHEN {mark} THEN {mark}' * len(keys)} END"
        )

    sought = [name for name in values if name in ("sched_name", *by) or name.startswith(WAS)]
    sql = (
        f"UPDATE {spelled.table} FORCE INDEX (PRIMARY) "
        f"SET {', '.join(equation(name) for name in values if name not in sought)} "
        f"WHERE {' AND '.join(map(equation, sought))} "
        f"AND {first} IN ({', '.join(repeat(mark, len(keys)))})"
    )
    return connection.exec_driver_sql(sql, (*parameters, *keys)).rowcount
