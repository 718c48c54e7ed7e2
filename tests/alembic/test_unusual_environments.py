"""Models that borrow our types, and an env.py that departs from the templates."""

import pytest
from alembic.util import CommandError

from tests.support.applications import MODELS, Application, column_names, replace_in, table_names

BORROWING = """
import sqlalchemy as sa
from quartzite.schema import QuartzSchema

target_metadata = sa.MetaData()
ours = QuartzSchema().metadata.tables
jobs = ours["qrtz_job_details"]
KEY = ["sched_name", "job_name", "job_group"]
types = {repr(c.type): c.type for table in ours.values() for c in table.c}
sa.Table(
    "reports",
    target_metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    *(sa.Column(name) for name in KEY),
    *(sa.Column(f"c{number}", type_) for number, type_ in enumerate(types.values())),
    sa.ForeignKeyConstraint(KEY, [jobs.c[name] for name in KEY]),
)
"""


@pytest.mark.parametrize("database", ["postgres", "sqlite"], indirect=True)
def test_a_column_with_one_of_our_types_gets_a_plain_one_in_the_revision(database, tmp_path):
    app = Application(tmp_path / "app", database.url, models=BORROWING)

    operations = app.autogenerate()
    app.run("upgrade", "head")

    assert "quartzite" not in operations
    spelled = {"postgres": "sa.Text()", "sqlite": "sa.NVARCHAR(length=120)"}[database.dialect]
    assert f"'sched_name', {spelled}" in operations
    assert "job_group" in column_names(database, "reports")
    assert app.autogenerate() == ""


def test_the_applications_own_rendering_comes_first(sqlite, tmp_path):
    app = Application(tmp_path / "app", sqlite.url, models=BORROWING)
    app.configure_with("render_item=lambda kind, item, context: kind == 'type' and 'sa.Mine()'")

    assert "'sched_name', sa.Mine()" in app.autogenerate()


@pytest.mark.parametrize("managed_in_thread", [False, True])
def test_check_sees_drift_from_a_thread_that_env_py_started(sqlite, make_app, managed_in_thread):
    app = make_app(sqlite, manage=None if managed_in_thread else "")
    start = "globals().update(context=manage(context))" if managed_in_thread else "None"
    replace_in(
        app.env,
        "    run_migrations_online()",
        "    from concurrent.futures import ThreadPoolExecutor\n"
        "    from quartzite.alembic import manage\n"
        "    with ThreadPoolExecutor() as threads:\n"
        f"        threads.submit(lambda: ({start}, run_migrations_online())).result()",
    )
    app.run("upgrade", "head")
    app.run("check")
    sqlite.execute("ALTER TABLE qrtz_triggers DROP COLUMN fixed_delay")

    with pytest.raises(CommandError, match="fixed_delay"):
        app.run("check")


def test_a_schema_translate_map_is_not_ignored(postgres, make_app):
    app = make_app(postgres, models=MODELS)
    translated = "connection=connection.execution_options(schema_translate_map={None: 'ten'}),"
    replace_in(app.env, "connection=connection,", translated)

    with pytest.raises(CommandError, match=r"schema_translate_map.*pass schema="):
        app.run("upgrade", "head")

    assert table_names(postgres) == set()


def test_a_write_on_the_driver_is_committed_with_the_upgrade(sqlite, make_app):
    sqlite.execute("CREATE TABLE notes (id INTEGER)")
    app, opening = make_app(sqlite), "    with connectable.connect() as connection:\n"
    write = "        connection.connection.execute('INSERT INTO notes VALUES (1)')\n"
    replace_in(app.env, opening, opening + write)

    app.run("upgrade", "head")

    assert sqlite.rows("SELECT id FROM notes") == [(1,)]
    assert {"invoices", "qrtz_triggers"} <= table_names(sqlite)


def test_a_version_that_is_a_number_is_refused(sqlite, make_app):
    with pytest.raises(CommandError, match=r'as text, such as "4\.6"'):
        make_app(sqlite, manage="offline_from=4.6").run("upgrade", "head", sql=True)
