"""PostgreSQL's one statement for storing triggers, and the ways in which it is sent."""

import asyncio
import logging
from contextlib import closing

import pytest
import sqlalchemy as sa
from psycopg import ClientCursor
from sqlalchemy.ext.asyncio import create_async_engine

from quartzite import (
    ArgumentError,
    CalendarInterval,
    ConflictError,
    Cron,
    Every,
    Once,
    SqlStore,
)
from quartzite.store.queue import scheduling
from quartzite.store.queue.queue import Queue
from tests.scheduler.support import PATIENCE, at, eventually
from tests.scheduler.test_schedule_many import stored

SETTINGS = sa.text("SELECT array_agg(setting ORDER BY name) FROM pg_settings")
WAITING_FOR_A_LOCK = (
    "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
)


@pytest.fixture
def portable_calls(monkeypatch):
    """The schedulers' names, for each time that one did not manage in one statement."""
    names, insert = [], scheduling.insert

    def noting(tx, *arguments):
        names.append(tx.scheduler)
        return insert(tx, *arguments)

    monkeypatch.setattr(scheduling, "insert", noting)
    return names


def replace(job, n=2, **options):
    return job.using(key="old", on_conflict="replace", **options).enqueue(n)


def follow(job, key="child", parent="old"):
    return job.using(key=key, after=parent, when="failure").enqueue()


#: What is done where a one-off "old" is stored, and how often that needs the portable way.
CASES = {
    "cron": (lambda s, job: s.schedule(job, Cron("H 3 * * *"), name="new", priority=0), 0),
    "every": (lambda s, job: s.schedule(job, Every("1h", repeat=3), name="new"), 0),
    "monthly": (lambda s, job: s.schedule(job, CalendarInterval(1, "months"), name="new"), 0),
    "paused": (lambda s, job: job.using(key="new", paused="why").enqueue(), 0),
    "replaced": (lambda s, job: replace(job, delay="5m"), 0),
    "replaced for the same time": (lambda s, job: replace(job, at=at(hours=1)), 0),
    "replaced by itself": (lambda s, job: replace(job, 1, at=at(hours=1)), 0),
    "replaced and paused": (lambda s, job: replace(job, paused=True), 0),
    "nothing to replace": (lambda s, job: (s.triggers.remove("old"), replace(job)), 0),
    "paused, then replaced": (lambda s, job: (s.triggers.pause("old"), replace(job)), 1),
    "awaited, then replaced": (lambda s, job: (follow(job), replace(job)), 1),
    "replaced twice": (
        lambda s, job: (
            s.schedule(job, Every("1h"), name="old", on_conflict="replace"),
            replace(job),
        ),
        2,
    ),
    "in a paused group": (lambda s, job: (s.triggers.pause_group("DEFAULT"), replace(job)), 1),
    "two children": (lambda s, job: (follow(job), follow(job, "second")), 0),
    "a parent without data": (
        lambda s, job: (follow(job), follow(job, "a", "child"), follow(job, "b", "child")),
        0,
    ),
    "a parent whose data looks marked": (
        lambda s, job: (replace(job, data={"a": {"QUARTZITE_AWAITED": "true"}}), follow(job)),
        1,
    ),
    "a parent by its printed key": (lambda s, job: follow(job, parent="DEFAULT.old"), 1),
}


def test_it_leaves_what_the_portable_way_does(postgres_cluster, portable_calls):
    with closing(SqlStore(postgres_cluster.database.url)) as portable:
        portable.queue_class = Queue
        store = postgres_cluster.store
        for case, (action, expected) in CASES.items():
            outcomes = []
            for name, used in ((case, store), (f"{case}, portably", portable)):
                scheduler = postgres_cluster.node(used, name=name)
                job = scheduler.job(lambda n=0: None, name="job")
                job.using(key="old", at=at(hours=1), priority=9, description="é").enqueue(1)
                portable_calls.clear()
                outcomes.append((action(scheduler, job), stored(postgres_cluster, name)))
                if used is store:
                    assert (case, len(portable_calls)) == (case, expected)
            assert (case, outcomes[0]) == (case, outcomes[1])


def test_another_jobs_key_is_not_replaced(postgres_cluster):
    scheduler = postgres_cluster.node()
    first, second = (scheduler.job(lambda n: None, name=name) for name in "ab")
    second.enqueue(1)
    replace(first)
    with pytest.raises(ConflictError, match="belongs to the job"):
        replace(second)


def test_a_parent_that_changes_while_it_is_waited_for_is_still_marked(postgres_cluster):
    job = postgres_cluster.node().job(lambda n=0: None, name="job")
    replace(job, 1)

    async def race():
        with postgres_cluster.database.engine.begin() as rival:
            replace(job, 2, connection=rival)
            child = asyncio.get_running_loop().run_in_executor(None, follow, job)
            eventually(lambda: postgres_cluster.database.rows(WAITING_FOR_A_LOCK))
        await child

    asyncio.run(race())
    data = postgres_cluster.row("triggers", trigger_name="old").job_data
    assert data == rb'{"QRTZ_JOB_INPUT":"{\"n\":2}","QUARTZITE_AWAITED":"true"}'


def test_a_bad_call_late_in_a_bulk_stores_nothing(postgres_cluster):
    job = postgres_cluster.node().job(lambda n: None, name="job")
    calls = [{"n": 1}] * 2001 + [{"m": 1}]
    with pytest.raises(ArgumentError, match="Item 2001"):
        job.enqueue_many(calls)
    with postgres_cluster.database.engine.begin() as connection, pytest.raises(ArgumentError):
        job.using(connection=connection).enqueue_many(calls)
    assert postgres_cluster.rows("triggers") == []
    assert len({each.key for each in job.enqueue_many(calls[:-1])}) == 2001
    assert len(postgres_cluster.rows("simple_triggers")) == 2001


def on_a_connection(url, driver, work):
    url = sa.make_url(url).set(drivername=f"postgresql+{driver}")

    async def run():
        engine = create_async_engine(url, poolclass=sa.NullPool)
        async with engine.connect() as connection:
            await connection.run_sync(work)

    if driver in ("asyncpg", "psycopg_async"):
        asyncio.run(run())
    else:
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            work(connection)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "psycopg_async", "asyncpg"])
def test_a_callers_connection_is_left_as_it_was(postgres_cluster, driver, caplog):
    database = postgres_cluster.database
    scheduler = postgres_cluster.node(SqlStore(database.url, command_timeout=0.3))
    job = scheduler.job(lambda n=0: None, name="job")
    replace(job)

    def work(connection):
        joined = job.using(connection=connection)
        joined.enqueue()
        connection.rollback()
        joined.enqueue()  # It begins the transaction, as a statement of the caller's would.
        connection.commit()
        connection.execute(sa.text("SET LOCAL random_page_cost = 1.25"))
        before = connection.scalar(SETTINGS)
        assert replace(joined).status == "replaced"
        follow(joined)
        scheduler.schedule(job, Once(), name="kept", connection=connection)
        scheduler.schedule(job, Once(), name="kept", connection=connection, on_conflict="keep")
        assert connection.scalar(SETTINGS) == before
        connection.commit()
        with database.engine.begin() as holder:
            holder.execute(sa.text("LOCK qrtz_triggers"))
            with pytest.raises(sa.exc.DBAPIError, match="statement timeout"):
                joined.enqueue()
        connection.rollback()
        joined.enqueue()
        connection.commit()

    on_a_connection(database.url, driver, work)
    assert len(postgres_cluster.rows("triggers")) == 5
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


@pytest.mark.parametrize(
    "arguments", [{"prepare_threshold": None}, {"cursor_factory": ClientCursor}]
)
def test_nothing_is_prepared_for_a_caller_who_prepares_nothing(postgres_cluster, arguments):
    engine = sa.create_engine(postgres_cluster.database.url, connect_args=arguments)
    job = postgres_cluster.node().job(lambda: None, name="job")
    with engine.begin() as connection:
        job.using(connection=connection).enqueue()
        assert connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").all() == []
    engine.dispose()


def test_a_caller_who_listens_hears_of_the_statement(postgres_cluster):
    job, heard = postgres_cluster.node().job(lambda: None, name="job"), []
    job.enqueue()

    def work(connection):
        sa.event.listen(connection, "before_cursor_execute", lambda *told: heard.append(told[2]))
        job.using(connection=connection).enqueue()

    on_a_connection(postgres_cluster.database.url, "psycopg", work)
    assert sum("INSERT INTO qrtz_triggers" in sql for sql in heard) == 1


@pytest.mark.parametrize("ending", ["released", "cancelled"])
def test_aenqueue_needs_no_thread_and_leaves_the_loop_free(postgres_cluster, monkeypatch, ending):
    database = postgres_cluster.database
    monkeypatch.setattr("quartzite_postgres.runtime._ASSUME_ALIVE_SECONDS", PATIENCE)
    job = postgres_cluster.node(SqlStore(database.url)).job(lambda n: None, name="job")

    async def run():
        for n in range(2):
            await job.aenqueue(n)
        with monkeypatch.context() as patch, database.engine.begin() as holder:
            patch.setattr(asyncio, "to_thread", None)
            await job.aenqueue("x" * 1_000_000)
            holder.execute(sa.text("LOCK qrtz_triggers"))
            waiting = asyncio.create_task(job.aenqueue(3))
            await asyncio.sleep(0)
            eventually(lambda: database.rows(WAITING_FOR_A_LOCK))
            if ending == "cancelled":
                waiting.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await waiting
        receipts = [await waiting] if ending == "released" else []
        return [*receipts, await job.aenqueue(4), await job.aenqueue(5)]

    receipts = asyncio.run(run())
    names = {row.trigger_name for row in postgres_cluster.rows("triggers")}
    assert names >= {each.key.name for each in receipts}
