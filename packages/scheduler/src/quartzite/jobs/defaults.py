"""A job's queue, priority, execution group, node and former names, as its row keeps them.

A process without the job's code starts it with the same options as one that has the code.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from quartzite.jobs.options import JobWideOptions
from quartzite.model.codes import DEFAULT_PRIORITY, DEFAULT_QUEUE
from quartzite.model.job_data import data_or_nothing, users_part
from quartzite.model.keys import Key
from quartzite.model.settings import check_queue
from quartzite.rules import ScheduleError, fill_group, group_fields

Placement = tuple[str, int, str | None, str | None]
"""A queue, a priority, an execution group and a preferred node, which is * if automatic."""

_FIELDS, _FORMER = "fields", "former"


def group_of_call(
    template: str, fields: Mapping[str, Any], data: Mapping[str, Any], arguments: Mapping[str, Any]
) -> str:
    """Fill a template from a call's arguments, then its trigger's data, then its job's fields."""
    return fill_group(template, {**fields, **data, **arguments})


@dataclass(frozen=True)
class JobDefaults:
    options: Mapping[str, Any] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)
    """What fills the execution group's template where a call leaves a parameter out."""
    former_keys: tuple[Key, ...] = ()

    @cached_property
    def placement(self) -> Placement:
        """That of a trigger which is given no options. The group may be a template."""
        queue, priority, group = map(self.options.get, ("queue", "priority", "execution_group"))
        priority = DEFAULT_PRIORITY if priority is None else priority
        return check_queue(queue or DEFAULT_QUEUE), priority, group, self.options.get("node")

    @cached_property
    def template_fields(self) -> tuple[str, ...]:
        template = self.options.get("execution_group")
        return () if template is None else group_fields(template)

    def own_options(
        self, placement: Placement, data: Mapping[str, Any], arguments: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The options that a call must be given, beside these, to have this placement and data.

        An execution group among them is a name, not a template. It is left out if the job's
        template gave it.
        """
        queue, priority, group, node = placement
        usual_queue, usual_priority, usual, usual_node = self.placement
        own: dict[str, Any] = {}
        if queue != usual_queue:
            own["queue"] = queue
        if priority != usual_priority:
            own["priority"] = priority
        if node != usual_node:
            own["node"] = node
        try:
            is_usual = group == (usual and group_of_call(usual, self.fields, data, arguments))
        except ScheduleError:  # This call does not fill the template.
            is_usual = False
        if not is_usual:
            own["execution_group"] = group
        if given := users_part(data):
            own["data"] = given
        return own


def encode_defaults(defaults: JobDefaults) -> str | None:
    document = {name: value for name, value in defaults.options.items() if value is not None}
    for name in defaults.template_fields:
        with suppress(ScheduleError):  # The parameter has no default that could name a group.
            text = fill_group(f"<{{{name}}}>", defaults.fields)[1:-1]
            document.setdefault(_FIELDS, {})[name] = text
    if defaults.former_keys:
        document[_FORMER] = defaults.former_keys
    return json.dumps(document, sort_keys=True, separators=(",", ":")) if document else None


def decode_defaults(stored: str | None) -> JobDefaults:
    """Options that only a later release knows are left out."""
    document = data_or_nothing(stored)
    options = {name: document[name] for name in JobWideOptions.__annotations__ if name in document}
    fields = document.get(_FIELDS)
    try:
        former = tuple(Key(*pair) for pair in document.get(_FORMER, ()))
    except TypeError:
        former = ()
    return JobDefaults(options, fields if isinstance(fields, dict) else {}, former)
