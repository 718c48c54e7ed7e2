"""What the limits allow in one claim: how much room each line has, and who is ahead in it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select

from quartzite.jobs.firing import ClaimedFiring
from quartzite.model.lines import Line
from quartzite.rules import GroupLimit
from quartzite.store.db.batches import JOB
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import NO_GROUP, execution_group_of
from quartzite.store.queue.lines import is_shared, limit_of
from quartzite.store.queue.rates import StartLogs, rates_of
from quartzite.store.queue.ready_lines import EMPTY, LineStatus, Turn

_UNLIMITED = 2**62
_GROUP = ("execution_group",)


class Terms(NamedTuple):
    """What its lines' limits ask of a firing. `ClaimedFiring` explains each."""

    fenced: bool = False
    start_by: float | None = None
    grace: float = math.inf
    counted_at: int | None = None


NO_TERMS = Terms()


class Place:
    """One line's state in a claim."""

    __slots__ = (
        "ahead", "behind", "kept", "left", "limit", "look_again", "opens", "room", "shared_room",
        "tail", "turn",
    )  # fmt: skip

    def __init__(self, limit: GroupLimit | None) -> None:
        self.limit = limit
        self.room = _UNLIMITED if limit is None or limit.limit is None else limit.limit
        self.shared_room = self.room if limit and limit.scope == "cluster" else _UNLIMITED
        """What all nodes had together when the line was counted."""
        self.kept = 0
        """The places that are left to peers."""
        self.ahead = _UNLIMITED
        """The best rank in the line. A newcomer that does not beat it must join the line."""
        self.tail: ClaimedFiring | None = None
        """The firing after which another may run, on the same worker, under a limit of one."""
        self.left: int | None = None
        """The priority of the first trigger for which there was room, but no worker."""
        self.look_again = False
        """The line may hold triggers that this claim has not judged."""
        self.opens = 0
        """The time at which its first trigger is worth another look."""
        self.behind: Line | None = None
        """The other line that its first trigger needs a place in, if that is the full one."""
        self.turn: Turn = (_UNLIMITED, 0, "")
        """That of its first trigger, among the lines that need the same place."""

    @property
    def is_serial(self) -> bool:
        """Its jobs may be claimed as a series, of which a crash may repeat several."""
        limit = self.limit
        return limit is not None and limit.limit == 1 and not (limit.rate or limit.ordered)

    @property
    def is_shared(self) -> bool:
        return is_shared(self.limit)

    @property
    def is_ordered(self) -> bool:
        return self.limit is not None and self.limit.ordered

    def is_outranked_by(self, rank: int) -> bool:
        """The line holds triggers, and a newcomer of this rank would go before them all."""
        return rank < self.ahead < _UNLIMITED

    def limit_all_nodes(self, room: int) -> None:
        self.shared_room = min(self.shared_room, room)
        self.room = min(self.room, self.shared_room)

    def keep_for_peers(self, places: int) -> None:
        """They come out of what the nodes share, which is no part of a limit for each."""
        self.kept += places
        self.room = min(self.room, self.shared_room - self.kept)

    def close(self) -> None:
        """Nothing more of the line fires in this claim."""
        self.room, self.tail = 0, None


def _running_in_cluster(tx: Transaction, lines: Collection[Line]) -> dict[Line, int]:
    fired, names = tx.tables.fired_triggers, {line.group for line in lines if line.group}
    of_job = Counter(map(job_of, tx.fetch(fired, JOB, [x.job for x in lines if x.job], JOB)))
    of_group = Counter(name for (name,) in tx.fetch(fired, _GROUP, [*zip(names)], _GROUP))
    if names and (NO_GROUP in names or tx.settings.limit_trigger_groups):
        query = select(fired.c.execution_group, fired.c.trigger_group)
        rows = tx.rows(query.where(tx.where(fired), fired.c.execution_group.is_(None)))
        of_group.update(execution_group_of(tx, row) or NO_GROUP for row in rows)
    return {line: of_job[line.job] if line.job else of_group[line.group] for line in lines}


def full_in_cluster(tx: Transaction, lines: Collection[Line]) -> list[Line]:
    """This takes no lock. The node whose firing ends after the count will look at the line."""
    places = {
        line: limit.limit
        for line in lines
        if not line.trunk and (limit := limit_of(tx, line)) and limit.limit
        if limit.scope == "cluster"
    }
    return [line for line, n in _running_in_cluster(tx, places).items() if n >= places[line]]


class Admission:
    def __init__(self, tx: Transaction, capacity: Capacity) -> None:
        self._tx, self._capacity = tx, capacity
        self.places: dict[Line, Place] = {}
        self._starts: StartLogs | None = None
        self._granted: Counter[Line] = Counter()

    def count(self, lines: Collection[Line]) -> None:
        """Find the lines' room. For the cluster's, that takes a lock that other claims need not.

        Count before reading a line. A completion that the count misses then leaves the line full,
        and one that it sees has put its retry in the line already.
        """
        tx = self._tx
        wanted = dict.fromkeys([*lines, *(line.trunk for line in lines if line.trunk)])
        new = {line: Place(limit_of(tx, line)) for line in wanted if line not in self.places}
        self.places |= new
        limits = {line: at.limit for line, at in new.items() if at.limit and not line.trunk}
        if any(limit.is_shared for limit in limits.values()):
            tx.lock("TRIGGER_ACCESS")
        shared = [line for line, limit in limits.items() if limit.scope == "cluster"]
        running = _running_in_cluster(tx, shared)
        on_node = self._capacity.groups() if len(shared) < len(limits) else {}
        for line in limits:
            if line in running:
                new[line].limit_all_nodes(new[line].room - running[line])
            else:
                new[line].room -= on_node.get(line.group or "", 0)
        if rates := rates_of(tx, [line for line, limit in limits.items() if limit.rate]):
            self._starts = self._starts or StartLogs(tx, self._capacity.start_within)
            self._starts.read(rates)
            for line in rates:
                new[line].limit_all_nodes(self._starts.logs[line].room)

    def obstacle(self, lines: Sequence[Line], rank: int | None, *, serial: bool) -> Line | None:
        """The line that has no place for a trigger. Only a newcomer from a lane has a `rank`.

        With `serial`, a full line will do if the trigger may follow this claim's last firing in it.
        """
        tail = self.tail(lines) if serial else None
        for line in lines:
            place = self.places[line]
            behind = rank is not None and rank >= place.ahead
            if behind or (place.room <= 0 and not self._inherits(line, tail)):
                return line
        return self.places[lines[0]].behind

    def _inherits(self, line: Line, previous: ClaimedFiring | None) -> bool:
        """A firing that follows this one would take over its place in the line."""
        place = self.places[line]
        if previous is None or line not in previous.lines or place.is_ordered:
            return False
        return place.tail is previous or not place.is_serial

    def tail(self, lines: Sequence[Line]) -> ClaimedFiring | None:
        for line in lines:
            if (tail := self.places[line].tail) is not None:
                return tail
        return None

    def join(self, lines: Sequence[Line], turn: Turn) -> None:
        """A trigger joins the first of its lines. No later one may be run before it."""
        place = self.places[lines[0]]
        place.ahead, place.look_again = min(place.ahead, turn[0]), True
        place.turn = min(place.turn, turn)
        self._end_series(lines)

    def _end_series(self, lines: Sequence[Line]) -> None:
        for line in lines:
            self.places[line].tail = None

    def may_crowd(self, lines: Sequence[Line]) -> bool:
        """A backlog that needs these lines could keep every worker busy before it fills them."""
        limits = (self.places[line].limit for line in lines)
        return bool(lines) and all(limit is not None and limit.limit != 1 for limit in limits)

    def has_rate(self, lines: Sequence[Line]) -> bool:
        return self._starts is not None and any(line in self._starts.logs for line in lines)

    def terms(self, lines: Sequence[Line]) -> Terms:
        terms, starts = NO_TERMS, self._starts
        for line in lines:
            if (limit := self.places[line].limit) is not None and limit.scope == "cluster":
                terms = Terms(True, *terms[1:])
            if starts is not None and line in starts.logs:
                grace = min(terms.grace, starts.graces[line])
                terms = Terms(terms.fenced, starts.deadline, grace, starts.counted_at(line))
        return terms

    def take(self, firing: ClaimedFiring, previous: ClaimedFiring | None) -> None:
        if previous is not None:
            self._end_series(previous.lines)  # A firing can have only one follower.
        for line in firing.lines:
            place = self.places[line]
            place.room -= previous is None or line not in previous.lines
            place.tail = firing if firing.prefetchable and place.is_serial else None
            if self._starts is not None and line in self._starts.logs:
                self._granted[line] += 1

    def write(self) -> dict[Line, LineStatus | None]:
        """Store the starts that were granted, and tell which lines are worth another look."""
        starts, statuses = self._starts, dict[Line, LineStatus | None]()
        if starts is not None:
            for line, granted in self._granted.items():
                starts.logs[line].add(starts.counted_at(line), granted)
            starts.write(self._granted)
        for line, place in self.places.items():
            log = starts.logs.get(line) if starts else None
            if starts and log and log.entries and log.room <= place.kept:
                reopens = starts.reopens(line, place.kept)
                statuses[line] = LineStatus(after=reopens, may_change=place.kept > 0)
            elif place.opens:
                statuses[line] = LineStatus(after=place.opens, may_change=True)
            elif place.behind is not None:
                statuses[line] = LineStatus(behind=place.behind, turn=place.turn)
            elif place.room <= 0:
                statuses[line] = None
            elif place.left is None and not place.look_again:
                statuses[line] = EMPTY
            elif line.trunk and self.places[line.trunk].room <= 0:
                statuses[line] = LineStatus(behind=line.trunk, turn=place.turn)
            else:
                statuses[line] = LineStatus(place.left)
        return statuses
