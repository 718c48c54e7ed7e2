"""The scheduler, as an application sees it."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, Never, Self, Unpack

from sqlalchemy import Connection

from quartzite.jobs.defaults import JobDefaults
from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.entries import Call, EnqueueRequest
from quartzite.jobs.listeners import Listener, announce
from quartzite.jobs.overrides import Overrides
from quartzite.jobs.registry import JobRef, Registry
from quartzite.jobs.specs import TriggerOptions, check_schedule, make_spec, split_name
from quartzite.model.clock import Clock
from quartzite.model.codes import OnConflict
from quartzite.model.health import Health, HealthStatus, Requirements
from quartzite.model.keys import ALL_GROUPS, MAX_LABEL, Key, check_flag, check_name, new_name
from quartzite.model.records import Enqueued, Pause, SchedulerInfo
from quartzite.model.settings import Duration, SchedulerOptions, check_queues, make_settings
from quartzite.model.skew import CheckedClock
from quartzite.model.text_settings import lay_over
from quartzite.operations.actions import Actions
from quartzite.operations.backlog import Backlog
from quartzite.operations.base import SchedulerComponents, timed_pause
from quartzite.operations.batching import lift_matching, pause_groups, remove_jobs, resume_matching
from quartzite.operations.calendars import Calendars
from quartzite.operations.callers import Caller, SyncCaller, awaitable, run_for
from quartzite.operations.cancelling import CancelRefs, cancel_jobs
from quartzite.operations.cluster import Firings, Nodes
from quartzite.operations.enqueueable import check_on_conflict
from quartzite.operations.enqueueing import Enqueuer
from quartzite.operations.failures import Failures
from quartzite.operations.history import RunHistory
from quartzite.operations.hosts import Host
from quartzite.operations.job_sets import Factory, JobSet, Registrar, include
from quartzite.operations.jobs import Jobs
from quartzite.operations.names import JobResolver
from quartzite.operations.pauses import Pauses
from quartzite.operations.results import Results
from quartzite.operations.triggers import Triggers
from quartzite.rules import GroupLimit, GroupLimits, Schedule, parse_duration, placed
from quartzite.runner.children.blueprint import Origin
from quartzite.runner.health import HealthChecker
from quartzite.runner.lifecycle import Lifecycle
from quartzite.runner.rehearsal import join_rehearsal
from quartzite.schema import use_managed_schema
from quartzite.store.admin import clearing, lifting, pauses
from quartzite.store.db.manager import TransactionManager, WriteCheck
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import overview
from quartzite.store.queue import fan_in
from quartzite.store.queue.dotnet import refuse_dotnet_name
from quartzite.store.queue.pauses import paused_groups
from quartzite.store.sql_store import SqlStore
from quartzite_core.errors import ConfigurationError


class Scheduler(Registrar):
    """Jobs and triggers under one name in a store. Once started, also a node that runs them."""

    def __init__(
        self,
        store: SqlStore | None = None,
        *,
        include: Iterable[JobSet] | JobSet = (),
        node_id: str | None = None,
        clock: Clock | None = None,
        schedules: Overrides | None = None,
        require: Requirements | None = None,
        settings: Mapping[str, Any] | None = None,
        **options: Unpack[SchedulerOptions],
    ) -> None:
        if not isinstance(store, SqlStore | None):
            raise ConfigurationError("Scheduler takes a store: Scheduler(SqlStore(url)).")
        if (rehearsal := join_rehearsal(self)) and rehearsal.in_memory:
            store = None
        self._store = store or use_managed_schema(SqlStore("sqlite://"))
        if settings is not None:
            options, node_id = lay_over(options, node_id, settings)
        self._settings = checked = make_settings(options)
        self._registry, self._listeners = Registry(), list[Listener]()
        clock = clock or Clock()
        self._transactions = transactions = TransactionManager(
            self.store,
            self.store.working_engine,
            checked,
            # An embedded database reads this machine's clock, so it is no second opinion.
            clock if clock.simulated or self.store.runtime.embedded else CheckedClock(clock),
            self._committed,
            self.store.command_timeout,
            WriteCheck(refuse_dotnet_name),
            fan_in.settle_ended,
            self.store.connection_cache,
        )
        queue = self.store.queue_class(transactions, self._registry)
        node_id = None if node_id is None else check_name(node_id, "node id", MAX_LABEL)
        self._sets = list[JobSet]()
        origin = Origin(self, self._sets, self.store, checked)
        self._lifecycle = Lifecycle(
            queue, self._registry, checked, self._listeners, node_id, dict(schedules or {}), origin
        )
        self._lifecycle.rehearses = rehearsal is not None
        self._health_checker = HealthChecker(transactions, self._registry, checked, require or {})
        self._enqueuer = Enqueuer(queue)
        self._resolver = JobResolver(transactions, self._registry)
        self._components = components = SchedulerComponents(
            transactions,
            self._registry,
            self._resolver,
            checked,
            self._enqueuer,
            self._interrupt_here,
        )
        self.jobs = Jobs(components)
        self.triggers = Triggers(components)
        self.calendars = Calendars(components)
        self.firings = Firings(components)
        self.pauses = Pauses(components)
        self.failures = Failures(components)
        self.results = Results(components)
        self.backlog = Backlog(components)
        self.nodes = Nodes(components)
        self.history = RunHistory(components)
        self.actions = Actions(components)
        destination = (checked.name, self.store.engine, self.store.address)
        self._host = Host(self._registry, self._enqueuer, self._add_job, destination)
        self.include(*include if isinstance(include, Iterable) else [include])

    @property
    def store(self) -> SqlStore:
        return self._store

    @store.setter
    def store(self, _: Never) -> None:
        raise ConfigurationError(
            "A scheduler keeps the store that it was made with. Pass it as Scheduler(store); a "
            "SqlStore does not connect until it is used."
        )

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def timezone(self) -> str:
        """The zone of schedules that name none."""
        return self._settings.timezone

    @property
    def node_id(self) -> str | None:
        """None unless this scheduler is running."""
        node = self._lifecycle.node
        return None if node is None else node.state.node

    def now(self) -> datetime:
        """The time by this scheduler's clock."""
        return self._transactions.clock.now()

    def info(self) -> SchedulerInfo:
        """Whose the rows under this name are, and whether anything runs them."""
        info = self._transactions.read(lambda tx: overview.describe(tx, self._settings))
        if (node := self._lifecycle.node) is None:
            return info
        if node.state.active:
            return replace(info, status="running", node_id=node.state.node)
        return replace(info, status="standby", node_id=node.state.node)

    def stored_names(self) -> list[str]:
        """The names of all schedulers that have rows in these tables, Quartz.NET's too."""
        return self._transactions.read(overview.scheduler_names, by_index=True)

    def _committed(self, tx: Transaction) -> None:
        if (node := self._lifecycle.node) is not None:
            node.expect(tx.wake)
        announce(self._listeners, tx.events)

    def _interrupt_here(self, ids: list[str]) -> None:
        if (node := self._lifecycle.node) is not None:
            node.interrupt(ids)

    # Code

    def include(self, *sets: JobSet) -> None:
        """Take on the sets' jobs, those that are added to them later too."""
        for job_set in sets:
            include(job_set, self._host)
            self._sets.append(job_set)

    def as_current(self) -> AbstractContextManager[None]:
        """In this block, the jobs of a set that several schedulers include go to this one."""
        return self._host.as_current()

    def _add_job(self, definition: JobDefinition) -> None:
        definition.process &= self._settings.processes
        self._registry.add(definition)
        if (node := self._lifecycle.node) is not None:
            node.add_job(definition)

    def _find_host(self) -> Host:
        return self._host

    def middleware(self, factory: Factory) -> Factory:
        """Wrap every firing in a function that yields once, or that returns a context manager."""
        self._registry.providers.add_middleware(factory)
        self._rewire()
        return factory

    def listen(self, listener: Listener) -> None:
        if not isinstance(listener, Listener):
            raise ConfigurationError(
                "listen takes an instance of a subclass of quartzite.Listener."
            )
        for name, _ in inspect.getmembers(Listener, inspect.isfunction):
            if inspect.iscoroutinefunction(getattr(listener, name)):
                raise ConfigurationError(
                    f"A listener's {name} is never awaited. Make it a plain def."
                )
        self._listeners.append(listener)

    def trace_with(self, headers: Callable[[], Mapping[str, str]]) -> None:
        """Store the W3C trace headers that this returns with every job that is enqueued."""
        self._enqueuer.trace_headers = headers

    # Triggers

    def schedule(
        self,
        job: JobRef,
        schedule: Schedule,
        *,
        name: str | tuple[str, str] | None = None,
        start: datetime | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_conflict: OnConflict = "raise",
        connection: SyncCaller | None = None,
        **options: Unpack[TriggerOptions],
    ) -> Enqueued:
        """Store a trigger for a job."""
        request, call = self._request(
            self._resolver.keys_and_defaults(connection),
            job,
            schedule,
            name=name,
            start=start,
            arguments=arguments,
            on_conflict=on_conflict,
            **options,
        )
        return self._enqueuer.enqueue(request, [call], connection)[0]

    def schedule_many(
        self, triggers: Iterable[Mapping[str, Any]], *, connection: SyncCaller | None = None
    ) -> list[Enqueued]:
        """Store several triggers, or none. Each is a dict of `schedule`'s arguments."""
        look_up = self._resolver.keys_and_defaults(connection)
        wanted = [self._request(look_up, **each) for each in triggers]
        return self._enqueuer.enqueue_each(wanted, connection)

    async def aschedule(
        self,
        job: JobRef,
        schedule: Schedule,
        *,
        name: str | tuple[str, str] | None = None,
        start: datetime | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_conflict: OnConflict = "raise",
        connection: Caller | None = None,
        **options: Unpack[TriggerOptions],
    ) -> Enqueued:
        def work(sync: SyncCaller | None) -> Enqueued:
            return self.schedule(
                job,
                schedule,
                name=name,
                start=start,
                arguments=arguments,
                on_conflict=on_conflict,
                connection=sync,
                **options,
            )

        return await run_for(connection, work)

    async def aschedule_many(
        self, triggers: Iterable[Mapping[str, Any]], *, connection: Caller | None = None
    ) -> list[Enqueued]:
        return await run_for(connection, lambda sync: self.schedule_many(triggers, connection=sync))

    def _request(
        self,
        look_up: Callable[[JobRef], tuple[Key, JobDefaults]],
        /,
        job: JobRef,
        schedule: Schedule,
        *,
        name: str | tuple[str, str] | None = None,
        start: datetime | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_conflict: OnConflict = "raise",
        **options: Unpack[TriggerOptions],
    ) -> tuple[EnqueueRequest, Call]:
        key, defaults = look_up(job)
        on_conflict = check_on_conflict(on_conflict, name, "name")
        given: Mapping[str, Any] = options
        if name is not None:
            name, given = split_name(name, options, "trigger name")
        generated_name = None if name else new_name()
        schedule, start = placed(check_schedule(schedule), start, self._settings.timezone)
        request = EnqueueRequest(
            job=key,
            spec=make_spec(schedule, given, name or generated_name or "", self._settings, defaults),
            name=name,
            start=start,
            on_conflict=on_conflict,
            generated_name=generated_name,
        )
        return request, ((), {} if arguments is None else arguments)

    def cancel(self, jobs: CancelRefs, *, connection: SyncCaller | None = None) -> int:
        """Remove the jobs that wait, interrupt those that run, and return how many those are."""
        return cancel_jobs(self._components, jobs, connection)

    async def acancel(self, jobs: CancelRefs, *, connection: Caller | None = None) -> int:
        return await run_for(connection, lambda sync: self.cancel(jobs, connection=sync))

    def clear(self) -> None:
        """Remove every trigger, job, calendar and pause. The history and the failures stay."""
        remove_jobs(self._transactions, {})
        self._transactions.write(clearing.calendars_and_pauses)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A connection for `connection=`, to store several triggers together or not at all."""
        with self._transactions.for_caller() as connection:
            yield connection
        if (node := self._lifecycle.node) is not None:
            node.wake()

    def pause_all(self, reason: str | None = None, *, by: str | None = None) -> int:
        """Pause every trigger, later ones too, on every node. Returns how many were paused now."""
        pause = timed_pause(self._transactions, reason, by)
        return pause_groups(
            self._transactions, lambda tx: pauses.pause_all_groups(tx, pause), pause
        )

    def resume_all(self, *, keep_others: bool = False) -> int:
        """Lift every pause, whatever it was on; or with `keep_others` only that of `pause_all`."""
        check_flag(keep_others=keep_others)
        if keep_others:
            pause = self._transactions.write(lifting.lift_all_groups)
            return lift_matching(self._transactions, pause, of_group=True)
        self._transactions.write(pauses.resume_all_groups)
        return resume_matching(self._transactions)

    apause_all = awaitable(pause_all)
    aresume_all = awaitable(resume_all)

    def paused(self) -> Pause | None:
        """The record of `pause_all`, while it holds."""
        return self._transactions.read(paused_groups).trigger.get(ALL_GROUPS)

    @property
    def limits(self) -> Mapping[str, GroupLimit]:
        return self._settings.limits.as_dict()

    def set_limits(self, limits: Mapping[str, int | GroupLimit]) -> None:
        """Replace the execution-group limits that this node observes."""
        self._settings.limits = GroupLimits(limits)
        if (node := self._lifecycle.node) is not None:
            node.wake()

    # Running

    def start(self) -> None:
        """Join the cluster and fire jobs in the background; or leave standby."""
        self._start(None)

    async def astart(self) -> None:
        """The same, with `async def` jobs running on the calling loop."""
        await asyncio.to_thread(self._start, asyncio.get_running_loop())

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        if not self._lifecycle.rehearses:
            self._health_checker.check_requirements()
            self._lifecycle.start_in_background(loop)
            self._host.is_shut_down = False

    def run(self, *, queues: Iterable[str] | str | None = None) -> None:
        """Run until SIGTERM or SIGINT, then shut down. A second signal cancels running jobs.

        `queues` takes the place of those that the scheduler was made with.
        """
        if queues is not None:
            if self._lifecycle.node is not None:
                raise ConfigurationError(
                    "The scheduler has already started, so its queues cannot change. Leave out "
                    "the call to start() in a process that names its queues."
                )
            self._settings.queues = check_queues(queues)
        if not self._lifecycle.rehearses:
            self._health_checker.check_requirements()
            self._lifecycle.run_until_signalled()

    def standby(self) -> None:
        """Start no more jobs on this node until `start`. Those that run go on."""
        self._lifecycle.standby()

    def shutdown(self, timeout: Duration | None = None) -> bool:
        """Wait for running jobs, cancelling them once `timeout` is up, and leave the cluster.

        False if a job outlasts that too; the node then leaves when the job ends.
        """
        seconds = None if timeout is None else parse_duration(timeout, "timeout").total_seconds()
        self._host.is_shut_down = True
        return self._lifecycle.shutdown(seconds)

    async def ashutdown(self, timeout: Duration | None = None) -> bool:
        return await asyncio.to_thread(self.shutdown, timeout)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.ashutdown()

    # Health

    def health(
        self, *, standby: HealthStatus = "degraded", overdue: Duration | None = None
    ) -> Health:
        """This process's node, the store and the required jobs.

        With `overdue`, a trigger that late is degraded, and one twice as late unhealthy.
        """
        return self._health_checker.of_node(self._lifecycle.node, standby, overdue)

    def cluster_health(self, *, node: str | None = None, overdue: Duration | None = None) -> Health:
        """The same from outside, by the check-ins of all nodes or of one."""
        return self._health_checker.of_cluster(node, overdue)

    ahealth = awaitable(health)
    acluster_health = awaitable(cluster_health)
