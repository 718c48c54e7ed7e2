"""What apply sends, and how it takes the answers that the manuals list. No server gave them."""

import re

import pytest
import sqlalchemy as sa

import quartzite_core as core
from quartzite.schema import QuartzSchema
from quartzite_core import ApplyOptions
from tests.parsed import plsql
from tests.schema import facts

QUARTZ = QuartzSchema()
sqlserver = pytest.mark.parametrize("dialect", ["sqlserver"])
oracle = pytest.mark.parametrize("dialect", ["oracle"])
#: Old and new releases take turns only while this stays.
LOCK_ID = 571528859
DDL = r"(CREATE|ALTER|DROP) (TABLE|INDEX)"


def with_the_old_index(dialect):
    install = facts.current(dialect)
    del install.indexes["idx_qrtz_t_nft_st"].columns[3:]
    return install


def one_column_short(dialect):
    install = facts.current(dialect)
    install.drop_column("qrtz_triggers.fixed_delay")
    return install


def acquisition_indexes(server):
    [catalog] = core.plan(server.engine, QUARTZ).catalogs
    indexes = (index for table in catalog.tables for index in table.indexes)
    return {i.name: len(i.columns) for i in indexes if i.name.startswith("IDX_QRTZ_T_NFT_ST")}


def test_an_apply_cut_off_at_any_statement_is_finished_by_the_next(dialect, paper):
    install = with_the_old_index(dialect)
    install.drop_table("qrtz_misfire_history")
    install.drop_column("qrtz_triggers.fixed_delay")
    whole = paper(install)
    core.apply(whole.engine, QUARTZ)
    lost = paper.error(*{"sqlserver": (10054, "08S01"), "oracle": ("ORA-03113",)}[dialect])

    for survivors in range(sum(bool(re.search(DDL, sent.sql)) for sent in whole.sent)):
        server = paper(install)
        server.fail(DDL, lost, after=survivors)
        with pytest.raises(core.ApplyError, match="Apply again to go on from there"):
            core.apply(server.engine, QUARTZ)
        assert acquisition_indexes(server), "claims were left without an index"

        assert core.apply(server.engine, QUARTZ).plan.findings == ()
        assert acquisition_indexes(server) == {"IDX_QRTZ_T_NFT_ST": 5}
    assert survivors >= 5


@pytest.mark.parametrize(
    ("dialect", "may_read", "wait"),
    [("sqlserver", True, "9"), ("oracle", True, "9"), ("oracle", False, "0")],
)
def test_a_connection_is_closed_as_it_was_opened(dialect, paper, may_read, wait):
    """Closing it may hand it back to a pool."""
    server, closed = paper(one_column_short(dialect)), set()
    if not may_read:
        server.fail(r"v\$parameter", paper.error("ORA-00942"))

    @sa.event.listens_for(server.engine, "connect")
    def set_up(driver, _):
        driver.call_timeout, driver.settings["ddl_lock_timeout"] = 77, wait

    @sa.event.listens_for(server.engine, "close")
    def note(driver, _):
        closed.add((driver.autocommit, driver.call_timeout, driver.settings["ddl_lock_timeout"]))

    assert core.apply(server.engine, QUARTZ).applied
    with core.migration_lock(server.engine):
        pass
    assert closed == {(False, 77, wait)}


def test_a_patch_makes_the_assert_pass_and_does_nothing_the_second_time(dialect, paper):
    server = paper("3.0")
    patch = core.patch(server.engine, QUARTZ, prune=True)
    without_comments = re.sub(r"(?m)^--.*\n", "", patch.sql)
    batches = without_comments.split(";\nGO\n")[:-1]
    assert server.ran == []

    counts = []
    for _ in range(2):
        with server.engine.begin() as connection:
            for batch in batches or plsql.statements_of(patch.sql):
                connection.exec_driver_sql(batch.strip())
        counts.append(len(server.ran))

    assert core.assert_no_drift(server.engine, QUARTZ).drift == ()
    assert counts[0] == counts[1] > 40


@pytest.mark.parametrize("edition_has_it", [True, False])
def test_an_index_is_built_online_where_the_edition_can(dialect, paper, edition_has_it):
    server = paper(with_the_old_index(dialect))
    server.builds_online, server.edition = edition_has_it, 3 if edition_has_it else 2

    core.apply(server.engine, QUARTZ)

    assert ("ONLINE" in server.ran[0]) == edition_has_it


def test_a_wait_for_the_lock_names_its_holder_and_runs_no_ddl(dialect, paper):
    server = paper()
    if dialect == "sqlserver":
        session = {"login_name": "deploy", "program_name": "dotnet", "host_name": "web1"}
        server.put("sys_dm_exec_sessions", session_id=60, **session)
        server.put(
            "sys_dm_tran_locks", request_session_id=60, request_status="GRANT",
            resource_database_id=7, resource_type="APPLICATION",
            resource_description="0:[quartz:migrate]:(1a2b3c4d)",
        )  # fmt: skip
    else:
        server.put("v$session", sid=60, username="deploy", program="dotnet", machine="web1")
        server.put("v$lock", sid=60, type="UL", id1=LOCK_ID, lmode=6, ctime=3)

    with (
        core.migration_lock(server.engine),
        pytest.raises(core.LockTimeoutError, match=r"session 60 \(\w+ deploy, dotnet, from web1"),
    ):
        core.apply(server.engine, QUARTZ, ApplyOptions(lock_timeout=0))

    assert (server.ran, server.lock_holder) == ([], None)


@pytest.mark.parametrize(
    ("dialect", "result"),
    [("sqlserver", -2), ("sqlserver", -3), ("sqlserver", -999), ("oracle", 2), ("oracle", 3)],
)
def test_a_lock_call_that_fails_stops_the_apply(paper, result):
    server = paper()
    server.lock_result = result

    with pytest.raises(core.ApplyError, match=f"returned {result} for the migration lock"):
        core.apply(server.engine, QUARTZ)

    assert server.ran == []


def test_a_lost_lock_stops_the_apply(paper):
    server = paper()

    def lose_it(progress):
        if progress.kind == "finished":
            server.lock_holder = None

    with pytest.raises(core.LockLostError):
        core.apply(server.engine, QUARTZ, ApplyOptions(on_progress=lose_it))

    assert sum(sql.startswith("CREATE TABLE") for sql in server.ran) == 1


@pytest.mark.parametrize(
    ("dialect", "code"),
    [
        *(("sqlserver", number) for number in (1222, 1205)),
        *(("oracle", code) for code in ("ORA-00054", "DPY-4024", "ORA-01430", "ORA-00955")),
        *(("oracle", code) for code in ("ORA-08106", "ORA-08122", "ORA-02261")),
    ],
)
def test_a_busy_table_or_a_lost_race_is_tried_again(paper, dialect, code):
    server = paper(one_column_short(dialect))
    server.fail(DDL, paper.error(code))

    assert core.apply(server.engine, QUARTZ).plan.findings == ()
    assert len(server.ran) == 1


@pytest.mark.parametrize(
    ("dialect", "code"), [("sqlserver", 1088), ("oracle", "ORA-01031"), ("oracle", "ORA-41900")]
)
def test_a_role_without_rights_is_told_what_is_missing(paper, dialect, code):
    server = paper(one_column_short(dialect))
    server.fail(DDL, paper.error(code))

    with pytest.raises(core.PermissionDeniedError, match="FIXED_DELAY does not exist"):
        core.apply(server.engine, QUARTZ)


def test_grants_name_the_schema_that_holds_the_tables(dialect, paper):
    sql = core.grants(paper(facts.CURRENT).engine, QUARTZ, "worker")

    assert {
        "sqlserver": "GRANT VIEW DEFINITION ON [dbo].[QRTZ_LOCKS] TO [worker];\nGO",
        "oracle": "GRANT SELECT, INSERT, UPDATE, DELETE ON APP.QRTZ_LOCKS TO WORKER\n/",
    }[dialect] in sql


@oracle
def test_without_dbms_lock_apply_goes_on_and_says_so(paper, dialect, caplog):
    server = paper(one_column_short(dialect))
    server.may_lock = False

    assert core.apply(server.engine, QUARTZ).plan.findings == ()
    assert "GRANT EXECUTE ON SYS.DBMS_LOCK" in caplog.text


@sqlserver
def test_in_a_callers_transaction_the_lock_belongs_to_that_transaction(paper, dialect):
    server = paper(one_column_short(dialect))
    server.fail(DDL, paper.error(1222))

    with server.engine.begin() as connection:
        core.apply(connection, QUARTZ)

    [request] = [sent.sql for sent in server.sent if "sp_getapplock" in sent.sql]
    assert "@LockOwner = ''Transaction''" in request
    assert len(server.ran) == 1


@sqlserver
@pytest.mark.parametrize(("during", "number"), [(DDL, 1205), ("sys.columns", 1205), (DDL, 2714)])
def test_an_error_that_may_have_undone_the_callers_work_is_never_retried(
    paper, dialect, during, number
):
    server = paper(one_column_short(dialect))
    server.fail(during, paper.error(number))

    with server.engine.begin() as connection, pytest.raises(core.ApplyError, match="transaction"):
        core.apply(connection, QUARTZ)

    assert server.ran == []


@sqlserver
def test_an_error_behind_a_warning_is_not_lost(paper, dialect, monkeypatch):
    server = paper(one_column_short(dialect))

    def nextset(cursor):
        cursor.description = None
        if re.search(DDL, server.sent[-1].sql):
            raise paper.error(1105, words="The filegroup is full.")

    monkeypatch.setattr(server, "perform", lambda ddl: None)
    monkeypatch.setattr("tests.parsed.paper.Cursor.nextset", nextset)

    with pytest.raises(core.ApplyError, match="The filegroup is full"):
        core.apply(server.engine, QUARTZ)


@sqlserver
@pytest.mark.parametrize(
    ("installed", "query", "chosen"),
    [
        (["ODBC Driver 9 for SQL Server", "FreeTDS", "ODBC Driver 18 for SQL Server"], "", "18"),
        (["PostgreSQL", "FreeTDS"], "", "FreeTDS"),
        (["FreeTDS"], "?driver=Mine", "Mine"),
    ],
)
def test_a_url_gets_the_best_odbc_driver(paper, monkeypatch, installed, query, chosen):
    monkeypatch.setattr("pyodbc.drivers", lambda: installed)

    engine = core.open_engine(f"SQLServer://app:secret@127.0.0.1/app{query}")

    assert (engine.driver, chosen in engine.url.query["driver"]) == ("pyodbc", True)


@pytest.mark.parametrize(
    ("dialect", "url", "words"),
    [
        ("sqlserver", "mssql://app@127.0.0.1/app", "No ODBC driver for SQL Server"),
        ("sqlserver", "mssql+pymssql://app@127.0.0.1/app", "through pyodbc, not pymssql"),
        ("oracle", "oracle+cx_oracle://app@127.0.0.1/app", "through python-oracledb"),
        ("oracle", "oracle://app@127.0.0.1/app?service_name=app", "both a SID"),
    ],
)
def test_a_url_that_cannot_work_is_refused_by_cause(dialect, paper, monkeypatch, url, words):
    if dialect == "sqlserver":
        monkeypatch.setattr("pyodbc.drivers", list)

    with pytest.raises(core.ConfigurationError, match=words):
        core.open_engine(url)


@oracle
def test_a_rule_that_oracle_lacks_is_refused(dialect):
    tables = sa.MetaData()
    sa.Table("a", tables, sa.Column("id", sa.Integer, primary_key=True))
    sa.Table("b", tables, sa.Column("id", sa.ForeignKey("a.id", onupdate="CASCADE")))

    with pytest.raises(core.UnsupportedSchemaError, match="a rule that Oracle lacks"):
        core.offline_statements(dialect, tables)
