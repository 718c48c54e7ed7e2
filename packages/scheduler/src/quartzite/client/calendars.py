"""The client's `calendars`."""

from typing import Unpack

from quartzite.client.base import Resource
from quartzite.client.requests import body
from quartzite.model.keys import check_flag
from quartzite.model.records import CalendarInfo, Page
from quartzite.operations.base import Paging
from quartzite.operations.calendars import check_calendar, check_calendar_name
from quartzite.rules import Calendar, ScheduleError


class Calendars(Resource):
    def list(self, *, name: str | None = None, **paging: Unpack[Paging]) -> Page[CalendarInfo]:
        return self._page("list_calendars", paging, name=name)

    def get(self, name: str) -> Calendar | None:
        info: CalendarInfo | None = self._find(
            "get_calendar", {"calendar": check_calendar_name(name)}
        )
        if info is not None and info.problem:
            raise ScheduleError(info.problem)
        return None if info is None else info.calendar

    def exists(self, name: str) -> bool:
        return bool(self._call("calendar_exists", {"calendar": check_calendar_name(name)}).exists)

    def add(
        self, name: str, calendar: Calendar, *, replace: bool = False, update_triggers: bool = True
    ) -> None:
        options = {"replace": replace, "update_triggers": update_triggers}
        check_flag(**options)
        self._call(
            "add_calendar",
            body=body(name=check_calendar_name(name), calendar=check_calendar(calendar), **options),
        )

    def remove(self, name: str) -> bool:
        return bool(self._call("remove_calendar", {"calendar": check_calendar_name(name)}).applied)
