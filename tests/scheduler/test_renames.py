"""A job that lists its former names takes over what is stored under them."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from quartzite import (
    ConfigurationError,
    ConflictError,
    Every,
    GroupLimit,
    JobContext,
    JobSet,
    Key,
    Scheduler,
)
from quartzite.model.job_data import encode_data
from quartzite.model.lines import group_branch, group_line, job_line
from quartzite.runner import renames
from quartzite.store.admin import renaming
from quartzite.store.queue.claim_records import Capacity
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.jobs import find_job
from quartzite.store.queue.lines import line_columns
from tests.scheduler.support import START, at, eventually, queue_of
from tests.scheduler.test_mixed_lines import new_id

pytestmark = pytest.mark.slow
on_postgres = pytest.mark.parametrize("server", ["postgres"], indirect=True)

NEW = Key("charge", "billing")


@pytest.fixture
def runs():
    return []


@pytest.fixture
def version(cluster, runs):
    """Makes a node of the old version, whose job is `billing.bill`, or of the new one."""

    def version(which, node=None, **options):
        billing = JobSet("billing")
        names = {"name": "bill"} if which == "old" else {"former_names": ["bill"]}

        @billing.job(**names, **options)
        def charge(context: JobContext, what=None):
            runs.append((which, what or context.scheduled_time))
            context.job_data["count"] = context.job_data.get("count", 0) + 1
            if (which, what) == ("old", "fails"):
                raise ValueError(what)

        return cluster.node(include=[billing], **node or {}), charge

    return version


def test_triggers_failures_history_and_copies_follow(cluster, version, clock, runs):
    old, bill = version("old")
    bill.enqueue("fails")
    with old:
        clock.advance()
    later = bill.using(delay="1h").enqueue("later").key
    paused = bill.using(paused=True).enqueue("paused").key
    copy = old.jobs.add(bill, "copy")
    old.jobs.run_now(copy, {"what": "copy"})
    new, charge = version("new")
    with new:
        assert {job.key for job in new.jobs.list()} == {NEW, copy}
        assert [new.triggers.get(key).job for key in (later, paused)] == [NEW, NEW]
        assert [run.result for run in new.history.runs(job=charge)] == ["failed"]
        clock.advance("1h")
        [failure] = new.failures.list(job=charge)
        new.failures.retry([failure.id])
        clock.advance()
        bill.enqueue("from an old web process")
        clock.advance()
        status = new.history.status(charge)
    assert runs[1:] == [
        ("new", what) for what in ("copy", "later", "fails", "from an old web process")
    ]
    assert (status.run_count, status.failure_count) == (4, 1)
    assert not cluster.rows("job_details", job_name="bill")


@on_postgres
def test_a_copy_that_an_old_process_adds_later_follows_too(version, clock, runs):
    (old, bill), (new, _) = version("old"), version("new")
    with new:
        old.jobs.run_now(old.jobs.add(bill, "copy"), {"what": "copy"})
        clock.advance()
    assert runs == [("new", "copy")]


@on_postgres
def test_a_node_is_woken_for_a_copy_that_it_has_taken_over(version):
    (old, bill), (new, _) = version("old"), version("new")
    old.jobs.add(bill, "copy")
    old.jobs.remove(bill)
    state, woken = SimpleNamespace(active=True, withheld=frozenset()), []
    steps = renames.Renames(state)
    steps.add([new._registry.by_key[NEW]])
    steps.on_change = lambda: woken.append(True)

    assert [steps.step(new._transactions) for _ in range(2)] == [True, False]
    assert woken == [True]


@pytest.mark.parametrize("first", ["old", "new"])
def test_both_names_share_their_keys(version, first):
    (scheduler, holder), (_, other) = version(first), version({"old": "new", "new": "old"}[first])
    holder.using(key="k").enqueue("a")

    assert other.using(key="k", on_conflict="keep").enqueue("b").status == "kept"
    assert other.using(key="k", on_conflict="replace").enqueue("c").status == "replaced"
    assert [each.arguments for each in scheduler.triggers.list()] == [{"what": "c"}]


@on_postgres
def test_a_copy_does_not_share_a_former_names_keys(version):
    (_, bill), (new, charge) = version("old"), version("new")
    bill.using(key="k").enqueue()
    with pytest.raises(ConflictError, match="belongs to the job billing"):
        new.schedule(new.jobs.add(charge, "copy"), Every("1h"), name="k", on_conflict="replace")


@on_postgres
def test_a_rolling_deploy_neither_doubles_nor_moves_a_schedule(version, clock, runs):
    (old, _), (new, charge) = version("old", every="1h"), version("new", every="1h")
    with old:
        clock.advance("30m")
        new.start()
        charge.enqueue("one-off")
        clock.advance("1h")
        charge.using(after=Key("bill", "billing")).enqueue("next")
    clock.advance("1h")
    assert runs == [
        ("old", START),
        ("new", "one-off"),
        ("old", at(hours=1)),
        ("new", at(hours=2)),
        ("new", "next"),
    ]
    assert [trigger.key for trigger in new.triggers.list()] == [NEW]

    runs.clear()
    with version("old", cron="0 * * * *")[0]:  # A rollback begins, and is called off.
        clock.advance("1h")
    clock.advance()
    assert runs[0] == ("old", at(hours=3, seconds=-30))
    assert [which for which, _ in runs].count("old") == 1
    assert [trigger.key for trigger in new.triggers.list()] == [NEW]


def test_a_schedule_keeps_its_pause_and_a_further_one_is_stored(version, clock):
    with version("old", cron="0 3 * * *")[0] as old:
        old.triggers.pause(("bill", "billing"), "audit")
    with version("new", cron=["0 3 * * *", "0 4 * * *"])[0] as new:
        clock.advance()
        assert [(each.key.name, each.state) for each in new.triggers.list()] == [
            ("charge", "paused"),
            ("charge#2", "normal"),
        ]


@on_postgres
def test_a_job_that_runs_alone_waits_for_the_old_nodes_and_keeps_its_data(version, clock, runs):
    options = {"concurrent": False, "save_data": True, "data": {"count": 0}}
    (old, bill), (new, charge) = version("old", **options), version("new", **options)
    with old:
        new.start()
        charge.enqueue("b")
        bill.enqueue("a")
        clock.advance("1s")
        assert runs == [("old", "a")]
    clock.advance()
    bill.enqueue("c")  # This stores the old job again, with its first data.
    clock.advance()
    assert runs[1:] == [("new", "b"), ("new", "c")]
    assert new.jobs.get(charge).data == {"count": 3}


@on_postgres
@pytest.mark.parametrize("queue", ["default", "video"])
def test_a_job_that_runs_alone_waits_for_old_nodes_on_its_former_queues(
    version, clock, runs, queue
):
    old, bill = version("old", {"queues": [queue]}, concurrent=False)
    new, charge = version("new", concurrent=False, queue="billing")
    if queue == "video":  # Only a trigger has this queue.
        bill.using(queue=queue, delay="1h").enqueue("later")
    with old:
        new.start()
        charge.enqueue("a")
        clock.advance()
        assert not runs
    clock.advance()
    assert runs == [("new", "a")]


@on_postgres
def test_a_fan_in_follows_a_declared_trigger_to_its_new_name(version, clock, runs):
    (old, bill), (new, _) = version("old", cron="0 * * * *"), version("new", cron="0 * * * *")
    with old:
        bill.using(after=[Key("bill", "billing")]).enqueue("step")
    with new:
        clock.advance("1h")
    assert runs == [("new", at(hours=1, seconds=-30)), ("new", "step")]


@on_postgres
@pytest.mark.parametrize("group", [None, "acme"])
def test_triggers_leave_the_line_of_a_former_name(cluster, version, group):
    options = {"concurrent": False, "execution_group": group}
    (_, bill), (new, _) = version("old", **options), version("new", **options)
    bill.enqueue_many([{"what": "a"}, {"what": "b"}])
    line = group_branch(bill.key, group) if group else job_line(bill.key)
    cluster.update("triggers", line_columns(line, -10, 0), trigger_state="WAITING")

    new._transactions.write(lambda tx: renaming.move_some(tx, bill.key, new._registry.by_key[NEW]))

    moved = [(row.job_name, row.trigger_state, row.py_line) for row in cluster.rows("triggers")]
    assert moved == [("charge", "WAITING", None)] * 2


@on_postgres
def test_a_job_that_runs_alone_keeps_its_order_while_its_backlog_moves(
    version, clock, runs, monkeypatch
):
    monkeypatch.setattr(renaming, "_BATCH", 1)
    monkeypatch.setattr(renames, "_BATCHES_PER_STEP", 1)
    (_, bill), (new, _) = version("old", concurrent=False), version("new", concurrent=False)
    for n in (1, 2, 3, 4):
        bill.using(at=at(seconds=n - 9), priority=n).enqueue(n)

    with new:
        eventually(lambda: clock.advance() or len(runs) == 4)

    assert runs == [("new", n) for n in (4, 3, 2, 1)]


@on_postgres
def test_an_ordered_group_waits_for_a_former_names_triggers(cluster, version, clock, runs):
    node = {"limits": {"acme": GroupLimit(1, "cluster", ordered=True)}}
    _, bill = version("old", node, execution_group="acme")
    new, charge = version("new", node, execution_group="acme")
    bill.using(at=at(seconds=-1)).enqueue("a")
    cluster.update("triggers", line_columns(group_line("acme"), -10, 0), trigger_state="WAITING")
    charge.enqueue("b")
    claim, claimant = queue_of(new).claiming.claim, Claimant("new", new._registry.by_code, new_id)

    assert not any(claim(claimant, Capacity(1)).firings for _ in range(4))

    with new:
        clock.advance()
    assert runs == [("new", "a"), ("new", "b")]


@on_postgres
def test_data_that_is_saved_while_the_old_data_moves_is_kept(cluster, version, clock, monkeypatch):
    options = {"concurrent": False, "save_data": True, "data": {"count": 0}}
    old, bill = version("old", **options)
    bill.enqueue("a")
    with old:
        clock.advance()
    new, charge = version("new", **options)
    charge.using(delay="1h").enqueue("b")

    def save_before_the_lock(tx, key, lock=None):
        if lock and key == NEW:
            cluster.update(
                "job_details", {"job_data": encode_data({"count": 7})}, job_name=NEW.name
            )
        return find_job(tx, key, lock)

    monkeypatch.setattr(renaming, "find_job", save_before_the_lock)
    with new:
        clock.advance()
    assert new.jobs.get(charge).data == {"count": 7}


@on_postgres
def test_an_old_pool_keeps_only_its_own_queue(version, clock, runs):
    old, bill = version("old", {"queues": "video"})
    bill.using(queue="video", delay="1m").enqueue("video")
    bill.using(delay="2m").enqueue("default")
    with old, version("new")[0]:
        clock.advance(timedelta(minutes=2))
    assert runs == [("old", "video"), ("new", "default")]


def test_a_node_looks_for_late_enqueues_by_itself(postgres_cluster, runs):
    billing, old = JobSet("billing"), postgres_cluster.node(clock=None)
    billing.job(lambda: runs.append("ran"), name="charge", former_names="charge")
    with postgres_cluster.node(clock=None, include=[billing]):
        old.job(lambda: None, name="charge").enqueue()
        assert eventually(lambda: runs) == ["ran"]


def test_a_name_belongs_to_one_job():
    scheduler, billing = Scheduler(), JobSet("billing")
    scheduler.job(lambda: None, name="charge", former_names=["bill", "billing.bill"])
    billing.job(lambda: None, name="bill")
    for mistake, message in [
        (lambda: scheduler.job(lambda: None, name="bill"), "both answer to the name 'bill'"),
        (lambda: scheduler.include(billing), "both answer"),
        (lambda: scheduler.job(lambda: None, name="a", former_names=["charge"]), "both answer"),
        (lambda: scheduler.job(lambda: None, name="a", former_names=["a"]), "present name"),
        (lambda: scheduler.job(lambda: None, name="a", former_names=[1]), "must be text"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            mistake()
