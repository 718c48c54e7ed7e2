"""The queries and bodies that the API takes."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, AwareDatetime, Field, StrictBool, StrictInt, create_model

from quartzite.admin.filters import as_stored, key_filter
from quartzite.admin.session import Kind
from quartzite.jobs.options import OPTIONS, Option
from quartzite.model import codes
from quartzite.model.keys import DEFAULT_GROUP, JOB_GROUP, Key
from quartzite.model.records import Enqueued, Pause, receipt
from quartzite.operations.base import MAX_PAGE_SIZE, PAGE_SIZE, Paging
from quartzite.operations.results import check_id
from quartzite.rules import Retry
from quartzite.scheduler import Scheduler
from quartzite.web.api.rules import AnyCalendar, AnySchedule, Duration, Model
from quartzite.wire.documents import MAX_DEPTH, decode_retry, pascal, snake
from quartzite_core import ConfigurationError

MAX_SKIP = 2**31 - 1


def _words(choices: Any) -> Any:
    """List the choices in OpenAPI only. The operation checks the word, and suggests the nearest."""
    return Field(json_schema_extra={"enum": [pascal(word) for word in get_args(choices)]})


def check_depth(document: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        nests = (value for value in level if isinstance(value, dict | list))
        level = [
            item for nest in nests for item in (nest.values() if isinstance(nest, dict) else nest)
        ]
    if level:
        raise ConfigurationError(f"JSON nests at most {MAX_DEPTH} deep here")
    return document


_Snake = AfterValidator(snake)
State = Annotated[str, _words(codes.TriggerState), _Snake]
Result = Annotated[str, _words(codes.Result), _Snake]
Reason = Annotated[str, _words(codes.MisfireReason), _Snake]
When = Annotated[str, _words(codes.When), _Snake]
OnConflict = Annotated[str, _words(codes.OnConflict), _Snake]
JobId = Annotated[str, AfterValidator(check_id)]
Json = Annotated[dict[str, Any], AfterValidator(check_depth)]


_LOOKED_UP = "Without its group, as the lists show it, in any letter case"


def _pair(scheduler: Scheduler, of: Kind, name: str | None, group: str | None) -> Key | None:
    if name is None and group is not None:
        raise ConfigurationError(f"{of}Group needs {of}Name: together they name one {of}.")
    return key_filter(scheduler, of, name, group)


class PageQuery(Model):
    skip: int = Field(0, ge=0, le=MAX_SKIP)
    take: int = Field(PAGE_SIZE, ge=0, le=MAX_PAGE_SIZE)
    after: str | None = Field(None, description="The cursor of the page before")
    include_total_count: bool = False

    @property
    def paging(self) -> Paging:
        return {
            "skip": self.skip,
            "take": self.take,
            "after": self.after,
            "count": self.include_total_count,
        }


class NameQuery(PageQuery):
    name: str | None = Field(
        None, description="Any part of the name or of GROUP.NAME, in any letter case"
    )


class JobQuery(NameQuery):
    group: str | None = None


class JobFilter(Model):
    job_name: str | None = Field(None, description=_LOOKED_UP)
    job_group: str | None = None

    def job(self, scheduler: Scheduler) -> Key | None:
        return _pair(scheduler, "job", self.job_name, self.job_group)


class TriggerQuery(JobFilter, JobQuery):
    state: State | None = None
    calendar: str | None = None
    queue: str | None = None
    execution_group: str | None = None
    next_fire_before: AwareDatetime | None = None


class _FiringFilters(JobFilter, PageQuery):
    trigger_name: str | None = Field(None, description=_LOOKED_UP)
    trigger_group: str | None = None
    node: str | None = None

    def filters(self, scheduler: Scheduler, **more: Any) -> dict[str, Any]:
        trigger = _pair(scheduler, "trigger", self.trigger_name, self.trigger_group)
        names = as_stored(scheduler, node=self.node, **more)
        return {"job": self.job(scheduler), "trigger": trigger, **names, **self.paging}


class FiringQuery(_FiringFilters):
    execution_group: str | None = None


class Period(Model):
    since: AwareDatetime | None = Field(None, description="Inclusive")
    until: AwareDatetime | None = Field(None, description="Exclusive")


class RunQuery(Period, _FiringFilters):
    result: Result | None = None
    results: list[str] = Field([], description="Several results, repeated or with commas between")
    fired_from: AwareDatetime | None = Field(None, description="Quartz.NET's name for since")

    def selection(self, scheduler: Scheduler) -> dict[str, Any]:
        if (self.result and self.results) or (self.since and self.fired_from):
            raise ConfigurationError("Give only one of result and results, or since and firedFrom.")
        words = [snake(word) for each in self.results for word in each.split(",") if word.strip()]
        since = self.since or self.fired_from
        return self.filters(scheduler, result=self.result or words, since=since, until=self.until)


class StatusQuery(JobQuery):
    failing: bool | None = Field(None, description="It has failed for good since its last success")


class ActionQuery(Period, PageQuery):
    """Each text matches any part, in any letter case."""

    actor: str | None = None
    action: str | None = None
    target: str | None = None


class MisfireQuery(Period, _FiringFilters):
    reason: Reason | None = None


class JobPeriod(Period, JobFilter):
    pass


class StatisticsQuery(JobPeriod):
    step: str = "01:00:00"


class HealthQuery(Model):
    node: str | None = Field(None, description="Judge this node alone")
    overdue: str | None = Field(None, description="Degraded if a trigger is this late")


class Shutdown(Model):
    timeout: Duration | None = None


class GroupQuery(Model):
    group: str


class PauseGroupQuery(GroupQuery):
    allow_empty: bool = Field(False, description="Even if it is empty and looks like a typo")


class ResumeQuery(Model):
    keep_others: bool = Field(False, description="Lift only this pause, and no separate one")


class ResumeGroupQuery(ResumeQuery, GroupQuery):
    pass


class PauseQuery(Model):
    job_name: str | None = None
    job_group: str | None = Field(None, description="Without jobName, all of its jobs")
    group: str | None = Field(None, description="A trigger group")


class JobKey(Model):
    name: str
    group: str = JOB_GROUP

    @property
    def key(self) -> Key:
        return Key(self.name, self.group)


class TriggerKey(JobKey):
    group: str = DEFAULT_GROUP


class Parent(TriggerKey):
    fire_time: AwareDatetime | None = Field(
        None, description="When it was due. With this, it may have finished already"
    )
    id: JobId | None = Field(None, description="With fireTime, which of the key's jobs it is")
    discarded: StrictBool = Field(False, description="Its receipt said so")

    @property
    def reference(self) -> Key | Enqueued:
        if self.discarded:
            return receipt(self.key, "discarded", self.fire_time, self.id)
        if self.fire_time is None:
            return self.key
        return receipt(self.key, "created", self.fire_time, self.id)


def _references(after: Any) -> Any:
    if isinstance(after, list):
        return [*map(_references, after)]
    return after.reference if isinstance(after, Parent) else after


class JobName(Model):
    name: str
    group: str | None = Field(None, description="Leave it out to look the name up")

    @property
    def reference(self) -> str | Key:
        return self.name if self.group is None else Key(self.name, self.group)


class JobNames(Model):
    jobs: list[JobName] = Field(max_length=MAX_PAGE_SIZE)
    must_exist: StrictBool = Field(
        False, description="Answer 404 unless each is registered or stored"
    )


class PauseReason(Model):
    reason: str | None = None
    requested_by: str | None = Field(None, description="By default the authenticated user")


NO_REASON = PauseReason.model_construct()


class LiftPause(Model):
    """A pause's record, as it was read."""

    reason: str | None = None
    by: str | None = None
    at: AwareDatetime | None = None
    job: JobKey | None = Field(None, description="Only on this job's triggers")


class JobKeys(Model):
    keys: list[JobKey] = Field(max_length=MAX_PAGE_SIZE)


class TriggerKeys(Model):
    keys: list[TriggerKey] = Field(max_length=MAX_PAGE_SIZE)


class PauseJobs(PauseReason, JobKeys):
    pass


class PauseTriggers(PauseReason, TriggerKeys):
    pass


def keys_of(body: JobKeys | TriggerKeys) -> list[Key]:
    return [each.key for each in body.keys]


class NewJob(JobKey):
    code: JobKey = Field(description="The job whose code the new one runs")
    description: str | None = None
    data: Json | None = None
    durable: StrictBool = True
    replace: StrictBool = False


class RunAgain(Model):
    arguments: Json | None = None
    force: StrictBool = Field(
        False, description="Even if a later attempt has succeeded or is to come"
    )


class RunNow(Model):
    arguments: Json | None = None
    data: Json | None = None


_ON_THE_WIRE = {
    int: StrictInt,
    bool: StrictBool,
    Retry: str,
    timedelta: Duration,
    Mapping[str, Any]: Json,
}


def _option_field(option: Option) -> tuple[Any, Any]:
    if option.choices():
        kind: Any = Annotated[str, _words(option.type), _Snake]
    else:
        kind = _ON_THE_WIRE.get(option.type, option.type)
    return kind | None, Field(None, description=option.hint)


_OPTION_FIELDS: dict[str, Any] = {name: _option_field(option) for name, option in OPTIONS.items()}


class Details(create_model("Options", __base__=Model, **_OPTION_FIELDS)):  # type: ignore[misc]
    """What is left out stays as it is, and null puts the default back."""

    def details(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in OPTIONS if name in self.model_fields_set}
        return {
            name: decode_retry(value)
            if value is not None and OPTIONS[name].type is Retry
            else value
            for name, value in given.items()
        }


class Timing(Model):
    schedule: AnySchedule
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None


class NewTrigger(Details, Timing):
    job: JobKey
    name: str | None = Field(None, description="By default a new one")
    group: str = DEFAULT_GROUP
    arguments: Json | None = None
    after: Parent | JobId | list[Parent | JobId] | None = None
    when: list[When] | None = None
    paused: PauseReason | None = Field(None, description="Store it paused")
    on_conflict: OnConflict | None = None

    def schedule_arguments(self, actor: str) -> dict[str, Any]:
        """Return the arguments for `Scheduler.schedule`."""
        return self.details() | {
            "job": self.job.key,
            "schedule": self.schedule.build(),
            "after": _references(self.after),
            "paused": self.paused and Pause(self.paused.reason, self.paused.requested_by or actor),
            "on_conflict": self.on_conflict or "raise",
            **{
                name: getattr(self, name)
                for name in ("name", "group", "start", "end", "arguments", "when")
            },
        }


class NewTriggers(Model):
    triggers: list[NewTrigger] = Field(max_length=MAX_PAGE_SIZE)


class BackfillRange(Model):
    start: AwareDatetime
    end: AwareDatetime = Field(description="Exclusive")
    spacing: Duration = "00:00:00"
    max_slots: StrictInt = 1000
    execution_group: str | None = None
    dry_run: StrictBool = False


class OneOffs(Model):
    execution_group: str | None = Field(None, description="Its exact name, not a template")
    queue: str | None = None
    dry_run: StrictBool = Field(False, description="Only count the one-offs. Schedules always stay")


class NewCalendar(Model):
    name: str
    calendar: AnyCalendar
    replace: StrictBool = False
    update_triggers: StrictBool = True


class Limit(Model):
    limit: StrictInt | None = None
    scope: str = Field("Node", json_schema_extra={"enum": ["Node", "Cluster"]})
    rate: str | None = Field(None, examples=["10/s"])
    ordered: StrictBool = False


class NewLimits(Model):
    limits: dict[str, StrictInt | Limit] = Field(examples=[{"tenant:*": 2}])
