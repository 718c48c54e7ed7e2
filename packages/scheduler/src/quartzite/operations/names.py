"""Finding the key that a bare name stands for."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from quartzite.jobs.defaults import JobDefaults, decode_defaults
from quartzite.jobs.registry import JobRef, Registry
from quartzite.jobs.specs import TriggerRef, trigger_key
from quartzite.model.keys import DEFAULT_GROUP, JOB_GROUP, MAX_NAME, Key, keys_printed_as
from quartzite.operations.callers import Caller, connection_of
from quartzite.store.db.manager import Returned, TransactionManager, Work
from quartzite.store.db.transaction import Transaction
from quartzite.store.queries import listings
from quartzite.store.queue.jobs import find_job
from quartzite.store.queue.pauses import GroupOf
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.iterables import group_by

_MAX_GROUPS_SHOWN = 10


def only_key(keys: Collection[Key], kind: GroupOf, remedy: str) -> Key | None:
    """Of the keys that share a name, return the only one. Several are an error."""
    if len(keys) > 1:
        [name], groups = {key.name for key in keys}, sorted(key.group for key in keys)
        shown = ", ".join(groups[:_MAX_GROUPS_SHOWN] + ["..."] * (len(groups) > _MAX_GROUPS_SHOWN))
        raise ConfigurationError(f"{name!r} is in several {kind} groups: {shown}. {remedy}")
    return next(iter(keys), None)


def resolve_triggers(
    triggers: Iterable[TriggerRef], existing: Callable[[list[Key]], Iterable[Key]]
) -> list[Key]:
    """Text with a dot is a name in the default group, or a key as `str` prints it.

    `existing` says which of some keys there are. It is asked only about such text.
    """
    readings = [_readings(trigger) for trigger in triggers]
    unsure = [key for keys in readings if len(keys) > 1 for key in keys]
    known = set(existing(unsure)) if unsure else set()
    resolved = []
    for keys in readings:
        if len(found := [key for key in keys if key in known]) > 1:
            raise ConfigurationError(
                f"The text may mean {tuple(found[0])} or {tuple(found[1])}, which are both "
                "triggers. Give a (name, group) pair."
            )
        resolved.append((found or keys)[0])
    return resolved


def _readings(trigger: TriggerRef) -> list[Key]:
    """The first is what a message shows if there is no such trigger."""
    if not isinstance(trigger, str) or not (printed := keys_printed_as(trigger)):
        return [trigger_key(trigger)]
    keys = [trigger_key(key) for key in printed]
    if len(trigger) <= MAX_NAME:
        keys.insert(keys[0].group == DEFAULT_GROUP, trigger_key(trigger))
    return keys


def resolve_filter(trigger: TriggerRef, has_rows: Callable[[Key], object]) -> Key:
    """The same for a listing of rows that outlive their trigger."""
    return resolve_triggers([trigger], lambda keys: filter(has_rows, keys))[0]


class JobResolver:
    """Turns any reference to a job into its key, with or without the job's code.

    A bare name stands for the job that this process has registered under it. Failing that, it
    stands for the stored job in the default job group, and then for the only job of that name in
    any job group. A name that matches nothing gets the default job group, and each operation says
    what a missing job means.
    """

    def __init__(self, transactions: TransactionManager, registry: Registry) -> None:
        self._transactions, self._registry = transactions, registry

    def key(self, job: JobRef, caller: Caller | None = None) -> Key:
        return self.keys([job], caller)[0]

    def keys(self, jobs: Iterable[JobRef], caller: Caller | None = None) -> list[Key]:
        """With `caller`, any lookup runs in its transaction, which may hold a write lock."""
        jobs = list(jobs)
        keys = [self._registry.key(job) for job in jobs]
        unknown = {
            job
            for job, key in zip(jobs, keys, strict=True)
            if isinstance(job, str) and key not in self._registry.by_key
        }
        if not unknown:
            return keys
        found = self._look_up(partial(self._outside_default_group, names=unknown), caller)
        remedy = "Give a (name, group) pair."
        return [
            (isinstance(job, str) and only_key(found.get(job, ()), "job", remedy)) or key
            for job, key in zip(jobs, keys, strict=True)
        ]

    def defaults(self, job: Key, caller: Caller | None = None) -> JobDefaults:
        """The options that a job's triggers start from: its code's, or else its row's."""
        if (definition := self._registry.by_key.get(job)) is not None:
            return definition.trigger_defaults
        row = self._look_up(partial(find_job, key=job), caller)
        return decode_defaults(None if row is None else row.py_defaults)

    def keys_and_defaults(
        self, caller: Caller | None
    ) -> Callable[[JobRef], tuple[Key, JobDefaults]]:
        """A function that gives both, and looks each job up only once."""
        known: dict[str | Key, tuple[Key, JobDefaults]] = {}

        def look_up(job: JobRef) -> tuple[Key, JobDefaults]:
            given = job if isinstance(job, str) else self._registry.key(job)
            if given not in known:
                key = self.key(job, caller) if isinstance(given, str) else given
                known[given] = key, self.defaults(key, caller)
            return known[given]

        return look_up

    def _look_up(self, work: Work[Returned], caller: Caller | None) -> Returned:
        if caller is None:
            return self._transactions.read(work)
        return self._transactions.write(work, connection_of(caller))

    def _outside_default_group(self, tx: Transaction, names: set[str]) -> dict[str, list[Key]]:
        """The stored or registered jobs for each name that the default job group lacks."""
        in_default = listings.jobs_by_key(tx, [Key(name, JOB_GROUP) for name in names], ())
        names = names - {job.key.name for job in in_default}
        registered = (key for key in self._registry.by_key if key.name in names)
        return group_by({*listings.keys_named(tx, "job", names), *registered}, lambda key: key.name)
