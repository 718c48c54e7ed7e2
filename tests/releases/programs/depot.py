"""An application that stores what release 1 could not. Later releases and today's code run it."""

import threading
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

from quartzite import (
    GroupLimit,
    History,
    JobContext,
    Scheduler,
    Snooze,
    SqlStore,
    use_managed_schema,
)

LIMITS = {
    "pdf": GroupLimit(1, "cluster"),
    "print": 1,
    "ledger": GroupLimit(1, "cluster", ordered=True),
    "api": GroupLimit(rate="2/h"),
}


class Currency(Enum):
    EURO = "EUR"


@dataclass
class Invoice:
    id: UUID
    amounts: tuple[Decimal, ...]
    currency: Currency
    due: datetime


INVOICE = Invoice(
    UUID(int=7),
    (Decimal("0.10"), Decimal("19.99")),
    Currency.EURO,
    datetime.fromisoformat("2027-04-01T09:30:00.000001+02:00"),
)


class Depot:
    """With `troubled`, a job has the trouble that its arguments name. Otherwise it succeeds."""

    def __init__(self, database, clock, *, troubled=False, **settings):
        self.clock = clock
        self.calls = []
        self.scheduler = scheduler = Scheduler(
            use_managed_schema(SqlStore(database)),
            clock=clock,
            limits=LIMITS,
            check_in_interval="1h",
            # The fixed dates must stay on record, whatever the real date is.
            history=History(keep="36500d", record_arguments=True),
            keep_results="36500d",
            **{"node_id": "web-1", "queues": ["default", "mail"]} | settings,
        )

        def act(context: JobContext, label: str, trouble: str = "", tenant: str = "house"):
            self.calls.append(context)
            if not troubled:
                return
            if trouble == "lose the key":
                self.note.using(key=label, on_conflict="keep", delay="3h").enqueue(label="newcomer")
                raise ConnectionError(label)
            if trouble == "raise" or (trouble == "hang in the retry" and not context.attempt):
                raise ConnectionError(label)
            if trouble == "snooze":
                raise Snooze("4h")
            if trouble.startswith("hang"):
                threading.Event().wait()

        def job(name, **options):
            return scheduler.job(name=name, **options)(act)

        self.note = job("note")
        self.alone = job("alone", concurrent=False)
        self.transcode = job(
            "transcode", queue="video", priority=7, execution_group="for:{tenant}", node="video-1"
        )
        job("sweep", cron=["0 17 * * *", "30 17 * * *"], arguments={"label": "declared list"})

        # The troubled nodes have an older version of this job, which takes no arguments.
        scheduler.job(name="changed")((lambda: None) if troubled else act)

        @scheduler.job(name="bill", keep_result=True)
        def bill(invoice: Invoice | None) -> Invoice:
            if invoice is None:
                raise LookupError("No invoice")
            assert invoice == INVOICE
            return invoice

        self.bill = bill
