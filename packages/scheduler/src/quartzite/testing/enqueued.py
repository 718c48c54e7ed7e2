"""Asserting what waits to run, also in a transaction that has not been committed."""

import json
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import MissingGreenlet

from quartzite.jobs.parameters import Parameters
from quartzite.model.errors import ArgumentError
from quartzite.model.keys import Key, display_name, suggest
from quartzite.model.records import TriggerInfo
from quartzite.operations.base import MAX_PAGE_SIZE
from quartzite.operations.enqueueable import Job
from quartzite.store.db.rows import job_columns
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite_core.database.connections import await_only, greenlet_spawn
from quartzite_core.errors import ConfigurationError

_MOST_SHOWN = 10

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
_short.maxdict = _short.maxlist = 20


def assert_enqueued(job: Job[..., ..., Any], /, **arguments: Any) -> TriggerInfo:
    """Return a waiting trigger of the job that has these arguments, and perhaps others."""
    __tracebackhide__ = True
    matching, waiting = _find(job, arguments)
    if not matching:
        raise AssertionError(f"{_title(job, arguments)} is not enqueued. {_listed(waiting)}")
    return matching[0]


def assert_not_enqueued(job: Job[..., ..., Any], /, **arguments: Any) -> None:
    __tracebackhide__ = True
    if matching := _find(job, arguments)[0]:
        raise AssertionError(f"{_title(job, arguments)} is enqueued. {_listed(matching)}")


async def aassert_enqueued(job: Job[..., ..., Any], /, **arguments: Any) -> TriggerInfo:
    """This form can also read in the transaction of an async session."""
    __tracebackhide__ = True
    return await greenlet_spawn(partial(assert_enqueued, job, **arguments))


async def aassert_not_enqueued(job: Job[..., ..., Any], /, **arguments: Any) -> None:
    __tracebackhide__ = True
    await greenlet_spawn(partial(assert_not_enqueued, job, **arguments))


def _find(
    job: Job[..., ..., Any], wanted: Mapping[str, Any]
) -> tuple[list[TriggerInfo], list[TriggerInfo]]:
    """Return the waiting triggers that match, and all that wait."""
    if not isinstance(job, Job):
        raise ConfigurationError(f"Pass the decorated function itself, not {job!r}.")
    host = job._find_host()
    parameters = host.registry.by_key[job.key].parameters
    signature = parameters.signature
    for name in () if signature.takes_any else wanted.keys() - signature.takes:
        raise ArgumentError(
            f"{job.key.name} has no parameter {name!r}. {suggest(name, signature.takes)}"
        )
    work, transactions = partial(_waiting, job=job.key), host.enqueuer.transactions
    callers = [each for each in list(host.enqueuer.callers) if each.in_transaction()]
    views = [transactions.write(work, _usable(each)) for each in callers]
    found = {each.key: each for view in views or [transactions.read(work)] for each in view}
    waiting = list(found.values())
    return [each for each in waiting if _matches(parameters, each.arguments, wanted)], waiting


def _usable(connection: Connection) -> Connection:
    """An async driver must not be called outside a greenlet: that would spoil its connection."""

    async def nothing() -> None: ...

    if connection.dialect.is_async:
        probe = nothing()
        try:
            await_only(probe)
        except MissingGreenlet:
            probe.close()
            raise ConfigurationError(
                "An async session has enqueued in a transaction that is still open. To see into "
                "it, await aassert_enqueued or aassert_not_enqueued."
            ) from None
    return connection


def _waiting(tx: Transaction, job: Key) -> list[TriggerInfo]:
    triggers = list[TriggerInfo]()
    while True:
        search = listings.Search(job_columns(job), skip=len(triggers), take=MAX_PAGE_SIZE)
        page = listings.triggers(tx, search, None, tx.settings)
        triggers += page
        if not page.has_more:
            return [each for each in triggers if not each.declared and each.state != "complete"]


def _matches(parameters: Parameters, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A value may be given as the job would get it, or in any form that `enqueue` takes."""

    def has(name: str, value: Any) -> bool:
        if name not in stored:
            return name in parameters.defaults and bool(value == parameters.defaults[name])
        with suppress(ArgumentError):
            if value == parameters.codecs.decode({name: stored[name]})[name]:
                return True
            value = parameters.codecs.encode({name: value})[name]
            return bool(json.loads(json.dumps(value)) == stored[name])
        return False

    return all(has(name, value) for name, value in wanted.items())


def _title(job: Job[..., ..., Any], arguments: Mapping[str, Any]) -> str:
    given = ", ".join(f"{name}={_short.repr(value)}" for name, value in arguments.items())
    return f"{display_name(job.key)}({given})" if given else display_name(job.key)


def _listed(triggers: list[TriggerInfo]) -> str:
    lines = [f"\n  {_short.repr(dict(each.arguments))}" for each in triggers[:_MOST_SHOWN]]
    return f"{len(triggers):,} waiting:{''.join(lines)}" if triggers else "None waits."
