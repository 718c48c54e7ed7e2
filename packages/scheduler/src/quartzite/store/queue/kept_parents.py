"""Telling what waits for a kept job from what waits for the newcomer that has taken its key.

Both name that key, so what waits for the kept job also names its firing: a continuation in a mark,
and a fan-in's pending row in `failure_id`. The firing's end settles those, or takes them along to
a stand-in. The name counts only while the firing runs, so it never has to be removed, and if a
node of 0.1.0 ends the firing, they wait for the newcomer, as they do in that release.
"""

from collections.abc import Callable, Mapping, Sequence

from quartzite.model import codes, job_data
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY, AnyRow
from quartzite.store.db.rows import key_of, parent_of
from quartzite.store.db.transaction import Transaction

KeptRuns = Mapping[Key, str]
"""The ids of the firings that are meant by these keys. Any other key means its holder."""
_Awaited = tuple[Key, str | None]


def continuations_for(tx: Transaction, kept: KeptRuns, rows: Sequence[AnyRow]) -> list[AnyRow]:
    return _select(tx, kept, rows, lambda row: (parent_of(row), job_data.after_run(row.job_data)))


def fan_in_rows_for(tx: Transaction, kept: KeptRuns, rows: Sequence[AnyRow]) -> list[AnyRow]:
    return _select(tx, kept, rows, lambda row: (key_of(row), row.failure_id))


def _select(
    tx: Transaction, kept: KeptRuns, rows: Sequence[AnyRow], awaits: Callable[[AnyRow], _Awaited]
) -> list[AnyRow]:
    awaited, running = [*map(awaits, rows)], set(kept.values())
    others = {(id_,) for _, id_ in awaited if id_ and id_ not in running}
    fired = tx.fetch_committed(tx.tables.fired_triggers, ENTRY, others, (*ENTRY, "state"))
    running.update(row.entry_id for row in fired if row.state == codes.EXECUTING)
    return [
        row
        for row, (key, id_) in zip(rows, awaited, strict=True)
        if kept.get(key) == (id_ if id_ in running else None)
    ]
