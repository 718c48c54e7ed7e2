"""Random operations on two nodes and on a simple model must give the same firings and triggers."""

import itertools
import logging
import os
import re
from dataclasses import replace

import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from quartzite import QuartziteError
from tests.scheduler_model.model import CLOSED_GROUP, Model, Refused, Trigger
from tests.scheduler_model.system import (
    DECLARED,
    JOBS,
    NODES,
    System,
    moment,
    retry_of,
    schedule_of,
    seconds_of,
    stores_on,
)

EXAMPLES = int(os.environ.get("QUARTZITE_MODEL_EXAMPLES", "6"))
STEPS = 40

GROUPS = ("east", "north")
KEYS = [(name, group) for name in "wxyz" for group in GROUPS]
DELAYS = (0, 1, 10, 45, 100)
INTERVALS = (20, 45)
DETAILS = {
    "misfire": ("ignore", "skip"),
    "retry_delay": (None, 5, 19, 30),
    "execution_group": (None, None, "narrow", "narrow", CLOSED_GROUP),
    "node": (None, None, None, *NODES),
}
MEANWHILE = ("pause", "remove", "reschedule", "keep", "replace")

# Choices come from a seeded generator, which spreads them better over few examples than
# Hypothesis's own bias towards the simplest value does.
seeds = st.randoms(use_true_random=True)


def answer_of(call):
    try:
        return call()
    except Refused as refusal:
        return refusal.args[0]
    except QuartziteError as error:
        return type(error).__name__


class Machine(RuleBasedStateMachine):
    def __init__(self, stores, name):
        super().__init__()
        self.model, self.system = Model(), System(stores, name)
        self.tokens = itertools.count(1)

    def teardown(self):
        self.system.close()

    def both(self, on_model, on_system):
        """The operation goes through either node, running or not, and must answer as the model."""
        node = self.random.choice(NODES)
        assert answer_of(lambda: on_system(node)) == answer_of(on_model)

    def triggers_of(self, node):
        return self.system.schedulers[node].triggers

    def some_key(self, *, declared=True):
        """Mostly one that is stored."""
        stored = [key for key in self.model.triggers if declared or key != DECLARED.key]
        stored = [key for key in stored if "~" not in key[0]]
        return self.random.choice(stored if stored and self.random.random() < 0.9 else KEYS)

    def some_target(self):
        return self.random.choice(
            [
                ("key", self.some_key()),
                ("key", self.some_key()),
                ("of job", self.random.choice(JOBS)),
                ("trigger", self.random.choice(GROUPS)),
                ("job", self.random.choice(JOBS)[1]),
                "all",
            ]
        )

    def store(self, **fields):
        key = self.random.choice(KEYS)
        if self.model.is_shared(key):
            return  # With an overlap policy or a schedule, the holder would race the stand-in.
        same_job = key in self.model.triggers and self.random.random() < 0.9
        trigger = Trigger(
            key,
            self.model.triggers[key].job if same_job else self.random.choice(JOBS),
            next(self.tokens),
            self.model.now + self.random.choice(DELAYS),
            fails=self.random.choice((0, 0, 1, 2, 3)),
            meanwhile=self.random.choice(MEANWHILE) if self.random.random() < 0.4 else None,
            **{name: self.random.choice(values) for name, values in DETAILS.items()},
        )
        trigger = replace(trigger, **fields)
        if trigger.parent is None and self.random.random() < 0.1:
            trigger.state = "paused"
        on_conflict = self.random.choice(("raise", "replace", "keep", "keep_earlier"))
        self.report(f"{trigger}, on_conflict={on_conflict}")
        self.both(
            lambda: self.model.store(trigger, on_conflict),
            lambda node: self.system.store(node, trigger, on_conflict),
        )

    def report(self, text):
        note(f"# at {self.model.now}: {text}")

    def start(self, node):
        if node not in self.model.nodes and DECLARED.key not in self.model.triggers:
            self.model.store(replace(DECLARED, start=self.model.now))
        self.model.nodes[node] = True
        self.system.schedulers[node].start()

    def stop(self, node):
        self.model.nodes.pop(node, None)
        self.system.stop(node)

    @initialize(random=seeds)
    def begin(self, random):
        self.random = random
        for node in NODES:
            self.start(node)
        for operation in (self.enqueue, self.repeat, self.continue_after, self.continue_after):
            self.agrees()
            operation()

    @rule()
    def a_mixed_step(self):
        """Hypothesis leaves rules out at random, and its first example has only this one."""
        storing = (self.enqueue, self.repeat, self.continue_after)
        editing = (self.pause_or_resume, self.remove_or_reset, self.reschedule, self.update)
        self.random.choice((*storing, *editing, self.steer_a_node, self.advance, self.outage))()

    @rule()
    def enqueue(self):
        overdue = {"start": self.model.now - 100} if self.random.random() < 0.15 else {}
        self.store(misfire=self.random.choice(("smart", "smart", "skip")), **overdue)

    @rule()
    def repeat(self):
        self.store(interval=self.random.choice(INTERVALS), repeat=self.random.choice((None, 1, 3)))

    @rule()
    def continue_after(self):
        when = self.random.choice(("success", "failure", "any"))
        triggers = self.model.triggers.items()
        restless = [key for key, each in triggers if each.meanwhile and "~" not in key[0]]
        self.store(parent=self.random.choice([*restless, self.some_key()]), when=when)

    @rule()
    def pause_or_resume(self):
        verb, target = self.random.choice(("pause", "resume")), self.some_target()
        paused = [("key", t.key) for t in self.model.triggers.values() if t.state == "paused"]
        paused = [each for each in paused if "~" not in each[1][0]]
        if verb == "resume" and self.random.random() < 0.7:
            target = self.random.choice(
                sorted(self.model.paused_groups, key=str) or paused or [target]
            )
        self.report(f"{verb} {target}")
        self.both(
            lambda: getattr(self.model, verb)(target),
            lambda node: self.system.switch(node, verb, target),
        )

    @rule()
    def remove_or_reset(self):
        failed = [key for key, each in self.model.triggers.items() if each.state == "error"]
        verb = "reset" if self.random.random() < (0.7 if failed else 0.1) else "remove"
        key = self.random.choice(failed) if failed and verb == "reset" else self.some_key()
        self.report(f"{verb} {key}")
        self.both(
            lambda: getattr(self.model, verb)(key),
            lambda node: getattr(self.triggers_of(node), verb)(key),
        )

    @rule()
    def reschedule(self):
        key, start = self.some_key(declared=False), self.model.now + self.random.choice(DELAYS)
        interval, repeat = self.random.choice((None, *INTERVALS)), self.random.choice((None, 2))
        if self.model.is_shared(key):
            return
        self.report(f"reschedule {key} from {start}, every {interval}, repeat {repeat}")

        def on_system(node):
            schedule = schedule_of(interval, repeat)
            answer = self.triggers_of(node).reschedule(key, schedule, start=moment(start))
            return answer.status, seconds_of(answer.fire_time)

        self.both(
            lambda: self.model.reschedule(key, start=start, interval=interval, repeat=repeat),
            on_system,
        )

    @rule()
    def update(self):
        key, name = self.some_key(), self.random.choice([*DETAILS, "priority"])
        value = self.random.choice(DETAILS.get(name, (1, 9)))
        details = {"retry": retry_of(value)} if name == "retry_delay" else {name: value}
        if name == "misfire" and self.model.is_shared(key):
            return  # A skipped holder is removed, and hands its key on, in the background.
        self.report(f"update {key} with {details}")
        self.both(
            lambda: self.model.update(key, **{name: value}),
            lambda node: self.triggers_of(node).update(key, **details),
        )

    @rule()
    def steer_a_node(self):
        node = self.random.choice(NODES)
        firing = self.model.nodes.get(node)
        action = self.random.choice(
            ("standby", "stop", "restart") if firing else ("start", "restart")
        )
        self.report(f"{action} {node}")
        if action == "standby":
            self.model.nodes[node] = False
            self.system.schedulers[node].standby()
        if action in ("stop", "restart"):
            self.stop(node)
            self.agrees()
        if action in ("start", "restart"):
            self.start(node)

    @rule()
    def advance(self):
        seconds = self.random.choice((1, 5, 20, 45, 70))
        self.report(f"advance by {seconds}")
        self.model.advance(seconds)
        self.system.clock.advance(seconds)

    @rule()
    def outage(self):
        seconds = self.random.choice((30, 60, 61, 130))
        self.report(f"jump by {seconds}")
        self.model.now += seconds
        self.system.clock.jump(seconds)

    @invariant()
    def agrees(self):
        """No firing is lost or doubled, and each trigger stands where the model's does."""
        model, system = self.model, self.system
        model.advance()
        stored = system.settle()
        assert sorted(firing for firing, _ in system.firings) == sorted(
            firing for firing, _ in model.firings
        )
        allowed = {(firing, node) for firing, nodes in model.firings for node in nodes}
        assert set(system.firings) <= allowed
        assert {
            without_suffix(each.key): (
                each.arguments.get("token", 0),
                each.state,
                seconds_of(each.next_fire_time),
                each.attempt,
                each.after and without_suffix(each.after),
                each.priority,
            )
            for each in stored
        } == {
            key: (each.token, each.state, each.next, each.attempt, each.parent, each.priority)
            for key, each in model.triggers.items()
        }
        scheduler = system.schedulers[NODES[0]]
        assert not scheduler.firings.list()
        assert scheduler.history.runs(take=0, count=True).total == len(model.firings)


def without_suffix(key):
    return re.sub("~.*", "~", key.name), key.group


@pytest.mark.timeout(300 + 30 * EXAMPLES)
def test_random_operations_agree_with_the_model(database, caplog):
    caplog.set_level(logging.CRITICAL, "quartzite.jobs")
    database.keep_statements()
    stores = stores_on(database.url)
    names = (f"example-{n}" for n in itertools.count())
    run_state_machine_as_test(
        lambda: Machine(stores, next(names)),
        # Shrinking would replay for minutes. The steps of a failure are printed as they are.
        settings=settings(
            max_examples=EXAMPLES, stateful_step_count=STEPS, phases=[Phase.generate]
        ),
    )
