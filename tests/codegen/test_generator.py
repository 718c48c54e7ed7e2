"""The generator is deterministic, notices stale output, and refuses what breaks add-only."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from quartzite.schema.notation import Column, Index, Migration, Source
from quartzite.schema.source import FIXED_DELAY, INSTALL, INTEGER, SOURCE, TRIGGERS
from quartzite_core import installed_dialects
from tools.codegen import output, reference, rules
from tools.codegen.__main__ import main

ROOT = Path(__file__).parents[2]
DIALECTS = len(installed_dialects())
NEXT = Migration("4.9", "add_weight")
OURS = Migration("99", "add_colour", "additions")


def edited(*columns, **changes):
    triggers = replace(TRIGGERS, **{"columns": [*TRIGGERS.columns, *columns], **changes})
    tables = [triggers if table is TRIGGERS else table for table in SOURCE.tables]
    return Source([*SOURCE.quartz_migrations, NEXT, *SOURCE.additions, OURS], tables)


@pytest.mark.slow
def test_the_committed_output_is_what_a_fresh_process_generates():
    done = subprocess.run(
        [sys.executable, "-m", "tools.codegen", "--check"],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_check_fails_on_a_changed_or_stray_file_and_writes_nothing(tmp_path, monkeypatch):
    generated, scripts = {}, output.scripts

    def scripts_once(source, dialect):
        """They take seconds to generate, and do not depend on what is in the folder."""
        if dialect.name not in generated:
            generated[dialect.name] = list(scripts(source, dialect))
        return generated[dialect.name]

    monkeypatch.setattr(output, "scripts", scripts_once)

    def run(*options):
        return CliRunner().invoke(main, ["--root", str(tmp_path), *options])

    assert run().exit_code == 0
    install = tmp_path / output.PACKAGE / "sql/postgres/install.sql"
    original = install.read_text()
    install.write_text(original.replace("BYTEA", "TEXT", 1))
    stray = install.with_name("old.sql")
    stray.write_text("SELECT 1;\n")

    checked = run("--check")

    assert (checked.exit_code, "2 files are stale" in checked.output) == (1, True)
    assert "+    job_data BYTEA," in checked.output
    assert stray.exists()
    run()
    assert (install.read_text(), stray.exists()) == (original, False)


@pytest.mark.slow
def test_a_new_column_is_one_edit():
    files = output.generate(edited(Column("weight", INTEGER, NEXT, required=True, default=1)), ROOT)

    changed = {
        path.name for path, text in output.stale(files, ROOT).items() if "weight" in text.lower()
    }
    assert changed == {
        "install.sql", "21_4.9_add_weight.sql", "12_4.9.sql",
        "install_memory_optimized.sql", "install_pre_2016.sql",
        "models.py", "schema-reference.md", "ledger.txt",
    }  # fmt: skip
    assert "weight: Mapped[int]\n" in files[output.PACKAGE / "models.py"]
    assert sum(path.name == "21_4.9_add_weight.sql" for path in files) == DIALECTS


@pytest.mark.slow
def test_our_own_column_and_index_stay_out_of_quartz_nets_scripts():
    indexes = [*TRIGGERS.indexes, Index("py_t_colour", "sched_name, py_colour", OURS)]
    files = output.generate(edited(Column("py_colour", INTEGER, OURS), indexes=indexes), ROOT)

    scripts = {path: text.lower() for path, text in files.items() if path.suffix == ".sql"}
    assert {path.stem for path, text in scripts.items() if "colour" in text} == {
        "install", "install_memory_optimized", "install_pre_2016",
        f"{len(SOURCE.additions) + 1:02}_add_colour",
    }  # fmt: skip


def test_the_reference_has_every_table_with_its_columns_and_indexes():
    sections = reference.reference_page(SOURCE).split("\n## qrtz_")[1:]

    for table, section in zip(SOURCE.tables, sections, strict=True):
        assert section.startswith(f"{table.name}\n")
        assert re.findall(r"(?m)^(\w+)  ", section) == [column.name for column in table.columns]
        assert set(re.findall(r"- `idx_qrtz_(\w+)`", section)) == {i.name for i in table.indexes}


SEVENTH_DIALECT = """
from quartzite_core import Dialect
from quartzite_postgres.renderer import PostgresRenderer

class SeventhRenderer(PostgresRenderer):
    name = "seventh"

dialect = Dialect("seventh", "Seventh", ("seventh",), SeventhRenderer())
"""


@pytest.mark.slow
def test_a_seventh_dialect_enters_the_ledger_and_is_then_held_to_it(tmp_path):
    site, root = tmp_path / "site", tmp_path / "repository"
    (installed := site / "seventh-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: seventh\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[quartzite.dialects]\nseventh = seventh:dialect\n")
    (site / "seventh.py").write_text(SEVENTH_DIALECT)
    (ledger := root / output.LEDGER).parent.mkdir(parents=True)
    shutil.copy(ROOT / output.LEDGER, ledger)
    before = ledger.read_text().split("\n\n")

    def run():
        return subprocess.run(
            [sys.executable, "-m", "tools.codegen", "--root", root],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
            check=False,
        )

    added = run()

    assert added.returncode == 0, added.stderr
    [seventh] = set(ledger.read_text().split("\n\n")).difference(before)
    assert "CREATE TABLE" in (root / output.PACKAGE / "sql/seventh/install.sql").read_text()
    ledger.write_text(ledger.read_text().replace(seventh, seventh.replace("BYTEA", "BLOB", 1)))
    assert run().stderr.splitlines()[1:] == [
        "  Apply could not upgrade: Column qrtz_job_details.job_data is BLOB, not BYTEA. "
        "(on seventh)"
    ]


def test_no_script_drops_a_table_or_column_or_changes_a_row():
    scripts = list((ROOT / output.PACKAGE).glob("sql/**/*.sql"))
    harmful = re.compile(r"DROP (?!INDEX)|TRUNCATE|\bUPDATE |INSERT |(?<!    )DELETE FROM|MODIFY")

    assert len(scripts) == DIALECTS * (1 + len(SOURCE.versions) + len(SOURCE.migrations)) + 2
    assert [path for path in scripts if harmful.search(path.read_text())] == []


def with_overlap_policy(column):
    others = [other for other in TRIGGERS.columns if other.name != "overlap_policy"]
    return edited(columns=others + column)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (edited(Column("weight", INTEGER, NEXT, required=True)), "NOT NULL with no default"),
        (edited(Column("weight", INTEGER, NEXT, required_on=("mysql",))), "NOT NULL with no"),
        (edited(Column("weight", INTEGER)), "name the migration that brings it"),
        (edited(Column("weight", INTEGER, Migration("5.0", "unlisted"))), "is not listed"),
        (edited(Column("weight", INTEGER.on(postgress="INT"), NEXT)), "names postgress"),
        (edited(Column("priority", INTEGER, NEXT)), "declared twice"),
        (edited(key=f"{TRIGGERS.key}, fixed_delay"), "does not start with"),
        (edited(key="sched_name, trigger_name"), "primary key of qrtz_triggers is"),
        (edited(indexes=[Index("t_x", "fixed_delay", INSTALL)]), "before its column"),
        (edited(indexes=[Index("t_state", "priority", FIXED_DELAY)]), "current and retired"),
        (with_overlap_policy([]), "qrtz_triggers.overlap_policy does not exist"),
        (
            with_overlap_policy([Column("overlap_policy", INTEGER.on(mysql="TINYINT"), NEXT)]),
            r"overlap_policy is TINYINT, narrower than \w+\. \(on mysql\)$",
        ),
        (Source([NEXT, *SOURCE.migrations], SOURCE.tables), "not in the order"),
        (Source([*SOURCE.migrations, NEXT], SOURCE.tables), "additions last"),
        (edited(Column("colour", INTEGER, OURS)), "name it py_"),
        (edited(indexes=[*TRIGGERS.indexes, Index("t_j", "priority", OURS)]), "must not reshape"),
        (edited(name="py_triggers"), r"must be named py_\* if it is an addition, and only then"),
        (Source(SOURCE.migrations, SOURCE.tables[::-1]), "must come before it"),
    ],
)
def test_a_source_that_breaks_add_only_is_refused(source, words):
    with pytest.raises(rules.SourceError, match=words):
        output.generate(source, ROOT)
