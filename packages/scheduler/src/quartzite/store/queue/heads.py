"""Reading and locking the first triggers of the lines that have room."""

import time
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from quartzite.model import codes
from quartzite.model.clock import TICKS_PER_SECOND
from quartzite.model.keys import Key
from quartzite.model.lines import Line, group_line, job_line
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import TriggerChanges, job_of, key_of, lock_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.admission import Admission, Place
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import DueFilter
from quartzite.store.queue.lanes import priority_of
from quartzite.store.queue.line_reader import LineReader
from quartzite.store.queue.lines import (
    LOOK_AT_LINES,
    NO_LINE,
    age,
    goes_first,
    is_schedule,
    keeps_order,
    rank_of,
    turn_of,
    waits_for_retry,
)
from quartzite.store.queue.peers import Peers
from quartzite.store.queue.ready_lines import Turn
from quartzite.store.queue.sources import Jobs, Sources
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.iterables import group_by, interleaved

_LOOK_AGAIN_FOR_LOCKED = TICKS_PER_SECOND // 20
_RELEASED_AT_ONCE = 1000
_SECONDS_TO_MOVE = 2.0
_CLOCKS_APART = 120 * TICKS_PER_SECOND


class Heads:
    def __init__(
        self, tx: Transaction, node: str, capacity: Capacity, sources: Sources, jobs: Jobs
    ) -> None:
        self.tx, self.capacity, self._sources = tx, capacity, sources
        self.peers = Peers(tx, node, jobs)
        self.jobs, self.admission, self.changes = jobs, Admission(tx, capacity), TriggerChanges(tx)
        self.held: set[Key] = set()
        """Triggers that cannot fire here at the moment, and that stay as they are."""
        self.released: list[AnyRow] = []
        """Those that go back to their lanes."""
        self._peers_heads: list[AnyRow] = []
        self._first_outside: dict[tuple[Line, int], Turn] = {}
        """By line and rank, the earliest one-off that the claim has found outside that line."""

    def note_outside(self, line: Line, row: AnyRow) -> None:
        """A line that keeps an order waits for an earlier one-off to join, as after a release."""
        turn = age(row)
        key = line, turn[0]
        self._first_outside[key] = min(turn, self._first_outside.get(key, turn))

    def lock(self, where: DueFilter) -> list[AnyRow]:
        """Those of the lines that have been counted, in the order of judging."""
        reader = LineReader(self.tx, where, self.admission.places, self._sources.lines, self.jobs)
        rows = self._lock(self._read_heads(reader))
        self._count_lines_of(rows)
        return rows

    def _count_lines_of(self, rows: Iterable[AnyRow]) -> None:
        self.admission.count({line for row in rows for line in self.jobs.lines_of(row)})

    def _read_heads(self, reader: LineReader) -> list[AnyRow]:
        """The triggers that may leave the lines: each line's first, then each one's second."""
        capacity, places = self.capacity, self.admission.places
        open_ = {line: place for line, place in places.items() if place.room > 0}
        # A branch's job and group come with it, and seldom hold triggers of their own.
        beside = {x for at in open_ if at.trunk for x in (at.trunk, group_line(at.group))}
        share = -(-capacity.total // max(1, len(open_.keys() - beside)))
        counts = dict[Line, int]()
        for line, place in open_.items():
            series = place.is_serial and capacity.ahead
            count = min(share, 1 + capacity.ahead if series else place.room)
            counts[line] = count if place.limit else _RELEASED_AT_ONCE
        heads = reader.read(counts, self._sources.read_heads)
        self._leave_whole(reader, heads)
        leaving = [
            line
            for line, rows in heads.items()
            if rows and counts[line] < _RELEASED_AT_ONCE and self._must_leave(line, rows[0])
        ]
        more = dict.fromkeys(leaving, _RELEASED_AT_ONCE)
        heads |= reader.read(more, self._sources.read_heads)
        for line, count in (counts | more).items():
            places[line].look_again = len(heads[line]) == count
        self._pass_peers(reader, heads, counts)
        self._count_lines_of(rows[0] for rows in heads.values() if rows)
        if self.jobs.exclusive:
            self._note_in_former_lines(heads)
        ours = interleaved([self._sift(line, place, heads[line]) for line, place in open_.items()])
        self._yield_to_peers(ours)
        return self._rivals_in_turn(ours)

    def _leave_whole(self, reader: LineReader, heads: dict[Line, list[AnyRow]]) -> None:
        """Release an absent node's triggers from a line that keeps an order only to reach ours.

        If that node came back in the middle of a release, it would find the later ones in front.
        """
        places = self.admission.places
        stranded = {
            line: 1
            for line, rows in heads.items()
            if rows and not rows[0].ours and keeps_order(places[line].limit)
            if self._must_leave(line, rows[0])
        }
        for line, ours in self._read_ours(reader, stranded).items():
            if not ours:
                places[line].ahead = turn_of(heads[line][0])[0]  # A peer may have added ours since.
                heads[line] = []

    def _note_in_former_lines(self, heads: Mapping[Line, Sequence[AnyRow]]) -> None:
        """Limits decide where a non-concurrent job waits. A change must not let later runs pass.

        Those that leave their line are waited for only just after the change, since a peer with
        other limits would keep putting them back.
        """
        just_changed = time.monotonic() < self._sources.lines.limits_changed + _SECONDS_TO_MOVE
        for line, rows in heads.items():
            for row in (row for row in rows if row.ours and not is_schedule(row)):
                needs = self.jobs.lines_of(row)
                moved = line in needs[1:] or (just_changed and line not in needs)
                if moved and needs and (place := self.admission.places.get(needs[0])):
                    self.note_outside(needs[0], row)
                    place.ahead = min(place.ahead, rank_of(row))

    def _read_ours(
        self, reader: LineReader, counts: Mapping[Line, int]
    ) -> dict[Line, list[AnyRow]]:
        if counts:
            self._sources.bookmarks.expire()
        return reader.read(counts, self._sources.bookmarks.read)

    def _pass_peers(
        self, reader: LineReader, heads: dict[Line, list[AnyRow]], counts: Mapping[Line, int]
    ) -> None:
        """Drop the peers' triggers for which no place is kept, and add ours from behind others."""
        places, hiding = self.admission.places, dict[Line, int]()
        for line, rows in heads.items():
            if all(row.ours for row in rows) or keeps_order((place := places[line]).limit):
                continue
            theirs = [row for row in rows if not (row.ours or self._must_leave(line, row))]
            kept = self.peers.places_kept(place, theirs[0]) if theirs and place.is_shared else 0
            passed = set(map(key_of, theirs[kept:]))
            heads[line] = [row for row in rows if key_of(row) not in passed]
            if place.look_again and kept < place.shared_room:
                hiding[line] = counts[line]
                place.keep_for_peers(max(0, kept - len(theirs)))  # More may follow those read.
        for line, ours in self._read_ours(reader, hiding).items():
            # These go first, since only among them have our schedules and one-offs taken turns.
            found = set(map(key_of, ours))
            heads[line] = [*ours, *(row for row in heads[line] if key_of(row) not in found)]
            places[line].look_again = len(ours) == hiding[line]

    def _yield_to_peers(self, ours: Sequence[AnyRow]) -> None:
        """Each node counts turns by itself, so a job that only a peer may run next goes by age."""
        oldest, places = dict[Line, AnyRow](), self.admission.places
        for row in sorted([*ours, *self._peers_heads], key=age) if self._peers_heads else ():
            if job_of(row) in self.jobs.exclusive:
                oldest.setdefault(job_line(job_of(row)), row)
        for job, row in oldest.items():
            line = self.jobs.lines_of(row)[0]
            if not row.ours and line != job and job in places and line in places:
                places[job].close()
                places[line].behind = job  # Or the next look at the job would miss it.

    def _rivals_in_turn(self, heads: list[AnyRow]) -> list[AnyRow]:
        """Among lines that need the same place, groups take turns, and each group goes by age."""
        needs = map(self.jobs.lines_of, heads)
        rivals = {line.id: line for lines in needs if len(lines) > 1 for line in lines}
        among = [row for row in heads if row.py_line in rivals]
        in_line = {id_: iter(rows) for id_, rows in group_by(among, attrgetter("py_line")).items()}
        among.sort(key=lambda row: (self._turn(rivals[row.py_line], row)[:2], age(row)))
        turns = (next(in_line[row.py_line]) for row in among)  # Each line keeps its own order.
        return [next(turns) if row.py_line in rivals else row for row in heads]

    def _turn(self, line: Line, row: AnyRow) -> Turn:
        return self._sources.lines.turn(line, *turn_of(row))

    def _must_leave(self, line: Line, row: AnyRow) -> bool:
        """The trigger goes back to its lane, since it no longer waits for a place in this line."""
        place = self.admission.places[line]
        if waits_for_retry(self.tx, row):
            moved_on = not place.is_ordered
        else:
            moved_on = (row.next_fire_time or 0) > self.tx.now + _CLOCKS_APART
        belongs = line in self.jobs.lines_of(row)
        return moved_on or not belongs or self.peers.is_stranded(row, place.limit)

    def _sift(self, line: Line, place: Place, heads: Sequence[AnyRow]) -> list[AnyRow]:
        """Those of a line's heads that this node may fire now."""
        fit, released = list[AnyRow](), len(self.released)
        if heads:
            place.turn = turn_of(heads[0])
        for row in heads:
            if self._must_leave(line, row):
                self.released.append(row)
                place.look_again = True
                continue
            turn = turn_of(row)
            place.ahead = min(place.ahead, turn[0])
            due = (row.next_fire_time or 0) <= self.tx.now
            if due and not fit and self._waits_for_another(line, place, row):
                break
            if self._first_outside.get((line, row.py_rank), turn) < turn:
                break
            if row.ours and due:
                fit.append(row)
                if goes_first(row.py_rank or 0):
                    place.look_again = True
                    break  # Those behind it may have a higher priority, and must not pass it.
            elif fit and (place.is_serial or not due):
                place.look_again = True
                break
            elif not due:
                place.opens = row.next_fire_time
                place.close()
                break
            else:
                self._leave_to_peers(line)
                self._peers_heads.append(row)
                place.keep_for_peers(1)
                if place.room <= 0:
                    break
        # Otherwise another look would find the same triggers, until a peer has taken them.
        place.look_again &= bool(fit) or len(self.released) > released
        return fit

    def _waits_for_another(self, line: Line, place: Place, first: AnyRow) -> bool:
        """The node whose firing fills that other line must know to look at this one afterwards."""
        if len(lines := self.jobs.lines_of(first)) == 1:
            return False
        places = self.admission.places
        for other in lines:
            if (full := places.get(other)) and full.room <= 0 and (first.ours or full.is_shared):
                place.behind = other
                if full.limit is not None and full.limit.scope == "cluster":
                    self._leave_to_peers(line)
                return True
        return False

    def _leave_to_peers(self, line: Line) -> None:
        """Only this node knows of the room that its own firing has left in a line."""
        if line in self._sources.lines.freed:
            self.tx.wake_at(LOOK_AT_LINES)

    def _lock(self, heads: list[AnyRow]) -> list[AnyRow]:
        """Lock as many heads as the node can take, and put the released ones in their lanes."""
        tx, capacity = self.tx, self.capacity
        heads.sort(key=priority_of, reverse=True)
        chosen, room = list[AnyRow](), capacity.room
        places = {line.id: place for line, place in self.admission.places.items()}
        for row in heads:
            if len(chosen) < (capacity.total if room > 0 else capacity.free):
                chosen.append(row)
                room -= row.data_size or 0
            elif places[row.py_line].left is None:
                places[row.py_line].left = priority_of(row)
        locked = lock_triggers(tx, map(key_of, [*chosen, *self.released]), RowLock.SKIP_LOCKED)
        self.released = self._as_locked(self.released, locked, places)
        for row in self.released:
            self.changes.set(key_of(row), trigger_state=codes.WAITING, **NO_LINE)
            tx.wake_at(row.next_fire_time)
        return self._as_locked(chosen, locked, places)

    def _as_locked(
        self, heads: Sequence[AnyRow], locked: Mapping[Key, AnyRow], places: Mapping[int, Place]
    ) -> list[AnyRow]:
        """Those that are locked and still in line, and do not pass one that keeps its turn."""
        rows, stopped, lock_waits = list[AnyRow](), set[int](), self._sources.lock_waits
        for head in heads:
            key, line = key_of(head), head.py_line
            row, place = locked.get(key), places[line]
            if line in stopped:
                continue
            if row is not None and row.trigger_state == codes.BLOCKED and row.py_line == line:
                rows.append(row)
                continue
            place.look_again = True
            patient = keeps_order(place.limit) and lock_waits.locked_for(key) < lock_waits.seconds
            if not (patient or place.is_ordered):
                self.held.add(key)
                continue
            stopped.add(line)
            if all(each.py_line != line for each in rows):
                place.close()
                place.opens = self.tx.now + _LOOK_AGAIN_FOR_LOCKED if patient else 0
        return rows
