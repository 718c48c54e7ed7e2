"""An application's engine with its own creator, pool class or listeners."""

from contextlib import closing

import pytest
import sqlalchemy as sa

import quartzite_core as core
from quartzite import ConfigurationError, Scheduler, SqlStore, use_managed_schema
from quartzite_core.dialect.runtime import TransactionOptions
from tests.scheduler.support import Gate


@pytest.fixture
def notes():
    return sa.Table("notes", sa.MetaData(), sa.Column("id", sa.Integer))


@pytest.fixture
def engine(postgres):
    postgres.execute("CREATE SCHEMA app")
    engine = sa.create_engine(postgres.url, poolclass=sa.NullPool)
    yield engine
    engine.dispose()


def set_search_path(driver_connection, *_):
    driver_connection.cursor().execute("SET search_path = app")


def schemas_with(postgres, table):
    return postgres.rows(f"SELECT schemaname FROM pg_tables WHERE tablename = '{table}'")


@pytest.mark.parametrize("event", ["connect", "checkout"])
def test_a_node_keeps_the_settings_that_a_listener_has_not_committed(postgres, engine, event):
    sa.event.listen(engine, event, set_search_path)
    scheduler, gate = Scheduler(use_managed_schema(SqlStore(engine))), Gate()
    job = scheduler.job(lambda: gate.wait(), name="job")
    with scheduler:
        job.enqueue()
        gate.arrival()
        gate.open()
    with scheduler.transaction() as connection:
        assert connection.exec_driver_sql("SHOW search_path").scalar_one() == "app"
    assert schemas_with(postgres, "qrtz_triggers") == [("app",)]


def test_a_listener_may_run_sql_on_each_new_connection_object(cluster):
    engine = cluster.database.engine.execution_options()
    sa.event.listen(engine, "engine_connect", lambda on: on.scalar(sa.select(1)))
    cluster.node(SqlStore(engine)).job(lambda: None, name="job").enqueue()
    assert len(cluster.rows("triggers")) == 1


@pytest.mark.parametrize("server", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_an_autocommitting_caller_may_have_the_pools_last_connection(cluster):
    engine = sa.create_engine(cluster.database.url, pool_size=1, max_overflow=0, pool_timeout=0)
    engine.update_execution_options(isolation_level="AUTOCOMMIT")
    job = cluster.node(SqlStore(engine)).job(lambda: None, name="job")
    with engine.connect() as connection:
        job.using(connection=connection).enqueue()
        job.using(connection=connection).enqueue_many([{}] * 2)
        assert len(cluster.rows("triggers")) == 3
    engine.dispose()


@pytest.mark.parametrize(
    ("event", "listener"),
    [("connect", set_search_path), ("engine_connect", lambda on: set_search_path(on.connection))],
)
def test_a_callers_connection_keeps_them_too(postgres, engine, notes, event, listener):
    sa.event.listen(engine, event, listener)
    with engine.connect() as connection:
        core.apply(connection, notes.metadata)
    assert schemas_with(postgres, "notes") == [("app",)]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("autocommit", [False, True])
def test_a_connection_keeps_the_mode_that_a_listener_gave_it(postgres_cluster, driver, autocommit):
    url = postgres_cluster.database.engine.url.set(drivername=f"postgresql+{driver}")
    engine = sa.create_engine(url, pool_size=1, max_overflow=0)

    @sa.event.listens_for(engine, "connect")
    def set_mode(driver_connection, _):
        driver_connection.cursor().execute("SET default_transaction_isolation = serializable")
        driver_connection.commit()
        driver_connection.autocommit = autocommit

    def mode(connection):
        level = connection.exec_driver_sql("SHOW transaction_isolation").scalar_one()
        return connection.connection.driver_connection.autocommit, level

    with postgres_cluster.node(SqlStore(engine)).transaction() as ours:
        assert mode(ours) == (False, "read committed")
    with engine.connect() as theirs:
        assert mode(theirs) == (autocommit, "serializable")
    engine.dispose()


def test_a_node_that_would_look_in_another_schema_is_refused(engine):
    sa.event.listen(engine, "begin", lambda on: on.exec_driver_sql("SET LOCAL search_path = app"))
    with pytest.raises(ConfigurationError, match="Pass schema='app'"):
        Scheduler(use_managed_schema(SqlStore(engine))).start()
    with Scheduler(use_managed_schema(SqlStore(engine, schema="app"))):
        pass


@pytest.mark.parametrize("server", ["postgres", "mariadb"], indirect=True)
def test_work_beside_a_callers_transaction_keeps_to_the_schema_that_it_has_selected(cluster):
    database = cluster.database
    app = f"{database.engine.url.database}_app"
    select = "SET LOCAL search_path =" if database.dialect == "postgres" else "USE"
    engine = sa.create_engine(database.url, poolclass=sa.NullPool).execution_options()
    database.execute(f"CREATE SCHEMA {app}")
    try:
        other = use_managed_schema(SqlStore(engine, schema=app))
        other.ensure_schema()
        scheduler = cluster.node(SqlStore(engine))
        job = scheduler.job(lambda: None, name="job")
        with engine.begin() as connection:
            connection.exec_driver_sql(f"{select} {app}")
            job.using(connection=connection).enqueue()
        assert database.rows(f"SELECT job_name FROM {app}.QRTZ_JOB_DETAILS") == [("job",)]
        assert cluster.rows("job_details") == []

        sa.event.listen(engine, "begin", lambda on: on.exec_driver_sql(f"{select} {app}"))
        with engine.begin() as connection:
            scheduler.job(lambda: None, name="later").using(connection=connection).enqueue()
        assert cluster.rows("job_details") == []

        with sa.create_engine(database.url, poolclass=sa.NullPool).connect() as connection:
            cluster.store.check_reaches(connection)  # What this finds out will not last.
            connection.exec_driver_sql(f"{select} {app}")
            connection.execute(scheduler.store.tables.triggers.select())  # It takes a snapshot.
            unseen = cluster.node(other).job(lambda: None, name="job").enqueue()
            assert scheduler.triggers.pause(unseen, connection=connection) == 1
    finally:
        database.execute(f"DROP SCHEMA {app}" + " CASCADE" * (database.dialect == "postgres"))


@pytest.mark.parametrize("server", ["mariadb"], indirect=True)
def test_an_engines_schema_map_does_not_clash_with_reads_beside_a_caller(cluster):
    engine = cluster.database.engine.execution_options(schema_translate_map={"tenant": "acme"})
    scheduler = cluster.node(SqlStore(engine))
    job = scheduler.job(lambda: None, name="job")
    for level in ("REPEATABLE READ", "AUTOCOMMIT"):
        with engine.connect().execution_options(isolation_level=level) as connection:
            assert scheduler.triggers.pause(job.enqueue(), connection=connection) == 1
            assert scheduler.cancel(job.enqueue(), connection=connection)


def test_a_first_enqueue_runs_a_listener_only_on_the_callers_connection(postgres_cluster):
    engine = postgres_cluster.database.engine.execution_options()

    @sa.event.listens_for(engine, "begin")
    def lock_tenant(connection):
        tenant = connection.get_execution_options()["tenant"]
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({tenant})")

    job = postgres_cluster.node(SqlStore(engine)).job(lambda: None, name="job")
    with engine.connect().execution_options(tenant=7) as connection, connection.begin():
        job.using(connection=connection).enqueue()
    assert len(postgres_cluster.rows("triggers")) == 1


def test_ddl_takes_only_the_search_path_from_a_begin_listener(postgres, engine, notes):
    @sa.event.listens_for(engine, "begin")
    def set_up(connection):
        connection.connection.driver_connection.read_only = True
        connection.exec_driver_sql("SET LOCAL ROLE pg_monitor; SET LOCAL search_path = app")

    postgres.execute("GRANT USAGE ON SCHEMA app TO pg_monitor")
    notes.append_column(sa.Column("mood", sa.Enum("glad", name="mood")))
    core.apply(engine, notes.metadata)
    places = "SELECT typnamespace::regnamespace::text FROM pg_type"
    assert postgres.rows(f"{places} WHERE typname IN ('notes', 'mood')") == [("app",)] * 2


def test_a_reset_listener_does_not_take_our_timeouts_away(postgres):
    engine = sa.create_engine(postgres.url)

    @sa.event.listens_for(engine, "reset")
    def reset(driver_connection, *_):
        driver_connection.cursor().execute("RESET ALL")
        driver_connection.commit()

    store = SqlStore(engine)
    options = TransactionOptions(True, 7, None)
    with closing(store):
        for _ in range(2):
            with store.side_engine.connect() as own, store.runtime.transaction(own, options):
                assert own.exec_driver_sql("SHOW statement_timeout").scalar_one() == "7s"


@pytest.mark.parametrize("server", ["sqlite", "postgres"], indirect=True)
def test_a_creator_with_one_connection_is_refused_and_that_is_left_alone(server, notes):
    with server.database() as database, database.engine.connect() as source:
        one = source.connection.driver_connection
        engine = sa.create_engine(database.url, creator=lambda: one)
        notes.create(engine)
        with pytest.raises(ConfigurationError, match="same connection each time"):
            SqlStore(engine).ensure_schema()
        with engine.begin() as connection:
            connection.execute(notes.insert().values(id=1))
            with pytest.raises(ConfigurationError, match="same connection each time"):
                core.assert_no_drift(engine, notes.metadata)
        assert database.rows("SELECT id FROM notes") == [(1,)]


def test_our_pools_keep_no_connection_of_another_engines_pool(sqlite):
    engine = sa.create_engine(sqlite.url, creator=sqlite.engine.raw_connection)
    with SqlStore(engine).side_engine.connect():
        assert sqlite.engine.pool.checkedout() == 1
    assert sqlite.engine.pool.checkedout() == 0


def test_a_static_pool_on_a_server_is_not_told_to_use_a_file():
    with pytest.raises(ConfigurationError, match="Leave poolclass out"):
        SqlStore(sa.create_engine("postgresql+psycopg://", poolclass=sa.StaticPool))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("autocommit", [False, True])
def test_a_first_enqueue_joins_a_transaction_begun_on_the_driver(
    postgres_cluster, driver, autocommit
):
    url = postgres_cluster.database.engine.url.set(drivername=f"postgresql+{driver}")
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    job = postgres_cluster.node(SqlStore(engine)).job(lambda: None, name="job")
    locks = "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    with engine.connect() as connection:
        connection.connection.driver_connection.autocommit = autocommit
        cursor = connection.connection.cursor()
        cursor.execute("BEGIN; " * autocommit + "SELECT pg_advisory_xact_lock(7)")
        job.using(connection=connection).enqueue()
        assert connection.exec_driver_sql(locks).all() == [(7,)]
        assert postgres_cluster.rows("triggers") == []
        cursor.execute("COMMIT")
    assert len(postgres_cluster.rows("triggers")) == 1


@pytest.mark.parametrize("server", ["postgres", "mariadb"], indirect=True)
def test_an_engine_that_streams_results_sees_no_false_drift(server, notes):
    sa.Table("pages", notes.metadata, sa.Column("id", sa.Integer), sa.Column("n", sa.Integer))
    with server.database() as database:
        engine = database.engine.execution_options(stream_results=True)
        core.apply(engine, notes.metadata)
        assert not core.plan(engine, notes.metadata).findings


@pytest.mark.parametrize("option", [{"stream_results": True}, {"yield_per": 2}])
def test_an_engine_that_streams_results_enqueues_and_keeps_streaming(postgres_cluster, option):
    engine = postgres_cluster.database.engine.execution_options(**option)
    scheduler = postgres_cluster.node(SqlStore(engine))
    job = scheduler.job(lambda: None, name="job")
    with engine.begin() as connection:
        for _ in connection.exec_driver_sql("SELECT generate_series(1, 3)"):
            job.using(connection=connection).enqueue()
        assert connection.get_execution_options() == option
    with scheduler.transaction() as connection:
        job.using(connection=connection).enqueue_many([{}])
        assert connection.engine is engine  # A Session finds its connections by their engines.
        assert connection.get_execution_options() == option
    assert scheduler.triggers.pause(job.enqueue()) == 1
    assert len(postgres_cluster.rows("triggers")) == 5


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_an_engine_may_name_its_parameters(cluster):
    engine = sa.create_engine(cluster.database.url, paramstyle="named", poolclass=sa.NullPool)
    cluster.node(SqlStore(engine)).job(lambda: None, name="job").enqueue()
    assert len(cluster.rows("triggers")) == 1
