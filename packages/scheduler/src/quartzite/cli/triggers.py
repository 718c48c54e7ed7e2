"""`quartzite triggers`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import click

from quartzite.admin.filters import suggestions
from quartzite.admin.lookup import has_members
from quartzite.admin.session import describe_scope
from quartzite.cli.changes import change_command
from quartzite.cli.context import (
    ASSUMED_UTC,
    CommandContext,
    JsonObjectType,
    TimeType,
    arguments_option,
    confirm,
    group_option,
    humanize,
    humanize_fields,
    paging_options,
    redacted,
    with_scheduler,
    yes_option,
)
from quartzite.cli.options import Command
from quartzite.cli.output import print_fields, print_json, say
from quartzite.jobs.options import OPTIONS, Option
from quartzite.model.codes import ON_CONFLICTS, TRIGGER_STATES
from quartzite.model.errors import ConflictError, NotFoundError
from quartzite.model.keys import DEFAULT_GROUP
from quartzite.model.records import Enqueued, TriggerInfo
from quartzite.rules import Cron, Every, Once, Recurrence, Schedule, in_default_zone
from quartzite.rules.text import counted
from quartzite.scheduler import Scheduler
from quartzite.wire.documents import encode
from quartzite.wire.options import describe_option, parse_option
from quartzite.wire.routes import Affected, Applied, Count


def _apply(command: Command, *options: Any) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def detail_options(command: Command) -> Command:
    return _apply(command, *map(_detail_option, OPTIONS.values()))


def _detail_option(option: Option) -> Any:
    name = option.name.replace("_", "-")
    return click.option(
        f"--{name}/--no-{name}" if option.is_flag else f"--{name}",
        default=None,
        type=None if option.column else JsonObjectType(),
        help=f"{option.hint}: {', '.join(option.choices())}".removesuffix(": ") + ".",
    )


def schedule_options(command: Command) -> Command:
    return _apply(
        command,
        click.option("--cron", metavar="EXPRESSION"),
        click.option("--every", metavar="DURATION", help="Such as 5m."),
        click.option("--rrule", metavar="RULE", help="An RFC 5545 recurrence rule."),
        click.option("--at", type=TimeType(), help='Once, at a time such as "in 5m".'),
        click.option("--timezone", help="For --cron and --rrule."),
        click.option("--start", type=TimeType()),
        click.option("--end", type=TimeType()),
    )


def _details(given: dict[str, Any]) -> dict[str, Any]:
    """Collect the details that were given. An empty value restores the default."""
    return {
        name: parse_option(option, given[name])
        if isinstance(given[name], str)
        else given[name] or None
        for name, option in OPTIONS.items()
        if given[name] is not None
    }


def _timing(given: dict[str, Any], zone: str | None) -> tuple[Schedule, datetime | None]:
    kinds = [kind for kind in ("cron", "every", "rrule", "at") if given[kind] is not None]
    if len(kinds) != 1 or (kinds == ["at"] and given["start"]):
        raise click.UsageError("Give one of --cron, --every, --rrule and --at, which is a start.")
    if given["timezone"] and kinds[0] in ("every", "at"):
        raise click.UsageError("--timezone is for --cron and --rrule. Give a time its own offset.")
    value = given[kinds[0]]
    if kinds == ["at"]:
        return Once(), value
    if kinds == ["every"]:
        return Every(value), given["start"]
    schedule = (Cron if kinds == ["cron"] else Recurrence)(value, given["timezone"] or None)
    placed, start = in_default_zone(schedule, zone) if zone else schedule, given["start"]
    local = isinstance(placed, Recurrence) and placed.timezone != "UTC"
    assumed = start is not None and start.tzinfo is ASSUMED_UTC
    if local and assumed:
        raise click.UsageError(
            "The rule takes its day and hour from --start, which may be in UTC or in the rule's "
            "time zone. Give it an offset, such as 2030-01-31T09:00+01:00 or 2030-01-31T09:00Z."
        )
    return placed, start.replace(tzinfo=UTC) if assumed else start


def _describe_schedule(trigger: TriggerInfo) -> str:
    if trigger.unclaimed and trigger.problem and trigger.schedule:
        return f"{trigger.schedule.describe()}; {redacted(trigger.problem)}"
    if trigger.problem or trigger.schedule is None:
        return f"cannot be read: {redacted(trigger.problem)}"
    return trigger.schedule.describe()


def _zone(trigger: TriggerInfo) -> str | None:
    return getattr(trigger.schedule, "timezone", None)


def _state(trigger: TriggerInfo) -> str:
    return "unclaimed" if trigger.unclaimed else trigger.state


def _print_stored(context: CommandContext, stored: Enqueued) -> None:
    due = f" It is due at {humanize(stored.fire_time)}." if stored.fire_time else ""
    context.print_result(stored, f"{stored.status.capitalize()} {stored.key}.{due}")


@click.group(
    commands=[
        change_command("trigger", "pause", "pause", "Paused", "Pause triggers, or everything."),
        change_command("trigger", "resume", "resume", "Resumed", "Resume paused triggers."),
        change_command("trigger", "remove", "unschedule", "Unscheduled", "Remove triggers."),
    ]
)
def triggers() -> None:
    """See, pause, edit and backfill triggers.

    Times are in UTC unless they have an offset. "2h ago" and "in 5m" work too.
    """


@triggers.command("list")
@with_scheduler
@click.option("--name", help="Any part of the name.")
@click.option("--group")
@click.option("--state", help=", ".join(TRIGGER_STATES) + ".")
@click.option("--job", metavar="NAME")
@click.option("--job-group", metavar="GROUP")
@click.option("--calendar")
@click.option("--queue")
@click.option("--execution-group")
@click.option("--next-fire-before", type=TimeType(), help='Such as "in 1h".')
@paging_options
def list_(context: CommandContext, job: str | None, job_group: str | None, **filters: Any) -> None:
    """List triggers, with their schedules in words."""
    key, scheduler = context.optional_key("job", job, job_group), context.session.scheduler
    context.print_list(
        context.search(scheduler.triggers.list, job=key, **filters),
        "triggers",
        {
            "group": lambda trigger: trigger.key.group,
            "name": lambda trigger: trigger.key.name,
            "job": lambda trigger: trigger.job.name,
            "state": _state,
            "next": lambda trigger: trigger.next_fire_time,
            "schedule": _describe_schedule,
        },
    )


@triggers.command()
@click.argument("name")
@with_scheduler
@group_option
def show(context: CommandContext, name: str, group: str | None) -> None:
    """Show one trigger, and its next fire times."""
    trigger = context.session.trigger(context.key("trigger", name, group))
    upcoming = [] if trigger.problem else [*context.session.scheduler.triggers.upcoming(trigger)]
    if context.as_json:
        print_json(encode(trigger) | {"upcoming": encode(upcoming)})
        return
    fields = {
        "Trigger": trigger.key,
        "Description": redacted(trigger.description),
        "Job": trigger.job,
        "State": _state(trigger),
        "Paused": trigger.pause,
        "Schedule": _describe_schedule(trigger),
        "Waits for": trigger.after and f"{trigger.after}, on {' or '.join(trigger.when)}",
        "Not firing": redacted(context.session.scheduler.backlog.explain(trigger)),
        "Next": upcoming,
        "Previous": trigger.previous_fire_time,
        "Start": trigger.start,
        "End": trigger.end,
        **{
            option.label: describe_option(getattr(trigger, name))
            for name, option in OPTIONS.items()
            if name != "description"
        },
        "Arguments": trigger.arguments,
    }
    print_fields(humanize_fields(fields.items()))


@triggers.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@with_scheduler
@group_option
def reset(context: CommandContext, names: Sequence[str], group: str | None) -> None:
    """Take triggers out of the error state."""
    keys = [context.key("trigger", name, group) for name in names]
    changed = context.session.change_triggers("reset", keys)
    context.print_result(
        Affected(changed), f"Reset {len(changed)} of {counted(len(keys), 'trigger')}."
    )


@triggers.command()
@with_scheduler
@click.option("--execution-group", help="Its exact name, not a pattern.")
@click.option("--queue")
@click.option("--dry-run", is_flag=True, help="Only count them.")
@yes_option
def cancel(
    context: CommandContext,
    execution_group: str | None,
    queue: str | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """Cancel the one-off jobs of an execution group or a queue. Schedules stay."""
    session, scope = context.session, describe_scope(execution_group, queue)
    count = session.cancel_one_offs(execution_group, queue, dry_run=True)
    if not count:
        hint = _hint(session.scheduler, execution_group or "", queue or "")
        raise NotFoundError(f"No one-off job is in {scope}, so there is nothing to cancel.{hint}")
    if not dry_run:
        session.require_write_access()
        confirm(f"Cancel the one-off jobs of {scope}, of which there are {count:,} now?", yes)
        count = session.cancel_one_offs(execution_group, queue)
    done = "Would cancel" if dry_run else "Cancelled"
    context.print_result(Count(count), f"{done} {counted(count, 'job')} of {scope}.")


def _hint(scheduler: Scheduler, execution_group: str, queue: str) -> str:
    if execution_group and has_members(scheduler.triggers, execution_group):
        return " That is a trigger group, which `unschedule --group GROUP --all` removes."
    near = suggestions(scheduler, "trigger", {"execution_group": execution_group, "queue": queue})
    return "".join(f" Did you mean {name!r}?" for _, name in near)


@triggers.command()
@click.argument("job")
@with_scheduler
@click.option("--job-group", metavar="GROUP")
@click.option("--name", help="The trigger's name.  [default: a new one]")
@click.option("--group", default=DEFAULT_GROUP, show_default=True, help="The trigger's group.")
@schedule_options
@arguments_option
@detail_options
@click.option("--on-conflict", default="raise", help=", ".join(ON_CONFLICTS) + ".")
def schedule(context: CommandContext, job: str, job_group: str | None, **given: Any) -> None:
    """Store a new trigger for JOB."""
    order = _details(given)
    order |= {name: given[name] for name in ("name", "group", "end", "arguments", "on_conflict")}
    order["schedule"], order["start"] = _timing(given, None)
    [stored] = context.session.schedule([order | {"job": context.key("job", job, job_group)}])
    _print_stored(context, stored)


@triggers.command()
@click.argument("name")
@with_scheduler
@group_option
@schedule_options
def reschedule(context: CommandContext, name: str, group: str | None, **given: Any) -> None:
    """Give a trigger another schedule. Its zone and its end stay unless you give others."""
    old = context.session.trigger(context.key("trigger", name, group))
    new, start = _timing(given, _zone(old))

    def check(stored: TriggerInfo) -> None:
        if (_zone(stored), stored.end) != (_zone(old), old.end):
            raise ConflictError("Its time zone or its end has just changed. Look, and try again.")

    end = given["end"] or old.end
    _print_stored(context, context.session.reschedule(old.key, new, start, end, check))


@triggers.command()
@click.argument("name")
@with_scheduler
@group_option
@detail_options
def update(context: CommandContext, name: str, group: str | None, **given: Any) -> None:
    """Change a trigger's details in place.

    An empty value clears one. That gives the default queue, priority 5, and no execution group or
    node, whatever the job has.
    """
    if not (details := _details(given)):
        raise click.UsageError("Say what to change, such as --priority 7.")
    context.session.update(key := context.key("trigger", name, group), details)
    context.print_result(Applied(True), f"Updated {key}.")


@triggers.command()
@click.argument("name")
@with_scheduler
@group_option
@click.option("--from", "start", type=TimeType(), required=True)
@click.option("--to", "end", type=TimeType(), default="now", show_default=True, help="Exclusive.")
@click.option("--spacing", metavar="DURATION", default="0", help="Time between the runs.")
@click.option("--max-slots", type=int, default=1000, show_default=True)
@click.option("--execution-group", help="Instead of the trigger's.")
@click.option("--dry-run", is_flag=True, help="Only list the slots.")
def backfill(context: CommandContext, name: str, group: str | None, **options: Any) -> None:
    """Run a trigger's job once for each of its fire times in a past range."""
    done = context.session.backfill(context.key("trigger", name, group), **options)
    if options["dry_run"] and not context.as_json:
        for slot in done.scheduled:
            say(humanize(slot))
    words = (
        f"{'Would queue' if options['dry_run'] else 'Queued'} {counted(len(done.scheduled), 'run')}"
    )
    context.print_result(
        done, words + (f"; {len(done.pending)} queued already." if done.pending else ".")
    )
