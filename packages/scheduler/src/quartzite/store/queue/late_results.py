"""Results from a node that its peers had declared dead, such as after a job held the GIL.

The peers have made the firing due again, or kept it as lost. Its result ends that chain, or a slow
job would be passed from node to node for ever.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from quartzite.jobs.firing import FinishedFiring
from quartzite.model import codes, job_data
from quartzite.model.codes import Ending
from quartzite.model.ids import is_chosen, key_id
from quartzite.model.keys import Key
from quartzite.store.db.batches import JOB, TRIGGER, AnyRow
from quartzite.store.db.rows import TriggerChanges, key_of, lock_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import failures
from quartzite.store.queue.claims import fired_row
from quartzite.store.queue.key_order import with_firings
from quartzite.store.queue.recovery import lock_or_pass_over
from quartzite.store.queue.removal import disown_firings
from quartzite.store.queue.reruns import one_offs_among, recovery_key


def reclaim(
    tx: Transaction, node: str, firings: Sequence[FinishedFiring]
) -> tuple[list[FinishedFiring], set[str]]:
    """Give firings that have lost their fired rows new ones, on the triggers that replace them.

    Returns those firings, and the ids of those whose triggers another transaction holds.
    """
    results = {
        firing.claimed.id: firing
        for firing in firings
        if firing.ending is not Ending.UNSTARTED
        and not firing.handed_over
        and firing.snooze is None
    }
    places = {id_: _places(firing) for id_, firing in results.items()}
    rows, held = lock_or_pass_over(tx, (key for keys in places.values() for key in keys))
    waiting = {id_ for id_, keys in places.items() if held.intersection(keys)}
    one_offs = one_offs_among(tx, rows.values())
    reruns = {
        id_: rows[key]
        for id_, keys in places.items()
        for key in one_offs.intersection(keys)
        if id_ not in waiting and id_ in _cut_off_ids(rows[key])
    }
    unplaced = results.keys() - reruns.keys() - waiting
    reruns |= _restore_failures(tx, {id_: results[id_] for id_ in unplaced})
    running, changes = with_firings(tx, [*map(key_of, reruns.values())]), TriggerChanges(tx)
    reclaimed = []
    for id_, row in reruns.items():
        key, firing = key_of(row), results[id_]
        data = job_data.decode_data(changes.of(key).get("job_data", row.job_data))
        if changes.of(key).get("trigger_state") == codes.COMPLETE:
            continue  # Another run of the same job has come first.
        if firing.ending is Ending.FAILURE and (row.retry_attempt or 0) > firing.claimed.attempt:
            continue  # A rerun has failed too, and the retries have moved on.
        if key in running and firing.ending is Ending.FAILURE:
            # The rerun may do better, so it decides. It is not recovered in its turn.
            data[job_data.RECOVERIES] = tx.settings.max_recoveries
            changes.set(key, job_data=job_data.encode_data(data))
            continue
        claimed, others = firing.claimed, data.pop(job_data.CUT_OFF, {})
        others.pop(id_, None)
        if others and firing.ending is Ending.FAILURE:  # One of those may yet report a success.
            data[job_data.CUT_OFF] = others
            claimed = replace(
                claimed, trigger_data=claimed.trigger_data | {job_data.CUT_OFF: others}
            )
        if not is_chosen(key):  # The history's last run may be a rerun's, which does not count.
            data.setdefault(job_data.RESULT, key_id(key))
        changes.set(
            key,
            trigger_state=codes.COMPLETE,
            next_fire_time=None,
            prev_fire_time=claimed.stamp,
            job_data=job_data.encode_data(data),
        )
        claimed = replace(claimed, trigger=key, trigger_start=row.start_time, next=None)
        reclaimed.append(
            replace(firing, claimed=claimed, changed_job_data=_data_to_save(tx, firing))
        )
    disown_firings(tx, [firing.claimed.trigger for firing in reclaimed])
    changes.write()
    by_key = {key_of(row): row for row in reruns.values()}
    tx.insert(
        tx.tables.fired_triggers,
        [fired_row(tx, node, each.claimed, by_key[each.claimed.trigger]) for each in reclaimed],
    )
    return reclaimed, waiting


def _places(firing: FinishedFiring) -> tuple[Key, Key]:
    """The keys that its rerun may have."""
    return recovery_key(firing.claimed.id), firing.claimed.trigger


def _cut_off_ids(trigger: AnyRow) -> set[str]:
    return set(job_data.data_or_nothing(trigger.job_data).get(job_data.CUT_OFF, ()))


def _restore_failures(tx: Transaction, late: Mapping[str, FinishedFiring]) -> dict[str, AnyRow]:
    """A result undoes the failure that says it was lost. A success undoes a rerun's failure too."""
    successes = {
        id_: firing
        for id_, firing in late.items()
        if firing.ending is Ending.SUCCESS and firing.result in ("succeeded", "skipped")
    }
    places = {key for firing in successes.values() for key in _places(firing)}
    of_reruns = tx.fetch(tx.tables.py_failures, TRIGGER, places, failures.FAILURE)
    kept = failures.lock_failures(tx, sorted({*late, *(id_ for (id_,) in of_reruns)}))
    undone_by = {}
    for id_, (row, *_) in kept.items():
        if id_ in late and failures.document_of(row)["lost"]:
            undone_by[id_] = id_
        elif earlier := successes.keys() & _cut_off_ids(row):
            undone_by[id_] = min(earlier)
    restored = failures.restore(tx, {id_: kept[id_] for id_ in undone_by}) if undone_by else {}
    keys = {undone_by[id_]: key for id_, key in restored.items()}
    triggers = lock_triggers(tx, keys.values())
    return {id_: triggers[key] for id_, key in keys.items()}


def _data_to_save(tx: Transaction, firing: FinishedFiring) -> dict[str, object] | None:
    """The job's changed data, if the run succeeded and no other run has saved any since."""
    if firing.changed_job_data is None or firing.ending is not Ending.SUCCESS:
        return None
    jobs = tx.fetch(tx.tables.job_details, JOB, [firing.claimed.job], ("job_data",))
    unchanged = [row.job_data for row in jobs] == [firing.claimed.stored_job_data]
    return firing.changed_job_data if unchanged else None
