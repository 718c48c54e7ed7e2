"""Routes about enqueued jobs, by their ids."""

from typing import Any

from pydantic import Field

from quartzite.model.errors import NotFoundError
from quartzite.operations.cancelling import MAX_CANCELLED
from quartzite.web.api.binding import CurrentSession, Name, route
from quartzite.web.api.rules import Model
from quartzite.wire.routes import Count


class JobIds(Model):
    ids: list[str] = Field(max_length=MAX_CANCELLED)


@route
def get_result(session: CurrentSession, id: Name) -> Any:
    if (result := session.scheduler.results.get(id, plain=True)) is None:
        raise NotFoundError(f"Nothing is known of the job {id!r}. It may have been forgotten.")
    return result


@route
def cancel(session: CurrentSession, body: JobIds) -> Count:
    return Count(session.cancel(body.ids))
