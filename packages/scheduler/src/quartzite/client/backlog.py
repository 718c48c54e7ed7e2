"""The client's `backlog`."""

from collections.abc import Sequence
from typing import Unpack, cast

from quartzite.client.base import Resource
from quartzite.client.triggers import Triggers
from quartzite.jobs.specs import TriggerRef
from quartzite.model.records import Page
from quartzite.model.reports import QueueUse, Waiting
from quartzite.model.settings import check_queue
from quartzite.operations.base import Paging


class Backlog(Resource):
    def queues(self) -> Sequence[QueueUse]:
        return [*self._call("list_queues")]

    def list(self, *, queue: str | None = None, **paging: Unpack[Paging]) -> Page[Waiting]:
        wanted = None if queue is None else check_queue(queue)
        return self._page("list_backlog", paging, queue=wanted)

    def explain(self, trigger: TriggerRef) -> str | None:
        if (found := Triggers(self._transport).get(trigger)) is None:
            return None
        return cast(str | None, self._call("explain_trigger", found.key._asdict()).reason)
