"""MySQL's queue, which reads the heads of several lines in one statement."""

from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Integer, bindparam, select, union_all

from quartzite.store.db.batches import AnyRow, AnySelect
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.claiming import Claiming
from quartzite.store.queue.lines import HeadQuery, Wanted, heads_of, read_heads
from quartzite.store.queue.queue import Queue
from quartzite_core.util.iterables import batched

_LINES_AT_ONCE = 12


def _one_line(query: HeadQuery, number: int) -> AnySelect:
    heads = heads_of(query, lambda field: bindparam(f"{field}_of_{number}"))
    return heads.limit(bindparam(f"most_of_{number}", type_=Integer))


@lru_cache(128)
def _heads(query: HeadQuery) -> AnySelect:
    """MariaDB has no LATERAL join."""
    heads = union_all(*(_one_line(query, number) for number in range(_LINES_AT_ONCE))).subquery()
    return select(heads).order_by(heads.c.py_rank, heads.c.next_fire_time, heads.c.trigger_name)


def _read_heads(tx: Transaction, query: HeadQuery, wanted: Sequence[Wanted]) -> list[AnyRow]:
    whole = len(wanted) - len(wanted) % _LINES_AT_ONCE
    rows = read_heads(tx, query, wanted[whole:])
    for some in batched(wanted[:whole], _LINES_AT_ONCE):
        values = {
            f"{field}_of_{number}": value
            for number, each in enumerate(some)
            for field, value in each._asdict().items()
        }
        rows += tx.rows(_heads(query), parameters=values | {"node": query.where.node})
    return rows


class MySqlClaiming(Claiming):
    read_heads = staticmethod(_read_heads)


class MySqlQueue(Queue):
    claiming_class = MySqlClaiming
