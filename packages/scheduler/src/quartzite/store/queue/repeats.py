"""Notes for repeating a run: the options that it had, and the trigger that has repeated it.

The history's table is Quartz.NET's and has no column for these, so they are among the metrics.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from quartzite.jobs.firing import FinishedFiring
from quartzite.jobs.options import OPTIONS, Derived
from quartzite.model import job_data
from quartzite.model.errors import ConflictError
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock

REPEATED, OWN_OPTIONS = NOTES = "QUARTZITE_REPEATED", "QUARTZITE_OPTIONS"
_KEPT = [name for name, option in OPTIONS.items() if Derived.MANUAL in option.inherited_by]
_MAX_DATA_BYTES = 16 * 1024
_DATA_TOO_LARGE = "data_too_large"


class Repeat(NamedTuple):
    trigger: Key
    due: int


def noted_metrics(firing: FinishedFiring) -> str | None:
    """A run's metrics, with a note of the options in which it differed from its job."""
    claimed, metrics = firing.claimed, firing.metrics
    defaults = claimed.definition.trigger_defaults
    placement = claimed.queue, claimed.priority, claimed.execution_group, claimed.node
    if placement == defaults.placement and not job_data.users_part(claimed.trigger_data):
        return metrics
    note = options_note(defaults.own_options(placement, claimed.trigger_data, claimed.arguments))
    if note and metrics and metrics != "{}":
        return f"{metrics[:-1]},{note[1:]}"
    return note or metrics


def options_note(own: Mapping[str, Any]) -> str | None:
    """Metrics that hold nothing but the result of `JobDefaults.own_options`."""
    if not own:
        return None
    if "data" not in own:
        return _encode_cached(**own)
    if len(job_data.encode_data(own["data"]) or b"") > _MAX_DATA_BYTES:
        return _encode_cached(**{_DATA_TOO_LARGE: True})
    return _encode(**own)


def _encode(**own: Any) -> str:
    return json.dumps({OWN_OPTIONS: json.dumps(own)})


_encode_cached = lru_cache(1024)(_encode)


def noted_options(tx: Transaction, run_id: str) -> dict[str, Any]:
    """The options that a repeat of the run must be given. Without its data, it would be wrong."""
    if not tx.history:
        return {}
    rows = tx.fetch(tx.tables.execution_history, ENTRY, [(run_id,)], ("metrics",))
    metrics = job_data.data_or_nothing(rows[0].metrics if rows else None)
    noted = job_data.data_or_nothing(metrics.get(OWN_OPTIONS))
    if _DATA_TOO_LARGE in noted:
        raise ConflictError(
            "This run's data was too large to record, so it cannot be repeated. Enqueue the job "
            "anew with that data."
        )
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
