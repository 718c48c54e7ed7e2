"""Storing triggers of any kind in one statement.

Python drafts the rows as if nothing were in their way, and the statement stores them only if that
is so. Otherwise the portable queue looks at what is there.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, TextClause

from quartzite.jobs.entries import Call, EnqueueRequest, TriggerEntry
from quartzite.jobs.registry import Registry
from quartzite.model.ids import has_token, is_chosen, key_in
from quartzite.model.records import Enqueued
from quartzite.rules import Once, ScheduleError
from quartzite.store.backends.postgres import driver, key_checks
from quartzite.store.backends.postgres.batches import PostgresBatches
from quartzite.store.backends.postgres.enqueue_statements import EnqueueStatements, shape_of
from quartzite.store.backends.postgres.pipelines import read_between
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import drafts
from quartzite.store.queue.drafts import TriggerDraft
from quartzite.store.queue.jobs import require_job
from quartzite.store.queue.queue import Queue
from quartzite_core.database.connections import greenlet_spawn
from quartzite_core.util.iterables import batched

_ROWS_IN_A_STATEMENT = 2000
_BYTES_IN_A_STATEMENT = 2**25
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Drafted(NamedTuple):
    draft: TriggerDraft
    statement: Callable[[bool, bool], TextClause]
    values: dict[str, Any]
    """The statement's parameters, but for the entries' own."""
    starts_now: bool
    """The request's next draft differs only in its time, so this one is kept."""


class PostgresEnqueueing(Queue):
    def __init__(self, transactions: TransactionManager, registry: Registry) -> None:
        super().__init__(transactions, registry)
        self._tables = transactions.store.whole_tables
        self._key_checks = cast(PostgresBatches, transactions.store.batches).key_checks
        self._enqueue_statements = EnqueueStatements(self._tables)
        self._drafts = WeakKeyDictionary[EnqueueRequest, _Drafted]()

    def enqueue(
        self,
        request: EnqueueRequest,
        calls: Sequence[Call],
        marks: Mapping[str, str],
        connection: Connection | None = None,
    ) -> list[Enqueued]:
        if not (calls and self._can_draft(request)):
            return super().enqueue(request, calls, marks, connection)
        write, make_entries = self.transactions.write, partial(self._entries, request, calls, marks)
        if len(calls) == 1:
            entries = list(make_entries())
            return write(
                lambda tx: self._try_storing(tx, request, entries),
                connection,
                single_statement=True,
            ) or write(lambda tx: self._insert(tx, request, entries), connection)
        if connection is None and len(calls) > _ROWS_IN_A_STATEMENT:
            # A bad call rolls our transaction back, so the later ones can be checked on the way.
            return write(lambda tx: self._store_many(tx, request, make_entries()))
        entries = list(make_entries())
        return write(lambda tx: self._store_many(tx, request, entries), connection)

    async def try_aenqueue(
        self, request: EnqueueRequest, calls: Sequence[Call], marks: Mapping[str, str]
    ) -> list[Enqueued]:
        """Handing one call to a thread and back would take about as long as storing it."""
        if len(calls) != 1 or not self._can_draft(request) or self._key_checks.is_due(1):
            return []
        if not driver.can_await(self.transactions.engine.dialect):
            return []
        entries = list(self._entries(request, calls, marks))
        work = partial(self._try_storing, request=request, entries=entries, on_loop=True)
        return await greenlet_spawn(self.transactions.write_if_ready, work) or []

    def _can_draft(self, request: EnqueueRequest) -> bool:
        """Whether its rows can be worked out without reading the database."""
        job, spec = self._registry.by_key.get(request.job), request.spec
        if job is None or spec.columns["calendar_name"] or spec.parents is not None:
            return False
        id_ = spec.parent_id
        if spec.parent_dropped or (id_ and has_token(id_) and is_chosen(key_in(id_))):
            return False  # The statement goes by the parent's key, which another job may have.
        # A replacement takes over the id of a job that keeps its result.
        return not (job.keep_result and request.on_conflict == "replace")

    def _store_many(
        self, tx: Transaction, request: EnqueueRequest, entries: Iterable[TriggerEntry]
    ) -> list[Enqueued]:
        """While the server stores one batch, the next is encoded."""
        require_job(tx, request.job, self._registry.by_key)
        batches, receipts = _batches(entries), list[Enqueued]()
        batch = next(batches)
        while batch:
            following = cache(partial(next, batches, []))
            stored = self._try_storing(tx, request, batch, meanwhile=following)
            receipts += stored or self._insert(tx, request, batch)
            batch = following()
        return receipts

    def _try_storing(
        self,
        tx: Transaction,
        request: EnqueueRequest,
        entries: Sequence[TriggerEntry],
        *,
        on_loop: bool = False,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Enqueued]:
        """Store all the entries, or none. A bulk gives `meanwhile`, to run as the server works."""
        if tx.tables is not self._tables:
            return []  # The database lacks columns that the statement writes.
        try:
            drafted = self._drafts.get(request) or self._draft(tx, request)
        except ScheduleError:
            return []  # A schedule that cannot begin may yet go on from a stored one.
        draft, values = drafted.draft, drafted.values | _entry_values(entries)
        if drafted.starts_now:
            values["start_time"] = values["next_fire_time"] = tx.now
        tx.prepare_insert(draft.schedule_table, len(entries))
        statement = drafted.statement(len(entries) == 1, self._key_checks.replans)
        time = values["next_fire_time"]
        due = draft.due and time
        values["payload"] = f"{due}{tx.store.address.suffix}"
        created: list[Enqueued] = []

        def while_waiting() -> None:
            if meanwhile is not None:
                created.extend(draft.receipts(entries, "created", time))
                meanwhile()

        if tx.single_statement:
            stored = driver.read(tx.connection, statement, values, small=True, on_loop=on_loop)
        else:
            around = key_checks.around_insert(self.transactions.timeout)
            stored = read_between(tx.connection, around, statement, values, while_waiting)
        if not stored:
            return []
        tx.wake_at(due)
        tx.notified = tx.notified or due is not None
        return created or draft.receipts(entries, stored[0][0], time)

    def _draft(self, tx: Transaction, request: EnqueueRequest) -> _Drafted:
        spec, start = request.spec, request.starts(tx.now)
        draft = drafts.draft(
            tx, request.job, spec, start, pauses=drafts.UNPAUSED, parent_awaited=True
        )
        starts_now = isinstance(spec.schedule, Once) and not (start or spec.end or spec.pause)
        shape = shape_of(request, draft)
        values = {name: draft.columns[name] for name, literal in shape.columns if literal != "NULL"}
        values |= draft.schedule_columns
        values |= {"sched_name": tx.scheduler, "channel": tx.store.channel(tx.scheduler)}
        drafted = _Drafted(draft, self._enqueue_statements.for_shape(shape), values, starts_now)
        if starts_now:
            self._drafts[request] = drafted
        return drafted


def _batches(entries: Iterable[TriggerEntry]) -> Iterator[list[TriggerEntry]]:
    for some in batched(entries, _ROWS_IN_A_STATEMENT):
        largest = max([len(entry.data or b"") for entry in some])
        yield from batched(some, max(1, _BYTES_IN_A_STATEMENT // (largest + 1)))


def _entry_values(entries: Sequence[TriggerEntry]) -> dict[str, Any]:
    if len(entries) == 1:
        [(name, one, group)] = entries
        return {"name": name, "data": one, "execution_group": group}
    names, data, groups = zip(*entries, strict=True)
    # Neither our names nor JSON hold a line end.
    return {
        "name": "\n".join(names),
        "data": b"\n".join([each or b"" for each in data]).decode(),
        "execution_group": _json(groups if any(groups) else []),
    }
