"""The HTTP API's routes. The server binds a handler to each, and the client calls them by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from quartzite.model.codes import TriggerState
from quartzite.model.health import Health
from quartzite.model.keys import MAX_DESCRIPTION, Key, check_name
from quartzite.model.records import (
    Action,
    Backfill,
    Bucket,
    CalendarInfo,
    Enqueued,
    Event,
    Failure,
    FiringInfo,
    GroupInfo,
    GroupUse,
    JobInfo,
    JobResult,
    JobStatus,
    Misfire,
    NodeInfo,
    Page,
    ParameterInfo,
    Pause,
    PauseInfo,
    Run,
    SchedulerInfo,
    TriggerInfo,
)
from quartzite.model.reports import Attempts, Durations, FailedNode, FailureGroup, QueueUse, Waiting
from quartzite.rules import GroupLimit
from quartzite_core import ConfigurationError

ROOT = "/quartz-api"


class Applied(NamedTuple):
    applied: bool


class Interrupted(NamedTuple):
    applied: bool
    count: int  # type: ignore[assignment]


class Stopped(NamedTuple):
    applied: bool
    finished: bool
    """False if a job outlasted the shutdown."""


class Exists(NamedTuple):
    exists: bool


class Count(NamedTuple):
    count: int  # type: ignore[assignment]


class Affected(NamedTuple):
    keys: Sequence[Key]


class State(NamedTuple):
    state: TriggerState | None


class Explanation(NamedTuple):
    reason: str | None


class Paused(NamedTuple):
    paused: bool
    pause: Pause | None


class Parameters(NamedTuple):
    parameters: Sequence[ParameterInfo] | None


class Limits(NamedTuple):
    limits: Mapping[str, GroupLimit]


class Context(NamedTuple):
    context: Mapping[str, Any]


@dataclass(frozen=True)
class Route:
    name: str
    method: str
    path: str
    response: Any
    summary: str

    def fill(self, **names: str) -> str:
        return self.path.format_map({part: segment(name) for part, name in names.items()})


def segment(name: str) -> str:
    """Escape a name as one path segment, including "." and "..", which a URL would resolve."""
    if "\n" in check_name(name, "name", MAX_DESCRIPTION):
        raise ConfigurationError(
            f"The name {name!r} has a line break, which a mounted application cannot take in a "
            "path. Pass it in a list, which travels in the body."
        )
    return name.replace(".", "%2E") if name in (".", "..") else quote(name, safe="")


def _under(prefix: str, *rows: tuple[str, str, Any, str]) -> list[Route]:
    """Build routes from rows of name, request, response type and summary.

    A request is the method and the rest of the path, in which K stands for `{group}/{name}`.
    """
    routes = []
    for name, request, response, summary in rows:
        method, _, rest = request.partition(" ")
        parts = ["/schedulers/{scheduler}", prefix, rest.replace("K", "{group}/{name}")]
        routes.append(Route(name, method, "/".join(filter(None, parts)), response, summary))
    return routes


# fmt: off
_ALL = [
    Route("list_schedulers", "GET", "/schedulers", list[SchedulerInfo], "List the schedulers"),
    *_under(
        "",
        ("get_scheduler", "GET", SchedulerInfo, "One scheduler"),
        ("get_context", "GET context", Context, "Where the scheduler's tables are"),
        ("get_health", "GET health", Health, "The cluster's health"),
        ("list_nodes", "GET nodes", Page[NodeInfo], "List the nodes"),
        ("list_failed_nodes", "GET nodes/failed", list[FailedNode], "Nodes that were taken over"),
        ("list_queues", "GET queues", list[QueueUse], "Queues, their due work and their nodes"),
        ("list_backlog", "GET backlog", Page[Waiting], "Due triggers, and what each waits for"),
        ("explain_trigger", "GET backlog/K", Explanation, "Why a due trigger has not fired"),
        ("list_actions", "GET actions", Page[Action], "The action log, newest first"),
        ("stream_events", "GET events", Event, "What happens, as server-sent events"),
        ("start", "POST start", Applied, "Start this process's node, or leave standby"),
        ("standby", "POST standby", Applied, "Put this process's node in standby"),
        ("shutdown", "POST shutdown", Stopped, "Shut this process's node down"),
        ("clear", "POST clear", Applied, "Remove every trigger, job, calendar and pause"),
        ("pause_all", "POST pause-all", Count, "Pause every trigger, later ones too"),
        ("resume_all", "POST resume-all", Count, "Lift every pause, or only pause-all's"),
        ("list_pauses", "GET pauses", list[PauseInfo], "The separate pauses on triggers"),
        ("lift_pause", "POST pauses/lift", Count, "Lift one of those"),
        ("get_limits", "GET execution-limits", Limits, "This process's execution limits"),
        ("set_limits", "POST execution-limits", Limits, "Replace this process's limits"),
        ("clear_limits", "DELETE execution-limits", Limits, "Lift this process's limits"),
        ("list_execution_groups", "GET execution-groups", list[GroupUse], "Groups in use"),
    ),
    *_under(
        "history",
        ("list_runs", "GET executions", Page[Run], "List runs, newest first"),
        ("get_run", "GET executions/{id}", Run, "One run, with its log"),
        ("get_attempts", "GET executions/{id}/attempts", Attempts, "A run's other attempts"),
        ("run_again", "POST executions/{id}/run-again", Enqueued, "Run the run's job again"),
        ("list_misfires", "GET misfires", Page[Misfire], "List misfires, newest first"),
        ("count_misfires", "GET misfires/count", Count, "Count missed firings"),
        ("list_statuses", "GET job-status", Page[JobStatus], "List the jobs' statuses"),
        ("get_status", "GET job-status/K", JobStatus, "One job's status"),
        ("fetch_statuses", "POST job-status/fetch", list[JobStatus], "Several jobs' statuses"),
        ("get_statistics", "GET statistics", list[Bucket], "Runs by result over time"),
        ("get_durations", "GET durations", Durations | None, "Percentiles of the newest runs"),
    ),
    *_under(
        "results",
        ("get_result", "GET {id}", JobResult, "An enqueued job's status, and its value if kept"),
        ("cancel", "POST cancel", Count, "Remove the jobs that wait, and interrupt those that run"),
    ),
    *_under(
        "failures",
        ("list_failures", "GET", Page[Failure], "List kept failures, newest first"),
        ("list_failure_groups", "GET groups", list[FailureGroup], "Count them by job and error"),
        ("list_failure_ids", "GET ids", list[str], "The ids of all that match, oldest first"),
        ("get_failure", "GET {id}", Failure, "One failure"),
        ("retry_failures", "POST retry", Count, "Run failures again"),
        ("discard_failures", "POST discard", Count, "Delete failures for good"),
    ),
    *_under(
        "jobs",
        ("list_jobs", "GET", Page[JobInfo], "List jobs"),
        ("add_job", "POST", Key, "Store a job's code under another key"),
        ("fetch_jobs", "POST fetch", list[JobInfo], "Several jobs"),
        ("resolve_jobs", "POST resolve", list[Key], "Find the keys that bare names stand for"),
        ("list_firings", "GET fire-instances", Page[FiringInfo], "List what runs now"),
        ("interrupt_firing", "POST interrupt/{id}", Applied, "Ask one firing to stop"),
        ("list_job_groups", "GET groups", Page[GroupInfo], "List job groups"),
        ("get_job_group_pause", "GET groups/{group}/paused", Paused, "Whether a group is paused"),
        ("pause_job_group", "POST pause", Count, "Pause a job group's triggers"),
        ("resume_job_group", "POST resume", Count, "Resume a job group's triggers"),
        ("remove_job_group", "POST delete-by-group", Count, "Delete a group's jobs"),
        ("pause_jobs", "POST keys/pause", Affected, "Pause several jobs"),
        ("resume_jobs", "POST keys/resume", Affected, "Resume several jobs"),
        ("remove_jobs", "POST delete", Affected, "Delete several jobs"),
        ("get_job", "GET K", JobInfo, "One job"),
        ("remove_job", "DELETE K", Applied, "Delete a job and its triggers"),
        ("job_exists", "GET K/exists", Exists, "Whether a job is stored"),
        ("list_job_triggers", "GET K/triggers", Page[TriggerInfo], "List a job's triggers"),
        ("list_parameters", "GET K/parameters", Parameters, "A job's parameters, if known"),
        ("pause_job", "POST K/pause", Applied, "Pause a job's triggers"),
        ("resume_job", "POST K/resume", Applied, "Resume a job's triggers"),
        ("run_now", "POST K/trigger", Enqueued, "Run a job now"),
        ("interrupt_job", "POST K/interrupt", Interrupted, "Ask a job's firings to stop"),
    ),
    *_under(
        "triggers",
        ("list_triggers", "GET", Page[TriggerInfo], "List triggers"),
        ("fetch_triggers", "POST fetch", list[TriggerInfo], "Several triggers"),
        ("schedule", "POST schedule", Enqueued, "Store a trigger"),
        ("schedule_many", "POST schedule-multiple", list[Enqueued], "Store several, or none"),
        ("list_trigger_groups", "GET groups", Page[GroupInfo], "List trigger groups"),
        ("get_trigger_group_pause", "GET groups/{group}/paused", Paused, "Whether it is paused"),
        ("pause_trigger_group", "POST pause", Count, "Pause a trigger group"),
        ("resume_trigger_group", "POST resume", Count, "Resume a trigger group"),
        ("remove_trigger_group", "POST unschedule-by-group", Count, "Unschedule a group"),
        ("cancel_one_offs", "POST cancel", Count, "Cancel an execution group's or a queue's jobs"),
        ("pause_triggers", "POST keys/pause", Affected, "Pause several triggers"),
        ("resume_triggers", "POST keys/resume", Affected, "Resume several triggers"),
        ("reset_triggers", "POST keys/reset-from-error-state", Affected, "Reset several triggers"),
        ("remove_triggers", "POST unschedule", Affected, "Unschedule several triggers"),
        ("get_trigger", "GET K", TriggerInfo, "One trigger"),
        ("trigger_exists", "GET K/exists", Exists, "Whether a trigger is stored"),
        ("get_trigger_state", "GET K/state", State, "A trigger's state; null if it is not stored"),
        ("list_upcoming", "GET K/upcoming", list[datetime], "A trigger's next fire times"),
        ("pause_trigger", "POST K/pause", Applied, "Pause a trigger"),
        ("resume_trigger", "POST K/resume", Applied, "Resume a trigger"),
        ("reset_trigger", "POST K/reset-from-error-state", Applied, "Leave the error state"),
        ("remove_trigger", "POST K/unschedule", Applied, "Unschedule a trigger"),
        ("reschedule", "POST K/reschedule", Enqueued, "Give a trigger another schedule"),
        ("update_trigger", "POST K/update-details", Applied, "Change the details that are sent"),
        ("backfill", "POST K/backfill", Backfill, "Run a trigger's past fire times"),
    ),
    *_under(
        "calendars",
        ("list_calendars", "GET", Page[CalendarInfo], "List calendars"),
        ("add_calendar", "POST", Applied, "Store a calendar"),
        ("get_calendar", "GET {calendar}", CalendarInfo, "One calendar"),
        ("remove_calendar", "DELETE {calendar}", Applied, "Delete a calendar that is not in use"),
        ("calendar_exists", "GET {calendar}/exists", Exists, "Whether a calendar is stored"),
    ),
]
# fmt: on

ROUTES = {route.name: route for route in _ALL}
