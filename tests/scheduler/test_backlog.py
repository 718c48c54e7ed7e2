"""`scheduler.backlog`: its counts and its list."""

import pytest

from quartzite.model.reports import DueCount
from tests.scheduler.support import at, eventually


def test_the_backlog_has_what_is_due_by_queue_and_job(cluster, gate):
    scheduler = cluster.node(queues=["default"])
    alone = scheduler.job(lambda: gate.wait(), name="alone", concurrent=False)
    mail = scheduler.job(lambda: None, name="mail", queue="Mail")
    idle = scheduler.job(lambda: None, name="idle", queue="Rare")
    for minutes in (-5, -4, -3):
        alone.using(at=at(minutes=minutes)).enqueue()
    for minutes in (-2, -1, 1):
        mail.using(at=at(minutes=minutes)).enqueue()
    alone.using(queue="mail", at=at(minutes=-7)).enqueue()
    scheduler.triggers.pause(mail.using(at=at(minutes=-9)).enqueue().key)

    with scheduler:
        gate.arrival()
        eventually(lambda: cluster.rows("triggers", trigger_state="BLOCKED"))
        backlog = scheduler.backlog.counts()
        gate.open()

    assert backlog == [
        DueCount("default", alone.key, 2, at(minutes=-4)),
        DueCount("mail", alone.key, 1, at(minutes=-7)),
        DueCount("mail", mail.key, 2, at(minutes=-2)),
        DueCount("rare", idle.key, 0, None),
    ]


def test_the_list_pages_through_lanes_and_lines_and_counts_them_all(cluster, gate):
    scheduler = cluster.node(queues=["default"])
    alone = scheduler.job(lambda: gate.wait(), name="alone", concurrent=False)
    alone.using(at=at(minutes=-3)).enqueue()
    for name in "fdb":
        alone.using(key=name, at=at(minutes=-2)).enqueue()
    for name, minutes in {"a": -1, "e": -2, "c": -2}.items():
        alone.using(key=name, at=at(minutes=minutes), queue="video").enqueue()

    def read(**options):
        page = scheduler.backlog.list(take=2, count=True, **options)
        return "".join(each.trigger.key.name for each in page), page.total, page.cursor

    with scheduler:
        gate.arrival()
        eventually(lambda: len(cluster.rows("triggers", trigger_state="BLOCKED")) == 3)
        second = read(after=(first := read())[2])
        pages = [first, second, read(after=second[2]), read(skip=3)]
        video = read(queue="video", after=read(queue="video")[2])
        gate.open()

    assert [page[:2] for page in pages] == [("bc", 6), ("de", 6), ("fa", 6), ("ef", 6)]
    assert video == ("a", 3, None)


@pytest.mark.own_tables
def test_a_flood_is_counted_whole_and_hides_no_other_queue(postgres_cluster):
    scheduler = postgres_cluster.node()
    job, backlog = scheduler.job(lambda: None, name="job"), scheduler.backlog
    job.using(at=at(minutes=-2)).enqueue_many([{}] * 10_001)
    other = job.using(at=at(minutes=-1), queue="video").enqueue()

    assert {each.name: each.due for each in backlog.queues()} == {"default": 10_001, "video": 1}
    assert [each.trigger.key for each in backlog.list(queue="video")] == [other.key]
    assert [each.trigger.key for each in backlog.list(skip=10_001)] == [other.key]
