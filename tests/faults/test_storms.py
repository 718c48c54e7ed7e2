"""Several nodes work through 20,000 jobs while the harness strikes them."""

import os

import pytest

from tests.faults import culprits, faults
from tests.faults.cluster import GENEROUS_WINDOW, SHORT_WINDOW, Cluster
from tests.faults.journal import now
from tests.support.databases import Database
from tests.support.replication import replicated_postgres

NODES = 4
JOBS = 20_000
LONG_SECONDS = float(os.environ.get("QUARTZITE_FAULT_SECONDS", "0"))

pytestmark = pytest.mark.timeout(600 + 2 * LONG_SECONDS)


def jobs_for(database):
    """Fewer where the driver is slow, unless the run is a long one."""
    share = {"postgres": 1, "firebird": 40}.get(database.dialect, 5)
    return JOBS if LONG_SECONDS and database.dialect != "sqlite" else JOBS // share


def test_each_job_runs_exactly_once(database, tmp_path):
    # On Firebird, quicker check-ins and the sweeps that go by them take more CPU than the jobs.
    window = GENEROUS_WINDOW | ({"check_in_interval": 1} if database.dialect == "firebird" else {})
    with Cluster(database, tmp_path, window) as cluster:
        cluster.start(NODES)
        cluster.workload.wave(jobs_for(database))
        figures = cluster.finish()
        assert figures["repeats"] == figures["recovery runs"] == 0
        assert len({run.node for run in cluster.runs()}) > 1
        assert cluster.logs() == ""
        assert not cluster.scheduler.nodes.list()


def test_killed_nodes_and_jobs_that_crash_or_hang_lose_nothing(database, tmp_path):
    # SQLite has no queue for writers, so a check-in may wait seconds for its turn.
    window = SHORT_WINDOW | ({"check_in_tolerance": 8} if database.dialect == "sqlite" else {})
    with Cluster(database, tmp_path, window, forked=True) as cluster:
        cluster.start(NODES)
        crash = culprits.crash("SIGSEGV", same_id=True)
        plan = [faults.kill_in_ordered_group, crash, culprits.hang, faults.kill]
        faults.storm(cluster, plan, jobs_for(database) // len(plan))
        faults.until_one_is_recovered(cluster, faults.kill)
        cluster.finish()


def test_frozen_nodes_and_a_job_that_holds_the_gil_lose_nothing(postgres, tmp_path):
    with Cluster(postgres, tmp_path, SHORT_WINDOW) as cluster:
        cluster.start(NODES)
        plan = [faults.freeze, culprits.hold_the_gil, faults.freeze]
        faults.storm(cluster, plan, -(-JOBS // len(plan)))
        faults.until_one_is_recovered(cluster, faults.freeze)
        cluster.finish()


def blips(server):
    return [
        faults.terminate_backends,
        faults.drop_connections,
        faults.drop_at_commit,
        faults.restart_database(server, "fast"),
        faults.restart_database(server, "immediate"),
    ]


def test_blips_a_deploy_and_a_failover_repeat_nothing(tmp_path):
    # The standby must be able to catch up after each restart of the primary.
    with replicated_postgres(wal_keep_size="1GB", wal_retrieve_retry_interval=100) as servers:
        database = Database("postgres", servers.url)
        with Cluster(database, tmp_path, proxied=True, deploys=True, forked=True) as cluster:
            cluster.callback(database.engine.dispose)
            cluster.start(NODES - 1)
            plan = blips(servers.primary) * 2
            changes = [faults.rolling_deploy, faults.fail_over(servers)]
            wave = JOBS // (len(plan) + len(changes))
            faults.storm(cluster, plan, wave)
            faults.until_one_is_recovered(cluster, faults.drop_at_commit)
            faults.storm(cluster, changes, wave)
            assert cluster.finish()["repeats"] == 0


def test_every_fault_in_turn(own_server, tmp_path):
    """Once each; or at random, for as long as QUARTZITE_FAULT_SECONDS says."""
    database = Database("postgres", own_server.url("postgres"))
    outages = [faults.black_hole, faults.black_hole_at_commit, faults.database_down(own_server)]
    with Cluster(database, tmp_path, SHORT_WINDOW, proxied=True) as cluster:
        cluster.callback(database.engine.dispose)
        cluster.start(NODES)
        end, count_due = now() + LONG_SECONDS, cluster.scheduler.triggers.count_due

        crash = culprits.crash("SIGKILL", same_id=False)
        others = [faults.kill, faults.freeze, *blips(own_server), culprits.hang]
        others += [culprits.crash("SIGSEGV", same_id=True), culprits.hold_the_gil]
        others += [faults.kill_in_ordered_group]

        def plan():
            yield from [*outages, crash]
            while now() < end:
                every = [*outages, crash, *others]
                for fault in cluster.random.sample(every, len(every)):
                    cluster.until(lambda: count_due() < JOBS, "the backlog to shrink", every=0.5)
                    # A node that cannot reach the database as it starts is meant to exit.
                    cluster.wait_until_heard(cluster.nodes)
                    if now() < end:
                        yield fault

        faults.storm(cluster, plan(), JOBS // 4)
        faults.until_one_is_recovered(cluster, faults.black_hole)
        cluster.finish()
