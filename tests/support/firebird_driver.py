"""Takes repeated work out of Firebird's driver, which then runs and returns just the same.

Only the tests' own process is patched, so the nodes that they start use the driver as it is.
"""

from functools import cache, cached_property

from firebird.driver import Connection, Cursor
from firebird.driver.interfaces import (
    iMessageMetadata_v3,
    iMetadataBuilder_v3,
    iStatus,
    iVersioned,
)

#: The paths of the databases whose connections keep their prepared statements. Such a statement
#: blocks DDL on its tables, which is why the product keeps none.
KEEPING_STATEMENTS = set()
_MOST_KEPT = 200


@cache
def speed_up():
    _shorten_calls()
    _keep_statements()


def _shorten_calls():
    """The driver calls the client library a dozen times for each column and parameter."""
    check = iVersioned._check

    def check_if_flagged(self):
        status = self.status
        if status.vtable.getState(status):
            check(self)

    iVersioned._check = check_if_flagged
    # Reading a description fails only for a column that it lacks, and the driver counts them first.
    iMessageMetadata_v3._check = lambda self: None
    for interface in (iStatus, iMessageMetadata_v3, iMetadataBuilder_v3):
        interface.vtable = cached_property(iVersioned.vtable.fget)
        interface.vtable.__set_name__(interface, "vtable")


def _keep_statements():
    """A cursor hands its statement back as it closes, and the connection frees them all."""
    prepare, close, disconnect = Connection._prepare, Cursor.close, Connection._close
    # Not on the connection: if that were collected, they would be finalized in any order.
    by_connection = {}

    def take(connection, sql, transaction):
        kept = by_connection.setdefault(id(connection), {})
        statement = kept.pop(sql, None) or prepare(connection, sql, transaction)
        if connection.dsn.partition(":")[2] in KEEPING_STATEMENTS:
            statement.kept_in = kept
        return statement

    def hand_back(cursor):
        statement, kept = cursor._stmt, getattr(cursor._stmt, "kept_in", None)
        if kept is not None and statement._istmt and statement.sql not in kept:
            cursor._clear()
            kept[statement.sql], cursor._stmt = statement, None
            if len(kept) > _MOST_KEPT:
                kept.pop(next(iter(kept))).free()
        close(cursor)

    def free_all(connection):
        for statement in by_connection.pop(id(connection), {}).values():
            statement._istmt = None  # Unlike `free`, this cannot fail on a lost connection.
            statement.free()
        disconnect(connection)

    Connection._prepare, Cursor.close, Connection._close = take, hand_back, free_all
