"""A Firebird server of the tests' own, on loopback. Each database is a copy of an empty one."""

import itertools
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from quartzite_firebird.sessions import patch_dialect
from tests.support.databases import Database
from tests.support.firebird_driver import KEEPING_STATEMENTS, speed_up
from tests.support.servers import free_port, require_program, running, server_folder

PASSWORD = "secret77"

# The default way to log in takes longer than most tests do.
SETTINGS = """
RemoteBindAddress = 127.0.0.1
RemoteServicePort = {port}
SecurityDatabase = {folder}/security.fdb
AuthServer = Legacy_Auth
UserManager = Legacy_UserManager
WireCrypt = Disabled
DefaultDbCachePages = 512
DeadlockTimeout = 1
"""
SECURITY = """
CREATE DATABASE '{folder}/security.fdb';
INPUT '/usr/share/firebird/3.0/security.sql';
COMMIT;
CREATE OR ALTER USER sysdba PASSWORD '{password}';
COMMIT;
"""


class FirebirdDatabase(Database):
    def __init__(self, url, empty):
        super().__init__("firebird", url)
        self._empty = empty
        shutil.copy(empty, self.engine.url.database)
        patch_dialect(self.engine.dialect)

    def respell(self, sql):
        sql = re.sub(r"\b(ADD|DROP) COLUMN\b", r"\1", sql)
        return re.sub(r"(SELECT 1( AS \w+)?)$", r"\1 FROM RDB$DATABASE", sql)

    def mended_for_libraries(self):
        # It cannot bind a binary NULL, and Celery stores some.
        return patch("sqlalchemy_firebird.types.FBBLOB.bind_processor", lambda *_: None)

    def keep_statements(self):
        KEEPING_STATEMENTS.add(self.engine.url.database)

    def execute(self, *statements):
        for statement in statements:  # What DDL makes cannot be used until it is committed.
            super().execute(statement)

    def reset(self):
        self.engine.dispose()
        self.execute("DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID <> CURRENT_CONNECTION")
        with self.engine.connect() as connection:
            connection.connection.driver_connection.drop_database()
            connection.invalidate()
        shutil.copy(self._empty, self.engine.url.database)


class FirebirdServer:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.lasting = ExitStack()
        self.environment = {**os.environ, "FIREBIRD": str(folder), "FIREBIRD_LOCK": str(folder)}
        self._numbers = itertools.count()

    def embedded(self, program, *arguments, sql=None):
        """Run one of Firebird's tools on a file. This server's settings rule out any other."""
        command = [require_program(program, "firebird3.0-utils"), "-user", "sysdba", *arguments]
        subprocess.run(
            command, input=sql, text=True, env=self.environment, check=True, capture_output=True
        )

    def _empty(self, charset, page_size):
        path = self.folder / f"empty_{charset}_{page_size}.fdb"
        if not path.exists():
            sql = f"CREATE DATABASE '{path}' PAGE_SIZE {page_size} DEFAULT CHARACTER SET {charset};"
            self.embedded("isql-fb", "-bail", sql=sql)
            self.embedded("gfix", "-write", "async", path)
        return path

    @contextmanager
    def database(self, charset="UTF8", page_size=16384):
        path = self.folder / f"test_{next(self._numbers)}.fdb"
        address = f"sysdba:{PASSWORD}@127.0.0.1:{self.port}"
        url = f"firebird+firebird://{address}/{path}?charset=UTF8"
        database = FirebirdDatabase(url, self._empty(charset, page_size))
        database.server = self
        with database.cleanup:
            yield database
            database.engine.dispose()
        path.unlink()


@contextmanager
def _without_profiling():
    """Debian's build for ARM calls gprof's hook in every function, at a third of its time.

    Yields the variables that replace the hook with an empty one, if there is a compiler.
    """
    if not (compiler := shutil.which("cc")):
        yield {}
        return
    with server_folder(on_disk=True) as folder:  # A container may run nothing from /dev/shm.
        library = folder / "no_profiling.so"
        command = [compiler, "-shared", "-nostdlib", "-O2", "-x", "c", "-o", library, "-"]
        subprocess.run(command, input=b"void _mcount(void *caller) {}", check=True)
        yield {"LD_PRELOAD": str(library)}


@contextmanager
def firebird_server():
    program = require_program("firebird", "firebird3.0-server")
    speed_up()
    [library] = Path("/usr/lib").glob("*/firebird/3.0")
    with server_folder() as folder, _without_profiling() as variables:
        server = FirebirdServer(folder)
        server.environment |= variables
        for name in ("plugins", "intl", "firebird.msg", "plugins.conf"):
            (folder / name).symlink_to(library / name)
        (folder / "firebird.conf").write_text(SETTINGS.format(port=server.port, folder=folder))
        server.embedded("isql-fb", "-bail", sql=SECURITY.format(folder=folder, password=PASSWORD))
        with running([program], server.port, folder, server.environment), server.lasting:
            yield server
