"""Misfire instructions: their names, and the codes that rows hold."""

from typing import Literal

from quartzite.rules.errors import ScheduleError, shown
from quartzite.rules.schedules import Every, Once, Schedule
from quartzite.rules.text import listed, tidy
from quartzite_core.util.suggestions import did_you_mean

MisfireName = Literal[
    "smart",
    "ignore",
    "fire_now",
    "skip",
    "now_with_existing_count",
    "now_with_remaining_count",
    "next_with_remaining_count",
    "next_with_existing_count",
]

_CODES: dict[MisfireName, int] = {"smart": 0, "ignore": -1, "fire_now": 1, "skip": 2}
_SIMPLE_CODES: dict[MisfireName, int] = {
    **_CODES,
    "skip": 4,
    "now_with_existing_count": 2,
    "now_with_remaining_count": 3,
    "next_with_remaining_count": 4,
    "next_with_existing_count": 5,
}


def _codes(schedule: Schedule) -> dict[MisfireName, int]:
    return _SIMPLE_CODES if isinstance(schedule, Once | Every) else _CODES


def misfire_names(schedule: Schedule) -> tuple[MisfireName, ...]:
    return tuple(_codes(schedule))


def misfire_code(schedule: Schedule, name: str) -> int:
    """Return an instruction's stored code, which depends on the kind of schedule."""
    if not isinstance(name, str):
        raise ScheduleError(f"A misfire instruction is a word such as 'skip', not {shown(name)}.")
    codes = _codes(schedule)
    if name in codes:
        return codes[name]
    word = tidy(name).lower().replace("-", "_").replace(" ", "_")
    for known, code in codes.items():
        if known.replace("_", "") == word.replace("_", ""):  # Quartz.NET spells it "FireNow".
            return code
    choices = listed(map(repr, codes), "or")
    if word in _SIMPLE_CODES:
        raise ScheduleError(
            f"The misfire instruction {word!r} is only for one-offs and intervals. "
            f"{type(schedule).__name__} takes {choices}."
        )
    hint = did_you_mean(word, codes, strict=True)
    raise ScheduleError(f"Unknown misfire instruction {shown(name)}.{hint} Use {choices}.")


def carried_misfire(old: Schedule, code: int | None, new: Schedule) -> int:
    """Return the code for another schedule. If its kind lacks the instruction, take the nearest."""
    name = misfire_name(old, code)
    nearest: MisfireName = "fire_now" if name.startswith("now_") else "skip"
    return _codes(new).get(name, _codes(new)[nearest])


def misfire_name(schedule: Schedule, code: int | None) -> MisfireName:
    """Return a stored code's name. A code that this kind of schedule lacks reads as "smart"."""
    return next((name for name, known in _codes(schedule).items() if known == code), "smart")
