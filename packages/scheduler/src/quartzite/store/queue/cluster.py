"""Nodes: checking in, noticing a failed peer, and taking over its work."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlalchemy import exists, select

from quartzite.model.clock import TICKS_PER_SECOND, span_ticks
from quartzite.model.codes import ANY_NODE
from quartzite.model.keys import STARTUP_GROUP
from quartzite.model.settings import Settings
from quartzite.model.version import NODE_VERSION_PREFIX, VERSION
from quartzite.store.db.batches import ENTRY, GROUP, TRIGGER, AnyRow, AnySelect
from quartzite.store.db.rows import key_of, lock_triggers, moment, values_of
from quartzite.store.db.transaction import Transaction, built_once
from quartzite.store.queue.due import execution_group_of
from quartzite.store.queue.failed_nodes import note_failure
from quartzite.store.queue.manifests import delete_manifest
from quartzite.store.queue.recovery import recover_firings
from quartzite.store.queue.removal import remove_triggers
from quartzite_core.dialect.runtime import RowLock

logger = logging.getLogger("quartzite")

TICKS_PER_MILLISECOND = TICKS_PER_SECOND // 1000
_UNCLUSTERED = "NON_CLUSTERED"  # Quartz.NET's default node id.
_STALLED_AFTER = 1.0


class Membership(Enum):
    ALIVE = auto()
    DECLARED_DEAD = auto()
    DISPLACED = auto()
    """Another process has started under the same node id."""


@dataclass(frozen=True)
class CheckIn:
    membership: Membership
    silence: int = 0
    """Ticks since the node's previous check-in. A peer that was silent as long has not failed."""
    peer_failed: bool = False
    time: int | None = None
    """The database's time, if the node has checked in."""
    nodes: frozenset[str] = frozenset()
    """The nodes that have a state row, if this one is alive."""


def node_rows(tx: Transaction, lock: RowLock | None = None, **equal: str) -> Sequence[AnyRow]:
    """State rows, each with the database's time as `now`."""
    return tx.rows(_nodes_query(tx, **equal), lock)


@built_once
def _nodes_query(tx: Transaction, /, **equal: str) -> AnySelect:
    nodes = tx.tables.scheduler_state
    query = select(nodes, tx.server_ticks().label("now")).where(tx.where(nodes, **equal))
    return query.order_by(nodes.c.instance_name)


def has_failed(row: AnyRow, tolerance: int, allowance: int = 0) -> bool:
    if moment(row.last_checkin_time) is None or not isinstance(row.checkin_interval, int):
        return True  # No live node writes such a row.
    interval = row.checkin_interval * TICKS_PER_MILLISECOND
    return bool(row.now > row.last_checkin_time + max(interval, allowance) + tolerance)


def join(tx: Transaction, node: str, settings: Settings, written: set[int]) -> None:
    """Store the node's state row. `written` gathers the check-in times that this process wrote."""
    tx.lock("STATE_ACCESS")
    nodes = tx.tables.scheduler_state
    now = tx.server_time()
    written.add(now)
    row = {
        "last_checkin_time": now,
        "checkin_interval": max(1, span_ticks(settings.check_in_interval) // TICKS_PER_MILLISECOND),
        "quartz_version": f"{NODE_VERSION_PREFIX}{VERSION}"[:20],
    }
    if not tx.change(nodes.update().where(tx.where(nodes, instance_name=node)).values(row)):
        tx.insert_if_absent(nodes, {"instance_name": node, **row})


def note_predecessor(tx: Transaction, node: str, settings: Settings, written: set[int]) -> None:
    """Record that an earlier process with this node id failed, before a new one takes its row."""
    tx.lock("STATE_ACCESS")
    for row in node_rows(tx, instance_name=node):
        fired, is_own = firings_of(tx, node), row.last_checkin_time in written
        if not is_own and (fired or has_failed(row, span_ticks(settings.check_in_tolerance))):
            note_failure(tx, node, row.last_checkin_time, fired)


def check_in(tx: Transaction, node: str, settings: Settings, written: set[int]) -> CheckIn:
    """This needs no transaction. A node that its peers have declared dead must join again."""
    nodes, rows = tx.tables.scheduler_state, node_rows(tx)
    own = next((row for row in rows if row.instance_name == node), None)
    if own is not None and own.last_checkin_time in written:
        written.add(own.now)
        unchanged = tx.where(nodes, instance_name=node, last_checkin_time=own.last_checkin_time)
        if tx.change(nodes.update().where(unchanged).values(last_checkin_time=own.now)):
            written.intersection_update({own.now, own.last_checkin_time})
            silence, tolerance = (
                own.now - own.last_checkin_time,
                span_ticks(settings.check_in_tolerance),
            )
            failed = any(has_failed(row, tolerance, silence) for row in rows if row is not own)
            names = frozenset(row.instance_name for row in rows)
            return CheckIn(Membership.ALIVE, silence, failed, int(own.now), names)
    if (now := node_rows(tx, instance_name=node)) and now[0].last_checkin_time not in written:
        return CheckIn(Membership.DISPLACED)
    return CheckIn(Membership.DECLARED_DEAD)


def move_firings(tx: Transaction, ids: Collection[str], node: str) -> None:
    fired = tx.tables.fired_triggers
    rows = tx.fetch(fired, ENTRY, [(id_,) for id_ in ids], ENTRY, RowLock.UPDATE)
    tx.update(fired, ENTRY, [{"entry_id": row.entry_id, "instance_name": node} for row in rows])


def firings_of(tx: Transaction, node: str) -> Sequence[AnyRow]:
    return tx.rows(_firings_query(tx, node))


@built_once
def _firings_query(tx: Transaction, node: str) -> AnySelect:
    fired = tx.tables.fired_triggers
    return select(fired).where(tx.where(fired, instance_name=node))


def lock_firings_of(
    tx: Transaction, node: str, only: Collection[str] | None = None
) -> list[AnyRow]:
    """Lock a node's fired rows to recover them. From here on the transaction waits for no row."""
    tx.never_wait()
    ids = [row.entry_id for row in firings_of(tx, node)] if only is None else only
    rows = tx.fetch(tx.tables.fired_triggers, ENTRY, [(id_,) for id_ in ids], lock=RowLock.UPDATE)
    return [row for row in rows if row.instance_name == node]


def failed_peers(tx: Transaction, node: str, settings: Settings, silence: int) -> list[str]:
    tolerance = span_ticks(settings.check_in_tolerance)
    rows = (row for row in node_rows(tx) if row.instance_name != node)
    return [row.instance_name for row in rows if has_failed(row, tolerance, silence)]


def is_dotnet_firing(node: str, entry_id: str) -> bool:
    """Quartz.NET makes a firing's id from its node's id and a counter."""
    return re.fullmatch(re.escape(node) + r"\d{1,19}", entry_id) is not None or node == _UNCLUSTERED


def vanished_nodes(tx: Transaction) -> list[str]:
    """Nodes that have firings and no state row. A live Quartz.NET node may have none."""
    rows = tx.rows(_vanished_query(tx))
    return sorted({node for node, id_ in rows if not is_dotnet_firing(node, id_)})


@built_once
def _vanished_query(tx: Transaction) -> AnySelect:
    fired, nodes = tx.tables.fired_triggers, tx.tables.scheduler_state
    checked_in = exists().where(tx.where(nodes, instance_name=fired.c.instance_name))
    return select(fired.c.instance_name, fired.c.entry_id).where(tx.where(fired), ~checked_in)


def end_stalled_sessions(tx: Transaction, peer: str, silence: int = 0) -> int:
    """Free the locks of a peer, if it has still failed, and count the sessions ended.

    A session that has only just begun to wait is spared, since the peer may be about to check in.
    """
    tolerance = span_ticks(tx.settings.check_in_tolerance)
    if not all(has_failed(row, tolerance, silence) for row in node_rows(tx, instance_name=peer)):
        return 0
    seconds = min(_STALLED_AFTER, tx.settings.check_in_tolerance.total_seconds() / 2)
    owner = tx.store.session_owner(tx.scheduler, peer)
    tables = [tx.tables.fired_triggers, *tx.tables.metadata.tables.values()]
    return tx.store.runtime.end_stalled_sessions(tx.connection, owner, tables, seconds)


def take_over(
    tx: Transaction,
    peer: str,
    settings: Settings,
    silence: int,
    only: Collection[str] | None = None,
) -> None:
    """Recover a peer, or `only` some of its firings, if it has failed once its row is locked."""
    tx.lock("STATE_ACCESS")
    tolerance = span_ticks(settings.check_in_tolerance)
    state = next(iter(node_rows(tx, RowLock.UPDATE, instance_name=peer)), None)
    if state is not None and not has_failed(state, tolerance, silence):
        return
    fired = lock_firings_of(tx, peer, only)
    # A node that is only cut off stops its fenced jobs itself. Give it the time.
    in_grace = state is not None and not has_failed(
        state, tolerance, 2 * state.checkin_interval * TICKS_PER_MILLISECOND
    )
    taken = [row for row in fired if not (in_grace and _is_fenced(tx, row))]
    if state is not None or taken:
        note_failure(tx, peer, state and state.last_checkin_time, taken)
    if only is not None:
        recover_firings(tx, taken)
        return
    if taken or not fired:
        logger.warning("The node %s has failed; taking over %d of its firings", peer, len(taken))
    if recover_firings(tx, taken) and len(taken) == len(fired):
        _forget(tx, peer)
        triggers = tx.tables.triggers
        pinned = tx.where(triggers, preferred_node=peer, preferred_node_auto=True)
        keys = select(triggers.c.trigger_name, triggers.c.trigger_group).where(pinned)
        freed = {"preferred_node": ANY_NODE, "preferred_node_auto": False}
        # A pin that is passed over holds nothing back, now that its node has gone.
        rows = tx.rows(keys, RowLock.SKIP_LOCKED)
        tx.update(triggers, TRIGGER, [values_of(row) | freed for row in rows])


def _is_fenced(tx: Transaction, fired: AnyRow) -> bool:
    limit = tx.settings.limits.limit_for(execution_group_of(tx, fired))
    return bool(fired.is_nonconcurrent) or (limit is not None and limit.scope == "cluster")


def leave(tx: Transaction, node: str, written: set[int]) -> None:
    """Leave the cluster, unless the state row has become another process's."""
    if any(row.last_checkin_time in written for row in node_rows(tx, instance_name=node)):
        _forget(tx, node)


def _forget(tx: Transaction, node: str) -> None:
    nodes = tx.tables.scheduler_state
    tx.change(nodes.delete().where(tx.where(nodes, instance_name=node)))
    delete_manifest(tx, node)
    remove_startup_runs(tx, node)
    tx.wake_at(tx.now)  # Any node may now take the triggers that were pinned to it.


def remove_startup_runs(tx: Transaction, node: str) -> None:
    """Remove the start-up runs that a node stored and never began."""

    def unbegun(rows: Iterable[AnyRow]) -> list[AnyRow]:
        return [row for row in rows if row.preferred_node == node and row.prev_fire_time is None]

    found = unbegun(tx.fetch(tx.tables.triggers, GROUP, [(STARTUP_GROUP,)]))
    locked = lock_triggers(tx, map(key_of, found), RowLock.SKIP_LOCKED)
    remove_triggers(tx, unbegun(locked.values()))
