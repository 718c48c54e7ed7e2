"""What a caller asks of a trigger, checked and put in the terms of its columns."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from quartzite.jobs.defaults import JobDefaults
from quartzite.jobs.options import OPTIONS, TriggerDetails, check_together, option_columns
from quartzite.model import codes
from quartzite.model.ids import key_id, key_in, read_id
from quartzite.model.job_data import check_data
from quartzite.model.keys import (
    DEFAULT_GROUP,
    FAN_IN_GROUP,
    Key,
    check_key,
    check_name,
    check_option_names,
    choose,
)
from quartzite.model.records import Enqueued, JobResult, Pause, TriggerInfo, receipt
from quartzite.model.settings import Settings
from quartzite.rules import (
    Once,
    Schedule,
    group_fields,
    require_aware,
)
from quartzite.rules.errors import shown
from quartzite_core.errors import ConfigurationError

TriggerRef = str | tuple[str, str] | Enqueued | TriggerInfo
"""A name in the default group, a (name, group) pair, or something that an operation returned."""


class TriggerOptions(TriggerDetails, total=False):
    """The table of options, and what can only be given when a trigger is stored."""

    group: str
    end: datetime | None
    after: TriggerRef | JobResult | Collection[TriggerRef | JobResult] | None
    when: codes.When | Collection[codes.When]
    paused: bool | str | Pause


TRIGGER_OPTIONS = tuple(TriggerOptions.__annotations__)
_UNSET = option_columns(dict.fromkeys(OPTIONS), Once())
"""The columns of options that are left out. Only the misfire's depends on the schedule."""
_NO_DEFAULTS = JobDefaults()

MAX_PARENTS = 100_000
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


class Parent(NamedTuple):
    id: str
    is_receipt: bool
    """It may have ended. One that is given by its key must be stored."""
    discarded: Enqueued | None = None
    """Its receipt, if that says that it will not run."""


@dataclass(frozen=True)
class TriggerSpec:
    schedule: Schedule
    group: str
    end: datetime | None
    columns: Mapping[str, Any]
    data: Mapping[str, Any] = field(default_factory=dict)
    group_template: str | None = None
    """Without one, the execution group is the one in `columns`."""
    template_defaults: Mapping[str, Any] = field(default_factory=dict)
    """They stand in for the parameters' defaults in a process without the job's code."""
    pause: Pause | None = None
    parent_due: datetime | None = None
    """When the parent was due, if known. A run since then settles a continuation that is late."""
    parent_id: str | None = None
    parent_dropped: bool = False
    parents: frozenset[Parent] | None = None
    """Those of a fan-in, until that is stored and the columns name it."""


def is_several(given: object) -> bool:
    """A receipt and a (name, group) pair are tuples too. Two ids are no such pair."""
    if isinstance(given, tuple) and len(given) == 2 and all(isinstance(x, str) for x in given):
        return not isinstance(given, Key) and all(map(read_id, given))
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | Enqueued)


def as_parent(given: Any) -> Any:
    """An id or a result stands for its job's receipt, which may have been due at any time."""
    text = given.id if isinstance(given, JobResult) else given
    id_ = read_id(text) if isinstance(text, str) else None
    return given if id_ is None else receipt(key_in(id_), "created", _LONG_AGO, id_)


def _parents(after: Any) -> frozenset[Parent]:
    if not isinstance(after, Collection) or isinstance(after, Mapping):
        raise ConfigurationError(f"after= takes a list, not a {type(after).__name__}. Use list().")
    if len(after) > MAX_PARENTS:
        raise ConfigurationError(
            f"after= has {len(after):,} parents, and the limit is {MAX_PARENTS:,}. Give each part "
            "of them a step of its own, and wait for those."
        )
    return frozenset(
        Parent(each.id, True, each if each.status == "discarded" else None)
        if isinstance(each, Enqueued)
        else Parent(key_id(trigger_key(each)), False)
        for each in map(as_parent, after)
    )


def is_dropped(parent: Enqueued) -> bool:
    """It was discarded without being stored, so its key can only be another job's."""
    return parent.status == "discarded" and not parent.fire_time


def trigger_key(trigger: TriggerRef) -> Key:
    if isinstance(trigger, Enqueued | TriggerInfo):
        return trigger.key
    if isinstance(trigger, str):
        return check_key(trigger, DEFAULT_GROUP, "trigger")
    if isinstance(trigger, tuple) and len(trigger) == 2:
        return check_key(*trigger, "trigger")
    raise ConfigurationError(
        f"{shown(trigger)} does not name a trigger. Give its name, a (name, group) pair, or what "
        "enqueue or schedule returned. A call that takes several needs a list."
    )


def split_name(
    name: str | tuple[str, str], options: Mapping[str, Any], what: str
) -> tuple[str, Mapping[str, Any]]:
    """Read a new trigger's name, which may be a whole key. Its group goes into the options.

    Of printed keys, only the default group's are recognised, since "mail.7" is a likely name.
    """
    group = options.get("group")
    if isinstance(name, tuple) and len(name) == 2:
        if group not in (None, name[1]):
            raise ConfigurationError(
                f"The {what} is in the group {name[1]!r}, but group= is {group!r}. Keep one."
            )
        return check_name(name[0], what), {**options, "group": name[1]}
    if isinstance(name, str) and group is None:
        name = name.removeprefix(f"{DEFAULT_GROUP}.") or name
    return check_name(name, what), options


def check_schedule(schedule: Schedule) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise ConfigurationError(
            f"{schedule!r} is not a schedule. Use one such as Cron('0 3 * * *') or Every('5m')."
        )
    return schedule


def make_spec(
    schedule: Schedule,
    options: Mapping[str, Any],
    name: str = "",
    settings: Settings | None = None,
    defaults: JobDefaults = _NO_DEFAULTS,
) -> TriggerSpec:
    """`name` is what a cron expression's H is worked out from.

    Options that are left out come from the job's `defaults`, and then from `settings`.
    """
    options = {**defaults.options, **options}
    check_option_names(options, TRIGGER_OPTIONS)
    check_schedule(schedule)
    group = check_key("-", options.get("group", DEFAULT_GROUP), "trigger").group
    if "{" in group and re.search(r"\{\w+\}", group):
        raise ConfigurationError(
            f"group={group!r} looks like a template, but group= is part of the trigger's key. To "
            "limit how many run at once, use execution_group=."
        )
    template = options.get("execution_group")
    if template is not None:
        group_fields(template)
    details = {"misfire": None, **options, "execution_group": None}
    after = as_parent(options.get("after"))
    end, pause = options.get("end"), _pause(options.get("paused"))
    if after is not None and pause is not None:
        raise ConfigurationError(
            "A continuation cannot be stored paused. Pause its parent instead."
        )
    parents = _parents(after) if is_several(after) else None
    resolved = schedule.resolved(name, group)
    if settings and details["misfire"] is None:
        details["misfire"] = settings.default_misfire(resolved)
    columns = _UNSET | option_columns(details, schedule)
    check_together(columns, schedule)
    parent = after if isinstance(after, Enqueued) else None
    return TriggerSpec(
        schedule=resolved,
        group=group,
        end=None if end is None else require_aware(end, "end="),
        columns=columns | _continuation(after, options.get("when")),
        data=check_data(options.get("data")),
        group_template=template,
        template_defaults=defaults.fields,
        pause=pause,
        parent_due=parent.fire_time if parent else None,
        parent_id=parent.id if parent else None,
        parent_dropped=parent is not None and is_dropped(parent),
        parents=parents,
    )


def _pause(paused: bool | str | Pause | None) -> Pause | None:
    if isinstance(paused, Pause):
        return Pause(paused.reason, paused.by)
    if isinstance(paused, str):
        return Pause(paused)
    return Pause() if paused else None


def _continuation(after: Any, when: Any) -> dict[str, Any]:
    name = group = condition = None
    if after is not None:
        name, group = ("-", FAN_IN_GROUP) if is_several(after) else trigger_key(after)
        condition = 0
        when = "success" if when is None else when
        for word in when if isinstance(when, list | tuple | set | frozenset) else [when]:
            condition |= codes.CONDITIONS[choose(word, codes.CONDITIONS, "value of when=")]
        if not condition:
            raise ConfigurationError("when= is empty, so the job would never run. Name an outcome.")
        condition |= codes.OF_MANY if is_several(after) else 0
    elif when is not None:
        raise ConfigurationError("when= needs after=, the trigger whose outcome it is about.")
    return {
        "continues_trigger_name": name,
        "continues_trigger_group": group,
        "continuation_condition": condition,
    }
