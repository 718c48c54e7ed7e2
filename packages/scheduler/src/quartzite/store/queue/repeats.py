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
_KEPT = "queue", "priority", "execution_group", "own_group"


class Repeat(NamedTuple):
    trigger: Key
    due: int


def noted_metrics(firing: FinishedFiring) -> str | None:
    """A run's metrics, with its queue, priority and group unless those are simply its job's."""
    claimed, metrics = firing.claimed, firing.metrics
    placement = claimed.queue, claimed.priority, claimed.execution_group
    usual = claimed.definition.placement_of(claimed.arguments)
    if placement == usual:
        return metrics
    note = options_note(*placement, own_group=placement[2] != usual[2])
    return f"{metrics[:-1]},{note[1:]}" if metrics and metrics != "{}" else note


@lru_cache(1024)
def options_note(queue: str, priority: int, group: str | None, *, own_group: bool = False) -> str:
    """With `own_group`, the group is known not to be the one that the job gives such a call."""
    return json.dumps({OPTIONS: json.dumps([queue, priority, group, own_group])})


def noted_options(tx: Transaction, run_id: str) -> dict[str, Any]:
    rows = tx.fetch(tx.tables.execution_history, ENTRY, [(run_id,)], ("metrics",))
    try:
        noted = json.loads(job_data.data_or_nothing(rows[0].metrics)[OPTIONS])
        return dict(zip(_KEPT, noted, strict=True))
    except (LookupError, TypeError, ValueError):
        return {}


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
