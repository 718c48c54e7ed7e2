"""Sharing a node's claims between floods and the triggers that came due after them.

Reading past a trigger is far quicker than moving it into its line. So once a look ahead has found
floods, most of the node's claiming time may go to passing claims, which leave the flooded lines'
triggers where they are. They do take those of a higher priority than the flood's, which the heads
of the line would otherwise pass.
"""

import threading
from collections.abc import Set

from quartzite.model.lines import Line
from quartzite.store.queue.claim_records import Claim
from quartzite.store.queue.due import Lane, LineBacklog
from quartzite.store.queue.look_ahead import FLOOD, FoundFloods
from quartzite.store.queue.ready_lines import EMPTY
from quartzite.store.queue.search_budget import Pause

_MOST_FLOODS = 100
_SHARE_OF_BUSY = 5
"""Passing claims that fire jobs and leave more get so many times as long as the ordinary ones."""
_MORE_LOOKS_IN_A_FLOOD = 10
_LONGEST_WAIT = 0.01


class Floods:
    def __init__(self) -> None:
        self.backlogs: frozenset[LineBacklog] = frozenset()
        self._drained: set[LineBacklog] = set()
        """Their lines have run empty, so the next look must fill them again."""
        self._lanes: set[Lane] = set()
        """Those that are worth a look."""
        self._pause, self._unfinished = Pause(), False
        self._credit = 0.0
        """Seconds that passing claims may still take."""
        self._in_front: set[Line] = set()
        """The lines that the last ordinary claim has added to."""
        self.others_run = False
        """That claim, or one after it, has fired a trigger that needs none of those lines."""
        self.news = threading.Event()
        """Any thread may set this, when a trigger may have become able to fire."""

    @property
    def may_pass(self) -> bool:
        return bool(self.backlogs) and self._credit > 0 and not self._unfinished

    def wait_for_news(self) -> None:
        """An ordinary claim is long, so one between any two jobs would slow a series of them."""
        if self.others_run:
            self.news.wait(_LONGEST_WAIT)

    def begin_look(self) -> Set[Lane]:
        """The lanes to look ahead in, if it is time to."""
        if not (self._lanes and (self._unfinished or self._pause.is_over)):
            return set()
        lanes, self._lanes, self._unfinished = self._lanes, set(), False
        self.backlogs, self._drained = self.backlogs - self._drained, set()
        return lanes if len(self.backlogs) < _MOST_FLOODS else set()

    def note_look(self, seen: FoundFloods, seconds: float) -> None:
        """Looks follow each other until they have passed all floods, and then pause."""
        self.backlogs = self.backlogs.union(seen.floods[: _MOST_FLOODS - len(self.backlogs)])
        self._lanes, self._unfinished = set(seen.unfinished), bool(seen.unfinished)
        self._pause.pay_for(seconds / _MORE_LOOKS_IN_A_FLOOD if self.backlogs else seconds)

    def note(self, claim: Claim, seconds: float, *, passing: bool, stalled: bool) -> None:
        """A claim that a lock has kept from the floods does not show that they are over."""
        if not passing:
            self._in_front, self.others_run = {each.line for each in claim.joined}, False
            self._credit = min(self._credit, 0.0) + seconds
            may_go_on = claim.more and (claim.joined or not claim.moved)
            if not (may_go_on or claim.out_of_turn or stalled):
                self.backlogs, self._drained, self._lanes = frozenset(), set(), set()
                self._credit, self._unfinished = 0.0, False
        new = {each: count for each, count in claim.joined.items() if each not in self.backlogs}
        if claim.more and sum(new.values()) >= FLOOD:
            self._lanes.update(each.lane for each in new)
        drained = [each for each in self.backlogs if claim.statuses.get(each.line) is EMPTY]
        self._drained.update(drained)
        self._lanes.update(each.lane for each in drained)
        self.others_run |= any(self._in_front.isdisjoint(each.lines) for each in claim.firings)
        if passing:
            self._credit -= claim.seconds_below  # Only ordinary claims can shorten that look.
            self._credit -= seconds / _SHARE_OF_BUSY if claim.more and claim.firings else seconds
            if not (claim.more or self.others_run):
                self._credit = min(self._credit, 0.0)
