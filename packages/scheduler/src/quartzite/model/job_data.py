"""The `job_data` columns: a JSON object that Quartz.NET can read."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from quartzite.model.ids import read_id
from quartzite_core.errors import ConfigurationError

MAX_DATA_BYTES = 1024 * 1024

INPUT = "QRTZ_JOB_INPUT"
MANUAL = "QRTZ_MANUAL_TRIGGER"
SLOT = "QRTZ_BACKFILL_ORIG_FIRETIME_AS_STRING"
FIRST_SLOT = "QRTZ_BACKFILL_ORIGINAL_FIRE_TIME"
"""Where 0.1.0 writes and reads the slot. We write both, since its nodes may run a backfill."""
TRACE_KEYS = {"traceparent": "QRTZ_TRACEPARENT", "tracestate": "QRTZ_TRACESTATE"}
"""By W3C header."""
RECOVERED_NAME = "QRTZ_FAILED_JOB_ORIG_TRIGGER_NAME"
RECOVERED_GROUP = "QRTZ_FAILED_JOB_ORIG_TRIGGER_GROUP"
RECOVERED_FIRED = "QRTZ_FAILED_JOB_ORIG_TRIGGER_FIRETIME_AS_STRING"
RECOVERED_SCHEDULED = "QRTZ_FAILED_JOB_ORIG_TRIGGER_SCHEDULED_FIRETIME_AS_STRING"
RESULT = "QRTZ_PY_RESULT"
"""The job's id, under which its end is recorded. Claims and retried failures leave it alone."""

DECLARED = "QUARTZITE_DECLARED"
"""On a trigger that a decorator declares: a digest of the declaration."""
AWAITED = "QUARTZITE_AWAITED"
"""On a continuation's parent. Only parents look for continuations, as on nodes of 0.1.0."""
COUNTED = "counted"
"""The value of that mark on a fan-in's parent. Only those look for fan-ins."""
SUPERSEDED = "QUARTZITE_SUPERSEDED"
"""On a trigger that was replaced while it ran: the data of those firings, by id, for recovery."""
COLUMNS = "QUARTZITE_COLUMNS"
"""In such a firing's data: its trigger's options then, as JSON."""
KEPT = "QUARTZITE_KEPT"
"""In such a firing's data, if its job is to go on."""
STANDS_FOR = "QUARTZITE_STANDS_FOR"
"""On a job that has had to leave its key to a newcomer: that key, as JSON."""
DISPLACED = "QUARTZITE_DISPLACED"
"""On such a job: the id of the firing in which it first lost its key, which links its attempts."""
AFTER_RUN = "QUARTZITE_AFTER_RUN"
"""On a continuation of a kept job, whose key is a newcomer's: the id of that job's firing."""
RETRIED = "QUARTZITE_RETRIED"
"""On a trigger that fired a retry: the occurrence of each running one, in ticks, by firing id."""
RESUMED = "QUARTZITE_RESUMED"
"""On a trigger that was resumed although its group is paused."""
FOLLOWS = "QUARTZITE_FOLLOWS"
"""On a one-off: the triggers, as JSON, that stand for the same key and must end before it runs."""
RECOVERIES = "QUARTZITE_RECOVERIES"
"""On a rerun: how often the job has been cut off."""
CUT_OFF = "QUARTZITE_CUT_OFF"
"""On a rerun: the nodes of the firings that were cut off, by id, for a late result to find it."""
SUSPECT = "QUARTZITE_SUSPECT"
"""On a rerun: its `Suspicion`, which says how far it is kept apart from other jobs."""

_TYPE = "$type"
"""Json.NET's name for a value's class, which is not part of the value."""
_RESERVED = ("QRTZ_", "QUARTZITE_")
_IN_MOST = frozenset({INPUT, *TRACE_KEYS.values()})
"""Most triggers have no other keys, and this is the quickest way to tell."""
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class UnreadableRow(ValueError):
    """A stored row makes no sense. It is reported and kept."""


def encode_data(data: Mapping[str, Any]) -> bytes | None:
    # Another writer's text may hold half a surrogate pair; this gives back its JSON escape.
    return _encode(data).encode("utf-8", "backslashreplace") if data else None


def encode_with_input(data: Mapping[str, Any], arguments: str) -> bytes:
    """As `encode_data` with INPUT added, but several times faster for INPUT alone."""
    others = f"{_encode(data)[:-1]}," if data else "{"
    return f'{others}"{INPUT}":{_encode(arguments)}}}'.encode("utf-8", "backslashreplace")


def decode_data(stored: bytes | str | None) -> dict[str, Any]:
    try:
        data = json.loads(stored) if stored else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise UnreadableRow(f"its job data is not JSON ({type(error).__name__})") from error
    if not isinstance(data, dict):
        raise UnreadableRow("its job data is not a JSON object")
    return data


def data_or_nothing(stored: bytes | str | None) -> dict[str, Any]:
    try:
        return decode_data(stored)
    except UnreadableRow:
        return {}


def with_mark(stored: bytes | None, mark: str, value: str | None = None) -> bytes | None:
    """Stored data with one of our marks added. Data that cannot be read stays as it is."""
    try:
        data = decode_data(stored)
    except UnreadableRow:
        return stored
    return encode_data(data | {mark: value or data.get(mark, "true")})


def without_mark(stored: bytes | None, mark: str) -> bytes | None:
    if not has_mark(stored, mark):
        return stored
    return encode_data({key: value for key, value in decode_data(stored).items() if key != mark})


def _value_of(stored: bytes | None, mark: str) -> Any:
    if not stored or (isinstance(stored, bytes) and mark.encode() not in stored):
        return None
    return data_or_nothing(stored).get(mark)


def counted(stored: bytes | None) -> bytes | None:
    return with_mark(stored, AWAITED, COUNTED)


def is_counted(stored: bytes | None) -> bool:
    return bool(_value_of(stored, AWAITED) == COUNTED)


def with_mark_of(stored: bytes | None, mark: str, other: bytes | None) -> bytes | None:
    """Stored data with a mark as the other data has it, if it does."""
    value = _value_of(other, mark)
    return stored if value is None else with_mark(stored, mark, value)


def after_run(stored: bytes | None) -> str | None:
    id_ = _value_of(stored, AFTER_RUN)
    return id_ if isinstance(id_, str) else None


def result_id(stored: bytes | None) -> str | None:
    id_ = _value_of(stored, RESULT)
    return read_id(id_) if isinstance(id_, str) else None


def superseding(
    old: bytes | None,
    new: bytes | None,
    running: Collection[str],
    columns: Mapping[str, Any],
    *,
    kept: bool,
) -> bytes | None:
    """New data for a trigger, together with what its running firings were started with.

    Those that were not superseded before get the old trigger's `columns`, and go on if `kept`.
    """
    before = data_or_nothing(old)
    earlier = before.pop(SUPERSEDED, {})
    if not running:
        return new
    before.pop(KEPT, None)  # A node of 0.1.0 copies it to a recovery.
    before |= {COLUMNS: json.dumps(columns, default=str)} | ({KEPT: "true"} if kept else {})
    by_id = {id_: earlier.get(id_) or _encode({DISPLACED: id_} | before) for id_ in running}
    return encode_data(data_or_nothing(new) | {SUPERSEDED: by_id})


def superseded_ids(stored: bytes | None) -> dict[str, str | None]:
    """The firings that still ran when their trigger was replaced, and their jobs' own ids."""
    earlier = _value_of(stored, SUPERSEDED)
    runs = earlier.items() if isinstance(earlier, dict) else ()
    return {id_: result_id(str(text).encode("utf-8", "backslashreplace")) for id_, text in runs}


def has_mark(stored: bytes | None, mark: str) -> bool:
    if isinstance(stored, bytes) and mark.encode() not in stored:
        return False  # Searching is ten times as fast as parsing.
    return mark in data_or_nothing(stored)


def recoveries(stored: bytes | None) -> int:
    count = data_or_nothing(stored).get(RECOVERIES)
    return count if isinstance(count, int) else 0


def acquitted(stored: bytes | None) -> bytes | None:
    """For the retry of a run that ended without killing its process: recoveries count anew."""
    data = decode_data(stored)
    return encode_data({key: data[key] for key in data if key not in (RECOVERIES, SUSPECT)})


def without_history(data: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what says how the trigger has fared: our own marks, and those of a recovery."""
    earlier = ("QUARTZITE_", "QRTZ_FAILED_JOB_")
    return {key: value for key, value in data.items() if not key.startswith(earlier)}


def decode_arguments(data: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return decode_data(data.get(INPUT))
    except UnreadableRow as error:
        raise UnreadableRow(f"its {INPUT} is not a JSON object") from error


def has_users_part(data: Mapping[str, Any]) -> bool:
    return not _IN_MOST.issuperset(data) and bool(users_part(data))


def users_part(data: Mapping[str, Any]) -> dict[str, Any]:
    return without_types({key: data[key] for key in data if not key.startswith(_RESERVED)})


def without_types(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _without_type(value) for key, value in data.items() if key != _TYPE}


def _without_type(value: Any) -> Any:
    if not isinstance(value, dict) or _TYPE not in value:
        return value
    return value.get("$values", {key: item for key, item in value.items() if key != _TYPE})


def call_part(data: Mapping[str, Any]) -> dict[str, Any]:
    """What a job is called with: the user's data and the arguments."""
    return users_part(data) | {INPUT: data.get(INPUT)}


def reserved_part(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key.startswith(_RESERVED)}


def check_data(data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy of a user's job data, or say why it cannot be stored."""
    if data is None:
        return {}
    if not isinstance(data, Mapping):
        raise ConfigurationError(f"Job data must be a dict, not {type(data).__name__}.")
    for key, value in data.items():
        if not isinstance(key, str) or key.startswith(_RESERVED):
            raise ConfigurationError(
                f"Job data cannot have the key {key!r}. Keys are text, and those that start with "
                "QRTZ_ or QUARTZITE_ are reserved."
            )
        if key == _TYPE or (isinstance(value, dict) and _TYPE in value):
            raise ConfigurationError(
                'Job data cannot have the key "$type", which Quartz.NET reads as the name of a '
                "class. Rename it, or pass the value as an argument."
            )
        if not (value is None or isinstance(value, str | int | float) or _is_text_map(value)):
            raise ConfigurationError(
                f"Job data {key!r} is a {type(value).__name__}, which Quartz.NET cannot read. Use "
                "text, a number, a boolean, None or a dict of text, or pass it as an argument."
            )
    try:
        size = len(_encode(dict(data)).encode())
    except ValueError as error:
        raise ConfigurationError(f"Job data is not JSON: {error}.") from error
    if size > MAX_DATA_BYTES:
        raise ConfigurationError(
            f"Job data takes {size:,} bytes, and the limit is {MAX_DATA_BYTES:,}. Store it "
            "elsewhere and keep its id here."
        )
    return dict(data)


def _is_text_map(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(key, str) and isinstance(item, str) for key, item in value.items()
    )
