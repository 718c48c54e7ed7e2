"""One member of the cluster, from joining to leaving."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.firing import StopReason
from quartzite.process.forks import after_fork
from quartzite.runner.children.pool import Children
from quartzite.runner.completer import Completer
from quartzite.runner.connections import NodeConnections
from quartzite.runner.deployment import Deployment
from quartzite.runner.dispatcher import Dispatcher
from quartzite.runner.heartbeat import Heartbeat
from quartzite.runner.maintenance import Maintenance
from quartzite.runner.state import NodeState
from quartzite.runner.workers import Workers
from quartzite.store.queue.queue import Queue
from quartzite_core.errors import QuartziteError

logger = logging.getLogger("quartzite")

GRACE_AFTER_CANCELLING = 5.0
_LEAVES_AT_ONCE = 0.5
"""Seconds. A node that takes longer to leave is on standby meanwhile, and says so."""


class Node:
    def __init__(
        self,
        state: NodeState,
        queue: Queue,
        deployment: Deployment,
        children: Children,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        transactions = queue.transactions.with_additions.checking_again()
        self.state, self._store = state, transactions.store
        store, settings = transactions.store, state.settings
        self._connections = connections = NodeConnections.acquire(store.pools)
        # A frozen node's locks must be gone by the time that its peers take over.
        transactions = replace(
            transactions,
            engine=store.engine_on(connections.for_work),
            turns=connections.work_turns,
            idle_timeout=max(1.0, settings.check_in_window),
            connection_cache=None,
            node=lambda: state.node,
        )
        claims = queue.on(replace(transactions, connection_cache=connections.claim_cache))
        completions = queue.on(replace(transactions, connection_cache=connections.completion_cache))
        self._completer = Completer(state, completions, lambda held: self._dispatcher.freed(held))
        self._workers = Workers(
            state,
            children,
            loop,
            self._completer.add,
            lambda: self._dispatcher.loop.wake(),
            overlap=not store.runtime.embedded,
        )
        self._dispatcher: Dispatcher = Dispatcher(
            state,
            claims,
            self._workers,
            lambda keys: self._maintenance.triggers_finished(keys),
        )
        self._maintenance: Maintenance = Maintenance(
            state, transactions, self._workers, self._dispatcher, deployment
        )
        # A check-in that hangs has to fail early enough for another to follow within the window.
        check_in_timeout = max(0.5, settings.check_in_tolerance.total_seconds() / 3)
        if store.runtime.embedded:
            check_in_timeout = transactions.timeout  # It must wait for the one write lock.
        own = replace(
            transactions,
            engine=store.engine_on(connections.for_check_ins),
            turns=connections.check_in_turns,
            timeout=min(transactions.timeout or check_in_timeout, check_in_timeout),
        )
        self._heartbeat = Heartbeat(state, own, self._maintenance.peer_failed, self.wake)
        self._heartbeat.on_nodes = self._maintenance.note_nodes
        self._joining, self._deployment = transactions, deployment
        deployment.renames.on_change = self.wake
        parts = (
            self._heartbeat,
            self._completer,
            self._dispatcher,
            self._maintenance,
            self._workers.watchdog,
        )
        self._loops = [part.loop for part in parts]
        self.stopped = threading.Event()
        self._drained = threading.Event()
        """The node has stopped, or stays only for jobs that hang."""
        self.on_stopped: Callable[[], None] = lambda: None
        after_fork(self)

    def forked(self) -> None:
        self.state.forked = True

    def start(self, jobs: Sequence[JobDefinition]) -> None:
        try:
            self._store.check_finds_tables(self._joining.engine)
            self._deployment.begin(self._joining, jobs)
            self._heartbeat.join(self._joining, self._deployment.on_joining)
        except BaseException:
            self._connections.release()
            raise
        self._workers.open()
        for loop in self._loops:
            loop.start()
        channel = self._store.channel(self.state.settings.name)
        self._connections.notifications.add(self._dispatcher, channel, self._store.address)
        self._deployment.try_review(self._joining)
        self._carry_on()
        self.state.clock.attach(self)

    def add_job(self, definition: JobDefinition) -> None:
        self._deployment.add(self._joining, definition)
        self._carry_on()

    def _carry_on(self) -> None:
        if self._deployment.unsettled:
            self._maintenance.review_soon()
        self.wake()

    def peers_changed(self) -> None:
        self._deployment.unsettled = True

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._heartbeat.last_success

    @property
    def failure(self) -> Exception | None:
        """What keeps the node from claiming or completing firings."""
        return self._dispatcher.loop.failure or self._completer.loop.failure

    def runs_on_current_loop(self) -> bool:
        return self._workers.runs_on_current_loop()

    def wake(self) -> None:
        self._dispatcher.start_over()

    def expect(self, ticks: int | None) -> None:
        self._dispatcher.hear(ticks)

    def interrupt(self, ids: Collection[str]) -> None:
        self.state.in_flight.interrupt(ids)

    def standby(self) -> None:
        self._start_no_more()
        self._maintenance.announce_soon()

    def _start_no_more(self) -> None:
        """A worker looks at the flag just before it starts a job, so none starts after this."""
        self.state.active = False
        self._workers.hand_back(only_if_stale=False)

    def resume(self) -> None:
        self.state.active = True
        self._dispatcher.expect()
        self._dispatcher.loop.wake()
        self._maintenance.announce_soon()

    def settle(self, seconds: float) -> int:
        """Wait until all that is due has run. The count returned grows whenever anything fires."""
        state, dispatcher, deadline = self.state, self._dispatcher, time.monotonic() + seconds
        self._completer.hurry()
        if self._deployment.unsettled:
            self._deployment.review(self._joining)
        while True:
            idle = state.in_flight.wait_until_empty(deadline - time.monotonic())
            if not idle or time.monotonic() > deadline:
                jobs = ", ".join(
                    sorted({str(firing.claimed.job) for firing in state.in_flight.all()})
                )
                raise TimeoutError(f"Jobs were still running after {seconds:g} s: {jobs}.")
            with dispatcher.claiming:
                if not state.in_flight and not (
                    state.active and dispatcher.claim_at_once(deadline)
                ):
                    return dispatcher.moved

    def next_due(self, after: int) -> int | None:
        return self._dispatcher.claimer.next_stop(after) if self.state.active else None

    def shutdown(self, seconds: float) -> bool:
        """True if the node has left. If not, it goes on checking in until its last job ends."""
        self._start_no_more()
        self.state.clock.detach(self)
        self._completer.hurry()
        self._dispatcher.loop.stop()
        threading.Thread(
            target=self._leave_when_idle, name="quartzite-shutdown", daemon=True
        ).start()
        if not self._drained.wait(seconds):
            self.cancel_jobs()
        if not self.stopped.wait(GRACE_AFTER_CANCELLING):
            logger.warning(
                "Shutdown did not wait for %d firings. If the process ends before they do, "
                "another node takes them over.",
                len(self.state.in_flight.row_ids()),
            )
        return self.stopped.is_set()

    def cancel_jobs(self) -> None:
        for firing in self.state.in_flight.all():
            firing.ask_to_stop(StopReason.HAND_OVER)

    def _leave_when_idle(self) -> None:
        self._dispatcher.loop.join()
        self._workers.hand_back(only_if_stale=False)
        if not self.state.in_flight.wait_until_empty(_LEAVES_AT_ONCE):
            self._maintenance.announce_soon()
            self.state.in_flight.wait_until_empty(None)
        if self.state.in_flight.row_ids():
            self._drained.set()
            self.state.in_flight.wait_until_no_rows()
        self._workers.close()
        for loop in self._loops:
            loop.stop()
        for loop in self._loops:
            loop.join()
        try:
            self._dispatcher.claimer.reconcile()
            self._heartbeat.leave()
        except QuartziteError as error:
            logger.warning("The node could not leave; its peers will clean up after it. %s", error)
        finally:
            self._connections.notifications.remove(self._dispatcher)
            self._connections.release()
            self.stopped.set()
            self._drained.set()
            self.on_stopped()
