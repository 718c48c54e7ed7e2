"""Jobs with process=True. A new interpreter is costly, so each test asks much of one."""

import os
import re
import runpy
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

import pytest

from quartzite import ConfigurationError, GroupLimit, Scheduler, SqlStore, use_managed_schema
from quartzite.runner.state import StartDelay
from quartzite.testing import FakeClock, run_pending
from tests.doc_examples import BLOCK
from tests.scheduler import child_jobs
from tests.scheduler.support import PATIENCE, eventually
from tests.support.sentry import reporting_to_sentry

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def is_gone(pid):
    """An orphan stays a zombie where no init process collects it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")


def pids_in(note):
    return [*map(int, eventually(lambda: note.exists() and note.read_text()).split())]


def run_once(scheduler, clock, job, **arguments):
    job.enqueue(**arguments)
    clock.advance()
    return scheduler.history.runs(job=job).items[0]


@contextmanager
def node(**options):
    """What follows a run is decided as for any job, so one engine serves most tests."""
    clock = FakeClock()
    scheduler = Scheduler(clock=clock, include=[child_jobs.jobs], workers=1, **options)
    with scheduler, scheduler.as_current():
        yield scheduler, clock


def test_a_child_has_the_context_providers_middleware_logs_and_the_store(cluster, clock, caplog):
    scheduler = cluster.node(include=[child_jobs.jobs], workers=1)
    scheduler.middleware(child_jobs.for_tenant)
    with scheduler, scheduler.as_current():
        first = run_once(scheduler, clock, child_jobs.render, report=UUID(int=1))
        receipt = child_jobs.render.enqueue(report=UUID(int=2))
        clock.advance()
        assert scheduler.results.get(receipt.id).value == UUID(int=2)
        second = scheduler.history.runs(job=child_jobs.render).items[0]
        assert (first.error, first.summary) == (None, f"acme {scheduler.node_id}")
    assert first.metrics["pid"] == second.metrics["pid"] != os.getpid()
    assert is_gone(first.metrics["pid"])
    assert re.findall("shop: (.*)", scheduler.history.run(first.id).log) == [
        "page 1 of 1",
        "closed",
    ]
    assert caplog.messages.count("closed") == 2
    assert scheduler.jobs.get(child_jobs.render).data == {"runs": 2}
    assert len(scheduler.history.runs(job=child_jobs.follow_up)) == 2


def test_under_a_rate_a_job_that_had_to_start_its_child_is_claimed_again(monkeypatch):
    note, starts = StartDelay.note, []

    def noting(self, firing, for_child):
        before = self.allowed
        starts.append((note(self, firing, for_child), self.allowed - before < for_child / 2))
        return starts[-1][0]

    monkeypatch.setattr(StartDelay, "note", noting)
    limits = {"_": GroupLimit(rate="10/s")}
    scheduler = Scheduler(include=[child_jobs.jobs], workers=1, process_max_jobs=1, limits=limits)
    with scheduler, scheduler.as_current():
        child_jobs.fetch.enqueue_many([{}] * 2)
        eventually(lambda: len(scheduler.history.runs(result="succeeded")) == 2)
    assert (False, True) in starts


def test_errors_and_deaths_fail_only_their_own_job():
    ways = ["unpicklable", "group", "snooze", "exit", "fork", "segfault", "memory"]
    with node() as (scheduler, clock), reporting_to_sentry(scheduler) as events:
        for how in ways:
            child_jobs.misbehave.enqueue(how=how)
            clock.advance(2)
        runs = list(scheduler.history.runs())[::-1]
        failures = {each.arguments["how"]: each for each in scheduler.failures.list()}
    died = "quartzite.model.errors.JobProcessError: The job's process was killed by"
    assert {how: (each.attempt, each.error) for how, each in failures.items()} == {
        "unpicklable": (1, "tests.scheduler.child_jobs.Declined: code 7"),
        "group": (0, "ExceptionGroup: both (2 sub-exceptions)"),
        "exit": (0, "SystemExit: 3"),
        "segfault": (0, f"{died} SIGSEGV."),
        "memory": (0, f"{died} SIGKILL, perhaps for want of memory."),
    }
    assert [run.summary for run in runs if run.summary] == ["Snoozed for 1 second", "7"]
    assert re.search(
        r"(?s)KeyError: 'card'.*direct cause.*in misbehave\n +raise Declined",
        failures["unpicklable"].traceback,
    )
    assert "quartzite.Fail: no" in failures["group"].traceback
    assert [event["tags"]["job"] for event in events] == ["children.misbehave"] * 6
    frames = events[0]["exception"]["values"][-1]["stacktrace"]["frames"]
    assert frames[-1]["function"] == "misbehave"


def test_children_are_recycled_after_so_many_jobs_or_so_much_memory():
    with node(process_max_jobs=2, process_max_mb=250) as (scheduler, clock):
        runs, gone = [], []
        for size in (0, 0, 250):
            runs.append(run_once(scheduler, clock, child_jobs.fetch, megabytes=size).metrics)
            gone.append(is_gone(runs[-1]["pid"]))
        assert runs[0] == runs[1] != runs[2]
        assert gone == [False, True, True]


def test_a_timeout_and_an_interrupt_kill_the_job_and_its_subprocesses(tmp_path):
    with node(timeout_grace=1) as (scheduler, clock):
        note = tmp_path / "limited"
        run = run_once(scheduler, clock, child_jobs.limited, note=str(note), holds_gil=False)
        assert "JobTimeoutError" in run.error
        assert re.search(r"(?s)shop: closed.*time.sleep\(60\)", scheduler.history.run(run.id).log)
        eventually(lambda: all(map(is_gone, pids_in(note))))

        assert "JobTimeoutError" in run_once(scheduler, clock, child_jobs.cut_short).error

        note = tmp_path / "endless"
        child_jobs.endless.enqueue(note=str(note), holds_gil=True)
        eventually(lambda: [each for each in scheduler.firings.list() if each.progress == 40])
        scheduler.jobs.interrupt(child_jobs.endless)
        clock.advance()
        assert scheduler.history.runs(job=child_jobs.endless).items[0].result == "cancelled"
        eventually(lambda: all(map(is_gone, pids_in(note))))
        assert scheduler.health().status == "healthy"


def test_the_fixture_keeps_jobs_in_the_tests_process(make_scheduler):
    scheduler = make_scheduler(child_jobs.jobs)
    scheduler.provider(lambda: "fake", provides=child_jobs.Service, replace=True)
    child_jobs.fetch.enqueue()
    run_pending(scheduler)
    assert scheduler.history.runs().items[0].metrics["pid"] == os.getpid()


def test_what_a_child_cannot_find_is_refused_at_the_start():
    scheduler = Scheduler()

    @scheduler.job(process=True)
    def local(): ...

    with pytest.raises(ConfigurationError, match=r"cannot run the job .*local.*process_factory="):
        scheduler.start()
    assert not scheduler.nodes.list()
    other = Scheduler(include=[child_jobs.jobs], process_factory=lambda: None)
    with pytest.raises(ConfigurationError, match="cannot import the process_factory"):
        other.start()
    for wrong in ({"process_factory": 7}, {"process_max_jobs": 0}, {"process_max_mb": -1}):
        with pytest.raises(ConfigurationError, match=next(iter(wrong))):
            Scheduler(**wrong)


@contextmanager
def program(folder, *arguments):
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_manuals_script_runs_and_is_refused_without_its_guard(tmp_path):
    page = (ROOT / "docs/processes.md").read_text(encoding="utf-8")
    script = BLOCK.search(page)["code"]
    (tmp_path / "guarded.py").write_text(script)
    with program(tmp_path, "guarded.py") as process:
        assert (process.stderr.read(), process.wait()) == ("", 0)
    (tmp_path / "bare.py").write_text(script.replace('__name__ == "__main__"', "True"))
    with pytest.raises(ConfigurationError, match='under if __name__ == "__main__"'):
        runpy.run_path(str(tmp_path / "bare.py"), run_name="__main__")


FACTORY = """
import os, time
from pathlib import Path
from quartzite import Scheduler, SqlStore, use_managed_schema
from tests.scheduler.child_jobs import jobs

settings = {}

def build():
    settings["group"] = "late"
    from late import others  # It can only be imported now.
    return Scheduler(use_managed_schema(SqlStore("sqlite:///app.db")), include=[jobs, others])

unnamed = lambda: build()

def create():
    import flask
    scheduler = build()
    scheduler.middleware(flask.Flask("shop").app_context)

    @scheduler.job(process=True)
    def closure():
        Path("began").write_text(str(os.getpid()))
        while not Path("go").exists():
            time.sleep(0.01)
        Path("ended").write_text(flask.current_app.name)

    return scheduler
"""


@pytest.fixture
def application(tmp_path):
    (tmp_path / "app.py").write_text(FACTORY)
    (tmp_path / "late.py").write_text(
        "import app, quartzite\nothers = quartzite.JobSet(app.settings['group'])"
    )
    store = use_managed_schema(SqlStore(f"sqlite:///{tmp_path / 'app.db'}"))
    scheduler = Scheduler(store, include=[child_jobs.jobs])
    with scheduler.as_current():
        yield scheduler
    store.close()


def test_stop_signals_let_a_factorys_job_finish(application, tmp_path):
    application.job(lambda: None, name="closure").enqueue()
    with program(tmp_path, "-m", "quartzite", "run", "app:create") as process:
        [child] = pids_in(tmp_path / "began")
        os.killpg(process.pid, signal.SIGINT)
        os.kill(child, signal.SIGTERM)  # systemd signals every process of a service.
        assert any("Shutting down" in line for line in process.stderr)
        (tmp_path / "go").touch()
        assert process.wait(PATIENCE) == 0
    assert (tmp_path / "ended").read_text() == "shop"
    assert is_gone(child)


def test_a_node_that_is_killed_leaves_no_process(application, tmp_path):
    child_jobs.endless.enqueue(note=str(tmp_path / "note"), holds_gil=True)
    with program(tmp_path, "-m", "quartzite", "run", "app:unnamed") as process:
        pids = pids_in(tmp_path / "note")
        os.killpg(process.pid, signal.SIGKILL)
        try:
            eventually(lambda: all(map(is_gone, pids)))
        except AssertionError:
            os.killpg(pids[0], signal.SIGKILL)
            raise
        process.stderr.read()  # It ends once the guard, which has it too, has gone.
