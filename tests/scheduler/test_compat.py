"""Each private name that the scheduler uses still does what it is used for."""

import asyncio
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import sqlalchemy as sa

import quartzite
from quartzite import _compat
from tests.schema.test_boundaries import private_uses

PROGRAM = """
from quartzite import _compat
from concurrent.futures import ThreadPoolExecutor

def at_exit():
    ThreadPoolExecutor().submit(print, "still accepted").result()
    for hook in _compat.take_executors_exit_hooks():
        print(_compat.executors_have_stopped(), end=" ")
        hook()
    print(_compat.executors_have_stopped())

_compat.before_executors_stop(at_exit)
"""


def test_an_exit_hook_can_still_use_an_executor_and_then_stop_it():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)

    assert (result.stdout, result.stderr) == ("still accepted\nFalse True True\n", "")


def test_an_executors_thread_and_a_threads_frame_are_found():
    with ThreadPoolExecutor() as pool:
        assert _compat.belongs_to_executor(pool.submit(threading.current_thread).result())
    assert not _compat.belongs_to_executor(threading.current_thread())
    assert _compat.innermost_frame(threading.get_ident()).f_code.co_name == "innermost_frame"


def test_the_running_loop_is_put_aside_and_back_with_its_task():
    def running():
        return asyncio.get_running_loop(), asyncio.current_task()

    async def swap(other):
        before = running()
        loop = _compat.swap_running_loop(other)
        during = running()
        assert _compat.swap_running_loop(loop) is other
        assert (during, running()) == ((other, None), before)

    with closing(asyncio.new_event_loop()) as other:
        asyncio.run(swap(other))


def test_a_listener_watches_a_connection(monkeypatch):
    # Once any test has listened to all engines, SQLAlchemy leaves this set.
    monkeypatch.setattr(sa.Engine, "_has_events", False)

    def is_watched(event=None):
        engine = sa.create_engine("sqlite://", poolclass=sa.NullPool)
        with engine.connect() as connection:
            if event:
                sa.event.listen(engine, event, lambda *arguments: None)
            return _compat.is_watched(connection)

    assert not is_watched()
    assert is_watched("before_cursor_execute")
    assert is_watched("do_execute")


def test_psycopgs_steps_run_a_statement(postgres):
    with postgres.engine.connect() as connection:
        driver = connection.connection.driver_connection
        cursor = psycopg.RawCursor(driver)
        driver.wait(_compat.execution_steps(cursor, "SELECT $1::int + 1", [6]))

        assert _compat.has_execution_steps(psycopg.RawCursor)
        assert cursor.fetchall() == [(7,)]


def test_tzlocal_still_has_its_table_of_windows_time_zones():
    assert _compat.windows_time_zones()["W. Europe Standard Time"] == "Europe/Berlin"


def test_no_other_module_uses_a_private_name_that_the_package_does_not_define():
    """`os._exit` is public, in spite of its name."""
    package = Path(quartzite.__file__).parent
    sources = {path: path.read_text(encoding="utf-8") for path in package.rglob("*.py")}
    everything = "".join(sources.values())

    def is_ours(name):
        return re.search(rf"def {name}\(|self\.{name}\b|\n    {name}: ", everything)

    users = {
        path.name: foreign
        for path, source in sources.items()
        if (
            foreign := [
                name for name in private_uses(source) if not is_ours(name) and name != "_exit"
            ]
        )
    }

    assert list(users) == ["_compat.py"], users
