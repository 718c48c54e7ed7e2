"""What follows when a node dies under its firings, and what a pause or an interrupt holds back."""

from functools import partial
from threading import Event

import pytest

from quartzite import Every, JobContext, Retry
from quartzite.admin.directory import SchedulerDirectory
from quartzite.jobs.firing import FinishedFiring
from quartzite.model.codes import Ending
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.cluster import firings_of
from quartzite.store.queue.recovery import recover_firings
from tests.scheduler.lines_support import claim_by_hand
from tests.scheduler.support import PATIENCE, START, eventually, queue_of
from tests.support.variants import first_on_every_engine, on_one_engine


def declare_dead(scheduler, node):
    """Do what a peer does when the node has been silent for too long. Its jobs run on."""
    transactions = scheduler._transactions.with_additions
    # A claim's search may lock a trigger for a moment. A peer then tries again too.
    eventually(lambda: transactions.write(lambda tx: recover_firings(tx, firings_of(tx, node))))


def crash(cluster, scheduler, *names):
    """Leave firings of these triggers as a node that was killed would, and recover them."""
    for name in names:
        row = cluster.row("triggers", trigger_name=name)
        repeats = cluster.row("simple_triggers", trigger_name=name).repeat_count != 0
        following = row.next_fire_time + 36_000_000_000 if repeats else None
        claimed = {
            "trigger_state": "WAITING" if repeats else "COMPLETE",
            "prev_fire_time": row.next_fire_time,
            "next_fire_time": following,
        }
        cluster.update("triggers", claimed, trigger_name=name)
        cluster.insert(
            "fired_triggers", entry_id=f"{name}-{len(scheduler.history.runs())}", state="EXECUTING",
            instance_name="dead", trigger_name=name, trigger_group=row.trigger_group,
            job_name=row.job_name, job_group=row.job_group, priority=5, is_nonconcurrent=False,
            fired_time=row.next_fire_time, sched_time=row.next_fire_time, requests_recovery=True,
        )  # fmt: skip
    yield
    declare_dead(scheduler, "dead")
    yield


def crash_now(cluster, scheduler, *names):
    list(crash(cluster, scheduler, *names))


@pytest.mark.parametrize("most", [0, 3])
def test_recoveries_are_counted_and_then_it_is_a_failure(cluster, clock, most):
    scheduler, runs = cluster.node(max_recoveries=most), []
    job = scheduler.job(lambda n: runs.append(n), name="job")
    job.using(after=job.using(key="poison").enqueue(1)).enqueue(2)
    for _ in range(most + 1):
        assert not scheduler.failures.list()
        crash_now(cluster, scheduler, "poison")
    [failure] = scheduler.failures.list()
    assert (failure.arguments, failure.node, failure.continuations) == ({"n": 1}, "dead", 1)
    assert f"after {most} recoveries" in failure.error
    history = scheduler.history.runs()
    assert sorted(run.retry_scheduled for run in history) == [False] + [True] * most
    assert {run.error[:8] for run in history} == {"Cut off:"}
    assert scheduler.history.status(job).failure_count == 1
    with scheduler:
        eventually(lambda: not scheduler.triggers.list())
        scheduler.failures.retry()
        clock.advance()
    assert runs == [1, 2]


def test_firings_that_were_cut_off_together_run_again_apart(cluster, clock, gate):
    scheduler = cluster.node()
    job = scheduler.job(lambda name: gate.wait(name), name="job")
    for name in "abc":
        job.using(key=name).enqueue(name)
    crash_now(cluster, scheduler, *"abc")
    job.using(delay=1).enqueue("new")
    clock.jump(1)
    with scheduler:
        assert "new" in (gate.arrival(), gate.arrival())
        assert len(scheduler.firings.list()) == 2
        gate.open()
        clock.advance()
    assert sorted(gate.seen) == ["a", "b", "c", "new"]


def test_a_rerun_that_survives_a_while_lets_the_next_start(cluster, gate, monkeypatch):
    monkeypatch.setattr("quartzite.runner.suspects.PROBATION", 0.01)
    scheduler = cluster.node(poll_interval=0.02)
    job = scheduler.job(lambda name: gate.wait(name), name="job")
    for name in "ab":
        job.using(key=name).enqueue(name)
    crash_now(cluster, scheduler, *"ab")
    with scheduler:
        assert {gate.arrival(), gate.arrival()} == {"a", "b"}
        gate.open()


def test_nothing_starts_beside_a_last_chance(cluster, clock):
    scheduler, company = cluster.node(max_recoveries=1), {}

    @scheduler.job
    def job(name):
        company[name] = len(scheduler.firings.list()) - 1

    for name in "ab":
        job.using(key=name).enqueue(name)
    crash_now(cluster, scheduler, *"ab")
    job.using(delay=1).enqueue_many([{"name": "new"}] * 5)
    clock.jump(1)
    with scheduler:
        clock.advance()
    assert (company["a"], company["b"], "new" in company) == (0, 0, True)


def test_a_last_chance_waits_for_a_job_that_has_just_started(cluster, gate):
    scheduler = cluster.node(max_recoveries=1)
    job = scheduler.job(lambda name: gate.wait(name), name="job")
    job.enqueue("may crash")
    job.using(key="innocent").enqueue("innocent")
    crash_now(cluster, scheduler, "innocent")
    scheduler.triggers.pause("innocent")
    with scheduler:
        assert gate.arrival() == "may crash"
        scheduler.triggers.resume("innocent")
        dispatcher = scheduler._lifecycle.node._dispatcher
        with dispatcher.claiming:
            dispatcher.claim_at_once(0)
            dispatcher.claim_at_once(0)
        assert len(scheduler.firings.list()) == 1
        gate.open()
        assert gate.arrival() == "innocent"


def test_a_retry_has_its_own_recoveries(cluster, clock):
    scheduler = cluster.node(max_recoveries=1)
    scheduler.job(lambda: 1 / 0, name="job", retry=Retry.fixed(1, 60)).using(key="k").enqueue()
    crash_now(cluster, scheduler, "k")
    with scheduler:
        clock.advance()
    crash_now(cluster, scheduler, "k")
    assert (scheduler.triggers.get("k").attempt, scheduler.failures.list().items) == (1, [])


def test_a_run_that_is_cut_off_after_its_trigger_was_removed_is_in_the_history(cluster, scheduler):
    scheduler.job(lambda: None, name="job").using(key="k").enqueue()
    steps = crash(cluster, scheduler, "k")
    next(steps)
    assert scheduler.triggers.remove("k") == 1
    next(steps)
    [run] = scheduler.history.runs()
    assert (run.error[:8], run.retry_scheduled) == ("Cut off:", False)
    assert not scheduler.triggers.list()


@pytest.mark.parametrize(
    ("late", "retries", "attempts", "listed"),
    [
        ("failure", 3, [0, 1, 2, 3], 1),
        ("failure", 1, [0, 1], 1),
        ("success", 3, [0, 1], 0),
        ("success", 1, [0, 1], 0),
    ],
)
def test_a_late_result_after_reruns_that_failed(cluster, gate, late, retries, attempts, listed):
    """A success still counts, and a failure is old news."""
    slow, peer, seen, done = cluster.node(node_id="slow"), cluster.node(), [], []
    retry = Retry.fixed(retries, 60)

    def first_run():
        gate.wait()
        assert late == "success"

    @peer.job(name="job", retry=retry)
    def rerun(context: JobContext):
        seen.append(context.attempt)
        raise ConnectionError

    first = slow.job(first_run, name="job", retry=retry).enqueue()
    peer.job(lambda: done.append(1), name="then").using(after=first).enqueue()
    with slow:
        gate.arrival()
        slow.standby()
        declare_dead(peer, "slow")
        peer.start()
        eventually(lambda: peer.triggers.get(first.key).attempt == 1)
        cluster.clock.jump(60)
        eventually(lambda: any(run.attempt for run in peer.history.runs()))
        gate.open()
    cluster.clock.advance("10m")
    assert (seen, len(peer.failures.list()), len(done)) == (attempts, listed, 1 - listed)
    assert peer.results.get(first).status == ("failed" if listed else "succeeded")


@pytest.mark.parametrize("kind", ["one-off", "repeating", "lost"])
def test_a_late_success_ends_the_chain(cluster, clock, gate, kind):
    scheduler, done = cluster.node(node_id="slow"), []

    @scheduler.job(recover=kind != "lost", save_data=True)
    def job(context: JobContext):
        gate.wait()
        context.job_data["cursor"] = 1

    scheduler.schedule(job, Every("1h", repeat=None if kind == "repeating" else 0), name="t")
    scheduler.job(lambda: done.append(1), name="then").using(after="t").enqueue()
    with scheduler:
        gate.arrival()
        scheduler.standby()
        declare_dead(scheduler, "slow")
        gate.open()
        clock.advance()
        scheduler.start()
        clock.advance()
    assert (len(gate.seen), done, scheduler.failures.list().items) == (1, [1], [])
    assert [run.result for run in scheduler.history.runs(job=job)] == ["succeeded"]
    assert scheduler.jobs.get(job).data == {"cursor": 1}


@pytest.mark.parametrize("first_ends", ["well", "badly"])
def test_a_job_that_outlasts_every_node_starts_twice(cluster, gate, first_ends):
    slow, peer, second = cluster.node(node_id="slow"), cluster.node(node_id="peer"), cluster.gate()

    def first_run():
        gate.wait()
        assert first_ends == "well"

    slow.job(first_run, name="job").enqueue()
    peer.job(lambda: second.wait(), name="job")
    with slow:
        gate.arrival()
        slow.standby()
        peer.start()
        declare_dead(peer, "slow")
        second.arrival()
        gate.open()
    declare_dead(peer, "peer")
    assert not peer.triggers.list(state="normal")
    second.open()
    assert peer.shutdown()
    assert (len(gate.seen), len(second.seen), peer.failures.list().items) == (1, 1, [])


PAUSES = {
    "trigger": (lambda s: s.triggers.pause(("k", "g")), lambda s: s.triggers.resume(("k", "g"))),
    "job": (lambda s: s.jobs.pause("job"), lambda s: s.jobs.resume("job")),
    "group": (lambda s: s.triggers.pause_group("g"), lambda s: s.triggers.resume_group("g")),
    "all": (lambda s: s.pause_all(), lambda s: s.resume_all()),
}


@pytest.mark.parametrize("work", ["retry", "continuation", "recovery", "occurrence", "pending"])
def test_every_pause_holds_work_that_is_yet_to_come(cluster, clock, work):
    for name, (pause, resume) in PAUSES.items():
        scheduler, runs = cluster.node(), []

        def run(context: JobContext, pause=pause, scheduler=scheduler, runs=runs):
            if work == "retry" and not context.attempt:
                assert pause(scheduler) == 1
                raise ConnectionError
            runs.append(1)

        job = scheduler.job(run, name="job", retry=Retry.fixed(1, 1))
        parent = scheduler.job(lambda: None, name="parent")
        options = {"after": parent.enqueue()} if work == "continuation" else {}
        repeat = None if work in ("occurrence", "pending") else 0
        scheduler.schedule(job, Every("1h", repeat=repeat), name="k", group="g", **options)
        # An earlier resume inside a paused group must not exempt it from later pauses.
        scheduler.pause_all()
        scheduler.triggers.resume_group("g")
        scheduler.resume_all()
        if work == "continuation":
            pause(scheduler)
            scheduler.jobs.resume(parent)
        elif work == "pending":
            crash_now(cluster, scheduler, "k")
            pause(scheduler)
        elif work != "retry":
            for _, step in zip(crash(cluster, scheduler, "k"), (pause, id), strict=True):
                step(scheduler)
        with scheduler:
            clock.advance("1m")
            assert (name, runs) == (name, [])
            assert scheduler.triggers.get(("k", "g")).state == "paused"
            resume(scheduler)
            clock.advance()
        assert (name, runs) == (name, [1])
        scheduler.clear()


def test_a_job_that_was_interrupted_on_a_dead_node_does_not_start_again(cluster, scheduler, clock):
    runs = []
    job = scheduler.job(lambda name: runs.append(name), name="job")
    job.using(key="k").enqueue("interrupted")
    job.using(after="k", when="cancellation").enqueue("clean up")
    steps = crash(cluster, scheduler, "k")
    next(steps)
    assert scheduler.jobs.interrupt(job) == 1
    next(steps)
    with scheduler:
        clock.advance()
    assert runs == ["clean up"]
    assert scheduler.history.runs(trigger="k").items[0].result == "cancelled"


def test_a_job_that_was_interrupted_and_then_fails_is_not_retried(cluster, scheduler, clock):
    @scheduler.job(retry=Retry.fixed(3, 0))
    def job():
        cluster.node().jobs.interrupt("job")
        raise ConnectionError

    job.enqueue()
    with scheduler:
        clock.advance()
    assert len(scheduler.history.runs()) == len(scheduler.failures.list()) == 1


def test_a_job_that_shutdown_cancels_is_kept_unless_it_is_recovered(scheduler):
    started = Event()

    @scheduler.job(recover=False)
    def job(context: JobContext):
        started.set()
        context.sleep(PATIENCE)

    job.enqueue()
    scheduler.start()
    assert started.wait(PATIENCE)
    assert scheduler.shutdown(0)
    [failure] = scheduler.failures.list()
    assert ("recover=False" in failure.error, failure.scheduled_time) == (True, START)


def test_a_run_that_was_cut_off_is_repeated_with_the_options_that_it_had(cluster):
    scheduler = cluster.node(max_recoveries=0)
    job = scheduler.job(lambda n: None, name="job")
    job.using(key="poison", queue="mail", priority=2, execution_group="own").enqueue(1)
    next(crash(cluster, scheduler, "poison"))
    claimed = {"priority": 2, "execution_group": "own"}
    cluster.update("fired_triggers", claimed, trigger_name="poison")
    declare_dead(scheduler, "dead")
    with scheduler:
        eventually(lambda: not scheduler.triggers.list())
    [run] = scheduler.history.runs()

    session = SchedulerDirectory(scheduler).open(scheduler.name, "ada")
    again = scheduler.triggers.get(session.run_again(run.id, {"n": 2}))

    assert (again.queue, again.priority, again.execution_group) == ("mail", 2, "own")
    assert run.metrics == {}


@pytest.mark.parametrize("removed", [False, True], ids=["stored", "removed"])
def test_a_run_that_was_cut_off_keeps_a_group_that_replaced_the_template(cluster, removed):
    scheduler = cluster.node(max_recoveries=0)
    job = scheduler.job(lambda n: None, name="job", queue="mail", execution_group="n:{n}")
    for name, group in (("own", "vip"), ("usual", "n:1")):
        job.using(key=name, execution_group=group).enqueue(1)
        next(crash(cluster, scheduler, name))
        cluster.update("fired_triggers", {"execution_group": group}, trigger_name=name)
    if removed:
        scheduler.triggers.remove("own")
    declare_dead(scheduler, "dead")

    session = SchedulerDirectory(scheduler).open(scheduler.name, "ada")
    again = {
        run.trigger.name: scheduler.triggers.get(session.run_again(run.id, {"n": 2}))
        for run in scheduler.history.runs()
    }

    placements = {name: (new.queue, new.execution_group) for name, new in again.items()}
    assert placements == {"own": ("mail", "vip"), "usual": ("mail", "n:2")}


@on_one_engine
@pytest.mark.parametrize("ending", ["recovered", "lost", "failed"])
def test_a_replaced_run_runs_again_with_its_own_options(cluster, gate, ending):
    scheduler = cluster.node(queues=["first"], max_recoveries=int(ending == "recovered"))
    job = scheduler.job(lambda n: gate.wait() or 1 / 0, name="job")
    job = job.using(key="k", on_conflict="replace")
    job.using(queue="first", description="Old").enqueue(1)
    newcomer = partial(job.using(queue="second", node="gpu", delay="1d").enqueue, 2)
    if ending == "failed":
        with scheduler:
            gate.arrival()
            newcomer()
            gate.open()
    else:
        for _ in crash(cluster, scheduler, "k"):
            if cluster.rows("fired_triggers"):
                newcomer()
    scheduler.failures.retry()

    [again] = [each for each in scheduler.triggers.list() if each.arguments == {"n": 1}]
    assert (again.queue, again.node, again.description) == ("first", None, "Old")


@on_one_engine
def test_a_schedule_that_is_saved_again_during_a_run_has_its_new_retries(scheduler, clock, gate):
    job = scheduler.job(lambda n: 1 / gate.wait(), name="job")
    save = partial(scheduler.schedule, job, Every("1h"), name="k", start=clock.now())
    save(arguments={"n": 1}, retry=Retry.fixed(3, "5m"))
    with scheduler:
        gate.arrival()
        save(arguments={"n": 2}, retry=Retry.none(), on_conflict="replace")
        gate.open()
    assert scheduler.triggers.get("k").attempt == 0


@on_one_engine
def test_no_recovery_takes_over_a_key_of_a_group_that_is_removed(cluster, scheduler):
    job = scheduler.job(lambda n: None, name="job").using(key="k", group="g", on_conflict="replace")
    job.enqueue(1)
    for _ in crash(cluster, scheduler, "k"):
        if cluster.rows("fired_triggers"):
            job.enqueue(2)
    assert (scheduler.triggers.remove_group("g"), len(scheduler.triggers.list())) == (2, 0)


@first_on_every_engine(["rerun_ends"], unstarted=(Ending.UNSTARTED,), failed=(Ending.FAILURE,))
def test_a_late_success_overrules_a_rerun_that_ends_in_the_same_batch(cluster, rerun_ends):
    scheduler = cluster.node()
    receipt = scheduler.job(lambda: None, name="job", keep_result=True).enqueue()
    [first] = claim_by_hand(scheduler, Capacity(1)).firings
    declare_dead(scheduler, "by hand")
    [rerun] = claim_by_hand(scheduler, Capacity(1)).firings
    ended = [
        FinishedFiring(rerun, rerun_ends, error="failed"),
        FinishedFiring(first, Ending.SUCCESS, first.due),
    ]

    list(queue_of(scheduler).complete("by hand", lambda: "id", ended))

    assert (cluster.rows("triggers"), scheduler.failures.list().items) == ([], [])
    assert scheduler.results.get(receipt.id).status == "succeeded"
