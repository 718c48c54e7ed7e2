"""What is still known of a past run's work, for an operator who may repeat it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from quartzite.admin.outcomes import repeat_warning
from quartzite.model.errors import ConflictError
from quartzite.model.records import Enqueued, Failure, Run, TriggerInfo
from quartzite.model.reports import Attempts
from quartzite.rules import Once
from quartzite.scheduler import Scheduler
from quartzite_core.util.caching import cached_query


@dataclass(frozen=True)
class PastRun:
    """Each fact is read when it is first needed, and only once."""

    scheduler: Scheduler
    run: Run
    attempts: Attempts
    is_local: bool

    @cached_query
    def failure(self) -> Failure | None:
        """The kept failure in which the work has ended."""
        kept = self.attempts.outcome == "kept"
        return self.scheduler.failures.get(self.attempts.runs[-1].id) if kept else None

    @cached_query
    def trigger(self) -> TriggerInfo | None:
        """The run's trigger, unless that is gone or other work has its key."""
        trigger = self.scheduler.triggers.get(self.run.trigger)
        if trigger is None or trigger.job != self.run.job:
            return None
        is_other = isinstance(trigger.schedule, Once) and not self._is_own_one_off(trigger)
        return None if is_other else trigger

    def _is_own_one_off(self, trigger: TriggerInfo) -> bool:
        """A one-off stays stored to be retried, and also if it is declared or was paused."""
        if self.attempts.pending == trigger.key:
            return True
        if trigger.previous_fire_time is None or trigger.state == "executing":
            return False
        latest = self.scheduler.history.runs(trigger=trigger.key, take=1)
        return not {run.id for run in latest}.isdisjoint(run.id for run in self.attempts.runs)

    @cached_query
    def arguments(self) -> Mapping[str, Any] | None:
        """None unless the run, its failure, its trigger or its job can tell."""
        if self.run.arguments is not None:
            return self.run.arguments
        if source := self.failure or self.trigger:
            return source.arguments
        return {} if self.scheduler.jobs.takes_no_arguments(self.run.job) else None

    @property
    def why_no_arguments(self) -> str:
        if self.run.arguments_too_large:
            return "This run's arguments were too large to record."
        if self.is_local and not self.scheduler.history.records_arguments:
            return (
                "This run's arguments were not recorded. History(record_arguments=True) does that."
            )
        return "This run's arguments were not recorded when it ran."

    @property
    def hidden_repeat(self) -> str | None:
        """A warning if the run looks as if its work were undone, and that may not be so."""
        looks_done = self.run.result in ("succeeded", "skipped")
        return None if looks_done else repeat_warning(self.attempts)

    def enqueue_repeat(self, arguments: Mapping[str, Any] | None) -> Enqueued:
        if arguments is None and (arguments := self.arguments) is None:
            raise ConflictError(f"{self.why_no_arguments} Give them, or {{}} for none.")
        if self.trigger is not None:
            return self.scheduler.jobs.run_like(self.trigger, arguments)
        data = self.failure.options.get("data") if self.failure else None
        return self.scheduler.jobs.repeat(self.run, arguments, data=data or None)

    def note_repeat(self, repeat: Enqueued) -> None:
        """Count a repeat among the attempts, unless a failure or a retry still carries them on."""
        attempts = self.attempts
        if attempts.outcome not in ("kept", "pending") and repeat.fire_time:
            self.scheduler.history.note_repeat(attempts.runs[-1].id, repeat.key, repeat.fire_time)
