"""The base classes and the paging that all operations share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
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
from quartzite.operations.batching import lift_matching, pause_groups, resume_matching
from quartzite.operations.enqueueing import Enqueuer
from quartzite.operations.names import JobResolver
from quartzite.store.admin import lifting, pauses
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.rows import job_columns, key_columns
from quartzite.store.queries import listings
from quartzite.store.queries.listings import Search
from quartzite.store.queue.pauses import GroupOf, paused_groups
from quartzite_core.errors import ConfigurationError

PAGE_SIZE = 250
MAX_PAGE_SIZE = 1000
_MAX_FILTER_LENGTH = 250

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


def make_pause(reason: str | None, by: str | None) -> Pause:
    if not isinstance(reason, str | None) or not isinstance(by, str | None):
        raise ConfigurationError("A pause's reason and by= are text.")
    return Pause(reason, by)


def timed_pause(transactions: TransactionManager, reason: str | None, by: str | None) -> Pause:
    """A pause that takes several transactions leaves the same record in each."""
    return replace(make_pause(reason, by), at=transactions.clock.now())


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
