"""A node's memory of the lines that may have both room and a trigger that waits for it.

A completion takes no lock for the lines that it frees. It tells its own node, whose next claim
counts their firings and takes their heads. Either a peer's count sees the completion, or that next
claim comes after the peer's trigger has joined the line, so no wake-up is lost between them.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from quartzite.model.lines import Line, group_branch

_MOST_UNSEEN_AT_ONCE = 1000
_RIVALS_AT_ONCE = 16
_MOST_REMEMBERED = 10_000

Turn = tuple[int, int, str]
"""A trigger's rank, time and name. The least goes first."""


class LineStatus(NamedTuple):
    """What a claim has learnt of a line that is worth another look."""

    priority: int | None = None
    """That of its first trigger, if the claim saw it."""
    after: int = 0
    """The time before which it has no room, or its first trigger is not due."""
    may_change: bool = False
    """That time rests on its first triggers, which anybody may pause or remove."""
    behind: Line | None = None
    """The line in which its first trigger needs a place too. Its turn comes when that has room."""
    turn: Turn = (0, 0, "")
    """That of its first trigger, among the lines that are behind the same one."""


EMPTY = LineStatus(after=-1)
"""The line has room, and nothing in it is left to judge."""


class ReadyLines:
    """A line that has had its turn goes to the back. Only `free` may be called by any thread."""

    def __init__(self) -> None:
        self._freed: deque[tuple[Line, ...]] = deque()
        self.freed: set[Line] = set()
        """Those for which a firing of this node has made room since they were last looked at."""
        self._statuses: dict[Line, LineStatus] = {}
        self._by_priority: dict[int | None, dict[Line, None]] = {}
        self._timers: list[tuple[int, int, Line]] = []
        self._behind: dict[Line, dict[Line, Turn]] = {}
        """By line, the others that wait for a place in it."""
        self._served: OrderedDict[object, int] = OrderedDict()
        """When each group, or job without one, last began or ended a non-concurrent run."""
        self._last_served = 0
        self.owed_to_one_offs: set[Line] = set()
        """Those whose last turn on this node went to a schedule."""
        self.limits_changed = 0.0
        """When the node first used its present limits, by the monotonic clock."""

    def note_turn(self, line: Line, *, schedule: bool) -> None:
        (self.owed_to_one_offs.add if schedule else self.owed_to_one_offs.discard)(line)

    def free(self, lines_of_firings: Iterable[tuple[Line, ...]]) -> None:
        self._freed.extend(lines_of_firings)

    def turn(self, line: Line, rank: int, due: int, name: str) -> Turn:
        """A group's next trigger counts as having come due no earlier than its last run ended."""
        return rank, max(due, self._served.get(line.group or line.job, 0)), name

    def known_ids(self) -> set[int]:
        """The lines of which a survey can tell nothing new."""
        return {line.id for line, at in self._statuses.items() if not (at.may_change or at.behind)}

    def forget_times(self) -> None:
        """Leave it to surveys to find the lines that were waiting for a time."""
        self.note({line: None for line, at in self._statuses.items() if at.after})

    def note_survey(self, found: Mapping[Line, LineStatus]) -> None:
        statuses: dict[Line, LineStatus | None] = {**found}
        for other, waiting in self._behind.items():
            for line in waiting:
                again = statuses.setdefault(line, None)
                if again and again.behind and line.trunk:  # Only a claim can tell which is full.
                    statuses[line] = again._replace(behind=other)
        self.note(statuses)
        for line in [x for x in self._behind if x not in self._statuses or self._waits_for(x)]:
            self._put(line, LineStatus())

    def any_ready(self, now: int) -> bool:
        ended = dict.fromkeys([self._freed.popleft() for _ in range(len(self._freed))])
        self.note_served(ended, now)
        freed = dict.fromkeys(chain(*ended))
        for line in freed:
            self.freed.add(line)
            if not (line.trunk and self._waits_for(line)):
                self._put(line, LineStatus())
        for branch in self._branches_in(freed):
            self.freed.add(branch)
            self._put(branch, LineStatus())
        while (time := self.next_time()) is not None and time <= now:
            self._put(heapq.heappop(self._timers)[2], LineStatus())
        return bool(self._by_priority)

    def _branches_in(self, freed: Collection[Line]) -> list[Line]:
        """The freed groups' branches that seem to wait for a job which has not just ended here.

        That job may have ended on a peer, which saw that the group was full and so looks no more.
        """
        groups = [line.group for line in freed if line.group and not line.trunk]
        return [
            branch
            for other, waiting in (self._behind.items() if groups else ())
            if other.job and other not in freed
            for group in groups
            if (branch := group_branch(other.job, group)) in waiting
        ]

    def _waits_for(self, line: Line) -> Line | None:
        status = self._statuses.get(line)
        return status.behind if status else None

    def note_served(self, lines_of_firings: Iterable[tuple[Line, ...]], now: int) -> None:
        """Do it at a run's claim too, since a claim may see its end before the node hears of it."""
        for line in (lines[0] for lines in lines_of_firings if lines[0].job or lines[-1].job):
            who = line.group or line.job
            self._served[who] = self._last_served = max(now, self._last_served) + 1
            self._served.move_to_end(who)
            if len(self._served) > _MOST_REMEMBERED:
                self._served.popitem(last=False)
            if other := self._waits_for(line):
                self._behind[other][line] = self.turn(line, *self._behind[other][line])

    def next_behind(self, lines: Iterable[Line], ahead: int) -> list[Line]:
        """Those whose turn it is at lines that have room, enough to prefetch so many firings."""
        found = list[Line]()
        for line in lines:
            if waiting := self._behind.get(line):
                first = heapq.nsmallest(_RIVALS_AT_ONCE + ahead, waiting, key=waiting.__getitem__)
                self.freed.update(first if line in self.freed else ())
                found += first
        return found

    def next_time(self) -> int | None:
        """When the first of the lines that are not ready yet will be."""
        timers = self._timers
        while timers and self._statuses.get(timers[0][2], LineStatus()).after != timers[0][0]:
            heapq.heappop(timers)
        return timers[0][0] if timers else None

    def first(self, now: int, most: int) -> list[Line]:
        """The lines whose turn it is, and then those whose first trigger may outrank theirs."""
        if not self.any_ready(now):
            return []
        levels = sorted((each for each in self._by_priority if each is not None), reverse=True)
        seen = chain.from_iterable(self._by_priority[priority] for priority in levels)
        unseen = self._by_priority.get(None, ())
        return [*islice(seen, most), *islice(unseen, max(most, _MOST_UNSEEN_AT_ONCE))]

    def note(self, statuses: Mapping[Line, LineStatus | None]) -> None:
        """Take in what a claim has learnt. None is for a line that is full."""
        self.freed.difference_update(statuses)
        self.owed_to_one_offs.difference_update(x for x in statuses if statuses[x] is EMPTY)
        waited = {line: len(others) for line, others in self._behind.items() if line in statuses}
        for line, status in statuses.items():
            self._put(line, None if status is EMPTY else status)
        for line, before in waited.items():
            left = len(self._behind.get(line, ()))
            if left and (statuses[line] is EMPTY or (self._waits_for(line) and left < before)):
                self._put(line, LineStatus())  # None of the first behind it has taken the place.

    def _put(self, line: Line, status: LineStatus | None) -> None:
        before = self._statuses.pop(line, None)
        if before is not None and not before.after and status != before:
            if before.behind is not None:
                _take_out(self._behind, before.behind, line)
            else:
                _take_out(self._by_priority, before.priority, line)
        if status is None:
            return
        self._statuses[line] = status
        if status.behind is not None:
            self._behind.setdefault(status.behind, {})[line] = self.turn(line, *status.turn)
        elif not status.after:
            self._by_priority.setdefault(status.priority, {})[line] = None
        elif status != before:
            heapq.heappush(self._timers, (status.after, id(line), line))


def _take_out(groups: dict[Any, dict[Line, Any]], key: object, line: Line) -> None:
    del groups[key][line]
    if not groups[key]:
        del groups[key]
