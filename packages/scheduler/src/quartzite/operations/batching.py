"""Changing many triggers, a batch in each transaction."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat, takewhile
from typing import Any

from quartzite.model.keys import Key
from quartzite.model.records import Pause
from quartzite.rules import to_ticks
from quartzite.store.admin import clearing, lifting, ordering, pauses
from quartzite.store.db.manager import Returned, TransactionManager, Work
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.failures import lift_kept, resume_kept
from quartzite_core.util.iterables import batched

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


def batches_of(
    transactions: TransactionManager, keys: Collection[Key], *, last_first: bool = True
) -> Iterable[list[Key]]:
    """Split triggers so that nothing starts early just because one batch commits before another."""
    if len(keys) <= pauses.BATCH:
        return [[*keys]] if keys else []
    ordered = ordering.last_first(transactions, keys)
    return batched(ordered if last_first else reversed(ordered), pauses.BATCH)


def in_batches(transactions: TransactionManager, batch: Callable[[Transaction], int]) -> int:
    """Repeat until a batch is empty, so that no statement outlasts its timeout."""
    return sum(takewhile(bool, write_batches(transactions, repeat(batch))))


def remove_matching(transactions: TransactionManager, equal: Mapping[str, str]) -> int:
    """Remove triggers. The continuations go first, so that no batch releases one of them."""
    waiting = batches_of(
        transactions, transactions.read(partial(clearing.find_continuations, equal=equal))
    )
    first = (partial(clearing.remove_found, keys=keys, equal=equal) for keys in waiting)
    count = sum(write_batches(transactions, first))
    return count + in_batches(transactions, partial(clearing.some_triggers, equal=equal))


def _change_all(
    transactions: TransactionManager,
    find: Callable[[Transaction], list[Key]],
    change: Callable[..., int],
) -> int:
    """Change what a search finds, a batch at a time, until that changes nothing more."""

    def one_pass() -> int:
        batches = batched(transactions.write(find), pauses.BATCH)
        return sum(write_batches(transactions, (partial(change, keys=keys) for keys in batches)))

    return sum(iter(one_pass, 0))


def pause_matching(
    transactions: TransactionManager, pause: Pause, *, of_group: bool, **equal: str
) -> int:
    which: dict[str, Any] = {"equal": equal, "pause": pause, "of_group": of_group}
    find = partial(pauses.find_to_pause, **which)
    return _change_all(transactions, find, partial(pauses.pause_found, **which))


def pause_groups(
    transactions: TransactionManager, record: Work[None], pause: Pause, **equal: str
) -> int:
    """Record a pause of groups, and then pause and count their triggers.

    Once it is recorded, nodes pause those that they meet, so these are counted too.
    """
    count_held = partial(transactions.read, partial(pauses.count_held, equal=equal))
    before = count_held()
    transactions.write(record)
    count = pause_matching(transactions, pause, of_group=True, **equal)
    return count + max(0, count_held() - before)


def resume_matching(transactions: TransactionManager, **equal: str) -> int:
    find = partial(pauses.find_to_resume, equal=equal, began=transactions.clock.ticks())
    if _keeps_failures(transactions):
        transactions.write(partial(resume_kept, equal=equal))
    return _change_all(transactions, find, partial(pauses.resume_found, equal=equal))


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
        batches = batched(transactions.write(partial(lifting.find_to_lift, **which)), pauses.BATCH)
        lifts = (partial(lifting.lift_found, keys=keys, **which) for keys in batches)
        done = [*write_batches(transactions, lifts)]
        if not any(each.resumed or each.held for each in done):
            return resumed
        resumed += sum(each.resumed for each in done)


def _keeps_failures(transactions: TransactionManager) -> bool:
    return transactions.store.has("additions") and transactions.store.is_writable("additions")
