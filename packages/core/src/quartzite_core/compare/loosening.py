"""Adds to a finding on a column the change that `loosen` would make, or why it would make none."""

from dataclasses import replace

from quartzite_core.compare.pairing import TablePair
from quartzite_core.model.changes import LoosenColumn
from quartzite_core.model.findings import Finding
from quartzite_core.model.shapes import Column


def with_widening(pair: TablePair, wanted: Column, live: Column, finding: Finding) -> Finding:
    if not _is_narrower(pair, wanted, live):
        return finding
    return _offer(pair, wanted, live, finding, _against_widening(pair, wanted, live), widens=True)


def with_nulls(pair: TablePair, wanted: Column, live: Column, finding: Finding) -> Finding:
    if not wanted.nullable:
        return finding
    widens = _is_narrower(pair, wanted, live) and not _against_widening(pair, wanted, live)
    return _offer(pair, wanted, live, finding, _against_nulls(pair, live), widens=widens)


def _offer(
    pair: TablePair,
    wanted: Column,
    live: Column,
    finding: Finding,
    obstacle: str | None,
    *,
    widens: bool,
) -> Finding:
    if obstacle:
        refusal = f"--loosen leaves it, because {obstacle}. " * finding.is_drift
        return replace(finding, remedy=refusal + finding.remedy)
    # One change serves both findings on a column, because a database may restate it for either.
    loose = live
    if widens:
        loose = replace(loose, type=_wider_type(pair, wanted, live))
    if wanted.nullable and not live.nullable and not _against_nulls(pair, live):
        loose = replace(loose, nullable=True)
    gains = [f"to {loose.type}"] * (loose.type != live.type)
    gains += ["to allow NULL"] * (loose.nullable != live.nullable)
    summary = f"loosen column {pair.live.name}.{live.name} {' and '.join(gains)}"
    change = LoosenColumn(pair.live, pair.live_with(live, loose), summary, live, loose)
    remedy = '"quartzite db apply --loosen" changes it without a rewrite'
    if not finding.is_drift:
        return replace(finding, remedy=f"{remedy}.", loosening=change)
    sql = tuple(pair.renderer.statements(change))
    return replace(finding, remedy=f"{remedy}. Or run:", sql=sql, loosening=change)


def _is_narrower(pair: TablePair, wanted: Column, live: Column) -> bool:
    has, needs = map(pair.renderer.capacity, (live.type, wanted.type))
    return needs.holds(has) and not has.holds(needs)


def _wider_type(pair: TablePair, wanted: Column, live: Column) -> str:
    """The column keeps its collation, because another one would rebuild its indexes."""
    split = pair.renderer.split_type
    return f"{split(wanted.type)[0]} {split(live.type)[1]}".strip()


def _against_widening(pair: TablePair, wanted: Column, live: Column) -> str | None:
    if live.formula:
        return "the column is computed"
    if wanted.comment and live.comment is None and pair.renderer.restates_columns:
        return "its comment has to be added first"
    rules = pair.renderer.loosening(pair.renderer, pair.live, live)
    wider = replace(live, type=_wider_type(pair, wanted, live))
    if obstacle := rules.against_widening(wider.type):
        return obstacle
    fixed = pair.live_with(live, wider)
    alone = pair.renderer.repair(pair.live, fixed)
    is_refused = pair.refusal_to_repair(fixed) or (
        pair.renderer.repair_in(pair.catalog, pair.live, fixed) != alone
    )
    return "the server would refuse it" if is_refused else None


def _against_nulls(pair: TablePair, live: Column) -> str | None:
    rules = pair.renderer.loosening(pair.renderer, pair.live, live)
    if rules.is_in_primary_key() or live.generated in ("identity", "always"):
        return "a primary key or an identity cannot be NULL"
    return rules.against_nulls()
