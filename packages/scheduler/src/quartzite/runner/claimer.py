"""Claiming from the queue for a node, and finding what a claim with a lost answer has fired."""

import time
from collections.abc import Sequence
from dataclasses import replace

from quartzite.jobs.firing import RunningFiring
from quartzite.model.clock import span_ticks
from quartzite.runner.state import NodeState
from quartzite.store.db.held_rows import except_held
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue import cluster
from quartzite.store.queue.claim_records import Capacity, Claim
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.queue import Queue
from quartzite.store.queue.recovery import recover_firings


class Claimer:
    def __init__(self, state: NodeState, queue: Queue) -> None:
        self._state, self._claiming, self._transactions = state, queue.claiming, queue.transactions
        self.in_doubt = False
        """The node may have fired rows that it does not know of."""

    def _claimant(self) -> Claimant:
        code = dict(self._state.code)
        for name in self._state.withheld:
            del code[name]
        return Claimant(self._state.node, code, self._state.new_id)

    def next_due(self) -> int | None:
        return self._claiming.next_due(self._claimant())

    def next_stop(self, after: int) -> int | None:
        return self._claiming.next_stop(self._claimant(), after)

    def claim(self, capacity: Capacity) -> tuple[Claim, list[RunningFiring]]:
        """Also returns the firings to give to the workers."""
        state = self._state
        lease, within = state.lease.number, None if state.clock.simulated else state.starts.allowed
        try:
            claim = self._claiming.claim(self._claimant(), replace(capacity, start_within=within))
        except Exception:
            self.in_doubt = True
            raise
        if claim.in_doubt:
            self.in_doubt = True
        now = time.monotonic()
        firings = [RunningFiring(claimed, lease, now, within) for claimed in claim.firings]
        # No lease covers these, so the workers hand them back unstarted.
        firings += [RunningFiring(claimed, None, now) for claimed in claim.unreadable]
        return claim, firings

    def reconcile(self) -> None:
        """Recover fired rows that bear this node's name and that it does not hold.

        A commit whose answer was lost leaves such rows. So does an earlier process of the same
        name, which gets time to notice that it has been displaced. Never call this during a claim.
        """
        state, settings = self._state, self._state.settings
        held = state.in_flight.row_ids()
        grace = 2 * span_ticks(settings.check_in_interval + settings.check_in_tolerance)

        def is_ours(id_: str) -> bool:
            return id_.startswith(state.id_prefix)

        def find_strays(tx: Transaction) -> set[str]:
            rows = cluster.firings_of(tx, state.node)
            old = tx.now - grace
            return {
                row.entry_id
                for row in rows
                if is_ours(row.entry_id) or row.entry_id in state.inherited or row.fired_time < old
            } - held

        def recover(ids: Sequence[str]) -> None:
            def work(tx: Transaction) -> None:
                rows = cluster.lock_firings_of(tx, state.node, ids)
                recover_firings(tx, rows, never_started=set(filter(is_ours, ids)))

            self._transactions.write(work)

        if strays := self._transactions.read(find_strays, by_index=True):
            except_held(sorted(strays), recover)
        self.in_doubt = False
