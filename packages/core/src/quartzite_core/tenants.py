"""Apply or assert many databases or schemas. One tenant's failure does not stop the rest."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import sqlalchemy as sa

from quartzite_core.applying import ApplyResult, apply
from quartzite_core.compare.plan import Plan
from quartzite_core.database.async_engines import async_engine_of
from quartzite_core.database.connections import Bind, open_bind
from quartzite_core.database.engines import describe_error, display_url, parse_url
from quartzite_core.errors import ConfigurationError, QuartziteError, SchemaDriftError
from quartzite_core.managed import Schemas, managed_schemas
from quartzite_core.options import ApplyOptions
from quartzite_core.planning import plan
from quartzite_core.search_path import check_search_path
from quartzite_core.strict.survey import strict_settings
from quartzite_core.util.iterables import group_by

DEFAULT_WORKERS = 4
MAX_WORKERS = 64
MAX_TENANTS = 100_000
BAD_URL = "a URL that cannot be used"


@dataclass(frozen=True)
class Target:
    """One tenant. Its `name` appears in results, so it must hold no password."""

    name: str
    database: str | sa.URL | sa.Engine = field(repr=False)
    #: It is called in the worker thread, so that a bad setting fails only this tenant.
    schemas: Callable[[], Schemas]


@dataclass(frozen=True)
class TenantResult:
    name: str
    #: The tenant's current plan, or None if there was an error.
    plan: Plan | None = None
    applied: tuple[str, ...] = ()
    error: QuartziteError | None = None

    @property
    def status(self) -> Literal["ok", "drift", "failed"]:
        if self.plan is None:
            return "drift" if isinstance(self.error, SchemaDriftError) else "failed"
        return "drift" if self.plan.drift else "ok"

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def to_json(self) -> dict[str, Any]:
        findings = self.plan.findings if self.plan else getattr(self.error, "findings", ())
        return {
            "tenant": self.name,
            "ok": self.ok,
            "status": self.status,
            "applied": list(self.applied),
            "findings": [finding.to_json() for finding in findings],
            "error": str(self.error) if self.error else None,
        }

    def __str__(self) -> str:
        count = len(self.applied)
        line = f"{self.status:<6} {self.name}"
        if count:
            line += f" ({count} change{'s' * (count > 1)} applied)"
        if self.ok:
            return line
        details = self.plan.report(self.plan.drift) if self.plan else str(self.error)
        return "\n       ".join([line, *details.splitlines()])


class TenantsError(QuartziteError):
    """Some tenants failed or have drift. `results` holds every tenant's, in the order given."""

    def __init__(self, results: Sequence[TenantResult]) -> None:
        self.results = tuple(results)
        bad = [str(result) for result in results if not result.ok]
        super().__init__("\n".join([f"{len(bad)} of {len(results)} tenants need attention:", *bad]))


OnResult = Callable[[TenantResult], object]


def apply_all(
    targets: Iterable[Target],
    options: ApplyOptions | None = None,
    *,
    workers: int = DEFAULT_WORKERS,
    on_result: OnResult | None = None,
) -> list[TenantResult]:
    """Apply to each target, then raise `TenantsError` unless all are up to date.

    A database has one migration lock, so its targets go one after another.
    """
    listed = _checked_targets(targets, workers)
    by_database = group_by(range(len(listed)), lambda position: listed[position].database)

    def work(target: Target) -> ApplyResult:
        with _opened(target) as (bind, schemas):
            return apply(bind, schemas, options)

    return _run(listed, by_database.values(), work, workers, on_result)


def assert_all(
    targets: Iterable[Target],
    *,
    workers: int = DEFAULT_WORKERS,
    on_result: OnResult | None = None,
    strict: bool = False,
    accept: Iterable[str] = (),
) -> list[TenantResult]:
    """Compare each target, writing nothing, then raise `TenantsError` unless all are up to date."""
    listed = _checked_targets(targets, workers)
    settings = strict_settings(strict, accept) or False

    def work(target: Target) -> ApplyResult:
        with _opened(target) as (bind, schemas):
            return ApplyResult((), plan(bind, schemas, strict=settings))

    return _run(listed, ([n] for n in range(len(listed))), work, workers, on_result)


@contextmanager
def _opened(target: Target) -> Iterator[tuple[Bind, Schemas]]:
    schemas = managed_schemas(target.schemas())
    with open_bind(target.database) as bind:
        check_search_path(bind, schemas)
        yield bind, schemas


def describe_database(database: str | sa.URL | sa.Engine) -> str:
    """Describe a database without its password, even if its URL is not valid."""
    try:
        return display_url(_url(database))
    except ConfigurationError:
        return BAD_URL


def _url(database: str | sa.URL | sa.Engine) -> sa.URL:
    engine = async_engine_of(database) or database
    return engine.url if isinstance(engine, sa.Engine) else parse_url(engine)[0]


def _checked_targets(targets: Iterable[Target], workers: int) -> list[Target]:
    if not 1 <= workers <= MAX_WORKERS:
        raise ConfigurationError(f"workers must be from 1 to {MAX_WORKERS}, not {workers}.")
    listed = list(targets)
    if not listed:
        raise ConfigurationError("The list of tenants is empty, so nothing would be checked.")
    if len(listed) > MAX_TENANTS:
        raise ConfigurationError(f"One run takes {MAX_TENANTS:,} tenants at most. Split the list.")
    return listed


def _run(
    targets: Sequence[Target],
    queues: Iterable[list[int]],
    work: Callable[[Target], ApplyResult],
    workers: int,
    on_result: OnResult | None,
) -> list[TenantResult]:
    results: dict[int, TenantResult] = {}
    reporting = threading.Lock()
    stopped = threading.Event()

    def process_queue(queue: list[int]) -> None:
        try:
            for position in queue:
                if stopped.is_set():
                    return
                results[position] = _attempt(targets[position], work)
                if on_result is not None:
                    with reporting:
                        on_result(results[position])
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(workers, thread_name_prefix="quartzite-tenants") as pool:
        try:
            for future in [pool.submit(process_queue, queue) for queue in queues]:
                future.result()
        finally:
            stopped.set()  # After an interrupt, tenants that have not started are skipped.
    ordered = [results[position] for position in range(len(targets))]
    if not all(result.ok for result in ordered):
        raise TenantsError(ordered)
    return ordered


def _attempt(target: Target, work: Callable[[Target], ApplyResult]) -> TenantResult:
    try:
        done = work(target)
    except QuartziteError as error:
        return TenantResult(target.name, error=error)
    except Exception as error:
        failure = QuartziteError(
            f"{type(error).__name__}: {describe_error(error, _url(target.database))}"
        )
        failure.__cause__ = error
        return TenantResult(target.name, error=failure)
    # The catalogs are dropped: a long run would otherwise keep every tenant's in memory.
    found = Plan(done.plan.database, done.plan.findings)
    return TenantResult(target.name, found, tuple(map(str, done.applied)))
