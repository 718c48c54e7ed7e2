"""The store operations behind the pages, on every engine."""

import itertools
from datetime import timedelta

import pytest

from quartzite import (
    ConfigurationError,
    ConflictError,
    Cron,
    GroupLimit,
    Key,
    NotFoundError,
    Once,
    assert_no_drift,
)
from quartzite.admin.directory import SchedulerDirectory
from quartzite.model.codes import TRIGGER_STATES
from quartzite.model.records import Bucket, GroupUse
from quartzite.operations import history
from quartzite.store.admin import finding
from quartzite.store.queries import browsing, listings
from tests.scheduler.support import at
from tests.web.support import add_dotnet_rows, open_shop


@pytest.fixture
def shop(cluster):
    return open_shop(cluster, limits={"slow": GroupLimit(2, "cluster"), "mail": 3})


def names(page):
    return [each.key.name for each in page]


def fill_every_state(shop):
    shop.start()
    running = shop.schedule("export", Once(), name="running")
    shop.gate.arrival()
    shop.schedule("export", Cron("0 0 * * *"), name="held", calendar="weekends")
    shop.schedule("report", Once(), name="next_100%", after=running)
    shop.triggers.pause(("daily-acme", "reports"))


def test_browsing_finds_what_listing_does(shop):
    fill_every_state(shop)
    others = [
        {},
        {"name": "ACME"},
        {"name": "0%"},
        {"job": "export", "calendar": "weekends"},
        {"group": "reports", "skip": 1, "take": 1},
        {"execution_group": "slow"},
    ]
    seen = set()

    for state, filters in itertools.product([None, *TRIGGER_STATES[:5]], others):
        found = shop.triggers.browse(state=state, **filters)
        assert found == shop.triggers.list(state=state, **filters), (state, filters)
        seen.update(trigger.state for trigger in found)

    assert seen == set(TRIGGER_STATES[:5])
    assert names(shop.jobs.browse(name="PORT")) == ["export", "report"]
    assert shop.firings.groups() == [
        GroupUse("slow", 1, 1, 2, "cluster"),
        GroupUse("mail", 0, 0, 3, "node"),
    ]
    counts = shop.triggers.counts()
    assert (counts.executing, counts.paused, counts.awaiting, counts.error) == (1, 1, 1, 0)
    shop.jobs.interrupt("export")


def test_browsing_a_large_table_says_when_it_has_not_seen_everything(shop, monkeypatch):
    monkeypatch.setattr(browsing, "WINDOW", 2)
    shop.triggers.pause(("daily-initech", "reports"))

    by_start = shop.triggers.browse(name="daily-i")
    by_part = shop.triggers.browse(name="initech")
    by_state = shop.triggers.browse(name="initech", state="paused")

    assert (names(by_start), by_start.partial) == (["daily-initech"], True)
    assert (names(by_part), by_part.partial) == ([], True)
    assert (names(by_state), by_state.partial) == (["daily-initech"], False)
    assert not shop.triggers.browse(group="reports").partial


def test_counts_stop_at_their_cap(shop):
    for minutes in (1, 2, 3):
        shop.schedule("report", Once(), start=at(minutes=-minutes))

    assert (shop.triggers.counts().due, shop.triggers.counts(2).due) == (3, 2)
    assert shop.triggers.counts().oldest_due == at(minutes=-3)


def test_statistics_and_a_quick_look_at_the_history(cluster, shop, monkeypatch):
    shop.schedule("fail", Once(), arguments={"message": "no"}, start=at(seconds=59))
    for seconds in (60, 119, 180):
        shop.schedule("report", Once(), start=at(seconds=seconds))
    shop.start()
    cluster.clock.advance("4m")

    assert shop.history.statistics(at(), at(minutes=3), "1m") == [
        Bucket(at(), failed=1),
        Bucket(at(minutes=1), succeeded=2),
        Bucket(at(minutes=2)),
    ]
    assert shop.history.statistics(at(), at(seconds=1), "1d", job="report") == [Bucket(at(), 3)]
    with pytest.raises(ConfigurationError, match="1,000 steps"):
        shop.history.statistics(at(), at(days=1), "1s")
    statuses = shop.history.statuses_of(["report", "export", "fail"])
    assert [status.run_count for status in statuses] == [3, 1]

    monkeypatch.setattr(history, "WINDOW", 1)
    cut = shop.history.runs(result="failed", quick=True)
    whole = shop.history.runs(result="failed", job="fail", quick=True)
    assert (len(cut), cut.partial, len(whole), whole.partial) == (0, True, 1, False)


def test_groups_are_found_in_strides(shop, monkeypatch):
    monkeypatch.setattr(listings, "_GROUP_STRIDE", 2)
    for group in "abz":
        shop.schedule("report", Once(), group=group)
    shop.triggers.pause_group("empty", "why")

    assert [group.name for group in shop.triggers.groups()] == ["a", "b", "empty", "reports", "z"]
    assert [(group.name, group.pause.reason) for group in shop.triggers.paused_groups()] == [
        ("empty", "why")
    ]


def test_removing_groups_and_clearing_leave_other_schedulers_alone(cluster, shop, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 2)
    add_dotnet_rows(cluster)
    for name, durable in (("kept", True), ("fleeting", False)):
        job = shop.jobs.add("report", name, group="copies", durable=durable)
        shop.schedule(job, Once(), name=name)
    shop.schedule("report", Cron("0 0 * * *"), name="last", calendar="weekends")

    assert shop.triggers.remove_group("reports") == 3
    assert shop.jobs.remove_group("copies") == 2
    assert names(shop.triggers.list()) == ["last"]

    shop.pause_all()
    shop.clear()

    assert (shop.paused(), shop.info().stored, shop.stored_names()) == (None, False, ["Billing"])
    assert len(cluster.rows("triggers")) == 2


def test_several_triggers_are_stored_together_or_not_at_all(shop):
    first = {"job": "report", "schedule": Once(), "name": "first"}
    clash = {**first, "name": "daily-acme", "group": "reports"}
    with pytest.raises(ConflictError):
        shop.schedule_many([first, {"job": "report", "schedule": Once()}, clash])
    assert len(shop.triggers.list()) == 3

    shop.schedule_many([first, {**first, "name": "second", "after": "first"}])

    found = shop.triggers.get_many(["second", "absent", ("first", "reports"), "first"])
    assert [trigger.state for trigger in found] == ["awaiting", "normal"]
    assert shop.triggers.change("pause", ["first", "second", "absent"]) == [
        Key("first"),
        Key("second"),
    ]


def test_a_process_without_the_code_runs_a_job_as_it_is_declared(cluster, shop):
    shop.start()
    shop.standby()
    bare = cluster.node()

    stored = bare.triggers.get(bare.jobs.run_now("clean_up"))
    copy = bare.jobs.get(bare.jobs.add("clean_up", "copy"))

    assert (stored.arguments, stored.execution_group, stored.priority) == (
        {"days": 30},
        "chores",
        8,
    )
    assert copy.code == "clean_up, Python"
    samples = bare.jobs.sample_triggers(["clean_up", "fail"])
    assert [names(each) for each in samples.values()] == [["clean_up", stored.key.name], []]


def test_a_mistyped_job_is_an_error_and_an_idle_one_is_not(cluster, shop):
    for jobs in (shop.jobs, cluster.node().jobs):
        for change in (jobs.pause, jobs.resume, jobs.interrupt):
            assert change("export") == 0
            with pytest.raises(NotFoundError, match="exprot is registered or stored"):
                change("exprot")


def test_schedulers_are_told_apart_by_their_nodes_or_else_their_jobs(cluster, shop):
    add_dotnet_rows(cluster)
    cluster.node(name="jobless").start()

    found = [
        (info.name, info.platform, info.status)
        for info in SchedulerDirectory(cluster.store).schedulers()
    ]

    assert sorted(found) == [
        ("Billing", "dotnet", "unknown"),
        ("jobless", "python", "running"),
        ("quartzite", "python", "stopped"),
    ]


@pytest.mark.own_tables
def test_the_action_log_is_a_table_apart_and_keeps_a_year(cluster, shop):
    assert (shop.actions.record("ada", "before"), shop.actions.list().items) == (False, [])

    shop.actions.create_table()
    shop.actions.record("ada", "old")
    cluster.clock.jump(timedelta(days=367))
    shop.actions.record("ada", "first")
    shop.actions.record("é" * 300, "second", "a\0b", "🙂" * 2000)

    second, first = cluster.node().actions.list()
    assert (first.action, first.time, first.target) == ("first", at(days=367), None)
    assert (second.actor, second.target, second.details) == ("é" * 200, "a\ufffdb", "🙂" * 500)
    assert cluster.node(name="other").actions.list().items == []
    assert not assert_no_drift(cluster.store).drift


def test_a_process_without_the_code_finds_a_job_by_its_exact_name(cluster):
    open_shop(cluster).jobs.add("report", "copy", group="copies")
    bare = cluster.node()

    with bare.transaction() as connection:
        first = bare.schedule("copy", Once(), connection=connection)
        second = bare.schedule("copy", Once(), connection=connection)

    assert {each.job for each in bare.triggers.get_many([first, second])} == {("copy", "copies")}
    assert bare.jobs.keys_named("COPY") == []
