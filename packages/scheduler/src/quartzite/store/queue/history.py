"""Recording runs, misfires and each job's status."""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any

from quartzite.jobs.firing import FinishedFiring
from quartzite.model import job_data
from quartzite.model.codes import MISFIRE_REASONS, RESULTS, MisfireReason, Result
from quartzite.model.events import TriggerEvent
from quartzite.model.keys import Key
from quartzite.rules import from_ticks
from quartzite.store.db.batches import ENTRY, JOB, AnyRow
from quartzite.store.db.rows import job_columns, job_of, key_columns, key_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.repeats import MAX_RECORDED_BYTES, noted_metrics
from quartzite.store.queue.statuses import MAX_MESSAGE, add_to_statuses
from quartzite_core.util.iterables import group_by

RunRow = dict[str, Any]

_HANDED_OVER = "Stopped because its node was shutting down, or had lost touch with the database."
_CUT_OFF = "Cut off: its node crashed or lost the database."
_RESULT_CODES = {result: code for code, result in enumerate(RESULTS)}


class MisfireLog:
    """Occurrences that did not fire on time, for the history and the listeners."""

    def __init__(self, tx: Transaction, node: str, new_id: Callable[[], str]) -> None:
        self._tx, self._node, self._new_id = tx, node, new_id
        self._rows: list[dict[str, Any]] = []

    def add(self, reason: MisfireReason, trigger: Key, job: Key, scheduled: int) -> None:
        if reason != "vetoed":
            self._tx.events.append(
                TriggerEvent(
                    "misfired" if reason == "missed" else "skipped",
                    trigger,
                    job,
                    from_ticks(scheduled),
                )
            )
        self._rows.append(
            {
                "entry_id": self._new_id(),
                "instance_name": self._node,
                **key_columns(trigger),
                **job_columns(job),
                "misfire_time": self._tx.now,
                "sched_time": scheduled,
                "reason": MISFIRE_REASONS.index(reason),
            }
        )

    def write(self) -> None:
        if self._tx.history:
            self._tx.insert(self._tx.tables.misfire_history, self._rows)


def record_runs(tx: Transaction, runs: Sequence[RunRow]) -> None:
    """A run that was cut off and runs again is left out of its job's status."""
    tx.insert(tx.tables.execution_history, runs)
    counted = [
        run for run in runs if not (run["retry_scheduled"] and was_cut_off(run["error_message"]))
    ]
    counted.sort(key=itemgetter("fired_time"))
    by_job = group_by(counted, itemgetter(*JOB))
    add_to_statuses(tx, {Key(*job): some for job, some in by_job.items()})


def already_recorded(tx: Transaction, ids: Collection[str]) -> set[str]:
    """Which of these runs the history has. A row that only says "cut off" is deleted instead."""
    table, keys = tx.tables.execution_history, [(id_,) for id_ in ids]
    rows = tx.fetch(table, ENTRY, keys, (*ENTRY, "error_message"))
    tx.delete(table, ENTRY, [(row.entry_id,) for row in rows if was_cut_off(row.error_message)])
    return {row.entry_id for row in rows if not was_cut_off(row.error_message)}


def was_cut_off(error: str | None) -> bool:
    return error is not None and error.startswith(_CUT_OFF)


def run_rows(
    tx: Transaction, node: str, firings: Sequence[FinishedFiring], run_again: Collection[str]
) -> list[RunRow]:
    rows = []
    with_input = tx.settings.history is not None and tx.settings.history.record_arguments
    for firing in firings:
        claimed, result = firing.claimed, firing.result
        summary = (firing.summary or _HANDED_OVER) if firing.handed_over else firing.summary
        row = {
            "entry_id": claimed.id,
            "instance_name": node,
            "job_name": claimed.job.name,
            "job_group": claimed.job.group,
            "trigger_name": claimed.trigger.name,
            "trigger_group": claimed.trigger.group,
            "fired_time": firing.started,
            "run_time": firing.run_time,
            "succeeded": result in ("succeeded", "skipped"),
            "error_message": fit_message(tx, "error_message", firing.error),
            "retry_attempt": claimed.attempt,
            "retry_scheduled": claimed.id in run_again,
            "result": _RESULT_CODES[result],
            "summary": fit_message(tx, "summary", summary),
            "execution_log": firing.log,
            "metrics": noted_metrics(tx, firing),
            "fire_instance_id": claimed.id,
            "manual": job_data.MANUAL in claimed.trigger_data,
            "job_input_too_large": False,
        }
        rows.append(row | _input_columns(tx, claimed.trigger_data) if with_input else row)
    return rows


def fit_message(tx: Transaction, column: str, text: str | None) -> str | None:
    return tx.fit(text, "execution_history", column, MAX_MESSAGE) if text else None


def cut_off_row(
    tx: Transaction,
    fired: AnyRow,
    data: bytes | None,
    what_follows: str,
    *,
    result: Result = "failed",
    runs_again: bool = False,
    knows_data: bool = True,
) -> RunRow:
    """The record of a run whose node never said how it ended, or whether it began."""
    return {
        "entry_id": fired.entry_id,
        "instance_name": fired.instance_name,
        **job_columns(job_of(fired)),
        **key_columns(key_of(fired)),
        "fired_time": fired.fired_time,
        "run_time": 0,
        "succeeded": False,
        "error_message": f"{_CUT_OFF} {what_follows}",
        "retry_attempt": 0,
        "retry_scheduled": runs_again,
        "result": _RESULT_CODES[result],
        "summary": None,
        "metrics": None,
        "fire_instance_id": fired.entry_id,
        **_input_columns(tx, job_data.data_or_nothing(data)),
        **({} if knows_data else {"job_input": None}),
    }


def _input_columns(tx: Transaction, data: Mapping[str, Any]) -> dict[str, Any]:
    history = tx.settings.history
    arguments = data.get(job_data.INPUT, "{}") if history and history.record_arguments else None
    too_large = arguments is not None and len(arguments.encode()) > MAX_RECORDED_BYTES
    return {
        "manual": job_data.MANUAL in data,
        "job_input": None if too_large else arguments,
        "job_input_too_large": too_large,
    }
