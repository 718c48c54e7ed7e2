"""A test that takes `database` is a contract: it runs on every engine."""

import gc
from importlib import import_module

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, settings

from tests.support.postgres import NamedPostgres
from tests.support.postgres import postgres_server as start_postgres
from tests.support.selection import ENGINES, is_selected, named_url
from tests.support.sqlite import SqliteServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


def pytest_configure():
    """At Python's defaults, collecting garbage takes a quarter of the scheduler tests' time."""
    gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    """pytest collects five more times as it ends, and need not visit what survives this one."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def unwatched_engines():
    """SQLAlchemy remembers a listener on all engines after its removal. Later tests would then
    miss the code that bypasses it.
    """
    yield
    sa.Engine._has_events = False


@pytest.fixture(scope="session")
def slow():
    """A fixture that takes this one makes its tests slow ones, as the mark does."""


# Each engine has a session fixture `<engine>_server`, whose `database()` lends an empty database,
# and whose `lasting` is an ExitStack that closes just before the server stops.
@pytest.fixture(scope="session")
def postgres_server():
    url = named_url("postgres")
    with NamedPostgres(url) if url else start_postgres(on_disk=False) as server:
        yield server


@pytest.fixture(scope="session")
def sqlite_server():
    server = SqliteServer()
    with server.lasting:
        yield server


def named_server(engine):
    if not named_url(engine):
        pytest.skip(f"QUARTZITE_TEST_{engine.upper()}_URL names no server")
    with import_module(f"tests.support.{engine}").server(named_url(engine)) as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    yield from named_server("mysql")


@pytest.fixture(scope="session")
def sqlserver_server():
    yield from named_server("sqlserver")


@pytest.fixture(scope="session")
def oracle_server():
    yield from named_server("oracle")


@pytest.fixture(scope="session")
def mariadb_server():
    with import_module("tests.support.mysql").mariadb_server() as server:
        yield server


@pytest.fixture(scope="session")
def firebird_server():
    with import_module("tests.support.firebird").firebird_server() as server:
        yield server


@pytest.fixture(params=ENGINES)
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture(params=ENGINES)
def database(request):
    with request.getfixturevalue(f"{request.param}_server").database() as database:
        yield database


@pytest.fixture(params=[engine for engine in ENGINES if engine in ("mariadb", "mysql")])
def mysql_family_server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def postgres(postgres_server):
    with postgres_server.database() as database:
        yield database


@pytest.fixture
def sqlite(sqlite_server):
    with sqlite_server.database() as database:
        yield database
