"""The pages of the history, of one run and of work that a page has started, and their forms."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Response
from fastapi.responses import RedirectResponse

from quartzite.admin.outcomes import OUTCOMES, repeat_warning
from quartzite.admin.session import AdminSession
from quartzite.model.codes import MISFIRE_REASONS, RESULTS
from quartzite.model.errors import ConflictError
from quartzite.model.records import Page
from quartzite.web.api.binding import Name
from quartzite.web.pages.context import CurrentPage, router
from quartzite.web.pages.fields import json_object, moment
from quartzite.web.pages.forms import Form, change
from quartzite.web.pages.started import Started, Work, state_of
from quartzite.web.pages.views import PathKey
from quartzite.web.rendering import PAGES, from_segment

_PERIOD = {"since": "“From”", "until": "“Until”"}


@router.get(f"{PAGES}/history")
def history(context: CurrentPage) -> Response:
    history, of_misfires = context.scheduler.history, context.text("view") == "misfires"
    find: Any = history.misfires if of_misfires else history.runs
    word, page, durations = "reason" if of_misfires else "result", Page[Any]([], False), None
    if history.enabled:
        job, chosen = context.key("job"), context.text(word)
        period = {name: moment(context.text(name), label) for name, label in _PERIOD.items()}
        # Failures are worth a longer search, and so is a range, which a count may have led to.
        exact = context.full_search or period["since"] or str(chosen).strip().lower() == "failed"
        page = find(
            job=job,
            trigger=context.key("trigger"),
            quick=not exact,
            **context.filters("node"),
            **{word: chosen},
            **period,
            **context.paging,
        )
        if job and not of_misfires:
            durations = history.durations(job=job, **period)
    words = MISFIRE_REASONS if of_misfires else RESULTS
    return context.show(
        "history", "history", page=page, word=word, words=words, durations=durations
    )


@router.get(PAGES + "/history/{id}")
def run(context: CurrentPage, id: Name) -> Response:
    past = context.session.past_run(from_segment(id))
    run, attempts = past.run, past.attempts
    fits = run.fired_time and run.duration < datetime.max.replace(tzinfo=UTC) - run.fired_time
    return context.show(
        "run",
        "history",
        run=run,
        ended=run.fired_time + run.duration if fits and run.fired_time else None,
        arguments=past.arguments,
        why_no_arguments=past.why_no_arguments,
        attempts=attempts,
        captures_logs=context.scheduler.history.captures_logs(run.job),
        in_words=OUTCOMES[attempts.outcome],
        warning=repeat_warning(attempts),
    )


@router.get(PAGES + "/results/{group}/{name}")
def result(context: CurrentPage, key: PathKey) -> Response:
    """Follow work that was queued. Once a single run has ended, this leads to its page."""
    work = Work(key, moment(context.text("backfill"), "the backfill's start"))
    state = state_of(context.scheduler, work, **context.paging)
    if state.run is not None:
        return RedirectResponse(context.links.page("history", state.run.id))
    firings = context.scheduler.firings.list(trigger=key) if state.trigger else ()
    return context.show("result", "history", state=state, firings=firings)


@change
def run_again(session: AdminSession, form: Form) -> Started:
    past = session.past_run(form.name())
    if (warning := repeat_warning(past.attempts)) and not form["force"]:
        raise ConflictError(f"{warning} Reload the page to see its attempts, and to confirm.")
    arguments = json_object(form["arguments"], "arguments", past.arguments or {})
    trigger = session.run_again(past, arguments, force=True).key
    message = session.describe_queued(past.run.job, trigger)
    if past.failure and arguments != past.failure.arguments:
        message += " The failure with the earlier arguments is still kept."
    return Started(message, Work(trigger))
