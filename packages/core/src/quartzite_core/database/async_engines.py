"""Reads how an async engine connects, so that a synchronous one can connect in the same way.

An async driver's connections belong to one event loop, and so are of no use to our threads.
"""

from typing import Any

import sqlalchemy as sa

from quartzite_core import _compat
from quartzite_core.dialect.registry import dialect_of
from quartzite_core.errors import ConfigurationError

#: The parts of a URL, by the names that drivers have for them.
_PARTS = {
    "user": "username", "password": "password", "passwd": "password", "host": "host",
    "port": "port", "database": "database", "dbname": "database", "db": "database",
}  # fmt: skip
#: These tune the application's side of a connection, and not where it leads or how safely.
_FOR_THE_APPLICATION = frozenset({
    "async_fallback", "autocommit", "check_same_thread", "command_timeout", "connection_class",
    "context", "conv", "cursor_cls", "cursor_factory", "cursorclass", "detect_types", "echo",
    "executor", "isolation_level", "iter_chunk_size", "loop", "max_cacheable_statement_size",
    "max_cached_statement_lifetime", "prepare_threshold", "prepared_statement_cache_size",
    "prepared_statement_name_func", "query_callback", "record_class", "row_factory",
    "statement_cache_size", "stmt_cache_size",
})  # fmt: skip
#: Its listeners only count and trace.
_TELEMETRY = "opentelemetry."


def async_engine_of(database: object) -> sa.Engine | None:
    """Return the `Engine` behind an `AsyncEngine`, or None for anything else."""
    if hasattr(database, "sync_connection"):
        return None
    engine = getattr(database, "sync_engine", database)
    return engine if isinstance(engine, sa.Engine) and engine.dialect.is_async else None


def read_settings(engine: sa.Engine, schema: str | None) -> tuple[sa.URL, dict[str, Any]]:
    """Return a URL, and further arguments for the synchronous driver. Refuse what would be lost."""
    backend = dialect_of(engine).require_backend()
    if backend.is_in_memory(engine):
        raise ConfigurationError(
            "The async engine's database is in memory, where no other connection would see it. "
            "Use a file."
        )
    given = _compat.connect_arguments(engine)
    if given is None:
        raise _cannot_follow("its own creator")
    if lost := _lost_listener(engine, "do_connect", "first_connect", "connect"):
        raise _cannot_follow(f"the {lost}")
    may_move = schema is None and not backend.has_single_writer
    if may_move and (lost := _lost_listener(engine, "engine_connect", "begin")):
        # The application would enqueue in the schema that it selects, and nodes look in another.
        raise ConfigurationError(
            f"The async engine's {lost} may select a schema, but Quartzite's synchronous "
            "connections do not run it. Pass schema= to SqlStore; or engine.url in place of the "
            "engine, if the default schema is right."
        )
    url, from_url = engine.url, engine.dialect.create_connect_args(engine.url)[1]
    arguments = {}
    for name, value in given.items():
        if name in _FOR_THE_APPLICATION or value is None or value == from_url.get(name):
            continue
        url = url.difference_update_query([name])
        is_list_or_path = name in ("host", "port") and not {",", "/"}.isdisjoint(str(value))
        if name not in _PARTS or is_list_or_path:
            arguments[name] = value
        elif isinstance(value, str | int):
            part: dict[str, Any] = {_PARTS[name]: value}
            url = url.set(**part)
        else:
            raise _cannot_follow(f"a {type(value).__name__} as its {name}")
    return backend.from_async(url, arguments)


def _lost_listener(engine: sa.Engine, *events: str) -> str | None:
    """Describe a listener that a synchronous engine would lack, if there is one."""
    for event, listener in _compat.listeners(engine, *events, for_every_engine=False):
        if not str(getattr(listener, "__module__", "")).startswith(_TELEMETRY):
            return f"{event} listener {getattr(listener, '__name__', type(listener).__name__)}"
    return None


def _cannot_follow(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"The async engine connects with {what}, which Quartzite's synchronous connections cannot "
        "use. Pass a synchronous Engine that is set up in the same way; or engine.url, if the URL "
        "alone is enough."
    )
