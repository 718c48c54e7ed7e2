"""Routes about kept failures."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field, StrictBool

from quartzite.admin.session import AdminSession, FailureVerb
from quartzite.model.keys import Key
from quartzite.operations.base import MAX_PAGE_SIZE
from quartzite.scheduler import Scheduler
from quartzite.web.api.binding import CurrentSession, Name, route
from quartzite.web.api.requests import JobFilter, PageQuery
from quartzite.wire.routes import Count
from quartzite_core import ConfigurationError

_TIME = "A time with an offset, or a duration back from now, such as 2d"


def _time_or_duration(text: str | None) -> datetime | str | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return text


class FailureFilters(JobFilter):
    since: str | None = Field(None, description=f"Inclusive. {_TIME}")
    until: str | None = Field(None, description=f"Exclusive. {_TIME}")
    error: str | None = Field(None, description="Any part of the error, in any letter case")
    error_type: str | None = Field(None, description="The error's first word, as a group has it")

    def filters(self, scheduler: Scheduler) -> dict[str, Any]:
        given: dict[str, Key | datetime | str | None] = {
            "job": self.job(scheduler),
            "since": _time_or_duration(self.since),
            "until": _time_or_duration(self.until),
            "error": self.error,
            "error_type": self.error_type,
        }
        return {name: value for name, value in given.items() if value is not None}


class FailureQuery(FailureFilters, PageQuery):
    pass


class FailureChoice(FailureFilters):
    """Give `ids`, or filters, or `all`."""

    ids: list[str] | None = Field(None, max_length=MAX_PAGE_SIZE)
    all: StrictBool = False


def _change(session: AdminSession, verb: FailureVerb, body: FailureChoice) -> Count:
    filters = body.filters(session.scheduler)
    if body.all == (body.ids is not None or bool(filters)):
        raise ConfigurationError(f'Say which failures to {verb}: "ids", filters, or "all": true.')
    return Count(session.change_failures(verb, body.ids, **filters))


@route
def list_failures(session: CurrentSession, query: Annotated[FailureQuery, Query()]) -> Any:
    return session.scheduler.failures.list(**query.filters(session.scheduler), **query.paging)


@route
def list_failure_groups(session: CurrentSession, query: Annotated[FailureFilters, Query()]) -> Any:
    return session.scheduler.failures.groups(**query.filters(session.scheduler))


@route
def list_failure_ids(session: CurrentSession, query: Annotated[FailureFilters, Query()]) -> Any:
    return session.scheduler.failures.ids(**query.filters(session.scheduler))


@route
def get_failure(session: CurrentSession, id: Name) -> Any:
    return session.failure(id)


@route
def retry_failures(session: CurrentSession, body: FailureChoice) -> Count:
    return _change(session, "retry", body)


@route
def discard_failures(session: CurrentSession, body: FailureChoice) -> Count:
    return _change(session, "discard", body)
