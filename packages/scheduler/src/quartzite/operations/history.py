"""`scheduler.history`: past runs, misfires and statistics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Unpack

from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerRef
from quartzite.model.clock import LAST_TICK, instant
from quartzite.model.codes import MISFIRE_REASONS, RESULTS, MisfireReason, Result
from quartzite.model.keys import Key, check_flag, choose
from quartzite.model.records import Bucket, JobStatus, Misfire, Page, Run
from quartzite.model.reports import Attempts, BackfillProgress, Durations, Outcome
from quartzite.model.settings import Duration, positive_duration
from quartzite.operations.base import (
    MAX_PAGE_SIZE,
    Operations,
    Paging,
    check_filter,
    check_list_size,
)
from quartzite.operations.names import resolve_filter
from quartzite.rules import require_aware, to_ticks
from quartzite.store.db.manager import Returned, Work
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import reports
from quartzite.store.queries.attempts import AttemptFinder
from quartzite.store.queries.backfills import backfill_progress
from quartzite.store.queries.browsing import WINDOW
from quartzite.store.queries.results import value_of_run
from quartzite.store.queue.repeats import note_repeats
from quartzite_core.errors import ConfigurationError

_LAST = instant(LAST_TICK)


def _later(since: datetime | None, edge: datetime | None) -> datetime | None:
    if since is None or edge is None:
        return since or edge
    return max(since, edge)


def check_period(
    since: datetime | None, until: datetime | None
) -> tuple[datetime | None, datetime | None]:
    return (
        None if since is None else require_aware(since, "since"),
        None if until is None else require_aware(until, "until"),
    )


def check_results(result: Result | Iterable[Result] | None) -> list[Result]:
    several = isinstance(result, Iterable) and not isinstance(result, str)
    words: Iterable[Any] = result if several else [] if result is None else [result]  # type: ignore[assignment]
    return [choose(word, RESULTS, "result") for word in words]


class RunHistory(Operations):
    """Reads the history. Listings are newest first; `since` is inclusive and `until` exclusive.

    With `quick`, a filter that no index serves scans only the newest rows, and `Page.partial` says
    whether older rows may match too.
    """

    @property
    def enabled(self) -> bool:
        return self._transactions.history

    @property
    def records_arguments(self) -> bool:
        options = self._components.settings.history
        return options is not None and options.record_arguments

    def runs(
        self,
        *,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        node: str | None = None,
        result: Result | Iterable[Result] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        quick: bool = False,
        **paging: Unpack[Paging],
    ) -> Page[Run]:
        if isinstance(trigger, str):
            trigger = resolve_filter(
                trigger, lambda key: self.runs(trigger=key, take=1, quick=quick)
            )
        search = self._search(paging, None, job, trigger, instance_name=node)
        wanted = check_results(result)
        since, until = check_period(since, until)
        bounded = quick and any((wanted, node, job and trigger))

        def work(tx: Transaction) -> Page[Run]:
            edge = reports.horizon(tx, "runs", search, until, WINDOW) if bounded else None
            start = _later(since, edge)
            found = reports.runs(tx, search, wanted, (start, until))
            return replace(found, partial=start != since)

        return self._read(work)

    def run(self, run_id: str) -> Run | None:
        """Return one run with its log, arguments and value. A run has its firing's id."""
        search = self._search({}, entry_id=run_id)
        found = self._read(lambda tx: reports.runs(tx, search, (), (None, None), whole=True))
        run = next(iter(found), None)
        if run is None or not self._transactions.store.has("additions"):
            return run
        return replace(run, value=self._read(lambda tx: value_of_run(tx, run), by_index=True))

    def attempts(self, run_id: str) -> Attempts | None:
        """Return all the runs of the work that this run was an attempt at, and how that stands."""
        id_, kept = check_filter(run_id), self._transactions.store.has("additions")
        return self._read(lambda tx: AttemptFinder(tx, keeps_failures=kept).attempts(id_))

    def outcomes(self, runs: Iterable[Run]) -> Mapping[str, Outcome]:
        """Say how the work stands, by run id, for those of the runs that did not succeed."""
        ids = [run.id for run in runs if run.result in ("failed", "cancelled")]
        if not ids:
            return {}
        kept = self._transactions.store.has("additions")
        return self._read(lambda tx: AttemptFinder(tx, keeps_failures=kept).outcomes(ids))

    def note_repeat(self, run_id: str, trigger: Key, due: datetime) -> None:
        """Record that a trigger repeats a run, so that its run counts among the same attempts."""
        self._transactions.write(lambda tx: note_repeats(tx, {run_id: trigger}, to_ticks(due)))

    def backfill_progress(
        self, trigger: Key, since: datetime, **paging: Unpack[Paging]
    ) -> BackfillProgress:
        """Count a trigger's backfilled slots that are to come, and list their runs since then."""
        search, since = self._search(paging), require_aware(since, "since")
        return self._transactions.read(lambda tx: backfill_progress(tx, trigger, since, search))

    def captures_logs(self, job: Key) -> bool | None:
        """None if this process lacks the job's code, and so cannot tell."""
        if (definition := self._registry.by_key.get(job)) is None:
            return None
        own = definition.capture_logs
        return self._components.settings.capture_logs if own is None else own

    def durations(
        self,
        *,
        job: JobRef | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Durations | None:
        """Return percentiles of the newest 1,000 runs that match, or None if there are none."""
        search, period = self._search({}, job=job), check_period(since, until)
        return self._read(lambda tx: reports.durations(tx, search, period), by_index=True)

    def misfires(
        self,
        *,
        job: JobRef | None = None,
        trigger: TriggerRef | None = None,
        node: str | None = None,
        reason: MisfireReason | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        quick: bool = False,
        **paging: Unpack[Paging],
    ) -> Page[Misfire]:
        if isinstance(trigger, str):
            trigger = resolve_filter(
                trigger, lambda key: self.misfires(trigger=key, take=1, quick=quick)
            )
        search = self._search(paging, None, job, trigger, instance_name=node)
        wanted = None if reason is None else choose(reason, MISFIRE_REASONS, "misfire reason")
        since, until = check_period(since, until)
        bounded = quick and any((wanted, search.equal))

        def work(tx: Transaction) -> Page[Misfire]:
            edge = reports.horizon(tx, "misfires", search, until, WINDOW) if bounded else None
            start = _later(since, edge)
            found = reports.misfires(tx, search, wanted, (start, until))
            return replace(found, partial=start != since)

        return self._read(work)

    def statistics(
        self, since: datetime, until: datetime, step: Duration, *, job: JobRef | None = None
    ) -> Sequence[Bucket]:
        """Count runs by result, for each whole step from `since` that starts before `until`."""
        since, until = require_aware(since, "since"), require_aware(until, "until")
        width, search = positive_duration(step, "step"), self._search({}, job=job)
        steps = -((since - until) // width)
        if not 0 < steps <= MAX_PAGE_SIZE or steps > (_LAST - since) // width:
            raise ConfigurationError(
                f"From {since} to {until} must be 1 to {MAX_PAGE_SIZE:,} steps of {width}, ending "
                "by the year 9999. Change the range or the step."
            )
        return self._read(lambda tx: reports.statistics(tx, search, since, width, steps))

    def status(self, job: JobRef) -> JobStatus | None:
        key = self._resolver.key(job)
        return self._read(lambda tx: reports.status_of(tx, key))

    def statuses_of(self, jobs: Iterable[JobRef]) -> Sequence[JobStatus]:
        """Return the status of each of these jobs that has ever run."""
        keys = self._resolver.keys(check_list_size(jobs))
        return self._read(lambda tx: reports.statuses_by_key(tx, keys))

    def statuses(
        self,
        *,
        group: str | None = None,
        name: str | None = None,
        failing: bool | None = None,
        **paging: Unpack[Paging],
    ) -> Page[JobStatus]:
        """List the jobs' statuses in order of job group and name.

        A job is `failing` if it has failed for good since its last success.
        """
        if failing is not None:
            check_flag(failing=failing)
        search = self._search(paging, name, job_group=group)
        return self._read(lambda tx: reports.statuses(tx, search, failing))

    def _read(self, work: Work[Returned], *, by_index: bool = False) -> Returned:
        """An order by time and id needs a sort of ties, which `by_index` turns into one of all."""
        if not self._transactions.history:
            raise ConfigurationError(
                "This scheduler has history=False. Turn it on to read history."
            )
        return self._transactions.read(work, by_index=by_index)
