"""Quartz.NET's tables and our additions as a managed schema, under one schema and prefix."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache

import sqlalchemy as sa

from quartzite.schema.build import build_metadata
from quartzite.schema.notation import Migration, Source, version_key
from quartzite.schema.recognition import foreign_install, loose_names
from quartzite.schema.source import SOURCE
from quartzite.schema.tables import Tables
from quartzite_core import EMPTY, ConfigurationError, Dialect, ManagedSchema, dialect_of
from quartzite_core.compare.describe import describe
from quartzite_core.managed import changes_between
from quartzite_core.model.changes import Change
from quartzite_core.model.shapes import Catalog, Model
from quartzite_core.scripts import write_script

DEFAULT_PREFIX = "qrtz_"
VERSIONS = tuple(SOURCE.versions)
#: The last Quartz.NET release known to have the newest schema.
_NEWEST_RELEASE = "4.8"


class QuartzSchema(ManagedSchema):
    """The scheduler's tables. As in Quartz.NET, a prefix may name the schema: "jobs.qrtz_".

    With `quartz_only`, our additions are neither made nor checked. Those that exist stay.
    """

    may_gain_keys = False

    def __init__(
        self, *, schema: str | None = None, prefix: str = DEFAULT_PREFIX, quartz_only: bool = False
    ) -> None:
        self.schema, self.prefix = _placement(schema, prefix)
        self.quartz_only = quartz_only
        self._newest = (SOURCE.quartz_migrations if quartz_only else SOURCE.migrations)[-1]

    @cached_property
    def metadata(self) -> sa.MetaData:  # type: ignore[override]
        """The tables in a dialect-neutral form, such as for a foreign key to refer to."""
        return build_metadata(None, self.schema, self.prefix, self._newest)

    def tables(self, dialect: Dialect, absent: Collection[tuple[str, str]] = ()) -> Tables:
        metadata = build_metadata(dialect, self.schema, self.prefix, absent=absent)
        return Tables.of(metadata, self.prefix)

    def model(self, dialect: Dialect) -> Model:
        if dialect.renderer.follows_server:  # Our types are the same on every server.
            dialect = dialect_of(dialect.name)
        return _model(dialect, self.schema, self.prefix, self._newest)

    def table_names(self, dialect: Dialect) -> list[str]:
        whole = _model(dialect, self.schema, self.prefix, SOURCE.migrations[-1])
        return [table.name for table in whole.tables]

    def model_at(self, dialect: Dialect, version: str) -> Model:
        return _model(dialect, self.schema, self.prefix, SOURCE.last_of(_release(version)))

    def changes_since(self, dialect: Dialect, version: str | None) -> list[Change]:
        """`version` may end in the number of the last addition that is there, as in "4.7+2"."""
        if not isinstance(version, str) or "+" not in version:
            return super().changes_since(dialect, version)
        release, _, number = version.partition("+")
        additions = {migration.version: migration for migration in SOURCE.additions}
        if number.strip() not in additions:
            raise ConfigurationError(
                f"Unknown version {version!r}. After the plus comes the number of one of our "
                f'additions, up to {SOURCE.additions[-1].version}. "quartzite db list" shows it.'
            )
        theirs = QuartzSchema(schema=self.schema, prefix=self.prefix, quartz_only=True)
        present = _model(dialect, self.schema, self.prefix, additions[number.strip()])
        ours = [] if self.quartz_only else changes_between(present, self.model(dialect), dialect)
        return [*theirs.changes_since(dialect, release), *ours]

    def for_data_roles(self, dialect: Dialect, schema: str | None) -> list[str]:
        """Give adopted tables the planner's hints that new ones have.

        An owner's store mends bad statistics by itself: see the store's `key_checks`.
        """
        renderer, statements = dialect.renderer, list[str]()
        for table in self.model(dialect).tables:
            if hints := renderer.planner_hints(replace(table, schema=schema)):
                statements += [*hints, f"ANALYZE {renderer.qualify(schema, table.name)}"]
        return statements

    def refusal(self, dialect: Dialect, catalog: Catalog) -> str | None:
        return foreign_install(catalog, self.prefix, dialect) or loose_names(catalog)

    def __repr__(self) -> str:
        only = ", quartz_only=True" if self.quartz_only else ""
        return f"QuartzSchema(schema={self.schema!r}, prefix={self.prefix!r}{only})"


def script(
    dialect: Dialect | str,
    *,
    since: str | None = None,
    schema: str | None = None,
    prefix: str = DEFAULT_PREFIX,
    variant: str | None = None,
    quartz_only: bool = False,
) -> str:
    """Return SQL for the database's own client: a fresh install, or an upgrade from a release."""
    found = dialect_of(dialect)
    quartz = QuartzSchema(schema=schema, prefix=prefix, quartz_only=quartz_only)
    changes = quartz.changes_since(found, since or EMPTY)
    if variant is not None:
        known = variants(found, quartz.prefix)
        if (name := re.sub(r"[\s_]+", "-", variant.strip().lower())) not in known:
            choice = f"Choose from: {', '.join(known)}." if known else "Leave the variant out."
            raise ConfigurationError(f"{found.title} has no script variant {variant!r}. {choice}")
        found = known[name]
    start = "an empty database" if (since or EMPTY).strip().lower() == EMPTY else since
    heading = f"Quartz.NET's tables for {found.title}, from {start} to schema {VERSIONS[-1]}"
    heading += "." if quartz_only else ", with Quartzite's additions."
    return write_script(found, heading, changes)


def variants(dialect: Dialect, prefix: str, source: Source = SOURCE) -> Mapping[str, Dialect]:
    """Return the dialect's alternative install scripts, as dialects by name."""
    contended = [prefix + table.name for table in source.tables if table.contended]
    return {
        name: replace(dialect, title=f"{dialect.title} ({words})", renderer=renderer)
        for name, (words, renderer) in dialect.variants(contended).items()
    }


@lru_cache(maxsize=256)
def _model(dialect: Dialect, schema: str | None, prefix: str, upto: Migration) -> Model:
    if schema and not dialect.renderer.has_schemas:
        raise ConfigurationError(f"{dialect.title} has no schemas. Use a prefix instead.")
    return describe(build_metadata(dialect, schema, prefix, upto), dialect.renderer, exact=True)


def _placement(schema: str | None, prefix: str) -> tuple[str | None, str]:
    if not isinstance(prefix, str) or not isinstance(schema, str | None):
        raise ConfigurationError('The schema and the prefix must be text, such as prefix="qrtz_".')
    schema = (schema or "").strip() or None
    # Quartz.NET writes the prefix into its SQL unquoted, so letter case does not count there.
    parts = re.fullmatch(r"(?:([a-z_]\w*)\.)?([a-z_]\w*|)", prefix.strip().lower(), re.ASCII)
    if parts is None:
        raise ConfigurationError(
            f"The prefix {prefix!r} is not valid. Use letters, digits and underscores, with no "
            'digit first, such as "qrtz_".'
        )
    if parts[1] and schema and parts[1] != schema.lower():
        raise ConfigurationError(
            f"The prefix {prefix!r} names another schema than {schema!r}. Name it in one place."
        )
    return schema or parts[1], parts[2]


def _release(version: str) -> str:
    """Read a release as people write it: "3.8.1" and "v3.8" both mean 3.8."""
    parts = re.fullmatch(r"v?(\d{1,4})(?:\.(\d{1,4})(?:\.\d+)*)?", version.strip().lower())
    release = f"{parts[1]}.{parts[2] or 0}" if parts else "0"
    if not version_key(VERSIONS[0]) <= version_key(release) <= version_key(_NEWEST_RELEASE):
        raise ConfigurationError(
            f"Unknown Quartz.NET version {version!r}. Name a release from {VERSIONS[0]} to "
            f'{_NEWEST_RELEASE}, or "{EMPTY}". The schema changed in {", ".join(VERSIONS[1:])}.'
        )
    return release
