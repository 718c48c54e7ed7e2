"""What follows from the last run of a trigger: its result, its continuations, a failure to keep."""

from collections import defaultdict

from quartzite.model import job_data
from quartzite.model.codes import Ending
from quartzite.model.ids import key_id
from quartzite.model.keys import Key
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import key_of, parent_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import failures, outcomes, parents
from quartzite.store.queue.failures import FailedRun
from quartzite.store.queue.kept_parents import KeptRuns, fan_in_rows_for
from quartzite.store.queue.outcomes import DISCARDED, Ended, id_of
from quartzite.store.queue.removal import hand_on_keys, retire, settle

_IN_THE_HISTORY = (Ending.SUCCESS, Ending.FAILURE)


class Settlement:
    """Gathers the endings of one transaction, so that each step is done once for all."""

    def __init__(self, tx: Transaction, kept: KeptRuns | None = None) -> None:
        self._tx, self._kept = tx, kept or {}
        self._of_kept: list[Settlement] = []
        self._endings: dict[Key, int] = {}
        self._runs_again: set[Key] = set()
        self._counted: set[Key] = set()
        self._failed: list[FailedRun] = []
        self._failure_of: dict[Key, str] = {}
        self._results: dict[str, Ended] = {}
        self._why_discarded: dict[Key, Ended] = {}

    def of_kept(self, fired: AnyRow) -> "Settlement":
        """The part for a kept job's end, since the newcomer may end under the same key."""
        self._of_kept.append(part := Settlement(self._tx, {key_of(fired): fired.entry_id}))
        return part

    def end(self, trigger: AnyRow, ending: Ending, *, runs_again: bool = False) -> None:
        """With `runs_again`, continuations that asked for another ending go on waiting."""
        if job_data.has_mark(trigger.job_data, job_data.AWAITED):
            self._endings.setdefault(key_of(trigger), ending)
            if runs_again:
                self._runs_again.add(key_of(trigger))
            elif job_data.is_counted(trigger.job_data):
                self._counted.add(key_of(trigger))

    def end_fan_in(self, key: Key, ending: Ending, why: str, *, shelve: bool) -> None:
        """With `shelve`, the steps that it discards are kept under its name, as a failure's are."""
        self._endings[key], self._why_discarded[key] = ending, DISCARDED._replace(error=why)
        if shelve:
            self._failure_of[key] = key.name

    def keep_failure(self, run: FailedRun, ending: Ending | None) -> None:
        """`ending` is None if the trigger's continuations now wait for a replacement."""
        self._failed.append(run)
        if ending is not None:
            self.end(run.trigger, ending)
            self._failure_of[key_of(run.trigger)] = run.fired.entry_id

    def keep_result(self, key: Key, data: bytes | None, ended: Ended) -> None:
        """`data` is the run's. A plain job is left to the history, if that can tell all."""
        id_ = job_data.result_id(data)
        if id_ or ended.value is not None or ended.ending not in _IN_THE_HISTORY:
            self._results[id_ or key_id(key)] = ended

    def write(self) -> bool:
        """True if any continuation was kept for a retry."""
        tx, kept = self._tx, defaultdict[str, list[AnyRow]](list)
        for part in self._of_kept:
            part.write()
        discarded, expired = settle(tx, self._endings, self._runs_again, self._kept)
        for row in discarded:
            key, parent = key_of(row), parent_of(row)
            if (id_ := self._failure_of.get(parent)) is not None:
                self._failure_of[key] = id_
                kept[id_].append(row)
            self._results[id_of(key, row.job_data)] = self._why_discarded.get(parent, DISCARDED)
            if job_data.is_counted(row.job_data):
                self._counted.add(key)
        if self._failed or kept:
            failures.keep(tx, self._failed, kept)
        deleted = [*expired, *retire(tx, discarded)]
        endings, failure_of = self._endings.get, self._failure_of.get
        counted = {key: (endings(key, DISCARDED.ending), failure_of(key)) for key in self._counted}
        rows = fan_in_rows_for(tx, self._kept, parents.pending_rows(tx, counted))
        parents.end_rows(tx, rows, counted)
        outcomes.record(tx, self._results)
        hand_on_keys(tx, {key_of(row): row.job_data for row in deleted})
        return bool(kept)
