"""A call's arguments as the JSON of a request.

JSON would alter some values that a `Scheduler` refuses, such as a number for a dict's key, and the
server would convert others. So the scheduler's own checks run here first, with their own errors.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from quartzite.jobs.options import OPTIONS, option_columns
from quartzite.jobs.parameters import encode_arguments, plain_arguments
from quartzite.jobs.specs import (
    as_parent,
    check_schedule,
    is_several,
    make_spec,
    split_name,
    trigger_key,
)
from quartzite.model.codes import OnConflict
from quartzite.model.ids import is_chosen
from quartzite.model.job_data import check_data
from quartzite.model.keys import Key, check_option_names
from quartzite.model.records import Enqueued, Pause
from quartzite.operations.base import make_pause
from quartzite.operations.enqueueable import check_on_conflict
from quartzite.rules import Once, Schedule, check_group, placed, require_aware
from quartzite.wire.documents import camel, encode


def body(**members: Any) -> dict[str, Any]:
    if members.get("data") is not None:
        members["data"] = check_data(members["data"])
    return {
        camel(name): value if name in ("arguments", "data") else encode(value)
        for name, value in members.items()
    }


def checked_time(moment: datetime | None, what: str) -> datetime | None:
    return None if moment is None else require_aware(moment, what)


def checked_arguments(arguments: Mapping[str, Any] | None, job: str) -> Any:
    if arguments is None:
        return None
    return json.loads(encode_arguments(plain_arguments(arguments, job), job))


def pause_body(reason: str | None, by: str | None) -> dict[str, Any]:
    pause = make_pause(reason, by)
    return body(reason=pause.reason, requested_by=pause.by)


def details_body(details: Mapping[str, Any]) -> dict[str, Any]:
    """The server checks a misfire instruction and a template, which need the stored trigger."""
    check_option_names(details, OPTIONS)
    misfire = None if isinstance(details.get("misfire"), str) else details.get("misfire")
    option_columns({**details, "misfire": misfire, "execution_group": None}, Once())
    if not isinstance(template := details.get("execution_group"), str | None):
        check_group(template)
    return body(**details)


def _parent(given: Any) -> dict[str, Any] | Key:
    if not isinstance(parent := as_parent(given), Enqueued):
        return trigger_key(parent)
    known = {"fire_time": parent.fire_time, "discarded": parent.status == "discarded"}
    return body(**parent.key._asdict(), **known, id=parent.id)


def _one_of_many(given: Any) -> dict[str, Any] | Key | str:
    """An id is shorter, and there may be very many."""
    parent = as_parent(given)
    if not isinstance(parent, Enqueued):
        return _parent(parent)
    is_enough = parent.status != "discarded" or (parent.fire_time and not is_chosen(parent.key))
    return parent.id if is_enough else _parent(parent)


def trigger_body(
    job: Key,
    schedule: Schedule,
    *,
    name: str | tuple[str, str] | None = None,
    start: datetime | None = None,
    arguments: Mapping[str, Any] | None = None,
    on_conflict: OnConflict = "raise",
    **options: Any,
) -> dict[str, Any]:
    on_conflict = check_on_conflict(on_conflict, name, "name")
    placed(check_schedule(schedule), start)  # The server sees the start in UTC alone.
    if name is not None:
        name, given = split_name(name, options, "trigger name")
        options = dict(given)
    make_spec(schedule, options, name or "")
    if is_several(after := options.get("after")):
        options["after"] = [*map(_one_of_many, options["after"])]
    elif after is not None:
        options["after"] = _parent(after)
    if (when := options.get("when")) is not None:
        options["when"] = [when] if isinstance(when, str) else list(when)
    if isinstance(pause := options.get("paused"), str):
        options["paused"] = pause_body(pause, None)
    elif isinstance(pause, Pause):
        options["paused"] = pause_body(pause.reason, pause.by)
    else:
        options["paused"] = {} if pause else None
    return body(
        job=job,
        schedule=schedule,
        name=name,
        start=checked_time(start, "start="),
        arguments=checked_arguments(arguments, job.name),
        on_conflict=on_conflict,
        **options,
    )
