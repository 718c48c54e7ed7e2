"""The client's `results`."""

import time
from typing import cast

from quartzite.client.base import Resource
from quartzite.model.records import JobResult
from quartzite.model.settings import Duration
from quartzite.operations.results import ResultRef, WaitDeadline, id_of

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Results(Resource):
    """Values are plain JSON, as in any process without the job's code."""

    def get(self, job: ResultRef) -> JobResult | None:
        id_ = id_of(job)
        return cast(JobResult | None, id_ and self._find("get_result", {"id": id_}))

    def wait(self, job: ResultRef, timeout: Duration | None = None) -> JobResult:
        """This polls, so that it holds none of the server's threads."""
        deadline, pause = WaitDeadline(job, timeout), _FIRST_PAUSE
        while not ((result := self.get(deadline.id)) and result.ended):
            time.sleep(min(pause, deadline.left(result)))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        return result
