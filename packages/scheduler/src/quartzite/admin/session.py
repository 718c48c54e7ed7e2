"""One operator's session on one scheduler. Each change is authorized, made and then logged."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, Unpack

from quartzite.admin.lookup import key_hint, refuse_mistyped_group
from quartzite.admin.past_runs import PastRun
from quartzite.admin.redaction import redact
from quartzite.admin.remaining import describe_pause
from quartzite.model.errors import ConflictError, NotFoundError, StoreError
from quartzite.model.keys import Key, is_new_name
from quartzite.model.records import (
    Backfill,
    CalendarInfo,
    Enqueued,
    Failure,
    JobInfo,
    Pause,
    Run,
    SchedulerInfo,
    TriggerInfo,
)
from quartzite.model.reports import Attempts
from quartzite.model.settings import Duration
from quartzite.operations.base import check_list_size
from quartzite.operations.failures import Filters, Progress
from quartzite.operations.jobs import Jobs
from quartzite.operations.triggers import Check, Triggers, Verb
from quartzite.rules import Calendar, GroupLimit, Retry, Schedule
from quartzite.rules.text import counted
from quartzite.scheduler import Scheduler
from quartzite.schema.action_log import TEXT_SIZES
from quartzite_core import QuartziteError

Kind = Literal["job", "trigger"]
JobVerb = Literal["pause", "resume", "remove"]
FailureVerb = Literal["retry", "discard"]
_MAX_KEYS_LOGGED = 20


class ReadOnlyError(QuartziteError):
    """This operator may not change this scheduler."""


@dataclass(frozen=True)
class AdminSession:
    scheduler: Scheduler
    """Use this only to read. Changes go through the methods below, which check and log them."""
    info: SchedulerInfo
    actor: str
    is_local: bool
    """Whether the scheduler belongs to this process, and so has its jobs' code and settings."""
    read_only_reason: str | None
    """Why the session may change nothing, or None if it may make changes."""
    _record: Callable[[str, str | None, str | None], None]

    def job(self, key: Key) -> JobInfo:
        if (job := self.scheduler.jobs.get(key)) is None:
            hint = key_hint(self.scheduler.jobs, key.name) or " Check its name and group."
            raise NotFoundError(f"The job {key} is not stored.{hint}")
        return job

    def trigger(self, key: Key) -> TriggerInfo:
        if (trigger := self.scheduler.triggers.get(key)) is None:
            hint = (
                ""
                if is_new_name(key.name.removeprefix("MT_"))
                else key_hint(self.scheduler.triggers, key.name)
            )
            raise NotFoundError(
                f"The trigger {key} is not stored. It may have run its course.{hint}"
            )
        return trigger

    def calendar(self, name: str) -> CalendarInfo:
        if (calendar := self.scheduler.calendars.info(name)) is None:
            raise NotFoundError(f"The calendar {name!r} is not stored. Check its name.")
        return calendar

    def run(self, run_id: str) -> Run:
        if (run := self.scheduler.history.run(run_id)) is None:
            raise _not_recorded(run_id)
        return run

    def attempts(self, run_id: str) -> Attempts:
        if (attempts := self.scheduler.history.attempts(run_id)) is None:
            raise _not_recorded(run_id)
        return attempts

    def failure(self, failure_id: str) -> Failure:
        if (failure := self.scheduler.failures.get(failure_id)) is None:
            raise _not_kept(failure_id)
        return failure

    def past_run(self, run_id: str) -> PastRun:
        return PastRun(self.scheduler, self.run(run_id), self.attempts(run_id), self.is_local)

    def operations_for(self, kind: Kind) -> Jobs | Triggers:
        return self.scheduler.jobs if kind == "job" else self.scheduler.triggers

    def local(self) -> Scheduler:
        """Return the scheduler for a call that acts on this process's node, not on the tables."""
        if not self.is_local:
            raise ConflictError(
                f"This server has no node of {self.info.name}: it is only attached to the tables. "
                "Starting, standby, shutdown and execution limits belong to each node, so mount "
                "the API in the worker to use them. To hold the whole cluster, use pause-all."
            )
        return self.scheduler

    def require_write_access(self) -> Scheduler:
        if self.read_only_reason is not None:
            raise ReadOnlyError(self.read_only_reason)
        return self.scheduler

    def _log(self, action: str, target: object = None, details: str | None = None) -> None:
        self._record(action, None if target is None else str(target), details and redact(details))

    @contextmanager
    def _in_batches(self, action: str, target: object = None) -> Iterator[None]:
        """Log a change that stops, since its earlier batches stay committed."""
        try:
            yield
        except (StoreError, KeyboardInterrupt):
            self._log(action, target, "stopped early, and may be partly done")
            raise

    def _log_each(self, verb: str, kind: Kind, keys: Sequence[Key], details: str | None) -> None:
        """Many keys take several entries, so that a search of the log finds each of them."""
        entries, room = list[list[str]](), 0
        for name in map(str, keys):
            if len(name) > room:
                entries.append([])
                room = TEXT_SIZES["target"]
            entries[-1].append(name)
            room -= len(name) + len(", ")
        for names in entries:
            what = kind if len(keys) == 1 else counted(len(names), kind)
            self._log(f"{verb} {what}", ", ".join(names), details)

    # The scheduler

    def change_node(self, verb: Literal["start", "standby"]) -> bool:
        """Return whether the node's state changed."""
        self.require_write_access()
        getattr(self.local(), verb)()
        return self._log_node_change(verb)

    def shut_down(self, timeout: Duration | None = None) -> tuple[bool, bool]:
        """Return whether a node was running, and whether its jobs ended in time."""
        self.require_write_access()
        finished = self.local().shutdown(timeout)
        return self._log_node_change("shutdown"), finished

    def _log_node_change(self, verb: str) -> bool:
        before, after = self.info, self.scheduler.info()
        # Without a node in this process, the status is the cluster's, which others can change.
        changed = before.node_id != after.node_id or (
            after.node_id is not None and before.status != after.status
        )
        if changed:
            self._log(f"{verb} node", before.node_id or after.node_id)
        return changed

    def set_limits(self, limits: Mapping[str, int | GroupLimit]) -> None:
        self.require_write_access()
        scheduler = self.local()
        scheduler.set_limits(limits)
        words = (f"{name}: {limit}" for name, limit in scheduler.limits.items())
        self._log("set execution limits", scheduler.node_id, ", ".join(words) or "none")

    def pause_all(self, reason: str | None = None, by: str | None = None) -> int:
        with self._in_batches("pause all"):
            count = self.require_write_access().pause_all(reason, by=by or self.actor)
        self._log("pause all", None, reason)
        return count

    def resume_all(self, *, keep_others: bool = False) -> int:
        with self._in_batches("resume all"):
            count = self.require_write_access().resume_all(keep_others=keep_others)
        self._log("resume all", None, "keeping other pauses" if keep_others else None)
        return count

    def lift(self, pause: Pause, job: Key | None) -> int:
        """A pause can be lifted and resume nothing, if a group's holds the same triggers."""
        pauses = self.require_write_access().pauses
        was_there = any(each.pause == pause for each in pauses.list(job=job) if not each.of_group)
        with self._in_batches("lift pause", job):
            count = pauses.lift(pause, job=job)
        if count or was_there:
            self._log("lift pause", job, describe_pause(pause))
        return count

    def _resume_own_pause(self, keys: Sequence[Key]) -> Sequence[Key]:
        """Undo this operator's pause of some jobs, unless there are several that could be meant.

        A job has no pause of its own: pausing it pauses its triggers, as anybody might have.
        """
        pauses = self.require_write_access().pauses
        found = [
            (key, each.pause)
            for key in check_list_size(keys)
            for each in pauses.list(job=key)
            if not each.of_group and each.pause.by == self.actor
        ]
        if len(dict(found)) < len(found) or len({pause.reason for _, pause in found}) > 1:
            return []
        for key, pause in found:
            pauses.lift(pause, job=key)
        self._log_each("resume", "job", [*dict(found)], None)
        return [*dict(found)]

    def clear(self) -> None:
        with self._in_batches("clear"):
            self.require_write_access().clear()
        self._log("clear")

    def change_group(
        self,
        verb: JobVerb,
        kind: Kind,
        group: str,
        reason: str | None = None,
        by: str | None = None,
        *,
        keep_others: bool = False,
        allow_empty: bool = False,
    ) -> int:
        """An empty group can be paused, but needs `allow_empty` if it looks like a typo."""
        self.require_write_access()
        members = self.operations_for(kind)
        action = f"{_word(verb, kind)} {kind} group"
        if verb == "pause" and not allow_empty:
            refuse_mistyped_group(self.scheduler, kind, group)
        with self._in_batches(action, group):
            if verb == "pause":
                count = members.pause_group(group, reason, by=by or self.actor)
            elif verb == "resume":
                count = members.resume_group(group, keep_others=keep_others)
            else:
                count = members.remove_group(group)
        self._log(action, group, reason)
        return count

    # Jobs

    def change_jobs(
        self,
        verb: JobVerb,
        keys: Sequence[Key],
        reason: str | None = None,
        by: str | None = None,
        *,
        keep_others: bool = False,
    ) -> Sequence[Key]:
        """Pause, resume or remove jobs, and return the keys of those that changed."""
        if verb == "resume" and keep_others:
            return self._resume_own_pause(keys)
        jobs, changed = self.require_write_access().jobs, list[Key]()
        try:
            for job in jobs.get_many(keys):
                with self._in_batches(f"{_word(verb, 'job')} job", job.key):
                    if verb == "pause":
                        count = jobs.pause(job, reason, by=by or self.actor)
                    else:
                        count = jobs.resume(job) if verb == "resume" else jobs.remove(job)
                changed += [job.key] if count else []
        finally:
            self._log_each(_word(verb, "job"), "job", changed, reason)
        return changed

    def add_job(self, code: Key, key: Key, **options: Any) -> Key:
        self.require_write_access().jobs.add(code, key.name, group=key.group, **options)
        self._log("add job", key, f"with the code of {code}")
        return key

    def run_now(
        self,
        job: Key,
        arguments: Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
    ) -> Enqueued:
        stored = self.require_write_access().jobs.run_now(job, arguments, data=data)
        self._log("run now", job)
        return stored

    def run_like(self, trigger: TriggerInfo) -> Enqueued:
        stored = self.require_write_access().jobs.run_like(trigger)
        self._log("run now", trigger.job, f"like the trigger {trigger.key}")
        return stored

    def run_again(
        self, run: str | PastRun, arguments: Mapping[str, Any] | None = None, *, force: bool = False
    ) -> Enqueued:
        """A kept failure is retried instead, so that it cannot be retried once more later."""
        scheduler = self.require_write_access()
        past = self.past_run(run) if isinstance(run, str) else run
        if not force and (warning := past.hidden_repeat):
            raise ConflictError(f'{warning} To do so all the same, send "force": true.')
        if past.failure and arguments in (None, past.failure.arguments):
            return Enqueued(self.retry_failure(past.failure.id), "created", scheduler.now())
        stored = past.enqueue_repeat(arguments)
        self._log("run again", past.run.job, f"after the run {past.run.id}")
        past.note_repeat(stored)
        return stored

    def describe_queued(self, job: Key, trigger: Key) -> str:
        """Confirm a queued run in a sentence, with a warning if it will not start at once."""
        stored = self.scheduler.triggers.get(trigger)
        if stored and stored.state == "paused":
            return f"Queued {job.name}. It waits, since its group is paused."
        return f"Queued {job.name}." + ("" if self.info.living_nodes else " No node is running.")

    def interrupt_job(self, job: Key) -> int:
        if count := self.require_write_access().jobs.interrupt(job):
            self._log("interrupt job", job)
        return count

    def interrupt(self, firing_id: str) -> bool:
        firings = self.require_write_access().firings
        firing = firings.get(firing_id)
        if asked := firing is not None and firings.interrupt(firing_id):
            details = f"the run {firing_id} on {firing.node}"
            self._log("interrupt firing", firing.job or firing.trigger, details)
        return asked

    def cancel(self, ids: Sequence[str]) -> int:
        more = ", ..." if len(ids) > _MAX_KEYS_LOGGED else ""
        return self._cancel(lambda each: each.cancel(ids), ", ".join(ids[:_MAX_KEYS_LOGGED]) + more)

    def cancel_one_offs(
        self, execution_group: str | None, queue: str | None, *, dry_run: bool = False
    ) -> int:
        def cancel(scheduler: Scheduler) -> int:
            return scheduler.triggers.cancel(
                execution_group=execution_group, queue=queue, dry_run=dry_run
            )

        if dry_run:
            return cancel(self.scheduler)
        return self._cancel(cancel, describe_scope(execution_group, queue))

    def _cancel(self, cancel: Callable[[Scheduler], int], target: str) -> int:
        with self._in_batches("cancel jobs", target):
            count = cancel(self.require_write_access())
        if count:
            self._log(f"cancel {counted(count, 'job')}", target)
        return count

    # Failures

    def change_failures(
        self,
        verb: FailureVerb,
        ids: Sequence[str] | None,
        progress: Callable[[Progress], object] = lambda news: None,
        **filters: Unpack[Filters],
    ) -> int:
        """Retry or discard failures. What was done is logged even if the rest goes wrong."""
        failures, jobs = self.require_write_access().failures, Counter[Key]()

        def note(news: Progress) -> None:
            jobs.update(news.changed.values())
            progress(news)

        try:
            change = failures.retry if verb == "retry" else failures.discard
            return change(ids, progress=note, **filters)
        finally:
            if jobs:
                named = ", ".join(str(job) for job, _ in jobs.most_common(_MAX_KEYS_LOGGED))
                details = f"the failure {ids[0]}" if ids and len(ids) == 1 else None
                self._log(f"{verb} {counted(jobs.total(), 'failure')}", named, details)

    def retry_failure(self, failure_id: str) -> Key:
        """Retry one failure, and return its trigger."""
        triggers = list[Key]()
        self.change_failures(
            "retry", [failure_id], lambda news: triggers.extend(news.triggers.values())
        )
        if not triggers:
            raise _not_kept(failure_id)
        return triggers[0]

    # Triggers

    def change_triggers(
        self,
        verb: Verb,
        keys: Sequence[Key],
        reason: str | None = None,
        by: str | None = None,
        *,
        keep_others: bool = False,
        check: Check | None = None,
    ) -> Sequence[Key]:
        triggers = self.require_write_access().triggers.checking(check)
        changed = triggers.change(
            verb, [*check_list_size(keys)], reason, by=by or self.actor, keep_others=keep_others
        )
        self._log_each(_word(verb, "trigger"), "trigger", changed, reason)
        return changed

    def schedule(self, triggers: Sequence[Mapping[str, Any]]) -> list[Enqueued]:
        stored = self.require_write_access().schedule_many(check_list_size(triggers))
        keys = [each.key for each in stored if each.status in ("created", "replaced")]
        words = triggers[0]["schedule"].describe() if len(triggers) == 1 else None
        self._log_each("schedule", "trigger", keys, words)
        return stored

    def reschedule(
        self,
        key: Key,
        schedule: Schedule,
        start: datetime | None,
        end: datetime | None,
        check: Check | None = None,
    ) -> Enqueued:
        triggers = self.require_write_access().triggers.checking(check)
        stored = triggers.reschedule(key, schedule, start=start, end=end)
        self._log("reschedule trigger", key, schedule.describe())
        return stored

    def update(self, key: Key, details: Mapping[str, Any], check: Check | None = None) -> None:
        self.require_write_access().triggers.checking(check).update(key, **details)
        if details:
            self._log("edit trigger", key, "; ".join(map(_detail, details.items())))

    def backfill(
        self,
        key: Key,
        start: datetime,
        end: datetime,
        *,
        spacing: Duration = timedelta(0),
        max_slots: int = 1000,
        execution_group: str | None = None,
        dry_run: bool = False,
    ) -> Backfill:
        done = (self.scheduler if dry_run else self.require_write_access()).triggers.backfill(
            key,
            start,
            end,
            spacing=spacing,
            max_slots=max_slots,
            execution_group=execution_group,
            dry_run=dry_run,
        )
        if done.scheduled and not dry_run:
            self._log("backfill trigger", key, f"{len(done.scheduled)} from {start} to {end}")
        return done

    # Calendars

    def add_calendar(self, name: str, calendar: Calendar, **options: bool) -> None:
        self.require_write_access().calendars.add(name, calendar, **options)
        self._log("store calendar", name, calendar.describe())

    def remove_calendar(self, name: str) -> bool:
        if removed := self.require_write_access().calendars.remove(name):
            self._log("delete calendar", name)
        return removed


def describe_scope(execution_group: str | None, queue: str | None) -> str:
    given = {"execution group": execution_group, "queue": queue}
    return " in ".join(f"the {what} {name!r}" for what, name in given.items() if name is not None)


def _not_kept(failure_id: str) -> NotFoundError:
    return NotFoundError(
        f"No failure {failure_id!r} is kept. Somebody may have retried or discarded it."
    )


def _not_recorded(run_id: str) -> NotFoundError:
    return NotFoundError(f"The history has no run {run_id!r}. It may have been cleaned up.")


def _word(verb: str, kind: Kind) -> str:
    return verb if verb != "remove" else "delete" if kind == "job" else "unschedule"


def _detail(item: tuple[str, Any]) -> str:
    """Describe one edit for the action log. Job data may be confidential, so it is left out."""
    name, value = item
    if name == "data":
        return "data changed"
    words = value.describe() if isinstance(value, Retry) else "default" if value is None else value
    return f"{name.replace('_', ' ')}: {words}"
