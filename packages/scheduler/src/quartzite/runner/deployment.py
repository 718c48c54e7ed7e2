"""Keeping what is stored in step with a node's code, while peers of other versions come and go."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from quartzite.jobs.declarations import Declaration, declarations
from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.manifests import Manifest, Manifests, is_other_module, make_manifest
from quartzite.jobs.overrides import Overrides
from quartzite.jobs.parameters import Signature
from quartzite.model.clock import span_ticks
from quartzite.model.errors import StoreError
from quartzite.model.keys import Key
from quartzite.model.records import HungRun
from quartzite.rules import GroupLimits
from quartzite.runner.renames import Renames
from quartzite.runner.state import NodeState
from quartzite.store.admin.declaring import (
    TriggerPlan,
    apply_changes,
    check_storable,
    disputed_jobs,
    plan_triggers,
)
from quartzite.store.admin.jobs import declare_jobs, update_jobs
from quartzite.store.admin.renaming import declared_triggers
from quartzite.store.db.held_rows import RowHeldError, timeouts_as_held
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import parking
from quartzite.store.queue.manifests import read_manifests, store_manifest
from quartzite_core.errors import QuartziteError
from quartzite_core.util.iterables import batched

logger = logging.getLogger("quartzite")

_UNPARK_BATCH = 200
_MOST_HUNG_ANNOUNCED = 100
_CHECK_INS_TO_RESTART = 8


@dataclass(frozen=True)
class _View:
    """The cluster as this node sees it, and what follows for its jobs."""

    own: Manifest
    peers: Manifests
    announced: bool
    """The stored manifest of this node is `own`."""
    disputed: set[str]
    triggers: TriggerPlan
    planned: set[Key]
    """The jobs that the plan covers."""


class Deployment:
    def __init__(
        self,
        state: NodeState,
        overrides: Overrides,
        on_start: Callable[[Transaction, Sequence[JobDefinition]], None],
    ) -> None:
        self._state, self._overrides, self._on_start = state, overrides, on_start
        self._starting: list[JobDefinition] = []
        self._deferred: list[JobDefinition] = []
        """The jobs that the node started without, because a caller held their rows."""
        self.is_held_up = False
        """The last review left changes that may be waiting for a caller's transaction."""
        self.has_older_peer = False
        """At the last review, a peer had no manifest."""
        self._lock = threading.RLock()
        self._declarations: dict[Key, Sequence[Declaration]] = {}
        self._disputed: set[str] = set()
        self._removed: set[Key] = set()
        """The jobs whose declared trigger an operator has removed."""
        self._undeclared: dict[Key, tuple[int, float]] = {}
        """Since when no node has declared each trigger, by the scheduler's and by real time."""
        self._searched: dict[parking.ParkedJob, Manifests] = {}
        """The nodes that each job's parked triggers were last found not to fit."""
        self._said: set[str] = set()
        self.renames = Renames(state)
        self._inheriting: set[Key] = set()
        """The jobs whose declared triggers were left unsaved, as a former name had its own."""
        self.unsettled = False
        """A review may find something to do."""
        self._announced = self._news()

    def prepare(self, jobs: Sequence[JobDefinition]) -> None:
        """Check jobs before any of them is stored."""
        for job in jobs:
            job.check_services()
        with self._lock:
            keys, settings = {*self._declarations, *(job.key for job in jobs)}, self._state.settings
            self._declarations |= {
                job.key: declarations(job, self._overrides, settings, keys) for job in jobs
            }
            self.renames.add(jobs)

    def begin(self, transactions: TransactionManager, jobs: Sequence[JobDefinition]) -> None:
        """Store the jobs, before the node joins."""
        self._deferred = self._store_unless_held(transactions, jobs, lambda tx, jobs: None)
        deferred = {job.key for job in self._deferred}
        self._starting = [job for job in jobs if job.key not in deferred]

    def on_joining(self, tx: Transaction) -> None:
        self._set_going(tx, self._starting)

    def _set_going(self, tx: Transaction, jobs: Sequence[JobDefinition]) -> None:
        self.store_triggers(tx, jobs)
        self._on_start(tx, jobs)

    def _store_unless_held(
        self,
        transactions: TransactionManager,
        jobs: Sequence[JobDefinition],
        also: Callable[[Transaction, Sequence[JobDefinition]], None],
    ) -> list[JobDefinition]:
        """Returns the jobs that must be tried again."""
        had_turn = False

        def work(tx: Transaction) -> None:
            nonlocal had_turn
            tx.lock("STATE_ACCESS")
            had_turn = True
            with timeouts_as_held(tx.store.runtime, tx.tables.job_details.name):
                self.store_jobs(tx, jobs)
            also(tx, jobs)

        while True:
            try:
                transactions.brief.write(work)
            except RowHeldError:
                if len(jobs) <= 1:
                    return list(jobs)
                return [job for job in jobs if self._store_unless_held(transactions, [job], also)]
            except StoreError:
                if had_turn or transactions.brief is transactions:
                    raise
                # Peers are worth the full wait. If the database is at fault, this fails too.
                transactions.write(lambda tx: tx.lock("STATE_ACCESS"))
            else:
                return []

    def store_jobs(self, tx: Transaction, jobs: Sequence[JobDefinition]) -> None:
        tx.lock("STATE_ACCESS")
        disputed = disputed_jobs(self._manifest(), self._peers(read_manifests(tx)))
        declare_jobs(tx, jobs, disputed)
        self._disputed |= disputed

    def store_triggers(self, tx: Transaction, jobs: Sequence[JobDefinition]) -> None:
        """The manifest is stored with them, or a peer would find that nobody declares them."""
        tx.lock("STATE_ACCESS")
        store_manifest(tx, self._state.node, self._manifest())
        peers, keys = self._peers(read_manifests(tx)), {job.key for job in jobs}
        plan = plan_triggers(tx, self._free_to_declare(tx, jobs), self._declarations, peers, keys)
        apply_changes(tx, plan.changes)
        for job in plan.waits_for:
            for waiting in self._declarations[job]:
                check_storable(tx, waiting)

    def _free_to_declare(
        self, tx: Transaction, jobs: Sequence[JobDefinition]
    ) -> list[JobDefinition]:
        """While a schedule is stored under a former name, a second one would fire it twice."""
        waiting = {job.key for job in jobs if declared_triggers(tx, job.former_keys)}
        self._inheriting |= waiting
        return [job for job in jobs if job.key not in waiting]

    def rename(self, transactions: TransactionManager) -> bool:
        with self._lock:
            return self.renames.step(transactions)

    def add(self, transactions: TransactionManager, job: JobDefinition) -> None:
        """Store a job that was registered after the start."""

        def work(tx: Transaction) -> None:
            self.store_jobs(tx, [job])
            self.store_triggers(tx, [job])

        with self._lock:
            self.prepare([job])
            transactions.write(work)
        self.try_review(transactions)

    def announce(self, transactions: TransactionManager) -> None:
        """Store the manifest, which says whether the node is on standby, and which jobs hang."""
        with self._lock:
            news = self._news()
            transactions.write(lambda tx: store_manifest(tx, self._state.node, self._manifest()))
            self._announced = news

    @property
    def has_news(self) -> bool:
        return self._news() != self._announced

    def _news(self) -> tuple[tuple[HungRun, ...], GroupLimits]:
        hung = (each.claimed for each in self._state.in_flight.hung()[:_MOST_HUNG_ANNOUNCED])
        return tuple(HungRun(each.id, each.job) for each in hung), self._state.settings.limits

    def try_review(self, transactions: TransactionManager) -> None:
        with suppress(QuartziteError):  # The next periodic review reports it.
            self.review(transactions)

    def review(self, transactions: TransactionManager) -> None:
        """Apply what no peer objects to any more, and free the parked triggers that now fit."""
        with self._lock:
            self.unsettled = True
            if self._deferred:
                self._deferred = self._store_unless_held(
                    transactions, self._deferred, self._set_going
                )
            self.renames.step(transactions)
            view = transactions.read(self._look, by_index=True)
            self.has_older_peer = any(each is None for each in view.peers.values())
            # Only a peer itself can tell whether arguments fit its types.
            judged = {node: each and each.without(_is_typed) for node, each in view.peers.items()}
            self._unpark(transactions, {**judged, self._state.node: view.own})
            now = (self._state.clock.ticks(), time.monotonic())
            self._undeclared = {
                key: self._undeclared.get(key, now)
                for key, change in view.triggers.changes.items()
                if change.declaration is None
            }
            due = view.triggers.changes or view.disputed or self._disputed
            # A node that is leaving, or in standby, must not outvote one that has just left.
            if self._state.active and (due or not view.announced):
                view = transactions.brief.write(self._settle)
                self._disputed = view.disputed
            self._removed &= view.triggers.absent
            self._removed |= view.triggers.absent - self._may_restore(view.peers)
            self._inheriting -= view.planned - view.triggers.absent
            self._report(view)
            to_save = self._state.active and any(
                change.declaration for change in view.triggers.changes.values()
            )
            self.is_held_up = bool(self._deferred or to_save)
            self.unsettled = bool(due or view.triggers.waits_for or self._deferred)
            self.unsettled |= bool(self.renames.jobs)

    def _jobs(self) -> list[JobDefinition]:
        return [job for job in list(self._state.code.values()) if job.key in self._declarations]

    def _manifest(self) -> Manifest:
        own = make_manifest(self._jobs(), self._declarations, self._state.settings.queues)
        hung, limits = self._news()
        return replace(
            own,
            standby=not self._state.active,
            workers=self._state.settings.workers,
            hung=hung,
            limits=limits,
            limit_trigger_groups=self._state.settings.limit_trigger_groups,
        )

    def _peers(self, nodes: Manifests) -> Manifests:
        return {node: manifest for node, manifest in nodes.items() if node != self._state.node}

    def _may_restore(self, peers: Manifests) -> set[Key]:
        """A node without a manifest deletes the triggers that it does not declare as it starts."""
        lost = self._declarations.keys() - self._removed if None in peers.values() else set()
        return lost | self._inheriting

    def _look(self, tx: Transaction) -> _View:
        nodes, own = read_manifests(tx), self._manifest()
        peers, jobs = self._peers(nodes), self._free_to_declare(tx, self._jobs())
        plan = plan_triggers(tx, jobs, self._declarations, peers, self._may_restore(peers))
        announced = nodes.get(self._state.node) == own
        return _View(
            own, peers, announced, disputed_jobs(own, peers), plan, {job.key for job in jobs}
        )

    def _settle(self, tx: Transaction) -> _View:
        tx.lock("STATE_ACCESS")
        view = self._look(tx)
        if not view.announced:
            store_manifest(tx, self._state.node, view.own)
        touched = view.disputed | self._disputed
        jobs = [job for job in self._jobs() if job.class_name in touched]
        stored = update_jobs(tx, jobs, view.disputed)
        # An operator has removed these jobs as well.
        gone = view.triggers.absent - stored - self._inheriting
        changes = {
            key: change
            for key, change in view.triggers.changes.items()
            if change.job not in gone and (change.declaration or self._stayed_undeclared(key))
        }
        apply_changes(tx, changes)
        return view

    def _stayed_undeclared(self, trigger: Key) -> bool:
        """The peer that declared a trigger may only be restarting, so it gets time to come back."""
        if trigger not in self._undeclared:
            return False
        ticks, seconds = self._undeclared[trigger]
        grace = _CHECK_INS_TO_RESTART * self._state.settings.check_in_interval
        return (
            self._state.clock.ticks() - ticks >= span_ticks(grace)
            or time.monotonic() - seconds >= grace.total_seconds()
        )

    def _unpark(self, transactions: TransactionManager, nodes: Manifests) -> None:
        parked = transactions.read(parking.parked_jobs, by_index=True)
        self._searched = {each: nodes for each in parked if self._searched.get(each) == nodes}
        if not (news := [each for each in parked if each not in self._searched]):
            return
        codes = transactions.read(partial(parking.code_names, jobs=[each.job for each in news]))
        for each in news:
            if each.job in codes and _unpark_job(transactions, each.job, codes[each.job], nodes):
                self._searched[each] = nodes

    def _report(self, view: _View) -> None:
        for job, peers in view.triggers.waits_for.items():
            self._warn_once(
                f"schedule {job}",
                f"This node and {_listed(peers)} disagree about the schedule of the job {job}. "
                "The stored one stays for as long as a live node declares it.",
            )
        for node, manifest in view.peers.items():
            jobs = {} if manifest is None else manifest.jobs
            for code in view.own.keys() & jobs.keys():
                ours, theirs = view.own[code], jobs[code]
                job = self._state.code[code].key
                if is_other_module(ours.module, theirs.module):
                    self._warn_once(
                        f"module {job} {theirs.module}",
                        f"The job {job} comes from {ours.module} here, but from {theirs.module} "
                        f"on the node {node}, and either node may run it. If these are two jobs, "
                        "give one another name=.",
                    )
                if ours.options != theirs.options:
                    self._warn_once(
                        f"options {job}",
                        f"This node and {_listed([node])} disagree about the options of the job "
                        f"{job}. Until they agree, it only gains data keys or concurrent=False.",
                    )

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            logger.warning("%s", message)


def _unpark_job(transactions: TransactionManager, job: Key, code: str, nodes: Manifests) -> bool:
    """True if each of the job's parked triggers has been judged."""
    if not any(manifest is None or code in manifest for manifest in nodes.values()):
        return True
    keys = transactions.read(partial(parking.parked_triggers, job=job), by_index=True)
    judged = [
        transactions.write(partial(parking.unpark, keys=batch, code=code, nodes=nodes))
        for batch in batched(keys, _UNPARK_BATCH)
    ]
    return all(judged)


def _is_typed(signature: Signature) -> bool:
    return bool(signature.types)


def _listed(nodes: Collection[str]) -> str:
    return f"the node {min(nodes)}" + (f" (and {len(nodes) - 1} more)" if len(nodes) > 1 else "")
