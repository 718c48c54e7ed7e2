"""Handlers for the pages' forms. Each returns a sentence for the page to show."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from quartzite.admin.lookup import group_names, has_members
from quartzite.admin.remaining import (
    GROUP_FILTERS,
    NO_SINGLE_PAUSE,
    describe_pause,
    paused_already,
    still_held,
    still_paused,
)
from quartzite.admin.session import AdminSession, JobVerb, Kind, describe_scope
from quartzite.model.errors import ConflictError, NotFoundError
from quartzite.model.keys import Key, choose, display_name
from quartzite.model.records import Backfill, Pause, TriggerInfo
from quartzite.operations.base import MAX_PAGE_SIZE
from quartzite.operations.triggers import Verb
from quartzite.rules import Every, Once, Timeline, placed, rescheduled
from quartzite.rules.text import counted
from quartzite.web.api.binding import json_response
from quartzite.web.formats import absolute, sentence
from quartzite.web.pages import fields
from quartzite.web.pages.context import CurrentPage, router
from quartzite.web.pages.started import Started, StartedMany, Work
from quartzite.web.rendering import PAGES
from quartzite.wire.documents import decode
from quartzite.wire.messages import reword, reworded
from quartzite_core import ConfigurationError
from quartzite_core.util.suggestions import did_you_mean

_PREVIEWED = 100
_PAST_TENSE: dict[Verb, str] = {
    "pause": "Paused",
    "resume": "Resumed",
    "reset": "Reset",
    "remove": "Removed",
}
_JOB_VERBS: tuple[JobVerb, ...] = ("pause", "resume", "remove")


class Form(dict[str, str]):
    def __init__(self, body: bytes) -> None:
        try:
            self._pairs = parse_qsl(
                body.decode(), True, errors="strict", max_num_fields=MAX_PAGE_SIZE + 50
            )
        except ValueError:
            raise ConfigurationError("The form is not UTF-8, or has too many fields.") from None
        super().__init__(self._pairs)

    def __missing__(self, name: str) -> str:
        return ""

    @property
    def reason(self) -> str | None:
        return self["reason"].strip() or None

    def _tokens(self) -> list[Any]:
        try:
            tokens = [json.loads(value) for name, value in self._pairs if name == "key"]
        except (ValueError, RecursionError):
            tokens = []
        return tokens or [None]

    def chosen(self) -> list[Key]:
        if not all(isinstance(token, list) and len(token) == 2 for token in self._tokens()):
            raise ConfigurationError("Nothing is selected. Tick a row first.")
        return [Key(*token) for token in self._tokens()]

    def name(self) -> str:
        if not isinstance(name := self._tokens()[0], str):
            raise ConfigurationError("The form names nothing. Reload the page.")
        return name

    def names(self) -> list[str]:
        if not all(isinstance(token, str) for token in self._tokens()):
            raise ConfigurationError("Nothing is selected. Tick a row first.")
        return self._tokens()


async def _form(request: Request) -> Form:
    return Form(await request.body())


PostedForm = Annotated[Form, Depends(_form)]


class Offer(NamedTuple):
    """A sentence, and the filters of the list of paused triggers that the browser goes on to."""

    message: str
    filters: Mapping[str, str]


Change = Callable[[AdminSession, Form], str | Offer | Started | StartedMany]
_CHANGES: dict[str, Change] = {}


def change(handler: Change) -> Change:
    _CHANGES[handler.__name__.replace("_", "-")] = handler
    return handler


@router.post(PAGES + "/do/{name}")
def do(context: CurrentPage, name: str, form: PostedForm) -> Response:
    if name not in _CHANGES:
        raise HTTPException(404)
    context.session.require_write_access()
    with reworded(fields.LABELS):
        answer = _CHANGES[name](context.session, form)
    document = {"message": answer if isinstance(answer, str) else answer.message}
    if isinstance(answer, Offer):
        document["next"] = context.links.page("triggers", state="paused", **answer.filters)
    elif isinstance(answer, Started):
        document |= {"started": answer.work.token, "link": answer.work.url(context.links)}
    elif isinstance(answer, StartedMany):
        document["link"] = context.links.runs_since(answer.since, answer.jobs)
    if "text/html" in context.request.headers.get("accept", ""):
        url = document.get("next") or document.get("link") or context.links.page()
        return RedirectResponse(url, 303)
    return json_response(document)


def _summarize(verb: Verb, keys: Any, noun: str) -> str:
    if not keys:
        return f"Nothing changed: no such {noun} could be {_PAST_TENSE[verb].lower()}."
    what = display_name(keys[0]) if len(keys) == 1 else counted(len(keys), noun)
    return f"{_PAST_TENSE[verb]} {what}."


def _refuse_unseen(session: AdminSession, form: Form, what: str, pause: Pause | None) -> None:
    """A page may have stood open for long, and can only undo the pauses that it showed."""
    seen = fields.moment(form["seen"], "the page's time")
    if seen and pause and pause.at and seen < pause.at <= session.scheduler.now():
        raise ConflictError(
            f"{what} was paused ({describe_pause(pause)}) after this page was loaded, so nothing "
            "was resumed. Refresh the page, and look again."
        )


@change
def triggers(session: AdminSession, form: Form) -> str:
    verb, keys = choose(form["verb"], _PAST_TENSE, "change"), form.chosen()
    if verb != "resume":
        return _summarize(verb, session.change_triggers(verb, keys, form.reason), "trigger")

    def check(trigger: TriggerInfo) -> None:
        _refuse_unseen(session, form, display_name(trigger.key), trigger.pause)

    changed = session.change_triggers(verb, keys, keep_others=True, check=check)
    return (
        f"{_summarize(verb, changed, 'trigger')} {still_held(session.scheduler, changed)}".strip()
    )


def _offer_rest(
    session: AdminSession, message: str, jobs: Sequence[Key] = (), /, **group: str
) -> str | Offer:
    """After a resume, name the pauses that were kept, and lead to the list that can lift them."""
    if not (rest := still_paused(session.scheduler, jobs, **group)):
        return message
    if len(jobs) == 1:
        return Offer(f"{message} {rest}", {"job": jobs[0].name, "job_group": jobs[0].group})
    return Offer(f"{message} {rest}", group if "group" in group else {})


@change
def jobs(session: AdminSession, form: Form) -> str | Offer:
    verb, keys = choose(form["verb"], _JOB_VERBS, "change"), form.chosen()
    if verb != "resume":
        return _summarize(verb, session.change_jobs(verb, keys, form.reason), "job")
    changed = session.change_jobs(verb, keys, keep_others=True)
    message = _summarize(verb, changed, "job") if changed else NO_SINGLE_PAUSE
    return _offer_rest(session, message, keys)


@change
def lift(session: AdminSession, form: Form) -> str:
    """Lift one of the pauses that a job's page shows. It lists the others itself."""
    try:
        pause = decode(json.loads(form["pause"]), Pause)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise ConfigurationError("The form names no pause. Reload the page.") from None
    return f"Resumed {counted(session.lift(pause, form.chosen()[0]), 'trigger')}."


@change
def group(session: AdminSession, form: Form) -> str | Offer:
    kinds: tuple[Kind, ...] = ("job", "trigger")
    verb, kind = choose(form["verb"], _JOB_VERBS[:2], "change"), choose(form["of"], kinds, "kind")
    name, members = form.name(), session.operations_for(kind)
    if not (has_members(members, name) or (verb == "resume" and members.group_pause(name))):
        hint = did_you_mean(name, group_names(members))
        raise NotFoundError(f"No {kind} is in the group {name!r}.{hint}")
    before = members.group_pause(name)
    if verb == "resume":
        _refuse_unseen(session, form, f"The group {name}", before)
    count = session.change_group(verb, kind, name, form.reason, keep_others=True)
    message = f"{_PAST_TENSE[verb]} the group {name}, with {counted(count, 'trigger')}."
    if verb == "pause":
        return f"{message} {paused_already(before)}".strip()
    return _offer_rest(session, message, **{GROUP_FILTERS[kind]: name})


def _cancel(session: AdminSession, form: Form, *, dry_run: bool) -> tuple[int, str]:
    scope = form["execution_group"] or None, form["queue"] or None
    count = session.cancel_one_offs(*scope, dry_run=dry_run)
    return count, f"{counted(count, 'job')} of {describe_scope(*scope)}"


@change
def cancel(session: AdminSession, form: Form) -> str:
    return f"Cancelled {_cancel(session, form, dry_run=False)[1]}."


@change
def pause_all(session: AdminSession, form: Form) -> str:
    count = counted(session.pause_all(form.reason), "trigger")
    return f"Paused everything: {count}. {paused_already(session.info.pause)}".strip()


@change
def resume_all(session: AdminSession, form: Form) -> str | Offer:
    _refuse_unseen(session, form, "Everything", session.info.pause)
    count = session.resume_all(keep_others=True)
    return _offer_rest(session, f"Resumed {counted(count, 'trigger')}.")


@change
def standby(session: AdminSession, form: Form) -> str:
    return "The node is in standby." if session.change_node("standby") else "Nothing changed."


@change
def start(session: AdminSession, form: Form) -> str:
    return "The node fires jobs again." if session.change_node("start") else "Nothing changed."


def queued(session: AdminSession, job: Key, trigger: Key) -> Started:
    return Started(session.describe_queued(job, trigger), Work(trigger))


@change
def run_now(session: AdminSession, form: Form) -> Started:
    key, arguments = form.chosen()[0], None
    if form["arguments"].strip():
        declared = session.scheduler.jobs.declared_trigger(key)
        shown = declared.arguments if declared else {}
        arguments = fields.json_object(form["arguments"], "arguments", shown)
    return queued(session, key, session.run_now(key, arguments).key)


@change
def run_trigger(session: AdminSession, form: Form) -> Started:
    trigger = session.trigger(form.chosen()[0])
    return queued(session, trigger.job, session.run_like(trigger).key)


@change
def interrupt(session: AdminSession, form: Form) -> str:
    return (
        "Asked the firing to stop." if session.interrupt(form.name()) else "It has ended already."
    )


@change
def remove_calendar(session: AdminSession, form: Form) -> str:
    return (
        f"Deleted {form.name()}." if session.remove_calendar(form.name()) else "It is gone already."
    )


@change
def edit(session: AdminSession, form: Form) -> str:
    """Save the changed fields. The others stay, so two users' edits both survive."""
    trigger = session.trigger(form.chosen()[0])
    details = fields.read_details(form, trigger)
    session.update(trigger.key, details, fields.unchanged(trigger, details))
    return f"Saved {trigger.key.name}." if details else "Nothing was changed."


@change
def reschedule(session: AdminSession, form: Form) -> str:
    trigger = session.trigger(form.chosen()[0])
    schedule, start, end = fields.read_timing(form, trigger, session.scheduler)
    due = session.reschedule(trigger.key, schedule, start, end, fields.unchanged(trigger)).fire_time
    return f"Rescheduled {trigger.key.name}" + (f" for {absolute(due, schedule)}." if due else ".")


@change
def backfill(session: AdminSession, form: Form) -> Started:
    work = Work(form.chosen()[0], session.scheduler.now())
    slots = _backfill(session, form, dry_run=False).scheduled
    return Started(f"Queued {counted(len(slots), 'run')}.", work)


def _backfill(session: AdminSession, form: Form, *, dry_run: bool) -> Backfill:
    start, end = fields.moment(form["start"], "“From”"), fields.moment(form["end"], "“Until”")
    if start is None or end is None:
        raise ConfigurationError("Give both ends of the range.")
    spacing = form["spacing"].strip() or 0
    return session.backfill(form.chosen()[0], start, end, spacing=spacing, dry_run=dry_run)


def _preview(message: str, times: list[str], *, ready: bool) -> Response:
    rest = [f"and {len(times) - _PREVIEWED:,} more"] * (len(times) > _PREVIEWED)
    message = reword(message, fields.LABELS)
    return json_response({"message": message, "items": times[:_PREVIEWED] + rest, "ready": ready})


@router.post(f"{PAGES}/preview/cancel")
def preview_cancel(context: CurrentPage, form: PostedForm) -> Response:
    count, words = _cancel(context.session, form, dry_run=True)
    return _preview(words, [], ready=bool(count))


@router.post(f"{PAGES}/preview/backfill")
def preview_backfill(context: CurrentPage, form: PostedForm) -> Response:
    try:
        found = _backfill(context.session, form, dry_run=True)
    except ConfigurationError as error:
        return _preview(str(error), [], ready=False)
    schedule = context.session.trigger(form.chosen()[0]).schedule
    message = f"{counted(len(found.scheduled), 'slot')} to run"
    message += f"; {len(found.pending)} queued already" if found.pending else ""
    times = [absolute(slot, schedule) for slot in found.scheduled]
    return _preview(message, times, ready=bool(times))


@router.post(f"{PAGES}/preview/schedule")
def preview_schedule(context: CurrentPage, form: PostedForm) -> Response:
    trigger = context.session.trigger(form.chosen()[0])
    try:
        schedule, start, end = fields.read_timing(form, trigger, context.scheduler)
        schedule, start = placed(schedule, start, context.scheduler.timezone)
        schedule = schedule.resolved(*trigger.key)
        calendar = context.scheduler.calendars.get(trigger.calendar) if trigger.calendar else None
        timing: dict[str, Any] = {"start": start, "end": end, "calendar": calendar}
        if isinstance(schedule, Once) or trigger.after or not (trigger.schedule and trigger.start):
            timeline = Timeline.begin(schedule, **timing, now=context.now)
        else:
            stored = Timeline(
                trigger.schedule,
                trigger.start,
                trigger.end,
                trigger.next_fire_time,
                trigger.previous_fire_time,
                calendar=calendar,
            )
            timeline, _ = rescheduled(
                stored, schedule, **timing, now=context.now, retrying=trigger.attempt > 0
            )
        times = timeline.upcoming(1 if trigger.fixed_delay and isinstance(schedule, Every) else 5)
    except (ConfigurationError, ConflictError) as error:
        return _preview(str(error), [], ready=False)
    words = sentence(schedule.describe())
    return _preview(words, [absolute(time, schedule) for time in times], ready=True)
