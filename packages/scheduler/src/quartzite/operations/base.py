"""The base classes, paging and batching that all operations share."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat, takewhile
from typing import Any, TypedDict, TypeVar

from quartzite.jobs.registry import JobRef, Registry
from quartzite.jobs.specs import TriggerRef, trigger_key
from quartzite.model.keys import (
    ALL_GROUPS,
    Key,
    check_count,
    check_flag,
    check_key,
    check_name,
    check_option_names,
)
from quartzite.model.records import GroupInfo, Page, Pause
from quartzite.model.settings import Settings
from quartzite.operations.enqueueing import Enqueuer
from quartzite.operations.names import JobResolver
from quartzite.rules import to_ticks
from quartzite.store.admin import clearing, lifting, ordering, pauses
from quartzite.store.db.manager import Returned, TransactionManager, Work
from quartzite.store.db.rows import job_columns, key_columns
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite.store.queries.listings import Search
from quartzite.store.queue.failures import lift_kept, resume_kept
from quartzite.store.queue.pauses import GroupOf, paused_groups
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.iterables import batched

PAGE_SIZE = 250
MAX_PAGE_SIZE = 1000
_MAX_FILTER_LENGTH = 250
_LONGEST_GAP = 0.15
"""Seconds. SQLite's own busy handler tries again at least every 100 ms."""

Item = TypeVar("Item")


class Paging(TypedDict, total=False):
    skip: int
    take: int
    after: str | None
    """The `cursor` of the page before."""
    count: bool
    """Whether to also count all the rows that match."""


@dataclass(frozen=True)
class SchedulerComponents:
    """What the operations need from their scheduler."""

    transactions: TransactionManager
    registry: Registry
    resolver: JobResolver
    settings: Settings
    enqueuer: Enqueuer
    interrupt_here: Callable[[list[str]], None]


class Operations:
    def __init__(self, components: SchedulerComponents) -> None:
        self._components, self._resolver = components, components.resolver
        self._transactions, self._registry = components.transactions, components.registry

    def _search(
        self,
        paging: Mapping[str, Any],
        containing: str | None = None,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        **columns: str | None,
    ) -> Search:
        skip, take = check_paging(paging)
        equal = {name: check_filter(value) for name, value in columns.items() if value is not None}
        if group := equal.get("execution_group"):
            equal["execution_group"] = group.strip() or group  # As it is stored.
        if job is not None:
            equal |= job_columns(self._resolver.key(job))
        if trigger is not None:
            equal |= key_columns(trigger_key(trigger))
        return Search(
            equal,
            check_filter(containing.strip()) if containing and containing.strip() else None,
            skip,
            take,
            paging.get("count", False),
            paging.get("after"),
        )


def check_paging(paging: Mapping[str, Any]) -> tuple[int, int]:
    """Return `skip` and `take`."""
    check_option_names(paging, Paging.__annotations__)
    return (
        check_count(paging.get("skip", 0), "skip", 0),
        check_count(paging.get("take", PAGE_SIZE), "take", 0, MAX_PAGE_SIZE),
    )


def page_of_groups(groups: Sequence[GroupInfo], paging: Paging) -> Page[GroupInfo]:
    search = Search(
        {}, None, *check_paging(paging), paging.get("count", False), paging.get("after")
    )
    return listings.page_in_memory(groups, search, lambda group: group.name)


def check_filter(text: str) -> str:
    return check_name(text, "filter", _MAX_FILTER_LENGTH)


def check_list_size(items: Iterable[Item]) -> list[Item]:
    """Return the items as a list, refusing more than one page of them."""
    batch = list(islice(items, MAX_PAGE_SIZE + 1))
    if len(batch) > MAX_PAGE_SIZE:
        raise ConfigurationError(f"Name at most {MAX_PAGE_SIZE:,} at a time.")
    return batch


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


def make_pause(reason: str | None, by: str | None) -> Pause:
    if not isinstance(reason, str | None) or not isinstance(by, str | None):
        raise ConfigurationError("A pause's reason and by= are text.")
    return Pause(reason, by)


def timed_pause(transactions: TransactionManager, reason: str | None, by: str | None) -> Pause:
    """A pause that takes several transactions leaves the same record in each."""
    return replace(make_pause(reason, by), at=transactions.clock.now())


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


class GroupedOperations(Operations):
    """The operations on job groups or on trigger groups, whichever `_kind` names."""

    _kind: GroupOf

    def groups(self) -> list[GroupInfo]:
        return self._transactions.read(lambda tx: listings.groups(tx, self._kind), by_index=True)

    def keys_named(self, name: str) -> list[Key]:
        """Return the stored keys that have exactly this name, in any group."""
        names = [check_name(name, f"{self._kind} name")]
        return self._transactions.read(lambda tx: listings.keys_named(tx, self._kind, names))

    def paused_groups(self) -> list[GroupInfo]:
        """List the groups that are paused themselves, and not just by `pause_all`."""
        paused = getattr(self._transactions.read(paused_groups), self._kind)
        return [GroupInfo(name, paused[name]) for name in sorted(paused.keys() - {ALL_GROUPS})]

    def group_pause(self, group: str) -> Pause | None:
        group = self._group(group)
        paused: dict[str, Pause] = getattr(self._transactions.read(paused_groups), self._kind)
        return paused.get(group) or paused.get(ALL_GROUPS)

    def _group(self, group: str) -> str:
        return check_key("-", group, self._kind).group

    def pause_group(self, group: str, reason: str | None = None, *, by: str | None = None) -> int:
        """Pause the group's triggers and any added later. Return how many were paused now."""
        group, pause = self._group(group), timed_pause(self._transactions, reason, by)
        record = partial(pauses.pause_group, of=self._kind, group=group, pause=pause)
        return pause_groups(self._transactions, record, pause, **{f"{self._kind}_group": group})

    def resume_group(self, group: str, *, keep_others: bool = False) -> int:
        """Lift every pause in the group, or with `keep_others` only the group's own."""
        check_flag(keep_others=keep_others)
        equal = {f"{self._kind}_group": self._group(group)}
        pause = self._transactions.write(lambda tx: lifting.lift_group(tx, self._kind, group))
        if keep_others:
            return lift_matching(self._transactions, pause, of_group=True, **equal)
        return resume_matching(self._transactions, **equal)
