"""What a call such as `enqueue` asks for, with its arguments checked and encoded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from quartzite.jobs.defaults import group_of_call
from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.parameters import encode_arguments, plain_arguments
from quartzite.jobs.specs import TriggerSpec
from quartzite.model import job_data
from quartzite.model.clock import instant
from quartzite.model.codes import OnConflict
from quartzite.model.ids import new_id
from quartzite.model.keys import Key, new_name
from quartzite.rules import Once
from quartzite_core.errors import ConfigurationError


@dataclass(frozen=True, eq=False)
class EnqueueRequest:
    """What all the triggers of one call have in common."""

    job: Key
    spec: TriggerSpec
    name: str | None = None
    start: datetime | None = None
    delay: timedelta | None = None
    on_conflict: OnConflict = "raise"
    generated_name: str | None = None
    """Without a `name`: one that was made beforehand, since an H in a cron depends on it."""

    def starts(self, now: int) -> datetime | None:
        try:
            return self.start if self.delay is None else instant(now) + self.delay
        except OverflowError:
            raise ConfigurationError("delay= reaches past the year 9999. Shorten it.") from None


class TriggerEntry(NamedTuple):
    """What differs between the triggers of one call."""

    name: str
    data: bytes | None
    execution_group: str | None


Call = tuple[Sequence[Any], Mapping[str, Any]]


def make_entries(
    definition: JobDefinition | None,
    request: EnqueueRequest,
    calls: Sequence[Call],
    marks: Mapping[str, str],
) -> Iterator[TriggerEntry]:
    """Check and encode each call."""
    job, spec = request.job, request.spec
    has_id = definition is not None and definition.keep_result and isinstance(spec.schedule, Once)
    if len(calls) == 1:
        name = request.name or request.generated_name or new_name()
        own = _with_id(marks, name, spec) if has_id else marks
        yield make_entry(definition, job, spec, name, calls[0], own)
        return
    if request.name is not None and calls:
        raise ConfigurationError(
            "key= names one job, so enqueue_many cannot take it. Enqueue them one by one."
        )
    stem, width = new_name(), len(f"{len(calls):x}")
    for index, call in enumerate(calls):
        name = f"{stem}{index:0{width}x}"
        own = _with_id(marks, name, spec) if has_id else marks
        try:
            yield make_entry(definition, job, spec, name, call, own)
        except ConfigurationError as error:
            raise type(error)(f"Item {index}: {error} Nothing was enqueued.") from error


def _with_id(marks: Mapping[str, str], name: str, spec: TriggerSpec) -> Mapping[str, str]:
    return {**marks, job_data.RESULT: new_id(Key(name, spec.group))}


def make_entry(
    definition: JobDefinition | None,
    job: Key,
    spec: TriggerSpec,
    name: str,
    call: Call,
    marks: Mapping[str, str],
) -> TriggerEntry:
    values, arguments = call
    if definition is None:
        arguments = plain_arguments(arguments, job.name)
    else:
        parameters = definition.parameters
        arguments = parameters.codecs.encode(parameters.bind(values, arguments))
    data = {**spec.data, **marks}
    if arguments:
        stored: bytes | None = job_data.encode_with_input(
            data, encode_arguments(arguments, job.name)
        )
    else:
        stored = job_data.encode_data(data)
    if spec.group_template is None:
        return TriggerEntry(name, stored, spec.columns["execution_group"])
    fields = definition.parameters.defaults if definition else spec.template_defaults
    group = group_of_call(spec.group_template, fields, spec.data, arguments)
    return TriggerEntry(name, stored, group)
