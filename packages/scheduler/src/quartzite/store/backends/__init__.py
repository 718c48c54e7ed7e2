"""The parts of the store that are written for one database. Any other uses the portable ones."""

from typing import NamedTuple

from quartzite.store.backends.driver_batches import DriverBatches
from quartzite.store.backends.mysql.batches import MySqlBatches
from quartzite.store.backends.mysql.queue import MySqlQueue
from quartzite.store.backends.postgres.batches import PostgresBatches
from quartzite.store.backends.postgres.queue import PostgresQueue
from quartzite.store.backends.sqlite import SqliteWriteLock
from quartzite.store.db.batches import Batches
from quartzite.store.db.write_lock import WriteLock
from quartzite.store.queue.queue import Queue


class StoreBackend(NamedTuple):
    queue: type[Queue] = Queue
    batches: type[Batches] = Batches
    write_lock: type[WriteLock] = WriteLock


_BACKENDS = {
    "mysql": StoreBackend(queue=MySqlQueue, batches=MySqlBatches),
    "postgres": StoreBackend(queue=PostgresQueue, batches=PostgresBatches),
    "sqlite": StoreBackend(batches=DriverBatches, write_lock=SqliteWriteLock),
}


def backend_for(dialect: str) -> StoreBackend:
    return _BACKENDS.get(dialect, StoreBackend())
