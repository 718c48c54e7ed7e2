"""What the store sends through each runtime is parsed. No real server has run it."""

import ast
import inspect
import re
import sys
import traceback
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

import quartzite.store
from quartzite import (
    ConfigurationError,
    ConflictError,
    GroupLimit,
    Scheduler,
    SqlStore,
    StoreError,
    assert_no_drift,
)
from quartzite.store.db.batches import AnySelect
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import ErrorKind, RowLock, TransactionOptions
from tests.parsed import scenario
from tests.scheduler.support import PATIENCE, Cluster
from tests.schema import facts

STORE = Path(quartzite.store.__file__).parent
REAL_ENGINES_ONLY = ("mysql", "postgres", "driver_batches")
OPTIONS = TransactionOptions(write=True, timeout=7, idle_timeout=None)
sqlserver = pytest.mark.parametrize("dialect", ["sqlserver"])
oracle = pytest.mark.parametrize("dialect", ["oracle"])


@pytest.fixture
def server(paper):
    return paper(facts.CURRENT)


@pytest.fixture
def store(server):
    return SqlStore(server.engine)


@pytest.fixture
def cluster(server):
    with closing(Cluster(SimpleNamespace(url=server.engine))) as cluster:
        yield cluster


def is_about_lookalikes(node):
    if isinstance(node, ast.ExceptHandler):
        return "Lookalike" in ast.unparse(node.type)
    return isinstance(node, ast.FunctionDef) and "lookalike" in node.name


def methods_that_send():
    """SQLAlchemy's, the runtime's, and those of a transaction that are handed a statement."""
    passing_on = {
        name
        for name, method in inspect.getmembers(Transaction, inspect.isfunction)
        if {AnySelect, sa.Executable} & set(inspect.get_annotations(method).values())
    }
    assert passing_on
    return {"execute", "scalar", "scalars", "exec_driver_sql", "read_locked", *passing_on}


def places_that_send(runtime):
    """Each call in the portable store that sends a statement, with the lines that it spans."""
    methods = methods_that_send()
    for path in STORE.rglob("*.py"):
        if any(part.startswith(REAL_ENGINES_ONLY) for part in path.relative_to(STORE).parts):
            continue
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if not runtime.compares_text_loosely and is_about_lookalikes(node):
                node.body.clear()
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in methods:
                yield str(path), range(node.lineno, node.end_lineno + 1)


@contextmanager
def stacks_that_sent():
    """For each statement, the lines outside SQLAlchemy that were on the stack, innermost first."""
    stacks, library = set(), str(Path(sa.__file__).parent)

    def note(*statement):
        frames = traceback.walk_stack(sys._getframe(1))
        lines = ((frame.f_code.co_filename, line) for frame, line in frames)
        stacks.add(tuple(each for each in lines if not each[0].startswith(library)))

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        yield stacks
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)


def test_every_statement_of_the_store_is_sent_and_parses(cluster):
    with stacks_that_sent() as stacks:
        scenario.everything(cluster)

    places, sent = list(places_that_send(cluster.store.runtime)), set().union(*stacks)
    missed = [
        f"{path}:{lines[0]}"
        for path, lines in places
        if not any((path, line) in sent for line in lines)
    ]
    assert missed == [], "Have tests/parsed/scenario.py reach these, so that they are parsed."

    # The search must also have found every sender, or the check above would prove nothing.
    senders = {stack[0] for stack in stacks if stack[0][0].startswith(str(STORE))}
    found = {(path, line) for path, lines in places for line in lines}
    assert senders
    assert senders - found == set(), "Have methods_that_send() name the calls on these lines."
    assert len(places) > 50


def run_one(cluster, **options):
    scheduler, runs = cluster.node(**options), []

    @scheduler.job(capture_logs=True)
    def job():
        runs.append(1)

    job.enqueue()
    with scheduler:
        cluster.clock.advance()
    return runs


def claims(server):
    """Parked triggers are read in the same order, and told apart by who paused them."""
    by_time = [s.sql for s in server.sent if re.search(r"ORDER BY \S+NEXT_FIRE_TIME", s.sql)]
    return [sql for sql in by_time if not re.search(r"PAUSED_BY\]? = ", sql)]


@sqlserver
def test_a_claim_locks_by_table_hints_and_no_look_ahead_waits(server, cluster):
    run_one(cluster)

    assert {re.search(r"\[QRTZ_TRIGGERS\] WITH \((.*?)\)", sql)[1] for sql in claims(server)} == {
        "UPDLOCK, ROWLOCK, READPAST",
        "READPAST, READCOMMITTEDLOCK",
    }


@oracle
def test_a_claim_fetches_and_so_locks_no_more_than_it_asks_for(server, cluster):
    cluster.node().job(lambda: None, name="job").enqueue_many([{}] * 5)
    runtime, query = cluster.store.runtime, sa.select(cluster.store.tables.triggers)

    with server.engine.connect() as connection:
        rows = runtime.read_locked(connection, query, RowLock.SKIP_LOCKED, limit=3)
        cursor = connection.connection.driver_connection.last_cursor

    assert (len(rows), cursor.prefetchrows, cursor.arraysize) == (3, 3, 3)
    assert server.sent[-1].sql.endswith("FOR UPDATE SKIP LOCKED")


@pytest.mark.parametrize("limit", [2, None])
def test_a_search_locks_only_the_keys_that_it_has_found(dialect, server, cluster, limit):
    cluster.node().job(lambda: None, name="job").enqueue_many([{}] * 5)
    runtime, query = cluster.store.runtime, sa.select(cluster.store.tables.triggers)
    server.sent.clear()

    with server.engine.connect() as connection:
        rows = runtime.read_locked(connection, query, RowLock.UPDATE, limit=limit)

    [locking] = [s for s in server.sent if "UPDLOCK" in s.sql or "FOR UPDATE" in s.sql]
    assert len(rows) == (limit or 5)
    if limit or dialect == "sqlserver":  # Oracle waits only for the rows that match.
        assert len(locking.parameters) == 2 + len(rows)


def test_long_text_binds_as_a_large_type_and_a_key_does_not(dialect, server, cluster):
    run_one(cluster)

    [insert] = [s for s in server.sent if re.match("(?i)INSERT INTO .?qrtz_execution_h", s.sql)]
    driver = server.engine.dialect.loaded_dbapi
    if dialect == "sqlserver":
        columns = re.findall(r"\[(\w+)\]", insert.sql)[1:]
        sizes = dict(zip(columns, insert.input_sizes, strict=True))
        assert sizes["EXECUTION_LOG"] == (driver.SQL_WVARCHAR, 0, 0)
        assert sizes["JOB_NAME"] == (driver.SQL_WVARCHAR, 4000, 0)
    else:
        assert insert.input_sizes["execution_log"] is driver.DB_TYPE_CLOB
        assert "job_name" not in insert.input_sizes  # As national text it would miss the index.
        assert (insert.parameters["succeeded"], insert.parameters["manual"]) == ("1", "0")


@pytest.mark.parametrize(
    ("dialect", "victim"), [("sqlserver", (1205, "40001")), ("oracle", ("ORA-00060",))]
)
def test_a_deadlock_victim_runs_again_in_a_fresh_transaction(paper, server, cluster, victim):
    server.fail("(?i)INSERT INTO .?qrtz_simple_triggers", paper.error(*victim), times=2)

    assert run_one(cluster) == [1]
    assert sum(bool(re.match("(?i)INSERT INTO .?qrtz_triggers", s.sql)) for s in server.sent) == 3


@pytest.mark.parametrize(
    ("dialect", "error", "failure"),
    [
        ("sqlserver", (1222,), ErrorKind.UNAVAILABLE),
        ("sqlserver", (0, "HYT00"), ErrorKind.UNAVAILABLE),
        *(("sqlserver", (n,), ErrorKind.UNAVAILABLE) for n in (40613, 40143, 922, 9001)),
        *(("sqlserver", (n,), ErrorKind.READ_ONLY) for n in (3906, 978, 652)),
        *(("oracle", (f"ORA-{n:05}",), ErrorKind.READ_ONLY) for n in (16000, 16224, 372)),
        ("sqlserver", (10054, "08S01"), ErrorKind.ABORTED),
        ("sqlserver", (547, "23000", "The value is (1205) (SQLExecute); [x]."), ErrorKind.REFUSED),
        ("oracle", ("DPY-4024",), ErrorKind.UNAVAILABLE),
        *(
            ("oracle", (f"ORA-{n:05}",), ErrorKind.UNAVAILABLE)
            for n in (1653, 1688, 1950, 376, 25403)
        ),
        ("oracle", ("ORA-03113",), ErrorKind.ABORTED),
        ("oracle", ("ORA-12899",), ErrorKind.REFUSED),
    ],
)
def test_an_error_is_told_by_its_number(paper, server, store, error, failure):
    server.fail("(?i)INSERT INTO .?qrtz_locks", paper.error(*error))

    row = {"sched_name": "a", "lock_name": "b"}
    with pytest.raises(sa.exc.DBAPIError) as caught, server.engine.connect() as connection:
        store.runtime.insert_if_absent(connection, store.tables.locks, row)

    assert store.runtime.classify(caught.value) is failure


def test_a_node_with_more_jobs_than_a_list_holds_still_claims(dialect, server, cluster):
    scheduler = cluster.node()
    code = [f"é'{number}" for number in range(2200)]
    jobs, runtime = cluster.store.tables.job_details, cluster.store.runtime
    scheduler.job(lambda: None, name=code[-1]).enqueue()

    with server.engine.connect() as connection:
        among = runtime.is_in(runtime.exact_text(jobs.c.job_name), code)
        assert connection.scalars(sa.select(jobs.c.job_name).where(among)).all() == code[-1:]

    assert dialect == "oracle" or len(server.sent[-1].parameters) <= 2100


@pytest.mark.parametrize(("prefix", "found"), [("", 1), ("é", 1), ("É", 0), ("é_", 0)])
def test_every_name_starts_with_the_empty_prefix(server, store, prefix, found):
    Scheduler(store).job(lambda: None, name="été").enqueue()
    name = store.tables.job_details.c.job_name

    with server.engine.connect() as connection:
        query = sa.select(name).where(store.runtime.starts_with(name, prefix))
        assert len(connection.execute(query).all()) == found


@sqlserver
def test_a_search_counts_an_emoji_whatever_the_collation(server, store):
    name, runtime = store.tables.job_details.c.job_name, store.runtime
    binary = r"\[JOB_NAME\]\)? COLLATE Latin1_General_BIN2"

    contains, starts = (
        str(search(name, "😀").compile(server.engine))
        for search in (runtime.contains, runtime.starts_with)
    )

    assert re.search(binary, contains)
    assert re.search(rf"{binary}\)?, 2\)", starts)


def test_one_claim_may_be_larger_than_a_statement_takes(cluster):
    scheduler, runs = cluster.node(limits={"tenant:*": GroupLimit(1, "cluster")}, workers=1050), []
    job = scheduler.job(lambda name: runs.append(name), name="job", execution_group="tenant:{name}")
    job.enqueue_many([{"name": number} for number in range(1050)])
    with scheduler:
        cluster.clock.advance()

    assert sorted(runs) == list(range(1050))


@sqlserver
def test_many_short_lists_stay_within_the_limit_on_parameters(server, store):
    name = store.tables.job_details.c.job_name
    lists = [[f"{size}.{number}" for number in range(size)] for size in range(70)]
    query = sa.select(name).where(*(~store.runtime.is_in(name, names) for names in lists))

    with server.engine.connect() as connection:
        connection.execute(query)

    assert len(server.sent[-1].parameters) <= 2100 < sum(map(len, lists))


@sqlserver
def test_a_name_that_is_written_out_stays_text(server, store, problems):
    name = store.tables.job_details.c.job_name
    among = store.runtime.is_in(name, ["a\\\nb\\\r\nc\\d", "%(a)s ? __[POSTCOMPILE_x]"])
    query = sa.select(name).where(among)

    sql = str(query.compile(server.engine, compile_kwargs={"render_postcompile": True}))

    assert "(N'a\\' + N'\nb\\' + N'\r\nc\\d', N'%(a)s ? __' + N'[POSTCOMPILE_x]')" in sql
    assert problems([sql]) == {}


def test_a_transaction_is_bounded_and_leaves_the_session_as_it_was(dialect, server, store):
    usual = {"LOCK_TIMEOUT": "5", "NOCOUNT": "ON", "TRANSACTION ISOLATION LEVEL": "SERIALIZABLE"}
    with server.engine.connect() as connection:
        driver = connection.connection.driver_connection
        driver.autocommit, driver.settings = True, dict(usual)

        with store.runtime.transaction(connection, OPTIONS):
            during = (
                driver.autocommit,
                driver.timeout,
                driver.call_timeout,
                [*driver.settings.values()],
            )

        after = (driver.autocommit, driver.timeout, driver.call_timeout, driver.settings)
        assert not store.runtime.join_transaction(connection)
    assert (
        during
        == {
            "sqlserver": (False, 8, 0, ["7000", "OFF", "READ COMMITTED"]),
            "oracle": (False, 0, 7000, [*usual.values()]),
        }[dialect]
    )
    assert after == (True, 0, 0, usual)


@sqlserver
def test_freetds_is_left_to_size_long_text_itself(server, cluster):
    server.driver_name = "libtdsodbc.so"
    run_one(cluster)

    inserts = [s for s in server.sent if s.sql.startswith("INSERT INTO [QRTZ_EXECUTION_HISTORY]")]
    assert [insert.input_sizes for insert in inserts] == [None]


@sqlserver
def test_a_rollback_that_fails_does_not_hide_the_deadlock(paper, server, store):
    def rollback():
        raise paper.error(3903, "25000")

    server.fail("SELECT 1", paper.error(1205, "40001"))
    with server.engine.connect() as connection:
        connection.connection.driver_connection.rollback = rollback
        with (
            pytest.raises(sa.exc.DBAPIError) as caught,
            store.runtime.transaction(connection, OPTIONS),
        ):
            connection.exec_driver_sql("SELECT 1")

        assert (store.runtime.classify(caught.value), connection.invalidated) == (
            ErrorKind.ABORTED,
            True,
        )


def test_our_waits_in_a_callers_transaction_are_bounded(dialect, server, store):
    def bound():
        return int(driver.settings.get("LOCK_TIMEOUT", driver.call_timeout))

    with server.engine.begin() as connection:
        driver = connection.connection.driver_connection
        with store.runtime.statement_timeout(connection, 7):
            assert bound() == 7000
        assert bound() == {"sqlserver": -1, "oracle": 0}[dialect]


def test_a_connection_to_another_database_is_refused(paper, store):
    other = paper(facts.CURRENT)
    other.database = "other"
    job = Scheduler(store).job(lambda: None, name="job")

    with other.engine.begin() as connection, pytest.raises(ConfigurationError, match="to other"):
        job.using(connection=connection).enqueue()


def test_a_clash_on_a_users_own_index_is_no_taken_key(server, store):
    server.edit("CREATE UNIQUE INDEX theirs ON qrtz_triggers (job_name)")
    job = Scheduler(store).job(lambda: None, name="job")
    job.using(key="a").enqueue()

    assert job.using(key="a", on_conflict="keep").enqueue().status == "kept"
    with pytest.raises(StoreError, match="refused a statement"):
        job.using(key="b", on_conflict="keep").enqueue()


def test_a_statement_that_hangs_is_cancelled(server, store):
    with server.engine.connect() as connection, store.runtime.transaction(connection, OPTIONS):
        driver = connection.connection.driver_connection

        store.runtime.abort(driver)

        assert driver.cancelled.wait(PATIENCE)


@sqlserver
def test_a_taken_key_spares_a_callers_transaction_under_xact_abort(server, store):
    job = Scheduler(store).job(lambda: None, name="job")
    job.using(key="taken").enqueue()
    with server.engine.begin() as connection:
        settings = connection.connection.driver_connection.settings
        settings["XACT_ABORT"] = "ON"

        with pytest.raises(ConflictError):
            job.using(key="taken", connection=connection).enqueue()

    sent = [sent.sql[:18] for sent in server.sent]
    insert = sent.index("SET XACT_ABORT OFF") + 1
    assert (sent[insert][:6], settings["XACT_ABORT"]) == ("INSERT", "ON")


@oracle
def test_text_is_measured_in_bytes_and_an_empty_one_is_none(cluster):
    scheduler = cluster.node()
    job = scheduler.job(lambda: None, name="job", description="")
    key = job.using(key="漢" * 66, description="漢" * 100).enqueue().key

    assert scheduler.triggers.get(key).description == "漢" * 83
    assert scheduler.jobs.get(job).description is None
    with pytest.raises(ConfigurationError, match="200"):
        job.using(key="漢" * 67).enqueue()


@oracle
def test_enqueueing_queues_behind_no_other_enqueue(server, cluster):
    scheduler = cluster.node()
    job = scheduler.job(lambda: None, name="job")
    scheduler.triggers.pause_group("some")
    server.sent.clear()

    job.enqueue()

    assert [s.sql for s in server.sent if "FOR UPDATE" in s.sql or "LOCK TABLE" in s.sql] == [
        "LOCK TABLE qrtz_paused_trigger_grps IN SHARE MODE",
        "LOCK TABLE qrtz_paused_job_grps IN SHARE MODE",
    ]


def test_a_first_enqueue_keeps_what_was_written_on_the_driver(server, cluster):
    cluster.node().job(lambda: None, name="job").enqueue()
    job = cluster.node().job(lambda: None, name="job")
    with server.engine.connect() as connection:
        connection.connection.cursor().execute("INSERT INTO qrtz_locks VALUES ('theirs', 'row')")
        if server.engine.name == "oracle":  # SQL Server's driver cannot tell of a transaction.
            assert_no_drift(connection)
        job.using(connection=connection).enqueue()
        written = connection.exec_driver_sql("SELECT sched_name FROM qrtz_locks").all()
    assert ("theirs",) in written


def test_an_enqueue_sends_no_commit_on_an_autocommitting_connection(server, cluster):
    """FreeTDS would pass it on, and so end a BEGIN TRANSACTION of the caller's."""
    job, commits = cluster.node(SqlStore(server.engine)).job(lambda: None, name="job"), []
    job.enqueue()
    with server.engine.connect() as connection:
        connection.connection.driver_connection.autocommit = True
        sa.event.listen(connection, "commit", commits.append)
        job.using(connection=connection).enqueue()
        connection.connection.driver_connection.autocommit = False
    assert commits == []
