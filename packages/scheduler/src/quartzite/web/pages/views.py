"""Handlers for the pages themselves, which change nothing."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from quartzite.jobs.options import OPTIONS
from quartzite.model.codes import TRIGGER_STATES
from quartzite.model.errors import ConflictError
from quartzite.model.ids import key_id
from quartzite.model.keys import Key
from quartzite.model.records import Page
from quartzite.rules import ScheduleError
from quartzite.web.api.binding import Name, directory_of
from quartzite.web.pages.chart import coming_weeks
from quartzite.web.pages.context import CurrentPage, PageContext, router
from quartzite.web.pages.fields import editable, fingerprint, moment
from quartzite.web.rendering import PAGES, STATIC_TYPES, Links, from_segment, render, static_file
from quartzite_core import PermissionDeniedError, SchemaDriftError

_ROWS_IN_A_CARD = 8
_EMPTY_PAGE: Page[Any] = Page([], False)


async def _key(group: Name, name: Name) -> Key:
    return Key(from_segment(name), from_segment(group))


PathKey = Annotated[Key, Depends(_key)]


@router.get("/")
@router.get(f"{PAGES}/")
async def home(request: Request) -> Response:
    return RedirectResponse(Links(request).page())


@router.get(PAGES + "/static/{name}")
async def static(name: str) -> Response:
    if name not in STATIC_TYPES:
        raise HTTPException(404)
    lasting = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(static_file(name)[0], headers=lasting, media_type=STATIC_TYPES[name])


@router.get(f"{PAGES}/jobs")
def jobs(context: CurrentPage) -> Response:
    jobs, history = context.scheduler.jobs, context.scheduler.history
    find: Any = jobs.list if context.full_search else jobs.browse
    filters = context.filters("group", "name", of="job")
    page = find(**filters, **context.paging)
    return context.show(
        "jobs",
        "jobs",
        page=page,
        triggers=jobs.sample_triggers(page),
        statuses={status.job: status for status in history.statuses_of(page)}
        if history.enabled
        else {},
        group=filters["group"],
        paused_groups=jobs.paused_groups(),
    )


@router.get(PAGES + "/jobs/{group}/{name}")
def job(context: CurrentPage, key: PathKey) -> Response:
    scheduler, history = context.scheduler, context.scheduler.history
    job, declared = context.session.job(key), scheduler.jobs.declared_trigger(key)
    return context.show(
        "job",
        "jobs",
        job=job,
        arguments=declared.arguments if declared else {},
        triggers=scheduler.triggers.browse(job=key, take=_ROWS_IN_A_CARD),
        firings=scheduler.firings.list(job=key, take=_ROWS_IN_A_CARD),
        parameters=scheduler.jobs.parameters(key),
        pauses=scheduler.pauses.list(job=key),
        durations=history.durations(job=key) if history.enabled else None,
        kept=scheduler.failures.list(job=key, take=0, count=True).total
        if context.keeps_failures
        else 0,
        status_=history.status(key) if history.enabled else None,
        runs=history.runs(job=key, take=_ROWS_IN_A_CARD, quick=True)
        if history.enabled
        else _EMPTY_PAGE,
    )


@router.get(f"{PAGES}/triggers")
def triggers(context: CurrentPage) -> Response:
    triggers = context.scheduler.triggers
    filters = context.filters("group", "name", "state", "calendar", "queue", "execution_group")
    find: Any = triggers.list if context.full_search else triggers.browse
    return context.show(
        "triggers",
        "triggers",
        page=find(
            job=context.key("job"),
            next_fire_before=moment(context.text("next_fire_before"), "“Next fire before”"),
            **filters,
            **context.paging,
        ),
        group=filters["group"],
        scope={name: filters[name] for name in ("execution_group", "queue") if filters[name]},
        counts=triggers.counts(),
        states=TRIGGER_STATES,
        paused_groups=triggers.paused_groups(),
        paused_job_groups=context.scheduler.jobs.paused_groups(),
    )


@router.get(PAGES + "/triggers/{group}/{name}")
def trigger(context: CurrentPage, key: PathKey) -> Response:
    scheduler, history, trigger = (
        context.scheduler,
        context.scheduler.history,
        context.session.trigger(key),
    )
    upcoming = list[datetime]()
    with suppress(ConflictError, ScheduleError):  # The page shows the row's problem instead.
        upcoming += scheduler.triggers.upcoming(key)
    hour = context.now.replace(minute=0, second=0, microsecond=0)
    return context.show(
        "trigger",
        "triggers",
        trigger=trigger,
        upcoming=upcoming,
        why=scheduler.backlog.explain(key),
        fan_in=scheduler.results.get(key_id(key)) if trigger.state == "awaiting" else None,
        firings=scheduler.firings.list(trigger=key, take=_ROWS_IN_A_CARD),
        runs=history.runs(trigger=key, take=_ROWS_IN_A_CARD, quick=True)
        if history.enabled
        else _EMPTY_PAGE,
        fields=editable(trigger),
        shown=fingerprint(trigger),
        calendars=scheduler.calendars.names(),
        trigger_options=OPTIONS.values(),
        backfill=(hour - timedelta(days=1), context.now),
    )


@router.get(f"{PAGES}/calendars")
def calendars(context: CurrentPage) -> Response:
    return context.show(
        "calendars", "calendars", page=context.scheduler.calendars.list(**context.paging)
    )


@router.get(PAGES + "/calendars/{name}")
def calendar(context: CurrentPage, name: Name) -> Response:
    info = context.session.calendar(from_segment(name))
    return context.show(
        "calendar",
        "calendars",
        info=info,
        days=[] if info.calendar is None else coming_weeks(info.calendar, context.now),
        triggers=context.scheduler.triggers.browse(calendar=info.name, take=_ROWS_IN_A_CARD),
    )


@router.get(f"{PAGES}/schedulers")
def schedulers(context: CurrentPage) -> Response:
    return context.show("schedulers", "schedulers", schedulers=context.directory.schedulers())


@router.get(f"{PAGES}/schema")
def schema(request: Request) -> Response:
    """Show the schema's state. This must work even when no scheduler can be opened."""
    report = directory_of(request).schema()
    with suppress(SchemaDriftError, PermissionDeniedError):
        return PageContext(request).show("schema", "schema", report=report)
    return render("schema.html", Links(request), section="schema", report=report)
