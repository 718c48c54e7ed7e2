"""An engine that borrows from psycopg's own pool, where a closed connection lives on."""

from contextlib import ExitStack

import sqlalchemy as sa
from psycopg_pool import ConnectionPool

from quartzite import Scheduler, SqlStore, use_managed_schema
from tests.scheduler.support import Gate

SESSION = """
    SELECT ARRAY(SELECT name FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'),
        ARRAY(SELECT pg_listening_channels()),
        ARRAY(SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""


def states(pool):
    with ExitStack() as stack:
        borrowed = [stack.enter_context(pool.connection()) for _ in range(pool.max_size)]
        return [
            (each.autocommit, each.prepare_threshold, *each.execute(SESSION).fetchone())
            for each in borrowed
        ]


def test_the_application_gets_its_connections_back_as_they_were(postgres_server):
    with (
        postgres_server.database() as database,
        ConnectionPool(
            database.url.replace("+psycopg", ""), min_size=6, close_returns=True
        ) as pool,
    ):
        before, gate = states(pool), Gate()
        engine = sa.create_engine(
            "postgresql+psycopg://", poolclass=sa.NullPool, creator=pool.getconn
        )
        scheduler = Scheduler(use_managed_schema(SqlStore(engine)))
        job = scheduler.job(lambda: gate.wait(), name="job")
        with scheduler:
            job.enqueue()
            gate.arrival()
            gate.open()
        assert states(pool) == before


def test_our_pools_keep_none_of_its_connections(postgres):
    with ConnectionPool(
        postgres.url.replace("+psycopg", ""), min_size=1, close_returns=True
    ) as pool:
        engine = sa.create_engine("postgresql+psycopg://", creator=pool.getconn)
        with SqlStore(engine).side_engine.connect():
            assert pool.get_stats()["pool_available"] == 0
        assert pool.get_stats()["pool_available"] == 1
