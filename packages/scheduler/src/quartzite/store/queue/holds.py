"""What holds a due trigger back besides limits: its last run, its key, a crash, its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.firing import ClaimedFiring
from quartzite.jobs.manifests import Manifest
from quartzite.model import codes
from quartzite.model.keys import Key
from quartzite.store.db.batches import ENTRY, TRIGGER, AnyRow
from quartzite.store.db.rows import has_fixed_delay, job_of, key_of
from quartzite.store.queue.candidates import Candidates
from quartzite.store.queue.due import Exclusions
from quartzite.store.queue.key_order import (
    any_due,
    followed,
    running_stems,
    stands_for,
    stem_of,
    with_firings,
)
from quartzite.store.queue.parking import can_be_run, parking_columns
from quartzite.store.queue.timing import Timing
from quartzite_core.dialect.runtime import RowLock
from quartzite_core.util.caching import cached_query
from quartzite_core.util.iterables import group_by

_MOST_LEFT = 300  # Past this many triggers that are left to peers, their whole job is left.


def overlap_of(row: AnyRow) -> codes.Overlap:
    """A trigger with a fixed delay is held while it runs, as one that buffers is."""
    if row.fixed_delay and has_fixed_delay(row):
        return "buffer_one"
    return codes.overlap_name(row.overlap_policy) if row.overlap_policy else "default"


class Holds:
    def __init__(self, candidates: Candidates, timing: Timing) -> None:
        self._tx = tx = candidates.tx
        self._candidates, self._claimant, self._timing = candidates, candidates.claimant, timing
        self._changes, self._triggers = candidates.changes, candidates.heads.held
        self.jobs: set[Key] = set()
        """Those whose triggers are all left to other nodes."""
        self._suspects = candidates.capacity.suspects
        keys = [key_of(row) for row in candidates.rows if overlap_of(row) != "default"]
        columns = (*TRIGGER, "entry_id", "instance_name", "state")
        self.running = group_by(tx.fetch(tx.tables.fired_triggers, TRIGGER, keys, columns), key_of)
        """The fired rows of the triggers that have an overlap policy."""

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(
            frozenset(self.jobs), frozenset(self._triggers), frozenset(self._candidates.stalled)
        )

    def for_last_run(self, key: Key, row: AnyRow) -> bool:
        """Apply the overlap policy of a trigger that is running."""
        policy, running = overlap_of(row), self.running[key]
        hangs = any(other.state == codes.DISOWNED for other in running)
        if row.retry_attempt:
            waits = hangs and policy != "allow_all"  # The failed run itself may hang.
        elif policy == "skip":
            self._timing.skip(key, row)
            return True
        elif policy == "cancel_previous":
            # Only a run on this node can be stopped at once, and one that hangs does not listen.
            waits = hangs or any(other.instance_name != self._claimant.node for other in running)
            if waits:
                self._interrupt([(other.entry_id,) for other in running])
        else:
            waits = policy == "buffer_one"
        if waits:
            self._changes.set(key, trigger_state=codes.BLOCKED)
        return waits

    def _interrupt(self, ids: list[tuple[str]]) -> None:
        tx, fired = self._tx, self._tx.tables.fired_triggers
        rows = tx.fetch(fired, ENTRY, ids, ENTRY, RowLock.SKIP_LOCKED)
        asked = [{"entry_id": row.entry_id, "interrupt_requested_time": tx.now} for row in rows]
        tx.update(fired, ENTRY, asked)

    def for_its_key(
        self, key: Key, row: AnyRow, data: Mapping[str, Any], fired: Sequence[ClaimedFiring]
    ) -> bool:
        """Hold a one-off back while an earlier one with its key runs, or is about to."""
        earlier = set(followed(data))
        stems = earlier & {stem_of(key), stem_of(stands_for(data) or key)}
        if stems and (
            stems & self._running_stems or any(stem_of(each.trigger) in stems for each in fired)
        ):
            self._triggers.add(key)
            return True
        earlier -= stems
        running = with_firings(self._tx, earlier)
        if key in running:
            self._changes.set(key, trigger_state=codes.BLOCKED)  # That firing's end frees it.
        elif running or any_due(self._tx, earlier - {key}, self._ordered_line(row)):
            self._triggers.add(key)
        else:
            return False
        return True

    def _ordered_line(self, row: AnyRow) -> int | None:
        """Nothing passes a trigger there, so it cannot wait for one that is behind it."""
        places, lines = self._candidates.admission.places, self._candidates.jobs.lines_of(row)
        return next((line.id for line in lines if places[line].is_ordered), None)

    @cached_query
    def _running_stems(self) -> set[Key]:
        return running_stems(self._tx)

    def as_suspect(self, key: Key, suspicion: str) -> bool:
        """Hold a rerun back while the node runs another that may kill the process."""
        if held := suspicion in codes.SUSPICIONS - self._suspects:
            self._triggers.add(key)
        return held

    def note_suspect(self, suspicion: str) -> None:
        if suspicion in ("few", "last"):
            self._suspects &= {"many"}

    def leave_misfit(
        self, key: Key, row: AnyRow, definition: JobDefinition, arguments: Mapping[str, Any]
    ) -> None:
        """Leave a trigger whose arguments do not fit here to a peer, or else park it."""
        # This node is listed without jobs, so that a trigger that is pinned to it is not left.
        nodes = {**self._candidates.heads.peers.manifests, self._claimant.node: Manifest({})}
        signature = definition.parameters.signature
        if not can_be_run(row, definition.class_name, arguments, nodes, unlike=signature):
            self._changes.set(key, **parking_columns(self._tx, signature.why_not(arguments)))
        elif row.preferred_node == self._claimant.node:
            self._changes.set(key, preferred_node=codes.ANY_NODE, preferred_node_auto=False)
            self._tx.wake_at(row.next_fire_time)
        elif len(self._claimant.exclusions.triggers) + len(self._triggers) < _MOST_LEFT:
            self._triggers.add(key)
        else:
            self.jobs.add(job_of(row))
