"""Finding the lines that a peer has begun or left, and those whose wake-up was lost."""

from collections.abc import Mapping, Sequence

from quartzite.model.clock import TICKS_PER_SECOND
from quartzite.model.lines import Line
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.admission import full_in_cluster
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import (
    HeadQuery,
    Wanted,
    is_schedule,
    keeps_order,
    limit_of,
    turn_of,
    waits_for_retry,
)
from quartzite.store.queue.peers import Peers
from quartzite.store.queue.ready_lines import LineStatus
from quartzite.store.queue.sources import Jobs, Sources

_UNKNOWN_LINE_WAITS = 60 * TICKS_PER_SECOND


def survey(
    tx: Transaction, claimant: Claimant, sources: Sources, ids: Sequence[int]
) -> dict[Line, LineStatus]:
    """Those of the lines that are worth a claim's look.

    One that is full, or only for other nodes, would have a claim take the cluster's lock in vain.
    """
    query = HeadQuery(claimant.filter(tx), only_ours=False)
    heads = sources.read_heads(tx, query, [Wanted(id_, 1) for id_ in ids]) if ids else []
    jobs, found = Jobs(tx, claimant), dict[Line, LineStatus]()
    jobs.read(map(job_of, heads))
    theirs = dict[Line, AnyRow]()
    for row in heads:
        needs = jobs.lines_of(row)
        line = next((each for each in needs if each.id == row.py_line), None)
        limit = line and limit_of(tx, line)
        if line and limit and limit.ordered and waits_for_retry(tx, row):
            found[line] = LineStatus(after=row.next_fire_time, may_change=True)
        elif line and row.ours and line != needs[-1]:
            found[line] = LineStatus(behind=needs[-1], turn=turn_of(row))
        elif line is not None or row.ours:
            found[line or Line(row.py_line)] = LineStatus()
            if line and not row.ours and needs == (line,):
                theirs[line] = row
        else:  # It is under a peer's limit, and may hold nothing for this node.
            found[Line(row.py_line)] = LineStatus(after=tx.now + _UNKNOWN_LINE_WAITS)
    for line in full_in_cluster(tx, [line for line, at in found.items() if at == LineStatus()]):
        del found[line]
    theirs = {line: head for line, head in theirs.items() if line in found}
    for line in _only_for_others(tx, query, sources, Peers(tx, claimant.node, jobs), theirs):
        del found[line]
    return found


def _only_for_others(
    tx: Transaction, query: HeadQuery, sources: Sources, peers: Peers, heads: Mapping[Line, AnyRow]
) -> list[Line]:
    """Of lines that begin with another node's trigger, those that a claim would leave alone."""
    lines, searched = list[Line](), list[Wanted]()
    for line, head in heads.items():
        limit = limit_of(tx, line)
        in_order, stranded = keeps_order(limit), peers.is_stranded(head, limit)
        if in_order or not stranded:
            lines.append(line)
            if stranded or not in_order or is_schedule(head):  # One of ours may pass it.
                searched.append(Wanted(line.id, 1))
    sources.bookmarks.expire()
    hold_ours = {row.py_line for row in sources.bookmarks.read(tx, query, searched)}
    return [line for line in lines if line.id not in hold_ours]
