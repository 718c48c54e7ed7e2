"""A scheduler's settings, checked once."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from typing import Literal, TypedDict, get_args

from quartzite.model.codes import RESULTS, Result
from quartzite.model.keys import (
    MAX_SCHEDULER_NAME,
    check_count,
    check_flags,
    check_name,
    check_option_names,
    choose,
)
from quartzite.rules import (
    GroupLimit,
    GroupLimits,
    Once,
    Retry,
    Schedule,
    parse_duration,
    zone_name,
)
from quartzite.rules.errors import shown
from quartzite_core.errors import ConfigurationError

MAX_QUEUES = 100
_QUEUE = re.compile(r"[a-z0-9_.:/-]{1,60}")
MAX_WORKERS = 10_000

DefaultMisfire = Literal["smart", "fire_now", "skip", "ignore"]
"""The instructions that every kind of schedule has."""

Duration = timedelta | float | str
"""A timedelta, a number of seconds, or text such as "5m"."""


def positive_duration(value: Duration, what: str) -> timedelta:
    duration = parse_duration(value, what)
    if not duration:
        raise ConfigurationError(f"{what} must be longer than zero.")
    return duration


def check_retry(retry: Retry | None) -> Retry | None:
    if retry is not None and not isinstance(retry, Retry):
        raise ConfigurationError(
            f"retry= takes a policy such as Retry.fixed(3, '1m'), not {retry!r}."
        )
    return retry


def check_queue(name: object) -> str:
    """Return a queue's name as it is stored: in lower case, without outer spaces."""
    stored = name.strip().lower() if isinstance(name, str) else ""
    if not _QUEUE.fullmatch(stored):
        raise ConfigurationError(
            f"{shown(name)} cannot name a queue. Use 1 to 60 of the letters a to z, digits and "
            '"_-.:/", such as "mail".'
        )
    return stored


def check_queues(names: Iterable[str] | str | None) -> frozenset[str] | None:
    """Text may list several names, with commas between them. Blank ones are passed over."""
    if names is None:
        return None
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    parts = (p for each in given for p in (each.split(",") if isinstance(each, str) else [each]))
    try:
        queues = frozenset(check_queue(p) for p in parts if not isinstance(p, str) or p.strip())
    except ConfigurationError as error:
        raise ConfigurationError(
            f"{error} Put commas between names, or leave the setting out to serve all."
        ) from None
    if not 1 <= len(queues) <= MAX_QUEUES:
        raise ConfigurationError(
            f"queues= takes 1 to {MAX_QUEUES} names, not {len(queues)}. Leave it out to serve all."
        )
    return queues


class History:
    """What is recorded about runs and misfires, and for how long. A row limit of 0 is none."""

    def __init__(
        self,
        *,
        keep: Duration = timedelta(days=7),
        keep_by_result: Mapping[Result, Duration] | None = None,
        keep_misfires: Duration | None = None,
        max_rows: int = 100_000,
        max_rows_per_job: int = 0,
        record_arguments: bool = False,
    ) -> None:
        usual = positive_duration(keep, "keep")
        self.keep = dict.fromkeys(RESULTS, usual)
        for result, duration in (keep_by_result or {}).items():
            self.keep[choose(result, RESULTS, "result")] = positive_duration(duration, result)
        self.keep_misfires = (
            usual if keep_misfires is None else positive_duration(keep_misfires, "keep_misfires")
        )
        self.max_rows = check_count(max_rows, "max_rows", 0)
        self.max_rows_per_job = check_count(max_rows_per_job, "max_rows_per_job", 0)
        self.record_arguments = record_arguments


@dataclass(frozen=True)
class LogLimits:
    """How much of a firing's log is kept: its newest lines."""

    lines: int = 200
    bytes: int = 16_384

    def __post_init__(self) -> None:
        check_count(self.lines, "LogLimits.lines", 1)
        check_count(self.bytes, "LogLimits.bytes", 256, 16 * 1024 * 1024)


class SchedulerOptions(TypedDict, total=False):
    name: str
    workers: int
    max_ahead: int
    history: History | bool
    retry: Retry | None
    pause_when_exhausted: bool
    max_recoveries: int
    keep_failures: Duration | None
    keep_results: Duration
    timeout: Duration | None
    timeout_grace: Duration
    capture_logs: bool
    log_limits: LogLimits
    limits: Mapping[str, int | GroupLimit]
    limit_trigger_groups: bool
    queues: Iterable[str] | str | None
    timezone: str | tzinfo
    misfire: DefaultMisfire
    misfire_threshold: Duration
    check_in_interval: Duration
    check_in_tolerance: Duration
    poll_interval: Duration
    shutdown_timeout: Duration
    processes: bool
    process_max_jobs: int
    process_max_mb: int | None
    process_factory: Callable[[], object] | None


@dataclass
class Settings:
    name: str
    workers: int
    max_ahead: int
    history: History | None
    retry: Retry | None
    pause_when_exhausted: bool
    max_recoveries: int
    keep_failures: timedelta | None
    keep_results: timedelta
    timeout: timedelta
    timeout_grace: timedelta
    capture_logs: bool
    log_limits: LogLimits
    timezone: str
    misfire: DefaultMisfire
    misfire_threshold: timedelta
    check_in_interval: timedelta
    check_in_tolerance: timedelta
    poll_interval: timedelta
    shutdown_timeout: timedelta
    processes: bool
    process_max_jobs: int
    process_max_mb: int | None
    process_factory: Callable[[], object] | None
    limit_trigger_groups: bool
    limits: GroupLimits
    queues: frozenset[str] | None
    """The queues that this node serves. None serves all."""

    def default_misfire(self, schedule: Schedule) -> DefaultMisfire:
        """A one-off does not take the scheduler's, since "skip" would drop a backlog of them."""
        return "smart" if isinstance(schedule, Once) else self.misfire

    @property
    def check_in_window(self) -> float:
        """Seconds after a check-in during which peers take a node to be alive."""
        return (self.check_in_interval + self.check_in_tolerance).total_seconds()


def make_settings(options: SchedulerOptions) -> Settings:
    check_option_names(options, SchedulerOptions.__annotations__)
    check_flags(options, SchedulerOptions.__annotations__)
    history, log_limits = options.get("history", True), options.get("log_limits", LogLimits())
    if not isinstance(history, History | bool) or not isinstance(log_limits, LogLimits):
        raise ConfigurationError("history= takes a History or False, and log_limits= a LogLimits.")
    interval = positive_duration(options.get("check_in_interval", 7.5), "check_in_interval")
    keep = options.get("keep_failures")
    megabytes, factory = options.get("process_max_mb"), options.get("process_factory")
    if factory is not None and not callable(factory):
        raise ConfigurationError("process_factory= takes the function itself, without calling it.")
    return Settings(
        name=check_name(options.get("name", "quartzite"), "scheduler name", MAX_SCHEDULER_NAME),
        workers=check_count(options.get("workers", 10), "workers", 1, MAX_WORKERS),
        max_ahead=check_count(options.get("max_ahead", 500), "max_ahead", 0, MAX_WORKERS),
        history=history if isinstance(history, History) else History() if history else None,
        retry=check_retry(options.get("retry")),
        pause_when_exhausted=options.get("pause_when_exhausted", False),
        max_recoveries=check_count(options.get("max_recoveries", 3), "max_recoveries", 0, 100),
        keep_failures=None if keep is None else positive_duration(keep, "keep_failures"),
        keep_results=positive_duration(options.get("keep_results", "7d"), "keep_results"),
        timeout=parse_duration(options.get("timeout") or 0, "timeout"),
        timeout_grace=positive_duration(options.get("timeout_grace", 10), "timeout_grace"),
        capture_logs=options.get("capture_logs", False),
        log_limits=log_limits,
        limits=GroupLimits(options.get("limits")),
        limit_trigger_groups=options.get("limit_trigger_groups", False),
        queues=check_queues(options.get("queues")),
        timezone=zone_name(options.get("timezone", "UTC")),
        misfire=choose(
            options.get("misfire", "smart"), get_args(DefaultMisfire), "default misfire instruction"
        ),
        misfire_threshold=positive_duration(
            options.get("misfire_threshold", 60), "misfire_threshold"
        ),
        check_in_interval=interval,
        check_in_tolerance=positive_duration(
            options.get("check_in_tolerance", interval), "check_in_tolerance"
        ),
        poll_interval=positive_duration(options.get("poll_interval", 0.5), "poll_interval"),
        shutdown_timeout=parse_duration(options.get("shutdown_timeout", 25), "shutdown_timeout"),
        processes=options.get("processes", True),
        process_max_jobs=check_count(
            options.get("process_max_jobs", 10_000), "process_max_jobs", 1
        ),
        process_max_mb=None if megabytes is None else check_count(megabytes, "process_max_mb", 1),
        process_factory=factory,
    )
