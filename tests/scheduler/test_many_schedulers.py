"""Schedulers in one process share threads and connections, and do not hold each other up."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from queue import SimpleQueue

import pytest
import sqlalchemy as sa

from quartzite import Scheduler, SchemaDriftError, SqlStore, StoreError, use_managed_schema
from quartzite.process import threads
from quartzite.runner.dispatcher import Dispatcher
from quartzite.runner.loop import BackgroundLoop
from quartzite.store.db.addresses import Address, read_payload
from quartzite.store.db.turns import Turns
from tests.scheduler.support import PATIENCE, eventually

SCHEMAS = ("one", "two")
SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'many'"


@pytest.fixture(scope="module")
def tenants(postgres_server):
    """A database with two sets of tables."""
    with postgres_server.database() as database:
        for schema in SCHEMAS:
            with closing(use_managed_schema(SqlStore(database.url, schema=schema))) as store:
                store.ensure_schema()
        yield database


class Process:
    def __init__(self, database, stack):
        self.database, self.stack = database, stack
        self.url = database.engine.url.update_query_dict({"application_name": "many"})
        self.runs = SimpleQueue()

    def store(self, source=None, schema="one", **options):
        store = SqlStore(source or self.url, schema=schema, **options)
        return self.stack.enter_context(closing(store))

    def scheduler(self, store, name, **options):
        scheduler = Scheduler(store, name=name, **options)
        scheduler.work = scheduler.job(lambda: self.runs.put(name), name="work")
        self.stack.callback(scheduler.shutdown)
        return scheduler

    def elsewhere(self, name, schema="one"):
        """The same job, as another process would enqueue it."""
        return self.scheduler(self.store(self.database.url, schema), name).work

    def sessions(self, which="true"):
        with self.database.engine.connect() as connection:
            return connection.scalar(sa.text(f"SELECT count(*) {SESSIONS} AND {which}"))

    def ran(self, count):
        return sorted(self.runs.get(timeout=PATIENCE) for _ in range(count))


@pytest.fixture
def process(tenants):
    with ExitStack() as stack:
        yield Process(tenants, stack)


def our_threads():
    return [each.name for each in threading.enumerate() if each.name.startswith("quartzite-")]


def is_listening(scheduler):
    return scheduler._lifecycle.node._dispatcher.listening


@pytest.mark.parametrize(("shared", "count"), [("store", 100), ("url", 20), ("engine", 20)])
def test_many_schedulers_take_as_much_as_a_few(process, monkeypatch, shared, count):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.05)
    before = len(our_threads())
    if shared == "store":
        stores = [process.store()] * count
    else:
        engine = sa.create_engine(process.url, pool_size=1, max_overflow=0)
        process.stack.callback(engine.dispose)
        source = engine if shared == "engine" else None
        stores = [process.store(source, SCHEMAS[n % 2]) for n in range(count)]
    names = [f"{shared} {n:03}" for n in range(count)]
    schedulers = list(map(process.scheduler, stores, names))
    for scheduler in schedulers:
        scheduler.start()
    eventually(lambda: all(map(is_listening, schedulers)))
    for scheduler in schedulers:
        scheduler.standby()
        scheduler.work.enqueue_many([{}] * 3)
    for scheduler in schedulers:
        scheduler.start()

    most = 0
    for _ in range(count // 10):
        process.ran(30)
        most = max(most, process.sessions())

    assert most <= 30 + 5  # Work may reach its cap on a machine that is very busy.
    assert process.sessions("query LIKE '%LISTEN%'") == 1
    eventually(lambda: process.sessions() <= 8 + 2 + 1 + 2)
    eventually(lambda: len(our_threads()) <= before + 9)
    assert all(scheduler.shutdown() for scheduler in schedulers)
    assert process.runs.empty()
    eventually(lambda: process.sessions() <= 2)
    eventually(lambda: set(our_threads()) <= {"quartzite-timers", "quartzite-alarms"} or before > 2)


def test_schedulers_that_are_stuck_delay_nobody_else(process):
    """Their jobs hang, and more of their transactions wait for locks than the pools keep."""
    fast, hanging = {"check_in_interval": 0.2, "check_in_tolerance": 60}, threading.Event()
    store = process.store()
    stuck = [process.scheduler(store, f"stuck {n}", **fast) for n in range(10)]
    sound = process.scheduler(process.store(schema="two"), "sound", **fast)
    for scheduler in stuck:
        scheduler.job(lambda: process.runs.put("hang") or hanging.wait(), name="hang").enqueue()
    process.stack.callback(hanging.set)
    for scheduler in (*stuck, sound):
        scheduler.start()
    process.ran(10)

    with process.database.engine.begin() as locking:
        locking.exec_driver_sql("LOCK one.qrtz_scheduler_state, one.qrtz_fired_triggers")
        eventually(lambda: process.sessions("wait_event_type = 'Lock'") >= 20)
        locked = datetime.now(UTC)
        sound.work.enqueue()
        assert process.ran(1) == ["sound"]
        eventually(lambda: sound.nodes.list().items[0].last_check_in > locked)
        assert process.sessions("wait_event_type = 'Lock'") >= 20  # None had to time out first.


def test_claims_that_get_stuck_one_after_another_keep_to_the_cap(process):
    """A claim leaves its connection in the cache, where the next one takes it without a turn."""
    store = process.store()
    schedulers = [process.scheduler(store, f"cap {n}", poll_interval=600) for n in range(40)]
    for scheduler in schedulers:
        scheduler.start()
        scheduler.standby()
    nodes = [scheduler._lifecycle.node for scheduler in schedulers]
    turns = nodes[0]._connections.work_turns
    turns._patience, entered, free = 0.02, [], threading.Event()

    def claim_twice(node):
        write = node._dispatcher.claimer._transactions.write
        for work in (lambda tx: None, lambda tx: entered.append(node) or free.wait(PATIENCE)):
            write(work, single_statement=True, idempotent=True)

    with ThreadPoolExecutor(len(nodes)) as pool, ExitStack() as stack:
        stack.callback(free.set)
        for count, node in enumerate(nodes, 1):
            pool.submit(claim_twice, node)
            eventually(lambda count=count: len(entered) + len(turns._waiting) >= count)
        assert len(entered) <= 30
    assert len(entered) == len(nodes)


def test_the_connections_for_claims_and_completions_obey_pool_recycle(process):
    engine = sa.create_engine(process.url, pool_recycle=1)
    process.stack.callback(engine.dispose)
    scheduler = process.scheduler(process.store(engine), "recycled")
    scheduler.start()

    def run_one():
        scheduler.work.enqueue()
        return process.ran(1)

    run_one()
    recording = "query LIKE '-- Completes%'"
    eventually(lambda: process.sessions(recording))
    old = f"backend_start < '{process.database.scalar('SELECT now()')}'"
    old += f" AND ({recording} OR query LIKE '-- Fires%')"
    eventually(lambda: run_one() and not process.sessions(old))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_one_connection_listens_for_schedulers_that_come_and_go(process, driver):
    store = process.store(process.url.set(drivername=f"postgresql+{driver}"))
    first, second = (process.scheduler(store, name, poll_interval=600) for name in "ab")
    for scheduler in (first, second):
        scheduler.start()
        eventually(lambda scheduler=scheduler: is_listening(scheduler))
        process.elsewhere(scheduler.name).enqueue()
        assert process.ran(1) == [scheduler.name]
    first.shutdown()
    eventually(lambda: process.sessions("query LIKE 'UNLISTEN%'") == 1)
    process.elsewhere("b").enqueue()
    assert process.ran(1) == ["b"]


@pytest.mark.parametrize("options", [{}, {"paused": True}], ids=["one statement", "portable"])
def test_a_tenants_job_does_not_wake_the_others_of_its_name(process, monkeypatch, options):
    one, two = (process.scheduler(process.store(schema=schema), "same") for schema in SCHEMAS)
    for scheduler in (one, two):
        scheduler.start()
    eventually(lambda: is_listening(one) and is_listening(two))
    woken, expect = [], Dispatcher.expect

    def note(dispatcher, ticks=0):
        if threading.current_thread().name == "quartzite-subscriber":
            woken.append(dispatcher._state.node)
        expect(dispatcher, ticks)

    monkeypatch.setattr(Dispatcher, "expect", note)
    producer = process.scheduler(process.store(process.database.url, "two"), "same")
    receipt = producer.work.using(**options).enqueue()
    producer.triggers.resume(receipt)
    assert eventually(lambda: set(woken)) == {two.node_id}
    process.ran(1)
    assert one.node_id not in woken


def test_a_payload_is_for_all_tables_that_it_may_mean():
    named, default = Address.of("qrtz_", "Tenant 1"), Address.of("qrtz_", None)
    assert read_payload(f"5{default.suffix}") == (5, None)
    assert read_payload("anything else") == (0, None)
    ticks, address = read_payload(f"5{named.suffix}")
    assert (ticks, address.may_be(named), address.may_be(default)) == (5, True, True)
    assert not address.may_be(Address.of("qrtz_", "Tenant 2"))
    assert not address.may_be(Address.of("other_", None))


def test_a_new_store_is_not_hurt_by_anothers_dead_connection(process):
    process.store().ensure_schema()
    with process.database.engine.connect() as connection:
        assert connection.scalar(sa.text(f"SELECT pg_terminate_backend(pid, 60000) {SESSIONS}"))
    assert process.scheduler(process.store(schema="two"), "new").triggers.count_due() == 0


def test_one_stores_timeouts_do_not_reach_anothers_transactions(process):
    def timeouts(store):
        query = "SELECT current_setting('idle_in_transaction_session_timeout'), pg_backend_pid()"
        transactions = process.scheduler(store, "timeouts")._transactions
        return transactions.read(lambda tx: tx.connection.exec_driver_sql(query).one())

    bounded, pid = timeouts(process.store(command_timeout=7))
    assert (bounded, timeouts(process.store(command_timeout=0))) == ("7s", ("0", pid))


def test_slow_transactions_are_passed_up_to_a_limit():
    turns = Turns(usual=1, patience=0.02, most=3)
    with turns.take(PATIENCE), turns.take(PATIENCE):
        with turns.take(PATIENCE), pytest.raises(StoreError, match="have 3 slow"), turns.take(0.05):
            pass
        with turns.take(PATIENCE):
            pass


def test_a_loop_goes_on_when_the_system_has_no_more_threads(monkeypatch):
    steps, busy, free = SimpleQueue(), threading.Event(), threading.Event()
    waiting = BackgroundLoop("test", lambda: steps.put(1) or 60)
    waiting.start()
    steps.get(timeout=PATIENCE)
    eventually(lambda: waiting._threads._idle)
    refusals = SimpleQueue()

    def refuse(thread):
        refusals.put(thread)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    waiting._threads.run(lambda: busy.set() or free.wait(PATIENCE))
    assert busy.wait(PATIENCE)
    waiting.wake()
    refusals.get(timeout=PATIENCE)
    free.set()
    assert steps.get(timeout=PATIENCE) == 1
    waiting.stop()
    waiting.join()
    assert "quartzite-test" not in our_threads()


def test_stores_share_a_sqlite_file_until_its_path_names_another(tmp_path, monkeypatch):
    def store_in(folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        return stack.enter_context(closing(SqlStore("sqlite:///jobs.db")))

    def tables(store):
        with store.engine.begin() as connection:
            found = sa.inspect(connection).get_table_names()
            connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS notes (id)")
        return found

    with ExitStack() as stack:
        first, second = store_in(tmp_path), store_in(tmp_path)
        assert (first.engine, first.write_lock) == (second.engine, second.write_lock)
        assert (tables(first), tables(second)) == ([], ["notes"])
        assert tables(store_in(tmp_path / "elsewhere")) == []
        (tmp_path / "jobs.db").unlink()
        assert tables(store_in(tmp_path)) == []
    assert SqlStore("sqlite://").engine is not SqlStore("sqlite://").engine


@pytest.mark.parametrize("name", ["jobs.db", "jobs.db?uri=true", "file:jobs.db?uri=true"])
def test_a_store_stays_with_its_sqlite_file_after_a_chdir(tmp_path, monkeypatch, name):
    folder = tmp_path / "50% #1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    with closing(SqlStore(f"sqlite:///{name}")) as store:
        monkeypatch.chdir(tmp_path)
        with store.engine.connect() as connection:
            assert store.runtime.database_identity(connection) == str(folder / "jobs.db")
        with pytest.raises(SchemaDriftError, match="qrtz_triggers"):
            store.ensure_schema()
