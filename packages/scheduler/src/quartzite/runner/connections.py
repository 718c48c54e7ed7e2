"""The connections that a process's nodes share on one database."""

import threading

from quartzite.process.forks import after_fork
from quartzite.runner.notifications import NotificationListener
from quartzite.store.db.pools import Pools
from quartzite.store.db.turns import Turns


class NodeConnections:
    """Check-ins have their own, so that no other work can delay them."""

    def __init__(self, pools: Pools) -> None:
        self._pools, self._nodes = pools, 0
        # The two cached connections are used without a turn, which makes it 8, and 30 at most.
        self.work_turns = Turns(usual=6, patience=1.0, most=28)
        self.check_in_turns = Turns(usual=2, patience=0.1)
        self.for_work = pools.new(self.work_turns.usual)
        self.for_check_ins = pools.new(self.check_in_turns.usual)
        self.claim_cache = pools.cache("claims", lends_one=True)
        self.completion_cache = pools.cache("completions", lends_one=True)
        self.notifications = NotificationListener(pools, pools.engine_on(self.for_work, {}))

    @classmethod
    def acquire(cls, pools: Pools) -> "NodeConnections":
        with _in_use.lock:
            if pools not in _in_use.by_pools:
                _in_use.by_pools[pools] = cls(pools)
            connections = _in_use.by_pools[pools]
            connections._nodes += 1
        return connections

    def release(self) -> None:
        """The last node closes them."""
        with _in_use.lock:
            self._nodes -= 1
            if self._nodes:
                return
            del _in_use.by_pools[self._pools]
        self.notifications.close()
        self._pools.empty_caches()
        self._pools.release(self.for_work)
        self._pools.release(self.for_check_ins)


class _InUse:
    def __init__(self) -> None:
        self.forked()
        after_fork(self)

    def forked(self) -> None:
        self.lock = threading.Lock()
        self.by_pools: dict[Pools, NodeConnections] = {}


_in_use = _InUse()
