"""What the fork server does once, so that no process that it starts has to."""

import gc
from importlib import import_module

from quartzite.schema import QuartzSchema
from quartzite_core import dialect_of
from tests.support.selection import STARTED

for name in (
    "alembic.command",
    "flask_migrate",
    "flask_sqlalchemy",
    "psycopg",
    "pymysql",
    "pytest",
    "quartzite.alembic",
    "quartzite.cli",
    "sqlalchemy.dialects.mysql",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy_firebird.firebird",
    "tests.support.forking",
):
    import_module(name)

for engine in STARTED:
    QuartzSchema().model(dialect_of(engine))

gc.freeze()  # Or a collection would copy every page of the fork server.
