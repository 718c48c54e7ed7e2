"""A node's part in renaming jobs: it takes over what is stored under their former names."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from quartzite.jobs.definition import JobDefinition
from quartzite.model.keys import Key
from quartzite.runner.state import NodeState
from quartzite.store.admin import renaming
from quartzite.store.admin.renaming import Batch
from quartzite.store.db.held_rows import RowHeldError
from quartzite.store.db.manager import TransactionManager

logger = logging.getLogger("quartzite")

_BATCHES_PER_STEP = 20


class Renames:
    def __init__(self, state: NodeState) -> None:
        self._state = state
        self.jobs: list[JobDefinition] = []
        """Those that have former names."""
        self._without_records: set[Key] = set()
        """The former names under which no failures, history or copies are left."""
        self.on_change: Callable[[], None] = lambda: None

    def add(self, jobs: Sequence[JobDefinition]) -> None:
        renamed = [job for job in jobs if job.former_keys]
        self.jobs = [*self.jobs, *renamed]
        self._state.withheld |= {job.class_name for job in renamed if _runs_alone(job)}

    def step(self, transactions: TransactionManager) -> bool:
        """True if anything has moved, and so more may be left."""
        moved, withheld = False, set()
        for job in self.jobs:
            for former in job.former_keys:
                try:
                    count, in_use = self._take_over(transactions, former, job)
                except RowHeldError:
                    count, in_use = 0, job.class_name in self._state.withheld
                moved |= count > 0
                if in_use and _runs_alone(job):
                    withheld.add(job.class_name)
        if moved or withheld != self._state.withheld:
            self._state.withheld = frozenset(withheld)
            self.on_change()
        return moved

    def _take_over(
        self, transactions: TransactionManager, former: Key, job: JobDefinition
    ) -> tuple[int, bool]:
        """Return how many rows have moved, and whether the job must still wait for that name.

        It does while a backlog moves, too, since the batches come in no order.
        """

        def repeat(move: Callable[..., Batch]) -> tuple[int, Batch]:
            """Return how many rows have moved, and the last batch."""
            work, count = partial(move, former=former, job=job), 0
            for _ in range(_BATCHES_PER_STEP):
                if not (last := transactions.brief.write(work)).moved:
                    break
                count += last.moved
            return count, last

        old = transactions.read(partial(renaming.find_former, former=former, job=job))
        count, triggers, is_active = 0, Batch(in_use=old is not None), self._state.active
        if old is not None or transactions.read(partial(renaming.copies_of, former=former)):
            self._without_records.discard(former)
        if old is not None:
            if not is_active:
                return 0, True
            if old.doubled or old.kept_queues is not None:
                count, triggers = repeat(renaming.move_some)
            if count:
                logger.info("The job %s has taken over %d triggers of %s", job.key, count, former)
        if (
            is_active
            and former not in self._without_records
            and not transactions.read(partial(renaming.owners_of, former=former))
        ):
            records, last = repeat(renaming.move_some_records)
            count += records
            if not last.moved:
                self._without_records.add(former)
        return count, triggers.in_use


def _runs_alone(job: JobDefinition) -> bool:
    """The two names have separate turns and separate data, so only one may run at a time."""
    return job.save_data or not job.concurrent
