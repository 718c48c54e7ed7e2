"""Which waiting triggers a node may take, and the queries that find the due ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Integer,
    String,
    Table,
    and_,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    or_,
    select,
)

from quartzite.jobs.definition import JobDefinition
from quartzite.model.clock import LAST_TICK
from quartzite.model.codes import ANY_NODE, DEFAULT_PRIORITY, WAITING
from quartzite.model.keys import Key
from quartzite.model.lines import Line
from quartzite.rules import GroupLimits
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow, AnySelect
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock, Runtime
from quartzite_core.util.iterables import group_by

NO_GROUP = "_"
PLACE_COLUMNS = (*TRIGGER, *JOB, "execution_group", "py_queue", "priority", "next_fire_time")
"""What tells a trigger's lines, and its place in them."""
place_of = attrgetter(*PLACE_COLUMNS)
_BYTES_READ_AT_ONCE = 2**23

Reach = Literal["all", "lane", "and_higher"]
"""What a query reads: all that is due, one lane, or one lane with those of higher priorities."""


class Lane(NamedTuple):
    """The waiting triggers that are alike in all but their time."""

    queue: str
    recurring: int
    priority: int
    reach: Reach = "lane"

    @property
    def parameters(self) -> dict[str, Any]:
        return {"queue": self.queue, "recurring": self.recurring, "lane_priority": self.priority}


ALL_LANES = Lane("", 0, 0, "all")


class Span(NamedTuple):
    """The fire times that a claim looks at, both ends included."""

    floor: int
    horizon: int


class LineBacklog(NamedTuple):
    """The triggers that go from one lane to a line."""

    line: Line
    lane: Lane


@dataclass(frozen=True)
class Exclusions:
    """What a claim has judged and left. Later ones leave it out, to reach what is behind it."""

    jobs: frozenset[Key] = frozenset()
    triggers: frozenset[Key] = frozenset()
    stalled: frozenset[Line] = frozenset()
    """Lines whose next trigger another transaction holds."""
    flooded: frozenset[LineBacklog] = frozenset()
    """These are left in the lanes, as are their lines' lower priorities. The heads are taken."""

    def __bool__(self) -> bool:
        return bool(self.jobs or self.triggers or self.stalled or self.flooded)

    def __or__(self, other: "Exclusions") -> "Exclusions":
        return Exclusions(
            self.jobs | other.jobs,
            self.triggers | other.triggers,
            self.stalled | other.stalled,
            self.flooded | other.flooded,
        )


@dataclass(frozen=True)
class DueFilter:
    """All that the queries for due triggers depend on, so that each is built once."""

    runtime: Runtime
    triggers: Table
    jobs: Table
    nodes: Table
    scheduler: str
    node: str = field(compare=False)
    """It is a parameter of the queries, so nodes that are otherwise alike share them."""
    code: tuple[str, ...]
    queues: frozenset[str] | None
    limits: GroupLimits
    limit_trigger_groups: bool
    exclusions: Exclusions

    def in_state(self, state: str) -> ColumnElement[bool]:
        """The state is a literal, or a prepared statement could not use a partial index."""
        t = self.triggers.c
        ours = self.runtime.equals_exactly(t.sched_name, self.scheduler)
        return and_(ours, t.trigger_state == literal_column(f"'{state}'", String))


@dataclass(frozen=True)
class Claimant:
    """The node that claims, and what it can run."""

    node: str
    code: Mapping[str, JobDefinition]
    """The jobs whose code it has, by class name."""
    new_id: Callable[[], str]
    exclusions: Exclusions = field(default_factory=Exclusions)

    def excluding(self, exclusions: Exclusions) -> "Claimant":
        return replace(self, exclusions=self.exclusions | exclusions) if exclusions else self

    def filter(self, tx: Transaction) -> DueFilter:
        tables, settings = tx.tables, tx.settings
        return DueFilter(
            tx.store.runtime,
            tables.triggers,
            tables.job_details,
            tables.scheduler_state,
            tx.scheduler,
            self.node,
            tuple(self.code),
            settings.queues,
            settings.limits,
            settings.limit_trigger_groups,
            self.exclusions,
        )


def limited_group(table: Table, limit_trigger_groups: bool) -> ColumnElement[Any]:
    """The name under which a trigger, or a firing, counts against the limits."""
    otherwise = table.c.trigger_group if limit_trigger_groups else literal_column(f"'{NO_GROUP}'")
    return func.coalesce(table.c.execution_group, otherwise)


def execution_group_of(tx: Transaction, row: AnyRow) -> str | None:
    """The execution group that a row counts against, if any."""
    stand_in = row.trigger_group if tx.settings.limit_trigger_groups else None
    return row.execution_group or stand_in


def can_run(where: DueFilter, known: ColumnElement[bool] | None = None) -> ColumnElement[bool]:
    """The node has the trigger's code and serves its queue, and no pin or limit forbids it.

    Where `known` holds, the code is not looked up.
    """
    t, jobs, nodes = where.triggers.c, where.jobs.c, where.nodes.c
    runtime, among = where.runtime, where.runtime.is_in
    # A scalar subquery, because a join could be planned from the jobs' side and then sorted.
    # The list is inside it, because Firebird repeats the left side of IN for each value.
    code = select(jobs.job_class_name).where(
        *(jobs.sched_name == t.sched_name, jobs.job_name == t.job_name),
        *(jobs.job_group == t.job_group, among(jobs.job_class_name, where.code)),
    )
    pinned_node_lives = exists().where(
        nodes.sched_name == t.sched_name,
        runtime.equals_exactly(nodes.instance_name, t.preferred_node),
    )
    pin = runtime.exact_text(t.preferred_node)
    has_code = code.scalar_subquery().is_not(None)
    conditions = [
        has_code if known is None else or_(known, has_code),
        or_(
            t.preferred_node.is_(None),
            pin == ANY_NODE,
            pin == bindparam("node", "", pin.type),
            ~pinned_node_lives,
        ),
    ]
    if where.queues is not None:  # The function keeps a planner from choosing an index by this.
        conditions.insert(0, among(func.coalesce(t.py_queue, t.py_queue), sorted(where.queues)))
    group = limited_group(where.triggers, where.limit_trigger_groups)
    if (forbidden := _forbidden(runtime, group, where.limits)) is not None:
        conditions.append(forbidden == 0)
    return and_(*conditions)


def not_excluded(where: DueFilter) -> list[ColumnElement[bool]]:
    t, among, exclusions = where.triggers.c, where.runtime.is_in, where.exclusions
    conditions = [
        ~and_(among(of_group, [group]), among(name, sorted(k.name for k in keys if k[1] == group)))
        for keys, name, of_group in (
            (exclusions.jobs, t.job_name, t.job_group),
            (exclusions.triggers, t.trigger_name, t.trigger_group),
        )
        for group in {key.group for key in keys}
    ]
    conditions += [~each for each in _bound_for(where, exclusions.stalled)]
    for priority, backlogs in group_by(exclusions.flooded, attrgetter("lane.priority")).items():
        no_higher = func.coalesce(t.priority, literal_column(str(DEFAULT_PRIORITY))) <= priority
        lines = [backlog.line for backlog in backlogs]
        conditions += [~and_(each, no_higher) for each in _bound_for(where, lines)]
    return conditions


def _bound_for(where: DueFilter, lines: Iterable[Line]) -> Iterator[ColumnElement[bool]]:
    """Conditions of which one holds for any trigger that needs a place in one of these lines."""
    t, among = where.triggers.c, where.runtime.is_in
    limited_as = where.runtime.exact_text(limited_group(where.triggers, where.limit_trigger_groups))
    for job, alike in group_by(lines, attrgetter("job")).items():
        of_job = [among(t.job_name, [job.name]), among(t.job_group, [job.group])] if job else []
        yield and_(*of_job, among(limited_as, sorted(line.group or NO_GROUP for line in alike)))


def _ticks(name: str) -> ColumnElement[int]:
    return bindparam(name, LAST_TICK, BigInteger)


def in_lane(where: DueFilter, reach: Reach, *columns: Any) -> AnySelect:
    """Waiting triggers within a span, in the order of the index that serves the reach."""
    t = where.triggers.c
    query = select(*columns).where(
        where.in_state(WAITING),
        t.next_fire_time.between(_ticks("floor"), _ticks("horizon")),
    )
    if reach == "all":
        return query.order_by(t.next_fire_time)
    priority = bindparam("lane_priority", 0, Integer)
    query = query.where(
        t.py_queue == bindparam("queue", ""), t.py_recurring == bindparam("recurring", 0)
    )
    if reach == "lane":
        query = query.where(t.priority == priority)
    else:
        query = query.where(t.priority >= priority).order_by(t.priority.desc())
    return query.order_by(t.next_fire_time, t.trigger_name)


def claimable(where: DueFilter, reach: Reach, *columns: Any) -> AnySelect:
    return in_lane(where, reach, *columns).where(can_run(where), *not_excluded(where))


def read_parameters(where: DueFilter, lane: Lane, span: Span) -> dict[str, Any]:
    return {"node": where.node, **lane.parameters, **span._asdict()}


@lru_cache(128)
def _due_query(where: DueFilter, reach: Reach) -> AnySelect:
    t, length = where.triggers.c, where.runtime.byte_length
    return claimable(
        where,
        reach,
        *(column for column in t if column is not t.job_data),
        case((length(t.job_data) <= bindparam("small"), t.job_data)).label("job_data"),
        length(t.job_data).label("data_size"),
    )


def lock_due(
    tx: Transaction, where: DueFilter, lane: Lane, span: Span, most: int
) -> Sequence[AnyRow]:
    """Large data is left unread, until it is known to be needed. `data_size` tells of it."""
    values = read_parameters(where, lane, span) | {"small": _BYTES_READ_AT_ONCE // most}
    return tx.rows(_due_query(where, lane.reach), RowLock.SKIP_LOCKED, most=most, parameters=values)


@lru_cache(128)
def _glance_query(where: DueFilter, reach: Reach) -> AnySelect:
    return claimable(where, reach, *(where.triggers.c[name] for name in PLACE_COLUMNS))


def glance_at_due(
    tx: Transaction, where: DueFilter, lane: Lane, span: Span, most: int
) -> Sequence[AnyRow]:
    """What `lock_due` would find if no row were locked."""
    query, values = _glance_query(where, lane.reach), read_parameters(where, lane, span)
    return tx.rows(query, RowLock.READ_PAST, most=most, parameters=values)


def next_time(where: DueFilter) -> AnySelect:
    """The node's triggers from `floor` on. Past `now`, any will do, so that none is read past."""
    time = where.triggers.c.next_fire_time
    ours = and_(*not_excluded(where), can_run(where))  # Inside OR, the cheaper must come first.
    return in_lane(where, "all", time).where(or_(time > _ticks("now"), ours))


@lru_cache(64)
def _next_query(where: DueFilter) -> AnySelect:
    return where.runtime.lock_rows(next_time(where).limit(1), RowLock.READ_PAST)


def next_due(tx: Transaction, claimant: Claimant, floor: int, *, exact: bool = False) -> int | None:
    """Unless it is `exact`, a time that is yet to come may be that of another node's trigger."""
    values = {"node": claimant.node, "floor": floor, "now": LAST_TICK if exact else tx.now}
    ticks = tx.connection.scalar(_next_query(claimant.filter(tx)), values)
    return None if ticks is None else int(ticks)


def _forbidden(
    runtime: Runtime, group: ColumnElement[Any], limits: GroupLimits
) -> ColumnElement[int] | None:
    """An expression that is 1 for an execution group whose limit is zero, by name or prefix."""
    zero = {name: limit.limit == 0 for name, limit in limits.as_dict().items()}
    if not any(zero.values()):
        return None
    exact = runtime.exact_text(group)
    branches = [(exact == NO_GROUP, int(zero.get(NO_GROUP, False)))]
    for name in sorted(zero, key=lambda name: (name.endswith("*"), -len(name))):
        prefix = name.removesuffix("*")
        matches = exact == name if prefix == name else runtime.starts_with(group, prefix)
        branches.append((matches, int(zero[name])))
    return case(*branches, else_=0)
