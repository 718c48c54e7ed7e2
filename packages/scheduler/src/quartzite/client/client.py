"""The client for a scheduler that is served over HTTP."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Self, Unpack, cast

from quartzite.client.actions import Actions
from quartzite.client.backlog import Backlog
from quartzite.client.base import resolve_jobs
from quartzite.client.calendars import Calendars
from quartzite.client.cluster import Firings, Nodes
from quartzite.client.failures import Failures
from quartzite.client.history import RunHistory
from quartzite.client.jobs import Jobs
from quartzite.client.pauses import Pauses
from quartzite.client.requests import body, pause_body, trigger_body
from quartzite.client.results import Results
from quartzite.client.transport import Transport
from quartzite.client.triggers import Triggers
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerOptions
from quartzite.model.codes import OnConflict
from quartzite.model.health import Health
from quartzite.model.keys import check_flag
from quartzite.model.records import Enqueued, Event, Pause, SchedulerInfo
from quartzite.model.settings import Duration, positive_duration
from quartzite.operations.base import check_list_size
from quartzite.operations.cancelling import CancelRefs, ids_to_cancel
from quartzite.rules import GroupLimit, GroupLimits, Schedule, parse_duration


class Client:
    """Calls a scheduler over HTTP, with the same records and errors as a `Scheduler`.

    `url` is where the application is mounted. Other options, such as `auth`, `headers` and
    `verify`, go to `httpx.Client`.
    """

    def __init__(
        self,
        url: str,
        *,
        scheduler: str = "quartzite",
        token: str | None = None,
        timeout: float = 60,
        **options: Any,
    ) -> None:
        self._transport = transport = Transport(
            url, scheduler, token, {"timeout": timeout, **options}
        )
        self._call = transport.call
        self.jobs = Jobs(transport)
        self.triggers = Triggers(transport)
        self.pauses = Pauses(transport)
        self.calendars = Calendars(transport)
        self.firings = Firings(transport)
        self.results = Results(transport)
        self.failures = Failures(transport)
        self.backlog = Backlog(transport)
        self.nodes = Nodes(transport)
        self.history = RunHistory(transport)
        self.actions = Actions(transport)

    def close(self) -> None:
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def schedulers(self) -> list[SchedulerInfo]:
        return [*self._call("list_schedulers")]

    def info(self) -> SchedulerInfo:
        return cast(SchedulerInfo, self._call("get_scheduler"))

    def context(self) -> Mapping[str, Any]:
        return dict(self._call("get_context").context)

    def cluster_health(self, *, node: str | None = None, overdue: Duration | None = None) -> Health:
        overdue = None if overdue is None else positive_duration(overdue, "overdue")
        return cast(Health, self._call("get_health", None, {"node": node, "overdue": overdue}))

    def events(self, seconds: int = 60) -> Iterator[Event]:
        """Yield the cluster's events for this many seconds, counted from the first `next`."""
        return self._transport.events(seconds)

    def schedule(
        self,
        job: JobRef,
        schedule: Schedule,
        *,
        name: str | tuple[str, str] | None = None,
        start: datetime | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_conflict: OnConflict = "raise",
        **options: Unpack[TriggerOptions],
    ) -> Enqueued:
        [key] = resolve_jobs(self._transport, [job])
        document = trigger_body(
            key,
            schedule,
            name=name,
            start=start,
            arguments=arguments,
            on_conflict=on_conflict,
            **options,
        )
        return cast(Enqueued, self._call("schedule", body=document))

    def schedule_many(self, triggers: Iterable[Mapping[str, Any]]) -> list[Enqueued]:
        triggers = check_list_size(triggers)
        keys = resolve_jobs(self._transport, [trigger["job"] for trigger in triggers])
        documents = [
            trigger_body(**{**trigger, "job": key})
            for trigger, key in zip(triggers, keys, strict=True)
        ]
        return [*self._call("schedule_many", body={"triggers": documents})]

    def cancel(self, jobs: CancelRefs) -> int:
        return int(self._call("cancel", body=body(ids=sorted(ids_to_cancel(jobs)))).count)

    def pause_all(self, reason: str | None = None, *, by: str | None = None) -> int:
        return int(self._call("pause_all", body=pause_body(reason, by)).count)

    def resume_all(self, *, keep_others: bool = False) -> int:
        check_flag(keep_others=keep_others)
        return int(self._call("resume_all", None, {"keep_others": keep_others or None}).count)

    def paused(self) -> Pause | None:
        return self.info().pause

    def clear(self) -> None:
        self._call("clear")

    # The calls below act on the node in the server's process. A server without a node raises
    # ConflictError.

    def start(self) -> None:
        self._call("start")

    def standby(self) -> None:
        self._call("standby")

    def shutdown(self, timeout: Duration | None = None) -> bool:
        timeout = None if timeout is None else parse_duration(timeout, "timeout")
        return bool(self._call("shutdown", body=body(timeout=timeout)).finished)

    @property
    def limits(self) -> Mapping[str, GroupLimit]:
        return dict(self._call("get_limits").limits)

    def set_limits(self, limits: Mapping[str, int | GroupLimit]) -> None:
        if checked := GroupLimits(limits):
            self._call("set_limits", body=body(limits=checked.as_dict()))
        else:
            self._call("clear_limits")
