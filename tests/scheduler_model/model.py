"""What a scheduler should do: one dict, whole seconds, and no database, thread or product code."""

from dataclasses import dataclass, replace
from typing import NamedTuple

MISFIRE_THRESHOLD = 60
RETRIES = 2
CLOSED_GROUP = "closed"
"""An execution group whose limit is zero."""
MEANWHILE_DELAY = 7


class Refused(Exception):
    """Its argument is the name of the error that the scheduler has to raise."""


class Firing(NamedTuple):
    time: int
    token: int
    scheduled: int
    attempt: int


@dataclass
class Trigger:
    key: tuple[str, str]
    job: tuple[str, str]
    token: int
    """Its argument, which tells it from others that have had the key."""
    start: int
    interval: int | None = None
    repeat: int | None = None
    misfire: str = "smart"
    fails: int = 0
    """How many attempts at each occurrence raise."""
    meanwhile: str | None = None
    """What its job does to it while running."""
    retry_delay: int | None = None
    execution_group: str | None = None
    node: str | None = None
    priority: int = 5
    parent: tuple[str, str] | None = None
    when: str = "success"
    state: str = "normal"
    next: int | None = None
    attempt: int = 0
    retrying: int | None = None
    """The occurrence that `attempt` belongs to."""
    last: int | None = None
    """The time of its latest occurrence that has fired."""
    paused_later: bool = False
    """It was paused while it waited for a parent, or while its last occurrence ran."""
    own_pause: bool = False
    """Its pause is on itself or its job, and not only on a group."""
    resumed_in_paused_group: bool = False
    stands_for: tuple[str, str] | None = None
    """The key that a newcomer took while it ran, with "keep"."""
    follows: tuple[str, str] | None = None
    """The stand-in whose key it holds."""

    @property
    def is_paused(self):
        return self.state == "paused" or self.paused_later

    def after(self, moment):
        if self.interval is None:
            return None
        index = (moment - self.start) // self.interval + 1
        over = self.repeat is not None and index > self.repeat
        return None if over else self.start + index * self.interval


class Model:
    def __init__(self):
        self.now = 0
        self.triggers = {}
        self.nodes = {}
        """Those that have started, each with whether it is out of standby."""
        self.paused_groups = set()
        self.firings = []
        """Each with the nodes that may run it."""

    # Storing

    def store(self, new, on_conflict="raise"):
        """Returns the status and the fire time that the caller is told."""
        if new.parent is not None and new.parent not in self.triggers:
            raise Refused("NotFoundError")
        old = self.triggers.get(new.key)
        if old is not None:
            if on_conflict == "raise" or old.job != new.job:
                raise Refused("ConflictError")
            if (
                old.next is not None
                and old.state != "error"
                and (
                    on_conflict == "keep"
                    or (on_conflict == "keep_earlier" and old.next <= new.start)
                )
            ):
                return "kept", old.next
            if new.key in self._ancestors(new):
                raise Refused("ConfigurationError")
        paused = new.state == "paused" or (old is not None and old.is_paused)
        state = "awaiting" if new.parent else "paused" if paused else self._state_of_new(new)
        new = replace(new, state=state, next=new.start, attempt=0, last=None)
        new.own_pause = old.own_pause if old and old.is_paused else paused
        new.paused_later = paused and state == "awaiting"
        if old is not None and old.parent is None and new.parent is None:
            self._carry_over(old, new)
        self.triggers[new.key] = new
        return "created" if old is None else "replaced", new.next

    def _carry_over(self, old, new):
        """A schedule that is saved again goes on from where it was."""
        began = min(old.start, self.now) if old.last is None else old.last
        has_begun = new.interval is not None and new.start <= began
        same_start = has_begun or new.start == old.start
        same = same_start and (old.interval, old.repeat) == (new.interval, new.repeat)
        if new.interval is None and not (same and new.token == old.token):
            return
        new.last, new.retrying = old.last, old.retrying
        if same:
            new.start, new.next, new.attempt = old.start, old.next, old.attempt
            return
        if has_begun:
            regular = old.after(old.next) if old.attempt else old.next
            first = since = self.now if regular is None else min(self.now, regular)
            if old.last is not None and not (since < self.now >= old.last + new.interval):
                first = old.last + new.interval
                while first < since:
                    first += new.interval
            new.start = new.next = first
        if old.attempt and same_start and old.next < new.next:
            new.next, new.attempt = old.next, old.attempt

    def _ancestors(self, trigger):
        parent = trigger.parent
        while parent is not None:
            yield parent
            above = self.triggers[parent]
            parent = above.parent if above.state == "awaiting" else None

    def _state_of_new(self, trigger):
        covering = {"all", ("trigger", trigger.key[1]), ("job", trigger.job[1])}
        return "paused" if covering & self.paused_groups else "normal"

    def _stored(self, key):
        if key not in self.triggers:
            raise Refused("NotFoundError")
        return self.triggers[key]

    def reschedule(self, key, **schedule):
        old = self._stored(key)
        parent = old.parent if old.state == "awaiting" else None
        return self.store(replace(old, parent=parent, **schedule), "replace")

    def update(self, key, **details):
        vars(self._stored(key)).update(details)

    def remove(self, key):
        if (trigger := self.triggers.pop(key, None)) is None:
            return 0
        for child in self._waiting_on(key):
            if child.when == "any":
                self._release(child)
            else:
                child.state = "error"
        self._hand_on(trigger)
        return 1

    def reset(self, key):
        trigger = self.triggers.get(key)
        if trigger is None or trigger.state != "error":
            return 0
        self._release(trigger)
        return 1

    # Pausing: ("key", key), ("of job", job), ("trigger", group), ("job", group) or "all"

    def pause(self, target):
        if of_group := target == "all" or target[0] in ("trigger", "job"):
            self.paused_groups.add(target)
        pausable = [
            each
            for each in self._covered_by(target)
            if each.state != "error" and not (each.is_paused and (of_group or each.own_pause))
        ]
        for each in pausable:
            each.own_pause = not of_group
            if each.state == "awaiting" or each.next is None:
                each.paused_later = True
            else:
                each.state = "paused"
        return len(pausable)

    def resume(self, target):
        self.paused_groups -= set(self.paused_groups) if target == "all" else {target}
        paused = [each for each in self._covered_by(target) if each.is_paused]
        for each in paused:
            each.state, each.paused_later = each.state.replace("paused", "normal"), False
            each.own_pause = False
            each.resumed_in_paused_group |= self._state_of_new(each) == "paused"
        return len(paused)

    def _covered_by(self, target):
        for each in self.triggers.values():
            names = [("key", each.key), ("of job", each.job), "all"]
            holder = self.triggers.get(each.stands_for)
            if holder and holder.follows == each.key:
                names.append(("key", holder.key))
            if target in (*names, ("trigger", each.key[1]), ("job", each.job[1])):
                yield each

    # Continuations

    def _waiting_on(self, key):
        return [t for t in self.triggers.values() if t.state == "awaiting" and t.parent == key]

    def _settle(self, parent, outcome):
        for child in self._waiting_on(parent.key):
            (self._release if child.when in (outcome, "any") else self._discard)(child)

    def _rename(self, trigger, key):
        for child in self._waiting_on(trigger.key):
            child.parent = key
        trigger.key = key
        self.triggers[key] = trigger

    def _release(self, trigger):
        trigger.start = trigger.next = max(self.now, trigger.start)
        exempt = trigger.resumed_in_paused_group and trigger.state == "awaiting"
        state = "normal" if exempt else self._state_of_new(trigger)
        trigger.state = "paused" if trigger.paused_later else state
        trigger.parent, trigger.paused_later = None, False

    def _discard(self, trigger):
        del self.triggers[trigger.key]
        for child in self._waiting_on(trigger.key):
            self._discard(child)

    # Time

    def advance(self, seconds=0):
        target = self.now + seconds
        while ready := [t for t in self.triggers.values() if self._takers(t) and t.next <= target]:
            trigger = min(ready, key=lambda each: each.next)
            self.now = max(self.now, trigger.next)
            if self._skips(trigger):
                trigger.next, trigger.attempt = trigger.after(self.now), 0
                if trigger.next is None:
                    self.remove(trigger.key)
            else:
                self._fire(trigger)
        self.now = target

    def _takers(self, trigger):
        if trigger.state != "normal" or trigger.execution_group == CLOSED_GROUP:
            return set()
        first = self.triggers.get(trigger.follows)
        if first and first.state == "normal" and first.next <= max(self.now, trigger.next):
            return set()
        active = {node for node, firing in self.nodes.items() if firing}
        return active & {trigger.node} if trigger.node in self.nodes else active

    def _skips(self, trigger):
        return self._is_late(trigger) and trigger.misfire == "skip"

    def _is_late(self, trigger):
        return trigger.next < self.now - MISFIRE_THRESHOLD and trigger.misfire != "ignore"

    def _fire(self, trigger):
        attempt, scheduled = trigger.attempt, trigger.retrying if trigger.attempt else trigger.next
        trigger.last = scheduled
        if trigger.interval and self._is_late(trigger):
            attempt, scheduled = 0, trigger.next
            trigger.next = trigger.last = self.now
        firing = Firing(self.now, trigger.token, scheduled, attempt)
        self.firings.append((firing, self._takers(trigger)))
        trigger.next, trigger.attempt = trigger.after(trigger.next), 0
        if not (trigger.meanwhile == "keep" and attempt):
            self._meanwhile(trigger)
        outcome = "failure" if attempt < trigger.fails else "success"
        may_retry = outcome == "failure" and trigger.retry_delay and attempt < RETRIES
        if self.triggers.get(trigger.key) is not trigger:
            if trigger.meanwhile != "keep":
                return  # its outcome counts for nothing
            if not may_retry:
                self._settle(trigger, outcome)
                return
            self._set_aside(trigger)
        if may_retry:
            again = self.now + trigger.retry_delay
            if trigger.next is None or again < trigger.next:
                trigger.next, trigger.attempt, trigger.retrying = again, attempt + 1, scheduled
                trigger.last = scheduled
                if trigger.paused_later:
                    trigger.state, trigger.paused_later = "paused", False
                return
        self._settle(trigger, outcome)
        if trigger.next is None:
            del self.triggers[trigger.key]
            self._hand_on(trigger)

    def _hand_on(self, trigger):
        if heir := self.triggers.pop(trigger.follows, None):
            self._rename(heir, trigger.key)

    def _set_aside(self, trigger):
        holder, (name, group) = self.triggers[trigger.key], trigger.key
        trigger.stands_for = trigger.key
        holder.follows = (f"{name}~", group)
        trigger.interval, trigger.misfire = None, "ignore"
        trigger.paused_later, trigger.own_pause = holder.is_paused, holder.own_pause
        self._rename(trigger, holder.follows)

    def is_shared(self, key):
        """A job that had to leave the key has not ended yet."""
        return any(each.stands_for == key for each in self.triggers.values())

    def _meanwhile(self, trigger):
        key, later = trigger.key, self.now + MEANWHILE_DELAY
        match trigger.meanwhile:
            case "pause":
                self.pause(("key", key))
            case "remove":
                self.remove(key)
            case "reschedule":
                self.reschedule(key, start=later + 40, interval=None, repeat=None)
            case "keep" | "replace":
                self.store(Trigger(key, trigger.job, -trigger.token, later), trigger.meanwhile)
