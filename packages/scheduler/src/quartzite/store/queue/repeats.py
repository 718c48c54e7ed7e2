"""Notes for repeating a run: the options that it had, and the trigger that has repeated it.

The history's table is Quartz.NET's and has no column for these, so they are among the metrics.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from quartzite.jobs.firing import FinishedFiring
from quartzite.model import job_data
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock

REPEATED, OPTIONS = NOTES = "QUARTZITE_REPEATED", "QUARTZITE_OPTIONS"
_KEPT = "queue", "priority", "execution_group", "data"


class Repeat(NamedTuple):
    trigger: Key
    due: int


def noted_metrics(firing: FinishedFiring) -> str | None:
    """A run's metrics, with a note of the options in which it differed from its job."""
    claimed, metrics = firing.claimed, firing.metrics
    defaults = claimed.definition.trigger_defaults
    placement = claimed.queue, claimed.priority, claimed.execution_group
    if placement == defaults.placement:
        return metrics
    note = options_note(defaults.own_options(placement, claimed.trigger_data, claimed.arguments))
    if note and metrics and metrics != "{}":
        return f"{metrics[:-1]},{note[1:]}"
    return note or metrics


def options_note(own: Mapping[str, Any]) -> str | None:
    """Metrics that hold nothing but the result of `JobDefaults.own_options`."""
    if not own:
        return None
    return _encode(**own) if "data" in own else _encode_cached(**own)


def _encode(**own: Any) -> str:
    return json.dumps({OPTIONS: json.dumps(own)})


_encode_cached = lru_cache(1024)(_encode)


def noted_options(tx: Transaction, run_id: str) -> dict[str, Any]:
    if not tx.history:
        return {}
    rows = tx.fetch(tx.tables.execution_history, ENTRY, [(run_id,)], ("metrics",))
    metrics = job_data.data_or_nothing(rows[0].metrics if rows else None)
    noted = job_data.data_or_nothing(metrics.get(OPTIONS))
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
