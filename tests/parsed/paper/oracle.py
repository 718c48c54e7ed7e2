"""Oracle on paper, after the Database Reference's pages on the ALL_ views, and DBMS_LOCK's."""

import re
from itertools import count
from typing import ClassVar

from oracledb.errors import _Error
from sqlalchemy.dialects.oracle import dictionary

from tests.parsed.paper import NOTHING, PaperServer, one_row
from tests.schema import facts

_FROM_SQLALCHEMY = (
    *("all_users", "all_objects", "all_tables", "all_synonyms", "all_tab_cols"),
    *("all_tab_identity_cols", "all_indexes", "all_ind_columns", "all_ind_expressions"),
    *("all_constraints", "all_cons_columns"),
)


def error(code, words="refused"):
    """As python-oracledb makes it, from a code such as "ORA-00054"."""
    detail = _Error(f"{code}: {words}", code=int(code[4:]) if code.startswith("ORA") else 0)
    return detail.exc_type(detail)


class Server(PaperServer):
    dialect = "oracle"
    url = "oracle+oracledb://app@paper"
    # SQLAlchemy reads most of these views from real servers, so its lists of columns are a
    # witness that is not ours.
    views: ClassVar = {
        **{
            name: " ".join(f'"{column.name}"' for column in getattr(dictionary, name).columns)
            for name in _FROM_SQLALCHEMY
        },
        "all_tab_privs": "grantor grantee table_schema table_name privilege",
        "dual": "dummy",
        "v$session": "sid username program machine",
        "v$lock": "sid type id1 lmode ctime",
    }
    user = "APP"
    builds_online = True
    may_lock = True
    #: What DBMS_LOCK.REQUEST returns instead of 0, 1 or 4.
    lock_result = None

    def prepare(self):
        self.numbers = count(1000)
        self.put("dual", dummy="X")
        self.edit(
            "CREATE VIEW all_tab_columns AS SELECT * FROM all_tab_cols WHERE user_generated = 'YES'"
        )
        for name in ("APP", "WORKER"):
            self.put("all_users", username=name)

    def initialize(self, dialect):
        dialect.server_version_info = (19, 0)
        dialect.supports_native_boolean = False

    def functions(self):
        def context(_, name):
            return self.database if name == "DB_NAME" else self.user

        return {"sys_context": context, "current_user": lambda: self.user}

    def list_object(self, name, kind, namespace=1):
        identity = {"object_name": name, "object_id": next(self.numbers), "object_type": kind}
        self.put("all_objects", owner="APP", **identity, namespace=namespace)

    def list_table(self, name):
        self.list_object(name, "TABLE")
        self.put("all_tables", owner="APP", table_name=name, dropped="NO")

    def list_column(self, table, name, column, **departures):
        base, *sizes = re.findall(r"\w+", column.type)
        row = {"data_type": base, "data_length": 4000, "char_length": 0}
        if base == "VARCHAR2":
            size, unit = int(sizes[0]), "C" if "CHAR" in sizes else "B"
            length = min(4000, size * 4) if unit == "C" else size
            row |= {"data_length": length, "char_length": size, "char_used": unit}
            row["collation"] = "USING_NLS_COMP"
        elif base in ("NUMBER", "NUMERIC"):
            precision, scale = [*map(int, sizes), 0][:2]
            row |= {"data_type": "NUMBER", "data_length": 22}
            row |= {"data_precision": precision, "data_scale": scale}
        row |= {"virtual_column": "NO", "user_generated": "YES"} | departures
        self.put(
            "all_tab_cols", owner="APP", table_name=table, column_name=name, **row,
            nullable="Y" if column.nullable else "N", internal_column_id=next(self.numbers),
            data_default=column.default and f"{column.default} \n",
        )  # fmt: skip

    def _list_constraint(self, table, name, kind, columns, **more):
        where = {"owner": "APP", "table_name": table, "constraint_name": name}
        state = {"status": "ENABLED", "validated": "VALIDATED"}
        self.put("all_constraints", **where, constraint_type=kind, **state, **more)
        for position, column in reversed(list(enumerate(columns, 1))):
            self.put("all_cons_columns", **where, column_name=column, position=position)

    def list_primary_key(self, table, columns):
        name = f"{table}_PK"
        self._list_constraint(table, name, "P", columns, index_name=name)
        self._list_constraint(table, f"SYS_C{next(self.numbers)}", "C", columns[:1])  # NOT NULL
        self.list_index(table, name, [(column, False) for column in columns], "UNIQUE")

    def list_link(self, table, columns, target, on_delete):
        parent = {"r_owner": "APP", "r_constraint_name": f"{target}_PK"}
        self._list_constraint(table, f"{table}_FK", "R", columns, **parent, delete_rule=on_delete)

    def list_index(self, table, name, columns, uniqueness="NONUNIQUE"):
        where = {"index_name": name, "table_owner": "APP", "table_name": table}
        computed = any(descending for _, descending in columns)
        self.list_object(name, "INDEX", namespace=4)
        self.put(
            "all_indexes", owner="APP", **where, uniqueness=uniqueness, status="VALID",
            index_type="FUNCTION-BASED NORMAL" if computed else "NORMAL",
            funcidx_status="ENABLED" if computed else None, visibility="VISIBLE",
        )  # fmt: skip
        for position, (column, descending) in reversed(list(enumerate(columns, 1))):
            place = {"index_owner": "APP", **where, "column_position": position}
            if descending:
                self.put("all_ind_expressions", **place, column_expression=f'"{column}"')
                hidden = facts.Column("RAW(12)", default=f'"{column}"')
                column = f"SYS_NC{next(self.numbers):05}$"
                self.list_column(table, column, hidden, virtual_column="YES", user_generated="NO")
            descend = "DESC" if descending else "ASC"
            self.put("all_ind_columns", **place, column_name=column, descend=descend)

    def _change_index(self, name, action):
        for view in ("all_indexes", "all_ind_columns", "all_ind_expressions"):
            self.edit(f"{action.format(view)} WHERE index_name = '{name}'")

    def unlist_index(self, name):
        self._change_index(name, "DELETE FROM {}")

    def perform_other(self, text):
        words = text.upper().split()
        if "RENAME" in words:
            self._change_index(words[2], f"UPDATE {{}} SET index_name = '{words[-1]}'")
        elif "REBUILD" in words:
            self.edit(f"UPDATE all_indexes SET status = 'VALID' WHERE index_name = '{words[2]}'")
        else:
            assert words[3:6] == ["ENABLE", "VALIDATE", "CONSTRAINT"]
            self.edit(
                "UPDATE all_constraints SET status = 'ENABLED', validated = 'VALIDATED' "
                f"WHERE constraint_name = '{words[6]}'"
            )

    def integrity_error(self, words):
        return error("ORA-00001" if "UNIQUE" in words else "ORA-01400", words)

    def adapt(self, value):
        assert not isinstance(value, bool), "Oracle before 23ai has no boolean in SQL"
        return None if value in ("", b"") else super().adapt(value)

    def answer(self, connection, sql, parameters):
        if "DBMS_LOCK" in sql:
            self._lock(connection, sql)
        elif "'NLS_SORT'" in sql:
            return one_row(connection.settings.get("NLS_SORT", "BINARY"))
        elif order := re.fullmatch(r"ALTER SESSION SET NLS_SORT = '(\w+)'", sql):
            connection.settings["NLS_SORT"] = order[1]
        elif "v$parameter" in sql:
            return one_row(connection.settings.get("ddl_lock_timeout", "0"))
        elif wait := re.fullmatch(r"ALTER SESSION SET ddl_lock_timeout = (\d+)", sql):
            connection.settings["ddl_lock_timeout"] = wait[1]
        elif guarded := re.search(r"(SELECT COUNT\(\*\)) INTO due (.*);", sql):
            with self.mutex:
                if connection.run(_translate(" ".join(guarded.groups())))[1] != [(0,)]:
                    if raised := re.search(r"RAISE_APPLICATION_ERROR\(-(\d+), '(.*)'", sql):
                        raise error(f"ORA-{raised[1]}", raised[2])
                    tries = re.findall(r"EXECUTE IMMEDIATE '((?:[^']|'')*)';", sql)
                    self.perform(tries[0 if self.builds_online else -1].replace("''", "'"))
        elif sql.startswith(("ALTER TABLE", "ALTER INDEX")):
            self.perform(sql)
        elif not sql.startswith(("SET TRANSACTION", "ALTER SESSION", "LOCK TABLE")):
            return connection.run(_translate(sql), parameters, locks="FOR UPDATE" in sql)
        return NOTHING

    def _lock(self, connection, sql):
        if not self.may_lock:
            words = "line 4, column 15:\nPLS-00201: identifier 'SYS.DBMS_LOCK' must be declared"
            raise error("ORA-06550", words)
        if "RELEASE(" in sql:
            self.lock_holder = None
            return
        answer = self.lock_result or {None: 0, connection: 4}.get(self.lock_holder, 1)
        if answer:
            raise error(f"ORA-{20100 + answer}")
        self.lock_holder = connection


def _translate(sql):
    for pattern, replacement in (
        (r"\bUSER\b", "current_user()"),
        (r'(?i)(?<![\w\'])"?APP"?\.', ""),
        (r" FOR UPDATE( SKIP LOCKED)?", ""),
        (r"\(TRUNC\(.*?'SSSSSFF6'\)\)", "now()"),
        (r"OFFSET (\S+) ROWS\s+FETCH FIRST (\S+) ROWS ONLY", r"LIMIT \1, \2"),
        (r"FETCH FIRST (\S+) ROWS ONLY", r"LIMIT \1"),
        (r':"(\w+)"', r":\1"),
    ):
        sql = re.sub(pattern, replacement, sql)
    return sql
