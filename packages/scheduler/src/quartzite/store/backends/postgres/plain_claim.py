"""Claiming plain one-offs in one statement, which leaves all the rest to the portable claim."""

import json
from functools import lru_cache
from typing import Any

from sqlalchemy import Text, TextClause, and_, bindparam, column, text

from quartzite.jobs.firing import ClaimedFiring
from quartzite.jobs.options import OPTIONS
from quartzite.model import job_data
from quartzite.model.clock import instant, span_ticks
from quartzite.model.events import TriggerEvent
from quartzite.model.keys import ALL_GROUPS, Key
from quartzite.schema import Tables
from quartzite.store.backends.postgres.batches import array_literal
from quartzite.store.backends.postgres.templates import Templates, embed, send
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.claim_records import Capacity, Claim
from quartzite.store.queue.due import (
    Claimant,
    DueFilter,
    Lane,
    Reach,
    Span,
    can_run,
    in_lane,
    next_time,
    not_excluded,
    read_parameters,
)
from quartzite.store.queue.lanes import MOST_PRIORITIES

LANE_PARTS = {
    "waiting": "sched_name = CAST(:sched_name AS text) AND trigger_state = 'WAITING'",
    "backwards": "ORDER BY py_queue DESC, py_recurring DESC, priority LIMIT 1",
    "most": str(MOST_PRIORITIES),
}

_read_json = json.JSONDecoder().raw_decode
_DEFAULTS = {each.column: each.stored_default for each in OPTIONS.values() if each.steers_claims}
_JUDGED_BY = (
    *("sched_name", "trigger_name", "trigger_group", "job_name", "job_group", "trigger_type"),
    *("end_time", "prev_fire_time", "misfire_orig_fire_time", "next_fire_time", "priority"),
    *("execution_group", "job_data", "py_line", *map(str, _DEFAULTS)),
)
_NO_OPTIONS = " AND ".join(
    f"{name} IS NULL" if default is None else f"coalesce({name} = '{default}', true)"
    for name, default in _DEFAULTS.items()
)


def _largest_data(capacity: Capacity) -> int:
    """With no more bytes than this in each trigger and each job, a full claim keeps to its room."""
    return capacity.room // (2 * capacity.total or 1)


def was_plain(claim: Claim, capacity: Capacity) -> bool:
    """Every trigger that a portable claim moved looks like one that the statement would take."""
    firings, small = claim.firings, _largest_data(capacity)
    return 0 < len(firings) == claim.moved and all(
        firing.size <= small and _looks_plain(firing) for firing in firings
    )


def _looks_plain(firing: ClaimedFiring) -> bool:
    first_run = firing.previous is None and firing.scheduled == firing.due
    bound = firing.holds_others or firing.node or firing.timelines
    return first_run and firing.durable and not bound


def _object(text: str | None) -> dict[str, Any]:
    """Parse a JSON object three times as fast as `loads`. Whitespace around it is an error."""
    if not text:
        return {}
    value, end = _read_json(text)
    if end < len(text) or not isinstance(value, dict):
        raise ValueError(text)
    return value


def claim_plain(
    tx: Transaction,
    claimant: Claimant,
    capacity: Capacity,
    lane: Lane,
    span: Span,
    likely: Key | None,
) -> tuple[Claim, bool, bool]:
    """Claim due triggers up to the first that is not plain.

    Also tells whether all that it judged were plain, and whether there is a backlog. If more
    is due in all the lanes than the node can take, it takes none, since the lanes must decide.
    The search does not look up whether the node has the code of the job that is `likely`.
    """
    settings, most, whole = tx.settings, capacity.total, lane.reach == "all"
    limited, where = bool(settings.limits), claimant.filter(tx)
    parameters = {
        **{f"due_{name}": value for name, value in read_parameters(where, lane, span).items()},
        **span._asdict(),
        "due_likely_name": likely.name if likely else "",
        "due_likely_group": likely.group if likely else "",
        "queues": where.queues and array_literal(sorted(where.queues)),
        "later_node": claimant.node,
        "later_floor": span.floor,
        "later_now": tx.now,
        "sched_name": tx.scheduler,
        "node": claimant.node,
        "now": tx.now,
        "late": tx.now - span_ticks(settings.misfire_threshold),
        "most": most,
        "limit": most + whole,
        "free": capacity.free,
        # psycopg types a number by its size, and each type would have a plan of its own.
        "small": str(_largest_data(capacity)),
        "stem": claimant.new_id(),
        "any_group": not limited,
        "no_group": not limited
        or not (settings.limit_trigger_groups or settings.limits.limit_for(None)),
    }
    recovers = tuple((name, job.recover) for name, job in claimant.code.items() if job.concurrent)
    statement = _statement(tx.tables, where, lane.reach, recovers, tx.history)
    summary, *rows = send(tx, statement, parameters)
    seen, next_due, writer, fired_rows, job_rows = json.loads(summary[-1])
    jobs = {
        (name, group): (Key(name, group), claimant.code[code], data and bytes.fromhex(data))
        for name, group, code, data in job_rows or ()
    }
    firings, unreadable, late = list[ClaimedFiring](), list[ClaimedFiring](), parameters["late"]
    for (
        id_,
        name,
        group,
        job_name,
        job_group,
        due,
        start,
        stored,
        limited_as,
        priority,
        queue,
        row,
    ), fired_row in zip(rows, (fired_rows or "").split(), strict=True):
        job, definition, data = jobs[job_name, job_group]
        trigger, taken = Key(name, group), firings
        try:
            own = _object(stored and str(stored, "utf-8"))
            arguments = _object(own.get(job_data.INPUT))
        except (ValueError, TypeError, RecursionError):
            own, arguments, taken = {}, {}, unreadable
        if not definition.parameters.signature.fits(arguments):
            taken = unreadable
        # Arguments by position are twice as fast, and this runs for every job.
        taken.append(
            ClaimedFiring(
                id_, definition, job, trigger, arguments, own, data,
                due, due, due, start, limited_as, definition.recover, row, fired_row, writer,
                len(stored or b"") + len(data or b""), priority, queue,
            )
        )  # fmt: skip
        if due < late and taken is firings:
            tx.events.append(TriggerEvent("misfired", trigger, job, instant(due)))
    backlog = seen > most or not whole
    claim = Claim(
        now=tx.now,
        firings=firings,
        unreadable=unreadable,
        moved=len(rows),
        more=backlog or seen > len(rows),
        next_due=next_due,
    )
    return claim, seen > most or seen == len(rows), backlog


@lru_cache(128)
def _statement(
    tables: Tables,
    where: DueFilter,
    reach: Reach,
    recovers: tuple[tuple[str, bool], ...],
    history: bool,
) -> TextClause:
    t, fill = tables.triggers.c, Templates(tables).fill
    address = column("tableoid", Text), column("ctid", Text)
    likely = and_(
        *(t[f"job_{part}"] == bindparam(f"likely_{part}", "") for part in ("name", "group"))
    )
    due = in_lane(where, reach, *address, *(t[name] for name in _JUDGED_BY))
    due = due.where(can_run(where, known=likely), *not_excluded(where))
    # Also one that is due, if another transaction's lock made the claim pass over it.
    later = next_time(where).where(text("ctid NOT IN (SELECT ctid FROM due)"))
    values: dict[str, Any] = {"recovers": json.dumps(dict(recovers))}
    whole, lanes = reach == "all", fill("lanes", **LANE_PARTS)
    rivals = fill("unless_rivalled", lanes=lanes, **LANE_PARTS)
    sql = fill(
        "claim",
        due=embed(due, "due", values),
        later=embed(later, "later", values) if whole else "SELECT CAST(NULL AS bigint)",
        order="ORDER BY priority DESC, next_fire_time, trigger_name" if whole else "",
        unless_rivalled="" if whole else rivals,
        no_options=_NO_OPTIONS,
        all_groups=ALL_GROUPS,
        record=fill("record_misfires") if history else "",
    )
    return text(sql).bindparams(**values)
