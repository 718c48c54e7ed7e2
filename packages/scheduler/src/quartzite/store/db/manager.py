"""Running work in a transaction: ours, retried whole, or the caller's."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NoReturn, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, StatementError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from quartzite.model.clock import Clock
from quartzite.model.errors import StoreError
from quartzite.model.settings import Settings
from quartzite.process.forks import notice_fork
from quartzite.process.timers import Timer, timers
from quartzite.schema.installation import REQUIRED, Parts
from quartzite.store.db.connection_cache import ConnectionCache
from quartzite.store.db.driver_errors import scrub
from quartzite.store.db.store import PLAIN_OPTIONS, Store
from quartzite.store.db.transaction import Transaction
from quartzite.store.db.turns import Turns
from quartzite_core.database.connections import BUFFERED, has_set_up_listener
from quartzite_core.database.engines import describe_error
from quartzite_core.dialect.runtime import ErrorKind, TransactionOptions
from quartzite_core.errors import ConfigurationError

Returned = TypeVar("Returned")
Work = Callable[[Transaction], Returned]

_PAUSES_BEFORE_RETRIES = (0.0, 0.05, 0.25, 1.0)
#: After a failover, the first new connection reaches the new primary.
_RETRIES = {ErrorKind.ABORTED: len(_PAUSES_BEFORE_RETRIES), ErrorKind.READ_ONLY: 1}
_WATCHDOG_MARGIN = 1.0
_BRIEF_TIMEOUT = 2.0
_PATIENT_TIMEOUT = 600.0
_AT_ONCE = nullcontext()


@dataclass
class WriteCheck:
    """Work that raises unless the scheduler may write. It precedes each write until it passes."""

    work: Work[None]
    passed: bool = False


@dataclass(frozen=True)
class TransactionManager:
    store: Store
    engine: Engine
    settings: Settings
    clock: Clock
    committed: Callable[[Transaction], None]
    timeout: float
    write_check: WriteCheck
    settle_fan_ins: Work[None]
    """Follows work that has ended a parent, and leaves in `tx.fan_ins` those that still wait."""
    connection_cache: ConnectionCache | None
    idle_timeout: float | None = None
    parts: Parts = REQUIRED
    """The tables that the work uses, besides the history's."""
    turns: Turns | None = None
    """Where to wait, if the engine's pool is one that nodes share."""
    node: Callable[[], str] | None = None
    """Tells which node the work is for. A node may take another id while it runs."""

    @property
    def scheduler(self) -> str:
        return self.settings.name

    @property
    def history(self) -> bool:
        return self.settings.history is not None

    @cached_property
    def with_additions(self) -> "TransactionManager":
        """For work on the py_* tables. It raises where they are missing, or closed to the role."""
        return replace(self, parts=self.parts | {"additions"})

    def checking_again(self) -> "TransactionManager":
        """A copy whose first write is checked, even if this one's has passed."""
        return replace(self, write_check=WriteCheck(self.write_check.work))

    @cached_property
    def brief(self) -> "TransactionManager":
        """For work that may meet a caller's lock where it cannot pass over it, as in an insert."""
        if self.store.runtime.embedded:
            return self  # There, waiting is the only way to get a turn.
        return replace(self, timeout=min(self.timeout or _BRIEF_TIMEOUT, _BRIEF_TIMEOUT))

    @cached_property
    def patient(self) -> "TransactionManager":
        """For the search of a bulk change, which may have to sort millions of rows."""
        return replace(self, timeout=self.timeout and max(self.timeout, _PATIENT_TIMEOUT))

    @cached_property
    def _beside_caller(self) -> "TransactionManager":
        return replace(self, engine=self.store.side_engine, connection_cache=None)

    @cached_property
    def _needs(self) -> Parts:
        return self.parts | {"history"} if self.history else self.parts

    def _options(self, write: bool, **kind: bool) -> TransactionOptions:
        timeout = self.timeout or None
        return TransactionOptions(write, timeout, self.idle_timeout or timeout, owner=None, **kind)

    @cached_property
    def _write_options(self) -> dict[tuple[bool, bool], TransactionOptions]:
        return {
            (single, again): self._options(True, single_statement=single, idempotent=again)
            for single, again in product((False, True), repeat=2)
        }

    def read(self, work: Work[Returned], *, by_index: bool = False) -> Returned:
        notice_fork()
        self.store.ensure_schema(needs=self._needs)
        if self.engine is self.store.working_engine and self.connection_cache is not None:
            self.store.pools.renew_for_reading(self.engine)
        options = self._options(False, by_index=by_index, single_statement=True, idempotent=True)
        return self._attempts(work, options)

    def write(
        self,
        work: Work[Returned],
        connection: Connection | None = None,
        *,
        single_statement: bool = False,
        idempotent: bool = False,
    ) -> Returned:
        """With a connection, work in its transaction, and leave commit and errors to its owner.

        `single_statement` and `idempotent` are as in `TransactionOptions`. In a caller's
        transaction, a single statement must bring its own timeout, which saves two round trips.
        """
        notice_fork()
        if self.store.is_a_copy:
            raise ConfigurationError(
                "This child process has only a copy of the in-memory store, or a stand-in, where "
                "nothing would run the job. Give the scheduler a store in a file or a server. For "
                "process=True, make that store from a URL, or pass process_factory=."
            )
        own = self
        if connection is not None:
            with _plain_options(connection), self._passing_errors_on(connection):
                # The work joins whatever the driver has open, so the checks must not end that.
                was_idle = not connection.in_transaction()
                if was_idle and self.store.runtime.may_have_begun(connection):
                    connection.begin()
                self.store.check_reaches(connection)
                self.store.ensure_schema(needs=self._needs, connection=connection, write=True)
                if self.store.runtime.join_transaction(connection):
                    return self._joined(work, connection, single_statement)
                if was_idle:
                    connection.commit()  # This does nothing unless the checks have begun one.
            # It autocommits, so the work needs another connection, and it may be its pool's last.
            if connection.engine.pool is self.engine.pool and not has_set_up_listener(self.engine):
                own = self._beside_caller
        if not own.write_check.passed:
            own._check_may_write()
        self.store.ensure_schema(needs=self._needs, write=True)
        return own._attempts(work, self._write_options[single_statement, idempotent])

    def write_if_ready(self, work: Work[Returned]) -> Returned | None:
        """Write a single statement, if nothing else has to be waited for, not even a connection.

        None means that nothing was written, and that `write` is to do it.
        """
        notice_fork()
        options = self._write_options[True, False]
        checked = self.write_check.passed and self.clock.skew() == 0
        if not checked or (connection := self._ready_connection(options)) is None:
            return None
        try:
            answer, tx = self._at_once(work, options, connection)
        except StoreError as error:
            if error.failure not in _RETRIES:
                raise
            return None
        self.committed(tx)
        return answer

    def _joined(self, work: Work[Returned], connection: Connection, single: bool) -> Returned:
        if single and self.write_check.passed:
            return self._work(work, connection, joined=True)[0]
        with self.store.runtime.statement_timeout(connection, self.timeout):
            if not self.write_check.passed:
                self._work(self.write_check.work, connection, joined=True)
                self.write_check.passed = True
            return self._work(work, connection, joined=True)[0]

    def _check_may_write(self) -> None:
        self.read(self.write_check.work, by_index=True)
        self.write_check.passed = True

    @contextmanager
    def for_caller(self) -> Iterator[Connection]:
        """Open a transaction with our isolation level and timeout, for a caller to work in."""
        notice_fork()
        self.store.ensure_schema(needs=self._needs, write=True)
        if not self.write_check.passed:
            self._check_may_write()
        options = TransactionOptions(True, self.timeout or None, idle_timeout=None, by_index=False)
        try:
            with (
                self.store.live_connection() as connection,
                self.store.runtime.transaction(connection, options),
            ):
                yield connection
        except DBAPIError as error:
            self._classify(error, self.store.engine)
            raise

    @contextmanager
    def _passing_errors_on(self, connection: Connection) -> Iterator[None]:
        """A caller gets SQLAlchemy's own error, to retry by, but without the job's arguments."""
        unrelated = sys.exception()
        try:
            yield
        except StatementError as error:
            if isinstance(error, DBAPIError):
                self._classify(error, connection.engine)
            scrub(error, unrelated)
            raise

    def _classify(self, error: DBAPIError, engine: Engine) -> ErrorKind:
        """Tell an error's kind, and see that connections with the same fault are not used again."""
        failure = self.store.runtime.classify(error)
        if failure is ErrorKind.READ_ONLY:
            self.store.pools.discard_read_only(engine)
        if failure is ErrorKind.READ_ONLY or error.connection_invalidated:
            self.store.pools.empty_caches()
        return failure

    def _aside(self, beside: Connection, work: Work[Returned], *, write: bool) -> Returned:
        """The caller's transaction may hold what a write needs, so that does not wait for long.

        Whoever asks for a write must be able to go on after a `StoreError`.
        """
        store = self.store
        find_schema = partial(store.runtime.schema_of, table=store.tables.triggers)
        # The caller or a listener may have moved the connection to another schema's tables.
        theirs = None if store.schema else find_schema(beside)

        def checked(tx: Transaction) -> Returned:
            if write and not store.schema and find_schema(tx.connection) != theirs:
                raise StoreError("The transaction uses other tables than a new connection does.")
            return work(tx)

        # Writes are too rare to keep a connection for. Closing a pool that other threads use would
        # leave theirs open, so each write has its own.
        engine = store.engine_on(store.pools.new() if write else store.side_engine.pool)
        if theirs and not write:  # Some writes are SQL text, which no map would move.
            engine.update_execution_options(schema_translate_map={None: theirs})
        timeout = self.brief.timeout if write else self.timeout
        try:
            own = replace(
                self, engine=engine, timeout=timeout, turns=None, connection_cache=None, node=None
            )
            options = TransactionOptions(write, timeout or None, self.timeout or None)
            return own._attempts(checked, options)
        finally:
            if write:
                store.pools.release(engine.pool)

    def _attempts(
        self, work: Work[Returned], options: TransactionOptions, *, looks_again: bool = True
    ) -> Returned:
        if self.node is not None:
            options = options._replace(owner=self.store.session_owner(self.scheduler, self.node()))
        retries = 0
        while True:
            try:
                if (ready := self._ready_connection(options)) is not None:
                    answer, tx = self._at_once(work, options, ready)
                else:
                    answer, tx = self._transaction(work, options)
            except StoreError as error:
                if retries >= _RETRIES.get(error.failure, 0):
                    raise
                time.sleep(_PAUSES_BEFORE_RETRIES[retries])
                retries += 1
            else:
                self.committed(tx)
                if tx.fan_ins and looks_again and not self.store.runtime.embedded:
                    self._look_again(tx.fan_ins)
                return answer

    def _look_again(self, fan_ins: set[str]) -> None:
        """Their last other parents may have ended at the same time, unseen."""

        def work(tx: Transaction) -> None:
            tx.never_wait()
            tx.fan_ins |= fan_ins

        options = self._options(True)
        with suppress(StoreError):  # The work itself has committed, and the sweep looks too.
            self._attempts(work, options, looks_again=False)

    def _ready_connection(self, options: TransactionOptions) -> Connection | None:
        """Take the cached connection, if the work's one statement can be sent on it at once."""
        cache = self.connection_cache
        if cache is None or (connection := cache.take(self.engine)) is None:
            return None
        if self.store.runtime.commits_at_once(connection, options):
            return connection
        cache.keep(connection)
        return None

    def _at_once(
        self, work: Work[Returned], options: TransactionOptions, connection: Connection
    ) -> tuple[Returned, Transaction]:
        generation, unrelated = self.store.pools.generation, sys.exception()
        watchdog, succeeded = None, False
        try:
            watchdog = self._watch(connection)
            done, succeeded = self._work(work, connection, watchdog, single_statement=True), True
        except StatementError as error:
            self._raise(error, unrelated, in_doubt=not options.idempotent)
        finally:
            self._release(connection, watchdog, generation if succeeded else None)
        return done

    def _transaction(
        self, work: Work[Returned], options: TransactionOptions
    ) -> tuple[Returned, Transaction]:
        store, cache, committing = self.store, self.connection_cache, False
        generation, unrelated = store.pools.generation, sys.exception()
        try:
            with (
                store.write_lock.hold(write=options.write, timeout=self.timeout),
                _AT_ONCE if self.turns is None else self.turns.take(store.command_timeout),
            ):
                cached = cache and cache.take(self.engine)
                connection = cached or self.engine.connect().execution_options(**BUFFERED)
                watchdog, reusable = None, False
                try:
                    watchdog = self._watch(connection)
                    connection.commit()  # An engine_connect listener may have begun a transaction.
                    with store.runtime.transaction(connection, options) as commits_at_once:
                        committing = bool(commits_at_once)
                        done = self._work(
                            work, connection, watchdog, single_statement=options.single_statement
                        )
                        committing = True
                    reusable = bool(commits_at_once)
                finally:
                    self._release(connection, watchdog, generation if reusable else None)
                return done
        except StatementError as error:
            self._raise(error, unrelated, in_doubt=committing and not options.idempotent)
        except PoolTimeoutError as error:
            raise StoreError(
                "The engine's pool has no free connection. Enlarge it; or, inside a transaction, "
                "pass that to enqueue with using(connection=...)."
            ) from error

    def _release(
        self, connection: Connection, watchdog: Timer | None, generation: int | None
    ) -> None:
        """A connection is cached only if it is given the pools' present generation."""
        if watchdog is not None:
            timers.cancel(watchdog)
        if self.connection_cache is not None and generation == self.store.pools.generation:
            self.connection_cache.keep(connection)
        else:
            connection.close()

    def _raise(
        self, error: StatementError, unrelated: BaseException | None, *, in_doubt: bool
    ) -> NoReturn:
        if not isinstance(error, DBAPIError):
            scrub(error, unrelated)
            raise error
        failure = self._classify(error, self.engine)
        scrub(error, unrelated)
        cause = describe_error(error, self.engine.url)
        if in_doubt and error.connection_invalidated:
            raise StoreError(
                f"The connection was lost during a commit ({cause}), so the change may or may "
                "not be stored. Check before you repeat it."
            ) from error
        raise StoreError(f"{_ERROR_MESSAGES[failure]}: {cause}", failure) from error

    def _watch(self, connection: Connection) -> Timer | None:
        """Abort the connection from here if the server or the network hangs past the timeout."""
        if not self.timeout:
            return None
        abort = partial(self.store.runtime.abort, connection.connection.driver_connection)
        whole = self.store.runtime.has_whole_second_timeouts
        timeout = math.ceil(self.timeout) if whole else self.timeout
        return timers.start(timeout + min(timeout, _WATCHDOG_MARGIN), abort)

    def _work(
        self,
        work: Work[Returned],
        connection: Connection,
        watchdog: Timer | None = None,
        *,
        joined: bool = False,
        single_statement: bool = False,
    ) -> tuple[Returned, Transaction]:
        tx = Transaction(self.store, connection, self.settings, self.clock.ticks())
        tx.watchdog, tx.joined, tx.single_statement = watchdog, joined, single_statement
        if not self.store.runtime.embedded:
            tx.aside = partial(self._aside, connection)
        if self.clock.skew() != 0:
            # The machine may also have been suspended, which the monotonic clock does not count.
            self.clock.compare(tx.server_time())
            tx.now = self.clock.ticks()
        answer = work(tx)
        if tx.fan_ins:
            self.settle_fan_ins(tx)
        if tx.wake is not None and not tx.notified:
            channel = self.store.channel(self.scheduler)
            payload = f"{tx.wake}{self.store.address.suffix}"
            self.store.runtime.notify(tx.connection, channel, payload)
        return answer, tx


@contextmanager
def _plain_options(connection: Connection) -> Iterator[None]:
    """Suspend those of a caller's execution options that are meant for its own statements."""
    options = connection.get_execution_options()
    theirs = {name: options[name] for name in PLAIN_OPTIONS if options.get(name)}
    if not theirs:
        yield
        return
    connection.execution_options(**{name: PLAIN_OPTIONS[name] for name in theirs})
    try:
        yield
    finally:
        connection.execution_options(**theirs)


_ERROR_MESSAGES = {
    ErrorKind.ABORTED: "The database kept aborting the transaction",
    ErrorKind.UNAVAILABLE: "The database is unreachable or busy",
    ErrorKind.READ_ONLY: "The database is read-only, as during a failover",
    ErrorKind.REFUSED: "The database refused a statement",
}
