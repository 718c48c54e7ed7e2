"""The only module of this package that uses private names of other libraries, or of Python."""

import asyncio
import inspect
import os
import sys
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import process, thread  # Their exit hooks must be older than ours.
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from tzlocal.windows_tz import win_tz

Hook = Callable[[], object]

_tasks_put_aside = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Task[Any] | None]()


def before_executors_stop(hook: Hook) -> None:
    """Run `hook` when the main thread ends, while `concurrent.futures` executors accept work.

    Hooks of `atexit` run after the executors have stopped, and async jobs need those for DNS and
    `asyncio.to_thread`. The executors use this same private hook, which runs newest first.
    """
    threading._register_atexit(hook)  # type: ignore[attr-defined]


def take_executors_exit_hooks() -> list[Hook]:
    """From such a hook: keep the executors working until the caller runs the hooks returned."""
    hooks: list[Hook] = threading._threading_atexits  # type: ignore[attr-defined]
    taken = []
    for index, hook in enumerate(hooks):
        if _wrapped_by(hook) in (thread._python_exit, process._python_exit):
            taken.append(hook)
            hooks[index] = partial(_run_in_children_of, os.getpid(), hook)
    return taken[::-1]


def _wrapped_by(hook: Hook) -> object:
    """Python keeps each hook in a `partial` or, since 3.12, in a lambda."""
    if isinstance(hook, partial):
        return hook.func
    return inspect.getclosurevars(hook).nonlocals.get("func")


def _run_in_children_of(parent: int, hook: Hook) -> None:
    if os.getpid() != parent:
        hook()


def executors_have_stopped() -> bool:
    return thread._shutdown


def belongs_to_executor(candidate: threading.Thread) -> bool:
    """Such a thread ends only when its executor stops, even if it is idle."""
    return candidate in thread._threads_queues or candidate in process._threads_wakeups


def swap_running_loop(loop: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop | None:
    """Change which loop asyncio takes to be running on this thread. Returns the one before."""
    tasks: Any = asyncio.tasks
    before = asyncio._get_running_loop()
    # From 3.14 the current task is the thread's and not the loop's, and no other can run beside it.
    if sys.version_info >= (3, 14) and before is not None:
        _tasks_put_aside[before] = tasks._swap_current_task(before, None)
    asyncio._set_running_loop(loop)
    if sys.version_info >= (3, 14) and loop is not None:
        tasks._swap_current_task(loop, _tasks_put_aside.pop(loop, None))
    return before


def innermost_frame(thread_id: int) -> FrameType | None:
    return sys._current_frames().get(thread_id)


def is_watched(connection: Any) -> bool:
    """Whether SQLAlchemy would tell a listener or its log of a statement on this connection."""
    return bool(
        connection._has_events
        or connection.engine._has_events
        or connection.dialect._has_events
        or connection._echo
    )


def has_execution_steps(cursor_class: type) -> bool:
    return hasattr(cursor_class, "_execute_gen")


def execution_steps(cursor: Any, sql: str, values: list[Any]) -> Generator[int, int, None]:
    """What a psycopg cursor's `execute` runs: it yields the `selectors` events to wait for."""
    steps: Generator[int, int, None] = cursor._execute_gen(sql, values, prepare=True)
    return steps


def windows_time_zones() -> Mapping[str, str]:
    """Map Windows time zone ids to IANA names. tzlocal has this table, but does not document it."""
    return win_tz
