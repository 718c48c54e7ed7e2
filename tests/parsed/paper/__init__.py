"""Paper servers: stand-ins for SQL Server and Oracle, made of SQLite and the vendors' manuals.

Quartzite's code and SQLAlchemy's real dialect run against one, and it keeps what they send. Its
catalog views are tables with the columns and values that the manuals describe, filled from the
facts file. It shows that our queries and our reading of their rows agree with that description.
It shows nothing about how the real server behaves, locks or plans.
"""

import re
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tests.schema import facts


class Sent(NamedTuple):
    sql: str
    parameters: object
    input_sizes: object


class PaperServer(ABC):
    dialect: str
    url: str
    collation = "BINARY"
    database = "app"
    #: The views, each with the columns that Quartzite may ask for.
    views: dict[str, str]

    def __init__(self, folder, install=None):
        self.path = Path(folder, f"{self.dialect}.db")
        self.sent = []
        #: The DDL whose guard let it through.
        self.ran = []
        self.lock_holder = None
        self.failures = []
        self.newest = facts.current(self.dialect)
        self.own = self.open()
        self.mutex = threading.RLock()
        self.own.execute("PRAGMA journal_mode = WAL")
        for view, columns in self.views.items():
            declared = (f"{name} COLLATE {self.collation}" for name in columns.split())
            self.own.execute(f"CREATE TABLE {view} ({', '.join(declared)})")
        self.prepare()
        if install:
            for name, table in install.tables.items():
                self.add_table(name, table)
            for name, index in install.indexes.items():
                self.add_index(name, index)
        self.engine = self.new_engine()

    def new_engine(self, **options):
        engine = sa.create_engine(
            self.url, creator=lambda: Connection(self), _initialize=False, **options
        )
        engine.dialect.default_isolation_level = "READ COMMITTED"
        self.initialize(engine.dialect)
        return engine

    def close(self):
        self.engine.dispose()
        self.own.close()

    def open(self):
        db = sqlite3.connect(self.path, 30, isolation_level=None, check_same_thread=False)
        db.execute("PRAGMA synchronous = OFF")
        db.create_function("now", 0, lambda: time.time_ns() // 1000)
        db.create_function("floor", 1, lambda number: number // 1)
        for name, function in self.functions().items():
            db.create_function(name, -1, function)
        return db

    def put(self, view, **row):
        marks = ", ".join("?" * len(row))
        self.own.execute(f"INSERT INTO {view} ({', '.join(row)}) VALUES ({marks})", [*row.values()])

    def edit(self, *statements):
        for statement in statements:
            self.own.execute(statement)

    def fail(self, pattern, error, *, after=0, times=1):
        """Raise `error` for statements that match, once `after` of them have gone through."""
        self.failures.append([re.compile(pattern, re.S), error, after, times])

    def check_failures(self, sql):
        for failure in self.failures:
            pattern, error, after, times = failure
            if times and pattern.search(sql):
                failure[2:] = (after - 1, times) if after else (0, times - 1)
                if not after:
                    raise error

    def add_table(self, name, table):
        columns = ", ".join(f"{column} {self._kind(c)}" for column, c in table.columns.items())
        key = f", PRIMARY KEY ({', '.join(table.key)})" if table.key else ""
        self.own.execute(f"CREATE TABLE {name} ({columns}{key})")
        self.list_table(name.upper())
        for column_name, column in table.columns.items():
            self.list_column(name.upper(), column_name.upper(), column)
        if table.key:
            self.list_primary_key(name.upper(), _upper(table.key))
        for link in table.links:
            self.list_link(name.upper(), _upper(link.columns), link.target.upper(), link.on_delete)

    def _kind(self, column):
        default = f" DEFAULT {column.default}" if column.default else ""
        is_text = "CHAR" in column.type or "CLOB" in column.type
        affinity = f"TEXT COLLATE {self.collation}" if is_text else "BLOB"
        return affinity + default + " NOT NULL" * (not column.nullable)

    def add_index(self, name, index):
        columns = [(part.split()[0].upper(), part.endswith(" desc")) for part in index.columns]
        self.list_index(index.table.upper(), name.upper(), columns)

    def perform(self, ddl):
        """Make the views show what a statement did. Tables and columns come from the facts."""
        self.ran.append(ddl)
        text = re.sub(r"[\[\]]|\b(dbo|app)\]?\.", "", ddl.lower())
        if found := re.match(r"create table (\w+)", text):
            self.add_table(found[1], self.newest.tables.get(found[1]) or _table_in(text))
        elif found := re.match(r"alter table (\w+) add constraint \w+ (primary|foreign)", text):
            name, table = found[1].upper(), self.newest.tables[found[1]]
            if found[2] == "primary":
                self.list_primary_key(name, _upper(table.key))
            for link in table.links * (found[2] == "foreign"):
                self.list_link(name, _upper(link.columns), link.target.upper(), link.on_delete)
        elif found := re.match(r"alter table (\w+) add \(?(\w+)", text):
            column = self.newest.column(f"{found[1]}.{found[2]}")
            self.own.execute(f"ALTER TABLE {found[1]} ADD {found[2]} {self._kind(column)}")
            self.list_column(found[1].upper(), found[2].upper(), column)
        elif found := re.match(r"create index (\w+) on (\w+) \((.*?)\)", text):
            if "drop_existing = on" in text:
                self.unlist_index(found[1].upper())
            self.add_index(found[1], facts.Index(found[2], found[3].split(", ")))
        elif found := re.match(r"drop index (\w+)", text):
            self.unlist_index(found[1].upper())
        else:
            self.perform_other(text)

    @abstractmethod
    def answer(self, connection, sql, parameters):
        """The column names, rows and row count for a statement."""

    def adapt(self, value):
        return str(value) if isinstance(value, Decimal) else value


def _upper(names):
    return [name.upper() for name in names]


def _table_in(ddl):
    """A table that the facts do not have."""
    lines = re.findall(r"(?m)^    (?!primary)(\w+) (\S+?)( not)?(?: null)?,$", ddl)
    columns = {name: facts.Column(kind.upper(), not required) for name, kind, required in lines}
    return facts.Table(columns, re.search(r"primary key \((.*)\)", ddl)[1].split(", "))


class Connection:
    outputtypehandler = None

    def __init__(self, server):
        self.server = server
        self.db = server.open()
        self.autocommit = False
        self.timeout = self.call_timeout = 0
        self.settings = {}
        self.cancelled = threading.Event()

    @property
    def transaction_in_progress(self):
        return self.db.in_transaction

    def cursor(self):
        return Cursor(self)

    def run(self, sql, parameters=(), *, locks=False):
        """Run SQLite's SQL. Whoever locks or writes has the whole file until they commit."""
        if (locks or not sql.lstrip().startswith("SELECT")) and not self.db.in_transaction:
            self.db.execute("BEGIN IMMEDIATE")
        adapt = self.server.adapt
        if isinstance(parameters, dict):
            parameters = {name.strip('"'): adapt(value) for name, value in parameters.items()}
        else:
            parameters = list(map(adapt, parameters))
        try:
            with closing(self.db.execute(sql, parameters)) as cursor:
                names = cursor.description and [column[0] for column in cursor.description]
                return names, cursor.fetchall(), cursor.rowcount
        except sqlite3.IntegrityError as error:
            raise self.server.integrity_error(str(error)) from None
        finally:
            if self.autocommit:
                self.commit()

    def commit(self):
        self.db.commit()

    def rollback(self):
        self.db.rollback()

    def cancel(self):
        self.cancelled.set()

    def getinfo(self, what):
        return self.server.driver_name

    def add_output_converter(self, *converter):
        pass

    def close(self):
        self.db.close()


class Cursor:
    arraysize = prefetchrows = 100

    def __init__(self, connection):
        self.connection = connection
        self.cancel = connection.cancel
        self.description = self.sizes = None
        self.rows, self.rowcount = [], -1

    def setinputsizes(self, *positional, **named):
        self.sizes = positional[0] if positional else named

    def execute(self, sql, parameters=()):
        server = self.connection.server
        server.sent.append(Sent(sql, parameters, self.sizes))
        server.check_failures(sql)
        names, self.rows, self.rowcount = server.answer(self.connection, sql, parameters)
        self.description = names and [(name, None, None, None, None, None, True) for name in names]
        self.connection.last_cursor = self

    def executemany(self, sql, many):
        changed = 0
        for parameters in many:
            self.execute(sql, parameters)
            changed += self.rowcount
        self.rowcount = changed

    def fetchmany(self, size):
        some, self.rows = self.rows[:size], self.rows[size:]
        return some

    def fetchall(self):
        return self.fetchmany(len(self.rows))

    def fetchone(self):
        return next(iter(self.fetchmany(1)), None)

    def nextset(self):
        self.description = None
        return False

    def close(self):
        pass


NOTHING = (None, [], -1)


def one_row(*values):
    return [""] * len(values), [values], -1
