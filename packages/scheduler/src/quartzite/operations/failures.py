"""`scheduler.failures`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypedDict, Unpack

from quartzite.jobs.registry import JobRef
from quartzite.model.clock import span_ticks
from quartzite.model.errors import NotFoundError
from quartzite.model.keys import Key, check_name, check_option_names
from quartzite.model.records import Enqueued, Failure, Page
from quartzite.model.reports import FailureGroup
from quartzite.model.settings import Duration
from quartzite.operations.base import Operations, Paging
from quartzite.rules import parse_duration, require_aware, to_ticks
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries.failures import (
    MAX_TYPE,
    FailureFilter,
    FailureRef,
    failure_by_id,
    failure_groups,
    failure_refs,
    failures,
)
from quartzite.store.queue.failures import delete_failures, lock_failures, restore
from quartzite.store.queue.jobs import require_job
from quartzite.store.queue.repeats import note_repeats
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.iterables import batched

BATCH = 500
_BYTES_IN_A_BATCH = 16 * 1024 * 1024

FailureRefs = str | Failure | Iterable[str | Failure]
"""An id or a record, or several."""


class Filters(TypedDict, total=False):
    job: JobRef | None
    since: datetime | Duration | None
    """Inclusive. A duration counts back from now."""
    until: datetime | Duration | None
    """Exclusive."""
    error: str | None
    """Any part of the error, in any letter case."""
    error_type: str | None
    """The error's first word, as a `FailureGroup` has it."""


class Listing(Filters, Paging, total=False):
    pass


class Progress(NamedTuple):
    """What one batch of a retry or a discard has done."""

    changed: Mapping[str, Key]
    """The jobs of the failures that it has retried or discarded, by id."""
    triggers: Mapping[str, Key]
    """The triggers that a retry has stored, by id."""
    done: int
    total: int


def check_filters(filters: Mapping[str, Any], ids: object = None) -> None:
    check_option_names(filters, Filters.__annotations__)
    if ids is not None and any(value is not None for value in filters.values()):
        raise ConfigurationError("Give either ids or filters, not both.")
    if isinstance(error := filters.get("error"), type):
        raise ConfigurationError(f'error= is text to look for, as in error="{error.__name__}".')
    if error is not None:
        check_name(error, "error to look for", 1000)  # A blank one would match everything.
    if (kind := filters.get("error_type")) is not None:
        check_name(kind, "error type", 2 * MAX_TYPE)


def check_ids(refs: FailureRefs) -> list[str]:
    """Each id once, in the order given."""
    several = isinstance(refs, Iterable) and not isinstance(refs, str | Key | Enqueued)
    return list(dict.fromkeys(map(check_id, refs if several else [refs])))  # type: ignore[arg-type]


def check_id(ref: object) -> str:
    if isinstance(ref, Failure):
        return ref.id
    if not isinstance(ref, str):
        raise ConfigurationError(
            f"A failure's id must be text, not {type(ref).__name__}. Give a record from "
            "failures.list or its id, or choose by a filter such as job=."
        )
    return check_name(ref, "failure id").strip()


def _batches(found: Sequence[FailureRef]) -> Iterator[Sequence[FailureRef]]:
    for some in batched(found, BATCH):
        largest = max(each.size for each in some)
        yield from batched(some, max(1, _BYTES_IN_A_BATCH // (largest + 1)))


class Failures(Operations):
    """One-offs that have failed for good. Each stays until it is retried or discarded."""

    def list(self, **options: Unpack[Listing]) -> Page[Failure]:
        """Newest first."""
        check_option_names(options, Listing.__annotations__)
        where = self._filter(options)
        return self._transactions.with_additions.read(lambda tx: failures(tx, where))

    def get(self, failure_id: str) -> Failure | None:
        """A failure's id is that of its last firing, and so of its run in the history."""
        where = FailureFilter(self._search({}, failure_id=check_id(failure_id)))
        return self._transactions.with_additions.read(partial(failure_by_id, where=where))

    def groups(self, **filters: Unpack[Filters]) -> Sequence[FailureGroup]:
        """Count the failures by job and type of error, the largest group first."""
        where = self._filter(filters)
        return self._transactions.with_additions.read(lambda tx: failure_groups(tx, where))

    def ids(self, **filters: Unpack[Filters]) -> Sequence[str]:
        """Return the ids of all that match, oldest first, to act on exactly these later."""
        return [each.id for each in self._find(None, filters)]

    def retry(
        self,
        ids: FailureRefs | None = None,
        *,
        progress: Callable[[Progress], object] | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Enqueue the failures again, with the continuations that they discarded.

        Returns how many were. With neither ids nor filters, that is all of them. `progress` is
        called after each batch has committed.
        """
        unknown = set[Key]()

        def work(tx: Transaction, batch: Sequence[str]) -> Mapping[str, Key | None]:
            locked = lock_failures(tx, batch)
            jobs = {job_of(row) for rows in locked.values() for row in rows}
            for job in sorted(jobs & self._registry.by_key.keys()):
                require_job(tx, job, self._registry.by_key)
            restored = restore(tx, locked)
            note_repeats(tx, restored, tx.now)
            unknown.update(job_of(locked[id_][0]) for id_ in locked.keys() - restored.keys())
            return restored

        count = self._change(self._find(ids, filters), work, progress)
        if unknown:
            raise NotFoundError(
                f"The failures of {', '.join(sorted(map(str, unknown)))} are still kept: that "
                f"job is no longer stored. Start a node that has its code, or discard them. "
                f"{count:,} others were retried."
            )
        return count

    def discard(
        self,
        ids: FailureRefs | None = None,
        *,
        progress: Callable[[Progress], object] | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Delete the failures for good, and return how many. They are chosen as for `retry`."""

        def work(tx: Transaction, batch: Sequence[str]) -> Mapping[str, Key | None]:
            locked = lock_failures(tx, batch, whole=False)
            delete_failures(tx, locked)
            return dict.fromkeys(locked)

        return self._change(self._find(ids, filters), work, progress)

    def _find(self, ids: FailureRefs | None, filters: Filters) -> Sequence[FailureRef]:
        """All ids are read first, so that a job that fails again meanwhile is left alone."""
        check_filters(filters, ids)
        query = partial(failure_refs, where=self._filter(filters))
        read = self._transactions.with_additions.read
        if ids is None:
            return read(query)
        chosen = batched(check_ids(ids), BATCH)
        return [each for some in chosen for each in read(partial(query, among=some), by_index=True)]

    def _change(
        self,
        found: Sequence[FailureRef],
        work: Callable[..., Mapping[str, Key | None]],
        progress: Callable[[Progress], object] | None,
    ) -> int:
        count = done = 0
        for batch in _batches(found):
            jobs = {each.id: each.job for each in batch}
            changed = self._transactions.with_additions.write(partial(work, batch=[*jobs]))
            count, done = count + len(changed), done + len(batch)
            if progress is not None:
                triggers = {id_: key for id_, key in changed.items() if key}
                progress(Progress({id_: jobs[id_] for id_ in changed}, triggers, done, len(found)))
        return count

    def _filter(self, options: Filters) -> FailureFilter:
        paging = {name: value for name, value in options.items() if name in Paging.__annotations__}
        check_filters({name: value for name, value in options.items() if name not in paging})
        return FailureFilter(
            self._search(paging, options.get("error"), options.get("job")),
            self._ticks(options.get("since"), "since="),
            self._ticks(options.get("until"), "until="),
            options.get("error_type"),
        )

    def _ticks(self, value: datetime | Duration | None, what: str) -> int | None:
        if value is None:
            return None
        if isinstance(value, datetime):
            return to_ticks(require_aware(value, what))
        return max(0, self._transactions.clock.ticks() - span_ticks(parse_duration(value, what)))
