"""What is particular to MySQL and MariaDB."""

from contextlib import closing

import pytest
import sqlalchemy as sa

import quartzite_core as core
from quartzite.schema import Installation, assert_no_drift, use_managed_schema
from quartzite.schema.installation import REQUIRED
from tests.schema.engines.mysql import Support
from tests.schema.helpers import (
    QUARTZ,
    QUARTZ_ONLY,
    apply,
    assert_settled,
    drift,
    requires,
    run_remedy,
    summary,
)


@pytest.fixture
def my(mysql_family_server):
    with mysql_family_server.database() as database:
        yield Support(database)


def user(my, rights=None):
    """The URL of a new user, with `rights` on the whole database."""
    name, server = my.engine.url.database, my.database.server
    server.execute(f"CREATE USER {name} IDENTIFIED BY 'secret'")
    my.database.cleanup.callback(server.execute, f"DROP USER {name}")
    if rights:
        server.execute(f"GRANT {rights} ON {name}.* TO {name}")
    return my.engine.url.set(username=name, password="secret")


def collations(db):
    query = "SELECT DISTINCT table_collation FROM information_schema.tables"
    return {name for (name,) in db.rows(f"{query} WHERE table_schema = DATABASE()")}


def test_a_first_install_takes_all_of_unicode_whatever_the_databases_default(mysql_family_server):
    with mysql_family_server.database("latin1") as database:
        apply(database)

        [collation] = collations(database)
        assert collation.startswith("utf8mb4")


def test_new_tables_take_the_collation_of_those_beside_them(my):
    my.execute("ALTER DATABASE CHARACTER SET latin1 COLLATE latin1_bin")
    old = my.facts("3.0")
    old.drop_table("qrtz_cron_triggers")
    my.create(old)
    my.execute("ALTER DATABASE CHARACTER SET utf8mb4")

    apply(my)

    assert collations(my) == {"latin1_bin"}
    assert_settled(my)


def test_a_remedy_keeps_a_columns_character_set(my):
    my.create()
    my.execute("ALTER TABLE qrtz_triggers MODIFY description VARCHAR(250) CHARSET latin1 NOT NULL")

    [finding] = drift(my)

    assert "CHARACTER SET latin1" in finding.sql[0]


def test_tables_in_another_letter_case_are_not_given_twins(my):
    requires(not my.scalar("SELECT @@lower_case_table_names"), "this server ignores the case")
    my.create()
    names = my.table_names()
    my.execute(*(f"RENAME TABLE `{name}` TO `{name.lower()}`" for name in names))

    with pytest.raises(core.ForeignSchemaError, match="letter case counts") as caught:
        apply(my)

    my.run_client(str(caught.value)[str(caught.value).index("RENAME TABLE") :])
    assert_settled(my)


def test_an_engine_without_transactions_is_refused(my):
    my.create()
    my.execute("ALTER TABLE qrtz_scheduler_state CONVERT TO CHARSET latin1, ENGINE=MyISAM")

    with pytest.raises(core.ForeignSchemaError, match=r"MyISAM.*ENGINE=InnoDB"):
        apply(my)


def test_an_index_on_part_of_a_column_or_hidden_is_a_conflict(my):
    my.create()
    hide = "IGNORED" if my.engine.dialect.is_mariadb else "INVISIBLE"
    my.execute(
        "ALTER TABLE qrtz_triggers DROP INDEX IDX_QRTZ_T_C, "
        "ADD INDEX IDX_QRTZ_T_C (sched_name, calendar_name(9))",
        f"ALTER TABLE qrtz_triggers ALTER INDEX IDX_QRTZ_T_NFT_ST {hide}",
    )

    partial, hidden = (finding.message for finding in drift(my))

    assert "calendar_name(9)" in partial
    assert "hidden from the optimizer" in hidden


def test_the_index_that_a_foreign_key_brought_gives_way_to_ours(my):
    install = my.facts()
    del install.indexes["idx_qrtz_t_j"]
    my.create(install)
    assert summary(drift(my)) == [("missing", "index", "qrtz_triggers")]

    apply(my)

    assert len(sa.inspect(my.engine).get_indexes("QRTZ_TRIGGERS")) == 7


def test_an_index_is_replaced_in_one_statement(my):
    my.create("3.20")

    sql = core.patch(my.engine, QUARTZ).sql

    assert "DROP INDEX `IDX_QRTZ_T_NFT_ST`, ADD INDEX `IDX_QRTZ_T_NFT_ST`" in sql


def test_a_reader_sees_the_same_drift(my):
    install = my.facts("3.0")
    install.tables["qrtz_triggers"].links[0].on_delete = "CASCADE"
    my.create(install)

    assert core.patch(user(my, "SELECT"), QUARTZ).plan.drift == drift(my)


def test_the_grants_are_enough_for_data_and_allow_no_ddl(my):
    my.create()
    url = user(my)
    my.run_client(core.grants(my.engine, QUARTZ, url.username))

    with closing(Installation(url)) as store:
        store.ensure_schema()
        with store.engine.begin() as connection:
            connection.execute(store.tables.locks.insert(), {"sched_name": "s", "lock_name": "l"})
            assert connection.execute(store.tables.locks.delete()).rowcount == 1
        assert assert_no_drift(store).findings == ()
    my.execute("ALTER TABLE qrtz_triggers DROP fixed_delay")
    with pytest.raises(core.PermissionDeniedError, match=r"(?s)migration_url.*fixed_delay"):
        core.apply(url, QUARTZ)


def test_a_user_with_rights_on_single_tables_needs_no_more_statements_for_more_tables(my):
    model = sa.MetaData()
    for number in range(6):
        link = sa.Column("up", sa.ForeignKey("t0.id", ondelete="CASCADE"))
        key = sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)
        sa.Table(f"t{number}", model, key, link, sa.CheckConstraint("`id` > 0", name=f"c{number}"))
    model.create_all(my.engine)
    my.execute("ALTER TABLE t5 DROP CONSTRAINT c5")
    url, statements = user(my), []
    my.run_client(core.grants(my.engine, model, url.username))
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    sa.event.listen(engine, "before_cursor_execute", lambda *event: statements.append(event[2]))

    assert [(f.table, f.name) for f in core.plan(engine, model).drift] == [("t5", "c5")]
    assert len(statements) <= 5

    my.execute(
        f"REVOKE ALL ON t3 FROM {url.username}", f"GRANT SELECT (id, up) ON t3 TO {url.username}"
    )
    if my.engine.dialect.is_mariadb:
        with pytest.raises(core.PermissionDeniedError, match=r"only some columns of .*t3"):
            core.plan(engine, model)


def test_a_table_that_a_user_may_not_see_is_not_simply_called_absent(my):
    my.create()
    url = user(my)
    my.execute(f"GRANT SELECT ON qrtz_locks TO {url.username}")

    with pytest.raises(core.SchemaDriftError, match="does not exist, or this role has no right"):
        assert_no_drift(url)


def test_a_lost_lock_stops_the_apply(my):
    def end_the_lock(progress):
        if progress.kind == "finished":
            my.execute("KILL {}".format(my.scalar("SELECT IS_USED_LOCK('quartz:migrate')")))

    with pytest.raises(core.LockLostError):
        apply(my, on_progress=end_the_lock)

    assert len(my.table_names()) == 1


def test_an_apply_leaves_the_sessions_settings_and_pending_work_alone(my):
    my.create("4.6")
    my.execute("CREATE TABLE orders (id INTEGER)")

    with my.engine.connect() as connection:
        connection.exec_driver_sql("SET lock_wait_timeout = 77")
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        core.apply(connection, QUARTZ)
        connection.rollback()
        my.execute("ALTER TABLE qrtz_triggers DROP fixed_delay")
        core.apply(connection, QUARTZ)

        assert connection.exec_driver_sql("SELECT @@lock_wait_timeout").scalar() == 77
    assert my.rows("SELECT * FROM orders") == []


@pytest.mark.parametrize("scheme", ["mysql", "mariadb", "MySQL+aiomysql", "mariadb+asyncmy"])
def test_urls_as_people_write_them(my, scheme):
    my.create()

    assert assert_no_drift(my.url.replace("mysql+pymysql", scheme)).findings == ()


def test_a_url_without_a_database_says_so(my):
    with pytest.raises(core.ConfigurationError, match="names no database"):
        assert_no_drift(my.url.rpartition("/")[0])


def test_display_widths_are_no_finding(my):
    install = my.facts()
    install.column("qrtz_triggers.start_time").type = "BIGINT(13)"
    install.column("qrtz_triggers.priority").type = "INT(2)"
    install.column("qrtz_job_details.is_durable").type = "TINYINT(4)"
    my.create(install)

    assert assert_no_drift(my.engine).findings == ()


def test_a_lock_call_that_fails_is_not_taken_for_the_lock(my):
    @sa.event.listens_for(my.engine, "before_cursor_execute", retval=True)
    def answer_as_if_killed(connection, cursor, statement, parameters, *rest):
        return "SELECT NULL" if "GET_LOCK" in statement else statement, parameters

    with pytest.raises(core.ApplyError, match="returned NULL"):
        apply(my)

    assert my.table_names() == []


def test_a_server_that_requires_primary_keys_takes_an_apply_and_its_remedies(my):
    """MariaDB has no such setting for a session."""
    install = my.facts("3.0")
    install.tables["qrtz_locks"].key.reverse()
    my.create(install)
    required = "DO 0" if my.engine.dialect.is_mariadb else "SET sql_require_primary_key = ON"
    strict = sa.create_engine(my.url, connect_args={"init_command": required})

    [finding] = core.apply(strict, QUARTZ).plan.drift
    strict.dispose()
    [remedy] = finding.sql
    my.run_client(f"{required}; {remedy};")

    assert_settled(my)


def test_a_remedy_keeps_a_columns_own_collation(my):
    my.create()
    my.execute(
        "ALTER TABLE qrtz_triggers MODIFY description VARCHAR(250) COLLATE utf8mb4_bin NOT NULL"
    )

    run_remedy(my, *drift(my))

    [column] = my.rows("SHOW FULL COLUMNS FROM qrtz_triggers LIKE 'description'")
    assert column[2:4] == ("utf8mb4_bin", "YES")
    with closing(Installation(my.engine)) as store:
        store.ensure_schema()
        assert store.text_limit("triggers", "description").charset is None


def test_rights_that_come_through_a_role_are_enough(my):
    my.create()
    url, server = user(my), my.database.server
    name, to = url.username, "FOR" if my.engine.dialect.is_mariadb else "TO"
    server.execute(f"CREATE ROLE {name}_role")
    my.database.cleanup.callback(server.execute, f"DROP ROLE {name}_role")
    my.run_client(core.grants(my.engine, QUARTZ, f"{name}_role"))
    server.execute(f"GRANT {name}_role TO {name}", f"SET DEFAULT ROLE {name}_role {to} {name}")

    with closing(Installation(url)) as store:
        store.ensure_schema(write=True)
        assert assert_no_drift(store).findings == ()


def test_a_user_granted_only_quartz_nets_tables_can_use_those(my):
    my.create()
    url = user(my)
    my.run_client(core.grants(my.engine, QUARTZ_ONLY, url.username))

    with closing(Installation(url)) as store:
        store.ensure_schema(needs=REQUIRED, write=True)
        with pytest.raises(core.SchemaDriftError, match=r"PY_FAILURES .* has no right on it"):
            store.ensure_schema()


def test_a_failure_holds_megabytes(my):
    apply(my)
    table, big = Installation(my.engine).tables.py_failures, b"x" * 3 * 2**20
    row = {c.key: "1" for c in table.c if not c.nullable}
    row |= {"traceback": big.decode(), "trigger_columns": big, "job_data": big}

    with my.engine.begin() as connection:
        connection.execute(table.insert(), row)
        found = connection.execute(table.select()).one()

    assert [len(value) for value in found[-3:]] == [len(big)] * 3


def test_neither_a_waiter_nor_the_lock_is_closed_as_idle(my):
    hasty = sa.create_engine(my.url, connect_args={"init_command": "SET wait_timeout = 3"})
    options = core.ApplyOptions(lock_timeout=4)

    with core.migration_lock(hasty) as lock, hasty.connect() as waiter:
        with pytest.raises(core.LockTimeoutError), core.migration_lock(waiter, options):
            pass

        lock.check()
        assert not waiter.in_transaction()
        assert waiter.exec_driver_sql("SELECT @@wait_timeout").scalar() == 3
    hasty.dispose()


def test_first_use_in_a_transaction_that_has_read_says_to_run_it_again(my):
    my.execute("CREATE TABLE orders (id INTEGER)")
    store = use_managed_schema(Installation(my.engine))
    error, words = core.SchemaDriftError, "Run the transaction again"
    if my.engine.dialect.is_mariadb:  # Its catalog knows no snapshots, so the server must say it.
        error, words = sa.exc.OperationalError, "please retry transaction"

    def transaction():
        with my.engine.begin() as connection:
            connection.exec_driver_sql("SELECT * FROM orders").all()
            store.ensure_schema(connection=connection)
            return connection.execute(store.tables.triggers.select()).all()

    with pytest.raises(error, match=words):
        transaction()
    assert transaction() == []


def test_the_lock_gives_a_borrowed_connection_back_as_it_was(my):
    query = "SELECT CONNECTION_ID(), @@autocommit, @@wait_timeout"
    before = my.rows(query)
    engine = sa.create_engine(my.url, poolclass=sa.NullPool, creator=my.engine.raw_connection)
    with core.migration_lock(engine):
        pass
    assert my.rows(query) == before
