"""The server's error numbers, which MySQL and MariaDB share unless marked."""

import sqlalchemy as sa

LOCK_WAIT_TIMEOUT = 1205
DEADLOCK = 1213
NO_SUCH_SAVEPOINT = 1305
TRANSACTION_IN_PROGRESS = 1568
#: Access to a database, a table or a column was denied, or a privilege is missing.
DENIED = (1044, 1142, 1143, 1227)
#: A read-only table, server option, transaction, server mode or InnoDB.
READ_ONLY = (1036, 1290, 1792, 1836, 1874)
ABORTED = (
    DEADLOCK,
    1020,  # a record has changed since it was read
    1412,  # a table's definition has changed
    3101,  # MySQL's group replication has rolled the transaction back
)
UNAVAILABLE = (
    LOCK_WAIT_TIMEOUT,
    *(1021, 1030, 1114),  # a full disk, a storage engine's failure, a full table
    *(1037, 1038, 1041, 1206),  # out of memory
    *(1047, 1053),  # a Galera node that is not ready; a shutdown
    *(1317, 1969, 3024),  # a statement was killed, or timed out on MariaDB or MySQL
)


def number(error: sa.exc.DBAPIError) -> int:
    """Return the error number. Most drivers have it as the first argument, others in `errno`."""
    first = error.orig.args[0] if error.orig is not None and error.orig.args else None
    return first if isinstance(first, int) else getattr(error.orig, "errno", 0)
