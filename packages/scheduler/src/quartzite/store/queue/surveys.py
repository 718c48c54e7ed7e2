"""Finding the lines that a peer has begun or left, and those whose wake-up was lost."""

from collections.abc import Sequence
from typing import NamedTuple

from quartzite.model.lines import Line
from quartzite.store.db.batches import AnyRow
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.admission import full_in_cluster
from quartzite.store.queue.bookmarks import Bookmarks
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import (
    HeadQuery,
    ReadHeads,
    Wanted,
    is_schedule,
    keeps_order,
    limit_of,
    turn_of,
    waits_for_retry,
)
from quartzite.store.queue.peers import Peers
from quartzite.store.queue.ready_lines import LineStatus
from quartzite.store.queue.sources import Jobs


class Survey(NamedTuple):
    found: dict[Line, LineStatus]
    """The lines that are worth a claim's look."""
    to_search: list[Line]
    """Those that begin with another node's trigger, which one of this node's could pass."""


def survey(
    tx: Transaction, claimant: Claimant, read_heads: ReadHeads, ids: Sequence[int]
) -> Survey:
    """A claim would take the cluster's lock in vain for a full line, or one only for others."""
    query = HeadQuery(claimant.filter(tx), only_ours=False)
    heads = read_heads(tx, query, [Wanted(id_, 1) for id_ in ids]) if ids else []
    jobs, found = Jobs(tx, claimant), dict[Line, LineStatus]()
    jobs.read(map(job_of, heads))
    theirs, to_search = dict[Line, AnyRow](), list[Line]()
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
        else:  # It is under a peer's limit, or one that has been removed.
            to_search.append(Line(row.py_line))
    for line in full_in_cluster(tx, [line for line, at in found.items() if at == LineStatus()]):
        del found[line]
    peers = Peers(tx, claimant.node, jobs)
    for line, head in theirs.items():
        if line not in found:
            continue
        limit = limit_of(tx, line)
        in_order, stranded = keeps_order(limit), peers.is_stranded(head, limit)
        if in_order or not stranded:  # Otherwise a claim must release the head.
            del found[line]
            if stranded or not in_order or is_schedule(head):
                to_search.append(line)
    return Survey(found, to_search)


def holding_ours(
    tx: Transaction, claimant: Claimant, bookmarks: Bookmarks, lines: Sequence[Line]
) -> list[Line]:
    """Those that have a trigger for this node, which may mean reading past a whole backlog."""
    bookmarks.expire()
    query = HeadQuery(claimant.filter(tx), only_ours=True)
    ids = {row.py_line for row in bookmarks.read(tx, query, [Wanted(x.id, 1) for x in lines])}
    return [line for line in lines if line.id in ids]
