"""The empty database that a test gets, whichever engine is behind it."""

import itertools
import uuid
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager, nullcontext

import pytest
from sqlalchemy import create_engine, make_url

ASYNC_DRIVERS = {
    "postgres": "postgresql+asyncpg",
    "sqlite": "sqlite+aiosqlite",
    "mysql": "mysql+asyncmy",
    "sqlserver": "mssql+aioodbc",
    "oracle": "oracle+oracledb_async",
}


class Database:
    def __init__(self, dialect, url):
        self.dialect = dialect
        self.url = url
        self.engine = create_engine(url)
        #: For what a test makes beside the database, such as users. Not every server closes it.
        self.cleanup = ExitStack()

    @property
    def async_url(self):
        if not (driver := ASYNC_DRIVERS.get(self.dialect)):
            pytest.skip(f"SQLAlchemy has no asynchronous driver for {self.dialect}")
        return make_url(self.url).set(drivername=driver).render_as_string(hide_password=False)

    def respell(self, sql):
        """A test's SQL, as this engine needs it written."""
        return sql

    def mended_for_libraries(self):
        """A context in which other libraries' code works, if SQLAlchemy's dialect has a fault."""
        return nullcontext()

    def keep_statements(self):
        """No table will be altered, so a driver that is slow to prepare may reuse statements."""

    def execute(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(self.respell(statement))

    def rows(self, query):
        with self.engine.connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(self.respell(query))]

    def scalar(self, query):
        [(value,)] = self.rows(query)
        return value


class NamedServer(ABC):
    """A server that a URL names. Each test gets a database of its own there."""

    def __init__(self, new_database, admin):
        self.new_database = new_database
        self.admin = admin
        self.lasting = ExitStack()
        self.lasting.callback(admin.dispose)
        self._names = (f"test_{uuid.uuid4().hex[:8]}_{number}" for number in itertools.count())

    @abstractmethod
    def create(self, name): ...

    @abstractmethod
    def drop(self, name): ...

    @abstractmethod
    def url_of(self, name): ...

    def execute(self, *statements):
        with self.admin.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    @contextmanager
    def database(self):
        name = next(self._names)
        self.create(name)
        database = self.new_database(self.url_of(name).render_as_string(hide_password=False))
        database.server = self
        with database.cleanup:
            yield database
            database.engine.dispose()
            self.drop(name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.lasting.close()
