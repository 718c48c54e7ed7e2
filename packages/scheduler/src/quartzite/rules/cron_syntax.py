"""Parses cron expressions. Unix cron, macros and H are rewritten into Quartz's grammar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from struct import iter_unpack

from quartzite.rules.errors import ScheduleError, shown
from quartzite.rules.text import listed, tidy
from quartzite.rules.times import WEEKDAYS
from quartzite_core.util.suggestions import did_you_mean

MAX_LENGTH = 1000

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAY_NAMES = tuple(name.title() for name in (WEEKDAYS[-1], *WEEKDAYS[:-1]))
"""The names are in cron's order, with Sunday first."""

_MACROS = {
    "@YEARLY": "0 0 0 1 1 ?",
    "@ANNUALLY": "0 0 0 1 1 ?",
    "@MONTHLY": "0 0 0 1 * ?",
    "@WEEKLY": "0 0 0 ? * SUN",
    "@DAILY": "0 0 0 * * ?",
    "@MIDNIGHT": "0 0 0 * * ?",
    "@HOURLY": "0 0 * * * ?",
}
_FULL_NAME = re.compile("|".join(name.upper() for name in MONTH_NAMES + WEEKDAY_NAMES))
_RANGE = re.compile(r"(?:\*|(?=/)|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)
_HASH = re.compile(r"H(?:\((\w+)-(\w+)\))?(?:/(\d+))?", re.ASCII)
_SPECIAL_DAY = re.compile(r"(\d+)W|L(?:-(\d+))?(W)?|LW-(\d+)", re.ASCII)
_SPECIAL_WEEKDAY = re.compile(r"(\d+|[A-Z]{3})(?:L|#(\d+))", re.ASCII)


class _FieldError(Exception):
    """A problem in an expression. `parse_cron` adds the expression itself to the message."""


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    extras: str = ""

    def error(self, problem: str) -> _FieldError:
        return _FieldError(f"in the {self.name} field, {problem}")

    def value(self, word: str) -> int:
        if word in self.names:
            return self.low + self.names.index(word)
        if word.isdigit() and self.low <= int(word) <= self.high:
            return int(word)
        raise self.unexpected(word)

    def unexpected(self, word: str) -> _FieldError:
        names = f" or {self.names[0]}-{self.names[-1]}" if self.names else ""
        return self.error(
            f"{shown(word)} is not valid. Use {self.low}-{self.high}{names}, "
            f"with *, lists (a,b), ranges (a-b) or steps (a/n){self.extras}"
        )

    def step(self, word: str | None) -> int:
        if word is not None and not 1 <= int(word) <= self.high:
            raise self.error(
                f"the step must be from 1 to {self.high}, not {word}. "
                "For a longer period, use an interval (every=) instead of cron"
            )
        return int(word or 1)

    def expand(self, item: str) -> Iterator[int]:
        match = _RANGE.fullmatch(item)
        if match is None:
            raise self.unexpected(item)
        first, last, step = match.groups()
        low = self.value(first) if first else self.low
        high = self.value(last) if last else self.high if step or not first else low
        width = self.high - self.low + 1
        if high < low and self is _YEAR:
            raise self.error(f"the range {item} runs backwards. Put the earlier year first")
        if self is _UNIX_WEEKDAY:
            width = 7  # Both 0 and 7 mean Sunday.
        for number in range(low, high + 1 + (width if high < low else 0), self.step(step)):
            yield self.low + (number - self.low) % width

    def values(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({value for item in text.split(",") for value in self.expand(item)}))


SHORT_WEEKDAYS = tuple(name[:3].upper() for name in WEEKDAY_NAMES)
_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day-of-month", 1, 31, extras=", or ?, L, L-n, nW, LW, L-nW or LW-n")
_MONTH = _Field("month", 1, 12, tuple(name[:3].upper() for name in MONTH_NAMES))
_WEEKDAY = _Field(
    "day-of-week",
    1,
    7,
    SHORT_WEEKDAYS,
    ", or one of ?, L, nL and n#k alone. With six or seven fields, Sunday is 1",
)
_UNIX_WEEKDAY = _Field("day-of-week", 0, 7, SHORT_WEEKDAYS, ", or one of nL and n#k alone")
_YEAR = _Field("year", 1970, 2099)


@dataclass(frozen=True)
class SpecialDay:
    """A day of the month that depends on the month: L, L-n, nW, LW, L-nW or LW-n."""

    day: int | None = None
    """The day of the month, or None for the last day."""
    before: int = 0
    nearest_weekday: bool = False
    then_before: int = 0


@dataclass(frozen=True)
class CronFields:
    """A parsed expression. None in a field means that it restricts nothing."""

    text: str
    """The expression in Quartz's form, which is how it is stored."""
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...] | None
    special_days: tuple[SpecialDay, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...] | None
    """Sunday is 1."""
    week: int | None
    """Which occurrence of the weekday in the month matches: 1 to 5, or -1 for the last."""
    years: tuple[int, ...] | None
    interval_like: bool
    hashed: bool
    unix: bool

    @property
    def meaning(self) -> str:
        """The text without a year field that restricts nothing."""
        return " ".join(self.text.split()[: 7 if self.years else 6])


def hash_seed(name: str, group: str) -> int:
    """Return the seed for a trigger's H values: the FNV-1a hash of its key, as in Quartz.NET."""
    group_units = len(group.encode("utf-16-le", "surrogatepass")) // 2
    key = f":{name}" if group == "DEFAULT" else f"{group_units}:{group}{name}"
    seed = 0x811C9DC5
    for (unit,) in iter_unpack("<H", key.encode("utf-16-le", "surrogatepass")):
        seed = (seed ^ unit) * 0x01000193 & 0xFFFFFFFF
    return seed & 0x7FFFFFFF


def _field_seed(seed: int, index: int) -> int:
    mixed = seed + index * 0x9E3779B9 & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return (mixed ^ mixed >> 16) & 0x7FFFFFFF


def check_cron_text(text: str) -> None:
    if not isinstance(text, str):
        raise ScheduleError(
            f'A cron expression is text, such as "0 3 * * *", not {shown(text)}. A job takes a '
            "schedule, or a list of them, in schedule=."
        )
    if len(text) > MAX_LENGTH:
        raise ScheduleError(
            f"A cron expression has at most {MAX_LENGTH:,} characters; this one has "
            f"{len(text):,}. Use ranges and steps in place of long lists."
        )


def parse_cron(text: str, seed: int | None = None) -> CronFields:
    """Parse Unix or Quartz cron. Without a seed, each H stands for its lowest value."""
    try:
        return _parse(text, seed)
    except _FieldError as problem:
        message = f"Bad cron expression {shown(text)}: {problem}"
        raise ScheduleError(message if message.endswith("?") else f"{message}.") from None


@lru_cache(maxsize=4096)
def _parse(text: str, seed: int | None) -> CronFields:
    text = _FULL_NAME.sub(lambda name: name[0][:3], re.sub(" ?, ?", ",", tidy(text).upper()))
    if text.startswith("@"):
        text = _macro(text)
    words = text.split()
    if len(words) not in (5, 6, 7):
        raise _FieldError(
            f"it has {len(words)} fields. Give five (minute hour day-of-month month day-of-week), "
            "six (with the second first) or seven (with the year last)"
        )
    unix = len(words) == 5
    if unix:
        words.insert(0, "0")
    fields = (_SECOND, _MINUTE, _HOUR, _DAY, _MONTH, _UNIX_WEEKDAY if unix else _WEEKDAY)
    hashed = False
    for index, field in enumerate(fields):
        number = 0 if seed is None else _field_seed(seed, index)
        items = words[index].split(",")
        resolved = [_resolve_hash(item, field, number) for item in items]
        hashed |= resolved != items
        words[index] = ",".join(resolved)
    if unix:
        words = _from_unix(words)
    second, minute, hour, day, month, weekday, year = (*words, "*")[:7]
    seconds, minutes, hours = _SECOND.values(second), _MINUTE.values(minute), _HOUR.values(hour)
    days, special_days = _days(day)
    months = _MONTH.values(month)
    weekdays, week = _weekdays(weekday)
    return CronFields(
        text=" ".join(words),
        seconds=seconds,
        minutes=minutes,
        hours=hours,
        days=days,
        special_days=special_days,
        months=months,
        weekdays=weekdays,
        week=week,
        years=None if year == "*" else _YEAR.values(year),
        interval_like=any(mark in second + minute + hour for mark in "*/-"),
        hashed=hashed,
        unix=unix,
    )


def _macro(text: str) -> str:
    if text == "@REBOOT":
        raise _FieldError(
            "@reboot names no time. The job's code can ask to run when a worker starts "
            "(run_at_start=True)"
        )
    if text not in _MACROS:
        macros = [macro.lower() for macro in _MACROS]
        raise _FieldError(
            f"the macros are {listed(macros)}.{did_you_mean(text, macros, strict=True)}".rstrip(".")
        )
    return _MACROS[text]


def _resolve_hash(item: str, field: _Field, number: int) -> str:
    match = _HASH.fullmatch(item)
    if match is None:
        return item
    first, last, step = match.groups()
    low = field.value(first) if first else field.low
    high = field.value(last) if last else 6 if field is _UNIX_WEEKDAY else field.high
    if high < low:
        raise field.error(f"the range of {item} runs backwards. Put the lower value first")
    if step is None:
        return str(low + number % (high - low + 1))
    value = low + number % min(field.step(step), high - low + 1)
    whole_field = (low, high) == (field.low, field.high)
    return f"{value}/{step}" if whole_field else f"{value}-{high}/{step}"


def _from_unix(words: list[str]) -> list[str]:
    second, minute, hour, day, month, weekday = words
    # Crontabs often say "*/60" for hourly and "*/24" for daily.
    minute = "0" if minute in ("*/60", "0/60") else minute
    hour = "0" if hour in ("*/24", "0/24") else hour
    day, weekday = ("*" if word in ("?", "*/1") else word for word in (day, weekday))
    if weekday == "*":
        return [second, minute, hour, day, month, "?"]
    if day == "*":
        day = "?"
    elif day.startswith("*") or weekday.startswith("*"):
        field, spelled = (_DAY, "1-31") if day.startswith("*") else (_UNIX_WEEKDAY, "0-6")
        raise field.error(
            "a step from * is ambiguous beside the other day field: some crons fire when both "
            f"match, and others when either does. For either, write {spelled} in place of *. For "
            'both, use "MON#1" or a Recurrence'
        )
    return [second, minute, hour, day, month, _named_weekdays(weekday)]


def named_weekdays(text: str) -> str | None:
    """Return a Unix day-of-week field with names for its numbers, or None if it is not valid."""
    try:
        return _named_weekdays(text)
    except _FieldError:
        return None


def _named_weekdays(text: str) -> str:
    """Rewrite Unix weekday numbers as names, because Quartz numbers the days differently."""
    if text == "L":
        return "SAT"
    if match := _SPECIAL_WEEKDAY.fullmatch(text):
        return SHORT_WEEKDAYS[_UNIX_WEEKDAY.value(match[1]) % 7] + text[match.end(1) :]
    days = _UNIX_WEEKDAY.values(text)
    names = [SHORT_WEEKDAYS[day] for day in days]
    unbroken = len(days) > 2 and days[-1] - days[0] == len(days) - 1
    return f"{names[0]}-{names[-1]}" if unbroken else ",".join(names)


def _days(text: str) -> tuple[tuple[int, ...] | None, tuple[SpecialDay, ...]]:
    if text in ("*", "?"):
        return None, ()
    plain: set[int] = set()
    special = []
    for item in text.split(","):
        match = _SPECIAL_DAY.fullmatch(item)
        if match is None:
            plain.update(_DAY.expand(item))
            continue
        day, before, nearest, then_before = match.groups()
        if int(before or then_before or 0) > 30:
            raise _DAY.error(f"{item} goes back too far. The offset is at most 30")
        special.append(
            SpecialDay(
                day=_DAY.value(day) if day else None,
                before=int(before or 0),
                nearest_weekday=bool(day or nearest or then_before),
                then_before=int(then_before or 0),
            )
        )
    return tuple(sorted(plain)), tuple(special)


def _weekdays(text: str) -> tuple[tuple[int, ...] | None, int | None]:
    if text in ("*", "?"):
        return None, None
    if text == "L":
        return (7,), None
    match = _SPECIAL_WEEKDAY.fullmatch(text)
    if match is None:
        return _WEEKDAY.values(text), None
    if match[2] and not 1 <= int(match[2]) <= 5:
        raise _WEEKDAY.error(f"the number after # must be from 1 to 5, not {match[2]}")
    return (_WEEKDAY.value(match[1]),), int(match[2] or -1)
