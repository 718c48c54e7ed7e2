"""Schedules and calendars as JSON. These models check the shape; `rules` checks the values."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt

from quartzite.wire.documents import camel, decode_rule

Duration = Annotated[
    str | StrictFloat,
    Field(description='Seconds, "00:05:00", "PT5M" or "5m"', examples=["00:05:00"]),
]
Zone = Annotated[
    str | None, Field(description="By default the scheduler's", examples=["Europe/Berlin"])
]
Weekdays = Annotated[list[str] | str, Field(examples=["mon-fri"])]


class Model(BaseModel):
    """Unknown members are refused, since ignoring one would change the request's meaning.

    A body's numbers and flags need strict types, or `true` would pass for 1. A query has only text.
    """

    model_config = ConfigDict(alias_generator=camel, extra="forbid", allow_inf_nan=False)


@cache
def members() -> dict[str, str]:
    """What requests call each of Python's arguments that they can give."""
    models = [Model]
    for model in models:
        models += model.__subclasses__()
    return {name: f'"{camel(name)}"' for model in models for name in model.model_fields}


class Rule(Model):
    in_words: str | None = Field(None, description="In answers. Ignored in requests.")

    def build(self) -> Any:
        return decode_rule(self.model_dump(by_alias=True))


class Once(Rule):
    type: Literal["Once"]


class Every(Rule):
    type: Literal["Every"]
    interval: Duration
    repeat: StrictInt | None = None


class Cron(Rule):
    type: Literal["Cron"]
    expression: str = Field(examples=["0 3 * * *"])
    timezone: Zone = None


class CalendarInterval(Rule):
    type: Literal["CalendarInterval"]
    count: StrictInt
    unit: str = Field(examples=["month"])
    timezone: Zone = None
    preserve_hour: StrictBool = True
    skip_missing_hour: StrictBool = False


class DailyInterval(Rule):
    type: Literal["DailyInterval"]
    count: StrictInt
    unit: str = Field(examples=["minute"])
    days: Weekdays = "mon-sun"
    start: str = "00:00:00"
    end: str = "23:59:59"
    repeat: StrictInt | None = None
    timezone: Zone = None


class Recurrence(Rule):
    type: Literal["Recurrence"]
    rule: str = Field(examples=["FREQ=MONTHLY;BYDAY=1MO"])
    timezone: Zone = None


AnySchedule = Annotated[
    Once | Every | Cron | CalendarInterval | DailyInterval | Recurrence, Field(discriminator="type")
]


class _Calendar(Rule):
    description: str | None = None
    timezone: Zone = None
    base: "AnyCalendar | None" = None


class Calendar(_Calendar):
    type: Literal["Calendar"]


class HolidayCalendar(_Calendar):
    type: Literal["HolidayCalendar"]
    dates: list[str] = Field(examples=[["2030-12-25"]])


class AnnualCalendar(_Calendar):
    type: Literal["AnnualCalendar"]
    days: list[str] = Field(examples=[["12-25"]])


class MonthlyCalendar(_Calendar):
    type: Literal["MonthlyCalendar"]
    days: list[StrictInt]


class WeeklyCalendar(_Calendar):
    type: Literal["WeeklyCalendar"]
    days: Weekdays = "sat-sun"


class DailyCalendar(_Calendar):
    type: Literal["DailyCalendar"]
    start: str = Field(examples=["01:00"])
    end: str = Field(examples=["02:30"])
    invert: StrictBool = False


class CronCalendar(_Calendar):
    type: Literal["CronCalendar"]
    expression: str = Field(examples=["* 0-5 * * *"])


AnyCalendar = Annotated[
    Calendar
    | HolidayCalendar
    | AnnualCalendar
    | MonthlyCalendar
    | WeeklyCalendar
    | DailyCalendar
    | CronCalendar,
    Field(discriminator="type"),
]
