"""A node's work does not read through a backlog that is all of one job, group and state."""

import itertools
from datetime import timedelta
from functools import partial

import pytest
from sqlalchemy import text

from quartzite import Every, GroupLimit, JobContext, Once, Scheduler
from quartzite.jobs.firing import FinishedFiring
from quartzite.model.codes import Ending
from quartzite.model.lines import group_line
from quartzite.store.queue import bookmarks, claims, floor, lost_parents, search_budget
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.completions import complete
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import line_columns
from quartzite.testing import FakeClock
from tests.scheduler.support import START, eventually, queue_of, ticks

OTHERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
)
READ = (
    "SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_user_tables WHERE relname = 'qrtz_triggers'"
)
ENTRIES = (
    "SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) "
    "+ (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)"
)
SMALL = 150


def rows_read(cluster, *schedulers, counter=READ):
    """A session hands its counts in as it ends."""
    for store in (cluster.store, *(scheduler.store for scheduler in schedulers)):
        store.close()
    eventually(lambda: not cluster.database.scalar(OTHERS))
    return int(cluster.database.scalar(counter))


@pytest.mark.own_tables
def test_joining_settling_and_leaving_read_few_triggers(postgres_cluster):
    cluster, scheduler, ran = postgres_cluster, postgres_cluster.node(), []
    scheduler.job(lambda: None, name="later").using(delay="1d").enqueue_many([{}] * 5000)
    cluster.database.execute("ANALYZE")
    before = rows_read(cluster, scheduler)

    @scheduler.job
    def step(n, context: JobContext):
        ran.append(n)
        if n == 2:
            context.unschedule(all_triggers=True)

    parent = step.enqueue(1)
    step.using(after=parent).enqueue(2)
    doomed = step.using(after=parent, when="failure").enqueue(3)
    step.using(after=doomed).enqueue(4)
    with scheduler:
        cluster.clock.advance()
        assert scheduler.health(overdue="5m").status == "healthy"
    assert ran == [1, 2]
    assert rows_read(cluster, scheduler) - before < 500


@pytest.mark.own_tables
def test_a_page_of_the_history_reads_no_more_than_it_shows(postgres_cluster):
    cluster, scheduler = postgres_cluster, postgres_cluster.node()
    names = "sched_name, instance_name, job_name, job_group, trigger_name, trigger_group, entry_id"
    values = "'quartzite', 'a', 'job', 'jobs', 'hourly', 'DEFAULT', n, 639e15::bigint + n"
    cluster.database.execute(
        f"INSERT INTO qrtz_execution_history ({names}, fired_time, run_time, succeeded) "
        f"SELECT {values}, 1, true FROM generate_series(1, 5000) AS n",
        f"INSERT INTO qrtz_misfire_history ({names}, misfire_time) "
        f"SELECT {values} FROM generate_series(1, 5000) AS n",
        "ANALYZE",
    )
    history, before = scheduler.history, rows_read(cluster, scheduler, counter=ENTRIES)

    for find in (history.runs, history.misfires):
        assert len(find(quick=True, take=10)) == 10
    assert len(history.runs(job=("job", "jobs"), quick=True, take=10)) == 10
    assert history.attempts("5000").outcome == "succeeded"

    assert rows_read(cluster, scheduler, counter=ENTRIES) - before < 500


def tenants(node, work, count):
    job = node.job(work, name="job", execution_group="tenant:{n}")
    job.enqueue_many({"n": n // 10} for n in range(count))


def one_tenant(node, work, count):
    node.job(work, name="job", execution_group="tenant:big").enqueue_many([{}] * count)


def serial(node, work, count):
    node.job(work, name="job", concurrent=False).enqueue_many([{}] * count)


def crons(node, work, count):
    job = node.job(work, name="job")
    node.schedule_many({"job": job, "schedule": Every("1d"), "start": START} for _ in range(count))


def urgent_among_later_ones(node, work, count):
    job = node.job(work, name="job")
    job.using(priority=9, delay="1d").enqueue_many([{}] * 5 * count)
    for priority in (1, 5, 9):
        job.using(priority=priority).enqueue_many([{}] * (count // 3))


def behind_another_queue(node, work, count):
    job = node.job(work, name="job")
    job.using(queue="other").enqueue_many([{}] * count)
    job.enqueue_many([{}] * count)


def behind_unknown_jobs(node, work, count):
    stranger = Scheduler(node.store, name=node.name, clock=FakeClock(START - timedelta(seconds=1)))
    stranger.job(work, name="unknown").enqueue_many([{}] * count)
    node.job(work, name="job").enqueue_many([{}] * count)


def without_recovery(node, work, count):
    node.job(work, name="job", recover=False).enqueue_many([{}] * count)


def keyed(node, work, count):
    job = node.job(work, name="job")
    node.schedule_many({"job": job, "schedule": Once(), "name": f"k{n}"} for n in range(count))


def chains(node, work, count):
    """As many continuations as run wait for parents that are not due."""
    job = node.job(work, name="job")
    parents = job.enqueue_many([{}] * (count // 2))
    parents += job.using(delay="1d").enqueue_many([{}] * count)
    node.schedule_many({"job": job, "schedule": Once(), "after": each} for each in parents)


def reporting(node, work, count):
    node.job(work, name="reporting").enqueue_many([{}] * count)


def failing(node, work, count):
    node.job(work, name="failing").enqueue_many({"n": n} for n in range(count))


def end_of(firing):
    """Listeners and tracing leave nothing here, and so have no case of their own."""
    if firing.job.name == "failing" and firing.arguments["n"] % 10 == 0:
        return FinishedFiring(firing, Ending.FAILURE, firing.due, error="No.")
    said = {"summary": "Done.", "metrics": '{"rows":1}', "log": "A line."}
    return FinishedFiring(
        firing, Ending.SUCCESS, firing.due, **said if firing.job.name == "reporting" else {}
    )


def drain(nodes, count):
    """The nodes claim in turn, and each completes its firings just before its next claim."""
    ids, running, done = (f"{n}." for n in itertools.count()), {}, 0
    queues = {f"node {number}": queue_of(node) for number, node in enumerate(nodes)}
    for turn, (name, queue) in enumerate(itertools.cycle(queues.items())):
        assert turn < 5 * count
        if firings := running.pop(name, ()):
            done += sum(map(len, queue.complete(name, ids.__next__, [*map(end_of, firings)])))
            queue.claiming.freed(firings)
        if done == count:
            return
        claimant = Claimant(name, nodes[0]._registry.by_code, ids.__next__)
        running[name] = queue.claiming.claim(claimant, Capacity(5, 20)).firings


@pytest.mark.own_tables
@pytest.mark.parametrize("nodes", [1, 4])
def test_rows_read_for_each_job_do_not_grow_with_the_backlog(postgres_cluster, monkeypatch, nodes):
    """Index entries are counted, in all the tables, since a scan need not fetch their rows."""
    monkeypatch.setattr(search_budget, "_PAUSE_PER_SECOND", 10**9)  # Those go by time instead.
    monkeypatch.setattr(floor, "_QUICK", 0)
    cluster, read = postgres_cluster, {}
    options = {"limits": {"tenant:*": GroupLimit(1, "cluster")}, "queues": ["default"]}
    fills = [tenants, one_tenant, serial, crons, urgent_among_later_ones, behind_another_queue]
    fills += [behind_unknown_jobs, without_recovery, keyed, chains, reporting, failing]
    for fill, count in itertools.product(fills, (SMALL, 10 * SMALL)):
        node = cluster.node(cluster.store, name=f"{fill.__name__} {count}", **options)
        fill(node, lambda n=0: None, count)
        before = rows_read(cluster, counter=ENTRIES)
        drain([node] * nodes, count)
        read.setdefault(fill, []).append((rows_read(cluster, counter=ENTRIES) - before) / count)
    assert {fill.__name__: n for fill, n in read.items() if n[1] > 1.25 * n[0] + 2} == {}


@pytest.fixture
def judged(monkeypatch):
    """What each portable claim has gathered."""
    gathered, run = [], claims.Judge.run
    monkeypatch.setattr(claims.Judge, "run", lambda x: gathered.append(x.candidates) or run(x))
    return gathered


def test_claims_lock_few_triggers_for_which_they_have_no_worker(postgres_cluster, judged):
    node = postgres_cluster.node(limits={"t:*": GroupLimit(1, "cluster")})
    job = node.job(lambda n: None, name="job", execution_group="t:{n}")
    job.enqueue_many({"n": n // 40} for n in range(400))
    drain([node], 400)
    assert sum(len(each.rows) for each in judged) < 2.6 * 400


def test_the_groups_that_wait_for_a_job_are_judged_only_in_their_turn(postgres_cluster, judged):
    node, ids = postgres_cluster.node(), (f"{n}." for n in itertools.count())
    job = node.job(lambda n: None, name="job", execution_group="t:{n}", concurrent=False)
    job.enqueue_many({"n": n} for n in range(300))
    queue, claimant = queue_of(node), Claimant("by hand", node._registry.by_code, ids.__next__)

    def claim_all():
        judged.clear()
        made = [queue.claiming.claim(claimant, Capacity(5, 20))]
        while made[-1].more:
            made.append(queue.claiming.claim(claimant, Capacity(5, 20)))
        return [firing for claim in made for firing in claim.firings]

    series = claim_all()
    queue.claiming.start_over()
    queue.claiming.next_due(claimant)
    assert not claim_all()
    assert sum(len(each.admission.places) for each in judged) == 1
    ended = [FinishedFiring(each, Ending.SUCCESS, each.due) for each in series]
    assert sum(map(len, queue.complete("by hand", ids.__next__, ended))) == 21
    queue.claiming.freed(series)
    assert [each.arguments["n"] for each in claim_all()] == [*range(21, 42)]
    assert sum(len(each.admission.places) for each in judged) < 100


@pytest.mark.parametrize("options", [{"execution_group": "t:a"}, {"concurrent": False}])
def test_a_survey_has_a_line_judged_only_once_it_has_room(postgres_cluster, judged, options):
    node = postgres_cluster.node(limits={"t:*": GroupLimit(1, "cluster")})
    node.job(lambda: None, name="job", recover=False, **options).enqueue_many([{}] * 3)
    ours, peers, ids = queue_of(node), queue_of(node), (f"{n}." for n in itertools.count())
    claimant = Claimant("by hand", node._registry.by_code, ids.__next__)
    [running] = [x for _ in range(2) for x in peers.claiming.claim(claimant, Capacity(5)).firings]

    def survey_and_claim():
        ours.claiming.start_over()
        ours.claiming.next_due(claimant)
        return ours.claiming.claim(claimant, Capacity(5)).firings

    judged.clear()
    assert not survey_and_claim()
    assert not any(each.admission.places for each in judged)
    list(peers.complete("by hand", ids.__next__, [end_of(running)]))
    assert len(survey_and_claim()) == 1


def test_a_survey_does_not_have_groups_judged_again_while_their_rate_holds_them(
    postgres_cluster, judged
):
    node = postgres_cluster.node(limits={"t:*": GroupLimit(rate="1/h")})
    for name in ("first", "job"):
        job = node.job(lambda n: None, name=name, execution_group="t:{n}", concurrent=name != "job")
        job.enqueue_many({"n": n} for n in range(40))
    claiming, ids = queue_of(node).claiming, (f"{n}." for n in itertools.count())
    claimant = Claimant("by hand", node._registry.by_code, ids.__next__)
    for _ in range(2):
        judged.clear()
        claiming.start_over()
        claiming.next_due(claimant)
        eventually(lambda: not claiming.claim(claimant, Capacity(100)).more)
    assert [len(each.admission.places) for each in judged] == [0]
    assert len(postgres_cluster.rows("triggers", trigger_state="BLOCKED")) == 40


@pytest.mark.own_tables
@pytest.mark.parametrize("analyzed", [False, True])
def test_settling_reads_no_continuations_of_other_parents(postgres_cluster, analyzed, monkeypatch):
    cluster, scheduler, ran = postgres_cluster, postgres_cluster.node(), []
    step = scheduler.job(lambda n: ran.append(n), name="step")
    later = step.using(delay="1d").enqueue(0)
    step.using(after=later).enqueue_many([{"n": 0}] * 2000)
    parent = step.using(delay="1s").enqueue(1)
    step.using(after=parent).enqueue(2)
    doomed = step.using(after=parent, when="failure").enqueue(3)
    for _ in range(3):
        doomed = step.using(after=doomed).enqueue(4)
    if analyzed:
        cluster.database.execute("ANALYZE")
    read = []

    def counting(tx, *firings):
        so_far = text(READ.replace("pg_stat_", "pg_stat_xact_"))
        before, held = tx.connection.scalar(so_far), complete(tx, *firings)
        read.append(tx.connection.scalar(so_far) - before)
        return held

    monkeypatch.setattr("quartzite.store.queue.queue.complete", counting)
    with scheduler:
        cluster.clock.advance("1s")
    assert 0 < sum(read) < 100
    assert ran == [1, 2]
    assert len(cluster.rows("triggers")) == 2001


@pytest.mark.own_tables
@pytest.mark.parametrize("analyzed", [False, True])
def test_a_sweep_looks_for_one_page_of_lost_parents(postgres_cluster, analyzed, monkeypatch):
    monkeypatch.setattr(lost_parents, "_PAGE", 20)
    cluster, scheduler = postgres_cluster, postgres_cluster.node()
    later = scheduler.job(lambda: None, name="job").using(delay="1d")
    later.using(after=later.enqueue_many([{}] * 500)).enqueue()
    later.using(after=later.using(key="0").enqueue()).enqueue_many([{}] * 500)
    later.using(after=later.enqueue()).enqueue_many([{}] * 500)
    if analyzed:
        cluster.database.execute("ANALYZE")
    before, cursor = rows_read(cluster, scheduler, counter=ENTRIES), lost_parents.Cursor()
    for _ in range(2):
        search = partial(lost_parents.search, cursor=cursor)
        orphans, fan_ins, cursor = scheduler._transactions.read(search, by_index=True)
        assert (orphans, fan_ins) == ([], set())
    assert rows_read(cluster, scheduler, counter=ENTRIES) - before < 250


@pytest.mark.own_tables
@pytest.mark.parametrize("scope", ["node", "cluster"])
def test_a_line_is_read_past_another_nodes_backlog_only_once(postgres_cluster, monkeypatch, scope):
    monkeypatch.setattr(bookmarks.Bookmarks, "expire", lambda _: None)
    cluster, limits = postgres_cluster, {"g": GroupLimit(4, scope)}
    node, peer = (cluster.node(limits=limits, workers=1, max_ahead=0) for _ in range(2))
    gate, count = cluster.gate(), 1000
    job = node.job(lambda: None, name="job", execution_group="g")
    peer.job(gate.wait, name="blocking", execution_group="g").enqueue_many([{}] * count)
    peer.start()
    gate.arrival()
    cluster.update("triggers", line_columns(group_line("g"), -10, 0), next_fire_time=ticks(START))
    job.enqueue_many([{}] * 40)
    claiming, read = queue_of(node).claiming, []
    read_heads = claiming.read_heads

    def counting(tx, *wanted):
        so_far = text(READ.replace("pg_stat_", "pg_stat_xact_"))
        before, heads = tx.connection.scalar(so_far), read_heads(tx, *wanted)
        read.append(tx.connection.scalar(so_far) - before)
        return heads

    claiming._sources.read_heads, ids = counting, (f"{n}." for n in itertools.count())
    claiming._sources.bookmarks = bookmarks.Bookmarks(counting)
    claimant, done = Claimant("by hand", node._registry.by_code, ids.__next__), 0
    for _ in range(40):
        firings = claiming.claim(claimant, Capacity(5)).firings
        done += sum(
            map(len, queue_of(node).complete("by hand", ids.__next__, [*map(end_of, firings)]))
        )
        claiming.freed(firings)
    assert done == 40
    *others, search = sorted(read)
    assert search < count + 50
    assert 0 < sum(others) < count / 4
