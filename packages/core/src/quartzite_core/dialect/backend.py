"""The part of a dialect that connects: it reads the catalog, takes the lock and runs DDL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa

from quartzite_core.dialect.surveyor import Surveyor
from quartzite_core.errors import ConfigurationError
from quartzite_core.model.changes import Change, Step
from quartzite_core.model.inventory import Outline
from quartzite_core.model.shapes import Catalog, Expression, Model
from quartzite_core.options import ApplyOptions

T = TypeVar("T")


class DdlErrorKind(Enum):
    """Why the database refused a DDL statement or a read of the catalog."""

    #: Another session blocked the statement, so a retry may succeed.
    BUSY = auto()
    DENIED = auto()
    OTHER = auto()


class Lock(ABC):
    """A migration lock that the server or the operating system releases when its holder dies."""

    @abstractmethod
    def try_acquire(self) -> bool:
        """Take the lock if it is free. Never wait, and hold nothing on failure."""

    @abstractmethod
    def is_held(self) -> bool: ...

    def describe_holder(self) -> str | None:
        """Describe the session that holds the lock, if the database can tell."""
        return None


class Backend(ABC):
    #: Maps SQLAlchemy's name of each synchronous driver to its module, in order of preference.
    drivers: ClassVar[Mapping[str, str]]
    async_drivers: ClassVar[tuple[str, ...]] = ()
    #: DDL can be part of a caller's transaction and rolls back with it.
    has_transactional_ddl: ClassVar[bool]
    #: One write transaction blocks every other writer, including our own other connections.
    has_single_writer: ClassVar[bool] = False
    #: A transaction cannot use the tables and columns that were added after it began.
    has_catalog_snapshots: ClassVar[bool] = False
    #: A name without a schema is looked up in a list of schemas.
    has_search_path: ClassVar[bool] = False
    surveyor: ClassVar[Surveyor] = Surveyor()

    @abstractmethod
    def create_engine(self, url: sa.URL) -> sa.Engine:
        """Create an engine with safe settings, such as a connect timeout, without connecting.

        An option that the driver would refuse or misread raises `ConfigurationError` here.
        """

    def patch_dialect(self, dialect: sa.Dialect) -> None:  # noqa: B027
        """Fill the gaps in a third-party SQLAlchemy dialect. This must be idempotent."""

    def extend_alembic(self) -> None:  # noqa: B027
        """Register this database with Alembic if needed. The driver may not be installed."""

    def read_keywords(self, text: str) -> sa.URL | None:
        """Read key=value pairs, if they are this database's own way to write an address."""
        return None

    def read_hosts(self, hosts: str) -> dict[str, str]:
        """Turn a URL's list of hosts, or its percent-encoded host, into options.

        An empty result leaves the text to the driver.
        """
        raise ConfigurationError(
            "The database URL has several hosts or an encoded one, and this database's driver "
            "takes one plain name. Give the primary's, or a proxy's."
        )

    def from_jdbc(self, url: sa.URL) -> sa.URL:
        """Translate the options that mean something else to the JDBC driver, or refuse the URL."""
        return url

    def from_async(self, url: sa.URL, arguments: dict[str, Any]) -> tuple[sa.URL, dict[str, Any]]:
        """Translate an async driver's `connect_args` for the synchronous one, or refuse them."""
        return url, arguments

    def is_in_memory(self, engine: sa.Engine) -> bool:
        """Whether the database is in memory, so that a second connection would not see it."""
        return False

    def check_exists(self, engine: sa.Engine) -> None:  # noqa: B027
        """Raise `DatabaseMissingError` if merely connecting would create the database."""

    def check_idle(self, engine: sa.Engine) -> None:  # noqa: B027
        """Refuse an in-memory engine while the application has work open on its one connection."""

    def prepare_own_connection(self, driver_connection: Any) -> None:  # noqa: B027
        """Configure a driver connection that we opened for our own use."""

    def keep_set_up(self, connection: sa.Connection) -> None:  # noqa: B027
        """Commit the transaction that a pool's listener has left open, with its settings.

        One that shows signs of being the caller's, such as a write, is left open instead.
        """

    def in_transaction(self, connection: sa.Connection) -> bool:
        """Whether a transaction is really open, or if the driver cannot tell, SQLAlchemy's view."""
        return connection.in_transaction()

    def wait_for_writer(self, connection: sa.Connection) -> None:  # noqa: B027
        """With `has_single_writer`, wait until no other connection has a write transaction open."""

    @abstractmethod
    def read_catalog(self, connection: sa.Connection, model: Model) -> Catalog:
        """Read the objects that have the model's names, in a fixed number of statements.

        This writes nothing, needs no privileges on the tables, and resolves the default schema.
        """

    def survey(
        self,
        connection: sa.Connection,
        outline: Outline,
        describe: Callable[[], Model],
        compare: Callable[[Model, Catalog], T],
    ) -> tuple[Catalog, T]:
        """Describe a model, read its catalog and compare them, for a strict comparison.

        Neither function uses the connection. While they run, a dialect may read by the `outline`,
        and may read ahead for its surveyor.
        """
        model = describe()
        catalog = self.read_catalog(connection, model)
        return catalog, compare(model, catalog)

    def normal_forms(
        self, connection: sa.Connection, asked: Sequence[Expression]
    ) -> Sequence[str | None]:
        """Return for each expression a text that is equal for all ways to write it, or None.

        It takes a fixed number of statements, and needs no privileges on the tables. If the server
        rejects an expression, this may raise its error, but must leave the transaction usable.
        """
        return [None] * len(asked)

    @abstractmethod
    def find_tables(self, connection: sa.Connection, suffix: str) -> list[tuple[str | None, str]]:
        """Return the schema and name of each table whose name ends in `suffix`, in any case."""

    def search_path(self, connection: sa.Connection) -> tuple[list[str], bool]:
        """Return the schemas on the search path, and whether this connection chose them itself."""
        return [], False

    @abstractmethod
    def lock(
        self, bind: sa.Engine | sa.Connection, name: str, *, joined: bool
    ) -> AbstractContextManager[Lock]:
        """Return a context manager for a lock that is not yet acquired, and is released on exit.

        If `joined`, `bind` is a connection in the caller's transaction, and the lock lasts as long
        as that transaction.
        """

    @abstractmethod
    def run(
        self,
        connection: sa.Connection,
        change: Change,
        step: Step,
        options: ApplyOptions,
        *,
        joined: bool,
    ) -> None:
        """Run one step, waiting `options.table_wait` at most for a lock that stalls traffic.

        Commit it, unless `joined`. Leave the connection usable and its settings as they were.
        """

    def lift_time_limits(self, connection: sa.Connection) -> None:  # noqa: B027
        """Let the connection's present transaction run for as long as it needs."""

    @abstractmethod
    def classify(self, error: sa.exc.DBAPIError) -> DdlErrorKind: ...

    def remedy(self, error: sa.exc.DBAPIError) -> str | None:
        """Return advice for a refused change, if the database's own message gives none."""
        return None

    def describe_blockers(self, connection: sa.Connection, change: Change) -> str | None:
        """Describe the sessions that block a change, if the database can tell."""
        return None
