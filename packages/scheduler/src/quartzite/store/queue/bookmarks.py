"""Where a node's own triggers begin, in lines that start with those of other nodes.

Finding them means reading past the others, which may be a whole backlog. So a node notes the place,
and spends only a small share of its time on searching again, for those that peers have added.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import get_args

from quartzite.store.db.batches import AnyRow
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.lines import HeadQuery, ReadHeads, Resume, Wanted
from quartzite.store.queue.search_budget import Pause
from quartzite_core.util.iterables import group_by

_BEFORE_ALL_RANKS = -(2**62)


@dataclass
class _Bookmark:
    firsts: dict[int, tuple[int, str]] = field(default_factory=dict)
    """By rank, the time and name of the node's first trigger."""
    unsearched: int | None = _BEFORE_ALL_RANKS
    """The first rank that no search has reached."""
    pause: Pause = field(default_factory=Pause)
    """The bookmark holds until this is over."""

    def note(self, row: AnyRow) -> None:
        """Rows come in the database's order."""
        self.firsts.setdefault(row.py_rank, (row.next_fire_time, row.trigger_name))


class Bookmarks:
    def __init__(self, read_heads: ReadHeads) -> None:
        self._read_heads = read_heads
        self._lines: dict[int, _Bookmark] = {}

    def note_join(self, line: int, rank: int, row: AnyRow) -> None:
        mark, place = self._lines.get(line), (row.next_fire_time, row.trigger_name)
        if mark and (mark.unsearched is None or rank < mark.unsearched):
            mark.firsts[rank] = min(place, mark.firsts.get(rank, place))

    def expire(self) -> None:
        self._lines = {line: each for line, each in self._lines.items() if not each.pause.is_over}

    def clear(self) -> None:
        self._lines = {}

    def read(self, tx: Transaction, query: HeadQuery, wanted: Sequence[Wanted]) -> list[AnyRow]:
        """A `ReadHeads` that finds only the node's own triggers."""
        marks = {each.line: self._lines.setdefault(each.line, _Bookmark()) for each in wanted}
        missing, rows = {each.line: each.most for each in wanted}, list[AnyRow]()
        least = _BEFORE_ALL_RANKS if query.from_rank is None else query.from_rank
        query = query._replace(only_ours=True, from_rank=None)
        for rank in sorted({x for mark in marks.values() for x in mark.firsts if x >= least}):
            here = [line for line, mark in marks.items() if missing[line] and rank in mark.firsts]
            starts = {line: marks[line].firsts.pop(rank) for line in here}
            for part in get_args(Resume):
                some = [Wanted(x, missing[x], *starts[x]) for x in here if missing[x]]
                resumed = query._replace(resume=(rank, part))
                for row in self._read_heads(tx, resumed, some) if some else ():
                    marks[row.py_line].note(row)
                    missing[row.py_line] -= 1
                    rows.append(row)
        short = [Wanted(line, most) for line, most in missing.items() if most]
        for first, some in group_by(short, lambda each: marks[each.line].unsearched).items():
            if first is not None:
                rows += self._search(tx, query._replace(from_rank=first), some, marks)
        return rows

    def _search(
        self,
        tx: Transaction,
        query: HeadQuery,
        wanted: Sequence[Wanted],
        marks: Mapping[int, _Bookmark],
    ) -> list[AnyRow]:
        began, rows = time.monotonic(), self._read_heads(tx, query, wanted)
        took, by_line = time.monotonic() - began, group_by(rows, attrgetter("py_line"))
        for each in wanted:
            mark, found = marks[each.line], by_line.get(each.line, [])
            mark.unsearched = found[-1].py_rank + 1 if len(found) == each.most else None
            mark.pause.pay_for(took, in_vain=not (found or mark.firsts))
            for row in found:
                mark.note(row)
        return rows
