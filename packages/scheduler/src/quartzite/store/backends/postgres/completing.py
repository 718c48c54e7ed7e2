"""Completing plain one-offs that succeeded in one statement, which commits by itself.

It leaves alone what has changed since the claim, for the portable completion to judge.
"""

import json
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter

from sqlalchemy import TextClause, text

from quartzite.jobs.firing import FinishedFiring
from quartzite.model import job_data
from quartzite.model.codes import RESULTS, Ending
from quartzite.model.errors import StoreError, is_refusal
from quartzite.schema import Tables
from quartzite.store.backends.postgres import driver
from quartzite.store.backends.postgres.batches import array_literal
from quartzite.store.backends.postgres.templates import Templates
from quartzite.store.db.batches import JOB
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.history import fit_message, run_rows
from quartzite.store.queue.repeats import noted_metrics
from quartzite.store.queue.statuses import EARLIEST, LATEST, TOTALS, status_of
from quartzite_core.util.iterables import group_by

_SUCCESS = Ending.SUCCESS
_started, _job = attrgetter("started"), attrgetter("claimed.job")
_NO_REPORTS = dict.fromkeys(("results", "summaries", "metrics", "logs"), "{}")


def complete_plain(
    transactions: TransactionManager, node: str, firings: Sequence[FinishedFiring]
) -> tuple[Sequence[FinishedFiring], Sequence[FinishedFiring]]:
    """Returns the firings that are complete, and the rest."""
    history = transactions.settings.history
    done = [] if history and history.record_arguments else _only_ending(firings)
    try:
        while done:
            work = partial(_send, node, done)
            if (fewer := transactions.write(work, single_statement=True, idempotent=True)) is None:
                break
            done = fewer
    except StoreError as error:
        if not is_refusal(error):
            raise
        done = []
    if len(done) == len(firings):
        return done, []
    gone = set(done)
    return done, [each for each in firings if each not in gone]


def _only_ending(firings: Sequence[FinishedFiring]) -> list[FinishedFiring]:
    """Those that the claim's statement took, and that have left nothing to keep or settle."""
    return [
        each
        for each in firings
        if each.claimed.trigger_address
        and each.ending is _SUCCESS
        and each.result in ("succeeded", "skipped")
        and each.changed_job_data is None
        and not (each.unschedule or each.keeps_row)
        and job_data.AWAITED not in each.claimed.trigger_data
        and job_data.RESULT not in each.claimed.trigger_data
        and each.value is None
        and job_data.MANUAL not in each.claimed.trigger_data
    ]


def _send(node: str, firings: list[FinishedFiring], tx: Transaction) -> list[FinishedFiring] | None:
    """None if all are complete. Otherwise none is, and these are the ones to send again."""
    claimed = [each.claimed for each in firings]
    values = {
        "count": len(firings),
        "ids": json.dumps([each.id for each in claimed]),
        "triggers": array_literal([each.trigger_address for each in claimed]),
        "fired": array_literal([each.fired_address for each in claimed]),
        "writers": array_literal([each.writer for each in claimed]),
        "started": array_literal([each.started for each in firings]),
        "run_times": array_literal([each.run_time for each in firings]),
        **(_reports(tx, firings) if tx.history else _NO_REPORTS),
        "statuses": _statuses(tx, node, firings) if tx.history else None,
    }
    [(some,)] = driver.read(tx.connection, _statement(tx.tables, tx.history), values)
    return None if some is None else [firings[number - 1] for number in json.loads(some)]


def _statuses(tx: Transaction, node: str, firings: list[FinishedFiring]) -> str:
    """Of runs that all succeeded, only the number, the first and the last make a difference.

    The jobs come in the order in which every completion locks their rows.
    """
    statuses = []
    for job, runs in sorted(group_by(sorted(firings, key=_started), _job).items()):
        status = status_of(tx, job, run_rows(tx, node, runs[-1:], ()))
        status |= {"sched_name": tx.scheduler, EARLIEST: runs[0].started, "run_count": len(runs)}
        statuses.append(status)
    return json.dumps(statuses, ensure_ascii=False)


def _reports(tx: Transaction, firings: list[FinishedFiring]) -> dict[str, str]:
    metrics = [noted_metrics(tx, each) for each in firings]
    if not (any(metrics) or [x for x in firings if x.summary or x.log or x.result != "succeeded"]):
        return _NO_REPORTS
    return {
        "results": array_literal([RESULTS.index(each.result) for each in firings]),
        "summaries": array_literal([fit_message(tx, "summary", each.summary) for each in firings]),
        "metrics": array_literal(metrics),
        "logs": array_literal([each.log for each in firings]),
    }


@lru_cache(64)
def _statement(tables: Tables, history: bool) -> TextClause:
    merged = {name: f"stored.{name} + excluded.{name}" for name in TOTALS}
    merged[EARLIEST] = f"least(stored.{EARLIEST}, excluded.{EARLIEST})"
    for time, others in LATEST.items():
        older = f"coalesce(excluded.{time}, 0) < stored.{time}"
        for name in (time, *others):
            merged[name] = f"CASE WHEN {older} THEN stored.{name} ELSE excluded.{name} END"
    fill, columns = Templates(tables).fill, ", ".join(["sched_name", *JOB, *merged])
    setting = ", ".join(f"{name} = {value}" for name, value in merged.items())
    record = fill("record_runs", columns=columns, merged=setting) if history else ""
    return text(fill("complete", record=record))
