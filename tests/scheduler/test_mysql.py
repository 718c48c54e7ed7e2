"""The scheduler under the settings that production MySQL and MariaDB servers have."""

import asyncio
from contextlib import closing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from quartzite import Cron, SqlStore, assert_no_drift, use_managed_schema
from tests.scheduler.conftest import lend
from tests.scheduler.support import eventually

TEXT = 'it\'s \\ "100%" 😀'


@pytest.fixture
def cluster(request, installs, mysql_family_server):
    yield from lend(request, installs, mysql_family_server)


@pytest.fixture
def engine_with(cluster):
    """Makes an engine whose every session has a setting."""
    engines = []

    def engine_with(setting):
        arguments = {"init_command": f"SET {setting}"}
        engines.append(sa.create_engine(cluster.database.url, connect_args=arguments))
        return engines[-1]

    yield engine_with
    for engine in engines:
        engine.dispose()


def run_a_little_of_everything(cluster, store):
    ran, scheduler = [], cluster.node(store)
    job = scheduler.job(lambda value: ran.append(value), name=TEXT)
    job.enqueue_many([{"value": TEXT}, {"value": ""}])
    with store.engine.begin() as connection:
        for value in ("old", "new"):
            job.using(key=TEXT, on_conflict="replace", connection=connection).enqueue(value)
    scheduler.schedule(job, Cron("* * * * *"), name="cron", arguments={"value": "cron"})
    scheduler.pause_all(TEXT)
    scheduler.resume_all()
    with scheduler:
        cluster.clock.advance(60)

    assert sorted(ran) == ["", "cron", TEXT, "new"]
    assert scheduler.history.status(TEXT).run_count == len(scheduler.history.runs()) == 4
    assert [found.key.name for found in scheduler.jobs.list(name='\\ "100%')] == [TEXT]
    assert scheduler.jobs.remove(TEXT)
    assert assert_no_drift(store).findings == ()


@pytest.mark.parametrize(
    "setting",
    [
        "sql_mode = 'ANSI,TRADITIONAL,ONLY_FULL_GROUP_BY,NO_BACKSLASH_ESCAPES'",
        "sql_mode = '', sql_safe_updates = 1, time_zone = '+09:00'",
        "NAMES utf8mb4 COLLATE utf8mb4_unicode_ci",
    ],
    ids=["strictest", "laxest", "another collation"],
)
def test_the_sessions_settings_change_nothing(cluster, engine_with, setting):
    run_a_little_of_everything(cluster, SqlStore(engine_with(setting)))


@pytest.mark.parametrize(("on_conflict", "status"), [("keep", "kept"), ("replace", "replaced")])
def test_a_taken_key_leaves_the_callers_last_insert_id(cluster, on_conflict, status):
    job = cluster.node().job(lambda: None, name="job").using(key="once", on_conflict=on_conflict)
    with cluster.database.engine.begin() as connection:
        connection.exec_driver_sql("DO LAST_INSERT_ID(77)")
        statuses = [job.using(connection=connection).enqueue().status for _ in range(2)]
        assert connection.scalar(sa.func.last_insert_id()) == 77
    assert statuses == ["created", status]


def test_the_tables_may_be_in_another_database(cluster, mysql_family_server):
    with mysql_family_server.database() as other:
        store = SqlStore(cluster.database.url, schema=other.engine.url.database, prefix="q_")
        with closing(use_managed_schema(store)):
            run_a_little_of_everything(cluster, store)

        assert other.scalar("SELECT count(*) FROM q_execution_history") == 4


def test_a_session_whose_url_says_mariadb_is_of_the_same_database(cluster):
    if not cluster.store.engine.dialect.is_mariadb:
        pytest.skip("SQLAlchemy opens no such URL on MySQL")
    engine = sa.create_engine(cluster.database.engine.url.set(drivername="mariadb+pymysql"))
    job = cluster.node(SqlStore(engine.url)).job(lambda: None, name="job")

    with engine.begin() as connection:
        job.using(connection=connection).enqueue()

    engine.dispose()
    assert len(cluster.rows("triggers")) == 1


@pytest.mark.parametrize("driver", ["pymysql", "asyncmy", "with no get_autocommit"])
def test_a_transaction_begun_by_hand_under_autocommit_is_joined(cluster, driver, monkeypatch):
    job = cluster.node(SqlStore(cluster.database.engine)).job(lambda: None, name="job")
    job.using(key="first").enqueue()

    def enqueue_twice(connection):
        if driver == "with no get_autocommit":  # As MySQL's own connector.
            monkeypatch.setattr(type(connection.connection), "driver_connection", object())
        connection.exec_driver_sql("START TRANSACTION")
        job.using(key="undone", connection=connection).enqueue()
        connection.exec_driver_sql("ROLLBACK")
        monkeypatch.undo()
        job.using(key="kept", connection=connection).enqueue()

    async def asynchronously():
        engine = create_async_engine(cluster.database.async_url, isolation_level="AUTOCOMMIT")
        async with engine.connect() as connection:
            await connection.run_sync(enqueue_twice)
        await engine.dispose()

    if driver == "asyncmy":
        asyncio.run(asynchronously())
    else:
        with cluster.database.engine.connect() as connection:
            enqueue_twice(connection.execution_options(isolation_level="AUTOCOMMIT"))

    assert {row.trigger_name for row in cluster.rows("triggers")} == {"first", "kept"}


def test_a_connection_that_the_server_closed_as_idle_is_replaced(cluster, engine_with):
    engine = engine_with("wait_timeout = 2")
    job = cluster.node(SqlStore(engine)).job(lambda: None, name="job")
    job.enqueue()
    with engine.connect() as connection:
        process = connection.exec_driver_sql("SELECT CONNECTION_ID()").scalar_one()
    alive = f"SELECT 1 FROM information_schema.processlist WHERE id = {process}"
    eventually(lambda: not cluster.database.rows(alive))

    job.enqueue()

    assert len(cluster.rows("triggers")) == 2
