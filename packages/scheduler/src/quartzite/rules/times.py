"""Parses and formats instants, durations, times of day and weekdays."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta
from fractions import Fraction
from typing import overload

from quartzite.rules.errors import ScheduleError, shown
from quartzite.rules.text import counted, tidy
from quartzite_core.util.suggestions import did_you_mean

MICROSECOND = timedelta(microseconds=1)
MILLISECOND = timedelta(milliseconds=1)
SECOND = timedelta(seconds=1)
DAY = timedelta(days=1)

SEARCH_YEARS = 100
"""How far ahead any search for a time looks."""
SEARCH_SPAN = timedelta(days=36_525)

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
"""The names are in the order of `date.weekday()`."""

_FIRST = datetime.min.replace(tzinfo=UTC)
_LAST = datetime.max.replace(tzinfo=UTC)
_LAST_TICK = (_LAST - _FIRST) // MICROSECOND * 10


def require_aware(moment: datetime, what: str) -> datetime:
    """Convert to UTC. A naive datetime is refused, because it names no definite instant."""
    if not isinstance(moment, datetime):
        raise ScheduleError(
            f"{what} must be a datetime with a time zone, such as "
            f"datetime(2030, 1, 1, tzinfo=UTC), not {shown(moment)}."
        )
    if moment.tzinfo is UTC:
        return moment
    if moment.utcoffset() is None:
        raise ScheduleError(
            f"{what} is a naive datetime ({moment.isoformat()}), which nodes in different time "
            "zones would read differently. Give it a zone: datetime.now(UTC), or "
            'moment.replace(tzinfo=ZoneInfo("Europe/Berlin")).'
        )
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ScheduleError(f"{what} must fall in the years 1 to 9999 in UTC.") from None


def to_ticks(moment: datetime) -> int:
    """Convert to .NET ticks, as rows store time: units of 100 ns since the year 1, in UTC."""
    since = require_aware(moment, "A stored time") - _FIRST
    return (since.days * 86_400 + since.seconds) * 10_000_000 + since.microseconds * 10


@overload
def from_ticks(ticks: None) -> None: ...
@overload
def from_ticks(ticks: int | None) -> datetime | None: ...
def from_ticks(ticks: int | None) -> datetime | None:
    """Convert from .NET ticks. NULL, zero or less gives None, and too large a value is clamped."""
    if ticks is None or ticks <= 0:
        return None
    if ticks > _LAST_TICK:
        return _LAST
    return _FIRST + timedelta(0, 0, int(ticks) // 10)


_UNIT_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms msec msecs millisecond milliseconds": Fraction(1, 1000),
        "s sec secs second seconds": Fraction(1),
        "m min mins minute minutes": Fraction(60),
        "h hr hrs hour hours": Fraction(3600),
        "d day days": Fraction(86_400),
        "w wk wks week weeks": Fraction(604_800),
    }.items()
    for name in names.split()
}
_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PLAIN = re.compile(_NUMBER)
_TERM = re.compile(rf"{_NUMBER} ?([a-z]+),? ?(?:and )?")
_ISO = re.compile(
    rf"p(?=.)(?:{_NUMBER}w)?(?:{_NUMBER}d)?"
    rf"(?:t(?=.)(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?"
)
# This matches .NET's "1.02:03:04" and Python's "1 day, 2:03:04".
_CLOCK = re.compile(r"(?:([0-9]+)(?:\.| days?, ))?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_MAX_DURATION_TEXT = 100
# Elsewhere a capital M is a month, and MS a month's start. After hours, or just before
# seconds, it is a minute.
_MONTH_OR_MINUTE = re.compile(r"(?![pP])(?:(?![0-9] ?[hH]).)*[0-9] ?MS?(?![A-Za-z]| ?[0-9]+ ?[sS])")
# This matches AWS's "rate(5 minutes)" and Go's "@every 5m".
_WRAPPED_INTERVAL = re.compile(r"(?i)rate ?\((.*)\)|@?every (.*)")


def parse_duration(value: timedelta | int | float | str, what: str) -> timedelta:
    """Read a timedelta, a number of seconds, or text: "90", "1h 30m", "PT5M", "00:05:00"."""
    duration = None
    try:
        if isinstance(value, timedelta):
            duration = value
        elif isinstance(value, str):
            seconds = _seconds_in(tidy(value).lower())
            if seconds is not None and _MONTH_OR_MINUTE.match(tidy(value)):
                raise ScheduleError(
                    f"{what} has an ambiguous unit: the M in {shown(value)} may mean months. Write "
                    '"min" for minutes or "ms" for milliseconds; for months, use a recurrence rule '
                    "(in Python, also CalendarInterval)."
                )
            duration = None if seconds is None else MICROSECOND * round(seconds * 1_000_000)
        elif isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
            duration = timedelta(seconds=value)
    except OverflowError:
        raise ScheduleError(f"{what} is too long: {shown(value)}. Give a shorter one.") from None
    if duration is None or duration < timedelta(0):
        raise ScheduleError(
            f"{what} must be a duration of zero or more, not {shown(value)}. Give a number of "
            'seconds, or text such as "90s", "1h 30m", "PT5M" or "00:05:00" (in Python, or a '
            "timedelta)."
            + (_duration_hint(tidy(value[:_MAX_DURATION_TEXT])) if isinstance(value, str) else "")
        )
    return duration


def parse_interval(value: timedelta | float | str) -> timedelta:
    """Read a duration, also as other schedulers wrap an interval."""
    if isinstance(value, str) and (match := _WRAPPED_INTERVAL.fullmatch(tidy(value))):
        value = match[1] or match[2] or value
    return parse_duration(value, "The interval")


def _duration_hint(text: str) -> str:
    if "*" in text or re.fullmatch(r"@\w+", text):
        return " This looks like a cron expression: use a cron schedule (in Python, cron= or Cron)."
    if re.search(r"(?i)mo|y(?:ea)?r|quarter|[0-9] ?y|^p\d+m", text):
        return (
            " Months and years differ in length: use a recurrence rule "
            "(in Python, also CalendarInterval)."
        )
    return ""


def unit_named(word: str) -> str | None:
    """Return the full name of the unit of a duration that this word abbreviates, if any."""
    names = ("second", "minute", "hour", "day", "week")
    return next((name for name in names if _UNIT_SECONDS[name] == _UNIT_SECONDS.get(word)), None)


def _seconds_in(text: str) -> Fraction | None:
    if not 0 < len(text) <= _MAX_DURATION_TEXT:
        return None
    if _PLAIN.fullmatch(text):
        return Fraction(text)
    if match := _ISO.fullmatch(text):
        terms = list(zip(match.groups("0"), "wdhms", strict=True))
    elif match := _CLOCK.fullmatch(text):
        terms = list(zip(match.groups("0"), "dhms", strict=True))
    elif _TERM.sub("", text):
        return None
    else:
        terms = _TERM.findall(text)
    if any(unit not in _UNIT_SECONDS for _, unit in terms):
        return None
    return sum((Fraction(number) * _UNIT_SECONDS[unit] for number, unit in terms), Fraction())


def timespan_text(duration: timedelta) -> str:
    """Format a duration as .NET does: [d.]hh:mm:ss[.fffffff]."""
    minutes, seconds = divmod(duration.seconds, 60)
    days = f"{duration.days}." if duration.days else ""
    fraction = f".{duration.microseconds:06}0" if duration.microseconds else ""
    return f"{days}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{fraction}"


def describe_duration(duration: timedelta) -> str:
    """Put a duration into words, such as '1 hour 30 minutes'."""
    amounts = {
        "day": duration.days,
        "hour": duration.seconds // 3600,
        "minute": duration.seconds // 60 % 60,
        "second": duration.seconds % 60,
        "millisecond": duration.microseconds // 1000,
    }
    return " ".join(counted(n, unit) for unit, n in amounts.items() if n) or "0 seconds"


_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9])(?:\.([0-9]{1,7}))?)?")


def parse_time_of_day(value: time | str, what: str) -> time:
    if isinstance(value, time):
        if value.tzinfo is not None:
            raise ScheduleError(f"{what} must have no tzinfo. Name the zone with timezone=.")
        return value.replace(fold=0)
    if isinstance(value, str) and (match := _TIME_OF_DAY.fullmatch(tidy(value))):
        hour, minute, second, fraction = match.groups("0")
        return time(int(hour), int(minute), int(second), int(fraction.ljust(6, "0")[:6]))
    raise ScheduleError(
        f'{what} must be a time of day from "00:00" to "23:59:59", not {shown(value)}.'
    )


def parse_weekdays(days: str | Iterable[str], what: str) -> tuple[str, ...]:
    """Read names, lists and ranges such as "mon-fri,sun" as full lower-case names, Monday first."""
    items = days if isinstance(days, Iterable) and not isinstance(days, str) else [days]
    chosen: set[int] = set()
    for item in items:
        name = getattr(item, "name", item)  # Python 3.12's calendar.Day has a name.
        if not isinstance(name, str):
            raise ScheduleError(
                f'{what} takes names, such as "mon-fri" or ["sat", "sun"], not {shown(item)}. '
                "Python, Unix cron and Quartz each number the weekdays differently."
            )
        for part in re.findall(r"[^, ]+", re.sub(" ?[-\u2013] ?", "-", tidy(name).lower())):
            first, dash, last = part.partition("-")
            low, high = _weekday(first, what), _weekday(last if dash else first, what)
            chosen.update((low + n) % 7 for n in range((high - low) % 7 + 1))
    return tuple(WEEKDAYS[day] for day in sorted(chosen))


def _weekday(word: str, what: str) -> int:
    for number, name in enumerate(WEEKDAYS):
        if len(word) >= 2 and name.startswith(word):
            return number
    hint = did_you_mean(word, WEEKDAYS, strict=True)
    raise ScheduleError(
        f'{what}: {shown(word)} is not a weekday\'s name.{hint} Give names, such as "mon-fri".'
    )
