"""Starting and stopping a scheduler's node in this process."""

import asyncio
import logging
import os
import secrets
import socket
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from queue import SimpleQueue

from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.entries import TriggerEntry, make_entry
from quartzite.jobs.listeners import Listener
from quartzite.jobs.logs import current_firing
from quartzite.jobs.overrides import Overrides, check_overrides
from quartzite.jobs.registry import Registry
from quartzite.jobs.specs import TriggerSpec, make_spec
from quartzite.model.keys import STARTUP_GROUP, new_name
from quartzite.model.settings import Settings
from quartzite.process import uwsgi
from quartzite.process.exits import ExitWatch
from quartzite.process.forks import after_fork, notice_fork
from quartzite.rules import Once
from quartzite.runner.children.blueprint import Origin
from quartzite.runner.children.pool import Children
from quartzite.runner.deployment import Deployment
from quartzite.runner.node import Node
from quartzite.runner.signals import on_stop_signals
from quartzite.runner.state import NodeState
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import drafts, scheduling
from quartzite.store.queue.queue import Queue
from quartzite_core.errors import ConfigurationError

logger = logging.getLogger("quartzite")


class Lifecycle:
    def __init__(
        self,
        queue: Queue,
        registry: Registry,
        settings: Settings,
        listeners: list[Listener],
        node_id: str | None,
        overrides: Overrides,
        origin: Origin,
    ) -> None:
        self._origin = origin
        self._queue, self._transactions = queue, queue.transactions
        self._registry, self._settings = registry, settings
        self._listeners, self._node_id, self._overrides = listeners, node_id, overrides
        self._lock = threading.RLock()
        self._forked = False
        self.node: Node | None = None
        self._leaving: Node | None = None
        self._starts_in_workers = False
        self.runs_at_start = True
        self.rehearses = False
        """No node may start: the application is only being checked, or is a child's copy."""
        after_fork(self)
        _lifecycles.add(self)

    def forked(self) -> None:
        """The node stays the parent's. The child may start one of its own."""
        store = self._transactions.store
        store.is_a_copy |= store.in_memory and self.node is not None
        self._lock, self._forked, self.node, self._leaving = threading.RLock(), True, None, None

    def start_in_background(self, loop: asyncio.AbstractEventLoop | None) -> None:
        if loop is not None or not uwsgi.is_before_fork():
            self.start(loop)
            return
        # What would fail in every worker should keep the application from loading.
        check_overrides(list(self._registry.by_key.values()), self._overrides)
        self._transactions.write(lambda _: None)
        logger.info("The scheduler %s starts in each of uWSGI's workers", self._settings.name)
        self._starts_in_workers = True
        uwsgi.in_each_worker(self._start_in_worker)

    def _start_in_worker(self) -> None:
        if self._starts_in_workers:
            self.start(None)

    def start(self, loop: asyncio.AbstractEventLoop | None) -> Node:
        notice_fork()
        with self._lock:
            if self.node is not None:
                self.node.resume()
                return self.node
            self._transactions.store.is_a_copy = False
            definitions = list(self._registry.by_key.values())
            check_overrides(definitions, self._overrides)
            state, deployment = self._prepare(definitions)
            children = Children(state, self._origin)
            try:
                children.check(definitions)
                node = Node(state, self._queue, deployment, children, loop)
                node.start(definitions)
            except BaseException:
                children.close()
                raise
            self.node = node
            _exit_watch.catch_up()
            self._log_start(state.node, definitions)
            return node

    def _prepare(self, definitions: Sequence[JobDefinition]) -> tuple[NodeState, Deployment]:
        """Check jobs, without the database."""
        name = self._new_node_id()
        startup_runs = {
            each.key: self._startup_run(each, name)
            for each in definitions
            if each.run_at_start and self.runs_at_start
        }
        if (queues := self._settings.queues) is not None:
            runs = startup_runs.items()
            startup_runs = {key: run for key, run in runs if run[0].columns["py_queue"] in queues}

        def on_start(tx: Transaction, jobs: Iterable[JobDefinition]) -> None:
            for key in (job.key for job in jobs if job.key in startup_runs):
                spec, entry = startup_runs[key]
                scheduling.insert_new(tx, drafts.draft(tx, key, spec, None), [entry])

        state = NodeState(
            name,
            self._settings,
            self._transactions.clock,
            self._registry.by_code,
            self._listeners,
        )
        deployment = Deployment(state, self._overrides, on_start)
        deployment.prepare(definitions)
        return state, deployment

    def rehearse(self, job: JobDefinition) -> None:
        """Check and store a job as `start` does, but with no node."""
        _, deployment = self._prepare([job])
        deployment.begin(self._transactions, [job])
        self._transactions.write(deployment.on_joining)

    def override_errors(self) -> Iterator[ConfigurationError]:
        jobs = list(self._registry.by_key.values())
        for some in [{}, *({name: value} for name, value in self._overrides.items())]:
            try:
                check_overrides(jobs, some)
            except ConfigurationError as error:
                yield error

    def _new_node_id(self) -> str:
        if self._node_id is None:
            host = socket.gethostname().partition(".")[0][:63]
            return f"{host}-{os.getpid()}-{secrets.token_hex(3)}"
        if self._leaving is not None and not self._leaving.stopped.is_set():
            raise ConfigurationError(
                f"The node {self._node_id} still has jobs running from before its shutdown. Start "
                "it again once they have ended."
            )
        # The workers of a forking server would otherwise all have the one id.
        return f"{self._node_id[:190]}-{os.getpid()}" if self._forked else self._node_id

    def _startup_run(
        self, definition: JobDefinition, node: str
    ) -> tuple[TriggerSpec, TriggerEntry]:
        spec = make_spec(Once(), {**definition.defaults, "group": STARTUP_GROUP, "node": node})
        call = ((), definition.declared.get("arguments", {}))
        return spec, make_entry(definition, definition.key, spec, new_name(), call, {})

    def _log_start(self, node: str, definitions: Iterable[JobDefinition]) -> None:
        logger.info("The scheduler %s has started as the node %s", self._settings.name, node)
        if queues := self._settings.queues:
            logger.info("The node %s serves only these queues: %s", node, ", ".join(sorted(queues)))
        if jobs := sorted(job.class_name.removesuffix(", Python") for job in definitions):
            logger.info("The node %s runs these jobs: %s", node, ", ".join(jobs))
        else:
            logger.warning(
                "The node %s has no jobs, so it runs nothing. Import the modules that define them "
                "before it starts.",
                node,
            )

    def standby(self) -> None:
        notice_fork()
        self._starts_in_workers = False
        if (node := self.node) is not None:
            node.standby()

    def shutdown(self, seconds: float | None = None) -> bool:
        notice_fork()
        self._starts_in_workers = False
        with self._lock:
            if self.node and self.node.runs_on_current_loop() and current_firing.get() is None:
                raise ConfigurationError(
                    "shutdown() would block the loop that its jobs run on. Await ashutdown()."
                )
            node, self.node = self.node, None
            if node is None:
                return self._leaving is None or self._leaving.stopped.is_set()
            self._leaving = node
        if seconds is None:
            seconds = self._settings.shutdown_timeout.total_seconds()
        if current_firing.get() is None:
            return node.shutdown(seconds)
        node.standby()  # A job that waited for the shutdown would be waiting for itself.
        threading.Thread(target=node.shutdown, args=(seconds,), name="quartzite-stop").start()
        return False

    def run_until_signalled(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise ConfigurationError("run() handles signals, so call it from the main thread.")
        signals: SimpleQueue[int] = SimpleQueue()

        def shut_down() -> None:
            self.shutdown()
            signals.put(0)

        with on_stop_signals(signals.put):  # Only a SimpleQueue is safe to use from a handler.
            node = self.start(None)
            node.on_stopped = lambda: signals.put(0)
            if not node.stopped.is_set() and signals.get():
                logger.info("Shutting down; signal again to cancel the jobs that still run")
                stopping = threading.Thread(target=shut_down)
                stopping.start()
                while signals.get():
                    node.cancel_jobs()
                stopping.join()


_lifecycles: weakref.WeakSet[Lifecycle] = weakref.WeakSet()


def _shut_all_down() -> bool:
    notice_fork()
    running = [lifecycle for lifecycle in list(_lifecycles) if lifecycle.node is not None]
    for lifecycle in running:
        lifecycle.shutdown()
    return bool(running)


_exit_watch = ExitWatch(lambda: bool(_lifecycles), _shut_all_down)
