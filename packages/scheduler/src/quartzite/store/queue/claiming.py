"""One node's claims, and what it carries from each to the next."""

import logging
import math
import time
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from quartzite.jobs.firing import ClaimedFiring
from quartzite.model import codes
from quartzite.model.errors import StoreError, is_refusal
from quartzite.model.keys import Key
from quartzite.rules import GroupLimits
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.rows import TriggerChanges, key_of, lock_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import lanes, lines
from quartzite.store.queue.bookmarks import Bookmarks
from quartzite.store.queue.candidates import Candidates
from quartzite.store.queue.claim_records import Capacity, Claim
from quartzite.store.queue.claims import Judge
from quartzite.store.queue.due import Claimant, Exclusions, Span, next_due
from quartzite.store.queue.floods import Floods
from quartzite.store.queue.floor import BOTTOM, Floor
from quartzite.store.queue.look_ahead import FLOOD, FoundFloods, look_ahead
from quartzite.store.queue.ready_lines import LineStatus
from quartzite.store.queue.removal import fail
from quartzite.store.queue.search_budget import SearchBudget
from quartzite.store.queue.sources import LockWaits, Sources
from quartzite.store.queue.surveys import Survey, holding_ours, survey
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.errors import QuartziteError

logger = logging.getLogger("quartzite")

_REFUSALS_BEFORE_ERROR = 5
_MOST_SET_ASIDE = 2000
_SURVEY_WITHOUT_LINES = 30.0
_SHORTEST_BETWEEN_SURVEYS = 0.02


class Claiming:
    """One thread at a time may claim. Any may call `hear` and `freed`."""

    list_lanes: lanes.ListLanes = staticmethod(lanes.list_lanes)
    list_lines: lines.ListLines = staticmethod(lines.list_lines)
    read_heads: lines.ReadHeads = staticmethod(lines.read_heads)

    def __init__(self, transactions: TransactionManager) -> None:
        self._transactions = transactions
        self._poll = transactions.settings.poll_interval.total_seconds()
        lock_waits, self._floor = LockWaits(transactions.settings), Floor()
        self._sources = Sources(
            lanes.Lanes(self.list_lanes),
            self.read_heads,
            lock_waits,
            self._floor,
            Bookmarks(self.read_heads),
        )
        self._busy = False
        """The last claim left more to take."""
        self._extra = 0
        """Rows to read beyond the capacity, while most that are read have to be set aside."""
        self._exclusions, self._excluded_until = Exclusions(), 0.0
        self._retry_at = math.inf
        """When to judge again what the last claims have left as it is."""
        self._surveys, self._survey_wanted, self._has_lines = SearchBudget(), True, False
        self._limits: GroupLimits | None = None
        """Those at the last survey. The time at which a line opens holds only while they do."""
        self._suspects = 0
        """How many triggers of a refused claim are still to be claimed one at a time."""
        self._refusals: Counter[Key] = Counter()
        self._floods = Floods()
        self._passing: Claiming | None = None
        """Makes the claims that pass a flood. It has its own floor, which lies beyond the flood."""
        self.listening = False
        """Other processes' changes are announced through `hear`."""

    def hear(self, ticks: int) -> None:
        """A trigger has become due at this time, or the lines have changed."""
        if ticks == lines.LOOK_AT_LINES:
            self._survey_wanted = True
        else:
            self._floor.lower(ticks)
            if passing := self._passing:
                passing.hear(ticks)
        self._floods.news.set()

    def freed(self, firings: Iterable[ClaimedFiring]) -> None:
        """These firings are over, and others may have waited for them."""
        self._sources.lines.free(firing.lines for firing in firings if firing.lines)
        self._excluded_until = 0.0
        self._floods.news.set()

    def start_over(self) -> None:
        """Have the next claim look everywhere, whatever that costs."""
        self.hear(BOTTOM)
        self._sources.bookmarks.clear()
        self._excluded_until, self._surveys = 0.0, SearchBudget()

    def look_at(self) -> float:
        """When to look for what no notification tells of, by the monotonic clock."""
        return min(self._survey_at(), self._floor.search_at, self._retry_at)

    def _survey_at(self) -> float:
        surveys = self._surveys
        if self._survey_wanted:
            pause = _SHORTEST_BETWEEN_SURVEYS
        else:
            pause = self._poll if self._has_lines or not self.listening else _SURVEY_WITHOUT_LINES
        return max(surveys.allowed_at, surveys.ended + pause)

    def next_due(self, claimant: Claimant) -> int | None:
        """The next time at which a claim may find something."""
        self._survey_if_due(claimant)
        self._retry_at = math.inf

        def look(tx: Transaction) -> int | None:
            return _earliest(self._floor.next_due(tx, claimant, thorough=True), self._line_time(tx))

        return self._transactions.read(look, by_index=True)

    def next_stop(self, claimant: Claimant, after: int) -> int | None:
        """The first time after this at which the node has work, for a clock that moves in steps."""
        due = self._transactions.read(
            lambda tx: next_due(tx, claimant, after + 1, exact=True), by_index=True
        )
        opens = self._sources.lines.next_time()
        return _earliest(due, opens if opens is not None and opens > after else None)

    def _line_time(self, tx: Transaction) -> int | None:
        ready = self._sources.lines
        return tx.now if ready.any_ready(tx.now) else ready.next_time()

    def _survey_if_due(self, claimant: Claimant) -> None:
        if time.monotonic() < self._survey_at():
            return
        self._survey_wanted = False
        ready, limits = self._sources.lines, self._transactions.settings.limits
        if limits is not self._limits:
            ready.forget_times()
            self._limits, ready.limits_changed = limits, time.monotonic()
        read = partial(self._transactions.read, by_index=True)
        look = partial(self._survey, claimant, ready.known_ids())
        found, to_search = self._surveys.spend(lambda: read(look))
        if to_search:  # Bookmarks have pauses of their own, which put off no other line's survey.
            bookmarks = self._sources.bookmarks
            ours = read(lambda tx: holding_ours(tx, claimant, bookmarks, to_search))
            found |= dict.fromkeys(ours, LineStatus())
        ready.note_survey(found)

    def _survey(self, claimant: Claimant, known: Container[int], tx: Transaction) -> Survey:
        ids = self.list_lines(tx, claimant.filter(tx))
        self._has_lines = bool(ids)
        return survey(tx, claimant, self.read_heads, [id_ for id_ in ids if id_ not in known])

    def claim(self, claimant: Claimant, capacity: Capacity) -> Claim:
        """Fire due triggers. A claim that the database refuses comes back empty, with `more`."""
        self._look_ahead(claimant)
        floods, began = self._floods, time.monotonic()
        passing, stalled, claim = floods.may_pass, bool(self._exclusions.stalled), Claim()
        try:
            claim = (self._pass_floods if passing else self._next)(claimant, capacity)
        finally:  # A passing claim that fails must use up its turn too.
            floods.note(claim, time.monotonic() - began, passing=passing, stalled=stalled)
            if not floods.backlogs:
                self._passing = None
        if passing and floods.others_run:  # More may follow, and would wait for a long claim.
            self._extra = min(self._extra, FLOOD)
        return replace(claim, more=True) if passing else claim

    def _look_ahead(self, claimant: Claimant) -> None:
        floods, began, before = self._floods, time.monotonic(), self._floods.backlogs
        if not (wanted := floods.begin_look()):
            return
        beyond, seen = claimant.excluding(Exclusions(flooded=floods.backlogs)), FoundFloods([], [])
        try:
            seen = self._transactions.write(lambda tx: look_ahead(tx, beyond, wanted))
        except StoreError as error:
            if not is_refusal(error):  # Ordinary claims will find the trigger to blame.
                raise
        finally:
            floods.note_look(seen, time.monotonic() - began)
            if floods.backlogs != before:
                self._passing = None
        self._sources.lines.note({each.line: LineStatus() for each in seen.floods})
        if seen.floods:
            self._sources.bookmarks.clear()
            self._extra = min(self._extra, FLOOD)  # What lies behind them comes first.

    def _pass_floods(self, claimant: Claimant, capacity: Capacity) -> Claim:
        self._floods.news.clear()
        claimant = claimant.excluding(Exclusions(flooded=self._floods.backlogs))
        if (passing := self._passing) is None:
            passing = type(self)(self._transactions)
            own = passing._sources
            own.lines, own.lock_waits = self._sources.lines, self._sources.lock_waits
            own.bookmarks = self._sources.bookmarks
            passing._limits = self._limits  # Or its first survey would take them for new ones.
            self._passing = passing
            passing.next_due(claimant)
        claim = passing._next(claimant, capacity)
        if not (claim.more or claim.firings):
            self._floods.wait_for_news()
        return claim

    def _next(self, claimant: Claimant, capacity: Capacity) -> Claim:
        if not self._exclusions or time.monotonic() >= self._excluded_until:
            self._exclusions, self._excluded_until = Exclusions(), time.monotonic() + self._poll
        if self._busy or time.monotonic() > self.look_at() + self._poll:
            self._keep_up(claimant)
        claim = self._claim(claimant.excluding(self._exclusions), capacity)
        ready = self._sources.lines
        ready.note(claim.statuses)
        ready.note_served({x.lines: None for x in claim.firings if x.exclusive}, claim.now)
        self._extra = min(_MOST_SET_ASIDE, 4 * claim.set_aside) if claim.more else 0
        if not claim.more and ready.any_ready(claim.now):
            claim = replace(claim, more=True)
        elif (opens := ready.next_time()) and opens <= (claim.next_due or opens):
            claim = replace(claim, next_due=opens, not_early=True)
        self._busy = claim.more
        left_any = self._exclusions or claim.exclusions
        self._retry_at = time.monotonic() + self._poll if left_any else math.inf
        self._exclusions = self._exclusions | claim.exclusions if claim.more else Exclusions()
        if claim.exclusions and not claim.moved:
            self._excluded_until = time.monotonic() + self._poll  # Or it would be found again.
        return claim

    def _keep_up(self, claimant: Claimant) -> None:
        """Do what an idle node does when it polls. A first claim is not delayed by this."""
        self._survey_if_due(claimant)
        if time.monotonic() >= self._floor.search_at:
            excluding = claimant.excluding(self._exclusions)
            self._transactions.read(
                lambda tx: self._floor.next_due(tx, excluding, thorough=True), by_index=True
            )

    def _claim(self, claimant: Claimant, capacity: Capacity) -> Claim:
        """A backend may take a faster way where it can."""
        if self._suspects:
            free = min(capacity.free, 1)
            capacity = replace(capacity, free=free, ahead=1 - free)
        most = capacity.total + (0 if self._suspects else self._extra)
        seen: list[Key] = []

        def work(tx: Transaction) -> Claim:
            seen.clear()
            candidates = Candidates(tx, claimant, capacity, self._sources)
            candidates.gather(Span(self._floor.time, tx.now + capacity.lead), most)
            seen.extend(map(key_of, candidates.rows))
            claim = Judge(candidates).run()
            if claim.more:
                return claim
            later = self._floor.next_due(tx, claimant.excluding(claim.exclusions), thorough=False)
            if claim.not_early and claim.next_due == _earliest(later, claim.next_due):
                return claim
            return replace(claim, next_due=later, not_early=False)

        try:
            claim = self._transactions.write(work)
        except StoreError as error:
            if not (is_refusal(error) and seen):
                raise
            return Claim(more=True, exclusions=self._find_culprit(seen, error))
        self._suspects = max(0, self._suspects - 1) if claim.more else 0
        for key in seen if self._refusals and claim.moved else ():
            self._refusals.pop(key, None)
        return claim

    def _find_culprit(self, refused: list[Key], error: StoreError) -> Exclusions:
        """Have the triggers claimed one at a time. One that keeps failing goes into error."""
        if len(refused) > 1 and not self._suspects:
            self._suspects = len(refused)
            return Exclusions()
        key = refused[0]
        self._refusals[key] += 1
        if self._refusals[key] == 1:
            logger.warning("The trigger %s could not be fired: %s", key, error)
        if self._refusals[key] >= _REFUSALS_BEFORE_ERROR:
            # If even this is refused, the trigger is passed over and tried again later.
            with suppress(QuartziteError):
                self._transactions.write(lambda tx: _give_up_on(tx, key, str(error)))
                del self._refusals[key]
        return Exclusions(triggers=frozenset([key]))


def _give_up_on(tx: Transaction, key: Key, why: str) -> None:
    changes = TriggerChanges(tx)
    for row in lock_triggers(tx, [key], RowLock.SKIP_LOCKED).values():
        if row.trigger_state == codes.WAITING or lines.in_line(row):
            fail(tx, changes, row, why)
    changes.write()


def _earliest(*times: int | None) -> int | None:
    return min((each for each in times if each is not None), default=None)
