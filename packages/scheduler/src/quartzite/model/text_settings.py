"""A scheduler's settings as text, from the environment or a mapping."""

import json
import logging
import os
import re
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from quartzite.model.keys import MAX_LABEL, check_name, suggest
from quartzite.model.settings import History, LogLimits, SchedulerOptions, make_settings
from quartzite.rules import GroupLimit, Retry
from quartzite_core.errors import ConfigurationError
from quartzite_core.util.suggestions import did_you_mean

logger = logging.getLogger("quartzite")

_PREFIX = "quartzite_"
_ALIASES = {"scheduler": "name"}  # The command line reads QUARTZITE_SCHEDULER.
_TYPES: dict[str, Any] = {**SchedulerOptions.__annotations__, "node_id": str}
_FLAGS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


def lay_over(
    options: SchedulerOptions, node_id: str | None, settings: Mapping[str, Any]
) -> tuple[SchedulerOptions, str | None]:
    """Return the options and the node's id, with `settings` in place of what they name."""
    if not isinstance(settings, Mapping):
        raise ConfigurationError("settings= takes a dict, or os.environ.")
    merged, keys = {**options, "node_id": node_id}, dict[str, str]()
    for key, name, value in _entries(settings):
        if keys.setdefault(name, key) != key:
            raise ConfigurationError(f"{keys[name]} and {key} are the same setting. Keep one.")
        try:
            merged[name] = value = _read(value, _TYPES[name])
            if name == "node_id":
                check_name(value, "node id", MAX_LABEL)
            else:
                make_settings(cast(SchedulerOptions, {name: value}))
        except ConfigurationError as error:
            raise ConfigurationError(f"The setting {key} is wrong. {error}") from None
    node = cast(str | None, merged.pop("node_id"))
    return cast(SchedulerOptions, merged), node


def _entries(settings: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Where a mapping is shared, a key without our prefix may be somebody else's.

    Blank text counts as unset.
    """
    spelled = {key: _clean(str(key)).lower().replace("-", "_") for key in settings}
    is_shared = settings is os.environ or any(map(_shows_sharing, spelled, spelled.values()))
    for key, word in spelled.items():
        if is_shared and not word.startswith(_PREFIX):
            if str(key) in os.environ and os.environ[key] == settings[key]:
                continue
            if key not in _TYPES:
                if word in _TYPES:
                    logger.warning("%s is ignored. If it is ours, write QUARTZITE_%s.", key, key)
                continue
        name, value = word.removeprefix(_PREFIX), settings[key]
        name = _ALIASES.get(name, name)
        if name in _TYPES:
            if (value := _clean(value) if isinstance(value, str) else value) != "":
                yield key, name, value
        elif not is_shared:
            raise ConfigurationError(f"There is no setting {key!r}. {suggest(name, _TYPES)}")
        elif not name.startswith("schedule_") and (hint := did_you_mean(name, _TYPES)):
            # Not an error: QUARTZITE_URL and others that are no settings have the prefix too.
            logger.warning("%s is no setting, and is ignored.%s", key, hint)


def _shows_sharing(key: object, word: str) -> bool:
    """As a copy of the environment does, or Flask's configuration, even with nothing of ours."""
    is_foreign = str(key).isupper() and word not in (*_TYPES, *_ALIASES)
    return word.startswith(_PREFIX) or (is_foreign and not did_you_mean(word, _TYPES))


def _clean(text: str) -> str:
    """Docker's --env-file keeps quotes and a carriage return."""
    text = text.strip("\ufeff \t\r\n")
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].strip() if is_quoted else text


def _read(value: Any, annotation: Any) -> Any:
    """What is not text passes as it is, and so does text that the setting's own check refuses."""
    kinds = typing.get_args(annotation) or (annotation,)
    has_parts = History in kinds or LogLimits in kinds or typing.get_origin(annotation) is Mapping
    if isinstance(value, str):
        value = value.strip()
        word = value.lower()
        if bool in kinds and word in _FLAGS:
            return _FLAGS[word]
        if type(None) in kinds and word in ("none", "null", "off"):
            if Iterable[str] in kinds:
                raise ConfigurationError(
                    f"{value!r} could mean all or nothing. List the names, or leave it out."
                )
            return None
        if int in kinds and re.fullmatch(r"[+-]?\d{1,18}", value):
            return int(value)
        if Retry in kinds:
            return _retry(value)
        if has_parts:
            value = _json(value, "true, false or " * (bool in kinds) + 'JSON, such as {"name": 1}')
        elif value.startswith("[") and Iterable[str] in kinds:
            value = _json(value, 'names with commas between them, or JSON, such as ["a", "b"]')
    if not has_parts or not isinstance(value, Mapping):
        return value
    if History in kinds or LogLimits in kinds:
        return _build(History if History in kinds else LogLimits, value)
    return {
        group: _build(GroupLimit, limit) if isinstance(limit, Mapping) else _read(limit, int)
        for group, limit in value.items()
    }


def _retry(text: str) -> Retry:
    if (policy := Retry.decode(text)) is None:
        raise ConfigurationError(
            f"{text[:60]!r} is not a retry policy. Write one such as fixed;3;00:05:00, "
            "exp;5;00:00:30;2, list;00:00:10;00:10:00 or none."
        )
    return policy


def _json(text: str, forms: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ConfigurationError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"It takes {forms}, with double quotes ({error}).") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would silently keep the last."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ConfigurationError(f"It gives {name!r} more than once. Keep one.")
    return dict(pairs)


def _build(kind: type, fields: Mapping[str, Any]) -> Any:
    hints = typing.get_type_hints(kind.__init__)  # type: ignore[misc]
    del hints["return"]
    values = {}
    for name, value in fields.items():
        if name not in hints:
            raise ConfigurationError(f"It has no part {name!r}. {suggest(str(name), hints)}")
        is_mapping = any(
            typing.get_origin(each) is Mapping for each in typing.get_args(hints[name])
        )
        if is_mapping and not isinstance(value, Mapping | None):
            raise ConfigurationError(f"Its {name} takes an object, not {value!r}.")
        values[name] = _read(value, hints[name])
        if hints[name] is bool and not isinstance(values[name], bool):
            raise ConfigurationError(f"Its {name} takes true or false, not {value!r}.")
    return kind(**values)
