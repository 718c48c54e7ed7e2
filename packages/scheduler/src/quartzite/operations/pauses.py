"""`scheduler.pauses`: telling the pauses on triggers apart, and lifting one of them."""

from collections.abc import Sequence

from quartzite.jobs.registry import JobRef
from quartzite.model.records import Pause, PauseInfo
from quartzite.operations.base import Operations, make_pause
from quartzite.operations.batching import lift_matching
from quartzite.rules import require_aware
from quartzite.store.admin.lifting import list_pauses
from quartzite_core.errors import ConfigurationError


def check_pause(pause: Pause) -> Pause:
    if not isinstance(pause, Pause):
        raise ConfigurationError("Give a pause's record, such as a trigger's `pause`.")
    make_pause(pause.reason, pause.by)
    return Pause(pause.reason, pause.by, pause.at and require_aware(pause.at, "A pause's time"))


class Pauses(Operations):
    def list(
        self, *, job: JobRef | None = None, group: str | None = None, job_group: str | None = None
    ) -> Sequence[PauseInfo]:
        """List the pauses on a job's or a group's triggers, or on all, from 2,000 paused ones."""
        equal = self._search({}, job=job, trigger_group=group, job_group=job_group).equal
        return self._transactions.read(lambda tx: list_pauses(tx, equal))

    def lift(self, pause: Pause, *, job: JobRef | None = None) -> int:
        """Resume the triggers that have this record, unless their group is paused too."""
        equal = self._search({}, job=job).equal
        return lift_matching(self._transactions, check_pause(pause), of_group=False, **equal)
