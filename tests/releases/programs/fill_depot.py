"""Fills the database at a URL with the depot's state. It takes two runs, and each one crashes.

The run `first` prints the ids of some jobs. The run `second` recovers from it.
"""

import json
import os
import signal
import sys

from quartzite import Cron, Every, Retry, Scheduler
from quartzite.testing import FakeClock

from .depot import INVOICE, Depot
from .shop import START, at
from .waiting import wait_until


class Filler(Depot):
    """Each trigger's name is also its `label` argument."""

    def enqueue(self, label, trouble="", job=None, **options):
        return (job or self.note).using(key=label, **options).enqueue(label=label, trouble=trouble)

    def schedule(self, label, schedule, trouble="", **options):
        arguments = {"label": label, "trouble": trouble}
        self.scheduler.schedule(self.note, schedule, name=label, arguments=arguments, **options)

    def line_up(self, name, letters, **options):
        """The letters run backwards, so that an order by name is not the right one."""
        for letter in letters:
            self.clock.jump("1s")
            self.enqueue(f"{name} {letter}", **options)

    def wait_for_calls(self, count):
        wait_until(lambda: len(self.calls) == count, f"{count} jobs to be called")

    def add_options(self):
        self.enqueue("own queue", queue="video")
        self.enqueue("job's queue", job=self.transcode)
        self.schedule("patient", Cron("25 12 * * *"), misfire="skip", misfire_threshold="1h")
        self.enqueue("choosy", "raise", retry=Retry.fixed(1, "3h", on=OSError, not_on=TimeoutError))
        self.enqueue("snoozed", "snooze")
        self.schedule("snoozed repeating", Every("150m"), "snooze")
        self.scheduler.triggers.update("sweep#2", priority=9)
        newer = Scheduler(self.scheduler.store, clock=self.clock)
        changed = newer.job(name="changed")(lambda label: None)
        changed.using(key="unfit").enqueue(label="unfit")

    def add_results(self):
        receipts = {
            "succeeded": self.bill.enqueue(INVOICE),
            "failed": self.bill.enqueue(None),
            "cancelled": self.bill.using(delay="1h").enqueue(INVOICE),
            "pending": self.bill.using(key="typed", delay="1h").enqueue(INVOICE),
        }
        self.scheduler.cancel([receipts["cancelled"]])
        return receipts

    def add_failures(self):
        options = {"queue": "mail", "priority": 8, "execution_group": "bank", "data": {"a": "ü"}}
        declined = self.enqueue("declined", "raise", **options)
        self.enqueue("discarded grandchild", after=self.enqueue("discarded child", after=declined))
        self.enqueue("repeated", "raise", **options)
        self.enqueue("shared key z", "raise")

    def add_fan_ins(self):
        good, bad = self.enqueue("good part"), self.enqueue("bad part", "raise")
        late = self.enqueue("late part", at=at("26 14:30"))
        return {
            "all good": self.enqueue("all good", after=[good, late]),
            "one bad": self.enqueue("one bad", after=[good, bad, late], when="failure"),
            "not all good": self.enqueue("not all good", after=[bad, late]),
        }

    def keep_running_job(self):
        """The newcomer has another queue, so its options would not do for the kept job."""
        self.enqueue("after kept", after="kept")
        self.enqueue("after all kept", after=["kept"])
        keyed = self.note.using(key="kept", on_conflict="keep", queue="video")
        self.enqueue("after video newcomer", after=keyed.enqueue(label="video newcomer"))

    def first(self):
        scheduler = self.scheduler
        scheduler.standby()
        self.add_options()
        self.add_failures()
        receipts = self.add_results() | self.add_fan_ins()
        self.enqueue("ledger z", "raise", execution_group="ledger", retry=Retry.fixed(1, "90m"))
        self.line_up("ledger", "yx", execution_group="ledger")
        moved = self.enqueue("stand-in", "lose the key", retry=Retry.fixed(1, "2h"))
        self.enqueue("after stand-in", after=moved)
        self.line_up("api", "zyxwv", execution_group="api")
        scheduler.start()
        self.clock.advance()
        print(json.dumps({name: receipt.id for name, receipt in receipts.items()}), flush=True)

        self.calls.clear()
        self.enqueue("cut off twice", "hang")
        self.wait_for_calls(1)

    def second(self):
        """The clock can only jump, since `advance` would wait for the jobs that hang."""
        scheduler = self.scheduler
        self.enqueue("pdf z", "hang", execution_group="pdf")
        self.enqueue("print z", "hang", execution_group="print", queue="mail")
        self.enqueue("alone z", "hang", self.alone)
        self.enqueue("key z", "hang")
        self.enqueue("kept", "hang")
        self.schedule("fixed delay", Every("3h"), "hang", fixed_delay=True)
        self.schedule("retrying", Every("1d"), "hang in the retry", retry=Retry.fixed(1, "1m"))
        wait_until(lambda: scheduler.triggers.get("retrying").attempt, "a retry to be stored")
        self.wait_for_calls(8)
        self.clock.jump("1m")
        self.wait_for_calls(9)

        self.line_up("pdf", "yx", execution_group="pdf")
        self.enqueue("pdf urgent", execution_group="pdf", priority=9)
        self.line_up("print", "yx", execution_group="print", queue="mail")
        self.line_up("alone", "yx", job=self.alone)
        self.enqueue("alone in a group", job=self.alone, execution_group="bank")
        self.note.using(key="key z", on_conflict="replace").enqueue(label="key y")
        self.keep_running_job()
        waiting = [f"{line} {letter}" for line in ("pdf", "print", "alone") for letter in "yx"]
        waiting += ["pdf urgent", "alone in a group"]
        wait_until(
            lambda: all(scheduler.triggers.get(name).state == "blocked" for name in waiting),
            "the lines to form",
        )

        scheduler.standby()
        # Only a mark keeps the key's new holder from passing the failure that is retried.
        self.note.using(key="shared key z", priority=9).enqueue(label="shared key y")
        scheduler.failures.retry(error="shared key z")
        [run] = (run for run in scheduler.history.runs() if run.trigger.name == "repeated")
        scheduler.failures.discard([run.id])
        repeat = scheduler.jobs.repeat(run, {"label": "repeated"})
        scheduler.history.note_repeat(run.id, repeat.key, repeat.fire_time)
        wait_until(lambda: scheduler.nodes.list().items[0].standby, "the standby to be stored")


def main(url, turn):
    filler = Filler(url, FakeClock(START if turn == "first" else at("26 12:10")), troubled=True)
    filler.scheduler.start()
    getattr(filler, turn)()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
