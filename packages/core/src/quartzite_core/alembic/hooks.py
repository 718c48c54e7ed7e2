"""Replaces configure, begin_transaction and run_migrations on one command's environment.

The module `alembic.context` forwards every call to that object, so the hooks run whichever name
env.py or its helpers reach it by, and they end with the command.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Self

import sqlalchemy as sa
from alembic.runtime.environment import EnvironmentContext
from alembic.runtime.migration import MigrationContext, RevisionStep
from alembic.util import CommandError

from quartzite_core import _compat
from quartzite_core.alembic.accepted import AcceptedFilters
from quartzite_core.alembic.column_types import wrap_compare_type, wrap_render_item
from quartzite_core.alembic.commands import UNKNOWN, as_command_error, command_name, find_steps
from quartzite_core.alembic.filters import AutogenerateFilters
from quartzite_core.alembic.offline import OfflineUpgrade
from quartzite_core.alembic.online import OnlineUpgrade, warn
from quartzite_core.alembic.settings import Settings
from quartzite_core.alembic.strict import Application
from quartzite_core.compare.plan import Plan
from quartzite_core.dialect.registry import installed_dialects
from quartzite_core.search_path import check_search_path
from quartzite_core.strict.names import Accepted

#: An option of the environment: a function to call with each database, in place of a migration.
VISITOR = "quartzite_visitor"
Visitor = Callable[[sa.Connection | None, Settings], object]

#: Revisions run one at a time. `alembic.op` is global, so revisions in two threads would otherwise
#: run on each other's connection.
_RUN_LOCK = threading.RLock()


class Hooks:
    def __init__(self, environment: EnvironmentContext, settings: Settings) -> None:
        if _compat.is_configured(environment):
            raise CommandError(
                'manage() came after context.configure(). Put "context = manage(context)" at the '
                "top of env.py, and pass managed=False to configure() for a database that should "
                "not get the tables."
            )
        self._environment = environment
        self._configure = environment.configure
        self._begin_transaction = environment.begin_transaction
        self._is_running = False
        self._visitor: Visitor | None = environment.context_opts.get(VISITOR)
        self._settings = settings
        #: The settings that the last configure() used, and what follows from them.
        self._configured: Settings | None = None
        self._completed = settings
        self._command = ""
        self._online: OnlineUpgrade | None = None
        self._offline: OfflineUpgrade | None = None
        self._function = environment.context_opts.get("fn")
        vars(environment).update(
            configure=self.configure,
            begin_transaction=self.begin_transaction,
            run_migrations=partial(self._run, environment.run_migrations),
            quartzite_hooks=self,
        )

    @classmethod
    def of(cls, environment: EnvironmentContext) -> Self | None:
        return vars(environment).get("quartzite_hooks")

    def replace_settings(self, settings: Settings) -> None:
        earlier = self._settings
        if earlier not in (settings, self._configured) and not settings.only_places(earlier):
            raise CommandError(
                "manage() was called twice with no context.configure() between, so the first call "
                "would be lost. Call it once, with schemas=[...], or once for each tenant."
            )
        self._settings = settings

    def configure(
        self,
        connection: sa.Connection | None = None,
        *arguments: Any,
        managed: bool = True,
        **options: Any,
    ) -> None:
        """Wrap Alembic's `configure`. Pass `managed=False` for a database without the tables."""
        environment = self._environment
        settings = self._configured = self._settings
        options["fn"] = self._function = options.get("fn", self._function)
        self._command = command_name(environment.context_opts | options) if managed else ""
        may_upgrade = self._command in ("upgrade", UNKNOWN)
        self._online = self._offline = None
        for dialect in installed_dialects():
            if dialect.backend is not None:
                dialect.backend.extend_alembic()
        options["render_item"] = wrap_render_item(options.get("render_item"))
        if compare_type := options.get("compare_type", True):
            options["compare_type"] = wrap_compare_type(compare_type)
        if may_upgrade:
            # env.py may look at the function's name to tell the command, so that is kept.
            options["fn"] = wraps(options["fn"])(partial(self._steps))
        live = None if environment.is_offline_mode() else connection
        if managed and isinstance(live, sa.Connection):
            filters = AutogenerateFilters(live, settings, options)
            options.update(include_name=filters.include_name, include_object=filters.include_object)
            settings = replace(settings, application=Application(options))
            if settings.accept:
                accepted = AcceptedFilters(
                    options,
                    Accepted(settings.accept),
                    live.dialect.default_schema_name,
                    partial(_plan, settings, live),
                )
                options.update(
                    include_object=accepted.include_object,
                    process_revision_directives=accepted.process_revision_directives,
                )
            if may_upgrade:
                self._online = OnlineUpgrade(live, environment, settings)
                callbacks = _compat.to_list(options.get("on_version_apply"), [])
                options["on_version_apply"] = (*callbacks, self._online.check_lock)
        self._completed = settings
        self._configure(connection, *arguments, **options)
        migration = environment.get_context()
        vars(migration)["run_migrations"] = partial(self._run, migration.run_migrations)
        if may_upgrade and environment.is_offline_mode():
            self._offline = OfflineUpgrade(environment, settings)
        elif may_upgrade and self._online is None:
            raise CommandError(
                "context.configure() was given no SQLAlchemy Connection, so the managed tables "
                "cannot be upgraded. Pass connection=, or managed=False."
            )
        if managed and self._visitor is not None:
            self._visitor(live, settings)

    def begin_transaction(self) -> AbstractContextManager[Any]:
        if self._online is None or self._online.is_running:
            return self._begin_transaction()
        return self._locked_transaction(self._online)

    def _run(self, run_migrations: Callable[..., None], /, **arguments: Any) -> None:
        """Wrap `run_migrations` of the environment, or of the migration context that it calls."""
        if self._is_running:
            run_migrations(**arguments)
            return
        if self._configured is not self._settings:
            raise CommandError(
                "context.configure() has not been called since manage(). Call manage() first."
            )
        if self._visitor is not None:
            return
        with ExitStack() as stack:
            self._is_running = True
            stack.callback(setattr, self, "_is_running", False)
            if self._online is not None and not self._online.is_running:
                is_upgrade = self._command == "upgrade"
                stack.enter_context(self._online.around_bare_run(is_upgrade=is_upgrade))
            with _RUN_LOCK:
                run_migrations(**arguments)
        if self._command == "check":
            with as_command_error():
                self._check(self._environment.get_bind(), self._completed)

    def _check(self, connection: sa.Connection, settings: Settings) -> None:
        check_search_path(connection, settings.schemas, warn=warn)
        found = settings.plan(connection)
        for note in found.findings if settings.strict else ():
            if not note.is_drift and not (note.id and Accepted(settings.accept).matching(note.id)):
                warn(str(note))
        found.raise_on(found.drift)

    @contextmanager
    def _locked_transaction(self, upgrade: OnlineUpgrade) -> Iterator[Any]:
        with (
            upgrade.around_transaction(is_upgrade=self._command == "upgrade"),
            self._begin_transaction() as transaction,
        ):
            yield transaction

    def _steps(self, heads: tuple[str, ...], context: MigrationContext) -> Iterator[RevisionStep]:
        """Stand in for the command's function, to work before and between the revisions."""
        upgrade = self._online or self._offline
        assert upgrade is not None
        assert self._function is not None
        steps, is_upgrade = find_steps(self._function, heads, context)
        yield from upgrade.around_steps(steps) if is_upgrade or self._command != UNKNOWN else steps


def _plan(settings: Settings, connection: sa.Connection) -> Plan:
    with as_command_error():
        return settings.plan(connection)
