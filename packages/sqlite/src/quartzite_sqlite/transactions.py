"""What state the driver's transaction is in, in each of the driver's modes."""

import sqlite3
from contextlib import closing
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import ManagesConnection

from quartzite_core.database.connections import connect_arguments


def autocommit_setting(engine: sa.Engine, driver: Any) -> object:
    """Python 3.12's `autocommit`, which is a bool only if it was set. aiosqlite hides it."""
    if hasattr(driver, "autocommit") or not engine.dialect.is_async:
        return getattr(driver, "autocommit", None)
    return (connect_arguments(engine) or {}).get("autocommit")


def has_begun(engine: sa.Engine, pooled: ManagesConnection) -> bool:
    """Whether somebody has a transaction open on the driver's connection."""
    driver: Any = pooled.driver_connection
    if not driver.in_transaction or autocommit_setting(engine, driver) is not False:
        return bool(driver.in_transaction)
    # In this mode even an idle connection has one. SQLite refuses a checkpoint once that has read
    # or written. Before 3.51, NOOP means PASSIVE, which changes no content and waits for nobody.
    adapted: Any = pooled.dbapi_connection
    try:
        with closing(adapted.cursor()) as cursor:
            cursor.execute("PRAGMA wal_checkpoint(NOOP)")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_LOCKED
    return False
