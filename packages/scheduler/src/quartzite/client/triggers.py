"""The client's `triggers`."""

import builtins
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, Unpack, cast

from quartzite.client.base import GroupedResource
from quartzite.client.requests import body, checked_time, details_body, pause_body
from quartzite.jobs.options import TriggerDetails
from quartzite.jobs.registry import JobRef
from quartzite.jobs.specs import TriggerRef, check_schedule
from quartzite.model.codes import TriggerState
from quartzite.model.keys import Key, check_count
from quartzite.model.records import Backfill, Enqueued, Page, TriggerInfo
from quartzite.model.settings import Duration, check_queue
from quartzite.operations.base import MAX_PAGE_SIZE, Paging, check_list_size
from quartzite.operations.cancelling import check_cancel
from quartzite.operations.names import resolve_triggers
from quartzite.operations.triggers import OneOrMany, check_backfill
from quartzite.rules import Schedule, placed
from quartzite_core.util.iterables import batched


class Triggers(GroupedResource):
    _kind = "trigger"

    def list(
        self,
        *,
        group: str | None = None,
        name: str | None = None,
        job: JobRef | None = None,
        state: TriggerState | None = None,
        calendar: str | None = None,
        queue: str | None = None,
        execution_group: str | None = None,
        next_fire_before: datetime | None = None,
        **paging: Unpack[Paging],
    ) -> Page[TriggerInfo]:
        rest: dict[str, Any] = {"calendar": calendar, "execution_group": execution_group}
        rest["queue"] = None if queue is None else check_queue(queue)
        rest["next_fire_before"] = checked_time(next_fire_before, "next_fire_before=")
        return self._page(
            "list_triggers", paging, group=group, name=name, job=job, state=state, **rest
        )

    def get(self, trigger: TriggerRef) -> TriggerInfo | None:
        return cast(TriggerInfo | None, self._find("get_trigger", self._path(trigger)))

    def get_many(self, triggers: Iterable[TriggerRef]) -> Sequence[TriggerInfo]:
        return self._fetch(self._keys(check_list_size(triggers)))

    def _fetch(self, keys: Sequence[Key]) -> Sequence[TriggerInfo]:
        return [*self._call("fetch_triggers", body={"keys": [key._asdict() for key in keys]})]

    def _keys(self, triggers: Iterable[TriggerRef]) -> builtins.list[Key]:
        def stored(keys: Sequence[Key]) -> Iterable[Key]:
            return [one.key for some in batched(keys, MAX_PAGE_SIZE) for one in self._fetch(some)]

        return resolve_triggers(triggers, stored)

    def _path(self, trigger: TriggerRef) -> dict[str, str]:
        return self._keys([trigger])[0]._asdict()

    def _one_or_many(self, triggers: OneOrMany) -> Key | builtins.list[Key]:
        return self._keys(triggers) if isinstance(triggers, list) else self._keys([triggers])[0]

    def exists(self, trigger: TriggerRef) -> bool:
        return bool(self._call("trigger_exists", self._path(trigger)).exists)

    def state(self, trigger: TriggerRef) -> TriggerState | None:
        return cast(TriggerState | None, self._call("get_trigger_state", self._path(trigger)).state)

    def upcoming(self, trigger: TriggerRef, count: int = 5) -> Sequence[datetime]:
        return [
            *self._call(
                "list_upcoming",
                self._path(trigger),
                {"count": check_count(count, "count", 0, MAX_PAGE_SIZE)},
            )
        ]

    def update(self, trigger: TriggerRef, **details: Unpack[TriggerDetails]) -> None:
        self._call("update_trigger", self._path(trigger), body=details_body(details))

    def reschedule(
        self,
        trigger: TriggerRef,
        schedule: Schedule,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> Enqueued:
        placed(check_schedule(schedule), start)  # The server sees the start in UTC alone.
        document = body(
            schedule=schedule,
            start=checked_time(start, "The start"),
            end=checked_time(end, "The end"),
        )
        return cast(Enqueued, self._call("reschedule", self._path(trigger), body=document))

    def pause(
        self, triggers: OneOrMany, reason: str | None = None, *, by: str | None = None
    ) -> int:
        return self._change("pause", self._one_or_many(triggers), pause_body(reason, by))

    def resume(self, triggers: OneOrMany) -> int:
        return self._change("resume", self._one_or_many(triggers), {})

    def reset(self, triggers: OneOrMany) -> int:
        return self._change("reset", self._one_or_many(triggers), {})

    def remove(self, triggers: OneOrMany) -> int:
        return self._change("remove", self._one_or_many(triggers), {})

    def cancel(
        self, *, execution_group: str | None = None, queue: str | None = None, dry_run: bool = False
    ) -> int:
        check_cancel(execution_group, queue, dry_run)
        document = body(execution_group=execution_group, queue=queue, dry_run=dry_run)
        return int(self._call("cancel_one_offs", body=document).count)

    def backfill(
        self,
        trigger: TriggerRef,
        start: datetime,
        end: datetime,
        *,
        spacing: Duration = timedelta(0),
        max_slots: int = 1000,
        execution_group: str | None = None,
        dry_run: bool = False,
    ) -> Backfill:
        start, end, spacing, max_slots = check_backfill(start, end, spacing, max_slots)
        document = body(start=start, end=end, spacing=spacing, max_slots=max_slots, dry_run=dry_run)
        document |= details_body({"execution_group": execution_group})
        return cast(Backfill, self._call("backfill", self._path(trigger), body=document))
