"""Check-ins, takeover and preferred nodes. Real crashes are in tests/faults."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from quartzite import Every, JobContext, Retry
from quartzite.model.clock import Clock, span_ticks
from quartzite.store.queue.cluster import take_over
from tests.scheduler.support import PATIENCE, START, at, eventually, ticks

QUICK = {"check_in_interval": 0.05, "check_in_tolerance": 20}


def silent_node(cluster, name, seconds):
    heard = ticks(datetime.now(UTC) - timedelta(seconds=seconds))
    cluster.insert(
        "scheduler_state", instance_name=name, last_checkin_time=heard, checkin_interval=600_000
    )


def cut_off(cluster, key, node, *, recover=True, exclusive=False, state="COMPLETE"):
    """Leave the rows of a firing that a node had begun."""
    trigger = cluster.row("triggers", trigger_name=key)
    moved = {"trigger_state": state, "prev_fire_time": ticks(START)}
    moved["next_fire_time"] = None if state == "COMPLETE" else ticks(at(hours=1))
    cluster.update("triggers", moved, trigger_name=key)
    cluster.insert(
        "fired_triggers",
        entry_id=f"{node}-{key}",
        trigger_name=key,
        trigger_group="DEFAULT",
        instance_name=node,
        fired_time=ticks(at(seconds=1)),
        sched_time=ticks(START),
        priority=8,
        state="EXECUTING",
        job_name=trigger.job_name,
        execution_group=trigger.execution_group,
        job_group="QRTZ_SCHEDULED",
        is_nonconcurrent=exclusive,
        requests_recovery=recover,
    )


@pytest.mark.parametrize("has_state_row", [True, False])
def test_a_failed_nodes_work_is_taken_over(cluster, has_state_row):
    scheduler, elsewhere = cluster.node(), cluster.node()
    job = elsewhere.job(lambda n: None, name="job")
    options = {"retry": Retry.fixed(1, 1), "execution_group": "e", "priority": 8}
    job.using(key="again", **options).enqueue(1)
    job.using(key="not again").enqueue(2)
    elsewhere.schedule(job, Every("1h"), name="blocked", arguments={"n": 3})
    cut_off(cluster, "again", "dead")
    cut_off(cluster, "not again", "dead", recover=False)
    cut_off(cluster, "blocked", "dead", recover=False, exclusive=True, state="BLOCKED")
    if has_state_row:
        silent_node(cluster, "dead", 2000)
    with scheduler:
        eventually(lambda: len(scheduler.triggers.list()) == 2 and len(scheduler.nodes.list()) == 1)
    assert cluster.row("triggers", trigger_name="blocked").trigger_state == "WAITING"
    row = cluster.row("triggers", trigger_name="again")
    assert (row.trigger_state, row.next_fire_time) == ("WAITING", ticks(START))
    assert (row.priority, row.execution_group, row.retry_policy) == (8, "e", "fixed;1;00:00:01")
    assert json.loads(row.job_data) == {
        "QRTZ_JOB_INPUT": '{"n":1}',
        "QRTZ_FAILED_JOB_ORIG_TRIGGER_NAME": "again",
        "QRTZ_FAILED_JOB_ORIG_TRIGGER_GROUP": "DEFAULT",
        "QRTZ_FAILED_JOB_ORIG_TRIGGER_FIRETIME_AS_STRING": "03/01/2027 12:00:31 +00:00",
        "QRTZ_FAILED_JOB_ORIG_TRIGGER_SCHEDULED_FIRETIME_AS_STRING": "03/01/2027 12:00:30 +00:00",
        "QUARTZITE_RECOVERIES": 1,
        "QUARTZITE_SUSPECT": "few",
        "QUARTZITE_CUT_OFF": {"dead-again": "dead"},
    }
    assert [(each.trigger.name, each.arguments) for each in scheduler.failures.list()] == [
        ("not again", {"n": 2})
    ]


def test_a_non_concurrent_firing_is_spared_for_one_more_interval(cluster, caplog):
    job = cluster.node().job(lambda: None, name="job")
    for key in ("plain", "alone", "living"):
        job.using(key=key).enqueue()
    cut_off(cluster, "plain", "quiet")
    cut_off(cluster, "alone", "quiet", exclusive=True)
    cut_off(cluster, "living", "slow")
    silent_node(cluster, "quiet", 900)
    silent_node(cluster, "slow", 500)
    with cluster.node() as scheduler:
        eventually(lambda: len(scheduler.firings.list()) < 3)
        assert {firing.trigger.name for firing in scheduler.firings.list()} == {"alone", "living"}
        states = {node.id: node.state for node in scheduler.nodes.list()}
        assert states == {"quiet": "failed", "slow": "alive", scheduler.node_id: "alive"}
        transactions = scheduler._transactions.with_additions
        transactions.write(lambda tx: take_over(tx, "quiet", tx.settings, 0))
    assert caplog.text.count("quiet has failed") == 1


def test_a_restart_under_the_same_id_recovers_despite_redeclaring(cluster, clock):
    def deploy(every):
        scheduler = cluster.node(node_id="web-1")

        @scheduler.job(every=every, start=at(hours=1))
        def job(context: JobContext):
            runs.append((context.recovering, context.scheduled_time))

        return scheduler

    runs = []
    with deploy("1h"):
        pass
    cut_off(cluster, "job", "web-1", state="WAITING")
    silent_node(cluster, "web-1", 0)
    with deploy("2h"):
        clock.advance()
    assert runs == [(True, START)]


@pytest.mark.parametrize("state", ["BLOCKED", "ACQUIRED"])
def test_a_trigger_held_with_no_firing_frees_itself(cluster, gate, state):
    scheduler = cluster.node(**QUICK)
    job = scheduler.job(lambda: gate.wait(), name="job")
    gate.open()
    with scheduler:
        job.using(paused=True).enqueue()
        cluster.update("triggers", {"trigger_state": state})
        gate.arrival()
    assert not scheduler.triggers.list()


def test_a_node_that_was_written_off_corrupts_nothing(cluster, clock, gate):
    scheduler, peer = cluster.node(node_id="frozen", **QUICK), cluster.node()

    @scheduler.job(save_data=True, data={"by": "nobody"}, retry=Retry.fixed(3, 0))
    def job(context: JobContext):
        gate.wait()
        context.job_data["by"] = "frozen"
        raise RuntimeError

    scheduler.schedule(job, Every("1h"), name="t")
    peer.job(lambda: None, name="then").using(key="then", after="t", when="any").enqueue()
    with scheduler:
        gate.arrival()
        before = cluster.rows("triggers")
        cluster.delete("fired_triggers")
        cluster.delete("scheduler_state")
        eventually(lambda: scheduler.nodes.list())
        gate.open()
        clock.advance()
        assert cluster.rows("triggers") == before
    assert scheduler.jobs.get(job).data == {"by": "nobody"}
    assert [run.result for run in scheduler.history.runs()] == ["failed"]


class Skewed(Clock):
    def __init__(self, **skew):
        self._skew = span_ticks(timedelta(**skew))

    def ticks(self):
        return super().ticks() + self._skew


def test_clock_skew_causes_no_takeover(cluster, gate):
    behind, ahead = (cluster.node(clock=Skewed(hours=hours), **QUICK) for hours in (0, 3))
    behind.job(lambda: gate.wait(), name="job").enqueue()
    with behind, ahead:
        gate.arrival()
        [firing], beats = ahead.firings.list(), set()

        def beat():
            beats.add(cluster.row("scheduler_state", instance_name=ahead.node_id).last_checkin_time)
            return len(beats) > 10

        eventually(beat)
        assert ahead.firings.list().items == [firing]
        assert [node.state for node in ahead.nodes.list()] == ["alive", "alive"]
        gate.open()


def test_two_processes_with_one_id_end_up_apart(cluster):
    with cluster.node(node_id="web", **QUICK) as old, cluster.node(node_id="web", **QUICK) as new:
        eventually(lambda: len(new.nodes.list()) == 2 and old.node_id != "web")
        assert {node.id for node in new.nodes.list()} == {old.node_id, new.node_id}
    assert not new.nodes.list()


def test_preferred_nodes(cluster, clock):
    runs = {"two": [], "*": [], "absent": []}

    def job(context: JobContext):
        runs[context.trigger.name].append(context.node)

    nodes = {name: cluster.node(node_id=name) for name in ("one", "two")}
    for node in nodes.values():
        node.job(job)
        node.start()
    for pin in runs:
        nodes["one"].schedule("job", Every(10), name=pin, node=pin)
    clock.advance(50)
    assert runs["two"] == ["two"] * 6
    assert len(runs["absent"]) == 6
    [owner] = set(runs["*"])
    row = cluster.row("triggers", trigger_name="*")
    assert (row.preferred_node, row.preferred_node_auto) == (owner, True)
    assert nodes.pop(owner).shutdown(PATIENCE)
    [(survivor, scheduler)] = nodes.items()
    clock.advance(10)
    assert runs["*"][-1] == runs["two"][-1] == survivor
    assert [scheduler.triggers.get(pin).node for pin in runs] == ["two", survivor, "absent"]
