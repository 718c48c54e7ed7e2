"""Set-ups in which a job would be lost or a call would hang."""

import asyncio
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import StaticPool, create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from quartzite import ConfigurationError, Listener, Scheduler, SqlStore, StoreError
from tests.scheduler.support import eventually
from tests.scheduler.test_cluster import cut_off, silent_node


def run(program):
    command = [sys.executable, "-c", f"from quartzite import *\n{program}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_shutdown_returns_only_once_the_nodes_own_loop_has_closed(cluster):
    scheduler, threads = cluster.node(), []

    @scheduler.job
    async def job():
        threads.append(threading.current_thread())
        await asyncio.to_thread(int)

    job.enqueue()
    with scheduler:
        cluster.clock.advance()
    assert [thread.is_alive() for thread in threads] == [False]


def test_an_async_job_can_finish_while_the_process_exits():
    assert "finished" in run("""
import asyncio, threading
scheduler, began = Scheduler(), threading.Event()

@scheduler.job
async def job():
    began.set()
    while scheduler.node_id is not None:
        await asyncio.sleep(0.01)
    await asyncio.to_thread(print, "finished")

scheduler.start()
job.enqueue()
began.wait()
""")


def test_a_forked_child_cannot_enqueue_into_its_copy_of_memory():
    assert "only a copy" in run("""
import os
scheduler = Scheduler()
job = scheduler.job(lambda: None, name="job")
scheduler.start()
if os.fork() == 0:
    try:
        job.enqueue()
    except ConfigurationError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
""")


@pytest.mark.parametrize("options", [{}, {"poolclass": StaticPool}])
def test_an_engine_whose_connection_cannot_be_shared_is_refused(options):
    with pytest.raises(ConfigurationError, match="Use a file"):
        SqlStore(create_engine("sqlite://", **options))


@pytest.mark.parametrize("server", ["sqlite", "postgres"], indirect=True)
def test_a_connection_to_another_database_is_refused(server):
    with server.database() as ours, server.database() as theirs:
        store = SqlStore(ours.url)
        for scheduler in (Scheduler(store), Scheduler()):
            job = scheduler.job(lambda: None, name="job")
            with (
                Session(theirs.engine) as session,
                pytest.raises(ConfigurationError, match="Pass a conn"),
            ):
                job.using(connection=session).enqueue()
        store.close()


def test_a_tenants_schema_map_does_not_move_our_tables(postgres_cluster):
    scheduler, tenant = postgres_cluster.node(), {None: "tenant"}
    job = scheduler.job(lambda: None, name="job")
    with postgres_cluster.database.engine.begin() as connection:
        connection.execution_options(schema_translate_map=tenant)
        job.using(connection=connection, paused=True).enqueue()
        assert connection.get_execution_options()["schema_translate_map"] == tenant
    assert len(scheduler.triggers.list()) == 1


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_the_command_timeout_holds_in_a_callers_transaction(postgres_cluster, whose):
    database = postgres_cluster.database
    scheduler = postgres_cluster.node(SqlStore(database.url, command_timeout=0.3))
    keyed = scheduler.job(lambda: None, name="job").using(key="k", on_conflict="replace")
    keyed.enqueue()
    with database.engine.begin() as holder:
        keyed.using(connection=holder).enqueue()
        assert holder.scalar(text("SHOW statement_timeout")) == "0"
        begin = scheduler.transaction if whose == "ours" else database.engine.begin
        with pytest.raises(DBAPIError, match="statement timeout"), begin() as connection:
            keyed.using(connection=connection).enqueue()


def test_a_callers_lock_holds_up_only_that_part_of_a_takeover(cluster):
    if cluster.database.dialect in ("sqlite", "firebird"):
        pytest.skip("the database cannot pass over a locked row")
    job = cluster.node().job(lambda: None, name="job")
    for key in "ab":
        job.using(key=key).enqueue()
        cut_off(cluster, key, "dead")
    silent_node(cluster, "dead", 2000)
    with cluster.database.engine.connect() as holder:
        key = {"sched_name": "quartzite", "trigger_name": "a", "trigger_group": "DEFAULT"}
        hold = cluster.store.tables.triggers.update().filter_by(**key).values(priority=5)
        assert holder.execute(hold).rowcount
        with cluster.node(check_in_interval=0.05, check_in_tolerance=20) as peer:
            eventually(lambda: [each.trigger.name for each in peer.firings.list()] == ["a"])
            holder.rollback()
            eventually(lambda: len(peer.triggers.list(state="normal")) == 2)


@pytest.mark.own_tables
def test_a_users_unique_index_is_an_error_and_no_taken_key(cluster, scheduler):
    cluster.database.execute("CREATE UNIQUE INDEX one_priority ON qrtz_triggers (priority)")
    job = scheduler.job(lambda: None, name="job")
    job.enqueue()
    with pytest.raises(StoreError, match="refused"):
        job.using(key="k", on_conflict="keep").enqueue()


def test_a_listener_cannot_be_async():
    class Gatekeeper(Listener):
        async def veto(self, context):
            return False

    with pytest.raises(ConfigurationError, match="veto is never awaited"):
        Scheduler().listen(Gatekeeper())


def test_a_blocking_shutdown_on_the_jobs_loop_is_refused():
    async def main():
        async with Scheduler() as scheduler:
            with pytest.raises(ConfigurationError, match="ashutdown"):
                scheduler.shutdown()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda job: job.using(at=datetime.min.replace(tzinfo=UTC)).enqueue(), "year 1"),
        (lambda job: job.using(delay=timedelta(days=3_000_000)).enqueue(), "delay="),
        (lambda job: job.using(after="x", when=1), "when="),
        (lambda job: job.using(connection=Session()).enqueue(), "no single database"),
        (lambda job: job.enqueue_many(None), "list of dicts"),
        (lambda job: job.enqueue_many({"a": 1}), "list of dicts"),
        (lambda job: Scheduler().job(job, concurrent="false"), "True or False"),
        (lambda job: Scheduler(log_limits=5), "LogLimits"),
        (lambda job: Scheduler(require=["job"]), "maps jobs to windows"),
    ],
)
def test_bad_values_name_their_cause(call, message):
    with pytest.raises(ConfigurationError, match=message):
        call(Scheduler().job(lambda: None, name="job"))
