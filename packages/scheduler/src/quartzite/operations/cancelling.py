"""`scheduler.cancel` and `triggers.cancel`."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from quartzite.jobs.specs import MAX_PARENTS, is_several, trigger_key
from quartzite.model.ids import key_id, key_in
from quartzite.model.keys import check_flag
from quartzite.model.records import Enqueued, TriggerInfo
from quartzite.model.settings import check_queue
from quartzite.operations.base import SchedulerComponents
from quartzite.operations.batching import write_batches
from quartzite.operations.callers import Caller, connection_of
from quartzite.operations.cluster import limits_trigger_groups
from quartzite.operations.results import ResultRef, id_of, not_an_id
from quartzite.rules.groups import check_group
from quartzite.store.admin import cancelling
from quartzite.store.admin.ordering import batches_of, find_to_remove
from quartzite.store.db.manager import Work
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.iterables import group_by

CancelRef = ResultRef | TriggerInfo | tuple[str, str]
"""A key stands for whichever job has it now."""
CancelRefs = CancelRef | Iterable[CancelRef]

MAX_CANCELLED = 2 * MAX_PARENTS


def ids_to_cancel(jobs: CancelRefs) -> set[str]:
    ids = set[str]()
    several: Any = jobs if is_several(jobs) else [jobs]
    for job in several:
        is_key = isinstance(job, TriggerInfo | tuple) and not isinstance(job, Enqueued)
        if (id_ := key_id(trigger_key(job)) if is_key else id_of(job)) is None:
            raise ConfigurationError(f"{not_an_id(job)} For a trigger's name, give Key(name).")
        ids.add(id_)
        if len(ids) > MAX_CANCELLED:
            raise ConfigurationError(f"Cancel at most {MAX_CANCELLED:,} jobs at a time.")
    return ids


def cancel_jobs(
    components: SchedulerComponents, jobs: CancelRefs, connection: Caller | None
) -> int:
    ids, transactions = ids_to_cancel(jobs), components.transactions
    if (joined := connection_of(connection)) is not None:
        # A caller may yet roll back. If not, this node hears of it as its peers do.
        return transactions.write(partial(cancelling.cancel, ids=ids), joined)[0]
    by_key = group_by(ids, key_in)
    batches = (
        [id_ for key in keys for id_ in by_key[key]] for keys in batches_of(transactions, by_key)
    )
    return _cancel(components, (partial(cancelling.cancel, ids=some) for some in batches))


def check_cancel(execution_group: str | None, queue: str | None, dry_run: bool) -> dict[str, str]:
    """Return the columns to match, with the names as they are stored."""
    check_flag(dry_run=dry_run)
    if execution_group is None and queue is None:
        raise ConfigurationError("Say which jobs to cancel: an execution group, a queue or both.")
    equal = {} if queue is None else {"py_queue": check_queue(queue)}
    if execution_group is not None:
        equal["execution_group"] = check_group(execution_group)
    return equal


def cancel_one_offs(
    components: SchedulerComponents, equal: Mapping[str, str], *, dry_run: bool
) -> int:
    by_group = "execution_group" in equal and limits_trigger_groups(components)
    which, transactions = cancelling.OneOffs(equal, by_group), components.transactions
    if dry_run:
        return transactions.patient.read(partial(cancelling.count_one_offs, which=which))
    found = find_to_remove(transactions, which.where)
    work = (partial(cancelling.cancel_found, keys=keys, which=which) for keys in found)
    return _cancel(components, work)


def _cancel(components: SchedulerComponents, batches: Iterable[Work[tuple[int, list[str]]]]) -> int:
    cancelled = 0
    for count, running in write_batches(components.transactions, batches):
        components.interrupt_here(running)
        cancelled += count
    return cancelled
