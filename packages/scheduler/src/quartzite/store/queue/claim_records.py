"""What a node can take in one claim, and what the claim brought."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from quartzite.jobs.firing import ClaimedFiring
from quartzite.model import codes
from quartzite.model.keys import Key
from quartzite.model.lines import Line
from quartzite.store.queue.due import Exclusions, LineBacklog
from quartzite.store.queue.ready_lines import LineStatus


@dataclass(frozen=True)
class Capacity:
    free: int
    """Workers that could start a job now."""
    ahead: int = 0
    """How many prefetchable firings may wait beyond those."""
    groups: Callable[[], Mapping[str, int]] = dict
    """Counts the node's firings in each execution group."""
    lead: int = 0
    """Ticks by which a firing may be claimed before it is due. It starts on time all the same."""
    suspects: frozenset[codes.Suspicion] = codes.SUSPICIONS
    """The kinds of rerun that the node may start beside those that it runs."""
    quiet: bool = True
    """No job has started on the node so lately that it may be about to kill the process."""
    room: int = 2**62
    """Once a claim has this many bytes of data, it takes firings only for free workers."""
    start_within: float | None = None
    """Seconds in which the node can start what it claims. None under a simulated clock."""

    @property
    def total(self) -> int:
        return self.free + self.ahead


@dataclass(frozen=True)
class Claim:
    now: int = 0
    firings: Sequence[ClaimedFiring] = ()
    moved: int = 0
    """How many triggers were fired, passed over, paused, blocked or put in error."""
    set_aside: int = 0
    """How many could not fire or may lead a flood, in lanes where none waits only for a worker."""
    joined: Mapping[LineBacklog, int] = field(default_factory=dict)
    """How many went from each lane to each line."""
    seconds_below: float = 0.0
    """How long it looked under the floor, which may mean reading through a flood."""
    exclusions: Exclusions = field(default_factory=Exclusions)
    """What was left as it is, although it cannot fire here at the moment."""
    statuses: Mapping[Line, LineStatus | None] = field(default_factory=dict)
    """For each line that was looked at."""
    more: bool = False
    """More may be due."""
    needs_worker: bool = False
    """The next trigger may not be prefetched, and no worker is free."""
    needs_quiet: bool = False
    """The next trigger is a last chance, which must wait until the node is quiet."""
    out_of_turn: bool = False
    """Some triggers were left, because another transaction holds one that comes before them."""
    cancel: Sequence[str] = ()
    """Firings on this node that a new occurrence replaces."""
    finished: Sequence[Key] = ()
    """Triggers whose last occurrence was passed over."""
    next_due: int | None = None
    not_early: bool = False
    """The trigger at `next_due` can only be judged when its time has come."""
    unreadable: Sequence[ClaimedFiring] = ()
    """Firings whose data a backend could not read, or whose arguments do not fit.

    Hand them back, for a portable claim.
    """
    in_doubt: bool = False
    """An earlier attempt may have fired other triggers, whose rows the node must look for."""
