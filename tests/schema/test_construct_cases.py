"""Single constructs whose meaning a server or SQLAlchemy changes, and how they are added."""

import uuid

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql

import quartzite_core as core
from tests.schema.constructs import build, create_all, names_for
from tests.schema.helpers import apply, assert_settled, drift, requires, run_remedy, summary
from tests.schema.test_own_tables import notes


def one_table(*items, **options):
    return sa.Table("item", sa.MetaData(), *items, **options).metadata


def requires_postgres(pg, version):
    found = int(pg.scalar("SHOW server_version_num")) // 10000
    requires(found >= version, f"this needs PostgreSQL {version}, and the server is {found}")


@pytest.mark.parametrize("scheme", ["mysql", "mariadb"])
def test_types_are_those_that_create_all_picks_for_the_server_and_the_url(
    mysql_family_server, scheme
):
    metadata = notes(
        sa.Column("token", sa.Uuid),
        sa.Column("body", sa.String(5).with_variant(sa.Text(), "mariadb")),
    )
    with mysql_family_server.database() as database:
        is_mariadb = "MariaDB" in database.scalar("SELECT VERSION()")
        requires(is_mariadb or scheme == "mysql", "MySQL refuses a mariadb:// URL")
        engine = sa.create_engine(database.engine.url.set(drivername=f"{scheme}+pymysql"))
        metadata.create_all(engine)
        expected = database.rows("SHOW CREATE TABLE notes")
        metadata.drop_all(engine)

        core.apply(engine, metadata)

        assert database.rows("SHOW CREATE TABLE notes") == expected
        with engine.begin() as connection:
            connection.execute(metadata.tables["notes"].insert(), {"token": uuid.uuid4()})
        engine.dispose()


@pytest.mark.parametrize(
    "model",
    [
        lambda: one_table(sa.Column("id", sa.String(9), primary_key=True, unique=True)),
        lambda: one_table(sa.Column("id", sa.Integer, unique=True), sa.UniqueConstraint("id")),
        lambda: one_table(sa.Column("id", sa.Integer, primary_key=True), sqlite_with_rowid=False),
        lambda: one_table(
            sa.Column("a", sa.Integer, primary_key=True, sqlite_on_conflict_primary_key="REPLACE"),
            sa.Column("b", sa.Integer, nullable=False, sqlite_on_conflict_not_null="IGNORE"),
        ),
        lambda: sa.Sequence("tickets", start=7, metadata=notes()).metadata,
        lambda: one_table(sa.Column("NoQuotes", sa.Integer, quote=False, index=True)),
    ],
    ids=["a unique key", "one key twice", "no rowid", "on conflict", "a sequence", "quote=False"],
)
def test_a_table_wide_construct_is_made_as_create_all_makes_it(full, model):
    expected = create_all(full, model())
    full.reset()

    apply(full, model())

    assert full.dump() == expected
    assert core.plan(full.engine, model()).findings == ()


def test_unlogged_and_partitioned_tables_are_made_as_create_all_makes_them(pg):
    def model():
        metadata = notes(sa.Index("i", "title"), postgresql_partition_by="range (id)")
        key = sa.PrimaryKeyConstraint("id", deferrable=True)
        sa.Table("cache", metadata, sa.Column("id", sa.Text), key, prefixes=["UNLOGGED"])
        return metadata

    expected = create_all(pg, model())
    pg.reset()

    apply(pg, model())

    assert pg.dump() == expected
    assert core.plan(pg.engine, model()).findings == ()


def test_a_prefix_that_covers_a_whole_number_or_date_is_no_drift(full):
    requires(full.dialect == "mysql", "an index has no prefixes")
    model = sa.MetaData()
    index = sa.Index("whole", "n", "day", mysql_length={"n": 8, "day": 3})
    sa.Table("t", model, sa.Column("n", sa.BigInteger), sa.Column("day", sa.Date), index)

    apply(full, model)

    assert_settled(full, model)


def test_a_lost_without_rowid_is_a_conflict(lite):
    apply(lite, notes())

    [finding] = drift(lite, notes(sqlite_with_rowid=False))
    run_remedy(lite, finding)

    assert_settled(lite, notes(sqlite_with_rowid=False))


def test_keys_cycles_are_made_on_every_database(db):
    apply(db, build(["cycle"], ["cycle"]))

    assert_settled(db, build(["cycle"], ["cycle"]))
    links = sa.inspect(db.engine).get_multi_foreign_keys()
    assert [len(keys) for keys in links.values()] == [1, 1]


def test_comments_are_written_wherever_create_all_writes_them(db):
    requires(db.engine.dialect.supports_comments, "this database has no comments")

    apply(db, notes(sa.Column("body", sa.Integer, comment="It's"), comment="All"))

    inspector = sa.inspect(db.engine)
    assert inspector.get_table_comment("notes") == {"text": "All"}
    assert inspector.get_columns("notes")[-1]["comment"] == "It's"


def test_a_comment_is_added_but_never_overwritten(full):
    requires(full.dialect != "sqlite", "SQLite has no comments")
    apply(full, notes(sa.Column("body", sa.JSON)))

    apply(full, notes(sa.Column("body", sa.JSON, comment="one")))
    result = apply(full, notes(sa.Column("body", sa.JSON, comment="two")))

    assert summary(result.plan.findings) == [("note", "comment", "notes")]
    commented = full.dump()
    assert commented == create_all(full, notes(sa.Column("body", sa.JSON, comment="one")))


def test_an_enum_gains_its_new_values_in_place(full):
    def model(*values):
        return notes(sa.Column("level", sa.Enum(*values, name="level", length=9)))

    apply(full, model("low", "high"))
    full.execute("INSERT INTO notes (level) VALUES ('high')")

    apply(full, model("none", "low", "it's", "high", "top"))

    full.execute("INSERT INTO notes (level) VALUES ('it''s')")
    assert full.rows("SELECT level FROM notes ORDER BY id") == [("high",), ("it's",)]
    assert_settled(full, model("none", "low", "it's", "high", "top"))
    assert_settled(full, model("low", "high"))
    if full.dialect == "postgres":
        order = full.scalar("SELECT enum_range(NULL::level)::text")
        assert order == "{none,low,it's,high,top}"


def test_a_changed_check_without_a_name_is_a_conflict_and_a_further_one_is_not(full):
    def model(*values, more=()):
        level = sa.Enum(*values, native_enum=False, create_constraint=True, length=9)
        return notes(sa.Column("level", level), *map(sa.CheckConstraint, more))

    apply(full, model("low"))

    [finding] = drift(full, model("low", "high"))
    assert finding.kind == "conflict"
    run_remedy(full, finding)

    full.execute("INSERT INTO notes (level) VALUES ('high')")
    assert_settled(full, model("low", "high"))
    [further] = drift(full, model("low", "high", more=["level <> ''"]))
    assert "does not exist" in further.message


def test_the_remedy_for_another_type_also_changes_the_default(full):
    apply(full, notes(sa.Column("n", sa.String(4), server_default="none")))
    full.execute("INSERT INTO notes (n) VALUES ('7')")
    newer = notes(sa.Column("n", sa.Integer, server_default="1"))

    run_remedy(full, drift(full, newer)[0])

    assert full.rows("SELECT n FROM notes") == [(7,)]
    assert_settled(full, newer)


def test_a_script_adds_a_columns_own_check_with_it(full):
    requires(full.guards_columns, "a script cannot add a column only if it is missing")
    apply(full, notes())
    newer = notes(sa.Column("n", sa.Integer, sa.CheckConstraint("n > 0")))

    full.run_client(core.scripts.script(full.dialect, newer, since=None))

    assert_settled(full, newer)


def test_a_required_column_that_defaults_to_the_time_is_added(full):
    requires(full.dialect != "sqlite", "SQLite takes only a literal for a new column")
    apply(full, notes())
    full.execute("INSERT INTO notes (title) VALUES ('a')")

    apply(full, notes(sa.Column("made", sa.DateTime, nullable=False, server_default=sa.func.now())))

    assert full.scalar("SELECT count(made) FROM notes") == 1


def test_what_mysqls_catalog_shows_inexactly_is_no_drift_and_is_kept(mysql_family_server):
    def model(*moods, comment=None):
        defaults = [
            (sa.String(4), "🙂"),
            (mysql.ENUM(*moods, collation="utf8mb4_bin"), "🙂"),
            (sa.VARBINARY(2), sa.text("x'00ff'")),
            (sa.Float(), "0.123456789"),
            (sa.CHAR(2), " "),
            (sa.BINARY(2), "a"),
            (mysql.SET("a", "b"), "b,a"),
            (mysql.DATETIME(fsp=6), sa.func.now()),
            (mysql.DATETIME(fsp=3), sa.func.now(6)),
        ]
        return notes(
            *(
                sa.Column(f"c{number}", type_, server_default=default, comment=comment)
                for number, (type_, default) in enumerate(defaults)
            )
        )

    with mysql_family_server.database() as database:
        requires("MariaDB" in database.scalar("SELECT VERSION()"), "MySQL shows bytes otherwise")
        core.apply(database.engine, model("🙁", "🙂"))
        database.execute("INSERT INTO notes (id) VALUES (1)")

        result = core.apply(database.engine, model("🙁", "🙂", "🎉", comment="🙂"))

        assert result.plan.findings == ()
        database.execute("INSERT INTO notes (id) VALUES (2)")
        assert database.rows("SELECT c0, c1, c2 FROM notes") == [("🙂", "🙂", b"\0\xff")] * 2


def test_a_script_for_mariadb_has_its_types():
    metadata = notes(sa.Column("body", sa.String(5).with_variant(sa.Text(), "mariadb")))

    assert "`body` TEXT" in core.scripts.script(" MariaDB", metadata)
    assert "`body` VARCHAR(5)" in core.scripts.script("mysql", metadata)


def test_one_record_of_the_past_needs_no_list(lite):
    older = notes(sa.Column("n", sa.SmallInteger), sa.Index("old", "n"), sa.Index("i", "title"))
    apply(lite, older)
    newer = notes(
        sa.Column("n", sa.Integer, info={"former_types": sa.SmallInteger}),
        sa.Index("i", "title", "n", info={"former_columns": "title"}),
        info={"retired_indexes": "old"},
    )

    replaced, dropped = apply(lite, newer, prune=True).applied

    assert (replaced.index.name, dropped.index.name) == ("i", "old")
    assert_settled(lite, newer)


@pytest.mark.parametrize("value", [["new", "paid"], True, 2])
def test_a_librarys_own_notes_on_a_column_are_no_hint_for_the_planner(value):
    plain = notes(sa.Column("state", sa.Text))
    noted = notes(sa.Column("state", sa.Text, info={"distinct_values": value}))

    assert core.scripts.script("postgres", noted) == core.scripts.script("postgres", plain)


def test_a_check_is_added_unvalidated_and_only_if_the_rows_pass(pg):
    checked = notes(sa.CheckConstraint("title <> '5%'"))
    apply(pg, notes())
    pg.execute("INSERT INTO notes (title) VALUES (concat(5, chr(37)))")

    with pytest.raises(core.ApplyError, match=r"some rows fail it, such as \('5%',\)"):
        apply(pg, checked)
    pg.execute("UPDATE notes SET title = 'fine'")
    with pg.recording() as statements:
        apply(pg, checked)

    add, validate = (sql for sql in statements if "ALTER TABLE" in sql)
    assert ("NOT VALID" in add, "VALIDATE CONSTRAINT" in validate) == (True, True)
    assert_settled(pg, checked)


def test_a_function_is_the_same_under_any_search_path(pg):
    pg.execute("CREATE SCHEMA ext", "CREATE FUNCTION ext.one() RETURNS int RETURN 1")
    metadata = notes(sa.Column("n", sa.Integer, server_default=sa.text("ext.one()")))
    apply(pg, metadata)

    for path in ("public", "public, ext"):
        with pg.engine.begin() as connection:
            connection.exec_driver_sql(f"SET LOCAL search_path = {path}")
            assert core.plan(connection, metadata).findings == ()


def test_a_default_that_the_server_freezes_is_no_drift(pg):
    metadata = notes(sa.Column("at", sa.DateTime, server_default="now()"))

    assert summary(apply(pg, metadata).plan.findings) == [("note", "column", "notes")]


def test_every_construct_is_checked_read_only_by_a_role_without_rights(pg):
    names, role = names_for("postgres"), f"nobody_{uuid.uuid4().hex}"
    apply(pg, build(names, []))

    with pg.engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {role}; SET LOCAL ROLE {role}")
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        findings = core.plan(connection, build(names, [])).findings

    assert {finding.subject for finding in findings} == {"rights"}


def test_every_construct_is_checked_by_a_user_with_rights_on_the_tables_alone(mysql_family_server):
    names, user = names_for("mysql"), f"u{uuid.uuid4().hex[:20]}"
    names.remove("next_value")
    with mysql_family_server.database() as database:
        core.apply(database.engine, build(names, []))
        mysql_family_server.execute(f"CREATE USER {user}")
        database.cleanup.callback(mysql_family_server.execute, f"DROP USER {user}")
        tables = [name for name, _ in database.rows("SHOW FULL TABLES")]
        database.execute(*(f"GRANT SELECT ON `{name}` TO {user}" for name in tables))

        url = database.engine.url.set(username=user, password="")
        findings = core.plan(url, build(names, [])).findings

    assert {finding.subject for finding in findings} == {"rights"}


def test_such_a_user_reads_a_definition_once_and_keeps_the_check_of_json(mysql_family_server):
    def model(**options):
        links = (sa.Column(name, sa.ForeignKey("notes.id", name=f"k`{name}")) for name in "ab")
        return notes(sa.Column("body", sa.JSON, **options), *links)

    user, sent = f"u{uuid.uuid4().hex[:20]}", []
    with mysql_family_server.database() as database:
        core.apply(database.engine, model())
        mysql_family_server.execute(f"CREATE USER {user}")
        database.cleanup.callback(mysql_family_server.execute, f"DROP USER {user}")
        database.execute(f"GRANT ALL ON notes TO {user}")
        engine = sa.create_engine(database.engine.url.set(username=user, password=""))
        sa.event.listen(engine, "before_cursor_execute", lambda *event: sent.append(event[2]))

        core.assert_no_drift(engine, model())
        assert len(sent) <= 6
        core.apply(engine, model(comment="Any JSON"))

        engine.dispose()
        with pytest.raises(sa.exc.OperationalError, match=r"notes\.body"):
            database.execute("INSERT INTO notes (body) VALUES ('{')")


def test_a_placeholder_schema_is_placed_with_its_enums_and_sequences(full):
    metadata = sa.MetaData(schema="PLACEHOLDER")
    level = sa.Enum("low", name="level", schema="PLACEHOLDER")
    sequence = sa.Sequence("numbers", metadata=metadata)
    sa.Table("parent", metadata, sa.Column("id", sa.Integer, sequence, primary_key=True))
    sa.Table("item", metadata, sa.Column("up", sa.ForeignKey("parent.id")), sa.Column("l", level))
    schema = f"real_{uuid.uuid4().hex}" if full.has_schemas else "main"
    full.create_schema(schema)
    placed = core.ManagedSchema(metadata, schema=schema)

    apply(full, placed)

    engine = full.engine.execution_options(schema_translate_map={"PLACEHOLDER": schema})
    with engine.begin() as connection:
        connection.execute(metadata.tables["PLACEHOLDER.parent"].insert())
        connection.execute(metadata.tables["PLACEHOLDER.item"].insert(), {"up": 1, "l": "low"})
    assert core.plan(engine, placed).findings == ()
    assert "PLACEHOLDER" not in sa.inspect(full.engine).get_schema_names()


def test_an_enum_that_the_library_does_not_create_is_left_to_it(pg):
    pg.execute("CREATE TYPE level AS ENUM ('other')")
    metadata = notes(sa.Column("l", postgresql.ENUM("low", name="level", create_type=False)))

    assert [str(change) for change in apply(pg, metadata).applied] == ["create table notes"]


def test_a_roles_transaction_timeout_does_not_end_a_build(pg):
    requires_postgres(pg, 17)
    apply(pg, notes())
    pg.execute(
        "INSERT INTO notes (title) VALUES ('a')",
        "CREATE FUNCTION slow(text) RETURNS text IMMUTABLE LANGUAGE plpgsql "
        "AS 'BEGIN PERFORM pg_sleep(2.2); RETURN $1; END'",
        f"ALTER DATABASE {pg.engine.url.database} SET transaction_timeout = '2s'",
    )
    pg.engine.dispose()
    slow = notes(
        sa.Index("i", sa.text("slow(title)"), unique=True), sa.CheckConstraint("slow(title) > ''")
    )

    assert len(apply(pg, slow).applied) == 2
    assert pg.scalar("SHOW transaction_timeout") == "2s"


def test_a_key_or_check_that_is_not_enforced_is_a_conflict(pg):
    requires_postgres(pg, 18)
    metadata = notes(sa.Column("up", sa.ForeignKey("notes.id")), sa.CheckConstraint("id > 0"))
    apply(pg, notes(sa.Column("up", sa.Integer)))
    pg.execute(
        "ALTER TABLE notes ADD FOREIGN KEY (up) REFERENCES notes NOT ENFORCED, "
        "ADD CHECK (id > 0) NOT ENFORCED"
    )

    findings = apply(pg, metadata).plan.findings

    assert [(f.kind, "NOT ENFORCED" in f.message) for f in findings] == [("conflict", True)] * 2
    for finding in findings:
        run_remedy(pg, finding)
    assert_settled(pg, metadata)
