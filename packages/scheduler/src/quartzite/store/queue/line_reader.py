"""Reading the first triggers of lines, in the order of their turns."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

from quartzite.model.lines import Line
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.admission import Place
from quartzite.store.queue.due import DueFilter
from quartzite.store.queue.lines import (
    HeadQuery,
    ReadHeads,
    Wanted,
    head_query,
    is_schedule,
    turn_of,
)
from quartzite.store.queue.ready_lines import ReadyLines
from quartzite.store.queue.sources import Jobs
from quartzite_core.util.iterables import group_by, interleaved


@dataclass
class LineReader:
    tx: Transaction
    where: DueFilter
    places: Mapping[Line, Place]
    ready: ReadyLines
    jobs: Jobs

    def read(self, counts: Mapping[Line, int], read: ReadHeads) -> dict[Line, list[AnyRow]]:
        """At the best priority of each line, its schedules and its one-offs take turns."""
        heads = self._read_by_rank(counts, {}, read)
        ranks = {
            x: turn_of(rows[0])[0] for x, rows in heads.items() if rows and is_schedule(rows[0])
        }
        behind = self._read_by_rank({x: counts[x] for x in ranks}, ranks, read)
        for line, rest in behind.items():
            schedules = [row for row in heads[line] if row.py_rank < ranks[line]]
            one_offs = [row for row in rest if row.py_rank == ranks[line]]
            owed = one_offs and self._goes_to_one_off(line, schedules[0], one_offs[0])
            turns = interleaved((one_offs, schedules) if owed else (schedules, one_offs))
            heads[line] = [*turns, *rest[len(one_offs) :]][: counts[line]]
        self.jobs.read(job_of(row) for rows in heads.values() for row in rows)
        return heads

    def _goes_to_one_off(self, line: Line, schedule: AnyRow, one_off: AnyRow) -> bool:
        """Each node counts turns by itself, so those that can run only one of the two draw lots.

        They all draw the same, or each might leave the place to the other for ever.
        """
        if schedule.ours == one_off.ours:
            return line in self.ready.owed_to_one_offs
        return sha256(repr((turn_of(schedule), turn_of(one_off))).encode()).digest()[0] % 2 == 0

    def _read_by_rank(
        self, counts: Mapping[Line, int], from_ranks: Mapping[Line, int], read: ReadHeads
    ) -> dict[Line, list[AnyRow]]:
        places, heads = self.places, {line.id: list[AnyRow]() for line in counts}
        by_query = dict[HeadQuery, list[Wanted]]()
        kinds = group_by(counts, lambda line: (places[line].limit, from_ranks.get(line)))
        for (limit, rank), alike in kinds.items():
            query = head_query(self.where, limit)._replace(from_rank=rank)
            by_query.setdefault(query, []).extend(Wanted(x.id, counts[x]) for x in alike)
        for query, wanted in by_query.items():
            for row in read(self.tx, query, wanted):
                heads[row.py_line].append(row)
        return {line: heads[line.id] for line in counts}
