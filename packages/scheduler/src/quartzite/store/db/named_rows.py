"""Rows as named tuples, whose attributes are read ten times as fast as those of SQLAlchemy's."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import Row

if TYPE_CHECKING:  # SQLAlchemy 2.0 cannot evaluate the spelling of 2.1
    AnyRow = Row[*tuple[Any, ...]]
    """Either kind of row. Use only what both have: attributes, items, `_fields` and `_asdict`."""
else:
    AnyRow = Row


@lru_cache(512)
def row_maker(names: tuple[str, ...]) -> Callable[[Iterable[Any]], AnyRow]:
    """The attributes are in lower case, although some databases name columns in upper case."""
    row = namedtuple("row", map(str.lower, names), rename=True)  # type: ignore[misc]
    return cast(Any, partial(tuple.__new__, row))  # type: ignore[no-any-return]


def as_row(values: Mapping[str, Any]) -> AnyRow:
    return row_maker(tuple(values))(values.values())


def named(rows: Sequence[AnyRow]) -> list[AnyRow]:
    return list(map(row_maker(rows[0]._fields), rows)) if rows else []
