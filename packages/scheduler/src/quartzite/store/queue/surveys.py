"""Finding the lines that a peer has begun or left, and those whose wake-up was lost."""

from collections.abc import Sequence

from quartzite.model.clock import TICKS_PER_SECOND
from quartzite.model.lines import Line
from quartzite.store.db.rows import job_of
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.admission import full_in_cluster
from quartzite.store.queue.due import Claimant
from quartzite.store.queue.lines import (
    HeadQuery,
    ReadHeads,
    Wanted,
    limit_of,
    turn_of,
    waits_for_retry,
)
from quartzite.store.queue.ready_lines import LineStatus
from quartzite.store.queue.sources import Jobs

_UNKNOWN_LINE_WAITS = 60 * TICKS_PER_SECOND


def survey(
    tx: Transaction, claimant: Claimant, read_heads: ReadHeads, ids: Sequence[int]
) -> dict[Line, LineStatus]:
    """Those of the lines that are worth a claim's look.

    A full one is not, since a claim would wait for the cluster's lock only to find it full.
    """
    query = HeadQuery(claimant.filter(tx), only_ours=False)
    heads = read_heads(tx, query, [Wanted(id_, 1) for id_ in ids]) if ids else []
    jobs, found = Jobs(tx, claimant), dict[Line, LineStatus]()
    jobs.read(map(job_of, heads))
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
        else:  # It is under a peer's limit, and may hold nothing for this node.
            found[Line(row.py_line)] = LineStatus(after=tx.now + _UNKNOWN_LINE_WAITS)
    for line in full_in_cluster(tx, [line for line, at in found.items() if at == LineStatus()]):
        del found[line]
    return found
