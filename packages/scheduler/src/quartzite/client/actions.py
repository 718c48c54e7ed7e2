"""The client's `actions`."""

from datetime import datetime
from typing import Any, Unpack

from quartzite.client.base import Resource
from quartzite.model.records import Action, Page
from quartzite.operations.base import Paging


class Actions(Resource):
    def list(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        target: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        **paging: Unpack[Paging],
    ) -> Page[Action]:
        parts: dict[str, Any] = {"actor": actor, "action": action, "target": target}
        return self._page("list_actions", paging, since=since, until=until, **parts)
