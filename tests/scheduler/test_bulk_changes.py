"""Changes to more triggers than one transaction takes."""

from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from quartzite import ConfigurationError, Every, Key, Once, Retry
from quartzite.operations import batching
from quartzite.store.admin import cancelling, ordering, pauses
from tests.scheduler.support import eventually
from tests.support.variants import first_on_every_engine, on_one_engine


@pytest.fixture
def job(scheduler, monkeypatch):
    monkeypatch.setattr(pauses, "BATCH", 1)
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
    ("option", "on_conflict"), [("execution_group", "replace"), ("queue", "keep")]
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
def test_a_flood_is_found_in_parts_and_cancelled_from_its_end(scheduler, job, commits, monkeypatch):
    monkeypatch.setattr(pauses, "FOUND_AT_ONCE", 1)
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
    assert scheduler._transactions.write(partial(late, equal={"execution_group": "acme"}))[0] == 0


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
