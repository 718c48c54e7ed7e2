"""The kinds of state that came after release 1 also open whole, and run on today's code.

`programs/fill_depot.py` stores the triggers that this test names. Times are on 26 March, in UTC.
"""

import json
import signal
from collections import defaultdict
from datetime import timedelta

import pytest
import sqlalchemy as sa

from quartzite import Retry, Scheduler, SqlStore, assert_no_drift, use_managed_schema
from quartzite.testing import FakeClock
from tests.releases.installing import ROOT, program, run
from tests.releases.programs.depot import INVOICE, Depot
from tests.releases.programs.shop import at
from tests.releases.releases import RELEASES

#: Today's code fills one too, so that the gate is always ready to take it as the next release.
FILLERS = [
    pytest.param(number, engine, id=f"release{number}-{engine}")
    for number in [*RELEASES, "_next"]
    for engine in (["sqlite"] if number == "_next" else ["sqlite", "postgres", "mariadb"])
    if number != 1
]
RESTART, END = "12:40", "18:00"
#: Each line's jobs, in the order in which they start. Today's code adds the new ones.
LINES = [
    ["pdf urgent", "pdf y", "pdf x", "pdf new"],
    ["alone y", "alone x", "alone new"],
    ["key z", "key y"],
    ["shared key z", "shared key y"],
    ["ledger z", "ledger y", "ledger x", "ledger new"],
    ["api v", "api new"],
]
FIRINGS = {
    # What the crash cut off, and what waited for it or for its key.
    **{label: [RESTART] for label in ("pdf z", "alone z", "alone in a group")},
    **{f"print {name}": [RESTART] for name in ("z", "y", "x", "new")},
    **{label: [RESTART] for line in LINES[:4] for label in line},
    # An ordered group waits for the retry of its first job.
    **{label: ["13:30"] for label in LINES[4]},
    # Two jobs used up the hour's allowance at 12:00.
    "api x": ["13:00"],
    "api w": ["13:00"],
    "api v": ["14:00"],
    "api new": ["14:00"],
    # Fan-ins wait for their last parent, and remember how the others ended.
    "late part": ["14:30"],
    "all good": ["14:30"],
    "one bad": ["14:30"],
    # A snooze skips the occurrence at 14:30, and a fixed delay counts from the rerun.
    "snoozed": ["16:00"],
    "snoozed repeating": ["16:00", "17:00"],
    "fixed delay": [RESTART, "15:40"],
    # A job that has lost its key keeps its retry, its options and its continuations.
    **{label: ["14:00"] for label in ("stand-in", "after stand-in")},
    "newcomer": ["15:00"],
    **{label: [RESTART] for label in ("kept", "after kept", "after all kept")},
    "patient": [RESTART],
    "choosy": ["15:00"],
    "retrying": [RESTART],
    "repeated": [RESTART],
    "unfit": [RESTART],
    "declared list": ["17:00", "17:30"],
}
OPTIONS = {"queue": "mail", "priority": 8, "execution_group": "bank", "data": {"a": "ü"}}
INVOICE_AS_JSON = {
    "id": "00000000-0000-0000-0000-000000000007",
    "amounts": ["0.10", "19.99"],
    "currency": "EUR",
    "due": "2027-04-01T09:30:00.000001+02:00",
}


@pytest.mark.parametrize(("python", "database"), FILLERS, indirect=True)
def test_the_additions_open_whole_and_run(python, database):
    fill = [*program(python, "fill_depot"), database.url]
    ids = json.loads(run(*fill, "first", cwd=ROOT, status=-signal.SIGKILL))
    run(*fill, "second", cwd=ROOT, status=-signal.SIGKILL)
    assert list(unused_additions(database.engine)) == []
    assert unused_marks(database.engine) == []

    store, clock = use_managed_schema(SqlStore(database.engine)), FakeClock(at(f"26 {RESTART}"))
    store.ensure_schema()
    assert_no_drift(database.engine)
    # It has no jobs and no limits of its own, so all that it knows comes from the database.
    reader = Scheduler(store, clock=clock)
    check_triggers(reader)
    check_results(reader, ids)
    check_failures(reader)
    check_nodes(reader)
    check_job_defaults(reader)
    repeated = check_repeat(reader)

    depot = Depot(database.engine, clock, max_recoveries=1)
    for group in ("pdf", "ledger", "api"):
        depot.note.using(execution_group=group).enqueue(label=f"{group} new")
    depot.note.using(execution_group="print", queue="mail").enqueue(label="print new")
    depot.alone.enqueue(label="alone new")
    with depot.scheduler:
        clock.advance(at(f"26 {END}"))
        check_what_fired(depot.calls)
        check_how_it_ended(depot.scheduler, ids, repeated)
        check_that_a_failure_runs_again(depot)
    check_that_the_other_queue_runs(Depot(database.engine, clock, node_id="video-1", queues=None))


def unused_additions(engine):
    """The release's own tables and columns that the filler has stored nothing special in."""
    metadata = sa.MetaData()
    metadata.reflect(engine)
    with engine.connect() as connection:
        for table in metadata.tables.values():
            rows = connection.execute(table.select()).mappings().all()
            if table.name.startswith("qrtz_py_") and not rows:
                yield table.name
            for column in table.columns:
                if column.name.startswith("py_") and len({row[column] for row in rows}) < 2:
                    yield str(column)


def unused_marks(engine):
    """The marks of kept jobs that no trigger has."""
    triggers = sa.Table("qrtz_triggers", sa.MetaData(), autoload_with=engine)
    with engine.connect() as connection:
        stored = b"".join(filter(None, connection.scalars(sa.select(triggers.c.job_data))))
    marks = ("COLUMNS", "KEPT", "STANDS_FOR", "DISPLACED", "AFTER_RUN")
    return [mark for mark in marks if f"QUARTZITE_{mark}".encode() not in stored]


def check_triggers(reader):
    get = reader.triggers.get
    assert {each.key.name for each in reader.triggers.list(queue="video")} == {
        "own queue",
        "job's queue",
        "kept",
    }
    assert {each.key.name for each in reader.triggers.list(state="blocked")} == {
        *("pdf urgent", "pdf y", "pdf x", "print y", "print x"),
        *("alone y", "alone x", "alone in a group", "unfit"),
        *("ledger z", "ledger y", "ledger x", "api x", "api w", "api v"),
    }
    assert "takes no argument 'label'" in get("unfit").problem
    assert get("typed").arguments == {"invoice": INVOICE_AS_JSON}
    assert get("fixed delay").fixed_delay
    assert get("patient").misfire_threshold == timedelta(hours=1)
    assert get("choosy").retry == Retry.fixed(1, "3h", on=OSError, not_on=TimeoutError)


def check_results(reader, ids):
    results = {name: reader.results.get(id, plain=True) for name, id in ids.items()}
    assert {name: (r.status, r.parents_ended, r.parents) for name, r in results.items()} == {
        "succeeded": ("succeeded", None, None),
        "failed": ("failed", None, None),
        "cancelled": ("cancelled", None, None),
        "pending": ("pending", None, None),
        "all good": ("pending", 1, 2),
        "one bad": ("pending", 2, 3),
        "not all good": ("pending", 1, 2),
    }
    assert results["succeeded"].value == INVOICE_AS_JSON
    assert results["failed"].error == "LookupError: No invoice"
    assert reader.failures.get(results["failed"].failure_id).arguments == {"invoice": None}


def check_failures(reader):
    failures = {each.error: each for each in reader.failures.list()}
    assert {error: each.continuations for error, each in failures.items()} == {
        "ConnectionError: declined": 2,
        "ConnectionError: bad part": 0,
        "LookupError: No invoice": 0,
    }
    declined = failures["ConnectionError: declined"]
    assert declined.arguments == {"label": "declined", "trouble": "raise"}
    assert {name: declined.options[name] for name in OPTIONS} == OPTIONS
    assert "raise ConnectionError(label)" in declined.traceback


def check_nodes(reader):
    [node] = reader.nodes.list()
    assert (node.id, node.queues, node.standby) == ("web-1", ("default", "mail"), True)
    parameters = {each.name: each.required for each in reader.jobs.parameters("note")}
    assert parameters == {"label": True, "tenant": False, "trouble": False}
    assert {use.name: (use.limit, use.rate, use.ordered) for use in reader.firings.groups()} == {
        "pdf": (1, None, False),
        "print": (1, None, False),
        "ledger": (1, None, True),
        "api": (None, "2/h", False),
    }
    [failed] = reader.nodes.failed()
    assert (failed.id, failed.taken_over_time) == ("web-1", at("26 12:10"))
    assert [reader.history.run(run.id).trigger.name for run in failed.runs] == ["cut off twice"]


def check_job_defaults(reader):
    trigger = reader.triggers.get(reader.jobs.run_now("transcode", {"label": "job's defaults"}))
    placement = trigger.queue, trigger.priority, trigger.execution_group, trigger.node
    assert placement == ("video", 7, "for:house", "video-1")


def check_repeat(reader):
    """The run's notes name the repeat that the release stored, and give a new one its options."""
    [run] = (run for run in reader.history.runs() if run.trigger.name == "repeated")
    assert run.metrics == {}
    attempts = reader.history.attempts(run.id)
    assert attempts.outcome == "pending"
    assert reader.triggers.get(attempts.pending).arguments == {"label": "repeated"}
    again = reader.triggers.get(reader.jobs.repeat(run, {"label": "again"}))
    assert {name: getattr(again, name) for name in OPTIONS} == OPTIONS
    reader.triggers.remove(again.key)
    return run


def labels(calls):
    return [call.arguments["label"] for call in calls]


def check_what_fired(calls):
    times, first = defaultdict(list), {}
    for label, call in zip(labels(calls), calls, strict=True):
        times[label].append(f"{call.fired_time:%H:%M}")
        first.setdefault(label, call)
    assert times == FIRINGS
    for line in LINES:
        assert [label for label in labels(calls) if label in line] == line

    recovered = {label for label, call in first.items() if call.recovering}
    assert recovered == {
        *("pdf z", "print z", "alone z", "key z"),
        *("kept", "fixed delay", "retrying"),
    }
    assert first["retrying"].scheduled_time == at("26 12:10")
    for label, attempt in {"snoozed": 0, "snoozed repeating": 0, "ledger z": 1}.items():
        assert (first[label].attempt, first[label].scheduled_time) == (attempt, at("26 12:00"))


def check_how_it_ended(scheduler, ids, repeated):
    for name in ("succeeded", "pending"):
        assert scheduler.results.get(ids[name]).value == INVOICE
    assert scheduler.results.get(ids["not all good"]).status == "skipped"
    attempts = scheduler.history.attempts(repeated.id)
    assert [run.result for run in attempts.runs] == ["failed", "succeeded"]
    [left] = (run for run in scheduler.history.runs() if run.error == "ConnectionError: stand-in")
    assert [run.result for run in scheduler.history.attempts(left.id).runs] == [
        "failed",
        "succeeded",
    ]
    # It had used up its one recovery under the release.
    [lost] = scheduler.failures.list(error="Cut off")
    assert lost.trigger.name == "cut off twice"
    assert scheduler.triggers.get("sweep#2").priority == 9


def check_that_a_failure_runs_again(depot):
    depot.calls.clear()
    assert depot.scheduler.failures.retry(error="declined") == 1
    depot.clock.advance()

    assert labels(depot.calls) == ["declined", "discarded child", "discarded grandchild"]
    call = depot.calls[0]
    assert (call.scheduled_time, call.execution_group) == (at("26 12:00"), "bank")
    assert call.data == {"a": "ü"}


def check_that_the_other_queue_runs(depot):
    with depot.scheduler:
        depot.clock.advance()

    assert sorted(labels(depot.calls)) == [
        "after video newcomer",
        "job's defaults",
        "job's queue",
        "own queue",
        "video newcomer",
    ]
    left = {each.key.name for each in depot.scheduler.triggers.list()}
    assert left == {"sweep", "sweep#2", "patient", "snoozed repeating", "fixed delay", "retrying"}
