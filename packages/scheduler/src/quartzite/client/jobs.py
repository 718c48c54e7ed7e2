"""The client's `jobs`."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack, cast

from quartzite.client.base import GroupedResource, resolve_jobs
from quartzite.client.requests import body, checked_arguments, pause_body
from quartzite.jobs.registry import JobRef
from quartzite.model.keys import JOB_GROUP, Key, check_description, check_flag, check_key
from quartzite.model.records import Enqueued, JobInfo, Page, ParameterInfo, TriggerInfo
from quartzite.operations.base import Paging


class Jobs(GroupedResource):
    """Calls that take a job or a list of them return how many jobs they changed."""

    _kind = "job"

    def list(
        self, *, group: str | None = None, name: str | None = None, **paging: Unpack[Paging]
    ) -> Page[JobInfo]:
        return self._page("list_jobs", paging, group=group, name=name)

    def get(self, job: JobRef) -> JobInfo | None:
        return cast(JobInfo | None, self._find("get_job", self._job(job)._asdict()))

    def resolve(self, jobs: Iterable[JobRef], *, must_exist: bool = False) -> Sequence[Key]:
        return resolve_jobs(self._transport, jobs, must_exist=must_exist)

    def get_many(self, jobs: Iterable[JobRef]) -> Sequence[JobInfo]:
        return [*self._call("fetch_jobs", body=body(keys=resolve_jobs(self._transport, jobs)))]

    def parameters(self, job: JobRef) -> Sequence[ParameterInfo] | None:
        found = self._call("list_parameters", self._job(job)._asdict()).parameters
        return cast(Sequence[ParameterInfo] | None, found)

    def exists(self, job: JobRef) -> bool:
        return bool(self._call("job_exists", self._job(job)._asdict()).exists)

    def triggers(self, job: JobRef, **paging: Unpack[Paging]) -> Page[TriggerInfo]:
        return self._page("list_job_triggers", paging, self._job(job)._asdict())

    def add(
        self,
        code: JobRef,
        name: str,
        *,
        group: str = JOB_GROUP,
        data: Mapping[str, Any] | None = None,
        description: str | None = None,
        durable: bool = True,
        replace: bool = False,
    ) -> Key:
        check_flag(durable=durable, replace=replace)
        document = body(
            code=self._job(code),
            **check_key(name, group, "job")._asdict(),
            data=data,
            description=check_description(description),
            durable=durable,
            replace=replace,
        )
        return cast(Key, self._call("add_job", body=document))

    def run_now(
        self,
        job: JobRef,
        arguments: Mapping[str, Any] | None = None,
        *,
        data: Mapping[str, Any] | None = None,
    ) -> Enqueued:
        key = self._job(job)
        document = body(arguments=checked_arguments(arguments, key.name), data=data)
        return cast(Enqueued, self._call("run_now", key._asdict(), body=document))

    def pause(
        self,
        job: JobRef | builtins.list[JobRef],
        reason: str | None = None,
        *,
        by: str | None = None,
    ) -> int:
        document = pause_body(reason, by)
        return self._change("pause", self._keys(job, must_exist=True), document)

    def resume(self, job: JobRef | builtins.list[JobRef]) -> int:
        return self._change("resume", self._keys(job, must_exist=True), {})

    def remove(self, job: JobRef | builtins.list[JobRef]) -> int:
        return self._change("remove", self._keys(job, must_exist=False), {})

    def interrupt(self, job: JobRef) -> int:
        key = self._job(job)
        count = int(self._call("interrupt_job", key._asdict()).count)
        if not count:
            self.resolve([key], must_exist=True)
        return count

    def _keys(
        self, job: JobRef | builtins.list[JobRef], *, must_exist: bool
    ) -> Key | builtins.list[Key]:
        if isinstance(job, builtins.list):
            return [*self.resolve(job, must_exist=must_exist)]
        return self.resolve([job], must_exist=must_exist)[0]
