"""SQLite plans without statistics, and must not choose an index that reads through a backlog."""

import pytest

from quartzite import JobContext, Key, Scheduler
from quartzite.model.lines import group_line
from quartzite.store.queries.failures import FailureFilter, failure_by_id, failure_refs
from quartzite.store.queries.listings import Search
from quartzite.store.queue import failures, lines, removal, sweeps
from quartzite.store.queue.due import Claimant
from quartzite.testing import FakeClock, run_pending
from tests.scheduler.support import START

BACKLOG = 300
NOBODY = [Key(name, "DEFAULT") for name in "abc"]
READS = {
    "lines": lambda tx: lines.list_lines(tx, Claimant("", {}, str).filter(tx)),
    "stranded": sweeps.stranded,
    "continuations": lambda tx: removal.children_of(tx, NOBODY),
    "failed parent": lambda tx: failures.lock_kept_parent(tx, NOBODY[0], START, None),
    "a failure": lambda tx: failure_by_id(tx, FailureFilter(Search({"failure_id": "a"}))),
    "failures by id": lambda tx: failure_refs(tx, FailureFilter(Search({})), [*"abc"]),
}


@pytest.fixture(scope="module")
def node():
    """It has a backlog of failures, one of continuations, and one in a line."""
    node = Scheduler(clock=FakeClock(START))

    @node.job
    def job(context: JobContext):
        context.report("failed")

    job.enqueue_many([{}] * BACKLOG)
    run_pending(node)
    job.using(after=job.using(delay="1d").enqueue()).enqueue_many([{}] * BACKLOG)
    job.using(execution_group="full").enqueue_many([{}] * BACKLOG)
    in_line = lines.line_columns(group_line("full"), -10, 0)
    with node.store.engine.begin() as connection:
        triggers = node.store.tables.triggers
        connection.execute(triggers.update().filter_by(execution_group="full").values(in_line))
    assert node.failures.list(count=True).total == BACKLOG
    yield node
    node.store.close()


@pytest.mark.parametrize("read", READS)
def test_no_backlog_is_read(node, read, monkeypatch):
    monkeypatch.setattr(lines, "_LISTED_AT_ONCE", 2)
    steps = []

    def counted(tx):
        sqlite = tx.connection.connection.driver_connection
        sqlite.set_progress_handler(lambda: steps.append(1), 1)
        READS[read](tx)
        sqlite.set_progress_handler(None, 0)

    node._transactions.with_additions.read(counted)
    assert 0 < len(steps) < BACKLOG  # Reading a row takes at least one step.
