"""A node that is cut off in the middle of a statement, where the server's timeouts do not apply."""

import sys
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from uuid import uuid4

import pytest
from sqlalchemy import make_url, select
from sqlalchemy.exc import DBAPIError

from quartzite import SqlStore
from quartzite.model.clock import Clock
from quartzite.store.queue.cluster import end_stalled_sessions
from quartzite_core.dialect.runtime import TransactionOptions
from tests.scheduler.support import PATIENCE, eventually
from tests.scheduler.test_cluster import cut_off, silent_node
from tests.support.pgbouncer import pgbouncer
from tests.support.proxy import proxy

WINDOW = {"check_in_interval": 0.1, "check_in_tolerance": 1}
WRITERS = """
    SELECT state, wait_event FROM pg_stat_activity
    WHERE datname = current_database() AND backend_xid IS NOT NULL
        AND xact_start < clock_timestamp() - interval '0.2 s'
"""


@pytest.fixture
def cluster(postgres_cluster):
    return postgres_cluster


@contextmanager
def cut_off_before_sync(cluster, url, job_run):
    """A node runs a job, and then goes silent while the server has its completion's locks."""
    with proxy(url) as between:
        node = cluster.node(SqlStore(between.url), node_id="cut off", clock=Clock(), **WINDOW)

        def job():
            if not between.sync_lost.is_set():
                # Only a completion has the job's status among its values.
                between.black_hole_before_sync(holding=b'"run_count"')
            job_run.append(1)

        elsewhere = cluster.node(clock=Clock()).job(job, name="job")
        node.job(job, name="job")
        node.start()
        elsewhere.enqueue()  # Only now, or the cut could strike while the node is starting.
        eventually(between.sync_lost.is_set)
        eventually(lambda: cluster.database.rows(WRITERS) == [("active", "ClientRead")])
        try:
            yield between
        finally:
            between.heal()
            between.drop()
            node.shutdown(PATIENCE)


@pytest.mark.parametrize("pooled", [False, True], ids=["proxy", "pooler"])
def test_a_peer_ends_the_session_and_takes_over(cluster, postgres_server, pooled, caplog):
    runs, url = [], cluster.database.url
    peer = cluster.node(node_id="peer", clock=Clock(), **WINDOW)
    peer.job(lambda: runs.append(2), name="job")
    with ExitStack() as stack:
        if pooled:
            url = stack.enter_context(pgbouncer(postgres_server)).url(url)
        stack.enter_context(cut_off_before_sync(cluster, url, runs))
        with peer:
            eventually(lambda: [node.id for node in peer.nodes.list()] == ["peer"])
            eventually(lambda: runs == [1, 2])
    assert "of the failed node cut off" in caplog.text


@pytest.mark.own_tables
def test_a_peer_that_may_not_end_the_session_says_so_and_takes_over_later(cluster, caplog):
    role, database = f"peer_{uuid4().hex}", cluster.database
    rights = "pg_read_all_data, pg_write_all_data, pg_read_all_stats"
    database.execute(f"CREATE ROLE {role} IN ROLE {rights}")
    url = make_url(database.url).update_query_dict({"options": f"-c role={role}"})
    peer = cluster.node(SqlStore(url), node_id="peer", clock=Clock(), **WINDOW)
    with ExitStack() as stack:
        stack.callback(database.execute, f"DROP ROLE {role}")
        between = stack.enter_context(cut_off_before_sync(cluster, database.url, []))
        with peer:
            eventually(lambda: "The takeover of the failed node cut off is held up" in caplog.text)
            between.drop()
            eventually(lambda: [node.id for node in peer.nodes.list()] == ["peer"])
    assert caplog.text.count("The sessions of the failed node cut off cannot be ended") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a socket filter")
def test_the_server_ends_the_session_when_its_keepalives_go_unanswered(cluster):
    with cut_off_before_sync(cluster, cluster.database.url, []) as between:
        between.partition()
        eventually(lambda: not cluster.database.rows(WRITERS))


def stalled(stack, store, name, node, table="fired_triggers"):
    """Open a transaction with a lock and a mark like a node's, and leave it waiting."""
    options = TransactionOptions(True, None, None, owner=node and store.session_owner(name, node))
    connection = stack.enter_context(store.engine.connect())
    stack.enter_context(store.runtime.transaction(connection, options))
    connection.execute(select(getattr(store.tables, table)).with_for_update())
    return connection


def test_a_failed_nodes_lock_does_not_hold_up_the_takeover_of_another(cluster):
    peer = cluster.node(
        node_id="peer", clock=Clock(), check_in_interval=0.1, check_in_tolerance=0.2
    )
    with peer, pytest.raises(DBAPIError, match="terminating"), ExitStack() as stack:  # noqa: PT012
        stalled(stack, cluster.store, "quartzite", "second", "locks")
        eventually(lambda: cluster.database.rows(WRITERS))
        for name in ("second", "first"):
            silent_node(cluster, name, 2000)
        eventually(lambda: [node.id for node in peer.nodes.list()] == ["peer"])


@pytest.mark.own_tables
def test_only_the_failed_nodes_own_session_is_ended(cluster):
    def end(node):
        return peer._transactions.read(lambda tx: end_stalled_sessions(tx, node))

    peer, url = cluster.node(check_in_tolerance=0.1), cluster.database.url
    with ExitStack() as stack:
        ours, other_prefix, other_schema = (
            stack.enter_context(closing(SqlStore(url, **options)))
            for options in ({}, {"prefix": "other_"}, {"schema": "other"})
        )
        cluster.database.execute("CREATE SCHEMA other")
        cluster.database.execute("CREATE TABLE orders (id int)")
        for table in ("other_fired_triggers", "other.qrtz_fired_triggers"):
            cluster.database.execute(f"CREATE TABLE {table} (LIKE qrtz_fired_triggers)")
        spared = [
            stalled(stack, ours, "quartzite", None),
            stalled(stack, ours, "quartzite", "living"),
            stalled(stack, ours, "another scheduler", "dead"),
            stalled(stack, other_prefix, "quartzite", "dead"),
            stalled(stack, ours, "quartzite", "back again"),
            stalled(stack, other_schema, "quartzite", "dead"),
        ]
        # A foreign key or a trigger may lead from the other schema to an application's table.
        spared[-1].exec_driver_sql("DELETE FROM orders")
        silent_node(cluster, "back again", 0)
        last = stack.enter_context(ExitStack())
        stalled(last, ours, "quartzite", "dead")
        assert eventually(lambda: end("dead")) == 1
        assert end("back again") == 0
        with pytest.raises(DBAPIError):
            last.close()
        assert [each.scalar(select(1)) for each in spared] == [1] * len(spared)


def test_a_shared_session_is_marked_only_for_the_node_that_used_it_last(cluster):
    marks = "SELECT pid, objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    with closing(SqlStore(cluster.database.url)) as store:
        ids = iter(["one", "two", "one"])
        transactions = replace(cluster.node(store)._transactions, node=lambda: next(ids))
        [first], [second], [third] = (
            transactions.read(lambda tx: tx.connection.exec_driver_sql(marks).all())
            for _ in range(3)
        )
    assert first.pid == second.pid
    assert first == third != second


def test_a_takeover_that_is_held_up_is_logged_once_and_shown_in_health(cluster, caplog):
    def takeover_checks():
        both = (*peer.health().checks, *peer.cluster_health().checks)
        return [(each.status, each.message[:25]) for each in both if each.name == "takeover"]

    def check_in():
        return cluster.row("scheduler_state", instance_name="peer").last_checkin_time

    cluster.node().job(lambda: None, name="job").using(key="held").enqueue()
    cut_off(cluster, "held", "dead")
    silent_node(cluster, "dead", 2000)
    peer = cluster.node(node_id="peer", **WINDOW)
    with cluster.store.engine.connect() as caller:
        caller.execute(select(cluster.store.tables.fired_triggers).with_for_update())
        peer.start()
        eventually(lambda: "The takeover of the failed node dead is held up" in caplog.text)
        for _ in range(3):  # Each check-in leads to another attempt.
            eventually(lambda before=check_in(): check_in() != before)  # noqa: B008
        assert takeover_checks() == [("degraded", "not yet taken over: dead ")] * 2
        caller.commit()
    eventually(lambda: not takeover_checks())
    assert caplog.text.count("is held up") == 1
