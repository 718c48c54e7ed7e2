import asyncio
import functools
import gc
import logging
import subprocess
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from pathlib import Path
from queue import SimpleQueue

import pytest

from quartzite import (
    ConfigurationError,
    Every,
    JobCancelled,
    JobContext,
    JobTimeoutError,
    Listener,
    Retry,
    Scheduler,
    supplied,
)
from quartzite.runner.workers import Workers
from quartzite.testing import FakeClock, FakeContext
from tests.scheduler.support import PATIENCE, START, Gate, at, eventually


def results(scheduler):
    return [run.result for run in reversed(scheduler.history.runs().items)]


class Mailer:
    pass


class Pool:
    pass


def test_services_are_made_for_each_firing_and_cleaned_up():
    clock, log = FakeClock(), []
    scheduler = Scheduler(clock=clock, workers=1)

    @scheduler.job
    def send(fail: bool, mailer: "Mailer" = supplied()):
        log.append(type(mailer))
        assert not fail

    @scheduler.provider
    def mailer(pool: Pool, context: JobContext) -> Iterator[Mailer]:
        log.append(("open", type(pool), context.arguments["fail"]))
        try:
            yield Mailer()
        except AssertionError:
            log.append("rollback")
            raise
        log.append("commit")

    scheduler.provider(Pool)
    send.enqueue_many([{"fail": False}, {"fail": True}])
    with scheduler:
        clock.advance()
    assert log == [
        ("open", Pool, False),
        Mailer,
        "commit",
        ("open", Pool, True),
        Mailer,
        "rollback",
    ]


def test_async_providers():
    clock, log = FakeClock(), []
    scheduler = Scheduler(clock=clock)

    @scheduler.provider
    async def mailer() -> AsyncIterator[Mailer]:
        yield Mailer()
        log.append("closed")

    @scheduler.job
    async def send(mailer: Mailer):
        log.append(type(mailer))

    send.enqueue()
    with scheduler:
        clock.advance()
    assert log == [Mailer, "closed"]

    @scheduler.job
    def plain(mailer: Mailer): ...

    with pytest.raises(ConfigurationError, match="needs the async provider mailer"):
        scheduler.start()


def test_a_service_that_nothing_provides_fails_the_start():
    scheduler = Scheduler()

    @scheduler.job
    def send(mailer: Mailer = supplied()): ...

    with pytest.raises(ConfigurationError, match="Nothing supplies 'mailer'"):
        scheduler.start()


def test_async_with_runs_jobs_on_the_callers_loop():
    async def main():
        scheduler, ran_on = Scheduler(), asyncio.get_running_loop().create_future()

        @scheduler.job
        async def job():
            ran_on.set_result(asyncio.get_running_loop())

        async with scheduler:
            await job.aenqueue()
            assert await asyncio.wait_for(ran_on, PATIENCE) is asyncio.get_running_loop()

    asyncio.run(main())


def test_an_async_run_leaves_no_cycle_behind():
    scheduler, tasks = Scheduler(clock=(clock := FakeClock(START))), weakref.WeakSet()

    @scheduler.job
    async def job():
        tasks.add(asyncio.current_task())

    gc.disable()
    try:
        with scheduler:
            job.enqueue_many([{}] * 20)
            clock.advance()
            assert results(scheduler) == ["succeeded"] * 20
            eventually(lambda: not tasks)
    finally:
        gc.enable()


@pytest.mark.parametrize("threads", [0, 1])
def test_jobs_wait_when_the_system_has_no_more_threads(monkeypatch, threads):
    scheduler, refused, runs = Scheduler(), threading.Event(), SimpleQueue()
    start, workers = threading.Thread.start, []

    def start_few(thread):
        if thread.name == "quartzite-worker":
            if len(workers) == threads and (threads or not refused.is_set()):
                refused.set()
                raise RuntimeError("can't start new thread")
            workers.append(thread)
        start(thread)

    async def awaited(n):
        runs.put(n)

    monkeypatch.setattr(threading.Thread, "start", start_few)
    scheduler.job(awaited).using(priority=9).enqueue(0)
    plain = scheduler.job(lambda n: refused.wait(PATIENCE) and runs.put(n), name="plain")
    plain.enqueue_many({"n": n} for n in range(1, 6))
    with scheduler:
        assert sorted(runs.get(timeout=PATIENCE) for _ in range(6)) == list(range(6))
    assert refused.is_set()
    assert runs.empty()


@pytest.mark.parametrize("log_fails", [False, True])
def test_jobs_that_a_worker_finds_no_thread_for_are_handed_back(monkeypatch, log_fails):
    scheduler, gate = Scheduler(workers=3, poll_interval=600), Gate()
    start, workers, handed_back = threading.Thread.start, [], threading.Event()

    def start_one(thread):
        if thread.name == "quartzite-worker":
            workers.append(thread)
            if len(workers) > 1:
                raise RuntimeError("can't start new thread")
        start(thread)

    def work_late(self, work=Workers._work):
        eventually(lambda: (node := scheduler._lifecycle.node) and node._dispatcher.loop._alarm)
        eventually(lambda: scheduler._lifecycle.node._maintenance.loop._alarm)
        self._finished = lambda each, add=self._finished: add(each) or handed_back.set()
        work(self)

    monkeypatch.setattr(threading.Thread, "start", start_one)
    monkeypatch.setattr(Workers, "_work", work_late)
    if log_fails:
        monkeypatch.setattr(logging.getLogger("quartzite"), "warning", lambda *_: 1 / 0)
    scheduler.job(lambda n: gate.wait(n), name="job").enqueue_many({"n": n} for n in range(3))
    with scheduler:
        assert gate.arrival() == 0
        assert handed_back.wait(PATIENCE / 2)
        gate.open()
        assert {gate.arrival(), gate.arrival()} == {1, 2}


def test_as_many_jobs_as_there_are_workers_can_wait_for_each_other():
    scheduler, met = Scheduler(workers=24), SimpleQueue()
    together = threading.Barrier(24, timeout=PATIENCE)

    async def awaited():
        met.put(await asyncio.to_thread(together.wait))

    plain = scheduler.job(lambda: met.put(together.wait()), name="plain")
    for job in [plain, plain, scheduler.job(awaited), *[plain] * 9] * 4:
        job.enqueue()
    with scheduler:
        assert sorted(met.get(timeout=PATIENCE) for _ in range(48)) == sorted([*range(24)] * 2)


def test_an_async_job_behind_a_plain_decorator_still_runs():
    clock, ran = FakeClock(), []
    scheduler = Scheduler(clock=clock)

    async def job():
        ran.append(1)

    scheduler.job(functools.wraps(job)(lambda: job())).enqueue()
    with scheduler:
        clock.advance()
    assert ran == [1]


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()])
def test_no_exception_takes_a_worker_down(error):
    clock = FakeClock()
    scheduler = Scheduler(clock=clock, workers=1)

    @scheduler.job
    def plain():
        raise error

    @scheduler.job
    async def awaited():
        raise error

    for job in (plain, awaited) * 2:
        job.enqueue()
    with scheduler:
        clock.advance()
    assert results(scheduler) == ["failed"] * 4


def test_a_blocked_loop_and_busy_workers_do_not_stop_check_ins(cluster, gate):
    scheduler = cluster.node(workers=2, check_in_interval=0.05, check_in_tolerance=30)

    @scheduler.job
    async def blocks_the_loop():
        gate.wait()

    blocks_the_loop.enqueue()
    scheduler.job(lambda: gate.wait(), name="plain").enqueue()
    with scheduler:
        gate.arrival(), gate.arrival()
        check_ins = set()
        eventually(
            lambda: (
                check_ins.add(scheduler.nodes.list().items[0].last_check_in) or len(check_ins) > 2
            )
        )
        assert len(scheduler.firings.list()) == 2
        gate.open()


def test_saved_data_passes_from_node_to_node(cluster, clock):
    def count(context: JobContext):
        context.job_data["count"] += 1

    nodes = [cluster.node(), cluster.node()]
    for node in nodes:
        job = node.job(count, data={"count": 0}, save_data=True, concurrent=False)
    job.enqueue_many([{}] * 30)
    with nodes[0], nodes[1]:
        clock.advance()
    with nodes[0]:
        assert nodes[0].jobs.get("count").data == {"count": 30}


def test_data_that_cannot_be_saved_fails_the_run(scheduler, clock):
    @scheduler.job(data={"a": 1}, save_data=True)
    def spoil(context: JobContext):
        context.job_data["a"] = {1, 2}

    spoil.enqueue()
    with scheduler:
        clock.advance()
    assert "was not saved" in scheduler.history.runs().items[0].error
    assert scheduler.jobs.get(spoil).data == {"a": 1}


def test_a_timeout_is_a_retryable_failure(cluster, clock):
    scheduler = cluster.node(timeout=0.02, retry=Retry.fixed(1, 0))

    @scheduler.job
    def plain(context: JobContext):
        context.sleep(PATIENCE)

    @scheduler.job
    async def awaited():
        await asyncio.Event().wait()

    @scheduler.job(timeout=0)
    def exempt(context: JobContext):
        eventually(lambda: len(scheduler.history.runs()) == 4)
        context.raise_if_cancelled()

    for job in (plain, awaited, exempt):
        job.enqueue()
    with scheduler:
        clock.advance()
    for job in (plain, awaited):
        runs = scheduler.history.runs(job=job)
        assert sorted((run.attempt, run.result) for run in runs) == [(0, "failed"), (1, "failed")]
        assert all(JobTimeoutError.__name__ in run.error for run in runs)
    assert scheduler.history.status(exempt).last_result == "succeeded"


@pytest.mark.parametrize("asker", ["same node", "other process"])
@pytest.mark.parametrize("kind", ["def", "async"])
def test_interrupt(cluster, scheduler, clock, gate, asker, kind):
    gate.open()

    def plain(context: JobContext):
        gate.wait()
        context.sleep(PATIENCE)

    async def awaited():
        gate.wait()
        await asyncio.Event().wait()

    scheduler.job(
        plain if kind == "def" else awaited, name="job", retry=Retry.fixed(1, 0)
    ).enqueue()
    operator = scheduler if asker == "same node" else cluster.node()
    with scheduler:
        gate.arrival()
        [firing] = operator.firings.list(job="job")
        assert (
            operator.firings.interrupt(firing.id)
            if kind == "def"
            else operator.jobs.interrupt("job")
        )
        clock.advance()
    assert results(scheduler) == ["cancelled"]
    assert not operator.firings.interrupt(firing.id)


def test_a_job_that_finishes_despite_an_interrupt_has_succeeded(scheduler, gate):
    scheduler.job(lambda: gate.wait(), name="job").enqueue()
    with scheduler:
        gate.arrival()
        assert scheduler.jobs.interrupt("job") == 1
        gate.open()
    assert results(scheduler) == ["succeeded"]


def test_listeners_and_veto(scheduler, clock):
    log = []

    class Watcher(Listener):
        def veto(self, context):
            return {"veto": True, "run": False, "fail": False}[context.arguments["what"]]

        def started(self, context):
            log.append(("started", context.arguments["what"]))
            raise RuntimeError("a listener's own fault")

        def finished(self, context, outcome):
            log.append((outcome.result, type(outcome.exception)))

    @scheduler.job
    def job(what):
        log.append(what)
        assert what != "fail"

    scheduler.listen(Watcher())
    for delay, what in enumerate(["run", "veto", "fail", "the veto itself raises"]):
        job.using(delay=delay).enqueue(what)
    with scheduler:
        clock.advance(3)
    assert log == [
        *(("started", "run"), "run", ("succeeded", type(None))),
        *(("started", "fail"), "fail", ("failed", AssertionError)),
    ]
    assert results(scheduler) == ["succeeded", "failed", "failed"]
    assert [misfire.reason for misfire in scheduler.history.misfires()] == ["vetoed"]
    assert not scheduler.triggers.list()


def test_a_job_can_run_again_or_unschedule(scheduler, clock):
    ran = []

    @scheduler.job(retry=Retry.fixed(5, 0))
    def job(context: JobContext):
        ran.append(context.trigger.name)
        if len(ran) == 1:
            context.run_again()
        else:
            context.unschedule(all_triggers=context.trigger.name == "b")
            raise RuntimeError

    for delay, name in enumerate("abc"):
        scheduler.schedule(job, Every(10), name=name, start=at(seconds=delay))
    with scheduler:
        clock.advance(60)
    assert ran == ["a", "a", "b"]
    assert not scheduler.triggers.list()


def test_nothing_starts_once_standby_returns(cluster, clock):
    turn, count = map(cluster.scaled, (300, 1000))
    scheduler, ran = cluster.node(workers=1), []

    @scheduler.job
    def job(n):
        ran.append(n)
        if n == turn:
            scheduler.standby()

    job.enqueue_many({"n": n} for n in range(count))
    with scheduler:
        eventually(lambda: turn in ran)
        clock.advance(10)
        assert ran[-1] == turn
        assert scheduler.triggers.count_due() == count - len(ran)
        assert not scheduler.firings.list()
        scheduler.start()
        clock.advance()
    assert sorted(ran) == list(range(count))


def test_what_was_claimed_ahead_goes_back_when_jobs_turn_slow(cluster, gate):
    turn, count = map(cluster.scaled, (300, 1000))
    scheduler, ran = cluster.node(workers=1), []
    job = scheduler.job(lambda n: gate.wait() if n == turn else ran.append(n), name="job")
    job.enqueue_many({"n": n} for n in range(count))
    with scheduler:
        gate.arrival()
        eventually(lambda: scheduler.triggers.count_due() == count - 1 - len(ran))
        assert {trigger.next_fire_time for trigger in scheduler.triggers.list(state="normal")} == {
            START
        }
        gate.open()
        cluster.clock.advance()
    assert sorted([*ran, turn]) == list(range(count))


def test_jobs_that_must_not_repeat_are_never_claimed_ahead(cluster, clock):
    scheduler, gate = cluster.node(workers=2), cluster.gate()
    scheduler.job(lambda: None, name="quick").enqueue_many([{}] * 300)
    careful = scheduler.job(lambda: gate.wait(), name="careful", recover=False)
    careful.using(delay=1).enqueue_many([{}] * 30)
    clock.jump(1)
    with scheduler:
        gate.arrival()
        assert len(scheduler.firings.list(job=careful)) <= 2
        gate.open()


def test_shutdown_waits_for_running_jobs(scheduler, gate):
    scheduler.job(lambda: gate.wait(), name="job").enqueue()
    scheduler.start()
    gate.arrival()
    stopping = threading.Thread(target=scheduler.shutdown)
    stopping.start()
    eventually(lambda: scheduler.node_id is None)
    assert stopping.is_alive()
    gate.open()
    stopping.join()
    assert results(scheduler) == ["succeeded"]
    assert not scheduler.nodes.list()
    assert not [
        t.name for t in threading.enumerate() if t.name.endswith(("dispatcher", "check-in"))
    ]


@pytest.mark.parametrize("recover", [True, False])
def test_a_job_cancelled_by_the_deadline_is_handed_over(scheduler, clock, gate, recover):
    gate.open()

    @scheduler.job(recover=recover)
    def long(context: JobContext, n):
        gate.wait((n, context.recovering, context.scheduled_time))
        if not context.recovering:
            context.sleep(PATIENCE)

    then = scheduler.job(lambda: gate.wait("then"), name="then")
    then.using(after=long.enqueue(7)).enqueue()
    scheduler.start()
    gate.arrival()
    assert scheduler.shutdown(timeout=0)
    clock.jump("1h")
    with scheduler:
        clock.advance()
    assert gate.seen == [(7, False, START), *([(7, True, START), "then"] if recover else [])]
    assert not scheduler.triggers.list()
    [stopped] = scheduler.history.runs(result="cancelled")
    assert "its node was shutting down" in stopped.summary


def test_a_job_can_shut_its_scheduler_down(scheduler):
    scheduler.job(lambda: scheduler.shutdown(), name="stop").enqueue()
    scheduler.start()
    eventually(lambda: not scheduler.nodes.list())
    assert results(scheduler) == ["succeeded"]
    eventually(scheduler.shutdown)  # The node closes its connections after its row has gone.


def test_a_context_in_one_line():
    scheduler = Scheduler()

    @scheduler.job
    def load(context: JobContext):
        context.raise_if_cancelled()
        context.report_progress(50, "half")
        context.report("skipped", f"{context.slot:%F} {context.data['a']}", {"rows": 0})

    context = FakeContext(slot=START - timedelta(days=1), data={"a": 1})
    load(context)
    assert (context.result, context.summary) == ("skipped", "2027-02-28 1")
    assert (context.progress, context.metrics) == ((50, "half"), {"rows": 0})
    with pytest.raises(JobCancelled):
        load(FakeContext(cancelled=True))


@pytest.mark.slow
def test_enqueue_is_typed_as_the_function_is(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "from quartzite import JobContext, Scheduler\n"
        "scheduler = Scheduler()\n"
        "@scheduler.job\n"
        "def plain(n: int) -> None: ...\n"
        "@scheduler.job(cron='0 3 * * *')\n"
        "async def awaited(context: JobContext, n: int = 0) -> None: ...\n"
        "plain.enqueue(n=1)\n"
        "awaited.using(delay=5).enqueue(n=1)\n"
        "plain.enqueue(n='1')\n"
        "awaited.using(delay=5).enqueue(m=1)\n"
        "from sqlalchemy.ext.asyncio import AsyncSession\n"
        "async def awaitable_forms(session: AsyncSession) -> str:\n"
        "    count: int = await scheduler.triggers.aremove('a', connection=session)\n"
        "    await scheduler.triggers.aremove('a', connection='session')\n"
        "    return await scheduler.triggers.aremove('a')\n"
        "async def plain_forms(session: AsyncSession) -> None:\n"
        "    await plain.using(connection=session).using(delay=5).aenqueue(n=1)\n"
        "    plain.using(connection=session.sync_session).enqueue(n=1)\n"
        "    plain.using(connection=session).using(delay=5).enqueue(n=1)\n"
        "    scheduler.triggers.pause('a', connection=session)\n"
        "    scheduler.cancel('a', connection=session)\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", program]
    root = Path(__file__).parents[2]  # It has the cache that checking the project has filled.
    output = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    refused = [line.split(":")[1] for line in output.splitlines() if ": error:" in line]
    assert refused == ["9", "10", "14", "15", "19", "20", "21"]
