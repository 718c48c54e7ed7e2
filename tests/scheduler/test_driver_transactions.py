"""No call that is handed a connection ends a transaction that was begun on its driver.

A `Session` begins SQLAlchemy's transaction as it connects, so it cannot hide one. The awaitable
calls run these same ones.
"""

from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

import quartzite_core as core
from quartzite import Every, Scheduler, SchemaDriftError, SqlStore, assert_no_drift
from quartzite.schema import list_installs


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
def test_an_engine_is_refused_while_its_one_connection_has_a_write_open(pool):
    engine, metadata = sa.create_engine("sqlite://", poolclass=pool), table("notes")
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
        core.assert_no_drift(engine, metadata)
    engine.dispose()


@pytest.mark.parametrize("sql", ["SELECT pg_advisory_xact_lock(7)", "SELECT 1 / 0", "BEGIN"])
def test_a_transaction_that_has_written_nothing_stays_open_too(postgres_cluster, sql):
    engine = postgres_cluster.database.engine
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
