"""Periodic tasks: progress, interrupts, failed peers, stranded triggers and old history."""

import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from quartzite.jobs.firing import RunningFiring
from quartzite.model.errors import StoreError, is_refusal
from quartzite.model.keys import Key
from quartzite.rules.text import counted
from quartzite.runner.deployment import Deployment
from quartzite.runner.dispatcher import Dispatcher
from quartzite.runner.loop import BackgroundLoop
from quartzite.runner.marking import Marker
from quartzite.runner.state import NodeState
from quartzite.runner.workers import Workers
from quartzite.store.admin import retention
from quartzite.store.db.held_rows import RowHeldError, except_held
from quartzite.store.db.manager import TransactionManager
from quartzite.store.queue import cluster, fan_in, firings, lost_parents, rates, sweeps
from quartzite_core.errors import QuartziteError
from quartzite_core.util.iterables import batched

logger = logging.getLogger("quartzite")

_WATCH_INTERVAL = 1.0
_RENAME_INTERVAL = 2.0
_SWEEP_BATCH = 500
_CHECK_INS_PER_SWEEP = 8
_PAUSE_PER_SECOND_OF_SWEEP = 50
_CLEAN_UP_INTERVAL = 60.0
_CLEAN_UP_INTERVAL_WHEN_BUSY = 5.0
_PAUSE_AFTER_FAILURE = 1.0
_PAUSE_WHILE_HELD_UP = 5.0


@dataclass
class _Task:
    what: str
    do: Callable[[], float]
    """Returns the seconds until it is due again."""
    due: float = 0.0
    failing: bool = False


class Maintenance:
    def __init__(
        self,
        state: NodeState,
        transactions: TransactionManager,
        workers: Workers,
        dispatcher: Dispatcher,
        deployment: Deployment,
    ) -> None:
        self._state, self._transactions = state, transactions
        self._workers, self._dispatcher = workers, dispatcher
        self.loop = BackgroundLoop("keeper", self._step)
        self._takeover = _Task("Taking over from a failed node", self._take_over, math.inf)
        self._sweeping = _Task("Freeing stranded triggers", self.sweep)
        self._deployment, self._nodes = deployment, frozenset([state.node])
        self._sweep_interval = (
            _CHECK_INS_PER_SWEEP * state.settings.check_in_interval.total_seconds()
        )
        self._reviewing = _Task(
            "Comparing declarations with the peers'",
            self._review,
            time.monotonic() + self._sweep_interval,
        )
        self._marker, self._had_older_peer = Marker(transactions), False
        self._marking = _Task("Marking an earlier release's schedules", self._marker.step)
        self._announcing = _Task("Storing the node's manifest", self._announce, math.inf)
        self._renaming = _Task("Taking over from jobs' former names", self._rename)
        self._tasks = [
            self._announcing,
            _Task("Watching running jobs", self._watch),
            self._takeover,
            self._sweeping,
            self._reviewing,
            self._renaming,
            self._marking,
            _Task("Cleaning history up", self._clean_up),
        ]
        self._silence = 0
        self._warned: dict[str, set[str]] = {}
        """What has been logged about each takeover that is not complete."""
        self._next_clean_up = _CLEAN_UP_INTERVAL
        self._written_progress: dict[RunningFiring, tuple[int, str | None]] = {}
        self._undeletable: set[Key] = set()
        self._still_undeletable: set[Key] = set()
        """Those that the present search for lost parents has met so far."""
        self._cursor = lost_parents.Cursor()
        self._expired: list[retention.ExpiredRows] = []

    def peer_failed(self, silence: int) -> None:
        self._silence, self._takeover.due = silence, 0.0
        self.loop.wake()

    def note_nodes(self, nodes: frozenset[str]) -> None:
        if nodes != self._nodes:
            for node in self._nodes - nodes:
                self._warned.pop(node, None)
            self._nodes, self._reviewing.due = nodes, 0.0
            self.loop.wake()

    def triggers_finished(self, keys: Collection[Key]) -> None:
        if keys:
            self._sweeping.due = 0.0
            self.loop.wake()

    def _step(self) -> float:
        """Run the tasks that are due. One that fails does not keep the others from running."""
        for task in self._tasks:
            if task.due > time.monotonic():
                continue
            task.due = math.inf
            try:
                wait, task.failing = task.do(), False
            except Exception as error:
                if not task.failing:
                    unexpected = not isinstance(error, QuartziteError)
                    logger.warning("%s failed: %s", task.what, error, exc_info=unexpected)
                wait, task.failing = _PAUSE_AFTER_FAILURE, True
            task.due = min(task.due, time.monotonic() + wait)
        return min(task.due for task in self._tasks) - time.monotonic()

    def _watch(self) -> float:
        if self._deployment.has_news:
            self._announcing.due = 0.0
        running = self._workers.running()
        written = {f: p for f in running if (p := self._written_progress.get(f)) is not None}
        self._written_progress = written
        if not running:
            return _WATCH_INTERVAL
        node = self._state.node
        asked = self._transactions.read(lambda tx: firings.interrupted(tx, node), by_index=True)
        self._state.in_flight.interrupt(asked)
        news = {f: p for f in running if (p := f.progress) is not None and p != written.get(f)}
        if news:
            by_id = {firing.claimed.id: progress for firing, progress in news.items()}
            stored = self._transactions.write(lambda tx: firings.write_progress(tx, by_id))
            written.update((firing, news[firing]) for firing in news if firing.claimed.id in stored)
        return _WATCH_INTERVAL

    def _take_over(self) -> float:
        state, silence = self._state, self._silence
        if state.lease.current:  # After an outage of our own, every peer looks dead.
            find = partial(cluster.failed_peers, node=state.node, settings=state.settings)
            self._recover(self._transactions.read(partial(find, silence=silence)), silence)
            self._sweeping.due = self._reviewing.due = 0.0
        return math.inf

    def _recover(self, peers: Sequence[str], silence: int) -> None:
        for peer in peers:  # One peer's session may hold a lock that another's takeover needs.
            self._end_stalled_sessions(peer, silence)
        for peer in peers:
            self._recover_peer(peer, silence)

    def _recover_peer(self, peer: str, silence: int) -> None:
        """A peer whose firings cannot all be recovered yet stays, and so is found again."""
        transactions, settings = self._transactions, self._state.settings

        def take_over(only: Sequence[str] | None) -> None:
            transactions.write(lambda tx: cluster.take_over(tx, peer, settings, silence, only))

        try:
            take_over(None)
        except RowHeldError as error:
            self._warn_once(peer, "The takeover of the failed node %s is held up. %s", error)
            fired = transactions.read(partial(cluster.firings_of, node=peer))
            except_held([row.entry_id for row in fired], take_over)
        else:
            self._warned.pop(peer, None)

    def _end_stalled_sessions(self, peer: str, silence: int) -> None:
        """They may hold any lock: one that the takeover needs, or one that would outlast it."""
        try:
            ended = self._transactions.read(
                lambda tx: cluster.end_stalled_sessions(tx, peer, silence)
            )
        except StoreError as error:
            if not is_refusal(error):
                raise
            self._warn_once(peer, "The sessions of the failed node %s cannot be ended. %s", error)
        else:
            if ended:
                sessions = counted(ended, "stalled session")
                logger.warning("Ended %s of the failed node %s", sessions, peer)

    def _warn_once(self, peer: str, message: str, error: StoreError) -> None:
        if message not in (warned := self._warned.setdefault(peer, set())):
            warned.add(message)
            logger.warning(message, peer, error)

    def sweep(self) -> float:
        """While the search for lost parents has pages left, the next sweep comes sooner."""
        began = time.monotonic()
        vanished, stranded = self._transactions.read(
            lambda tx: (cluster.vanished_nodes(tx), sweeps.stranded(tx))
        )
        search = partial(lost_parents.search, cursor=self._cursor)
        page = self._transactions.read(search, by_index=True)
        self._cursor = page.next
        stranded += page.orphans
        self._recover([node for node in vanished if node != self._state.node], 0)
        keys = [key for key in stranded if key not in self._undeletable]
        for batch in batched(keys, _SWEEP_BATCH):
            except_held(batch, self._free)
        self._still_undeletable |= self._undeletable.intersection(stranded)
        if not any(page.next):
            self._undeletable, self._still_undeletable = self._still_undeletable, set()
        wait = self._sweep_interval
        unsettled = partial(fan_in.to_sweep, with_lost_parent=page.fan_ins)
        for id_ in self._transactions.read(unsettled, by_index=True):
            try:
                self._transactions.write(partial(fan_in.sweep, id_=id_))
            except RowHeldError:
                wait = min(wait, _PAUSE_WHILE_HELD_UP)
        self._dispatcher.reconcile_soon()
        if self._transactions.read(rates.has_expired_logs):
            self._transactions.write(rates.delete_expired_logs)
        if vanished:
            return _PAUSE_AFTER_FAILURE  # Come back for their finished or locked triggers.
        if any(page.next):
            return min(wait, (time.monotonic() - began) * _PAUSE_PER_SECOND_OF_SWEEP)
        return wait

    def _review(self) -> float:
        self._deployment.review(self._transactions)
        self._renaming.due = min(self._renaming.due, time.monotonic() + _RENAME_INTERVAL)
        if self._had_older_peer or self._deployment.has_older_peer:
            self._marker.again, self._marking.due = True, 0.0
        self._had_older_peer = self._deployment.has_older_peer
        if self._deployment.is_held_up:
            return min(self._sweep_interval, _PAUSE_WHILE_HELD_UP)
        return self._sweep_interval

    def announce_soon(self) -> None:
        self._announcing.due = 0.0
        self.loop.wake()

    def _announce(self) -> float:
        self._deployment.announce(self._transactions)
        return math.inf

    def _rename(self) -> float:
        """A process of the earlier version may enqueue under a former name at any time."""
        if not self._deployment.renames.jobs:
            return math.inf
        if not self._deployment.rename(self._transactions):
            return _RENAME_INTERVAL
        self.review_soon()
        return 0.0

    def review_soon(self) -> None:
        self._reviewing.due = min(self._reviewing.due, time.monotonic() + _PAUSE_AFTER_FAILURE)
        self.loop.wake()

    def _free(self, keys: Sequence[Key]) -> None:
        try:
            self._transactions.write(lambda tx: sweeps.free(tx, keys))
        except StoreError as error:
            if not is_refusal(error):
                raise
            if len(keys) == 1:
                logger.warning("The trigger %s is left as it is. %s", keys[0], error)
                self._undeletable.update(keys)
            else:
                self._free(keys[: len(keys) // 2])
                self._free(keys[len(keys) // 2 :])

    def _clean_up(self) -> float:
        """One batch for each call, so that the other tasks get their turn."""
        options = self._state.settings.history
        if not self._expired:
            self._expired = self._transactions.read(retention.find_expired)
        if (self._state.clock.skew() or 0) < 0:
            self._expired = []  # The database's clock is far ahead, and may be the wrong one.
            return _CLEAN_UP_INTERVAL
        began = time.monotonic()
        if self._transactions.write(partial(retention.delete_some, expired=self._expired[-1])):
            self._next_clean_up = _CLEAN_UP_INTERVAL_WHEN_BUSY
        else:
            self._expired.pop()
        if self._expired:
            return (time.monotonic() - began) / 4  # Leave the database to other writers too.
        if options is not None:
            self._transactions.write(lambda tx: retention.delete_stale_statuses(tx, options))
        wait, self._next_clean_up = self._next_clean_up, _CLEAN_UP_INTERVAL
        return wait
