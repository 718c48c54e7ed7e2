"""A job's code and settings, as this process knows them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from quartzite.jobs import callables
from quartzite.jobs.codecs import Codec, return_codec
from quartzite.jobs.defaults import JobDefaults
from quartzite.jobs.parameters import Parameters
from quartzite.jobs.providers import Provider, Providers
from quartzite.model.keys import JOB_GROUP, Key
from quartzite.rules import Retry, Schedule

#: It ends the class name of every job of ours, where .NET's has an assembly.
CLASS_SUFFIX = ", Python"


def class_name_of(job: Key) -> str:
    """What rows call a job's code: shaped like a .NET type name, and never imported."""
    return f"{job.name if job.group == JOB_GROUP else job}{CLASS_SUFFIX}"


@dataclass(eq=False)
class JobDefinition:
    key: Key
    function: Callable[..., Any]
    providers: Providers
    former_keys: tuple[Key, ...] = ()
    description: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    concurrent: bool = True
    recover: bool = True
    save_data: bool = False
    keep_result: bool = False
    run_at_start: bool = False
    process: bool = False
    # None in these four defers to the scheduler.
    retry: Retry | None = None
    pause_when_exhausted: bool | None = None
    timeout: timedelta | None = None
    capture_logs: bool | None = None
    schedules: tuple[Schedule, ...] = ()
    timezone: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Options that every trigger of the job starts from."""
    declared: Mapping[str, Any] = field(default_factory=dict)
    """Options of the declared triggers alone."""
    parameters: Parameters = field(init=False)

    def __post_init__(self) -> None:
        self.rewire()

    @cached_property
    def class_name(self) -> str:
        return class_name_of(self.key)

    @cached_property
    def is_async(self) -> bool:
        return callables.is_async(self.function)

    @cached_property
    def on_loop(self) -> bool:
        """Its worker is a task. Any other is a thread, also one that waits for a child process."""
        return self.is_async and not self.process

    @cached_property
    def trigger_defaults(self) -> JobDefaults:
        return JobDefaults(self.defaults, self.parameters.defaults, self.former_keys)

    @cached_property
    def returns(self) -> Codec:
        return return_codec(self.function)

    @cached_property
    def services(self) -> list[Provider]:
        return self.providers.plan(self.parameters, is_async=self.is_async)

    def check_services(self) -> None:
        self.services = self.providers.plan(self.parameters, is_async=self.is_async)

    def rewire(self) -> None:
        """Read the signature. This is repeated whenever a provider is added."""
        self.parameters = Parameters(self.function, self.key.name, self.providers.types)
        vars(self).pop("services", None)
        vars(self).pop("trigger_defaults", None)

    def supply(self, services: Mapping[Any, Any]) -> dict[str, Any]:
        return {name: services[kind] for name, kind in self.parameters.supplied.items()}
