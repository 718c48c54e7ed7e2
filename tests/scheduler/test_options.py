"""Every option in the table is stored, read back, changed and inherited as the table says."""

from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import pytest

from quartzite import Calendar, Cron, Retry, TriggerInfo
from quartzite.jobs.options import OPTIONS, Derived
from quartzite.wire.options import option_text, parse_option
from tests.scheduler.support import START, at, eventually, ticks

SAMPLES = {
    "queue": "mail",
    "priority": 9,
    "execution_group": "tenant:7",
    "node": "elsewhere",
    "calendar": "always",
    "misfire": "skip",
    "misfire_threshold": timedelta(minutes=5),
    "overlap": "allow_all",
    "description": "Nightly",
    "retry": Retry.fixed(2, "1m"),
    "data": {"a": 1},
}
# A fixed delay excludes `overlap` and cron, so test_fixed_delay.py stores and changes it.
EVERY_SAMPLE = SAMPLES | {"fixed_delay": True}
ALWAYS = {"queue", "priority", "execution_group", "node", "data"}
INHERITED = {
    Derived.MANUAL: ALWAYS,
    Derived.BACKFILL: ALWAYS | {"description", "retry"},
    Derived.RECOVERY: ALWAYS | {"description", "retry"},
}


def options_of(trigger):
    return {name: getattr(trigger, name) for name in SAMPLES}


@pytest.fixture
def original(scheduler):
    scheduler.calendars.add("always", Calendar())
    job = scheduler.job(lambda: None, name="job")
    stored = scheduler.schedule(job, Cron("0 3 * * *"), start=at(days=-3), **SAMPLES)
    return scheduler.triggers.get(stored)


def test_every_option_has_a_sample_a_field_in_the_record_and_a_line_in_the_reference():
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")

    assert EVERY_SAMPLE.keys() == OPTIONS.keys() <= {field.name for field in fields(TriggerInfo)}
    assert [name for name in OPTIONS if f"| `{name}` |" not in reference] == []


@pytest.mark.parametrize("name", [name for name in OPTIONS if OPTIONS[name].column])
def test_an_options_text_reads_back_as_its_value(name):
    assert parse_option(OPTIONS[name], option_text(EVERY_SAMPLE[name])) == EVERY_SAMPLE[name]
    assert parse_option(OPTIONS[name], option_text(None)) is None


def test_options_are_stored_kept_by_a_reschedule_reset_and_set_again(scheduler, original):
    plain = scheduler.triggers.get(scheduler.schedule("job", Cron("0 3 * * *")))
    assert options_of(original) == SAMPLES
    assert [name for name in SAMPLES if getattr(plain, name) == SAMPLES[name]] == []

    scheduler.triggers.reschedule(original, Cron("0 4 * * *"))
    assert options_of(scheduler.triggers.get(original)) == SAMPLES
    scheduler.triggers.update(original, **dict.fromkeys(OPTIONS))
    assert options_of(scheduler.triggers.get(original)) == options_of(plain)
    scheduler.triggers.update(original, **SAMPLES)
    assert options_of(scheduler.triggers.get(original)) == SAMPLES


def cut_off(cluster, trigger, **options):
    """Leave a firing of a node that is gone, and let a node without the job's code recover it."""
    cluster.insert(
        "fired_triggers", entry_id="lost", instance_name="dead", state="EXECUTING",
        trigger_name=trigger.key.name, trigger_group=trigger.key.group,
        job_name=trigger.job.name, job_group=trigger.job.group, requests_recovery=True,
        fired_time=ticks(START), sched_time=ticks(START),
        priority=trigger.priority, execution_group=trigger.execution_group, is_nonconcurrent=False,
    )  # fmt: skip
    with cluster.node(**options):
        eventually(lambda: not cluster.rows("fired_triggers"))


@pytest.mark.parametrize("kind", INHERITED, ids=lambda kind: kind.name)
def test_a_derived_trigger_inherits_what_the_table_says(cluster, scheduler, original, kind):
    if kind is Derived.MANUAL:
        scheduler.jobs.run_like(original)
    elif kind is Derived.BACKFILL:
        scheduler.triggers.backfill(original, at(days=-1), START)
    else:
        cut_off(cluster, original)

    [derived] = [each for each in scheduler.triggers.list() if each.key != original.key]
    inherited = {name for name, value in options_of(derived).items() if value == SAMPLES[name]}
    assert inherited == {name for name in OPTIONS if kind in OPTIONS[name].inherited_by}
    assert inherited == INHERITED[kind]


@pytest.mark.parametrize(
    ("declared", "given", "group"),
    [(None, "gpu", "gpu"), ("tenant:{n}", "gpu", "gpu"), ("tenant:{n}", "tenant:{n}", "tenant:2")],
)
def test_a_manual_run_with_other_arguments_inherits_as_well(scheduler, declared, given, group):
    job = scheduler.job(lambda n: None, name="job", execution_group=declared)
    first = job.using(priority=9, node="big", execution_group=given).enqueue(1)

    again = scheduler.jobs.run_like(scheduler.triggers.get(first), {"n": 2})

    found = scheduler.triggers.get(again)
    assert (found.arguments, found.priority, found.node) == ({"n": 2}, 9, "big")
    assert found.execution_group == group
