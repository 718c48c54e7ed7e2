"""Marking the sessions that work for an owner, so that others can end them once it has gone.

The server's idle timeout stops at a statement's first protocol message, and its statement timeout
does not interrupt the wait for the next. So a client that goes silent between the two keeps its
locks for as long as its socket lasts, which a proxy or a frozen process can make for ever.

The mark is a shared advisory lock. Every role can see it, and it makes nobody wait.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Connection, Table, text

# An owner's name may be in use in another schema too, so the session must be writing in our tables.
_END_STALLED = text(
    """
    WITH held AS (
        SELECT * FROM pg_locks
        WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
    )
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event_type = 'Client'
        AND state_change < clock_timestamp() - make_interval(secs => :seconds)
        AND pid IN (
            SELECT pid FROM held
            WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ShareLock'
                AND (CAST(classid AS bigint) << 32 | CAST(objid AS bigint)) = :key
        )
        AND pid IN (
            SELECT pid FROM held JOIN pg_class ON pg_class.oid = relation
            WHERE mode <> 'AccessShareLock' AND relname = ANY(:names) AND relnamespace = (
                SELECT relnamespace FROM pg_class WHERE oid = CAST(concat_ws('.',
                    quote_ident(CAST(:schema AS text)), quote_ident(CAST(:name AS text))
                ) AS regclass)
            )
        )
    """
)


@lru_cache(1024)
def _key(owner: str) -> int:
    return int.from_bytes(hashlib.sha256(f"quartzite {owner}".encode()).digest()[:8]) >> 1


def marking(owner: str, *, local: bool) -> str:
    """Return the calls to select. They mark the transaction, or replace the session's mark."""
    if local:
        return f"pg_try_advisory_xact_lock_shared({_key(owner)})"
    return f"pg_advisory_unlock_all(), pg_try_advisory_lock_shared({_key(owner)})"


def end_stalled(connection: Connection, owner: str, tables: Sequence[Table], seconds: float) -> int:
    values = {
        "key": _key(owner),
        "schema": tables[0].schema,
        "name": tables[0].name,
        "names": [table.name for table in tables],
        "seconds": seconds,
    }
    return sum(connection.scalars(_END_STALLED, values))
