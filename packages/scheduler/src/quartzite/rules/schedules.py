"""The kinds of schedule: each is a pure function from a trigger's start to its fire times."""

from abc import ABC, abstractmethod
from calendar import monthrange
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import MAXYEAR, UTC, datetime, time, timedelta, tzinfo
from datetime import timezone as fixed_offset
from functools import lru_cache
from typing import Self

from quartzite.rules.cron import CronExpression, cron_pattern
from quartzite.rules.cron_dialects import read_cron, reusable
from quartzite.rules.cron_parts import Days, cron_at, cron_every
from quartzite.rules.cron_syntax import check_cron_text, hash_seed, parse_cron
from quartzite.rules.cron_words import runs
from quartzite.rules.errors import ScheduleError, shown, whole_number
from quartzite.rules.strictness import as_stored, is_strict
from quartzite.rules.text import counted, listed, tidy
from quartzite.rules.times import (
    DAY,
    MICROSECOND,
    MILLISECOND,
    WEEKDAYS,
    describe_duration,
    parse_interval,
    parse_time_of_day,
    parse_weekdays,
    unit_named,
)
from quartzite.rules.zones import (
    Zone,
    Zoned,
    instant,
    is_missing,
    shifted_instant,
    wall_time,
    zone_info,
    zone_name,
)
from quartzite_core.util.suggestions import did_you_mean

MAX_STORED_CRON = 120

_EARLIEST = datetime.min.replace(tzinfo=UTC) + MICROSECOND
_ELAPSED_UNITS = {
    "second": timedelta(seconds=1),
    "minute": timedelta(minutes=1),
    "hour": timedelta(hours=1),
}
_DAYS_IN = {"day": 1, "week": 7}
_MONTHS_IN = {"month": 1, "year": 12}


class Schedule(ABC):
    """When a trigger fires, given its start."""

    @abstractmethod
    def first_from(self, start: datetime, moment: datetime) -> datetime | None:
        """Return the first fire time at or after `moment`, for a trigger that starts at `start`.

        Both are in UTC. This raises OverflowError past the year 9999, which `Timeline` handles.
        """

    @abstractmethod
    def describe(self) -> str:
        """Describe the schedule in plain words."""

    def resolved(self, name: str, group: str) -> "Schedule":
        """Return the schedule as a trigger with this key stores it, such as with H resolved."""
        return self

    def default_start(self, now: datetime) -> datetime:
        """Return the start for a new trigger that is given none."""
        return now


class ZonedSchedule(Zoned, Schedule):
    """A schedule whose times are local to a zone."""


def _grid_index(origin: datetime, step: timedelta, moment: datetime) -> int:
    """Return the fewest steps from the origin that reach or pass the moment."""
    return max(0, -((origin - moment) // step))


def _unit(unit: str, choices: Iterable[str], what: str) -> str:
    word = tidy(unit).lower() if isinstance(unit, str) else ""
    if word == "m":
        raise ScheduleError(f'The unit {shown(unit)} is ambiguous. Write "minutes" or "months".')
    word = unit_named(word) or word.removesuffix("s")
    if word not in choices:
        raise ScheduleError(
            f"The unit of {what} is {listed(choices, 'or')}, not {shown(unit)}."
            + did_you_mean(word, choices, strict=True)
        )
    return word


def _every(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def _flag(value: bool, name: str) -> bool:
    if value not in (True, False):
        raise ScheduleError(f"{name} is True or False, not {shown(value)}.")
    return bool(value)


def _repeat(repeat: int | None) -> int | None:
    return None if repeat is None else whole_number(repeat, "repeat (None is endless)", 0)


@dataclass(frozen=True)
class Once(Schedule):
    """Fires once, at the trigger's start."""

    def first_from(self, start: datetime, moment: datetime) -> datetime | None:
        return start if moment <= start else None

    def describe(self) -> str:
        return "once"


@dataclass(frozen=True, init=False)
class Every(Schedule):
    """Fires at the start and then after each `interval`, `repeat` more times or forever."""

    interval: timedelta
    repeat: int | None

    def __init__(self, interval: timedelta | float | str, repeat: int | None = None) -> None:
        duration = parse_interval(interval)
        if not duration or duration % MILLISECOND:
            raise ScheduleError(
                "The interval must be a whole number of milliseconds, and at least one, "
                f"not {shown(interval)}."
            )
        vars(self).update(interval=duration, repeat=_repeat(repeat))

    def first_from(self, start: datetime, moment: datetime) -> datetime | None:
        index = _grid_index(start, self.interval, moment)
        if self.repeat is not None and index > self.repeat:
            return None
        return start + index * self.interval

    def describe(self) -> str:
        words = describe_duration(self.interval)
        if words.count(" ") == 1:
            words = words.removeprefix("1 ")
        total = "" if self.repeat is None else f", {counted(self.repeat + 1, 'time')} in all"
        return f"every {words}{total}"

    def resolved(self, name: str, group: str) -> Schedule:
        return Once() if self.repeat == 0 else self


@dataclass(frozen=True, init=False)
class Cron(ZonedSchedule):
    """Fires when a cron expression matches. Five fields are Unix cron; six or seven are Quartz."""

    expression: str = field(compare=False)
    """The expression as it was given, or in Quartz's form after `resolved`."""
    timezone: str
    _meaning: str = field(init=False, repr=False)
    _text: str | None = field(init=False, repr=False, compare=False)
    """The expression in Quartz's form, unless it has an H."""

    def __init__(self, expression: str, timezone: Zone | None = None) -> None:
        check_cron_text(expression)
        zone = None if timezone is None else zone_name(timezone)
        given, meaning, text, zone = _read_cron(expression, zone, is_strict())
        vars(self).update(expression=given, _meaning=meaning, _text=text)
        self._set_zone(zone)

    @classmethod
    def at(cls, time: time | str, *, days: Days = None, timezone: Zone | None = None) -> Self:
        """Fire at a time of day, on every day or on the given weekdays."""
        return cls(cron_at(time, days), timezone)

    @classmethod
    def every(
        cls, interval: timedelta | float | str, *, days: Days = None, timezone: Zone | None = None
    ) -> Self:
        """Fire on the clock's multiples of an interval that divides a minute, an hour or a day."""
        return cls(cron_every(interval, days), timezone)

    @property
    def cron(self) -> CronExpression:
        if self._text is None:
            raise ScheduleError(
                f"The H in {shown(self.expression)} takes its value from a trigger's key. "
                "Call resolved(name, group) first."
            )
        return _expression(self._text, self.timezone)

    def first_from(self, start: datetime, moment: datetime) -> datetime | None:
        return _first_time(
            self._text or self.cron.text, self.timezone, max(start, moment, _EARLIEST)
        )

    def describe(self) -> str:
        if self._text is None:
            return f"on {self.expression!r}, with H set by the trigger's key ({self.timezone})"
        return self.cron.describe()

    def resolved(self, name: str, group: str) -> "Cron":
        text = self._text or parse_cron(self.expression, hash_seed(name, group)).text
        if len(text) > MAX_STORED_CRON:
            raise ScheduleError(
                f"The cron expression {shown(text)} has {len(text)} characters, and its column "
                f"holds {MAX_STORED_CRON}. Use ranges and steps, or split it over two triggers."
            )
        return _stored_cron(text, self.timezone)


@lru_cache(maxsize=4096)
def _read_cron(
    expression: str, timezone: str | None, strict: bool
) -> tuple[str, str, str | None, str | None]:
    """The expression to show, its meaning, its text in Quartz's form, and the zone, if named."""
    bare, zone = read_cron(expression, timezone)
    fields = parse_cron(bare)
    if not cron_pattern(fields.text).can_match:
        raise ScheduleError(
            f"The cron expression {shown(expression)} can never fire: no date has that "
            "day-of-month or day-of-week in that month and year. Check those fields."
        )
    if fields.hashed:
        return bare, bare.upper(), None, zone
    return bare if strict else reusable(fields.text), fields.meaning, fields.text, zone


@lru_cache(maxsize=4096)
def _stored_cron(text: str, zone: str) -> Cron:
    with as_stored():
        return Cron(text, zone)


@lru_cache(maxsize=1024)
def _first_time(text: str, zone: str, moment: datetime) -> datetime | None:
    """Triggers that are due together often have the same expression."""
    return _expression(text, zone).next_after(moment - MICROSECOND)


@lru_cache(maxsize=4096)
def _expression(text: str, zone: str) -> CronExpression:
    with as_stored():
        return CronExpression(text, zone)


@dataclass(frozen=True, init=False)
class CalendarInterval(ZonedSchedule):
    """Fires at the start and then every `count` units, from seconds up to years.

    Days and longer keep the start's local time, or with `preserve_hour=False` its UTC offset.
    """

    count: int
    unit: str
    timezone: str
    preserve_hour: bool
    skip_missing_hour: bool

    def __init__(
        self,
        count: int,
        unit: str,
        timezone: Zone | None = None,
        preserve_hour: bool = True,
        skip_missing_hour: bool = False,
    ) -> None:
        vars(self).update(
            count=whole_number(count, "The count of a calendar interval", 1),
            unit=_unit(unit, (*_ELAPSED_UNITS, *_DAYS_IN, *_MONTHS_IN), "a calendar interval"),
            preserve_hour=_flag(preserve_hour, "preserve_hour"),
            skip_missing_hour=_flag(skip_missing_hour, "skip_missing_hour"),
        )
        # Elapsed time has no zone, so it takes no default one either.
        self._set_zone("UTC" if timezone is None and self.unit in _ELAPSED_UNITS else timezone)
        if is_strict():
            self._refuse_idle_options()

    @property
    def is_elapsed(self) -> bool:
        """It counts seconds, minutes or hours, on which a time zone has no effect."""
        return self.unit in _ELAPSED_UNITS

    def _refuse_idle_options(self) -> None:
        given = {
            "timezone=": self.timezone != "UTC",
            "preserve_hour=False": not self.preserve_hour,
            "skip_missing_hour=True": self.skip_missing_hour,
        }
        if self.unit in _ELAPSED_UNITS and any(given.values()):
            raise ScheduleError(
                f"An interval in {self.unit}s counts elapsed time, so "
                f"{next(filter(given.get, given))} would do nothing. Leave it out; or, for local "
                "times, count in days or use DailyInterval or Cron."
            )
        if self.skip_missing_hour and not self.preserve_hour:
            raise ScheduleError(
                "With preserve_hour=False no hour is ever missing, so skip_missing_hour=True would "
                "do nothing. Leave one of them out."
            )

    def first_from(self, start: datetime, moment: datetime) -> datetime | None:
        if moment <= start:
            return start
        if self.unit in _ELAPSED_UNITS:
            step = self.count * _ELAPSED_UNITS[self.unit]
            return start + _grid_index(start, step, moment) * step
        zone: tzinfo = zone_info(self.timezone)
        if not self.preserve_hour:
            zone = fixed_offset(start.astimezone(zone).utcoffset() or timedelta(0))
        origin, now = wall_time(start, zone), wall_time(moment, zone)
        if self.unit in _DAYS_IN:
            passed = (now - origin).days // _DAYS_IN[self.unit]
        else:
            months = (now.year - origin.year) * 12 + now.month - origin.month
            passed = months // _MONTHS_IN[self.unit]
        # Begin one step early, since a daylight saving gap can push that time up to this moment.
        index = max(1, passed // self.count - 1)
        while True:
            wall = self._stepped(origin, index)
            found = instant(wall, zone)
            if found >= moment and not (self.skip_missing_hour and is_missing(wall, zone)):
                return found
            index += 1

    def _stepped(self, origin: datetime, steps: int) -> datetime:
        if self.unit in _DAYS_IN:
            return origin + steps * self.count * _DAYS_IN[self.unit] * DAY
        stride = self.count * _MONTHS_IN[self.unit]
        first = origin.year * 12 + origin.month - 1
        last = first + steps * stride
        if last // 12 > MAXYEAR:
            raise OverflowError("date value out of range")
        day = origin.day
        for month in range(first + stride, last + 1, stride):
            if day <= 28:
                break
            # As in Quartz.NET, a short month lowers the day for all later months too.
            day = min(day, monthrange(month // 12, month % 12 + 1)[1])
        return origin.replace(year=last // 12, month=last % 12 + 1, day=day)

    def describe(self) -> str:
        zone = "" if self.unit in _ELAPSED_UNITS else f" ({self.timezone})"
        return _every(self.count, self.unit) + zone


@dataclass(frozen=True, init=False)
class DailyInterval(ZonedSchedule):
    """Fires on the given weekdays, every `count` units from `start` to `end`.

    `repeat` limits the firings after each day's first.
    """

    count: int
    unit: str
    days: tuple[str, ...]
    start: time
    end: time
    repeat: int | None
    timezone: str

    def __init__(
        self,
        count: int,
        unit: str,
        days: str | Iterable[str] = WEEKDAYS,
        start: time | str = time(0, 0, 0),
        end: time | str = time(23, 59, 59),
        repeat: int | None = None,
        timezone: Zone | None = None,
    ) -> None:
        unit = _unit(unit, _ELAPSED_UNITS, "a daily interval")
        most = DAY // _ELAPSED_UNITS[unit]
        vars(self).update(
            count=whole_number(count, f"The count of {unit}s in a daily interval", 1, most),
            unit=unit,
            days=parse_weekdays(days, "days"),
            start=parse_time_of_day(start, "The window's start").replace(microsecond=0),
            end=parse_time_of_day(end, "The window's end").replace(microsecond=0),
            repeat=_repeat(repeat),
        )
        self._set_zone(timezone)
        if not self.days:
            raise ScheduleError('A daily interval needs at least one weekday: days="mon-fri".')
        if self.end < self.start:
            raise ScheduleError(
                f"The daily window ends ({self.end}) before it starts ({self.start}). "
                "It cannot cross midnight: use one trigger for each side."
            )

    def first_from(self, start: datetime, moment: datetime) -> datetime | None:
        moment = max(start, moment)
        zone, step = zone_info(self.timezone), self.count * _ELAPSED_UNITS[self.unit]
        # A daylight saving gap at midnight can shift one day's window into the next day's, so
        # adjacent days are compared.
        day = wall_time(moment, zone).date() - (timedelta(0) if zone is UTC else DAY)
        # A day of 25 hours has room for a second step of 24, which is not taken.
        repeat = 0 if step == DAY else self.repeat
        best: datetime | None = None
        while True:
            if WEEKDAYS[day.weekday()] in self.days:
                opens = shifted_instant(datetime.combine(day, self.start), zone)
                if best is not None and best <= opens:
                    return best
                closes = max(opens, shifted_instant(datetime.combine(day, self.end), zone))
                index = _grid_index(opens, step, moment)
                found = opens + index * step
                if found <= closes and (repeat is None or index <= repeat):
                    best = min(best or found, found)
            day += DAY

    def describe(self) -> str:
        start, end = (str(bound).removesuffix(":00") for bound in (self.start, self.end))
        words = f"{_every(self.count, self.unit)} from {start} to {end}"
        if len(self.days) < 7:
            numbers = tuple(map(WEEKDAYS.index, self.days))
            words += f" on {runs(numbers, lambda day: WEEKDAYS[day].title())}"
        if self.repeat is not None:
            words += f", at most {counted(self.repeat + 1, 'time')} a day"
        return f"{words} ({self.timezone})"
