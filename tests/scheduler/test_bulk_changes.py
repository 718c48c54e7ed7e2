"""Changes to more triggers than one transaction takes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from quartzite import ConfigurationError, Every, Key, Once, Retry
from quartzite.operations import batching
from quartzite.store.admin import cancelling, finding, ordering, pauses
from tests.scheduler.support import eventually
from tests.support.variants import first_on_every_engine, on_one_engine


@pytest.fixture
def job(scheduler, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 1)
    return scheduler.job(lambda: None, name="job")


@pytest.fixture
def commits(scheduler, monkeypatch):
    """The names of the triggers that are free to start after each batch."""
    seen, write = [], type(scheduler._transactions).write

    def spy(*arguments, **options):
        answer = write(*arguments, **options)
        seen.append("".join(each.key.name for each in scheduler.triggers.list(state="normal")))
        return answer

    monkeypatch.setattr(type(scheduler._transactions), "write", spy)
    return seen


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_a_search_outlasts_the_stores_timeout(scheduler, job, monkeypatch):
    timeouts = set()

    def search(tx, *which):
        timeouts.add(tx.connection.exec_driver_sql("SHOW statement_timeout").scalar())
        return finding.in_turn(tx, *which)

    for module in (ordering, pauses):
        monkeypatch.setattr(module, "in_turn", search)
    job.enqueue()
    assert scheduler.jobs.pause(job) == scheduler.jobs.resume(job) == 1
    assert scheduler.triggers.cancel(queue="default") == 1
    assert timeouts == {"10min"}


@first_on_every_engine(["how"], cancel=["cancel"], remove=["remove"])
def test_no_batch_releases_a_job_of_a_later_one(scheduler, job, commits, how):
    root = job.using(key="z", delay=9).enqueue()
    spared = job.using(key="y", after=root, when="any").enqueue()
    step = job.using(key="b", after=[spared], when="any", delay=5).enqueue()
    last = job.using(key="c", after=step, when="any").enqueue()
    early = job.using(key="e", delay=1).enqueue()
    commits.clear()

    change = scheduler.cancel if how == "cancel" else scheduler.triggers.remove
    assert change([early, root, step, last]) == 4

    assert commits == ["ez", "ez", "ey", "y"]


@first_on_every_engine(["how"], group=["group"], job=["job"], jobs=["jobs"], clear=["clear"])
def test_removing_a_group_releases_none_of_it(scheduler, job, commits, how):
    root = job.using(key="a").enqueue()
    step = job.using(key="b", after=root, when="any").enqueue()
    job.using(key="c", after=[step], when="cancellation").enqueue()
    commits.clear()

    if how == "group":
        assert scheduler.triggers.remove_group("DEFAULT") == 3
    elif how == "job":
        assert scheduler.jobs.remove(job)
    elif how == "jobs":
        assert scheduler.jobs.remove_group(job.key.group) == 1
    else:
        scheduler.clear()

    assert set(commits) == {"a", ""}


@on_one_engine
@pytest.mark.parametrize("how", ["cancel", "remove"])
def test_a_stand_in_does_not_escape_by_taking_over_its_key(scheduler, job, gate, how):
    failing = scheduler.job(lambda: 1 / gate.wait(), name="failing", retry=Retry.fixed(1, "5m"))
    failing.using(key="k").enqueue()
    with scheduler:
        gate.arrival()
        failing.using(key="k", on_conflict="keep", delay="1h").enqueue()
        gate.open()
        eventually(lambda: not scheduler.firings.list())

    triggers = scheduler.triggers
    count = (
        triggers.cancel(queue="default") if how == "cancel" else triggers.remove([*triggers.list()])
    )
    assert (count, len(triggers.list())) == (2, 0)


@on_one_engine
@pytest.mark.parametrize(
    ("option", "on_conflict"),
    [("execution_group", "replace"), ("queue", "keep"), ("queue", "replace")],
)
def test_another_tenants_run_under_the_same_key_goes_on(
    cluster, scheduler, gate, option, on_conflict
):
    job = scheduler.job(lambda: gate.wait(), name="job").using(key="k", on_conflict=on_conflict)
    job.using(**{option: "first"}).enqueue()
    scheduler.start()
    gate.arrival()
    for name, is_asked in (("second", False), ("first", True)):
        job.using(**{option: name}).enqueue()
        assert scheduler.triggers.cancel(**{option: name}) == 1
        asked = cluster.database.scalar("SELECT interrupt_requested_time FROM qrtz_fired_triggers")
        assert bool(asked) == is_asked


@on_one_engine
def test_so_does_a_run_that_the_first_release_replaced(cluster, scheduler, gate):
    job = scheduler.job(lambda: gate.wait(), name="job").using(key="k", on_conflict="replace")
    job.using(execution_group="first").enqueue()
    scheduler.start()
    gate.arrival()
    job.using(execution_group="second").enqueue()
    data = cluster.row("triggers").job_data.replace(b"QUARTZITE_COLUMNS", b"unknown")
    cluster.update("triggers", {"job_data": data})
    assert scheduler.triggers.cancel(execution_group="second") == 1
    assert cluster.row("fired_triggers").interrupt_requested_time is None


@on_one_engine
def test_a_flood_is_cancelled_from_its_end(scheduler, job, commits):
    _, last = (job.using(key=key, delay=delay).enqueue() for key, delay in (("z", 1), ("y", 2)))
    job.using(
        key="c", after=job.using(key="d", after=last, when="any").enqueue(), when="any"
    ).enqueue()
    commits.clear()
    assert scheduler.triggers.cancel(queue="default") == 4
    assert commits == ["yz", "yz", "z", ""]


@on_one_engine
def test_a_running_job_counts_once_and_a_finished_one_never(scheduler, clock, gate):
    scheduler.job(lambda: None, name="declared", schedule=Once())
    scheduler.start()
    clock.advance()
    scheduler.job(lambda: gate.wait(), name="running").enqueue()
    gate.arrival()
    assert len(scheduler.triggers.list()) == 2
    counts = [scheduler.triggers.cancel(queue="default", dry_run=x) for x in (True, False, False)]
    assert counts == [1, 1, 0]


@on_one_engine
def test_a_list_is_paused_from_its_end_and_resumed_from_its_start(scheduler, job, commits):
    both = [job.using(key=key, delay=delay).enqueue() for key, delay in (("b", 1), ("a", 2))]
    commits.clear()
    assert [scheduler.triggers.pause(both), scheduler.triggers.resume(both)] == [2, 2]
    assert commits == ["b", "", "b", "ab"]


@on_one_engine
def test_a_check_refuses_all_batches(scheduler, job):
    def check(trigger):
        if trigger.key == Key("a"):
            raise LookupError

    both = [job.using(key=key).enqueue() for key in "ab"]
    with pytest.raises(LookupError):
        scheduler.triggers.checking(check).remove(both)
    assert len(scheduler.triggers.list()) == 2


def test_triggers_that_wait_in_a_circle_come_first():
    depths = ordering._depths({"a": ["b"], "b": ["a", "c"], "c": ["d"]})
    assert depths["a"] == depths["b"] > depths["c"] > depths["d"]


def test_a_tenants_one_offs_are_cancelled_and_its_schedules_stay(scheduler, job):
    acme, cancel = job.using(execution_group="acme"), scheduler.triggers.cancel
    first = acme.enqueue()
    step = acme.using(after=first, when="any").enqueue()
    acme.using(queue="bulk").enqueue()
    job.using(execution_group="Acme", key="other").enqueue()
    scheduler.schedule(job, Every("1h"), name="hourly", execution_group="acme")

    assert cancel(execution_group="acme", dry_run=True) == 3
    assert cancel(execution_group=" acme", queue="Bulk") == 1
    assert cancel(execution_group="acme") == 2

    assert [scheduler.results.get(each).status for each in (first, step)] == ["cancelled"] * 2
    assert [each.key.name for each in scheduler.triggers.list()] == ["hourly", "other"]
    with pytest.raises(ConfigurationError, match="Say which"):
        cancel()
    # As if these had taken the keys of one-offs that were found.
    late = partial(cancelling.cancel_found, keys=[Key("hourly"), Key("other")])
    which = cancelling.OneOffs({"execution_group": "acme"})
    assert scheduler._transactions.write(partial(late, which=which))[0] == 0


def test_a_trigger_group_may_stand_in_for_the_execution_group(cluster):
    scheduler = cluster.node(limit_trigger_groups=True)
    job, triggers = scheduler.job(lambda: None, name="job"), scheduler.triggers
    for key, group, own in (("a", "acme", None), ("b", "b", "acme"), ("c", "acme", "c")):
        job.using(key=key, group=group, execution_group=own).enqueue()

    assert cluster.node().triggers.cancel(execution_group="acme", dry_run=True) == 1
    for find in (triggers.list, triggers.browse):
        assert [each.key.name for each in find(execution_group="acme")] == ["a", "b"]
    assert [triggers.cancel(execution_group="acme", dry_run=x) for x in (True, False)] == [2, 2]
    assert [each.key.name for each in triggers.list()] == ["c"]


@on_one_engine
@pytest.mark.parametrize("how", ["cancel", "remove", "pause", "resume", "job"])
def test_no_producer_keeps_a_change_going(scheduler, job, monkeypatch, how):
    def with_a_producer(transactions, batches):
        for answer in write_batches(transactions, batches):
            later.append(enqueue())
            assert len(later) < 9
            yield answer

    enqueue, later = job.using(paused=how == "resume").enqueue, []
    first, write_batches = [enqueue(), enqueue()], batching.write_batches
    for module in ("batching", "cancelling"):
        monkeypatch.setattr(f"quartzite.operations.{module}.write_batches", with_a_producer)
    change = {
        "cancel": partial(scheduler.triggers.cancel, queue="default"),
        "remove": partial(scheduler.triggers.remove_group, "DEFAULT"),
        "pause": partial(scheduler.jobs.pause, job),
        "resume": partial(scheduler.jobs.resume, job),
        "job": partial(scheduler.jobs.remove, job),
    }

    assert change[how]() == (True if how == "job" else len(first))
    untouched = scheduler.triggers.list(state="paused" if how == "resume" else "normal")
    assert {x.key for x in untouched} == {x.key for x in (later[-1:] if how == "job" else later)}


def test_a_job_is_removed_with_a_trigger_that_is_being_stored(postgres_cluster):
    scheduler, database = postgres_cluster.node(), postgres_cluster.database
    job = scheduler.job(lambda: None, name="job")
    job.enqueue()
    with ThreadPoolExecutor() as pool, scheduler.transaction() as connection:
        job.using(connection=connection).enqueue()
        removed = pool.submit(scheduler.jobs.remove, job)
        eventually(lambda: database.scalar("SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert (removed.result(), len(scheduler.triggers.list())) == (True, 0)


@on_one_engine
@pytest.mark.parametrize("how", ["cancel", "pause"])
def test_a_job_that_leaves_its_key_after_the_search_is_not_missed(
    scheduler, gate, monkeypatch, how
):
    def after_the_failure(transactions, batches):
        gate.open()
        eventually(lambda: not scheduler.firings.list())
        return write_batches(transactions, batches)

    failing = scheduler.job(lambda: 1 / gate.wait(), name="failing", retry=Retry.fixed(1, "5m"))
    failing.using(key="k").enqueue()
    write_batches, triggers = batching.write_batches, scheduler.triggers
    for module in ("batching", "cancelling"):
        monkeypatch.setattr(f"quartzite.operations.{module}.write_batches", after_the_failure)
    with scheduler:
        gate.arrival()
        failing.using(key="k", on_conflict="keep", delay="1h").enqueue()
        count = (
            triggers.cancel(queue="default") if how == "cancel" else scheduler.jobs.pause(failing)
        )
    assert (count, len(triggers.list(state="normal"))) == (2, 0)


@on_one_engine
def test_nor_is_one_that_gets_its_key_back(scheduler, gate, monkeypatch):
    def after_the_holder(transactions, batches):
        monkeypatch.undo()
        scheduler.triggers.remove("k")
        return batching.write_batches(transactions, batches)

    failing = scheduler.job(lambda: 1 / gate.wait(), name="failing", retry=Retry.fixed(1, "5m"))
    failing.using(key="k", queue="first").enqueue()
    with scheduler:
        gate.arrival()
        failing.using(key="k", on_conflict="keep", delay="1h").enqueue()
        gate.open()
    monkeypatch.setattr("quartzite.operations.cancelling.write_batches", after_the_holder)
    assert (scheduler.triggers.cancel(queue="first"), len(scheduler.triggers.list())) == (1, 0)


def test_a_pause_counts_the_triggers_that_a_node_met_first(scheduler, clock, job, monkeypatch):
    def after_the_node(*arguments, **options):
        with scheduler:
            clock.advance()
        return pause_matching(*arguments, **options)

    pause_matching = batching.pause_matching
    monkeypatch.setattr(batching, "pause_matching", after_the_node)
    job.using(group="g").enqueue()
    job.using(group="g", delay="1h").enqueue()
    assert scheduler.triggers.pause_group("g") == 2
    monkeypatch.undo()
    assert scheduler.triggers.pause_group("g") == 0


def test_sqlite_is_left_to_others_only_between_batches(cluster, scheduler, job, monkeypatch):
    job.enqueue_many([{}, {}])
    gaps = []
    monkeypatch.setattr(
        batching, "time", SimpleNamespace(monotonic=count(step=0.1).__next__, sleep=gaps.append)
    )
    assert scheduler.cancel(scheduler.triggers.list()) == 2
    assert gaps == pytest.approx([0.05] if cluster.database.dialect == "sqlite" else [])
