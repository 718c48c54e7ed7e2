"""PostgreSQL's claims: one statement for plain one-offs, and one for each search of many probes."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from sqlalchemy import BigInteger, Text, TextClause, bindparam, cast, func, select, text, true
from sqlalchemy.dialects.postgresql import ARRAY

from quartzite.model.errors import StoreError, is_refusal
from quartzite.model.keys import Key
from quartzite.schema import Tables
from quartzite.store.backends.postgres.batches import array_literal
from quartzite.store.backends.postgres.plain_claim import LANE_PARTS, claim_plain, was_plain
from quartzite.store.backends.postgres.templates import Templates, send
from quartzite.store.db.batches import AnyRow, AnySelect
from quartzite.store.db.manager import TransactionManager
from quartzite.store.db.transaction import Transaction
from quartzite.store.queue.claim_records import Capacity, Claim
from quartzite.store.queue.claiming import Claiming
from quartzite.store.queue.due import ALL_LANES, Claimant, DueFilter, Lane, Span
from quartzite.store.queue.lanes import MOST_PRIORITIES
from quartzite.store.queue.lines import HeadQuery, Wanted, heads_of

logger = logging.getLogger("quartzite")

# For how many seconds all claims are portable ones.
_PORTABLE_AFTER_REFUSAL = 60.0
_PORTABLE_AFTER_UNREADABLE = 1.0


@lru_cache(64)
def _search(tables: Tables, name: str) -> TextClause:
    return text(Templates(tables).fill(name, **LANE_PARTS))


def _list_lanes(tx: Transaction, where: DueFilter, span: Span) -> list[Lane]:
    found = send(tx, _search(tx.tables, "lanes"), {"sched_name": tx.scheduler, **span._asdict()})
    return [
        Lane(queue, recurring, priority, "and_higher" if number > MOST_PRIORITIES else "lane")
        for queue, recurring, priority, number in found
        if where.queues is None or queue in where.queues
    ]


def _list_lines(tx: Transaction, where: DueFilter) -> list[int]:
    return [id_ for (id_,) in send(tx, _search(tx.tables, "lines"), {"sched_name": tx.scheduler})]


def _arrays(query: HeadQuery) -> tuple[str, ...]:
    return Wanted._fields if query.resume else ("line", "most")


@lru_cache(128)
def _heads(query: HeadQuery) -> AnySelect:
    arrays = (
        cast(cast(bindparam(field), Text), ARRAY(Text if field == "name" else BigInteger))
        for field in _arrays(query)
    )
    wanted = func.unnest(*arrays).table_valued(*_arrays(query)).render_derived("wanted")
    heads = heads_of(query, wanted.c.__getitem__).limit(wanted.c.most).lateral("heads")
    return select(heads).select_from(wanted.join(heads, true()))


def _read_heads(tx: Transaction, query: HeadQuery, wanted: Sequence[Wanted]) -> list[AnyRow]:
    values = {x: array_literal([getattr(each, x) for each in wanted]) for x in _arrays(query)}
    return list(tx.rows(_heads(query), parameters=values | {"node": query.where.node}))


class PostgresClaiming(Claiming):
    list_lanes = staticmethod(_list_lanes)
    list_lines = staticmethod(_list_lines)
    read_heads = staticmethod(_read_heads)

    def __init__(self, transactions: TransactionManager) -> None:
        super().__init__(transactions)
        self._expects_plain, self._portable_until = True, 0.0
        self._lane: Lane | None = None
        """Where the last claim left a backlog. The statement checks that it still comes first."""
        self._job: Key | None = None

    def _claim(self, claimant: Claimant, capacity: Capacity) -> Claim:
        """The one statement is used for as long as it meets only plain triggers, in one lane."""
        has_lines = self._sources.lines.any_ready(self._transactions.clock.ticks())
        if self._expects_plain and not (self._suspects or has_lines):
            self._expects_plain = False
            if (claim := self._claim_plain(claimant, capacity)) is not None:
                return claim
        claim = super()._claim(claimant, capacity)
        if claim.moved or claim.exclusions or claim.not_early:
            self._expects_plain = (
                was_plain(claim, capacity) and time.monotonic() >= self._portable_until
            )
        return claim

    def _claim_plain(self, claimant: Claimant, capacity: Capacity) -> Claim | None:
        attempts, lanes = 0, self._sources.lanes

        def work(tx: Transaction) -> Claim | None:
            nonlocal attempts
            attempts += 1
            span, first_try = Span(self._floor.time, tx.now), self._lane or not lanes.backlog
            lane, self._lane = self._lane or self._first_lane(tx, claimant, span), None
            if lane is None:
                return None
            if lane is ALL_LANES:
                span = span._replace(horizon=tx.now + capacity.lead)
            claim, all_plain, lanes.backlog = claim_plain(
                tx, claimant, capacity, lane, span, self._job
            )
            # If a new list of the lanes leads to nothing, the portable claim must look further.
            self._expects_plain = all_plain and bool(claim.moved or first_try or not claim.more)
            if claim.firings:
                self._job = claim.firings[-1].job
                full = lane is not ALL_LANES and all_plain and claim.moved == capacity.total
                self._lane = lane if full else None
            return claim

        try:
            claim = self._transactions.write(work, single_statement=True, idempotent=True)
        except StoreError as error:
            if not is_refusal(error):
                raise
            logger.warning("Claiming in one statement failed, so it takes several: %s", error)
            self._portable_until = time.monotonic() + _PORTABLE_AFTER_REFUSAL
            claim = Claim(more=True)
        if claim is not None and claim.unreadable:
            self._portable_until = time.monotonic() + _PORTABLE_AFTER_UNREADABLE
            self._expects_plain = False
        # An attempt whose answer was lost may have committed all the same.
        return claim if attempts < 2 else replace(claim or Claim(more=True), in_doubt=True)

    def _first_lane(self, tx: Transaction, claimant: Claimant, span: Span) -> Lane | None:
        """The one that a claim should read. None if several have a share, or it is recurring."""
        due = _list_lanes(tx, claimant.filter(tx), span) if self._sources.lanes.backlog else []
        if not due:
            return ALL_LANES
        lane = max(due, key=lambda each: each.priority)
        rivals = [each for each in due if each.priority == lane.priority or each.reach != "lane"]
        return lane if rivals == [lane] and lane.reach == "lane" and not lane.recurring else None
