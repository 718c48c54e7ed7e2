"""Notes for repeating a run: the options that it had, and the trigger that has repeated it.

The history's table is Quartz.NET's and has no column for these, so they are among the metrics.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from quartzite.jobs.defaults import JobDefaults
from quartzite.jobs.firing import FinishedFiring
from quartzite.jobs.options import OPTIONS, Derived
from quartzite.model import job_data
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock

REPEATED, OWN_OPTIONS = "QUARTZITE_REPEATED", "QUARTZITE_OPTIONS"
COPIED_MARKS = (job_data.DISPLACED, job_data.STANDS_FOR)
"""Those of a run's data that lead to its job's other attempts."""
NOTES = (REPEATED, OWN_OPTIONS, *COPIED_MARKS)
_KEPT = [name for name, option in OPTIONS.items() if Derived.MANUAL in option.inherited_by]
MAX_RECORDED_BYTES = 16 * 1024
"""Of a run's arguments, and of its trigger's data."""


class Repeat(NamedTuple):
    trigger: Key
    due: int


def noted_metrics(tx: Transaction, firing: FinishedFiring) -> str | None:
    """A run's metrics, with a note of the options in which it differed from its job."""
    claimed, metrics = firing.claimed, firing.metrics
    defaults, data = claimed.definition.trigger_defaults, claimed.trigger_data
    placement = claimed.queue, claimed.priority, claimed.execution_group, claimed.node
    if placement == defaults.placement and not job_data.has_users_part(data):
        return metrics
    note = options_note(tx, defaults, defaults.own_options(placement, data, claimed.arguments))
    if note and metrics and metrics != "{}":
        return f"{metrics[:-1]},{note[1:]}"
    return note or metrics


def options_note(tx: Transaction, defaults: JobDefaults, own: Mapping[str, Any]) -> str | None:
    """Metrics that hold nothing but the result of `defaults.own_options`."""
    if "data" not in own:
        return _encode_cached(**own) if own else None
    if _may_record(tx, defaults, own["data"]):
        return _encode(**own)
    return _encode_cached(**{**own, "data": None})


def _may_record(tx: Transaction, defaults: JobDefaults, data: Mapping[str, Any]) -> bool:
    """Data is as private as arguments are, unless it only names the execution group."""
    history = tx.settings.history
    wanted = (history and history.record_arguments) or data.keys() <= {*defaults.template_fields}
    return bool(wanted) and len(job_data.encode_data(data) or b"") <= MAX_RECORDED_BYTES


def _encode(**own: Any) -> str:
    return json.dumps({OWN_OPTIONS: json.dumps(own)})


_encode_cached = lru_cache(1024)(_encode)


def noted_options(tx: Transaction, run_id: str) -> dict[str, Any]:
    """The options that a repeat of the run must be given. Data that was not recorded is None."""
    if not tx.history:
        return {}
    rows = tx.fetch(tx.tables.execution_history, ENTRY, [(run_id,)], ("metrics",))
    metrics = job_data.data_or_nothing(rows[0].metrics if rows else None)
    noted = job_data.data_or_nothing(metrics.get(OWN_OPTIONS))
    return {name: noted[name] for name in _KEPT if name in noted}


def note_repeats(tx: Transaction, triggers: Mapping[str, Key], due: int) -> None:
    """`triggers` holds the new triggers, by the id of the run that each repeats."""
    if not tx.history:
        return
    table, ids, rows = tx.tables.execution_history, [(id_,) for id_ in triggers], []
    for id_, metrics in tx.fetch(table, ENTRY, ids, (*ENTRY, "metrics"), RowLock.UPDATE):
        note = {REPEATED: json.dumps([*triggers[id_], due])}
        rows.append(
            {"entry_id": id_, "metrics": json.dumps(job_data.data_or_nothing(metrics) | note)}
        )
    tx.update(table, ENTRY, rows)


def repeat_of(metrics: Any) -> Repeat | None:
    try:
        name, group, due = json.loads(job_data.data_or_nothing(metrics)[REPEATED])
        return Repeat(Key(str(name), str(group)), int(due))
    except (KeyError, TypeError, ValueError):
        return None
