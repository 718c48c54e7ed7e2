"""What a process without the jobs' code can tell about the nodes, and about work that waits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from quartzite import GroupLimit, Key, Retry
from tests.scheduler.support import at, eventually
from tests.scheduler.test_cluster import cut_off, silent_node


def check(scheduler, name):
    return next((each for each in scheduler.cluster_health().checks if each.name == name), None)


def test_a_failed_node_stays_on_record_with_its_runs(cluster, clock):
    survivor, outside = cluster.node(), cluster.node()
    job = survivor.job(lambda: None, name="job")
    job.using(key="lost").enqueue()
    cut_off(cluster, "lost", "dead")
    silent_node(cluster, "dead", 2000)

    with survivor:
        [failed] = eventually(outside.nodes.failed)
        clock.advance("2s")
        assert [node.id for node in outside.nodes.list()] == [survivor.node_id]
        assert outside.cluster_health().status == "degraded"
        assert "dead (1 run cut off)" in check(outside, "failed nodes").message
        assert outside.cluster_health(node=survivor.node_id).status == "healthy"
        clock.jump("11m")
        assert outside.cluster_health().status == "healthy"

    assert [(run.id, run.job.name) for run in failed.runs] == [("dead-lost", "job")]
    with cluster.node(node_id="dead"):
        assert outside.nodes.failed() == [failed]


def test_a_node_that_restarts_under_its_name_records_its_own_failure(cluster):
    silent_node(cluster, "pod-0", 2000)

    for _ in range(2):
        with cluster.node(node_id="pod-0") as node:
            assert [(each.id, each.runs) for each in node.nodes.failed()] == [("pod-0", ())]


def test_a_routine_deploy_is_healthy_throughout(postgres_cluster):
    cluster, clock, gate = postgres_cluster, postgres_cluster.clock, postgres_cluster.gate()

    def version(queue, node_id):
        node = cluster.node(queues=[queue], node_id=node_id)
        return node, node.job(lambda: gate.wait(), name="mail", queue="mail")

    def statuses():
        return {outside.cluster_health().status, peer.health().status}

    (old, mail), (new, _), (peer, _) = version("mail", "a"), version("mail", "a"), version("x", "b")
    outside = cluster.node()
    old.start(), peer.start()
    mail.enqueue()
    gate.arrival()

    with ThreadPoolExecutor() as pool:
        leaving = pool.submit(old.shutdown)
        eventually(lambda: b'"standby":true' in cluster.row("py_nodes", instance_name="a").manifest)
        mail.enqueue()
        assert statuses() == {"healthy"}
        gate.open()
        assert leaving.result()
    clock.advance("30s")
    assert statuses() == {"healthy"}
    new.start()
    clock.advance("2m")
    assert (statuses(), outside.nodes.failed()) == ({"healthy"}, [])

    new.shutdown()
    mail.enqueue()
    clock.advance("2m")
    assert "no active node serves the due work in mail" in check(outside, "queues").message


def test_standby_hung_jobs_and_limits_show_from_outside(cluster, gate):
    node = cluster.node(timeout=0.05, timeout_grace=0.05, limits={"mail": GroupLimit(rate="9/s")})
    outside = cluster.node()
    node.job(lambda: gate.wait(), name="stuck").enqueue()
    node.start()

    [run] = eventually(lambda: outside.nodes.list().items[0].hung)

    assert run.job.name == "stuck"
    assert f"stuck on {node.node_id}" in check(outside, "hung jobs").message
    assert [(use.name, use.rate) for use in outside.firings.groups()] == [("mail", "9/s")]
    node.standby()
    assert eventually(lambda: check(outside, "standby")).status == "degraded"
    assert outside.nodes.list().items[0].standby


def test_each_due_trigger_says_what_it_waits_for(cluster, gate):
    limits = {"mail": GroupLimit(1, "cluster")}
    node, outside = cluster.node(queues=["default"], limits=limits), cluster.node()
    alone = node.job(lambda: gate.wait(), name="alone", concurrent=False)
    mail = node.job(lambda: gate.wait(), name="mail", execution_group="mail")
    alone.enqueue(), mail.enqueue()
    node.start()
    gate.arrival(), gate.arrival()
    alone.using(key="busy").enqueue()
    mail.using(key="full").enqueue()
    mail.using(key="unserved", queue="slow").enqueue()
    mail.using(key="later", at=at(hours=1)).enqueue()
    cluster.node().job(lambda: None, name="other").using(key="unknown").enqueue()

    reasons = {each.trigger.key.name: each.reason for each in outside.backlog.list()}

    assert reasons == {
        "busy": f"alone runs one at a time, and is running on {node.node_id}.",
        "full": "The execution group mail is held to its limit: 1 per cluster.",
        "unserved": "No active node that has the code of mail serves the queue slow.",
        "unknown": "No active node has the code of other.",
    }
    queues = [(each.name, each.due, each.nodes) for each in outside.backlog.queues()]
    assert queues == [("default", 3, (node.node_id,)), ("slow", 1, ())]
    outside.triggers.pause("full")
    assert outside.backlog.explain(Key("full")) == "It is paused."
    node.standby()
    eventually(lambda: outside.backlog.explain("busy") == "Every node is in standby.")


def test_a_trigger_group_that_is_limited_shows_as_one_from_outside(cluster, gate):
    node = cluster.node(limits={"*": GroupLimit(1, "cluster")}, limit_trigger_groups=True)
    outside, job = cluster.node(), node.job(lambda: gate.wait(), name="job")
    running = job.using(group="acme").enqueue()
    node.start()
    gate.arrival()
    held = job.using(group="acme").enqueue()

    assert outside.backlog.explain(held) == (
        "The execution group acme is held to its limit: 1 per cluster."
    )
    assert [(use.name, use.running, use.limit) for use in outside.firings.groups()] == [
        ("acme", 1, 1)
    ]
    assert [each.trigger for each in outside.firings.list(execution_group="acme")] == [running.key]
    assert not outside.firings.list(execution_group="other")


@pytest.mark.parametrize(
    ("rate", "reason"),
    [
        ("3/h", "The execution group api is held to its limit: 3/h."),
        ("9/h", "It waits for a free worker."),
    ],
)
def test_a_rate_is_the_reason_only_while_it_is_used_up(cluster, gate, rate, reason):
    node = cluster.node(limits={"api": GroupLimit(rate=rate)}, workers=1, max_ahead=0)
    job = node.job(lambda n: n < 2 or gate.wait(), name="job", execution_group="api")
    job.enqueue_many([{"n": n} for n in range(5)])
    node.start()
    gate.arrival()

    reasons = [(each.trigger.state, each.reason) for each in cluster.node().backlog.list()]

    assert reasons == [("blocked", reason)] * 2


def test_an_ordered_group_names_the_retry_that_it_waits_for(cluster, clock):
    node = cluster.node(limits={"acme": GroupLimit(1, "cluster", ordered=True)})
    job = node.job(lambda: 1 / 0, name="job", execution_group="acme", retry=Retry.fixed(1, "1h"))
    job.using(key="first").enqueue()
    job.using(key="second").enqueue()
    node.start()
    clock.advance("1m")

    assert cluster.node().backlog.explain("second") == (
        "The execution group acme keeps its order, and waits for the retry of first."
    )
