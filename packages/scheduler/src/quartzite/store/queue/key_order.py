"""Keeping two one-offs that were enqueued under one key from running at once.

A key names one trigger row, but a firing can outlive its row's contents: the trigger may be
replaced or removed while it runs, and a recovery or a retried failure may need another name. The
later one-off then gets a mark that lists the triggers it must follow, and each claim checks that.

Retried failures may meet under one key in any number and order. Their names share a stem, and their
mark lists that stem, which holds each back while any trigger with the stem runs. A job that goes on
after a newcomer has taken its key takes turns with it in the same way, and gets the key back.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import select

from quartzite.model import codes, job_data
from quartzite.model.keys import RECOVERY_GROUP, Key, is_new_name, new_name
from quartzite.rules import clip
from quartzite.store.db.batches import TRIGGER, AnyRow
from quartzite.store.db.rows import (
    TriggerChanges,
    key_of,
    lock_triggers,
    stored_triggers,
)
from quartzite.store.db.transaction import Transaction
from quartzite_core.dialect.runtime import RowLock


def followed(data: Mapping[str, Any]) -> list[Key]:
    return [Key(*pair) for pair in json.loads(data.get(job_data.FOLLOWS, "[]"))]


def following(stored: bytes | None, keys: Iterable[Key]) -> bytes | None:
    """Stored data with these keys added to those that it follows."""
    try:
        data = job_data.decode_data(stored)
        all_keys = sorted({*followed(data), *keys})
    except (ValueError, TypeError):
        return stored
    return (
        job_data.encode_data(data | {job_data.FOLLOWS: json.dumps(all_keys)})
        if all_keys
        else stored
    )


def _followed_if_readable(stored: bytes | None) -> set[Key]:
    try:
        return set(followed(job_data.decode_data(stored)))
    except (ValueError, TypeError):
        return set()


def with_firings(tx: Transaction, keys: Collection[Key]) -> set[Key]:
    return set(map(key_of, tx.fetch(tx.tables.fired_triggers, TRIGGER, keys, TRIGGER)))


def any_due(tx: Transaction, keys: Collection[Key], but_in_line: int | None) -> bool:
    """Whether one of these only waits for its turn, in a lane or in a line."""
    columns = ("trigger_state", "next_fire_time", "py_line")
    return any(
        row.trigger_state == codes.WAITING
        or (row.trigger_state == codes.BLOCKED and row.py_line not in (None, but_in_line))
        for row in tx.fetch(tx.tables.triggers, TRIGGER, keys, columns)
        if (row.next_fire_time or 0) <= tx.now
    )


def has_suffix(key: Key) -> bool:
    """It stands in for a key that was taken."""
    _, tilde, suffix = key.name.rpartition("~")
    return bool(tilde) and is_new_name(suffix)


def stem_of(key: Key) -> Key:
    """What a key shares with those that stand in for it."""
    name = (without_suffix(key) or key).name
    return Key(f"{clip(name, 100, max_bytes=100)}~", key.group)


def stand_in_for(key: Key) -> Key:
    return Key(stem_of(key).name + new_name(), key.group)


def stand_in_after(key: Key, firing_id: str) -> Key:
    """A kept job's suffix has the form of a new name, but can be told from its firing's id."""
    digest = hashlib.sha256(firing_id.encode()).hexdigest()
    return Key(f"{stem_of(key).name}{digest[:13]}q{digest[13:26]}", key.group)


def stands_for(data: Mapping[str, Any]) -> Key | None:
    pair = data.get(job_data.STANDS_FOR)
    return Key(*json.loads(pair)) if pair else None


def key_behind(row: AnyRow) -> Key | None:
    """The key that a trigger stands in for. A retried failure has only its name to tell that."""
    if job_data.has_mark(row.job_data, job_data.STANDS_FOR):
        return stands_for(job_data.decode_data(row.job_data))
    return without_suffix(key_of(row))


def without_suffix(key: Key) -> Key | None:
    return Key(key.name.rpartition("~")[0], key.group) if has_suffix(key) else None


def share_key(
    tx: Transaction, key: Key, holder: bytes | None, stand_in: Key, data: bytes | None
) -> tuple[bytes | None, bytes | None]:
    """The data of a key's holder and of a new stand-in, marked so that the two take turns.

    The stand-in goes first if both are due. A recovery has no stem, so it is followed by name.
    """
    earlier, stem = _followed_if_readable(holder), stem_of(key)
    temporary = {each for each in earlier if has_suffix(each) or each.group == RECOVERY_GROUP}
    earlier -= temporary - stored_triggers(tx, temporary) - with_firings(tx, temporary)
    holder = job_data.without_mark(holder, job_data.FOLLOWS)
    data = job_data.with_mark(data, job_data.STANDS_FOR, json.dumps(key))
    recoveries = (each for each in earlier if each.group == RECOVERY_GROUP and each != key)
    return following(holder, [*earlier, stem, stand_in]), following(data, [stem, *recoveries])


def stand_ins_of(
    tx: Transaction, key: Key, holder: bytes | None, *, lock: bool = True
) -> list[AnyRow]:
    """The triggers that stand in for a key, as far as its holder's data tells."""
    if not job_data.has_mark(holder, job_data.FOLLOWS):
        return []
    earlier = _followed_if_readable(holder) - {key, stem_of(key)}
    rows = tx.fetch(tx.tables.triggers, TRIGGER, earlier, lock=RowLock.UPDATE if lock else None)
    return [row for row in rows if _stands_in(row, key)]


def with_stand_ins(tx: Transaction, holders: Collection[AnyRow]) -> list[AnyRow]:
    """Locked triggers, and after them those that stand in for their keys.

    A holder that repeats takes no turns, so only the runs that it has displaced lead to its own.
    """
    rows, kept = {key_of(row): row for row in holders}, set[Key]()
    for key, data in [(key, row.job_data) for key, row in rows.items()]:
        rows |= {key_of(each): each for each in stand_ins_of(tx, key, data)}
        kept.update(stand_in_after(key, id_) for id_ in job_data.superseded_ids(data))
    return [*(rows | lock_triggers(tx, kept - rows.keys())).values()]


def reserved_for(tx: Transaction, holder: AnyRow, *, lock: bool = True) -> AnyRow | None:
    """The stand-in that a key means, if its holder has finished and only reserves it."""
    key = key_of(holder)
    if holder.trigger_state != codes.COMPLETE:
        return None
    stand_ins = stand_ins_of(tx, key, holder.job_data, lock=lock)
    if not stand_ins or tx.fetch_committed(tx.tables.fired_triggers, TRIGGER, [key], TRIGGER):
        return None
    return max(stand_ins, key=lambda row: row.next_fire_time or 0)


def waiting_stand_in(tx: Transaction, holder: AnyRow) -> AnyRow | None:
    """The next to fire of the kept jobs that have had to leave a locked trigger's key."""
    key = key_of(holder)
    waiting = [
        row
        for row in stand_ins_of(tx, key, holder.job_data)
        if row.next_fire_time and row.trigger_group == key.group and _has_left(row, key)
    ]
    return min(waiting, key=lambda row: row.next_fire_time, default=None)


def reserved_keys(tx: Transaction, stand_ins: Iterable[AnyRow]) -> set[Key]:
    """The keys that these stand for, if a finished trigger holds them. See `hand_on_keys`."""
    keys = set(filter(None, map(key_behind, stand_ins)))
    holders = tx.fetch(tx.tables.triggers, TRIGGER, keys, (*TRIGGER, "trigger_state"))
    return {key_of(row) for row in holders if row.trigger_state == codes.COMPLETE}


def running_stems(tx: Transaction) -> set[Key]:
    """Read under a lock, so that two claims cannot each start a trigger of one stem."""
    tx.lock("TRIGGER_ACCESS")
    fired = tx.tables.fired_triggers
    rows = tx.rows(select(*(fired.c[name] for name in TRIGGER)).where(tx.where(fired)))
    return {stem_of(key_of(row)) for row in rows}


def take_turns(tx: Transaction, new: Sequence[tuple[Key, dict[str, Any]]]) -> None:
    """Mark new rows that share a key, and that key's holder. Each comes with the key it wanted.

    The holder also follows the last of those that are due, and so can hand the key on to it.
    """
    keys = [Key(row["trigger_name"], row["trigger_group"]) for _, row in new]
    shared = {stem_of(key) for key in keys if has_suffix(key)}
    wanted, last = set[Key](), dict[Key, Key]()
    for key, (old, row) in zip(keys, new, strict=True):
        if (stem := stem_of(key)) in shared:
            row["job_data"] = following(row["job_data"], [stem])
            wanted |= {old, Key(stem.name.removesuffix("~"), stem.group)}
            if row["trigger_state"] != codes.AWAITING:
                last[stem] = key
    changes = TriggerChanges(tx)
    for key, holder in lock_triggers(tx, wanted).items():
        stem = stem_of(key)
        earlier = [stem] if has_suffix(key) else [stem, last.get(stem, stem)]
        changes.set(key, job_data=following(holder.job_data, earlier))
    changes.write()


def _has_left(row: AnyRow, key: Key) -> bool:
    return job_data.data_or_nothing(row.job_data).get(job_data.STANDS_FOR) == json.dumps(key)


def _stands_in(row: AnyRow, key: Key) -> bool:
    if _has_left(row, key):
        return True
    other = key_of(row)
    return has_suffix(other) and stem_of(other) == (f"{key.name}~", key.group)
