"""Judging the triggers that a claim has locked, and firing those that may run.

Pauses, limits, overlap policies and misfires are all decided here, when a trigger's turn comes.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.firing import ClaimedFiring
from quartzite.model import codes, job_data
from quartzite.model.keys import Key
from quartzite.model.lines import Line
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import UNREADABLE, job_of, key_of, node_option
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import outcomes
from quartzite.store.queue.candidates import Candidates
from quartzite.store.queue.claim_records import Claim
from quartzite.store.queue.due import LineBacklog, execution_group_of
from quartzite.store.queue.history import MisfireLog
from quartzite.store.queue.holds import Holds, overlap_of
from quartzite.store.queue.lanes import lane_of, priority_of
from quartzite.store.queue.lines import (
    LOOK_AT_LINES,
    NO_LINE,
    age,
    in_line,
    line_columns,
    paused_in_line,
    rank_of,
)
from quartzite.store.queue.parking import PARKED
from quartzite.store.queue.pauses import NO_PAUSE, PausedGroups, paused_groups
from quartzite.store.queue.removal import fail
from quartzite.store.queue.timing import Occurrence, Timing
from quartzite_core.util.caching import cached_query


class _Payload:
    """What a trigger's stored data tells a claim."""

    __slots__ = ("arguments", "data", "follows_key", "size", "suspicion", "watched")

    def __init__(self, stored: bytes | None) -> None:
        self.size = len(stored or b"")
        self.data = data = job_data.decode_data(stored)
        self.arguments = job_data.decode_arguments(data)
        self.follows_key = job_data.FOLLOWS in data
        self.suspicion: codes.Suspicion | None = data.get(job_data.SUSPECT)
        self.watched = self.follows_key or self.suspicion is not None
        """Whether it may start depends on what else runs."""


class Judge:
    def __init__(self, candidates: Candidates) -> None:
        self.tx, self.claimant = tx, claimant = candidates.tx, candidates.claimant
        self.candidates, self.capacity = candidates, candidates.capacity
        self.jobs, self.admission = candidates.jobs, candidates.admission
        self.changes = candidates.changes
        self.misfires = MisfireLog(tx, claimant.node, claimant.new_id)
        rows = [row for row in candidates.rows if not self._waits_in_full_line(row)]
        self.timing = Timing(tx, rows, self.changes, self.misfires)
        self.holds = Holds(candidates, self.timing)
        self.firings: list[ClaimedFiring] = []
        self.fired_rows: list[dict[str, Any]] = []
        self.cancel: list[str] = []
        self.free, self.ahead, self.room = (
            self.capacity.free,
            self.capacity.ahead,
            self.capacity.room,
        )
        self.needs_worker = self.needs_quiet = False
        self.stopped = False
        """Nothing more fires in this claim, though triggers may still be set aside."""
        self.left = False
        """A trigger that could have fired waits for another claim."""
        self.left_in_lane: set[Line] = set()
        """The lines of such triggers. One that joined a line now would pass them."""
        self.lanes_with_work: set[object] = set()
        """Their lanes. The next claim need not read far in those."""
        self.set_aside: list[AnyRow] = []
        self.joined: Counter[LineBacklog] = Counter()
        self.too_early: int | None = None

    def run(self) -> Claim:
        tx, candidates = self.tx, self.candidates
        for row in candidates.rows:
            key = key_of(row)
            try:
                self._consider(key, row)
            except UNREADABLE as error:
                self.changes.forget(key)
                fail(tx, self.changes, row, str(error))
            if row.py_line is not None:
                self._leave_line(key)
        moved = len(self.changes)
        self.changes.write(as_read=[*candidates.rows, *candidates.heads.released])
        tx.insert(tx.tables.fired_triggers, self.fired_rows)
        self.misfires.write()
        outcomes.record(tx, self.timing.results)
        gets_on = bool(moved or candidates.stalled or not candidates.out_of_turn)
        return Claim(
            now=tx.now,
            firings=self.firings,
            moved=moved,
            set_aside=sum(lane_of(row) not in self.lanes_with_work for row in self.set_aside),
            joined=self.joined,
            seconds_below=candidates.seconds_below,
            exclusions=self.holds.exclusions,
            statuses=self.admission.write(),
            more=self.left or (candidates.more and gets_on),
            needs_worker=self.needs_worker,
            needs_quiet=self.needs_quiet,
            out_of_turn=bool(candidates.out_of_turn),
            cancel=self.cancel,
            finished=self.timing.finished,
            next_due=self.too_early,
            not_early=self.too_early is not None,
        )

    def _waits_in_full_line(self, row: AnyRow) -> bool:
        """It will join a line, so its schedule need not be read."""
        lines = self.jobs.lines_of(row)
        if not lines or overlap_of(row) != "default":
            return False
        return self.admission.obstacle(lines, _newcomers_rank(row), serial=False) is not None

    def _leave_line(self, key: Key) -> None:
        """A trigger that a claim changes has a line only if the claim has put it there."""
        pending = self.changes.of(key)
        if pending and "py_line" not in pending:
            self.changes.set(key, **{"trigger_state": codes.WAITING, **pending, **NO_LINE})
            self.tx.wake_at(pending.get("next_fire_time"))  # That may be under the nodes' floors.

    @cached_query
    def _paused(self) -> PausedGroups:
        return paused_groups(self.tx)

    def _consider(self, key: Key, row: AnyRow) -> None:
        """Judge a trigger by what its row says, without its data."""
        job_key = job_of(row)
        job, lines, policy = self.jobs.rows[job_key], self.jobs.lines_of(row), overlap_of(row)
        definition = self.claimant.code.get(job.job_class_name)
        if definition is None:
            self.holds.jobs.add(job_key)  # Its job has been replaced since the search.
        elif row.next_fire_time > self.tx.now and (
            lines or policy != "default" or not definition.recover
        ):
            self._wait_for(row)
        elif self._paused.covering(key.group, job_key.group) and not job_data.has_mark(
            self._stored_data(key, row), job_data.RESUMED
        ):
            # The pause has not reached it yet, or could not see the transaction that stored it.
            if in_line(row):
                self.changes.set(key, **paused_in_line({x: getattr(row, x) for x in NO_LINE}))
            else:
                self.changes.set(key, trigger_state=codes.PAUSED)
        elif not (key in self.holds.running and self.holds.for_last_run(key, row)):
            can_wait = definition.recover and policy in ("default", "allow_all")
            if lines:
                # Only a one-off may hold a place while it waits, and a rate needs it to start now.
                can_wait &= self.timing.fires_once_however_late(key, row)
                can_wait &= not (definition.save_data or self.admission.has_rate(lines))
                if not self._has_place(key, row, lines, can_wait=can_wait):
                    return
            if self.stopped:
                self._leave_for_next_claim(row, lines)
            else:
                self._consider_data(key, row, definition, lines, can_wait=can_wait)

    def _consider_data(
        self,
        key: Key,
        row: AnyRow,
        definition: JobDefinition,
        lines: tuple[Line, ...],
        *,
        can_wait: bool,
    ) -> None:
        payload = _Payload(self._stored_data(key, row))
        if row.paused_by == PARKED:  # Something other than `unpark` has queued it.
            self.changes.set(key, **NO_PAUSE)
        can_wait &= not payload.watched
        if not definition.parameters.signature.fits(payload.arguments):
            self.holds.leave_misfit(key, row, definition, payload.arguments)
            self._pass_by(key, row, lines)
        elif payload.follows_key and row.next_fire_time > self.tx.now:
            self._wait_for(row)
        elif payload.watched and self._is_held(key, row, payload):
            self._pass_by(key, row, lines)
        elif not can_wait and self.admission.tail(lines) is not None:
            self._has_place(key, row, lines, can_wait=False)
        elif payload.suspicion == "last" and (self.firings or not self.capacity.quiet):
            self.needs_quiet = self.stopped = True  # Nothing passes it, so the node grows quiet.
            self._leave_for_next_claim(row, lines)
        elif self.free <= 0 and not (can_wait and self._may_prefetch()):
            self.needs_worker, self.stopped = not can_wait, True
            self._leave_for_next_claim(row, lines)
        elif (occurrence := self.timing.occurrence(key, row)) is not None:
            self._fire(key, row, occurrence, payload, lines, can_wait=can_wait)

    def _is_held(self, key: Key, row: AnyRow, payload: _Payload) -> bool:
        # An overlap policy has already ruled on the trigger's own runs, but not on its stand-ins'.
        ruled = row.overlap_policy and (key in self.holds.running or overlap_of(row) == "allow_all")
        follows = payload.follows_key and not ruled
        if follows and self.holds.for_its_key(key, row, payload.data, self.firings):
            return True
        return payload.suspicion is not None and self.holds.as_suspect(key, payload.suspicion)

    def _take_place(self, firing: ClaimedFiring, previous: ClaimedFiring | None) -> None:
        if self.free > 0 and previous is None:
            self.free -= 1
        else:
            self.ahead -= 1
        self.room -= firing.size
        if firing.lines:
            self.admission.take(firing, previous)
        if firing.suspicion is not None:
            self.holds.note_suspect(firing.suspicion)
            self.stopped = firing.suspicion == "last"

    def _may_prefetch(self) -> bool:
        return self.ahead > 0 and self.room > 0

    def _stored_data(self, key: Key, row: AnyRow) -> bytes | None:
        stored: bytes | None = row.job_data
        if stored is None and row.trigger_state == codes.WAITING and row.data_size:
            [(stored,)] = self.tx.fetch(self.tx.tables.triggers, TRIGGER, [key], ("job_data",))
        return stored

    def _wait_for(self, row: AnyRow) -> None:
        """It cannot be claimed early, since running firings affect it or a crash would lose it."""
        self.too_early = min(self.too_early or row.next_fire_time, row.next_fire_time)

    def _has_place(self, key: Key, row: AnyRow, lines: Sequence[Line], *, can_wait: bool) -> bool:
        """If not, the trigger joins a line, or stays in the one that it is in."""
        if key in self.candidates.out_of_turn:
            return False
        serial = can_wait and not self.stopped and self._may_prefetch()
        obstacle, line = (
            self.admission.obstacle(lines, _newcomers_rank(row), serial=serial),
            lines[0],
        )
        if obstacle is None:
            return True
        if row.trigger_state == codes.BLOCKED and row.py_line == line.id:
            if obstacle == line:
                self.admission.places[line].close()
            else:
                self.admission.places[line].behind = obstacle
        elif line not in self.left_in_lane:
            self._join_line(row, lines)
            self.set_aside.append(row)
        return False

    def _join_line(self, row: AnyRow, lines: Sequence[Line]) -> None:
        columns = line_columns(lines[0], rank_of(row), row.py_recurring)
        self.changes.set(key_of(row), **columns)
        self.candidates.bookmarks.note_join(lines[0].id, columns["py_rank"], row)
        self.admission.join(lines, age(row))
        self.joined[LineBacklog(lines[0], lane_of(row))] += 1
        self.tx.wake_at(LOOK_AT_LINES)

    def _pass_by(self, key: Key, row: AnyRow, lines: Sequence[Line]) -> None:
        """The trigger does not fire. If it stays at the head of an ordered line, that waits."""
        self.set_aside.append(row)
        for line in lines:
            place = self.admission.places[line]
            if place.is_ordered and line.id == row.py_line and not self.changes.of(key):
                place.close()

    def _leave_for_next_claim(self, row: AnyRow, lines: Sequence[Line]) -> None:
        """In their lane, a group's triggers would hide other groups'. In line they take turns."""
        self.left = True
        if self._note_crowding(row, lines) and not self._outranks(row, lines[0]):
            self._join_line(row, lines)
        elif row.trigger_state == codes.WAITING:
            self.left_in_lane.update(lines[:1])
            self.lanes_with_work.add(lane_of(row))
        for line in lines:
            if line.id == row.py_line and (place := self.admission.places[line]).left is None:
                place.left = priority_of(row)

    def _outranks(self, row: AnyRow, line: Line) -> bool:
        """The nodes know a line by its priority, so they would come to this trigger too late."""
        return self.admission.places[line].is_outranked_by(rank_of(row))

    def _note_crowding(self, row: AnyRow, lines: Sequence[Line]) -> bool:
        """Tell whether a backlog like it could take all workers, and hide others in its lane.

        If its group has come up before, the next claim reads further, as if that were full.
        """
        crowds = row.trigger_state == codes.WAITING and self.admission.may_crowd(lines)
        if crowds and self.candidates.lanes.meets_again(lines[0]):
            self.set_aside.append(row)
        return crowds

    def _fire(
        self,
        key: Key,
        row: AnyRow,
        occurrence: Occurrence,
        payload: _Payload,
        lines: tuple[Line, ...],
        *,
        can_wait: bool,
    ) -> None:
        terms, previous, data = (
            self.admission.terms(lines),
            self.admission.tail(lines),
            payload.data,
        )
        job_key, firing_id, policy = job_of(row), self.claimant.new_id(), overlap_of(row)
        job, exclusive = self.jobs.rows[job_key], job_key in self.jobs.exclusive
        blocks = exclusive or policy == "buffer_one"
        after = self.timing.advance(key, row, occurrence, blocks=blocks)
        if row.preferred_node == codes.ANY_NODE or (row.preferred_node and row.preferred_node_auto):
            self.changes.set(key, preferred_node=self.claimant.node, preferred_node_auto=True)
        if occurrence.attempt:
            data = self._note_occurrence(key, data, firing_id, occurrence.scheduled)
        firing = ClaimedFiring(
            id=firing_id,
            definition=self.claimant.code[job.job_class_name],
            job=job_key,
            trigger=key,
            arguments=payload.arguments,
            trigger_data=data,
            stored_job_data=job.job_data,
            scheduled=occurrence.scheduled,
            due=occurrence.due,
            stamp=after["prev_fire_time"] or occurrence.due,
            trigger_start=after.get("start_time", row.start_time),
            execution_group=execution_group_of(self.tx, row),
            prefetchable=can_wait,
            size=payload.size + len(job.job_data or b""),
            priority=priority_of(row),
            queue=row.py_queue,
            previous=row.prev_fire_time,
            next=after["next_fire_time"],
            attempt=occurrence.attempt,
            put_off=bool(row.misfire_orig_fire_time),
            node=node_option(row),
            durable=job.is_durable,
            exclusive=exclusive,
            fenced=terms.fenced,
            holds_others=payload.watched or bool(lines) or policy not in ("default", "allow_all"),
            suspicion=payload.suspicion,
            lines=lines,
            rank=row.py_rank,
            follows=previous.id if previous else None,
            start_by=terms.start_by,
            grace=terms.grace,
            counted_at=terms.counted_at,
            timelines=occurrence.timelines,
        )
        self.firings.append(firing)
        self.fired_rows.append(fired_row(self.tx, self.claimant.node, firing, row))
        self.candidates.lanes.note_served(row)
        if lines:
            self.candidates.lines.note_turn(lines[0], schedule=bool(row.py_recurring))
            self._note_crowding(row, lines)
        if policy == "cancel_previous" and not row.retry_attempt:
            self.cancel += [other.entry_id for other in self.holds.running.get(key, ())]
        self._take_place(firing, previous)

    def _note_occurrence(
        self, key: Key, data: dict[str, Any], firing_id: str, scheduled: int
    ) -> dict[str, Any]:
        """A retry's fired row says when the retry was due, and its trigger may move on."""
        earlier = data.get(job_data.RETRIED)
        earlier = earlier if isinstance(earlier, dict) else {}
        rows = self.tx.fetch(self.tx.tables.fired_triggers, ENTRY, list(zip(earlier)), ENTRY)
        noted = {row.entry_id: earlier[row.entry_id] for row in rows} | {firing_id: str(scheduled)}
        data = data | {job_data.RETRIED: noted}
        self.changes.set(key, job_data=job_data.encode_data(data))
        return data


def _newcomers_rank(row: AnyRow) -> int | None:
    return rank_of(row) if row.trigger_state == codes.WAITING else None


def fired_row(tx: Transaction, node: str, firing: ClaimedFiring, trigger: AnyRow) -> dict[str, Any]:
    return {
        "entry_id": firing.id,
        "trigger_name": firing.trigger.name,
        "trigger_group": firing.trigger.group,
        "instance_name": node,
        "fired_time": tx.now,
        "sched_time": firing.due if firing.attempt else firing.scheduled,
        "priority": priority_of(trigger),
        "state": codes.EXECUTING,
        "job_name": firing.job.name,
        "job_group": firing.job.group,
        "is_nonconcurrent": firing.exclusive,
        "requests_recovery": firing.definition.recover,
        "execution_group": trigger.execution_group,
    }
