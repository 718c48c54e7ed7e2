"""Settings as text give the same scheduler, and the same errors, as keywords."""

import os

import flask
import pytest

from quartzite import ConfigurationError, GroupLimit, History, LogLimits, Retry, Scheduler
from quartzite.model.settings import SchedulerOptions, make_settings
from quartzite.model.text_settings import lay_over

SAMPLES = {
    "name": ("007", "007"),
    "workers": (" 4\r\n", 4),
    "max_ahead": ("0", 0),
    "history": ('{"keep": "1d", "record_arguments": "no"}', History(keep="1d")),
    "retry": ("fixed;3;00:05:00", Retry.fixed(3, "5m")),
    "pause_when_exhausted": ("Yes", True),
    "max_recoveries": ('"1"', 1),
    "keep_failures": ("none", None),
    "timeout": ("90", 90),
    "log_limits": ("'{\"lines\": 5}'", LogLimits(lines=5)),
    "limits": (
        '{"Mail": {"rate": "10/s"}, "pdf": 2, "c:*": {"limit": 1, "scope": "cluster"}}',
        {"Mail": GroupLimit(rate="10/s"), "pdf": 2, "c:*": GroupLimit(1, "cluster")},
    ),
    "queues": ("Default, mail", ["default", "mail"]),
    "timezone": ("Europe/Berlin", "Europe/Berlin"),
    "processes": ("off", False),
    "process_factory": ("none", None),
    "process_max_mb": ("Off", None),
    "misfire": ("FIRE-NOW", "fire_now"),
    "poll_interval": ("0.25", 0.25),
    "shutdown_timeout": ("1m 30s", 90),
}


def described(options):
    settings = make_settings(options)
    history = settings.history and vars(settings.history)
    return vars(settings) | {"history": history, "limits": settings.limits.as_dict()}


def read(settings):
    return described(lay_over({}, None, settings)[0])


@pytest.mark.parametrize("spell", [str, str.upper, "QUARTZITE_{}".format])
def test_text_gives_what_keywords_give(spell):
    wanted = described({name: value for name, (_, value) in SAMPLES.items()})
    assert read({spell(name): text for name, (text, _) in SAMPLES.items()}) == wanted
    assert read({spell(name): value for name, (_, value) in SAMPLES.items()}) == wanted


@pytest.mark.parametrize("name", sorted(SchedulerOptions.__annotations__.keys() - SAMPLES.keys()))
def test_every_other_setting_can_be_given_as_text(name):
    one = True if SchedulerOptions.__annotations__[name] is bool else 1
    assert read({name: "1"}) == described({name: one}) != described({})


def test_blanks_and_spaces_inside_a_value_change_nothing():
    assert read({"queues": "a,, ,B,"}) == described({"queues": ["a", "b", ""]})
    assert read({"queues": "a,, ,B,"})["queues"] == {"a", "b"}
    limits = '{"a": " 2 ", "b": {"limit": 1, "rate": "none"}}'
    assert read({"limits": limits}) == described({"limits": {"a": 2, "b": 1}})


def test_the_environment_outranks_keywords_and_its_other_variables_are_left(monkeypatch, caplog):
    for name, value in {
        "NAME": "laptop",
        "timeout": "x",
        "QUARTZITE_URL": "sqlite://",
        "QUARTZITE_SCHEDULER": "billing",
        "QUARTZITE_TIMEZONE": "",
        "QUARTZITE_NODE_ID": "one",
        "QUARTZITE_HISTORY": "off",
        "QUARTZITE_WROKERS": "2",
    }.items():
        monkeypatch.setenv(name, value)
    with Scheduler(name="app", timezone="Asia/Tokyo", settings=os.environ) as scheduler:
        assert (scheduler.name, scheduler.node_id) == ("billing", "one")
        assert (scheduler.timezone, scheduler.history.enabled) == ("Asia/Tokyo", False)
    assert [text for text in caplog.messages if "no setting" in text] == [
        "QUARTZITE_WROKERS is no setting, and is ignored. Did you mean 'workers'?"
    ]


def test_a_shared_mapping_need_hold_nothing_of_ours(monkeypatch, caplog):
    monkeypatch.setenv("NAME", "laptop")
    monkeypatch.setenv("timeout", "x")
    assert read(dict(os.environ)) == read(flask.Flask("shop").config) == described({})
    assert not caplog.messages
    mixed = {"DATABASE_URL": "sqlite://", "WORKERS": "2", "timeout": "5"}
    assert read(mixed) == described({"timeout": 5})
    assert caplog.messages == ["WORKERS is ignored. If it is ours, write QUARTZITE_WORKERS."]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"QUARTZITE_WORKERS": "0"}, "QUARTZITE_WORKERS is wrong. .* from 1 to 10,000"),
        ({"workers": "4.5"}, "whole number"),
        ({"wrokers": "4"}, "Did you mean 'workers'"),
        ({"WROKERS": "4"}, "Did you mean 'workers'"),
        ({"queues": "none"}, "all or nothing"),
        ({"queues": "a b"}, "Put commas between names"),
        ({"queues": " , "}, "Leave it out to serve all"),
        ({"queues": "[a, b]"}, "names with commas between them"),
        ({"limits": '{"mail": 1, "mail": 9}'}, "'mail' more than once"),
        ({"limits": '{"mail": "1/s"}'}, 'in JSON {"rate": "1/s"}'),
        ({"limits": '{"mail": {"limit": "1/s"}}'}, "For a rate"),
        ({"limits": '{"tenant:{tenant_id}": 2}'}, r"limit nothing.* write 'tenant:\*'"),
        ({"history": "7d"}, "true, false or JSON"),
        ({"workers": "4", "WORKERS": "5"}, "same setting"),
        ({"capture_logs": "maybe"}, "True or False"),
        ({"timeout": "soon"}, "timeout is wrong"),
        ({"retry": "3"}, "fixed;3;00:05:00"),
        ({"limits": "mail=3"}, "takes JSON"),
        ({"limits": "[1]"}, "limits is wrong"),
        ({"limits": '{"mail": {"rat": "1/s"}}'}, "Did you mean 'rate'"),
        ({"history": '{"record_arguments": "maybe"}'}, "true or false"),
        ({"history": '{"keep_by_result": 3}'}, "history is wrong"),
        ("workers=4", "takes a dict"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        Scheduler(settings=settings)
