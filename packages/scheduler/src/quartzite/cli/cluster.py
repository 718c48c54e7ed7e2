"""`quartzite health`, `nodes`, `schedulers` and `calendars`."""

from collections.abc import Sequence
from typing import Any

import click

from quartzite import Requirement, Scheduler
from quartzite.cli.context import (
    CommandContext,
    humanize,
    open_directory,
    paging_options,
    with_scheduler,
)
from quartzite.cli.errors import FAILED
from quartzite.cli.options import json_option, store_options
from quartzite.cli.output import print_json, print_table
from quartzite.model.keys import Key, display_name
from quartzite.model.records import CalendarInfo
from quartzite.wire.documents import encode
from quartzite.wire.routes import Applied


def _requirement(context: CommandContext, text: str) -> tuple[Key | None, Requirement]:
    job, equals, window = text.rpartition("=")
    if not (equals and job.strip()):
        raise click.UsageError(f"--require takes JOB=WINDOW, such as clean_up=26h, not {text!r}.")
    within, _, status = window.rpartition(",")
    is_unhealthy = status.strip().lower() == "unhealthy"
    rule = Requirement(within, "unhealthy") if is_unhealthy else Requirement(window)
    return context.optional_key("job", job.strip(), None), rule


@click.command()
@with_scheduler
@click.option(
    "--require",
    "required",
    metavar="JOB=WINDOW",
    multiple=True,
    help="Degraded unless the job has succeeded this recently, such as clean_up=26h. "
    "With clean_up=26h,unhealthy it is unhealthy. May be repeated.",
)
@click.option("--node", metavar="ID", help="Judge this node alone.")
@click.option(
    "--overdue",
    metavar="DURATION",
    help="Degraded if a trigger is this late, and unhealthy at twice that.",
)
@click.option("--allow-degraded", is_flag=True, help="Exit with 0 when degraded.")
def health(
    context: CommandContext,
    required: Sequence[str],
    node: str | None,
    overdue: str | None,
    allow_degraded: bool,
) -> None:
    """Check the cluster, for a probe or a monitor.

    Exit status: 0 healthy, 1 degraded or unhealthy, 2 bad usage or no connection.
    """
    attached = context.session.scheduler
    scheduler = Scheduler(
        attached.store,
        name=attached.name,
        history=attached.history.enabled,
        require=dict(_requirement(context, text) for text in required),
    )
    found = scheduler.cluster_health(node=node, overdue=overdue)
    ok = found.status == "healthy" or (found.status == "degraded" and allow_degraded)
    if context.as_json:
        print_json({"ok": ok, **encode(found)})
    else:
        click.echo(found.status)
        print_table(
            ["check", "status", "message"],
            [(check.name, check.status, check.message) for check in found.checks],
        )
    if not ok:
        raise click.exceptions.Exit(FAILED)


@click.group()
def nodes() -> None:
    """See the cluster's nodes."""


@nodes.command("list")
@with_scheduler
@click.option("--name", help="Any part of the id.")
@paging_options
def list_nodes(context: CommandContext, **filters: Any) -> None:
    """List nodes, as alive, overdue or failed."""
    context.print_list(
        context.session.scheduler.nodes.list(**filters),
        "nodes",
        {
            "id": lambda node: node.id,
            "state": lambda node: node.state + ", standby" * node.standby,
            "last check-in": lambda node: node.last_check_in,
            "interval": lambda node: node.check_in_interval,
            "queues": lambda node: "*" if node.queues is None else ", ".join(node.queues),
            "version": lambda node: node.version,
            "hung": lambda node: ", ".join(display_name(run.job) for run in node.hung) or None,
        },
    )


@nodes.command("failed")
@with_scheduler
def failed_nodes(context: CommandContext) -> None:
    """List the last week's failed nodes, and the runs that were cut off with them."""
    context.print_list(
        context.session.scheduler.nodes.failed(),
        "failed nodes",
        {
            "id": lambda node: node.id,
            "last check-in": lambda node: node.last_check_in,
            "taken over": lambda node: node.taken_over_time,
            "cut off": lambda node: (
                ", ".join(f"{display_name(run.job)} ({run.id})" for run in node.runs) or None
            ),
        },
    )


@click.group()
def schedulers() -> None:
    """See which schedulers share the tables."""


@schedulers.command("list")
@store_options
@json_option
def list_schedulers(url: str, schema: str | None, prefix: str, as_json: bool) -> None:
    """List schedulers, Quartz.NET's too."""
    with open_directory(url, schema, prefix, read_only=True) as directory:
        found = directory.schedulers()
    if as_json:
        print_json(encode(found))
    else:
        print_table(
            ["name", "platform", "status", "nodes", "paused"],
            [
                (info.name, info.platform, info.status, info.living_nodes, humanize(info.pause))
                for info in found
            ],
        )


@click.group()
def calendars() -> None:
    """See and delete calendars."""


def _rule(info: CalendarInfo) -> str | None:
    return info.calendar.describe() if info.calendar else info.problem


@calendars.command("list")
@with_scheduler
@click.option("--name", help="Any part of the name.")
@paging_options
def list_calendars(context: CommandContext, **filters: Any) -> None:
    """List calendars, with what they exclude."""
    page = context.session.scheduler.calendars.list(**filters)
    context.print_list(page, "calendars", {"name": lambda info: info.name, "rule": _rule})


@calendars.command()
@click.argument("name")
@with_scheduler
def delete(context: CommandContext, name: str) -> None:
    """Delete a calendar that no trigger uses."""
    removed = context.session.remove_calendar(context.session.calendar(name).name)
    context.print_result(Applied(removed), f"Deleted {name}.")
