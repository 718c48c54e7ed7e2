"""The client's `firings` and `nodes`."""

from collections.abc import Sequence
from typing import Unpack

from quartzite.client.base import Resource
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerRef
from quartzite.model.keys import check_name
from quartzite.model.records import FiringInfo, GroupUse, NodeInfo, Page
from quartzite.model.reports import FailedNode
from quartzite.operations.base import Paging


class Firings(Resource):
    def list(
        self,
        *,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        node: str | None = None,
        execution_group: str | None = None,
        **paging: Unpack[Paging],
    ) -> Page[FiringInfo]:
        return self._page(
            "list_firings",
            paging,
            job=job,
            trigger=trigger,
            node=node,
            execution_group=execution_group,
        )

    def groups(self) -> Sequence[GroupUse]:
        return [*self._call("list_execution_groups")]

    def interrupt(self, firing_id: str) -> bool:
        return bool(
            self._call("interrupt_firing", {"id": check_name(firing_id, "firing id")}).applied
        )


class Nodes(Resource):
    def list(self, *, name: str | None = None, **paging: Unpack[Paging]) -> Page[NodeInfo]:
        return self._page("list_nodes", paging, name=name)

    def failed(self) -> Sequence[FailedNode]:
        return [*self._call("list_failed_nodes")]
