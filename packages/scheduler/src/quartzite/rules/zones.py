"""Looks up time zones by name, and converts between instants and wall times.

A *wall* time is a naive datetime: a clock's reading. When clocks go forward, a *gap* of wall times
never happens. When they go back, a range happens twice, in a first and a second *pass*.
"""

import re
from collections.abc import Callable
from datetime import MINYEAR, UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from tzlocal import get_localzone_name

from quartzite._compat import windows_time_zones
from quartzite.rules.errors import ScheduleError, shown
from quartzite.rules.strictness import as_stored, is_strict
from quartzite.rules.text import tidy
from quartzite.rules.times import DAY, SECOND
from quartzite_core.util.suggestions import did_you_mean

Zone = str | tzinfo

AREAS = (
    "Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Europe|Indian|Pacific|Etc|"
    "US|Canada|Brazil|Chile|Mexico"
)
_MISTAKEN = {"EST": ("America/New_York", "Etc/GMT+5"), "MST": ("America/Denver", "Etc/GMT+7")}
"""IANA has these as fixed offsets, but people mean the regions, which change their clocks."""
_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-]) ?([0-9]{1,2})(?::?([0-9]{2}))?")
_REGION = re.compile(r"(?!Etc|US|Canada|Brazil|Chile|Mexico).*/(?!North$|South$|West$)[^/]+")


class Zoned:
    """A schedule or a calendar whose times are local to a zone."""

    timezone: str
    names_zone: bool
    """If it does not, `timezone` is UTC until a scheduler gives it the default one."""

    def _set_zone(self, zone: Zone | None) -> None:
        name = "UTC" if zone is None else zone_name(zone)
        vars(self).update(timezone=name, names_zone=zone is not None)

    def in_zone(self, zone: Zone) -> Self:
        moved = object.__new__(type(self))  # copy() takes several times as long.
        vars(moved).update(vars(self))
        with as_stored():
            moved._set_zone(zone)
        return moved


def zone_name(zone: Zone) -> str:
    """Return the IANA name for a name in any letter case, a Windows id or a ZoneInfo."""
    key = zone if isinstance(zone, str) else zone_key(zone)
    if key is None:
        raise ScheduleError(
            f"The time zone {shown(zone)} has no name that can be stored. "
            'Give an IANA name, such as "Europe/Berlin", or a ZoneInfo.'
        )
    name = "UTC" if key == "UTC" else _look_up(key)
    if name in _MISTAKEN and is_strict():
        region, fixed = _MISTAKEN[name]
        raise ScheduleError(
            f"The time zone {name!r} is ambiguous. Give {region!r} for clocks that change in "
            f"summer, or {fixed!r} for standard time all year."
        )
    return name


def zone_key(zone: object) -> str | None:
    """Return the name that a tzinfo has for itself, if it has one."""
    if isinstance(zone, timezone) and not zone.utcoffset(None):
        return "UTC"
    # ZoneInfo calls the name `key`, and pytz calls it `zone`.
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return key if isinstance(key, str) else None


def one_zone(in_text: str | None, given: Zone | None) -> str | None:
    """Return the zone that a schedule's text or its `timezone=` names. They must agree."""
    names = [zone_name(zone) for zone in (in_text, given) if zone is not None]
    if len(set(names)) > 1:
        raise ScheduleError(
            f"The schedule's text names the time zone {names[0]}, and timezone= names {names[1]}. "
            "Keep one."
        )
    return names[0] if names else None


def stored_zone_name(stored: str | None) -> str:
    """Return a row's time zone. A row without one uses the zone of the machine that reads it."""
    return zone_name(stored or get_localzone_name() or "UTC")


@cache
def _known() -> dict[str, str]:
    names = {name.lower(): iana for name, iana in windows_time_zones().items()}
    names |= {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
    return names | dict.fromkeys(("utc", "etc/utc", "z", "coordinated universal time"), "UTC")


@lru_cache(maxsize=1024)
def _look_up(text: str) -> str:
    word = tidy(text).lower()
    name = _known().get(word) or _known().get(word.replace(" ", "_"))
    if name is None:
        raise ScheduleError(
            f"Unknown time zone {shown(text)}.{_hint(word)} "
            'Give an IANA name, such as "Europe/Berlin".'
        )
    return name


def _hint(word: str) -> str:
    if match := _OFFSET.fullmatch(word):
        fixed = f"Etc/GMT{-int(match[1] + match[2]):+}"
        if int(match[3] or 0) or fixed.lower() not in _known():
            return " An offset does not say when the clocks change."
        return f" For that offset all year, write {fixed!r}: those names reverse the sign."
    word = word.replace(" ", "_")
    regions = sorted(filter(_REGION.fullmatch, set(_known().values())), key=len)
    city = word.rpartition("/")[2]
    # In another area it may be another city: there is a London in Canada.
    if area := re.match(f"(?i)(?:{AREAS})/", word):
        within = "america/" if area[0] in ("us/", "canada/", "brazil/", "mexico/") else area[0]
        regions = [name for name in regions if name.lower().startswith(within)]
    if same_city := [name for name in regions if name.lower().endswith(f"/{city}")]:
        return f" Did you mean {same_city[0]!r}?"
    # Short names of cities are a letter away from other cities'.
    return did_you_mean(word, regions, strict=True) if len(city) > 4 else ""


@cache
def zone_info(name: str) -> tzinfo:
    """Return the tzinfo for a name that `zone_name` returned."""
    return UTC if name == "UTC" else ZoneInfo(name)


def wall_time(moment: datetime, zone: tzinfo) -> datetime:
    """Return what the zone's clocks show at an instant. `fold` is 1 during a second pass."""
    local = moment.astimezone(zone)
    return datetime.combine(local, local.time())


def _offsets(wall: datetime, zone: tzinfo) -> tuple[timedelta, timedelta]:
    """Return the offsets before and after a clock change at this wall time, equal if none."""
    before = zone.utcoffset(wall.replace(fold=0) if wall.fold else wall)
    after = zone.utcoffset(wall.replace(fold=1))
    assert before is not None
    assert after is not None
    return before, after


def _at(wall: datetime, offset: timedelta) -> datetime:
    moment = wall - offset
    return datetime.combine(moment, moment.time(), UTC)


def _change(wall: datetime, zone: tzinfo) -> datetime:
    """Return the instant of the clock change that skips or repeats this wall time."""
    before, after = _offsets(wall, zone)
    low, high = sorted(_at(wall.replace(microsecond=0), offset) for offset in (before, after))
    while high - low > SECOND:
        middle = low + (high - low) // SECOND // 2 * SECOND
        if middle.astimezone(zone).utcoffset() == after:
            high = middle
        else:
            low = middle
    return high


def is_missing(wall: datetime, zone: tzinfo) -> bool:
    before, after = _offsets(wall, zone)
    return before < after


def instant(wall: datetime, zone: tzinfo) -> datetime:
    """Return when the clocks first show this time. For a time in a gap, return the gap's end."""
    before, after = _offsets(wall, zone)
    return _change(wall, zone) if before < after else _at(wall, before)


def shifted_instant(wall: datetime, zone: tzinfo) -> datetime:
    """Return when the clocks first show this time. A time in a gap moves by the gap's length."""
    return _at(wall, _offsets(wall, zone)[0])


def advance_to(wall: datetime, moment: datetime, zone: tzinfo) -> datetime:
    """Return when, after `moment`, the clocks next reach a later wall time or are set back."""
    now = wall_time(moment, zone)
    before, after = _offsets(now, zone)
    if before == after:
        return instant(wall, zone)
    change = _change(now, zone)
    if not now.fold:
        return min(change, _at(wall, before))
    return _at(wall, after) if _at(wall, before) < change else instant(wall, zone)


def next_instant(
    first_match: Callable[[datetime], datetime | None],
    moment: datetime,
    zone: tzinfo,
    *,
    both_passes: bool,
) -> datetime | None:
    """Return the first whole second after `moment` at which a pattern of wall times fires.

    `first_match` gives the pattern's first wall time at or after its argument. Matches in a gap
    fire once, when it ends. Repeated ones fire in the first pass, or in both.
    """
    if moment.microsecond:
        moment = moment.replace(microsecond=0)
    try:
        local = moment.astimezone(zone)
    except OverflowError:
        if moment.year != MINYEAR:
            raise
        wall = first_match(datetime.min)  # noqa: DTZ901
        return wall and instant(wall, zone)  # West of Greenwich, the year 1 had not begun.
    now = datetime.combine(local, local.time())
    wall = first_match(now + SECOND)
    if wall is not None and not now.fold and (ahead := wall - now) <= DAY:
        # Usually the offset is the same at the match, so there is no clock change in between.
        found = moment + ahead
        if zone is UTC or found.astimezone(zone).utcoffset() == local.utcoffset():
            return found
    before, after = _offsets(now, zone)
    if before != after:
        change = _change(now, zone).replace(tzinfo=None)
        repeat_start, repeat_end = change + after, change + before
        in_range = wall is not None and wall < repeat_end
        if now.fold and in_range and not both_passes:
            wall = first_match(repeat_end)
        elif both_passes and (now.fold or not in_range):
            again = wall if now.fold else first_match(repeat_start)
            if again is not None and again < repeat_end:
                return _at(again, after)
    return wall and instant(wall, zone)
