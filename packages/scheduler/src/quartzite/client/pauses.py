"""The client's `pauses`."""

from collections.abc import Sequence

from quartzite.client.base import Resource
from quartzite.client.requests import body
from quartzite.jobs.registry import JobRef
from quartzite.model.records import Pause, PauseInfo
from quartzite.operations.base import check_filter
from quartzite.operations.pauses import check_pause


class Pauses(Resource):
    def list(
        self, *, job: JobRef | None = None, group: str | None = None, job_group: str | None = None
    ) -> Sequence[PauseInfo]:
        query = {"group": group, "job_group": job_group}
        query = {name: check_filter(value) for name, value in query.items() if value is not None}
        if job is not None:
            query["job_name"], query["job_group"] = self._job(job)
        return [*self._call("list_pauses", None, query)]

    def lift(self, pause: Pause, *, job: JobRef | None = None) -> int:
        document = body(**vars(check_pause(pause)), job=None if job is None else self._job(job))
        return int(self._call("lift_pause", body=document).count)
