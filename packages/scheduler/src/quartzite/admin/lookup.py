"""Finds what a typed name stands for: in any letter case, with stray spaces, or as GROUP.NAME."""

from collections.abc import Collection, Iterable

from quartzite.model.errors import NotFoundError
from quartzite.model.keys import (
    DEFAULT_GROUP,
    JOB_GROUP,
    MAX_NAME,
    Key,
    display_name,
    keys_printed_as,
)
from quartzite.operations.jobs import Jobs
from quartzite.operations.names import only_key
from quartzite.operations.triggers import Triggers
from quartzite.rules.text import tidy
from quartzite.scheduler import Scheduler
from quartzite.store.queue.pauses import GroupOf
from quartzite_core.util.suggestions import closest, did_you_mean

Members = Jobs | Triggers
USUAL_GROUPS = {"job": JOB_GROUP, "trigger": DEFAULT_GROUP}
SAMPLED = 250


def _folded(text: str) -> str:
    return tidy(text).casefold()


def match_name(typed: str, known: Collection[str]) -> str | None:
    """Return the known name that was typed exactly, or else the only one that looks the same."""
    alike = {name for name in known if _folded(name) == _folded(typed)}
    return typed if typed in alike else alike.pop() if len(alike) == 1 else None


def find_key(
    members: Members, kind: GroupOf, typed: str, group: str | None, remedy: str
) -> Key | None:
    """Find a stored job or trigger. `remedy` ends the error for a name that is in several groups.

    Without `group`, this tries the usual group, then GROUP.NAME, and then the only key of that name
    in any group. A name that only looks the same comes last.
    """
    fits = len(typed) <= MAX_NAME
    if group is not None:
        tries = [Key(typed, group)]
    else:
        tries = [*[Key(typed, USUAL_GROUPS[kind])] * fits, *keys_printed_as(typed)]
    for found in members.get_many(tries):
        return found.key
    if group is None and fits and (key := only_key(members.keys_named(typed), kind, remedy)):
        return key
    return _match_key(typed, group, (each.key for each in members.browse(name=typed, take=SAMPLED)))


def filter_key(
    scheduler: Scheduler, kind: GroupOf, typed: str, group: str | None, remedy: str
) -> Key | None:
    """Like `find_key`, but a job that only the history still has is found too."""
    key = find_key(
        scheduler.jobs if kind == "job" else scheduler.triggers, kind, typed, group, remedy
    )
    if (
        kind == "trigger"
        or not scheduler.history.enabled
        or (key and typed in (key.name, str(key)))
    ):
        return key
    past = [status.job for status in scheduler.history.statuses(name=typed, take=SAMPLED)]
    return _match_key(typed, group, past) or key


def _match_key(typed: str, group: str | None, keys: Iterable[Key]) -> Key | None:
    alike = [
        key
        for key in keys
        if _folded(typed) in (_folded(key.name), _folded(str(key)))
        and (group is None or _folded(group) == _folded(key.group))
    ]
    alike = [key for key in alike if typed in (key.name, str(key))] or alike
    return alike[0] if len(alike) == 1 else None


def names_near(members: Members, typed: str) -> list[str]:
    """Some stored names, as the lists show them, from which to suggest one."""
    start = typed.strip()[:3]
    found = [*members.browse(name=start, take=SAMPLED), *members.browse(take=SAMPLED)]
    return [display_name(each.key) for each in found]


def nearest_name(typed: str, names: Collection[str]) -> str | None:
    """The nearest name, where the text may be a part of it, or may leave its group out."""
    parts = {name.rpartition(".")[2]: name for name in names} | {name: name for name in names}
    near = closest(typed.strip(), parts)
    return parts[near] if near else next((n for n in names if _folded(typed) in _folded(n)), None)


def key_hint(members: Members, typed: str) -> str:
    near = nearest_name(typed, names_near(members, typed))
    return f" Did you mean {near!r}?" if near else ""


def group_names(members: Members) -> list[str]:
    return [group.name for group in members.groups()]


def has_members(members: Members, group: str) -> bool:
    return bool(members.browse(group=group, take=1))


def find_group(members: Members, typed: str) -> str:
    """Return the stored group's name, or the text as it is if there is none."""
    return (
        typed if has_members(members, typed) else match_name(typed, group_names(members)) or typed
    )


def _mistaken_for_a_group(scheduler: Scheduler, name: str) -> str:
    """Pausing a group of this name would stop none of the work that goes by it."""
    if scheduler.triggers.list(execution_group=name, take=1):
        return " That is an execution group. Pause its triggers or its job, or set its limit to 0."
    if name.strip().lower() in (queue.name for queue in scheduler.backlog.queues() if queue.due):
        return " That is a queue. Pause its triggers or its jobs."
    return ""


def refuse_mistyped_group(scheduler: Scheduler, kind: GroupOf, group: str) -> None:
    """A group of one-offs is often empty, so only a name that seems to mean another is refused."""
    members = scheduler.jobs if kind == "job" else scheduler.triggers
    if has_members(members, group) or group in (known := group_names(members)):
        return
    same = match_name(group, known)
    hint = f" Did you mean {same!r}?" if same else did_you_mean(group, known, strict=True)
    if hint := hint or _mistaken_for_a_group(scheduler, group):
        raise NotFoundError(
            f"No {kind} is in the group {group!r}.{hint} Nothing was paused "
            "(to pause an empty group, use allow_empty=True)."
        )
