"""What the tests of lines share."""

import uuid
from functools import partial

from quartzite import GroupLimit
from quartzite.store.queue.due import Claimant
from tests.scheduler.support import queue_of

NO_SKIPPING = ("sqlite", "firebird")
ONE = {"t:*": GroupLimit(1, "cluster")}
ORDERED = {"t:*": GroupLimit(1, "cluster", ordered=True)}
LOCK_FIRST_WAITING = (
    "SELECT FROM qrtz_triggers WHERE trigger_state = 'WAITING' "
    "ORDER BY trigger_name LIMIT 1 FOR UPDATE"
)


def register(nodes, function, **options):
    options.setdefault("execution_group", "t:{tenant}")
    return [node.job(function, name="job", **options) for node in nodes][-1]


def calls(tenants, count):
    return [{"tenant": tenant, "n": n} for tenant in tenants for n in range(count)]


def in_line(cluster):
    return [row for row in cluster.rows("triggers", trigger_state="BLOCKED") if row.py_line]


def claim_by_hand(scheduler, capacity):
    claimant = Claimant("by hand", scheduler._registry.by_code, lambda: uuid.uuid4().hex)
    claim = partial(queue_of(scheduler).claiming.claim, claimant, capacity)
    first = claim()  # On PostgreSQL, this one takes only plain one-offs.
    return first if first.firings or first.needs_worker else claim()
