"""Parses and describes RFC 5545 recurrence rules, with stricter checks than dateutil's."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from quartzite.rules.cron_syntax import MONTH_NAMES
from quartzite.rules.cron_words import runs
from quartzite.rules.errors import INT32_MAX, ScheduleError, shown
from quartzite.rules.text import counted, listed, ordinal, tidy
from quartzite.rules.times import WEEKDAYS
from quartzite_core.util.suggestions import did_you_mean

MAX_LENGTH = 512

_UNITS = {
    "SECONDLY": "second",
    "MINUTELY": "minute",
    "HOURLY": "hour",
    "DAILY": "day",
    "WEEKLY": "week",
    "MONTHLY": "month",
    "YEARLY": "year",
}
# These are each part's lowest and highest values. A negative value counts from the end, and a part
# that allows those does not allow 0.
_NUMBERS = {
    "INTERVAL": (1, INT32_MAX),
    "COUNT": (1, INT32_MAX),
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYMONTH": (1, 12),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "UNTIL", "BYDAY", "WKST", *_NUMBERS)
_DAY_CODES = tuple(name[:2].upper() for name in WEEKDAYS)
_BYDAY = re.compile(rf"([+-]?[0-9]+)?({'|'.join(_DAY_CODES)})")


@dataclass(frozen=True)
class Rule:
    text: str
    unit: str
    interval: int
    count: int | None
    until: datetime | None
    """This is aware if the rule gave it in UTC, and otherwise a wall time."""
    week_start: int
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    weekdays: tuple[tuple[int, int], ...]
    """Each pair is a weekday (Monday is 0) and its occurrence in the month or year (0 for all)."""
    month_days: tuple[int, ...]
    year_days: tuple[int, ...]
    weeks: tuple[int, ...]
    months: tuple[int, ...]
    positions: tuple[int, ...]


def parse_rule(text: str) -> Rule:
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise ScheduleError(
            f"A recurrence rule is text of at most {MAX_LENGTH} characters, such as "
            f'"FREQ=MONTHLY;BYDAY=2MO", not {shown(text)}.'
        )
    try:
        return _parse(text)
    except ValueError as problem:
        raise ScheduleError(f"Bad recurrence rule {shown(text)}: {problem}") from None


@lru_cache(maxsize=1024)
def _parse(text: str) -> Rule:
    text = tidy(text).upper().replace(" ", "").removeprefix("RRULE:")
    if re.search("DTSTART|EXDATE|RDATE|EXRULE", text):
        raise ValueError(
            "give the RRULE alone. The trigger's start is its DTSTART, and a calendar "
            "excludes dates."
        )
    if "*" in text or text.startswith("@"):
        raise ValueError("it looks like a cron expression. Use a cron schedule (in Python, Cron).")
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            hint = did_you_mean(name, _PARTS, strict=True) or f" The parts are {listed(_PARTS)}."
            raise ValueError(f"{shown(name)} is not a part of a rule.{hint}")
        if name in parts:
            raise ValueError(f"{name} appears twice. Give it once, with commas between values.")
        parts[name] = value
    if parts.get("FREQ") not in _UNITS:
        raise ValueError(f"it needs a FREQ of {listed(_UNITS, 'or')}.")
    if "COUNT" in parts and "UNTIL" in parts:
        raise ValueError("it has both COUNT and UNTIL. Keep one, or give the trigger an end.")
    if parts.get("WKST", "MO") not in _DAY_CODES:
        raise ValueError(f"WKST is {listed(_DAY_CODES, 'or')}.")
    numbers = {name: _numbers(name, parts.get(name)) for name in _NUMBERS}
    return Rule(
        text=";".join(f"{name}={value}" for name, value in parts.items()),
        unit=_UNITS[parts["FREQ"]],
        interval=max(numbers["INTERVAL"], default=1),
        count=max(numbers["COUNT"], default=None),
        until=_until(parts["UNTIL"]) if "UNTIL" in parts else None,
        week_start=_DAY_CODES.index(parts.get("WKST", "MO")),
        seconds=numbers["BYSECOND"],
        minutes=numbers["BYMINUTE"],
        hours=numbers["BYHOUR"],
        weekdays=_weekdays(parts) if "BYDAY" in parts else (),
        month_days=numbers["BYMONTHDAY"],
        year_days=numbers["BYYEARDAY"],
        weeks=numbers["BYWEEKNO"],
        months=numbers["BYMONTH"],
        positions=numbers["BYSETPOS"],
    )


def _numbers(name: str, text: str | None) -> tuple[int, ...]:
    if text is None:
        return ()
    low, high = _NUMBERS[name]
    words = text.split(",") if name.startswith("BY") else [text]
    for word in words:
        valid = re.fullmatch("[+-]?[0-9]+", word) and low <= int(word) <= high
        if not valid or (low < 0 and int(word) == 0):
            span = f"1 to {high}, or -1 to {low}" if low < 0 else f"{low} to {high:,}"
            raise ValueError(f"{name} takes {span}, not {shown(word)}.")
    return tuple(sorted(set(map(int, words))))


def _weekdays(parts: dict[str, str]) -> tuple[tuple[int, int], ...]:
    most = {"MONTHLY": 5, "YEARLY": 5 if "BYMONTH" in parts else 53}.get(parts["FREQ"])
    days = set()
    for word in parts["BYDAY"].split(","):
        match = _BYDAY.fullmatch(word)
        if match is None:
            raise ValueError(f"BYDAY takes {listed(_DAY_CODES, 'or')}, not {shown(word)}.")
        if match[1] and most is None:
            raise ValueError(f"the number in BYDAY={word} needs FREQ=MONTHLY or FREQ=YEARLY.")
        if match[1] and not 1 <= abs(int(match[1])) <= (most or 0):
            raise ValueError(f"the number in BYDAY={word} must be 1 to {most}, or -1 to -{most}.")
        days.add((_DAY_CODES.index(match[2]), int(match[1] or 0)))
    return tuple(sorted(days))


def _until(text: str) -> datetime:
    problem = f"UNTIL takes 20301231, 20301231T180000 or 20301231T180000Z, not {shown(text)}."
    match = re.fullmatch("([0-9]{8})(T[0-9]{6}Z?)?", text)
    if match is None:
        raise ValueError(problem)
    try:
        until = datetime.fromisoformat(match[1] + (match[2] or "T235959"))
    except ValueError:
        raise ValueError(problem) from None
    return until.astimezone(UTC) if until.tzinfo else until


def describe_rule(rule: Rule) -> str:
    words = [f"every {rule.unit if rule.interval == 1 else counted(rule.interval, rule.unit)}"]
    if rule.months:
        words.append(f"in {runs(rule.months, lambda month: MONTH_NAMES[month - 1])}")
    if rule.weeks:
        words.append(f"in the {listed(map(_nth, rule.weeks))} week")
    for days, period in ((rule.year_days, "year"), (rule.month_days, "month")):
        if days:
            words.append(f"on the {listed(map(_nth, days))} day of the {period}")
    if rule.weekdays:
        names = ((f"the {_nth(n)} " if n else "") + WEEKDAYS[d].title() for d, n in rule.weekdays)
        words.append(f"on {listed(names)}")
    if len(rule.hours) == len(rule.minutes) == 1 and rule.seconds in ((), (0,)):
        words.append(f"at {rule.hours[0]:02}:{rule.minutes[0]:02}")
    else:
        levels = {"hour": rule.hours, "minute": rule.minutes, "second": rule.seconds}
        if times := [f"{unit} {runs(values)}" for unit, values in levels.items() if values]:
            words.append(f"at {', '.join(times)}")
    text = " ".join(words)
    if rule.positions:
        text += f", only the {listed(map(_nth, rule.positions))} in each {rule.unit}"
    if rule.count:
        text += f", {counted(rule.count, 'time')} in all"
    if rule.until:
        text += f", until {rule.until:%Y-%m-%d %H:%M:%S %Z}".rstrip()
    return text


def _nth(number: int) -> str:
    if number > 0:
        return ordinal(number)
    return "last" if number == -1 else f"{ordinal(-number)} last"
