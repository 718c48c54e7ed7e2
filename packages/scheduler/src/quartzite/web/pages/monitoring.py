"""The pages that show how the cluster is doing: the overview, nodes, queues and the action log."""

from datetime import timedelta
from typing import Any

from fastapi import Response

from quartzite.model.keys import choose
from quartzite.model.records import Page
from quartzite.model.reports import Attempts
from quartzite.web.pages.chart import RANGES, Chart
from quartzite.web.pages.context import CurrentPage, router
from quartzite.web.pages.fields import moment
from quartzite.web.rendering import PAGES

_MOST_COUNTED = 10_000
_LINES_IN_A_CARD = 4
_FAILED_NODES_SHOWN = 10
_RUNS_OF_A_NODE = 10


@router.get(PAGES)
def overview(context: CurrentPage) -> Response:
    scheduler, history = context.scheduler, context.scheduler.history
    span = choose(context.text("range") or "1h", RANGES, "range")
    chart = Chart(scheduler, context.now, RANGES[span]) if history.enabled else None
    failed: Page[Any] = Page([], False)
    if chart and chart.totals["failed"]:
        failed = history.runs(result="failed", since=chart.since, take=_LINES_IN_A_CARD)
    return context.show(
        "overview",
        "overview",
        health=scheduler.cluster_health(overdue=timedelta(minutes=5)),
        counts=scheduler.triggers.counts(_MOST_COUNTED),
        groups=scheduler.firings.groups(),
        firings=scheduler.firings.list(take=5, count=True),
        span=span,
        chart=chart,
        durations=chart and history.durations(since=chart.since),
        failed=failed,
        failing=history.statuses(failing=True, take=_LINES_IN_A_CARD) if chart else (),
        kept=scheduler.failures.list(take=0, count=True).total if context.keeps_failures else 0,
    )


@router.get(f"{PAGES}/executing")
def executing(context: CurrentPage) -> Response:
    filters = context.filters("node", "execution_group")
    page = context.scheduler.firings.list(job=context.key("job"), **filters, **context.paging)
    return context.show("executing", "executing", page=page, nodes=context.scheduler.nodes.list())


@router.get(f"{PAGES}/cluster")
def cluster(context: CurrentPage) -> Response:
    nodes, history = context.scheduler.nodes, context.scheduler.history
    failed, attempts = nodes.failed()[:_FAILED_NODES_SHOWN], dict[str, Attempts | None]()
    if history.enabled:
        ids = (run.id for node in failed for run in node.runs[:_RUNS_OF_A_NODE])
        attempts = {id_: history.attempts(id_) for id_ in ids}
    return context.show(
        "cluster",
        "cluster",
        page=nodes.list(**context.paging),
        failed=failed,
        attempts=attempts,
        runs_shown=_RUNS_OF_A_NODE,
    )


@router.get(f"{PAGES}/queues")
def queues(context: CurrentPage) -> Response:
    backlog = context.scheduler.backlog
    return context.show(
        "queues",
        "queues",
        queues=backlog.queues(),
        groups=context.scheduler.firings.groups(),
        page=backlog.list(queue=context.text("queue"), **context.paging),
    )


@router.get(f"{PAGES}/actions")
def actions(context: CurrentPage) -> Response:
    log = context.scheduler.actions
    page = log.list(
        **{name: context.text(name) for name in ("actor", "action", "target")},
        since=moment(context.text("since"), "“From”"),
        until=moment(context.text("until"), "“Until”"),
        **context.paging,
    )
    return context.show(
        "actions", "actions", page=page, kept=log.is_kept(), directory=context.directory
    )


@router.get(f"{PAGES}/live")
def live(context: CurrentPage) -> Response:
    return context.show("live", "live")
