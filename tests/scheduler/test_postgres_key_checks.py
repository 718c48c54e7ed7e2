"""Storing a trigger reads a few rows, however wrong the table's statistics are."""

from contextlib import closing
from secrets import token_hex

import pytest
from sqlalchemy import create_engine, event, text

from quartzite import Cron, HolidayCalendar, SchemaDriftError, SqlStore, assert_no_drift
from quartzite.schema import QuartzSchema
from quartzite_core import grants

pytestmark = pytest.mark.own_tables

READ_SO_FAR = (
    "(SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_xact_user_tables "
    "WHERE relname = 'qrtz_triggers')"
)
#: A statement's own AFTER trigger fires once its rows' keys have been checked.
METER = [
    "CREATE TABLE reads (rows bigint)",
    "CREATE FUNCTION meter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
    f"INSERT INTO reads VALUES ({READ_SO_FAR} * CASE TG_WHEN WHEN 'AFTER' THEN 1 ELSE -1 END); "
    "RETURN NULL; END $$",
    *(
        f"CREATE TRIGGER on_{when} {when} INSERT ON qrtz_{kind}_triggers EXECUTE FUNCTION meter()"
        for when in ("before", "after")
        for kind in ("simple", "cron")
    ),
]
NO_HINT = "ALTER TABLE qrtz_triggers ALTER COLUMN trigger_name RESET (n_distinct)"


def maintain(database, *statements):
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        for statement in statements:
            connection.execute(text(statement))


def misjudged(cluster, left, vacuum, truncate=False):
    """Leave statistics that date from when the table held `left` rows of thousands."""
    job = cluster.node().job(lambda: None, name="job")
    maintain(cluster.database, "ALTER TABLE qrtz_triggers SET (autovacuum_enabled = off)", *METER)
    if vacuum:
        job.enqueue_many([{}] * 1500)
        kept = f"SELECT trigger_name FROM qrtz_triggers LIMIT {left}"
        emptying = f"DELETE FROM qrtz_triggers WHERE trigger_name NOT IN ({kept})"
        maintain(cluster.database, "ANALYZE", emptying, f"VACUUM (TRUNCATE {truncate}, {vacuum})")


def rows_read(cluster):
    [(rows,)] = cluster.database.rows("SELECT sum(rows) FROM reads")
    cluster.database.execute("DELETE FROM reads")
    return rows


def make_newest(cluster, columns):
    """Among indexes that look equally good the planner takes the newest, whatever the others."""
    maintain(cluster.database, f"CREATE INDEX ON qrtz_triggers (sched_name, {columns})")


@pytest.mark.parametrize(
    ("left", "vacuum", "newest"),
    [
        (0, None, "calendar_name"),
        (0, "ANALYZE false", "job_name, job_group"),
        (0, "ANALYZE", "trigger_state, next_fire_time"),
        (1, "ANALYZE false", "calendar_name"),
        (1, "ANALYZE", "trigger_group, priority"),
        (1, "ANALYZE", "trigger_group, trigger_name"),
        (3, "ANALYZE", "job_name, job_group"),
    ],
)
def test_each_way_to_store_finds_its_rows_by_their_keys(postgres_cluster, left, vacuum, newest):
    cluster = postgres_cluster
    maintain(cluster.database, NO_HINT)
    make_newest(cluster, newest)
    misjudged(cluster, left, vacuum)
    with closing(SqlStore(cluster.database.url)) as store:
        scheduler = cluster.node(store)
        job = scheduler.job(lambda: None, name="job")
        scheduler.calendars.add("none", HolidayCalendar([]))
        cron = {"job": job, "schedule": Cron("0 3 * * *")}

        def in_a_callers_transaction(**options):
            with cluster.database.engine.begin() as connection:
                job.using(connection=connection, **options).enqueue()

        ways = {
            "bulk": (lambda: job.enqueue_many([{}] * 50), 50),
            "portable bulk": (lambda: job.using(calendar="none").enqueue_many([{}] * 5), 5),
            "single": (job.enqueue, 1),
            "cron": (lambda: scheduler.schedule(**cron), 1),
            "crons": (lambda: scheduler.schedule_many([cron] * 5), 5),
            "joined": (in_a_callers_transaction, 1),
            "portable joined": (lambda: in_a_callers_transaction(calendar="none"), 1),
        }
        rows_read(cluster)
        for way, (store_some, rows) in ways.items():
            # The sessions' plans go, so that this way has to make its own.
            maintain(cluster.database, "ALTER TABLE qrtz_triggers SET (fillfactor = 100)")
            store_some()
            assert (way, rows_read(cluster)) == (way, rows)

        with cluster.database.engine.begin() as connection:
            joined, so_far = job.using(connection=connection), text(f"SELECT {READ_SO_FAR}")
            before = connection.scalar(so_far)
            for n in range(10):
                joined.using(key="key", on_conflict="replace").enqueue()
                joined.using(key=f"link {n}", after=f"link {n - 1}" if n else None).enqueue()
            assert connection.scalar(so_far) - before <= 3 * 20


def test_one_row_is_mended_on_a_connection_of_our_own(postgres_cluster):
    cluster, statements = postgres_cluster, []
    maintain(cluster.database, NO_HINT)
    make_newest(cluster, "priority")
    misjudged(cluster, 1, "ANALYZE")
    engine = create_engine(cluster.database.url)
    event.listen(engine, "before_cursor_execute", lambda _c, _k, sql, *_: statements.append(sql))
    with closing(SqlStore(engine)) as store:
        job = cluster.node(store).job(lambda: None, name="job")
        store.batches.key_checks.before_insert = lambda *_: None
        with engine.begin() as connection:
            job.using(connection=connection).enqueue()  # The session now has a bad plan.
            del store.batches.key_checks.before_insert
            read = text("SELECT sum(rows) FROM reads")
            before = connection.scalar(read)
            job.using(connection=connection).enqueue_many([{}] * 300)
            assert connection.scalar(read) - before == 300
    engine.dispose()
    assert len(cluster.rows("triggers")) == 302
    assert statements
    assert not [sql for sql in statements if "ANALYZE" in sql or "DISCARD" in sql]


def test_a_role_that_may_not_analyze_plans_again_as_the_table_grows(postgres_cluster):
    cluster, role = postgres_cluster, f"app_{token_hex(4)}"
    url = cluster.database.create_role(role)
    maintain(cluster.database, NO_HINT)
    make_newest(cluster, "priority")
    misjudged(cluster, 1, "ANALYZE", truncate=True)
    maintain(cluster.database, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    with closing(SqlStore(url)) as store:
        job = cluster.node(store).job(lambda: None, name="job")
        job.enqueue()
        rows_read(cluster)
        job.enqueue_many([{}] * 300)
        assert rows_read(cluster) == 300
    maintain(cluster.database, f"DROP OWNED BY {role}")


@pytest.mark.parametrize("adopted", [False, True])
def test_a_role_that_may_not_analyze_does_not_depend_on_the_newest_index(postgres_cluster, adopted):
    cluster, role = postgres_cluster, f"app_{token_hex(4)}"
    url = cluster.database.create_role(role)
    if adopted:
        maintain(cluster.database, NO_HINT)
        cluster.database.execute(grants(cluster.database.engine, QuartzSchema(), role))
    else:
        maintain(cluster.database, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    make_newest(cluster, "priority")
    misjudged(cluster, 1, "ANALYZE")
    maintain(cluster.database, f"GRANT ALL ON reads TO {role}")
    with closing(SqlStore(url)) as store:
        job = cluster.node(store).job(lambda: None, name="job")
        job.enqueue()
        rows_read(cluster)
        job.enqueue_many([{}] * 300)
        assert rows_read(cluster) == 300
    maintain(cluster.database, f"DROP OWNED BY {role}")


def test_the_hint_is_no_drift_and_leaves_a_value_that_was_set_by_hand(postgres_cluster):
    database = postgres_cluster.database
    for change in (NO_HINT, grants(database.engine, QuartzSchema(), "postgres")):
        database.execute(change)
        assert_no_drift(database.engine, strict=True)

    database.execute(NO_HINT.replace("RESET (n_distinct)", "SET (n_distinct = 1)"))
    database.execute(grants(database.engine, QuartzSchema(), "postgres"))
    with pytest.raises(SchemaDriftError, match="n_distinct=1 of"):
        assert_no_drift(database.engine, strict=True)
