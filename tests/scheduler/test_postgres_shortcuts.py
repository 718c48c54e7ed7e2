"""PostgreSQL's single statements leave the same rows as the portable way, and are really taken."""

import logging
import multiprocessing
import re
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from quartzite import HolidayCalendar, JobContext, Retry, SqlStore
from quartzite.jobs.options import OPTIONS
from quartzite.model.clock import Clock
from quartzite.store.backends.postgres.batches import array_literal
from quartzite.store.queue.queue import Queue
from tests.scheduler.support import PATIENCE, eventually
from tests.support.proxy import proxy

OWN_VALUES = {"entry_id", "fire_instance_id", "last_entry_id", "run_time", "last_run_time"}
FIRING_ID = re.compile(rb"n_[0-9a-f]{16,20}")
TABLES = [
    "triggers",
    "simple_triggers",
    "fired_triggers",
    "execution_history",
    "misfire_history",
    "job_status",
]


def snapshot(cluster):
    def plain(row):
        return {
            name: FIRING_ID.sub(b"id", value) if isinstance(value, bytes) else value
            for name, value in row._asdict().items()
            if name not in OWN_VALUES | {"sched_name"}
        }

    return lambda name: {
        table: sorted(map(plain, cluster.rows(table, sched_name=name)), key=repr)
        for table in TABLES
    }


def short_and_long(cluster, **options):
    """A node that takes the shortcuts, and one that cannot."""
    portable = SqlStore(cluster.database.url)
    portable.queue_class = Queue
    return [
        cluster.node(node_id="n", name="short", **options),
        cluster.node(portable, node_id="n", name="long", **options),
    ]


@pytest.mark.parametrize("late", ["0", "1h"])
def test_both_ways_leave_the_same_rows(postgres_cluster, late):
    cluster, gate, rows = postgres_cluster, postgres_cluster.gate(), snapshot(postgres_cluster)
    nodes = short_and_long(cluster)
    for node in nodes:
        job = node.job(lambda value: gate.wait(), name="job", data={"a": 1})
        job.using(key="k", priority=2, execution_group="e", description="é").enqueue([1])
    assert rows("short") == rows("long")
    cluster.clock.jump(late)
    with nodes[0], nodes[1]:
        gate.arrival(), gate.arrival()
        assert rows("short") == rows("long")
        gate.open()
    assert rows("short") == rows("long")
    assert len(rows("short")["misfire_history"]) == (late == "1h")


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda node, job: None,
        lambda node, job: node.triggers.pause("k"),
        lambda node, job: node.triggers.remove("k"),
        lambda node, job: node.triggers.update("k", priority=1),
        lambda node, job: job.using(key="next", after="k", delay="1d").enqueue(),
        lambda node, job: job.using(key="k", on_conflict="replace", delay="1d").enqueue(),
    ],
    ids=["nothing", "paused", "removed", "updated", "awaited", "replaced"],
)
def test_both_ways_complete_a_one_off_alike(postgres_cluster, meanwhile):
    cluster, gate, rows = postgres_cluster, postgres_cluster.gate(), snapshot(postgres_cluster)
    nodes = short_and_long(cluster)

    def work(context: JobContext):
        gate.wait()
        context.report("skipped", 'a "summary"\n', {"n": 1})

    jobs = [node.job(work, name="job") for node in nodes]
    for job in jobs:
        job.using(key="k").enqueue()
    with nodes[0], nodes[1]:
        gate.arrival(), gate.arrival()
        for node, job in zip(nodes, jobs, strict=True):
            meanwhile(node, job)
        gate.open()
    assert rows("short") == rows("long")
    assert [len(rows("short")[table]) for table in ("fired_triggers", "execution_history")] == [
        0,
        1,
    ]


def test_both_ways_give_each_job_the_status_of_its_latest_run(postgres_cluster):
    cluster, rows = postgres_cluster, snapshot(postgres_cluster)

    def work(n, context: JobContext):
        context.report("failed" if n == 0 else ("succeeded", "skipped")[n % 2], f"run {n}")

    for node in short_and_long(cluster, workers=1):
        jobs = [node.job(work, name=name) for name in ("a", "b")]
        # The clock stands still, so the failure is recorded first only if it runs apart.
        for numbers in ([0], range(1, 9)):
            for n in numbers:
                jobs[n % 3 == 2].using(key=f"k{n}").enqueue(n)
            with node:
                eventually(lambda: not cluster.rows("triggers"))
    assert rows("short") == rows("long")
    latest = {(row["run_count"], row["last_summary"]) for row in rows("short")["job_status"]}
    assert latest == {(6, "run 7"), (3, "run 8")}


def note_statements(cluster, table):
    """Returns a function that counts the table's changed rows by how their statements begin."""
    cluster.database.execute(
        "CREATE TABLE statements (text text)",
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN INSERT INTO statements VALUES (left(current_query(), 12)); RETURN NULL; END'",
        f"CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table} "
        "FOR EACH ROW EXECUTE FUNCTION note()",
    )
    return lambda: Counter(text for (text,) in cluster.database.rows("SELECT text FROM statements"))


@pytest.mark.own_tables
def test_a_plain_job_costs_one_statement_at_each_step(postgres_cluster):
    """Also one that reports and logs."""
    cluster, counts = postgres_cluster, note_statements(postgres_cluster, "qrtz_triggers")
    scheduler = cluster.node(capture_logs=True)

    @scheduler.job
    def job(talks, context: JobContext):
        if talks:
            context.report("skipped", "summary", {"n": 1})
            logging.getLogger("job").warning("a line")

    with scheduler:
        job.enqueue(False)
        job.enqueue_many([{"talks": n % 2} for n in range(99)])
        cluster.clock.advance()
    assert counts() == {"-- Stores th": 100, "-- Fires due": 100, "-- Completes": 100}


@pytest.mark.own_tables
def test_a_row_trigger_does_not_make_the_claim_wait_for_a_key_share(postgres_cluster):
    cluster, seen = postgres_cluster, []
    cluster.database.execute(
        "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
        "CREATE TRIGGER pass BEFORE UPDATE ON qrtz_triggers FOR EACH ROW EXECUTE FUNCTION pass()",
    )
    scheduler = cluster.node(SqlStore(cluster.database.url, command_timeout=2 * PATIENCE))
    scheduler.job(lambda n: seen.append(n), name="job").enqueue_many([{"n": 1}, {"n": 2}])
    with cluster.database.engine.connect() as caller:
        caller.execute(text("SELECT FROM qrtz_triggers LIMIT 1 FOR KEY SHARE"))
        scheduler.start()
        eventually(lambda: sorted(seen) == [1, 2])


@pytest.mark.parametrize("around", [(b" ", b""), (b"", b"\r\n"), (b"\xef\xbb\xbf", b"")])
def test_data_that_only_the_portable_way_reads_still_runs_once(postgres_cluster, around):
    scheduler, seen = postgres_cluster.node(), []
    job = scheduler.job(lambda n: seen.append(n), name="job")
    job.enqueue_many([{"n": 1}, {"n": 2}])
    job.using(key="edited").enqueue(3)
    stored = postgres_cluster.row("triggers", trigger_name="edited").job_data
    postgres_cluster.update("triggers", {"job_data": stored.join(around)}, trigger_name="edited")
    with scheduler:
        postgres_cluster.clock.advance()
    assert sorted(seen) == [1, 2, 3]


@pytest.mark.parametrize(("max_ahead", "half"), [(0, 0), (1, 1), (40, 20)])
def test_a_claim_takes_the_free_workers_and_half_of_max_ahead(postgres_cluster, max_ahead, half):
    scheduler = postgres_cluster.node(workers=2, max_ahead=max_ahead)
    scheduler.job(lambda: None, name="job").enqueue_many([{}] * 300)
    with scheduler:
        eventually(lambda: not postgres_cluster.rows("triggers"))
    # The ids of one claim differ only in their last four digits.
    claims = Counter(row.entry_id[:-4] for row in postgres_cluster.rows("execution_history"))
    assert half <= max(claims.values()) <= 2 + half


@pytest.mark.own_tables
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_spare_connection_to_its_parent(postgres_cluster):
    database = postgres_cluster.database
    database.execute("ALTER TABLE qrtz_triggers ADD pid int DEFAULT pg_backend_pid()")
    job = postgres_cluster.node().job(lambda: None, name="job")
    for key in ("first", "second", "before"):
        job.using(key=key).enqueue()
    child = multiprocessing.get_context("fork").Process(target=job.using(key="child").enqueue)
    child.start()
    child.join(PATIENCE)
    job.using(key="after").enqueue()
    pids = dict(database.rows("SELECT trigger_name, pid FROM qrtz_triggers"))
    assert pids["before"] == pids["after"] != pids["child"]


def test_a_claim_whose_answer_is_lost_runs_its_job_once(postgres_cluster):
    cluster, gate = postgres_cluster, postgres_cluster.gate()
    gate.open()
    with proxy(cluster.database.url) as between:
        scheduler = cluster.node(SqlStore(between.url), clock=Clock())
        job = scheduler.job(lambda word: gate.wait(word), name="job")
        with scheduler:
            job.enqueue("first")
            gate.arrival()
            between.at_next_commit(between.drop, holding=b"unheard")
            job.using(key="unheard", delay=0.2).enqueue("second")
            gate.arrival()
        assert between.commit_answer_lost.is_set()
    assert gate.seen == ["first", "second"]


@pytest.mark.parametrize("kind", ["def", "async"])
def test_what_is_claimed_before_its_time_never_starts_early(postgres_cluster, kind):
    scheduler, lateness, done = postgres_cluster.node(clock=Clock()), [], threading.Event()

    def plain(context: JobContext):
        lateness.append(datetime.now(UTC) - context.scheduled_time)
        if len(lateness) == 20:
            done.set()

    async def awaited(context: JobContext):
        plain(context)

    job = scheduler.job(plain if kind == "def" else awaited)
    with scheduler:
        for n in range(20):
            job.using(delay=0.02 + n / 100).enqueue()
        assert done.wait(PATIENCE)
    assert min(lateness) >= timedelta(0)


TEXT = st.text(
    st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('\\"{},nu\n')
)


@settings(max_examples=50)
@given(st.lists(st.none() | TEXT | st.just("NULL")), st.lists(st.none() | st.binary()))
def test_array_literals_are_read_back_as_written(postgres, texts, blobs):
    query = text("SELECT CAST(:texts AS text[]), CAST(:blobs AS bytea[])")
    with postgres.engine.connect() as connection:
        literals = {"texts": array_literal(texts), "blobs": array_literal(blobs)}
        assert connection.execute(query, literals).one() == (texts, blobs)


@pytest.mark.own_tables
def test_the_claim_statement_leaves_each_option_that_steers_a_claim(postgres_cluster):
    counts = note_statements(postgres_cluster, "qrtz_fired_triggers")
    scheduler = postgres_cluster.node(node_id="n")
    scheduler.calendars.add("none", HolidayCalendar([]))
    job = scheduler.job(lambda: None, name="job")
    harmless = {"priority": 1, "queue": "q", "execution_group": "e", "description": "d"}
    harmless |= {"retry": Retry.none(), "data": {"a": 1}}
    steering = {"node": "n", "calendar": "none", "misfire": "skip", "misfire_threshold": "1h"}
    steering |= {"overlap": "skip"}
    assert {*harmless, *steering, "fixed_delay"} == OPTIONS.keys()  # No one-off has a fixed delay.
    for options in (harmless, *({name: steering[name]} for name in steering)):
        job.using(**options).enqueue()
        with scheduler:  # Each start expects plain triggers again.
            postgres_cluster.clock.advance()
    assert len(scheduler.history.runs()) == 1 + len(steering)
    assert counts()["-- Fires due"] == 1
