"""PostgreSQL at run time: transactions with timeouts, error codes and LISTEN/NOTIFY."""

import math
import selectors
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Table,
    Text,
    any_,
    literal,
    literal_column,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, insert
from sqlalchemy.exc import DBAPIError

from quartzite_core.database.connections import BUFFERED, is_borrowed
from quartzite_core.database.session_settings import SessionSettings
from quartzite_core.dialect.runtime import ErrorKind, Runtime, Subscription, TransactionOptions
from quartzite_postgres import owners
from quartzite_postgres.sessions import autocommits, has_unseen_transaction
from quartzite_postgres.subscriptions import Psycopg2Subscription, PsycopgSubscription

# These SQLSTATE classes and codes are from appendix A of the PostgreSQL manual.
_ABORTED = ("08", "40", "57P", "25P03")  # connection, rollback, shutdown, idle too long
_UNAVAILABLE = ("53", "55P03", "57", "58")  # resources, lock, cancel, I/O
_READ_ONLY = "25006"

# These plan types are turned off to force index scans. A queue's tables swing between empty and
# huge faster than their statistics follow, and a plan made for an empty table, such as a foreign
# key's check, is cached for the session. The cost penalty on a disabled plan type would start the
# JIT compiler, so that is turned off too.
_NON_INDEX_PLANS = (
    "enable_seqscan",
    "enable_bitmapscan",
    "enable_sort",
    "enable_hashjoin",
    "enable_mergejoin",
)

_SET_TIMEOUT_IF_NONE = text(
    "SELECT set_config('statement_timeout', :milliseconds, true) "
    "WHERE current_setting('statement_timeout') = '0'"
)
# A store with no timeout may get a connection that another store has set one on.
_RESET_IDLE = "".join(
    f", set_config('{name}', NULL, false)"
    for name in (
        "idle_in_transaction_session_timeout",
        "tcp_user_timeout",
        "tcp_keepalives_idle",
        "tcp_keepalives_interval",
        "tcp_keepalives_count",
    )
)
_SCHEMA_OF = text(
    "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
    "WHERE c.oid = to_regclass(quote_ident(:name))"
)
_NOTIFY = text("SELECT pg_notify(:channel, :payload)")


_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
#: Each driver's number for that isolation level.
_READ_COMMITTED = {"psycopg": 2, "psycopg2": 1}
_SESSION = "quartzite.session"
_ASSUME_ALIVE_SECONDS = 1.0
"""Seconds after its last use for which a connection is taken to be alive."""


@dataclass
class _DirectSession:
    """The state of our own connection when it reaches the server directly, with no pooler."""

    selector: selectors.BaseSelector
    settings: str | None = None
    mark: str | None = None
    autocommits: TransactionOptions | None = None
    """The options of its last use, if that needed no transaction."""
    used_at: float = 0.0

    def may_autocommit(self, options: TransactionOptions) -> bool:
        """On a dead connection BEGIN fails harmlessly, whereas a failed autocommit write may or may
        not have committed. So a write must be idempotent, or the connection look alive.
        """
        return options.single_statement and (options.idempotent or self.seems_alive())

    def seems_alive(self) -> bool:
        """Whether the connection was used recently and its socket has no error or EOF to read."""
        return time.monotonic() < self.used_at + _ASSUME_ALIVE_SECONDS and not self.selector.select(
            0
        )


@cache
def _settings(options: TransactionOptions, *, local: bool) -> str:
    """Return the calls that apply the settings. Local ones cannot leak through a pooler."""
    settings = dict.fromkeys(_NON_INDEX_PLANS, "off" if options.by_index else "on") | {"jit": "off"}
    settings["statement_timeout"] = str(math.ceil((options.timeout or 0) * 1000))
    if options.idle_timeout:
        idle = math.ceil(options.idle_timeout * 1000)
        settings["idle_in_transaction_session_timeout"] = str(idle)
        settings["tcp_user_timeout"] = str(idle)  # for a client that stops reading mid-answer
        if not local:
            # Only keepalives notice a client that vanishes halfway through sending a statement.
            settings["tcp_keepalives_idle"] = str(math.ceil(options.idle_timeout / 2))
            settings["tcp_keepalives_interval"] = str(math.ceil(options.idle_timeout / 6))
            settings["tcp_keepalives_count"] = "3"
    if not local:
        settings["default_transaction_isolation"] = "read committed"
        settings["plan_cache_mode"] = f"force_{'generic' if options.by_index else 'custom'}_plan"
    calls = [f"set_config('{name}', '{value}', {local})" for name, value in settings.items()]
    calls.append(  # PostgreSQL 12 has no such setting.
        "CASE WHEN current_setting('enable_incremental_sort', true) <> '' THEN "
        f"set_config('enable_incremental_sort', '{settings['enable_sort']}', {local}) END"
    )
    return ", ".join(calls)


def _select(connection: Connection, *calls: str | None) -> None:
    query = f"SELECT {', '.join(filter(None, calls))}"
    connection.exec_driver_sql(query, execution_options=BUFFERED)


@lru_cache(256)
def _insert_if_absent(table: Table) -> Executable:
    statement = insert(table).on_conflict_do_nothing(index_elements=table.primary_key.columns)
    return statement.returning(literal_column("1", BigInteger))


@contextmanager
def _read_committed(connection: Connection) -> Iterator[None]:
    """SQLAlchemy's option ends by setting the engine's level, not the one that the connection had.

    That may come from a listener, from `connect_args` or from the driver's pool.
    """
    with SessionSettings(connection) as session:
        if (level := _READ_COMMITTED.get(connection.dialect.driver)) is None:
            connection.execution_options(isolation_level="READ COMMITTED")
        else:
            session.set("autocommit", False)
            session.set("isolation_level", level)
        yield


def _is_direct(raw: Any) -> bool:
    """Whether there is no pooler. A pooler reports a made-up process id to its clients."""
    raw.commit()  # A rollback would undo what the engine's listeners have set.
    with raw.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        direct: bool = cursor.fetchone()[0] == raw.info.backend_pid
    raw.rollback()
    return direct


def _socket_of(raw: Any) -> socket.socket:
    return socket.socket(fileno=socket.dup(raw.fileno()))


def _keep_alive(raw: Any) -> None:
    """Enable TCP keepalives, which detect a dropped connection in a minute and keep a NAT open."""
    with _socket_of(raw) as duplicate:
        if duplicate.family in (socket.AF_INET, socket.AF_INET6):
            duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEP_ALIVE.items():
                if hasattr(socket, name):
                    duplicate.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _selector_for(raw: Any) -> selectors.BaseSelector:
    """Watch the connection's socket. This selector holds no descriptor, so it needs no closing."""
    selector = _Selector()
    selector.register(raw.fileno(), selectors.EVENT_READ)
    return selector


class PostgresRuntime(Runtime):
    shares_locked_rows = True

    def prepare_session(self, driver_connection: Any, info: dict[Any, Any]) -> None:
        if not hasattr(driver_connection, "info"):
            return
        _keep_alive(driver_connection)
        if _is_direct(driver_connection):
            info[_SESSION] = _DirectSession(_selector_for(driver_connection))
            driver_connection.isolation_level = None
            if hasattr(driver_connection, "prepare_threshold"):
                driver_connection.prepare_threshold = 1

    @contextmanager
    def transaction(self, connection: Connection, options: TransactionOptions) -> Iterator[bool]:
        if has_unseen_transaction(connection):
            connection.begin().commit()  # The driver's mode can change only between transactions.
        session: _DirectSession | None = connection.info.get(_SESSION)
        local = session is None
        settings = _settings(
            options._replace(owner=None) if options.owner else options, local=local
        )
        mark = options.owner and owners.marking(options.owner, local=local)
        if session is None:
            with _read_committed(connection), connection.begin():
                _select(connection, settings, mark)
                yield False
            return
        raw: Any = connection.connection.driver_connection
        settings += "" if options.idle_timeout else _RESET_IDLE
        session.autocommits = None
        if session.settings != settings or (mark and session.mark != mark):
            session.mark = None  # A failure does not roll a new mark back.
            raw.autocommit = True
            with connection.begin():
                _select(connection, None if session.settings == settings else settings, mark)
            session.settings, session.mark = settings, mark
        autocommit = session.may_autocommit(options)
        if raw.autocommit != autocommit:
            raw.autocommit = autocommit
        if autocommit:
            session.autocommits = options
            yield True
        else:
            with connection.begin():
                yield False
        session.used_at = time.monotonic()

    def commits_at_once(self, connection: Connection, options: TransactionOptions) -> bool:
        session: _DirectSession | None = connection.info.get(_SESSION)
        if session is None or session.autocommits != options or not session.may_autocommit(options):
            return False
        session.used_at = time.monotonic()
        return True

    def may_have_begun(self, connection: Connection) -> bool:
        return has_unseen_transaction(connection)

    def join_transaction(self, connection: Connection) -> bool:
        return not autocommits(connection)

    @contextmanager
    def statement_timeout(self, connection: Connection, timeout: float) -> Iterator[None]:
        """Keep the caller's own timeout, if any. A database error leaves nothing to restore."""
        changed = connection.execute(
            _SET_TIMEOUT_IF_NONE, {"milliseconds": str(math.ceil(timeout * 1000))}
        ).first()
        try:
            yield
        except DBAPIError:
            changed = None
            raise
        finally:
            if changed is not None and not connection.invalidated:
                connection.exec_driver_sql("SET LOCAL statement_timeout = 0")

    def can_use_later_commits(self, connection: Connection) -> bool:
        level = connection.exec_driver_sql("SHOW transaction_isolation").scalar_one()
        return level in ("read committed", "read uncommitted")

    def database_identity(self, connection: Connection) -> str | None:
        return str(connection.exec_driver_sql("SELECT current_database()").scalar_one())

    def schema_of(self, connection: Connection, table: Table) -> str | None:
        schema: str | None = connection.scalar(_SCHEMA_OF, {"name": table.name})
        return schema

    def abort(self, driver_connection: Any) -> None:
        if not driver_connection.closed:
            with _socket_of(driver_connection) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def end_stalled_sessions(
        self, connection: Connection, owner: str, tables: Sequence[Table], seconds: float
    ) -> int:
        return owners.end_stalled(connection, owner, tables, seconds)

    def classify(self, error: DBAPIError) -> ErrorKind:
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None) or ""
        if error.connection_invalidated or code.startswith(_ABORTED):
            return ErrorKind.ABORTED
        if code == _READ_ONLY:
            return ErrorKind.READ_ONLY
        if code.startswith(_UNAVAILABLE) or error.statement is None:
            return ErrorKind.UNAVAILABLE
        return ErrorKind.REFUSED

    def unix_microseconds(self) -> ColumnElement[int]:
        return literal_column(
            "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)", BigInteger
        )

    def is_in(self, value: ColumnElement[Any], choices: Sequence[str]) -> ColumnElement[bool]:
        """One array is one parameter, so the statement's text does not depend on the choices."""
        return value == any_(literal(list(choices), ARRAY(Text)))

    def insert_if_absent(
        self, connection: Connection, table: Table, row: Mapping[str, Any]
    ) -> bool:
        return connection.execute(_insert_if_absent(table), row).first() is not None

    def notify(self, connection: Connection, channel: str, payload: str) -> None:
        connection.execute(_NOTIFY, {"channel": channel, "payload": payload})

    def subscribe(self, engine: Engine) -> Subscription | None:
        if engine.driver not in ("psycopg", "psycopg2"):
            return None
        with ExitStack() as cleanup:
            pooled = engine.raw_connection()
            raw: Any = pooled.driver_connection
            pooled.detach()
            pooled.invalidate()  # Once detached, it lets go of the connection without closing it.
            cleanup.callback(raw.close)
            if is_borrowed(raw) or not _is_direct(raw):
                return None  # A pooler would pass the listening session to others.
            raw.autocommit = True
            kind = PsycopgSubscription if engine.driver == "psycopg" else Psycopg2Subscription
            subscription = kind(raw, _selector_for(raw), engine.dialect.identifier_preparer.quote)
            cleanup.pop_all()
        return subscription


runtime = PostgresRuntime()
