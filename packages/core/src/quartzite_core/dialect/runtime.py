"""What a dialect provides for working with the tables' rows: transactions, locks and errors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import cache, lru_cache
from importlib.metadata import entry_points
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Engine,
    Integer,
    Row,
    Select,
    Table,
    and_,
    bindparam,
    func,
)
from sqlalchemy.exc import DBAPIError, IntegrityError

from quartzite_core.errors import ConfigurationError

AnySelect = TypeVar("AnySelect", bound="Select[*tuple[Any, ...]]")
KeyedStatement = TypeVar("KeyedStatement", bound="Select[*tuple[Any, ...]] | Delete")


class RowLock(Enum):
    UPDATE = auto()
    """Wait for the rows, and keep others from changing them."""
    SKIP_LOCKED = auto()
    """Like UPDATE, but skip rows that another transaction has locked."""
    SKIP_SHARED = auto()
    """The same, but also pass over rows that are only shared. See `shares_locked_rows`."""
    KEY_SHARE = auto()
    """Keep others from deleting the rows, without blocking other readers or updates."""
    READ_PAST = auto()
    """Lock nothing, and do not wait for rows that another transaction is changing."""


class ErrorKind(Enum):
    ABORTED = auto()
    """A deadlock, a write conflict or a lost connection. An immediate retry may succeed."""
    UNAVAILABLE = auto()
    """The database timed out or cannot accept work now. The data is not the cause."""
    READ_ONLY = auto()
    """The connection takes no writes. After a failover, a new one may reach the primary."""
    REFUSED = auto()
    """The database rejects the statement or one of its rows."""


class TransactionOptions(NamedTuple):
    write: bool
    timeout: float | None
    """Seconds that one statement may take, waiting for locks included."""
    idle_timeout: float | None
    """Seconds after which the server ends a transaction whose client is idle."""
    by_index: bool = True
    """The planner should use an index for every statement, whatever its statistics say."""
    single_statement: bool = False
    """The work needs no transaction around it, so it may autocommit to save round trips."""
    idempotent: bool = False
    """The work can safely be repeated if the connection is lost before the commit is confirmed."""
    owner: str | None = None
    """Whom the session works for, so that `end_stalled_sessions` can find it.

    Work with an owner must not share a pool with work that has none.
    """


class Subscription(Protocol):
    def listen(self, channel: str) -> None: ...

    def unlisten(self, channel: str) -> None: ...

    def receive(self, seconds: float) -> list[tuple[str, str]]:
        """Wait for notifications and return their channels and payloads, or none on timeout."""

    def interrupt(self) -> None:
        """From any thread: make the present or the next `receive` return at once."""

    def close(self) -> None: ...


class Runtime(ABC):
    """One database's transactions, row locks, errors, clock and notifications."""

    embedded: ClassVar[bool] = False
    """The database runs inside this process, and one transaction writes at a time."""

    skips_locked_rows: ClassVar[bool] = True
    """If false, SKIP_LOCKED waits, and the store runs its locking transactions one at a time."""

    shares_locked_rows: ClassVar[bool] = False
    """UPDATE and KEY_SHARE do not conflict, so deleting a row that we have locked may yet wait."""

    compares_text_loosely: ClassVar[bool] = False
    """Keys and `=` may ignore letter case, accents or trailing spaces. See `exact_text`."""

    callers_use_snapshots: ClassVar[bool] = False
    """A caller's transaction usually reads a snapshot; only locking reads see later commits."""

    has_whole_second_timeouts: ClassVar[bool] = False
    """The server rounds its timeouts up to whole seconds."""

    @abstractmethod
    def transaction(
        self, connection: Connection, options: TransactionOptions
    ) -> AbstractContextManager[bool | None]:
        """Run one READ COMMITTED transaction, and leave a shared connection's settings alone.

        The context's value is true if each statement commits by itself.
        """

    def commits_at_once(self, connection: Connection, options: TransactionOptions) -> bool:
        """Whether the work's one statement can be sent as it is, without `transaction`."""
        return False

    def prepare_session(self, driver_connection: Any, info: dict[Any, Any]) -> None:
        """Set up a new connection that only this runtime will use, so its settings may change."""
        return

    def may_have_begun(self, connection: Connection) -> bool:
        """Whether the driver may have a transaction that a plan would not notice, and so end."""
        return False

    @abstractmethod
    def join_transaction(self, connection: Connection) -> bool:
        """Prepare to write in a caller's transaction. Return false in autocommit mode."""

    def statement_timeout(
        self, connection: Connection, timeout: float
    ) -> AbstractContextManager[None]:
        """Put a timeout on our statements in a caller's transaction, if it has none."""
        return nullcontext()

    def can_use_later_commits(self, connection: Connection) -> bool:
        """Whether a caller's transaction can refer to a row that another commits after a miss.

        If so, a read that finds no row also keeps nobody from inserting it.
        """
        chosen = connection.get_execution_options().get("isolation_level")
        return (chosen or connection.default_isolation_level) != "SERIALIZABLE"

    def database_identity(self, connection: Connection) -> str | None:
        """Identify the database, so that a caller's connection to another one can be refused."""
        return None

    def schema_of(self, connection: Connection, table: Table) -> str | None:
        """Name the schema in which this connection now finds a table that names none."""
        return self.database_identity(connection)

    @abstractmethod
    def abort(self, driver_connection: Any) -> None:
        """Make the running statement fail. Another thread calls this, and it must not block."""

    def end_stalled_sessions(
        self, connection: Connection, owner: str, tables: Sequence[Table], seconds: float
    ) -> int:
        """End an owner's sessions that lock rows in these tables, and count them.

        This is for those that `idle_timeout` misses. They must have waited so long for the client.
        The tables are in one schema, and only the first has to exist.
        """
        return 0

    @abstractmethod
    def classify(self, error: DBAPIError) -> ErrorKind: ...

    @abstractmethod
    def unix_microseconds(self) -> ColumnElement[int]:
        """Return an expression for the server's clock, in microseconds since 1970."""

    def lock_rows(self, query: AnySelect, lock: RowLock) -> AnySelect:
        """Add a locking clause to a query of one table."""
        if lock is RowLock.READ_PAST:
            return query
        if lock is RowLock.KEY_SHARE:
            return query.with_for_update(read=True, key_share=True)
        if lock is RowLock.SKIP_SHARED:
            return query.with_for_update(skip_locked=True)
        return query.with_for_update(key_share=True, skip_locked=lock is RowLock.SKIP_LOCKED)

    def read_locked(
        self,
        connection: Connection,
        query: "Select[*tuple[Any, ...]]",
        lock: RowLock,
        *,
        limit: int | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> "Sequence[Row[*tuple[Any, ...]]]":
        """Run a query of one table that has no LIMIT, and lock its first `limit` rows."""
        if parameters is not None:
            reused = _locked(self, query, lock, limit is not None)
            return connection.execute(reused, {**parameters, "row_limit": limit}).all()
        limited = query if limit is None else query.limit(limit)
        return connection.execute(self.lock_rows(limited, lock)).all()

    def force_primary_key(self, statement: KeyedStatement, table: Table) -> KeyedStatement:
        """Make a statement that filters on whole primary keys read and lock no other row."""
        return statement

    def exact_text(self, text: ColumnElement[Any]) -> ColumnElement[Any]:
        """Return an expression that equals a string, or another like it, only on an exact match.

        Use it to compare and to group, but never select it. An index may not serve it.
        """
        return text

    def equals_exactly(self, text: ColumnElement[Any], other: Any) -> ColumnElement[bool]:
        """Compare text exactly, in a way that can still use an index."""
        if not self.compares_text_loosely or other is None:
            return text == other  # type: ignore[no-any-return]
        strictly = other if isinstance(other, str) else self.exact_text(other)
        return and_(text == other, self.exact_text(text) == strictly)

    def byte_length(self, binary: ColumnElement[Any]) -> ColumnElement[int]:
        """The size of a binary column's value, which is not sent. It is NULL for NULL."""
        return func.octet_length(binary, type_=Integer)

    def starts_with(self, text: ColumnElement[Any], prefix: str) -> ColumnElement[bool]:
        return self.exact_text(func.substr(text, 1, len(prefix))) == prefix

    def contains(self, text: ColumnElement[Any], part: str) -> ColumnElement[bool]:
        """Search for `part` in any letter case. None of its characters is a wildcard."""
        return text.icontains(part, autoescape=True)

    def is_in(self, value: ColumnElement[Any], choices: Sequence[str]) -> ColumnElement[bool]:
        """Build an IN condition, even for more choices than the database allows in one list."""
        return value.in_(choices)

    def insert_if_absent(
        self, connection: Connection, table: Table, row: Mapping[str, Any]
    ) -> bool:
        """Insert a row unless its key is taken, without aborting the transaction."""
        try:
            with connection.begin_nested():
                connection.execute(table.insert(), row)
        except IntegrityError:
            return False
        return True

    def notify(self, connection: Connection, channel: str, payload: str) -> None:
        """Notify the channel's subscribers on commit, if the database supports that."""
        return

    def subscribe(self, engine: Engine) -> Subscription | None:
        """Open a connection to listen on. Return None if notifications would not arrive."""
        return None


@lru_cache(512)
def _locked(runtime: Runtime, query: AnySelect, lock: RowLock, limited: bool) -> AnySelect:
    """Build the locking form of a parameterized query once, because it is run repeatedly."""
    limit = bindparam("row_limit", type_=Integer)
    return runtime.lock_rows(query.limit(limit) if limited else query, lock)


@cache
def runtime_for(dialect_name: str) -> Runtime:
    for entry_point in entry_points(group="quartzite.runtimes", name=dialect_name):
        runtime: Runtime = entry_point.load()
        return runtime
    known = ", ".join(sorted(entry_points(group="quartzite.runtimes").names))
    raise ConfigurationError(f"The scheduler cannot run on {dialect_name}. It runs on: {known}.")
