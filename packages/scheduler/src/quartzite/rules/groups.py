"""Execution groups: their names, the templates that make names, and their limits."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from functools import lru_cache
from string import Formatter
from typing import Any, Literal

from quartzite.rules.errors import ScheduleError, shown, whole_number
from quartzite.rules.rates import parse_rate
from quartzite.rules.text import clip, tidy
from quartzite_core.util.suggestions import did_you_mean

MAX_GROUP_LENGTH = 200
_ANY_GROUP = "*"
_NO_GROUP = "_"
_FIELD = re.compile(r"\{\s*[^\W\d]\w*\s*\}")


def check_group(name: str) -> str:
    """Return an execution group's name without outer whitespace, or raise if it is not valid."""
    if not isinstance(name, str) or not name.strip():
        raise ScheduleError(
            f"An execution group needs a name, not {shown(name)}. For no group, give None."
        )
    name = name.strip()
    if name.lower() in (_ANY_GROUP, _NO_GROUP, "null"):
        raise ScheduleError(
            f"The execution group name {name!r} is reserved: in limits, '*' is any group, and "
            "'_' and 'null' are no group. Choose another."
        )
    if clip(name, MAX_GROUP_LENGTH) != name:
        raise ScheduleError(
            f"The execution group {shown(name)} cannot be stored. Give a name of at most "
            f"{MAX_GROUP_LENGTH} characters, without NUL or lone surrogates."
        )
    return name


@lru_cache(maxsize=1024)
def _pieces(template: str) -> tuple[tuple[str, str | None], ...]:
    problem = ScheduleError(
        f"Bad execution group template {shown(template)}. Only plain fields such as "
        "{tenant_id} are filled in; write {{ and }} for braces."
    )
    try:
        parsed = list(Formatter().parse(template))
    except ValueError:
        raise problem from None
    for _, name, spec, conversion in parsed:
        if name is not None and (not name or spec or conversion or any(c in name for c in ".[")):
            raise problem
    return tuple((literal, name and name.strip()) for literal, name, _, _ in parsed)


def group_fields(template: str) -> tuple[str, ...]:
    """Return a template's field names, so that they can be checked before any value is known."""
    check_group(template)
    return tuple(name for _, name in _pieces(template) if name is not None)


def fill_group(template: str, values: Mapping[str, Any]) -> str:
    """Fill a template such as "tenant:{tenant_id}", and return the execution group's name."""
    if not isinstance(template, str):
        return check_group(template)
    parts = []
    for literal, name in _pieces(template):
        parts.append(literal)
        if name is None:
            continue
        if name not in values:
            raise ScheduleError(
                f"The execution group {shown(template)} needs a value for {name!r}."
                f"{did_you_mean(name, map(str, values))} Pass one, or change the template."
            )
        value = values[name].value if isinstance(values[name], Enum) else values[name]
        if value is None or isinstance(value, Mapping | list | tuple | set):
            raise ScheduleError(
                f"The execution group {shown(template)} needs text or a number for {name!r}, "
                f"not {'None' if value is None else 'a ' + type(value).__name__}."
            )
        parts.append(str(value))
    return check_group("".join(parts))


def _is_rate(limit: object) -> bool:
    return isinstance(limit, str) and "/" in limit


@dataclass(frozen=True)
class GroupLimit:
    """How many firings of an execution group may run at once, on each node or in the cluster.

    A limit of 0 lets none run. `rate`, such as "10/s", bounds the starts in the whole cluster. With
    `ordered`, later jobs also wait for an earlier one's retries.
    """

    limit: int | None = None
    scope: Literal["node", "cluster"] = "node"
    _: KW_ONLY
    rate: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        if self.rate is not None:
            parse_rate(self.rate)
            vars(self).update(rate=tidy(self.rate))
        if _is_rate(self.limit):
            raise ScheduleError(f"For a rate, write GroupLimit(rate={shown(self.limit)}).")
        if self.limit is not None:
            whole_number(self.limit, "A group's limit", 0)
        elif self.rate is None and not self.ordered:
            raise ScheduleError(
                "A group limit needs a number, a rate or both, as in GroupLimit(2) or "
                'GroupLimit(rate="10/s").'
            )
        scope = str(self.scope).strip().lower()
        if scope not in ("node", "cluster"):
            raise ScheduleError(
                f"A group limit's scope is 'node' or 'cluster', not {shown(self.scope)}."
            )
        vars(self).update(scope="node" if self.limit is None else scope)
        if not isinstance(self.ordered, bool):
            raise ScheduleError(f"ordered= takes True or False, not {shown(self.ordered)}.")
        if self.ordered and (self.limit, self.scope) != (1, "cluster"):
            raise ScheduleError(
                "Jobs keep their order only if they run one at a time in the whole cluster. Write "
                'GroupLimit(1, "cluster", ordered=True).'
            )

    @property
    def is_shared(self) -> bool:
        """It counts what all the nodes do."""
        return self.scope == "cluster" or self.rate is not None

    def __str__(self) -> str:
        at_once = [] if self.limit is None else [f"{self.limit} per {self.scope}"]
        return ", ".join([*at_once, *filter(None, [self.rate]), *["in order"] * self.ordered])


@dataclass(frozen=True, init=False)
class GroupLimits:
    """A node's limits on execution groups.

    A key is an exact name, a prefix ("tenant:*"), "*" for any other execution group, or "_" for
    triggers that have none. Each execution group that a prefix or "*" matches is counted
    separately.
    """

    _limits: dict[str, GroupLimit] = field(hash=False)
    _prefixes: tuple[tuple[str, GroupLimit], ...] = field(repr=False)

    def __init__(
        self, limits: "Mapping[str, int | GroupLimit] | GroupLimits | None" = None
    ) -> None:
        limits = limits.as_dict() if isinstance(limits, GroupLimits) else limits
        if not isinstance(limits, Mapping | None):
            raise ScheduleError(
                f'Group limits are a mapping, such as {{"tenant:*": 2}}, not {shown(limits)}.'
            )
        checked: dict[str, GroupLimit] = {}
        for given, limit in (limits or {}).items():
            key = _limit_key(given)
            if key in checked:
                raise ScheduleError(f"The group {key!r} has two limits. Keep one.")
            if not isinstance(limit, GroupLimit):
                if _is_rate(limit):
                    raise ScheduleError(
                        f"For a rate, write {key!r}: GroupLimit(rate={limit!r}), or in JSON "
                        f'{{"rate": "{limit}"}}.'
                    )
                limit = GroupLimit(whole_number(limit, f"The limit of {key!r}", 0))
            checked[key] = limit
        keys = sorted((key for key in checked if key.endswith("*")), key=lambda k: (-len(k), k))
        vars(self).update(_limits=checked, _prefixes=tuple((k[:-1], checked[k]) for k in keys))

    def __bool__(self) -> bool:
        return bool(self._limits)

    def __repr__(self) -> str:
        return f"GroupLimits({self._limits!r})"

    def limit_for(self, group: str | None) -> GroupLimit | None:
        """Return the limit on an execution group, or None if it is unlimited."""
        exact = self._limits.get(group or _NO_GROUP)
        if exact is not None or not group:
            return exact
        return next((limit for prefix, limit in self._prefixes if group.startswith(prefix)), None)

    def as_dict(self) -> dict[str, GroupLimit]:
        return dict(self._limits)


def _limit_key(key: str) -> str:
    word = key.strip().lower() if isinstance(key, str) else key
    if word in (None, _NO_GROUP, "null"):
        return _NO_GROUP
    if word == _ANY_GROUP:
        return _ANY_GROUP
    name = check_group(key)
    if found := _FIELD.search(name):
        raise ScheduleError(
            f"The group limit {shown(name)} is a template, which would limit nothing. For each "
            f"group that it makes, write {shown(name[: found.start()] + '*')}."
        )
    if "*" in name[:-1]:
        raise ScheduleError(
            f'In the group limit {shown(name)}, * may only come last, as in "tenant:*".'
        )
    return name


def literal_group(group: str | None) -> str | None:
    """An execution group's name, as the template that stands for just that."""
    return group and group.replace("{", "{{").replace("}", "}}")
