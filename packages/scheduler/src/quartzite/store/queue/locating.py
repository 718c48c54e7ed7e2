"""Finding jobs that have not ended, by their ids."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import and_, bindparam, select

from quartzite.model import codes, job_data
from quartzite.model.ids import has_token, key_in
from quartzite.model.keys import Key
from quartzite.store.db.batches import TRIGGER, AnyRow, AnySelect
from quartzite.store.db.rows import key_columns, key_of, lock_if_stored
from quartzite.store.db.transaction import Transaction, built_once
from quartzite.store.queue.key_order import reserved_for
from quartzite.store.queue.outcomes import forwarded
from quartzite.store.queue.reruns import data_of_run, is_kept
from quartzite_core.util.iterables import group_by

_OF_A_FIRING = (*TRIGGER, "entry_id", "state", "fired_time", "progress", "progress_message")


class Unfinished(NamedTuple):
    trigger: AnyRow
    firings: list[AnyRow]
    is_due_again: bool
    """The trigger is still this job's, and has a time to fire."""

    @property
    def kept_run(self) -> str | None:
        """The id of the job's firing, if it was kept and the trigger is a newcomer's."""
        ids = [each.entry_id for each in self.firings]
        kept = not self.is_due_again and all(is_kept(self.trigger, id_) for id_ in ids)
        return min(ids) if kept else None


_Rows = tuple[Mapping[Key, AnyRow], Mapping[Key, list[AnyRow]]]
"""Triggers, and their firings."""


def locate(tx: Transaction, ids: Collection[str], *, lock: bool) -> dict[str, Unfinished]:
    """Without `lock`, each id takes a query of its own."""
    found = _under(tx, {id_: key_in(id_) for id_ in ids}, lock=lock)
    return found | _under(tx, forwarded(tx, (id_ for id_ in ids if id_ not in found)), lock=lock)


def _locked(tx: Transaction, keys: Collection[Key]) -> _Rows:
    triggers = lock_if_stored(tx, keys)
    fired = tx.fetch_committed(tx.tables.fired_triggers, TRIGGER, triggers, _OF_A_FIRING)
    return triggers, group_by(fired, key_of)


@built_once
def _with_firings_query(tx: Transaction) -> AnySelect:
    triggers, fired = tx.tables.triggers, tx.tables.fired_triggers
    its_own = and_(*(fired.c[name] == triggers.c[name] for name in ("sched_name", *TRIGGER)))
    query = select(triggers, *(fired.c[name] for name in _OF_A_FIRING if name not in TRIGGER))
    key = (triggers.c[name] == bindparam(name) for name in TRIGGER)
    return query.select_from(triggers.outerjoin(fired, its_own)).where(tx.where(triggers), *key)


def _at_one_moment(tx: Transaction, keys: Collection[Key]) -> _Rows:
    """Read apart, a job that ends an attempt in between would be neither running nor due."""
    stored = map(key_of, tx.fetch(tx.tables.triggers, TRIGGER, keys, TRIGGER))
    query = _with_firings_query(tx)
    rows = [row for key in stored for row in tx.rows(query, parameters=key_columns(key))]
    return {key_of(row): row for row in rows}, group_by(rows, key_of)


def _under(tx: Transaction, keys: Mapping[str, Key], *, lock: bool) -> dict[str, Unfinished]:
    read = _locked if lock else _at_one_moment
    (triggers, fired), found = read(tx, set(keys.values())), {}
    for id_, key in keys.items():
        if (row := triggers.get(key)) is None:
            continue
        firings = [each for each in fired.get(key, ()) if each.state == codes.EXECUTING]
        due = row.trigger_state != codes.COMPLETE
        if has_token(id_):
            data = {each.entry_id: data_of_run(row, each.entry_id)[0] for each in firings}
            firings = [each for each in firings if job_data.result_id(data[each.entry_id]) == id_]
            due &= job_data.result_id(row.job_data) == id_
        if firings or due:
            found[id_] = Unfinished(row, firings, due)
        elif not has_token(id_) and (stand_in := reserved_for(tx, row, lock=lock)):
            found |= _under(tx, {id_: key_of(stand_in)}, lock=lock)
    return found
