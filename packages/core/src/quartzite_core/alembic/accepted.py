"""Keeps Alembic's own check from reporting, and autogenerate from undoing, an accepted finding."""

from collections.abc import Callable, Mapping
from typing import Any

from alembic.operations import ops

from quartzite_core.compare.plan import Plan
from quartzite_core.strict.names import Accepted, finding_id
from quartzite_core.util.caching import cached_query

#: One column of a table, or all its indexes, foreign keys or checks.
_Topic = tuple[str, str, str | None]

#: The subject of a finding about each kind of object that Alembic compares.
_SUBJECTS = {
    "table": "table",
    "column": "column",
    "index": "index",
    "unique_constraint": "index",
    "foreign_key_constraint": "foreign key",
    "check_constraint": "check",
}


class AcceptedFilters:
    """Wraps two options of `context.configure()`. `compare` makes the strict comparison."""

    def __init__(
        self,
        options: Mapping[str, Any],
        accepted: Accepted,
        default: str | None,
        compare: Callable[[], Plan],
    ) -> None:
        self._include_object: Callable[..., bool] = options["include_object"]
        self._process = options.get("process_revision_directives")
        self._accepted, self._default, self._compare = accepted, default, compare

    @cached_query
    def _settled(self) -> set[_Topic]:
        # Alembic may see one finding as two objects, or as one without a name. Where all that
        # differs is accepted, it has nothing to add.
        known, new = set(), set()
        for finding in self._compare().findings:
            topic = _topic(finding.subject, finding.table or "", finding.name)
            if finding.is_drift:
                new.add(topic)
            elif finding.id and self._accepted.matching(finding.id):
                known.add(topic)
        return known - new

    def include_object(
        self, item: Any, name: str | None, type_: str, reflected: bool, other: Any
    ) -> bool:
        state = "changed" if other is not None else "extra" if reflected else "missing"
        if type_ in _SUBJECTS and (type_, state) != ("table", "changed"):
            subject, table = _SUBJECTS[type_], item if type_ == "table" else item.table
            schema = None if table.schema == self._default else table.schema
            if self._accepted.matching(finding_id(state, subject, schema, table.name, name)):
                return False
            if type_ != "table" and _topic(subject, table.name, name) in self._settled:
                return False
        return self._include_object(item, name, type_, reflected, other)

    def process_revision_directives(
        self, context: Any, revision: Any, scripts: list[ops.MigrationScript]
    ) -> None:
        """Alembic asks no filter about a table's comment, so its operations are taken out."""
        for script in scripts:
            # With several databases, the last of each list is for this one.
            for group in (*script.upgrade_ops_list[-1:], *script.downgrade_ops_list[-1:]):
                self._drop_comments(group)
        if self._process:
            self._process(context, revision, scripts)

    def _drop_comments(self, group: ops.OpContainer) -> None:
        for op in list(group.ops):
            if isinstance(op, ops.ModifyTableOps):
                self._drop_comments(op)
                if op.is_empty():
                    group.ops.remove(op)
            elif (
                isinstance(op, ops.CreateTableCommentOp | ops.DropTableCommentOp)
                and _topic("comment", op.table_name, op.table_name) in self._settled
            ):
                group.ops.remove(op)


def _topic(subject: str, table: str, name: str | None) -> _Topic:
    if subject in ("column", "comment", "enum"):
        return "column", table.lower(), (name or "").lower()
    return subject, table.lower(), None
