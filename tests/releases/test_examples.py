"""A program that follows a release's docs works on today's code."""

import shlex
import shutil
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from importlib.metadata import entry_points

import click
import pytest
from click.testing import CliRunner

from quartzite import Cron, Scheduler, SqlStore, assert_no_drift, use_managed_schema
from tests.doc_examples import BLOCK, run_examples
from tests.releases import pages
from tests.releases.installing import ROOT, program, run, todays_script, variables
from tests.releases.programs.waiting import wait_until
from tests.releases.releases import RELEASES
from tests.support.applications import CREATE_INVOICES, MODELS, Application, replace_in

#: Since release 2, these tests come with a release. They use only the public API.
OWN_TESTS = ("tests/test_example.py", "tests/test_tutorial.py")


@pytest.mark.parametrize(
    ("release", "page"),
    [
        pytest.param(number, page, id=f"release{number}-{page}")
        for number, commit in RELEASES.items()
        for page in pages.pages_with_python(commit)
    ],
    indirect=["release"],
    scope="session",
)
def test_the_python_blocks_run(release, page, tmp_path):
    run_examples(release.source / page, tmp_path)


def test_no_block_is_excused_for_a_reason_that_the_gate_does_not_know(source):
    run_below = ("env.py", "conftest.py", "script of its own", "Gunicorn", *OWN_TESTS)
    # The loop over tenants is a fragment. Nothing runs it as it is written.
    known = [pages.excused_blocks(source, each) for each in (*run_below, "a list of tenants")]

    assert pages.excused_blocks(source).keys() == set().union(*known)


def test_the_lines_for_alembics_env_py_run(release, tmp_path):
    blocks = pages.excused_blocks(release.source, "env.py")
    assert blocks
    for number, code in enumerate(blocks):
        url = f"sqlite:///{tmp_path}/{number}.db"
        application = Application(tmp_path / str(number), url, manage=None)
        line = "from alembic import context\n"
        replace_in(application.env, line, line + code)

        application.run("upgrade", "head")

        assert_no_drift(url)


def test_the_scripts_and_pytest_fixtures_run(source, sqlite, tmp_path):
    for code in pages.excused_blocks(source, "script of its own"):
        (tmp_path / "script.py").write_text(code)
        run(sys.executable, "script.py", cwd=tmp_path)
    for code in pages.excused_blocks(source, "conftest.py"):
        exec(code, names := {})
        assert_no_drift(names["alembic_engine"].__wrapped__(sqlite.engine))


@contextmanager
def serving(*command, **settings):
    """Run a program during the block. It must then end cleanly on SIGTERM."""
    with subprocess.Popen(command, **settings) as process:
        try:
            yield process
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def wait_for_one_success(url, process):
    history = Scheduler(use_managed_schema(SqlStore(url))).history
    wait_until(lambda: history.runs().items or process.poll() is not None, "the job to run")
    assert [run.result for run in history.runs()] == ["succeeded"]


def test_gunicorns_configuration_starts_a_node(source, tmp_path):
    [(code, page)] = pages.excused_blocks(source, "Gunicorn").items()
    (tmp_path / "gunicorn.conf.py").write_text(code)
    (tmp_path / "jobs.py").write_text(BLOCK.search(page)["code"])
    # The page's module has either a scheduler or a function that makes one.
    (tmp_path / "web.py").write_text(
        "import jobs\n"
        "scheduler = getattr(jobs, 'scheduler', None) or jobs.create_scheduler()\n"
        "jobs.send_invoice.enqueue(7)\n"
        "app = print\n"
    )
    # Recent versions put a control socket under one of these.
    environment = variables(HOME=str(tmp_path), XDG_RUNTIME_DIR=str(tmp_path))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [todays_script("gunicorn"), "--bind", f"fd://{listener.fileno()}", "web:app"]
        with serving(*command, cwd=tmp_path, env=environment, pass_fds=[listener.fileno()]) as web:
            wait_for_one_success(f"sqlite:///{tmp_path}/app.db", web)


def test_the_example_application_and_the_tutorial_run(release, sqlite, postgres, tmp_path):
    if release.commit == RELEASES[1]:
        for database in (sqlite, postgres):
            run_the_first_example(release, database, tmp_path / database.dialect)
    else:
        environment = variables(QUARTZITE_TEST_PART="", QUARTZITE_TEST_ENGINES="")
        run(sys.executable, "-m", "pytest", *OWN_TESTS, cwd=release.source, env=environment)


def run_the_first_example(release, database, folder):
    shutil.copytree(release.source / "examples" / "billing", folder)
    place = {"cwd": folder, "env": variables(QUARTZITE_URL=database.url)}

    run(todays_script("alembic"), "upgrade", "head", **place)
    assert_no_drift(database.url)
    run(sys.executable, "-m", "billing", "ada@example.com", "1200", **place)
    with serving(todays_script("quartzite"), "run", "billing.jobs:scheduler", **place) as worker:
        wait_for_one_success(database.url, worker)

    assert database.rows("SELECT email FROM invoices WHERE sent_at IS NOT NULL") == [
        ("ada@example.com",)
    ]


def resolved_by(python, names, *options):
    return set(run(*program(python, "resolve"), *options, input=" ".join(names), cwd=ROOT).split())


def test_the_names_in_code_and_prose_resolve(release):
    names = set()
    for page in pages.user_pages(release.source):
        names |= pages.names_in_prose(page)
        for block in BLOCK.finditer(page):
            names |= pages.names_in_code(textwrap.dedent(block["code"]))
    # Loggers and metrics have dotted names too, so the release says which ones name its code.
    shown = resolved_by(release.python, names, "--exports")
    assert shown >= {
        "quartzite.alembic.manage",  # imported by a block that is not run
        "quartzite.schema.models",  # a path in prose
        "quartzite.client.ReadOnlyError",  # a bare name in prose
        "scheduler.triggers.count_due",  # a member in a table
    }

    assert sorted(shown - resolved_by(sys.executable, shown)) == []


@pytest.fixture
def command_line(tmp_path, monkeypatch):
    """Today's command, in a folder with the files, jobs and triggers that the docs name."""
    url = f"sqlite:///{tmp_path}/app.db"
    scheduler = Scheduler(use_managed_schema(SqlStore(url)))
    for name in ("daily-acme", "daily-globex"):
        job = scheduler.job(name=name)(lambda: None)
        scheduler.schedule(job, Cron("0 6 * * *"), name=name)
    send_invoice = scheduler.job(name="send_invoice")(lambda invoice_id: None)
    with scheduler:
        scheduler.results.wait(send_invoice.enqueue(1), timeout="1m")
    send_invoice.using(key="invoice-7").enqueue(7)
    (tmp_path / "tenants.txt").write_text("acme\n")
    (tmp_path / "myapp").mkdir()
    (tmp_path / "myapp" / "legacy.py").write_text(
        "from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore\n"
        "job_store = SQLAlchemyJobStore(url='sqlite://')\n"
    )
    (tmp_path / "myapp" / "jobs.py").write_text(
        f"import quartzite\nscheduler = quartzite.Scheduler(quartzite.SqlStore({url!r}))\n"
    )
    (tmp_path / "mylib").mkdir()
    (tmp_path / "mylib" / "models.py").write_text(f"{MODELS}Base = target_metadata\n")
    application = Application(tmp_path / "backend", url)
    application.add_revision(CREATE_INVOICES)
    application.run("upgrade", "head")
    shutil.copy(application.write_ini(), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("QUARTZITE_URL", url)
    [point] = entry_points(group="console_scripts", name="quartzite")
    main = point.load()
    CliRunner().invoke(main, ["db", "ledger", "ledger-1.4.txt", "--metadata", "mylib.models:Base"])
    yield main
    forget_the_applications_modules()


def forget_the_applications_modules():
    for module in ("myapp", "myapp.legacy", "myapp.jobs", "mylib", "mylib.models"):
        sys.modules.pop(module, None)


def parse(command, arguments, parent=None):
    """Have Click check and convert every argument, without running the command."""
    if isinstance(command, click.Group):
        context = click.Context(command, parent)
        _, subcommand, rest = command.resolve_command(context, arguments)
        parse(subcommand, rest, context)
    else:
        command.make_context(command.name, list(arguments), parent).close()


def needs_or_is_a_server(arguments):
    serves = arguments[0] in ("run", "dashboard", "demo")
    return serves or any("://" in argument for argument in arguments)


def test_the_command_lines_are_accepted(source, command_line, tmp_path):
    [done] = Scheduler(SqlStore(f"sqlite:///{tmp_path}/app.db")).history.runs()
    texts = (page.replace("RUN_ID", done.id) for page in pages.user_pages(source))
    lines = [line for page in texts for line in pages.command_lines(page)]
    assert ["db", "script", "mysql", "--from", "3.8"] in lines

    for arguments in lines:
        parse(command_line, arguments)
        if not needs_or_is_a_server(arguments):
            forget_the_applications_modules()
            result = CliRunner().invoke(command_line, arguments, catch_exceptions=False)
            # No node is running, so the cluster is unhealthy.
            expected = 1 if arguments[0] == "health" else 0
            assert result.exit_code == expected, f"{arguments}\n{result.output}"


def test_the_commands_and_options_in_prose_exist(source, command_line):
    spans = {span for page in pages.user_pages(source) for span in pages.code_spans(page)}
    lines = [shlex.split(span)[1:] for span in sorted(spans) if span.startswith("quartzite ")]
    assert ["db", "apply", "--prune"] in lines

    # Prose has placeholders and leaves arguments out. Asking for help checks the names alone.
    # It is asked twice, since a last option may take the first for its value.
    for arguments in lines:
        asking = [*arguments, "--help", "--help"]
        result = CliRunner().invoke(command_line, asking, catch_exceptions=False)
        assert result.exit_code == 0, f"{arguments}\n{result.output}"
