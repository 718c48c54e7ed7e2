"""A store on an async engine connects as that engine does, or says why it cannot."""

import asyncio
import ssl
from contextlib import closing

import pytest
from sqlalchemy import NullPool, QueuePool, __version__, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from quartzite import ConfigurationError, DatabaseUnreachableError, SqlStore, assert_no_drift
from quartzite.tenants import assert_tenants

ASYNCPG, PSYCOPG = "postgresql+asyncpg://app@db/app", "postgresql+psycopg://app@db/app"
ASYNCMY, AIOSQLITE = "mysql+asyncmy://app@db/app", "sqlite+aiosqlite:///app.db"
SECRET = "hunter2"
CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class NotConnectedError(Exception):
    pass


def driver_keywords(store):
    """What the synchronous driver would be given. Nothing connects."""

    @event.listens_for(store.engine, "do_connect")
    def stop(dialect, record, arguments, keywords):
        raise NotConnectedError(dict(keywords))

    with pytest.raises(NotConnectedError) as caught:
        store.pools.new().connect()
    return caught.value.args[0]


@pytest.fixture
def authorities(monkeypatch, tmp_path):
    (file := tmp_path / "ca.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    return str(file)


def test_a_store_on_an_async_engine_runs_what_its_sessions_enqueue(cluster):
    engine, ran = create_async_engine(cluster.database.async_url), []
    scheduler = cluster.node(SqlStore(engine))
    job = scheduler.job(lambda n: ran.append(n), name="job")

    async def main():
        async with AsyncSession(engine) as session, session.begin():
            await job.using(connection=session).aenqueue(1)
        await engine.dispose()
        await job.aenqueue(2)
        async with scheduler:
            await cluster.clock.aadvance()

    asyncio.run(main())
    assert sorted(ran) == [1, 2]


@pytest.mark.parametrize(
    ("url", "arguments", "expected"),
    [
        (f"{ASYNCPG}?ssl=verify-full", {}, {"sslmode": "verify-full"}),
        (f"{ASYNCPG}?ssl=prefer", {"ssl": "require"}, {"sslmode": "require"}),
        (ASYNCPG, {"ssl": False, "direct_tls": False}, {"sslmode": "disable"}),
        (ASYNCPG, {"timeout": 2.5, "statement_cache_size": 0}, {"connect_timeout": "3"}),
        (ASYNCPG, {"prepared_statement_name_func": str}, {"host": "db"}),
        (ASYNCPG, {"password": SECRET, "database": "b"}, {"password": SECRET, "dbname": "b"}),
        (ASYNCPG, {"host": "/run/sql", "port": "6432"}, {"host": "/run/sql", "port": 6432}),
        (
            PSYCOPG,
            {"sslmode": "verify-ca", "sslcert": "c"},
            {"sslmode": "verify-ca", "sslcert": "c"},
        ),
        (ASYNCMY, {"ssl": CONTEXT, "echo": True}, {"ssl": CONTEXT}),
        (ASYNCMY, {"ssl": {"ca": "ca"}}, {"ssl": {"ca": "ca"}}),
        (f"{ASYNCMY}?ssl_ca=ca", {"db": "b"}, {"ssl": {"ca": "ca"}, "database": "b"}),
        (ASYNCMY, {"init_command": "SET ROLE app"}, {"init_command": "SET ROLE app"}),
        (AIOSQLITE, {"timeout": 7, "iter_chunk_size": 1}, {"timeout": 7}),
    ],
)
def test_connect_args_are_kept(url, arguments, expected):
    keywords = driver_keywords(SqlStore(create_async_engine(url, connect_args=arguments)))

    assert {name: keywords.get(name) for name in expected} == expected


def test_a_server_that_the_async_driver_would_verify_is_verified(authorities):
    def keywords(url, **arguments):
        return driver_keywords(SqlStore(create_async_engine(url, connect_args=arguments)))

    postgres = keywords(ASYNCPG, ssl=True)
    assert (postgres["sslmode"], postgres["sslrootcert"]) == ("verify-full", authorities)
    assert keywords(ASYNCMY, ssl=True)["ssl"].check_hostname
    assert keywords(ASYNCMY, ssl={"cert": "c"})["ssl"]["ca"] == authorities
    assert keywords(f"{ASYNCMY}?ssl_cert=c")["ssl"]["ca"] == authorities


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        (ASYNCPG, {"connect_args": {"ssl": CONTEXT}}, "ssl as a Python SSLContext.*sslrootcert"),
        (ASYNCPG, {"connect_args": {"password": lambda: SECRET}}, "function as its password"),
        (ASYNCPG, {"connect_args": {"dsn": f"postgres://a:{SECRET}@b/c"}}, "'dsn'"),
        (ASYNCPG, {"async_creator": lambda: None}, "its own creator.*synchronous Engine"),
        (ASYNCMY, {"connect_args": {"password_creator": str}}, "password_creator"),
        ("sqlite+aiosqlite://", {}, "in memory.*Use a file"),
    ],
)
def test_what_cannot_be_kept_is_refused(url, options, words):
    with pytest.raises(ConfigurationError, match=words) as caught:
        SqlStore(create_async_engine(url, **options))

    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("name", ["do_connect", "first_connect", "connect"])
def test_a_listener_that_sets_connections_up_is_refused(name):
    engine = create_async_engine(ASYNCPG, isolation_level="SERIALIZABLE")
    SqlStore(engine)

    @event.listens_for(engine.sync_engine, name)
    def set_role(*_): ...

    with pytest.raises(ConfigurationError, match=rf"{name} listener set_role.*engine\.url"):
        SqlStore(engine)

    event.remove(engine.sync_engine, name, set_role)
    event.listen(engine.sync_engine, name, set_role, named=True)
    with pytest.raises(ConfigurationError, match=f"the {name} listener"):
        SqlStore(engine)


@pytest.mark.parametrize("name", ["begin", "engine_connect"])
def test_a_listener_is_refused_only_where_it_could_select_the_schema(name):
    def set_tenant(_): ...

    server, file = create_async_engine(ASYNCPG), create_async_engine(AIOSQLITE)
    for engine in (server, file):
        event.listen(engine.sync_engine, name, set_tenant)

    with pytest.raises(ConfigurationError, match=rf"{name} listener set_tenant.*Pass schema="):
        SqlStore(server)
    assert SqlStore(server, schema="app").schema == "app"
    assert SqlStore(file).engine.driver == "pysqlite"


def test_stores_share_connections_only_if_they_have_the_same_engine():
    plain = create_async_engine(ASYNCMY)
    safe = create_async_engine(ASYNCMY, connect_args={"ssl": CONTEXT})
    stores = [SqlStore(each) for each in (ASYNCMY, plain, safe, safe)]

    assert stores[2].engine is stores[3].engine
    assert driver_keywords(stores[2])["ssl"] is CONTEXT


def test_a_schema_map_that_would_move_the_tables_is_refused(postgres_cluster):
    engine = create_async_engine(postgres_cluster.database.async_url)
    store = SqlStore(engine.execution_options(schema_translate_map={None: "tenant"}))

    with closing(store), pytest.raises(ConfigurationError, match="schema_translate_map"):
        store.ensure_schema()


def test_server_settings_and_a_demand_for_tls_reach_the_server(postgres_cluster):
    def store(**arguments):
        url = postgres_cluster.database.async_url
        return closing(SqlStore(create_async_engine(url, connect_args=arguments)))

    settings = {"search_path": '"a b", public', "app.folder": "c:\\d"}
    with store(server_settings=settings) as ours, ours.working_engine.connect() as connection:
        assert {name: connection.scalar(text(f"SHOW {name}")) for name in settings} == settings
    with store(ssl=True) as ours, pytest.raises(DatabaseUnreachableError, match=r"SSL|certificate"):
        ours.ensure_schema()


@pytest.mark.parametrize("server", ["sqlite", "postgres"], indirect=True)
def test_a_plain_call_copies_an_async_engine_and_refuses_its_connections(cluster):
    engine = create_async_engine(cluster.database.async_url)
    job = cluster.node().job(lambda: None, name="job")
    assert_no_drift(engine.sync_engine)
    assert engine.url.database in assert_tenants([engine])[0].name

    async def main():
        async with engine.connect() as connection, AsyncSession(engine) as session:
            await connection.run_sync(assert_no_drift)
            for given in (connection, connection.sync_connection):
                with pytest.raises(ConfigurationError, match="run_sync"):
                    assert_no_drift(given)
            for given in (connection.sync_connection, session.sync_session):
                with pytest.raises(ConfigurationError, match="Await aenqueue"):
                    job.using(connection=given).enqueue()
        await engine.dispose()

    asyncio.run(main())


def test_a_listener_for_every_queue_pool_runs_on_the_copy_too(sqlite):
    def note(*_):
        connected.append(True)

    connected = []
    event.listen(QueuePool, "connect", note)
    try:
        with closing(SqlStore(create_async_engine(sqlite.async_url))) as store:
            store.engine.connect().close()
    finally:
        event.remove(QueuePool, "connect", note)
    assert connected


@pytest.mark.skipif(not __version__.startswith("2.0."), reason="only 2.0 has async_fallback")
@pytest.mark.filterwarnings("ignore:.*async_fallback")
@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_a_driver_that_runs_its_own_loop_may_be_used_in_a_plain_call(cluster):
    engine = create_engine(f"{cluster.database.async_url}?async_fallback=true", poolclass=NullPool)
    job = cluster.node().job(lambda: None, name="job")
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    with closing(loop), engine.begin() as connection:
        job.using(connection=connection).enqueue()
    asyncio.set_event_loop(None)
    assert len(cluster.rows("triggers")) == 1
