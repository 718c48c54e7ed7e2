"""The client's `failures`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Unpack, cast

from quartzite.client.base import Resource
from quartzite.client.requests import body
from quartzite.model.records import Failure, Page
from quartzite.model.reports import FailureGroup
from quartzite.operations.base import MAX_PAGE_SIZE, Paging, check_paging
from quartzite.operations.failures import (
    FailureRefs,
    Filters,
    Listing,
    check_filters,
    check_id,
    check_ids,
)
from quartzite.rules import parse_duration, require_aware
from quartzite_core.util.iterables import batched


class Failures(Resource):
    def list(self, **options: Unpack[Listing]) -> Page[Failure]:
        paging = {name: value for name, value in options.items() if name in Paging.__annotations__}
        query = self._query({name: value for name, value in options.items() if name not in paging})
        query["skip"], query["take"] = check_paging(paging)
        query |= {"include_total_count": bool(paging.get("count")), "after": paging.get("after")}
        return cast(Page[Failure], self._call("list_failures", None, query))

    def get(self, failure_id: str) -> Failure | None:
        return cast(Failure | None, self._find("get_failure", {"id": check_id(failure_id)}))

    def groups(self, **filters: Unpack[Filters]) -> Sequence[FailureGroup]:
        return [*self._call("list_failure_groups", None, self._query(filters))]

    def ids(self, **filters: Unpack[Filters]) -> Sequence[str]:
        return [*self._call("list_failure_ids", None, self._query(filters))]

    def retry(self, ids: FailureRefs | None = None, **filters: Unpack[Filters]) -> int:
        return self._change("retry_failures", ids, filters)

    def discard(self, ids: FailureRefs | None = None, **filters: Unpack[Filters]) -> int:
        return self._change("discard_failures", ids, filters)

    def _change(self, route: str, ids: FailureRefs | None, filters: Filters) -> int:
        """Each request takes a bounded number, so that none outlasts the timeout."""
        check_filters(filters, ids)
        chosen = batched(self.ids(**filters) if ids is None else check_ids(ids), MAX_PAGE_SIZE)
        return sum(self._call(route, body=body(ids=some)).count for some in chosen)

    def _query(self, filters: Mapping[str, Any]) -> dict[str, Any]:
        check_filters(filters)
        query = {name: value for name, value in filters.items() if value is not None}
        for name in query.keys() & {"since", "until"}:
            check = require_aware if isinstance(query[name], datetime) else parse_duration
            query[name] = check(query[name], f"{name}=")
        if "job" in query:
            query["job_name"], query["job_group"] = self._job(query.pop("job"))
        return query
