"""Gathering what one claim judges: due triggers from the lanes, and the heads of the lines."""

import itertools
import time
from collections.abc import Sequence

from quartzite.model.keys import Key
from quartzite.model.lines import Line
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import job_of, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant, DueFilter, Lane, Span, glance_at_due, place_of
from quartzite.store.queue.floor import BOTTOM
from quartzite.store.queue.heads import Heads
from quartzite.store.queue.lanes import Due, lane_of
from quartzite.store.queue.lines import age, is_shared, keeps_order, limit_of
from quartzite.store.queue.ready_lines import Turn
from quartzite.store.queue.sources import Jobs, Sources
from quartzite_core.util.iterables import group_by

_LONG_LOCK = 0.5
"""Seconds after which a lock is no longer taken for that of a peer's claim."""
_MOST_GLANCED = 100_000
_CHECKED_AT_ONCE = 2000
_MOST_CHECKED = 10_000


class Candidates:
    def __init__(
        self, tx: Transaction, claimant: Claimant, capacity: Capacity, sources: Sources
    ) -> None:
        self.tx, self.claimant, self.capacity, self._sources = tx, claimant, capacity, sources
        self.lanes, self.lines, self.bookmarks = sources.lanes, sources.lines, sources.bookmarks
        self.jobs = Jobs(tx, claimant)
        self.heads = heads = Heads(tx, claimant.node, capacity, sources, self.jobs)
        self.admission, self.changes = heads.admission, heads.changes
        self.rows: list[AnyRow] = []
        """Locked, in the order of judging."""
        self.more = False
        self.out_of_turn: set[Key] = set()
        """Those before which comes a trigger of their line that this claim does not hold."""
        self.stalled: set[Line] = set()
        """The lines of those, if the lock lasts and they may be hiding others in their lane."""
        self.seconds_below = 0.0

    def gather(self, span: Span, most: int) -> None:
        tx, sources, jobs = self.tx, self._sources, self.jobs
        where = self.claimant.filter(tx)
        ready = sources.lines.first(tx.now, self.capacity.total)
        in_reach = sources.shared_backlogs - where.exclusions.stalled
        if in_reach or any(is_shared(limit_of(tx, line)) for line in ready):
            # Rows that this claim held while it waited would put its peers' claims out of turn.
            tx.lock("TRIGGER_ACCESS")
        due = sources.lanes.lock_due(tx, where, span, most)
        from_lanes = list(itertools.chain(*due.rows.values()))
        jobs.read(map(job_of, from_lanes))
        needs = dict.fromkeys(map(jobs.lines_of, from_lanes))
        self.admission.count([*ready, *itertools.chain(*needs)])
        places = self.admission.places
        # A stalled line's backlog is still there, although this claim has not read it.
        sources.shared_backlogs &= where.exclusions.stalled
        for lines in needs if due.more else ():
            if any(places[line].is_shared for line in lines):
                sources.shared_backlogs.add(lines[0])
        with_room = [line for line, place in places.items() if place.room > 0]
        self.admission.count(sources.lines.next_behind(with_room, self.capacity.ahead))
        from_lines: list[AnyRow] = []
        if places:
            self._keep_turns(where, span, due)
            in_order = [
                (line, row)
                for row in from_lanes
                if not row.py_recurring and (line := self._ordered_line(row))
            ]
            began = time.monotonic()
            self._look_below(where, span, [row for _, row in in_order])
            self.seconds_below = time.monotonic() - began
            for line, row in in_order:
                self.heads.note_outside(line, row)
            from_lines = self.heads.lock(where)
            # A run may have saved the job's data just before it let go of the job.
            jobs.read(jobs.saving, again=True)
        self.rows, self.more = sources.lanes.in_turn(due, from_lines), due.more

    def _ordered_line(self, row: AnyRow) -> Line | None:
        """The line that a trigger would wait in, if that keeps an order and has been counted."""
        lines = self.jobs.lines_of(row)
        place = self.admission.places.get(lines[0]) if lines else None
        return lines[0] if place and keeps_order(place.limit) else None

    def _look_below(self, where: DueFilter, span: Span, ordered: Sequence[AnyRow]) -> None:
        """An earlier one-off of a line may lie under the floor, if it was committed late.

        The look may read past a whole backlog. It also serves the triggers that later claims will
        meet, if they were committed before it, so those are noted first. That holds only until the
        floor moves, since it may pass an earlier one that is paused for a while.
        """
        if span.floor == BOTTOM:
            return
        tx, (floor, checked) = self.tx, self._sources.checked
        if floor != span.floor or len(checked) > _MOST_CHECKED:
            self._sources.checked = span.floor, (checked := set())
        for lane, later in group_by(ordered, lane_of).items():
            if checked.issuperset(map(place_of, later)):
                continue
            few = 2 * len(later) < _CHECKED_AT_ONCE
            coming = glance_at_due(tx, where, lane, span, _CHECKED_AT_ONCE) if few else ()
            if hidden := glance_at_due(tx, where, lane, Span(BOTTOM, span.floor - 1), 1):
                self._sources.floor.lower(hidden[0].next_fire_time)
                self.out_of_turn.update(map(key_of, later))
            else:
                checked.update(map(place_of, coming))

    def _keep_turns(self, where: DueFilter, span: Span, due: Due) -> None:
        """Under a limit of one, find what another transaction's lock has made this claim pass."""
        runtime, places = self.tx.store.runtime, self.admission.places
        if runtime.embedded or not runtime.skips_locked_rows:
            return
        lock_waits, waits_in = self._sources.lock_waits, self._ordered_line
        for lane, rows in due.rows.items():
            ours = set(map(key_of, rows))
            wanted = {key_of(row): (line, row) for row in rows if (line := waits_in(row))}
            first, last = dict[Line, Turn](), dict[Line, Turn]()
            for line, row in wanted.values():
                last[line] = max(last.get(line, age(row)), age(row))
            for row in self._as_far_as(where, lane, span, set(wanted), len(ours)):
                if key_of(row) in ours or (line := waits_in(row)) is None:
                    continue
                if line not in last or last[line] < age(row):
                    continue  # Nothing has passed it, and it may be only unread.
                seconds = lock_waits.locked_for(key_of(row))
                if places[line].is_ordered or seconds < lock_waits.seconds:
                    first[line] = min(first.get(line, age(row)), age(row))
                    if due.more and seconds >= _LONG_LOCK:
                        self.stalled.add(line)
            self.out_of_turn.update(
                key
                for key, (line, row) in wanted.items()
                if line in first and first[line] < age(row)
            )

    def _as_far_as(
        self, where: DueFilter, lane: Lane, span: Span, keys: set[Key], most: int
    ) -> Sequence[AnyRow]:
        """The start of a lane, locked rows included, until these have come."""
        while keys and most < _MOST_GLANCED:
            rows = glance_at_due(self.tx, where, lane, span, most + 1)
            if len(rows) <= most or (lane.reach != "all" and keys.issubset(map(key_of, rows))):
                return rows
            most *= 4
        return ()
