"""An event loop on a thread of its own, for a node that was not given the application's."""

import asyncio
import selectors
import sys
import threading
from collections.abc import Callable
from typing import Any

from quartzite._compat import swap_running_loop

_SECONDS_TO_CLOSE = 1.0


def start_event_loop() -> tuple[asyncio.AbstractEventLoop, Callable[[], object]]:
    """Also returns what stops it."""
    monkey = sys.modules.get("gevent.monkey")
    is_greenlet = monkey is not None and monkey.is_module_patched("threading")
    loop = _GreenletLoop() if is_greenlet else asyncio.new_event_loop()
    stopping = asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            if isinstance(loop, _GreenletLoop):
                loop.displaced = swap_running_loop(None)
            else:
                asyncio.set_event_loop(loop)
            runner.run(stopping.wait())
        if isinstance(loop, _GreenletLoop):
            swap_running_loop(loop.displaced)

    def stop() -> None:
        """A closing loop starts a thread, which can crash Python if that is exiting by then."""
        loop.call_soon_threadsafe(stopping.set)
        thread.join(_SECONDS_TO_CLOSE)

    thread = threading.Thread(target=serve, name="quartzite-loop", daemon=True)
    thread.start()
    return loop, stop


class _GreenletLoop(asyncio.SelectorEventLoop):
    """Under gevent all threads are one to asyncio, so this loop steps aside while it waits.

    Other greenlets would otherwise find it running, and `asyncio.run` would refuse to work there.
    """

    displaced: asyncio.AbstractEventLoop | None = None

    def __init__(self) -> None:
        loop = self

        class Selector(selectors.DefaultSelector):  # gevent has replaced this class by now.
            def select(self, timeout: float | None = None) -> Any:
                swap_running_loop(loop.displaced)
                try:
                    return super().select(timeout)
                finally:
                    loop.displaced = swap_running_loop(loop)

        super().__init__(Selector())
