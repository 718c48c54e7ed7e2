"""The client's `history`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Unpack, cast

from quartzite.client.base import Resource, resolve_jobs
from quartzite.client.requests import body, checked_arguments
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerRef
from quartzite.model.codes import MisfireReason, Result
from quartzite.model.keys import check_flag
from quartzite.model.records import Bucket, Enqueued, JobStatus, Misfire, Page, Run
from quartzite.model.reports import Attempts, Durations
from quartzite.model.settings import Duration, positive_duration
from quartzite.operations.base import Paging, check_filter
from quartzite.operations.history import check_period, check_results
from quartzite.rules import require_aware


class RunHistory(Resource):
    def runs(
        self,
        *,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        node: str | None = None,
        result: Result | Iterable[Result] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        **paging: Unpack[Paging],
    ) -> Page[Run]:
        rest: dict[str, Any] = {"node": node, "since": since, "until": until}
        rest["results"] = check_results(result)
        return self._page("list_runs", paging, job=job, trigger=trigger, **rest)

    def run(self, run_id: str) -> Run | None:
        return cast(Run | None, self._find("get_run", {"id": check_filter(run_id)}))

    def attempts(self, run_id: str) -> Attempts | None:
        return cast(Attempts | None, self._find("get_attempts", {"id": check_filter(run_id)}))

    def durations(
        self,
        *,
        job: JobRef | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Durations | None:
        since, until = check_period(since, until)
        name, group = (None, None) if job is None else self._job(job)
        query = {"since": since, "until": until, "job_name": name, "job_group": group}
        return cast(Durations | None, self._call("get_durations", None, query))

    def run_again(
        self, run_id: str, arguments: Mapping[str, Any] | None = None, *, force: bool = False
    ) -> Enqueued:
        """Without `force`, a failed run is refused if a later attempt has succeeded or may."""
        document = body(arguments=checked_arguments(arguments, "the job"), force=force)
        return cast(Enqueued, self._call("run_again", {"id": run_id}, body=document))

    def misfires(
        self,
        *,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        node: str | None = None,
        reason: MisfireReason | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        **paging: Unpack[Paging],
    ) -> Page[Misfire]:
        rest: dict[str, Any] = {"node": node, "reason": reason, "since": since, "until": until}
        return self._page("list_misfires", paging, job=job, trigger=trigger, **rest)

    def count_misfires(self, since: datetime | None = None) -> int:
        return int(self._call("count_misfires", None, {"since": since}).count)

    def status(self, job: JobRef) -> JobStatus | None:
        return cast(JobStatus | None, self._find("get_status", self._job(job)._asdict()))

    def statuses(
        self,
        *,
        group: str | None = None,
        name: str | None = None,
        failing: bool | None = None,
        **paging: Unpack[Paging],
    ) -> Page[JobStatus]:
        if failing is not None:
            check_flag(failing=failing)
        return self._page("list_statuses", paging, group=group, name=name, failing=failing)

    def statuses_of(self, jobs: Iterable[JobRef]) -> Sequence[JobStatus]:
        return [*self._call("fetch_statuses", body=body(keys=resolve_jobs(self._transport, jobs)))]

    def statistics(
        self, since: datetime, until: datetime, step: Duration, *, job: JobRef | None = None
    ) -> Sequence[Bucket]:
        since, until = require_aware(since, "since"), require_aware(until, "until")
        step = positive_duration(step, "step")
        name, group = (None, None) if job is None else self._job(job)
        query = {"since": since, "until": until, "step": step, "job_name": name, "job_group": group}
        return [*self._call("get_statistics", None, query)]
