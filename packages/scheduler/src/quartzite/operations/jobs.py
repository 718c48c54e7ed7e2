"""`scheduler.jobs`: listing, running, pausing and removing jobs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from quartzite.jobs.declarations import declared_keys
from quartzite.jobs.defaults import JobDefaults
from quartzite.jobs.entries import EnqueueRequest
from quartzite.jobs.options import Derived, inherited_options
from quartzite.jobs.parameters import Parameters, Signature
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import make_spec
from quartzite.model import job_data
from quartzite.model.errors import NotFoundError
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
from quartzite.operations.base import (
    GroupedOperations,
    Paging,
    check_list_size,
    in_batches,
    pause_matching,
    resume_matching,
    timed_pause,
)
from quartzite.operations.callers import awaitable
from quartzite.operations.cluster import manifests_of
from quartzite.rules import Once, literal_group
from quartzite.store.admin import clearing
from quartzite.store.admin.jobs import add_job, remove_job
from quartzite.store.db.rows import job_columns
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import browsing, listings
from quartzite.store.queue import firings, jobs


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
        key = self._resolver.key(job)
        # A job that is not durable is removed with its last trigger, which counts as success.
        had = in_batches(
            self._transactions, partial(clearing.some_triggers, equal=job_columns(key))
        )
        return self._transactions.write(lambda tx: remove_job(tx, key)) or bool(had)

    def remove_group(self, group: str) -> int:
        """Remove a job group's jobs and their triggers, and return how many jobs there were."""
        equal = {"job_group": self._group(group)}
        count = self._transactions.read(partial(clearing.count_jobs, equal=equal))
        in_batches(self._transactions, partial(clearing.some_triggers, equal=equal))
        in_batches(self._transactions, partial(clearing.some_jobs, equal=equal))
        return count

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
        definition, defaults = self._registry.by_key.get(key), self._resolver.defaults(key)
        usual: Mapping[str, Any] = {}
        if definition is not None:
            usual = definition.declared.get("arguments", {})
        elif (declared := self.declared_trigger(key)) is not None:
            usual = declared.arguments
            if not defaults.options:  # The row may be of a release that did not store them.
                defaults = JobDefaults(inherited_options(declared, Derived.MANUAL))
        arguments = usual if arguments is None else arguments
        return self._run(key, arguments, defaults.under({"data": data}, arguments))

    def run_like(
        self, trigger: TriggerInfo, arguments: Mapping[str, Any] | None = None
    ) -> Enqueued:
        """Run a trigger's job once, with its options and by default with its arguments."""
        options = inherited_options(trigger, Derived.MANUAL)
        by_group = self._components.settings.limit_trigger_groups and not trigger.execution_group
        if by_group and trigger.key.group != DEFAULT_GROUP:
            # The run is in another trigger group, and must still count against this one's limit.
            options["execution_group"] = literal_group(trigger.key.group)
        if arguments is None or arguments == trigger.arguments:
            return self._run(trigger.job, trigger.arguments, options)
        return self._run_with_others(trigger.job, arguments, options)

    def repeat(
        self, run: Run, arguments: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Enqueued:
        """Run a run's job once more, with the options that the history has kept of it."""
        if not options:
            return self.run_now(run.job, arguments)
        given = {**options, "execution_group": literal_group(options["execution_group"])}
        if not given.pop("own_group") and arguments != run.arguments:
            return self._run_with_others(run.job, arguments, given)
        defaults = self._resolver.defaults(run.job)
        return self._run(run.job, arguments, defaults.under(given, arguments))

    def _run_with_others(
        self, key: Key, arguments: Mapping[str, Any], options: dict[str, Any]
    ) -> Enqueued:
        defaults = self._resolver.defaults(key)
        if defaults.template:  # Other arguments may belong in another group.
            del options["execution_group"]
        return self._run(key, arguments, defaults.under(options, arguments))

    def _run(self, key: Key, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> Enqueued:
        spec = make_spec(Once(), options)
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
