"""Turns a user's database URL into an engine. No error message repeats a password."""

from importlib.util import find_spec
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from quartzite_core.database.async_engines import async_engine_of, read_settings
from quartzite_core.database.url_options import SECRET_NAME
from quartzite_core.database.urls import example_urls, missing_driver, read_url
from quartzite_core.dialect.registry import Dialect, dialect_of, get_dialect
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.redaction import redact

if TYPE_CHECKING:  # It imports the ORM, which is slow.
    from sqlalchemy.ext.asyncio import AsyncEngine


def open_engine(
    database: "str | sa.URL | sa.Engine | AsyncEngine", *, schema: str | None = None
) -> sa.Engine:
    """Return the given engine, or create one for a URL or an async one. This does not connect.

    Pass the `schema` that all statements will name, if any. No listener can then select another.
    """
    if (asynchronous := async_engine_of(database)) is not None:
        return _create_like(asynchronous, schema)
    if isinstance(database, sa.Engine):
        dialect_of(database).require_backend().patch_dialect(database.dialect)
        return database
    return _create(read_url(database))


def _create_like(asynchronous: sa.Engine, schema: str | None) -> sa.Engine:
    url, arguments = read_settings(asynchronous, schema)
    engine = _create(url)
    engine.hide_parameters = asynchronous.hide_parameters
    if translations := asynchronous.get_execution_options().get("schema_translate_map"):
        engine.update_execution_options(schema_translate_map=translations)
    if arguments:

        @sa.event.listens_for(engine, "do_connect")
        def add_arguments(_: object, __: object, ___: object, keywords: dict[str, Any]) -> None:
            keywords.update(arguments)

    return engine


def _create(database: sa.URL) -> sa.Engine:
    url, dialect = parse_url(database)
    try:
        return dialect.require_backend().create_engine(url)
    except ImportError as error:
        raise missing_driver(dialect, error) from error
    except sa.exc.NoSuchModuleError:
        drivers = ", ".join(dialect.require_backend().drivers)
        raise ConfigurationError(
            f"Unknown {dialect.title} driver in {display_url(url)}. Use one of: {drivers}."
        ) from None
    except ConfigurationError:
        raise
    except (sa.exc.ArgumentError, ValueError, TypeError) as error:
        raise ConfigurationError(
            f"The URL {display_url(url)} is not valid: {describe_error(error, url)}. "
            f"Expected {example_urls()}."
        ) from None


def parse_url(database: str | sa.URL) -> tuple[sa.URL, Dialect]:
    """Parse a URL as people write it, and choose a synchronous driver for it."""
    url = read_url(database)
    scheme, _, driver = url.drivername.lower().partition("+")
    dialect = get_dialect(scheme)
    backend = dialect.require_backend()
    if not driver or driver in backend.async_drivers:
        installed = [name for name, module in backend.drivers.items() if find_spec(module)]
        driver = next(iter(installed or backend.drivers))
    return url.set(drivername=f"{dialect.schemes[0]}+{driver}"), dialect


def display_url(url: sa.URL) -> str:
    """Format a URL for messages, without its password and its query, which may hold one too."""
    user = f"{url.username}@" if url.username else ""
    host = f"[{url.host}]" if url.host and ":" in url.host else url.host or ""
    port = f":{url.port}" if url.port else ""
    if not host and not port:
        host = _hosts_in_query(url)
    path = f"/{url.database}" if url.database else ""
    return f"{url.get_backend_name()}://{user}{host}{port}{path}"


def _hosts_in_query(url: sa.URL) -> str:
    hosts, ports = (",".join(url.normalized_query.get(name, ())) for name in ("host", "port"))
    if "/" in hosts:  # A Unix socket's directory would read as the database.
        return ""
    pairs = zip_longest(hosts.split(","), ports.split(","), fillvalue="")
    return ",".join(f"{host}:{port}" if port else host for host, port in pairs)


def describe_error(error: BaseException, url: sa.URL) -> str:
    """Return a driver's error message on one line, with passwords hidden."""
    text = _first_line(getattr(error, "orig", None) or error)
    secrets = [url.password] + [
        value
        for name, values in url.normalized_query.items()
        if SECRET_NAME.search(name)
        for value in values
    ]
    return redact(text, [str(secret) for secret in secrets if secret])


def _first_line(error: BaseException) -> str:
    # Some drivers give the cause on further lines that each start with a dash.
    text = str(error).strip().replace("\n-", ": ")
    return (text or type(error).__name__).splitlines()[0].rstrip(".")
