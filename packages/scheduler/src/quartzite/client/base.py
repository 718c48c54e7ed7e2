"""What the client's `jobs`, `triggers` and so on share. Each is shaped like a `Scheduler`'s."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, cast

from quartzite.client.requests import body, pause_body
from quartzite.client.transport import Transport
from quartzite.jobs.registry import JobRef, Registry
from quartzite.jobs.specs import trigger_key
from quartzite.model.errors import NotFoundError
from quartzite.model.keys import Key, check_flag, check_key
from quartzite.model.records import GroupInfo, Page, Pause
from quartzite.operations.base import (
    MAX_PAGE_SIZE,
    Paging,
    check_filter,
    check_list_size,
    check_paging,
)
from quartzite.operations.history import check_period
from quartzite.operations.names import resolve_filter

_key_of = Registry().key
_EXACT_FILTERS = ("group", "node", "calendar", "queue", "execution_group")


def resolve_jobs(
    transport: Transport, jobs: Iterable[JobRef], *, must_exist: bool = False
) -> list[Key]:
    """Only the server knows which job group a bare name is in, and which jobs exist."""
    jobs = check_list_size(jobs)
    keys = [_key_of(job) for job in jobs]
    if not must_exist and not any(isinstance(job, str) for job in jobs):
        return keys
    names = [
        {"name": job} if isinstance(job, str) else key._asdict()
        for job, key in zip(jobs, keys, strict=True)
    ]
    return [*transport.call("resolve_jobs", body=body(jobs=names, must_exist=must_exist))]


class Resource:
    def __init__(self, transport: Transport) -> None:
        self._transport, self._call = transport, transport.call

    def _job(self, job: JobRef) -> Key:
        return resolve_jobs(self._transport, [job])[0]

    def _page(
        self, route: str, paging: Paging, path: Mapping[str, str] | None = None, **filters: Any
    ) -> Page[Any]:
        skip, take = check_paging(paging)
        query = {name: value for name, value in filters.items() if value is not None}
        query |= {name: check_filter(query[name]) for name in _EXACT_FILTERS if name in query}
        query["since"], query["until"] = check_period(query.get("since"), query.get("until"))
        if isinstance(trigger := query.get("trigger"), str):
            query["trigger"] = resolve_filter(
                trigger, lambda key: self._page(route, {"take": 1}, path, trigger=key)
            )
        for kind, find in (("job", self._job), ("trigger", trigger_key)):
            if kind in query:
                query[f"{kind}_name"], query[f"{kind}_group"] = find(query.pop(kind))
        query |= {"skip": skip, "take": take, "include_total_count": bool(paging.get("count"))}
        return cast(Page[Any], self._call(route, path, query | {"after": paging.get("after")}))

    def _find(self, route: str, path: Mapping[str, str]) -> Any:
        """Fetch one object, or return None if it is not stored."""
        with suppress(NotFoundError):
            return self._call(route, path)
        self._call("get_scheduler")  # This raises if it is the scheduler that is unknown.
        return None


class GroupedResource(Resource):
    _kind: str

    def groups(self) -> list[GroupInfo]:
        found, after = list[GroupInfo](), None
        while True:
            page = self._page(f"list_{self._kind}_groups", {"after": after, "take": MAX_PAGE_SIZE})
            found += page
            if (after := page.cursor) is None:
                return found

    def group_pause(self, group: str) -> Pause | None:
        response = self._call(f"get_{self._kind}_group_pause", self._group(group))
        return cast(Pause | None, response.pause)

    def pause_group(self, group: str, reason: str | None = None, *, by: str | None = None) -> int:
        query, document = {**self._group(group), "allow_empty": True}, pause_body(reason, by)
        return int(self._call(f"pause_{self._kind}_group", None, query, document).count)

    def resume_group(self, group: str, *, keep_others: bool = False) -> int:
        check_flag(keep_others=keep_others)
        query = {**self._group(group), "keep_others": keep_others or None}
        return int(self._call(f"resume_{self._kind}_group", None, query).count)

    def remove_group(self, group: str) -> int:
        return int(self._call(f"remove_{self._kind}_group", None, self._group(group)).count)

    def _group(self, group: str) -> dict[str, str]:
        return {"group": check_key("-", group, self._kind).group}

    def _change(self, verb: str, keys: Key | list[Key], document: Mapping[str, Any]) -> int:
        """Change one job or trigger, or a list of them, and return how many changed."""
        if isinstance(keys, list):
            document = {**body(keys=keys), **document}
            return len(self._call(f"{verb}_{self._kind}s", body=document).keys)
        return int(
            self._call(f"{verb}_{self._kind}", keys._asdict(), body=document or None).applied
        )
