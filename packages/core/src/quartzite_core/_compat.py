"""Every use that the core makes of other libraries' private or undocumented APIs.

A new release may change these, so tests/schema/test_compat.py tests each one.
"""

import copy
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import greenlet  # type: ignore[import-untyped,unused-ignore]
import sqlalchemy as sa
from sqlalchemy.sql.compiler import DDLCompiler
from sqlalchemy.sql.ddl import CreateConstraint
from sqlalchemy.sql.type_api import to_instance as to_instance
from sqlalchemy.util import LRUCache
from sqlalchemy.util import await_only as await_only
from sqlalchemy.util import greenlet_spawn as greenlet_spawn
from sqlalchemy.util import to_list as to_list
from sqlalchemy.util.concurrency import in_greenlet as in_greenlet

#: Those in sqlalchemy.event are wrappers of the application's, as for `named=True`.
_OWN_LISTENERS = ("sqlalchemy.engine.", "sqlalchemy.util.", "sqlalchemy.dialects.")


def expire_connections(engine: sa.Engine) -> None:
    """Have the pool replace each of its present connections at that one's next checkout.

    SQLAlchemy does this when a connection is lost. Unlike `dispose`, it keeps the pool, which the
    application may be using, and it covers the connections that are checked out now.
    """
    engine.pool._invalidate(None)  # type: ignore[arg-type]


def is_due_for_recycling(connection: sa.Connection) -> bool:
    """Whether it is older than `pool_recycle`, which a pool looks at only during a checkout."""
    if (seconds := connection.engine.pool._recycle) < 0:
        return False
    record = connection.connection._connection_record
    return bool(time.time() - record.starttime > seconds)


def is_borrowed(driver_connection: Any) -> bool:
    """Whether the engine's creator took it from another pool, such as the driver's.

    Closing it may then hand it to the application, so nothing about its session may be changed.
    """
    return getattr(driver_connection, "_pool", None) is not None


def closing_returns(driver_connection: Any) -> bool:
    """Whether closing it hands it back to its pool. One with `putconn` may need that call."""
    pool = getattr(driver_connection, "_pool", None)
    return pool is not None and getattr(pool, "close_returns", not hasattr(pool, "putconn"))


def statement_cache(size: int) -> MutableMapping[Any, Any]:
    """Return a bounded cache that threads may share, as an engine has for compiled statements."""
    return LRUCache(size)


def resize_pool(pool: sa.Pool, size: int) -> None:
    """Have an unused pool keep `size` connections, reuse the latest, and open more at once.

    Only `recreate` copies all of a pool's ways to connect, and it copies the size too.
    """
    if isinstance(pool, sa.QueuePool):
        pool._pool.maxsize, pool._pool.use_lifo = size, True
        pool._overflow, pool._max_overflow = -size, -1


def connect_arguments(engine: sa.Engine) -> Mapping[str, Any] | None:
    """Return the keywords that an engine gives its driver, or None if it has its own creator."""
    return _creator_variables(engine).get("cparams")


def connect_positionals(engine: sa.Engine) -> Sequence[Any]:
    """Return the positional arguments likewise, or none if it has its own creator."""
    variables = _creator_variables(engine)
    return tuple(variables.get("cargs_tup", variables.get("cargs", ())))


def _creator_variables(engine: sa.Engine) -> dict[str, Any]:
    creator: Any = engine.pool._creator
    if getattr(creator, "__qualname__", "") != "create_engine.<locals>.connect":
        return {}
    cells = zip(creator.__code__.co_freevars, creator.__closure__, strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def call_creator(engine: sa.Engine) -> Any:
    """Return a new driver connection, which no pool tracks and no pool's listener has seen."""
    return engine.pool._invoke_creator(None)  # type: ignore[arg-type]


def shared_connection(pool: sa.Pool) -> sa.pool.ConnectionPoolEntry | None:
    """Return the open connection that a pool lends to all of this thread's users, if any.

    A checkout would not do, because the return that follows it rolls back.
    """
    record = None
    if isinstance(pool, sa.StaticPool):
        record = vars(pool).get("connection")
    elif isinstance(pool, sa.SingletonThreadPool) and hasattr(pool._conn, "current"):
        record = pool._conn.current()
    return record if record and record.driver_connection else None


def listeners(
    engine: sa.Engine, *events: str, for_every_engine: bool = True
) -> list[tuple[str, Callable[..., object]]]:
    """Return the application's listeners of an engine, its pool or its dialect, with their events.

    SQLAlchemy's own, which prepare the driver or apply the isolation level, are left out.
    """
    targets = ((engine, sa.Engine), (engine.pool, sa.QueuePool), (engine.dialect, sa.Dialect))
    return [
        (name, listener)
        for name in events
        for target, kind in targets
        for listener in getattr(target.dispatch, name, ())
        if not str(getattr(listener, "__module__", "")).startswith(_OWN_LISTENERS)
        if for_every_engine or listener not in getattr(kind.dispatch, name)._clslevel.get(kind, ())
    ]


def sequences_of(metadata: sa.MetaData) -> Iterable[sa.Sequence]:
    """Return the sequences of a `MetaData`, including those that belong to no column."""
    return metadata._sequences.values()


def table_prefixes(table: sa.Table) -> Iterable[str]:
    """Return the words between CREATE and TABLE, such as UNLOGGED."""
    return table._prefixes


def declaration_order(constraint: sa.Constraint) -> int:
    """Return a number that sorts constraints in the order in which they were declared."""
    return constraint._creation_order


def ddl_compiler(dialect: sa.Dialect) -> DDLCompiler:
    """Return a DDL compiler that is bound to no statement."""
    return dialect.ddl_compiler(dialect, None)  # type: ignore[arg-type]


def server_facts(dialect: sa.Dialect) -> tuple[tuple[str, Any], ...]:
    """Return the attributes in which a dialect notes what its server can do."""
    names = ("support", "_support", "is_", "_backslash_escapes", "server_version_info")
    facts = vars(dialect).items()
    return tuple((n, v) for n, v in facts if n.startswith(names) and isinstance(v, bool | tuple))


def with_schemas(dialect: sa.Dialect, place: Callable[[str | None], str | None]) -> sa.Dialect:
    """Return a copy of a dialect that writes `place(schema)` for each object's schema."""
    placed = copy.copy(dialect)
    placed.identifier_preparer = copy.copy(dialect.identifier_preparer)
    placed.identifier_preparer.schema_for_object = lambda item: place(item.schema)  # type: ignore[assignment]
    placed.type_compiler_instance = dialect.type_compiler_cls(placed)
    return placed


def option_default(item: Any, database: str, name: str) -> object:
    """Return the value that a keyword option for one database has unless it is given."""
    return item.dialect_options[database]._defaults.get(name)


def given_options(item: Any, database: str) -> Mapping[str, Any]:
    """Return an item's keyword options for one database. `dialect_kwargs` is slow to read."""
    options = vars(item).get("dialect_options")
    return options[database]._non_defaults if options and database in options else {}


def variant_for(type_: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
    """Return the form that `with_variant` gave a type on a database, or else the type."""
    return type_._variant_mapping.get(dialect.name, type_)


def key_columns(key: sa.PrimaryKeyConstraint) -> Iterable[sa.Column[Any]]:
    """Return a primary key's columns in the order of its DDL."""
    return key.columns_autoinc_first if key._implicit_generated else key.columns


def custom_creation(table: sa.Table) -> object | None:
    """Return what SQLAlchemy 2.1 runs in place of CREATE TABLE, such as a `CreateView`."""
    creator = getattr(table, "_creator_ddl", None)
    return None if type(creator) is sa.schema.CreateTable else creator


def has_compiler_hook(kind: type) -> bool:
    """Whether `@compiles` has been used on a class."""
    return hasattr(kind, "_compiler_dispatcher")


def is_changed_by_hook(element: Any, compiler: DDLCompiler) -> bool:
    """Whether a `@compiles` hook writes other SQL for `element` than SQLAlchemy would."""
    plain = getattr(compiler, f"visit_{element.__visit_name__}")
    return bool(compiler.process(element) != plain(element))


def is_created_on(item: sa.Constraint | sa.Index, compiler: DDLCompiler) -> bool:
    """Whether `create_all` would emit `item`. Both `ddl_if` and a column's type can prevent it."""
    if isinstance(item, sa.Constraint):
        # An `AddConstraint` only takes it out of CREATE TABLE. `create_all` leaves that rule on
        # the keys of a cycle.
        rule: Any = item._create_rule
        if rule and not isinstance(_owner(rule), sa.schema.AddConstraint) and not rule(compiler):
            return False
    condition = item._ddl_if
    if condition is None:
        return True
    ddl = sa.schema.CreateIndex(item) if isinstance(item, sa.Index) else CreateConstraint(item)
    return condition._should_execute(ddl, item, None, compiler=compiler)


def generated_name(item: sa.Constraint | sa.Index, dialect: sa.Dialect) -> str | None:
    """Return a name from a naming convention, shortened as SQLAlchemy does and without quotes."""
    return dialect.identifier_preparer.format_constraint(item, _alembic_quote=False)


def has_creation_ddl(item: sa.schema.SchemaItem) -> bool:
    """Whether a DDL element is attached to the `before_create` or `after_create` event."""
    hooks = (hook for event in _creation_events(item) for hook in event)
    return any(isinstance(hook, sa.schema.ExecutableDDLElement) for hook in hooks)


def has_creation_listener(item: sa.schema.SchemaItem) -> bool:
    """Whether a function listens for the creation of this very object.

    Listeners on the whole class do not count, because an extension such as GeoAlchemy sets them
    for every table. Nor do those of types such as Enum and Boolean, which are checked as types.
    """
    hooks = (hook for event in _creation_events(item) for hook in event.listeners)
    return not all(map(_belongs_to_a_type, hooks))


def creation_hooks(item: sa.schema.SchemaItem) -> list[Any]:
    """Return the DDL elements and the functions that the two tests above look for."""
    events = _creation_events(item)
    shared = (hook for event in events for hook in event.parent_listeners)
    own = (hook for event in events for hook in event.listeners if not _belongs_to_a_type(hook))
    return [*own, *(hook for hook in shared if isinstance(hook, sa.schema.ExecutableDDLElement))]


def ddl_text(hook: Any, target: sa.schema.SchemaItem, dialect: sa.Dialect) -> str | None:
    """Return a creation hook's SQL: "" if it is for other databases, or None if it is unknown."""
    if not isinstance(hook, sa.schema.ExecutableDDLElement):
        return None
    meant_for = hook._ddl_if.dialect if hook._ddl_if else None
    if meant_for and dialect.name not in to_list(meant_for):
        return ""
    try:
        return str(hook.against(target).compile(dialect=dialect))
    except sa.exc.CompileError:
        return None


def types_of(metadata: sa.MetaData) -> list[Any]:
    """Return the types that were given `metadata=`. They are created even without a column."""
    hooks = metadata.dispatch.before_create.listeners
    # A column's type listens as well, and passes itself the column's variants.
    own = [h for h in hooks if not getattr(h, "keywords", getattr(h, "kwargs", None))]
    return [_owner(hook) for hook in own if _belongs_to_a_type(hook)]


def _creation_events(item: sa.schema.SchemaItem) -> list[Any]:
    return [item.dispatch.before_create, item.dispatch.after_create]


def _owner(hook: Any) -> Any:
    # SQLAlchemy 2.1 wraps a bound method in a partial, and 2.0 in an object with a `target`.
    return getattr(getattr(hook, "func", hook), "__self__", getattr(hook, "target", None))


def _belongs_to_a_type(hook: Any) -> bool:
    """Whether a hook is one of SQLAlchemy's own, which creates no more than an enum or a domain."""
    owner = _owner(hook)
    if not isinstance(owner, sa.types.SchemaType):
        return False
    methods = (owner.create, owner._on_table_create, owner._on_metadata_create)
    return all(method.__module__.startswith("sqlalchemy.") for method in methods)


def unwrap_alembic_context(context: object) -> object:
    """Return the object that the module `alembic.context` forwards to, or else `context` itself."""
    return getattr(context, "_proxy", context)


def is_configured(environment: Any) -> bool:
    """Whether `configure()` has been called on an `EnvironmentContext`."""
    return environment._migration_context is not None


def alembic_command_of(function: object) -> str | None:
    """Return the name of the command in `alembic.command` that made this `fn`, if one did.

    Alembic has no documented way to tell env.py which command is running.
    """
    if getattr(function, "__module__", None) != "alembic.command":
        return None
    return str(getattr(function, "__qualname__", "")).partition(".")[0]


@contextmanager
def watch_upgrade_steps(scripts: Any) -> Iterator[list[object]]:
    """Collect what a `ScriptDirectory` answers when it is asked for the steps of an upgrade."""
    answers: list[object] = []
    original = scripts._upgrade_revs

    def watched(*arguments: Any, **keywords: Any) -> object:
        answers.append(original(*arguments, **keywords))
        return answers[-1]

    scripts._upgrade_revs = watched
    try:
        yield answers
    finally:
        scripts._upgrade_revs = original


def alembic_command_frame() -> FrameType | None:
    """Return the frame of the function in `alembic.command` that this thread is running, if any.

    Nothing else shows whether Alembic's one global context belongs to this thread.
    """
    # Under an async engine we run in a greenlet, and the command is on its parent's stack.
    current = greenlet.getcurrent()
    frame = _find_command_frame(sys._getframe())
    while frame is None and current.parent is not None:
        current = current.parent
        frame = _find_command_frame(current.gr_frame)
    return frame


def runs_script(frame: FrameType, script: object) -> bool:
    """Whether a command's frame runs this `ScriptDirectory`. It keeps that in a local variable."""
    return any(value is script for value in frame.f_locals.values())


def _find_command_frame(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_globals.get("__name__") != "alembic.command":
        frame = frame.f_back
    return frame
