"""Whether a node, or a cluster, is doing its work."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from quartzite.jobs.manifests import Manifest, serves, serves_queue
from quartzite.jobs.registry import Registry
from quartzite.model.clock import instant, span_ticks, tick_span
from quartzite.model.health import (
    STATUSES,
    Health,
    HealthCheck,
    HealthStatus,
    Requirement,
    Requirements,
)
from quartzite.model.keys import Key, choose, display_name, suggest
from quartzite.model.records import NodeInfo
from quartzite.model.settings import Duration, Settings, positive_duration
from quartzite.rules import describe_duration
from quartzite.rules.text import counted
from quartzite.runner.node import Node
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings, reports, stuck
from quartzite.store.queries.unclustered import status_of_unclustered
from quartzite.store.queue import parking
from quartzite.store.queue.dotnet import sign_of_dotnet
from quartzite.store.queue.failed_nodes import failed_nodes
from quartzite.store.queue.jobs import find_job
from quartzite.store.queue.manifests import read_manifests
from quartzite_core.errors import (
    ConfigurationError,
    PermissionDeniedError,
    QuartziteError,
    SchemaDriftError,
)

_CHECK_INS_MISSED = 3
_MOST_NAMED = 5
_DEGRADED_AFTER_A_FAILURE = timedelta(minutes=10)
_UNCLUSTERED: dict[str, tuple[HealthStatus, str]] = {
    "running": ("healthy", "but one that is not clustered is firing triggers"),
    "unknown": ("healthy", "but one that is not clustered may be running"),
    "stopped": ("unhealthy", "and due triggers are not being fired"),
}


class HealthChecker:
    def __init__(
        self,
        transactions: TransactionManager,
        registry: Registry,
        settings: Settings,
        required: Requirements,
    ) -> None:
        self._transactions, self._registry, self._settings = transactions, registry, settings
        if not isinstance(required, Mapping):
            raise ConfigurationError('require= maps jobs to windows, as in {"backup": "25h"}.')
        self._required = {
            job: rule if isinstance(rule, Requirement) else Requirement(rule)
            for job, rule in required.items()
        }
        self._first_checks: dict[Key, datetime] = {}

    def check_requirements(self) -> None:
        for error in self.unknown_requirements():
            raise error

    def unknown_requirements(self) -> Iterator[ConfigurationError]:
        known = self._registry.by_key
        for job in self._requirements().keys() - known.keys():
            if self._transactions.read(partial(find_job, key=job)) is None:
                hint = suggest(job.name, {key.name for key in known})
                yield ConfigurationError(f"require= names no job {job.name!r}. {hint}")

    def of_node(self, node: Node | None, standby: str, overdue: Duration | None) -> Health:
        checks = _check_node(node, self._settings, choose(standby, STATUSES, "health status"))
        return Health((*checks, *self._ask_store(overdue, _check_takeovers)))

    def of_cluster(self, node: str | None, overdue: Duration | None) -> Health:
        checks = self._ask_store(overdue, partial(_check_cluster, node=node))
        if HealthCheck("store", "healthy", "answers") in checks:
            with suppress(QuartziteError):  # The role may lack the right to our own tables.
                if self._transactions.store.has("additions"):
                    read = self._transactions.with_additions.read
                    checks += read(lambda tx: tuple(_check_members(tx, node)))
        return Health(checks)

    def _ask_store(
        self,
        overdue: Duration | None,
        first: Callable[[Transaction, Sequence[NodeInfo]], Iterable[HealthCheck]],
    ) -> tuple[HealthCheck, ...]:
        late = None if overdue is None else positive_duration(overdue, "overdue")
        required = self._requirements()

        def work(tx: Transaction) -> tuple[list[NodeInfo], tuple[HealthCheck, ...]]:
            oldest, nodes = listings.oldest_due(tx), listings.nodes(tx, tx.settings)
            return nodes, (
                *first(tx, nodes),
                HealthCheck("store", "healthy", "answers"),
                *([] if late is None else [_check_backlog(tx.now, oldest, late)]),
                *_check_stuck(tx),
                *_check_jobs(tx, required, self._first_checks),
            )

        try:
            nodes, checks = self._transactions.read(work, by_index=True)
            return (*checks, *self._check_manifests(nodes))
        except QuartziteError as error:
            return (HealthCheck("store", "unhealthy", str(error)),)

    def _check_manifests(self, nodes: Sequence[NodeInfo]) -> Iterator[HealthCheck]:
        """Only manifests can tell, and the tables of Quartz.NET or an earlier release lack them."""
        living = {node.id: str(node.version) for node in nodes if node.state != "failed"}
        if not living or not all(version.startswith("py-") for version in living.values()):
            return
        with suppress(SchemaDriftError, PermissionDeniedError):
            yield from self._transactions.with_additions.read(
                lambda tx: [*_check_unserved(tx, living)], by_index=True
            )
            if missing := self._transactions.store.missing_indexes():
                advice = 'Run "alembic upgrade head" or "quartzite db apply"'
                message = f"a backlog is slow without {_some(missing)}. {advice}"
                yield HealthCheck("indexes", "degraded", message)

    def _requirements(self) -> dict[Key, Requirement]:
        if self._required and self._settings.history is None:
            raise ConfigurationError(
                "require= reads each job's last success from the history. Remove history=False."
            )
        return {self._registry.key(job): rule for job, rule in self._required.items()}


def _ago(span: timedelta) -> str:
    return describe_duration(timedelta(seconds=max(1, round(span.total_seconds()))))


def _check_node(
    node: Node | None, settings: Settings, standby: HealthStatus
) -> Iterator[HealthCheck]:
    if node is None:
        yield HealthCheck("scheduler", "unhealthy", "not running")
        return
    if node.failure is not None:
        yield HealthCheck("scheduler", "unhealthy", f"cannot fire or record jobs. {node.failure}")
    elif node.state.active:
        yield HealthCheck("scheduler", "healthy", f"running as {node.state.node}")
    else:
        yield HealthCheck("scheduler", standby, "in standby")
    silence = timedelta(seconds=node.silent_for)
    late = silence > _CHECK_INS_MISSED * settings.check_in_interval
    yield HealthCheck("check-in", "degraded" if late else "healthy", f"last {_ago(silence)} ago")
    if hung := Counter(display_name(each.claimed.job) for each in node.state.in_flight.hung()):
        jobs = ", ".join(f"{job} ({count})" for job, count in sorted(hung.items()))
        advice = "The log shows where. Restarting the process ends them."
        yield HealthCheck("hung jobs", "degraded", f"running past their timeout: {jobs}. {advice}")


def _check_members(tx: Transaction, node: str | None) -> Iterator[HealthCheck]:
    """What the nodes tell of themselves, and what their peers have recorded."""
    stored = read_manifests(tx)
    living = {
        each.id: manifest if (manifest := stored.get(each.id)) is not None else Manifest({})
        for each in listings.nodes(tx, tx.settings)
        if node in (None, each.id) and each.state != "failed"
    }
    if idle := [name for name, manifest in living.items() if manifest.standby]:
        if len(idle) == len(living):
            yield HealthCheck("standby", "degraded", f"no job starts: {_some(idle)} in standby")
        else:
            yield HealthCheck("standby", "healthy", f"in standby: {_some(idle)}")
    if hung := [
        f"{display_name(run.job)} on {name}" for name in living for run in living[name].hung
    ]:
        message = f"running past their timeout: {_some(hung)}. Restarting the node ends them"
        yield HealthCheck("hung jobs", "degraded", message)
    since = tx.now - span_ticks(_DEGRADED_AFTER_A_FAILURE)
    if node is None and (failed := failed_nodes(tx, since)):
        names = [f"{each.id} ({counted(len(each.runs), 'run')} cut off)" for each in failed]
        lately = describe_duration(_DEGRADED_AFTER_A_FAILURE)
        yield HealthCheck(
            "failed nodes", "degraded", f"nodes that failed in the last {lately}: {_some(names)}"
        )


def _check_cluster(
    tx: Transaction, everyone: Sequence[NodeInfo], node: str | None
) -> Iterator[HealthCheck]:
    nodes = [each for each in everyone if node in (None, each.id)]
    living = [each for each in nodes if each.state != "failed"]
    if node is None and not everyone and sign_of_dotnet(tx, every_job=False):
        status, message = _UNCLUSTERED[status_of_unclustered(tx)]
        yield HealthCheck("scheduler", status, f"no Quartz.NET node checks in, {message}")
        return
    if not living:
        who = "no node is" if node is None else f"the node {node} is not"
        yield HealthCheck("scheduler", "unhealthy", f"{who} running as {tx.settings.name!r}")
        return
    yield HealthCheck("scheduler", "healthy", f"running on {', '.join(each.id for each in living)}")
    if late := [f"{each.id} ({_ago(each.silent_for)})" for each in nodes if each.state != "alive"]:
        yield HealthCheck("check-in", "degraded", f"overdue: {', '.join(late)}")
    else:
        yield HealthCheck("check-in", "healthy", "none is overdue")
    if node is None:
        yield from _check_takeovers(tx, everyone)


def _check_takeovers(tx: Transaction, nodes: Sequence[NodeInfo]) -> Iterator[HealthCheck]:
    """A live node has had a second check-in window in which to take these over."""
    window = timedelta(seconds=tx.settings.check_in_window)
    late = [
        f"{each.id} ({_ago(each.silent_for)})"
        for each in nodes
        if each.state == "failed" and each.silent_for > 2 * window + each.check_in_interval
    ]
    if late and any(each.state != "failed" for each in nodes):
        advice = "An open transaction may hold their rows. See the other nodes' logs"
        yield HealthCheck("takeover", "degraded", f"not yet taken over: {_some(late)}. {advice}")


def _check_backlog(now: int, oldest: tuple[int, Key] | None, overdue: timedelta) -> HealthCheck:
    if oldest is None:
        return HealthCheck("backlog", "healthy", "nothing is due")
    late, job = tick_span(now - oldest[0]), display_name(oldest[1])
    return HealthCheck(
        "backlog", STATUSES[min(2, late // overdue)], f"a trigger of {job} is {_ago(late)} late"
    )


def _some(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:_MOST_NAMED])) + " and more" * (len(names) > _MOST_NAMED)


def _named(keys: Sequence[Key]) -> str:
    return _some([*map(display_name, keys)])


def _overdue_from(tx: Transaction) -> int:
    """In a deploy, work waits a moment for the node that can run it. That is no fault."""
    return tx.now - span_ticks(tx.settings.misfire_threshold)


def _check_unserved(tx: Transaction, living: Collection[str]) -> Iterator[HealthCheck]:
    stored = read_manifests(tx)
    nodes = {node: manifest for node in living if (manifest := stored.get(node)) is not None}
    if len(nodes) < len(living):
        return  # A node of an earlier release may run anything.
    known = {code for manifest in nodes.values() for code in manifest}
    in_lines = stuck.due_in_lines(tx, _overdue_from(tx))
    codes = parking.code_names(tx, map(job_of, in_lines))
    unknown = {job for job, code in codes.items() if code not in known}
    unknown.update(stuck.unknown_jobs(tx, known, _overdue_from(tx), _MOST_NAMED + 1))
    if jobs := sorted(unknown):
        yield HealthCheck(
            "unknown jobs",
            "degraded",
            f"no live node has the code of {_named(jobs)}. Start one that has, or delete a job "
            "that is gone for good",
        )
    if queues := sorted(set(_unserved_queues(tx, nodes, known, in_lines))):
        yield HealthCheck(
            "queues",
            "degraded",
            f"no active node serves the due work in {_some(queues)}. Start one that does, or move "
            "the work to another queue",
        )


def _unserved_queues(
    tx: Transaction,
    nodes: Mapping[str, Manifest],
    known: Collection[str],
    in_lines: Sequence[AnyRow],
) -> Iterator[str]:
    # If every node is in standby, another check says so, and this one tells what else is amiss.
    active = {node: each for node, each in nodes.items() if not each.standby} or nodes
    if all(manifest.queues is None for manifest in active.values()):
        return
    heads = [*stuck.due_heads(tx, _overdue_from(tx)), *in_lines]
    codes = parking.code_names(tx, map(job_of, heads))
    for head in heads:
        queue, code, pin = head.py_queue, codes.get(job_of(head), ""), head.preferred_node
        job = display_name(job_of(head))
        if not any(serves_queue(manifest, queue) for manifest in active.values()):
            yield queue
        elif pin in nodes and not (pin in active and serves_queue(active[pin], queue)):
            yield f"{queue} (a trigger of {job} is pinned to the node {pin})"
        elif code in known and not any(serves(each, code, queue) for each in active.values()):
            yield f"{queue} (its nodes lack the code of {job})"


def _check_stuck(tx: Transaction) -> Iterator[HealthCheck]:
    if parked := parking.parked_jobs(tx, due_by=_overdue_from(tx)):
        jobs = [f"{each.triggers:,} of {display_name(each.job)} ({each.reason})" for each in parked]
        yield HealthCheck("unclaimed", "degraded", f"no node can run these triggers: {_some(jobs)}")
    if paused := stuck.exhausted_schedules(tx, _MOST_NAMED + 1):
        message = f"paused after a failure, until resumed: {_named(paused)}"
        yield HealthCheck("schedules", "degraded", message)


def _check_jobs(
    tx: Transaction, required: Mapping[Key, Requirement], first_checks: dict[Key, datetime]
) -> Iterator[HealthCheck]:
    """A job that never succeeded is timed from its first check, run or due time: the earliest."""
    now = instant(tx.now)
    for job, requirement in required.items():
        name, status = f"job {job.name}", reports.status_of(tx, job)
        if status is not None and status.last_success_time is not None:
            since = status.last_success_time
            message = f"last succeeded {_ago(now - since)} ago"
        elif status is None and find_job(tx, job) is None:
            yield HealthCheck(name, requirement.otherwise, f"{job} is not stored. Check its name.")
            continue
        else:
            first = status.first_fired_time if status else reports.first_due(tx, job)
            since = min(first_checks.setdefault(job, now), first or now)
            message = "has not succeeded yet"
        if now - since <= requirement.within:
            yield HealthCheck(name, "healthy", message)
        else:
            window = describe_duration(requirement.within)
            yield HealthCheck(name, requirement.otherwise, f"{message}; it must within {window}")
