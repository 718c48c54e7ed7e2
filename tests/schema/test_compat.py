"""Each private API of SQLAlchemy, Alembic or a driver that a `_compat` module relies on."""

import asyncio
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from alembic import command, context
from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from psycopg_pool import ConnectionPool
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from quartzite_core import _compat
from quartzite_firebird import _compat as firebird_compat
from quartzite_firebird.errors import codes
from quartzite_mysql import _compat as mysql_compat
from quartzite_postgres import _compat as postgres_compat


def table(*items, **options):
    return sa.Table("t", sa.MetaData(), sa.Column("a", sa.Integer), *items, **options)


def test_a_statement_cache_forgets_what_is_least_used():
    cache = _compat.statement_cache(10)
    for number in range(100):
        cache[number] = "statement"
        assert cache.get(0) == "statement"

    assert len(cache) <= 15


def test_a_sequence_without_a_column_is_found():
    metadata = sa.MetaData()
    sequence = sa.Sequence("loose", metadata=metadata)

    assert list(_compat.sequences_of(metadata)) == [sequence]


def test_a_tables_prefixes_are_found():
    assert list(_compat.table_prefixes(table(prefixes=["UNLOGGED"]))) == ["UNLOGGED"]


def test_constraints_sort_as_they_were_declared():
    keys = [sa.UniqueConstraint("a", name=name) for name in "bca"]

    assert sorted([keys[2], keys[0], keys[1]], key=_compat.declaration_order) == keys


def test_a_compiler_without_a_statement_writes_a_default():
    column = sa.Column("b", sa.Text, server_default="it's")

    assert _compat.ddl_compiler(sqlite.dialect()).get_column_default_string(column) == "'it''s'"


@pytest.mark.parametrize("make", [lambda: sa.Index("i", "a"), lambda: sa.UniqueConstraint("a")])
def test_ddl_if_decides_where_an_item_is_created(make):
    always, sometimes = make(), make().ddl_if(dialect="postgresql")
    table(always, sometimes)

    lite, pg = (_compat.ddl_compiler(module.dialect()) for module in (sqlite, postgresql))
    assert _compat.is_created_on(always, lite)
    assert _compat.is_created_on(sometimes, pg)
    assert not _compat.is_created_on(sometimes, lite)


def test_a_generated_name_is_shortened_as_in_the_ddl_and_not_quoted():
    [index] = table(sa.Column("Long" * 20, sa.Integer, index=True)).indexes
    dialect = postgresql.dialect()

    name = _compat.generated_name(index, dialect)

    assert len(name) <= 63
    assert f'INDEX "{name}" ON' in str(sa.schema.CreateIndex(index).compile(dialect=dialect))


@pytest.mark.parametrize("event", ["before_create", "after_create"])
def test_creation_hooks_are_found_but_not_those_of_types(event):
    typed = table(sa.Column("b", sa.Enum("x", name="e")), sa.Column("c", sa.Boolean))
    with_ddl, with_function = table(), table()
    sa.event.listen(with_ddl, event, sa.DDL("SELECT 1"))
    sa.event.listen(with_function, event, lambda *arguments, **options: None)

    assert _compat.has_creation_ddl(with_ddl)
    assert not _compat.has_creation_ddl(with_function)
    assert _compat.has_creation_listener(with_function)
    assert not any(map(_compat.has_creation_listener, [typed, typed.metadata]))
    assert [len(_compat.creation_hooks(t)) for t in (with_ddl, with_function, typed)] == [1, 1, 0]


def test_a_creation_hook_has_sql_only_on_its_own_database():
    hook = sa.DDL("ANALYZE %(table)s").execute_if(dialect="sqlite")

    assert _compat.ddl_text(hook, table(), sqlite.dialect()) == "ANALYZE t"
    assert _compat.ddl_text(hook, table(), postgresql.dialect()) == ""


def test_a_view_is_not_created_as_a_table():
    assert _compat.custom_creation(table()) is None
    if hasattr(sa, "CreateView"):
        view = sa.CreateView(sa.select(table()), "v", metadata=sa.MetaData())
        assert _compat.custom_creation(view.table) is view


def test_a_compiles_hook_is_found_and_so_is_where_it_applies():
    class Stored(sa.Computed):
        pass

    compiles(Stored, "sqlite")(lambda *arguments, **options: "AS (1) STORED")
    lite, pg = (_compat.ddl_compiler(module.dialect()) for module in (sqlite, postgresql))

    assert _compat.has_compiler_hook(Stored)
    assert not _compat.has_compiler_hook(sa.Computed)
    assert _compat.is_changed_by_hook(Stored("1", persisted=True), lite)
    assert not _compat.is_changed_by_hook(Stored("1", persisted=True), pg)


def test_an_engines_own_ways_to_connect_are_found():
    engine = sa.create_engine("sqlite://", connect_args={"timeout": 7})

    assert _compat.connect_arguments(engine)["timeout"] == 7
    assert _compat.connect_positionals(engine) == (":memory:",)
    assert _compat.connect_arguments(sa.create_engine("sqlite://", creator=object)) is None


def test_an_applications_listeners_are_found_even_if_wrapped():
    def listener(**_): ...

    events = ["do_connect", "first_connect", "connect", "reset", "engine_connect", "begin"]
    engine = sa.create_engine("sqlite://", isolation_level="SERIALIZABLE")
    copy = engine.execution_options(isolation_level="AUTOCOMMIT")
    for name in events:
        sa.event.listen(sa.Engine, name, listener, named=True)
        try:
            assert [event for event, _ in _compat.listeners(copy, name)] == [name]
            assert not _compat.listeners(copy, name, for_every_engine=False)
        finally:
            sa.event.remove(sa.Engine, name, listener)
        sa.event.listen(engine, name, listener, named=True)
    found = _compat.listeners(copy, *events, for_every_engine=False)
    assert [event for event, _ in found] == events


def test_a_creator_is_called_with_or_without_a_record():
    for creator in (lambda: 7, lambda record: 7):
        assert _compat.call_creator(sa.create_engine("sqlite://", creator=creator)) == 7


def test_one_value_may_stand_for_a_list_and_a_class_for_a_type():
    one = sa.MetaData()

    assert [_compat.to_list(given, []) for given in (None, one, (one,))] == [[], [one], [one]]
    assert type(_compat.to_instance(sa.Text)) is sa.Text


def test_a_key_that_create_all_added_late_still_counts_as_created():
    key = sa.ForeignKeyConstraint(["a"], ["t.a"])
    table(key)
    sa.schema.AddConstraint(key)

    assert _compat.is_created_on(key, _compat.ddl_compiler(sqlite.dialect()))


def test_only_the_types_that_were_given_the_metadata_are_its_own():
    metadata = table(sa.Column("b", sa.Enum("x", name="used"))).metadata
    lone = sa.Enum("x", name="lone", metadata=metadata)

    assert _compat.types_of(metadata) == [lone]


def test_a_numbered_column_comes_first_in_an_implicit_primary_key():
    numbered = sa.Column("c", sa.Integer, primary_key=True, autoincrement=True)
    key = table(sa.Column("b", sa.Integer, primary_key=True), numbered).primary_key

    assert [column.name for column in _compat.key_columns(key)] == ["c", "b"]


def test_a_types_variants_are_seen():
    variant = sa.Enum("x", name="x")
    declared = sa.Text().with_variant(variant, "postgresql")

    assert _compat.variant_for(declared, sa.make_url("postgresql://").get_dialect()()) is variant
    assert _compat.variant_for(declared, sa.make_url("sqlite://").get_dialect()()) is declared


def test_an_options_value_and_default_are_found():
    assert _compat.given_options(table(sqlite_with_rowid=0), "sqlite") == {"with_rowid": 0}
    assert _compat.given_options(table(), "sqlite") == {}
    assert _compat.option_default(table(sqlite_with_rowid=False), "sqlite", "with_rowid") is True


def test_a_dialects_copy_writes_other_schemas():
    dialect, level = postgresql.dialect(), sa.Enum("x", name="level", schema="a")

    assert level.compile(_compat.with_schemas(dialect, str.upper)) == '"A".level'
    assert level.compile(dialect) == "a.level"


def test_what_a_dialect_learnt_of_its_server_is_found(postgres):
    postgres.execute("SELECT 1")

    facts = dict(_compat.server_facts(postgres.engine.dialect))

    assert (facts["_backslash_escapes"], facts["server_version_info"] > (12,)) == (False, True)


def test_postgres_sql_without_a_server_keeps_backslashes_single():
    compiler = _compat.ddl_compiler(postgres_compat.for_any_server(postgresql.dialect()))

    assert (
        compiler.get_column_default_string(sa.Column("b", sa.Text, server_default="\\")) == "'\\'"
    )


def test_synchronous_code_in_a_greenlet_can_await():
    work = _compat.greenlet_spawn(lambda: _compat.await_only(asyncio.sleep(0, "done")))

    assert asyncio.run(work) == "done"


def test_the_running_alembic_command_is_found_also_from_a_greenlet(tmp_path, monkeypatch):
    seen = []

    def run_env(script):
        environment = _compat.unwrap_alembic_context(context)
        assert isinstance(environment, EnvironmentContext)
        frame = _compat.alembic_command_frame()
        assert asyncio.run(_compat.greenlet_spawn(_compat.alembic_command_frame)) is frame
        assert _compat.runs_script(frame, script)
        assert not _compat.is_configured(environment)
        environment.configure(dialect_name="sqlite", as_sql=True)
        assert _compat.is_configured(environment)
        function = environment.context_opts["fn"]
        with _compat.watch_upgrade_steps(script) as answers:
            function((), environment.get_context())
        seen.append((_compat.alembic_command_of(function), answers))

    monkeypatch.setattr(ScriptDirectory, "run_env", run_env)
    config = Config()
    config.set_main_option("script_location", str(tmp_path))

    command.upgrade(config, "head")
    command.stamp(config, "head")

    assert seen == [("upgrade", [[]]), ("stamp", [])]
    assert _compat.alembic_command_frame() is None
    assert _compat.alembic_command_of(run_env) is None


def test_pymysqls_socket_is_found(mysql_family_server):
    with mysql_family_server.database() as database, database.engine.connect() as connection:
        found = mysql_compat.socket_of(connection.connection.driver_connection)

        assert found.getpeername()[1] == (database.engine.url.port or 3306)


def test_a_running_firebird_statement_is_cancelled(firebird_server):
    slow = (
        "EXECUTE BLOCK AS DECLARE until TIMESTAMP; BEGIN "
        "until = DATEADD(20 SECOND TO CAST('NOW' AS TIMESTAMP)); "
        "WHILE (CAST('NOW' AS TIMESTAMP) < until) DO BEGIN END END"
    )
    with (
        firebird_server.database() as database,
        database.engine.connect() as connection,
        ThreadPoolExecutor(1) as pool,
    ):
        driver = connection.connection.driver_connection
        running = pool.submit(connection.exec_driver_sql, slow)
        while not wait([running], timeout=0.2).done:
            firebird_compat.cancel(driver, disconnect=False)

        assert 335544794 in codes(running.exception())  # isc_cancelled


def test_firebirds_reserved_words_are_found_in_lower_case():
    assert {"select", "position"} <= firebird_compat.reserved_words()


def test_alembics_known_dialects_are_found():
    assert firebird_compat.alembic_knows("sqlite")
    assert not firebird_compat.alembic_knows("paper")


def test_a_resized_pool_never_waits_and_keeps_its_size(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/a.db", pool_size=1, max_overflow=0)
    pool = engine.pool.recreate()
    _compat.resize_pool(pool, 3)
    connections = [pool.connect() for _ in range(5)]
    latest = connections[2].driver_connection
    for connection in connections:
        connection.close()
    assert (pool.checkedin(), pool.checkedout()) == (3, 0)
    with closing(pool.connect()) as connection:
        assert connection.driver_connection is latest
    pool.dispose()


def test_expired_connections_are_replaced_by_the_same_pool(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/a.db")
    pool = engine.pool
    with engine.connect() as connection:
        old = connection.connection.driver_connection
        _compat.expire_connections(engine)
        assert connection.scalar(sa.select(1)) == 1

    with engine.connect() as connection:
        assert connection.connection.driver_connection is not old
    assert engine.pool is pool
    engine.dispose()


@pytest.mark.parametrize(("seconds", "due"), [(-1, False), (3600, False), (60, True)])
def test_a_connection_in_use_is_due_for_recycling_by_its_age(tmp_path, monkeypatch, seconds, due):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/a.db", pool_recycle=seconds)
    with engine.connect() as connection:
        later = time.time() + 61
        monkeypatch.setattr(time, "time", lambda: later)
        assert _compat.is_due_for_recycling(connection) is due
    engine.dispose()


def test_a_lost_firebird_connection_closes_without_a_traceback(firebird_server, monkeypatch):
    ignored = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: ignored.append(str(error.exc_value)))
    with firebird_server.database() as database, database.engine.connect() as connection:
        driver = connection.connection.driver_connection
        cursors = [driver.cursor().execute("SELECT 1 FROM RDB$RELATIONS") for _ in range(2)]
        firebird_compat.cancel(driver, disconnect=True)
        connection.invalidate()

        del cursors, driver
        gc.collect()

    assert ignored == []


def test_a_connection_from_psycopgs_pool_is_told_from_one_of_its_own(postgres_server):
    url = postgres_server.url("postgres").replace("+psycopg", "")
    with ConnectionPool(url, min_size=1) as pool, pool.connection() as borrowed:
        assert _compat.is_borrowed(borrowed)
        assert not _compat.closing_returns(borrowed)
    with ConnectionPool(url, min_size=1, close_returns=True) as pool, pool.connection() as borrowed:
        assert _compat.closing_returns(borrowed)
    with psycopg.connect(url) as own:
        assert not _compat.is_borrowed(own)
