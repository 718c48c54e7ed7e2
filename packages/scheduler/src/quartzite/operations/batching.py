"""Changing many triggers, a batch in each transaction."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from quartzite.model.records import Pause
from quartzite.rules import to_ticks
from quartzite.store.admin import clearing, finding, lifting, pauses
from quartzite.store.admin.finding import Batches
from quartzite.store.admin.ordering import find_to_remove
from quartzite.store.db.manager import Returned, TransactionManager, Work
from quartzite.store.queue.failures import lift_kept, resume_kept
from quartzite_core.util.iterables import batched

_JOBS_AT_ONCE = 100
_LONGEST_GAP = 0.15
"""Seconds. SQLite's own busy handler tries again at least every 100 ms."""


def write_batches(
    transactions: TransactionManager, batches: Iterable[Work[Returned]]
) -> Iterator[Returned]:
    """Commit each batch, and between two let those in who have waited.

    SQLite keeps no queue of writers, so without a gap a node might not even get to check in. Its
    busy handler, which an application's writers use, sleeps about half as long as it has waited.
    """
    store, took = transactions.store, 0.0
    for batch in batches:
        if took and store.runtime.embedded and not store.write_lock.in_memory:
            time.sleep(min(took / 2, _LONGEST_GAP))
        began = time.monotonic()
        answer = transactions.write(batch)
        took = time.monotonic() - began
        yield answer


def _change(transactions: TransactionManager, found: Batches, change: Callable[..., int]) -> int:
    return sum(write_batches(transactions, (partial(change, keys=keys) for keys in found)))


def remove_matching(transactions: TransactionManager, equal: Mapping[str, str]) -> int:
    found = find_to_remove(transactions, lambda tx: tx.where(tx.tables.triggers, **equal))
    return _change(transactions, found, partial(clearing.remove_found, equal=equal))


def remove_jobs(transactions: TransactionManager, equal: Mapping[str, str]) -> int:
    """Remove jobs with all their triggers, and return how many jobs there were.

    The triggers that come meanwhile go in their job's transaction, so they are first made few.
    """
    keys, before = transactions.read(partial(clearing.find_jobs, equal=equal)), math.inf
    while finding.BATCH < (count := remove_matching(transactions, equal)) < before:
        before = count
    _change(transactions, batched(keys, _JOBS_AT_ONCE), clearing.remove_jobs)
    return len(keys)


def pause_matching(
    transactions: TransactionManager, pause: Pause, *, of_group: bool, **equal: str
) -> int:
    which: dict[str, Any] = {"equal": equal, "of_group": of_group}
    found = transactions.patient.read(partial(pauses.find_to_pause, **which))
    return _change(transactions, found, partial(pauses.pause_found, pause=pause, **which))


def pause_groups(
    transactions: TransactionManager, record: Work[None], pause: Pause, **equal: str
) -> int:
    """Record a pause of groups, and then pause and count their triggers.

    Once it is recorded, nodes pause those that they meet, so these are counted too.
    """
    count_held = partial(transactions.patient.read, partial(pauses.count_held, equal=equal))
    before = count_held()
    transactions.write(record)
    count = pause_matching(transactions, pause, of_group=True, **equal)
    return count + max(0, count_held() - before)


def resume_matching(transactions: TransactionManager, **equal: str) -> int:
    if _keeps_failures(transactions):
        transactions.write(partial(resume_kept, equal=equal))
    found = transactions.patient.read(partial(pauses.find_paused, equal=equal))
    count = _change(transactions, found, partial(pauses.resume_found, equal=equal))
    # A claim that had read a group's pause may have paused some more since the search.
    return count + lift_matching(transactions, Pause(), of_group=True, **equal)


def lift_matching(
    transactions: TransactionManager, pause: Pause | None, *, of_group: bool, **equal: str
) -> int:
    """Resume the triggers that only this pause holds, and return how many there were."""
    if pause is None:
        return 0
    if pause.at is not None and _keeps_failures(transactions):
        transactions.write(partial(lift_kept, equal=equal, paused_at=to_ticks(pause.at)))
    which: dict[str, Any] = {"equal": equal, "pause": pause, "of_group": of_group}
    resumed = 0
    while True:
        batches = transactions.patient.read(partial(lifting.find_to_lift, **which))
        lifts = (partial(lifting.lift_found, keys=keys, **which) for keys in batches)
        done = [*write_batches(transactions, lifts)]
        if not any(each.resumed or each.held for each in done):
            return resumed
        resumed += sum(each.resumed for each in done)


def _keeps_failures(transactions: TransactionManager) -> bool:
    return transactions.store.has("additions") and transactions.store.is_writable("additions")
