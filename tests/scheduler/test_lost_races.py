"""Real deadlocks and dead connections. PostgreSQL's are in test_bad_rows.py and tests/faults."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import sqlalchemy as sa

from quartzite import Every, SqlStore
from quartzite.store.queue import lanes
from quartzite_core.dialect.runtime import ErrorKind, TransactionOptions
from tests.scheduler.support import PATIENCE, START, eventually
from tests.support.selection import ENGINES

RUNNING_ON_FIREBIRD = "SELECT MON$SQL_TEXT FROM MON$STATEMENTS WHERE MON$STATE = 1"


def on(*engines):
    return pytest.mark.parametrize("server", [e for e in ENGINES if e in engines], indirect=True)


@on("mariadb", "mysql", "sqlserver", "oracle")
@pytest.mark.own_tables
def test_a_deadlocks_victim_runs_again_in_a_fresh_transaction(cluster):
    database, has_first, errors = cluster.database, threading.Event(), []
    database.execute(
        "CREATE TABLE turns (id INTEGER NOT NULL PRIMARY KEY, taken INTEGER)",
        *(f"INSERT INTO turns VALUES ({n}, 0)" for n in range(1, 50)),
    )
    engine = sa.create_engine(database.url)
    job = cluster.node(SqlStore(engine)).job(lambda: None, name="job")
    job.enqueue()

    def take(connection, rows):
        connection.exec_driver_sql(f"UPDATE turns SET taken = taken + 1 WHERE id {rows}")

    @sa.event.listens_for(engine, "after_cursor_execute")
    def take_two_rows(connection, cursor, sql, *rest):
        if re.match(r"(?i)INSERT INTO \W?qrtz_triggers", sql):
            take(connection, "= 1")
            has_first.set()
            take(connection, "= 2")

    sa.event.listen(engine, "handle_error", lambda context: errors.append(context))
    enqueued = 0
    with ThreadPoolExecutor() as threads:
        while not errors:  # The server picks the victim: usually whoever has done less.
            has_first.clear()
            with database.engine.connect() as rival:
                take(rival, "> 1")
                enqueue = threads.submit(job.enqueue)
                assert has_first.wait(PATIENCE)
                with suppress(sa.exc.DBAPIError):
                    take(rival, "= 1")
            enqueue.result()
            enqueued += 1

    assert "deadlock" in str(errors[0].original_exception).lower()
    assert database.rows("SELECT taken FROM turns WHERE id < 3") == [(enqueued,)] * 2
    assert len(cluster.rows("triggers")) == len(cluster.rows("simple_triggers")) == 1 + enqueued
    engine.dispose()


@on("firebird")
def test_an_update_that_loses_a_race_runs_again(cluster):
    """Firebird looks for no deadlock among waits that have a timeout. This is what it aborts."""
    database, errors = cluster.database, []
    engine = sa.create_engine(database.url)
    sa.event.listen(engine, "handle_error", lambda context: errors.append(context))
    scheduler = cluster.node(SqlStore(engine))
    job = scheduler.job(lambda: None, name="job")
    job.using(key="k").enqueue()
    update = "UPDATE qrtz_triggers SET priority = priority + 1 WHERE trigger_name = 'k'"

    @sa.event.listens_for(engine, "after_execute")
    def update_too(connection, statement, *rest):
        if isinstance(statement, sa.Insert) and statement.table.name.lower() == "qrtz_triggers":
            connection.exec_driver_sql(update)

    races = 0
    with ThreadPoolExecutor() as threads:
        while not errors:  # The update may be running, and not have reached the row.
            with database.engine.begin() as rival:
                rival.exec_driver_sql(update)
                enqueue = threads.submit(job.enqueue)
                eventually(lambda: (update,) in database.rows(RUNNING_ON_FIREBIRD))
            enqueue.result()
            races += 1

    assert "update conflicts" in str(errors[0].original_exception)
    assert scheduler.triggers.get("k").priority == 5 + 2 * races
    assert len(cluster.rows("triggers")) == 1 + races
    engine.dispose()


@on("firebird")
def test_a_wait_that_firebird_ends_early_is_a_timeout_and_no_lost_race(cluster, scheduler):
    scheduler.job(lambda: None, name="job").enqueue()
    database, runtime = cluster.database, cluster.store.runtime
    update = "UPDATE qrtz_triggers SET priority = 1"

    def wait():
        options = TransactionOptions(write=True, timeout=2, idle_timeout=None)
        with database.engine.connect() as connection, runtime.transaction(connection, options):
            connection.exec_driver_sql(update)

    with ThreadPoolExecutor() as threads, database.engine.connect() as holder:
        holder.exec_driver_sql(update)
        waiter = threads.submit(wait)
        # Monitoring wakes the waiter, which then sees that the clock has ticked.
        eventually(lambda: database.rows(RUNNING_ON_FIREBIRD) and waiter.done())

    assert runtime.classify(waiter.exception()) is ErrorKind.UNAVAILABLE


def end_other_sessions(database):
    database.engine.dispose()
    if database.dialect == "firebird":
        database.execute(
            "DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID <> CURRENT_CONNECTION"
        )
        return
    others = (
        "SELECT id FROM information_schema.processlist "
        "WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    )
    for (process,) in database.rows(others):
        with suppress(sa.exc.OperationalError):  # It has just ended.
            database.execute(f"KILL {process}")
    eventually(lambda: not database.rows(others))


@on("mariadb", "mysql", "firebird")
def test_connections_that_died_in_the_pool_fail_no_enqueue(cluster):
    with closing(SqlStore(cluster.database.url)) as store:
        scheduler = cluster.node(store)
        job = scheduler.job(lambda: None, name="job")
        job.enqueue()
        cluster.store.engine.dispose()
        with ExitStack() as idle:  # More than a transaction has retries.
            for _ in range(6):
                idle.enter_context(store.working_engine.connect())

        end_other_sessions(cluster.database)
        job.enqueue()
        with cluster.database.engine.begin() as callers:
            job.using(connection=callers).enqueue()
        end_other_sessions(cluster.database)
        with scheduler.transaction() as lent:
            job.using(connection=lent).enqueue()

    assert len(cluster.rows("triggers")) == 4


@pytest.mark.parametrize("count", [1, 3])
def test_a_database_that_ignores_a_claims_lock_fires_nothing_twice(cluster, monkeypatch, count):
    first, second, ran = cluster.node(), cluster.node(), []
    for scheduler in (first, second):
        job = scheduler.job(lambda n: ran.append(n), name="job")
    for n in range(count):
        second.schedule(job, Every("1h"), start=START, arguments={"n": n})
    with cluster.store.engine.connect() as connection:
        size = sa.literal(0).label("data_size")
        unclaimed = connection.execute(sa.select(cluster.store.tables.triggers, size)).all()
    with first:
        cluster.clock.advance()

    # The second node gets the rows as they were before the first node's claim.
    stale, lock_due = [unclaimed], lanes.lock_due
    monkeypatch.setattr(
        lanes, "lock_due", lambda *given: stale.pop() if stale else lock_due(*given)
    )
    second.schedule(job, Every("1h"), start=START, arguments={"n": count})
    with second:
        cluster.clock.advance()

    assert not stale
    assert sorted(ran) == list(range(count + 1))
