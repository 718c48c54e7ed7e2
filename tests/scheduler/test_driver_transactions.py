"""No call that is handed a connection ends a transaction that was begun on its driver.

A `Session` begins SQLAlchemy's transaction as it connects, so it cannot hide one. The awaitable
calls run these same ones.
"""

import asyncio
import sys
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import quartzite_core as core
from quartzite import Every, Scheduler, SchemaDriftError, SqlStore, assert_no_drift
from quartzite.schema import list_installs

has_autocommit = pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 lacks autocommit")


def on_driver(connection, sql):
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute(sql)


def hold_lock(connection):
    with core.migration_lock(connection):
        pass


def schema_calls(cluster):
    locks = sa.MetaData()
    cluster.store.tables.locks.to_metadata(locks)
    yield lambda on: core.plan(on, locks)
    yield lambda on: core.assert_no_drift(on, locks)
    yield lambda on: core.apply(on, locks)
    yield lambda on: core.patch(on, locks)
    if cluster.database.dialect != "sqlite":
        yield lambda on: core.grants(on, locks, "app")
    yield hold_lock
    yield assert_no_drift
    yield list_installs
    yield lambda on: SqlStore(on.engine).ensure_schema(connection=on)


def scheduler_calls(cluster):
    scheduler = cluster.node(SqlStore(cluster.database.engine))
    job, triggers = scheduler.job(lambda: None, name="job"), scheduler.triggers
    yield lambda on: job.using(connection=on).enqueue()
    yield lambda on: job.using(connection=on).enqueue_many([{}])
    yield lambda on: scheduler.schedule(job, Every("1h"), name="new", connection=on)
    yield lambda on: scheduler.schedule_many([{"job": job, "schedule": Every("1h")}], connection=on)
    stored = job.enqueue()
    yield lambda on: scheduler.cancel(stored, connection=on)
    yield lambda on: triggers.update(stored, priority=1, connection=on)
    yield lambda on: triggers.reschedule(stored, Every("1h"), connection=on)
    for change in (triggers.pause, triggers.resume, triggers.reset, triggers.remove):
        yield lambda on, change=change: change(stored, connection=on)


@pytest.mark.parametrize("calls", [schema_calls, scheduler_calls])
def test_a_write_is_neither_committed_nor_rolled_back(cluster, calls):
    locks = cluster.store.tables.locks
    theirs = sa.select(locks.c.lock_name).where(locks.c.sched_name == "theirs")
    with cluster.database.engine.connect() as connection:
        for call in calls(cluster):
            on_driver(connection, f"INSERT INTO {locks.name} VALUES ('theirs', 'row')")
            call(connection)
            assert connection.scalars(theirs).all() == ["row"], call
            connection.rollback()
            assert connection.scalars(theirs).all() == [], call
            connection.rollback()


def table(name):
    return sa.Table(name, sa.MetaData(), sa.Column("id", sa.Integer)).metadata


def test_apply_commits_what_a_listener_has_begun_but_not_what_a_caller_has(database):
    metadata = table("later")
    database.execute("CREATE TABLE notes (id INTEGER)")
    with database.engine.connect() as connection:
        on_driver(connection, "INSERT INTO notes VALUES (1)")
        assert core.apply(connection, metadata).applied
        assert database.rows("SELECT id FROM notes") == []
        connection.commit()
    assert database.rows("SELECT id FROM notes") == [(1,)]

    def set_up(driver_connection, _):
        with closing(driver_connection.cursor()) as cursor:
            cursor.execute("INSERT INTO notes VALUES (2)")

    engine = sa.create_engine(database.url, poolclass=sa.NullPool)
    sa.event.listen(engine, "connect", set_up)
    assert core.apply(engine, table("last")).applied
    core.assert_no_drift(database.engine, [metadata, table("last")])


@pytest.mark.parametrize("pool", [sa.StaticPool, sa.SingletonThreadPool])
@pytest.mark.parametrize("mode", [{}, pytest.param({"autocommit": False}, marks=has_autocommit)])
def test_an_engine_is_refused_while_its_one_connection_has_a_write_open(pool, mode):
    engine = sa.create_engine("sqlite://", poolclass=pool, connect_args=mode)
    metadata = table("notes")
    notes = metadata.tables["notes"]
    core.apply(engine, metadata)
    with engine.connect() as connection:
        connection.execute(notes.insert().values(id=1))
        with pytest.raises(core.ConfigurationError, match="Pass that Connection"):
            core.plan(engine, metadata)
        core.assert_no_drift(connection, metadata)
        assert connection.scalars(notes.select()).all() == [1]
        connection.rollback()
        assert connection.scalars(notes.select()).all() == []
        if mode:
            connection.rollback()  # In this mode a read has begun a transaction too.
        core.assert_no_drift(engine, metadata)
    engine.dispose()


@has_autocommit
@pytest.mark.parametrize("is_async", [False, True])
def test_a_driver_that_always_has_a_transaction_is_idle_until_it_is_used(sqlite, is_async):
    def work(connection):
        core.apply(connection, table("notes"))
        assert not connection.in_transaction()
        on_driver(connection, "INSERT INTO notes VALUES (1)")
        core.assert_no_drift(connection, table("notes"))
        assert sqlite.rows("SELECT id FROM notes") == []
        connection.commit()

    async def on_loop():
        async with create_async_engine(sqlite.async_url, **options).connect() as connection:
            await connection.run_sync(work)

    options = {"connect_args": {"autocommit": False}, "poolclass": sa.NullPool}
    if is_async:
        asyncio.run(on_loop())
    else:
        engine = sa.create_engine(sqlite.url, **options)
        sa.event.listen(engine, "connect", lambda new, _: new.execute("PRAGMA user_version"))
        with engine.connect() as connection:
            work(connection)
    assert sqlite.rows("SELECT id FROM notes") == [(1,)]


@has_autocommit
@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_an_async_driver_that_ignores_commit_loses_no_job(cluster):
    options = {"connect_args": {"autocommit": True}, "poolclass": sa.NullPool}
    job = cluster.node().job(lambda: None, name="job")

    async def enqueue():
        async with create_async_engine(cluster.database.async_url, **options).begin() as on:
            await job.using(connection=on).aenqueue()

    asyncio.run(enqueue())
    assert len(cluster.rows("triggers")) == 1


@pytest.mark.parametrize(
    ("sql", "has_listener"),
    [
        ("SELECT pg_advisory_xact_lock(7)", True),
        ("SELECT 1 / 0", True),
        ("BEGIN", True),
        ("DECLARE rows CURSOR FOR SELECT 1", True),
        ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE qrtz_locks", True),
        ("SET TRANSACTION READ ONLY", False),
    ],
)
def test_a_transaction_that_has_written_nothing_stays_open_too(postgres_cluster, sql, has_listener):
    engine = sa.create_engine(postgres_cluster.database.url, poolclass=sa.NullPool)
    if has_listener:
        sa.event.listen(engine, "connect", lambda *_: None)
    with engine.connect() as connection:
        if sql == "BEGIN":
            connection.execution_options(isolation_level="AUTOCOMMIT")
        with suppress(engine.dialect.loaded_dbapi.DataError):
            on_driver(connection, sql)
        driver = connection.connection.driver_connection
        before = driver.info.transaction_status
        with suppress(core.DatabaseUnreachableError):
            list_installs(connection)
        assert driver.info.transaction_status == before != 0


@pytest.mark.parametrize("server", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_an_autocommitting_connection_is_handed_back_idle(cluster):
    job = cluster.node().job(lambda: None, name="job")
    with cluster.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as on:
        job.using(connection=on).enqueue()
        assert not on.in_transaction()


def test_a_refused_enqueue_leaves_an_idle_connection_idle(cluster):
    engine = cluster.database.engine
    job = Scheduler(SqlStore(engine, prefix="none_")).job(lambda: None, name="job")
    with engine.connect() as connection:
        with pytest.raises(SchemaDriftError):
            job.using(connection=connection).enqueue()
        assert not connection.in_transaction()
