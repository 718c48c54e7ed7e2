"""An upgrade on a live database: one lock covers the managed tables and every revision."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

import sqlalchemy as sa
from alembic.runtime.environment import EnvironmentContext
from alembic.runtime.migration import RevisionStep

from quartzite_core.alembic.commands import as_command_error
from quartzite_core.alembic.revisions import EarlierRevisions
from quartzite_core.alembic.settings import Settings
from quartzite_core.applying import apply
from quartzite_core.database.connections import Bind, open_bind, rolled_back
from quartzite_core.dialect.registry import dialect_of
from quartzite_core.errors import (
    ApplyError,
    LockLostError,
    LockTimeoutError,
    PermissionDeniedError,
    SchemaDriftError,
)
from quartzite_core.locking import MigrationLock, migration_lock
from quartzite_core.managed import ManagedSchema
from quartzite_core.model.changes import CreateTable
from quartzite_core.options import ApplyOptions, Progress
from quartzite_core.planning import plan
from quartzite_core.search_path import check_search_path

# The logger is a child of Alembic's, because fileConfig() in env.py disables unlisted loggers.
logger = logging.getLogger("alembic.quartzite")


class OnlineUpgrade:
    """The managed tables come first. What cannot is tried again as the revisions run."""

    def __init__(
        self, connection: sa.Connection, environment: EnvironmentContext, settings: Settings
    ) -> None:
        self._connection = connection
        self._environment = environment
        self._schemas = settings.schemas
        self._options = replace(settings.options, on_progress=settings.options.on_progress or _log)
        #: If a transaction is open at configure(), Alembic leaves it for the caller to end.
        self._caller_owns_transaction = connection.in_transaction()
        self._lock: MigrationLock | None = None
        self._has_run_a_revision = False
        self._has_read_heads = False
        #: None until the command is known to be an upgrade.
        self._earlier: EarlierRevisions | None = None
        #: The schemas that are not up to date yet, and those of them that still lack a table.
        self._unfinished: list[ManagedSchema] = []
        self._lacking_tables: list[ManagedSchema] = []

    @property
    def is_running(self) -> bool:
        return self._lock is not None

    def check_lock(self, **step: object) -> None:
        """Alembic calls this after each revision, before it commits."""
        self._has_run_a_revision = True
        if self._lock is not None:
            with as_command_error():
                self._lock.check()

    @contextmanager
    def around_transaction(self, *, is_upgrade: bool) -> Iterator[None]:
        """Wrap `begin_transaction()`. Unless `is_upgrade`, the steps will tell if it is one."""
        with ExitStack() as stack:
            with as_command_error():
                stack.enter_context(open_bind(self._connection))  # It may find a stray transaction.
                self._lock = stack.enter_context(migration_lock(self._lock_bind(), self._options))
                stack.callback(self._forget_lock)
                self._wait_for_previous_holder()
                if is_upgrade:
                    self._start()
            if not self._has_single_transaction():
                self._commit()
            yield
            self._commit_version()
            if self._unfinished:
                self._commit()
                with as_command_error():
                    self._finish()

    @contextmanager
    def around_bare_run(self, *, is_upgrade: bool) -> Iterator[None]:
        """Wrap a `run_migrations()` call whose transaction env.py commits itself."""
        if self._has_single_transaction() and not self._connection.in_transaction():
            self._connection.begin()  # The lock must last until env.py commits.
        self._caller_owns_transaction = self._connection.in_transaction()
        with self.around_transaction(is_upgrade=is_upgrade):
            yield

    def around_steps(self, steps: Sequence[RevisionStep]) -> Iterator[RevisionStep]:
        """Yield an upgrade's steps. Alembic runs each before it asks for the next."""
        self._has_read_heads = True
        if self._earlier is None:
            with self._outside_transaction(), as_command_error():
                self._start()
        assert self._earlier is not None
        for step in steps:
            yield step
            self._earlier.note(step)
            # The next revision may refer to a table that this one has made possible.
            if step is not steps[-1] and (ready := self._ready(self._lacking_tables)):
                with as_command_error():
                    self._add_tables(ready)

    def _start(self) -> None:
        check_search_path(self._connection, self._schemas, warn=warn)
        self._earlier = EarlierRevisions(
            self._environment.script, self._heads, self._schemas, dialect_of(self._connection)
        )
        ready = self._ready(self._schemas)
        self._unfinished = [schema for schema in self._schemas if schema not in ready]
        self._lacking_tables = list(self._unfinished)
        if self._attempt(ready, self._options):
            # One library's trouble must not keep the others' tables from the revisions.
            for schema in ready:
                if error := self._attempt([schema], self._options):
                    logger.warning("%s\nThis is tried again after the revisions.", error)
                    self._unfinished.append(schema)
                    self._lacking_tables += [schema] * self._lacks_tables(schema)

    def _add_tables(self, schemas: Sequence[ManagedSchema]) -> None:
        if not self._has_single_transaction():
            self._commit()
        self._commit_version()
        # Index builds are left until the revisions have committed, when they can be online.
        options = replace(self._options, blocking_only=True, on_progress=_log_finished)
        for schema in schemas:
            self._attempt([schema], options)
            if not self._lacks_tables(schema):
                self._lacking_tables.remove(schema)

    def _finish(self) -> None:
        is_at_head, due = self._is_at_head(), []
        for schema in self._unfinished:
            if not self._ready([schema]) or (
                not is_at_head
                and self._attempt([schema], self._options)
                and self._lacks_tables(schema)
            ):
                first = schema.table_names(dialect_of(self._connection))[0]
                warn(f"{first} and its library's other tables wait for a later revision.")
            else:
                due.append(schema)
        self._apply(due, self._options)

    def _ready(self, schemas: Sequence[ManagedSchema]) -> list[ManagedSchema]:
        assert self._earlier is not None
        return [schema for schema in schemas if not self._earlier.awaited_by(schema)]

    def _attempt(self, schemas: Sequence[ManagedSchema], options: ApplyOptions) -> Exception | None:
        """Apply, and return the error if it is one that a revision may resolve."""
        try:
            self._apply(schemas, options)
        except (LockLostError, LockTimeoutError, PermissionDeniedError):
            raise
        except (SchemaDriftError, ApplyError) as error:
            if self._connection.invalidated:
                raise
            return error
        return None

    def _lacks_tables(self, schema: ManagedSchema) -> bool:
        return any(isinstance(c, CreateTable) for c in plan(self._connection, schema).changes)

    def _heads(self) -> tuple[str, ...]:
        self._has_read_heads = True
        with rolled_back(self._connection):
            return self._environment.get_context().get_current_heads()

    def _is_at_head(self) -> bool:
        scripts, heads = self._environment.script, self._heads()
        if not heads:
            return not scripts.get_heads()
        return not set(heads).isdisjoint(scripts.get_heads())

    def _has_single_transaction(self) -> bool:
        """Whether one transaction spans all the revisions."""
        each = self._environment.get_context().opts["transaction_per_migration"]
        return bool(self._environment.is_transactional_ddl() and not each)

    def _outside_transaction(self) -> AbstractContextManager[None]:
        """Step out of Alembic's transaction before the first revision, so that DDL is online."""
        if self._has_single_transaction() and not self._caller_owns_transaction:
            return self._environment.get_context().autocommit_block()
        self._commit()
        return nullcontext()

    def _forget_lock(self) -> None:
        self._lock = None

    def _lock_bind(self) -> Bind:
        # Alembic commits a transaction that began after configure(), which would release a lock
        # taken in it. So in that case the lock gets a connection of its own.
        stray = self._connection.in_transaction() and not self._caller_owns_transaction
        if stray and not dialect_of(self._connection).require_backend().has_single_writer:
            return self._connection.engine
        return self._connection

    def _wait_for_previous_holder(self) -> None:
        """Wait for the previous holder's commit. A lock file is released before that happens."""
        backend = dialect_of(self._connection).require_backend()
        waits = self._caller_owns_transaction and backend.has_single_writer
        if waits and not backend.in_transaction(self._connection):
            backend.wait_for_writer(self._connection)

    def _commit_version(self) -> None:
        """Commit the version row if DDL commits implicitly, so that the next holder sees it."""
        if self._has_run_a_revision:
            self._commit_if_ddl_would()

    def _commit_if_ddl_would(self) -> None:
        """Commit the caller's transaction, on a database where a revision's DDL does so too."""
        backend = dialect_of(self._connection).require_backend()
        if self._caller_owns_transaction and not backend.has_transactional_ddl:
            self._connection.dialect.do_commit(self._connection.connection)

    def _commit(self) -> None:
        if not self._caller_owns_transaction:
            self._connection.commit()

    def _apply(self, schemas: Sequence[ManagedSchema], options: ApplyOptions) -> None:
        result = apply(self._connection, schemas, options, lock=self._lock)
        if result.applied and self._has_read_heads:
            # That read took a snapshot, in which the revisions could not use what is new.
            self._commit_if_ddl_would()
        left = result.plan
        if left.drift and not options.blocking_only:
            warn(left.report(left.drift))


def warn(message: str) -> None:
    logger.warning("%s", message)


def _log_finished(progress: Progress) -> None:
    """Leave out the changes that merely start, since they may fail after every revision."""
    if progress.kind != "started":
        logger.info("%s", progress.message)


def _log(progress: Progress) -> None:
    if progress.kind != "finished":
        level = logging.WARNING if progress.kind == "waiting" else logging.INFO
        logger.log(level, "%s", progress.message)
