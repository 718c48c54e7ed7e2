"""`scheduler.triggers`: listing, editing, pausing and backfilling triggers."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any, Literal, Self, Unpack

from quartzite.jobs.defaults import decode_defaults, group_of_call
from quartzite.jobs.options import OPTIONS, TriggerDetails, option_columns
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerRef, check_schedule
from quartzite.model.codes import TRIGGER_STATES, TriggerState
from quartzite.model.errors import NotFoundError
from quartzite.model.job_data import INPUT, check_data, data_or_nothing, users_part
from quartzite.model.keys import Key, check_count, check_flag, check_option_names, choose
from quartzite.model.records import Backfill, Enqueued, Page, TriggerCounts, TriggerInfo
from quartzite.model.settings import Duration, check_queue
from quartzite.operations.base import (
    MAX_PAGE_SIZE,
    GroupedOperations,
    Paging,
    check_list_size,
    make_pause,
)
from quartzite.operations.batching import remove_matching, write_batches
from quartzite.operations.callers import Caller, SyncCaller, awaitable, connection_of, run_for
from quartzite.operations.cancelling import cancel_one_offs, check_cancel
from quartzite.operations.cluster import grouped_as_limits, limits_trigger_groups
from quartzite.operations.names import resolve_triggers
from quartzite.rules import (
    Once,
    Schedule,
    ScheduleError,
    group_fields,
    parse_duration,
    placed,
    require_aware,
    to_ticks,
)
from quartzite.store.admin import backfill, editing, lifting, pauses
from quartzite.store.admin.ordering import batches_of
from quartzite.store.db.batches import TRIGGER, AnyRow
from quartzite.store.db.manager import Returned, Work
from quartzite.store.db.rows import job_of, key_of, lock_if_stored, stored_triggers
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import browsing, listings, overview
from quartzite.store.queue.jobs import find_job
from quartzite.store.queue.key_order import reserved_for, with_stand_ins
from quartzite.store.queue.removal import remove_triggers
from quartzite_core.errors import ConfigurationError

MAX_SLOTS = 100_000
MAX_SPACING = timedelta(days=28)
"""With this limit, the last of `MAX_SLOTS` runs is still due before the year 9999."""

Verb = Literal["pause", "resume", "reset", "remove"]
_Change = Callable[[Transaction, Sequence[AnyRow]], list[Key]]
OneOrMany = TriggerRef | builtins.list[TriggerRef]
"""One trigger, or a list of them."""
Check = Callable[[TriggerInfo], object]
"""Raises if a trigger is no longer as the caller saw it."""


def _not_stored(key: Key) -> NotFoundError:
    return NotFoundError(f"The trigger {key} is not stored. Check its name and group.")


def _ticks(before: datetime | None) -> int | None:
    return None if before is None else to_ticks(require_aware(before, "next_fire_before="))


def _can_fill(template: str, sources: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether the text has template fields, and a value for each of them."""
    try:
        fields = group_fields(template)
    except ScheduleError:
        return False
    return bool(fields) and set().union(*sources).issuperset(fields)


def _stored_fields(job: AnyRow | None) -> Mapping[str, Any]:
    return decode_defaults(None if job is None else job.py_defaults).fields


def check_backfill(
    start: datetime, end: datetime, spacing: Duration, max_slots: int
) -> tuple[datetime, datetime, timedelta, int]:
    start, end = require_aware(start, "The start"), require_aware(end, "The end")
    if end <= start:
        raise ConfigurationError(f"The range from {start} to {end} is empty. Give a later end.")
    gap = parse_duration(spacing, "spacing=")
    if gap > MAX_SPACING:
        raise ConfigurationError(f"The spacing is at most {MAX_SPACING.days} days, not {gap}.")
    return start, end, gap, check_count(max_slots, "max_slots", 1, MAX_SLOTS)


def _remove(tx: Transaction, rows: Sequence[AnyRow]) -> list[Key]:
    stand_ins = filter(None, (reserved_for(tx, row) for row in rows))
    meant = {key_of(row): row for row in (*rows, *stand_ins)}
    remove_triggers(tx, [*meant.values()], all_runs=True)
    return [key_of(row) for row in rows]


class Triggers(GroupedOperations):
    """Calls that take a trigger or a list of them return how many they changed."""

    _kind = "trigger"
    _check: Check | None = None

    def checking(self, check: Check | None) -> Self:
        """A copy whose changes to named triggers first pass each one, locked, to `check`."""
        checked = copy(self)
        checked._check = check
        return checked

    def _write(self, keys: Sequence[Key], work: Work[Returned], caller: Caller | None) -> Returned:
        def checked(tx: Transaction) -> Returned:
            if self._check is not None:
                locked = [*lock_if_stored(tx, keys)]
                for trigger in listings.triggers_by_key(tx, locked, self._components.settings):
                    self._check(trigger)
            return work(tx)

        return self._transactions.write(checked, connection_of(caller))

    def _keys(self, triggers: Iterable[TriggerRef], caller: Caller | None = None) -> Sequence[Key]:
        def stored(keys: Sequence[Key]) -> Iterable[Key]:
            work = partial(stored_triggers, keys=keys)
            if caller is None:
                return self._transactions.read(work)
            return self._transactions.write(work, connection_of(caller))

        return resolve_triggers(triggers, stored)

    def _key(self, trigger: TriggerRef) -> Key:
        return self._keys([trigger])[0]

    def list(
        self,
        *,
        group: str | None = None,
        name: str | None = None,
        job: JobRef | None = None,
        state: TriggerState | None = None,
        calendar: str | None = None,
        queue: str | None = None,
        execution_group: str | None = None,
        next_fire_before: datetime | None = None,
        **paging: Unpack[Paging],
    ) -> Page[TriggerInfo]:
        """List triggers in order of trigger group and name. `name` matches any part of a name."""
        search = self._search(
            paging,
            name,
            job,
            trigger_group=group,
            calendar_name=calendar,
            py_queue=None if queue is None else check_queue(queue),
            execution_group=execution_group,
        )
        search = grouped_as_limits(self._components, search)
        search = replace(search, due_before=_ticks(next_fire_before))
        wanted = None if state is None else choose(state, TRIGGER_STATES, "trigger state")
        settings = self._components.settings
        in_order = wanted is None and browsing.follows_the_index(search, "trigger")
        return self._transactions.read(
            lambda tx: listings.triggers(tx, search, wanted, settings),
            by_index=in_order and not search.count,
        )

    def browse(
        self,
        *,
        group: str | None = None,
        name: str | None = None,
        job: JobRef | None = None,
        state: TriggerState | None = None,
        calendar: str | None = None,
        queue: str | None = None,
        execution_group: str | None = None,
        next_fire_before: datetime | None = None,
        skip: int = 0,
        take: int = 50,
        after: str | None = None,
    ) -> Page[TriggerInfo]:
        """Like `list`, but scan a bounded number of rows. See `Page.partial`."""
        search = self._search(
            {"skip": skip, "take": take, "after": after},
            name,
            job,
            trigger_group=group,
            calendar_name=calendar,
            py_queue=None if queue is None else check_queue(queue),
            execution_group=execution_group,
        )
        search = grouped_as_limits(self._components, search)
        search = replace(search, due_before=_ticks(next_fire_before))
        wanted = None if state is None else choose(state, TRIGGER_STATES, "trigger state")
        settings = self._components.settings
        return self._transactions.read(
            lambda tx: browsing.triggers(tx, search, wanted, settings), by_index=True
        )

    def get_many(self, triggers: Iterable[TriggerRef]) -> Sequence[TriggerInfo]:
        """Return those of the triggers that are stored."""
        keys, settings = self._keys(check_list_size(triggers)), self._components.settings
        return self._transactions.read(lambda tx: listings.triggers_by_key(tx, keys, settings))

    def counts(self, most: int = 1000) -> TriggerCounts:
        """Count the triggers that are due, paused and so on, stopping each count at `most`."""
        most = check_count(most, "most", 1)
        return self._transactions.read(lambda tx: overview.trigger_counts(tx, most), by_index=True)

    def get(self, trigger: TriggerRef) -> TriggerInfo | None:
        search, settings = self._search({}, trigger=self._key(trigger)), self._components.settings
        found = self._transactions.read(lambda tx: listings.triggers(tx, search, None, settings))
        return next(iter(found), None)

    def upcoming(self, trigger: TriggerRef, count: int = 5) -> Sequence[datetime]:
        key, count = self._key(trigger), check_count(count, "count", 0, MAX_PAGE_SIZE)
        timeline = self._transactions.read(lambda tx: listings.timeline_of(tx, key))
        if timeline is None:
            raise _not_stored(key)
        return timeline.upcoming(count)

    def count_due(self) -> int:
        """Count the backlog: triggers that are due and have not been claimed."""
        return self._transactions.read(lambda tx: listings.count_due(tx, tx.now))

    def update(
        self,
        trigger: TriggerRef,
        *,
        connection: SyncCaller | None = None,
        **details: Unpack[TriggerDetails],
    ) -> None:
        """Change details in place. Only a change of calendar can move the next fire time."""
        check_option_names(details, OPTIONS)
        [key] = self._keys([trigger], connection)
        self._write(
            [key],
            lambda tx: editing.update_details(tx, key, self._with_group_filled(tx, key, details)),
            connection,
        )

    def _with_group_filled(
        self, tx: Transaction, key: Key, details: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        """Fill an execution group's template from the trigger, as when it was scheduled."""
        if (template := details.get("execution_group")) is None:
            return details
        # Only a locking read sees past a caller's snapshot.
        table = tx.tables.triggers
        rows = lock_if_stored(tx, [key]).values() if tx.joined else tx.fetch(table, TRIGGER, [key])
        if not rows:
            raise _not_stored(key)
        [row] = rows
        job, stored = (
            find_job(tx, job_of(row), tx.lock_to_see_commits),
            data_or_nothing(row.job_data),
        )
        definition = self._registry.by_code.get(job.job_class_name) if job else None
        sources = (
            definition.parameters.defaults if definition else _stored_fields(job),
            check_data(details["data"]) if "data" in details else users_part(stored),
            data_or_nothing(stored.get(INPUT)),
        )
        if template == row.execution_group and not _can_fill(template, sources):
            return details  # This is the stored name, read and handed back with its braces.
        return {**details, "execution_group": group_of_call(template, *sources)}

    def reschedule(
        self,
        trigger: TriggerRef,
        schedule: Schedule,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        connection: SyncCaller | None = None,
    ) -> Enqueued:
        """Give a trigger another schedule. Its details, arguments and pause stay."""
        [key] = self._keys([trigger], connection)
        zone = self._components.settings.timezone
        schedule, start = placed(check_schedule(schedule), start, zone)
        resolved = schedule.resolved(*key)
        return self._write(
            [key], lambda tx: editing.reschedule(tx, key, resolved, start, end), connection
        )

    def remove(self, triggers: OneOrMany, *, connection: SyncCaller | None = None) -> int:
        """Remove triggers. A running firing finishes, but is neither retried nor recovered."""
        return len(self.change("remove", triggers, connection=connection))

    def remove_group(self, group: str) -> int:
        return remove_matching(self._transactions, {"trigger_group": self._group(group)})

    def cancel(
        self, *, execution_group: str | None = None, queue: str | None = None, dry_run: bool = False
    ) -> int:
        """Cancel the one-offs that an execution group or a queue has, and return how many.

        Repeating schedules stay. With `dry_run`, only count.
        """
        equal = check_cancel(execution_group, queue, dry_run)
        return cancel_one_offs(self._components, equal, dry_run=dry_run)

    def pause(
        self,
        triggers: OneOrMany,
        reason: str | None = None,
        *,
        by: str | None = None,
        connection: SyncCaller | None = None,
    ) -> int:
        return len(self.change("pause", triggers, reason, by=by, connection=connection))

    def resume(self, triggers: OneOrMany, *, connection: SyncCaller | None = None) -> int:
        return len(self.change("resume", triggers, connection=connection))

    def reset(self, triggers: OneOrMany, *, connection: SyncCaller | None = None) -> int:
        """Take triggers out of the error state."""
        return len(self.change("reset", triggers, connection=connection))

    def change(
        self,
        verb: Verb,
        triggers: OneOrMany,
        reason: str | None = None,
        *,
        by: str | None = None,
        keep_others: bool = False,
        connection: SyncCaller | None = None,
    ) -> Sequence[Key]:
        """Pause, resume, reset or remove triggers, and return the keys of those that changed.

        With `keep_others`, a trigger that loses its own pause is still held by its group's.
        """
        check_flag(keep_others=keep_others)
        verbs: dict[Verb, _Change] = {
            "pause": partial(pauses.pause_triggers, pause=make_pause(reason, by)),
            "resume": lifting.lift_shown if keep_others else pauses.resume_triggers,
            "reset": editing.reset,
            "remove": _remove,
        }
        verb = choose(verb, verbs, "change")
        named = triggers if isinstance(triggers, builtins.list) else [triggers]
        keys, transactions = self._keys(named, connection), self._transactions

        def apply(tx: Transaction, keys: Sequence[Key]) -> Sequence[Key]:
            locked = lock_if_stored(tx, keys)
            rows = [*locked.values()]
            rows = with_stand_ins(tx, rows) if verb in ("pause", "resume") else rows
            return [key for key in verbs[verb](tx, rows) if key in locked]

        if connection is not None or self._check is not None:  # Either may undo it as a whole.
            return sorted(self._write(keys, partial(apply, keys=keys), connection))
        batches = batches_of(transactions, set(keys), from_last=verb in ("pause", "remove"))
        changed = write_batches(transactions, (partial(apply, keys=some) for some in batches))
        return sorted(chain.from_iterable(changed))

    def backfill(
        self,
        trigger: TriggerRef,
        start: datetime,
        end: datetime,
        *,
        spacing: Duration = timedelta(0),
        max_slots: int = 1000,
        execution_group: str | None = None,
        dry_run: bool = False,
    ) -> Backfill:
        """Run the job once for each fire time from `start` up to, but not including, `end`."""
        key, limits = self._key(trigger), check_backfill(start, end, spacing, max_slots)
        overrides = {} if execution_group is None else {"execution_group": execution_group}
        by_group = limits_trigger_groups(self._components)

        def work(tx: Transaction) -> Backfill:
            columns = option_columns(self._with_group_filled(tx, key, overrides), Once())
            request = backfill.BackfillRequest(key, *limits, columns, dry_run, by_group)
            return backfill.backfill(tx, request)

        return self._transactions.read(work) if dry_run else self._transactions.write(work)

    aget = awaitable(get)
    alist = awaitable(list)
    aremove_group = awaitable(remove_group)
    abackfill = awaitable(backfill)

    async def aupdate(
        self,
        trigger: TriggerRef,
        *,
        connection: Caller | None = None,
        **details: Unpack[TriggerDetails],
    ) -> None:
        await run_for(connection, lambda sync: self.update(trigger, connection=sync, **details))

    async def areschedule(
        self,
        trigger: TriggerRef,
        schedule: Schedule,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        connection: Caller | None = None,
    ) -> Enqueued:
        return await run_for(
            connection,
            lambda sync: self.reschedule(trigger, schedule, start=start, end=end, connection=sync),
        )

    async def aremove(self, triggers: OneOrMany, *, connection: Caller | None = None) -> int:
        return await run_for(connection, lambda sync: self.remove(triggers, connection=sync))

    async def apause(
        self,
        triggers: OneOrMany,
        reason: str | None = None,
        *,
        by: str | None = None,
        connection: Caller | None = None,
    ) -> int:
        return await run_for(
            connection, lambda sync: self.pause(triggers, reason, by=by, connection=sync)
        )

    async def aresume(self, triggers: OneOrMany, *, connection: Caller | None = None) -> int:
        return await run_for(connection, lambda sync: self.resume(triggers, connection=sync))

    async def areset(self, triggers: OneOrMany, *, connection: Caller | None = None) -> int:
        return await run_for(connection, lambda sync: self.reset(triggers, connection=sync))
