"""A rolling upgrade on PostgreSQL: a release's node and today's node work side by side.

Standby and preferred nodes decide which node takes a job, so that both always take part.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from tests.releases.programs.waiting import wait_until
from tests.releases.releases import RELEASES


def test_2000_one_offs_run_exactly_once_across_the_upgrade(cluster):
    labels = [str(number) for number in range(2000)]
    waiting, expected_on = labels.copy(), {}

    def take(count, node=None):
        taken = [waiting.pop() for _ in range(count)]
        expected_on.update(dict.fromkeys(taken, node) if node else {})
        return taken

    # One job runs from before the upgrade until after it, and others come and go meanwhile.
    cluster.start_old_node()
    old, new = cluster.old, cluster.new
    [spanning] = take(1, "old")
    old.enqueue("work", spanning, hold=True)
    cluster.wait_for("start", spanning)
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(cluster.upgrade)
        while not upgrade.done() and len(waiting) > 1500:
            old.enqueue_many("work", batch := take(5, "old"))
            cluster.wait_for("end", *batch)
        upgrade.result()
    old.release(spanning)

    # Each runs what the other stored, singly and in bulk.
    new.start()
    for runner, writer in cluster.both_ways():
        writer.standby()
        runner.start()
        batch = take(100, runner.name)
        writer.enqueue("work", batch[0])
        writer.enqueue_many("work", batch[1:])
        cluster.wait_for("end", *batch)

    # They compete for the rest. None of these jobs ends until both nodes have started one.
    new.standby()
    contested = waiting.copy()
    new.enqueue_many("work", take(len(waiting) // 2), meet=True)
    old.enqueue_many("work", take(len(waiting)), meet=True)
    new.start()
    old.start()
    cluster.wait_until_empty()

    starts = cluster.starts()
    assert Counter(entry.label for entry in starts) == Counter(labels)
    ran_on = {entry.label: entry.node for entry in starts}
    assert {label: ran_on[label] for label in expected_on} == expected_on
    assert {ran_on[label] for label in contested} == {"old", "new"}
    assert not any(entry.recovering for entry in starts)
    status = cluster.observer.history.status("work")
    assert (status.run_count, status.failure_count) == (2000, 0)


def test_a_non_concurrent_job_never_overlaps(cluster):
    cluster.start()
    for holder, other in cluster.both_ways():
        held, blocked, behind = (f"{word} {holder.name}" for word in ("held", "blocked", "behind"))
        other.enqueue("alone", held, {"node": holder.name}, hold=True)
        cluster.wait_for("start", held)
        holder.enqueue("alone", blocked, {"node": other.name})
        # Once it has run a later job, the other node has had its chance to start this one.
        holder.enqueue("work", behind, {"node": other.name})
        cluster.wait_for("end", behind)
        holder.release(held)
        cluster.wait_for("end", blocked)
    for writer, node in product((cluster.old, cluster.new), ("old", "new", None)):
        labels = [f"count {node} {writer.name} {number}" for number in range(5)]
        writer.enqueue_many("count", labels, {"node": node} if node else {})
    cluster.wait_until_empty()

    journal = [entry for entry in cluster.journal() if not entry.label.startswith("behind")]
    assert [entry.event for entry in journal] == ["start", "end"] * 34
    nodes = [entry.node for entry in journal[::2]]
    assert nodes[:4] == ["old", "new", "new", "old"]
    assert set(nodes[4:]) == {"old", "new"}
    assert cluster.observer.jobs.get("count").data == {"runs": 30}


def test_continuations_settle_whichever_node_ends_the_parent(cluster):
    cluster.start()
    expected = {}
    for runner, other in cluster.both_ways():
        runner.standby()
        other.standby()
        # One node stores the parent and the other its children, before or after it has started.
        parents = {}
        for (writer, chainer), late, fail in product(cluster.both_ways(), *[(False, True)] * 2):
            parent = f"on {runner.name}, by {writer.name}, {late=}, {fail=}"
            writer.enqueue("work", parent, hold=True, fail=fail)
            parents[parent] = chainer, late
            ending = "failure" if fail else "success"
            expected[parent] = expected[f"{parent}: {ending}: next"] = runner.name
            expected[f"{parent}: {ending}"] = other.name

        chain_to(parents, False, runner, other)
        runner.start()
        cluster.wait_for("start", *parents)
        other.start()
        chain_to(parents, True, runner, other)
        for parent in parents:
            runner.release(parent)
        cluster.wait_until_empty()

    assert sorted((entry.label, entry.node) for entry in cluster.starts()) == sorted(
        expected.items()
    )
    order = {(entry.event, entry.label): n for n, entry in enumerate(cluster.journal())}
    for label in expected:
        if parent := label.rpartition(": ")[0]:
            assert order["end", parent] < order["start", label]


def test_a_fan_in_waits_for_parents_that_the_old_node_ends(cluster):
    cluster.start()
    old, new, parents = cluster.old, cluster.new, ["first", "second"]
    for label in parents:
        new.enqueue("work", label, {"node": "old"}, hold=True)
    new.enqueue("work", "fragile", {"after": parents, "when": "any"})
    cluster.wait_for("start", *parents)
    old.release("first")
    triggers = cluster.observer.triggers
    wait_until(lambda: len(triggers.list().items) == 2, "the first parent to go")
    if cluster.release.commit == RELEASES[1]:  # It takes a fan-in for a trigger with no parent.
        wait_until(lambda: triggers.get("fragile").state == "error", "the old sweep")
    old.release("second")
    cluster.wait_until_empty()
    assert [(each.event, each.label) for each in cluster.journal()][-3:] == [
        *(("end", "second"), ("start", "fragile"), ("end", "fragile"))
    ]


def chain_to(parents, started, runner, other):
    """Give parents a child on the other node for each ending, and each child one of its own."""
    for parent, (chainer, late) in parents.items():
        for when in ("success", "failure") if late == started else ():
            child = f"{parent}: {when}"
            chainer.enqueue("work", child, {"after": parent, "when": when, "node": other.name})
            chainer.enqueue("work", f"{child}: next", {"after": child, "node": runner.name})


@pytest.mark.parametrize("killed", ["old", "new"])
def test_each_recovers_the_others_killed_firings(cluster, killed):
    cluster.tolerance = "3s"
    cluster.start()
    victim, survivor = next(pair for pair in cluster.both_ways() if pair[0].name == killed)
    survivor.standby()
    cut_off = ["own", "other's", "alone", "repeating"]
    victim.enqueue("work", "own", hold=True)
    survivor.enqueue("work", "other's", hold=True)
    victim.enqueue("alone", "alone", hold=True)
    victim.enqueue("fragile", "lost", hold=True)
    victim.do(
        "scheduler.schedule(work, Every('1d'), name='repeating',"
        " arguments={'label': 'repeating', 'hold': True})"
    )
    cluster.wait_for("start", *cut_off, "lost")
    victim.enqueue("work", "child", {"after": "other's"})
    victim.enqueue("work", "after the loss", {"after": "lost", "when": "any"})
    victim.enqueue("alone", "blocked")
    survivor.start()

    victim.kill()
    cluster.wait_for("end", *cut_off)
    survivor.do("scheduler.triggers.remove('repeating')")
    cluster.wait_until_empty()

    assert sorted(entry[1:] for entry in cluster.starts()) == sorted(
        [(label, victim.name, False) for label in (*cut_off, "lost")]
        + [(label, survivor.name, True) for label in cut_off]
        + [(label, survivor.name, False) for label in ("child", "after the loss", "blocked")]
    )
    nodes = cluster.observer.nodes
    wait_until(
        lambda: [node.id for node in nodes.list()] == [survivor.name], "the node's row to go"
    )


def test_a_fixed_delay_keeps_firing_as_it_passes_between_the_nodes(cluster):
    cluster.start()
    cluster.new.do(
        "scheduler.schedule(work, Every('100ms'), name='delay', arguments={'label': 'delay'},"
        " fixed_delay=True, misfire_threshold='1h')"
    )
    for runner, other in [*cluster.both_ways(), (cluster.old, cluster.new)]:
        other.standby()
        runner.start()
        seen = len(cluster.starts())
        wait_until(
            lambda seen=seen, name=runner.name: (
                sum(entry[2] == name for entry in cluster.starts()[seen:]) >= 2
            ),
            f"two runs on the {runner.name} node",
        )

    assert cluster.observer.triggers.get("delay").fixed_delay
