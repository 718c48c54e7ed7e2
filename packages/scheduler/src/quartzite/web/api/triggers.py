"""Routes about triggers."""

from typing import Annotated, Any

from fastapi import Query

from quartzite.admin.filters import as_stored
from quartzite.operations.base import MAX_PAGE_SIZE, page_of_groups
from quartzite.web.api.binding import CurrentSession, Name, PathKey, route
from quartzite.web.api.requests import (
    NO_REASON,
    BackfillRange,
    Details,
    GroupQuery,
    NewTrigger,
    NewTriggers,
    OneOffs,
    PageQuery,
    PauseGroupQuery,
    PauseReason,
    PauseTriggers,
    ResumeGroupQuery,
    ResumeQuery,
    Timing,
    TriggerKeys,
    TriggerQuery,
    keys_of,
)
from quartzite.wire.routes import Affected, Applied, Count, Exists, Paused, State

Group = Annotated[GroupQuery, Query()]


@route
def list_triggers(session: CurrentSession, query: Annotated[TriggerQuery, Query()]) -> Any:
    scheduler, names = session.scheduler, ("group", "name", "state", "calendar", "queue")
    given = query.model_dump(include={*names, "execution_group", "next_fire_before"})
    filters = as_stored(scheduler, job=query.job(scheduler), **given)
    return scheduler.triggers.list(**filters, **query.paging)


@route
def fetch_triggers(session: CurrentSession, body: TriggerKeys) -> Any:
    return session.scheduler.triggers.get_many(keys_of(body))


@route
def schedule(session: CurrentSession, body: NewTrigger) -> Any:
    return session.schedule([body.schedule_arguments(session.actor)])[0]


@route
def schedule_many(session: CurrentSession, body: NewTriggers) -> Any:
    return session.schedule(
        [trigger.schedule_arguments(session.actor) for trigger in body.triggers]
    )


@route
def list_trigger_groups(session: CurrentSession, query: Annotated[PageQuery, Query()]) -> Any:
    return page_of_groups(session.scheduler.triggers.groups(), query.paging)


@route
def get_trigger_group_pause(session: CurrentSession, group: Name) -> Paused:
    pause = session.scheduler.triggers.group_pause(group)
    return Paused(pause is not None, pause)


@route
def pause_trigger_group(
    session: CurrentSession,
    query: Annotated[PauseGroupQuery, Query()],
    pause: PauseReason = NO_REASON,
) -> Count:
    why = (pause.reason, pause.requested_by)
    return Count(
        session.change_group("pause", "trigger", query.group, *why, allow_empty=query.allow_empty)
    )


@route
def resume_trigger_group(
    session: CurrentSession, query: Annotated[ResumeGroupQuery, Query()]
) -> Count:
    return Count(
        session.change_group("resume", "trigger", query.group, keep_others=query.keep_others)
    )


@route
def remove_trigger_group(session: CurrentSession, query: Group) -> Count:
    return Count(session.change_group("remove", "trigger", query.group))


@route
def cancel_one_offs(session: CurrentSession, body: OneOffs) -> Count:
    return Count(session.cancel_one_offs(body.execution_group, body.queue, dry_run=body.dry_run))


@route
def pause_triggers(session: CurrentSession, body: PauseTriggers) -> Affected:
    return Affected(session.change_triggers("pause", keys_of(body), body.reason, body.requested_by))


@route
def resume_triggers(
    session: CurrentSession, body: TriggerKeys, query: Annotated[ResumeQuery, Query()]
) -> Affected:
    return Affected(session.change_triggers("resume", keys_of(body), keep_others=query.keep_others))


@route
def reset_triggers(session: CurrentSession, body: TriggerKeys) -> Affected:
    return Affected(session.change_triggers("reset", keys_of(body)))


@route
def remove_triggers(session: CurrentSession, body: TriggerKeys) -> Affected:
    return Affected(session.change_triggers("remove", keys_of(body)))


@route
def get_trigger(session: CurrentSession, key: PathKey) -> Any:
    return session.trigger(key)


@route
def trigger_exists(session: CurrentSession, key: PathKey) -> Exists:
    return Exists(session.scheduler.triggers.get(key) is not None)


@route
def get_trigger_state(session: CurrentSession, key: PathKey) -> State:
    trigger = session.scheduler.triggers.get(key)
    return State(None if trigger is None else trigger.state)


@route
def list_upcoming(
    session: CurrentSession, key: PathKey, count: Annotated[int, Query(ge=0, le=MAX_PAGE_SIZE)] = 5
) -> Any:
    return session.scheduler.triggers.upcoming(key, count)


@route
def pause_trigger(session: CurrentSession, key: PathKey, pause: PauseReason = NO_REASON) -> Applied:
    return Applied(bool(session.change_triggers("pause", [key], pause.reason, pause.requested_by)))


@route
def resume_trigger(
    session: CurrentSession, key: PathKey, query: Annotated[ResumeQuery, Query()]
) -> Applied:
    return Applied(bool(session.change_triggers("resume", [key], keep_others=query.keep_others)))


@route
def reset_trigger(session: CurrentSession, key: PathKey) -> Applied:
    return Applied(bool(session.change_triggers("reset", [key])))


@route
def remove_trigger(session: CurrentSession, key: PathKey) -> Applied:
    return Applied(bool(session.change_triggers("remove", [key])))


@route
def reschedule(session: CurrentSession, key: PathKey, body: Timing) -> Any:
    return session.reschedule(key, body.schedule.build(), body.start, body.end)


@route
def update_trigger(session: CurrentSession, key: PathKey, body: Details) -> Applied:
    session.update(key, details := body.details())
    return Applied(bool(details))


@route
def backfill(session: CurrentSession, key: PathKey, body: BackfillRange) -> Any:
    return session.backfill(key, **body.model_dump())
