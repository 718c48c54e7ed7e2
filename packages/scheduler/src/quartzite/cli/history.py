"""`quartzite history`."""

import json
from datetime import datetime
from operator import attrgetter
from typing import Any

import click

from quartzite.admin.outcomes import OUTCOMES
from quartzite.admin.redaction import redact_data
from quartzite.cli.context import (
    CommandContext,
    PastTimeType,
    arguments_option,
    confirm,
    humanize,
    humanize_fields,
    paging_options,
    redacted,
    with_scheduler,
    yes_option,
)
from quartzite.cli.options import Command
from quartzite.cli.output import print_fields, print_json
from quartzite.model.codes import MISFIRE_REASONS, RESULTS
from quartzite.model.keys import display_name
from quartzite.model.reports import Attempts
from quartzite.wire.documents import encode


def filter_options(command: Command) -> Command:
    command = paging_options(command)
    for name in ("--until", "--since"):
        command = click.option(name, type=PastTimeType())(command)
    for name in ("--node", "--trigger-group", "--trigger", "--job-group", "--job"):
        command = click.option(name)(command)
    return command


def _with_keys(context: CommandContext, filters: dict[str, Any]) -> dict[str, Any]:
    filters["job"] = context.optional_key("job", filters["job"], filters.pop("job_group"))
    group = filters.pop("trigger_group")
    return filters | {"trigger": context.optional_key("trigger", filters["trigger"], group)}


def describe_attempts(attempts: Attempts) -> list[str]:
    runs = (f"{humanize(run.fired_time)}  {run.result}  {run.id}" for run in attempts.runs)
    return [*runs, OUTCOMES[attempts.outcome]]


@click.group()
def history() -> None:
    """See past runs, misfires and operators' changes.

    Times are in UTC unless they have an offset. A duration such as 2h counts back from now.
    """


@history.command("list")
@with_scheduler
@click.option("--result", multiple=True, help=", ".join(RESULTS) + ". May be repeated.")
@filter_options
def list_(context: CommandContext, **filters: Any) -> None:
    """List runs, newest first."""
    history = context.session.scheduler.history
    page = context.search(history.runs, **_with_keys(context, filters))
    outcomes = {} if context.as_json else history.outcomes(page)
    context.print_list(
        page,
        "runs",
        {
            "id": lambda run: run.id,
            "job": lambda run: run.job.name,
            "started": lambda run: run.fired_time,
            "took": lambda run: run.duration,
            "result": lambda run: run.result,
            "in the end": lambda run: outcomes.get(run.id),
            "outcome": lambda run: redacted(run.error or run.summary),
        },
    )


@history.command()
@click.argument("run_id", metavar="ID")
@with_scheduler
def show(context: CommandContext, run_id: str) -> None:
    """Show one run, with its metrics and log."""
    run = context.session.run(run_id.strip())
    if context.as_json:
        print_json(encode(run))
        return
    fields = {
        "Run": run.id,
        "Job": run.job,
        "Trigger": run.trigger,
        "Node": run.node,
        "Result": run.result + (", and a retry was scheduled" if run.retry_scheduled else ""),
        "Started": run.fired_time,
        "Took": run.duration,
        "Retry": run.attempt or None,
        "Attempts": describe_attempts(context.session.attempts(run.id)),
        "Summary": redacted(run.summary),
        "Metrics": run.metrics,
        "Arguments": run.arguments,
        "Returned": None
        if run.value is None
        else json.dumps(redact_data(run.value), ensure_ascii=False),
        "Exception": (redacted(run.error) or "").splitlines(),
        "Log": (redacted(run.log) or "").splitlines(),
    }
    print_fields(humanize_fields(fields.items()))


@history.command("run-again")
@click.argument("run_id", metavar="ID")
@with_scheduler
@arguments_option
@yes_option
def run_again(
    context: CommandContext, run_id: str, arguments: dict[str, Any] | None, yes: bool
) -> None:
    """Run a run's job again, by default with the same arguments. A kept failure is retried."""
    past = context.session.past_run(run_id.strip())
    if warning := past.hidden_repeat:
        confirm(f"{warning} Run it all the same?", yes)
    # After a question, the run is read anew, since an answer may take long.
    run = past.run.id if warning else past
    stored = context.session.run_again(run, arguments, force=bool(warning))
    context.print_result(stored, context.session.describe_queued(past.run.job, stored.key))


@history.command()
@with_scheduler
@click.option("--reason", help=", ".join(MISFIRE_REASONS) + ".")
@filter_options
def misfires(context: CommandContext, **filters: Any) -> None:
    """List the times at which a trigger was due, and fired late or not at all."""
    context.print_list(
        context.search(context.session.scheduler.history.misfires, **_with_keys(context, filters)),
        "misfires",
        {
            "trigger": lambda misfire: misfire.trigger,
            "reason": lambda misfire: misfire.reason,
            "due": lambda misfire: misfire.scheduled_time,
            "noticed": lambda misfire: misfire.noticed_time,
            "node": lambda misfire: misfire.node,
        },
    )


@history.command()
@with_scheduler
@click.option("--since", type=PastTimeType(), default="24h ago", show_default=True)
@click.option("--until", type=PastTimeType(), help="[default: now]")
@click.option("--step", metavar="DURATION", default="1h", show_default=True)
@click.option("--job")
@click.option("--job-group")
def statistics(
    context: CommandContext,
    since: datetime,
    until: datetime | None,
    step: str,
    job: str | None,
    job_group: str | None,
) -> None:
    """Count runs by result, step by step."""
    scheduler, key = context.session.scheduler, context.optional_key("job", job, job_group)
    buckets = scheduler.history.statistics(since, until or scheduler.now(), step, job=key)
    context.print_list(buckets, "runs", {name: attrgetter(name) for name in ("start", *RESULTS)})


@history.command()
@with_scheduler
@click.option("--job")
@click.option("--job-group")
@click.option("--since", type=PastTimeType())
@click.option("--until", type=PastTimeType())
def durations(
    context: CommandContext, job: str | None, job_group: str | None, **period: Any
) -> None:
    """Show percentiles of how long the newest 1,000 runs took."""
    key = context.optional_key("job", job, job_group)
    found = context.session.scheduler.history.durations(job=key, **period)
    if context.as_json:
        print_json(encode(found))
        return
    names = ("runs", "p50", "p95", "p99", "longest")
    context.print_list([found] if found else [], "runs", {name: attrgetter(name) for name in names})


@history.command()
@with_scheduler
@paging_options
def failing(context: CommandContext, **paging: Any) -> None:
    """List the jobs that have failed for good since their last success."""
    context.print_list(
        context.session.scheduler.history.statuses(failing=True, **paging),
        "failing jobs",
        {
            "job": lambda status: display_name(status.job),
            "in a row": lambda status: status.consecutive_failures,
            "last success": lambda status: status.last_success_time,
            "last failure": lambda status: status.last_failure_time,
            "error": lambda status: redacted(status.last_failure_message),
        },
    )


@history.command()
@with_scheduler
@click.option("--actor", help="Any part of the name of who made the change.")
@click.option("--action", help="Any part of the action, such as pause.")
@click.option("--target", help="Any part of what was changed, such as a job's name.")
@click.option("--since", type=PastTimeType())
@click.option("--until", type=PastTimeType())
@paging_options
def actions(context: CommandContext, **filters: Any) -> None:
    """List who changed what, newest first."""
    log = context.session.scheduler.actions
    names = ("time", "actor", "action", "target", "details")
    context.print_list(log.list(**filters), "changes", {name: attrgetter(name) for name in names})
    if not log.is_kept():
        click.echo('No action log is kept. "quartzite db apply --action-log" adds it.', err=True)
