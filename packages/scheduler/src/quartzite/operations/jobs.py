"""`scheduler.jobs`: listing, running, pausing and removing jobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Unpack

from quartzite.jobs.declarations import declared_keys
from quartzite.jobs.defaults import JobDefaults
from quartzite.jobs.entries import EnqueueRequest
from quartzite.jobs.options import Derived, inherited_options
from quartzite.jobs.parameters import Parameters, Signature
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import make_spec
from quartzite.model import job_data
from quartzite.model.errors import ConflictError, NotFoundError
from quartzite.model.keys import (
    DEFAULT_GROUP,
    JOB_GROUP,
    Key,
    check_description,
    check_flag,
    check_key,
    new_name,
    suggest,
)
from quartzite.model.records import Enqueued, JobInfo, Page, ParameterInfo, Run, TriggerInfo
from quartzite.operations.base import GroupedOperations, Paging, check_list_size, timed_pause
from quartzite.operations.batching import pause_matching, remove_jobs, resume_matching
from quartzite.operations.callers import awaitable
from quartzite.operations.cluster import limits_trigger_groups, manifests_of
from quartzite.rules import Once
from quartzite.store.admin.jobs import add_job
from quartzite.store.db.rows import job_columns
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import browsing, listings
from quartzite.store.queue import firings, jobs
from quartzite.store.queue.repeats import noted_options


class Jobs(GroupedOperations):
    _kind = "job"

    def list(
        self, *, group: str | None = None, name: str | None = None, **paging: Unpack[Paging]
    ) -> Page[JobInfo]:
        """List jobs in order of job group and name. `name` matches any part of a name."""
        search = self._search(paging, name, job_group=group)
        return self._transactions.read(lambda tx: listings.jobs(tx, search, self._registry.by_code))

    def browse(
        self,
        *,
        group: str | None = None,
        name: str | None = None,
        skip: int = 0,
        take: int = 50,
        after: str | None = None,
    ) -> Page[JobInfo]:
        """Like `list`, but scan a bounded number of rows. See `Page.partial`."""
        search = self._search({"skip": skip, "take": take, "after": after}, name, job_group=group)
        known = self._registry.by_code
        return self._transactions.read(lambda tx: browsing.jobs(tx, search, known), by_index=True)

    def resolve(self, jobs: Iterable[JobRef], *, must_exist: bool = False) -> Sequence[Key]:
        """Return the key that each reference, such as a bare name, stands for.

        With `must_exist`, a job that is neither registered nor stored raises `NotFoundError`.
        """
        keys = self._resolver.keys(check_list_size(jobs))
        unregistered = [key for key in keys if key not in self._registry.by_key]
        if must_exist and unregistered:
            stored = {job.key for job in self.get_many(unregistered)}
            if missing := [key for key in unregistered if key not in stored]:
                raise self._unknown(missing[0])
        return keys

    def get_many(self, jobs: Iterable[JobRef]) -> Sequence[JobInfo]:
        """Return those of the jobs that are stored."""
        keys, known = self._resolver.keys(check_list_size(jobs)), self._registry.by_code
        return self._transactions.read(lambda tx: listings.jobs_by_key(tx, keys, known))

    def sample_triggers(self, jobs: Iterable[JobRef]) -> Mapping[Key, Sequence[TriggerInfo]]:
        """Return each job's declared trigger and up to six of its other triggers."""
        keys = self._resolver.keys(check_list_size(jobs))

        def work(tx: Transaction) -> Sequence[TriggerInfo]:
            declared = (each for key in keys for each in declared_keys(key))
            wanted = [*declared, *browsing.some_triggers_of(tx, keys, 6)]
            return listings.triggers_by_key(tx, wanted, self._components.settings)

        found = self._transactions.read(work, by_index=True)
        return {key: [trigger for trigger in found if trigger.job == key] for key in keys}

    def declared_trigger(self, job: JobRef) -> TriggerInfo | None:
        """Return the stored trigger that the job's decorator declares, or the first of several."""
        key, settings = self._resolver.key(job), self._components.settings
        wanted = declared_keys(key)
        found = self._transactions.read(lambda tx: listings.triggers_by_key(tx, wanted, settings))
        return next((each for each in found if each.declared and each.job == key), None)

    def parameters(self, job: JobRef) -> Sequence[ParameterInfo] | None:
        """Return the job's parameters, from its code or else from a node that has the code."""
        found = self._parameters_or_signature(job)
        if isinstance(found, Signature):
            return [ParameterInfo(name, name in found.needs) for name in sorted(found.takes)]
        return None if found is None else found.describe()

    def takes_no_arguments(self, job: JobRef) -> bool:
        """False too if neither this process nor a node has the job's code."""
        found = self._parameters_or_signature(job)
        signature = found.signature if isinstance(found, Parameters) else found
        return signature is not None and not (signature.takes or signature.takes_any)

    def _parameters_or_signature(self, job: JobRef) -> Parameters | Signature | None:
        if (stored := self.get(job)) is None:
            definition = self._registry.by_key.get(self._resolver.key(job))
            return None if definition is None else definition.parameters
        if (definition := self._registry.by_code.get(stored.code)) is not None:
            return definition.parameters
        manifests = filter(None, manifests_of(self._transactions).values())
        return next(
            (each[stored.code].signature for each in manifests if stored.code in each), None
        )

    def get(self, job: JobRef) -> JobInfo | None:
        search = self._search({}, job=job)
        found = self._transactions.read(
            lambda tx: listings.jobs(tx, search, self._registry.by_code)
        )
        return next(iter(found), None)

    def add(
        self,
        code: JobRef,
        name: str,
        *,
        group: str = JOB_GROUP,
        data: Mapping[str, Any] | None = None,
        description: str | None = None,
        durable: bool = True,
        replace: bool = False,
    ) -> Key:
        """Store a registered or stored job's code under another key, with data of its own.

        A job that is not durable is removed with its last trigger.
        """
        check_flag(durable=durable, replace=replace)
        source, key = self._resolver.key(code), check_key(name, group, "job")
        definition = self._registry.by_key.get(source)
        if definition is not None:
            model = jobs.job_row(definition)
        elif (stored := self._transactions.read(partial(jobs.find_job, key=source))) is not None:
            model = {name.lower(): value for name, value in stored._asdict().items()}
            del model["sched_name"]
        else:
            raise self._unknown(source)
        inherited = job_data.data_or_nothing(model["job_data"])
        row = model | {
            **job_columns(key),
            "description": check_description(description),
            "is_durable": durable,
            "job_data": job_data.encode_data(inherited | job_data.check_data(data)),
        }
        self._transactions.write(lambda tx: add_job(tx, row, replace=replace))
        return key

    def remove(self, job: JobRef) -> bool:
        """Remove a job and its triggers. A registered one is stored again when next needed."""
        return bool(remove_jobs(self._transactions, job_columns(self._resolver.key(job))))

    def remove_group(self, group: str) -> int:
        """Remove a job group's jobs and their triggers, and return how many jobs there were."""
        return remove_jobs(self._transactions, {"job_group": self._group(group)})

    def run_now(
        self,
        job: JobRef,
        arguments: Mapping[str, Any] | None = None,
        *,
        data: Mapping[str, Any] | None = None,
    ) -> Enqueued:
        """Run a job once, beside its schedule; by default with its declared arguments.

        A process without the code takes those from the job's declared trigger.
        """
        key = self._resolver.key(job)
        definition = self._registry.by_key.get(key)
        declared = cache(partial(self.declared_trigger, key))
        if arguments is None and definition is not None:
            arguments = definition.declared.get("arguments", {})
        elif arguments is None:
            arguments = trigger.arguments if (trigger := declared()) else {}
        defaults, group = self._defaults(key, declared), DEFAULT_GROUP
        # The trigger group may stand in for an execution group. The code cannot tell which it is,
        # since a node's configuration can give the job a schedule or take it away.
        if not defaults.options.get("execution_group") and (trigger := declared()):
            group = trigger.key.group
        return self._run(key, arguments, defaults, {"data": data}, group)

    def run_like(
        self, trigger: TriggerInfo, arguments: Mapping[str, Any] | None = None
    ) -> Enqueued:
        """Run a trigger's job once, with its options and by default with its arguments.

        If the job's template gave the trigger its execution group, the arguments fill that anew.
        """
        defaults = self._resolver.defaults(trigger.job)
        options = inherited_options(trigger, Derived.MANUAL)
        placement = trigger.queue, trigger.priority, trigger.execution_group, options["node"]
        del options["execution_group"]
        options = defaults.own_options(placement, trigger.data, trigger.arguments) | options
        arguments = trigger.arguments if arguments is None else arguments
        return self._run(trigger.job, arguments, defaults, options, trigger.key.group)

    def repeat(
        self, run: Run, arguments: Mapping[str, Any], *, data: Mapping[str, Any] | None = None
    ) -> Enqueued:
        """Run a run's job once more, with any options of its own, and its data unless given."""
        own = self._transactions.read(partial(noted_options, run_id=run.id))
        if data is not None:
            own["data"] = data
        elif own.get("data", {}) is None:
            raise ConflictError(
                "This run's trigger had data that was not recorded, so a repeat would differ. "
                "Start the job anew with that data. History(record_arguments=True) records up to "
                "16 KB of it."
            )
        defaults = self._defaults(run.job, lambda: None if own else self.declared_trigger(run.job))
        return self._run(run.job, arguments, defaults, {"data": None, **own}, run.trigger.group)

    def _defaults(self, key: Key, declared: Callable[[], TriggerInfo | None]) -> JobDefaults:
        """A row of a release that stored no options has them only on its declared trigger."""
        defaults = self._resolver.defaults(key)
        if defaults.options or key in self._registry.by_key or not (trigger := declared()):
            return defaults
        return JobDefaults(inherited_options(trigger, Derived.MANUAL))

    def _run(
        self,
        key: Key,
        arguments: Mapping[str, Any],
        defaults: JobDefaults,
        own: Mapping[str, Any],
        trigger_group: str,
    ) -> Enqueued:
        """Store a manual run in the default trigger group, under the limit of the one it is for.

        An execution group in `own` was stored before. It is taken as it is, since it may be the
        name of a trigger group, which follows other rules.
        """
        group = own.get("execution_group")
        if "execution_group" in own:
            own = {**own, "execution_group": None}
        spec = make_spec(Once(), own, defaults=defaults)
        has_group = group or spec.group_template
        if (
            not has_group
            and trigger_group != spec.group
            and limits_trigger_groups(self._components)
        ):
            group = trigger_group
        spec = replace(spec, columns={**spec.columns, "execution_group": group})
        request = EnqueueRequest(key, spec, f"MT_{new_name()}")
        return self._components.enqueuer.enqueue(
            request, [((), arguments)], marks={job_data.MANUAL: "true"}
        )[0]

    def pause(self, job: JobRef, reason: str | None = None, *, by: str | None = None) -> int:
        """Pause the job's current triggers. To pause later ones too, pause its job group."""
        pause = timed_pause(self._transactions, reason, by)
        return pause_matching(
            self._transactions, pause, of_group=False, **self._columns_of_known(job)
        )

    def resume(self, job: JobRef) -> int:
        return resume_matching(self._transactions, **self._columns_of_known(job))

    def interrupt(self, job: JobRef) -> int:
        """Ask the job's running firings to stop, on every node, and return how many there are."""
        columns = job_columns(key := self._resolver.key(job))
        ids = self._transactions.write(lambda tx: firings.request_interrupt(tx, **columns))
        self._components.interrupt_here(ids)
        if not ids:  # A firing can outlive its job's row, so the job is checked only now.
            self.resolve([key], must_exist=True)
        return len(ids)

    def _columns_of_known(self, job: JobRef) -> dict[str, str]:
        """A mistyped name must not look like a job that has nothing to change."""
        return job_columns(self.resolve([job], must_exist=True)[0])

    def _unknown(self, key: Key) -> NotFoundError:
        known = {each.name for each in self._registry.by_key}
        hint = suggest(key.name, known) if known else "Check its name and group."
        return NotFoundError(f"No job {key} is registered or stored. {hint}")

    aget = awaitable(get)
    alist = awaitable(list)
    aadd = awaitable(add)
    aremove = awaitable(remove)
    aremove_group = awaitable(remove_group)
    arun_now = awaitable(run_now)
    apause = awaitable(pause)
    aresume = awaitable(resume)
    ainterrupt = awaitable(interrupt)
