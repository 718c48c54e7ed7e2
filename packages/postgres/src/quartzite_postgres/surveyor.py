"""What a strict comparison sees on PostgreSQL. survey.py has read it with the catalog."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from quartzite_core.dialect.renderer import Renderer
from quartzite_core.dialect.surveyor import (
    Pairs,
    Surveyor,
    relation,
    undeclared_settings,
    with_defaults,
)
from quartzite_core.model.findings import Subject
from quartzite_core.model.inventory import Counter, Inventory, Item
from quartzite_core.model.shapes import Catalog, SequenceOptions
from quartzite_postgres.renderer import renderer
from quartzite_postgres.survey import Survey

_RELATIONS = {
    "r": "table", "p": "table", "f": "foreign table", "v": "view", "m": "materialized view",
}  # fmt: skip
_ALTER = "ALTER TABLE {table} "
_COLUMN = _ALTER + "ALTER COLUMN {name} "
#: For each kind of row in inventory.sql: its subject, its title, its removal and its keyword.
_KINDS: dict[str, tuple[Subject, str, str, str | None]] = {
    "sequence": ("sequence", "Sequence {name}", "DROP SEQUENCE {schema}.{name}", None),
    "type": ("type", "Type {name}", "DROP TYPE {schema}.{name}", None),
    "function": (
        "function", "Function {name}({detail})", "DROP ROUTINE {schema}.{name}({detail})", None,
    ),
    "trigger": ("trigger", "Trigger {name} on {table}", "DROP TRIGGER {name} ON {table}", None),
    "rule": ("rule", "Rule {name} on {table}", "DROP RULE {name} ON {table}", None),
    "policy": ("policy", "Policy {name} on {table}", "DROP POLICY {name} ON {table}", None),
    "statistics": (
        "statistics", "The statistics object {name} on {table}",
        "DROP STATISTICS {detail}.{name}", None,
    ),
    "exclusion": (
        "constraint", "The exclusion constraint {name} on {table}",
        _ALTER + "DROP CONSTRAINT {name}", "exclude",
    ),
    "index comment": (
        "comment", "The comment on index {name}", "COMMENT ON INDEX {schema}.{name} IS NULL", None,
    ),
    "row security": (
        "row security", "Row-level security on {table}",
        _ALTER + "DISABLE ROW LEVEL SECURITY", "security",
    ),
    "forced row security": (
        "option", "Forced row-level security on {table}",
        _ALTER + "NO FORCE ROW LEVEL SECURITY", "force",
    ),
    "replica identity": (
        "option", "The replica identity of {table}", _ALTER + "REPLICA IDENTITY DEFAULT", "replica",
    ),
    "inherit": (
        "option", "The parent {detail} of {table}", _ALTER + "NO INHERIT {detail}", "inherit",
    ),
    "no inherit": ("option", "NO INHERIT on the check {name} of {table}", "", "inherit"),
    "cluster": (
        "option", "The clustering of {table} on {name}", _ALTER + "SET WITHOUT CLUSTER", "cluster",
    ),
    "statistics target": (
        "option", "The statistics target of {table}.{name}",
        _COLUMN + "SET STATISTICS -1", "statistics",
    ),
    "column options": ("option", "The option {detail} of {table}.{name}", "", "n_distinct"),
    "compression": (
        "option", "The compression of {table}.{name}",
        _COLUMN + "SET COMPRESSION DEFAULT", "compression",
    ),
    "key option": ("option", "The option {detail} of index {name} on {table}", "", None),
    "unlogged": (
        "option", "UNLOGGED on sequence {name}", "ALTER SEQUENCE {schema}.{name} SET LOGGED", None,
    ),
    "storage": ("option", "The storage mode of {table}.{name}", "", "storage"),
}  # fmt: skip


class PostgresSurveyor(Surveyor):
    tells_constraints_from_indexes = True

    def read(
        self,
        connection: sa.Connection,
        renderer: Renderer,
        catalogs: Sequence[Catalog],
        tables: Pairs,
        counters: Sequence[Counter],
    ) -> Inventory:
        schema = catalogs[0].schema
        assert schema is not None
        compared = {None, *(live.name for _, live in tables)}
        surveys: list[Survey] = [catalog.survey for catalog in catalogs]
        listed = {(*row,) for survey in surveys for row in survey.items}
        listed -= {
            ("column options", live.name, column.name, f"n_distinct={column.distinct_values}")
            for wanted, live in tables
            for column in wanted.columns
            if column.distinct_values
        }
        rows: list[Any] = sorted((row for row in listed if row[1] in compared), key=str)
        placed = (counter for survey in surveys for counter in survey.counters)
        return Inventory(
            [
                *(_item(schema, *row) for row in rows if row[0] != "implied"),
                *_settings(tables, surveys[0].tablespace, surveys[0].method),
            ],
            {(table, name) for kind, table, name, _ in rows if kind in ("implied", "exclusion")},
            sorted((c for c in placed if c.table in compared), key=lambda counter: counter[:3]),
        )

    def is_same_type(self, renderer: Renderer, live: str, wanted: str) -> bool:
        return _is_same_type(live, wanted)

    def complete(self, options: SequenceOptions) -> SequenceOptions:
        capacity = renderer.capacity(type_ := options.type or "BIGINT")
        if capacity.family != "integer":
            return options._replace(type=None)
        limit = 2 ** (int(capacity.size) - 1)
        return with_defaults(options._replace(type=type_), -limit, limit - 1, cache=1)


@lru_cache(maxsize=1024)
def _is_same_type(live: str, wanted: str) -> bool:
    # TEXT holds the same values as a VARCHAR without a length.
    has, needs = ((renderer.capacity(t), t.upper().startswith("TEXT")) for t in (live, wanted))
    return has == needs


def _item(schema: str, kind: str, table: str | None, name: str | None, detail: str | None) -> Item:
    if kind == "relation" and detail in _RELATIONS:
        return relation(_RELATIONS[detail], name or "")
    subject, title, sql, keyword = _KINDS["sequence" if kind == "relation" else kind]
    sql = sql.format(
        schema=renderer.quote(schema),
        table=renderer.qualify(schema, table or ""),
        name=renderer.quote(name or ""),
        detail=detail,
    )
    title = title.format(table=table, name=name, detail=detail)
    if subject == "option":
        word = (detail or "").partition("=")[0] if kind == "key option" else kind.replace(" ", "_")
        name = ".".join(filter(None, [name, word]))
    return Item(subject, table, name, title, sql or None, keyword)


def _settings(tables: Pairs, tablespace: str, method: str) -> Iterator[Item]:
    # The usual comparison reports an unlogged table.
    defaults = {"TABLESPACE": tablespace, "USING": method, "UNLOGGED": None}
    usual = set(defaults.items())
    for wanted, live in tables:
        partitioned = {"USING": None} if live.partitions is not None else {}
        if not usual.issuperset(live.settings):
            yield from undeclared_settings(live, wanted, live, defaults | partitioned)
        for index in live.indexes:
            if index.constraint or usual.issuperset(index.settings):
                continue
            if declared := renderer.by_name(wanted.indexes).get(index.name):
                yield from undeclared_settings(live, declared, index, defaults)
