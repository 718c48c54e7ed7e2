"""What a run that an operator starts takes from the work that it repeats."""

import pytest
import sqlalchemy as sa

from quartzite import ConflictError, Every, GroupLimit, History, Once
from quartzite.admin.directory import SchedulerDirectory
from quartzite.operations.history import RunHistory
from tests.scheduler.support import START, at, eventually
from tests.scheduler.test_options import cut_off
from tests.scheduler.test_queues import OPTIONS, placement

RECORDING = History(record_arguments=True)


def session_on(scheduler):
    return SchedulerDirectory(scheduler).open(scheduler.name, "ada")


def test_a_run_with_nothing_but_its_jobs_options_gets_no_note(cluster, clock):
    node = cluster.node()
    node.job(lambda tenant="a": None, name="filled", **OPTIONS).enqueue_many([{}, {"tenant": 1}])
    node.job(lambda: None, name="fixed", queue="SMS", execution_group=" {{g}} ").enqueue()
    with node:
        clock.advance()

    assert [row.metrics for row in cluster.rows("execution_history")] == [None] * 3


@pytest.mark.parametrize("schedule", [Once(), Every("1h")], ids=["gone", "stored"])
@pytest.mark.parametrize("has_code", [True, False], ids=["code", "no code"])
def test_only_the_jobs_template_is_filled_anew(cluster, clock, schedule, has_code):
    worker = cluster.node()
    operator = worker if has_code else cluster.node()
    job = worker.job(lambda tenant="a": None, name="job", **OPTIONS)
    cases = {
        "plain": ({}, ["tenant:a", "tenant:b"]),
        "data": ({"data": {"tenant": "d"}}, ["tenant:d", "tenant:b"]),
        "own": ({"execution_group": "vip"}, ["vip", "vip"]),
        "none": ({"execution_group": None}, [None, None]),
    }
    for name, (options, _) in cases.items():
        worker.schedule(job, schedule, name=name, start=START, priority=2, **options)
    with worker:
        clock.advance()

    session, runs = session_on(operator), operator.history.runs()
    assert len(runs) == len(cases)
    for run in runs:
        repeats = [session.run_again(run.id, arguments) for arguments in ({}, {"tenant": "b"})]
        expected = [("mail", 2, group) for group in cases[run.trigger.name][1]]
        assert [placement(operator.triggers.get(each)) for each in repeats] == expected


@pytest.mark.parametrize("end", ["finished", "cut off"])
@pytest.mark.parametrize(
    ("declared", "given"),
    [({}, {}), (OPTIONS, {}), (OPTIONS, {"execution_group": "vip"})],
    ids=["plain", "template", "own group"],
)
def test_a_repeat_has_all_the_data_of_a_trigger_that_is_gone(cluster, clock, end, declared, given):
    worker, operator = (cluster.node(history=RECORDING) for _ in range(2))
    data = {"tenant": "d", "dry_run": True, "text": 'é "\\ \0', "map": {"a": "b"}, "none": None}
    job = worker.job(lambda: None, name="job", data={"of_job": 1}, **declared)
    first = worker.triggers.get(worker.schedule(job, Once(), start=START, data=data, **given))
    if end == "finished":
        with worker:
            clock.advance()
    else:
        cut_off(cluster, first, history=RECORDING)
        operator.triggers.remove([each.key for each in operator.triggers.list()])
    [run] = operator.history.runs()

    again = operator.triggers.get(session_on(operator).run_again(run.id, force=True, arguments={}))

    assert (again.data, placement(again)) == (data, placement(first))
    assert not run.metrics


def test_a_run_whose_data_was_too_large_to_keep_is_not_repeated_without_it(cluster, clock):
    node = cluster.node(history=RECORDING)
    job = node.job(lambda: None, name="job")
    fits, too_large = (job.using(data={"a": "x" * size}).enqueue() for size in (16_000, 17_000))
    with node:
        clock.advance()
    runs = {run.trigger: run.id for run in node.history.runs()}

    with pytest.raises(ConflictError, match="data that was not recorded"):
        session_on(node).run_again(runs[too_large.key])
    assert not node.triggers.list().items
    assert node.triggers.get(session_on(node).run_again(runs[fits.key])).data == {"a": "x" * 16_000}
    assert max(len(row.metrics) for row in cluster.rows("execution_history")) < 17_000


def test_by_default_data_stays_out_of_the_history_and_no_repeat_runs_without_it(cluster, clock):
    node, data = cluster.node(), {"token": "private"}
    job = node.job(lambda n: 1 / n, name="job")
    done, failed = (job.using(data=data, priority=2).enqueue(n) for n in (1, 0))
    with node:
        clock.advance()
    runs = {run.trigger: run for run in node.history.runs()}

    assert "private" not in repr([tuple(row) for row in cluster.rows("execution_history")])
    with pytest.raises(ConflictError, match=r"data that was not recorded.*record_arguments"):
        session_on(node).run_again(runs[done.key].id, {"n": 2})
    given = node.jobs.repeat(runs[done.key], {"n": 2}, data=data)
    from_failure = session_on(node).run_again(runs[failed.key].id, {"n": 2})
    repeats = map(node.triggers.get, (given, from_failure))
    assert [(each.data, each.priority) for each in repeats] == [(data, 2)] * 2


@pytest.mark.parametrize("end", ["finished", "cut off"])
@pytest.mark.parametrize(
    ("declared", "given"), [(None, "big"), (None, "*"), ("big", None), ("big", "gpu"), ("*", "*")]
)
def test_a_repeat_has_the_preferred_node_of_a_trigger_that_is_gone(
    cluster, clock, end, declared, given
):
    worker, operator = cluster.node(), cluster.node()
    job = worker.job(lambda: None, name="job", node=declared)
    first = worker.triggers.get(worker.schedule(job, Once(), start=START, node=given))
    if end == "finished":
        with worker:
            clock.advance()
    else:
        cut_off(cluster, first)
        operator.triggers.remove([each.key for each in operator.triggers.list()])
    [run] = operator.history.runs()

    again = operator.triggers.get(session_on(operator).run_again(run.id, force=True, arguments={}))

    assert (again.node, again.node_is_automatic) == (first.node, first.node_is_automatic)


def test_a_repeat_follows_its_job_in_what_the_run_was_not_given(cluster, clock):
    old, new = cluster.node(), cluster.node()
    old.job(lambda: None, name="job", queue="mail").using(priority=2).enqueue()
    with old:
        clock.advance()
    new.job(lambda: None, name="job", queue="sms", execution_group="limited")
    [run] = new.history.runs()

    assert placement(new.triggers.get(session_on(new).run_again(run.id))) == ("sms", 2, "limited")


@pytest.mark.parametrize("group", ["*", "_", "null", " padded", "{" * 150], ids=lambda x: x[:7])
def test_a_repeat_counts_against_a_trigger_group_of_any_name(cluster, clock, group):
    limits = {"_" if group == "_" else "*": GroupLimit(1, "cluster")}
    node = cluster.node(limit_trigger_groups=True, limits=limits)
    gate, held = cluster.gate(), []
    job = node.job(lambda: held and gate.wait(), name="job")
    job.using(group=group).enqueue()
    with node:
        clock.advance()
        [run] = node.history.runs()
        held.append(True)
        running = job.using(group=group).enqueue()
        gate.arrival()
        again = session_on(node).run_again(run.id)
        like = node.jobs.run_like(node.triggers.get(running))
        like_again = node.jobs.run_like(node.triggers.get(again))

        for each in (again, like, like_again):
            eventually(lambda each=each: node.triggers.get(each).state == "blocked")
            assert node.triggers.get(each).execution_group == group
        gate.open()
        eventually(lambda: len(node.history.runs()) == 5)


@pytest.mark.parametrize("by_group", [True, False])
def test_a_process_without_the_setting_learns_that_trigger_groups_are_limited(
    cluster, clock, by_group
):
    worker, outside = cluster.node(limit_trigger_groups=by_group), cluster.node()
    job = worker.job(lambda: None, name="job", group="reports", cron="0 * * * *")
    once = job.using(group="reports").enqueue()
    with worker:
        clock.advance("2h")
        worker.standby()
        session, declared = session_on(outside), outside.jobs.declared_trigger(job.key)
        for key in (once.key, declared.key):
            session.run_again(outside.history.runs(trigger=key).items[0].id)
        outside.jobs.run_like(declared)
        outside.jobs.run_now(job.key)
        slots = outside.triggers.backfill(declared, START, at(hours=2)).scheduled

    groups = [each.execution_group for each in outside.triggers.list() if not each.declared]
    assert slots
    assert groups == ["reports" if by_group else None] * (4 + len(slots))


def test_a_one_off_that_its_failure_has_paused_still_tells_its_arguments(cluster, clock):
    node = cluster.node(pause_when_exhausted=True)
    node.job(lambda n: 1 / n, name="job").using(data={"why": "audit"}).enqueue(0)
    with node:
        clock.advance()
    [run] = node.history.runs()

    again = node.triggers.get(session_on(node).run_again(run.id))

    assert (again.arguments, again.data) == ({"n": 0}, {"why": "audit"})


def test_later_work_with_the_same_key_tells_nothing_while_it_runs_or_once_paused(cluster, clock):
    node, gate = cluster.node(pause_when_exhausted=True), cluster.gate()
    job = node.job(lambda n: n or (gate.wait(), 1 / n), name="job")
    job.using(key="same").enqueue(1)
    with node:
        clock.advance()
        [run] = node.history.runs()
        later = job.using(key="same").enqueue(0)
        for state in ("executing", "paused"):
            eventually(lambda state=state: node.triggers.get(later).state == state)
            with pytest.raises(ConflictError, match="not recorded"):
                session_on(node).run_again(run.id)
            gate.open()


def test_running_again_reads_the_attempts_once(cluster, clock, monkeypatch):
    node = cluster.node(pause_when_exhausted=True)
    node.job(lambda n: 1 / n, name="job").enqueue(0)
    with node:
        clock.advance()
    [run], reads, attempts = node.history.runs(), [], RunHistory.attempts
    monkeypatch.setattr(RunHistory, "attempts", lambda *call: reads.append(1) or attempts(*call))

    session_on(node).run_again(run.id)

    assert len(reads) == 1


@pytest.mark.parametrize(
    ("options", "tables"),
    [
        ({"execution_group": "own"}, set()),
        ({}, {"triggers"}),
        ({"group": "reports"}, {"triggers", "py_nodes"}),
    ],
    ids=["execution group", "default trigger group", "other trigger group"],
)
def test_a_process_with_the_code_reads_only_what_could_give_the_run_a_limit(
    cluster, options, tables
):
    node, statements = cluster.node(), []
    job = node.job(lambda: None, name="job", cron="0 3 * * *", **options)
    node.start()
    node.shutdown()

    def note(connection, cursor, statement, *rest):
        statements.append(statement.lower())

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        node.jobs.run_now(job)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)

    reads = " ".join(each for each in statements if each.startswith("select"))
    assert {name for name in ("triggers", "py_nodes") if f"qrtz_{name}" in reads} == tables
